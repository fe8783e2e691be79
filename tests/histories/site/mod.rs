//! The world of the operator's histories: a small OpenShift cluster, its admin, and others who act on it.

mod admin;
pub(super) mod asked;
mod machines;
mod panics;
pub(super) mod pods;
pub(super) mod pools;
mod queue;
pub(super) mod steps;
mod webhooks;

use std::time::Duration;

use coppice_actors::{Config, Election, Runtime};
use coppice_operator::{Platform, Settings, simulated::platform_crds};
use coppice_sandbox::{
    Action, Change, Disturbance, Model, Outcome, Proxy, Rng, Run, SimulatedCluster, Simulation, Webhook,
};
use serde_json::{Value, json};
use tokio::{task::JoinHandle, time::Instant};

pub(super) use self::admin::{KUBELET_POLICIES, is_record};
use self::{
    asked::Asked,
    panics::PanickingLogger,
    pools::{CONFIGS, NAMESPACE, POOLS, Pool},
    queue::Queue,
    steps::Step,
};
use super::oracle::{Oracle, ending};

pub(super) const ROOTS: &str = "numaresourcesoperators";
/// Longer than any backoff, Lease or silent watch lasts.
pub(super) const RECOVERY: Duration = Duration::from_secs(100);

pub(super) fn simulation() -> Simulation<Site> {
    Simulation::new(|process| {
        let election = (process.replicas > 1).then(|| Election::new(NAMESPACE, "operator", &*process.identity));
        let runtime = operator(process.client.clone(), NAMESPACE, election);
        process.on_failure(runtime.explainer());
        runtime.run(process.shutdown)
    })
    .replicas(2)
}

fn operator(client: kube::Client, namespace: &str, election: Option<Election>) -> Runtime {
    let (mut config, mut settings) = (Config::default(), Settings::new(Platform::OpenShift, namespace));
    (config.election, settings.exporter_image, settings.scheduler) =
        (election, "example.test/exporter:1".into(), false);
    let mut runtime = Runtime::with_config(client, config);
    coppice_operator::add_to(&mut runtime, settings);
    runtime
}

#[derive(Default)]
pub(super) struct Site {
    pub(super) admin: Admin,
    oracle: Oracle,
    backup: Option<(Admin, Oracle)>,
    machines: Queue,
    pods: Queue,
    is_quick: bool,
    saved_record: Option<(String, Value)>,
    webhooks: Vec<Webhook>,
    others: Others,
    logger: PanickingLogger,
    calm: Calm,
}

/// What the admin knows. A restore takes this back along with the cluster.
#[derive(Clone, Default)]
pub(super) struct Admin {
    pub(super) asked: Asked,
    pub(super) keeps_approving: bool,
    pub(super) had_old_crd: bool,
    /// While the older CRD is installed, the versions of the new one.
    new_crd: Option<Value>,
}

/// Those who trouble the operator until the faults are lifted.
#[derive(Default)]
struct Others {
    stripping: Option<Webhook>,
    rival: Option<Pool>,
    second: Option<(Proxy, JoinHandle<()>)>,
}

/// Whether the operator has had the time to catch up with all that has happened.
#[derive(Default)]
struct Calm {
    has_faults: bool,
    from: Option<Instant>,
}

impl Calm {
    fn not_before(&mut self, time: Instant) {
        self.from = self.from.max(Some(time));
    }

    fn recover(&mut self, down: Duration) {
        self.not_before(Instant::now() + down + RECOVERY);
    }

    fn has_lasted(&self) -> bool {
        !self.has_faults && self.from.is_none_or(|from| from <= Instant::now())
    }
}

impl Model for Site {
    type Step = Step;

    const RESOURCES: &[&str] =
        &[ROOTS, POOLS, CONFIGS, "daemonsets", "configmaps", "kubeletconfigs", "nodes", "leases"];

    async fn prepare(cluster: &SimulatedCluster) -> Outcome {
        cluster.install_crds(coppice_operator::crds().into_iter().chain(platform_crds(Platform::OpenShift))).await?;
        cluster.create_namespace(NAMESPACE).await?;
        machines::install(cluster, admin::RELEASES[1])
    }

    fn step(rng: &mut Rng) -> Step {
        steps::of_kind(rng.u8(..steps::KINDS), rng)
    }

    fn actions(rng: &mut Rng) -> Vec<Action<Step>> {
        steps::actions(rng)
    }

    async fn play(&mut self, step: &Step, cluster: &SimulatedCluster) -> Outcome {
        self.oracle.interrupted();
        self.pods.is_woken = true;
        self.carry_out(*step, cluster).await
    }

    fn check(&mut self, change: &Change) -> Outcome {
        self.machines.is_woken |= matches!(change.resource(), POOLS | CONFIGS | "nodes");
        self.pods.is_woken |= matches!(change.resource(), "daemonsets" | "pods" | "nodes");
        if self.logger.has_struck() {
            self.oracle.interrupted();
        }
        self.oracle.check(change, &self.admin.asked, self.calm.has_lasted() && !self.admin.had_old_crd)
    }

    async fn react(&mut self, cluster: &SimulatedCluster) -> Outcome<Option<Instant>> {
        let speed = if self.is_quick { 50 } else { 1 };
        if self.admin.keeps_approving {
            self.approve(None, "approval", cluster)?;
        }
        if self.machines.begin_pass() {
            machines::pass(cluster, &mut self.machines, speed)?;
        }
        if self.pods.begin_pass() {
            pods::pass(cluster, &mut self.pods, speed)?;
            self.fight(cluster)?;
        }
        Ok(self.machines.next().into_iter().chain(self.pods.next()).min())
    }

    fn notice(&mut self, disturbance: &Disturbance, cluster: &SimulatedCluster) -> Outcome {
        self.oracle.interrupted();
        match disturbance {
            Disturbance::Remember => {}
            Disturbance::BackUp => self.backup = Some((self.admin.clone(), self.oracle.clone())),
            Disturbance::Lift | Disturbance::Restore => {
                self.others.end()?;
                if std::mem::take(&mut self.calm.has_faults) || *disturbance == Disturbance::Restore {
                    self.calm.recover(RECOVERY);
                }
                if let Some((admin, oracle)) = self.backup.as_ref().filter(|_| *disturbance == Disturbance::Restore) {
                    (self.admin, self.machines.is_woken, self.pods.is_woken) = (admin.clone(), true, true);
                    self.oracle.restored(oracle, cluster.objects(), &admin.asked);
                }
            }
            Disturbance::Kill { down, stale: false, .. } => self.calm.recover(Duration::from_millis(*down)),
            _ => self.calm.has_faults = true,
        }
        Ok(())
    }

    async fn finish(run: &mut Run<Self>) -> Outcome {
        run.settle_without_requests(RECOVERY).await?;
        ending::until(run, ending::has_gone_as_far_as_it_may).await?;
        for step in run.model.mending(&run.cluster.objects()) {
            run.play(&Action::Step(step)).await?;
        }
        if run.model.logger.all_have_panicked().is_err() {
            // An actor panics with its next message, and an edit has one for each.
            run.cluster.put(ROOTS, pools::ROOT, json!({"metadata": {"annotations": {"site.test/edited": "yes"}}}))?;
        }
        ending::converges(run).await?;
        run.model.logger.all_have_panicked()
    }

    /// The site's own objects, and tokens, depend on when things happened.
    fn mask(object: &mut Value) {
        if let Some(annotations) = object.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut) {
            annotations.retain(|key, _| !key.starts_with("approval.coppice.dev/"));
        }
        if object["kind"] == "Pod"
            || is_record(object)
            || pools::text(&object["metadata"]["name"]).starts_with("rendered-")
        {
            *object = Value::Null;
        }
    }
}

impl Site {
    /// The field is no part of the pod template, but it makes a new generation that the operator must see ready.
    fn fight(&mut self, cluster: &SimulatedCluster) -> Outcome {
        let Some(key) = self.others.rival.map(Pool::exporter_key) else { return Ok(()) };
        let is_restored = cluster.objects().get("daemonsets", &key)["spec"]["updateStrategy"]["rollingUpdate"]["maxUnavailable"]
            == "25%";
        if is_restored && self.pods.is_due("fight", &key, Duration::from_millis(100)) {
            cluster.put(
                "daemonsets",
                &key,
                json!({"spec": {"updateStrategy": {"rollingUpdate": {"maxUnavailable": 7}}}}),
            )?;
        }
        Ok(())
    }
}
