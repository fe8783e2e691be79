//! The aggregator's record of who has reported what.

use std::{collections::HashMap, sync::Arc};

use crate::{Step, context::Revision};

/// One worker of a root.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Unit {
    Finalizer,
    Shared,
    Tree(Arc<str>),
    Prune,
}

impl Unit {
    pub(super) fn name(&self) -> &str {
        match self {
            Self::Finalizer => "(finalizer)",
            Self::Shared => "(shared)",
            Self::Tree(name) => name,
            Self::Prune => "(prune)",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Report<S> {
    pub(super) revision: Revision,
    pub(super) step: Step,
    /// `None` after a crash, which leaves the last known state standing.
    pub(super) state: Option<S>,
}

#[derive(Default)]
struct Entry<S> {
    expected: Revision,
    /// The step reported for the expected revision.
    step: Option<Step>,
    state: S,
}

#[derive(Default)]
pub(super) struct Ledger<S> {
    entries: HashMap<Unit, Entry<S>>,
    unreported: usize,
}

impl<S: Default> Ledger<S> {
    /// Sets who is to report, and at which revision. A step reported for any other revision is forgotten.
    pub(super) fn expect<'a>(&mut self, units: impl Iterator<Item = (&'a Unit, Revision)>) {
        let mut earlier = std::mem::take(&mut self.entries);
        let entry = |(unit, revision): (&Unit, Revision)| {
            let Entry { expected, step, state } = earlier.remove(unit).unwrap_or_default();
            (unit.clone(), Entry { expected: revision, step: step.filter(|_| expected == revision), state })
        };
        self.entries = units.map(entry).collect();
        self.unreported = self.entries.values().filter(|entry| entry.step.is_none()).count();
    }

    /// Takes a report, unless it is stale.
    pub(super) fn record(&mut self, unit: &Unit, report: Report<S>) {
        let Some(entry) = self.entries.get_mut(unit).filter(|entry| entry.expected == report.revision) else { return };
        if entry.step.replace(report.step).is_none() {
            self.unreported -= 1;
        }
        if let Some(state) = report.state {
            entry.state = state;
        }
    }

    /// A unit's step, if it has reported for its present revision, and its last known state.
    pub(super) fn get(&self, unit: &Unit) -> Option<(Option<&Step>, &S)> {
        self.entries.get(unit).map(|entry| (entry.step.as_ref(), &entry.state))
    }

    pub(super) fn unreported(&self) -> usize {
        self.unreported
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;
    use crate::Stop;

    const TREES: usize = 5;
    const CURRENT: Revision = 2;

    fn units() -> Vec<Unit> {
        (0..TREES).map(|tree| Unit::Tree(tree.to_string().into())).collect()
    }

    type Sent = (usize, Report<u8>);

    /// At most one report for each tree and revision, since one actor's own reports do arrive in order.
    fn reports() -> impl Strategy<Value = Vec<Sent>> {
        let outcomes = proptest::collection::hash_map((0..TREES, 1..=3u64), (0..6u8, any::<u8>()), 0..=TREES * 3);
        outcomes.prop_map(|outcomes| {
            let report = |((tree, revision), (outcome, state))| {
                let message = format!("tree {tree} at {revision}");
                let step = match outcome {
                    0 => Stop::retry(message).into_step("A"),
                    1 => Stop::wait(message).into_step("A"),
                    2 | 3 => Stop::wait_for(Duration::from_secs(outcome.into()), message).into_step("A"),
                    _ => Step::Done,
                };
                (tree, Report { revision, step, state: Some(state) })
            };
            outcomes.into_iter().map(report).collect()
        })
    }

    fn reduce(reports: Vec<Sent>) -> (Step, usize, Vec<(Option<Step>, u8)>) {
        let (units, mut ledger) = (units(), Ledger::default());
        ledger.expect(units.iter().map(|unit| (unit, CURRENT)));
        reports.into_iter().for_each(|(tree, report)| ledger.record(&units[tree], report));
        let rows: Vec<_> = units.iter().map(|unit| ledger.get(unit).unwrap()).collect();
        let slowest = Step::slowest(rows.iter().filter_map(|(step, _)| *step)).clone();
        (slowest, ledger.unreported(), rows.into_iter().map(|(step, state)| (step.cloned(), *state)).collect())
    }

    proptest! {
        #[test]
        fn the_reduction_does_not_depend_on_the_order_of_reports(
            (reports, shuffled) in reports().prop_flat_map(|sent| (Just(sent.clone()), Just(sent).prop_shuffle()))
        ) {
            prop_assert_eq!(reduce(reports), reduce(shuffled));
        }

        #[test]
        fn stale_reports_count_for_nothing(reports in reports()) {
            let current: Vec<_> = reports.iter().filter(|(_, report)| report.revision == CURRENT).cloned().collect();
            prop_assert_eq!(reduce(reports.clone()).1, TREES - current.len());
            prop_assert_eq!(reduce(reports), reduce(current));
        }
    }

    #[test]
    fn a_new_revision_forgets_the_step_and_keeps_the_state() {
        let (units, mut ledger) = (units(), Ledger::default());
        ledger.expect([(&units[0], 1), (&units[1], 2)].into_iter());
        ledger.record(&units[0], Report { revision: 1, step: Step::Done, state: Some(7) });
        ledger.record(&units[1], Report { revision: 2, step: Step::Done, state: Some(8) });
        ledger.expect([(&units[0], 3), (&units[1], 2)].into_iter());
        assert_eq!(ledger.get(&units[0]), Some((None, &7)));
        assert_eq!(ledger.get(&units[1]), Some((Some(&Step::Done), &8)));
        assert_eq!(ledger.unreported(), 1);
    }
}
