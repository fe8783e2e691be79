//! The NUMAResourcesOperator's status. Doc comments here become the descriptions in its CRD.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{group_config::GroupConfig, machine_config::PoolCondition, rollout::TurnStatus};

/// What the operator has achieved.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct OperatorStatus {
    /// The generation of the resource that this status is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) observed_generation: Option<i64>,
    /// Available, Upgradeable, Progressing, Degraded, MachineConfigPoolPaused, NodesCovered and Ready.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) conditions: Vec<Condition>,
    /// The image that the exporters are given, and why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) exporter_image: Option<ExporterImage>,
    /// The state of each node group, in the order of the spec.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) trees: Vec<TreeStatus>,
    /// The reboots and restarts that hold a turn under spec.rollout, and then those that wait. Removed groups' are here too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) turns: Vec<TurnStatus>,
    /// The DaemonSets of the completed node groups.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) daemonsets: Vec<NamespacedName>,
    /// The pools that the node groups select. OpenShift only.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) machineconfigpools: Vec<PoolSummary>,
    /// One entry for each pool whose DaemonSet has its group's present configuration.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) node_groups: Vec<GroupSummary>,
    /// Objects to collect when troubleshooting.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) related_objects: Vec<RelatedObject>,
}

/// One node group with its pools.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TreeStatus {
    /// Its pools, or its place in the spec if those cannot be told.
    pub(crate) name: String,
    /// Completed, Updating or Failed.
    pub(crate) state: TreeState,
    /// Where it stands, in one word for programs.
    pub(crate) reason: String,
    /// Where it stands, for people.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) message: String,
    /// How far the nodes or pods that it waits for have come.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) progress: Option<Progress>,
    /// How many of its nodes have an exporter. Absent while that is unknown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) nodes: Option<Coverage>,
    /// It holds a turn to reboot a pool or to restart its exporters.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_turn: bool,
    /// When the state or the reason last changed.
    pub(crate) last_transition_time: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub(crate) enum TreeState {
    Completed,
    Updating,
    Failed,
}

/// A count of nodes or pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub(crate) struct Progress {
    /// How many are up to date and ready.
    pub(crate) done: i32,
    /// How many there are.
    pub(crate) total: i32,
}

/// The nodes of one node group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub(crate) struct Coverage {
    /// How many have a ready exporter.
    pub(crate) covered: i32,
    /// How many there are.
    pub(crate) total: i32,
}

/// The exporter's image.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub(crate) struct ExporterImage {
    /// Its name.
    pub(crate) image: String,
    /// ImageSpec, Flag, Recorded (from a flag that is no longer given), Takeover or Default (upstream's).
    pub(crate) source: ImageSource,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
pub(crate) enum ImageSource {
    ImageSpec,
    Flag,
    Recorded,
    Takeover,
    Default,
}

impl fmt::Display for ImageSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ImageSpec => "from spec.imageSpec",
            Self::Flag => "from --image-exporter",
            Self::Recorded => "recorded from an earlier --image-exporter",
            Self::Takeover => "found running at takeover",
            Self::Default => "upstream's default; choose one with --image-exporter",
        })
    }
}

/// An object in a namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub(crate) struct NamespacedName {
    /// Its namespace.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) namespace: String,
    /// Its name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) name: String,
}

/// One MachineConfigPool.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub(crate) struct PoolSummary {
    /// The pool's name.
    pub(crate) name: String,
    /// Its group's configuration with the defaults filled in, once its DaemonSet has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) config: Option<GroupConfig>,
    /// The pool's own conditions, if the operator runs with --enable-mcp-conds-fwd.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) conditions: Vec<PoolCondition>,
}

/// One pool's exporters.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub(crate) struct GroupSummary {
    /// The pool's name.
    pub(crate) selector: String,
    /// The pool's DaemonSet.
    pub(crate) daemonsets: NamespacedName,
    /// Its group's configuration with the defaults filled in.
    pub(crate) config: GroupConfig,
}

/// An object, or with an empty name a whole kind.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub(crate) struct RelatedObject {
    /// Its API group.
    pub(crate) group: String,
    /// The plural of its kind.
    pub(crate) resource: String,
    /// Its namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) namespace: Option<String>,
    /// Its name.
    pub(crate) name: String,
}

impl RelatedObject {
    pub(crate) fn new(group: &str, resource: &str, namespace: Option<&str>, name: &str) -> Self {
        Self { group: group.into(), resource: resource.into(), namespace: namespace.map(Into::into), name: name.into() }
    }
}
