//! The nodes, with what each publishes, runs and holds.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use k8s_openapi::api::core::v1::Taint;
use kube::core::Selector;
use serde::Deserialize;

use super::{
    exporter::ExporterPod,
    kubelet::Kubelet,
    pod::{Name, Phase, Pod},
    resource::{Amounts, CPU, Resource},
    scheduler::Scheduler,
    topology::{Policy, Topology},
};
use crate::platform::selector;

/// What may be missing from a [`Cluster`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Part {
    Operator,
    Scheduler,
    Pools,
    Topologies,
    Pods,
    Exporters,
    Kubelets,
}

pub(crate) struct Cluster {
    /// In the order of their names.
    pub(crate) nodes: Vec<Node>,
    /// The topologies of nodes that are gone.
    pub(crate) leftovers: BTreeMap<String, Topology>,
    pub(crate) scheduler: Scheduler,
    pub(crate) pods: Pods,
    /// What could not be read, and why.
    pub(crate) unread: BTreeMap<Part, String>,
}

impl Cluster {
    pub(crate) fn new(
        mut nodes: Vec<Node>,
        mut topologies: BTreeMap<String, Topology>,
        mut pods: Pods,
        scheduler: Scheduler,
        unread: BTreeMap<Part, String>,
    ) -> Self {
        nodes.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
        for node in &mut nodes {
            node.topology = topologies.remove(node.name());
            node.load = pods.by_node.swap_remove(node.name()).unwrap_or_default();
        }
        Self { nodes, leftovers: topologies, scheduler, pods, unread }
    }

    pub(crate) fn knows(&self, part: Part) -> bool {
        !self.unread.contains_key(&part)
    }

    pub(crate) fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.binary_search_by(|node| node.name().cmp(name)).ok().map(|at| &self.nodes[at])
    }

    /// Whether a node group is meant to put an exporter on it.
    pub(crate) fn covers(&self, node: &Node) -> bool {
        let may_have_pool = !self.knows(Part::Pools) || !self.knows(Part::Operator);
        let has_exporter = node.exporter.as_ref().is_some_and(|pod| !pod.is_leaving);
        !node.is_windows() && (node.pool.is_some() || has_exporter || (may_have_pool && node.topology.is_some()))
    }
}

/// What is kept of all the cluster's pods.
#[derive(Default)]
pub(crate) struct Pods {
    by_node: IndexMap<String, Load>,
    /// Those without a node, by their scheduler.
    pub(crate) waiting: BTreeMap<String, Vec<Name>>,
    /// The schedulers that have placed some.
    pub(crate) schedulers: BTreeSet<String>,
    /// Each selector of a required anti-affinity, by its text, with one pod that has it.
    pub(crate) repelling: BTreeMap<String, (Selector, Name)>,
}

impl Pods {
    pub(crate) fn add(&mut self, Pod { metadata: name, spec, status }: Pod) {
        let scheduler = spec.scheduler().to_owned();
        if spec.node_name.is_empty() {
            self.waiting.entry(scheduler).or_default().extend((status.phase == Phase::Pending).then_some(name));
            return;
        }
        let load = self.by_node.entry(spec.node_name.clone()).or_default();
        if !status.phase.has_ended() {
            load.requested.add(&spec.total());
            for selector in spec.repels().filter_map(|it| selector::parse(it).ok()) {
                self.repelling.entry(selector.to_string()).or_insert_with(|| (selector, name.clone()));
            }
        }
        self.schedulers.insert(scheduler.clone());
        load.pods.push(Resident {
            name,
            scheduler,
            phase: status.phase,
            is_guaranteed: spec.is_guaranteed(),
            devices: spec.devices(),
            refusal: status.is_refused().then_some(status.reason),
        });
    }
}

#[derive(Debug, Default)]
pub(crate) struct Load {
    pub(crate) requested: Amounts,
    pub(crate) pods: Vec<Resident>,
}

/// A pod that is bound to a node.
#[derive(Debug)]
pub(crate) struct Resident {
    pub(crate) name: Name,
    pub(crate) scheduler: String,
    pub(crate) phase: Phase,
    pub(crate) is_guaranteed: bool,
    /// Its extended resources, each with whether its container lasts.
    pub(crate) devices: Vec<(Resource, bool)>,
    /// The reason for which the kubelet did not admit it.
    pub(crate) refusal: Option<String>,
}

/// It is decoded from a Node, and the rest is added.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Node {
    pub(crate) metadata: Metadata,
    pub(crate) spec: Spec,
    status: Status,
    /// The pool whose exporter it should have.
    #[serde(skip)]
    pub(crate) pool: Option<String>,
    #[serde(skip)]
    pub(crate) exporter: Option<ExporterPod>,
    #[serde(skip)]
    pub(crate) topology: Option<Topology>,
    #[serde(skip)]
    pub(crate) kubelet: Kubelet,
    #[serde(skip)]
    pub(crate) load: Load,
    #[serde(skip)]
    pub(crate) mismatch: Option<Mismatch>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Metadata {
    name: String,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) annotations: Annotations,
}

#[derive(Debug, Default, Deserialize)]
pub(crate) struct Annotations {
    /// On OpenShift, the rendered MachineConfig that it runs.
    #[serde(rename = "machineconfiguration.openshift.io/currentConfig")]
    pub(crate) current_config: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Spec {
    pub(crate) taints: Vec<Taint>,
    pub(crate) unschedulable: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    allocatable: Amounts,
    node_info: Info,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Info {
    kubelet_version: String,
}

impl Node {
    pub(crate) fn name(&self) -> &str {
        &self.metadata.name
    }

    pub(crate) fn kubelet_version(&self) -> &str {
        &self.status.node_info.kubelet_version
    }

    fn has_label(&self, key: &str, value: &str) -> bool {
        self.metadata.labels.get(key).is_some_and(|found| found == value)
    }

    /// No pool has such a node, whatever its labels.
    pub(crate) fn is_windows(&self) -> bool {
        self.has_label("kubernetes.io/os", "windows")
    }

    /// What its pods' requests leave of its total.
    pub(crate) fn free(&self, resource: &Resource) -> i64 {
        (self.status.allocatable.of(resource) - self.load.requested.of(resource)).max(0)
    }

    /// The policy that its kubelet runs, as far as that is known.
    pub(crate) fn policy(&self) -> Option<&Policy> {
        self.kubelet.settings().map(|it| &it.topology_manager).or(self.topology.as_ref().map(|it| &it.policy))
    }

    /// Whether its kubelet gives a container some of this for itself, on one zone.
    pub(crate) fn pins(&self, resource: &Resource) -> bool {
        let offers = |resource| self.topology.as_ref().is_some_and(|it| it.offers(resource));
        match (resource, self.kubelet.settings()) {
            (Resource::Cpu, Some(settings)) => settings.cpu_manager_policy == "static",
            (Resource::Memory | Resource::HugePages(_), Some(settings)) => settings.memory_manager_policy == "Static",
            (Resource::HugePages(_), None) => offers(&Resource::Memory),
            (Resource::Other(_), _) => false,
            _ => offers(resource),
        }
    }

    /// The number of CPUs that a container's must be a multiple of.
    ///
    /// No API tells the threads of a core. They are taken to be two, unless something shows that there is one.
    pub(crate) fn cpu_step(&self) -> i64 {
        let mut zones = self.topology.iter().flat_map(|it| &it.zones);
        let has_one_thread = self.has_label("kubernetes.io/arch", "arm64")
            || self.has_label("feature.node.kubernetes.io/cpu-hardware_multithreading", "false")
            || zones.any(|zone| zone.stock(&Resource::Cpu).capacity % (2 * CPU) != 0);
        let wants_cores = self.kubelet.settings().is_some_and(|it| it.full_pcpus_only && !it.nosmt);
        if wants_cores && !has_one_thread { 2 * CPU } else { CPU }
    }
}

/// How the pods that a node's exporter saw differ from those that the scheduler counts.
#[derive(Debug)]
pub(crate) struct Mismatch {
    /// Which pods the two sides disagree on, as far as that can be told.
    pub(crate) difference: String,
    pub(crate) fix: &'static str,
    /// Whether it ends by itself, or only some schedulers have it.
    pub(crate) may_be_harmless: bool,
    /// Whether a pod of another scheduler is there, at any change of which this one stops trusting the node.
    pub(crate) closes_node: bool,
}
