//! All that decides a run, as plain data.

use std::{fmt, time::Duration};

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::Model;
use crate::Fault;

/// One run of a simulation. It displays as the JSON that [`Simulation::replay`](super::Simulation::replay) takes.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct History<S> {
    /// Decides each request's latency, the order of tasks, and what `fastrand` returns.
    pub seed: u64,
    /// How many processes of the controller run.
    pub replicas: usize,
    /// The most that a request, its reply or an event takes on its way, in milliseconds.
    pub latency: u64,
    /// What happens, in order.
    pub actions: Vec<Action<S>>,
}

/// One entry of a [`History`].
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Action<S> {
    /// One of the model's steps.
    Step(S),
    /// Lets this many milliseconds pass.
    Wait(u64),
    /// Something goes wrong, or stops going wrong.
    Disturb(Disturbance),
}

/// What the simulator does to a controller. A `replica` is counted from 0, and wraps around.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Disturbance {
    /// A fault strikes the requests for one resource or for all, so many `times` or until it is lifted.
    Inject { replica: usize, resource: Option<String>, fault: Fault, times: Option<usize> },
    /// Each write of a resource takes this many milliseconds more until that is lifted, as behind a slow webhook.
    SlowWrites { resource: Option<String>, by: u64 },
    /// Watches are cut. If they have `expired`, they cannot be resumed.
    CutWatches { replica: usize, resource: Option<String>, expired: bool },
    /// The process is killed, and is `down` for so many milliseconds. With `stale`, the first lists of its successor
    /// show the cluster as it was at the last [`Remember`](Self::Remember).
    Kill { replica: usize, down: u64, stale: bool },
    /// The process is asked to end, is killed if it has not within 30 s, and is started again.
    Terminate { replica: usize },
    /// The process is killed once a write has been stored, before it hears so. `skip` writes of the resource pass first.
    KillAfterWrite { resource: Option<String>, skip: usize },
    /// One request fails, after `skip` others. A collection's list and watch count once each, and Leases not at all.
    FailRequest { skip: usize, fault: Fault },
    /// The present becomes what stale lists show.
    Remember,
    /// A snapshot of etcd is taken, in every cluster.
    BackUp,
    /// The last snapshot is restored, if there is one. That also lifts the faults.
    Restore,
    /// All faults are lifted.
    Lift,
    /// An injection, slow writes, cut watches or a restore, in one of the model's other clusters.
    In { cluster: String, disturbance: Box<Disturbance> },
}

impl<S> History<S> {
    /// These actions, with one replica and no latency.
    pub fn new(actions: impl IntoIterator<Item = Action<S>>) -> Self {
        Self { seed: 0, replicas: 1, latency: 0, actions: actions.into_iter().collect() }
    }

    pub(super) fn random<M: Model<Step = S>>(seed: u64, replicas: usize) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let replicas = if rng.u8(..3) == 0 { replicas } else { 1 };
        Self { seed, replicas, latency: pick(rng, [0, 3, 20, 100]), actions: M::actions(rng) }
    }
}

impl<S> Action<S> {
    /// A step of the model, a wait or a disturbance.
    pub fn random<M: Model<Step = S>>(rng: &mut Rng) -> Self {
        match rng.u8(..10) {
            0..5 => Self::Step(M::step(rng)),
            5..8 => Self::Wait(span(rng)),
            _ => Self::Disturb(Disturbance::random(rng, M::RESOURCES).somewhere(rng, M::CLUSTERS)),
        }
    }
}

impl Disturbance {
    /// Moves two in three of those that strike a cluster to one of `others`.
    fn somewhere(self, rng: &mut Rng, others: &[&str]) -> Self {
        let strikes_cluster =
            matches!(self, Self::Inject { .. } | Self::SlowWrites { .. } | Self::CutWatches { .. } | Self::Restore);
        if others.is_empty() || !strikes_cluster || rng.u8(..3) == 0 {
            return self;
        }
        Self::In { cluster: others[rng.usize(..others.len())].into(), disturbance: Box::new(self) }
    }

    /// Any disturbance. A fault may single out one of `resources`.
    pub fn random(rng: &mut Rng, resources: &[&str]) -> Self {
        let resource = resources.get(rng.usize(..resources.len() + 2)).map(|name| (*name).to_owned());
        let (replica, span) = (rng.usize(..2), span(rng));
        let inject = |fault, times| Self::Inject { replica, resource: resource.clone(), fault, times };
        match rng.u8(..24) {
            0 | 1 => inject(Fault::LagEvents(Duration::from_millis(span)), None),
            2 => inject(Fault::HoldEvents, None),
            3 => inject(Fault::NoBookmarks, None),
            4 | 5 => {
                let refusals = [403, 409, 429, 500].map(Fault::Status);
                let fault = if rng.u8(..5) == 0 { Fault::Throttle(10) } else { pick(rng, refusals) };
                inject(fault, Some(pick(rng, [1, 3, 50])))
            }
            6..9 => {
                let delay = Fault::Delay(Duration::from_millis(span));
                let fault = pick(rng, [Fault::Disconnect, Fault::LoseReply, Fault::Hold, delay, Fault::Panic]);
                inject(fault, Some(pick(rng, [1, 3, 50])))
            }
            9 => Self::SlowWrites { resource, by: span.min(6_000) },
            10 => Self::CutWatches { replica, resource, expired: rng.bool() },
            11..13 => Self::Kill { replica, down: span, stale: rng.bool() },
            13 => Self::Terminate { replica },
            14 | 15 => Self::KillAfterWrite { resource, skip: rng.usize(..3) },
            16 => Self::Remember,
            17 | 18 => Self::BackUp,
            19 => Self::Restore,
            _ => Self::Lift,
        }
    }
}

/// From within one request to longer than a request may take.
fn span(rng: &mut Rng) -> u64 {
    pick(rng, [1, 60, 300, 1_200, 6_000, 20_000, 40_000])
}

fn pick<T: Copy, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    choices[rng.usize(..N)]
}

impl<S: Serialize> fmt::Display for History<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, replicas, latency, actions } = self;
        let lines: Result<Vec<_>, _> = actions.iter().map(serde_json::to_string).collect();
        let lines = lines.map_err(|_| fmt::Error)?.join(",\n  ");
        write!(
            f,
            "{{\"seed\": {seed}, \"replicas\": {replicas}, \"latency\": {latency}, \"actions\": [\n  {lines}\n]}}"
        )
    }
}
