//! The part of a pass that only OpenShift has: a pool's MachineConfig, and the wait for its nodes.

use std::collections::BTreeMap;

use coppice_actors::{Context, Ensured, Stop};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{ResourceExt, core::SelectorExt};

use super::{
    pool_wait::{self, Awaited},
    state::{PAUSED, REBOOT, State},
};
use crate::{
    PlatformVersion,
    api::{
        machine_config::{MachineConfig, MachineConfigPool, ROLE_LABEL},
        status::Progress,
    },
    manifests::{machine_config, one_label},
    platform::{
        rendered::{Installed, POLICY_PATH},
        selector,
    },
};

/// Writes or deletes one pool's MachineConfig, and returns what the pool must then show.
pub(super) async fn keep_machine_config(
    pool: &MachineConfigPool,
    policy_version: Option<&PlatformVersion>,
    state: &mut State,
    cx: &Context,
) -> Result<Option<Awaited>, Stop> {
    let Some(selector) = &pool.spec.machine_config_selector else { return Ok(None) };
    let pool_name = pool.name_any();
    let name = machine_config::name(&pool_name);
    let live = cx.get::<MachineConfig>(&name).await?;
    let announce = async |verb: &str| {
        let nodes = pool.status.machine_count;
        cx.event(REBOOT, &format!("{verb} MachineConfig {name}, so the {nodes} nodes of {pool_name} will reboot"))
            .await;
    };

    let Some(version) = policy_version else {
        if live.is_some() || pool.spec.configuration.lists(&name) || pool.status.configuration.lists(&name) {
            state.removing.insert(pool_name.clone());
        }
        if live.is_some_and(|live| live.metadata.deletion_timestamp.is_none()) {
            confirm_reboot(pool, cx).await?;
            if cx.delete::<MachineConfig>(&name).await? {
                announce("deleted").await;
            }
        }
        return Ok(Some(if state.removing.contains(&pool_name) { Awaited::Removed } else { Awaited::Calm }));
    };

    state.removing.remove(&pool_name);
    let labels = machine_config_labels(&pool_name, selector)?;
    let apply = |config: &mut MachineConfig| machine_config::apply(config, &labels, version);
    let reboots = live.is_none_or(|live| {
        let mut wanted = live.clone();
        apply(&mut wanted);
        wanted.spec != live.spec || wanted.labels() != live.labels()
    });
    if reboots {
        confirm_reboot(pool, cx).await?;
    }
    match cx.ensure(&name, apply).await? {
        Ensured::Created => announce("created").await,
        Ensured::Patched if reboots => announce("changed").await,
        _ => {}
    }
    Ok(Some(Awaited::Present))
}

pub(super) fn gone(pool: &str) -> Stop {
    Stop::wait(format!("MachineConfigPool {pool} is gone"))
}

pub(super) fn paused(pools: &str) -> Stop {
    Stop::wait(format!("{pools} is paused")).reason(PAUSED)
}

/// Makes sure with live reads that the resource still asks for a reboot of this pool as it is now.
async fn confirm_reboot(cached: &MachineConfigPool, cx: &Context) -> Result<(), Stop> {
    let name = cached.name_any();
    // The pool comes first, since its labels may take it out of the group.
    let live = cx.get_live::<MachineConfigPool>(&name).await?.ok_or_else(|| gone(&name))?;
    cx.confirm().await?;
    if live.spec.paused {
        return Err(paused(&name));
    }
    let selectors =
        |pool: &MachineConfigPool| (pool.spec.machine_config_selector.clone(), pool.spec.node_selector.clone());
    if selectors(&live) == selectors(cached) { Ok(()) } else { Err(Stop::wait(format!("{name} has just changed"))) }
}

pub(super) fn node_selector(pool: &MachineConfigPool) -> Result<LabelSelector, Stop> {
    let fault = |problem| Stop::fail(format!("MachineConfigPool {}: spec.nodeSelector{problem}", pool.name_any()));
    let labels = pool.spec.node_selector.clone().unwrap_or_default();
    match selector::parse(&labels) {
        Err(error) => Err(fault(format!(".{error}"))),
        // Such a pool has no nodes, whereas such a DaemonSet would run on all of them.
        Ok(selector) if selector.selects_all() => Err(fault(": it is empty or not set".to_owned())),
        Ok(_) => Ok(labels),
    }
}

/// The labels by which the pool will select its MachineConfig.
fn machine_config_labels(pool: &str, selector: &LabelSelector) -> Result<BTreeMap<String, String>, Stop> {
    let fault = |problem| Stop::fail(format!("MachineConfigPool {pool}: spec.machineConfigSelector{problem}"));
    let parsed = selector::parse(selector).map_err(|error| fault(format!(".{error}")))?;
    let own = selector.match_labels.clone().filter(|labels| !labels.is_empty());
    let labels = own.unwrap_or_else(|| one_label((ROLE_LABEL, pool)));
    if parsed.selects_all() || !parsed.matches(&labels) {
        return Err(fault(format!(": {:?} would not select a MachineConfig labelled {labels:?}", parsed.to_string())));
    }
    Ok(labels)
}

pub(super) async fn wait_for_pools(
    pools: &[MachineConfigPool],
    awaited: Vec<Option<Awaited>>,
    state: &mut State,
    cx: &Context,
) -> Result<(), Stop> {
    let (mut nodes, mut updating, mut stuck) = (Progress::default(), None, None);
    for (earlier, awaited) in pools.iter().zip(awaited) {
        let Some(awaited) = awaited else { continue };
        let name = earlier.name_any();
        let config = machine_config::name(&name);
        // Only a pool read after our write can speak of it.
        let mut pool = cx.get::<MachineConfigPool>(&name).await?.ok_or_else(|| gone(&name))?;
        if awaited == Awaited::Removed && pool_wait::has_settled(&pool, &config, awaited) {
            // After a quick create and delete, a pool cached before both looks just like one that has seen both.
            pool = cx.get_live(&name).await?.ok_or_else(|| gone(&name))?;
        }
        let settled = pool_wait::has_settled(&pool, &config, awaited)
            && (awaited != Awaited::Present || runs_our_content(&pool, &config, cx).await?);
        let machines = pool.status.machine_count;
        let progress = if settled { Progress { done: machines, total: machines } } else { pool_wait::progress(&pool) };
        nodes =
            Progress { done: nodes.done.saturating_add(progress.done), total: nodes.total.saturating_add(machines) };
        if settled {
            state.removing.remove(&name);
        } else {
            stuck = stuck.or_else(|| pool_wait::degradation(&pool));
            updating.get_or_insert(name);
        }
    }
    let Some(pool) = updating else { return Ok(()) };
    state.progress = Some(nodes);
    Err(stuck.unwrap_or_else(|| Stop::wait(format!("{pool} is updating")).reason(pool_wait::UPDATING)))
}

/// Whether the configuration that the nodes run has our MachineConfig as it is now, and not as it was before an edit.
async fn runs_our_content(pool: &MachineConfigPool, name: &str, cx: &Context) -> Result<bool, Stop> {
    let running = &pool.status.configuration;
    let Some(ours) = cx.get::<MachineConfig>(name).await? else { return Ok(false) };
    let Some(rendered) = cx.get::<MachineConfig>(&running.name).await? else {
        // With nothing to compare, being listed is proof enough for one that was never edited.
        return Ok(ours.metadata.generation <= Some(1));
    };
    if Installed::by(&rendered) == Installed::by(&ours) {
        return Ok(true);
    }
    for later in running.source.iter().skip_while(|source| source.name != name).skip(1) {
        let other = cx.get::<MachineConfig>(&later.name).await?;
        if other.is_some_and(|other| Installed::by(&other).overrides(&Installed::by(&ours))) {
            let problem = format!("MachineConfig {} overrides {POLICY_PATH} or its unit from {name}", later.name);
            return Err(Stop::fail(problem).reason("MachineConfigOverridden"));
        }
    }
    Ok(false)
}
