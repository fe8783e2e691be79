//! Tells from the exporters' pods, and from the Events of their DaemonSets, why one is not ready.

use coppice_actors::{Error, Key, Reader, Watch};
use indexmap::IndexSet;
use k8s_openapi::{
    api::core::v1::{ContainerStatus, Event, Pod, PodCondition},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::core::{Expression, Selector};
use serde_json::{Value, json};

use crate::{
    api::text::{excerpt, last_words},
    manifests::EXPORTER_LABEL,
    platform::trim::{entries, index, keep, shorten},
};

/// The name of a pod's DaemonSet. All pools' pods have the same real labels.
const OWNER: &str = "~daemon-set";
/// The node that a pod is on, or is for.
const NODE: &str = "~node";
/// The uid of the DaemonSet for which an Event says that a pod was refused.
const REFUSED_FOR: &str = "~failed-create";
/// Where the DaemonSet controller names a pod's node until the scheduler has bound it.
const INTENDED_NODE: &str = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution\
                             /nodeSelectorTerms/0/matchFields/0/values/0";

/// A node without a ready exporter.
pub(super) struct Trouble {
    pub(super) node: String,
    pub(super) cause: String,
    /// Something went wrong, as opposed to taking its time.
    pub(super) is_fault: bool,
    pub(super) since: Option<Timestamp>,
    /// `since` is when this very trouble began.
    pub(super) is_dated: bool,
}

pub(super) fn watches(namespace: &str) -> [Watch; 2] {
    let pods = Watch::all::<Pod>().labelled(Selector::from_iter([EXPORTER_LABEL])).trim(trim_pod);
    [pods, Watch::all::<Event>().trim(trim_event)].map(|watch| watch.within(namespace).optional())
}

fn trim_pod(pod: &mut Value) {
    let mut owners = pod["metadata"]["ownerReferences"].as_array().into_iter().flatten();
    let owner = owners.find(|owner| owner["kind"] == "DaemonSet").and_then(|owner| owner["name"].as_str());
    let owner = owner.unwrap_or_default().to_owned();
    pod["spec"] = json!({"nodeName": pod.pointer("/spec/nodeName").or(pod.pointer(INTENDED_NODE))});
    let identity = ["name", "namespace", "uid", "resourceVersion", "labels", "creationTimestamp", "deletionTimestamp"];
    keep(pod, "/metadata", &identity);
    keep(pod, "/metadata/labels", &[EXPORTER_LABEL.0]);
    index(pod, OWNER, &owner);
    index(pod, NODE, pod["spec"]["nodeName"].clone().as_str().unwrap_or_default());

    keep(pod, "/status", &["conditions", "containerStatuses", "initContainerStatuses", "reason", "message"]);
    shorten(pod, "/status/message", excerpt);
    if let Some(conditions) = pod.pointer_mut("/status/conditions").and_then(Value::as_array_mut) {
        conditions.retain(|condition| condition["type"] == "Ready" || condition["status"] != "True");
        conditions.iter_mut().for_each(|condition| shorten(condition, "/message", excerpt));
    }
    for list in ["/status/containerStatuses", "/status/initContainerStatuses"] {
        for container in entries(pod, list) {
            keep(container, "", &["name", "state", "lastState"]);
            shorten(container, "/state/waiting/message", excerpt);
            shorten(container, "/state/terminated/message", last_words);
            shorten(container, "/lastState/terminated/message", last_words);
        }
    }
}

fn trim_event(event: &mut Value) {
    let is_refusal = event["reason"] == "FailedCreate" && event["involvedObject"]["kind"] == "DaemonSet";
    let set = event["involvedObject"]["uid"].as_str().filter(|_| is_refusal).map(str::to_owned);
    keep(event, "/metadata", &["name", "namespace", "uid", "resourceVersion"]);
    let Some(set) = set else { return keep(event, "", &["metadata"]) };
    keep(event, "", &["metadata", "message", "firstTimestamp", "lastTimestamp"]);
    shorten(event, "/message", excerpt);
    index(event, REFUSED_FOR, &set);
}

/// The pods of one DaemonSet.
pub(super) async fn list(set: &Key, cx: &Reader) -> Result<Vec<Pod>, Error> {
    let labels = [(OWNER, set.name()), EXPORTER_LABEL].map(|(key, value)| (key.to_owned(), value.to_owned()));
    cx.list(set.namespace(), &Selector::from_iter(labels)).await
}

/// Whether another DaemonSet than `set` has an exporter on this node. A second one cannot start beside it.
pub(super) async fn has_other_exporter(set: &Key, node: &str, cx: &Reader) -> bool {
    let [here, exporter] =
        [(NODE, node), EXPORTER_LABEL].map(|(key, value)| Expression::Equal(key.into(), value.into()));
    let others = Selector::from_iter([here, exporter, Expression::NotEqual(OWNER.into(), set.name().into())]);
    cx.keys::<Pod>(set.namespace(), &others).await.is_ok_and(|pods| !pods.is_empty())
}

pub(super) fn node(pod: &Pod) -> &str {
    pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).unwrap_or_default()
}

fn conditions(pod: &Pod) -> impl Iterator<Item = &PodCondition> {
    pod.status.iter().flat_map(|status| status.conditions.iter().flatten())
}

pub(super) fn is_ready(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_none() && conditions(pod).any(|it| it.type_ == "Ready" && it.status == "True")
}

/// `reason: message`, or whichever of them there is.
fn explained(reason: Option<&str>, message: Option<&str>) -> String {
    [reason, message].into_iter().flatten().filter(|text| !text.is_empty()).collect::<Vec<_>>().join(": ")
}

pub(super) fn trouble(pod: &Pod) -> Option<Trouble> {
    if is_ready(pod) {
        return None;
    }
    let condition = |type_: &str| conditions(pod).find(|it| it.type_ == type_ && it.status != "True");
    let unready_since = condition("Ready").and_then(|ready| ready.last_transition_time.as_ref());
    let since = unready_since.or(pod.metadata.creation_timestamp.as_ref()).map(|time| time.0);
    let fault = |cause, is_dated| Some(Trouble { node: node(pod).into(), cause, is_fault: true, since, is_dated });
    let slow = |cause, since| Some(Trouble { node: node(pod).into(), cause, is_fault: false, since, is_dated: false });

    if let Some(Time(deleted)) = pod.metadata.deletion_timestamp {
        return slow("the old pod is still terminating".into(), Some(deleted));
    }
    if let Some(unplaced) = condition("PodScheduled") {
        return fault(
            explained(unplaced.reason.as_deref().or(Some("Unschedulable")), unplaced.message.as_deref()),
            true,
        );
    }
    let status = pod.status.as_ref();
    let containers =
        || status.iter().flat_map(|it| it.init_container_statuses.iter().chain(&it.container_statuses)).flatten();
    if let Some(cause) = containers().find_map(cannot_run) {
        return fault(cause, true);
    }
    if let Some(status) = status.filter(|status| status.reason.is_some()) {
        return fault(explained(status.reason.as_deref(), status.message.as_deref()), false);
    }
    if let Some(cause) = containers().find_map(last_exit) {
        return fault(cause, false);
    }
    // The pod's own conditions sum up the others, such as the exporter's readiness gates.
    let cause = conditions(pod).filter(|it| it.status != "True").min_by_key(|it| it.type_.ends_with("Ready"));
    let cause = cause.map(|it| format!("{} is {}", it.type_, explained(Some(&it.status), it.message.as_deref())));
    let waiting = containers().find_map(|container| container.state.as_ref()?.waiting.as_ref()?.reason.clone());
    slow(waiting.or(cause).unwrap_or_else(|| "the pod has not started".into()), since)
}

/// Such as `CrashLoopBackOff` or `ImagePullBackOff`, with the container's termination message if it has run.
fn cannot_run(container: &ContainerStatus) -> Option<String> {
    let waiting = container.state.as_ref()?.waiting.as_ref()?;
    let reason = waiting.reason.as_deref().filter(|it| !["ContainerCreating", "PodInitializing"].contains(it))?;
    let exit = last_exit(container).filter(|_| reason == "CrashLoopBackOff");
    Some(explained(Some(reason), exit.as_deref().or(waiting.message.as_deref())))
}

fn last_exit(container: &ContainerStatus) -> Option<String> {
    let exit = [&container.state, &container.last_state].into_iter().find_map(|it| it.as_ref()?.terminated.as_ref())?;
    // A node's reboot ends its containers for an unknown reason, which is no fault of theirs.
    if exit.reason.as_deref() == Some("Unknown") || (exit.exit_code == 0 && exit.message.is_none()) {
        return None;
    }
    let what = format!("{} exited with {}", container.name, exit.exit_code);
    Some(explained(Some(&what), exit.message.as_deref().or(exit.reason.as_deref())))
}

/// The nodes among `eligible` for which the DaemonSet has no pod. Only an Event says why one was refused.
pub(super) async fn missing<'a>(
    set: &Key,
    uid: Option<&str>,
    eligible: impl Iterator<Item = &'a str>,
    pods: &[Pod],
    cx: &Reader,
) -> Vec<Trouble> {
    let selector = Selector::from_iter([(REFUSED_FOR.to_owned(), uid.unwrap_or_default().to_owned())]);
    let events = cx.list::<Event>(set.namespace(), &selector).await;
    let newest_pod = pods.iter().filter_map(|pod| pod.metadata.creation_timestamp.clone()).max();
    let refusal = events.iter().flatten().max_by_key(|event| &event.last_timestamp);
    let refusal = refusal.filter(|event| event.last_timestamp >= newest_pod);
    let cause = match (refusal, &events) {
        (Some(event), _) => explained(Some("FailedCreate"), event.message.as_deref()),
        (None, Ok(_)) => "no pod has been created".into(),
        (None, Err(error)) => format!("no pod has been created, and why is unknown: {}", excerpt(&error.to_string())),
    };
    let since = refusal.and_then(|event| event.first_timestamp.as_ref()).map(|time| time.0);
    let served: IndexSet<_> = pods.iter().map(node).collect();
    let trouble = |node: &str| Trouble {
        node: node.into(),
        cause: cause.clone(),
        is_fault: refusal.is_some(),
        since,
        is_dated: false,
    };
    eligible.filter(|node| !served.contains(node)).map(trouble).collect()
}
