//! The order in which `spec.rollout` would let the operator's writes reboot pools.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::ResourceExt;
use serde::Serialize;

use super::{
    change::Change,
    error::{PlanError, decode},
    pools::Pools,
    reboots::{Configs, Reboot, is_machine_config},
};
use crate::{
    Platform,
    api::operator::NUMAResourcesOperator,
    controllers::node_groups::rollout::{
        busy::is_behind,
        reboot::rebooted,
        rules::{Gate, Rules},
    },
    manifests::machine_config,
    platform::{reboots::Edit, rendered::POLICY_CONFIG_PREFIX},
};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Rollout {
    pub(super) max_rebooting_pools: Option<usize>,
    /// The pools to give to `coppice approve`.
    pub(super) approvals: Vec<String>,
    /// `None` without windows, and inside one.
    pub(super) window_opens_at: Option<Time>,
    /// The pools that are rolling now. They keep their slots until they are done, if a group names them.
    pub(super) updating: Vec<String>,
    /// As if all pools took equally long. In fact a slot is passed on as soon as its pool is done.
    pub(super) waves: Vec<Wave>,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Wave {
    pub(super) machine_configs: Vec<String>,
    /// Those that take a slot.
    pub(super) pools: BTreeSet<String>,
    /// Those that reboot. A pool that gets the same content from another MachineConfig does not.
    pub(super) nodes: u64,
    /// It has more pools than the budget.
    pub(super) alone: bool,
}

/// `None` if no write waits for anything.
pub(super) fn of(
    root: &NUMAResourcesOperator,
    writes: &[Change],
    pools: &Pools,
    configs: &Configs<'_>,
    reboots: &[Reboot],
) -> Result<Option<Rollout>, PlanError> {
    let (rules, first) = root.spec.rollout.as_ref().map(|it| Rules::of(it, Platform::OpenShift)).unwrap_or_default();
    let Gate::Turn(rules) = rules.reboots else { return Ok(None) };
    let pools: Vec<_> = pools.all.iter().map(|pool| pool.new.clone()).collect();
    let mut turns = Vec::new();
    for write in writes.iter().filter(|write| is_machine_config(write)) {
        let [before, after] = [&write.before, &write.after].map(|config| config.as_ref().map(decode).transpose());
        let edit = Edit { before: before?, after: after? };
        // One that only gets an owner or an annotation takes no turn.
        if edit
            .before
            .as_ref()
            .zip(edit.after.as_ref())
            .is_none_or(|(a, b)| a.spec != b.spec || a.labels() != b.labels())
        {
            let pool = write.name.strip_prefix(POLICY_CONFIG_PREFIX).unwrap_or(&write.name);
            let place = first.iter().position(|it| it == pool).unwrap_or(usize::MAX);
            turns.push((place, pool, rebooted(pool, &edit, &pools), edit));
        }
    }
    if turns.is_empty() {
        return Ok(None);
    }
    turns.sort_by_key(|(place, pool, ..)| (*place, *pool));

    let mut waves = Vec::<Wave>::new();
    // For each pool, the edits that it gets in each wave.
    let mut steps = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for (_, own, covered, edit) in turns.iter().filter(|(_, _, covered, _)| !covered.is_empty()) {
        if waves.last().is_none_or(|wave| rules.goes_alone(wave.pools.union(covered).count())) {
            waves.push(Wave { alone: rules.goes_alone(covered.len()), ..Wave::default() });
        }
        let at = waves.len() - 1;
        waves[at].machine_configs.push(machine_config::name(own));
        waves[at].pools.extend(covered.iter().cloned());
        covered.iter().for_each(|pool| steps.entry(pool).or_default().entry(at).or_default().push(edit.clone()));
    }
    let rebooted: BTreeSet<_> = reboots.iter().map(|reboot| &reboot.pool).collect();
    for pool in &pools {
        let Some(steps) = steps.get(&pool.name_any()) else { continue };
        let effects = match steps.len() {
            1 => vec![rebooted.contains(&pool.name_any())],
            _ => configs.step_by_step(pool, steps.values()),
        };
        for (at, _) in steps.keys().zip(effects).filter(|(_, reboots)| *reboots) {
            waves[*at].nodes += u64::try_from(pool.status.machine_count).unwrap_or(0);
        }
    }
    let now = Timestamp::now();
    Ok(Some(Rollout {
        max_rebooting_pools: rules.limit,
        approvals: turns.iter().filter(|_| rules.needs_approval).map(|(_, pool, ..)| (*pool).to_owned()).collect(),
        window_opens_at: rules.windows.filter(|it| !it.is_open(now)).and_then(|it| it.next_change(now)).map(Time),
        updating: pools.iter().filter(|pool| is_behind(pool)).map(ResourceExt::name_any).collect(),
        waves,
    }))
}
