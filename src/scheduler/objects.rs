//! The scheduler's objects, in the order that they are written.

use coppice_actors::Error;
use k8s_openapi::api::core::v1::{ConfigMap, ServiceAccount};

use super::{
    NAME, POD_LABEL,
    access::{self, CLUSTER_ROLE, ROLE},
    config::{CONFIG_MAP, Profile},
    deployment::Pods,
};
use crate::{
    Settings,
    go::hash,
    render::{
        access::Grant,
        keeper::Keeper,
        network::{self, Traffic},
    },
};

pub(super) async fn keep_all(
    keeper: &impl Keeper,
    settings: &Settings,
    profile: &Profile,
    pods: &Pods,
    replicas: i32,
) -> Result<(), Error> {
    let (namespace, platform) = (settings.namespace.as_str(), settings.platform);
    let grant = |role| Grant { role, namespace, account: NAME };
    let data = Some([("config.yaml".to_owned(), profile.file(namespace, replicas))].into());
    let wanted = ConfigMap { data, ..ConfigMap::default() };
    let config_hash = hash::of(&wanted);

    keeper.keep((namespace, NAME), |_: &mut ServiceAccount| ()).await?;
    let fill = |config: &mut ConfigMap| (config.data, config.binary_data) = (wanted.data.clone(), None);
    keeper.keep((namespace, CONFIG_MAP), fill).await?;
    keeper.keep(CLUSTER_ROLE, access::cluster_role).await?;
    keeper.keep(CLUSTER_ROLE, |binding| grant(CLUSTER_ROLE).cluster_role_binding(binding)).await?;
    keeper.keep((namespace, ROLE), access::role).await?;
    keeper.keep((namespace, ROLE), |binding| grant(ROLE).role_binding(binding)).await?;
    // What is allowed comes before what is denied, and both before the pods, so that none is ever cut off or open.
    let policies = [
        ("scheduler-egress-to-api-server", Traffic::ToApiServer(platform)),
        ("scheduler-default-deny-all", Traffic::DenyAll),
    ];
    for (name, traffic) in policies {
        keeper.keep((namespace, name), |policy| network::policy(policy, POD_LABEL, traffic)).await?;
    }
    keeper.keep((namespace, NAME), |deployment| pods.apply(deployment, platform, replicas, &config_hash)).await
}
