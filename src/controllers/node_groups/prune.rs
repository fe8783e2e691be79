//! Deletes the objects of pools that no node group has any more, and waits for the reboots that this causes.

use std::{collections::BTreeSet, sync::Arc};

use coppice_actors::{Context, Error, Key, Stop};
use indexmap::IndexMap;
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::ConfigMap};
use kube::ResourceExt;

use super::{
    Tree, exporter_config,
    pool_standing::{Awaited, PoolState, Standing},
    pool_wait::{PoolWait, nodes_of, paused},
    reboot_event,
    rollout::{busy, reboot, restart, rules::Rules},
};
use crate::{
    Platform, Settings,
    api::machine_config::{MachineConfig, MachineConfigPool},
    manifests::{EXPORTER_PREFIX, config_map, exporter_name, machine_config},
    platform::{pools, reboots::Edit, rendered::POLICY_CONFIG_PREFIX},
};

pub(super) async fn prune(settings: &Settings, trees: &[Arc<Tree>], cx: &Context) -> Result<(), Stop> {
    let kept: BTreeSet<_> = trees.iter().flat_map(|tree| tree.pools()).map(str::to_owned).collect();
    let rules =
        trees.iter().find_map(|tree| if let Tree::Shared(shared) = &**tree { Some(&shared.rules) } else { None });
    let rules = rules.cloned().unwrap_or_default();
    // Any object might be an unresolved group's: a typing error in a pool's name must not reboot that pool.
    let outcome = match trees.iter().any(|tree| matches!(**tree, Tree::Invalid { pools: None, .. })) {
        true => Ok(()),
        false => delete_strays(settings, &kept, &rules, cx).await,
    };
    if !rules.reboots.is_open() && settings.platform == Platform::OpenShift && !cx.is_preview() {
        Box::pin(busy::report_removed(&kept, cx)).await?;
    }
    restart::report_removed(cx);
    // A preview has no status to tell of a fault.
    outcome.and(rules.fault().filter(|_| cx.is_preview()).cloned().map_or(Ok(()), Err))
}

async fn delete_strays(settings: &Settings, kept: &BTreeSet<String>, rules: &Rules, cx: &Context) -> Result<(), Stop> {
    let (namespace, has_pools) = (Some(settings.namespace.as_str()), settings.platform == Platform::OpenShift);
    let names = |name: fn(&str) -> String| kept.iter().map(|pool| name(pool)).collect::<Vec<_>>();

    let sets = cx.strays::<DaemonSet>(namespace, names(exporter_name)).await?;
    let (mut configs, takes_turns) = (Vec::new(), rules.while_paused.is_some() || !rules.reboots.is_open());
    if has_pools {
        // A pool may be out of its group only by its cached labels. If so, reading it replaces the plan and this pass.
        configs = cx.strays::<MachineConfig>(None, names(machine_config::name)).await?;
        // One that waits for its turn is read when that has come.
        let at_once = if takes_turns { &[] } else { &configs[..] };
        let leaving: BTreeSet<_> =
            pools_of(&sets, EXPORTER_PREFIX).chain(pools_of(at_once, POLICY_CONFIG_PREFIX)).collect();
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
    let mut deferred = None;
    if takes_turns {
        for key in configs {
            deferred = deferred.or(Box::pin(delete_in_turn(&key, rules, cx)).await?);
        }
    } else if !configs.is_empty() {
        let mut before = IndexMap::new();
        for key in configs {
            before.extend(cx.get::<MachineConfig>(&key).await.ok().flatten().map(|config| (key, config)));
        }
        for deleted in cx.prune::<MachineConfig>(None, names(machine_config::name)).await? {
            reboot_event::record(Edit { before: before.swap_remove(&deleted), after: None }, cx).await;
        }
    }
    cx.prune::<ConfigMap>(namespace, names(exporter_name)).await?;
    if has_pools {
        prune_inherited_files(namespace, kept, cx).await?;
    }
    match (if has_pools && !cx.is_preview() { wait_for_reboots(kept, cx).await } else { Ok(()) }, deferred) {
        (Err(stop), _) if stop.to_step().is_failed() => Err(stop),
        (waited, deferred) => deferred.map_or(waited, Err),
    }
}

/// Deletes a removed group's MachineConfig under `spec.rollout`, or returns what that waits for.
async fn delete_in_turn(key: &Key, rules: &Rules, cx: &Context) -> Result<Option<Stop>, Stop> {
    let pool = key.name().strip_prefix(POLICY_CONFIG_PREFIX).unwrap_or(key.name());
    let Some(config) = cx.get::<MachineConfig>(key).await? else { return Ok(None) };
    if !rules.stages() && cx.get::<MachineConfigPool>(pool).await?.is_some_and(|pool| pool.spec.paused) {
        return Ok(Some(paused(&[pool.to_owned()])));
    }
    let edit = Edit { before: Some(config), after: None };
    let permission = match reboot::ask(&rules.reboots, pool, &edit, cx).await? {
        Ok(permission) => permission,
        Err(wait) => return Ok(Some(wait)),
    };
    // A pool may be out of its group only by its cached labels, or paused unknown to the cache.
    if cx.get_live::<MachineConfigPool>(pool).await?.is_some_and(|pool| pool.spec.paused) && !rules.stages() {
        return Ok(Some(paused(&[pool.to_owned()])));
    }
    cx.confirm().await?;
    match permission.confirm(cx).await {
        Err(wait) if !wait.to_step().is_failed() => return Ok(Some(wait)),
        confirmed => confirmed?,
    }
    if cx.delete::<MachineConfig>(key).await? {
        permission.used(cx).await?;
        reboot_event::record(edit, cx).await;
    }
    Ok(None)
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
