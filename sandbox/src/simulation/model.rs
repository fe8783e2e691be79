//! What a user of the simulator writes.

use std::{error::Error, fmt::Debug};

use fastrand::Rng;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::time::Instant;

use super::{Action, Disturbance, Run, SimulatedCluster};
use crate::Change;

/// The result of a model's call. An error is a broken promise, and ends the history.
///
/// Start the message with the promise and a colon, as in `two shards restart at once: db-0 and db-1`. Shrinking keeps
/// only those histories whose message has the same start.
pub type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// The world around a controller: what its users do, and what must be true whatever happens.
///
/// Each history starts from the model's default.
#[allow(async_fn_in_trait, reason = "a model stays on one thread, so its futures need not be Send")]
pub trait Model: Default {
    /// One thing that a user or the environment does. Shrinking drops any of them, so each must make sense alone.
    type Step: Clone + Debug + Serialize + DeserializeOwned;

    /// The resources, such as `daemonsets`, that a fault may single out. By default each fault strikes all of them.
    const RESOURCES: &[&str] = &[];

    /// The names of other clusters that the controller works in. Each is an API of its own, which faults also strike.
    /// See [`SimulatedCluster::other`].
    const CLUSTERS: &[&str] = &[];

    /// Installs the CRDs and whatever else every history starts with. It runs once for all of them.
    async fn prepare(cluster: &SimulatedCluster) -> Outcome;

    /// Makes up a step.
    fn step(rng: &mut Rng) -> Self::Step;

    /// Makes up what happens in one history. By default that is 40 steps, waits and disturbances.
    fn actions(rng: &mut Rng) -> Vec<Action<Self::Step>> {
        (0..40).map(|_| Action::random::<Self>(rng)).collect()
    }

    /// Carries out a step.
    async fn play(&mut self, step: &Self::Step, cluster: &SimulatedCluster) -> Outcome;

    /// Checks the invariants. It is called with every change that an API stores, in order.
    fn check(&mut self, change: &Change) -> Outcome {
        let _ = change;
        Ok(())
    }

    /// Plays the cluster's other controllers. It is called after changes, and at the time that it last returned.
    async fn react(&mut self, cluster: &SimulatedCluster) -> Outcome<Option<Instant>> {
        let _ = cluster;
        Ok(None)
    }

    /// Is told of each disturbance once it is in force. A restore is told only here, and not as changes.
    fn notice(&mut self, disturbance: &Disturbance, cluster: &SimulatedCluster) -> Outcome {
        let _ = (disturbance, cluster);
        Ok(())
    }

    /// Checks that all ends well. It is called after the last action, with the faults lifted.
    async fn finish(run: &mut Run<Self>) -> Outcome;

    /// Blanks what may differ between the runs of a [sweep](super::Simulation::sweep), as
    /// [`FaultTest::mask`](crate::FaultTest::mask) does.
    fn mask(object: &mut Value) {
        let _ = object;
    }
}
