//! Runs the simulated controllers in a scenario, and looks at what they do.

use coppice_actors::Runtime;
use coppice_operator::simulated::{self, Options, Pool};
use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api, Client, Resource,
    api::{ListParams, WatchEvent, WatchParams},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::{
    kinds::{MACHINE_CONFIG, NODE, POOL},
    stage::ROLE_LABEL,
    world::World,
};

/// A runtime of simulated controllers, which crashes when this is dropped.
pub(crate) struct Simulation(JoinHandle<()>);

impl Simulation {
    pub(super) fn start(client: Client, options: Options) -> Self {
        let mut runtime = Runtime::new(client);
        simulated::add_to(&mut runtime, options);
        Self(tokio::spawn(runtime.run(std::future::pending())))
    }
}

impl Drop for Simulation {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Makes the pools, runs every simulated controller on `client`, and waits until the pools are settled.
pub(crate) async fn simulate(world: &World, client: Client, pools: &[Pool]) -> Simulation {
    simulate_with(world, client, pools, Options::default()).await
}

pub(super) async fn simulate_with(world: &World, client: Client, pools: &[Pool], options: Options) -> Simulation {
    let objects: Vec<_> = pools.iter().flat_map(Pool::objects).collect();
    for object in &objects {
        world.cluster.apply(object).await.unwrap();
    }
    let simulation = Simulation::start(client, options);
    for pool in objects.iter().filter(|object| object["kind"] == POOL.name) {
        let name = pool["metadata"]["name"].as_str().unwrap();
        world.until(async || pool_condition(world, name, "Updated").await["status"].clone(), "True").await;
    }
    // A real server taints each new node.
    world
        .until(async || json!(world.list(NODE).await).to_string().contains("node.kubernetes.io/not-ready"), false)
        .await;
    simulation
}

pub(super) async fn pool_condition(world: &World, pool: &str, type_: &str) -> Value {
    let conditions = world.field(POOL, pool, "/status/conditions").await;
    conditions.as_array().into_iter().flatten().find(|found| found["type"] == type_).cloned().unwrap_or_default()
}

/// Gives a pool the MachineConfig `50-<pool>`, with one file at this path.
pub(super) async fn put_file(world: &World, pool: &str, path: &str) {
    let config = json!({"ignition": {"version": "3.2.0"}, "storage": {"files": [{"path": path}]}});
    let object = json!({"metadata": {"labels": {ROLE_LABEL: pool}}, "spec": {"config": config}});
    world.put(MACHINE_CONFIG, &format!("50-{pool}"), object).await;
}

/// Waits until all of a pool's nodes run a configuration with this file, or for `None` with no file but the base's.
pub(super) async fn until_rolled(world: &World, pool: &str, path: Option<&str>) {
    let running = async || {
        let live = world.get(POOL, pool).await;
        let (status, target) = (&live["status"], &live["spec"]["configuration"]);
        let finished = status["configuration"] == *target
            && status["observedGeneration"] == live["metadata"]["generation"]
            && status["readyMachineCount"] == status["machineCount"];
        let name = target["name"].as_str().filter(|_| finished).ok_or_else(|| status.to_string())?;
        Ok::<_, String>(world.field(MACHINE_CONFIG, name, "/spec/config/storage/files/1/path").await)
    };
    world.until(running, Ok(json!(path))).await;
}

/// Each node's reboots, in order of the nodes' names.
pub(crate) async fn reboots(world: &World) -> Vec<u32> {
    simulated::reboots(&world.admin).await.unwrap().into_values().collect()
}

/// Every state that objects of a kind take from now on, for as long as a server lets one watch last.
pub(super) async fn history<K>(client: &Client) -> BoxStream<'static, K>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug + Send + 'static,
{
    let api = Api::<K>::all(client.clone());
    let version = api.list(&ListParams::default()).await.unwrap().metadata.resource_version.unwrap();
    let events = api.watch(&WatchParams::default(), &version).await.unwrap();
    let states = events.filter_map(async |event| match event.unwrap() {
        WatchEvent::Added(object) | WatchEvent::Modified(object) => Some(object),
        WatchEvent::Error(status) => panic!("the watch failed: {status:?}"),
        _ => None,
    });
    states.boxed()
}
