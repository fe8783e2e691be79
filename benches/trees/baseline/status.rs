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
use serde_json::json;
use tokio::sync::Mutex;

use super::pass::{Stage, Tree};
use crate::{
    Result,
    api::{
        operator::NUMAResourcesOperator,
        status::{GroupSummary, NamespacedName, OperatorStatus, PoolSummary, RelatedObject, TreeState, TreeStatus},
    },
    manifests::exporter_name,
    patch::MergePatch,
    site::NAMESPACE,
};

/// With more trees, the lists would not fit in etcd.
const MOST_LISTED: usize = 1500;

/// Remembers what it last wrote, so that a lagging cache causes no write.
#[derive(Default)]
pub(super) struct StatusWriter(Mutex<OperatorStatus>);

impl StatusWriter {
    pub(super) async fn write(
        &self,
        client: &Client,
        root: &NUMAResourcesOperator,
        trees: &[Tree<'_>],
        stages: &[Stage],
    ) -> Result<()> {
        let mut stored = self.0.lock().await;
        let wanted = status(root, &stored, trees, stages);
        if wanted == *stored {
            return Ok(());
        }
        let Some(patch) = MergePatch::between(&json!(*stored), json!(wanted)) else { return Ok(()) };
        let body = Patch::Merge(serde_json::Value::from_iter([("status", patch.body)]));
        let roots = Request::new(NUMAResourcesOperator::url_path(&(), None));
        client
            .request_text(roots.patch_subresource("status", &root.name_any(), &PatchParams::default(), &body)?)
            .await?;
        *stored = wanted;
        Ok(())
    }
}

fn status(
    root: &NUMAResourcesOperator,
    stored: &OperatorStatus,
    trees: &[Tree<'_>],
    stages: &[Stage],
) -> OperatorStatus {
    let now = Time(Timestamp::now());
    let done = stages.iter().filter(|stage| **stage == Stage::Done).count();
    let condition = |(type_, holds): (&str, bool)| {
        let status = if holds { "True" } else { "False" };
        let unchanged = stored.conditions.iter().find(|old| old.type_ == type_ && old.status == status);
        Condition {
            type_: type_.into(),
            status: status.into(),
            reason: type_.into(),
            message: format!("{done}/{} completed", trees.len()),
            observed_generation: root.metadata.generation,
            last_transition_time: unchanged.map_or(&now, |old| &old.last_transition_time).clone(),
        }
    };
    let conditions = [("Available", done == trees.len()), ("Progressing", done < trees.len())].map(condition).into();
    let mut status = OperatorStatus { conditions, ..OperatorStatus::default() };
    if trees.len() > MOST_LISTED {
        return status;
    }
    for (index, (tree, stage)) in trees.iter().zip(stages).enumerate() {
        let (state, reason) = match stage {
            Stage::Pool => (TreeState::Updating, "MachineConfigPoolIsUpdating"),
            Stage::Pods => (TreeState::Updating, "DaemonSetIsUpdating"),
            Stage::Done => (TreeState::Completed, "Available"),
        };
        let unchanged = stored.trees.get(index).filter(|old| old.name == tree.pool && old.reason == reason);
        let last_transition_time = unchanged.map_or(&now, |old| &old.last_transition_time).clone();
        let (name, reason, message) = (tree.pool.to_owned(), reason.into(), String::new());
        let set = NamespacedName { namespace: NAMESPACE.into(), name: exporter_name(tree.pool) };
        let config = (*stage != Stage::Pool).then(|| tree.exporter.config());
        if *stage == Stage::Done {
            status.related_objects.push(RelatedObject::new("apps", "daemonsets", Some(NAMESPACE), &set.name));
            status.daemonsets.push(set.clone());
        }
        status.node_groups.extend(config.clone().map(|config| GroupSummary {
            selector: name.clone(),
            daemonsets: set,
            config,
        }));
        status.machineconfigpools.push(PoolSummary { name: name.clone(), config, conditions: Vec::new() });
        status.trees.push(TreeStatus { name, state, reason, message, progress: None, last_transition_time });
    }
    status
}
