//! One pass over one node group: its ConfigMaps, its MachineConfigs, the wait for its pools, and its DaemonSets.

use coppice_actors::{Context, Error, Stop};
use k8s_openapi::api::apps::v1::DaemonSet;
use kube::ResourceExt;

use super::{
    exporter_config,
    exporters::Exporters,
    group::Group,
    machine_pool::{Kept, keep_machine_config},
    pool_standing::Awaited,
    pool_view::PoolView,
    pool_wait::{PoolWait, nodes_of, paused},
    state::State,
};
use crate::{Settings, api::machine_config::MachineConfigPool, manifests::machine_config};

impl Group {
    pub(super) async fn reconcile(&self, settings: &Settings, state: &mut State, cx: &Context) -> Result<(), Stop> {
        *state = State { memory: std::mem::take(&mut state.memory), ..State::default() };

        // All pools are checked before any write, so that a group that cannot get its exporters does not reboot.
        cx.phase("MachineConfigPool");
        let mut pools = Vec::with_capacity(self.pools.len());
        for pool in &self.pools {
            pools.push(Box::pin(PoolView::read(self, pool, settings, state, cx)).await?);
        }
        let written = write(&mut pools, settings, state, cx).await;
        if cx.is_preview() {
            return written;
        }

        // The nodes are counted however far the group has come.
        let exporters = Box::pin(Exporters::read(&pools, cx)).await?;
        state.nodes = exporters.nodes();
        let outcome = match written {
            Ok(()) => exporters.wait(state, cx),
            Err(stop) => {
                state.memory.deadlines.clear();
                Err(stop)
            }
        };
        state.memory.has_run = true;
        outcome
    }
}

async fn write(pools: &mut [PoolView<'_>], settings: &Settings, state: &mut State, cx: &Context) -> Result<(), Stop> {
    // Before the wait: a node that reboots into new kubelet settings should start its exporter with them.
    cx.phase("ConfigMap");
    for pool in pools.iter_mut() {
        pool.config_hash = Box::pin(exporter_config::keep(pool, settings.platform, state, cx)).await?;
    }

    cx.phase("MachineConfig");
    let mut kept = Vec::with_capacity(pools.len());
    for pool in pools.iter() {
        kept.push(Box::pin(keep_machine_config(pool, state, cx)).await?);
    }

    cx.phase("MachineConfigPool");
    let waited = Box::pin(wait_for_pools(pools, kept, state, cx)).await;
    if waited.is_err() {
        // A pause may last for weeks, which is too long to go without exporters.
        for pool in pools.iter().filter(|pool| pool.is_paused() && pool.running.is_none() && has_its_policy(pool)) {
            cx.phase("DaemonSet");
            keep_daemon_set(pool, cx).await?;
        }
        return waited;
    }

    cx.phase("DaemonSet");
    let mut held = Vec::new();
    // Thousands of passes may wait for the server from here on.
    pools.iter_mut().for_each(|pool| pool.machines = None);
    for pool in pools.iter() {
        if !keep_daemon_set(pool, cx).await? {
            held.push(pool.pool.name.clone());
        }
    }
    state.applied = held.is_empty();
    if held.is_empty() { Ok(()) } else { Err(paused(&held)) }
}

async fn wait_for_pools(pools: &[PoolView<'_>], kept: Vec<Kept>, state: &mut State, cx: &Context) -> Result<(), Stop> {
    let mut wait = PoolWait::default();
    for (view, kept) in pools.iter().zip(kept) {
        let name = &view.pool.name;
        let inheritors = match kept {
            Kept::AsWanted { inheritors } if !cx.is_preview() => inheritors,
            Kept::Held => {
                wait.held.push(name.clone());
                continue;
            }
            Kept::AsWanted { .. } | Kept::NotOurs => continue,
        };
        let config = machine_config::name(name);
        let awaited = if view.policy_version.is_some() { Awaited::Present(&config) } else { Awaited::Absent(&config) };
        let changing = &mut state.memory.changing;
        wait.add(name, view.members.nodes.as_deref().unwrap_or_default(), awaited, changing, cx).await?;
        for other in inheritors {
            wait.add(&other.name_any(), &nodes_of(&other, cx).await, awaited, changing, cx).await?;
        }
    }
    state.progress = wait.is_rolling().then_some(wait.nodes);
    state.paused.extend(wait.held.iter().cloned());
    wait.outcome()
}

/// Whether the nodes have the SELinux type that this pool's DaemonSet would ask for.
fn has_its_policy(view: &PoolView<'_>) -> bool {
    let config = machine_config::name(&view.pool.name);
    let runs = |pool: &MachineConfigPool| pool.status.configuration.lists(&config);
    view.machines.as_ref().is_some_and(|pool| match view.policy_version {
        Some(_) => runs(pool) && (pool.spec.configuration.lists(&config) || pool.status.updated_machine_count == 0),
        None => !runs(pool),
    })
}

/// Returns false if the pool is paused and its pods would restart, in which case nothing is written.
async fn keep_daemon_set(view: &PoolView<'_>, cx: &Context) -> Result<bool, Error> {
    if view.is_paused() && Box::pin(would_restart(view, cx)).await? {
        return Ok(false);
    }
    let apply = |set: &mut DaemonSet| view.apply(set);
    cx.ensure_admitted(&view.key, &["tolerations", "nodeSelector", "affinity", "args"], apply).await?;
    Ok(true)
}

async fn would_restart(view: &PoolView<'_>, cx: &Context) -> Result<bool, Error> {
    let apply = |set: &mut DaemonSet| view.apply(set);
    let Some(mut set) = cx.get::<DaemonSet>(&view.key).await? else { return Ok(false) };
    let before = set.spec.as_ref().map(|spec| spec.template.clone());
    apply(&mut set);
    // A difference that admission made is no change of ours.
    Ok(set.spec.map(|spec| spec.template) != before && cx.would_write(&view.key, apply).await?)
}
