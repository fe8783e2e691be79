//! Other controllers that write, or control, the operator's objects.

use std::time::Duration;

use coppice_sandbox::scenario;
use serde_json::json;
use tokio::time::timeout;

use crate::{
    kinds::{CONFIG_MAP, DAEMON_SET, KUBELET_CONFIG, MACHINE_CONFIG, POOL},
    stage::{custom, exporter, machine_config, plain},
    world::World,
};

fn controlled_by(owner: &serde_json::Value) -> serde_json::Value {
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "controller": true}])
}

#[scenario(memory, real)]
async fn a_machine_config_that_another_controls_is_never_touched(mut world: World) {
    world.add_pools(&["a", "b"]).await;
    let metadata = json!({"ownerReferences": controlled_by(&world.get(POOL, "b").await)});
    let theirs = world.put(MACHINE_CONFIG, &machine_config("a"), json!({"metadata": metadata, "spec": {}})).await;
    world.set_groups([custom("a")]).await;
    world.start();
    world.until(async || world.verdict().await.ends_with("it is controlled by MachineConfigPool b"), true).await;
    for (groups, pools) in [(vec![plain("a")], &["a"][..]), (Vec::new(), &[])] {
        world.set_groups(groups).await;
        world.converge(pools).await;
    }
    assert_eq!(world.get(MACHINE_CONFIG, &machine_config("a")).await, theirs);
}

#[scenario(memory, real)]
async fn config_maps_that_a_kubelet_config_controls_are_ours(mut world: World) {
    let owner = controlled_by(&world.put(KUBELET_CONFIG, "unrelated", json!({"spec": {}})).await);
    let labels = json!({"numaresourcesoperator.nodetopology.openshift.io/name": "numaresourcesoperator"});
    for pool in ["a", "removed"] {
        world.put(CONFIG_MAP, &exporter(pool), json!({"metadata": {"ownerReferences": owner, "labels": labels}})).await;
    }
    world.put(CONFIG_MAP, "theirs", json!({"metadata": {"ownerReferences": owner}})).await;
    world.available_with(&["a"], [plain("a")]).await;
    let left: Vec<_> = world.list(CONFIG_MAP).await.iter().map(|map| map["metadata"]["name"].clone()).collect();
    assert_eq!(left, ["theirs"]);
}

/// Puts its toleration back whenever it is gone, for ever.
async fn rival(world: &World) {
    loop {
        world.until(async || world.template("a", "/spec/tolerations").await.is_null(), true).await;
        let tolerations = json!([{"key": "theirs", "operator": "Exists"}]);
        world
            .patch(DAEMON_SET, &exporter("a"), json!({"spec": {"template": {"spec": {"tolerations": tolerations}}}}))
            .await;
    }
}

#[scenario(memory, real)]
async fn a_toleration_that_keeps_coming_back_is_contested(mut world: World) {
    world.available_with(&["a"], [plain("a")]).await;
    // That is what a server calls a client that names no manager.
    let who = r#"the field manager "unknown""#;
    let problem =
        format!("DaemonSet numaresources/{}: {who} keeps changing spec.template.spec.tolerations", exporter("a"));
    let verdict = format!("Degraded/Contested: 1/1 failed; {problem}");
    tokio::select! {
        biased;
        () = rival(&world) => {}
        () = world.until_verdict(&verdict) => {}
    }
}

#[scenario(memory)]
async fn a_fight_settles_to_a_write_a_minute_and_clears_by_itself(mut world: World) {
    world.available_with(&["a"], [plain("a")]).await;
    timeout(Duration::from_secs(600), rival(&world)).await.unwrap_err();
    assert!(world.writes(DAEMON_SET).len() < 20, "{:?}", world.writes(DAEMON_SET));
    world.converge(&["a"]).await;
    assert!(world.template("a", "/spec/tolerations").await.is_null());
}
