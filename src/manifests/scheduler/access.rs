//! What the scheduler may do. The operator must hold all of it in order to grant it.

use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, Role};

use super::names::{LEASE, NAME};
use crate::manifests::{access::rule, strings};

/// The name of the ClusterRole and of its binding.
pub(crate) const CLUSTER_ROLE: &str = "topology-aware-scheduler";
/// The name of the Role and of its binding.
pub(crate) const ROLE: &str = "topology-aware-scheduler-leader-elect";

const COORDINATION: &str = "coordination.k8s.io";
const READ: &[&str] = &["get", "list", "watch"];

fn on_lease(rule: PolicyRule) -> PolicyRule {
    PolicyRule { resource_names: Some(strings([LEASE])), ..rule }
}

/// A rule with a name can never match a create, so there is none here. The ClusterRole lets it create its Lease.
pub(crate) fn role(role: &mut Role) {
    let rules = [rule(COORDINATION, &["leases"], &["get", "update"]), rule("", &["endpoints"], &["get", "update"])];
    role.rules = Some(rules.map(on_lease).into());
}

pub(crate) fn cluster_role(role: &mut ClusterRole) {
    let core =
        ["namespaces", "nodes", "persistentvolumeclaims", "persistentvolumes", "replicationcontrollers", "services"];
    let storage = ["csidrivers", "csinodes", "csistoragecapacities", "storageclasses", "volumeattachments"];
    let everything = ["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"];
    role.aggregation_rule = None;
    role.rules = Some(vec![
        rule("", &core, READ),
        rule("", &["pods"], &["delete", "get", "list", "watch"]),
        rule("", &["pods/status"], &["patch", "update"]),
        rule("", &["bindings", "pods/binding"], &["create"]),
        rule("", &["events"], &["create", "patch", "update"]),
        rule("events.k8s.io", &["events"], &["create", "patch", "update"]),
        rule("apps", &["replicasets", "statefulsets"], READ),
        rule("extensions", &["replicasets"], READ),
        rule("policy", &["poddisruptionbudgets"], READ),
        rule("storage.k8s.io", &storage, READ),
        rule("resource.k8s.io", &["deviceclasses", "resourceclaims", "resourceslices"], READ),
        rule("topology.node.k8s.io", &["noderesourcetopologies"], READ),
        rule("authentication.k8s.io", &["tokenreviews"], &["create"]),
        rule("authorization.k8s.io", &["subjectaccessreviews"], &["create"]),
        rule(COORDINATION, &["leases"], &["create"]),
        on_lease(rule(COORDINATION, &["leases"], &["get", "list", "update", "watch"])),
        rule(COORDINATION, &["leasecandidates"], &everything),
    ]);
}

/// Whether a binding is for our scheduler's ServiceAccount. Another scheduler's may well have the same name.
pub(crate) fn binds_scheduler(binding: &ClusterRoleBinding, namespace: &str) -> bool {
    let mut subjects = binding.subjects.iter().flatten();
    subjects.any(|subject| subject.name == NAME && subject.namespace.as_deref() == Some(namespace))
}
