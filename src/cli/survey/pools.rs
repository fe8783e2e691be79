//! Finds the nodes that the node groups are meant to cover.

use std::collections::{BTreeSet, HashMap};

use k8s_openapi::api::apps::v1::DaemonSet;
use kube::{
    Client, ResourceExt,
    api::ListParams,
    core::{Expression, Selector, SelectorExt},
};

use super::request::{ReadError, list};
use crate::{
    api::{machine_config::MachineConfigPool, operator::NUMAResourcesOperator},
    manifests::exporter_name,
    platform::selector,
};

/// The node groups' pools. Of two that match a node, the earlier gets it: `master`, then a custom one, then `worker`.
pub(super) async fn selectors(
    client: &Client,
    root: Option<&NUMAResourcesOperator>,
    sets: &Result<Vec<DaemonSet>, ReadError>,
) -> Result<Vec<(String, Selector)>, ReadError> {
    let Some(groups) = root.map(|root| &root.spec.node_groups) else { return Ok(Vec::new()) };
    let named: BTreeSet<_> = groups.iter().filter_map(|group| group.pool_name.as_ref()).collect();
    let by_label = groups.iter().filter_map(|group| selector::parse(group.machine_config_pool_selector.as_ref()?).ok());
    let by_label: Vec<_> = by_label.collect();
    let of_pool = |pool: &MachineConfigPool| {
        let selected = named.contains(&pool.name_any()) || by_label.iter().any(|it| it.matches(pool.labels()));
        Some((pool.name_any(), selector::parse(pool.spec.node_selector.as_ref().filter(|_| selected)?).ok()?))
    };
    let listed = list::<MachineConfigPool>(client, None, ListParams::default()).await;
    let mut pools: Vec<_> = listed.iter().flatten().filter_map(of_pool).collect();
    if pools.is_empty() {
        // Elsewhere than on OpenShift a pool is a node label, which only the operator's flags and its DaemonSets tell.
        let by_set: HashMap<_, _> = named.iter().map(|pool| (exporter_name(pool), *pool)).collect();
        let of_set = |set: &DaemonSet| {
            let labels = set.spec.as_ref()?.template.spec.as_ref()?.node_selector.clone()?;
            let selector = labels.into_iter().map(|(key, value)| Expression::Equal(key, value)).collect();
            Some(((*by_set.get(&set.name_any())?).clone(), selector))
        };
        pools = sets.iter().flatten().filter_map(of_set).collect();
    }
    if pools.is_empty()
        && listed?.is_empty()
        && let Err(ReadError::Refused(purpose, message)) = sets
    {
        return Err(ReadError::Refused(purpose.clone(), message.clone()));
    }
    pools.retain(|(_, selector)| !selector.selects_all());
    pools.sort_by_key(|(name, _)| (name != "master", name == "worker"));
    Ok(pools)
}
