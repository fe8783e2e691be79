//! Who is to report for one root, and what each has last reported.

use std::{iter::repeat, sync::Arc};

use crate::{
    Controller,
    actor::messages::{ChildId, ExpectedReports, Report},
    leadership::fence::Revision,
};

pub(super) struct Reports<C: Controller> {
    pub(super) expected: Option<Arc<ExpectedReports<C>>>,
    /// By the children's ids.
    entries: Vec<ChildReport<C::State>>,
    unreported: usize,
}

struct ChildReport<S> {
    /// `None` also for a suspended tree.
    expected: Option<Revision>,
    /// The first revision of the child that has this id.
    since: Revision,
    /// It may be for an earlier revision, or for one that has yet to be expected.
    report: Option<Arc<Report<S>>>,
}

impl<S> ChildReport<S> {
    fn is_unreported(&self) -> bool {
        self.expected.is_some_and(|revision| self.report.as_ref().and_then(|it| it.step_at(revision)).is_none())
    }
}

impl<C: Controller> Reports<C> {
    pub(super) fn new() -> Self {
        Self { expected: None, entries: Vec::new(), unreported: 0 }
    }

    pub(super) fn expect(&mut self, expected: Arc<ExpectedReports<C>>) {
        let mut earlier = std::mem::take(&mut self.entries);
        let length = expected.children.iter().map(|child| child.id.0 + 1).max().unwrap_or(0);
        self.entries.reserve_exact(length);
        let suspended = expected.suspended.iter().flat_map(|it| &it.children).filter(|it| it.role.is_long_lived());
        for (child, is_active) in expected.children.iter().zip(repeat(true)).chain(suspended.zip(repeat(false))) {
            let report = earlier.get_mut(child.id.0).and_then(|entry| entry.report.take());
            let report = report.filter(|report| child.since <= report.revision);
            *self.entry(child.id) =
                ChildReport { expected: is_active.then_some(child.revision), since: child.since, report };
        }
        // A report can overtake the message that expects it.
        for (at, entry) in earlier.into_iter().enumerate() {
            if let Some(report) = entry.report.filter(|report| report.revision > expected.revision) {
                self.entry(ChildId(at)).report = Some(report);
            }
        }
        self.unreported = self.entries.iter().filter(|entry| entry.is_unreported()).count();
        self.expected = Some(expected);
    }

    /// Takes a report unless the child has sent a later one. Of one for an earlier revision, only the state counts.
    pub(super) fn record(&mut self, child: ChildId, report: Arc<Report<C::State>>) {
        let entry = self.entry(child);
        if report.revision < entry.report.as_ref().map_or(entry.since, |last| last.revision) {
            return;
        }
        let was_unreported = entry.is_unreported();
        entry.report = Some(report);
        self.unreported = usize::from(entry.is_unreported()) + self.unreported - usize::from(was_unreported);
    }

    /// Takes the supervisor's copy of a report, unless the child has sent one since.
    pub(super) fn recover(&mut self, child: ChildId, report: Arc<Report<C::State>>) {
        if self.entry(child).report.is_none() {
            self.record(child, report);
        }
    }

    pub(super) fn of(&self, child: ChildId) -> Option<&Arc<Report<C::State>>> {
        self.entries.get(child.0)?.report.as_ref()
    }

    fn entry(&mut self, child: ChildId) -> &mut ChildReport<C::State> {
        if self.entries.len() <= child.0 {
            self.entries.resize_with(child.0 + 1, || ChildReport { expected: None, since: 0, report: None });
        }
        &mut self.entries[child.0]
    }

    /// Whether nothing is known of a revision after this one.
    pub(super) fn end_by(&self, last: Revision) -> bool {
        let reported = self.entries.iter().filter_map(|entry| entry.report.as_ref()).map(|report| report.revision);
        reported.chain(self.expected.as_ref().map(|expected| expected.revision)).all(|revision| revision <= last)
    }

    /// How many children have not reported for their present revision.
    pub(super) fn unreported(&self) -> usize {
        self.unreported
    }
}
