//! What the aggregator does with each message about one root: a pure state machine, to which time is a parameter.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    hold::{Delays, Hold},
    reduce::Snapshot,
    reports::Reports,
};
use crate::{
    Controller,
    actor::messages::{AggregatorMessage, ExpectedReports, Written},
    client::backoff::{Backoff, FREE_RESTORATIONS, QUICK, fight_pause},
    rollout::Holders,
};

/// The least time between two looks at the reports. Each byte of the last status written adds a microsecond.
const GAP: Duration = Duration::from_millis(50);
/// A look costs time for each child, so without this a rollout, which lasts in proportion too, would cost their square.
const GAP_FOR_CHILD: Duration = Duration::from_micros(50);

pub(super) enum Effect<C: Controller> {
    /// Compute the status in a task, and write it if it differs. The task answers with `Written`.
    Write(Snapshot<C>),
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

pub(super) struct RootStatus<C: Controller> {
    reports: Reports<C>,
    holders: Option<Arc<Holders>>,
    doubt: Doubt,
    /// The reason for the write in flight. There is one at most.
    writing: Option<Doubt>,
    /// The version at which the status last changed, unless that was our own write.
    foreign_version: Option<u64>,
    last_write: Option<(Instant, u64)>,
    /// How many writes in a row have only undone someone else's, each soon after the last.
    restorations: u32,
    started: bool,
    hold: Option<Hold>,
    not_before: Instant,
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
            writing: None,
            foreign_version: None,
            last_write: None,
            restorations: 0,
            started: false,
            hold: None,
            not_before: now,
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
    ) -> Vec<Effect<C>> {
        let mut effects = Vec::new();
        match message {
            AggregatorMessage::Expect(expected) => {
                // The status may have changed since the plan read it, and before that was known to matter.
                let was_elsewhere = self.reports.expected.as_ref().is_some_and(|earlier| earlier.elsewhere);
                effects.extend((expected.elsewhere && !was_elsewhere).then_some(Effect::CheckClaim));
                self.expect(expected, now);
            }
            AggregatorMessage::Report(child, report) => {
                let (unreported, is_done) = (self.reports.unreported(), report.step.is_done());
                if self.reports.record(child, report) {
                    self.doubt = Doubt::Outdated;
                    self.hold.iter_mut().filter(|_| !is_done).for_each(Hold::distrust);
                    self.hold
                        .iter_mut()
                        .filter(|_| self.reports.unreported() < unreported)
                        .for_each(|it| it.progress(now));
                }
            }
            AggregatorMessage::Recover(reports) => {
                reports.into_iter().for_each(|(child, report)| self.reports.recover(child, report));
                self.doubt = Doubt::Outdated;
            }
            AggregatorMessage::Holders(holders) => (self.holders, self.doubt) = (holders, Doubt::Outdated),
            AggregatorMessage::StatusChanged(version) => self.foreign_version = Some(version),
            AggregatorMessage::Due => self.timer = None,
            AggregatorMessage::Written(written) => self.written(written, now, &mut effects),
            AggregatorMessage::Forget(last) if self.reports.end_by(last) => return vec![Effect::Forget],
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
    }

    fn written(&mut self, written: Written, now: Instant, effects: &mut Vec<Effect<C>>) {
        let Some(cause) = self.writing.take() else { return };
        let children = self.reports.expected.as_ref().map_or(0, |expected| expected.children.len());
        self.not_before = now + GAP.max(GAP_FOR_CHILD.saturating_mul(children.try_into().unwrap_or(u32::MAX)));
        match written {
            Written::Done { sent, recheck } => {
                self.backoff.reset();
                self.recheck = recheck.map(|delay| now + delay);
                let Some((bytes, version)) = sent else { return };
                self.not_before += Duration::from_micros(bytes as u64);
                self.restorations += u32::from(cause == Doubt::Overwritten);
                let contested = cause == Doubt::Overwritten && self.restorations == FREE_RESTORATIONS;
                effects.extend(contested.then_some(Effect::WarnOfContest));
                self.last_write = Some((now, version));
            }
            Written::Elsewhere => effects.push(Effect::CheckClaim),
            Written::Outdated | Written::Failed => {
                if let Written::Failed = written {
                    self.not_before = now + self.backoff.next();
                }
                self.raise(cause);
            }
        }
    }

    fn raise(&mut self, doubt: Doubt) {
        if doubt > self.doubt {
            self.doubt = doubt;
        }
    }

    /// Starts a write if one is due, or else sets the timer for when it will be.
    fn schedule(&mut self, now: Instant, delays: impl FnOnce() -> Delays, effects: &mut Vec<Effect<C>>) {
        let Some(expected) = self.reports.expected.clone().filter(|_| self.writing.is_none()) else { return };
        // The event of our own write can come before its answer, so only now can the two be told apart.
        if self.foreign_version.take().is_some_and(|version| self.last_write.is_none_or(|(_, own)| own != version)) {
            effects.extend(expected.elsewhere.then_some(Effect::CheckClaim));
            if self.doubt == Doubt::None && self.last_write.is_none_or(|(at, _)| now > at + QUICK) {
                self.restorations = 0;
            }
            self.raise(Doubt::Overwritten);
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
        let due = due.max(self.not_before).max(self.hold.as_mut().map_or(now, |hold| hold.end(now, delays)));
        if now < due {
            // A timer that ends early only causes another look.
            if self.timer.is_none_or(|timer| due < timer) {
                effects.push(Effect::DueAt(*self.timer.insert(due)));
            }
            return;
        }
        effects.extend(self.timer.take().map(|_| Effect::CancelTimer));
        // Once the status shows trees as pending, there is nothing more to hold it back for.
        self.hold = self.hold.map(|_| Hold::ended(now));
        let cause = std::mem::replace(&mut self.doubt, Doubt::None);
        (self.writing, self.recheck) = (Some(if cause == Doubt::None { Doubt::Outdated } else { cause }), None);
        effects.push(Effect::Write(Snapshot {
            root,
            reports: self.reports.latest(),
            expected,
            holders: self.holders.clone(),
        }));
    }
}
