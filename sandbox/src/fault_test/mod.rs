//! One scenario, broken at every request in turn.

mod outside;

use std::{fmt, rc::Rc, sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{BoxFuture, LocalBoxFuture},
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::Client;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::{task::JoinSet, time::Instant};

pub use self::outside::Outside;
use crate::{
    Action, Change, Cluster, Disturbance, Failure, Fault, History, Model, Outcome, Process, Rng, Run, SimulatedCluster,
    Survived,
    simulation::{Keep, KillPoint, Log, Start, State, caught, sweep},
};

type Beside = Box<dyn Fn(Client) -> BoxFuture<'static, ()>>;
type Step = Box<dyn for<'a> Fn(&'a Cluster) -> LocalBoxFuture<'a, Outcome>>;
type Mask = Box<dyn Fn(&mut Value)>;

/// How many runs without a fault, each with other latencies, are searched for a cluster that differs from the first.
const ORDERS: u64 = 100;
/// Their latency, in milliseconds.
const LATENCY: u64 = 200;
const SHOWN_LINES: usize = 12;

/// Runs a scenario on the in-memory API once without faults, then once with a kill after each write and around each
/// [outside](Self::outside) call, and once with each request failed. After every step of every run the controller must
/// fall silent, and the cluster must be as it was in the first run. Two differences are allowed, since a kill can change
/// who gets a turn first: one that is gone before the next step that edits or deletes an object, and one that a run
/// without faults also shows when its requests take other times.
///
/// It works with any controller that takes a `kube::Client`, and needs tokio's paused time.
///
/// ```
/// use coppice_sandbox::FaultTest;
/// use k8s_openapi::api::core::v1::ConfigMap;
/// use kube::{Api, Client, api::{Patch, PatchParams}};
/// use serde_json::json;
///
/// /// Takes the first map as a sign that it has made both.
/// async fn careless(client: Client) {
///     let maps = Api::<ConfigMap>::default_namespaced(client);
///     if maps.get("first").await.is_err() {
///         for name in ["first", "second"] {
///             let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
///             maps.patch(name, &PatchParams::apply("careless"), &Patch::Apply(map)).await.unwrap();
///         }
///     }
///     std::future::pending().await
/// }
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() {
/// let failure = FaultTest::new(careless).run().await.unwrap_err().to_string();
/// assert!(failure.starts_with("with a kill after `patch configmaps default/first`"));
/// assert!(failure.contains("configmaps default/second is missing"));
/// # }
/// ```
#[must_use]
pub struct FaultTest {
    start: Start,
    others: Vec<Beside>,
    /// Each resets an outside service for a run.
    outside: Vec<Box<dyn Fn(KillPoint)>>,
    crds: Vec<CustomResourceDefinition>,
    steps: Vec<Step>,
    masks: Vec<Mask>,
    faults: Vec<Fault>,
    silence: Duration,
}

/// The first run of a [`FaultTest`] that went wrong: its fault, its step, what differed, and its last writes.
pub type FaultTestFailure = Failure;

/// The test plays its steps itself, so the engine's model has none.
#[derive(Default)]
struct Scripted {
    /// Someone other than the controller has deleted an object, or changed more of one than its status.
    has_edit: bool,
}

impl Model for Scripted {
    type Step = ();

    async fn prepare(_: &SimulatedCluster) -> Outcome {
        Ok(())
    }

    fn step(_: &mut Rng) {}

    async fn play(&mut self, (): &(), _: &SimulatedCluster) -> Outcome {
        Ok(())
    }

    fn check(&mut self, change: &Change) -> Outcome {
        let content = |object: &Value| {
            let (mut object, metadata) = (object.clone(), json!({"resourceVersion": null, "managedFields": null}));
            json_patch::merge(&mut object, &json!({"status": null, "metadata": metadata}));
            object
        };
        let is_others = change.writer().is_none() && !change.before().is_null();
        self.has_edit |= is_others && content(change.before()) != content(change.after());
        Ok(())
    }

    async fn finish(_: &mut Run<Self>) -> Outcome {
        Ok(())
    }
}

/// The clusters that runs without a fault have had.
struct Expected {
    /// For each step, those that were seen after it. The first is that of the first run.
    states: Vec<Vec<State>>,
    /// How many other orders have been tried.
    orders: u64,
}

/// The cluster after one step.
struct Reached {
    state: State,
    timeline: String,
    /// Whether the step edited or deleted an object, and so may have covered up an earlier difference.
    has_edit: bool,
}

/// How far one run came.
struct Played {
    /// Before the first step and after each.
    states: Vec<Reached>,
    /// What stopped it early, with the timeline.
    problem: Option<(String, String)>,
    struck: Option<String>,
}

impl FaultTest {
    /// Tests the controller that `start` runs on a client. A kill drops that future and cuts its client off, and
    /// `start` is called again, as it is when the future ends or panics.
    pub fn new<F: Future<Output: Send> + Send + 'static>(start: impl Fn(Client) -> F + Send + Sync + 'static) -> Self {
        let (others, outside, crds, steps, masks) = Default::default();
        let faults = vec![Fault::Status(500), Fault::LoseReply];
        let start: Start = Arc::new(move |process: Process| start(process.client).map(drop).boxed());
        Self { start, others, outside, crds, steps, masks, faults, silence: Duration::from_secs(300) }
    }

    /// Installs these before the controller starts.
    pub fn crds(mut self, crds: impl IntoIterator<Item = CustomResourceDefinition>) -> Self {
        self.crds.extend(crds);
        self
    }

    /// Runs this beside the controller, with no faults. It plays what the in-memory API lacks, such as the controller
    /// that makes a StatefulSet ready.
    pub fn beside<F: Future<Output: Send> + Send + 'static>(
        mut self,
        start: impl Fn(Client) -> F + Send + Sync + 'static,
    ) -> Self {
        self.others.push(Box::new(move |client| start(client).map(drop).boxed()));
        self
    }

    /// Also kills the controller before and after each call to this service. Every run starts it from its default, and
    /// only your steps check it.
    pub fn outside<T: Default + 'static>(mut self, service: &Outside<T>) -> Self {
        let service = service.clone();
        self.outside.push(Box::new(move |kill_point| service.reset(kill_point)));
        self
    }

    /// Adds a step, which runs once the controller is silent. It may change the cluster, or check it and fail.
    pub fn step(mut self, step: impl AsyncFn(&Cluster) -> Outcome + 'static) -> Self {
        let step = Rc::new(step);
        self.steps.push(Box::new(move |cluster| {
            let step = step.clone();
            Box::pin(async move { step(cluster).await })
        }));
        self
    }

    /// Adds a step that creates or replaces an object, as [`Cluster::apply`] does.
    pub fn apply(self, object: impl Serialize + 'static) -> Self {
        self.step(async move |cluster| Ok(cluster.apply(&serde_json::to_value(&object)?).await.map(drop)?))
    }

    /// Edits each object before it is compared, to blank what may differ, such as a random password. Setting it to
    /// null leaves it out. Uids, versions, generations, times, generated names, Events and Leases never count.
    pub fn mask(mut self, mask: impl Fn(&mut Value) + 'static) -> Self {
        self.masks.push(Box::new(mask));
        self
    }

    /// Sets the ways in which each request fails. Default: a 500, and a lost reply.
    pub fn faults(mut self, faults: impl IntoIterator<Item = Fault>) -> Self {
        self.faults = faults.into_iter().collect();
        self
    }

    /// Sets how long the controller must write nothing. Make it longer than its longest retry. Default: 5 min.
    pub fn silence(mut self, silence: Duration) -> Self {
        self.silence = silence;
        self
    }

    /// Makes every run, and stops at the first that goes wrong.
    pub async fn run(self) -> Result<Survived, FaultTestFailure> {
        let before = Instant::now();
        std::thread::sleep(Duration::from_millis(1));
        if Instant::now() != before {
            return Err(Failure("a fault test needs paused time: #[tokio::test(start_paused = true)]".into()));
        }
        let mut expected = Expected { states: Vec::new(), orders: 0 };
        sweep(&self.faults, async |disturbance| self.judge(disturbance, &mut expected).await).await
    }

    /// Makes one run, and tells whether the disturbance struck. The first run fills `expected`.
    async fn judge(&self, disturbance: Option<Disturbance>, expected: &mut Expected) -> Result<bool, Failure> {
        let Played { states, problem, struck } = self.play(History::new(disturbance.map(Action::Disturb))).await;
        let fail = |number, problem, timeline: &str| {
            let when = if number == 0 { "before the first step".to_owned() } else { format!("at step {number}") };
            let fault = struck.as_deref().unwrap_or("no fault");
            Failure(format!(
                "with {fault}, {when}: {problem}
the last writes:
{}",
                timeline.trim_end()
            ))
        };
        let reached = states.len();
        if expected.states.is_empty() {
            expected.states = states.into_iter().map(|first| vec![first.state]).collect();
        } else {
            for (number, Reached { state, timeline, .. }) in states.iter().enumerate() {
                let mut later = states.iter().zip(&expected.states).skip(number + 1).take_while(|(it, _)| !it.has_edit);
                let catches_up = later.any(|(later, known)| later.state == known[0]);
                if let Err(difference) = state.same_as(&expected.states[number][0])
                    && !catches_up
                    && !self.has_other_order(state, number, expected).await
                {
                    return Err(fail(number, difference, timeline));
                }
            }
        }
        problem.map_or(Ok(struck.is_some()), |(problem, timeline)| Err(fail(reached, problem, &timeline)))
    }

    /// Whether a run without a fault can have this cluster after this step, when its requests take other times.
    async fn has_other_order(&self, state: &State, step: usize, expected: &mut Expected) -> bool {
        while !expected.states[step].contains(state) {
            if expected.orders == ORDERS {
                return false;
            }
            expected.orders += 1;
            let played = self.play(History { seed: expected.orders, latency: LATENCY, ..History::new([]) }).await;
            for (known, Reached { state, .. }) in expected.states.iter_mut().zip(played.states) {
                known.extend((!known.contains(&state)).then_some(state));
            }
        }
        true
    }

    async fn play(&self, history: History<()>) -> Played {
        // Every run gets the same random numbers, whatever its latencies.
        fastrand::seed(0);
        let cluster = SimulatedCluster::new(Log::new(Keep::Timeline), &[]);
        let installed = cluster.install_crds(self.crds.clone()).await;
        let mut others: JoinSet<()> = self.others.iter().map(|start| start(cluster.client())).collect();
        let (mut run, mut states) = (Run::<Scripted>::start(&self.start, &history, cluster), Vec::new());
        self.outside.iter().for_each(|reset| reset(run.kill_point()));
        let outcome = caught(async {
            installed?;
            for action in &history.actions {
                run.play(action).await?;
            }
            for step in [None].into_iter().chain(self.steps.iter().map(Some)) {
                if let Some(step) = step {
                    run.cluster.round_serial_up();
                    caught(step(&run.cluster)).await.map_err(|problem| format!("the step failed: {problem}"))?;
                }
                run.settle(self.silence).await?;
                if let Some(Err(panic)) = others.try_join_next() {
                    return Err(format!("what runs beside the controller failed: {panic}").into());
                }
                let state = State::of(&run.cluster, |object| self.masks.iter().for_each(|mask| mask(object)));
                let has_edit = std::mem::take(&mut run.model.has_edit);
                states.push(Reached { state, timeline: run.log(SHOWN_LINES), has_edit });
            }
            Ok(())
        });
        let problem = outcome.await.err().map(|problem| (problem, run.log(SHOWN_LINES)));
        Played { states, problem, struck: run.struck() }
    }
}

impl fmt::Debug for FaultTest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FaultTest")
            .field("steps", &self.steps.len())
            .field("faults", &self.faults)
            .finish_non_exhaustive()
    }
}
