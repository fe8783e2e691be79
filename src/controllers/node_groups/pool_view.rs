//! One pool of a group, with all that its DaemonSet is made from.

use std::sync::Arc;

use coppice_actors::Key;
use k8s_openapi::{api::apps::v1::DaemonSet, apimachinery::pkg::apis::meta::v1::LabelSelector};

use super::{
    group::{Group, Pool},
    members::Members,
};
use crate::manifests::{
    daemon_set::{self, ExporterDefaults},
    image_record,
    running::Running,
    security::Policy,
};

pub(super) struct PoolView<'a> {
    pub(super) group: &'a Group,
    pub(super) pool: &'a Pool,
    /// That of its DaemonSet, and of its ConfigMap.
    pub(super) key: Key,
    /// By someone else. Our own pause holds back nothing but the nodes.
    pub(super) is_paused: bool,
    /// What its DaemonSet has, if there is one.
    pub(super) running: Option<Running>,
    pub(super) members: Members,
    pub(super) node_selector: LabelSelector,
}

/// What a pass decides about a pod template.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Template {
    pub(super) policy: Policy,
    /// The hash of the pool's ConfigMap.
    pub(super) config_hash: String,
}

impl PoolView<'_> {
    pub(super) fn running_policy(&self) -> Option<Policy> {
        self.running.as_ref().map(|running| running.policy)
    }

    /// Changes the policy alone. The custom one comes with its placement, since only those nodes are known to have it.
    pub(super) fn apply_policy(&self, policy: Policy, set: &mut DaemonSet) {
        daemon_set::set_policy(set, policy);
        if policy == Policy::Custom {
            let mut whole = set.clone();
            self.apply(&Template { policy, config_hash: String::new() }, &mut whole);
            self.members.left_out.record(&mut set.metadata);
            let pod = set.spec.get_or_insert_default().template.spec.get_or_insert_default();
            pod.affinity = whole.spec.and_then(|spec| spec.template.spec?.affinity);
        }
    }

    /// Makes `set` this pool's DaemonSet.
    pub(super) fn apply(&self, template: &Template, set: &mut DaemonSet) {
        let mut exporter = self.group.exporter.clone();
        exporter.policy = template.policy;
        let kept = self.running.as_ref().and_then(|running| running.tls.as_ref());
        if let Some(tls) = kept.filter(|_| !self.group.common.has_tls_profile) {
            exporter.defaults = Arc::new(ExporterDefaults { tls: tls.clone(), ..(*exporter.defaults).clone() });
        }
        exporter.apply(set, &self.pool.name, &self.node_selector, &template.config_hash);
        self.members.left_out.apply(set);
        image_record::write(&mut set.metadata, &self.group.common.base_image);
    }
}
