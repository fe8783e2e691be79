//! The tree actor. It runs one pass at a time, keeps its own requeue timer, and reports each new Step.

mod finalizer;
mod last_pass;
mod places;
mod reporter;
pub(crate) mod stored_states;

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::time::{Instant, timeout};
use tracing::Instrument;

pub(super) use self::reporter::Reporter;
use self::{places::Places, stored_states::StoredStates};
use super::{
    contained::Contained,
    mailbox::{Actor, Crash, Mailbox, Message, Task},
    messages::{AggregatorMailbox, Job, Report, Role, SupervisorMailbox, TreeMessage},
};
use crate::{
    Cause, Context, Controller, Handle, Pacing, Reader, Retry, Step, Stop,
    cache::Subscriber,
    cause::Causes,
    client::backoff::Backoff,
    context::{outcome::PassEnd, turn::TurnContext},
    error::panic_text,
    leadership::fence::Revision,
    rollout::{NextPass, turns::Turns},
    trace::{PassTrace, TreeTrace},
    write::WriteLimits,
};

/// When to try again to read live what a turn's end rests on.
const REFRESH_RETRY: Duration = Duration::from_secs(5);

/// The crash of an actor whose pass took too long.
#[derive(Debug, thiserror::Error)]
#[error("the pass was still in phase {phase} after {deadline:?}")]
struct Overrun {
    phase: &'static str,
    deadline: Duration,
}

/// What all tree actors of a controller have in common.
pub(super) struct Peers<C: Controller> {
    pub(super) controller: Arc<C>,
    pub(super) supervisor: SupervisorMailbox<C>,
    pub(super) aggregator: AggregatorMailbox<C>,
    pub(super) pacing: Pacing,
    pub(super) handle: Handle,
    places: Option<Places>,
    stored_states: StoredStates<C>,
}

/// What the supervisor starts a tree actor with.
pub(super) struct TreeSetup<C: Controller> {
    pub(super) reporter: Arc<Reporter<C>>,
    pub(super) mailbox: Mailbox<TreeMessage<C>>,
    pub(super) limits: Arc<WriteLimits>,
    pub(super) trace: Arc<TreeTrace>,
    pub(super) subscriber: Arc<Subscriber>,
    /// Its root was there when the supervisor started, and has not changed since.
    pub(super) is_unchanged: bool,
}

pub(super) struct TreeActor<C: Controller> {
    setup: TreeSetup<C>,
    assignment: Option<(Revision, Job<C::Tree>)>,
    /// Set if the plan has a budget.
    turns: Option<Arc<Turns>>,
    /// What its last pass read has been read again from the API server.
    is_refreshed: bool,
    /// Its timer is that of a debounce, which later changes leave as it is.
    is_debouncing: bool,
    /// `None` until its first pass, so that the supervisor, which makes the actor, runs none of the embedder's code.
    state: Option<C::State>,
    backoff: Backoff,
    timer: Option<Task>,
}

impl<C: Controller> Actor for TreeActor<C> {
    type Message = TreeMessage<C>;

    async fn handle(&mut self, message: TreeMessage<C>) -> Result<(), Crash> {
        let is_change = self.assignment.is_some() && !matches!(message, TreeMessage::Due);
        let is_routine =
            if self.assignment.is_some() { !is_change && !self.is_debouncing } else { self.setup.is_unchanged };
        let is_timed = matches!(message, TreeMessage::Due) && !self.is_debouncing;
        let mut delay = self.receive(message);
        let Reporter { peers, role, .. } = &*self.setup.reporter;
        if let Some(debounce) = peers.pacing.debounce.filter(|_| is_change && role.is_long_lived()) {
            if !std::mem::replace(&mut self.is_debouncing, true) {
                self.set_timer(Some(debounce));
            }
            return Ok(());
        }
        (self.timer, self.is_debouncing) = (None, false);
        if delay.is_none() {
            delay = self.pass_if_current(is_routine, is_timed).await?;
        }
        self.set_timer(delay);
        if self.timer.is_none() && !self.setup.reporter.role.is_long_lived() {
            self.setup.mailbox.stop();
        }
        Ok(())
    }
}

impl<C: Controller> Peers<C> {
    pub(super) fn new(controller: Arc<C>, pacing: Pacing, handle: Handle, supervisor: SupervisorMailbox<C>) -> Self {
        let (places, stored_states) = (pacing.concurrency.map(Places::new), StoredStates::new());
        Self { controller, supervisor, aggregator: Mailbox::new(), pacing, handle, places, stored_states }
    }
}

impl<C: Controller> TreeActor<C> {
    pub(super) fn new(setup: TreeSetup<C>) -> Self {
        let backoff = Backoff::up_to(setup.reporter.scope.services.config.max_backoff);
        let (assignment, turns, is_refreshed, is_debouncing, state, timer) = Default::default();
        Self { setup, assignment, turns, is_refreshed, is_debouncing, state, backoff, timer }
    }

    /// Takes in an assignment, and returns how long it asks to wait.
    fn receive(&mut self, message: TreeMessage<C>) -> Option<Duration> {
        let TreeMessage::Assign { revision, job, delay, turns } = message else { return None };
        (self.assignment, self.turns) = (Some((revision, job)), turns);
        self.backoff.reset();
        delay.map(|delay| self.spread(delay))
    }

    fn set_timer(&mut self, delay: Option<Duration>) {
        self.timer = delay.map(|delay| self.setup.mailbox.send_after(delay, TreeMessage::Due));
        self.setup.trace.set_timer(delay.and_then(|delay| Instant::now().checked_add(delay)));
    }

    /// The cause of a pass that the actor knows of itself. Whoever wakes it notes any other.
    fn own_cause(&self, revision: Revision, is_timed: bool) -> Option<Cause> {
        match self.setup.reporter.last() {
            None if self.setup.is_unchanged => Some(Cause::Start),
            Some(last) if last.revision == revision => is_timed.then(|| match last.step {
                Some(Step::Failed { retry: Retry::WithBackoff, .. }) => Cause::Retry,
                _ => Cause::Timer,
            }),
            _ => Some(Cause::TreeChanged),
        }
    }

    fn spread(&self, delay: Duration) -> Duration {
        let Reporter { peers, scope, role, .. } = &*self.setup.reporter;
        peers.pacing.spread(delay, (&scope.key, role.name()))
    }

    fn take_waiting(&self, like: &TreeMessage<C>) -> Option<TreeMessage<C>> {
        self.setup.mailbox.take(&like.subject()?)
    }

    /// Waits for a place among the running passes. Returns when to run again unprompted.
    async fn pass_if_current(&mut self, is_routine: bool, is_timed: bool) -> Result<Option<Duration>, Crash> {
        let reporter = self.setup.reporter.clone();
        let Reporter { peers, scope, role, .. } = &*reporter;
        let mut _place = None;
        if let Some(places) = peers.places.as_ref().filter(|_| !matches!(self.assignment, Some((_, Job::AddFinalizer))))
        {
            let routine = self.assignment.as_ref().filter(|_| is_routine);
            let routine = routine.map(|(revision, _)| (&self.setup.limits.fence, *revision));
            _place = Some(Box::pin(scope.leadership.during(places.take(routine))).await);
            // A tree that keeps changing would otherwise keep going to the back of the queue.
            let any = TreeMessage::Assign { revision: 0, job: Job::CleanUp, delay: None, turns: None };
            self.take_waiting(&any).map(|newer| self.receive(newer));
        }
        let assignment = self.assignment.clone().filter(|(revision, _)| self.setup.limits.fence.admits(*revision));
        let Some(((revision, job), _admitted)) = assignment.zip(scope.leadership.admit_pass()) else { return Ok(None) };
        // This pass sees whatever a waiting wake-up is about.
        let trace = self.setup.trace.begin(self.own_cause(revision, is_timed), || {
            self.take_waiting(&TreeMessage::Wake);
            self.take_waiting(&TreeMessage::Due);
        });
        if self.state.is_none() && role.is_long_lived() {
            let reported = reporter.last().and_then(|last| last.state.as_deref().cloned());
            let stored = |root| peers.stored_states.of(&peers.controller, &root, role.name());
            match reported.map(|state| Ok(Some(state))).or_else(|| scope.root().map(stored)) {
                Some(Ok(state)) => self.state = state,
                // The root is gone, or its status does not decode. The supervisor is about to find that out.
                _ => return Ok(Some(self.backoff.next())),
            }
        }
        let resync = peers.pacing.resync.filter(|_| role.is_long_lived()).map(|period| self.spread(period));
        // No parent: with a feature that an embedder can turn on, ractor would nest this under the sender's span.
        let (kind, tree) = (&*scope.kind().name, role.name());
        let causes = Causes(&trace.causes);
        let span = tracing::info_span!(parent: None, "pass", kind, root = %scope.key, tree, revision, %causes);
        scope.services.metrics.causes(scope.kind(), &trace.causes);
        let delay = self.pass(revision, job, &trace).instrument(span).await;
        self.setup.trace.end();
        if let Role::Tree(_) = role {
            let reported =
                || reporter.last()?.step_at(revision).filter(|_| self.setup.limits.fence.admits(revision)).cloned();
            peers.handle.remember(&self.setup.trace, &trace, delay.as_ref().err().map(crash_step).or_else(reported));
        }
        Ok(delay?.into_iter().chain(resync).min())
    }

    /// Returns when to run again unprompted.
    async fn pass(
        &mut self,
        revision: Revision,
        job: Job<C::Tree>,
        trace: &Arc<PassTrace>,
    ) -> Result<Option<Duration>, Crash> {
        let turns = self.turn_context();
        let TreeSetup { reporter, limits, subscriber, .. } = &self.setup;
        let Reporter { peers, scope, .. } = &**reporter;
        let reader = Reader::new(scope.clone(), subscriber.clone());
        let cx = Context::new(reader, limits.clone(), revision, trace.clone(), phase(&job), turns, reporter.clone());
        let (started, deadline) = (Instant::now(), scope.services.config.pass_deadline);
        let state = self.state.get_or_insert_default();
        let pass = AssertUnwindSafe(run(&*peers.controller, &job, state, &cx)).catch_unwind();
        let end = match scope.leadership.until_cut(timeout(deadline, pass)).await {
            Some(Ok(Err(panic))) => return Err(cx.masked(panic_text(&*panic)).into()),
            Some(Ok(Ok(outcome))) => cx.check_current().is_ok().then(|| cx.finish(outcome)),
            Some(Err(_)) => {
                reporter.keep(revision, state);
                return Err(Overrun { phase: cx.current_phase(), deadline }.into());
            }
            None => None,
        };
        subscriber.end_pass();
        let Some(PassEnd { step, unconfirmed, wake_after, not_before }) = end else {
            reporter.keep(revision, state);
            Box::pin(cx.report_turns(None)).await;
            return Ok(None);
        };

        let (last, state) = (reporter.last(), Some(Contained::new(state.clone())));
        // A tree that was done while its watches worked stays done, or each outage would make the status flap.
        let stays_done = last.as_ref().and_then(|last| last.step_at(revision)).is_some_and(Step::is_done);
        let was_done = step.is_done() || last.as_ref().is_some_and(|last| last.revision == revision && last.was_done);
        let step = unconfirmed.filter(|_| step.is_done() && !stays_done).unwrap_or(step);
        scope.services.metrics.pass(scope.kind(), phase(&job), &step, started.elapsed());
        let (waits, next) = match self.turns.is_some() {
            true => Box::pin(cx.report_turns(Some(&step))).await,
            false => (Vec::new(), NextPass::WhenWoken),
        };
        let delay = match &step {
            // Or two trees whose writes fail would take turns at full speed.
            Step::Ongoing { after, .. } if !waits.is_empty() => *after,
            step => self.backoff.after(step),
        };
        let delay = delay.map(|delay| self.spread(delay.max(not_before))).into_iter().chain(wake_after).min();
        log(&step, last.as_ref().and_then(|last| last.step.as_ref()));
        reporter.report(Report { revision, step: Some(step), state, is_interim: false, was_done, waits: waits.into() });
        if next == NextPass::AfterRefresh {
            self.is_refreshed = Box::pin(cx.refresh_reads()).await.is_ok();
            return Ok(Some(if self.is_refreshed { Duration::ZERO } else { REFRESH_RETRY }));
        }
        Ok(delay)
    }

    fn turn_context(&mut self) -> Option<Box<TurnContext>> {
        let (turns, name) = (self.turns.clone()?, self.setup.reporter.role.turn_name());
        let is_refreshed = std::mem::take(&mut self.is_refreshed);
        Some(Box::new(TurnContext::new(turns, name, self.setup.subscriber.deletions(), is_refreshed)))
    }
}

async fn run<C: Controller>(
    controller: &C,
    job: &Job<C::Tree>,
    state: &mut C::State,
    cx: &Context,
) -> Result<(), Stop> {
    match job {
        Job::Reconcile(tree) => Box::pin(controller.reconcile(tree, state, cx)).await,
        Job::Prune(trees) => {
            let trees: Vec<_> = trees.iter().map(|tree| tree.shared().clone()).collect();
            Box::pin(controller.prune(&trees, cx)).await
        }
        Job::LastPass { tree, is_abandoned } => Box::pin(last_pass::run(controller, tree, *is_abandoned, cx)).await,
        Job::AddFinalizer => Box::pin(finalizer::add(controller, cx)).await,
        Job::CleanUp => Box::pin(finalizer::clean_up(controller, cx)).await,
    }
}

/// The step of a tree whose pass has panicked or overrun.
pub(super) fn crash_step(crash: &Crash) -> Step {
    let stop = match crash.downcast_ref::<Overrun>() {
        Some(overrun) => Stop::retry(overrun.to_string()).reason("DeadlineExceeded"),
        None => Stop::retry(format!("the pass panicked: {crash}")).reason("Panicked"),
    };
    stop.into_step("")
}

/// The phase that a job's passes start in.
fn phase<T>(job: &Job<T>) -> &'static str {
    match job {
        Job::Reconcile(_) => "Reconcile",
        Job::Prune(_) => "Prune",
        Job::LastPass { .. } => "LastPass",
        Job::AddFinalizer | Job::CleanUp => "Finalizer",
    }
}

fn log(step: &Step, last: Option<&Step>) {
    let (reason, detail) = (step.reason(), step.message());
    if step.is_failed() && last != Some(step) {
        tracing::warn!(reason, detail, "the pass failed");
    } else if last.is_some_and(|last| last.reason() != reason) {
        tracing::info!(reason, detail, "the state changed");
    } else {
        tracing::debug!(reason, detail, "the pass ended");
    }
}
