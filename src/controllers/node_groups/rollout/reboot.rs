//! A write to one of our MachineConfigs, or the resume of a pool: which pools it reboots, and the turn that it needs. It does no I/O.
//!
//! The operator and `coppice plan` both get these answers here.

use std::{cmp::Ordering, collections::BTreeSet};

use coppice_actors::Turn;
use k8s_openapi::jiff::Timestamp;
use kube::{ResourceExt, core::SelectorExt};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{REBOOTS, RESUME, rules::Rules};
use crate::{
    api::{
        machine_config::{MachineConfig, MachineConfigPool, ROLE_LABEL},
        text::some,
    },
    manifests::{machine_config, one_label},
    platform::{
        hold::{self, Hold},
        pool_state::is_degraded,
        pools::WORKER,
        reboots::{Edit, PoolReboot, Transition, config_selector, has_policy_of},
        release::Merge,
        schedule::Window,
    },
};

/// What a write is judged against.
pub(crate) struct Setting<'a> {
    pub(crate) merge: Merge,
    /// The pools that select the MachineConfig, before or after.
    pub(crate) pools: &'a [MachineConfigPool],
    /// The MachineConfigs that those select, and the rendered ones that the paused and the degraded among them run.
    pub(crate) configs: &'a [MachineConfig],
    /// Of those pools and `worker`, the ones whose own MachineConfig is about to be created, or else deleted, as this is.
    pub(crate) alike: &'a BTreeSet<String>,
}

pub(crate) struct Reboot {
    /// The pool that the MachineConfig is named after.
    pub(crate) pool: String,
    pub(crate) edit: Edit,
    /// The pools whose nodes get other content, paused ones included.
    pub(crate) effects: Vec<PoolReboot>,
    /// The pools that start to reboot, once `behind` has gone first.
    pub(crate) covers: BTreeSet<String>,
    /// The pool whose write must come first, so that no write reboots more pools than need be.
    pub(crate) behind: Option<String>,
    /// The pools that select it and say that they are degraded.
    pub(crate) degraded: Vec<String>,
    /// It takes back a change that has broken a pool, and so waits for no window.
    pub(crate) is_undo: bool,
    /// We hold every pool that it bears on. So it needs no turn, and shares the reboot of theirs.
    pub(crate) is_staged: bool,
    /// See [`Turn::needs_approval`].
    digests: [String; 3],
}

impl Reboot {
    pub(crate) fn new(own: &str, edit: Edit, setting: &Setting<'_>, rules: &Rules) -> Self {
        let Setting { merge, pools, configs, alike } = *setting;
        // A pool that has never had a status may well have nodes.
        let has_nodes = |pool: &&MachineConfigPool| {
            pool.status.machine_count > 0 || pool.status.observed_generation.is_none() || pool.name_any() == own
        };
        let effects_beside = |configs: &[MachineConfig]| -> Vec<_> {
            let transition = Transition::new(merge, configs, std::slice::from_ref(&edit));
            pools.iter().filter(has_nodes).filter_map(|pool| transition.reboot(pool, pool)).collect()
        };
        let starting = |effects: &[PoolReboot]| -> BTreeSet<_> {
            effects.iter().filter(|effect| !effect.paused).map(|effect| effect.pool.clone()).collect()
        };
        let effects = effects_beside(configs);
        let mut covers = starting(&effects);

        // A pool that inherits from the workers has the policy twice. It reboots for the first copy to come and the last
        // to go, and both must be its own: so it goes first when the policy is added, and `worker` when it is removed.
        let is_added = edit.before.is_none();
        let goes_first = |other: &&String| match rules.position(other).cmp(&rules.position(own)) {
            Ordering::Equal => (*other == WORKER) != is_added,
            order => order.is_lt(),
        };
        let is_partner = |other: &&String| (own == WORKER) != (*other == WORKER) && rules.reboot_limit().is_some();
        let mut first: Vec<_> = alike.iter().filter(is_partner).filter(goes_first).collect();
        let mut then = configs.to_vec();
        match &edit.after {
            Some(config) if is_added && rules.goes_alone(covers.len()) => {
                then.extend(first.iter().map(|pool| copy_for(pool, config)));
                let fewer = starting(&effects_beside(&then));
                first.retain(|pool| covers.contains(*pool) && !fewer.contains(*pool));
                covers = if first.is_empty() { covers } else { fewer };
            }
            None if !first.is_empty() => {
                then.retain(|config| first.iter().all(|pool| config.name_any() != machine_config::name(pool)));
                covers = starting(&effects_beside(&then));
            }
            _ => first.clear(),
        }

        let degraded: Vec<_> = pools.iter().filter(|pool| is_degraded(pool)).collect();
        let restores = |pool: &&MachineConfigPool| {
            let (name, selector) = (machine_config::name(own), config_selector(pool));
            let after = configs.iter().filter(|config| config.name_any() != name).chain(&edit.after);
            let after: Vec<_> =
                after.filter(|it| selector.as_ref().is_some_and(|by| by.matches(it.labels()))).cloned().collect();
            let running = configs.iter().find(|config| config.name_any() == pool.status.configuration.name);
            running.is_some_and(|running| has_policy_of(running, &after))
        };
        let is_undo = degraded.iter().filter(|pool| effects.iter().any(|it| it.pool == pool.name_any())).any(restores);
        let selecting = || pools.iter().filter(|pool| pool.status.machine_count > 0 || pool.name_any() == own);
        let is_held = |name: &str| pools.iter().any(|pool| pool.name_any() == name && hold::is_ours(pool));
        Self {
            is_staged: is_held(own) && effects.iter().all(|effect| is_held(&effect.pool)),
            pool: own.into(),
            behind: first.first().filter(|_| !is_undo).map(|pool| (*pool).clone()),
            covers: if is_undo { starting(&effects) } else { covers },
            degraded: degraded.into_iter().map(ResourceExt::name_any).collect(),
            is_undo,
            // Those of format version 2 have no prefix and leave paused pools out, whenever the pause came.
            digests: [
                format!("all-{}", digest(&edit, selecting())),
                digest(&edit, selecting()),
                digest(&edit, selecting().filter(|pool| !pool.spec.paused)),
            ],
            effects,
            edit,
        }
    }

    pub(crate) fn turn(&self, rules: &Rules, now: Timestamp) -> Turn {
        let mut turn = Turn::named(&self.pool).of(REBOOTS).covering(&self.covers).note(self.edit.verb());
        // A pool may be degraded through our MachineConfig, and would then keep its slot for ever.
        // Any other that it covers may count only because its status lags, and would start to reboot again.
        let is_fix = !self.degraded.is_empty() && self.covers.iter().all(|pool| self.degraded.contains(pool));
        if !is_fix || (self.edit.before.is_none() && !self.is_undo) {
            turn = turn.strict();
        }
        turn = self.behind.iter().fold(turn, |turn, other| turn.behind(other));
        rules.bind(if self.is_undo { turn.urgent() } else { turn }, &self.digests, false, self.window(rules, now))
    }

    /// `None` if it may go at any time.
    pub(crate) fn window(&self, rules: &Rules, now: Timestamp) -> Option<Window> {
        rules.window(now).filter(|_| !self.covers.is_empty() && !self.is_undo)
    }

    pub(crate) fn description(&self, rules: &Rules) -> String {
        let pools = match &Vec::from_iter(&self.covers)[..] {
            [] => "no pool now".into(),
            pools => some(pools, ", "),
        };
        let alone =
            if rules.goes_alone(self.covers.len()) { ", more than maxRebootingPools, and so goes alone" } else { "" };
        format!("{} its MachineConfig, which reboots {pools}{alone}", self.edit.verb())
    }
}

/// The turn that resumes a held pool for its present target. `change` says what that brings.
pub(crate) fn resume_turn(
    pool: &MachineConfigPool,
    change: &str,
    is_undo: bool,
    rules: &Rules,
    now: Timestamp,
) -> Turn {
    let (running, target) = (&pool.status.configuration.name, &pool.spec.configuration.name);
    let turn = Turn::named(&pool.name_any()).of(REBOOTS).note(format!("{RESUME} {target}: {change}"));
    let is_approved = Hold::of(pool) == Hold::Ours { interrupted: Some(target.clone()) };
    // A new target may be the fix for a degraded pool, which is counted already.
    let turn = if is_degraded(pool) { turn } else { turn.strict() };
    let turn = if is_undo { turn.urgent() } else { turn };
    let digest = format!("{:.16x}", Sha256::digest(json!([RESUME, pool.metadata.uid, running, target]).to_string()));
    rules.bind(turn, &[digest], is_approved, rules.window(now).filter(|_| !is_undo))
}

/// The MachineConfig that another pool is about to get.
fn copy_for(pool: &str, config: &MachineConfig) -> MachineConfig {
    let mut copy = config.clone();
    (copy.metadata.name, copy.metadata.labels) =
        (Some(machine_config::name(pool)), Some(one_label((ROLE_LABEL, pool))));
    copy
}

/// All that an admin approves: the change, and the pools that may reboot for it.
fn digest<'a>(edit: &Edit, pools: impl Iterator<Item = &'a MachineConfigPool>) -> String {
    let before = edit.before.as_ref().map(|config| (&config.metadata.uid, config.metadata.generation));
    let after = edit.after.as_ref().map(|config| (config.labels(), &config.spec));
    let pools: BTreeSet<_> = pools.map(ResourceExt::name_any).collect();
    format!("{:.16x}", Sha256::digest(json!([before, after, pools]).to_string()))
}
