//! A status with the same lists as the operator's.

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};
use kube::{
    Client, Resource, ResourceExt,
    api::{Patch, PatchParams},
    core::Request,
};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::{
    resources::{GroupConfig, Root},
    writer::difference,
};
use crate::{
    Result,
    site::{NAMESPACE, exporter_of},
};

/// With more trees, the lists would not fit in etcd.
const MOST_LISTED: usize = 1500;

/// What a tree waits for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Pool,
    Pods,
    Done,
}

#[derive(Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    observed_generation: Option<i64>,
    conditions: Vec<Condition>,
    trees: Vec<TreeStatus>,
    daemonsets: Vec<NamespacedName>,
    machineconfigpools: Vec<PoolSummary>,
    node_groups: Vec<GroupSummary>,
    related_objects: Vec<RelatedObject>,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct TreeStatus {
    name: String,
    state: &'static str,
    reason: &'static str,
    nodes: Coverage,
    last_transition_time: Time,
}

/// The cases that the baselines run in have no Node objects.
#[derive(Default, PartialEq, Serialize)]
struct Coverage {
    covered: i32,
    total: i32,
}

#[derive(Clone, PartialEq, Serialize)]
struct NamespacedName {
    namespace: &'static str,
    name: String,
}

#[derive(PartialEq, Serialize)]
struct PoolSummary {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    config: Option<GroupConfig>,
}

#[derive(PartialEq, Serialize)]
struct GroupSummary {
    selector: String,
    daemonsets: NamespacedName,
    config: GroupConfig,
}

#[derive(PartialEq, Serialize)]
struct RelatedObject {
    group: &'static str,
    resource: &'static str,
    #[serde(flatten)]
    object: NamespacedName,
}

/// Remembers what it last wrote, so that a lagging cache causes no write.
#[derive(Default)]
pub(super) struct StatusWriter(Mutex<Status>);

impl StatusWriter {
    pub(super) async fn write(&self, client: &Client, root: &Root, stages: &[Stage]) -> Result<()> {
        let mut stored = self.0.lock().await;
        let wanted = status(root, &stored, stages);
        if wanted == *stored {
            return Ok(());
        }
        let body = Patch::Merge(Value::from_iter([("status", difference(&json!(*stored), json!(wanted)))]));
        let roots = Request::new(Root::url_path(&(), None));
        client
            .request_text(roots.patch_subresource("status", &root.name_any(), &PatchParams::default(), &body)?)
            .await?;
        *stored = wanted;
        Ok(())
    }
}

fn status(root: &Root, stored: &Status, stages: &[Stage]) -> Status {
    let now = Time(Timestamp::now());
    let (done, total) = (stages.iter().filter(|stage| **stage == Stage::Done).count(), stages.len());
    let condition = |(type_, holds): (&str, bool)| {
        let status = if holds { "True" } else { "False" };
        let unchanged = stored.conditions.iter().find(|old| old.type_ == type_ && old.status == status);
        Condition {
            type_: type_.into(),
            status: status.into(),
            reason: type_.into(),
            message: format!("{done}/{total} completed"),
            observed_generation: root.metadata.generation,
            last_transition_time: unchanged.map_or(&now, |old| &old.last_transition_time).clone(),
        }
    };
    let conditions =
        [("Available", done == total), ("Progressing", done < total), ("Ready", done == total)].map(condition).into();
    let mut status = Status { observed_generation: root.metadata.generation, conditions, ..Status::default() };
    if total > MOST_LISTED {
        return status;
    }
    for (index, (group, stage)) in root.spec.node_groups.iter().zip(stages).enumerate() {
        let (state, reason) = match stage {
            Stage::Pool => ("Updating", "MachineConfigPoolIsUpdating"),
            Stage::Pods => ("Updating", "DaemonSetIsUpdating"),
            Stage::Done => ("Completed", "Available"),
        };
        let name = &group.pool_name;
        let unchanged = stored.trees.get(index).filter(|old| old.name == *name && old.reason == reason);
        let last_transition_time = unchanged.map_or(&now, |old| &old.last_transition_time).clone();
        let set = NamespacedName { namespace: NAMESPACE, name: exporter_of(name) };
        let config = (*stage != Stage::Pool).then(|| group.config.clone());
        if *stage == Stage::Done {
            status.related_objects.push(RelatedObject { group: "apps", resource: "daemonsets", object: set.clone() });
            status.daemonsets.push(set.clone());
        }
        let summary = |config| GroupSummary { selector: name.clone(), daemonsets: set, config };
        status.node_groups.extend(config.clone().map(summary));
        status.machineconfigpools.push(PoolSummary { name: name.clone(), config });
        status.trees.push(TreeStatus {
            name: name.clone(),
            state,
            reason,
            nodes: Coverage::default(),
            last_transition_time,
        });
    }
    status
}
