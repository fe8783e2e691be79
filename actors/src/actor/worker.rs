//! The tree actor. The shared objects, pruning and the finalizer each get one too.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio::time::{Instant, timeout};
use tracing::Instrument;

use super::{
    Behaviour, Crash, finalize,
    ledger::Report,
    post::{Job, Post},
};
use crate::{
    Context, Controller, Reader, Retry, Step, Stop, cache::Subscriber, context::Revision, retry::Backoff, task::Task,
};

/// The crash of an actor whose pass took too long.
#[derive(Debug, thiserror::Error)]
#[error("the pass was still in phase {phase} after {deadline:?}")]
pub(super) struct Overrun {
    phase: &'static str,
    deadline: Duration,
}

pub(super) struct Worker<C: Controller> {
    post: Arc<Post<C>>,
    subscriber: Arc<Subscriber>,
    state: C::State,
    reported: Option<Report<C::State>>,
    backoff: Backoff,
    timer: Option<Task>,
}

impl<C: Controller> Worker<C> {
    pub(super) fn new(post: Arc<Post<C>>) -> Self {
        let subscriber = Arc::new(Subscriber::new(&post.shared.scope.services.caches.index, post.mailbox.waker()));
        let (state, reported, timer) = Default::default();
        Self { backoff: post.shared.backoff(), post, subscriber, state, reported, timer }
    }

    async fn pass(&mut self, revision: Revision, job: Job<C::Tree>) -> Result<(), Crash> {
        let post = self.post.clone();
        let (controller, scope) = (&*post.shared.controller, &post.shared.scope);
        if post.started.swap(revision, Ordering::SeqCst) != revision {
            self.backoff.reset();
        }
        let reader = Reader::new(scope.clone(), self.subscriber.clone());
        let cx = Context::new(reader, post.licence.clone(), revision, job.phase());
        let (started, deadline) = (Instant::now(), scope.services.config.pass_deadline);
        let outcome = timeout(deadline, run(controller, &job, &mut self.state, &cx)).await;
        let outcome = outcome.map_err(|_| Overrun { phase: cx.current_phase(), deadline })?;
        self.subscriber.end_pass();
        post.crashes.lock().reset();
        if cx.check_current().is_err() {
            return Ok(());
        }

        let (step, asked) = cx.finish(outcome);
        scope.services.metrics.pass(scope.kind(), job.phase(), &step, started.elapsed());
        let delay = next_delay(&step, &mut self.backoff).into_iter().chain(asked).min();
        self.timer = delay.map(|delay| post.mailbox.wake_after(delay));
        self.log(&step);
        let report = Report { revision, step, state: Some(self.state.clone()) };
        if self.reported.as_ref() != Some(&report) {
            post.report(report.clone());
            self.reported = Some(report);
        }
        Ok(())
    }

    fn log(&self, step: &Step) {
        let (reason, detail) = (step.reason(), step.message());
        let last = self.reported.as_ref().map(|report| &report.step);
        if step.is_failed() && last != Some(step) {
            tracing::warn!(reason, detail, "the pass failed");
        } else if last.is_some_and(|last| last.reason() != reason) {
            tracing::info!(reason, detail, "the state changed");
        } else {
            tracing::debug!(reason, detail, "the pass ended");
        }
    }
}

impl<C: Controller> Behaviour for Worker<C> {
    async fn woken(&mut self) -> Result<(), Crash> {
        self.timer = None;
        let scope = self.post.shared.scope.clone();
        let (Some(_admitted), Some((revision, job))) = (scope.term.admit(), self.post.order()) else { return Ok(()) };
        // No parent: with a feature that an embedder can turn on, ractor would nest this under the sender's span.
        let (kind, tree) = (&*scope.kind().name, self.post.unit.name());
        let span = tracing::info_span!(parent: None, "pass", kind, root = %scope.key, tree, revision);
        self.pass(revision, job).instrument(span).await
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
        Job::Prune(trees) => Box::pin(controller.prune(trees, cx)).await,
        Job::Hold => Box::pin(finalize::hold(controller, cx)).await,
        Job::Release => Box::pin(finalize::release(controller, cx)).await,
    }
}

/// When to run again unprompted after `step`. Any step but a retried failure resets the backoff.
pub(super) fn next_delay(step: &Step, backoff: &mut Backoff) -> Option<Duration> {
    if let Step::Failed { retry: Retry::WithBackoff, .. } = step {
        return Some(backoff.next());
    }
    backoff.reset();
    match step {
        Step::Ongoing { after, .. } => *after,
        _ => None,
    }
}
