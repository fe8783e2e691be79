//! An exporter pod, as far as it bears on what its node publishes.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodSpec};
use kube::ResourceExt;
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub(crate) struct ExporterPod {
    pub(crate) name: String,
    pub(crate) ready: bool,
    /// `Ready`, or in one word why not.
    pub(crate) state: String,
    /// Whether it is told to publish nothing.
    pub(crate) paused: bool,
    #[serde(skip)]
    pub(crate) is_leaving: bool,
}

impl ExporterPod {
    /// With its node's name.
    pub(crate) fn of(pod: &Pod) -> Option<(String, Self)> {
        let spec = pod.spec.as_ref()?;
        let mut arguments = spec.containers.iter().flat_map(|container| container.args.iter().flatten());
        let (paused, problem) = (arguments.any(|argument| argument == "--no-publish"), problem(pod));
        let (ready, state) = (problem.is_none(), problem.unwrap_or("Ready").into());
        let is_leaving = pod.metadata.deletion_timestamp.is_some();
        Some((node(spec)?.clone(), Self { name: pod.name_any(), ready, state, paused, is_leaving }))
    }
}

/// Until a DaemonSet's pod is scheduled, only its affinity names its node.
fn node(spec: &PodSpec) -> Option<&String> {
    spec.node_name.as_ref().or_else(|| {
        let affinity = spec.affinity.as_ref()?.node_affinity.as_ref()?;
        let terms = &affinity.required_during_scheduling_ignored_during_execution.as_ref()?.node_selector_terms;
        let mut fields = terms.iter().flat_map(|term| term.match_fields.iter().flatten());
        fields.find(|field| field.key == "metadata.name" && field.operator == "In")?.values.as_ref()?.first()
    })
}

fn problem(pod: &Pod) -> Option<&str> {
    if pod.metadata.deletion_timestamp.is_some() {
        return Some("Terminating");
    }
    let Some(status) = &pod.status else { return Some("Pending") };
    let condition = |type_| status.conditions.iter().flatten().find(|condition| condition.type_ == type_);
    if condition("Ready").is_some_and(|ready| ready.status == "True") {
        return None;
    }
    let unscheduled = condition("PodScheduled").filter(|it| it.status == "False").and_then(|it| it.reason.as_deref());
    let reason =
        status.container_statuses.iter().flatten().find_map(stopped).or(unscheduled).or(status.reason.as_deref());
    Some(reason.or(status.phase.as_deref().filter(|phase| *phase != "Running")).unwrap_or("NotReady"))
}

fn stopped(container: &ContainerStatus) -> Option<&str> {
    let state = container.state.as_ref()?;
    state.waiting.as_ref().map(|it| &it.reason).or(state.terminated.as_ref().map(|it| &it.reason))?.as_deref()
}
