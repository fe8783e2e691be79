//! How many scheduler pods to run.

use coppice_actors::{Error, Reader, Watch};
use k8s_openapi::api::core::v1::Node;
use kube::core::Selector;
use serde_json::Value;

use crate::{Platform, manifests::scheduler::CONTROL_PLANE};

const WORKER: &str = "node-role.kubernetes.io/worker";
const FAILED: &str = "failed to compute scheduler replicas";

/// Nodes are only counted by their labels, and their status is by far the largest part of them.
pub(super) fn watch() -> Watch {
    fn trim(node: &mut Value) {
        if let Some(fields) = node.as_object_mut() {
            fields.retain(|field, _| !matches!(field.as_str(), "spec" | "status"));
        }
    }
    Watch::all::<Node>().trim(trim)
}

/// The nodes that the scheduler is meant to run on.
#[derive(Clone, Copy)]
pub(super) struct Hosts {
    count: i32,
    /// What to call them.
    noun: &'static str,
}

impl Hosts {
    pub(super) async fn count(platform: Platform, cx: &Reader) -> Result<Self, Error> {
        let matching = async |selector: Selector, noun| {
            let count = cx.keys::<Node>(None, &selector).await?.len().try_into().unwrap_or(i32::MAX);
            Ok::<_, Error>(Self { count, noun })
        };
        let (label, noun) = match platform {
            Platform::HyperShift => (WORKER, "worker nodes"),
            Platform::OpenShift | Platform::Kubernetes => (CONTROL_PLANE, "control-plane nodes"),
        };
        match matching(Selector::from_iter([(label, "")]), noun).await? {
            // A managed cluster shows no control plane, and gives its workers no role.
            Self { count: 0, .. } if platform == Platform::Kubernetes => matching(Selector::default(), "nodes").await,
            hosts => Ok(hosts),
        }
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Replicas {
    Exactly(i32),
    /// There are too few nodes, perhaps only while one is replaced. That is reported, but holds no other change back.
    Short {
        hosts: i32,
        most: i32,
        problem: String,
    },
}

impl Replicas {
    pub(super) fn new(asked: Option<i32>, Hosts { count: hosts, noun }: Hosts) -> Result<Self, String> {
        Ok(match (asked, hosts) {
            (Some(asked @ ..0), _) => return Err(format!("{FAILED}: replicas: {asked} is negative")),
            (Some(asked), _) if asked <= hosts => Self::Exactly(asked),
            (Some(most), _) => {
                let problem = format!("{FAILED}: replicas: {most} is more than the number of {noun}, which is {hosts}");
                Self::Short { hosts, most, problem }
            }
            (None, 0) => Self::Short { hosts, most: 3, problem: format!("{FAILED}: there are no {noun}") },
            (None, 1 | 2) => Self::Exactly(1),
            (None, _) => Self::Exactly(3),
        })
    }

    /// The number to set, given the Deployment's `present` one. A shortage takes no pod away, and adds none for
    /// which there is no node.
    pub(super) fn count(&self, present: Option<i32>) -> Result<i32, &str> {
        match (self, present) {
            (Self::Exactly(count), _) => Ok(*count),
            (Self::Short { hosts: 0, problem, .. }, None) => Err(problem),
            (Self::Short { hosts, most, .. }, _) => Ok(present.unwrap_or(0).max(*hosts).min(*most)),
        }
    }

    pub(super) fn problem(&self) -> Option<&str> {
        match self {
            Self::Exactly(_) => None,
            Self::Short { problem, .. } => Some(problem),
        }
    }
}
