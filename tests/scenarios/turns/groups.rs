//! `maxUpdatingGroups`, and a group's `suspend` and `exporter`.

use std::time::Duration;

use coppice_sandbox::scenario;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    kinds::{DAEMON_SET, MACHINE_CONFIG, OPERATOR},
    stage::{NODES, custom, exporter, machine_config, plain, with_period},
    world::{IMAGE, ROOT, World},
};

fn with(mut group: Value, field: &str, value: Value) -> Value {
    group[field] = value;
    group
}

#[scenario(memory)]
async fn a_new_template_stops_at_the_first_group_whose_pods_fail(mut world: World) {
    world.available_under(&["a", "b", "c"], json!({"maxUpdatingGroups": 1, "order": ["b"]})).await;
    let set_level = async |level: &str| world.patch(OPERATOR, ROOT, json!({"spec": {"logLevel": level}})).await;
    let restarted = async || {
        world.quiet().await;
        world.writes(DAEMON_SET).iter().map(|write| write.chars().last().unwrap()).collect::<String>()
    };
    set_level("Debug").await;
    assert_eq!(restarted().await, "b");
    world.report_pods("b", NODES - 1, 1).await;
    sleep(Duration::from_secs(600)).await;
    world.until_says("a", "a waits for its turn to restart its exporters: the exporters of b are not ready").await;
    assert_eq!(world.turns().await[0], json!({"name": "b", "type": "Restart", "state": "Held"}));
    // The mend goes to the same group first.
    set_level("Trace").await;
    assert_eq!(restarted().await, "bb");
    world.report_pods("b", NODES, NODES).await;
    assert_eq!(restarted().await, "bba");
    world.converge(&["a", "b", "c"]).await;
    assert_eq!(restarted().await, "bbac");
}

#[scenario(memory, real)]
async fn a_suspended_group_gets_no_write(mut world: World) {
    world.available_with(&["a", "b"], [plain("a"), plain("b")]).await;
    world.set_groups([with(plain("a"), "suspend", true.into()), plain("b")]).await;
    world.until_says("a", "it is suspended").await;
    world.until_verdict("Available").await;
    let edited = with_period(custom("a"), "30s");
    world.set_groups([with(edited.clone(), "suspend", true.into()), with_period(plain("b"), "30s")]).await;
    world.until_period("b", "30s").await;
    world.delete(DAEMON_SET, &exporter("a")).await;
    world.until_reason("a", "Suspended").await;
    world.quiet().await;
    assert_eq!(world.child_writes(), [format!("Patch {}", exporter("b"))]);
    world.set_groups([edited, plain("b")]).await;
    world.converge(&["a", "b"]).await;
    assert_eq!(world.with_policy().await, "a");
}

#[scenario(memory, real)]
async fn a_canary_has_its_own_image_and_log_level(mut world: World) {
    world.available_with(&["a", "b"], [plain("a"), plain("b")]).await;
    let canary = with(plain("a"), "exporter", json!({"image": "example.test/exporter:2", "logLevel": "Trace"}));
    world.set_groups([canary, plain("b")]).await;
    world.until_says("a", "nodeGroups[0].exporter.image: custom operand image is not supported").await;
    assert_eq!(world.child_writes(), [""; 0]);

    world.stop().await;
    world.settings.allow_image_spec = true;
    world.start();
    let before = world.template("b", "/spec/containers/0").await;
    world.until(async || world.template("a", "/spec/containers/0/image").await, "example.test/exporter:2").await;
    assert!(world.template("a", "/spec/containers/0/args").await.as_array().unwrap().contains(&json!("-v=6")));
    world.set_groups([plain("a"), plain("b")]).await;
    world.until(async || world.template("a", "/spec/containers/0/image").await, IMAGE).await;
    assert_eq!(world.template("a", "/spec/containers/0/args").await, before["args"]);
    assert!(world.child_writes().iter().all(|write| *write == format!("Patch {}", exporter("a"))));
}

#[scenario(memory)]
async fn exporters_whose_policy_someone_has_deleted_wait_for_no_turn(mut world: World) {
    world.available_with(&["a", "b"], [plain("a"), custom("b")]).await;
    world.set_rollout(json!({"maxUpdatingGroups": 1})).await;
    world.set_groups([with_period(plain("a"), "30s"), plain("b")]).await;
    world.until_turns("a Held, b WaitingForTurn").await;
    world.until_policy("b").await;
    world.delete(MACHINE_CONFIG, &machine_config("b")).await;
    let selinux_type = async || world.template("b", "/spec/containers/0/securityContext/seLinuxOptions/type").await;
    world.until(selinux_type, "container_device_plugin_t").await;
    world.until_turns("a Held").await;
}
