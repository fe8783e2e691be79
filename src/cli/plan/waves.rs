//! The order in which `spec.rollout` would let pools reboot.

use std::collections::{BTreeMap, BTreeSet};

use coppice_actors::{Budget, Turn};
use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::Time};
use kube::{
    Client, Resource, ResourceExt,
    api::{ListParams, ObjectList},
    core::{Request, SelectorExt},
};
use serde::Serialize;

use super::{
    change::Change,
    error::{PlanError, decode},
    live,
    pools::{Pool, Pools},
    reboots::{Configs, Reboots, is_machine_config},
};
use crate::{
    Platform, Settings,
    api::{
        machine_config::{MachineConfig, MachineConfigPool},
        operator::NUMAResourcesOperator,
    },
    controllers::node_groups::rollout::{
        reboot::{Reboot, Setting, resume_turn},
        record::is_record,
        rules::{Gate, Rules},
    },
    manifests::machine_config,
    platform::{
        hold::Hold,
        pending_change,
        pool_state::{PoolState, is_degraded},
        pools,
        reboots::{Edit, config_selector},
        release::Merge,
        rendered::POLICY_CONFIG_PREFIX,
        schedule::Window,
    },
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
    /// For each pool that the operator holds, the change that waits in it already.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) waiting: BTreeMap<String, String>,
    /// As if all pools took equally long. In fact a slot is passed on as soon as its pool is done.
    pub(super) waves: Vec<Wave>,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Wave {
    pub(super) machine_configs: Vec<String>,
    /// Those that reboot. A pool that gets the same content from another MachineConfig does not.
    pub(super) pools: BTreeSet<String>,
    pub(super) nodes: u64,
    /// It has more pools than the budget.
    pub(super) alone: bool,
}

/// A write or a resume that needs a turn.
struct Step {
    pool: String,
    turn: Turn,
    is_approved: bool,
    window: Option<Window>,
    machine_configs: Vec<String>,
    /// The pools that start to reboot, each with its nodes.
    nodes: Vec<(String, u32)>,
}

/// The operator's writes to MachineConfigs, made one after the other.
struct Rehearsal<'a> {
    rules: &'a Rules,
    pools: &'a Pools,
    merge: Merge,
    configs: BTreeMap<String, MachineConfig>,
    /// In the rollout's order, each with its pool.
    remaining: Vec<(&'a str, Edit)>,
}

impl Rehearsal<'_> {
    /// Makes the first write that waits for no other.
    fn next(&mut self) -> Option<Reboot> {
        let judged = self.remaining.iter().map(|(pool, edit)| self.judge(pool, edit));
        let (at, reboot) = judged.enumerate().find(|(_, reboot)| reboot.behind.is_none())?;
        self.remaining.remove(at);
        let name = machine_config::name(&reboot.pool);
        self.configs.remove(&name);
        self.configs.extend(reboot.edit.after.clone().map(|config| (name, config)));
        Some(reboot)
    }

    fn judge(&self, own: &str, edit: &Edit) -> Reboot {
        let selects = |pool: &&MachineConfigPool| edit.versions().any(|config| pools::selects(pool, config.labels()));
        let mut pools: Vec<_> = self.pools.all.iter().map(|pool| &pool.new).filter(selects).cloned().collect();
        for pool in pools.iter_mut().filter(|pool| self.pools.governed.contains(&pool.name_any())) {
            Hold::Ours { interrupted: None }.write(pool);
        }
        let selectors: Vec<_> = pools.iter().filter_map(config_selector).collect();
        let running: BTreeSet<_> = pools.iter().map(|pool| &pool.status.configuration.name).collect();
        let matters = |(name, config): &(&String, &MachineConfig)| {
            running.contains(name) || selectors.iter().any(|selector| selector.matches(config.labels()))
        };
        let configs: Vec<_> = self.configs.iter().filter(matters).map(|(_, config)| config.clone()).collect();
        let is_near = |pool: &str| {
            pools.iter().any(|it| it.name_any() == pool)
                || configs.iter().any(|it| it.name_any() == machine_config::name(pool))
        };
        let alike = self.remaining.iter().filter(|(pool, other)| other.verb() == edit.verb() && is_near(pool));
        let alike = alike.map(|(pool, _)| (*pool).to_owned()).collect();
        Reboot::new(
            own,
            edit.clone(),
            &Setting { merge: self.merge, pools: &pools, configs: &configs, alike: &alike },
            self.rules,
        )
    }
}

/// `None` if no write waits for anything.
pub(super) async fn of(
    client: &Client,
    settings: &Settings,
    root: &NUMAResourcesOperator,
    writes: &[Change],
    pools: &Pools,
    configs: &Configs<'_>,
    foreseen: &Reboots,
) -> Result<Option<Rollout>, PlanError> {
    // A name in the order that is no pool's is among what the plan shows as held back.
    let rules = &root.spec.rollout.as_ref().map(|it| Rules::of(it, Platform::OpenShift, |_| true)).unwrap_or_default();
    let Gate::Turn(reboots) = &rules.reboots else { return Ok(None) };
    let mut remaining = Vec::new();
    for write in writes.iter().filter(|write| is_machine_config(write)) {
        let [before, after] = [&write.before, &write.after].map(|config| config.as_ref().map(decode).transpose());
        let edit = Edit { before: before?, after: after? };
        // One that only gets an owner or an annotation takes no turn.
        let versions = edit.before.as_ref().zip(edit.after.as_ref());
        if versions.is_none_or(|(a, b)| a.spec != b.spec || a.labels() != b.labels()) {
            remaining.push((write.name.strip_prefix(POLICY_CONFIG_PREFIX).unwrap_or(&write.name), edit));
        }
    }
    let resumed: BTreeMap<_, _> = foreseen
        .written
        .iter()
        .filter(|it| pools.governed.contains(&it.pool))
        .map(|it| (it.pool.clone(), it))
        .collect();
    if remaining.is_empty() && resumed.is_empty() {
        return Ok(None);
    }
    remaining.sort_by_key(|(pool, _)| (rules.position(pool), *pool));
    let record = if reboots.needs_approval { record(client, settings).await? } else { None };
    let is_waiting =
        |it: &Pool| pools.governed.contains(&it.new.name_any()) && it.old.iter().any(|old| old.spec.paused);
    let running = pools.all.iter().filter(|pool| !is_waiting(pool)).map(|pool| &pool.new);
    let updating = running.filter(|pool| PoolState::of(pool, &[], true).takes_slot());
    let mut rollout = Rollout {
        max_rebooting_pools: reboots.limit,
        approvals: Vec::new(),
        window_opens_at: None,
        updating: updating.map(ResourceExt::name_any).collect(),
        waiting: BTreeMap::new(),
        waves: Vec::new(),
    };

    let ((merge, configs), now) = (configs.applied(), coppice_clock::now());
    let is_approved = |turn: &Turn| record.as_ref().is_some_and(|record| turn.is_approved(&root.metadata, record));
    let mut resumes = Vec::new();
    for (pool, old) in pools.all.iter().filter_map(|pool| Some((pool, pool.old.as_ref()?))) {
        let (name, target) = (old.name_any(), &old.spec.configuration.name);
        let Some(reboot) = resumed.get(&name) else { continue };
        if is_waiting(pool) && PoolState::has_work(old, &[]) {
            rollout.waiting.insert(name.clone(), pending_change::describe(old, &configs));
        }
        let is_same = !foreseen.retargeted.contains(&name);
        let is_undo = is_same && is_degraded(old) && *target == old.status.configuration.name;
        let turn = resume_turn(old, "", is_undo, rules, now);
        resumes.push(Step {
            is_approved: is_same
                && (is_approved(&turn) || Hold::of(old) == Hold::Ours { interrupted: Some(target.clone()) }),
            turn,
            window: rules.window(now).filter(|_| !is_undo),
            machine_configs: reboot.machine_configs.clone(),
            nodes: vec![(name.clone(), reboot.nodes)],
            pool: name,
        });
    }
    resumes.sort_by_key(|step| rules.position(&step.pool));
    let mut rehearsal = Rehearsal { rules, pools, merge, configs, remaining };
    let writes = std::iter::from_fn(|| rehearsal.next()).filter(|reboot| !reboot.is_staged).map(|reboot| {
        let (turn, effects) = (reboot.turn(rules, now), |pool| reboot.effects.iter().find(|it| it.pool == pool));
        Step {
            is_approved: is_approved(&turn),
            turn,
            window: reboot.window(rules, now),
            machine_configs: vec![machine_config::name(&reboot.pool)],
            nodes: reboot
                .covers
                .iter()
                .map(|pool| (pool.clone(), effects(pool.as_str()).map_or(0, |it| it.nodes)))
                .collect(),
            pool: reboot.pool.clone(),
        }
    });

    let (budget, mut turns) = (reboots.limit.map(Budget::new), Vec::new());
    for step in writes.chain(resumes) {
        if reboots.needs_approval && !step.is_approved && !rollout.approvals.contains(&step.pool) {
            rollout.approvals.push(step.pool);
        }
        if let Some(Window::Opens(time)) = step.window {
            rollout.window_opens_at = Some(Time(time));
        }
        if step.nodes.is_empty() {
            continue;
        }
        turns.push(step.turn);
        if rollout.waves.is_empty() || budget.as_ref().is_some_and(|budget| !budget.admits(&turns)) {
            turns.drain(..turns.len() - 1);
            rollout.waves.push(Wave { alone: rules.goes_alone(step.nodes.len()), ..Wave::default() });
        }
        let Some(wave) = rollout.waves.last_mut() else { continue };
        wave.machine_configs.extend(step.machine_configs);
        for (pool, nodes) in step.nodes {
            wave.nodes += if wave.pools.insert(pool) { nodes.into() } else { 0 };
        }
    }
    Ok(Some(rollout))
}

/// The rollout record, whose tokens tell which changes the input approves.
async fn record(client: &Client, settings: &Settings) -> Result<Option<ConfigMap>, PlanError> {
    let request = Request::new(ConfigMap::url_path(&(), Some(&settings.namespace)));
    let request = request.list(&ListParams::default().labels(Budget::RECORD_LABEL));
    let records: Option<ObjectList<ConfigMap>> = live::send(client, "the rollout record".into(), request).await?;
    Ok(records.into_iter().flatten().find(|record| is_record(&record.name_any())))
}
