//! Small clusters, written as the API server has them.

mod findings;
mod fits;
mod input;
mod symptoms;

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, from_value, json};

use super::{
    answer::Answer,
    cluster::{Cluster, Node, Pods},
    kubelet::{Kubelet, Settings},
    scheduler::Scheduler,
    subject::Subject,
    topology::Published,
};

const NIC: &str = "example.com/nic";

/// Each field can be changed before [`Scene::cluster`].
struct Scene {
    nodes: Vec<Value>,
    topologies: Vec<Value>,
    pods: Vec<Value>,
    /// Every node's.
    kubelet: Value,
    scheduler: Value,
}

impl Scene {
    fn new(scope: &str) -> Self {
        let kubelet = json!({
            "topologyManagerPolicy": "single-numa-node",
            "topologyManagerScope": scope,
            "cpuManagerPolicy": "static",
            "memoryManagerPolicy": "Static",
            "reservedSystemCPUs": "0,1",
            "reservedMemory": [{"numaNode": 0}],
        });
        let scheduler =
            json!({"spec": {"schedulerInformer": "Shared"}, "status": {"conditions": [condition("Available")]}});
        Self { nodes: Vec::new(), topologies: Vec::new(), pods: Vec::new(), kubelet, scheduler }
    }

    /// Adds a node with what each of its zones has free. A zone has 16 CPUs and 16Gi.
    fn node(mut self, name: &str, zones: &[Value]) -> Self {
        let allocatable =
            json!({"cpu": 32, "memory": "32Gi", "hugepages-1Gi": "32Gi", "pods": 110, NIC: 8, "example.com/key": 1});
        let metadata = json!({"name": name, "labels": {"name": name, "rack": "7"}});
        self.nodes.push(json!({"metadata": metadata, "status": {"allocatable": allocatable}}));
        let zone = |(free, id): (&Value, u32)| {
            let mut free = free.clone();
            free["memory"] = free.get("memory").cloned().unwrap_or("8Gi".into());
            let resources = free.as_object().unwrap().iter().filter(|(_, free)| !free.is_null()).map(|(name, free)| {
                let all = if free.is_string() { "16Gi" } else { "16" };
                json!({"name": name, "capacity": all, "allocatable": all, "available": free})
            });
            json!({"name": format!("node-{id}"), "type": "Node", "resources": Value::from_iter(resources)})
        };
        let attributes =
            ["topologyManagerPolicy", "topologyManagerScope"].map(|it| json!({"name": it, "value": self.kubelet[it]}));
        let zones = Value::from_iter(zones.iter().zip(0..).map(zone));
        self.topologies.push(json!({"metadata": {"name": name}, "attributes": attributes, "zones": zones}));
        self
    }

    fn with_cpus(scope: &str, free: [u32; 2]) -> Self {
        Self::new(scope).node("a", &free.map(|cpus| json!({"cpu": cpus})))
    }

    /// Binds a pod of the default scheduler to the node `a`.
    fn resident(&mut self, name: &str, phase: &str, container: Value) {
        let spec = json!({"nodeName": "a", "containers": [container]});
        self.pods.push(json!({"metadata": {"namespace": "n", "name": name}, "spec": spec, "status": {"phase": phase}}));
    }

    /// Has the exporter of `a` see these pods.
    fn fingerprint(&mut self, names: &[&str]) {
        let names: Vec<_> = names.iter().map(|it| from_value(json!({"namespace": "n", "name": it})).unwrap()).collect();
        self.topologies[0]["attributes"].as_array_mut().unwrap().extend([
            json!({"name": "nodeTopologyPodsFingerprint", "value": super::fingerprint::of(&names)}),
            json!({"name": "nodeTopologyPodsFingerprintMethod", "value": "with-exclusive-resources"}),
        ]);
    }

    fn cluster(&self) -> Cluster {
        let mut nodes: Vec<Node> = from_value(json!(self.nodes)).unwrap();
        let ready = json!({"spec": {"nodeName": "a", "containers": []}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        for node in &mut nodes {
            node.pool = Some("pool".into());
            node.exporter = super::exporter::ExporterPod::of(&from_value(ready.clone()).unwrap()).map(|it| it.1);
            if !self.kubelet.is_null() {
                node.kubelet = Kubelet::Known(Arc::new(Settings::of(&self.kubelet, String::new())));
            }
        }
        let topologies = self.topologies.iter().map(|it| from_value::<Published>(it.clone()).unwrap().topology());
        let mut pods = Pods::default();
        self.pods.iter().for_each(|pod| pods.add(from_value(pod.clone()).unwrap()));
        let scheduler = from_value::<Option<_>>(self.scheduler.clone()).unwrap();
        let scheduler = scheduler.as_ref().map_or_else(Scheduler::absent, Scheduler::of);
        Cluster::new(nodes, topologies.collect(), pods, scheduler, BTreeMap::new()).with_fingerprints_compared()
    }

    fn why(&self, pod: &Value) -> Answer {
        why(&self.cluster(), pod)
    }

    /// For the first node: its zones if the pod fits, and else who refuses for what.
    fn outcome(&self, pod: &Value) -> String {
        let node = &json!(self.why(pod))["nodes"][0];
        let zones = node["zones"].as_array().unwrap().iter().map(|zone| zone.as_str().unwrap().to_owned());
        let reasons = node["reasons"].as_array().unwrap().iter().map(|it| format!("{}:{}", it["by"], it["reason"]));
        zones.chain(reasons).collect::<Vec<_>>().join(" ").replace('"', "")
    }
}

fn why(cluster: &Cluster, pod: &Value) -> Answer {
    Answer::new(&Subject::all_in(pod.clone()).unwrap()[0], cluster)
}

/// The verdict, the groups, the advice and the notes, a line each.
fn told(answer: &Answer) -> String {
    let groups = answer.groups.iter().map(|group| format!("{} {}", group.count, group.message));
    let lines = [vec![answer.verdict.clone()], groups.collect(), answer.advice.clone(), answer.notes.clone()];
    lines.concat().join("\n")
}

#[track_caller]
fn assert_tells(answer: &Answer, fits: Option<bool>, parts: &[&str]) {
    let text = told(answer);
    assert!(answer.fits == fits && parts.iter().all(|part| text.contains(part)), "{:?}\n{text}", answer.fits);
}

fn condition(type_: &str) -> Value {
    json!({"type": type_, "status": "True", "reason": "", "message": "as it is", "lastTransitionTime": "2026-01-01T00:00:00Z"})
}

fn container(name: &str, mut limits: Value) -> Value {
    limits["memory"] = limits.get("memory").cloned().unwrap_or("1Gi".into());
    json!({"name": name, "resources": {"limits": limits}})
}

fn cpus(name: &str, cpus: impl Into<Value>) -> Value {
    container(name, json!({"cpu": cpus.into()}))
}

/// A container named `init` or `sidecar` is one.
fn pod(containers: impl IntoIterator<Item = Value>) -> Value {
    let (mut init, app): (Vec<_>, _) =
        containers.into_iter().partition(|it| it["name"] == "init" || it["name"] == "sidecar");
    init.iter_mut().filter(|it| it["name"] == "sidecar").for_each(|it| it["restartPolicy"] = "Always".into());
    let spec = json!({"schedulerName": "topo-aware-scheduler", "initContainers": init, "containers": app});
    json!({"kind": "Pod", "metadata": {"name": "upf"}, "spec": spec})
}

fn with(mut pod: Value, spec: Value) -> Value {
    pod["spec"].as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
    pod
}
