//! A supervisor's workers: who has which job, who may start, and who is leaving.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, atomic::Ordering},
};

use ractor::ActorId;

use super::{
    Crash,
    ledger::{Report, Unit},
    post::{Job, Line, Post, Shared},
    worker::{Overrun, Worker},
};
use crate::{Controller, Stop, context::Revision, task::Task};

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    /// It has a job that it has not been given yet.
    Waiting,
    Working,
    /// It has no job, and its actor has been told to stop.
    Retiring,
}

#[derive(Clone, Copy, PartialEq)]
enum Life {
    Unborn,
    Running,
    Stopping,
}

struct Member<C: Controller> {
    post: Arc<Post<C>>,
    job: Job<C::Tree>,
    revision: Revision,
    standing: Standing,
    life: Life,
    /// Delays the first pass of an actor restarted after a crash.
    restart: Option<Task>,
}

pub(super) struct Crew<C: Controller> {
    shared: Arc<Shared<C>>,
    members: HashMap<Unit, Member<C>>,
    /// The members that have a job, in the order of the plan.
    roster: Vec<Unit>,
    actors: HashMap<ActorId, Unit>,
    last_revision: Revision,
}

impl<C: Controller> Crew<C> {
    pub(super) fn new(shared: Arc<Shared<C>>) -> Self {
        Self { shared, members: HashMap::new(), roster: Vec::new(), actors: HashMap::new(), last_revision: 0 }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub(super) fn has_retiring(&self) -> bool {
        self.members.len() > self.roster.len()
    }

    /// Sets everyone's job and retires the rest. With `prune`, the pruner stays on, and
    /// [`update_pruner`](Self::update_pruner) must follow.
    pub(super) fn assign(&mut self, jobs: Vec<(Unit, Job<C::Tree>)>, prune: bool) {
        self.roster = jobs.iter().map(|(unit, _)| unit.clone()).chain(prune.then_some(Unit::Prune)).collect();
        let staying: HashSet<_> = self.roster.iter().collect();
        self.members.retain(|unit, member| {
            if !staying.contains(unit) {
                member.post.withdraw();
                member.standing = Standing::Retiring;
                if member.life == Life::Running {
                    member.post.mailbox.stop();
                    member.life = Life::Stopping;
                }
            }
            member.standing != Standing::Retiring || member.life != Life::Unborn
        });
        jobs.into_iter().for_each(|(unit, job)| self.set_job(unit, job));
    }

    /// Tells the pruner which trees to spare. A retiring one is spared until its actor has exited.
    pub(super) fn update_pruner(&mut self) {
        if self.roster.last() != Some(&Unit::Prune) {
            return;
        }
        let rostered = self.roster.iter().filter_map(|unit| self.members.get(unit));
        let retiring = self.members.values().filter(|member| member.standing == Standing::Retiring);
        let trees = rostered.chain(retiring).filter_map(|member| member.job.tree().cloned()).collect();
        self.set_job(Unit::Prune, Job::Prune(trees));
    }

    fn set_job(&mut self, unit: Unit, job: Job<C::Tree>) {
        let (post, life) = match self.members.get(&unit) {
            Some(member) if member.standing != Standing::Retiring && member.job == job => return,
            Some(member) => (member.post.clone(), member.life),
            None => (Post::new(&self.shared, unit.clone()), Life::Unborn),
        };
        post.withdraw();
        self.last_revision += 1;
        let revision = self.last_revision;
        self.members.insert(unit, Member { post, job, revision, standing: Standing::Waiting, life, restart: None });
    }

    pub(super) fn lines(&self) -> Vec<Line<C>> {
        let line = |(unit, member): (&Unit, &Member<C>)| Line {
            unit: unit.clone(),
            revision: member.revision,
            tree: member.job.tree().cloned(),
        };
        self.roster.iter().filter_map(|unit| self.members.get_key_value(unit)).map(line).collect()
    }

    /// Gives out the jobs that nothing holds back. The finalizer comes before the shared tree, and both before the rest.
    pub(super) async fn dispatch(&mut self) -> Result<(), Crash> {
        let has_retiring = self.has_retiring();
        for unit in &self.roster {
            let Some(member) = self.members.get_mut(unit) else { continue };
            // A returning tree waits for its old actor, and a clean-up for all of them.
            let blocked = member.life == Life::Stopping || (has_retiring && matches!(member.job, Job::Release));
            if member.standing == Standing::Waiting && !blocked {
                if member.life == Life::Unborn {
                    self.actors.insert(spawn(member).await?, unit.clone());
                }
                member.post.give(member.revision, member.job.clone());
                member.standing = Standing::Working;
            }
            if matches!(unit, Unit::Finalizer | Unit::Shared) && !member.post.has_done(member.revision) {
                break;
            }
        }
        Ok(())
    }

    /// Handles the end of a worker, and tells whether the crew has changed. A crashed one is reported and restarted.
    pub(super) async fn exited(&mut self, actor: ActorId, crash: Option<Crash>) -> Result<bool, Crash> {
        let Some(unit) = self.actors.remove(&actor) else { return Ok(false) };
        let Some(member) = self.members.get_mut(&unit) else { return Ok(false) };
        member.life = Life::Unborn;
        match member.standing {
            Standing::Retiring => drop(self.members.remove(&unit)),
            Standing::Waiting => {}
            Standing::Working => {
                let crash = crash.filter(|_| member.post.started.load(Ordering::SeqCst) == member.revision);
                // Before the successor exists, or this could overwrite a report that it will not repeat.
                crash.as_ref().inspect(|crash| blame(&member.post, member.revision, crash));
                self.actors.insert(spawn(member).await?, unit);
                match crash {
                    Some(_) => member.restart = Some(member.post.mailbox.wake_after(member.post.crashes.lock().next())),
                    None => member.post.mailbox.wake(),
                }
                return Ok(false);
            }
        }
        Ok(true)
    }
}

async fn spawn<C: Controller>(member: &mut Member<C>) -> Result<ActorId, Crash> {
    let post = &member.post;
    member.life = Life::Running;
    post.mailbox.spawn(Worker::new(post.clone()), Some(&post.shared.supervisor)).await
}

fn blame<C: Controller>(post: &Post<C>, revision: Revision, crash: &Crash) {
    let (reason, message) = match crash.downcast_ref::<Overrun>() {
        Some(overrun) => ("DeadlineExceeded", overrun.to_string()),
        None => ("Panicked", format!("the pass panicked: {crash}")),
    };
    let scope = &post.shared.scope;
    tracing::error!(root = %scope.key, tree = post.unit.name(), reason, detail = message, "restarting an actor");
    scope.services.metrics.restart(scope.kind(), reason);
    post.report(Report { revision, step: Stop::retry(message).reason(reason).into_step(""), state: None });
}
