//! What there is to show of a NUMAResourcesOperator. It is also the output of `coppice status -o json`.

use std::collections::{BTreeSet, HashSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use serde::Serialize;

use crate::{
    api::{
        is_paused,
        operator::NUMAResourcesOperator,
        rollout::TurnStatus,
        status::{Coverage, ExporterImage, OperatorStatus, Progress, TreeState, TreeStatus},
    },
    manifests::exporter_name,
    placement::scheduler::Scheduler,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Overview {
    pub(crate) generation: Option<i64>,
    /// The generation that the rest describes.
    pub(crate) observed_generation: Option<i64>,
    /// `None` until an operator has written a status.
    pub(crate) condition: Option<Verdict>,
    pub(crate) readiness: Readiness,
    /// The condition of that name, if the operator sets it.
    pub(crate) nodes_covered: Option<NodesCovered>,
    /// An older CRD prunes it.
    pub(crate) exporter_image: Option<ExporterImage>,
    /// `None` where it is not asked for.
    pub(crate) scheduler: Option<Scheduler>,
    /// Why the rest is less than the whole truth.
    pub(crate) notes: Vec<String>,
    pub(crate) trees: Vec<Row>,
    pub(crate) turns: Vec<TurnStatus>,
    /// When the reboots may end, by how long the last ones took.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) estimated_end: Option<Time>,
}

/// Where the resource's present generation stands, by the rules of kstatus.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) enum Readiness {
    Ready,
    /// Also while the status is missing or behind, and while the resource is being deleted.
    #[default]
    Reconciling,
    Stalled,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct NodesCovered {
    pub(crate) status: String,
    pub(crate) message: String,
}

/// The one of Degraded, Progressing and Available that holds.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Verdict {
    #[serde(rename = "type")]
    pub(crate) type_: VerdictType,
    pub(crate) reason: String,
    pub(crate) message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) enum VerdictType {
    Degraded,
    Progressing,
    Available,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Row {
    pub(crate) name: String,
    pub(crate) phase: Phase,
    pub(crate) reason: String,
    pub(crate) message: String,
    pub(crate) progress: Option<Progress>,
    /// An older CRD prunes it.
    pub(crate) nodes: Option<Coverage>,
    pub(crate) since: Option<Time>,
}

/// Where a tree stands. The furthest from done comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) enum Phase {
    Failed,
    Degraded,
    Paused,
    /// For a turn, an approval or a window.
    Waiting,
    Rebooting,
    Pending,
    Rolling,
    Available,
}

impl Phase {
    pub(crate) fn of(state: TreeState, reason: &str) -> Self {
        match (state, reason) {
            (TreeState::Completed, _) => Self::Available,
            (
                TreeState::Failed,
                "MachineConfigPoolNodeDegraded"
                | "MachineConfigPoolRenderDegraded"
                | "MachineConfigPoolRenderBlocked"
                | "MachineConfigPoolImageBuildDegraded",
            ) => Self::Degraded,
            (TreeState::Failed, _) => Self::Failed,
            (TreeState::Updating, "MachineConfigPoolPaused" | "Suspended") => Self::Paused,
            (TreeState::Updating, "WaitingForTurn" | "WaitingForApproval" | "WaitingForWindow") => Self::Waiting,
            (TreeState::Updating, "MachineConfigPoolIsUpdating") => Self::Rebooting,
            (TreeState::Updating, "DaemonSetIsUpdating") => Self::Rolling,
            (TreeState::Updating, _) => Self::Pending,
        }
    }

    pub(crate) fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Degraded)
    }
}

impl Row {
    pub(crate) fn new(name: &str, phase: Phase, reason: &str, message: &str) -> Self {
        Self {
            name: name.into(),
            phase,
            reason: reason.into(),
            message: message.into(),
            progress: None,
            nodes: None,
            since: None,
        }
    }

    fn of(tree: &TreeStatus) -> Self {
        let row = Self::new(&tree.name, Phase::of(tree.state, &tree.reason), &tree.reason, &tree.message);
        Self { progress: tree.progress, nodes: tree.nodes, since: Some(tree.last_transition_time.clone()), ..row }
    }

    /// Such as `3/10 nodes`, or nothing.
    pub(crate) fn count(&self) -> String {
        let unit = if self.phase == Phase::Rolling || self.reason == "ExporterFailed" { "pods" } else { "nodes" };
        self.progress.map(|Progress { done, total }| format!("{done}/{total} {unit}")).unwrap_or_default()
    }

    /// Such as `3/4`, or nothing.
    pub(super) fn coverage(&self) -> String {
        self.nodes.map(|Coverage { covered, total }| format!("{covered}/{total}")).unwrap_or_default()
    }

    /// The message without the count that it may end in.
    pub(super) fn remark(&self) -> &str {
        self.message.strip_suffix(&format!(" ({})", self.count())).unwrap_or(&self.message)
    }
}

impl Overview {
    pub(crate) fn of(root: &NUMAResourcesOperator) -> Self {
        let blank = OperatorStatus::default();
        let status = root.status.as_ref().unwrap_or(&blank);
        let types = [VerdictType::Degraded, VerdictType::Progressing, VerdictType::Available];
        let found = types.into_iter().find_map(|type_| Some((type_, holding(status, &format!("{type_:?}"))?)));
        let covered = status.conditions.iter().find(|condition| condition.type_ == "NodesCovered");
        let mut overview = Self {
            generation: root.metadata.generation,
            // The conditions come first, since an operator that does not know `observedGeneration` leaves it as it was.
            observed_generation: found.and_then(|(_, it)| it.observed_generation.or(status.observed_generation)),
            condition: found.map(|(type_, it)| Verdict {
                type_,
                reason: it.reason.clone(),
                message: it.message.clone(),
            }),
            readiness: Readiness::Reconciling,
            nodes_covered: covered.map(|it| NodesCovered { status: it.status.clone(), message: it.message.clone() }),
            exporter_image: status.exporter_image.clone(),
            scheduler: None,
            notes: Vec::new(),
            trees: status.trees.iter().map(Row::of).collect(),
            turns: status.turns.clone(),
            estimated_end: None,
        };
        if overview.is_current() && root.metadata.deletion_timestamp.is_none() {
            overview.readiness = match found {
                Some((VerdictType::Available, _)) => Readiness::Ready,
                // An operator that retries a failure says so. One from before kstatus's conditions never does.
                Some((VerdictType::Degraded, _)) if holding(status, "Reconciling").is_none() => Readiness::Stalled,
                _ => Readiness::Reconciling,
            };
        }
        let notes = &mut overview.notes;
        if root.metadata.deletion_timestamp.is_some() {
            notes.push("The resource is being deleted.".into());
        } else if is_paused(root) {
            notes.push("The pause-reconciliation annotation is set, so nothing is updated, not even this.".into());
        } else if found.is_none() {
            notes.push("There is no status yet. If that lasts, check that the operator is running.".into());
        }
        if let Some((observed, now)) = overview.observed_generation.zip(overview.generation).filter(|(a, b)| a < b) {
            notes.push(format!("This describes generation {observed}, and the resource is at generation {now}."));
        }
        if let Some(truncated) = holding(status, "StatusTruncated") {
            notes.push(format!("There are no rows: {}.", truncated.message));
        } else if status.trees.is_empty() && found.is_some() {
            overview.trees = inferred(root, status);
            if !overview.trees.is_empty() {
                notes.push("There is no status.trees, so these rows come from the status's other lists.".into());
            }
        }
        overview
    }

    /// Which nodes have no exporter, or why that is unknown.
    pub(super) fn coverage_warning(&self) -> Option<String> {
        let NodesCovered { status, message } = self.nodes_covered.as_ref()?;
        (status != "True" && !message.is_empty()).then(|| format!("NodesCovered is {status}: {message}"))
    }

    /// Whether it describes the resource as it is now.
    pub(crate) fn is_current(&self) -> bool {
        self.condition.is_some() && self.observed_generation == self.generation
    }

    #[cfg(feature = "demo")]
    pub(crate) fn is_available(&self) -> bool {
        self.is_current() && self.condition.as_ref().is_some_and(|it| it.type_ == VerdictType::Available)
    }
}

fn holding<'a>(status: &'a OperatorStatus, type_: &str) -> Option<&'a Condition> {
    status.conditions.iter().find(|condition| condition.type_ == type_ && condition.status == "True")
}

/// A row for each pool, from the fields that the Go operator's CRD has too.
fn inferred(root: &NUMAResourcesOperator, status: &OperatorStatus) -> Vec<Row> {
    let named = root.spec.node_groups.iter().filter_map(|group| group.pool_name.as_deref());
    let applied: BTreeSet<_> = status.node_groups.iter().map(|group| group.selector.as_str()).collect();
    let pools = status.machineconfigpools.iter().map(|pool| pool.name.as_str()).chain(applied.iter().copied());
    let ready: HashSet<_> = status.daemonsets.iter().map(|set| &set.name).collect();
    let paused = holding(status, "MachineConfigPoolPaused").and_then(|condition| condition.message.split_once(": "));
    let paused: HashSet<_> = paused.into_iter().flat_map(|(_, pools)| pools.split(", ")).collect();
    let row = |pool: &str| match () {
        () if paused.contains(pool) => Row::new(pool, Phase::Paused, "", "the pool is paused"),
        () if ready.contains(&exporter_name(pool)) => Row::new(pool, Phase::Available, "", ""),
        () if applied.contains(pool) => Row::new(pool, Phase::Rolling, "", "its DaemonSet is not ready"),
        () => Row::new(pool, Phase::Pending, "", "its DaemonSet is not up to date"),
    };
    let mut seen = HashSet::new();
    pools.chain(named).filter(|pool| seen.insert(*pool)).map(row).collect()
}
