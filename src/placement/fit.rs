//! One pod against one node: the usual filters, the scheduler's, and the kubelet's admission together.

use serde::Serialize;

use super::{
    admission::{Admission, Picks, admit},
    cause::Cause,
    cluster::{Cluster, Node, Part},
    filter,
    resource::Resource,
    subject::Subject,
    topology::SINGLE_ZONE,
};

/// How a pod gets to a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    NumaAware,
    /// Through a scheduler that does not know the zones.
    Unaware,
    /// It names its node.
    Direct,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(super) enum Judge {
    Scheduler,
    Kubelet,
}

pub(super) struct Fit<'a> {
    pub(super) node: &'a Node,
    /// The one that says most comes first.
    pub(super) reasons: Vec<(Judge, Cause)>,
    /// What keeps the answer from being known, if no reason is.
    pub(super) unknown: Option<&'static str>,
    /// The zones that the kubelet would use, if it would admit the pod.
    pub(super) zones: Option<Vec<u32>>,
    /// Whether it is the kubelet's memory manager that refuses.
    is_out_of_memory: bool,
    /// Whether the scheduler has told this pod of invalid topology data.
    is_distrust_known: bool,
}

impl<'a> Fit<'a> {
    pub(super) fn new(subject: &Subject, route: Route, node: &'a Node, cluster: &Cluster) -> Self {
        let pod = &subject.pod.spec;
        let first = if route == Route::Direct { Judge::Kubelet } else { Judge::Scheduler };
        let mut causes = subject.constraints.refusals(node, route != Route::Direct);
        if route == Route::NumaAware && filter::concerns(pod) {
            causes.extend(distrust(subject, node, cluster).map(Cause::Distrust));
            causes.extend(node.topology.as_ref().and_then(|topology| filter::refusal(pod, topology)));
        }
        let (reasons, admission) =
            (causes.into_iter().map(|it| (first, it)).collect(), admit(pod, node, Picks::Reusable));
        let is_out_of_memory = matches!(admission, Admission::OutOfMemory(_));
        let is_distrust_known = was_told_of_distrust(subject);
        let mut fit = Self { node, reasons, unknown: None, zones: None, is_out_of_memory, is_distrust_known };
        match admission {
            Admission::Admitted(zones) => fit.zones = Some(zones),
            Admission::Refused(cause) | Admission::OutOfMemory(cause) => {
                if fit.reasons.iter().all(|(_, known)| *known != cause) {
                    fit.reasons.push((Judge::Kubelet, cause));
                }
            }
            Admission::Unknown(why) => fit.unknown = Some(why),
        }
        for (resource, need) in pod.total().iter().filter(|(resource, need)| *need > node.free(resource)) {
            fit.reasons.push((first, Cause::Total { resource: resource.clone(), need, free: node.free(resource) }));
        }
        if !cluster.knows(Part::Topologies) && filter::concerns(pod) {
            fit.unknown = Some("its zones cannot be read");
        } else if !cluster.knows(Part::Pods) {
            fit.unknown = Some("its zones have room, and what its pods request of the whole node cannot be read");
        }
        fit
    }

    pub(super) fn fits(&self) -> Option<bool> {
        match &self.reasons[..] {
            [] => self.unknown.is_none().then_some(true),
            // The scheduler may go on using the node until a pod of another scheduler next changes there.
            [(_, Cause::Distrust(_))] if !self.is_distrust_known => None,
            _ => Some(false),
        }
    }

    /// The `status.reason` of a pod that the kubelet refuses for this.
    pub(super) fn kubelet_reason(&self, cause: &Cause) -> String {
        match cause {
            Cause::Selector | Cause::Affinity => "NodeAffinity".into(),
            Cause::Cordon | Cause::Taint(_) => "TaintToleration".into(),
            Cause::Zones { .. } if self.is_out_of_memory => "UnexpectedAdmissionError".into(),
            Cause::Overlooked { .. } => "UnexpectedAdmissionError".into(),
            Cause::Distrust(_) | Cause::Zones { .. } | Cause::Tied { .. } => "TopologyAffinityError".into(),
            Cause::PartOfCore { .. } | Cause::FewCores { .. } => "SMTAlignmentError".into(),
            Cause::Total { resource, .. } => format!("OutOf{}", resource.name()),
        }
    }

    /// Whether a scheduler would send the pod there, only for the kubelet to fail it.
    pub(super) fn is_trap(&self, route: Route) -> bool {
        route != Route::Direct && !self.reasons.is_empty() && self.reasons.iter().all(|(by, _)| *by == Judge::Kubelet)
    }

    /// Says so, if only one of the two would take the pod.
    pub(super) fn disagreement(&self, route: Route) -> Option<String> {
        match &self.reasons[..] {
            [(_, cause), ..] if self.is_trap(route) => Some(format!(
                "the scheduler would allow it, and the kubelet fail it with {}",
                self.kubelet_reason(cause)
            )),
            [(Judge::Scheduler, Cause::Zones { .. })] if self.zones.is_some() => {
                Some("the kubelet would admit it, and only the scheduler refuses".into())
            }
            _ => None,
        }
    }
}

fn was_told_of_distrust(subject: &Subject) -> bool {
    subject.said.as_ref().is_some_and(|said| said.contains("invalid node topology data"))
}

/// Why the scheduler's cache takes the node's topology for invalid.
fn distrust(subject: &Subject, node: &Node, cluster: &Cluster) -> Option<String> {
    let has_said_so = was_told_of_distrust(subject);
    match (&node.mismatch, &node.topology) {
        (Some(mismatch), _) => (mismatch.closes_node || has_said_so).then(|| mismatch.difference.clone()),
        (None, Some(topology)) if has_said_so && cluster.scheduler.caches && topology.fingerprint.is_none() => {
            Some("the exporter publishes no fingerprint of its pods, since podsFingerprinting is Disabled".into())
        }
        _ => None,
    }
}

/// Why a node would not align a pod that could be.
pub(super) fn unaligning(node: &Node) -> Option<String> {
    let name = node.name();
    match node.policy().map(|it| it.policy.as_str()) {
        None => Some(format!("{name} publishes no zones")),
        Some(policy) if ![SINGLE_ZONE, "restricted"].contains(&policy) => {
            let has = if node.kubelet.settings().is_some() { "has" } else { "publishes" };
            Some(format!("{name} {has} topologyManagerPolicy: {policy}"))
        }
        _ if !node.pins(&Resource::Cpu) => Some(format!("{name} lacks cpuManagerPolicy: static")),
        _ if !node.pins(&Resource::Memory) => Some(format!("{name} lacks memoryManagerPolicy: Static")),
        _ => None,
    }
}
