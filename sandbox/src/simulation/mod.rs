//! The simulator: a controller, a model of its world and a seed, on the in-memory API under paused time.

mod cluster;
mod deployment;
mod history;
mod link;
mod log;
mod model;
mod replica;
mod run;
mod shrink;
mod state;
mod sweep;

use std::{cell::OnceCell, env, fmt, marker::PhantomData, ops::Range, panic::AssertUnwindSafe, sync::Arc};

use futures::FutureExt;
use k8s_openapi::jiff::Timestamp;

pub use self::{
    cluster::SimulatedCluster,
    history::{Action, Disturbance, History},
    model::{Model, Outcome},
    replica::Process,
    run::Run,
    sweep::Survived,
};
pub(crate) use self::{
    deployment::KillPoint,
    log::{Keep, Log},
    replica::Start,
    state::State,
    sweep::sweep,
};
use crate::{Fault, memory::Backup};

/// The wall clock at the start of every history: midnight on Monday, 7 January 2030.
const START: Timestamp = Timestamp::constant(1_893_974_400, 0);
const SEED: &str = "COPPICE_TEST_SEED";
const HISTORIES: &str = "COPPICE_TEST_HISTORIES";
const SHOWN_LINES: usize = 200;

/// Runs a controller through random histories of a [`Model`]'s steps and of faults, and shrinks the first that fails.
///
/// Each history has a runtime, a cluster and a clock of its own, so call this from a plain `#[test]`.
///
/// A seed gives the same requests on every run, provided that the controller has no randomness of its own. It must take
/// the time from `coppice_clock` and random numbers from `fastrand`, write `biased` in each `select!`, and not depend on
/// the order of a `HashMap`, on tokio's `watch` channel or on other threads. `coppice-actors` keeps to that.
#[must_use]
pub struct Simulation<M> {
    start: Start,
    replicas: usize,
    prepared: OnceCell<Vec<Backup>>,
    model: PhantomData<fn() -> M>,
}

/// A run that went wrong: the broken promise, the timeline that led to it, and how to play it again.
#[derive(thiserror::Error)]
#[error("{0}")]
pub struct Failure(pub(crate) String);

/// How one history ended.
struct Ending<T> {
    outcome: Result<T, String>,
    log: String,
}

impl<M: Model> Simulation<M> {
    /// Simulates the controller that `start` runs. A kill drops that future and cuts its client off, and `start` is
    /// called again, as it is when the future ends or panics.
    pub fn new<F: Future<Output: Send> + Send + 'static>(start: impl Fn(Process) -> F + Send + Sync + 'static) -> Self {
        let start: Start = Arc::new(move |process| start(process).map(drop).boxed());
        Self { start, replicas: 1, prepared: OnceCell::new(), model: PhantomData }
    }

    /// Gives a third of the histories this many replicas, so that they have failovers. Default: one.
    pub fn replicas(self, replicas: usize) -> Self {
        Self { replicas, ..self }
    }

    /// The history that a seed stands for.
    pub fn history(&self, seed: u64) -> History<M::Step> {
        History::random::<M>(seed, self.replicas)
    }

    /// Plays the histories of the first `count` seeds, and stops at the first that fails.
    ///
    /// `COPPICE_TEST_HISTORIES` overrides the count. `COPPICE_TEST_SEED` sets the first seed and, alone, plays only that.
    pub fn search(&self, count: u64) -> Result<(), Failure> {
        let first = setting(SEED)?;
        let count = setting(HISTORIES)?.unwrap_or(if first.is_some() { 1 } else { count });
        self.search_seeds(first.unwrap_or(0)..first.unwrap_or(0).saturating_add(count))
    }

    /// Like [`search`](Self::search), for these seeds whatever the environment says.
    pub fn search_seeds(&self, seeds: Range<u64>) -> Result<(), Failure> {
        for seed in seeds {
            let history = self.history(seed);
            let Some(problem) = self.problem(&history) else { continue };
            let test = std::thread::current().name().map(|name| format!(" -- --exact {name}")).unwrap_or_default();
            let command = format!("{SEED}={seed} cargo test --workspace{test}");
            return Err(Failure(format!("{}\nTo play it again: {command}", self.explain(history, &problem))));
        }
        Ok(())
    }

    /// Plays a history that a failure has printed, to keep it as a test.
    pub fn replay(&self, history: &str) -> Result<(), Failure> {
        let history = serde_json::from_str(history).map_err(|error| Failure(format!("it is no history: {error}")))?;
        self.play(&history, Keep::Timeline, |_| Ok(())).into_result()
    }

    /// The promise that a history breaks, if any. It is not shrunk.
    pub fn problem(&self, history: &History<M::Step>) -> Option<String> {
        self.play(history, Keep::Nothing, |_| Ok(())).outcome.err()
    }

    /// Every request of a history with its time, its body and the status of its reply, and then any broken promise.
    pub fn trace(&self, history: &History<M::Step>) -> String {
        let Ending { outcome, log } = self.play(history, Keep::Trace, |_| Ok(()));
        log + &outcome.err().unwrap_or_default()
    }

    /// Plays a history once as it is, then once with a kill after each write, and once with each request failed in each
    /// of these ways. Every run must keep the model's promises, and end with the cluster that the first one ended with.
    pub fn sweep(&self, history: &History<M::Step>, faults: &[Fault]) -> Result<Survived, Failure> {
        let expected = OnceCell::new();
        let play = async |disturbance: Option<Disturbance>| {
            let mut history = history.clone();
            history.actions.splice(..0, disturbance.map(Action::Disturb));
            let compare = |run: &Run<M>| {
                let states: Vec<_> = run.cluster.all().map(|cluster| State::of(cluster, M::mask)).collect();
                states
                    .iter()
                    .zip(expected.get().into_iter().flatten())
                    .try_for_each(|(it, first)| it.same_as(first))?;
                expected.get_or_init(|| states);
                Ok(run.struck().is_some())
            };
            let ending = self.play(&history, Keep::Nothing, compare);
            ending.outcome.or_else(|_| self.play(&history, Keep::Timeline, compare).into_result())
        };
        // Each run blocks on a runtime of its own, so this future never has to wait.
        sweep(faults, play).now_or_never().unwrap_or_else(|| Err(Failure("the sweep did not finish".into())))
    }

    fn explain(&self, history: History<M::Step>, problem: &str) -> String {
        let (seed, length) = (history.seed, history.actions.len());
        let promise = |problem: &str| problem.split(':').next().map(str::to_owned);
        let fails = |history: &_| self.problem(history).is_some_and(|other| promise(&other) == promise(problem));
        let shrunk = shrink::shrink(history, fails);
        match self.play(&shrunk, Keep::Timeline, |_| Ok(())).into_result() {
            Err(failure) => format!(
                "seed {seed} fails, and its {length} actions shrink to {}.\n{failure}\n\n\
                 To keep it as a test, give this to Simulation::replay:\n{shrunk}\n",
                shrunk.actions.len()
            ),
            Ok(()) => format!("seed {seed} fails only at times, so something in it is not deterministic: {problem}"),
        }
    }

    fn play<T>(
        &self,
        history: &History<M::Step>,
        keep: Keep,
        last: impl Fn(&Run<M>) -> Result<T, String>,
    ) -> Ending<T> {
        let ending = self.prepared().and_then(|prepared| {
            on_own_runtime(history.seed, async || {
                let cluster = SimulatedCluster::new(Log::new(keep), M::CLUSTERS);
                cluster.all().zip(prepared).for_each(|(cluster, prepared)| cluster.api.load(prepared));
                let mut run = Run::<M>::start(&self.start, history, cluster);
                let outcome = caught(run.play_all(&history.actions)).await.and_then(|()| last(&run));
                outcome.as_ref().err().inspect(|problem| run.cluster.note(format_args!("BROKEN: {problem}")));
                let mut log = run.log(if keep == Keep::Trace { usize::MAX } else { SHOWN_LINES });
                log.extend(outcome.as_ref().err().filter(|_| keep == Keep::Timeline).map(|it| run.explain(it)));
                Ok(Ending { outcome, log })
            })
        });
        ending.unwrap_or_else(|problem| Ending { log: problem.clone(), outcome: Err(problem) })
    }

    fn prepared(&self) -> Result<&[Backup], String> {
        if let Some(prepared) = self.prepared.get() {
            return Ok(prepared);
        }
        let prepared = on_own_runtime(0, async || {
            let cluster = SimulatedCluster::new(Log::new(Keep::Nothing), M::CLUSTERS);
            caught(M::prepare(&cluster)).await.map(|()| cluster.all().map(|it| it.api.backup()).collect())
        })?;
        Ok(self.prepared.get_or_init(|| prepared))
    }
}

impl<T> Ending<T> {
    fn into_result(self) -> Result<T, Failure> {
        self.outcome.map_err(|_| Failure(self.log.trim_end().to_owned()))
    }
}

fn on_own_runtime<T>(seed: u64, work: impl AsyncFnOnce() -> Result<T, String>) -> Result<T, String> {
    if tokio::runtime::Handle::try_current().is_ok() {
        return Err("a simulation starts its own runtimes, so it needs a plain #[test]".into());
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.map_err(|error| format!("cannot start a runtime: {error}"))?.block_on(async {
        fastrand::seed(seed);
        let _clock = coppice_clock::set(START);
        work().await
    })
}

/// Takes a panic, such as that of a failed assertion, as a broken promise.
pub(crate) async fn caught(work: impl Future<Output = Outcome>) -> Result<(), String> {
    let outcome = AssertUnwindSafe(work).catch_unwind().await.map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
        text.unwrap_or("a panic").to_owned()
    });
    outcome?.map_err(|problem| problem.to_string())
}

fn setting(name: &str) -> Result<Option<u64>, Failure> {
    let parse = |text: String| text.parse().map_err(|_| Failure(format!("{name}: {text:?} is not a number")));
    env::var_os(name).map(|text| parse(text.to_string_lossy().into_owned())).transpose()
}

impl<M> fmt::Debug for Simulation<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulation").field("replicas", &self.replicas).finish_non_exhaustive()
    }
}

/// As it displays, since `unwrap` and a test's `Err` show this form.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
