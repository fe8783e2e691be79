//! The objects that all exporters rely on.

use coppice_actors::Error;
use k8s_openapi::api::core::v1::ServiceAccount;

use super::{
    EXPORTER_ACCOUNT, EXPORTER_LABEL,
    access::{self, Grant},
    keeper::Keeper,
    network,
    security::Policy,
};
use crate::Platform;

pub(crate) async fn keep_all(keeper: &impl Keeper, namespace: &str, platform: Platform) -> Result<(), Error> {
    let (name, local) = (EXPORTER_ACCOUNT, (namespace, EXPORTER_ACCOUNT));
    let grant = Grant { role: name, namespace, account: name };
    keeper.keep(local, |_: &mut ServiceAccount| ()).await?;
    keeper.keep(local, access::exporter_role).await?;
    keeper.keep(local, |binding| grant.role_binding(binding)).await?;
    keeper.keep(name, access::exporter_cluster_role).await?;
    keeper.keep(name, |binding| grant.cluster_role_binding(binding)).await?;
    for (name, traffic) in network::exporter_policies(platform) {
        keeper.keep((namespace, name), |policy| network::policy(policy, EXPORTER_LABEL, traffic)).await?;
    }
    if platform.has_openshift_apis() {
        for policy in [Policy::Custom, Policy::BuiltIn] {
            keeper.keep(policy.constraints_name(), |scc| policy.constraints(scc, namespace)).await?;
        }
    }
    keeper.keep((namespace, network::METRICS_SERVICE), |service| network::metrics_service(service, platform)).await?;
    Ok(())
}
