//! The DaemonSet controller, the scheduler and the kubelets, as far as the exporters need them.

use std::time::Duration;

use coppice_sandbox::{Objects, Outcome, SimulatedCluster};
use serde_json::{Value, json};

use super::{pools::*, queue::Queue};

/// On a pod, the hash of the template that it was made from.
const REVISION: &str = "site.test/revision";
/// On a pod, its node even before it is bound.
const NODE: &str = "site.test/node";
const CUSTOM: &str = "site.test/custom-policy";
const START: Duration = Duration::from_secs(2);

/// Whether a DaemonSet's pods ask for the SELinux type of the custom policy.
pub(crate) fn asks_for_custom_type(set: &Value) -> bool {
    exporter(set)["securityContext"]["seLinuxOptions"]["type"] == "rte.process"
}

pub(crate) fn exporter(set: &Value) -> &Value {
    &set["spec"]["template"]["spec"]["containers"][0]
}

pub(crate) fn is_ready(pod: &Value) -> bool {
    pod["status"]["conditions"][0]["status"] == "True"
}

pub(crate) fn is_crashing(pod: &Value) -> bool {
    pod["status"]["containerStatuses"][0].is_object()
}

/// The exporter that is bound to a node, or null.
pub(crate) fn pod_on<'a>(node: Node<'_>, objects: &'a Objects) -> &'a Value {
    objects.list("pods").find(|pod| pod["spec"]["nodeName"] == node.name()).unwrap_or(&Value::Null)
}

pub(crate) fn selects(set: &Value, node: Node<'_>) -> bool {
    let (pod, labels) = (&set["spec"]["template"]["spec"], &node.0["metadata"]["labels"]);
    let holds = |expression: &Value| {
        let label = &labels[text(&expression["key"])];
        match text(&expression["operator"]) {
            "Exists" => !label.is_null(),
            "DoesNotExist" => label.is_null(),
            operator => items(&expression["values"]).any(|value| value == label) == (operator == "In"),
        }
    };
    let terms = &pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"];
    pod["nodeSelector"].as_object().into_iter().flatten().all(|(key, value)| labels[key] == *value)
        && (terms.is_null() || items(terms).any(|term| items(&term["matchExpressions"]).all(holds)))
}

/// Makes at most one move for each pod. The changes bring the next pass.
pub(super) fn pass(cluster: &SimulatedCluster, queue: &mut Queue, speed: u32) -> Outcome {
    let objects = &cluster.objects();
    for pod in objects.list("pods") {
        run_pod(cluster, pod, objects, queue, START / speed)?;
    }
    objects.list("daemonsets").filter(|set| is_live(set)).try_for_each(|set| run_set(cluster, set, objects))
}

fn run_set(cluster: &SimulatedCluster, set: &Value, objects: &Objects) -> Outcome {
    let (name, revision) = (text(&set["metadata"]["name"]), hash(&set["spec"]["template"]).to_string());
    let key = |node: Node<'_>| format!("{NAMESPACE}/{name}-{}", node.name());
    let tolerates_all = set["spec"]["template"]["spec"]["tolerations"].is_array();
    let is_wanted = |node: Node<'_>| selects(set, node) && (tolerates_all || !node.is_dead());
    let is_current = |pod: &Value| pod["metadata"]["annotations"][REVISION] == revision;
    let all = objects.list("nodes").map(|node| (Node(node), objects.get("pods", &key(Node(node)))));
    let (wanted, unwanted): (Vec<_>, Vec<_>) = all.partition(|(node, _)| is_wanted(*node));

    let mut may_stop_one = wanted.iter().all(|(_, pod)| is_ready(pod));
    for &(node, pod) in &wanted {
        if pod.is_null() {
            cluster.put("pods", &key(node), new_pod(set, node, &revision))?;
        } else if !is_current(pod) && !node.is_dead() && (!is_ready(pod) || std::mem::take(&mut may_stop_one)) {
            cluster.delete("pods", &key(node))?;
        }
    }
    // A dead node's kubelet cannot end a pod.
    for (node, _) in unwanted.iter().filter(|(node, pod)| !node.is_dead() && !pod.is_null()) {
        cluster.delete("pods", &key(*node))?;
    }

    let count = |holds: &dyn Fn(&Value) -> bool| wanted.iter().filter(|(_, pod)| holds(pod)).count();
    let status = json!({
        "observedGeneration": set["metadata"]["generation"],
        "desiredNumberScheduled": wanted.len(),
        "currentNumberScheduled": count(&|pod| !pod.is_null()),
        "numberMisscheduled": unwanted.iter().filter(|(_, pod)| !pod.is_null()).count(),
        "numberReady": count(&is_ready),
        "updatedNumberScheduled": count(&is_current),
    });
    if status == set["status"] {
        Ok(())
    } else {
        cluster.put_status("daemonsets", &format!("{NAMESPACE}/{name}"), status)
    }
}

fn new_pod(set: &Value, node: Node<'_>, revision: &str) -> Value {
    let (name, uid) = (&set["metadata"]["name"], &set["metadata"]["uid"]);
    let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node.name()]}]});
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
    json!({
        "metadata": {
            "labels": set["spec"]["template"]["metadata"]["labels"],
            "annotations": {REVISION: revision, NODE: node.name(), CUSTOM: asks_for_custom_type(set).to_string()},
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": name, "uid": uid}],
        },
        "spec": {"containers": [], "affinity": {"nodeAffinity": required}},
    })
}

fn run_pod(cluster: &SimulatedCluster, pod: &Value, objects: &Objects, queue: &mut Queue, start: Duration) -> Outcome {
    let (key, marks) = (format!("{NAMESPACE}/{}", text(&pod["metadata"]["name"])), &pod["metadata"]["annotations"]);
    let node = Node(objects.get("nodes", text(&marks[NODE])));
    let report = |ready: &str, others: Value| {
        let since = format!("{:.0}", coppice_clock::now());
        let mut status = json!({"conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": since}]});
        status["containerStatuses"] = others;
        cluster.put_status("pods", &key, status)
    };
    if pod["spec"]["nodeName"].is_null() {
        // The anti-affinity between exporters allows one on each node.
        let is_free = pod_on(node, &cluster.objects()).is_null();
        return if is_free { cluster.put("pods", &key, json!({"spec": {"nodeName": node.name()}})) } else { Ok(()) };
    }
    if node.is_dead() || node.is_rebooting() {
        return if is_ready(pod) || is_crashing(pod) { report("False", Value::Null) } else { Ok(()) };
    }
    let has_type = if marks[CUSTOM] == "true" { node.has_policy(objects) } else { !node.is_old(objects) };
    let can_run = has_type && !node.has(CRASHES);
    if is_ready(pod) || (is_crashing(pod) && !can_run) || !queue.is_due("start", &key, start) {
        return Ok(());
    }
    if can_run {
        return report("True", Value::Null);
    }
    cluster.note(format_args!("  the exporter on {} crashes", node.name()));
    report("False", json!([{"name": "exporter", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]))
}
