//! One scenario, broken at every request in turn.

mod outside;
mod process;
mod state;

use std::{fmt, panic::AssertUnwindSafe, rc::Rc, sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{BoxFuture, LocalBoxFuture},
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::Client;
use serde::Serialize;
use serde_json::Value;
use tokio::{task::JoinSet, time::Instant};

pub use self::outside::Outside;
use self::{
    outside::KillPoint,
    process::{Breakage, Process},
    state::State,
};
use crate::{Cluster, Fault};

type Start = Arc<dyn Fn(Client) -> BoxFuture<'static, ()> + Send + Sync>;
type StepResult = Result<(), Box<dyn std::error::Error>>;
type Step = Box<dyn for<'a> Fn(&'a Cluster) -> LocalBoxFuture<'a, StepResult>>;
type Mask = Box<dyn Fn(&mut Value)>;

/// Runs a scenario on the in-memory API once without faults, then once with a kill after each write and around each
/// [outside](Self::outside) call, and once with each request failed. After every step of every run the controller must
/// fall silent, and the cluster must be as it was in the first run.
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
    others: Vec<Start>,
    /// Each resets an outside service for a run.
    outside: Vec<Box<dyn Fn(KillPoint)>>,
    crds: Vec<CustomResourceDefinition>,
    steps: Vec<Step>,
    masks: Vec<Mask>,
    faults: Vec<Fault>,
    silence: Duration,
}

/// What a passed [`FaultTest`] tried.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Survived {
    /// The runs with a kill.
    pub kills: usize,
    /// The runs with a failed request.
    pub failed_requests: usize,
}

/// The first run of a [`FaultTest`] that went wrong: its fault, its step, what differed, and its last writes.
#[derive(thiserror::Error)]
#[error("{0}")]
pub struct FaultTestFailure(String);

impl FaultTest {
    /// Tests the controller that `start` runs on a client. A kill drops that future and cuts its client off, and
    /// `start` is called again, as it is when the future ends or panics.
    pub fn new<F: Future<Output: Send> + Send + 'static>(start: impl Fn(Client) -> F + Send + Sync + 'static) -> Self {
        let (others, outside, crds, steps, masks) = Default::default();
        let faults = vec![Fault::Status(500), Fault::LoseReply];
        Self { start: boxed(start), others, outside, crds, steps, masks, faults, silence: Duration::from_secs(300) }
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
        self.others.push(boxed(start));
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
    pub fn step(mut self, step: impl AsyncFn(&Cluster) -> StepResult + 'static) -> Self {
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
            return Err(FaultTestFailure("a fault test needs paused time: #[tokio::test(start_paused = true)]".into()));
        }
        let (mut expected, mut survived) = (Vec::new(), Survived::default());
        self.play(Breakage::None, &mut expected).await?;
        while self.play(Breakage::Kill(survived.kills), &mut expected).await? {
            survived.kills += 1;
        }
        if survived.kills == 0 {
            return Err(FaultTestFailure("the controller wrote nothing, so the scenario tests nothing".into()));
        }
        for &fault in &self.faults {
            let mut at = 0;
            while self.play(Breakage::Request(at, fault), &mut expected).await? {
                at += 1;
            }
            survived.failed_requests += at;
        }
        Ok(survived)
    }

    /// Makes one run, and tells whether the breakage struck. The first run fills `expected`.
    async fn play(&self, breakage: Breakage, expected: &mut Vec<State>) -> Result<bool, FaultTestFailure> {
        let cluster = Cluster::memory();
        cluster.install_crds(self.crds.clone()).await.map_err(|error| FaultTestFailure(error.to_string()))?;
        let mut others: JoinSet<()> = self.others.iter().map(|start| start(cluster.client())).collect();
        let process = Process::start(cluster.client(), self.start.clone(), breakage);
        self.outside.iter().for_each(|reset| reset(process.kill_point()));
        for (number, step) in [None].into_iter().chain(self.steps.iter().map(Some)).enumerate() {
            let outcome = async {
                if let Some(step) = step {
                    cluster.round_serial_up();
                    let ran = AssertUnwindSafe(step(&cluster)).catch_unwind().await;
                    ran.map_err(|_| "the step panicked".to_owned())?.map_err(|it| format!("the step failed: {it}"))?;
                }
                process.falls_silent(self.silence).await?;
                if let Some(Err(panic)) = others.try_join_next() {
                    return Err(format!("what runs beside the controller failed: {panic}"));
                }
                let state = State::of(&cluster, &self.masks);
                match expected.get(number) {
                    Some(expected) => state.same_as(expected)?,
                    None => expected.push(state),
                }
                Ok(())
            };
            outcome.await.map_err(|problem: String| {
                let when = if number == 0 { "before the first step".to_owned() } else { format!("at step {number}") };
                let fault = process.struck().unwrap_or_else(|| "no fault".to_owned());
                FaultTestFailure(format!("with {fault}, {when}: {problem}\nthe last writes:{}", process.last_writes()))
            })?;
        }
        Ok(process.struck().is_some())
    }
}

fn boxed<F: Future<Output: Send> + Send + 'static>(start: impl Fn(Client) -> F + Send + Sync + 'static) -> Start {
    Arc::new(move |client| start(client).map(drop).boxed())
}

impl fmt::Debug for FaultTest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FaultTest")
            .field("steps", &self.steps.len())
            .field("faults", &self.faults)
            .finish_non_exhaustive()
    }
}

/// As it displays, since `unwrap` and a test's `Err` show this form.
impl fmt::Debug for FaultTestFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
