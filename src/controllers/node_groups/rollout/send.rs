//! Reads what a [`Reboot`] is judged against, and makes its write.
//!
//! A pass queues for the turn, does all that is slow, looks at the cluster again, takes the turn, and writes.

use std::collections::{BTreeMap, BTreeSet};

use coppice_actors::{Context, Error, Reader, Stop, Turn};
use kube::{
    ResourceExt,
    core::{Expression, Selector},
};

use super::{
    reboot::{Reboot, Setting},
    recent::Recent,
    rules::{Gate, Rules},
};
use crate::{
    api::{
        daemon_set::DaemonSetView,
        machine_config::{MachineConfig, MachineConfigPool, ROLE_LABEL},
        operator,
        text::some,
    },
    controllers::node_groups::selinux::{self, Wanted},
    manifests::{exporter_name, machine_config, running::Running},
    platform::{
        pool_state::{all_nodes, is_degraded, nodes_of},
        pools::{self, WORKER},
        reboots::{Edit, PoolReboot, config_selector},
        release::Release,
        rendered,
    },
};

/// What a write to a MachineConfig needs to know of the plan.
#[derive(Clone, Copy)]
pub(crate) struct Sender<'a> {
    pub(crate) rules: &'a Rules,
    /// That of the control plane.
    pub(crate) release: &'a Release,
    pub(crate) namespace: &'a str,
    pub(crate) recent: &'a Recent,
}

impl Sender<'_> {
    /// `groups` has, for `worker` and the pools that may inherit from it, whether their group asks for the policy.
    pub(crate) async fn observe(
        &self,
        own: &str,
        edit: Edit,
        groups: &BTreeMap<String, bool>,
        cx: &Reader,
    ) -> Result<Reboot, Error> {
        let (mut pools, mut names) = (BTreeMap::new(), BTreeSet::new());
        for config in edit.versions() {
            match pools::selecting(config.labels(), cx).await {
                // With no rule to keep, only the Event would have told of that pool.
                Err(Error::Undecodable { .. }) if self.rules.reboots.is_open() => {
                    pools.extend(cx.get(own).await?.map(|pool| (own.to_owned(), pool)));
                }
                selecting => pools.extend(selecting?.into_iter().map(|pool| (pool.name_any(), pool))),
            }
        }
        for pool in pools.values() {
            if let Some(selector) = config_selector(pool) {
                names.extend(cx.keys::<MachineConfig>(None, &selector).await?.iter().map(|key| key.name().to_owned()));
            }
            names.extend((pool.spec.paused || is_degraded(pool)).then(|| pool.status.configuration.name.clone()));
        }
        let mut configs = Vec::with_capacity(names.len());
        for name in &names {
            match cx.get::<MachineConfig>(name).await {
                // Leaving it out can only make a write seem to reboot more.
                Err(Error::Undecodable { .. }) => {}
                // One that is being deleted goes as soon as its finalizer does, and no turn could hold that reboot back.
                config => configs.extend(config?.filter(|config| config.metadata.deletion_timestamp.is_none())),
            }
        }
        let mut alike = BTreeSet::new();
        if self.rules.reboot_limit().is_some() && edit.after.is_none() {
            let ours = configs.iter().filter(|config| is_ours(config));
            let owners =
                ours.filter_map(|config| config.metadata.name.as_ref()?.strip_prefix(rendered::POLICY_CONFIG_PREFIX));
            for name in owners.filter(|name| *name != own) {
                let keeps = match (groups.get(name), cx.get(name).await.ok().flatten()) {
                    (Some(asks), Some(pool)) => self.wants_policy(&pool, *asks, true, cx).await?,
                    (group, _) => group.is_some(),
                };
                alike.extend((!keeps).then(|| name.to_owned()));
            }
        } else if self.rules.reboot_limit().is_some() && edit.before.is_none() && own == WORKER {
            for (name, pool) in pools.iter().filter(|(name, _)| !names.contains(&machine_config::name(name))) {
                let Some(asks) = groups.get(name) else { continue };
                alike.extend(self.wants_policy(pool, *asks, false, cx).await?.then(|| name.clone()));
            }
        }
        let pools = Vec::from_iter(pools.into_values());
        let setting = Setting { merge: self.release.merge, pools: &pools, configs: &configs, alike: &alike };
        Ok(Reboot::new(own, edit, &setting, self.rules))
    }

    /// Whether another group's pool is to have a MachineConfig of ours. `has` says whether it has one now.
    async fn wants_policy(&self, pool: &MachineConfigPool, asks: bool, has: bool, cx: &Reader) -> Result<bool, Error> {
        // As in that group's own pass, its nodes count before its status, which is seconds behind them.
        let matching = nodes_of(pool, cx).await;
        let mut running = BTreeSet::from_iter(all_nodes(pool, &matching).into_iter().map(|node| &node.current_config));
        running.extend(running.is_empty().then_some(&pool.status.configuration.name));
        let mut release = Release::LATEST;
        for name in running {
            let its = cx.get::<MachineConfig>(name).await?.as_ref().and_then(rendered::release).unwrap_or(self.release);
            release = std::cmp::min_by_key(release, its, |release| release.number);
        }
        let set = cx.get::<DaemonSetView>((self.namespace, exporter_name(&pool.name_any()))).await?;
        let policy = set.map(|set| Running::of(&set).policy);
        Ok(selinux::wanted(asks, pool, release, has, policy, false, cx).await? == Wanted::Custom)
    }

    /// Waits until the turn is next. With `takes`, also takes it.
    pub(crate) async fn ask(&self, reboot: &Reboot, turn: &Turn, takes: bool, cx: &Context) -> Result<(), Stop> {
        if reboot.is_staged && matches!(self.rules.reboots, Gate::Turn(_)) {
            return Ok(());
        }
        let explain = |wait| self.rules.explain(wait, &reboot.pool, &reboot.description(self.rules), cx.now());
        self.ask_for(turn, takes, cx).await.map_err(explain)
    }

    pub(super) async fn ask_for(&self, turn: &Turn, takes: bool, cx: &Context) -> Result<(), Stop> {
        match &self.rules.reboots {
            Gate::Open => Ok(()),
            Gate::Closed(stop) => {
                self.postpone(turn, cx).await;
                Err(stop.clone())
            }
            Gate::Turn(_) if takes => cx.take_turn(turn).await,
            Gate::Turn(_) => cx.queue_for_turn(turn).await,
        }
    }

    /// Keeps the approval of a write that cannot be made now.
    pub(crate) async fn postpone(&self, turn: &Turn, cx: &Context) {
        let _ = cx.queue_for_turn(&turn.clone().postponed()).await;
    }

    /// Brings the caches up to date with all that a reboot of `pool` rests on, and makes sure that the plan still stands.
    pub(crate) async fn catch_up(&self, pool: &str, cx: &Context) -> Result<(), Error> {
        if self.rules.reboots.is_open() {
            cx.get_live::<MachineConfigPool>(pool).await?;
        } else {
            cx.catch_up::<MachineConfigPool>(&Selector::default()).await?;
            cx.catch_up::<MachineConfig>(&Expression::Exists(ROLE_LABEL.into()).into()).await?;
        }
        cx.confirm().await
    }

    /// Takes in how the write, or the dry run before it, ended. `Ok(true)` says that the MachineConfig was written.
    pub(crate) async fn sent(
        &self,
        reboot: &Reboot,
        turn: &Turn,
        outcome: Result<bool, Error>,
        cx: &Context,
    ) -> Result<(), Error> {
        if !self.took(turn, outcome, cx).await? {
            return Ok(());
        }
        self.note_fix(reboot);
        if !self.rules.reboots.is_open() && !reboot.is_staged {
            cx.event("TurnTaken", &format!("{} has its turn to {}", reboot.pool, reboot.description(self.rules))).await;
        }
        announce(reboot, cx).await;
        Ok(())
    }

    /// Tells the runtime how a write under `turn` ended, and passes that on.
    pub(super) async fn took(&self, turn: &Turn, outcome: Result<bool, Error>, cx: &Context) -> Result<bool, Error> {
        match &outcome {
            Ok(true) => cx.use_approval(turn).await?,
            // A refusal would come again. After any other failure the turn keeps its place, so that the order holds.
            Err(error) if matches!(error.code(), Some(400 | 403 | 413 | 422)) => cx.give_way(turn),
            _ => {}
        }
        outcome
    }

    /// Gives the degraded pools time to take a write that has just been made.
    pub(crate) fn note_fix(&self, reboot: &Reboot) {
        for pool in reboot.degraded.iter().filter(|_| reboot.is_undo || reboot.edit.before.is_some()) {
            self.recent.note_fix(pool);
        }
    }
}

/// Records the Event for a write that has just been made, unless no node gets other content from it.
pub(crate) async fn announce(Reboot { pool, edit, effects, .. }: &Reboot, cx: &Context) {
    let nodes = |PoolReboot { pool, nodes, paused, .. }: &PoolReboot| {
        format!("the {nodes} nodes of {pool}{}", if *paused { " (once it is resumed)" } else { "" })
    };
    if !effects.is_empty() {
        let (name, nodes) = (machine_config::name(pool), some(&effects.iter().map(nodes).collect::<Vec<_>>(), ", "));
        cx.event("PoolRebootCaused", &format!("{}d MachineConfig {name}, so {nodes} will reboot", edit.verb())).await;
    }
}

fn is_ours(config: &MachineConfig) -> bool {
    config.annotations().contains_key("coppice.dev/root")
        || config.owner_references().iter().any(operator::is_referred_to_by)
}
