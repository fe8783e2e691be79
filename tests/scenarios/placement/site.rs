//! A cluster as the Go operator leaves it, with no operator running: a pool of two nodes, and a Windows node.

use std::path::Path;

use coppice_operator::simulated::Pool;
use serde_json::{Value, json};
use tokio::task::spawn_blocking;

use crate::{
    kinds::{CRD, Kind, MACHINE_CONFIG, NODE, OPERATOR, POD, SCHEDULER, global},
    rollout::process::{Ended, run, squeezed},
    stage::plain,
    world::{NAMESPACE, ROOT, World},
};

pub(super) const TOPOLOGY: Kind =
    global("topology.node.k8s.io/v1alpha2", "NodeResourceTopology", "noderesourcetopologies");
pub(super) const SCHEDULER_NAME: &str = "numaresourcesscheduler";
const KUBELET: &str = "cpuManagerPolicy: static\nmemoryManagerPolicy: Static\ntopologyManagerPolicy: single-numa-node\n\
                       reservedSystemCPUs: 0-1\nreservedMemory: [{numaNode: 0}]\n";

pub(super) fn condition(type_: &str, message: &str) -> Value {
    json!({"type": type_, "status": "True", "reason": type_, "message": message, "lastTransitionTime": "2026-01-01T00:00:00Z"})
}

pub(super) async fn set_up(world: &World) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let versions = json!([{"name": "v1alpha2", "served": true, "storage": true, "schema": schema}]);
    let names = json!({"kind": TOPOLOGY.name, "plural": TOPOLOGY.plural});
    let spec = json!({"group": "topology.node.k8s.io", "scope": "Cluster", "names": names, "versions": versions});
    let metadata = json!({"annotations": {"api-approved.kubernetes.io": "unapproved"}});
    world.put(CRD, "noderesourcetopologies.topology.node.k8s.io", json!({"metadata": metadata, "spec": spec})).await;
    world.until(async || world.admin.list_api_group_resources(TOPOLOGY.api_version).await.is_ok(), true).await;

    for object in Pool::new("cnf", 3).objects() {
        world.cluster.apply(&object).await.unwrap();
    }
    world.patch(NODE, "cnf-3", json!({"metadata": {"labels": {"kubernetes.io/os": "windows"}}})).await;
    set_kubelet(world, KUBELET).await;
    for (node, free) in [("cnf-1", [11, 6]), ("cnf-2", [4, 4])] {
        world.patch(NODE, node, json!({"spec": {"taints": null}})).await;
        world.patch_status(NODE, node, json!({"allocatable": {"cpu": "32", "memory": "32Gi", "pods": "110"}})).await;
        publish(world, node, free).await;
        let spec = json!({"nodeName": node, "containers": [{"name": "exporter", "image": "any"}]});
        world.put(POD, node, json!({"metadata": {"labels": {"name": "resource-topology"}}, "spec": spec})).await;
        world
            .patch_status(POD, node, json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}))
            .await;
    }
    world.set_groups([plain("cnf")]).await;
    let sets = json!([{"namespace": NAMESPACE, "name": "numaresourcesoperator-cnf"}]);
    world.patch_status(OPERATOR, ROOT, json!({"conditions": [condition("Available", "")], "daemonsets": sets})).await;
    world.put(SCHEDULER, SCHEDULER_NAME, json!({"spec": {"imageSpec": "any"}})).await;
    world.patch_status(SCHEDULER, SCHEDULER_NAME, json!({"conditions": [condition("Available", "")]})).await;
}

/// Changes the file in the rendered MachineConfig that the nodes run.
pub(super) async fn set_kubelet(world: &World, text: &str) {
    let name =
        world.field(NODE, "cnf-1", "/metadata/annotations/machineconfiguration.openshift.io~1currentConfig").await;
    let source = format!("data:,{}", text.replace('\n', "%0A"));
    let files = json!([{"path": "/etc/kubernetes/kubelet.conf", "contents": {"source": source}}]);
    world.put(MACHINE_CONFIG, name.as_str().unwrap(), json!({"spec": {"config": {"storage": {"files": files}}}})).await;
}

/// The fingerprint is that of no pod.
pub(super) async fn publish(world: &World, node: &str, free: [u32; 2]) {
    let zones = [0, 1].map(|zone| {
        let cpu = json!({"name": "cpu", "capacity": 16, "allocatable": "16", "available": free[zone]});
        let memory = json!({"name": "memory", "capacity": "16Gi", "allocatable": "16Gi", "available": "8589934592"});
        json!({"name": format!("node-{zone}"), "type": "Node", "resources": [cpu, memory]})
    });
    let attributes = [
        ("topologyManagerPolicy", "single-numa-node"),
        ("nodeTopologyPodsFingerprint", "pfp0v001ef46db3751d8e999"),
        ("nodeTopologyPodsFingerprintMethod", "with-exclusive-resources"),
    ];
    let attributes = attributes.map(|(name, value)| json!({"name": name, "value": value}));
    world.put(TOPOLOGY, node, json!({"zones": zones, "attributes": attributes})).await;
}

pub(super) fn pod(cpus: u32) -> Value {
    let container = json!({"name": "main", "image": "any", "resources": {"limits": {"cpu": cpus, "memory": "1Gi"}}});
    let spec = json!({"schedulerName": "topo-aware-scheduler", "containers": [container]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "upf"}, "spec": spec})
}

/// Runs a command line, with `input` on its standard input.
pub(super) async fn coppice(kubeconfig: &Path, line: &str, input: impl ToString) -> Ended {
    let (line, input) = (format!("{line} --kubeconfig {}", kubeconfig.display()), input.to_string());
    spawn_blocking(move || run(&line.split(' ').collect::<Vec<_>>(), &input)).await.unwrap()
}

#[track_caller]
pub(super) fn assert_tells(ended: &Ended, code: i32, parts: &[&str]) {
    let text = format!("{}{}", ended.out, ended.errors);
    let has_all = parts.iter().all(|part| squeezed(&text).contains(part));
    assert!(ended.code == Some(code) && has_all && !text.contains('\x1b'), "{:?}\n{text}", ended.code);
}

pub(super) fn json(ended: &Ended) -> Value {
    serde_json::from_str(&ended.out).unwrap_or_else(|_| panic!("{ended:?}"))
}
