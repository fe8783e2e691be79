//! A valid node group, as the plan hands it to its actor.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{kubelet::Selected, rollout::rules::Rules};
use crate::{
    api::{operator::PodExclude, status::ExporterImage},
    manifests::daemon_set::Exporter,
    platform::release::Release,
};

#[derive(Debug, PartialEq)]
pub(crate) struct Group {
    pub(super) pools: Vec<Pool>,
    /// Its SELinux policy, and its TLS profile if the cluster has none, are settled for each pool.
    pub(super) exporter: Exporter,
    /// It wants the custom SELinux policy on any release.
    pub(super) asks_for_policy: bool,
    pub(super) common: Arc<Common>,
    pub(super) is_suspended: bool,
    /// A fault that is tolerated: the group is deployed, and the resource is Degraded where it would be Available.
    pub(super) objection: Option<String>,
}

/// What is the same for all groups.
#[derive(Debug, PartialEq)]
pub(super) struct Common {
    /// That of the control plane.
    pub(super) release: &'static Release,
    pub(super) base_image: ExporterImage,
    pub(super) excludes: Vec<PodExclude>,
    pub(super) has_tls_profile: bool,
    pub(super) rules: Arc<Rules>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Pool {
    pub(super) name: String,
    pub(super) kubelet: Selected,
    /// The pools of other groups that would win a node from this one.
    pub(super) outranked_by: BTreeSet<String>,
    /// Under a budget of reboots, whether the groups that it may share a policy with ask for that. For `worker` those are
    /// all others, and for any other pool it is `worker`.
    pub(super) relatives: BTreeMap<String, bool>,
}
