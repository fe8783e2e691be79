//! What the supervisor does with each message about one root: a pure state machine, with no clock and no I/O.

use std::{sync::Arc, time::Duration};

use tokio::sync::oneshot;

use super::{children::Children, effect::Effect};
use crate::{
    Controller,
    actor::messages::{AggregatorMessage, ExpectedReports, Job, PlanOutcome, PlannedRoot, Role, SupervisorMessage},
    client::backoff::Backoff,
    controller::has_prune,
    leadership::fence::Revision,
};

/// Passes that wait for a plan.
type Confirmations = Vec<oneshot::Sender<()>>;

enum Planning {
    Idle,
    /// One plan runs at a time. `next` is set if something has changed since it started.
    Running {
        waiting: Confirmations,
        next: Option<Confirmations>,
    },
    /// The root is gone, and its actors are stopping.
    Ended,
}

#[derive(Clone, Copy, PartialEq)]
enum ClaimState {
    Unchecked,
    Ours,
    Elsewhere,
}

pub(super) struct RootState<C: Controller> {
    planning: Planning,
    planned: Option<Arc<PlannedRoot<C>>>,
    claim: ClaimState,
    /// The next plan must look at the claim, whatever the running one finds.
    claim_changed: bool,
    children: Children<C>,
    /// What the aggregator was told when the root last had trees.
    last_with_trees: Option<Arc<ExpectedReports<C>>>,
    /// The names of the plan's budgets.
    budgets: Box<[&'static str]>,
    backoff: Backoff,
}

impl<C: Controller> RootState<C> {
    /// Its revisions come after `revision`.
    pub(super) fn new(revision: Revision, max_backoff: Duration) -> Self {
        Self {
            planning: Planning::Idle,
            planned: None,
            claim: ClaimState::Unchecked,
            claim_changed: false,
            children: Children::new(revision, max_backoff),
            last_with_trees: None,
            budgets: Box::default(),
            backoff: Backoff::up_to(max_backoff),
        }
    }

    pub(super) fn handle(&mut self, message: SupervisorMessage<C>) -> Vec<Effect<C>> {
        let mut effects = Vec::new();
        match message {
            SupervisorMessage::RootListed(_) | SupervisorMessage::RootChanged => self.plan(&mut effects),
            SupervisorMessage::Triggered => {
                self.plan(&mut effects);
                self.children.wake_trees(&mut effects);
            }
            SupervisorMessage::ClaimChanged => {
                self.claim_changed = true;
                self.plan(&mut effects);
            }
            SupervisorMessage::RootGone => self.end(&mut effects),
            SupervisorMessage::Planned(outcome) => self.planned(*outcome, &mut effects),
            SupervisorMessage::Reported(child, report) => {
                if self.children.reported(child, report, &mut effects) {
                    self.children.dispatch(&mut effects);
                }
            }
            SupervisorMessage::WakeChild(child) => self.children.wake(child, &mut effects),
            SupervisorMessage::Confirm(reply) => match &mut self.planning {
                Planning::Running { next: Some(waiting), .. } | Planning::Running { waiting, .. } => {
                    waiting.push(reply)
                }
                Planning::Idle | Planning::Ended => effects.push(Effect::Confirmed(reply)),
            },
            SupervisorMessage::Exited(child, exit) => {
                // A dispatch looks at every child, so thousands of exits must not cause one each.
                if self.children.exited(child, exit, &mut effects) {
                    effects.push(Effect::Dispatch);
                }
            }
            // That is for the clean-up to know.
            SupervisorMessage::Orphaning => {}
            SupervisorMessage::Dispatch => self.dispatch(&mut effects),
            SupervisorMessage::AggregatorRestarted => {
                effects.push(Effect::ToAggregator(AggregatorMessage::Recover(self.children.reports())));
                self.dispatch(&mut effects);
            }
        }
        effects
    }

    fn plan(&mut self, effects: &mut Vec<Effect<C>>) {
        match &mut self.planning {
            Planning::Idle => self.start_plan(Vec::new(), effects),
            Planning::Running { next, .. } => _ = next.get_or_insert_default(),
            Planning::Ended => {}
        }
    }

    fn start_plan(&mut self, waiting: Confirmations, effects: &mut Vec<Effect<C>>) {
        self.planning = Planning::Running { waiting, next: None };
        let check_claim = std::mem::take(&mut self.claim_changed) || self.claim != ClaimState::Ours;
        effects.push(Effect::Plan { check_claim });
    }

    fn planned(&mut self, outcome: PlanOutcome<C>, effects: &mut Vec<Effect<C>>) {
        let Planning::Running { waiting, next } = &mut self.planning else { return };
        let (waiting, next) = (std::mem::take(waiting), next.take());
        self.planning = Planning::Idle;
        let PlanOutcome {
            mut root,
            mut jobs,
            prunes,
            is_ours,
            kept,
            rollout,
            elsewhere,
            retry,
            awaited,
            unconfirmed,
            watch_failing,
            ..
        } = outcome;

        // The aggregator may not have read the first plan's before this one replaces it.
        if let Some((new, old)) = root.as_mut().zip(self.planned.as_ref()) {
            new.stored = old.stored;
        }
        let earlier =
            self.planned.take().filter(|old| root.as_ref().is_some_and(|new| new.record.same_intent(&old.record)));
        if let Some(root) = root.as_mut().filter(|root| root.step.is_done())
            && !earlier.as_ref().is_some_and(|earlier| earlier.step.is_done())
        {
            root.step = unconfirmed.unwrap_or(root.step.clone());
        }
        let delay = match &root {
            Some(root) => self.backoff.after(&root.step),
            None => awaited.or_else(|| retry.then(|| self.backoff.next())),
        };
        self.planned = root.map(Arc::new);
        self.set_claim(elsewhere, effects);

        if let Some(approved) = kept {
            jobs = self.children.jobs();
            effects.extend((!self.budgets.is_empty()).then_some(Effect::Approved(approved)));
        }
        // A new generation is not done on the word of trees that may have missed a change.
        let mut renew = watch_failing && earlier.is_none();
        if let Some(rollout) = rollout.filter(|it| !(it.budgets.is_empty() && self.budgets.is_empty())) {
            // A new budget must hear from every tree, and those that waited for a removed one go on.
            let budgets = rollout.budgets.iter().map(|budget| budget.name).collect();
            renew |= std::mem::replace(&mut self.budgets, budgets) != self.budgets;
            effects.push(Effect::Rollout(rollout));
        }
        // The pruner also ends the turns of removed trees.
        if prunes && (has_prune::<C>() || !self.budgets.is_empty()) {
            jobs.push((Role::Prune, Job::Prune(Arc::new([]))));
        }
        // Only a plan that has succeeded prunes, and only that can say that a tree is gone for good.
        let parks = is_ours && !prunes;
        self.last_with_trees.take_if(|_| !parks);
        self.children.assign(jobs, renew, parks, effects);
        self.dispatch(effects);
        effects.extend(waiting.into_iter().map(Effect::Confirmed));
        match next {
            Some(waiting) => self.start_plan(waiting, effects),
            None => effects.extend(delay.map(Effect::PlanAfter)),
        }
    }

    fn set_claim(&mut self, elsewhere: Option<String>, effects: &mut Vec<Effect<C>>) {
        let was_elsewhere = self.claim == ClaimState::Elsewhere;
        self.claim = match (&elsewhere, &self.planned) {
            (Some(_), _) => ClaimState::Elsewhere,
            (None, Some(root)) if root.step.is_done() => ClaimState::Ours,
            (None, _) => ClaimState::Unchecked,
        };
        effects.extend((was_elsewhere != elsewhere.is_some()).then_some(Effect::Elsewhere(elsewhere)));
    }

    fn end(&mut self, effects: &mut Vec<Effect<C>>) {
        let planning = std::mem::replace(&mut self.planning, Planning::Ended);
        (self.planned, self.last_with_trees) = (None, None);
        self.set_claim(None, effects);
        self.children.assign(Vec::new(), false, false, effects);
        if let Planning::Running { waiting, next } = planning {
            effects.extend(waiting.into_iter().chain(next.into_iter().flatten()).map(Effect::Confirmed));
        }
        self.dispatch(effects);
    }

    fn dispatch(&mut self, effects: &mut Vec<Effect<C>>) {
        if matches!(self.planning, Planning::Ended) && self.children.is_empty() {
            let last = self.children.last_revision;
            return effects.extend([Effect::ToAggregator(AggregatorMessage::Forget(last)), Effect::Forget(last)]);
        }
        self.children.update_pruner(effects);
        let mut expected = ExpectedReports {
            root: self.planned.clone(),
            children: self.children.expected(),
            revision: self.children.last_revision,
            retiring: self.children.has_retiring(),
            elsewhere: self.claim == ClaimState::Elsewhere,
            suspended: None,
        };
        let expected = if expected.has_trees() {
            self.last_with_trees.insert(Arc::new(expected)).clone()
        } else {
            expected.suspended.clone_from(&self.last_with_trees);
            Arc::new(expected)
        };
        effects.push(Effect::ToAggregator(AggregatorMessage::Expect(expected)));
        self.children.dispatch(effects);
    }
}
