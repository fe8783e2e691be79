//! How many scheduler pods to run.

use std::collections::BTreeSet;

use coppice_actors::{Error, Reader};
use k8s_openapi::api::core::v1::Node;
use kube::core::Selector;

use crate::{
    Platform,
    manifests::scheduler::names::{CONTROL_PLANE, MASTER},
};

const WORKER: &str = "node-role.kubernetes.io/worker";
const FAILED: &str = "failed to compute scheduler replicas";

/// The nodes that the scheduler is meant to run on.
#[derive(Clone, Copy)]
pub(super) struct Hosts {
    count: i32,
    /// What to call them.
    noun: &'static str,
}

impl Hosts {
    pub(super) async fn count(platform: Platform, cx: &Reader) -> Result<Self, Error> {
        let (labels, mut noun) = match platform {
            Platform::HyperShift => (&[WORKER][..], "worker nodes"),
            Platform::OpenShift | Platform::Kubernetes => (&[CONTROL_PLANE, MASTER][..], "control-plane nodes"),
        };
        let mut nodes = BTreeSet::new();
        for label in labels {
            nodes.extend(cx.keys::<Node>(None, &Selector::from_iter([(*label, "")])).await?);
        }
        // A managed cluster shows no control plane, and gives its workers no role.
        if nodes.is_empty() && platform == Platform::Kubernetes {
            nodes.extend(cx.keys::<Node>(None, &Selector::default()).await?);
            noun = "nodes";
        }
        Ok(Self { count: nodes.len().try_into().unwrap_or(i32::MAX), noun })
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
