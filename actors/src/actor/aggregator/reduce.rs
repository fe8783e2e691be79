//! Reduces one root's reports to the [`Summary`] that its status is computed from.

use std::{cell::LazyCell, collections::BTreeMap, sync::Arc};

use indexmap::{IndexMap, IndexSet};

use crate::{
    Controller, Step, Stop, Summary, TreeSummary, TurnState,
    actor::messages::{ExpectedChild, ExpectedReports, PlannedRoot, Report, Role},
    rollout::Holders,
    summary,
};

/// The reports at one moment.
pub(super) struct Snapshot<C: Controller> {
    pub(super) root: Arc<PlannedRoot<C>>,
    pub(super) expected: Arc<ExpectedReports<C>>,
    /// The latest of each expected child, which may be for another revision.
    pub(super) reports: Vec<Option<Arc<Report<C::State>>>>,
    pub(super) holders: Option<Arc<Holders>>,
    /// The failure to show because the server drops a part of the states.
    pub(super) incomplete: Option<Arc<Step>>,
}

impl<C: Controller> Snapshot<C> {
    /// `names` are the controller's own, and those of the root's reconcilers.
    pub(super) fn status(
        &self,
        controller: &C,
        names: (&str, &BTreeMap<String, bool>),
        root: &C::Root,
        stored: Option<&C::Status>,
        brief: bool,
    ) -> C::Status {
        let (pending, no_state) = (Step::pending(), C::State::default());
        let stored_states: LazyCell<IndexMap<_, _>, _> =
            LazyCell::new(|| stored.into_iter().flat_map(|stored| controller.stored_states(stored)).collect());
        let retiring = Stop::wait("waiting for removed trees to stop").into_step("Prune");
        let (mut shared, mut trees) = (None, Vec::with_capacity(self.reports.len()));
        let (mut root_steps, mut tree_steps) = (vec![&self.root.step], Vec::new());
        let (mut root_pending, mut tree_pending) = (None, None);
        let holders = self.holders.as_deref();
        let mut turns: Vec<_> = holders.into_iter().flat_map(|holders| &holders.held).collect();
        let held: IndexSet<_> = turns.iter().map(|turn| (turn.budget, &turn.name)).collect();
        let explain = |holders: &Holders| -> Vec<_> {
            let explain = |report: &Arc<Report<_>>| holders.explain(report.step.as_ref()?, &report.waits);
            self.reports.iter().map(|report| report.as_ref().and_then(explain)).collect()
        };
        let explained = holders.map(explain).unwrap_or_default();
        root_steps.extend(holders.and_then(|holders| holders.failure.as_ref()));
        root_steps.extend(self.incomplete.as_deref());
        for (at, ExpectedChild { role, tree, revision, .. }) in self.expected.children.iter().enumerate() {
            let report = &self.reports[at];
            let current = report.as_ref().filter(|report| report.revision == *revision);
            let step = current.and_then(|report| explained.get(at).and_then(Option::as_ref).or(report.step.as_ref()));
            let waits = current.into_iter().flat_map(|report| &report.waits);
            turns.extend(waits.filter(|it| it.state != TurnState::Queued || !held.contains(&(it.budget, &it.name))));
            let state =
                || report.as_ref().and_then(|it| it.state.as_deref()).or_else(|| stored_states.get(role.name()));
            let summary = tree.as_deref().map(|tree| TreeSummary {
                name: role.name(),
                tree,
                step: step.unwrap_or(&pending),
                state: state().unwrap_or(&no_state),
                reported: step.is_some(),
                is_interim: current.is_none_or(|report| report.is_interim),
            });
            let (steps, unreported) = if let Role::Tree(_) = role {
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
        root_steps.extend(self.expected.retiring.then_some(&retiring));
        let root_step = Step::slowest(root_steps.iter().copied().chain(root_pending));
        let step = Step::slowest(root_steps.into_iter().chain(tree_steps).chain(root_pending.or(tree_pending)));
        controller.status(&Summary {
            root,
            stored,
            step,
            root_step,
            shared,
            trees,
            turns,
            brief,
            now: summary::now(),
            controller: names.0,
            reconcilers: names.1,
        })
    }
}
