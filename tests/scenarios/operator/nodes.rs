//! Plays the nodes, their kubelets and the node daemon by hand, beside a real DaemonSet controller.

use coppice_operator::Platform;
use serde_json::{Value, json};

use crate::{
    harness::crds,
    kinds::{NODE, POD, POOL},
    stage::{ROLE_LABEL, exporter},
    world::{NAMESPACE, World},
};

pub(super) const LONG_AGO: &str = "2020-01-01T00:00:00Z";

pub(super) async fn install(world: &World) {
    world.cluster.install_crds(crds(Platform::OpenShift)).await.unwrap();
    world.cluster.create_namespace(NAMESPACE).await.unwrap();
}

pub(super) async fn add_node(world: &World, name: &str, roles: &[&str], taints: Value) {
    let labels: serde_json::Map<_, _> =
        roles.iter().map(|role| (format!("node-role.kubernetes.io/{role}"), "".into())).collect();
    world.put(NODE, name, json!({})).await;
    // The API server taints a new node as not ready, and no node controller runs to lift that.
    world.patch(NODE, name, json!({"metadata": {"labels": labels}, "spec": {"taints": taints}})).await;
}

/// Creates a settled custom pool that takes the workers' MachineConfigs too, as real ones do.
pub(super) async fn add_inheriting_pool(world: &World, pool: &str) {
    world.add_bare_pool(pool).await;
    let roles = json!([{"key": ROLE_LABEL, "operator": "In", "values": ["worker", pool]}]);
    let selector = json!({"matchLabels": null, "matchExpressions": roles});
    world.patch(POOL, pool, json!({"spec": {"machineConfigSelector": selector}})).await;
    world.settle_pool(pool).await;
}

/// The node daemon's move: shows a node at one rendered configuration, and told to reach another.
pub(super) async fn configure_node(world: &World, node: &str, current: &Value, desired: &Value) {
    let prefix = "machineconfiguration.openshift.io";
    let annotations = json!({format!("{prefix}/currentConfig"): current, format!("{prefix}/desiredConfig"): desired});
    world.patch(NODE, node, json!({"metadata": {"annotations": annotations}})).await;
}

pub(super) async fn target_of(world: &World, pool: &str) -> Value {
    world.field(POOL, pool, "/spec/configuration/name").await
}

/// The name and the node of each pod of a pool's DaemonSet, in order of the nodes.
pub(super) async fn pods_of(world: &World, pool: &str) -> Vec<(String, String)> {
    let node = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution\
                /nodeSelectorTerms/0/matchFields/0/values/0";
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let pods = world.list(POD).await;
    let own = pods.iter().filter(|pod| pod["metadata"]["ownerReferences"][0]["name"] == exporter(pool));
    let mut own: Vec<_> = own.map(|pod| (text(&pod["metadata"]["name"]), text(pod.pointer(node).unwrap()))).collect();
    own.sort_by(|a, b| a.1.cmp(&b.1));
    own
}

pub(super) async fn exporter_nodes(world: &World, pool: &str) -> Vec<String> {
    pods_of(world, pool).await.into_iter().map(|(_, node)| node).collect()
}

/// Reports every pod as ready, again and again, until the resource has this verdict.
pub(super) async fn run_pods_until(world: &World, verdict: &str) {
    let ready =
        json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}], "containerStatuses": null});
    let advance = async || {
        for pod in world.list(POD).await.iter().filter(|pod| pod["status"]["conditions"][0]["status"] != "True") {
            // A rolling update may have replaced it since.
            let _ = world.try_patch_status(POD, pod["metadata"]["name"].as_str().unwrap(), ready.clone()).await;
        }
        world.verdict().await
    };
    world.until(advance, verdict).await;
}

/// `NodesCovered`, as `Status/Reason: message`.
pub(super) async fn coverage(world: &World) -> String {
    let condition = world.condition("NodesCovered").await;
    let [status, reason, message] =
        ["status", "reason", "message"].map(|key| condition[key].as_str().unwrap_or_default());
    format!("{status}/{reason}: {message}")
}

pub(super) const COVERED: &str = "True/NodesCovered: ";

/// The notes of the Events that say that a pool reboots.
pub(super) fn reboot_notes(world: &World) -> Vec<String> {
    let bodies =
        world.proxy.writes().into_iter().filter(|write| write.resource == "events").filter_map(|write| write.body);
    let reboots = bodies.filter(|event| event["reason"] == "PoolRebootCaused");
    reboots.map(|event| event["note"].as_str().unwrap().to_owned()).collect()
}
