//! Deletes the objects of pools that no node group has any more, and waits for the reboots that this causes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use coppice_actors::{Context, Error, Key, Stop};
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::ConfigMap};
use kube::ResourceExt;

use super::{
    Tree,
    arrival::{Arrival, Awaited},
    exporter_config,
    pool_wait::{self, PoolWait, paused},
    rollout::{
        REBOOTS,
        govern::Leave,
        reboot::Reboot,
        recent::Recent,
        send::{Sender, announce},
    },
    state::UPDATING,
};
use crate::{
    Platform, Settings,
    api::machine_config::{MachineConfig, MachineConfigPool},
    manifests::{EXPORTER_PREFIX, config_map, exporter_name, machine_config},
    platform::{
        hold::Hold,
        pool_state::{PoolState, nodes_of},
        pools,
        reboots::Edit,
        rendered::POLICY_CONFIG_PREFIX,
    },
};

pub(super) struct Pruning<'a> {
    sender: Sender<'a>,
    has_pools: bool,
    /// For the pools of all groups, whether the group asks for the policy.
    kept: BTreeMap<String, bool>,
    /// Anything beyond `kept` may then be that group's: a typing error in a pool's name must not reboot that pool.
    has_unresolved_group: bool,
    cx: &'a Context,
}

impl<'a> Pruning<'a> {
    pub(super) fn of(
        trees: &'a [Arc<Tree>],
        settings: &'a Settings,
        recent: &'a Recent,
        cx: &'a Context,
    ) -> Option<Self> {
        let (mut shared, mut kept, mut has_unresolved_group) = (None, BTreeMap::new(), false);
        for tree in trees {
            match &**tree {
                Tree::Shared(found) => shared = shared.or(Some(found)),
                Tree::Invalid { pools: None, .. } => has_unresolved_group = true,
                _ => {}
            }
            let asks_for_policy = matches!(&**tree, Tree::Group(group) if group.asks_for_policy);
            kept.extend(tree.pools().into_iter().map(|pool| (pool.to_owned(), asks_for_policy)));
        }
        let sender = Sender { rules: &shared?.rules, release: shared?.release, namespace: &settings.namespace, recent };
        Some(Self { sender, has_pools: settings.platform == Platform::OpenShift, kept, has_unresolved_group, cx })
    }

    fn names(&self, name: fn(&str) -> String) -> Vec<String> {
        self.kept.keys().map(|pool| name(pool)).collect()
    }

    /// What fails or waits for one pool holds up no other. A failure is told before a wait.
    pub(super) async fn delete_strays(&self) -> Result<(), Stop> {
        if self.has_unresolved_group {
            return Ok(());
        }
        let (cx, namespace) = (self.cx, Some(self.sender.namespace));
        let sets = cx.strays::<DaemonSet>(namespace, self.names(exporter_name)).await?;
        let (mut configs, mut stops) = (Vec::new(), Vec::<Stop>::new());
        if self.has_pools {
            configs = cx.strays::<MachineConfig>(None, self.names(machine_config::name)).await?;
            // A pool may be out of its group only by its cached labels. If so, reading it replaces the plan and this pass.
            // One that waits for its turn is read when that has come.
            let at_once = if self.sender.rules.exist { &[] } else { &configs[..] };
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
        let mut spared = self.names(machine_config::name);
        if !sets.is_empty()
            && let Err(error) = cx.prune::<DaemonSet>(namespace, self.names(exporter_name)).await
        {
            stops.push(error.into());
            let left = cx.strays::<DaemonSet>(namespace, self.names(exporter_name)).await?;
            spared.extend(pools_of(&left, EXPORTER_PREFIX).map(machine_config::name));
            configs.retain(|config| !spared.iter().any(|name| name == config.name()));
        }
        if self.sender.rules.exist {
            for key in &configs {
                stops.extend(Box::pin(self.delete_in_turn(key)).await.err());
            }
        } else if !configs.is_empty() {
            stops.extend(Box::pin(self.delete_at_once(&configs, spared)).await.err().map(Stop::from));
        }
        stops.extend(cx.prune::<ConfigMap>(namespace, self.names(exporter_name)).await.err().map(Stop::from));
        if self.has_pools {
            stops.extend(self.prune_inherited_files().await.err().map(Stop::from));
        }
        stops.into_iter().min_by_key(|stop| !stop.to_step().is_failed()).map_or(Ok(()), Err)
    }

    async fn observe(&self, key: &Key) -> Result<Option<Reboot>, Error> {
        let pool = key.name().strip_prefix(POLICY_CONFIG_PREFIX).unwrap_or(key.name());
        let Some(config) = self.cx.get::<MachineConfig>(key).await? else { return Ok(None) };
        self.sender.observe(pool, Edit { before: Some(config), after: None }, &self.kept, self.cx).await.map(Some)
    }

    async fn delete_at_once(&self, configs: &[Key], spared: Vec<String>) -> Result<(), Error> {
        let mut reboots = BTreeMap::new();
        for key in configs {
            reboots.extend(self.observe(key).await.ok().flatten().map(|reboot| (key, reboot)));
        }
        for deleted in self.cx.prune::<MachineConfig>(None, spared).await? {
            let Some(reboot) = reboots.get(&deleted) else { continue };
            self.sender.note_fix(reboot);
            announce(reboot, self.cx).await;
        }
        Ok(())
    }

    /// Queues, looks again, takes the turn, and deletes.
    async fn delete_in_turn(&self, key: &Key) -> Result<(), Stop> {
        let (cx, sender) = (self.cx, &self.sender);
        for takes in [false, true] {
            let Some(reboot) = self.observe(key).await? else { return Ok(()) };
            let turn = reboot.turn(sender.rules, cx.now());
            let pool = cx.get::<MachineConfigPool>(&reboot.pool).await?;
            if !sender.rules.stages && pool.is_some_and(|pool| Hold::of(&pool) == Hold::Theirs) {
                sender.postpone(&turn, cx).await;
                return Err(paused(&[reboot.pool]));
            }
            sender.ask(&reboot, &turn, takes, cx).await?;
            match takes {
                false => sender.catch_up(&reboot.pool, cx).await?,
                true => sender.sent(&reboot, &turn, cx.delete::<MachineConfig>(key).await, cx).await?,
            }
        }
        Ok(())
    }

    /// The Go operator leaves a removed group's ConfigMap with its KubeletConfig.
    async fn prune_inherited_files(&self) -> Result<(), Error> {
        for key in self.cx.keys::<ConfigMap>(Some(self.sender.namespace), &config_map::generated()).await? {
            let is_stray = key.name().strip_prefix(EXPORTER_PREFIX).is_some_and(|pool| !self.kept.contains_key(pool));
            if is_stray && self.cx.get(&key).await?.is_some_and(|config| config_map::is_inherited(&config)) {
                exporter_config::delete(&key, self.cx).await?;
            }
        }
        Ok(())
    }

    /// Lets go of the pools that we hold and no group has. Without rules that is any, since no group then looks.
    pub(super) async fn release_pools(&self) -> Vec<Result<(), Stop>> {
        let (cx, mut outcomes) = (self.cx, Vec::new());
        let governed = if self.has_pools { pools::governed(cx).await } else { Ok(Vec::new()) };
        for pool in governed.iter().flatten().map(Key::name) {
            let is_kept = self.kept.contains_key(pool);
            if (is_kept && self.sender.rules.reboots.is_open()) || !(is_kept || self.has_unresolved_group) {
                outcomes.push(Box::pin(self.sender.govern(pool, Leave::Release, cx)).await);
            }
        }
        outcomes.extend(governed.err().map(|error| Err(error.into())));
        outcomes
    }

    /// The pools and their nodes tell which still have a deleted MachineConfig of ours, so a restart forgets none.
    pub(super) async fn wait_for_reboots(&self) -> Result<(), Stop> {
        if self.has_unresolved_group {
            return Ok(());
        }
        let (cx, mut waits) = (self.cx, Vec::new());
        let kept = self.kept.keys().cloned().collect();
        for pool in if self.has_pools { pools::with_policy_beyond(&kept, cx).await? } else { Vec::new() } {
            let (name, nodes) = (pool.name_any(), nodes_of(&pool, cx).await);
            let mut owners = pools::listed_policies(&pool);
            owners.insert(&name);
            for config in owners.into_iter().filter(|owner| !kept.contains(*owner)).map(machine_config::name) {
                // One that pruning spared is somebody else's.
                if cx.get::<MachineConfig>(&config).await?.is_some_and(|it| it.metadata.deletion_timestamp.is_none()) {
                    continue;
                }
                let arrival = Arrival::read(&pool, &nodes, Awaited::Absent(&config), false, cx).await?;
                if arrival != Arrival::Arrived {
                    let context = " to drop the SELinux policy of a removed node group";
                    waits.push(PoolWait::read(&pool, &nodes, arrival, context, self.sender.recent, cx).await);
                    break;
                }
            }
        }
        pool_wait::outcome(waits.iter(), &mut Vec::new())?;
        // A pool that was resumed as it was released has nothing of ours to tell it by.
        for name in cx.held_turns(REBOOTS).await.iter().flat_map(|held| &held.covers) {
            let Some(pool) = cx.get::<MachineConfigPool>(name).await?.filter(|pool| !pool.spec.paused) else {
                continue;
            };
            if PoolState::has_work(&pool, &nodes_of(&pool, cx).await) {
                return Err(Stop::wait(format!("{name} is updating in its last turn")).reason(UPDATING));
            }
        }
        Ok(())
    }
}

/// The pools that `objects` are named after.
fn pools_of<'a>(objects: &'a [Key], prefix: &'a str) -> impl Iterator<Item = &'a str> {
    objects.iter().filter_map(move |object| object.name().strip_prefix(prefix))
}
