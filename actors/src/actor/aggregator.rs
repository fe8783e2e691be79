//! The aggregator: it collects one root's reports and decides when its status is due.

use std::{ops::Range, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use thiserror_ext::AsReport;
use tokio::time::Instant;

use super::{
    Behaviour, Crash,
    ledger::{Ledger, Unit},
    post::{Inbox, Line, Outline, Planned, Shared},
    status::{StatusWriter, Written},
};
use crate::{
    Controller, Step, Stop, Summary, TreeSummary,
    cache::{Subscriber, Topic},
    error::panic_text,
    retry::Backoff,
    summary,
    task::Task,
};

/// How long the status waits for a changed tree's first report, before it shows the tree as pending.
const HOLD: Duration = Duration::from_secs(1);
/// While first reports come in this close together, the wait goes on, up to [`LONGEST_HOLD`]. A status written in the
/// middle of a change to many trees would be outdated at once, and costs the API server as much as fifty of them.
const BURST_GAP: Duration = Duration::from_millis(250);
const LONGEST_HOLD: Duration = Duration::from_secs(5);
/// The wait after a start, counted from the latest first report. The stored status is probably right, and one that
/// showed the trees as pending would make it flap.
const HOLD_AT_START: Duration = Duration::from_secs(5);
/// The least time between two looks at the reports. Each byte of the last status written adds a microsecond.
const GAP: Duration = Duration::from_millis(50);

pub(super) struct Aggregator<C: Controller> {
    shared: Arc<Shared<C>>,
    outline: Option<Outline<C>>,
    ledger: Ledger<C::State>,
    writer: StatusWriter<C::Status>,
    subscriber: Subscriber,
    /// Set until every unit has reported once, if the root had a status to begin with.
    starting: bool,
    hold: Option<Range<Instant>>,
    next_look: Instant,
    backoff: Backoff,
    timer: Option<Task>,
}

impl<C: Controller> Aggregator<C> {
    pub(super) fn new(shared: Arc<Shared<C>>) -> Self {
        let scope = &shared.scope;
        // A status that someone else overwrites is put right again.
        let subscriber = Subscriber::new(&scope.services.caches.index, shared.aggregator.waker());
        subscriber.subscribe(Topic::Object(scope.cache.id, scope.key.clone()), None);
        Self {
            outline: None,
            ledger: Ledger::default(),
            writer: StatusWriter::new(scope.clone()),
            subscriber,
            starting: scope.root().is_some_and(|root| root.status().is_some()),
            hold: None,
            next_look: Instant::now(),
            backoff: shared.backoff(),
            timer: None,
            shared,
        }
    }

    fn collect(&mut self, now: Instant) {
        let Inbox { outline, reports } = std::mem::take(&mut *self.shared.inbox.lock());
        if let Some(outline) = outline {
            self.ledger.expect(outline.lines.iter().map(|line| (&line.unit, line.revision)));
            self.outline = Some(outline);
        }
        let unreported = self.ledger.unreported();
        reports.into_iter().for_each(|(unit, report)| self.ledger.record(&unit, report));

        let Some(outline) = self.outline.as_ref().filter(|outline| outline.planned.is_some()) else {
            self.hold = None;
            return;
        };
        let progressed = self.ledger.unreported() < unreported;
        if self.ledger.unreported() == 0 && !outline.retiring {
            (self.hold, self.starting) = (None, false);
        } else if self.starting && (self.hold.is_none() || progressed) {
            self.hold = Some(now..now + HOLD_AT_START);
        } else {
            let hold = self.hold.get_or_insert(now..now + HOLD);
            if progressed && now < hold.end {
                hold.end = hold.end.max((now + BURST_GAP).min(hold.start + LONGEST_HOLD));
            }
        }
    }

    /// Writes the status if it differs, and returns how long to leave it alone and whether it is still due.
    async fn publish(&mut self) -> (Duration, bool) {
        let Some(outline @ Outline { planned: Some(planned), .. }) = &self.outline else {
            return (Duration::ZERO, false);
        };
        let (controller, ledger) = (&*self.shared.controller, &self.ledger);
        let compute =
            |stored: Option<&C::Status>, brief| summarise(controller, outline, planned, ledger, stored, brief);
        let write = AssertUnwindSafe(self.writer.write(&planned.record, &self.subscriber, compute));
        let problem = match write.catch_unwind().await {
            Ok(Ok(written)) => {
                self.backoff.reset();
                return match written {
                    Written::Nothing => (GAP, false),
                    Written::Bytes(size) => (GAP + Duration::from_micros(size as u64), false),
                    Written::Outdated => (GAP, true),
                };
            }
            Ok(Err(error)) => error.to_report_string(),
            Err(panic) => format!("computing it panicked: {}", panic_text(&*panic)),
        };
        tracing::warn!(root = %self.shared.scope.key, error = problem, "cannot write the status");
        (self.backoff.next(), true)
    }
}

impl<C: Controller> Behaviour for Aggregator<C> {
    async fn woken(&mut self) -> Result<(), Crash> {
        let (now, term) = (Instant::now(), self.shared.scope.term.clone());
        self.collect(now);
        let due = self.hold.as_ref().map_or(self.next_look, |hold| hold.end.max(self.next_look));
        let delay = if now < due {
            Some(due - now)
        } else if let Some(_admitted) = term.admit() {
            self.starting &= self.hold.is_none();
            let (rest, still_due) = self.publish().await;
            self.next_look = Instant::now() + rest;
            still_due.then_some(rest)
        } else {
            None
        };
        self.timer = delay.map(|delay| self.shared.aggregator.wake_after(delay));
        Ok(())
    }
}

fn summarise<C: Controller>(
    controller: &C,
    outline: &Outline<C>,
    planned: &Planned<C>,
    ledger: &Ledger<C::State>,
    stored: Option<&C::Status>,
    brief: bool,
) -> C::Status {
    let pending = Stop::wait("reconciling").into_step("");
    let retiring = Stop::wait("waiting for removed trees to stop").into_step("Prune");
    let (mut shared, mut trees) = (None, Vec::with_capacity(outline.lines.len()));
    let (mut root_steps, mut tree_steps) = (vec![&planned.step], Vec::new());
    let (mut root_pending, mut tree_pending) = (None, None);
    for Line { unit, tree, .. } in &outline.lines {
        let Some((step, state)) = ledger.get(unit) else { continue };
        let summary = tree.as_deref().map(|tree| TreeSummary {
            name: unit.name(),
            tree,
            step: step.unwrap_or(&pending),
            state,
            reported: step.is_some(),
        });
        let (steps, unreported) = if let Unit::Tree(_) = unit {
            trees.extend(summary);
            (&mut tree_steps, &mut tree_pending)
        } else {
            shared = shared.or(summary);
            (&mut root_steps, &mut root_pending)
        };
        match step {
            Some(step) => steps.push(step),
            None => *unreported = Some(&pending),
        }
    }
    // A wait that was reported says more than one that was not, so it wins a tie.
    root_steps.extend(outline.retiring.then_some(&retiring));
    let root_step = Step::slowest(root_steps.iter().copied().chain(root_pending));
    let step = Step::slowest(root_steps.into_iter().chain(tree_steps).chain(root_pending.or(tree_pending)));
    let root = &*planned.root;
    controller.status(&Summary { root, stored, step, root_step, shared, trees, brief, now: summary::now() })
}
