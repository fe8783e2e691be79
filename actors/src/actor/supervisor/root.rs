//! One root under the supervisor: its state machine, and the tasks and actors that carry out the effects.

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, atomic::Ordering},
};

use foldhash::fast::RandomState;
use futures::FutureExt;
use indexmap::IndexMap;
use tracing::Instrument;

use super::{effect::Effect, plan::plan_root, rollout::Rollout, state::RootState, tree_handle::TreeHandle};
use crate::{
    Cause, Controller,
    actor::{
        mailbox::{ActorId, Crash, Task},
        messages::{AggregatorMessage, ChildId, Job, SupervisorMessage, TreeMessage},
        tree::Peers,
    },
    cache::Subscriber,
    leadership::fence::Revision,
    observe::{events, registration::TreeRegistration},
    scope::Scope,
};

/// What the effects on all of a supervisor's roots need.
pub(super) struct Surroundings<C: Controller> {
    pub(super) peers: Arc<Peers<C>>,
    /// Above those of every forgotten root, since a root can leave a watch by label and come back with the same uid.
    pub(super) next_revision: Revision,
    /// Whose each running tree actor is.
    pub(super) actors: IndexMap<ActorId, (Arc<Scope>, ChildId), RandomState>,
}

pub(super) struct Root<C: Controller> {
    pub(super) scope: Arc<Scope>,
    state: RootState<C>,
    /// By the children's ids.
    trees: Vec<Option<TreeHandle<C>>>,
    /// What the plan has read, if anything.
    subscriber: Option<Arc<Subscriber>>,
    /// The running plan, or the timer for the next.
    task: Option<Task>,
    /// Its turns, if its plan has a budget.
    rollout: Option<Box<Rollout>>,
    elsewhere: bool,
    /// See [`PlanOutcome::claimed`](crate::actor::messages::PlanOutcome::claimed).
    claimed: bool,
    /// It was there when the supervisor started, and has not changed since.
    is_unchanged: bool,
}

impl<C: Controller> Root<C> {
    pub(super) fn new(scope: Arc<Scope>, around: &Surroundings<C>) -> Self {
        let state = RootState::new(around.next_revision, scope.services.config.max_backoff);
        Self {
            scope,
            state,
            trees: Vec::new(),
            subscriber: None,
            task: None,
            rollout: None,
            elsewhere: false,
            claimed: false,
            is_unchanged: false,
        }
    }

    /// Returns whether the root is still needed.
    pub(super) async fn handle(
        &mut self,
        message: SupervisorMessage<C>,
        around: &mut Surroundings<C>,
    ) -> Result<bool, Crash> {
        let message = match message {
            SupervisorMessage::RootListed(_) | SupervisorMessage::RootChanged => {
                self.is_unchanged = matches!(message, SupervisorMessage::RootListed(_));
                message
            }
            SupervisorMessage::Orphaning => {
                self.scope.is_orphaning.store(true, Ordering::Relaxed);
                message
            }
            SupervisorMessage::Exited(child, exit) => {
                let Some(tree) = self.tree(child) else { return Ok(true) };
                SupervisorMessage::Exited(child, tree.close(exit))
            }
            SupervisorMessage::Planned(_) | SupervisorMessage::RootGone => {
                self.task = None;
                self.claimed = matches!(&message, SupervisorMessage::Planned(outcome) if outcome.claimed);
                self.subscriber.take_if(|subscriber| subscriber.is_empty());
                message
            }
            SupervisorMessage::AggregatorRestarted => {
                let holders = self
                    .rollout
                    .as_ref()
                    .map(|rollout| AggregatorMessage::Holders(Some(Arc::new(rollout.turns.holders()))));
                holders.into_iter().for_each(|holders| around.peers.aggregator.send((self.scope.id(), holders)));
                message
            }
            message => message,
        };
        // The caches wake a tree by themselves, so the supervisor does it only for a trigger or a turn.
        let cause = if matches!(message, SupervisorMessage::Triggered) { Cause::Trigger } else { Cause::Turn };
        let effects = self.state.handle(message);
        let added =
            effects.iter().filter_map(|it| if let Effect::Add(child, _) = it { Some(child.0 + 1) } else { None });
        let length = added.max().unwrap_or(0).max(self.trees.len());
        self.trees.reserve_exact(length - self.trees.len());
        self.trees.resize_with(length, || None);
        let is_needed = !matches!(effects.last(), Some(Effect::Forget(_)));
        for effect in effects {
            self.carry_out(effect, &cause, around).await?;
        }
        Ok(is_needed)
    }

    async fn carry_out(&mut self, effect: Effect<C>, cause: &Cause, around: &mut Surroundings<C>) -> Result<(), Crash> {
        let (peers, scope) = (&around.peers, self.scope.clone());
        match effect {
            Effect::Plan { check_claim } => self.plan(peers.clone(), check_claim),
            Effect::PlanAfter(delay) => {
                let delay = peers.pacing.spread(delay, &scope.key);
                self.task = Some(peers.supervisor.send_after(delay, (scope.id(), SupervisorMessage::RootChanged)));
            }
            Effect::Elsewhere(why) => self.set_elsewhere(why),
            Effect::Rollout(plan) if plan.budgets.is_empty() => {
                self.rollout = None;
                peers.aggregator.send((scope.id(), AggregatorMessage::Holders(None)));
            }
            Effect::Rollout(plan) => {
                let rollout = self.rollout.get_or_insert_with(|| Box::new(Rollout::new(scope, &plan.budgets, peers)));
                rollout.turns.set_budgets(&plan.budgets, plan.observers);
                rollout.turns.set_approved(plan.approved);
            }
            Effect::Approved(tokens) => self.with_rollout(|rollout| rollout.turns.set_approved(tokens)),
            Effect::Add(child, role) => self.trees[child.0] = Some(TreeHandle::new(role, &scope, &peers.handle)),
            Effect::Spawn(child, reported) => {
                let is_unchanged = self.is_unchanged;
                let Some(tree) = self.tree(child) else { return Ok(()) };
                around.actors.insert(tree.spawn(peers, &scope, child, reported, is_unchanged).await?, (scope, child));
            }
            Effect::Assign { child, revision, job, delay } => {
                let takes_turns = !matches!(job, Job::CleanUp | Job::LastPass { .. });
                let turns = self.rollout.as_ref().filter(|_| takes_turns).map(|it| it.turns.clone());
                self.with_tree(child, |tree| {
                    tree.limits.fence.open_for(revision);
                    tree.mailbox.send(TreeMessage::Assign { revision, job, delay, turns });
                });
            }
            Effect::Wake(child) => self.with_tree(child, |tree| tree.wake(cause.clone())),
            Effect::CloseFence(child) => self.with_tree(child, |tree| tree.limits.fence.close()),
            Effect::Stop(child) => self.with_tree(child, |tree| tree.mailbox.stop()),
            Effect::Remove(child) => self.trees[child.0] = None,
            Effect::Show(child, step) => self.with_registration(child, |tree| tree.show(&step)),
            Effect::ShowPending(child) => self.with_registration(child, TreeRegistration::show_pending),
            Effect::CountCrash(child, revision, step) => {
                let Some(role) = self.tree(child).map(|tree| tree.role.clone()) else { return Ok(()) };
                let (reason, detail) = (step.reason(), step.message());
                tracing::error!(root = %scope.key, tree = role.name(), reason, detail, "restarting an actor");
                scope.services.metrics.restart(scope.kind(), reason);
                if role.takes_turns() {
                    self.with_rollout(|rollout| rollout.turns.crashed(&role.turn_name(), revision, detail));
                }
            }
            Effect::ToAggregator(message) => {
                if let AggregatorMessage::Expect(expected) = &message {
                    self.with_rollout(|rollout| rollout.expect(expected));
                }
                peers.aggregator.send((scope.id(), message));
            }
            Effect::Dispatch => peers.supervisor.send((scope.id(), SupervisorMessage::Dispatch)),
            Effect::Confirmed(reply) => _ = reply.send(()),
            Effect::Forget(last) => around.next_revision = around.next_revision.max(last + 1),
        }
        Ok(())
    }

    fn tree(&mut self, child: ChildId) -> Option<&mut TreeHandle<C>> {
        self.trees.get_mut(child.0)?.as_mut()
    }

    fn with_tree(&mut self, child: ChildId, act: impl FnOnce(&mut TreeHandle<C>)) {
        self.tree(child).map(act);
    }

    fn with_registration(&mut self, child: ChildId, act: impl FnOnce(&mut TreeRegistration)) {
        self.tree(child).and_then(|tree| tree.registration.as_deref_mut()).map(act);
    }

    fn with_rollout(&mut self, act: impl FnOnce(&mut Rollout)) {
        self.rollout.as_deref_mut().map(act);
    }

    fn plan(&mut self, peers: Arc<Peers<C>>, check_claim: bool) {
        let (scope, claimed) = (self.scope.clone(), self.claimed);
        let subscriber = self.subscriber.get_or_insert_with(|| {
            let (supervisor, root) = (peers.supervisor.clone(), scope.id());
            let replan = move || supervisor.send((root.clone(), SupervisorMessage::RootChanged));
            Arc::new(Subscriber::new(&scope.services.caches.index, replan))
        });
        let subscriber = subscriber.clone();
        let span = tracing::info_span!(parent: None, "plan", kind = &*scope.kind().name, root = %scope.key);
        let plan = async move {
            let planning = Box::pin(plan_root(&*peers.controller, &scope, subscriber.clone(), check_claim, claimed));
            let outcome =
                AssertUnwindSafe(planning).catch_unwind().await.unwrap_or_else(|panic| super::plan::panicked(&*panic));
            subscriber.end_pass();
            peers.supervisor.send((scope.id(), SupervisorMessage::Planned(Box::new(outcome))));
        };
        self.task = Some(Task::new(tokio::spawn(plan.instrument(span))));
    }

    fn set_elsewhere(&mut self, why: Option<String>) {
        let (scope, was) = (&self.scope, std::mem::replace(&mut self.elsewhere, why.is_some()));
        scope.services.metrics.elsewhere(scope.kind()).inc_by(i64::from(self.elsewhere) - i64::from(was));
        if let Some(why) = why {
            tracing::warn!(root = %scope.key, detail = why, "leaving a root to another installation");
            events::warn(scope, "ManagedElsewhere", why);
        }
    }
}

impl<C: Controller> Drop for Root<C> {
    fn drop(&mut self) {
        self.set_elsewhere(None);
    }
}
