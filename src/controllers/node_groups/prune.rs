//! Deletes the objects of pools that no node group has any more, and waits for the reboots that this causes.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use coppice_actors::{Context, Error, Key, Stop};
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::ConfigMap};
use kube::ResourceExt;

use super::{
    Tree, exporter_config,
    pool_standing::{Awaited, PoolState, Standing},
    pool_wait::{PoolWait, nodes_of},
    reboot_event,
};
use crate::{
    Platform, Settings,
    api::machine_config::{MachineConfig, MachineConfigPool},
    manifests::{EXPORTER_PREFIX, config_map, exporter_name, machine_config},
    platform::{pools, reboots::Edit, rendered::POLICY_CONFIG_PREFIX},
};

pub(super) async fn prune(settings: &Settings, trees: &[Arc<Tree>], cx: &Context) -> Result<(), Stop> {
    // Any object might be an unresolved group's: a typing error in a pool's name must not reboot that pool.
    if trees.iter().any(|tree| matches!(**tree, Tree::Invalid { pools: None, .. })) {
        return Ok(());
    }
    let (namespace, has_pools) = (Some(settings.namespace.as_str()), settings.platform == Platform::OpenShift);
    let kept: BTreeSet<_> = trees.iter().flat_map(|tree| tree.pools()).map(str::to_owned).collect();
    let names = |name: fn(&str) -> String| kept.iter().map(|pool| name(pool)).collect::<Vec<_>>();

    let sets = cx.strays::<DaemonSet>(namespace, names(exporter_name)).await?;
    let mut configs = Vec::new();
    if has_pools {
        // A pool may be out of its group only by its cached labels. If so, reading it replaces the plan and this pass.
        configs = cx.strays::<MachineConfig>(None, names(machine_config::name)).await?;
        let leaving: BTreeSet<_> =
            pools_of(&sets, EXPORTER_PREFIX).chain(pools_of(&configs, POLICY_CONFIG_PREFIX)).collect();
        for pool in leaving {
            match cx.get_live::<MachineConfigPool>(pool).await {
                Ok(_) | Err(Error::Undecodable { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
    // The exporters go first, so that none is left running without its policy.
    if !sets.is_empty() {
        cx.prune::<DaemonSet>(namespace, names(exporter_name)).await?;
    }
    if !configs.is_empty() {
        let mut before = HashMap::new();
        for key in configs {
            before.extend(cx.get::<MachineConfig>(&key).await.ok().flatten().map(|config| (key, config)));
        }
        for deleted in cx.prune::<MachineConfig>(None, names(machine_config::name)).await? {
            reboot_event::record(Edit { before: before.remove(&deleted), after: None }, cx).await;
        }
    }
    cx.prune::<ConfigMap>(namespace, names(exporter_name)).await?;
    if has_pools {
        prune_inherited_files(namespace, &kept, cx).await?;
    }
    if has_pools && !cx.is_preview() { wait_for_reboots(&kept, cx).await } else { Ok(()) }
}

/// The Go operator leaves a removed group's ConfigMap with its KubeletConfig.
async fn prune_inherited_files(namespace: Option<&str>, kept: &BTreeSet<String>, cx: &Context) -> Result<(), Error> {
    for key in cx.keys::<ConfigMap>(namespace, &config_map::generated()).await? {
        let is_stray = key.name().strip_prefix(EXPORTER_PREFIX).is_some_and(|pool| !kept.contains(pool));
        if is_stray && cx.get(&key).await?.is_some_and(|config| config_map::is_inherited(&config)) {
            exporter_config::delete(&key, true, cx).await?;
        }
    }
    Ok(())
}

/// The pools that `objects` are named after.
fn pools_of<'a>(objects: &'a [Key], prefix: &'a str) -> impl Iterator<Item = &'a str> {
    objects.iter().filter_map(move |object| object.name().strip_prefix(prefix))
}

/// The pools and their nodes tell which still have a deleted MachineConfig of ours, so a restart forgets none.
async fn wait_for_reboots(kept: &BTreeSet<String>, cx: &Context) -> Result<(), Stop> {
    let mut wait = PoolWait::default();
    for pool in pools::with_policy_beyond(kept, cx).await? {
        let (name, nodes) = (pool.name_any(), nodes_of(&pool, cx).await);
        let mut owners = pools::listed_policies(&pool);
        owners.insert(&name);
        for owner in owners.into_iter().filter(|owner| !kept.contains(*owner)) {
            let config = machine_config::name(owner);
            // One that pruning spared is somebody else's.
            if cx.get::<MachineConfig>(&config).await?.is_some_and(|it| it.metadata.deletion_timestamp.is_none()) {
                continue;
            }
            let state = PoolState::new(&pool, &nodes);
            let standing = state.standing(Awaited::Absent(&config), false, cx).await?;
            if matches!(standing, Standing::Unrendered | Standing::Arriving) {
                wait.note(&state, standing, " to drop the SELinux policy of a removed node group", cx).await;
                break;
            }
        }
    }
    wait.outcome()
}
