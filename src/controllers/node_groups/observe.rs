//! The reads of a group's pass. It writes nothing, and each read subscribes the group.

use std::collections::BTreeMap;

use coppice_actors::{Context, Key, Stop};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};

use super::{
    arrival::{Arrival, Awaited},
    exporter_config,
    exporters::is_foreign,
    group::{Group, Pool},
    kubelet::NODE_POOL_LABEL,
    members::Members,
    pool_view::PoolView,
    pool_wait::{PoolWait, Standing},
    rollout::{REBOOTS, recent::Recent, send::Sender},
    selinux::{self, Wanted},
    snapshot::{Config, Found, Machines, Pending, Snapshot},
    state::Memory,
    unsettled::Unsettled,
};
use crate::{
    Platform, Settings,
    api::{
        daemon_set::DaemonSetView,
        machine_config::{MachineConfig, MachineConfigPool, ROLE_LABEL},
        operator,
        text::excerpt,
    },
    manifests::{exporter_name, machine_config, one_label, running::Running},
    platform::{
        hold,
        nodes::NodeFacts,
        pool_state::nodes_of,
        pools::{self, WORKER},
        reboots::Edit,
        selector,
    },
};

/// What a group's pass works with.
#[derive(Clone, Copy)]
pub(super) struct Pass<'a> {
    pub(super) group: &'a Group,
    pub(super) settings: &'a Settings,
    pub(super) recent: &'a Recent,
    pub(super) cx: &'a Context,
}

impl<'a> Pass<'a> {
    pub(super) fn sender(&self) -> Sender<'a> {
        let (common, namespace) = (&self.group.common, &self.settings.namespace);
        Sender { rules: &common.rules, release: common.release, namespace, recent: self.recent }
    }

    /// Reads all pools before any write, so that a group that cannot get its exporters does not reboot.
    pub(super) async fn observe(&self, memory: &Memory) -> Result<Snapshot<'a>, Stop> {
        let (mut pools, mut found) =
            (Vec::with_capacity(self.group.pools.len()), Vec::with_capacity(self.group.pools.len()));
        for pool in &self.group.pools {
            let (view, rest) = Box::pin(self.pool(pool, memory)).await?;
            pools.push(view);
            found.push(rest);
        }
        Ok(Snapshot { group: self.group, pools, found, now: self.cx.now() })
    }

    async fn pool(&self, pool: &'a Pool, memory: &Memory) -> Result<(PoolView<'a>, Found), Stop> {
        let (Self { group, settings, cx, .. }, name) = (*self, &pool.name);
        let key = Key::from((&settings.namespace, exporter_name(name)));
        let set = cx.get::<DaemonSetView>(&key).await?;
        let has_foreign_status =
            set.iter().any(|set| set.status.iter().any(|it| is_foreign(it, set.metadata.generation)));
        let running = set.map(|set| Running::of(&set));
        let mut found = Found { config_map: cx.get(&key).await?, has_foreign_status, ..Found::default() };
        let (recorded, tolerations) =
            (running.as_ref().map_or(&[][..], |it| &it.left_out), group.exporter.tolerations());
        let label = match settings.platform {
            Platform::HyperShift => NODE_POOL_LABEL,
            Platform::Kubernetes => &settings.pool_label,
            Platform::OpenShift => {
                let machines = cx.get::<MachineConfigPool>(name).await?.ok_or_else(|| gone(name))?;
                let (node_selector, selector) = node_selector(&machines)?;
                let members = Members::of_pool(pool, &selector, tolerations, recorded, cx).await?;
                let view = PoolView {
                    group,
                    pool,
                    key,
                    is_paused: machines.spec.paused && !hold::is_ours(&machines),
                    running,
                    members,
                    node_selector,
                };
                found.conditions = settings.forward_pool_conditions.then(|| machines.status.conditions.clone());
                found.kubelet = exporter_config::rendered_settings(&machines, group.common.release, cx).await?;
                found.machines = Some(Box::new(Box::pin(self.machines(&view, machines, memory)).await?));
                return Ok((view, found));
            }
        };
        let node_selector = LabelSelector { match_labels: Some(one_label((label, name))), match_expressions: None };
        let selector = Selector::from_iter([(label.to_owned(), name.clone())]);
        let members = Members::by_label(&selector, tolerations, recorded, cx).await?;
        Ok((PoolView { group, pool, key, is_paused: false, running, members, node_selector }, found))
    }

    async fn machines(&self, view: &PoolView<'_>, pool: MachineConfigPool, memory: &Memory) -> Result<Machines, Stop> {
        let (Self { group, settings, cx, .. }, own) = (*self, &view.pool.name);
        let name = machine_config::name(own);
        let release = selinux::oldest_release(view.pool, &pool, &view.members, settings, cx).await?;
        let live = cx.get::<MachineConfig>(&name).await?;
        let (running, ran_without) = (view.running_policy(), memory.without_policy.contains(own));
        let wanted =
            selinux::wanted(group.asks_for_policy, &pool, release, live.is_some(), running, ran_without, cx).await?;
        let is_wanted = wanted == Wanted::Custom;
        let labels = match pool.spec.machine_config_selector.as_ref().map(|selector| config_labels(own, selector)) {
            Some(_) if !is_wanted && live.as_ref().is_some_and(has_other_controller) => Err(Config::NotOurs),
            Some(Err(_)) if !is_wanted => Ok(BTreeMap::new()),
            Some(labels) => labels.map_err(Config::Impossible),
            None => Err(Config::NotOurs),
        };
        let labels = match labels {
            Ok(labels) => labels,
            Err(config) => return Ok(Machines { pool, release, wanted, config, waits: Vec::new() }),
        };

        let apply = |config: &mut MachineConfig| machine_config::apply(config, &labels, release);
        let after = is_wanted.then(|| {
            let mut config = live.clone().unwrap_or_default();
            config.metadata.name = Some(name.clone());
            apply(&mut config);
            config
        });
        let staying = live.as_ref().filter(|config| is_wanted || config.metadata.deletion_timestamp.is_none());
        let is_pending = match (staying, &after) {
            (Some(before), Some(after)) => {
                (before.spec != after.spec || before.labels() != after.labels()) && cx.would_write(&name, apply).await?
            }
            (before, after) => before.is_some() != after.is_some(),
        };

        let (awaited, mut waits) = (staying.map_or(Awaited::Absent(&name), Awaited::Present), Vec::new());
        // One that is being deleted is rendered for as long as it is there, and is then in neither of the pool's lists.
        let is_changing = |pool: &str| memory.changing.contains(pool) || (live.is_some() && staying.is_none());
        let nodes = view.members.nodes.as_deref().unwrap_or_default();
        waits.push(self.wait(&pool, nodes, awaited, is_changing(own)).await?);
        for other in
            self.inheritors(view, &pool, after.as_ref().or(live.as_ref()).map_or(&labels, |it| it.labels())).await?
        {
            waits.push(self.wait(&other, &nodes_of(&other, cx).await, awaited, is_changing(&other.name_any())).await?);
        }
        let pending = match is_pending {
            true => Some(Box::pin(self.pending(view, Edit { before: live.clone(), after })).await),
            false => None,
        };
        Ok(Machines {
            pool,
            release,
            wanted,
            config: Config::Ours { live: live.map(Box::new), labels, pending },
            waits,
        })
    }

    async fn pending(&self, view: &PoolView<'_>, edit: Edit) -> Result<Box<Pending>, Stop> {
        let (cx, own) = (self.cx, &view.pool.name);
        let has_turn = cx.held_turns(REBOOTS).await.iter().any(|held| held.name == *own);
        let exporters = match has_turn || edit.after.is_none() {
            true => Unsettled::read(&self.settings.namespace, own, cx).await?,
            false => None,
        };
        let mut reboot = self.sender().observe(own, edit, &view.pool.relatives, cx).await?;
        reboot.is_undo |= has_turn && exporters.as_ref().is_some_and(|exporters| exporters.has_fault);
        Ok(Box::new(Pending { reboot, exporters }))
    }

    async fn wait(
        &self,
        pool: &MachineConfigPool,
        nodes: &[NodeFacts],
        awaited: Awaited<'_>,
        is_changing: bool,
    ) -> Result<PoolWait, Stop> {
        let (cx, mut live) = (self.cx, None);
        let mut arrival = Arrival::read(pool, nodes, awaited, is_changing, cx).await?;
        if is_changing && matches!(awaited, Awaited::Absent(_)) && arrival == Arrival::Arrived {
            // After a quick create and delete, a pool cached before both looks just like one that has seen both.
            let name = pool.name_any();
            let pool = live.insert(cx.get_live(&name).await?.ok_or_else(|| gone(&name))?);
            arrival = Arrival::read(pool, nodes, awaited, true, cx).await?;
        }
        let mut wait = PoolWait::read(live.as_ref().unwrap_or(pool), nodes, arrival, "", self.recent, cx).await;
        // Without rules there is no turn whose wait would tell of the change, and pruning is about to resume the pool.
        if wait.standing == Standing::Held && self.group.common.rules.reboots.is_open() {
            wait.standing = Standing::Updating(format!("{} is about to be resumed", wait.name));
        }
        Ok(wait)
    }

    /// The other pools that select a MachineConfig with these labels, and have nodes under the DaemonSet.
    async fn inheritors(
        &self,
        view: &PoolView<'_>,
        pool: &MachineConfigPool,
        labels: &BTreeMap<String, String>,
    ) -> Result<Vec<MachineConfigPool>, Stop> {
        if view.members.are_visible(pool) || view.pool.name != WORKER {
            return Ok(view
                .members
                .other_pools
                .iter()
                .filter(|other| pools::selects(other, labels))
                .cloned()
                .collect());
        }
        // Without the nodes to tell, any pool that inherits from the workers is taken to have some of them.
        let mut all = pools::selecting(labels, self.cx).await?;
        // While they cannot be read, the DaemonSet leaves out no other pools than it does already.
        let is_left_out = |name: &String| match &view.members.nodes {
            Ok(_) => view.pool.outranked_by.contains(name),
            Err(_) => view.running.as_ref().is_some_and(|running| running.left_out.contains(name)),
        };
        all.retain(|other| other.name_any() != WORKER && !is_left_out(&other.name_any()));
        Ok(all)
    }
}

fn gone(pool: &str) -> Stop {
    Stop::wait(format!("MachineConfigPool {pool} is gone"))
}

fn has_other_controller(config: &MachineConfig) -> bool {
    config.owner_references().iter().any(|owner| owner.controller == Some(true) && !operator::is_referred_to_by(owner))
}

fn node_selector(pool: &MachineConfigPool) -> Result<(LabelSelector, Selector), Stop> {
    let fault = |problem| Stop::fail(format!("MachineConfigPool {}: spec.nodeSelector{problem}", pool.name_any()));
    let labels = pool.spec.node_selector.clone().unwrap_or_default();
    match selector::parse(&labels) {
        Err(error) => Err(fault(format!(".{error}"))),
        // Such a pool has no nodes, whereas such a DaemonSet would run on all of them.
        Ok(selector) if selector.selects_all() => Err(fault(": it is empty or not set".to_owned())),
        Ok(selector) => Ok((labels, selector)),
    }
}

/// The labels by which the pool will select its MachineConfig.
fn config_labels(pool: &str, selector: &LabelSelector) -> Result<BTreeMap<String, String>, Stop> {
    let fault = |problem: String| {
        let problem = format!("MachineConfigPool {pool}: spec.machineConfigSelector{}", excerpt(&problem));
        Stop::fail(problem).reason("MachineConfigFailed")
    };
    let parsed = selector::parse(selector).map_err(|error| fault(format!(".{error}")))?;
    let own = selector.match_labels.clone().filter(|labels| !labels.is_empty());
    let labels = own.unwrap_or_else(|| one_label((ROLE_LABEL, pool)));
    if parsed.selects_all() || !parsed.matches(&labels) {
        return Err(fault(format!(": {:?} would not select a MachineConfig labelled {labels:?}", parsed.to_string())));
    }
    Ok(labels)
}
