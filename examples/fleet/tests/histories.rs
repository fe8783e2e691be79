//! The controller in the simulator, with faults on the hub and on each of five clusters.

use std::{collections::BTreeSet, time::Duration};

use coppice_actors::{Config, Election, Runtime};
use coppice_sandbox::{
    Action, Change, Disturbance, Failure, History, Model, Outcome, Rng, Run, SimulatedCluster, Simulation,
};
use kube::CustomResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{image, outcome, secret, spec};
use crate::{controller::Releases, resource::Release};

const WEB: &str = "default/web";
const IMAGES: [&str; 3] = ["one", "two", "bad"];
const SILENCE: Duration = Duration::from_secs(100);

#[derive(Clone, Debug, Deserialize, Serialize)]
enum Step {
    /// Each bit of `members` stands for a cluster.
    Edit {
        members: u8,
        image: usize,
    },
    /// A cluster's Deployment comes up, or fails to.
    Finish(usize),
    Rotate(usize, u8),
    Delete,
    /// Checks each cluster's image.
    Expect(String),
}

#[derive(Default)]
struct Fleet {
    /// The clusters whose Deployment the controller has changed, and has yet to come up.
    rolling: BTreeSet<String>,
    /// A restore takes back what the controller has noted or deleted.
    was_restored: bool,
}

fn members(bits: u8) -> Vec<&'static str> {
    Fleet::CLUSTERS.iter().enumerate().filter(|(at, _)| bits >> at & 1 == 1).map(|(_, name)| *name).collect()
}

fn images(cluster: &SimulatedCluster) -> String {
    let of = |name: &&str| image(cluster.other(name).unwrap().objects().get("deployments", WEB)).to_owned();
    Fleet::CLUSTERS.iter().map(of).collect::<Vec<_>>().join(" ")
}

impl Model for Fleet {
    type Step = Step;

    const RESOURCES: &[&str] = &["deployments", "releases", "secrets"];
    const CLUSTERS: &[&str] = &["a", "b", "c", "d", "e"];

    async fn prepare(hub: &SimulatedCluster) -> Outcome {
        hub.install_crds([Release::crd()]).await?;
        for name in Self::CLUSTERS {
            hub.apply(&secret(name, hub.kubeconfig_of(name))).await?;
        }
        Ok(())
    }

    fn step(rng: &mut Rng) -> Step {
        match rng.u8(..12) {
            0..4 => Step::Edit { members: rng.u8(..32) | rng.u8(..32), image: rng.usize(..3) },
            4 => Step::Rotate(rng.usize(..5), rng.u8(..)),
            5 => Step::Delete,
            _ => Step::Finish(rng.usize(..5)),
        }
    }

    async fn play(&mut self, step: &Step, hub: &SimulatedCluster) -> Outcome {
        match *step {
            Step::Edit { members: bits, image } => {
                // A cluster that leaves the fleet gives up its turn.
                self.rolling.retain(|name| members(bits).contains(&&**name));
                hub.put("releases", WEB, json!({"spec": spec(&members(bits), IMAGES[image])}))
            }
            Step::Finish(at) => {
                let cluster = hub.other(Self::CLUSTERS[at])?;
                match cluster.objects().get("deployments", WEB) {
                    deployment if deployment.is_null() => Ok(()),
                    deployment => cluster.put_status("deployments", WEB, outcome(deployment)),
                }
            }
            Step::Rotate(at, number) => {
                let name = Self::CLUSTERS[at];
                Ok(hub.apply(&secret(name, format!("{}\n# {number}", hub.kubeconfig_of(name)))).await.map(drop)?)
            }
            Step::Delete => {
                self.rolling.clear();
                hub.delete("releases", WEB)
            }
            Step::Expect(ref wanted) if images(hub) == *wanted => Ok(()),
            Step::Expect(ref wanted) => Err(format!("the images are wrong: {}, and not {wanted}", images(hub)).into()),
        }
    }

    fn check(&mut self, change: &Change) -> Outcome {
        let (Some(cluster), deployment) = (change.cluster(), change.after()) else { return Ok(()) };
        if change.writer().is_none() || deployment.is_null() {
            self.rolling.retain(|name| name != cluster || image(deployment) == "bad");
        } else if image(change.before()) != image(deployment) {
            self.rolling.insert(cluster.into());
        }
        let names = Vec::from_iter(&self.rolling);
        if names.len() > 3 { Err(format!("over three clusters change at once: {names:?}").into()) } else { Ok(()) }
    }

    fn notice(&mut self, disturbance: &Disturbance, _: &SimulatedCluster) -> Outcome {
        let disturbance = if let Disturbance::In { disturbance, .. } = disturbance { disturbance } else { disturbance };
        if *disturbance == Disturbance::Restore {
            *self = Self { was_restored: true, ..Self::default() };
        }
        Ok(())
    }

    async fn finish(run: &mut Run<Self>) -> Outcome {
        run.settle(SILENCE).await?;
        let (members, wanted) =
            if run.model.was_restored { (31, "two two two two two") } else { (13, "two none two two none") };
        run.play(&Action::Step(Step::Edit { members, image: 1 })).await?;
        for _ in 0..4 {
            run.settle(SILENCE).await?;
            for at in 0..5 {
                run.play(&Action::Step(Step::Finish(at))).await?;
            }
        }
        run.settle_without_requests(SILENCE).await?;
        run.play(&Action::Step(Step::Expect(wanted.into()))).await?;
        let updated = run.cluster.objects().get("releases", WEB)["status"]["updated"].clone();
        assert_eq!(updated, members.count_ones(), "the status is wrong");

        run.play(&Action::Step(Step::Delete)).await?;
        run.settle(SILENCE).await?;
        assert!(run.cluster.objects().get("releases", WEB).is_null(), "the Release does not go");
        run.play(&Action::Step(Step::Expect(["none"; 5].join(" ")))).await
    }
}

fn simulation() -> Simulation<Fleet> {
    let simulation = Simulation::new(|process| {
        let mut config = Config::default();
        config.election = (process.replicas > 1).then(|| Election::new("default", "fleet", &*process.identity));
        let mut runtime = Runtime::with_config(process.client.clone(), config);
        runtime.add(Releases);
        runtime.connect_with(process.connector());
        process.on_failure(runtime.explainer());
        runtime.run(process.shutdown)
    });
    simulation.replicas(2)
}

/// Each step is followed by a pause.
fn history(steps: impl IntoIterator<Item = Step>) -> History<Step> {
    History::new(steps.into_iter().flat_map(|step| [Action::Step(step), Action::Wait(200_000)]))
}

fn expect(images: &str) -> Step {
    Step::Expect(images.into())
}

#[test]
fn any_history_keeps_the_budget_and_leaks_nothing() -> Result<(), Failure> {
    simulation().search(60)
}

#[test]
fn a_seed_gives_the_same_requests_again() {
    let simulation = simulation();
    for history in (0..4).map(|seed| simulation.history(seed)) {
        assert!(simulation.trace(&history) == simulation.trace(&history), "{history}");
    }
}

#[test]
fn three_clusters_go_at_a_time_and_a_failure_stops_the_rest() -> Result<(), Failure> {
    let (all, two) = (|image| Step::Edit { members: 31, image }, Step::Edit { members: 3, image: 2 });
    let start = [all(0), expect("one one one none none"), Step::Finish(1), expect("one one one one none")];
    simulation().replay(&history(start).to_string())?;
    // One slot is free, and stays so while a has failed.
    let failure =
        [two, Step::Finish(0), all(2), expect("bad bad none none none"), all(0), expect("one one one none none")];
    simulation().replay(&history(failure).to_string())
}

#[test]
fn a_kill_after_any_write_leaks_nothing() -> Result<(), Failure> {
    let steps =
        [Step::Edit { members: 18, image: 0 }, Step::Finish(1), Step::Finish(4), Step::Edit { members: 2, image: 0 }];
    assert!(simulation().sweep(&history(steps), &[])?.kills > 10);
    Ok(())
}

#[test]
fn a_failure_ends_with_the_explanation_of_the_tree_that_it_names() {
    let history = history([Step::Edit { members: 3, image: 0 }, expect("b")]);
    let failure = simulation().replay(&history.to_string()).unwrap_err().to_string();
    let (timeline, explanation) = failure.split_once("replica0-1 explains:\n").unwrap();
    assert!(timeline.contains("patch deployments default/web in b"), "{failure}");
    assert!(explanation.starts_with("Tree b of default/web") && !explanation.contains("Tree a"), "{failure}");
    assert!(explanation.contains("patch Deployment default/web in cluster default/b: ok"), "{failure}");
}
