//! What a pod asks of a node. It is decoded from a Pod, of which all else is skipped unread.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;

use super::resource::{Amounts, CPU, Resource};

pub(crate) const DEFAULT_SCHEDULER: &str = "default-scheduler";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Pod {
    pub(crate) metadata: Name,
    pub(crate) spec: Spec,
    pub(crate) status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Name {
    pub(crate) namespace: String,
    pub(crate) name: String,
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    pub(crate) node_name: String,
    scheduler_name: String,
    pub(crate) init_containers: Vec<Container>,
    pub(crate) containers: Vec<Container>,
    pub(crate) overhead: Amounts,
    /// Those of the pod as a whole.
    pub(crate) resources: Resources,
    affinity: Affinity,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    pod_anti_affinity: AntiAffinity,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AntiAffinity {
    required_during_scheduling_ignored_during_execution: Vec<Term>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    label_selector: Option<LabelSelector>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Container {
    pub(crate) name: String,
    pub(crate) resources: Resources,
    restart_policy: String,
}

/// A request that is left out equals its limit, as the API server would make it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Written")]
pub(crate) struct Resources {
    pub(crate) requests: Amounts,
    pub(crate) limits: Amounts,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Written {
    requests: Amounts,
    limits: Amounts,
}

impl From<Written> for Resources {
    fn from(Written { requests, limits }: Written) -> Self {
        Self { requests: Amounts(limits.0.clone().into_iter().chain(requests.0).collect()), limits }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Status {
    pub(crate) phase: Phase,
    pub(crate) reason: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub(crate) enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    #[serde(other)]
    Unknown,
}

impl Phase {
    pub(crate) fn has_ended(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

impl Status {
    /// Whether the kubelet failed the pod at its admission.
    pub(crate) fn is_refused(&self) -> bool {
        let reasons = ["TopologyAffinityError", "SMTAlignmentError", "UnexpectedAdmissionError"];
        self.phase == Phase::Failed && (reasons.contains(&self.reason.as_str()) || self.reason.starts_with("OutOf"))
    }
}

impl Spec {
    pub(crate) fn scheduler(&self) -> &str {
        if self.scheduler_name.is_empty() { DEFAULT_SCHEDULER } else { &self.scheduler_name }
    }

    /// The pods that it will not run beside.
    pub(crate) fn repels(&self) -> impl Iterator<Item = &LabelSelector> {
        let terms = &self.affinity.pod_anti_affinity.required_during_scheduling_ignored_during_execution;
        terms.iter().filter_map(|term| term.label_selector.as_ref())
    }

    /// Each container in the order of their start, and whether it lasts: a sidecar does, another init container not.
    pub(crate) fn in_order(&self) -> impl Iterator<Item = (&Container, bool)> {
        let init = self.init_containers.iter().map(|it| (it, it.restart_policy == "Always"));
        init.chain(self.containers.iter().map(|it| (it, true)))
    }

    /// What each container asks for, with whether it lasts.
    fn asked(&self) -> impl Iterator<Item = (&Resource, bool)> {
        self.in_order().flat_map(|(it, lasts)| it.resources.requests.iter().map(move |(resource, _)| (resource, lasts)))
    }

    /// Its extended resources, each with whether its container lasts.
    pub(crate) fn devices(&self) -> Vec<(Resource, bool)> {
        let devices = self.asked().filter(|(resource, _)| matches!(resource, Resource::Device(_)));
        devices.map(|(resource, lasts)| (resource.clone(), lasts)).collect()
    }

    /// The most that its containers have at one time, if each has what `need` says.
    pub(crate) fn peak(&self, need: impl Fn(&Container) -> Amounts) -> Amounts {
        let (mut peak, mut lasting) = (Amounts::default(), Amounts::default());
        for (container, lasts) in self.in_order() {
            let mut now = need(container);
            now.add(&lasting);
            peak.raise(&now);
            if lasts {
                lasting = now;
            }
        }
        peak
    }

    /// What counts against the node's total.
    pub(crate) fn total(&self) -> Amounts {
        let mut total = self.peak(|container| container.resources.requests.clone());
        total.raise(&self.resources.requests);
        total.add(&self.overhead);
        total.0.insert(Resource::pods(), 1);
        total
    }

    pub(crate) fn is_best_effort(&self) -> bool {
        !self.asked().any(|(resource, _)| matches!(resource, Resource::Cpu | Resource::Memory))
    }

    pub(crate) fn is_guaranteed(&self) -> bool {
        self.unguaranteed().is_none()
    }

    /// The first container that keeps it from being Guaranteed, with the resource.
    fn unguaranteed(&self) -> Option<(&Container, Resource)> {
        self.in_order().find_map(|(container, _)| {
            let Resources { requests, limits } = &container.resources;
            let is_loose = |it: &Resource| limits.of(it) == 0 || requests.of(it) != limits.of(it);
            Some((container, [Resource::Cpu, Resource::Memory].into_iter().find(is_loose)?))
        })
    }

    /// Why no kubelet would align all of its CPUs and memory.
    pub(crate) fn unalignable(&self) -> Option<String> {
        if let Some((Container { name, resources, .. }, resource)) = self.unguaranteed() {
            let class = if self.is_best_effort() { "BestEffort" } else { "Burstable" };
            let fault = match (resources.requests.of(&resource), resources.limits.of(&resource)) {
                (_, 0) => format!("has no {} limit", resource.name()),
                (asked, most) => {
                    format!("requests {} with a limit of {}", resource.phrase(asked), resource.number(most))
                }
            };
            return Some(format!("it is {class}, since container {name} {fault}"));
        }
        if !self.resources.requests.0.is_empty() {
            return Some("the kubelet pins nothing for a pod with spec.resources".into());
        }
        let sharing = self.sharing_cpus();
        sharing.first().filter(|_| sharing.len() == self.containers.len()).cloned()
    }

    /// For each container that would get no CPUs of its own even in a Guaranteed pod, why.
    pub(crate) fn sharing_cpus(&self) -> Vec<String> {
        let cpus = self.containers.iter().map(|it| (&it.name, it.resources.requests.of(&Resource::Cpu)));
        let fault = |(name, cpus)| {
            format!(
                "container {name} asks for {}, and only a whole number of CPUs is pinned",
                Resource::Cpu.phrase(cpus)
            )
        };
        cpus.filter(|(_, cpus)| cpus % CPU != 0).map(fault).collect()
    }
}
