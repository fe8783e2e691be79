//! `governs: AllChanges`, beside the simulated render and node controllers.

use std::time::Duration;

use coppice_operator::simulated::{NodeFault, Pool, set_fault};
use coppice_sandbox::scenario;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::admin::{BUILT_IN, CUSTOM, until_minute};
use crate::{
    kinds::{MACHINE_CONFIG, NODE, OPERATOR, POOL},
    rollout::simulation::{Simulation, reboots, simulate},
    stage::{ROLE_LABEL, custom, plain, with_period},
    world::{ROOT, World},
};

const MARK: &str = "coppice.dev/paused";

impl World {
    /// Pools `a` and `b` of two nodes each, held and Available.
    pub(crate) async fn holding(&mut self, mut rollout: Value) -> Simulation {
        let simulation = simulate(self, self.admin.clone(), &["a", "b"].map(|name| Pool::new(name, 2))).await;
        self.annotate_pool("a", "example.com/owner", "ran".into()).await;
        rollout["governs"] = "AllChanges".into();
        self.put(OPERATOR, ROOT, json!({"spec": {"rollout": rollout, "nodeGroups": [plain("a"), plain("b")]}})).await;
        self.start();
        self.until_held("a,b").await;
        self.until_verdict("Available").await;
        simulation
    }

    /// Waits until just these pools are paused and have our mark.
    pub(crate) async fn until_held(&self, wanted: &str) {
        let held = async || {
            let mut pools = self.list(POOL).await;
            pools.retain(|pool| pool["spec"]["paused"] == true && pool["metadata"]["annotations"][MARK].is_string());
            Vec::from_iter(pools.iter().filter_map(|pool| pool["metadata"]["name"].as_str())).join(",")
        };
        self.until(held, wanted).await;
    }

    /// Someone else makes or edits a MachineConfig of this pool.
    pub(crate) async fn tune(&self, pool: &str, text: &str) {
        let config = json!({"metadata": {"labels": {ROLE_LABEL: pool}}, "spec": {"kernelArguments": [text]}});
        self.put(MACHINE_CONFIG, &format!("50-tuned-{pool}"), config).await;
    }

    /// Waits until the nodes have rebooted this often, and checks that it stays so.
    pub(crate) async fn until_reboots(&self, wanted: [u32; 4]) {
        self.until(async || reboots(self).await, wanted).await;
        self.quiet().await;
        assert_eq!(reboots(self).await, wanted);
    }

    async fn until_change(&self, pool: &str, wanted: &str) {
        let change = async || {
            let turn = self.turns().await.into_iter().find(|turn| turn["name"] == pool && turn["change"].is_string());
            turn.unwrap_or_default()["change"].take()
        };
        self.until(change, wanted).await;
    }

    async fn annotate_pool(&self, pool: &str, key: &str, value: Value) {
        self.patch(POOL, pool, json!({"metadata": {"annotations": {key: value}}})).await;
    }
}

#[scenario(memory, real)]
async fn anyone_s_changes_and_ours_wait_for_one_approval_and_share_one_reboot(mut world: World) {
    let _running = world.holding(json!({"maxRebootingPools": 1, "approval": "Manual"})).await;
    world.tune("a", "1").await;
    world.until_change("a", "adds 50-tuned-a").await;
    let outdated = world.approval("a").await;
    world.set_groups([with_period(custom("a"), "20s"), plain("b")]).await;
    world.until_change("a", "adds 50-tuned-a, 51-numaresourcesoperator-a").await;
    world.until_period("a", "20s").await;
    world.approve(&outdated).await;
    world.until_reboots([0; 4]).await;
    assert_eq!(world.selinux_type("a").await, BUILT_IN);
    assert_eq!(world.condition("MachineConfigPoolPaused").await["status"], "False");

    world.approve(&world.approval("a").await).await;
    world.until_reboots([1, 1, 0, 0]).await;
    world.until_verdict("Available").await;
    world.until_held("a,b").await;
    assert_eq!(world.selinux_type("a").await, CUSTOM);
    assert_eq!(world.get(POOL, "a").await["metadata"]["annotations"]["example.com/owner"], "ran");

    world.tune("a", "2").await;
    world.set_groups([plain("a"), plain("b")]).await;
    world.until_change("a", "changes 50-tuned-a; removes 51-numaresourcesoperator-a").await;
    world.approve(&world.approval("a").await).await;
    world.until_reboots([2, 2, 0, 0]).await;
    world.until_verdict("Available").await;
}

#[scenario(memory, real)]
async fn pools_go_in_order_and_one_that_breaks_stops_the_rest_until_it_is_undone(mut world: World) {
    let _running = world.holding(json!({"maxRebootingPools": 1, "order": ["b"]})).await;
    set_fault(&world.admin, "b-1", Some(NodeFault::Unreconcilable)).await.unwrap();
    world.tune("b", "1").await;
    world.until_says("b", "is degraded").await;
    world.tune("a", "1").await;
    world.until_says("a", "waits for its turn to be resumed (adds 50-tuned-a): b is degraded").await;
    world.stop().await;
    world.start();
    world.until_reboots([0; 4]).await;
    world.delete(MACHINE_CONFIG, "50-tuned-b").await;
    set_fault(&world.admin, "b-1", None).await.unwrap();
    world.until(async || reboots(&world).await[..2].to_vec(), [1, 1]).await;
    world.until_verdict("Available").await;
    world.until_held("a,b").await;
}

async fn slow_down(world: &World, node: &str) {
    world.patch(NODE, node, json!({"metadata": {"annotations": {"simulated.coppice/reboot-time": "45m"}}})).await;
}

#[scenario(memory)]
async fn a_window_that_closes_stops_the_pool_and_the_next_goes_on_under_the_same_approval(mut world: World) {
    until_minute(0).await;
    let _running = world.holding(json!({"approval": "Manual", "windows": [{"start": "01:00", "end": "01:30"}]})).await;
    slow_down(&world, "a-1").await;
    world.tune("a", "1").await;
    world.approve(&world.approval("a").await).await;
    until_minute(89).await;
    world.until_held("b").await;
    until_minute(91).await;
    world.until_held("a,b").await;
    until_minute(180).await;
    world.stop().await;
    world.start();
    world.until_says("a", "waits for the window").await;
    world.until_reboots([1, 0, 0, 0]).await;
    until_minute(61).await;
    world.until_reboots([1, 1, 0, 0]).await;
    world.until_verdict("Available").await;
}

#[scenario(memory)]
async fn a_target_that_changes_in_its_turn_is_paused_and_asks_again(mut world: World) {
    let _running = world.holding(json!({"approval": "Manual"})).await;
    slow_down(&world, "a-1").await;
    world.tune("a", "1").await;
    world.approve(&world.approval("a").await).await;
    world.until_says("a", "a is updating").await;
    sleep(Duration::from_secs(60)).await;
    world.tune("a", "2").await;
    sleep(Duration::from_secs(2 * 3600)).await;
    world.until_held("a,b").await;
    world.until_reboots([1, 0, 0, 0]).await;
    world.approve(&world.approval("a").await).await;
    sleep(Duration::from_secs(3600)).await;
    world.until_reboots([2, 1, 0, 0]).await;
    let record = serde_json::from_value(world.rollout_record().await.unwrap()).unwrap();
    let history = coppice_actors::Budget::new(1).named("reboots").history(&record);
    assert_eq!(
        Vec::from_iter(history.iter().map(|it| (it.approved.is_some(), it.was_replaced))),
        [(true, true), (true, false)]
    );
}

#[scenario(memory, real)]
async fn a_resume_by_hand_is_counted_and_not_fought(mut world: World) {
    let _running = world.holding(json!({"maxRebootingPools": 1, "approval": "Manual"})).await;
    set_fault(&world.admin, "a-2", Some(NodeFault::Unreconcilable)).await.unwrap();
    for pool in ["a", "b"] {
        world.tune(pool, "1").await;
    }
    let approval = world.approval("b").await;
    world.approval("a").await;
    world.patch(POOL, "a", json!({"spec": {"paused": false}, "metadata": {"annotations": {MARK: null}}})).await;
    world.until_reboots([1, 0, 0, 0]).await;
    world.approve(&approval).await;
    world.until_says("b", "waits for its turn").await;
    world.until_held("b").await;
    set_fault(&world.admin, "a-2", None).await.unwrap();
    world.until_reboots([1; 4]).await;
    world.until_held("a,b").await;
}

#[scenario(memory)]
async fn no_pause_of_another_is_lifted(mut world: World) {
    let _running = world.holding(json!({})).await;
    world.annotate_pool("a", MARK, Value::Null).await;
    world.annotate_pool("b", "sriovnetwork.openshift.io/state", "Paused".into()).await;
    for pool in ["a", "b"] {
        world.tune(pool, "1").await;
    }
    world.until_reboots([0; 4]).await;
    world.set_rollout(Value::Null).await;
    world.until_reboots([0; 4]).await;
    world.annotate_pool("b", "sriovnetwork.openshift.io/state", "Idle".into()).await;
    world.until_reboots([0, 0, 1, 1]).await;
    assert_eq!(world.field(POOL, "a", "/spec/paused").await, true);
    assert!(!json!(world.list(POOL).await).to_string().contains(r#""coppice.dev/turn""#));
}

#[scenario(memory)]
async fn a_suspended_group_stays_paused_and_keeps_its_approval(mut world: World) {
    let _running = world.holding(json!({"approval": "Manual"})).await;
    world.tune("a", "1").await;
    let approval = world.approval("a").await;
    world.set_groups([json!({"poolName": "a", "suspend": true}), plain("b")]).await;
    world.until_says("a", "is suspended, and a change waits").await;
    world.approve(&approval).await;
    world.until_reboots([0; 4]).await;
    world.set_groups(["a", "b"].map(plain)).await;
    world.until_reboots([1, 1, 0, 0]).await;
}

#[scenario(memory)]
async fn a_pool_that_an_upgrade_requires_is_never_held(mut world: World) {
    let _running = world.holding(json!({"approval": "Manual"})).await;
    let labels = json!({"operator.machineconfiguration.openshift.io/required-for-upgrade": ""});
    world.patch(POOL, "a", json!({"metadata": {"labels": labels}})).await;
    world.until_held("b").await;
    world.until_verdict("Available").await;
}

#[scenario(memory, real)]
async fn pools_are_released_at_once_if_nothing_waits_and_else_in_their_turns(mut world: World) {
    let _running = world.holding(json!({"approval": "Manual"})).await;
    world.tune("a", "1").await;
    world.approval("a").await;
    world.set_rollout(json!({"governs": null})).await;
    world.until_held("a").await;
    world.until_reboots([0; 4]).await;
    world.approve(&world.approval("a").await).await;
    world.until_reboots([1, 1, 0, 0]).await;
    world.until_held("").await;

    world.set_rollout(json!({"governs": "AllChanges"})).await;
    world.until_held("a,b").await;
    world.tune("b", "1").await;
    world.approval("b").await;
    world.set_groups([]).await;
    world.until_held("b").await;
    world.until_reboots([1, 1, 0, 0]).await;
    set_fault(&world.admin, "b-2", Some(NodeFault::Unreconcilable)).await.unwrap();
    world.approve(&world.approval("b").await).await;
    world.until_reboots([1, 1, 1, 0]).await;
    assert_eq!(world.condition("Available").await["status"], "False");
    set_fault(&world.admin, "b-2", None).await.unwrap();
    world.until_reboots([1; 4]).await;
    world.until_held("").await;
    world.until_verdict("Available").await;
}

#[scenario(memory)]
async fn a_malformed_field_or_a_deleted_resource_releases_nothing(mut world: World) {
    let _running = world.holding(json!({"approval": "Manual"})).await;
    world.tune("a", "1").await;
    world.set_rollout(json!({"governs": null, "order": ["nonesuch"]})).await;
    world.until_reboots([0; 4]).await;
    world.delete(OPERATOR, ROOT).await;
    world.until_reboots([0; 4]).await;
    world.until_held("a,b").await;
}

#[scenario(memory)]
async fn the_order_holds_whichever_pool_s_status_shows_the_change_first(mut world: World) {
    world.available_under(&["a", "canary"], json!({"maxRebootingPools": 1, "order": ["canary"]})).await;
    world.set_rollout(json!({"governs": "AllChanges"})).await;
    world.until_held("a,canary").await;
    for pool in ["a", "canary"] {
        world.put_file(&format!("50-{pool}"), pool, "/etc/tuned", "data:,").await;
        world.render_pool(pool).await;
    }
    world.report_pool("a", 0).await;
    world.until_says("a", "waits for its turn after canary").await;
    world.report_pool("canary", 0).await;
    world.until_turns("canary Held, a WaitingForTurn").await;
}
