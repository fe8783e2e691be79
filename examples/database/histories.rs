//! Random edits, with kills, lost replies, lagging watches and restores in between.

use std::time::Duration;

use coppice_sandbox::{Change, Failure, Model, Outcome, Rng, Run, SimulatedCluster, Simulation};
use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::{
    resource::Database,
    tests::{declare, run_pods, secret, state},
};

#[derive(Default)]
struct Upgrades;

impl Model for Upgrades {
    /// An edit of the number of shards and of the image, or with `None` a move of the pods.
    type Step = Option<(u8, u8)>;

    async fn prepare(cluster: &SimulatedCluster) -> Outcome {
        cluster.install_crds([Database::crd()]).await?;
        cluster.apply(&secret()).await?;
        declare(cluster, 2, "db:0", "1Gi").await
    }

    fn step(rng: &mut Rng) -> Self::Step {
        rng.bool().then(|| (rng.u8(1..4), rng.u8(..3)))
    }

    async fn play(&mut self, step: &Self::Step, cluster: &SimulatedCluster) -> Outcome {
        // The controller may delete an object just before its status is set, and that is no failure.
        let Some((shards, version)) = step else { return run_pods(cluster).await.or(Ok(())) };
        declare(cluster, *shards, &format!("db:{version}"), "1Gi").await
    }

    fn check(&mut self, change: &Change) -> Outcome {
        let is_outdated = |seen: &Value, set: &Value| seen.is_number() && *seen != set["metadata"]["generation"];
        let restarts = |set: &&Value| is_outdated(&set["status"]["observedGeneration"], set);
        assert!(change.objects().list("statefulsets").filter(restarts).count() <= 1, "two shards restart at once");
        Ok(())
    }

    async fn finish(run: &mut Run<Self>) -> Outcome {
        declare(&run.cluster, 2, "db:9", "1Gi").await?;
        for _ in 0..8 {
            run.settle(Duration::from_secs(100)).await?;
            run_pods(&run.cluster).await?;
        }
        assert_eq!(state(&run.cluster).await?, json!(["Done", ["db:9", "db:9"]]), "it does not converge");
        Ok(())
    }
}

#[test]
fn no_history_restarts_two_shards_at_once() -> Result<(), Failure> {
    let simulation = Simulation::<Upgrades>::new(|process| {
        let runtime = crate::runtime(process.client.clone());
        process.on_failure(runtime.explainer());
        runtime.run(process.shutdown)
    });
    simulation.search(50)
}
