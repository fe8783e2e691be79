//! Roles and their bindings. A rule or a subject that someone adds would widen them, so those lists are owned whole.

use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject};

use super::strings;

pub(crate) fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> PolicyRule {
    PolicyRule {
        api_groups: Some(strings([group])),
        resources: Some(strings(resources.iter().copied())),
        verbs: strings(verbs.iter().copied()),
        ..PolicyRule::default()
    }
}

pub(crate) fn exporter_role(role: &mut Role) {
    role.rules = Some(vec![rule("", &["pods"], &["get"]), rule("", &["pods/status"], &["update"])]);
}

pub(crate) fn exporter_cluster_role(role: &mut ClusterRole) {
    role.aggregation_rule = None;
    role.rules = Some(vec![
        rule("topology.node.k8s.io", &["noderesourcetopologies"], &["create", "update", "get", "list", "patch"]),
        rule("", &["nodes"], &["watch", "list"]),
    ]);
}

/// Grants the role named `role` to a ServiceAccount.
#[derive(Clone, Copy)]
pub(crate) struct Grant<'a> {
    pub(crate) role: &'a str,
    pub(crate) namespace: &'a str,
    pub(crate) account: &'a str,
}

impl Grant<'_> {
    pub(crate) fn role_binding(self, binding: &mut RoleBinding) {
        (binding.role_ref, binding.subjects) = self.of("Role");
    }

    pub(crate) fn cluster_role_binding(self, binding: &mut ClusterRoleBinding) {
        (binding.role_ref, binding.subjects) = self.of("ClusterRole");
    }

    fn of(self, kind: &str) -> (RoleRef, Option<Vec<Subject>>) {
        let (name, namespace) = (self.account.into(), Some(self.namespace.into()));
        #[allow(clippy::useless_conversion, reason = "the field is optional in later versions of the Kubernetes API")]
        let role = RoleRef {
            api_group: "rbac.authorization.k8s.io".to_owned().into(),
            kind: kind.into(),
            name: self.role.into(),
        };
        (role, Some(vec![Subject { kind: "ServiceAccount".into(), name, namespace, api_group: None }]))
    }
}
