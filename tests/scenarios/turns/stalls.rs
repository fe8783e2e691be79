//! What cannot go on holds up nothing that could.

use std::time::Duration;

use coppice_sandbox::{Fault, Verb, scenario};
use serde_json::json;
use tokio::time::sleep;

use super::admin::{until_minute, wall_clock};
use crate::{
    kinds::{MACHINE_CONFIG, NODE},
    stage::{NODES, custom, machine_config, plain, with_period},
    world::World,
};

#[scenario(memory)]
async fn a_group_that_waits_for_workers_exporter_to_leave_its_node_lets_worker_go(mut world: World) {
    let roles = json!({"node-role.kubernetes.io/worker": "", "node-role.kubernetes.io/cnf": ""});
    world.put(NODE, "n1", json!({"metadata": {"labels": roles}})).await;
    world.add_pools(&["cnf"]).await;
    world.available_under(&["worker"], json!({"maxUpdatingGroups": 1})).await;
    world.put_pod("worker", "n1", None).await;
    // Worker's pass is slow, so the new DaemonSet counts before it asks.
    world.set_paused("worker", true).await;
    world.set_groups(["worker", "cnf"].map(plain)).await;
    world.report_pods("cnf", NODES - 1, NODES).await;
    world.put_pod("cnf", "n1", Some("ContainerCreating")).await;
    world.set_paused("worker", false).await;
    world.until(async || world.template("worker", "/spec/affinity/nodeAffinity").await.is_object(), true).await;
}

#[scenario(memory)]
async fn a_dead_node_holds_up_no_edit_and_a_live_one_that_does_is_named(mut world: World) {
    world.available_under(&["a", "b"], json!({"maxUpdatingGroups": 1})).await;
    let set_ready = async |status| {
        world.patch_status(NODE, "n1", json!({"conditions": [{"type": "Ready", "status": status}]})).await;
    };
    world.put(NODE, "n1", json!({})).await;
    set_ready("True").await;
    world.put_pod("a", "n1", Some("CrashLoopBackOff")).await;
    world.report_pods("a", NODES - 1, NODES).await;
    world.set_groups([plain("a"), with_period(plain("b"), "30s")]).await;
    world.until_says("b", "the exporters of a are not ready on node n1").await;
    set_ready("Unknown").await;
    world.until_period("b", "30s").await;
    world.report_pods("b", NODES, NODES).await;

    // The dead node also stops the rolling update of its own group, which then gives its turn up.
    world.set_groups(["a", "b"].map(|pool| with_period(plain(pool), "40s"))).await;
    world.until_period("a", "40s").await;
    world.report_pods("a", NODES - 1, 0).await;
    world.until_period("b", "40s").await;
}

#[scenario(memory, real)]
async fn a_deletion_that_a_policy_denies_holds_up_no_other(mut world: World) {
    let pools = ["a", "b", "c"];
    world.available_with(&pools, pools.map(custom)).await;
    world.set_rollout(json!({"maxRebootingPools": 1})).await;
    let denied =
        world.proxy.inject(|it| it.verb == Verb::Delete && it.name == Some(machine_config("a")), Fault::Status(403));
    world.set_groups([]).await;
    world.until(async || world.with_policy().await, "a,c").await;
    world.settle_pool("b").await;
    world.until(async || world.with_policy().await, "a").await;
    world.settle_pool("c").await;
    drop(denied);
    world.until_policy("").await;
}

#[scenario(memory)]
async fn writes_that_a_policy_denies_hold_up_no_other_and_back_off(mut world: World) {
    world.available_under(&["a", "b", "c"], json!({"maxRebootingPools": 1})).await;
    let is_denied = |it: &coppice_sandbox::Request| {
        it.is_write() && it.resource == MACHINE_CONFIG.plural && it.name != Some(machine_config("c"))
    };
    let denied = world.proxy.inject(is_denied, Fault::Status(403));
    let _slow = world.proxy.inject(coppice_sandbox::Request::is_dry_run, Fault::Delay(Duration::from_millis(300)));
    world.set_groups(["a", "b", "c"].map(custom)).await;
    world.until(async || world.with_policy().await, "c").await;
    world.finish_adding("c").await;
    sleep(Duration::from_secs(600)).await;
    // From 100 ms, the delay takes ten tries to double up to its limit of a minute.
    assert!(denied.hits() <= 2 * (10 + 10), "{}", denied.hits());
}

#[scenario(memory)]
async fn a_clock_that_is_stepped_into_a_window_opens_it(mut world: World) {
    until_minute(12 * 60).await;
    world.available_under(&["a"], json!({"windows": [{"start": "22:00", "end": "23:00"}]})).await;
    world.set_groups([custom("a")]).await;
    world.until_turns("a WaitingForWindow").await;
    let _clock = coppice_clock::set(wall_clock() + Duration::from_secs(10 * 3600));
    world.until_policy("a").await;
}
