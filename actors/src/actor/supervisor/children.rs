//! One root's children: who has which job, who may start, and who is leaving.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::effect::Effect;
use crate::{
    Controller,
    actor::messages::{AggregatorMessage, ChildId, Exit, ExpectedChild, Job, Report, Role},
    client::backoff::Backoff,
    leadership::fence::Revision,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Assignment {
    /// It has a job that it has not been given yet.
    Waiting,
    Given,
    /// It has no job, and its actor has been told to stop.
    Retiring,
    /// It is a tree of a root that has no plan at present. Its actor is gone, and its state is kept.
    Parked,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum ActorState {
    Absent,
    Running,
    Stopping,
}

struct Child<C: Controller> {
    role: Role,
    job: Job<C::Tree>,
    revision: Revision,
    since: Revision,
    assignment: Assignment,
    actor: ActorState,
    /// It has been done at this revision.
    was_done: bool,
    report: Option<Arc<Report<C::State>>>,
    crashes: Backoff,
}

pub(super) struct Children<C: Controller> {
    /// By their ids.
    all: Vec<Option<Child<C>>>,
    /// Those that have a job, in the order of the plan.
    planned: Vec<ChildId>,
    retiring: usize,
    /// Trees that retire are parked.
    parks: bool,
    pub(super) last_revision: Revision,
    max_backoff: Duration,
}

impl<C: Controller> Children<C> {
    pub(super) fn new(last_revision: Revision, max_backoff: Duration) -> Self {
        Self { all: Vec::new(), planned: Vec::new(), retiring: 0, parks: false, last_revision, max_backoff }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.planned.is_empty() && !self.has_retiring()
    }

    pub(super) fn has_retiring(&self) -> bool {
        self.retiring > 0
    }

    fn iter(&self) -> impl Iterator<Item = (ChildId, &Child<C>)> {
        self.all.iter().enumerate().filter_map(|(at, child)| Some((ChildId(at), child.as_ref()?)))
    }

    fn in_order(&self) -> impl Iterator<Item = (ChildId, &Child<C>)> {
        self.planned.iter().filter_map(|id| Some((*id, self.all[id.0].as_ref()?)))
    }

    /// The present jobs, but for those that delete what the plan no longer has.
    pub(super) fn jobs(&self) -> Vec<(Role, Job<C::Tree>)> {
        let kept = self.in_order().filter(|(_, child)| !matches!(child.role, Role::Prune | Role::Removed(_)));
        kept.map(|(_, child)| (child.role.clone(), child.job.clone())).collect()
    }

    /// Sets everyone's job and retires the rest. With `renew`, a job that has not changed gets a new revision too.
    pub(super) fn assign(
        &mut self,
        jobs: Vec<(Role, Job<C::Tree>)>,
        renew: bool,
        parks: bool,
        effects: &mut Vec<Effect<C>>,
    ) {
        self.parks = parks;
        let mut leaving: IndexMap<_, _, RandomState> =
            self.iter().map(|(id, child)| (child.role.clone(), id)).collect();
        let mut free: Vec<_> = (0..self.all.len()).rev().filter(|at| self.all[*at].is_none()).map(ChildId).collect();
        self.planned = Vec::with_capacity(jobs.len());
        self.all.reserve_exact(jobs.len().saturating_sub(self.all.len()));
        for (role, job) in jobs {
            let id = leaving.swap_remove(&role).or_else(|| free.pop()).unwrap_or_else(|| {
                self.all.push(None);
                ChildId(self.all.len() - 1)
            });
            self.planned.push(id);
            let Some(child) = &self.all[id.0] else {
                self.add(id, role, job, effects);
                continue;
            };
            // What the pruner spares is set when the children are dispatched.
            let same = child.job == job || role == Role::Prune;
            effects.extend((child.assignment == Assignment::Parked).then_some(Effect::Add(id, role)));
            if renew || !same || matches!(child.assignment, Assignment::Retiring | Assignment::Parked) {
                self.change_job(id, job, effects);
            }
        }
        let mut leaving: Vec<_> = leaving.into_values().collect();
        leaving.sort_unstable_by_key(|id| id.0);
        leaving.into_iter().for_each(|id| self.retire(id, effects));
    }

    fn add(&mut self, id: ChildId, role: Role, job: Job<C::Tree>, effects: &mut Vec<Effect<C>>) {
        self.last_revision += 1;
        effects.push(Effect::Add(id, role.clone()));
        self.all[id.0] = Some(Child {
            role,
            job,
            revision: self.last_revision,
            since: self.last_revision,
            assignment: Assignment::Waiting,
            actor: ActorState::Absent,
            was_done: false,
            report: None,
            crashes: Backoff::up_to(self.max_backoff),
        });
    }

    fn change_job(&mut self, id: ChildId, job: Job<C::Tree>, effects: &mut Vec<Effect<C>>) {
        let Some(child) = &mut self.all[id.0] else { return };
        self.last_revision += 1;
        self.retiring -= usize::from(child.assignment == Assignment::Retiring);
        (child.job, child.revision, child.assignment, child.was_done) =
            (job, self.last_revision, Assignment::Waiting, false);
        effects.extend([Effect::CloseFence(id), Effect::ShowPending(id)]);
    }

    fn retire(&mut self, id: ChildId, effects: &mut Vec<Effect<C>>) {
        let Some(child) = self.all[id.0].as_mut().filter(|child| child.assignment != Assignment::Retiring) else {
            return;
        };
        if child.actor == ActorState::Absent {
            return self.remove(id, effects);
        }
        effects.push(Effect::CloseFence(id));
        effects.extend((child.actor == ActorState::Running).then_some(Effect::Stop(id)));
        (child.assignment, child.actor) = (Assignment::Retiring, ActorState::Stopping);
        self.retiring += 1;
    }

    /// Drops or parks a child that has no job and no actor.
    fn remove(&mut self, id: ChildId, effects: &mut Vec<Effect<C>>) {
        let Some(child) = self.all[id.0].take() else { return };
        effects.extend((child.assignment != Assignment::Parked).then_some(Effect::Remove(id)));
        if self.parks && child.role.is_long_lived() {
            self.all[id.0] = Some(Child { assignment: Assignment::Parked, ..child });
        }
    }

    /// Tells the pruner which trees to spare. A retiring one is spared until its actor has exited.
    pub(super) fn update_pruner(&mut self, effects: &mut Vec<Effect<C>>) {
        let Some((id, pruner)) = self.in_order().last().filter(|(_, child)| child.role == Role::Prune) else { return };
        let retiring = self.iter().filter(|(_, child)| child.assignment == Assignment::Retiring);
        let job =
            Job::Prune(self.in_order().chain(retiring).filter_map(|(_, child)| child.job.tree().cloned()).collect());
        if pruner.job != job {
            self.change_job(id, job, effects);
        }
    }

    pub(super) fn expected(&self) -> Vec<ExpectedChild<C>> {
        let mut expected = Vec::with_capacity(self.planned.len());
        expected.extend(self.in_order().map(|(id, Child { role, job, revision, since, .. })| ExpectedChild {
            id,
            role: role.clone(),
            tree: job.tree().cloned(),
            revision: *revision,
            since: *since,
        }));
        expected
    }

    pub(super) fn reports(&self) -> Vec<(ChildId, Arc<Report<C::State>>)> {
        self.iter().filter_map(|(id, child)| Some((id, child.report.clone()?))).collect()
    }

    /// Gives out the jobs that nothing holds back. The finalizer comes before the shared tree, and both before the rest.
    pub(super) fn dispatch(&mut self, effects: &mut Vec<Effect<C>>) {
        let has_retiring = self.has_retiring();
        let retiring = self.iter().take_while(|_| has_retiring).filter(|(_, it)| it.assignment == Assignment::Retiring);
        let retiring: BTreeSet<_> =
            retiring.filter_map(|(_, child)| child.role.tree_name().map(str::to_owned)).collect();
        for &id in &self.planned {
            let Some(child) = &mut self.all[id.0] else { continue };
            // A returning tree or a last pass waits for the earlier actor of its name, and a clean-up for all of them.
            let follows =
                child.actor == ActorState::Stopping || child.role.tree_name().is_some_and(|it| retiring.contains(it));
            let blocked = follows || (has_retiring && matches!(child.job, Job::CleanUp));
            if child.assignment == Assignment::Waiting && !blocked {
                child.give(id, None, effects);
            }
            if child.holds_others_back() {
                break;
            }
        }
    }

    /// Takes a report, and tells whether it lets others start.
    pub(super) fn reported(
        &mut self,
        id: ChildId,
        report: Arc<Report<C::State>>,
        effects: &mut Vec<Effect<C>>,
    ) -> bool {
        let Some(child) = self.get(id).filter(|child| child.since <= report.revision) else { return false };
        let held_back = child.holds_others_back();
        if !report.is_interim {
            child.crashes.reset();
            effects.extend(report.step_at(child.revision).map(|step| Effect::Show(id, step.clone())));
        }
        child.was_done |= report.was_done && report.revision == child.revision;
        child.report = Some(report);
        held_back && !child.holds_others_back()
    }

    pub(super) fn wake(&mut self, id: ChildId, effects: &mut Vec<Effect<C>>) {
        match self.get(id).filter(|child| child.assignment == Assignment::Given) {
            Some(child) if child.actor == ActorState::Absent => child.give(id, None, effects),
            Some(_) => effects.push(Effect::Wake(id)),
            None => {}
        }
    }

    pub(super) fn wake_trees(&mut self, effects: &mut Vec<Effect<C>>) {
        let trees: Vec<_> = self.in_order().filter(|(_, child)| child.role.is_long_lived()).map(|(id, _)| id).collect();
        trees.into_iter().for_each(|id| self.wake(id, effects));
    }

    /// Takes the end of an actor, and tells whether that calls for a dispatch. A crashed one is reported and restarted.
    pub(super) fn exited(&mut self, id: ChildId, exit: Exit, effects: &mut Vec<Effect<C>>) -> bool {
        let Some(child) = self.get(id) else { return false };
        child.actor = ActorState::Absent;
        match (child.assignment, exit) {
            (Assignment::Retiring, _) => {
                self.retiring -= 1;
                self.remove(id, effects);
                return true;
            }
            (Assignment::Waiting | Assignment::Parked, _) => return true,
            (Assignment::Given, Exit::Idle) if !child.role.is_long_lived() => {}
            (Assignment::Given, Exit::Idle | Exit::Interrupted) => child.give(id, None, effects),
            (Assignment::Given, Exit::Crashed(step)) => {
                let state = child.report.as_ref().and_then(|last| last.state.clone());
                let (revision, was_done) = (child.revision, child.was_done);
                let report = Report { step: Some(step.clone()), was_done, ..Report::interim(revision, None, state) };
                let report = child.report.insert(Arc::new(report)).clone();
                effects.extend([
                    Effect::CountCrash(id, revision, step.clone()),
                    Effect::Show(id, step),
                    Effect::ToAggregator(AggregatorMessage::Report(id, report)),
                ]);
                let delay = child.crashes.next();
                child.give(id, Some(delay), effects);
            }
        }
        false
    }

    fn get(&mut self, id: ChildId) -> Option<&mut Child<C>> {
        self.all.get_mut(id.0)?.as_mut()
    }
}

impl<C: Controller> Child<C> {
    fn holds_others_back(&self) -> bool {
        matches!(self.role, Role::Finalizer | Role::Shared) && !self.was_done
    }

    fn give(&mut self, id: ChildId, delay: Option<Duration>, effects: &mut Vec<Effect<C>>) {
        effects.extend((self.actor == ActorState::Absent).then(|| Effect::Spawn(id, self.report.clone())));
        effects.push(Effect::Assign { child: id, revision: self.revision, job: self.job.clone(), delay });
        (self.assignment, self.actor) = (Assignment::Given, ActorState::Running);
    }
}
