//! A bad change goes no further than its first pool, and can be taken back.

use std::time::Duration;

use coppice_sandbox::scenario;
use serde_json::json;
use tokio::time::sleep;

use super::admin::{BUILT_IN, CUSTOM, until_minute};
use crate::{
    kinds::{DAEMON_SET, OPERATOR},
    stage::{NODES, custom, exporter, plain, with_period},
    world::{ROOT, World},
};

async fn crash(world: &World, pool: &str) {
    world.put_pod(pool, "n1", Some("CrashLoopBackOff")).await;
    world.report_pods(pool, 0, NODES).await;
}

#[scenario(memory)]
async fn a_turn_lasts_until_the_exporters_run_under_the_new_policy(mut world: World) {
    world.available_under(&["a", "b"], json!({"maxRebootingPools": 1})).await;
    world.set_groups(["a", "b"].map(custom)).await;
    world.until_policy("a").await;
    world.settle_pool("a").await;
    world.until(async || world.selinux_type("a").await, CUSTOM).await;
    crash(&world, "a").await;
    sleep(Duration::from_secs(3600)).await;
    world.until_says("b", "the exporters of a are not ready on node n1: CrashLoopBackOff").await;
    assert_eq!(world.with_policy().await, "a");
}

#[scenario(memory)]
async fn exporters_that_crash_before_or_after_losing_the_policy_stop_the_rollout(mut world: World) {
    world.available_with(&["a", "b"], ["a", "b"].map(custom)).await;
    world.set_rollout(json!({"maxRebootingPools": 1})).await;
    world.set_groups(["a", "b"].map(plain)).await;
    world.until(async || world.selinux_type("a").await, BUILT_IN).await;
    crash(&world, "a").await;
    world.until_policy("a,b").await;
    world.prove("a", BUILT_IN).await;
    world.until_policy("b").await;
    crash(&world, "a").await;
    world.settle_pool("a").await;
    world.until_policy("b").await;
    assert_eq!(world.selinux_type("b").await, CUSTOM);
}

#[scenario(memory, real)]
async fn one_approval_covers_the_exporters_move_and_the_reboot_across_a_restart(mut world: World) {
    world.available_with(&["a"], [custom("a")]).await;
    world.set_rollout(json!({"approval": "Manual"})).await;
    world.set_groups([plain("a")]).await;
    let approval = world.approval("a").await;
    assert_eq!(world.selinux_type("a").await, CUSTOM);
    world.approve(&approval).await;
    world.until(async || world.selinux_type("a").await, BUILT_IN).await;
    world.until_policy("a").await;
    world.stop().await;
    world.start();
    world.prove("a", BUILT_IN).await;
    world.until_policy("").await;
}

#[scenario(memory)]
async fn the_reboot_asks_again_after_the_exporters_have_moved(mut world: World) {
    world.available_with(&["a", "b"], [custom("a"), plain("b")]).await;
    world.set_rollout(json!({"maxRebootingPools": 1})).await;
    world.set_groups(["a", "b"].map(plain)).await;
    world.until(async || world.selinux_type("a").await, BUILT_IN).await;
    world.roll_for_another_reason("b").await;
    world.prove("a", BUILT_IN).await;
    world.until_policy("a").await;
    world.settle_pool("b").await;
    world.until_policy("").await;
}

#[scenario(memory, real)]
async fn a_template_that_comes_with_a_policy_reaches_the_canary_first(mut world: World) {
    let rollout = json!({"maxRebootingPools": 1, "maxUpdatingGroups": 1, "order": ["canary"]});
    world.available_under(&["a", "canary"], rollout).await;
    world.set_groups(["a", "canary"].map(|pool| with_period(custom(pool), "30s"))).await;
    world.until_policy("canary").await;
    let is_written = || world.writes(DAEMON_SET).contains(&format!("Patch {}", exporter("a")));
    assert!(!is_written());
    world.settle_pool("canary").await;
    world.until(async || world.selinux_type("canary").await, CUSTOM).await;
    world.until_period("canary", "30s").await;
    world.quiet().await;
    assert!(!is_written());
    world.converge(&["canary", "a"]).await;
}

#[scenario(memory)]
async fn so_does_one_whose_canary_rolls_for_another_reason(mut world: World) {
    world.available_under(&["a", "canary"], json!({"maxUpdatingGroups": 1, "order": ["canary"]})).await;
    world.roll_for_another_reason("canary").await;
    world.patch(OPERATOR, ROOT, json!({"spec": {"logLevel": "Debug"}})).await;
    world.until_says("a", "canary has a turn").await;
    world.quiet().await;
    assert_eq!(world.writes(DAEMON_SET), [""; 0]);
    world.converge(&["canary", "a"]).await;
}

#[scenario(memory, real)]
async fn a_misspelt_name_in_the_order_holds_reboots_and_is_named(mut world: World) {
    world.available_under(&["a", "canary"], json!({"maxRebootingPools": 1, "approval": "Manual"})).await;
    world.set_rollout(json!({"order": ["canry"]})).await;
    world.set_groups(["a", "canary"].map(custom)).await;
    let says = async |text: &str| world.until(async || world.verdict().await.contains(text), true).await;
    says(r#"spec.rollout.order[0]: "canry" is not the name of a pool; no pool reboots"#).await;
    world.set_rollout(json!({"order": ["canary"]})).await;
    world.until_turns("canary WaitingForApproval, a WaitingForApproval").await;
    says("run `coppice approve canary`").await;
}

#[scenario(memory)]
async fn an_undo_waits_for_no_window_and_its_pool_is_not_stalled_meanwhile(mut world: World) {
    until_minute(60).await;
    let windows = json!([{"start": "01:00", "end": "02:00"}]);
    world.available_under(&["a", "b"], json!({"maxRebootingPools": 1, "windows": windows})).await;
    world.set_groups(["a", "b"].map(custom)).await;
    world.until_policy("a").await;
    world.degrade("a").await;
    until_minute(3 * 60).await;
    assert_eq!(world.condition("Stalled").await["status"], "True");
    world.set_groups(["a", "b"].map(plain)).await;
    world.until_policy("").await;
    assert_ne!(world.condition("Stalled").await["status"], "True");
    // If the pool stays degraded all the same, that is told again.
    sleep(Duration::from_secs(300)).await;
    assert_eq!(world.condition("Stalled").await["status"], "True");
}

#[scenario(memory)]
async fn a_change_to_a_pool_that_something_else_has_degraded_waits_for_its_window(mut world: World) {
    until_minute(3 * 60).await;
    world.available_under(&["a"], json!({"windows": [{"start": "01:00", "end": "02:00"}]})).await;
    world.put_file("50-bad", "a", "/etc/bad", "data:,").await;
    world.degrade("a").await;
    world.set_groups([custom("a")]).await;
    world.until_turns("a WaitingForWindow").await;
}
