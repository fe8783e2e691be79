//! The supervisor of one root. It plans and delegates, and sends no request, so nothing slow can hold it up.

use std::{
    collections::HashSet,
    panic::AssertUnwindSafe,
    sync::{Arc, atomic::Ordering},
};

use futures::FutureExt;
use kube::ResourceExt;
use ractor::ActorId;
use tracing::Instrument;

use super::{
    Behaviour, Crash, LEAST_DELAY, Mailbox,
    aggregator::Aggregator,
    crew::Crew,
    ledger::Unit,
    post::{Job, Outline, Planned, Shared},
    worker::next_delay,
};
use crate::{
    Controller, Plan, Reader, Step, Stop,
    cache::{Change, Record, Subscriber, Topic},
    error::panic_text,
    events::{self, Note},
    retry::Backoff,
    scope::Basis,
    task::Task,
};

pub(super) struct Supervisor<C: Controller> {
    shared: Arc<Shared<C>>,
    crew: Crew<C>,
    subscriber: Arc<Subscriber>,
    /// How many calls for a plan have been answered. Other wake-ups only move the crew along.
    answered: u64,
    /// The state of the root that was last planned, less its status, or `None` once it is gone.
    record: Option<Arc<Record>>,
    planned: Option<Planned<C>>,
    aggregator: Option<ActorId>,
    backoff: Backoff,
    timer: Option<Task>,
}

impl<C: Controller> Supervisor<C> {
    pub(super) async fn start(shared: Arc<Shared<C>>, parent: &Mailbox) -> Result<ActorId, Crash> {
        let mailbox = shared.supervisor.clone();
        let subscriber = Arc::new(Subscriber::new(&shared.scope.services.caches.index, replan(&shared)));
        let (crew, backoff) = (Crew::new(shared.clone()), shared.backoff());
        let (answered, record, planned, aggregator, timer) = Default::default();
        let first_plan = replan(&shared);
        let supervisor = Self { shared, crew, subscriber, answered, record, planned, aggregator, backoff, timer };
        let id = mailbox.spawn(supervisor, Some(parent)).await?;
        first_plan();
        Ok(id)
    }

    async fn replan(&mut self) {
        let scope = self.shared.scope.clone();
        let outside_status = |change: &Change| match (&change.old, &change.new) {
            (Some(old), Some(new)) => !old.same_intent(new),
            _ => true,
        };
        self.subscriber.subscribe(Topic::Object(scope.cache.id, scope.key.clone()), Some(Arc::new(outside_status)));
        (self.timer, self.planned) = (None, None);
        self.record = scope.root().map(|root| Arc::new(root.without_status()));
        let (jobs, prune) = match self.record.clone() {
            Some(record) => self.jobs(record).await,
            None => (Vec::new(), false),
        };
        self.crew.assign(jobs, prune);
        self.subscriber.end_pass();
    }

    /// The jobs that a state of the root calls for, and whether pruning is among them.
    async fn jobs(&mut self, record: Arc<Record>) -> (Vec<(Unit, Job<C::Tree>)>, bool) {
        let (controller, scope) = (self.shared.controller.clone(), self.shared.scope.clone());
        let root: Arc<C::Root> = match record.decode(scope.kind()) {
            Ok(root) => Arc::new(root),
            Err(error) => {
                // A status cannot be computed without the root, so an Event is the only way to tell its author.
                let text = error.to_string();
                tracing::error!(error = text, "leaving an undecodable root alone");
                let note = async move {
                    events::record(&scope, Note { warning: true, reason: "Undecodable", text: &text }).await
                };
                self.timer = Some(Task::spawn(note));
                return (Vec::new(), false);
            }
        };
        let finalizer = controller.finalizer();
        if record.deleting {
            // Whatever the trees would create now, the garbage collector is about to remove.
            let held = finalizer.is_some_and(|finalizer| root.finalizers().contains(&finalizer.name));
            self.planned = held.then_some(Planned { record, root, step: Step::Done });
            return (held.then_some((Unit::Finalizer, Job::Release)).into_iter().collect(), false);
        }

        let outcome = plan(&*controller, &root, &Reader::new(scope, self.subscriber.clone())).await;
        let step = outcome.as_ref().err().map_or(Step::Done, |stop| stop.clone().into_step("Plan"));
        if step.is_failed() {
            tracing::warn!(reason = step.reason(), detail = step.message(), "the plan failed");
        }
        self.timer = next_delay(&step, &mut self.backoff).map(|delay| {
            let wake = replan(&self.shared);
            Task::spawn(tokio::time::sleep(delay.max(LEAST_DELAY)).map(move |()| wake()))
        });
        let plan = outcome.ok();
        if plan.as_ref().is_some_and(|plan| plan.paused) {
            return (Vec::new(), false);
        }
        self.planned = Some(Planned { record, root, step });
        let Some(Plan { shared, trees, .. }) = plan else { return (Vec::new(), false) };
        let trees = trees.into_iter().map(|(name, tree)| (Unit::Tree(name.into()), tree));
        let trees = shared.map(|tree| (Unit::Shared, tree)).into_iter().chain(trees);
        let trees = trees.map(|(unit, tree)| (unit, Job::Reconcile(Arc::new(tree))));
        (finalizer.map(|_| (Unit::Finalizer, Job::Hold)).into_iter().chain(trees).collect(), true)
    }
}

impl<C: Controller> Behaviour for Supervisor<C> {
    async fn woken(&mut self) -> Result<(), Crash> {
        let shared = self.shared.clone();
        if self.aggregator.is_none() {
            let aggregator = Aggregator::new(shared.clone());
            self.aggregator = Some(shared.aggregator.spawn(aggregator, Some(&shared.supervisor)).await?);
        }
        let calls = shared.scope.plan_calls.load(Ordering::SeqCst);
        if std::mem::replace(&mut self.answered, calls) != calls {
            let span =
                tracing::info_span!(parent: None, "plan", kind = &*shared.scope.kind().name, root = %shared.scope.key);
            self.replan().instrument(span).await;
        }
        self.crew.update_pruner();
        // The outline goes first, so that the aggregator knows each revision before a report can carry it.
        let outline =
            Outline { planned: self.planned.clone(), lines: self.crew.lines(), retiring: self.crew.has_retiring() };
        shared.inbox.lock().outline = Some(outline);
        shared.scope.basis.send_replace(Basis { root: self.record.clone(), calls });
        self.crew.dispatch().await?;
        shared.aggregator.wake();
        if self.record.is_none() && self.crew.is_empty() {
            shared.supervisor.stop();
        }
        Ok(())
    }

    async fn child_exited(&mut self, child: ActorId, crash: Option<Crash>) -> Result<(), Crash> {
        if self.aggregator == Some(child) {
            // Its ledger is lost, and only a fresh start makes every tree report again.
            return Err(crash.unwrap_or_else(|| "the aggregator ended".into()));
        }
        if self.crew.exited(child, crash).await? {
            self.shared.supervisor.wake();
        }
        Ok(())
    }
}

fn replan<C: Controller>(shared: &Shared<C>) -> impl Fn() + Send + Sync + use<C> {
    let (calls, mailbox) = (shared.scope.plan_calls.clone(), shared.supervisor.clone());
    move || {
        calls.fetch_add(1, Ordering::SeqCst);
        mailbox.wake();
    }
}

/// Runs a controller's plan, turning a panic, an overrun or a repeated tree name into a failure.
pub(crate) async fn plan<C: Controller>(controller: &C, root: &C::Root, cx: &Reader) -> Result<Plan<C::Tree>, Stop> {
    let plan = contained("plan", cx, async { controller.plan(root, cx).await }).await?;
    let mut names = HashSet::with_capacity(plan.trees.len());
    match plan.trees.iter().find(|(name, _)| !names.insert(name.as_str())) {
        Some((name, _)) => Err(Stop::fail(format!("the plan has two trees named {name:?}"))),
        None => Ok(plan),
    }
}

/// Runs a controller's code where there is no actor to restart, turning a panic or an overrun into a failure.
pub(crate) async fn contained<T>(
    what: &str,
    cx: &Reader,
    work: impl Future<Output = Result<T, Stop>>,
) -> Result<T, Stop> {
    let deadline = cx.config().pass_deadline;
    match tokio::time::timeout(deadline, AssertUnwindSafe(work).catch_unwind()).await {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(panic)) => Err(Stop::retry(format!("the {what} panicked: {}", panic_text(&*panic))).reason("Panicked")),
        Err(_) => {
            Err(Stop::retry(format!("the {what} was still running after {deadline:?}")).reason("DeadlineExceeded"))
        }
    }
}
