//! The simulator passes a sound controller, and finds, shrinks and replays the fault of a careless one.

use std::{collections::BTreeSet, time::Duration};

use coppice_sandbox::{
    Action, Change, Disturbance, Fault, History, Model, Outcome, Process, Rng, Run, SimulatedCluster, Simulation,
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::session::*;

/// A user edits the maps `a` and `b`, and each must get a copy.
#[derive(Default)]
struct Copies {
    /// How long each of the controller's writes was on its way.
    journeys: Vec<Duration>,
}

impl Model for Copies {
    type Step = (String, u8);

    async fn prepare(_: &SimulatedCluster) -> Outcome {
        Ok(())
    }

    fn step(rng: &mut Rng) -> Self::Step {
        (rng.char('a'..='b').into(), rng.u8(..))
    }

    async fn play(&mut self, (name, value): &Self::Step, cluster: &SimulatedCluster) -> Outcome {
        if name == "late" {
            assert_eq!(self.journeys.first(), Some(&Duration::from_secs((*value).into())));
            return Ok(());
        }
        cluster.put("configmaps", &format!("default/{name}"), json!({"data": {"key": value.to_string()}}))
    }

    fn check(&mut self, change: &Change) -> Outcome {
        self.journeys.extend(change.writer().map(|writer| change.at() - writer.sent));
        Ok(())
    }

    async fn finish(run: &mut Run<Self>) -> Outcome {
        run.settle(Duration::from_secs(70)).await?;
        let objects = run.cluster.objects();
        let data = |name: &str| &objects.get("configmaps", &format!("default/{name}"))["data"];
        let wrong = ["a", "b"].into_iter().find(|name| data(name) != data(&format!("{name}-copy")));
        wrong.map_or(Ok(()), |name| Err(format!("a copy differs: that of {name}").into()))
    }
}

/// Every 10 s it copies each map that is not marked as copied, and marks it. A careless one marks it first.
async fn copier(process: Process, is_careless: bool) {
    let maps = Api::<ConfigMap>::default_namespaced(process.client);
    let work = async |name: &str| {
        let source = maps.get(name).await?;
        let value = &source.data.as_ref().unwrap()["key"];
        let copy = with(map(&format!("{name}-copy")), json!({"data": {"key": value}}));
        let mark = with(map(name), json!({"metadata": {"labels": {"copied": value}}, "data": null}));
        let is_copied = match is_careless {
            true => source.labels().get("copied") == Some(value),
            false => maps.get_opt(&format!("{name}-copy")).await?.is_some_and(|copy| copy.data == source.data),
        };
        let writes: &[&Value] = if is_careless { &[&mark, &copy] } else { &[&copy] };
        for object in writes.iter().filter(|_| !is_copied) {
            maps.patch(self::name(object), &PatchParams::apply("copier"), &Patch::Apply(object)).await?;
        }
        Ok::<_, kube::Error>(())
    };
    loop {
        let _ = tokio::join!(biased; work("a"), work("b"));
        sleep(Duration::from_secs(10)).await;
    }
}

fn simulation(is_careless: bool) -> Simulation<Copies> {
    Simulation::new(move |process| copier(process, is_careless))
}

fn edit(name: &str, value: u8) -> Action<(String, u8)> {
    Action::Step((name.into(), value))
}

#[test]
fn a_sound_controller_passes() {
    simulation(false).search_seeds(0..100).unwrap();
}

#[test]
fn a_failure_is_shrunk_shown_and_can_be_kept() {
    let failure = simulation(true).search_seeds(0..100).unwrap_err().to_string();
    for part in
        ["actions shrink to", "replica0-1: patch configmaps default/", "BROKEN: a copy differs", "COPPICE_TEST_SEED="]
    {
        assert!(failure.contains(part), "{failure}");
    }
    let kept = &failure[failure.find("{\"seed\"").unwrap()..failure.find("\nTo play it again").unwrap()];
    assert!(serde_json::from_str::<History<(String, u8)>>(kept).unwrap().actions.len() <= 4, "{kept}");
    assert!(simulation(true).replay(kept).unwrap_err().to_string().contains("BROKEN: a copy differs"));
    simulation(false).replay(kept).unwrap();
    assert_eq!(simulation(true).search_seeds(0..100).unwrap_err().to_string(), failure);
}

#[test]
fn the_seed_alone_changes_the_order_of_tasks_and_the_latencies() {
    let traces = |latency| {
        let trace = |seed| {
            let mut history = History::new([edit("a", 1), edit("b", 2)]);
            (history.seed, history.latency) = (seed, latency);
            simulation(false).trace(&history)
        };
        assert_eq!(trace(3), trace(3));
        (1..=10).map(trace).collect::<BTreeSet<_>>().len()
    };
    assert!(traces(0) > 5 && traces(50) == 10);
}

#[test]
fn a_delayed_write_arrives_after_its_sender_has_died() {
    let (slow, kill) = (
        Disturbance::SlowWrites { resource: None, by: 20_000 },
        Disturbance::Kill { replica: 0, down: 60_000, stale: false },
    );
    let actions = [
        Action::Disturb(slow),
        edit("a", 1),
        Action::Wait(1_000),
        Action::Disturb(kill),
        Action::Wait(30_000),
        edit("late", 20),
    ];
    assert_eq!(simulation(false).problem(&History::new(actions)), None);
}

#[test]
fn a_sweep_breaks_a_history_at_every_place() {
    let history = History::new([edit("a", 1), edit("b", 2), Action::Wait(30_000)]);
    assert_eq!(simulation(false).sweep(&history, &[]).unwrap().kills, 2);
    let failure = simulation(true).sweep(&history, &[Fault::Status(500)]).unwrap_err().to_string();
    assert!(failure.contains("replica0-1 is killed after `patch configmaps default/a`"), "{failure}");
}

#[test]
fn text_that_is_no_history_is_refused() {
    let failure = simulation(false).replay("{\"seed\": -1}").unwrap_err().to_string();
    assert!(failure.starts_with("it is no history: invalid value"), "{failure}");
}

#[tokio::test]
async fn a_runtime_of_the_callers_is_refused() {
    assert!(
        simulation(false)
            .replay(&History::<()>::new([]).to_string())
            .unwrap_err()
            .to_string()
            .contains("plain #[test]")
    );
}
