//! The kinds and the moves that only these scenarios need.

use std::path::Path;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    kinds::{Kind, NODE, global, local},
    stage::{ROLE_LABEL, exporter},
    world::{NAMESPACE, World},
};

pub(super) const SCHEDULER: Kind =
    global("nodetopology.openshift.io/v1", "NUMAResourcesScheduler", "numaresourcesschedulers");
pub(super) const KUBELET_CONFIG: Kind =
    global("machineconfiguration.openshift.io/v1", "KubeletConfig", "kubeletconfigs");
pub(super) const API_SERVER: Kind = global("config.openshift.io/v1", "APIServer", "apiservers");
pub(super) const CLUSTER_OPERATOR: Kind = global("config.openshift.io/v1", "ClusterOperator", "clusteroperators");
pub(super) const CONFIG_MAP: Kind = local("v1", "ConfigMap", "configmaps");
pub(super) const DEPLOYMENT: Kind = local("apps/v1", "Deployment", "deployments");

/// The name of the NUMAResourcesScheduler.
pub(super) const SCHEDULER_ROOT: &str = "numaresourcesscheduler";
/// The name of the scheduler's Deployment.
pub(super) const SECONDARY: &str = "secondary-scheduler";
pub(super) const SCHEDULER_CONFIG: &str = "topo-aware-scheduler-config";
pub(super) const TRUSTED_IMAGE: &str =
    "example.test/scheduler@sha256:55d3fe347f35c257b6f828ec0da1aeef057f723bbcec1576d4d0f9018fb74fe7";
pub(super) const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
pub(super) const SCHEDULER_UPDATING: &str = "Progressing/Progressing: numaresources/secondary-scheduler is updating";

/// The objects in a stream of YAML documents.
pub(super) fn documents(text: &str) -> Vec<Value> {
    let documents = text.strip_prefix("---\n").unwrap_or(text).split("\n---\n");
    documents.map(|document| serde_saphyr::from_str(&format!("{document}\n")).unwrap()).collect()
}

pub(super) fn read_documents(path: &Path) -> Vec<Value> {
    documents(&std::fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display())))
}

/// Creates the nodes `<prefix>0` and onward, with these labels.
pub(super) async fn add_nodes(world: &World, prefix: &str, count: usize, labels: Value) {
    for index in 0..count {
        world.put(NODE, &format!("{prefix}{index}"), json!({"metadata": {"labels": labels}})).await;
    }
}

pub(super) async fn set_version(world: &World, version: &str) {
    if !world.exists(CLUSTER_OPERATOR, "openshift-apiserver").await {
        world.put(CLUSTER_OPERATOR, "openshift-apiserver", json!({"spec": {}})).await;
    }
    let versions = json!({"versions": [{"name": "operator", "version": version}]});
    world.patch_status(CLUSTER_OPERATOR, "openshift-apiserver", versions).await;
}

/// Creates or replaces the NUMAResourcesScheduler. It gets a trusted image unless `spec` names another.
pub(super) async fn set_scheduler(world: &World, mut spec: Value) {
    if spec["imageSpec"].is_null() {
        spec["imageSpec"] = TRUSTED_IMAGE.into();
    }
    world.put(SCHEDULER, SCHEDULER_ROOT, json!({"spec": spec})).await;
}

/// Starts the operator with this many control-plane nodes and a scheduler, and waits for it to be Available.
pub(super) async fn available_scheduler(world: &mut World, nodes: usize, spec: Value) {
    add_nodes(world, "cp", nodes, json!({CONTROL_PLANE: ""})).await;
    set_scheduler(world, spec).await;
    world.start();
    converge_scheduler(world).await;
    world.quiet().await;
    world.proxy.clear();
}

/// Plays the Deployment controller until the scheduler is Available.
pub(super) async fn converge_scheduler(world: &World) {
    let advance = async || {
        if let Some(replicas) = world.field(DEPLOYMENT, SECONDARY, "/spec/replicas").await.as_i64() {
            report_scheduler(world, replicas, replicas, &[("Available", "True")]).await;
        }
        scheduler_verdict(world).await
    };
    world.until(advance, "Available").await;
}

/// The Deployment controller's move: reports how many pods there are, how many are current, and its conditions.
pub(super) async fn report_scheduler(world: &World, pods: i64, updated: i64, conditions: &[(&str, &str)]) {
    let condition = |(type_, status): &(&str, &str)| json!({"type": type_, "status": status, "message": "timed out"});
    let status = json!({
        "observedGeneration": world.field(DEPLOYMENT, SECONDARY, "/metadata/generation").await,
        "replicas": pods,
        "updatedReplicas": updated,
        "conditions": conditions.iter().map(condition).collect::<Value>(),
    });
    world.patch_status(DEPLOYMENT, SECONDARY, status).await;
}

/// Like [`World::verdict`], for the NUMAResourcesScheduler.
pub(super) async fn scheduler_verdict(world: &World) -> String {
    let root = world.get(SCHEDULER, SCHEDULER_ROOT).await;
    let mut conditions = root["status"]["conditions"].as_array().into_iter().flatten().take(4);
    let holding = conditions.find(|condition| {
        condition["status"] == "True" && condition["observedGeneration"] == root["metadata"]["generation"]
    });
    let Some(condition) = holding else { return String::new() };
    let [type_, reason, message] = ["type", "reason", "message"].map(|key| condition[key].as_str().unwrap());
    if type_ == "Available" { type_.to_owned() } else { format!("{type_}/{reason}: {message}") }
}

pub(super) async fn until_scheduler(world: &World, verdict: &str) {
    world.until(async || scheduler_verdict(world).await, verdict).await;
}

/// A field of the scheduler's pod template, by JSON pointer.
pub(super) async fn scheduler_template(world: &World, pointer: &str) -> Value {
    world.field(DEPLOYMENT, SECONDARY, &format!("/spec/template{pointer}")).await
}

/// A field of the scheduler's configuration file, by JSON pointer.
pub(super) async fn scheduler_setting(world: &World, pointer: &str) -> Value {
    let text = world.field(CONFIG_MAP, SCHEDULER_CONFIG, "/data/config.yaml").await;
    let file = text.as_str().map(|text| documents(text).remove(0)).unwrap_or_default();
    file.pointer(pointer).cloned().unwrap_or_default()
}

/// A KubeletConfig for the pools with these roles.
pub(super) fn kubelet_config(pools: &[&str], payload: Value) -> Value {
    let selector = json!({"matchExpressions": [{"key": ROLE_LABEL, "operator": "In", "values": pools}]});
    json!({"spec": {"machineConfigPoolSelector": selector, "kubeletConfig": payload}})
}

pub(super) fn policy(name: &str) -> Value {
    json!({"topologyManagerPolicy": name})
}

/// The exporter's file for a KubeletConfig that sets only this policy.
pub(super) fn file_with(policy: &str) -> String {
    format!("kubelet:\n  topologyManagerPolicy: {policy}\n")
}

pub(super) fn hash_of(file: &str) -> String {
    format!("SHA256:{:x}", Sha256::digest(format!("map[config.yaml:{file}]")))
}

/// Waits until a pool's exporter has this file, or none, and its pod template has that file's hash.
pub(super) async fn until_file(world: &World, pool: &str, file: Option<&str>) {
    let hash = file.map(hash_of);
    let found = async || {
        let file = world.field(CONFIG_MAP, &exporter(pool), "/data/config.yaml").await;
        (file, world.template(pool, "/metadata/annotations/configmap.hash").await)
    };
    world.until(found, (json!(file), json!(hash.unwrap_or_default()))).await;
}

/// Stores an object given whole, in the operator's namespace if its kind has one.
pub(super) async fn apply(world: &World, object: &Value) -> Value {
    let mut object = object.clone();
    if ["ConfigMap", "DaemonSet", "Deployment"].iter().any(|kind| object["kind"] == *kind) {
        object["metadata"]["namespace"] = NAMESPACE.into();
    }
    world.cluster.apply(&object).await.unwrap()
}
