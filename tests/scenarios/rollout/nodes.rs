//! What the simulated nodes run: their kubelet's configuration, and the pods that their taints allow.

use base64::{Engine, prelude::BASE64_STANDARD};
use coppice_operator::simulated::{Options, Pool};
use coppice_sandbox::scenario;
use serde_json::{Value, json};

use super::simulation::{simulate, simulate_with};
use crate::{
    kinds::{DAEMON_SET, KUBELET_CONFIG, MACHINE_CONFIG, NODE},
    stage::ROLE_LABEL,
    world::World,
};

/// The policy and `maxPods` in the configuration that the node has booted.
async fn kubelet(world: &World) -> Value {
    let node = world.get(NODE, "a-1").await;
    let current = node["metadata"]["annotations"]["machineconfiguration.openshift.io/currentConfig"].as_str().unwrap();
    let source = world.field(MACHINE_CONFIG, current, "/spec/config/storage/files/1/contents/source").await;
    let Some((_, encoded)) = source.as_str().and_then(|url| url.split_once(',')) else { return Value::Null };
    let file: Value = serde_json::from_slice(&BASE64_STANDARD.decode(encoded).unwrap()).unwrap();
    json!([file["topologyManagerPolicy"], file["maxPods"]])
}

#[scenario(memory, real)]
async fn nodes_run_the_whole_of_the_last_accepted_kubelet_config(world: World) {
    let mut options = Options::default();
    options.kubelet_configs = true;
    let _running = simulate_with(&world, world.admin.clone(), &[Pool::new("a", 1)], options).await;
    let selector = json!({"matchLabels": {ROLE_LABEL: "a"}});
    let config = |settings| json!({"spec": {"machineConfigPoolSelector": selector, "kubeletConfig": settings}});
    world.put(KUBELET_CONFIG, "numa", config(json!({"topologyManagerPolicy": "single-numa-node"}))).await;
    world.until(async || kubelet(&world).await, json!(["single-numa-node", null])).await;
    world.put(KUBELET_CONFIG, "dense", config(json!({"maxPods": 500}))).await;
    world.until(async || kubelet(&world).await, json!([null, 500])).await;

    world.patch(KUBELET_CONFIG, "dense", config(json!({"failSwapOn": false}))).await;
    let message = async || world.field(KUBELET_CONFIG, "dense", "/status/conditions/0/message").await;
    world.until(message, "spec.kubeletConfig.failSwapOn: false may not be set").await;
    assert!(world.exists(MACHINE_CONFIG, "99-a-generated-kubelet-1").await);
    world.delete(KUBELET_CONFIG, "dense").await;
    world.until(async || kubelet(&world).await, json!(["single-numa-node", null])).await;
}

#[scenario(memory, real)]
async fn a_daemon_set_has_pods_where_it_tolerates_the_taints(world: World) {
    let _running = simulate(&world, world.admin.clone(), &[Pool::new("a", 4)]).await;
    let taints = [
        ("a-1", "example.test/gpu", "NoSchedule"),
        ("a-2", "example.test/busy", "PreferNoSchedule"),
        ("a-3", "node.kubernetes.io/unschedulable", "NoSchedule"),
    ];
    for (node, key, effect) in taints {
        world.patch(NODE, node, json!({"spec": {"taints": [{"key": key, "value": "yes", "effect": effect}]}})).await;
    }
    let (labels, containers) = (json!({"app": "any"}), json!([{"name": "any", "image": "example.test/any"}]));
    for (toleration, pods) in [
        (json!({"key": "example.test/gpu", "value": "no"}), 3),
        (json!({"key": "example.test/gpu", "value": "yes"}), 4),
        (json!({"operator": "Exists", "effect": "NoExecute"}), 3),
        (json!({"operator": "Exists"}), 4),
    ] {
        let template =
            json!({"metadata": {"labels": labels}, "spec": {"containers": containers, "tolerations": [toleration]}});
        world
            .put(DAEMON_SET, "any", json!({"spec": {"selector": {"matchLabels": labels}, "template": template}}))
            .await;
        world.until(async || world.field(DAEMON_SET, "any", "/status/desiredNumberScheduled").await, pods).await;
    }
}
