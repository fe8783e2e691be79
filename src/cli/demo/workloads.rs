//! What exporters, kubelets and a scheduler would have left in the demo's cluster: zones that are partly taken.

use serde_json::{Value, json};

use super::stage::NAMESPACE;
use crate::{
    manifests::{EXPORTER_LABEL, exporter_name},
    placement::{fingerprint, pod::Name, scheduler::USUAL_NAME},
};

pub(super) const POD: &str = "upf";
pub(super) const POD_NAMESPACE: &str = "ran";
const NIC: &str = "example.com/nic";
const CPUS_PER_ZONE: u32 = 16;
/// The CPUs that are free on each zone, for one node after another. Only zone 1 has network cards.
const FREE: [[u32; 2]; 6] = [[6, 11], [4, 9], [8, 8], [15, 3], [2, 7], [10, 5]];

pub(super) fn kubelet() -> Value {
    json!({
        "cpuManagerPolicy": "static",
        "reservedSystemCPUs": "0,1,18,19",
        "memoryManagerPolicy": "Static",
        "reservedMemory": [{"numaNode": 0, "limits": {"memory": "1Gi"}}],
        "topologyManagerPolicy": "single-numa-node",
        "topologyManagerScope": "pod",
    })
}

pub(super) fn allocatable() -> Value {
    json!({"cpu": (2 * CPUS_PER_ZONE).to_string(), "memory": "64Gi", "pods": "250", NIC: "2"})
}

fn pod(namespace: &str, name: &str, limits: Value, node: Option<&str>) -> Value {
    let container = json!({"name": "main", "image": "example.test/main:1", "resources": {"limits": limits}});
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": namespace, "name": name}});
    pod["spec"] = json!({"schedulerName": USUAL_NAME, "containers": [container]});
    if let Some(node) = node {
        pod["spec"]["nodeName"] = node.into();
        pod["status"] = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    }
    pod
}

/// It fits the total of several nodes of the pool, and no zone.
pub(super) fn large_pod(pool: &str) -> Value {
    let mut pod = pod(POD_NAMESPACE, POD, json!({"cpu": "14", "memory": "8Gi", NIC: "1"}), None);
    pod["spec"]["nodeSelector"] = json!({format!("node-role.kubernetes.io/{pool}"): ""});
    pod
}

/// A node's exporter, a pod on each of its zones, and its topology.
pub(super) fn of_node(node: &str, position: usize) -> Vec<Value> {
    let mut exporter = pod(NAMESPACE, &exporter_name(node), json!({}), Some(node));
    exporter["metadata"]["labels"] = json!({EXPORTER_LABEL.0: EXPORTER_LABEL.1});
    let (mut objects, mut names, mut zones) = (vec![exporter], Vec::new(), Vec::new());
    for (zone, free) in FREE[position % FREE.len()].into_iter().enumerate() {
        let (name, taken) = (format!("du-{node}-{zone}"), CPUS_PER_ZONE - free);
        objects.push(pod(
            POD_NAMESPACE,
            &name,
            json!({"cpu": taken.to_string(), "memory": format!("{taken}Gi")}),
            Some(node),
        ));
        names.push(Name { namespace: POD_NAMESPACE.into(), name });
        let stock = |name: &str, unit: &str, all: u32, taken: u32| {
            let (all, free) = (format!("{all}{unit}"), format!("{}{unit}", all - taken));
            json!({"name": name, "capacity": all, "allocatable": all, "available": free})
        };
        let mut resources = vec![stock("cpu", "", CPUS_PER_ZONE, taken), stock("memory", "Gi", 32, taken)];
        resources.extend((zone == 1).then(|| stock(NIC, "", 2, 0)));
        zones.push(json!({"name": format!("node-{zone}"), "type": "Node", "resources": resources}));
    }
    let attributes = [
        ("topologyManagerPolicy", "single-numa-node"),
        ("topologyManagerScope", "pod"),
        ("nodeTopologyPodsFingerprint", &fingerprint::of(&names)),
        ("nodeTopologyPodsFingerprintMethod", "with-exclusive-resources"),
    ];
    objects.push(json!({
        "apiVersion": "topology.node.k8s.io/v1alpha2",
        "kind": "NodeResourceTopology",
        "metadata": {"name": node},
        "attributes": attributes.map(|(name, value)| json!({"name": name, "value": value})),
        "zones": zones,
    }));
    objects
}
