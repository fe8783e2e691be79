//! `maxRebootingPools`, `order` and `whilePaused`.

use coppice_sandbox::{Fault, scenario};
use serde_json::{Value, json};

use super::admin::{BUILT_IN, CUSTOM};
use crate::{
    kinds::{DAEMON_SET, OPERATOR, POOL},
    stage::{NODES, custom, exporter, plain, with_period},
    world::World,
};

fn one_at_a_time() -> Value {
    json!({"maxRebootingPools": 1})
}

#[scenario(memory, real)]
async fn pools_go_in_their_order_and_each_keeps_its_slot_to_its_last_node(mut world: World) {
    world.available_under(&["a", "b", "c"], json!({"maxRebootingPools": 1, "order": ["c"]})).await;
    world.set_groups(["b", "a", "c"].map(custom)).await;
    // For its first ten seconds a pool shows nothing of the write.
    world.until_policy("c").await;
    world.until_turns("c Held, b WaitingForTurn, a WaitingForTurn").await;
    world.until_says("a", "a waits for its turn to create its MachineConfig, which reboots a: c is").await;
    assert_eq!(world.status().await["trees"][2]["hasTurn"], true);
    world.render_pool("c").await;
    world.until_policy("c").await;
    world.report_pool("c", NODES - 1).await;
    world.until_policy("c").await;
    world.report_pool("c", NODES).await;
    world.until_policy("c").await;
    world.prove("c", CUSTOM).await;
    world.until_policy("a,c").await;
    world.converge(&["a", "b", "c"]).await;
    world.until_turns("").await;
}

#[scenario(memory, real)]
async fn a_waiting_group_keeps_its_exporters_and_takes_other_edits(mut world: World) {
    world.available_under(&["a", "b"], one_at_a_time()).await;
    let selinux_type = async || world.template("b", "/spec/containers/0/securityContext/seLinuxOptions/type").await;
    let built_in = selinux_type().await;
    world.set_groups([custom("a"), with_period(custom("b"), "30s")]).await;
    world.until_period("b", "30s").await;
    world.delete(DAEMON_SET, &exporter("b")).await;
    world.until_period("b", "30s").await;
    world.until_policy("a").await;
    assert_eq!(selinux_type().await, built_in);
    world.converge(&["a", "b"]).await;
    assert_eq!(selinux_type().await, "rte.process");

    // The same on the way back.
    world.set_groups([plain("a"), with_period(plain("b"), "40s")]).await;
    world.prove("a", BUILT_IN).await;
    world.until_policy("b").await;
    world.delete(DAEMON_SET, &exporter("b")).await;
    world.until_period("b", "40s").await;
    assert_eq!(selinux_type().await, "rte.process");
}

#[scenario(memory, real)]
async fn a_removed_group_takes_a_turn(mut world: World) {
    world.available_with(&["a", "b", "c"], ["a", "b", "c"].map(custom)).await;
    world.set_rollout(one_at_a_time()).await;
    world.set_groups([plain("c")]).await;
    world.until_policy("b,c").await;
    world.until_turns("a Held, c WaitingForTurn, b WaitingForTurn").await;
    world.settle_pool("a").await;
    world.until_policy("c").await;
    world.settle_pool("b").await;
    world.prove("c", BUILT_IN).await;
    world.until_policy("").await;
    world.converge(&["c"]).await;
}

#[scenario(memory)]
async fn a_pool_that_rolls_for_another_reason_counts_and_a_cordoned_one_does_not(mut world: World) {
    world.add_pools(&["unmanaged"]).await;
    world.available_under(&["a", "b", "c"], one_at_a_time()).await;
    world.report_cordon("c").await;
    world.report_pool("unmanaged", 1).await;
    world.put_file("50-theirs", "b", "/etc/theirs", "data:,1").await;
    world.set_groups([custom("a"), plain("b"), plain("c")]).await;
    world.until_says("a", "which reboots a: b is").await;
    world.render_pool("b").await;
    world.report_pool("b", 1).await;
    world.until_policy("").await;
    world.report_pool("b", NODES).await;
    world.until_policy("a").await;
}

#[scenario(memory)]
async fn inheriting_pools_count_and_a_write_beyond_the_budget_goes_alone(mut world: World) {
    world.add_pools(&["cnf"]).await;
    world.inherit_from_worker("cnf").await;
    world.available_under(&["a", "worker", "z"], one_at_a_time()).await;
    world.set_groups(["a", "worker", "z"].map(custom)).await;
    world.until_policy("a").await;
    world.until_says("worker", "which reboots cnf, worker, more than maxRebootingPools, and so goes alone").await;
    world.finish_adding("a").await;
    world.until_policy("a,worker").await;
    let held = world.turns().await.remove(0);
    assert_eq!((&held["pools"], &held["alone"]), (&json!(["cnf", "worker"]), &json!(true)));
    world.settle_pool("worker").await;
    world.until_policy("a,worker").await;
    world.settle_pool("cnf").await;
    world.prove("worker", CUSTOM).await;
    world.until_policy("a,worker,z").await;
}

#[scenario(memory)]
async fn a_degraded_pool_keeps_its_slot_and_can_be_rolled_back(mut world: World) {
    world.available_under(&["a", "b"], one_at_a_time()).await;
    world.set_groups(["a", "b"].map(custom)).await;
    world.until_policy("a").await;
    world.degrade("a").await;
    world.until_says("b", "a-1 does not boot").await;
    world.set_groups([plain("a"), custom("b")]).await;
    world.until_policy("").await;
    world.mend("a").await;
    world.until_policy("b").await;
}

#[scenario(memory)]
async fn an_unrendered_write_counts_beside_a_pool_whose_resuming_is_not_seen_yet(mut world: World) {
    world.available_under(&["a", "b", "c"], json!({"maxRebootingPools": 2})).await;
    world.patch(POOL, "c", json!({"spec": {"paused": true}})).await;
    world.roll_for_another_reason("c").await;
    world.set_groups([custom("a"), plain("b"), plain("c")]).await;
    world.until_policy("a").await;
    let late = world.proxy.inject(|request| request.resource == POOL.plural, Fault::HoldEvents);
    world.patch(POOL, "c", json!({"spec": {"paused": false}})).await;
    world.set_groups([custom("a"), custom("b"), plain("c")]).await;
    world.until_says("b", "b waits for its turn").await;
    world.until_policy("a").await;
    drop(late);
    world.settle_pool("c").await;
    world.until_policy("a,b").await;
}

/// Removes `b`, whose MachineConfig then lacks an approval to go. Returns the approval that gives `a` the policy.
async fn swap_b_for_a(world: &mut World) -> Value {
    world.available_with(&["a", "b"], [plain("a"), custom("b")]).await;
    world.set_rollout(json!({"maxRebootingPools": 1, "approval": "Manual"})).await;
    world.set_groups([custom("a")]).await;
    world.until_turns("a WaitingForApproval, b WaitingForApproval").await;
    world.approval("a").await
}

#[scenario(memory)]
async fn a_removed_group_counts_while_its_machine_config_remains(mut world: World) {
    let approval = swap_b_for_a(&mut world).await;
    world.roll_for_another_reason("b").await;
    world.until_policy("b").await;
    world.approve(&approval).await;
    world.until_says("a", "which reboots a: b is updating").await;
    world.until_policy("b").await;
    world.settle_pool("b").await;
    world.until_policy("a,b").await;
}

#[scenario(memory)]
async fn a_removed_group_counts_when_its_rolling_is_not_seen_yet(mut world: World) {
    let approval = swap_b_for_a(&mut world).await;
    let late = world.proxy.inject(|request| request.resource != OPERATOR.plural, Fault::HoldEvents);
    world.roll_for_another_reason("b").await;
    world.approve(&approval).await;
    world.until_says("a", "a waits for its turn").await;
    drop(late);
    world.until_policy("b").await;
    world.settle_pool("b").await;
    world.until_policy("a,b").await;
}

#[scenario(memory)]
async fn a_second_edit_in_mid_rollout_frees_no_slot(mut world: World) {
    world.available_under(&["a", "b"], one_at_a_time()).await;
    world.set_groups([plain("a"), custom("b")]).await;
    world.until_policy("b").await;
    world.render_pool("b").await;
    world.report_pool("b", 1).await;
    world.set_groups([custom("a"), plain("b")]).await;
    world.until_policy("").await;
    // Its target is the old one again, and one node has yet to go back.
    world.render_pool("b").await;
    world.report_pool("b", NODES - 1).await;
    world.until_policy("").await;
    world.set_groups([custom("a")]).await;
    world.until_policy("").await;
    world.report_pool("b", NODES).await;
    world.until_policy("a").await;
}

#[scenario(memory)]
async fn a_staged_write_needs_its_approval_and_no_turn(mut world: World) {
    world.available_under(&["a", "b"], json!({"maxRebootingPools": 1, "approval": "Manual"})).await;
    world.patch(POOL, "b", json!({"spec": {"paused": true}})).await;
    world.set_groups(["a", "b"].map(custom)).await;
    world.approve(&world.approval("a").await).await;
    world.until_policy("a").await;
    world.until_reason("b", "MachineConfigPoolPaused").await;
    world.set_rollout(json!({"whilePaused": "Stage"})).await;
    let approval = world.approval("b").await;
    world.until_policy("a").await;
    world.approve(&approval).await;
    world.until_policy("a,b").await;
    // Its nodes lack the policy until it is resumed.
    world.render_pool("b").await;
    world.report_pool("b", 0).await;
    world.until_reason("b", "MachineConfigPoolPaused").await;
    assert_eq!(world.writes(DAEMON_SET), [""; 0]);
    world.patch(POOL, "b", json!({"spec": {"paused": false}})).await;
    world.converge(&["a", "b"]).await;
}

#[scenario(memory)]
async fn a_value_that_gets_past_the_crd_holds_reboots_and_nothing_else(mut world: World) {
    let windows = json!([{"start": "00:00", "end": "24:00", "timeZone": "Europe/Nowhere"}]);
    world.available_under(&["a"], one_at_a_time()).await;
    world.set_rollout(json!({"windows": windows})).await;
    let fault = r#"spec.rollout.windows[0].timeZone: "Europe/Nowhere" is not an IANA time zone; no pool reboots"#;
    world.until_verdict(&format!("Degraded/InvalidRollout: 1/1 completed; {fault} until that is fixed")).await;
    world.set_groups([with_period(custom("a"), "30s")]).await;
    world.until_period("a", "30s").await;
    world.until_policy("").await;
    world.set_rollout(json!({"windows": null})).await;
    world.until_policy("a").await;
}

#[scenario(memory)]
async fn removing_the_rollout_lets_all_go(mut world: World) {
    world.available_under(&["a", "b", "c"], one_at_a_time()).await;
    world.set_groups(["a", "b", "c"].map(custom)).await;
    world.until_policy("a").await;
    world.set_rollout(Value::Null).await;
    world.until_policy("a,b,c").await;
    world.until_turns("").await;
    assert_eq!(world.rollout_record().await, None);
}

#[scenario(memory)]
async fn worker_does_not_run_over_a_canary_that_inherits_from_it(mut world: World) {
    world.available_under(&["canary", "worker"], one_at_a_time()).await;
    world.inherit_from_worker("canary").await;
    world.set_groups(["canary", "worker"].map(custom)).await;
    world.until_policy("canary").await;
    world.degrade("canary").await;
    world.until_says("worker", "a-1 does not boot").await;
    world.until_policy("canary").await;
    world.mend("canary").await;
    world.prove("canary", CUSTOM).await;
    world.until_policy("canary,worker").await;
}

#[scenario(memory)]
async fn worker_can_be_rolled_back_when_it_has_broken_an_inheriting_pool(mut world: World) {
    world.add_pools(&["cnf"]).await;
    world.inherit_from_worker("cnf").await;
    world.available_under(&["a", "worker"], one_at_a_time()).await;
    world.set_groups(["a", "worker"].map(custom)).await;
    world.until_policy("a").await;
    world.finish_adding("a").await;
    world.until_policy("a,worker").await;
    world.settle_pool("worker").await;
    world.degrade("cnf").await;
    world.quiet().await;
    // a is first in the queue, and does not fit.
    world.set_groups(["a", "worker"].map(plain)).await;
    world.until_policy("a").await;
    world.mend("cnf").await;
    world.settle_pool("worker").await;
    world.prove("a", BUILT_IN).await;
    world.until_policy("").await;
}

#[scenario(memory)]
async fn a_pool_that_is_paused_in_its_turn_keeps_it(mut world: World) {
    world.available_under(&["a", "b"], one_at_a_time()).await;
    world.set_groups(["a", "b"].map(custom)).await;
    world.until_policy("a").await;
    world.patch(POOL, "a", json!({"spec": {"paused": true}})).await;
    world.render_pool("a").await;
    world.report_pool("a", 1).await;
    world.until_says("b", "a is paused in mid-rollout").await;
    world.until_policy("a").await;
    world.patch(POOL, "a", json!({"spec": {"paused": false}})).await;
    world.finish_adding("a").await;
    world.until_policy("a,b").await;
}
