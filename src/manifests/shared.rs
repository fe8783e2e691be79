//! The objects that all exporters rely on.

use k8s_openapi::api::core::v1::ServiceAccount;

use super::{
    EXPORTER_ACCOUNT, EXPORTER_LABEL,
    access::{self, Grant},
    image_record::{self, Interfaces},
    manifest::{AnyManifest, Manifest},
    network,
    security::Policy,
};
use crate::{Platform, api::status::ExporterImage, platform::api_server::ApiPorts};

/// In the order that they are written.
pub(crate) fn all<'a>(
    namespace: &'a str,
    platform: Platform,
    ports: &'a ApiPorts,
    images: Option<(&'a ExporterImage, &'a Interfaces)>,
) -> Vec<AnyManifest<'a>> {
    let (name, local) = (EXPORTER_ACCOUNT, (namespace, EXPORTER_ACCOUNT));
    let grant = Grant { role: name, namespace, account: name };
    let record = move |account: &mut ServiceAccount| {
        if let Some((base, interfaces)) = images {
            image_record::write(&mut account.metadata, base);
            image_record::write_interfaces(&mut account.metadata, interfaces);
        }
    };
    let mut all = vec![
        Manifest::new(local, record).into(),
        Manifest::new(local, access::exporter_role).into(),
        Manifest::new(local, move |binding| grant.role_binding(binding)).into(),
        Manifest::new(name, access::exporter_cluster_role).into(),
        Manifest::new(name, move |binding| grant.cluster_role_binding(binding)).into(),
    ];
    for (name, traffic) in network::exporter_policies(platform, ports) {
        all.push(Manifest::new((namespace, name), move |it| network::policy(it, EXPORTER_LABEL, traffic)).into());
    }
    for policy in [Policy::Custom, Policy::BuiltIn].into_iter().filter(|_| platform.has_openshift_apis()) {
        all.push(Manifest::new(policy.constraints_name(), move |scc| policy.constraints(scc, namespace)).into());
    }
    let service = (namespace, network::METRICS_SERVICE);
    all.push(Manifest::new(service, move |service| network::metrics_service(service, platform)).into());
    all
}
