//! What a pool of two nodes shows in each situation, as the Machine Config Operator's own controllers do.
//!
//! `A` is the rendered configuration that the nodes start with, and `B` any other.

use std::time::Duration;

use coppice_operator::simulated::{Options, Pool};
use coppice_sandbox::scenario;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::simulation::{Simulation, pool_condition, put_file, reboots, simulate_with, until_rolled};
use crate::{
    kinds::{KUBELET_CONFIG, Kind, MACHINE_CONFIG, NODE, POOL, global},
    stage::ROLE_LABEL,
    world::World,
};

const RUNTIME_CONFIG: Kind = global(POOL.api_version, "ContainerRuntimeConfig", "containerruntimeconfigs");
const SETTLED: &str = "A/A True/False 2/2/2/0";
/// Longer than any delay. The scenarios that sleep run under paused time.
const LONG: Duration = Duration::from_secs(600);

struct Observer<'a> {
    world: &'a World,
    original: Value,
    _running: Simulation,
}

impl<'a> Observer<'a> {
    /// With the real delays under paused time, and with short ones on a real server.
    async fn start(world: &'a World, pool: Pool) -> Self {
        let mut options = Options::realistic();
        if world.cluster.kubeconfig().is_some() {
            (options.render_delay, options.update_delay) = (Duration::from_millis(50), Duration::from_millis(50));
        }
        let _running = simulate_with(world, world.admin.clone(), &[pool], options).await;
        Self { world, original: world.field(POOL, "a", "/spec/configuration/name").await, _running }
    }

    /// The names in the spec and the status, Updated and Updating, and the total, updated, ready and unavailable nodes.
    async fn row(&self) -> String {
        let pool = self.world.get(POOL, "a").await;
        let (status, conditions) = (&pool["status"], pool["status"]["conditions"].as_array().unwrap());
        let names =
            ["spec", "status"].map(|part| if pool[part]["configuration"]["name"] == self.original { "A" } else { "B" });
        let holds = |type_| conditions.iter().find(|it| it["type"] == type_).unwrap()["status"].as_str().unwrap();
        let counts = ["machineCount", "updatedMachineCount", "readyMachineCount", "unavailableMachineCount"];
        let counts = counts.map(|count| status[count].to_string());
        let behind = if status["observedGeneration"] == pool["metadata"]["generation"] { "" } else { " behind" };
        format!("{} {}/{} {}{behind}", names.join("/"), holds("Updated"), holds("Updating"), counts.join("/"))
    }

    async fn until(&self, row: &str) {
        self.world.until(async || self.row().await, row).await;
    }

    async fn after(&self, milliseconds: u64) -> String {
        sleep(Duration::from_millis(milliseconds)).await;
        self.row().await
    }

    async fn stays(&self, row: &str) {
        self.until(row).await;
        sleep(LONG).await;
        assert_eq!(self.row().await, row);
    }

    async fn cordon(&self, cordoned: bool) {
        self.world.patch(NODE, "a-2", json!({"spec": {"unschedulable": cordoned}})).await;
    }
}

#[scenario(memory, real)]
async fn a_cordoned_or_not_ready_node_makes_a_pool_updating_with_nothing_pending(world: World) {
    let pool = Observer::start(&world, Pool::new("a", 2)).await;
    pool.cordon(true).await;
    pool.until("A/A False/True 2/2/1/1").await;
    pool.cordon(false).await;
    pool.until(SETTLED).await;
    world.patch_status(NODE, "a-1", json!({"conditions": [{"type": "Ready", "status": "False"}]})).await;
    pool.until("A/A False/True 2/2/1/1").await;
}

#[scenario(memory)]
async fn a_cordon_holds_a_pending_change_until_the_node_is_back(world: World) {
    let pool = Observer::start(&world, Pool::new("a", 2)).await;
    pool.cordon(true).await;
    put_file(&world, "a", "/new").await;
    pool.stays("B/A False/True 2/0/0/1").await;
    assert_eq!(reboots(&world).await, [0, 0]);
    pool.cordon(false).await;
    pool.until("B/B True/False 2/2/2/0").await;
}

#[scenario(memory, real)]
async fn a_paused_pool_is_updated_until_a_change_is_pending(world: World) {
    let pool = Observer::start(&world, Pool::new("a", 2).paused()).await;
    assert_eq!(pool.row().await, SETTLED);
    put_file(&world, "a", "/new").await;
    pool.until("B/A False/False 2/0/0/0").await;
}

#[scenario(memory)]
async fn a_machine_config_is_rendered_5_s_after_it_is_written(world: World) {
    let pool = Observer::start(&world, Pool::new("a", 2)).await;
    put_file(&world, "a", "/new").await;
    assert_eq!(pool.after(3000).await, SETTLED);
    // A second change joins the first, and does not postpone it.
    put_file(&world, "a", "/newer").await;
    assert_eq!(pool.after(1900).await, SETTLED);
    assert!(pool.after(200).await.starts_with("B/A"));
}

#[scenario(memory)]
async fn a_rejected_configuration_stops_rendering_without_degrading_the_pool(world: World) {
    let pool = Observer::start(&world, Pool::new("a", 2)).await;
    let selector = json!({"matchLabels": {ROLE_LABEL: "a"}});
    let kubelet = |settings| json!({"spec": {"machineConfigPoolSelector": selector, "kubeletConfig": settings}});
    world.put(KUBELET_CONFIG, "bad", kubelet(json!({"clusterDomain": "example.test"}))).await;
    world.until(async || world.field(KUBELET_CONFIG, "bad", "/status/conditions/0/type").await, "Failure").await;
    put_file(&world, "a", "/new").await;
    pool.stays(SETTLED).await;
    assert_eq!(pool_condition(&world, "a", "RenderDegraded").await["status"], "False");

    world.put(RUNTIME_CONFIG, "bad", json!({"spec": {"machineConfigPoolSelector": selector}})).await;
    world.patch_status(RUNTIME_CONFIG, "bad", json!({"conditions": [{"type": "Failure", "status": "False"}]})).await;
    world.patch(KUBELET_CONFIG, "bad", kubelet(json!({"clusterDomain": null, "maxPods": 99}))).await;
    pool.stays(SETTLED).await;
    assert_eq!(world.field(KUBELET_CONFIG, "bad", "/status/conditions/0/type").await, "Success");
    assert_eq!(pool_condition(&world, "a", "RenderDegraded").await["status"], "False");

    world.delete(RUNTIME_CONFIG, "bad").await;
    until_rolled(&world, "a", Some("/new")).await;
}

#[scenario(memory)]
async fn the_status_is_behind_a_new_target_for_5_s_more(world: World) {
    let pool = Observer::start(&world, Pool::new("a", 2)).await;
    put_file(&world, "a", "/new").await;
    assert_eq!(pool.after(5100).await, "B/A True/False 2/2/2/0 behind");
    assert_eq!(pool.after(4800).await, "B/A True/False 2/2/2/0 behind");
    assert_eq!(reboots(&world).await, [0, 0]);
    assert_eq!(pool.after(200).await, "B/A False/True 2/0/0/0");
}

#[scenario(memory)]
async fn a_rolling_pool_often_has_no_unavailable_node(world: World) {
    let pool = Observer::start(&world, Pool::new("a", 2).reboot_time(Duration::from_secs(60))).await;
    put_file(&world, "a", "/new").await;
    let mut rows = Vec::new();
    for _ in 0..LONG.as_secs() {
        rows.push(pool.after(1000).await);
    }
    rows.dedup();
    let rolling = ["2/0/0/0", "2/0/0/1", "2/1/1/0", "2/1/1/1"].map(|counts| format!("B/A False/True {counts}"));
    assert_eq!(rows[2..], [&rolling[..], &["B/B True/False 2/2/2/0".into()]].concat());
}

#[scenario(memory)]
async fn a_machine_config_deleted_in_mid_rollout_leaves_equal_names_and_an_updating_pool(world: World) {
    let pool = Observer::start(&world, Pool::new("a", 2).reboot_time(Duration::from_secs(60))).await;
    put_file(&world, "a", "/new").await;
    pool.until("B/A False/True 2/0/0/1").await;
    world.delete(MACHINE_CONFIG, "50-a").await;
    pool.until("A/A False/True 2/1/1/0").await;
    pool.until(SETTLED).await;
    assert_eq!(reboots(&world).await, [2, 0]);
}

#[scenario(memory, real)]
async fn content_that_the_nodes_have_already_changes_only_the_sources(world: World) {
    let pool = Observer::start(&world, Pool::new("a", 2)).await;
    let base = world.get(MACHINE_CONFIG, "00-a").await;
    world.put(MACHINE_CONFIG, "50-a", json!({"metadata": {"labels": {ROLE_LABEL: "a"}}, "spec": base["spec"]})).await;
    world.until(async || world.field(POOL, "a", "/status/configuration/source/1/name").await, "50-a").await;
    assert_eq!((pool.row().await, reboots(&world).await), (SETTLED.into(), vec![0, 0]));
}
