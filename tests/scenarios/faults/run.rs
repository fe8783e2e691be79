//! Plays edits against replicas on a fresh in-memory API, and keeps what the oracle needs to know.

use std::time::Duration;

use coppice_sandbox::{Cluster, Snapshot, Webhook};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    inputs::{Edit, Inputs, KUBELET_POLICIES, POOLS},
    reboots::{Approval, Witness},
    replica::Replica,
};
use crate::{
    harness::prepare,
    kinds::{DAEMON_SET, KUBELET_CONFIG, MACHINE_CONFIG, OPERATOR, POOL},
    others::webhooks::{mirror, raise_ignition},
    stage::{NODES, ROLE_LABEL, exporter, machine_config},
    world::{ROOT, World},
};

/// The longest that a pass can take from its live read to its write: three requests that each all but time out.
const SLOWEST_PASS: Duration = Duration::from_secs(90);

/// The moment when a pool's pods were reported ready, and what they ran.
pub(super) struct Readiness {
    pub(super) at: Instant,
    pub(super) pool: usize,
    pub(super) template: Value,
}

pub(super) struct Run {
    pub(super) world: World,
    pub(super) replicas: Vec<Replica>,
    /// Each state of the inputs, from when it came into force.
    pub(super) timeline: Vec<(Instant, Inputs)>,
    /// Each generation of the resource, from when it was stored. After a restore the numbers repeat.
    pub(super) generations: Vec<(Instant, i64, Inputs)>,
    pub(super) restores: Vec<Instant>,
    /// After each, the trees have forgotten their fights, as after a restart of the process.
    pub(super) supervisor_panics: Vec<Instant>,
    /// Those that move images to a mirror and raise the Ignition version, if the cluster has them.
    pub(super) webhooks: Vec<Webhook>,
    backup: Option<(Snapshot, Inputs)>,
    pub(super) readiness: Vec<Readiness>,
    /// When requests were kept on their way, so that a write could land after its reason had gone.
    pub(super) delays: Vec<(Instant, Instant)>,
    pub(super) witness: Witness,
    pub(super) approvals: Vec<Approval>,
    /// When a pool may have begun to roll, or to count, for a cause that is not the operator's.
    pub(super) others_rolled: Vec<(Instant, usize)>,
    /// The uid of the MachineConfig that each pool last settled on.
    settled_on: [Option<Value>; POOLS.len()],
}

impl Run {
    /// Sets the cluster up with settled pools and a resource without groups. The replicas are not started.
    pub(super) async fn new(replicas: usize) -> Self {
        let mut world = World::new(Cluster::memory().into());
        prepare(&world.cluster).await.unwrap();
        world.settings.scheduler = false;
        world.add_pools(&POOLS).await;
        world.put(OPERATOR, ROOT, json!({"spec": {}})).await;
        let generation =
            world.patch(OPERATOR, ROOT, Inputs::default().resource()).await["metadata"]["generation"].take();
        let witness = Witness::default();
        let replica = |name| Replica::new(witness.in_front_of(world.cluster.client()), name, replicas > 1);
        let names = ["first", "second"].into_iter().take(replicas);
        Self {
            replicas: names.map(replica).collect(),
            world,
            timeline: vec![(Instant::now(), Inputs::default())],
            generations: vec![(Instant::now(), generation.as_i64().unwrap(), Inputs::default())],
            restores: Vec::new(),
            supervisor_panics: Vec::new(),
            webhooks: Vec::new(),
            backup: None,
            readiness: Vec::new(),
            delays: Vec::new(),
            witness,
            approvals: Vec::new(),
            others_rolled: Vec::new(),
            settled_on: POOLS.map(|_| Some(Value::Null)),
        }
    }

    pub(super) async fn add_webhooks(&mut self) {
        let cluster = &self.world.cluster;
        self.webhooks.push(cluster.webhook(DAEMON_SET.plural, mirror).await.unwrap());
        self.webhooks.push(cluster.webhook(MACHINE_CONFIG.plural, raise_ignition).await.unwrap());
    }

    pub(super) async fn back_up(&mut self) {
        self.backup = Some((self.world.cluster.snapshot().await.unwrap(), self.inputs()));
    }

    /// Makes the present the state that stale lists show.
    pub(super) async fn remember(&self) {
        for replica in &self.replicas {
            replica.faults.remember().await.unwrap();
        }
    }

    /// Restores the last backup, if there is one.
    pub(super) async fn restore(&mut self) {
        let Some((snapshot, inputs)) = &self.backup else { return };
        self.world.cluster.restore(snapshot).await.unwrap();
        // A restore restarts every API server, so none can still lag in the history that it has undone.
        self.remember().await;
        let generation = self.world.field(OPERATOR, ROOT, "/metadata/generation").await.as_i64().unwrap();
        self.timeline.push((Instant::now(), *inputs));
        self.generations.push((Instant::now(), generation, *inputs));
        self.restores.push(Instant::now());
        self.settled_on = POOLS.map(|_| None);
    }

    pub(super) fn start(&mut self, replica: usize) {
        self.replicas[replica].start(&self.world);
    }

    pub(super) fn inputs(&self) -> Inputs {
        self.timeline.last().unwrap().1
    }

    pub(super) fn moment(&self, at: Instant) -> String {
        format!("{:?}", at - self.timeline[0].0)
    }

    /// The earliest that a write which landed then was decided. A request takes no time, unless a fault kept it.
    pub(super) fn sent_since(&self, landed: Instant) -> Instant {
        let kept = self.delays.iter().filter(|(from, to)| *from <= landed && landed <= *to + SLOWEST_PASS);
        kept.map(|(from, _)| *from).min().unwrap_or(landed)
    }

    /// Each state of the inputs between two moments.
    pub(super) fn in_force(&self, since: Instant, until: Instant) -> impl Iterator<Item = &Inputs> {
        let ends = self.timeline.iter().skip(1).map(|(at, _)| *at).chain([until]);
        let states = self.timeline.iter().zip(ends).filter(move |((from, _), to)| *from <= until && *to >= since);
        states.map(|((_, inputs), _)| inputs)
    }

    /// Approves what the status shows as waiting for that, of one pool or of all.
    pub(super) async fn approve(&mut self, pool: Option<usize>) {
        for turn in self.world.turns().await {
            if turn["approval"].is_object() && pool.is_none_or(|pool| turn["name"] == POOLS[pool]) {
                let approval = turn["approval"].clone();
                self.approvals.push(Approval { at: Instant::now(), turn });
                self.world.approve(&approval).await;
            }
        }
    }

    /// A line for each write that reached the API, with the start of its body.
    pub(super) fn writes(&self) -> String {
        let mut lines = Vec::new();
        for replica in &self.replicas {
            for write in replica.delivered.writes().iter().filter(|write| write.resource != "leases") {
                let (at, body) = (write.at - self.timeline[0].0, write.body.clone().unwrap_or_default().to_string());
                lines.push((at, format!("  {at:?} {}: {write} {body:.160}\n", replica.name)));
            }
        }
        lines.sort_by_key(|(at, _)| *at);
        lines.into_iter().map(|(_, line)| line).collect()
    }

    pub(super) async fn edit(&mut self, edit: Edit) {
        let (before, world) = (self.inputs(), &self.world);
        let mut inputs = before;
        inputs.edit(edit);
        self.timeline.push((Instant::now(), inputs));
        if let Edit::PausePool(pool, _) | Edit::Team(pool, _) = edit {
            self.others_rolled.push((Instant::now(), pool));
        }
        match edit {
            Edit::Group(..) | Edit::Reverse | Edit::PauseResource(_) | Edit::Rollout(_) => {
                let root = world.patch(OPERATOR, ROOT, inputs.resource()).await;
                self.generations.push((Instant::now(), root["metadata"]["generation"].as_i64().unwrap(), inputs));
            }
            Edit::PausePool(pool, paused) => {
                world.patch(POOL, POOLS[pool], json!({"spec": {"paused": paused}})).await;
                self.settled_on[pool] = None;
            }
            Edit::Team(pool, member) => {
                world
                    .patch(POOL, POOLS[pool], json!({"metadata": {"labels": {"team": member.then_some("yes")}}}))
                    .await;
            }
            Edit::Kubelet(pool, Some(policy)) => {
                let spec = json!({
                    "machineConfigPoolSelector": {"matchLabels": {ROLE_LABEL: POOLS[pool]}},
                    "kubeletConfig": {"topologyManagerPolicy": KUBELET_POLICIES[policy]},
                });
                world.put(KUBELET_CONFIG, POOLS[pool], json!({"spec": spec})).await;
            }
            Edit::Kubelet(pool, None) if before.kubelet[pool].is_some() => {
                world.delete(KUBELET_CONFIG, POOLS[pool]).await
            }
            Edit::Kubelet(..) => {}
        }
    }

    /// Starts a pool on its present MachineConfigs, and leaves it half way.
    pub(super) async fn begin_rollout(&mut self, pool: usize) {
        self.others_rolled.push((Instant::now(), pool));
        self.world.render_pool(POOLS[pool]).await;
        self.world.report_pool(POOLS[pool], 1).await;
        self.settled_on[pool] = None;
    }

    /// Finishes whatever a pool's nodes and pods have to do. Tells whether there was anything.
    pub(super) async fn advance(&mut self, pool: usize) -> bool {
        let (world, name) = (&self.world, POOLS[pool]);
        let uid = async || Some(world.field(MACHINE_CONFIG, &machine_config(name), "/metadata/uid").await);
        let config = uid().await;
        let rolls_nodes = self.settled_on[pool] != config && !self.inputs().paused[pool];
        if rolls_nodes {
            world.settle_pool(name).await;
            // If the operator has written meanwhile, the pool may have been rendered with either.
            self.settled_on[pool] = if uid().await == config { config } else { None };
        }
        let set = world.get(DAEMON_SET, &exporter(name)).await;
        let rolls_pods = set["status"]["observedGeneration"] != set["metadata"]["generation"];
        if rolls_pods {
            self.readiness.push(Readiness { at: Instant::now(), pool, template: set["spec"]["template"].clone() });
            let status = json!({
                "observedGeneration": set["metadata"]["generation"],
                "desiredNumberScheduled": NODES,
                "currentNumberScheduled": NODES,
                "numberMisscheduled": 0,
                "numberReady": NODES,
                "updatedNumberScheduled": NODES,
            });
            // The operator may have deleted it since it was read.
            let _ = world.try_patch_status(DAEMON_SET, &exporter(name), status).await;
        }
        rolls_nodes || rolls_pods
    }

    /// Lets a moment pass and advances every pool. Tells whether the resource is then Available with nothing left to do.
    pub(super) async fn tick(&mut self, pause: Duration) -> bool {
        sleep(pause).await;
        let mut moved = false;
        for pool in 0..POOLS.len() {
            moved |= self.advance(pool).await;
        }
        !moved && self.world.verdict().await == "Available"
    }

    /// Approves all and advances the pools, until the resource is Available and has stayed so for longer than any
    /// backoff, lease or silent watch lasts.
    pub(super) async fn converge(&mut self) -> Result<(), String> {
        let mut calm = false;
        for _ in 0..80 {
            self.approve(None).await;
            let was_calm = calm;
            calm = self.tick(Duration::from_secs(if calm { 90 } else { 10 })).await;
            if calm && was_calm {
                return Ok(());
            }
        }
        Err(format!("it did not converge: {}", self.world.status().await))
    }
}
