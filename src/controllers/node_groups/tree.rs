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
    pool_wait::{PoolWait, nodes_of, paused, suspended},
    rollout::restart,
    state::State,
};
use crate::{
    Settings,
    api::machine_config::MachineConfigPool,
    manifests::{machine_config, security::Policy},
};

impl Group {
    pub(super) async fn reconcile(&self, settings: &Settings, state: &mut State, cx: &Context) -> Result<(), Stop> {
        let fresh = State { memory: std::mem::take(&mut state.memory), ..State::default() };
        let last = std::mem::replace(state, fresh);
        let outcome = self.pass(settings, state, cx).await;
        // What the last pass found says more than half of what this one would have.
        if cx.is_superseded() {
            *state = State { memory: std::mem::take(&mut state.memory), ..last };
        }
        outcome
    }

    async fn pass(&self, settings: &Settings, state: &mut State, cx: &Context) -> Result<(), Stop> {
        state.notices.extend(self.exporter.polling_notice());

        // All pools are checked before any write, so that a group that cannot get its exporters does not reboot.
        cx.phase("MachineConfigPool");
        let mut pools = Vec::with_capacity(self.pools.len());
        for pool in &self.pools {
            pools.push(Box::pin(PoolView::read(self, pool, settings, state, cx)).await?);
        }
        // What a change waits for, while the rest of the pass goes on without it.
        let mut deferred = None;
        let written = write(&mut pools, &mut deferred, state, cx).await;
        if cx.is_preview() {
            return written.and(deferred.map_or(Ok(()), |wait| Err(*wait)));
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
        match (outcome, deferred) {
            (Err(stop), Some(_)) if stop.to_step().is_failed() => Err(stop),
            (_, Some(wait)) => {
                state.progress = None;
                Err(*wait)
            }
            (outcome, None) => outcome,
        }
    }
}

async fn write(
    pools: &mut [PoolView<'_>],
    deferred: &mut Option<Box<Stop>>,
    state: &mut State,
    cx: &Context,
) -> Result<(), Stop> {
    // Before the wait: a node that reboots into new kubelet settings should start its exporter with them.
    cx.phase("ConfigMap");
    for pool in pools.iter_mut() {
        pool.config_hash = Box::pin(exporter_config::keep(pool, state, cx)).await?;
    }

    cx.phase("MachineConfig");
    let mut kept = Vec::with_capacity(pools.len());
    for pool in pools.iter_mut() {
        let config = Box::pin(keep_machine_config(pool, state, cx)).await?;
        if let Kept::Deferred { wait, exists, .. } = &config {
            deferred.get_or_insert_with(|| Box::new(wait.clone()));
            pool.keep_policy(*exists);
        }
        kept.push(config);
    }

    cx.phase("MachineConfigPool");
    let waited = Box::pin(wait_for_pools(pools, kept, state, cx)).await;
    if waited.is_err() {
        // A pause or a wait for a turn may last for weeks, which is too long to go without exporters.
        let is_lasting = deferred.is_some();
        for pool in
            pools.iter().filter(|it| (it.is_paused() || is_lasting) && it.running.is_none() && has_its_policy(it))
        {
            cx.phase("DaemonSet");
            keep_daemon_set(pool, deferred, cx).await?;
        }
        return waited;
    }

    cx.phase("DaemonSet");
    let mut held = Vec::new();
    // Thousands of passes may wait for the server from here on.
    pools.iter_mut().for_each(|pool| pool.machines = None);
    state.applied = true;
    for pool in pools.iter() {
        let outcome = keep_daemon_set(pool, deferred, cx).await;
        state.applied &= matches!(outcome, Ok(Template::Current));
        held.extend((outcome? == Template::Paused).then(|| pool.pool.name.clone()));
    }
    if held.is_empty() { Ok(()) } else { Err(paused(&held)) }
}

async fn wait_for_pools(pools: &[PoolView<'_>], kept: Vec<Kept>, state: &mut State, cx: &Context) -> Result<(), Stop> {
    let mut wait = PoolWait::default();
    for (view, kept) in pools.iter().zip(kept) {
        let name = &view.pool.name;
        let inheritors = match kept {
            Kept::AsWanted { inheritors } | Kept::Deferred { inheritors, .. } if !cx.is_preview() => inheritors,
            Kept::Held => {
                wait.held.push(name.clone());
                continue;
            }
            Kept::AsWanted { .. } | Kept::Deferred { .. } | Kept::NotOurs => continue,
        };
        let config = machine_config::name(name);
        let awaited = if view.policy == Policy::Custom { Awaited::Present(&config) } else { Awaited::Absent(&config) };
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
    view.machines.as_ref().is_some_and(|pool| match view.policy {
        Policy::Custom => {
            runs(pool) && (pool.spec.configuration.lists(&config) || pool.status.updated_machine_count == 0)
        }
        Policy::BuiltIn => !runs(pool),
    })
}

/// What became of a DaemonSet.
#[derive(PartialEq)]
enum Template {
    Current,
    /// Its pods would restart in a paused pool, so nothing was written.
    Paused,
    /// Nothing was written, for what is noted in `deferred`.
    Deferred,
}

async fn keep_daemon_set(
    view: &PoolView<'_>,
    deferred: &mut Option<Box<Stop>>,
    cx: &Context,
) -> Result<Template, Stop> {
    let apply = |set: &mut DaemonSet| view.apply(set);
    let (name, restarts) = (&view.pool.name, &view.group.common.rules.restarts);
    let wait = if view.lacks_policy {
        return Ok(Template::Deferred);
    } else if view.group.is_suspended {
        match view.running.is_none() || Box::pin(would_restart(view, cx)).await? {
            true => Some(suspended(name)),
            false => return Ok(Template::Current),
        }
    } else if (view.is_paused() || !restarts.is_open()) && Box::pin(would_restart(view, cx)).await? {
        if view.is_paused() {
            return Ok(Template::Paused);
        }
        // Pods that ask for an SELinux type which their nodes have lost cannot start, and so cannot wait.
        match view.running.as_ref().is_some_and(|it| it.policy == Policy::Custom && view.policy == Policy::BuiltIn) {
            true => None,
            false => Box::pin(restart::ask(restarts, name, cx)).await?.err(),
        }
    } else {
        None
    };
    if let Some(wait) = wait {
        deferred.get_or_insert(Box::new(wait));
        return Ok(Template::Deferred);
    }
    cx.ensure_admitted(&view.key, &["tolerations", "nodeSelector", "affinity", "args"], apply).await?;
    Ok(Template::Current)
}

async fn would_restart(view: &PoolView<'_>, cx: &Context) -> Result<bool, Error> {
    let apply = |set: &mut DaemonSet| view.apply(set);
    let Some(mut set) = cx.get::<DaemonSet>(&view.key).await? else { return Ok(false) };
    let before = set.spec.as_ref().map(|spec| spec.template.clone());
    apply(&mut set);
    // A difference that admission made is no change of ours.
    Ok(set.spec.map(|spec| spec.template) != before && cx.would_write(&view.key, apply).await?)
}
