//! Tells the runtime which pools are rebooting, or about to, so that they keep their slots.
//!
//! `Updating` will not do: a cordon sets it, and it is not set for the first ten seconds after a write.

use std::collections::{BTreeMap, BTreeSet};

use coppice_actors::{Context, Error, Reader, Turn};
use kube::ResourceExt;

use super::REBOOTS;
use crate::{
    api::machine_config::{MachineConfig, MachineConfigPool},
    controllers::node_groups::{
        pool_standing::{PoolState, Standing},
        pool_wait::{delay, nodes_of},
    },
    manifests::machine_config,
    platform::{
        pools,
        reboots::config_selector,
        rendered::{self, Installed, POLICY_CONFIG_PREFIX},
    },
};

/// Whether a pool's own spec and status show that its nodes are to move.
#[cfg(feature = "cli")]
pub(crate) fn is_behind(pool: &MachineConfigPool) -> bool {
    !pool.spec.paused && has_work(pool)
}

/// Those of `pools` that are behind, or will be once their MachineConfigs are rendered.
pub(super) async fn about_to_move(pools: &[MachineConfigPool], cx: &Reader) -> Result<BTreeSet<String>, Error> {
    let mut names = BTreeSet::new();
    for pool in pools.iter().filter(|pool| !pool.spec.paused && pool.status.machine_count > 0) {
        if has_work(pool) || is_unrendered(pool, cx).await? {
            names.insert(pool.name_any());
        }
    }
    Ok(names)
}

/// Whether a pool has, is getting or is losing a MachineConfig of ours.
pub(super) async fn has_policy(pool: &MachineConfigPool, cx: &Reader) -> Result<bool, Error> {
    let selected = match config_selector(pool) {
        Some(selector) => cx.keys::<MachineConfig>(None, &selector).await?,
        None => Vec::new(),
    };
    Ok(!pools::listed_policies(pool).is_empty()
        || selected.iter().any(|it| it.name().starts_with(POLICY_CONFIG_PREFIX)))
}

fn has_work(MachineConfigPool { metadata, status, .. }: &MachineConfigPool) -> bool {
    status.machine_count > 0
        && (status.observed_generation != metadata.generation || status.updated_machine_count < status.machine_count)
}

/// Why a pool is busy, if it is. One that is paused in its turn keeps that, since a pause is how admins stop a bad change.
async fn cause(pool: &MachineConfigPool, has_turn: bool, cx: &Reader) -> Result<Option<String>, Error> {
    let (name, nodes) = (pool.name_any(), nodes_of(pool, cx).await);
    let counts = (has_turn || !pool.spec.paused) && pool.status.machine_count > 0;
    let is_unrendered = counts && is_unrendered(pool, cx).await?;
    let is_moving = nodes.iter().any(|node| node.is_updating() && node.is_configured_by(&name));
    let standing = if is_unrendered { Standing::Unrendered } else { Standing::Moving };
    Ok(match is_unrendered || (counts && has_work(pool)) || is_moving {
        true if pool.spec.paused => Some(format!("{name} is paused in mid-rollout")),
        true => Some(delay(&PoolState::new(pool, &nodes), standing, cx).await),
        false => None,
    })
}

/// Whether the MachineConfigs that a pool selects are not those of its target.
async fn is_unrendered(pool: &MachineConfigPool, cx: &Reader) -> Result<bool, Error> {
    let (target, Some(selector)) = (&pool.spec.configuration, config_selector(pool)) else { return Ok(false) };
    let selected = cx.keys::<MachineConfig>(None, &selector).await?;
    let selected: BTreeSet<_> = selected.iter().map(|key| key.name()).collect();
    if selected != target.source.iter().map(|source| source.name.as_str()).collect() {
        return Ok(true);
    }
    if !selected.iter().any(|name| name.starts_with(POLICY_CONFIG_PREFIX)) {
        return Ok(false);
    }
    // An edit in place leaves the lists as they are. The last to have the policy is the one that is rendered.
    let sources = rendered::sources(target, cx).await?;
    let Some(last) = sources.iter().map(Installed::by).rfind(|it| it.policy.is_some()) else { return Ok(false) };
    Ok(cx.get::<MachineConfig>(&target.name).await?.is_some_and(|it| last.overrides(&Installed::by(&it))))
}

/// Pools, by the names of the turns that reboot them.
type Turns = BTreeMap<String, BTreeSet<String>>;

/// Reports those pools of `turns` and of the held ones that are busy, and ends all other turns.
async fn report(mut turns: Turns, cx: &Context) -> Result<(), Error> {
    let mut with_turn = BTreeSet::new();
    for (name, pools) in cx.held_turns(REBOOTS).await? {
        with_turn.extend(pools.iter().cloned());
        turns.entry(name).or_default().extend(pools);
    }
    let mut disrupted = Vec::new();
    for (name, pools) in turns {
        let mut busy = BTreeMap::new();
        for pool in pools {
            let Some(live) = cx.get::<MachineConfigPool>(&pool).await? else { continue };
            busy.extend(cause(&live, with_turn.contains(&pool), cx).await?.map(|cause| (pool, cause)));
        }
        let causes = busy.values().map(String::as_str).collect::<Vec<_>>().join(", and ");
        disrupted.extend((!busy.is_empty()).then(|| Turn::named(&name).of(REBOOTS).covering(busy.keys()).note(causes)));
    }
    disrupted.iter().for_each(|turn| cx.disrupted(turn));
    cx.end_turns(REBOOTS);
    Ok(())
}

/// Reports a group's own pools, whatever they roll for, and those that have or are losing their MachineConfigs.
pub(crate) async fn report_group(own: &[&str], cx: &Context) -> Result<(), Error> {
    let mut turns = Turns::new();
    for name in own {
        let pools = turns.entry((*name).to_owned()).or_default();
        pools.insert((*name).to_owned());
        let others = match cx.get::<MachineConfig>(&machine_config::name(name)).await? {
            Some(config) => pools::selecting(config.labels(), cx).await?,
            None => pools::inheriting_from(name, cx).await?,
        };
        pools.extend(others.iter().map(ResourceExt::name_any));
    }
    report(turns, cx).await
}

/// Reports the pools that still have, or are losing, the MachineConfig of a removed group.
pub(crate) async fn report_removed(kept: &BTreeSet<String>, cx: &Context) -> Result<(), Error> {
    let mut turns = Turns::new();
    for key in cx.strays::<MachineConfig>(None, kept.iter().map(|pool| machine_config::name(pool))).await? {
        let Some(config) = cx.get::<MachineConfig>(&key).await? else { continue };
        let owner = key.name().strip_prefix(POLICY_CONFIG_PREFIX).unwrap_or(key.name());
        let selecting = pools::selecting(config.labels(), cx).await?;
        turns.entry(owner.to_owned()).or_default().extend(selecting.iter().map(ResourceExt::name_any));
    }
    for pool in pools::with_policy_beyond(kept, cx).await? {
        for owner in pools::listed_policies(&pool).into_iter().filter(|owner| !kept.contains(*owner)) {
            let config = cx.get::<MachineConfig>(&machine_config::name(owner)).await?;
            if config.is_none_or(|config| config.metadata.deletion_timestamp.is_some()) {
                turns.entry(owner.to_owned()).or_default().insert(pool.name_any());
            }
        }
    }
    report(turns, cx).await
}
