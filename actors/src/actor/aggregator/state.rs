//! What the aggregator does with each message about one root: a pure state machine, to which time is a parameter.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    hold::{Delays, Hold},
    reduce::Snapshot,
    reports::Reports,
    store::PendingStore,
};
use crate::{
    Controller, Step, Stop,
    actor::messages::{AggregatorMessage, ExpectedReports, Extent, PlannedRoot, Written},
    client::backoff::{Backoff, FREE_RESTORATIONS, QUICK, fight_pause},
    context::host::Unwritten,
    rollout::Holders,
};

/// The least time between two looks at the reports. Each byte of the last status written adds a microsecond.
const GAP: Duration = Duration::from_millis(50);
/// A look costs time for each child, so without this a rollout, which lasts in proportion too, would cost their square.
const GAP_FOR_CHILD: Duration = Duration::from_micros(50);

pub(super) enum StatusEffect<C: Controller> {
    /// Compute the status in a task, and write it if it differs. The task answers with `Written`.
    Write(Snapshot<C>),
    /// The same for the part of it that holds the trees' states.
    Store(Snapshot<C>, Extent),
    /// Send itself `Due` then, in place of any earlier timer.
    DueAt(Instant),
    CancelTimer,
    /// Send the supervisor `ClaimChanged`.
    CheckClaim,
    /// Say that another writer keeps undoing the status.
    WarnOfContest,
    /// Drop all that is kept for the root.
    Forget,
}

/// Why the stored status may be wrong.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Doubt {
    None,
    /// Someone else has written to it.
    Overwritten,
    /// The plan or a report has changed.
    Outdated,
}

/// The write in flight. There is one at most.
struct StatusWrite {
    purpose: WriteOf,
    /// It has states that the stored status lacks.
    has_news: bool,
}

enum WriteOf {
    Status(Doubt),
    States(PendingStore),
}

pub(super) struct RootStatus<C: Controller> {
    reports: Reports<C>,
    holders: Option<Arc<Holders>>,
    doubt: Doubt,
    /// A tree has reported a state that no write has been given.
    has_news: bool,
    store: Option<PendingStore>,
    writing: Option<StatusWrite>,
    /// The failure to show while the server drops a part of the states.
    incomplete: Option<Arc<Step>>,
    /// The version at which the status last changed, unless that was our own write.
    foreign_version: Option<u64>,
    last_write: Option<(Instant, u64)>,
    /// How many writes in a row have only undone someone else's, each soon after the last.
    restorations: u32,
    started: bool,
    hold: Option<Hold>,
    not_before: Instant,
    /// The end of the backoff, which does not hold for a write that someone waits for.
    retry_at: Instant,
    /// When to try the full status again.
    recheck: Option<Instant>,
    timer: Option<Instant>,
    backoff: Backoff,
}

impl<C: Controller> RootStatus<C> {
    pub(super) fn new(now: Instant, max_backoff: Duration) -> Self {
        Self {
            reports: Reports::new(),
            holders: None,
            doubt: Doubt::None,
            has_news: false,
            store: None,
            writing: None,
            incomplete: None,
            foreign_version: None,
            last_write: None,
            restorations: 0,
            started: false,
            hold: None,
            not_before: now,
            retry_at: now,
            recheck: None,
            timer: None,
            backoff: Backoff::up_to(max_backoff),
        }
    }

    pub(super) fn handle(
        &mut self,
        message: AggregatorMessage<C>,
        now: Instant,
        delays: impl FnOnce() -> Delays,
    ) -> Vec<StatusEffect<C>> {
        let mut effects = Vec::new();
        match message {
            AggregatorMessage::Expect(expected) => {
                // The status may have changed since the plan read it, and before that was known to matter.
                let was_elsewhere = self.reports.expected.as_ref().is_some_and(|earlier| earlier.elsewhere);
                effects.extend((expected.elsewhere && !was_elsewhere).then_some(StatusEffect::CheckClaim));
                self.expect(expected, now);
            }
            AggregatorMessage::Report(child, report) => {
                let (unreported, is_bad) = (self.reports.unreported(), report.step.iter().any(|it| !it.is_done()));
                let is_news = report.is_interim || self.reports.of(child).is_none_or(|last| last.state != report.state);
                self.reports.record(child, report);
                self.doubt = Doubt::Outdated;
                self.hold.iter_mut().filter(|_| is_bad).for_each(Hold::distrust);
                self.hold.iter_mut().filter(|_| self.reports.unreported() < unreported).for_each(|it| it.progress(now));
                self.note_states(is_news);
            }
            AggregatorMessage::Recover(reports) => {
                reports.into_iter().for_each(|(child, report)| self.reports.recover(child, report));
                self.doubt = Doubt::Outdated;
                self.note_states(true);
            }
            AggregatorMessage::Store(extent, reply) => {
                PendingStore { extent, waiting: vec![reply] }.join(&mut self.store)
            }
            AggregatorMessage::Holders(holders) => (self.holders, self.doubt) = (holders, Doubt::Outdated),
            AggregatorMessage::StatusChanged(version) => self.foreign_version = Some(version),
            AggregatorMessage::Due => self.timer = None,
            AggregatorMessage::Written(written) => self.written(written, now, &mut effects),
            AggregatorMessage::Forget(last) if self.reports.end_by(last) => return vec![StatusEffect::Forget],
            // The root has come back, and a message about that has overtaken this one.
            AggregatorMessage::Forget(_) => {}
        }
        self.schedule(now, delays, &mut effects);
        effects
    }

    fn expect(&mut self, expected: Arc<ExpectedReports<C>>, now: Instant) {
        let earlier = self.reports.expected.as_ref().and_then(|earlier| earlier.root.as_ref());
        match (&expected.root, earlier) {
            (None, _) => self.hold = None,
            (Some(root), _) if !self.started => {
                (self.hold, self.started) = (Some(Hold::after_start(root.stored, now)), true)
            }
            (Some(root), Some(earlier)) if root.record.same_intent(&earlier.record) => {}
            (Some(_), _) => self.hold.iter_mut().for_each(Hold::distrust),
        }
        self.reports.expect(expected);
        self.doubt = Doubt::Outdated;
        self.note_states(false);
    }

    /// No status would have the states of trees that are suspended, so those get a write of their own.
    fn note_states(&mut self, is_news: bool) {
        self.has_news |= is_news && size_of::<C::State>() > 0;
        if self.reports.expected.as_ref().is_some_and(|expected| expected.suspended.is_some()) {
            PendingStore::unasked().join(&mut self.store);
        }
    }

    fn written(&mut self, written: Written, now: Instant, effects: &mut Vec<StatusEffect<C>>) {
        let Some(StatusWrite { purpose, has_news }) = self.writing.take() else { return };
        let children = self.reports.expected.as_ref().map_or(0, |expected| expected.children.len());
        if !matches!(written, Written::Skipped) {
            self.not_before = now + GAP.max(GAP_FOR_CHILD.saturating_mul(children.try_into().unwrap_or(u32::MAX)));
        }
        let is_partial = matches!(purpose, WriteOf::States(PendingStore { extent: Extent::ReadBack, .. }));
        self.has_news |= has_news && (is_partial || !matches!(written, Written::Done { brief: false, .. }));
        match &written {
            Written::Done { sent, .. } => {
                self.backoff.reset();
                self.retry_at = now;
                if let Some((bytes, version)) = *sent {
                    self.not_before += Duration::from_micros(bytes as u64);
                    self.last_write = Some((now, version));
                }
            }
            Written::Blocked => effects.push(StatusEffect::CheckClaim),
            Written::Incomplete(_) | Written::Failed(_) => self.retry_at = now + self.backoff.next(),
            Written::Skipped | Written::Outdated => {}
        }
        match (purpose, written) {
            (WriteOf::Status(cause), Written::Done { sent, recheck, .. }) => {
                self.recheck = recheck.map(|delay| now + delay);
                if self.incomplete.take().is_some() {
                    self.doubt = Doubt::Outdated;
                }
                self.restorations += u32::from(sent.is_some() && cause == Doubt::Overwritten);
            }
            (WriteOf::Status(cause), Written::Outdated | Written::Failed(_)) => self.raise(cause),
            (WriteOf::Status(_), Written::Incomplete(problem)) => {
                self.incomplete = Some(Arc::new(Stop::retry(problem).reason("StatusIncomplete").into_step("")));
                self.doubt = Doubt::Outdated;
            }
            (WriteOf::States(store), Written::Done { .. }) => store.answer(&Ok(())),
            (WriteOf::States(store), Written::Outdated) => store.join(&mut self.store),
            (WriteOf::States(store), Written::Incomplete(problem)) => store.answer(&Err(Unwritten::Refused(problem))),
            (WriteOf::States(store), Written::Failed(Unwritten::TooLarge)) => store.answer(&Err(Unwritten::TooLarge)),
            (WriteOf::States(store), Written::Failed(problem)) => {
                store.answer(&Err(problem));
                self.note_states(false);
            }
            (_, Written::Skipped | Written::Blocked) => {}
        }
    }

    fn raise(&mut self, doubt: Doubt) {
        if doubt > self.doubt {
            self.doubt = doubt;
        }
    }

    /// Starts a write if one is due, or else sets the timer for when it will be.
    fn schedule(&mut self, now: Instant, delays: impl FnOnce() -> Delays, effects: &mut Vec<StatusEffect<C>>) {
        let Some(expected) = self.reports.expected.clone().filter(|_| self.writing.is_none()) else { return };
        // The event of our own write can come before its answer, so only now can the two be told apart.
        if self.foreign_version.take().is_some_and(|version| self.last_write.is_none_or(|(_, own)| own != version)) {
            effects.extend(expected.elsewhere.then_some(StatusEffect::CheckClaim));
            if self.doubt == Doubt::None && self.last_write.is_none_or(|(at, _)| now > at + QUICK) {
                self.restorations = 0;
            }
            // Now, while the managed fields still name the other writer.
            let is_contested = self.doubt == Doubt::None && self.restorations == FREE_RESTORATIONS;
            effects.extend(is_contested.then_some(StatusEffect::WarnOfContest));
            self.raise(Doubt::Overwritten);
        }
        if self.schedule_store(&expected, now, effects) {
            return;
        }
        let Some(root) = expected.root.clone() else { return };
        if self.reports.unreported() == 0 && !expected.retiring {
            self.hold = None;
        } else {
            self.hold.get_or_insert_with(|| Hold::after_change(now));
        }
        let fight = self.restorations.checked_sub(FREE_RESTORATIONS).zip(self.last_write);
        let due = match self.doubt {
            Doubt::None => self.recheck,
            Doubt::Overwritten => Some(fight.map_or(now, |(repeats, (at, _))| at + fight_pause(repeats))),
            Doubt::Outdated => Some(now),
        };
        let Some(due) = due else { return };
        let held_until = self.hold.as_mut().map_or(now, |hold| hold.end(now, delays));
        if !self.is_due(due.max(self.retry_at).max(held_until), now, effects) {
            return;
        }
        // Once the status shows trees as pending, there is nothing more to hold it back for.
        self.hold = self.hold.map(|_| Hold::ended(now));
        let cause = std::mem::replace(&mut self.doubt, Doubt::None);
        let purpose = WriteOf::Status(if cause == Doubt::None { Doubt::Outdated } else { cause });
        let has_news = expected.has_trees() && std::mem::take(&mut self.has_news);
        (self.writing, self.recheck) = (Some(StatusWrite { purpose, has_news }), None);
        effects.push(StatusEffect::Write(self.snapshot(root, expected)));
    }

    /// The same for a write of the states alone, which goes first. Tells whether there is one to come.
    fn schedule_store(
        &mut self,
        expected: &Arc<ExpectedReports<C>>,
        now: Instant,
        effects: &mut Vec<StatusEffect<C>>,
    ) -> bool {
        let Some(store) = self.store.take() else { return false };
        let planned = expected.suspended.as_ref().unwrap_or(expected);
        let Some(root) = planned.root.clone() else { return false };
        if !self.has_news || !planned.has_trees() {
            store.answer(&Ok(()));
            return false;
        }
        let is_awaited = !store.waiting.is_empty();
        if !self.is_due(if is_awaited { now } else { self.retry_at }, now, effects) {
            self.store = Some(store);
            return is_awaited;
        }
        effects.push(StatusEffect::Store(self.snapshot(root, planned.clone()), store.extent));
        self.writing =
            Some(StatusWrite { purpose: WriteOf::States(store), has_news: std::mem::take(&mut self.has_news) });
        true
    }

    /// Whether a write that is `due` then may start now. If not, it sets the timer.
    fn is_due(&mut self, due: Instant, now: Instant, effects: &mut Vec<StatusEffect<C>>) -> bool {
        let due = due.max(self.not_before);
        if due <= now {
            effects.extend(self.timer.take().map(|_| StatusEffect::CancelTimer));
        } else if self.timer.is_none_or(|timer| due < timer) {
            // A timer that ends early only causes another look.
            effects.push(StatusEffect::DueAt(*self.timer.insert(due)));
        }
        due <= now
    }

    fn snapshot(&self, root: Arc<PlannedRoot<C>>, expected: Arc<ExpectedReports<C>>) -> Snapshot<C> {
        let reports = expected.children.iter().map(|child| self.reports.of(child.id).cloned()).collect();
        Snapshot { root, reports, expected, holders: self.holders.clone(), incomplete: self.incomplete.clone() }
    }
}
