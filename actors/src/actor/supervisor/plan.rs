//! The task that plans one root: it runs the controller's `plan`, and turns the result into jobs.

use std::{panic::AssertUnwindSafe, sync::Arc};

use futures::FutureExt;
use indexmap::IndexSet;
use kube::{Resource, ResourceExt, api::ObjectMeta};
use serde::Deserialize;

use super::status_check;
use crate::{
    Claim, Controller, Plan, Reader, Step, Stop,
    actor::{
        aggregator::StatusWriter,
        contained::Contained,
        messages::{Job, PlanOutcome, PlannedRollout, PlannedRoot, Role, StoredStatus, Written},
        stored_status::{KEEP_DECODED, NO_SUBRESOURCE, UNDECODABLE},
    },
    cache::{Record, Subscriber},
    controller::PlannedObserver,
    error::panic_text,
    leadership::claims::Claimed,
    leftovers::ABANDON,
    observe::events,
    rollout::{Name, observer::Observer, tokens},
    scope::Scope,
    write::leftovers,
};

pub(super) async fn plan_root<C: Controller>(
    controller: &C,
    scope: &Arc<Scope>,
    subscriber: Arc<Subscriber>,
    check_claim: bool,
    was_claimed: bool,
) -> PlanOutcome<C> {
    let mut outcome = PlanOutcome { watch_failing: scope.services.caches.any_failing(), ..PlanOutcome::nothing() };
    // Until it has been listed again after a restore, the cache holds roots that the cluster may no longer have.
    if scope.cache.synced().await.is_err() {
        return PlanOutcome { retry: true, ..outcome };
    }
    if let Some(claims) = &scope.controller.claims {
        match claims.hold(scope.kind(), scope.root(), was_claimed).await {
            Claimed::Held => outcome.claimed = true,
            Claimed::Awaited(delay) => return PlanOutcome { awaited: Some(delay), ..outcome },
            Claimed::Undecided => return PlanOutcome { retry: true, ..outcome },
        }
    } else if was_claimed || status_check::catch_up::<C>(scope).await {
        outcome.claimed = true;
    } else {
        return PlanOutcome { retry: true, ..outcome };
    }
    outcome.is_ours = true;
    let Some(record) = scope.root().map(|whole| Arc::new(whole.without_status())) else { return outcome };
    let root: C::Root = match record.decode(scope.kind()) {
        Ok(root) => root,
        Err(error) => {
            // A status cannot be computed without the root, so an Event is the only way to tell its author.
            tracing::error!(%error, "leaving an undecodable root alone");
            events::warn(scope, "Undecodable", error.to_string());
            return outcome;
        }
    };
    if !record.deleting && status_check::lacks_subresource::<C>(scope, &subscriber).await {
        let detail = format!("{} is left alone: {NO_SUBRESOURCE}", scope.kind().object(&scope.key));
        tracing::error!(detail, "a root's status cannot be stored");
        events::warn(scope, "NoStatusSubresource", detail);
        return outcome;
    }
    let (mut claim, mut stored) = (Ok(Claim::Ours), StoredStatus::Current);
    if check_claim {
        claim = status_check::stored::<C>(scope, &subscriber).await.map(|(whole, status)| {
            stored = stored_status(&whole, root.meta().generation);
            controller.claim(status.as_ref())
        });
    }
    let cx = Reader::new(scope.clone(), subscriber);

    let finalizer = controller.finalizer();
    let left = match claim {
        Ok(Claim::Elsewhere(why)) => return PlanOutcome { elsewhere: Some(why), is_ours: false, ..outcome },
        _ => leftovers::recall(scope, &record).await,
    };
    let (step, claim) = match (claim, left) {
        (_, Err(error)) => {
            outcome.kept = (!record.deleting).then(|| tokens(root.meta()));
            (Stop::from(error).into_step("Plan"), Claim::Ours)
        }
        // Whatever the trees would create now, the garbage collector is about to remove.
        (claim, Ok(left)) if record.deleting => {
            let skip_annotation = finalizer.as_ref().and_then(|finalizer| finalizer.skip_annotation.as_ref());
            let is_skipped = skip_annotation.is_some_and(|key| root.annotations().contains_key(key));
            outcome.jobs = last_passes(left, root.meta(), is_skipped);
            if outcome.jobs.is_empty() {
                if !finalizer.is_some_and(|finalizer| root.finalizers().contains(&finalizer.name)) {
                    return outcome;
                }
                outcome.jobs.push((Role::Finalizer, Job::CleanUp));
            }
            outcome.jobs.retain(|_| claim.is_ok() || is_skipped);
            (claim.map_or_else(|stop| failure(scope, stop), |_| Step::Done), Claim::Ours)
        }
        (Err(stop), _) => (failure(scope, stop), Claim::Ours),
        (Ok(claim), Ok(mut left)) => match plan(controller, &root, &cx).await {
            Ok(Plan { paused: true, .. }) => return outcome,
            Ok(Plan { shared, trees, budgets, observers, .. }) => {
                let observers = observers.into_iter().map(|it| observer(it, scope)).collect();
                outcome.rollout = Some(PlannedRollout { budgets, observers, approved: tokens(root.meta()) });
                let trees = trees.into_iter().map(|(name, tree)| (Role::Tree(name.into()), tree));
                let trees = shared.map(|tree| (Role::Shared, tree)).into_iter().chain(trees);
                outcome.jobs.extend(finalizer.map(|_| (Role::Finalizer, Job::AddFinalizer)));
                outcome.jobs.extend(trees.map(|(role, tree)| (role, Job::Reconcile(Contained::new(tree)))));
                if !left.is_empty() {
                    let planned: IndexSet<_> = outcome.jobs.iter().filter_map(|(role, _)| role.tree_name()).collect();
                    left.retain(|tree| !planned.contains(tree.as_str()));
                    outcome.jobs.splice(..0, last_passes(left, root.meta(), false));
                }
                outcome.prunes = true;
                (Step::Done, claim)
            }
            Err(stop) => {
                let stop = cx.with_way_out(stop);
                outcome.kept = stop.keeps_trees.then(|| tokens(root.meta()));
                (stop.into_step("Plan"), claim)
            }
        },
    };
    if step.is_failed() {
        tracing::warn!(reason = step.reason(), detail = step.message(), "the plan failed");
    }
    // A stopped plan leads to nothing but a status, which is a claim in itself.
    if step.is_done() && matches!(claim, Claim::Take(_)) && !take(controller, scope, &record).await {
        return PlanOutcome { retry: true, ..PlanOutcome::nothing() };
    }
    let decoded = (record.json().len() >= KEEP_DECODED).then(|| Contained::new(root));
    PlanOutcome { root: Some(PlannedRoot { record, decoded, step, stored }), unconfirmed: cx.unconfirmed(), ..outcome }
}

fn last_passes<T>(mut trees: Vec<String>, root: &ObjectMeta, abandons_all: bool) -> Vec<(Role, Job<T>)> {
    if trees.len() > 1 {
        // The others may need its objects until their end.
        trees.retain(|tree| tree != Role::Shared.name());
    }
    let listed = root.annotations.as_ref().and_then(|annotations| annotations.get(ABANDON));
    let abandoned: IndexSet<_> = listed.into_iter().flat_map(|list| list.split(',')).map(str::trim).collect();
    let last_pass = |tree: Arc<str>| {
        let is_abandoned = abandons_all || abandoned.contains("*") || abandoned.contains(&*tree);
        (Role::Removed(tree.clone()), Job::LastPass { tree, is_abandoned })
    };
    trees.into_iter().map(Arc::from).map(last_pass).collect()
}

/// The step for a stored status that cannot be read. A status may be unable to say so, so an Event does too.
fn failure(scope: &Arc<Scope>, stop: Stop) -> Step {
    let step = stop.into_step("Plan");
    if step.reason() == UNDECODABLE {
        events::warn(scope, UNDECODABLE, step.message().to_owned());
    }
    step
}

/// For a panic in the controller's `claim` or `finalizer`, or in decoding its types.
pub(super) fn panicked<C: Controller>(panic: &(dyn std::any::Any + Send)) -> PlanOutcome<C> {
    tracing::error!(error = panic_text(panic), "planning panicked");
    PlanOutcome { retry: true, is_ours: true, ..PlanOutcome::nothing() }
}

/// Stores the claim, and tells whether the root is ours then.
async fn take<C: Controller>(controller: &C, scope: &Scope, planned: &Arc<Record>) -> bool {
    let compute = |_: &Record, stored: Option<&C::Status>, _| match controller.claim(stored) {
        Claim::Take(status) => Some(status),
        _ => None,
    };
    matches!(StatusWriter::default().write(scope, planned, compute).await, Written::Done { sent: Some(_), .. })
}

fn stored_status(root: &Record, generation: Option<i64>) -> StoredStatus {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Observed {
        observed_generation: Option<i64>,
        #[serde(default)]
        conditions: Vec<Observed>,
    }
    let Some(status) = root.status() else { return StoredStatus::Absent };
    let observed = serde_json::from_str::<Observed>(status)
        .ok()
        .and_then(|status| status.conditions.iter().chain([&status]).filter_map(|part| part.observed_generation).max());
    match observed {
        // A schema's default, by the convention of kstatus.
        Some(..=0) => StoredStatus::Absent,
        Some(_) if observed < generation => StoredStatus::Outdated,
        _ => StoredStatus::Current,
    }
}

/// Runs a controller's plan, turning a panic, an overrun or a repeated tree name into a failure.
pub(crate) async fn plan<C: Controller>(controller: &C, root: &C::Root, cx: &Reader) -> Result<Plan<C::Tree>, Stop> {
    let plan = contained("plan", cx, async { controller.plan(root, cx).await }).await.map_err(|mut stop| {
        cx.mask(&mut stop.message);
        stop
    })?;
    cx.pass_secrets_on();
    let mut names = IndexSet::with_capacity(plan.trees.len());
    // Stored states go by name, that of the shared tree too.
    let is_shared = |name: &str| plan.shared.is_some() && name == Role::Shared.name();
    match plan.trees.iter().find(|(name, _)| is_shared(name) || !names.insert(Role::Tree(name[..].into()).turn_name()))
    {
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

/// What a controller cannot tell, since its code fails, panics or overruns, counts as disrupted.
fn observer(PlannedObserver { budget, names, look }: PlannedObserver, scope: &Arc<Scope>) -> Observer {
    let (look, scope) = (Contained::new(look), scope.clone());
    let look = move |name: Name, subscriber: Arc<_>| {
        let (look, scope) = (look.clone(), scope.clone());
        let reader = move || Reader::new(scope.clone(), Arc::clone(&subscriber));
        async move {
            let found = contained("observer", &reader(), async { look(name.to_string(), reader()).await }).await;
            found.map(|cause| (cause, None)).unwrap_or_else(|stop| {
                let delay = if let Step::Ongoing { after, .. } = stop.to_step() { after } else { None };
                (Some(format!("the state of {name} is unknown: {}", stop.message)), delay)
            })
        }
        .boxed()
    };
    Observer { budget, names: names.into_iter().map(Name::from).collect(), look: Arc::new(look) }
}
