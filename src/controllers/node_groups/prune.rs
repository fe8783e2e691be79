//! Deletes the objects of pools that no node group has any more.

use std::{collections::BTreeSet, sync::Arc};

use coppice_actors::{Context, Key, Stop};
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::ConfigMap};

use super::{Tree, state::REBOOT};
use crate::{
    Platform, Settings,
    api::machine_config::{MachineConfig, MachineConfigPool},
    manifests::{exporter_name, machine_config},
};

pub(super) async fn prune(settings: &Settings, trees: &[Arc<Tree>], cx: &Context) -> Result<(), Stop> {
    // Any object might be an unresolved group's: a typing error in a pool's name must not reboot that pool.
    if trees.iter().any(|tree| matches!(**tree, Tree::Invalid { pools: None, .. })) {
        return Ok(());
    }
    let (namespace, has_pools) = (Some(settings.namespace.as_str()), settings.platform == Platform::OpenShift);
    let pools: Vec<_> = trees.iter().flat_map(|tree| tree.pools()).collect();
    let names = |name: fn(&str) -> String| pools.iter().map(|pool| name(pool)).collect::<Vec<_>>();

    if has_pools {
        // A pool may be out of its group only by its cached labels. If so, reading it replaces the plan and this pass.
        let sets = cx.strays::<DaemonSet>(namespace, names(exporter_name)).await?;
        let configs = cx.strays::<MachineConfig>(None, names(machine_config::name)).await?;
        let leaving: BTreeSet<_> =
            pools_of(&sets, exporter_name).chain(pools_of(&configs, machine_config::name)).collect();
        for pool in leaving {
            match cx.get_live::<MachineConfigPool>(pool).await {
                Ok(_) | Err(coppice_actors::Error::Undecodable { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
    // The exporters go first, so that none is left running without its policy.
    cx.prune::<DaemonSet>(namespace, names(exporter_name)).await?;
    if has_pools {
        for deleted in cx.prune::<MachineConfig>(None, names(machine_config::name)).await? {
            cx.event(REBOOT, &format!("deleted MachineConfig {deleted}, so its pool will reboot")).await;
        }
    }
    cx.prune::<ConfigMap>(namespace, names(exporter_name)).await?;
    Ok(())
}

/// The pools that `objects` are named after.
fn pools_of(objects: &[Key], name: fn(&str) -> String) -> impl Iterator<Item = &str> {
    let prefix = name("");
    objects.iter().filter_map(move |object| object.name().strip_prefix(&prefix))
}
