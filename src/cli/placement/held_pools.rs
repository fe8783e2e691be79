//! Pools that Coppice has paused, and that no running operator would resume.

use k8s_openapi::{
    api::{apps::v1::Deployment, coordination::v1::Lease},
    jiff::{SignedDuration, Timestamp},
};
use kube::{Client, ResourceExt, api::ListParams};
use serde_json::Value;

use crate::{
    api::{is_paused, machine_config::MachineConfigPool},
    cli::{
        lease,
        survey::{
            ReadError, Survey,
            request::{fold, get, list},
        },
    },
    placement::{
        cluster::Part,
        finding::{Finding, Reason},
    },
    platform::hold,
};

/// A Lease that has not been renewed for this long has no holder, whatever the clocks' skew.
const STALE: SignedDuration = SignedDuration::from_mins(5);
const OPERATOR_PODS: &str = "app.kubernetes.io/name=coppice";

pub(super) async fn forgotten(client: &Client, survey: &Survey) -> Result<Vec<(String, Finding)>, ReadError> {
    let add = |held: &mut Vec<String>, pool: Value| {
        let pool = serde_json::from_value::<MachineConfigPool>(pool).ok();
        held.extend(pool.filter(|pool| pool.spec.paused && hold::is_marked(pool)).map(|pool| pool.name_any()));
    };
    let held = match fold::<MachineConfigPool, _, _>(client, None, ListParams::default(), add).await {
        Ok(held) if !held.is_empty() && survey.cluster.knows(Part::Operator) => held,
        // The survey has told of a missing right already.
        Ok(_) | Err(ReadError::Absent(_) | ReadError::Refused(..)) => return Ok(Vec::new()),
        Err(error) => return Err(error),
    };
    let cause = match (&survey.operator, &survey.namespace) {
        (None, _) => "there is no NUMAResourcesOperator",
        (Some(root), _) if is_paused(root) => "the resource's reconciliation is paused",
        (_, Some(namespace)) if is_running(client, namespace).await? => return Ok(Vec::new()),
        _ => "no operator is running",
    };
    let finding = |pool: String| {
        let message = format!("Coppice has paused it and {cause}, so no change reaches its nodes");
        let fix = format!("Bring the operator back, or roll out all that waits: {}", hold::resume_command(&pool));
        (pool, Finding::error(Reason::PoolLeftPaused, message, fix))
    };
    Ok(held.into_iter().map(finding).collect())
}

/// By the Lease, or by the Deployment of an operator that elects no leader.
async fn is_running(client: &Client, namespace: &str) -> Result<bool, ReadError> {
    let lease = get::<Lease, Lease>(client, Some(namespace), lease::NAME).await?.and_then(|lease| lease.spec);
    let renewed =
        lease.filter(|it| it.holder_identity.as_ref().is_some_and(|it| !it.is_empty())).and_then(|it| it.renew_time);
    if renewed.is_some_and(|time| time.0.duration_until(Timestamp::now()) < STALE) {
        return Ok(true);
    }
    let deployments = list::<Deployment>(client, Some(namespace), ListParams::default().labels(OPERATOR_PODS)).await?;
    Ok(deployments.iter().flat_map(|it| &it.status).any(|status| status.available_replicas > Some(0)))
}
