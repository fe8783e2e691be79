//! The objects that all exporters rely on.

use k8s_openapi::api::core::v1::ServiceAccount;

use super::{
    EXPORTER_ACCOUNT, EXPORTER_LABEL,
    access::{self, Grant},
    manifest::{AnyManifest, Manifest},
    network,
    security::Policy,
};
use crate::Platform;

/// In the order that they are written.
pub(crate) fn all(namespace: &str, platform: Platform) -> Vec<AnyManifest<'_>> {
    let (name, local) = (EXPORTER_ACCOUNT, (namespace, EXPORTER_ACCOUNT));
    let grant = Grant { role: name, namespace, account: name };
    let mut all = vec![
        Manifest::new(local, |_: &mut ServiceAccount| ()).into(),
        Manifest::new(local, access::exporter_role).into(),
        Manifest::new(local, move |binding| grant.role_binding(binding)).into(),
        Manifest::new(name, access::exporter_cluster_role).into(),
        Manifest::new(name, move |binding| grant.cluster_role_binding(binding)).into(),
    ];
    for (name, traffic) in network::exporter_policies(platform) {
        all.push(Manifest::new((namespace, name), move |it| network::policy(it, EXPORTER_LABEL, traffic)).into());
    }
    for policy in [Policy::Custom, Policy::BuiltIn].into_iter().filter(|_| platform.has_openshift_apis()) {
        all.push(Manifest::new(policy.constraints_name(), move |scc| policy.constraints(scc, namespace)).into());
    }
    let service = (namespace, network::METRICS_SERVICE);
    all.push(Manifest::new(service, move |service| network::metrics_service(service, platform)).into());
    all
}
