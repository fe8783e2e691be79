//! Whatever happens to a pool and to its controller, no more nodes are down than it allows, and all arrive.
//!
//! The seed is fixed. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` choose other histories.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use coppice_operator::{
    Platform,
    simulated::{self, NodeFault, Options, Pool, set_fault},
};
use coppice_sandbox::{Cluster, Fault, Request, Verb};
use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use proptest::{
    prelude::*,
    test_runner::{RngSeed, TestRunner, contextualize_config},
};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::simulation::{Simulation, history, put_file, until_rolled};
use crate::{
    kinds::{MACHINE_CONFIG, NODE, POOL},
    world::World,
};

const NODES: usize = 5;

#[derive(Clone, Debug)]
enum Event {
    /// To the configuration with this file, or back to the original one.
    Retarget(Option<&'static str>),
    Fault(usize, Option<NodeFault>),
    Pause(bool),
    /// The controller's caches of this resource fall behind by so many milliseconds.
    Lag(&'static str, u64),
    LoseAnswer,
    RestartController,
    RestartDaemon,
}

fn event() -> impl Strategy<Value = Event> {
    use prop::sample::select;
    let faults = select(vec![None, None, Some(NodeFault::Degraded), Some(NodeFault::Unreconcilable)]);
    let resources = select(vec!["nodes", "nodes", "machineconfigpools", "machineconfigs"]);
    prop_oneof![
        6 => select(vec![None, Some("/a"), Some("/b"), Some("/c")]).prop_map(Event::Retarget),
        3 => (1..=NODES, faults).prop_map(|(node, fault)| Event::Fault(node, fault)),
        2 => prop::bool::weighted(0.3).prop_map(Event::Pause),
        3 => (resources, 0..1500u64).prop_map(|(resource, lag)| Event::Lag(resource, lag)),
        1 => Just(Event::LoseAnswer),
        2 => Just(Event::RestartController),
        1 => Just(Event::RestartDaemon),
    ]
}

#[test]
fn any_history_keeps_the_budget_and_converges() {
    let budgets = prop::sample::select(vec![(json!(1), 1), (json!(2), 2), (json!("10%"), 1), (json!("70%"), 3)]);
    let histories = (budgets, prop::collection::vec((event(), 0..500u64), 5..25));
    let config =
        ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() };
    let run = |((setting, budget), events)| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(live_through(setting, budget, events));
        Ok(())
    };
    // Each history needs a runtime of its own, and a thread can be inside only one.
    let runner = || TestRunner::new(contextualize_config(config)).run(&histories, run).map_err(|it| it.to_string());
    std::thread::scope(|scope| scope.spawn(runner).join()).unwrap().unwrap();
}

async fn live_through(setting: Value, budget: usize, events: Vec<(Event, u64)>) {
    let world = World::new(Arc::new(Cluster::memory()));
    world.cluster.install_crds(simulated::platform_crds(Platform::OpenShift)).await.unwrap();
    for object in Pool::new("a", NODES).max_unavailable(setting).objects() {
        world.cluster.apply(&object).await.unwrap();
    }
    let nodes = history(&world.admin).await;
    tokio::select! {
        biased;
        () = keeps_budget(nodes, budget) => panic!("the watch ended before the history did"),
        () = play(&world, events) => {}
    }
}

/// Checks the budget at every write to a node.
async fn keeps_budget(mut history: impl Stream<Item = Node> + Unpin, budget: usize) {
    // A node that refused its configuration gives up its slot, and later tries again without asking for one.
    let (mut down, mut refused) = (BTreeSet::new(), BTreeSet::new());
    while let Some(node) = history.next().await {
        let annotation = |key| &node.annotations()[&format!("machineconfiguration.openshift.io/{key}")];
        let cordoned = node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
        let name = node.name_any();
        down.remove(&name);
        if !cordoned && annotation("currentConfig") == annotation("desiredConfig") {
            if annotation("state") == "Done" {
                refused.remove(&name);
            }
        } else if annotation("state") == "Unreconcilable" {
            refused.insert(name);
        } else if !refused.contains(&name) {
            down.insert(name);
        }
        assert!(down.len() <= budget, "{down:?} are down, and the budget is {budget}");
    }
}

async fn play(world: &World, events: Vec<(Event, u64)>) {
    let (mut pools, mut nodes) = (Options::default(), Options::default());
    (pools.nodes, pools.pods, nodes.pools, nodes.pods) = (false, false, false, false);
    let start_controller = || Simulation::start(world.proxy.client(), pools);
    let start_daemon = || Simulation::start(world.admin.clone(), nodes);
    let (mut _controller, mut _daemon) = (start_controller(), start_daemon());
    let (mut target, mut _lag, mut _loss) = (None, None, None);
    for (event, pause) in events {
        match event {
            Event::Retarget(file) => match (std::mem::replace(&mut target, file), file) {
                (_, Some(file)) => put_file(world, "a", file).await,
                (Some(_), None) => world.delete(MACHINE_CONFIG, "50-a").await,
                (None, None) => {}
            },
            Event::Fault(node, fault) => set_fault(&world.admin, &format!("a-{node}"), fault).await.unwrap(),
            Event::Pause(paused) => drop(world.patch(POOL, "a", json!({"spec": {"paused": paused}})).await),
            Event::Lag(resource, lag) => {
                let watches = move |request: &Request| request.verb == Verb::Watch && request.resource == resource;
                _lag = Some(world.proxy.inject(watches, Fault::LagEvents(Duration::from_millis(lag))));
            }
            Event::LoseAnswer => {
                let node_write = |request: &Request| request.is_write() && request.resource == "nodes";
                _loss = Some(world.proxy.inject(node_write, Fault::LoseReply).times(1));
            }
            Event::RestartController => _controller = start_controller(),
            Event::RestartDaemon => _daemon = start_daemon(),
        }
        sleep(Duration::from_millis(pause)).await;
    }

    world.patch(POOL, "a", json!({"spec": {"paused": false}})).await;
    for node in 1..=NODES {
        set_fault(&world.admin, &format!("a-{node}"), None).await.unwrap();
    }
    world.quiet().await;
    until_rolled(world, "a", target).await;
    let target = world.field(POOL, "a", "/spec/configuration/name").await;
    for node in world.list(NODE).await {
        assert_eq!(node["metadata"]["annotations"]["machineconfiguration.openshift.io/currentConfig"], target);
        assert!(node["spec"]["unschedulable"].is_null() && node["spec"]["taints"].is_null(), "{node}");
    }
}
