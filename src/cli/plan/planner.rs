//! Puts a plan together: applies the input, previews the operator on the result, and works out what that sets off.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::Resource;
use kube::Client;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use thiserror_ext::AsReport;

use super::{
    apply::{self, Applier, Method},
    change::Change,
    deletion,
    error::{PlanError, decode},
    image,
    kinds::Harmless,
    live::{Live, is},
    others::Other,
    overlay::Overlay,
    pods,
    pools::Pools,
    preview::{Preview, Roots},
    reboots::{Configs, Reboots},
    refusals,
    report::Report,
    unknown::{self, Unknown},
    waves,
};
use crate::{Platform, Settings, api::scheduler::NUMAResourcesScheduler, platform::cluster::Cluster};

pub(super) async fn plan(
    mut applier: Applier<'_>,
    settings: &Settings,
    harmless: &Harmless<'_>,
    mut live: Live,
    mut given: Vec<Value>,
    mut deleted: Vec<Value>,
) -> Result<Report, PlanError> {
    let (client, mut report) = (applier.client, Report::new(settings));
    let (gone, collected) = deletion::collect(&mut applier, settings, &mut live, &mut deleted).await?;
    // A resource is deleted with its CRD, even if the input still has it.
    given.retain(|object| gone.iter().all(|resource| object["kind"] != resource.kind));
    report.resources = gone;
    let (operator, alternatives) = root(&mut applier, live.operator, &mut given, &mut report).await?;
    let scheduler = if settings.scheduler {
        root(&mut applier, live.scheduler, &mut given, &mut report).await?.0
    } else {
        if given.extract_if(.., |it| is::<NUMAResourcesScheduler>(it)).count() > 0 || live.scheduler.is_some() {
            applier.notes.push("The NUMAResourcesScheduler is left out, since --enable-scheduler is false.".into());
        }
        None
    };
    if let Some(operator) = &operator {
        report.exporter_image = Some(image::of(client, settings, operator).await?);
    }
    let roots = Roots { operator, scheduler };

    let has_pools = settings.platform == Platform::OpenShift;
    let mut others = Other::all(&mut applier, harmless, has_pools, given).await?;
    others.extend(Other::all(&mut applier, &Harmless { is_deletion: true, ..*harmless }, has_pools, deleted).await?);
    report.notes = applier.notes;
    report.other_resources = others.iter().filter_map(Other::change).collect();
    let mut overlay = Overlay::default();
    for other in others.iter().filter(|other| other.live.is_ok()) {
        match (&other.collection, other.after()) {
            (Some(collection), Some(stored)) => overlay.insert(collection, stored.clone()),
            (Some(collection), None) => overlay.delete(collection, &other.name),
            (None, _) => {}
        }
    }

    let mut pools = if has_pools { Pools::read(client, &others).await? } else { Pools::default() };
    roots.operator.iter().for_each(|operator| pools.govern(operator));
    report.notes.extend(deletion::left_paused(&report, &pools));
    let previewer = Previewer { client, cluster: Arc::new(Cluster::new(settings.clone())), overlay, pools: &pools };
    let (mut now, mut resumed) = previewer.previews(&roots).await?;
    resumed.iter_mut().chain([&mut now]).for_each(|preview| preview.writes.extend(collected.iter().cloned()));
    let mut rivals = Vec::new();
    for (method, operator) in alternatives {
        rivals.push((method, previewer.previews(&Roots { operator: Some(operator), scheduler: None }).await?));
    }

    let previews = [&now]
        .into_iter()
        .chain(&resumed)
        .chain(rivals.iter().flat_map(|(_, (now, resumed))| resumed.iter().chain([now])));
    let configs =
        Configs::read(client, settings, &pools, &others, previews.flat_map(|preview| &preview.writes)).await?;
    let judge = |now: &Preview, resumed: &Option<Preview>| {
        configs.reboots(&now.writes, resumed.as_ref().map(|resumed| &resumed.writes[..]))
    };
    let mut reboots = judge(&now, &resumed)?;
    for (method, (now, resumed)) in &rivals {
        let unforeseen = unforeseen(method, judge(now, resumed)?, &reboots);
        reboots.unknown.extend(unforeseen);
    }
    reboots.unknown.extend(unknown::all(client, &others, &pools, &mut report.notes).await);
    if let Some(operator) = &roots.operator {
        report.rollout = waves::of(client, settings, operator, &now.writes, &pools, &configs, &reboots).await?;
    }
    // What waits in a held pool already is no effect of the input, unless that may be what lets it go.
    if !report.resources.iter().any(may_release_pools) {
        reboots.written.retain(|it| !pools.held.contains(&it.pool) || reboots.retargeted.contains(&it.pool));
    }
    report.set_reboots(reboots);

    report.later_writes = beyond(&now.writes, resumed.map(|resumed| resumed.writes).unwrap_or_default());
    (report.writes, report.held) = (now.writes, now.held);
    let nodes = pods::nodes(client, report.writes.iter().chain(&report.later_writes)).await.unwrap_or_else(|error| {
        report.notes.push(format!("Some pods that are shown to restart may stop: {}.", error.to_report_string()));
        Vec::new()
    });
    [report.pods, report.later_pods] = [&report.writes, &report.later_writes]
        .map(|writes| writes.iter().flat_map(|it| pods::of(it, &nodes)).collect());
    Ok(report)
}

/// Whether a change to the resource touches its rules, its approvals or its pause, or a group is suspended before it.
fn may_release_pools(change: &Change) -> bool {
    let [before, after] = [&change.before, &change.after].map(|root| root.as_ref().unwrap_or(&Value::Null));
    before["spec"]["nodeGroups"].as_array().into_iter().flatten().any(|group| group["suspend"] == true)
        || ["/spec/rollout", "/metadata/annotations"].iter().any(|part| before.pointer(part) != after.pointer(part))
}

/// Takes one resource's versions out of the input and applies them. Returns what is stored then, if the input or the
/// cluster has the resource, and what its other appliers would store.
async fn root<K: Resource + Serialize + DeserializeOwned>(
    applier: &mut Applier<'_>,
    live: Option<Value>,
    given: &mut Vec<Value>,
    report: &mut Report,
) -> Result<(Option<K>, Vec<(Method, K)>), PlanError> {
    let decode = |mut object: Value| {
        object.as_object_mut().map(|fields| fields.remove("status"));
        decode::<K>(&object)
    };
    let versions: Vec<_> = given.extract_if(.., |object| is::<K>(object)).collect();
    let Some((last, earlier)) = versions.split_last() else { return Ok((live.map(decode).transpose()?, Vec::new())) };
    let collection = format!("/apis/{}/{}", last["apiVersion"].as_str().unwrap_or_default(), K::URL_PATH_SEGMENT);
    let applied = applier.apply(&collection, live.as_ref(), earlier, last).await?;
    let root = decode(applied.stored)?;
    // Through the type, a default that is spelt out is no change. The file may be what fixes an undecodable one.
    let before = live.map(|live| decode(live.clone()).map_or(live, |live| json!(live)));
    report.resources.extend(Change::of_resource(before.map(apply::intent), apply::intent(json!(root))));
    let alternatives = applied.alternatives.into_iter().filter_map(|(method, it)| Some((method, decode(it).ok()?)));
    Ok((Some(root), alternatives.collect()))
}

struct Previewer<'a> {
    client: &'a Client,
    cluster: Arc<Cluster>,
    overlay: Overlay,
    pools: &'a Pools,
}

impl Previewer<'_> {
    /// What the operator would do and, if anything is paused, what it would do if nothing were.
    async fn previews(&self, roots: &Roots) -> Result<(Preview, Option<Preview>), PlanError> {
        let now = self.preview(&self.overlay, roots).await?;
        if !roots.any_paused() && !self.pools.any_paused() {
            return Ok((now, None));
        }
        let mut overlay = self.overlay.clone();
        self.pools.resume(&mut overlay);
        Ok((now, Some(self.preview(&overlay, &roots.clone().resumed()).await?)))
    }

    async fn preview(&self, overlay: &Overlay, roots: &Roots) -> Result<Preview, PlanError> {
        let mut preview = Preview::of(&overlay.over(self.client), &self.cluster, roots).await?;
        refusals::hold_back(self.client, self.pools, &mut preview).await;
        Ok(preview)
    }
}

/// The reboots that another applier would set off, and the likeliest one would not, or not so soon.
fn unforeseen(method: &Method, rival: Reboots, expected: &Reboots) -> Option<Unknown> {
    let now = rival.written.into_iter().filter(|reboot| !expected.written.contains(reboot));
    let later = rival.later.into_iter().filter(|it| !expected.later.contains(it) && !expected.written.contains(it));
    let mut pools: Vec<_> = now.chain(later).map(|reboot| reboot.pool).collect();
    pools.sort();
    pools.dedup();
    let cause =
        format!("the resource may also be applied {method}; name your way with --field-manager or --server-side=false");
    (!pools.is_empty()).then_some(Unknown { pools, cause })
}

/// Those of the `resumed` writes that are not made `now`.
fn beyond(now: &[Change], mut resumed: Vec<Change>) -> Vec<Change> {
    let identity = |write: &Change| (write.kind.clone(), write.namespace.clone(), write.name.clone());
    let made: HashMap<_, _> = now.iter().map(|write| (identity(write), write)).collect();
    // The cluster moves on between the previews, so the objects themselves may differ in their status.
    resumed.retain(|write| {
        made.get(&identity(write)).is_none_or(|made| match write.before {
            Some(_) => (made.action, &made.fields) != (write.action, &write.fields),
            None => made.after != write.after,
        })
    });
    resumed
}
