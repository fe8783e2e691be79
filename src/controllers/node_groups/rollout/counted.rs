//! What counts against the budgets, and when a turn has proved itself. All of it is read from the cluster each time.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use coppice_actors::{Context, Error, Plan, Reader, Stop, Turn};
use kube::ResourceExt;
use tokio::time::Instant;

use super::{
    REBOOTS, RESTARTS,
    recent::{Grace, Recent},
    rules::Rules,
};
use crate::{
    api::machine_config::{MachineConfig, MachineConfigPool},
    controllers::node_groups::{pool_wait, unsettled::Unsettled},
    platform::{
        hold::Hold,
        nodes,
        pool_state::{PoolState, all_nodes, is_degraded, nodes_of},
        pools,
        reboots::config_selector,
        rendered::{self, POLICY_CONFIG_PREFIX},
    },
};

/// Has the runtime count, among `all` pools, the `managed` ones and those that have a MachineConfig of ours.
pub(crate) fn count_reboots<T>(
    plan: Plan<T>,
    all: BTreeSet<String>,
    managed: BTreeSet<String>,
    recent: &Recent,
) -> Plan<T> {
    let (names, managed): (Vec<_>, _) = (all.union(&managed).cloned().collect(), Arc::new(managed));
    let edits = recent.edits.clone();
    plan.observing(REBOOTS, names, move |name, cx| {
        let (is_managed, edits) = (managed.contains(&name), edits.clone());
        async move {
            let Some(pool) = cx.get::<MachineConfigPool>(&name).await? else {
                return Ok(nodes::any_updating_for(&name, &cx).await.then(|| absent(&name)));
            };
            if !is_managed && !has_policy(&pool, &cx).await? {
                return Ok(None);
            }
            let state = PoolState::read(&pool, &cx).await?;
            let target = &pool.spec.configuration;
            let (rendered, sources) = (cx.get(&target.name).await?, rendered::sources(target, &cx).await?);
            match edits.doubt(&pool, rendered.as_ref(), &sources, Instant::now()) {
                _ if state.takes_slot() => Ok(Some(pool_wait::delay(&pool, &state, &cx).await)),
                Some(left) if !pool.spec.paused && pool.status.machine_count > 0 => {
                    Err(Stop::wait_for(left, "an edit to one of its MachineConfigs may have yet to be rendered"))
                }
                _ => Ok(None),
            }
        }
    })
}

/// Has the runtime count the groups whose exporters are not ready. `trees` has the pools of each.
pub(crate) fn count_restarts<T>(plan: Plan<T>, trees: BTreeMap<String, Vec<String>>, namespace: String) -> Plan<T> {
    plan.observing(RESTARTS, Vec::from_iter(trees.keys().cloned()), move |name, cx| {
        let (pools, namespace) = (trees.get(&name).cloned().unwrap_or_default(), namespace.clone());
        async move { Ok(restarting(&namespace, pools.iter().map(String::as_str), &cx).await?) }
    })
}

async fn restarting(namespace: &str, pools: impl Iterator<Item = &str>, cx: &Reader) -> Result<Option<String>, Error> {
    for pool in pools {
        // One that a dead node has stopped disrupts nothing, and would hold up the others for good.
        if let Some(unsettled) = Unsettled::read(namespace, pool, cx).await?.filter(|it| !it.is_stalled) {
            return Ok(Some(unsettled.cause));
        }
    }
    Ok(None)
}

/// Whether a pool has, is getting or may be losing a MachineConfig of ours.
async fn has_policy(pool: &MachineConfigPool, cx: &Reader) -> Result<bool, Error> {
    let selected = match config_selector(pool) {
        Some(selector) => cx.keys::<MachineConfig>(None, &selector).await?,
        None => Vec::new(),
    };
    // One that was deleted and made again has forgotten what its nodes run.
    let is_back = pool.status.configuration.name.is_empty()
        && nodes_of(pool, cx).await.iter().any(|node| node.is_configured_by(&pool.name_any()));
    Ok(is_back
        || !pools::listed_policies(pool).is_empty()
        || selected.iter().any(|it| it.name().starts_with(POLICY_CONFIG_PREFIX)))
}

fn absent(pool: &str) -> String {
    format!("MachineConfigPool {pool} is absent, and may be in mid-rollout")
}

/// What a pass knows of its turns beyond what the cluster shows.
#[derive(Debug, Default)]
pub(crate) struct Unfinished {
    /// The pools whose exporters have yet to move to a policy that has been written for them.
    pub(crate) policy: BTreeSet<String>,
    /// The pools whose MachineConfig has yet to be written.
    pub(crate) edits: BTreeSet<String>,
    /// The group has a turn to restart its exporters, and has yet to write their template.
    pub(crate) template: bool,
}

/// Ends the turns that this pass holds, but for those whose change has yet to prove itself.
pub(crate) async fn end_turns(
    pools: &[&str],
    unfinished: &Unfinished,
    rules: &Rules,
    namespace: &str,
    recent: &Recent,
    cx: &Context,
) -> Result<(), Error> {
    for held in cx.held_turns(REBOOTS).await {
        let mut causes = Vec::new();
        for pool in &held.covers {
            causes.extend(unrested(pool, !rules.soak.is_zero(), recent, cx).await?);
        }
        // What is staged in a paused pool proves nothing until that is resumed, and holds up no other meanwhile.
        let is_staged = !held.covers.contains(&held.name)
            && cx.get::<MachineConfigPool>(&held.name).await.is_ok_and(|pool| pool.is_some_and(|it| it.spec.paused));
        if causes.is_empty() && !is_staged {
            causes.extend(match unfinished.policy.contains(&held.name) {
                true => Some(format!("the exporters of {} have yet to move to their new policy", held.name)),
                false => Unsettled::read(namespace, &held.name, cx).await?.map(|unsettled| unsettled.cause),
            });
        }
        if !causes.is_empty() {
            cx.disrupted(&Turn::named(&held.name).of(REBOOTS).covering(&held.covers).note(causes.join(", and ")));
        }
    }
    cx.end_turns(REBOOTS);
    if !cx.held_turns(RESTARTS).await.is_empty() {
        match restarting(namespace, pools.iter().copied(), cx).await? {
            Some(cause) => cx.disrupted(&Turn::default().of(RESTARTS).note(cause)),
            None if unfinished.template => cx.disrupted(&Turn::default().of(RESTARTS)),
            None => {}
        }
    }
    cx.end_turns(RESTARTS);
    Ok(())
}

/// Why a pool that has a turn is not at rest. A pause does not end its turn, since that is how admins stop a bad change.
/// For a soak it must be healthy too.
async fn unrested(name: &str, soaks: bool, recent: &Recent, cx: &Context) -> Result<Option<String>, Error> {
    let pool = match cx.get::<MachineConfigPool>(name).await {
        Err(error @ Error::Undecodable { .. }) => return Ok(Some(error.to_string())),
        pool => pool?,
    };
    let Some(pool) = pool else {
        recent.begin(Grace::Absent, name);
        let may_move = recent.lasts(Grace::Absent, name, cx) || nodes::any_updating_for(name, cx).await;
        return Ok(may_move.then(|| absent(name)));
    };
    recent.forget(Grace::Absent, name);
    let state = match (PoolState::read(&pool, cx).await?, Hold::of(&pool)) {
        // We paused it at rest, so what waits in it is the next change.
        (PoolState::Paused, Hold::Ours { interrupted: None }) => PoolState::AtRest,
        (state, _) => state,
    };
    Ok(match state {
        PoolState::AtRest if soaks && is_degraded(&pool) => Some(format!("{name} is degraded")),
        PoolState::AtRest if soaks => {
            let matching = nodes_of(&pool, cx).await;
            let failed = all_nodes(&pool, &matching).into_iter().find(|node| !node.is_ready);
            failed.map(|node| format!("node {} of {name} is not ready", node.name))
        }
        PoolState::AtRest => None,
        _ if pool.spec.paused => Some(format!("{name} is paused in mid-rollout")),
        state => Some(pool_wait::delay(&pool, &state, cx).await),
    })
}
