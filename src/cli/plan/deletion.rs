//! `--delete`: what goes with the input's objects, and what that reboots.

use k8s_openapi::{
    Resource,
    api::apps::v1::{DaemonSet, Deployment},
};
use kube::{Client, api::ListParams, core::Request};
use serde_json::Value;

use super::{
    apply::Applier,
    change::Change,
    error::PlanError,
    kinds::Harmless,
    live::{self, Live, is},
    others::Other,
    pods,
    pools::Pools,
    reboots::Configs,
    report::Report,
    unknown,
};
use crate::{
    Platform, Settings,
    api::{crd, machine_config::MachineConfig, operator::NUMAResourcesOperator, scheduler::NUMAResourcesScheduler},
    platform::{hold, rendered::POLICY_CONFIG_PREFIX},
};

pub(super) async fn plan(
    mut applier: Applier<'_>,
    settings: &Settings,
    harmless: &Harmless<'_>,
    mut live: Live,
    mut given: Vec<Value>,
) -> Result<Report, PlanError> {
    let (client, mut report) = (applier.client, Report { deletes: true, ..Report::new(settings) });
    (report.resources, report.writes) = collect(&mut applier, settings, &mut live, &mut given).await?;
    let has_pools = settings.platform == Platform::OpenShift;
    report.pods = report.writes.iter().flat_map(|write| pods::of(write, &[])).collect();

    let others = Other::all(&mut applier, harmless, has_pools, given).await?;
    report.other_resources = others.iter().filter_map(Other::change).collect();
    let pools = if has_pools { Pools::read(client, &others).await? } else { Pools::default() };
    applier.notes.extend(left_paused(&report, &pools));
    let configs = Configs::read(client, settings, &pools, &others, report.writes.iter()).await?;
    let mut reboots = configs.reboots(&report.writes, None)?;
    reboots.unknown.extend(unknown::all(client, &others, &pools, &mut applier.notes).await);
    report.set_reboots(reboots);
    report.notes = applier.notes;
    Ok(report)
}

/// Names the pools that nothing would resume any more.
pub(super) fn left_paused(report: &Report, pools: &Pools) -> Option<String> {
    let is_deleted = report.resources.iter().any(|it| it.kind == NUMAResourcesOperator::KIND && it.after.is_none());
    let held = pools.names(|pool| is_deleted && pool.spec.paused && hold::is_marked(pool));
    (!held.is_empty()).then(|| format!("These pools would stay paused: {}.", held.join(", ")))
}

/// Takes the resources that are deleted out of `given` and `live`. Returns their deletions, and the garbage collector's.
pub(super) async fn collect(
    applier: &mut Applier<'_>,
    settings: &Settings,
    live: &mut Live,
    given: &mut Vec<Value>,
) -> Result<(Vec<Change>, Vec<Change>), PlanError> {
    let operator = take::<NUMAResourcesOperator>(given, &mut live.operator);
    let scheduler = take::<NUMAResourcesScheduler>(given, &mut live.scheduler);
    let is_collected = |object: &Value| {
        let owners = object["metadata"]["ownerReferences"].as_array().map_or(&[][..], Vec::as_slice);
        let is_deleted =
            |owner: &Value| operator.iter().chain(&scheduler).any(|it| it["metadata"]["uid"] == owner["uid"]);
        !owners.is_empty() && owners.iter().all(is_deleted)
    };

    let (client, namespace) = (applier.client, settings.namespace.as_str());
    let has_namespace = given.iter().any(|it| it["kind"] == "Namespace" && it["metadata"]["name"] == namespace);
    if !has_namespace && operator.is_none() && scheduler.is_none() {
        return Ok((Vec::new(), Vec::new()));
    }
    let mut collected =
        [workloads::<DaemonSet>(client, namespace).await?, workloads::<Deployment>(client, namespace).await?].concat();
    collected.retain(|object| has_namespace || is_collected(object));
    if settings.platform == Platform::OpenShift && operator.is_some() {
        let is_ours =
            |it: &Value| it["metadata"]["name"].as_str().is_some_and(|it| it.starts_with(POLICY_CONFIG_PREFIX));
        let keep = |config: Value| (is_ours(&config) || is_collected(&config)).then_some(config);
        let configs = live::list_as::<MachineConfig, _, _>(client, "", keep).await?;
        let (gone, left): (Vec<_>, Vec<_>) = configs.into_iter().partition(is_collected);
        collected.extend(gone);
        let left: Vec<_> = left.iter().filter_map(|config| config["metadata"]["name"].as_str()).collect();
        applier
            .notes
            .extend((!left.is_empty()).then(|| format!("These MachineConfigs would stay: {}.", left.join(", "))));
    }
    Ok((operator.into_iter().chain(scheduler).map(deleted).collect(), collected.into_iter().map(deleted).collect()))
}

/// Takes a resource and its CRD out of the input. Returns the cluster's, if either was there.
fn take<K: Resource>(given: &mut Vec<Value>, live: &mut Option<Value>) -> Option<Value> {
    let is_crd = |it: &Value| it["kind"] == "CustomResourceDefinition" && it["metadata"]["name"] == crd::name::<K>();
    let count = given.extract_if(.., |object| is::<K>(object) || is_crd(object)).count();
    live.take_if(|_| count > 0)
}

async fn workloads<K: kube::Resource<DynamicType = ()>>(
    client: &Client,
    namespace: &str,
) -> Result<Vec<Value>, PlanError> {
    let request = Request::new(K::url_path(&(), Some(namespace))).list(&ListParams::default());
    let list = live::send::<kube::api::ObjectList<Value>>(client, format!("the {}s", K::kind(&())), request).await?;
    let mut items = list.map(|list| list.items).unwrap_or_default();
    // The items of a built-in kind's list do not have theirs.
    items
        .iter_mut()
        .filter_map(Value::as_object_mut)
        .for_each(|it| drop(it.insert("kind".into(), K::kind(&()).into())));
    Ok(items)
}

fn deleted(object: Value) -> Change {
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
    let [kind, name] = ["/kind", "/metadata/name"].map(|pointer| text(pointer).unwrap_or_default());
    Change::new(kind, text("/metadata/namespace"), name, Some(object.clone()), None)
}
