//! The scheduler's objects.

pub(crate) mod access;
pub(crate) mod config;
pub(crate) mod deployment;
pub(crate) mod names;

use k8s_openapi::api::core::v1::{ConfigMap, ServiceAccount};

use self::{
    access::{CLUSTER_ROLE, ROLE},
    config::{CONFIG_MAP, Profile},
    deployment::Pods,
    names::{NAME, POD_LABEL},
};
use super::{
    access::Grant,
    manifest::{AnyManifest, Manifest},
    network::{self, Traffic},
};
use crate::{Settings, go_compat::hash, platform::api_server::ApiPorts};

/// In the order that they are written.
pub(crate) fn all<'a>(
    settings: &'a Settings,
    profile: &Profile,
    pods: &'a Pods,
    replicas: i32,
    ports: &'a ApiPorts,
) -> Vec<AnyManifest<'a>> {
    let (namespace, platform) = (settings.namespace.as_str(), settings.platform);
    let grant = move |role| Grant { role, namespace, account: NAME };
    let data = Some([("config.yaml".to_owned(), profile.file(namespace, replicas))].into());
    let wanted = ConfigMap { data, ..ConfigMap::default() };
    let config_hash = hash::of(&wanted);
    let fill = move |config: &mut ConfigMap| (config.data, config.binary_data) = (wanted.data.clone(), None);
    let policy = |name, traffic| Manifest::new((namespace, name), move |it| network::policy(it, POD_LABEL, traffic));
    vec![
        Manifest::new((namespace, NAME), |it: &mut ServiceAccount| pods.record_inherited_image(&mut it.metadata))
            .into(),
        Manifest::new((namespace, CONFIG_MAP), fill).into(),
        Manifest::new(CLUSTER_ROLE, access::cluster_role).into(),
        Manifest::new(CLUSTER_ROLE, move |binding| grant(CLUSTER_ROLE).cluster_role_binding(binding)).into(),
        Manifest::new((namespace, ROLE), access::role).into(),
        Manifest::new((namespace, ROLE), move |binding| grant(ROLE).role_binding(binding)).into(),
        // What is allowed comes before what is denied, and both before the pods, so that none is ever cut off or open.
        policy("scheduler-egress-to-api-server", Traffic::ToApiServer(platform, ports)).into(),
        policy("scheduler-default-deny-all", Traffic::DenyAll).into(),
        Manifest::new((namespace, NAME), move |it| pods.apply(it, settings, replicas, &config_hash)).into(),
    ]
}
