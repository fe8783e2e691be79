//! Which nodes have an exporter, and why one has none, with the real DaemonSet controller making the pods.

use std::time::Duration;

use coppice_actors::Runtime;
use coppice_operator::Platform;
use coppice_sandbox::{Fault, scenario};
use prometheus_client::{encoding::text::encode, registry::Registry};
use serde_json::{Value, json};

use super::nodes::*;
use crate::{
    kinds::*,
    stage::{NODES, exporter, plain, with_period},
    world::{NAMESPACE, World},
};

const ROLLING: &str =
    "Progressing/DaemonSetIsUpdating: 1/1 updating; numaresources/numaresourcesoperator-a is updating";
const FAILED: &str =
    "Degraded/ExporterFailed: 1/1 failed; numaresources/numaresourcesoperator-a has had no ready pod for 5 minutes";

/// Waits until the first tree has these counts, under a CRD that has a place for them.
async fn until_counts(world: &World, covered: i64, total: i64) {
    if world.status().await["trees"].is_array() {
        let counts = async || world.status().await["trees"][0]["nodes"].clone();
        world.until(counts, json!({"covered": covered, "total": total})).await;
    }
}

#[scenario(real(controllers = ["daemonset"]))]
async fn the_status_tells_which_nodes_are_covered_and_why_others_are_not(mut world: World) {
    install(&world).await;
    world.add_pools(&["a"]).await;
    world.set_groups([plain("a")]).await;
    world.start();
    world.until_verdict("Available").await;
    assert_eq!(coverage(&world).await, COVERED);
    until_counts(&world, 0, 0).await;

    taints_leave_nodes_uncovered(&world).await;
    a_failing_pod_is_named_and_fails_its_group_at_the_deadline(&mut world).await;
    a_refused_pod_is_named_from_its_event(&world).await;
    let watches = world.proxy.requests().into_iter().filter(|request| request.resource == POD.plural);
    assert!(watches.into_iter().all(|request| request.namespace.as_deref() == Some(NAMESPACE)));
}

async fn taints_leave_nodes_uncovered(world: &World) {
    let taint = json!([{"key": "dedicated", "value": "ran", "effect": "NoSchedule"}]);
    for node in ["n1", "n2"] {
        add_node(world, node, &["a"], taint.clone()).await;
    }
    let cause = "a does not tolerate the taint dedicated=ran:NoSchedule on";
    world
        .until_verdict(&format!("Degraded/NoNodeCovered: 1/1 failed; no node of a has an exporter: {cause} n1, n2"))
        .await;
    assert_eq!(coverage(world).await, format!("False/UntoleratedTaint: 0/2 nodes have an exporter; {cause} n1, n2"));
    until_counts(world, 0, 2).await;

    world.patch(NODE, "n1", json!({"spec": {"taints": null}})).await;
    run_pods_until(world, "Available").await;
    let partly = format!("False/UntoleratedTaint: 1/2 nodes have an exporter; {cause} n2");
    world.until(async || coverage(world).await, &*partly).await;
    until_counts(world, 1, 2).await;

    // A pod stays on a node that is tainted later.
    world.patch(NODE, "n1", json!({"spec": {"taints": taint}})).await;
    world.quiet().await;
    assert_eq!(coverage(world).await, partly);
    // The DaemonSet controller notices only when something else wakes it.
    world.patch(DAEMON_SET, &exporter("a"), json!({"metadata": {"labels": {"touched": "yes"}}})).await;
    world.until(async || world.field(DAEMON_SET, &exporter("a"), "/status/numberMisscheduled").await, 1).await;
    world.quiet().await;
    assert_eq!((world.verdict().await.as_str(), coverage(world).await), ("Available", partly));

    world
        .set_groups([json!({"poolName": "a", "config": {"tolerations": [{"key": "dedicated", "operator": "Exists"}]}})])
        .await;
    run_pods_until(world, "Available").await;
    world.until(async || coverage(world).await, COVERED).await;
    until_counts(world, 2, 2).await;
}

async fn a_failing_pod_is_named_and_fails_its_group_at_the_deadline(world: &mut World) {
    let (pod, _) = pods_of(world, "a").await.pop().unwrap();
    let waiting = |reason: &str, message: &str, last: Value| {
        let state = json!({"waiting": {"reason": reason, "message": message}});
        json!([{"name": "resource-topology-exporter", "image": "i", "imageID": "", "ready": false, "restartCount": 1, "state": state, "lastState": last}])
    };
    let words = format!("{}\nF0101 cannot reach kubelet.sock\n", "noise ".repeat(600));
    let crashing =
        waiting("CrashLoopBackOff", "back-off 10s", json!({"terminated": {"exitCode": 255, "message": words}}));
    let unready = json!({"type": "Ready", "status": "False"});
    let unplaced =
        json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "Too many pods"});
    for (conditions, containers, cause) in [
        (json!([unready, unplaced]), Value::Null, "Unschedulable: Too many pods"),
        (json!([unready]), waiting("ImagePullBackOff", "no such tag", json!({})), "ImagePullBackOff: no such tag"),
    ] {
        world.patch_status(POD, &pod, json!({"conditions": conditions, "containerStatuses": containers})).await;
        world.until_verdict(&format!("{ROLLING}; on node n2: {cause}")).await;
    }

    let names_the_crash = async |world: &World, start: &str| {
        let start = format!("{start} on node n2: CrashLoopBackOff: resource-topology-exporter exited with 255: …");
        let fits = |found: String| {
            found.starts_with(&start) && found.ends_with(" F0101 cannot reach kubelet.sock") && found.len() < 1000
        };
        world.until(async || fits(world.verdict().await), true).await;
    };
    world.patch_status(POD, &pod, json!({"containerStatuses": crashing})).await;
    names_the_crash(world, &format!("{ROLLING};")).await;
    let for_long = json!([{"type": "Ready", "status": "False", "lastTransitionTime": LONG_AGO}]);
    world.patch_status(POD, &pod, json!({"conditions": for_long})).await;
    names_the_crash(world, FAILED).await;

    // A restart does not start the time again.
    world.stop().await;
    world.proxy.clear();
    world.start();
    world.until_reason("a", "ExporterFailed").await;
    world.quiet().await;
    assert_eq!(world.writes(OPERATOR), [""; 0]);
    run_pods_until(world, "Available").await;
}

async fn a_refused_pod_is_named_from_its_event(world: &World) {
    let namespace = global("v1", "Namespace", "namespaces");
    let enforce = |level: Value| json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": level}}});
    world.patch(namespace, NAMESPACE, enforce("restricted".into())).await;
    // Admission reads namespaces from a cache, so a pod may yet get through.
    add_node(world, "n3", &["a"], Value::Null).await;
    let start = format!("{ROLLING}; on node n3: FailedCreate: Error creating: pods ");
    let is_named = async || {
        for (pod, _) in pods_of(world, "a").await.iter().filter(|(_, node)| node == "n3") {
            world.delete(POD, pod).await;
        }
        let verdict = world.verdict().await;
        verdict.starts_with(&start) && verdict.contains("violates PodSecurity")
    };
    world.until(is_named, true).await;
    world.patch(namespace, NAMESPACE, enforce(Value::Null)).await;
    run_pods_until(world, "Available").await;
    until_counts(world, 3, 3).await;
}

#[scenario(real(controllers = ["daemonset"]))]
async fn each_node_has_one_exporter_through_overlaps_cordons_and_pauses(mut world: World) {
    install(&world).await;
    world.add_pools(&["worker", "apart"]).await;
    add_inheriting_pool(&world, "edge").await;
    for (node, roles) in [("w1", &["worker"][..]), ("w2", &["worker"]), ("e1", &["worker", "edge"]), ("x1", &["apart"])]
    {
        add_node(&world, node, roles, Value::Null).await;
    }
    world.set_groups([plain("worker"), plain("apart")]).await;
    world.start();
    run_pods_until(&world, "Available").await;
    assert_eq!(exporter_nodes(&world, "worker").await, ["e1", "w1", "w2"]);

    a_node_in_two_groups_goes_to_the_pool_that_configures_it(&mut world).await;
    an_absent_node_holds_no_edit_back(&world).await;
    a_paused_pool_keeps_its_exporters_and_holds_only_changes(&world).await;
}

async fn a_node_in_two_groups_goes_to_the_pool_that_configures_it(world: &mut World) {
    world.proxy.clear();
    world.set_groups(["worker", "apart", "edge"].map(plain)).await;
    run_pods_until(world, "Available").await;
    world.until(async || exporter_nodes(world, "worker").await, ["w1", "w2"]).await;
    assert_eq!(exporter_nodes(world, "edge").await, ["e1"]);
    world.until(async || coverage(world).await, COVERED).await;
    let mut writes = world.writes(DAEMON_SET);
    writes.sort_unstable();
    assert_eq!(writes, ["Create numaresourcesoperator-edge", "Patch numaresourcesoperator-worker"]);

    // The template stays while the pools share no node, across a restart, and after a typing error in the winner.
    world.proxy.clear();
    world.delete(NODE, "e1").await;
    world.stop().await;
    world.set_groups(["worker", "apart", "egde"].map(plain)).await;
    world.start();
    world.until_reason("worker", "Done").await;
    world.set_groups(["worker", "apart", "edge"].map(plain)).await;
    add_node(world, "e2", &["edge", "apart"], Value::Null).await;
    let contested = "no pool configures a node that is in two custom pools: e2 (apart, edge)";
    world.until(async || coverage(world).await.contains(contested), true).await;
    assert_eq!(world.writes(DAEMON_SET), [""; 0]);

    let roles = json!({"node-role.kubernetes.io/apart": null, "node-role.kubernetes.io/worker": ""});
    world.patch(NODE, "e2", json!({"metadata": {"labels": roles}})).await;
    world.set_groups([plain("worker")]).await;
    run_pods_until(world, "Available").await;
    world.until(async || exporter_nodes(world, "worker").await, ["e2", "w1", "w2"]).await;
    assert_eq!(world.template("worker", "/spec/affinity/nodeAffinity").await, Value::Null);
}

async fn an_absent_node_holds_no_edit_back(world: &World) {
    let away = json!([
        {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"},
        {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"},
    ]);
    world.patch(NODE, "w2", json!({"spec": {"unschedulable": true, "taints": away}})).await;
    world.report_cordon("worker").await;
    world.set_groups([with_period(plain("worker"), "20s")]).await;
    world.until_period("worker", "20s").await;
    run_pods_until(world, "Available").await;

    world.patch(NODE, "w2", json!({"spec": {"unschedulable": null, "taints": null}})).await;
    world.report_pool("worker", NODES).await;
    world.until(async || exporter_nodes(world, "worker").await.len(), 3).await;
    run_pods_until(world, "Available").await;
}

async fn a_paused_pool_keeps_its_exporters_and_holds_only_changes(world: &World) {
    // As in a canary upgrade: the new release is rendered, and no node gets it.
    world.patch(POOL, "worker", json!({"spec": {"paused": true}})).await;
    world.put_file("99-release", "worker", "/etc/release", "data:,next").await;
    world.render_pool("worker").await;
    world.report_pool("worker", 0).await;
    world.until(async || world.condition("MachineConfigPoolPaused").await["status"].clone(), "True").await;
    run_pods_until(world, "Available").await;
    assert_eq!(world.status().await["daemonsets"][0]["name"], exporter("worker"));

    let template = world.template("worker", "").await;
    let pods = pods_of(world, "worker").await;
    world.delete(DAEMON_SET, &exporter("worker")).await;
    // No garbage collector runs.
    for (pod, _) in pods {
        world.delete(POD, &pod).await;
    }
    world.until(async || world.template("worker", "").await, template.clone()).await;
    run_pods_until(world, "Available").await;

    world.set_groups([with_period(plain("worker"), "30s")]).await;
    world.until_reason("worker", "MachineConfigPoolPaused").await;
    world.until_verdict("Progressing/Progressing: 1/1 updating").await;
    assert_eq!(world.template("worker", "").await, template);
    world.patch(POOL, "worker", json!({"spec": {"paused": false}})).await;
    world.report_pool("worker", NODES).await;
    world.until_period("worker", "30s").await;
}

#[scenario(memory, real)]
async fn missing_rights_make_details_unknown_and_leave_available_alone(mut world: World) {
    const NEW: [&str; 5] = ["nodes", "pods", "events", "endpointslices", "containerruntimeconfigs"];
    world.settings.scheduler = false;
    add_node(&world, "n1", &["a"], Value::Null).await;
    let refusal = world.proxy.inject(|request| NEW.contains(&request.resource.as_str()), Fault::Status(403));
    world.add_pools(&["a"]).await;
    world.set_groups([plain("a")]).await;
    world.start();
    world.converge(&["a"]).await;
    let unknown = coverage(&world).await;
    assert!(unknown.starts_with("Unknown/NodesUnknown: cannot read Node"), "{unknown}");
    assert_eq!(world.status().await["trees"][0]["nodes"], Value::Null);

    world.report_pods("a", 1, NODES).await;
    let start = format!("{ROLLING}; its pods are unknown: cannot read Pod");
    world.until(async || world.verdict().await.starts_with(&start), true).await;
    drop(refusal);
    world.until_verdict(ROLLING).await;
    world.until(async || coverage(&world).await, COVERED).await;
}

#[scenario(memory)]
async fn a_pod_that_never_starts_fails_its_group_after_five_minutes(mut world: World) {
    world.available_with(&["a"], [plain("a")]).await;
    let uid = world.field(DAEMON_SET, &exporter("a"), "/metadata/uid").await;
    let owner =
        json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": exporter("a"), "uid": uid, "controller": true}]);
    let metadata = json!({"labels": {"name": "resource-topology"}, "ownerReferences": owner});
    world
        .put(
            POD,
            "p",
            json!({"metadata": metadata, "spec": {"nodeName": "n1", "containers": [{"name": "c", "image": "i"}]}}),
        )
        .await;
    // It has been unready for long, as after a slow reboot of its node, which does not count against it.
    let conditions = json!([
        {"type": "Ready", "status": "False", "lastTransitionTime": LONG_AGO},
        {"type": "NodeTopologyUpdated", "status": "False", "message": "forbidden"},
    ]);
    world.patch_status(POD, "p", json!({"conditions": conditions})).await;
    world.report_pods("a", 2, NODES).await;
    tokio::time::sleep(Duration::from_secs(290)).await;
    assert_eq!(world.verdict().await, ROLLING);
    tokio::time::sleep(Duration::from_secs(20)).await;
    assert_eq!(world.verdict().await, format!("{FAILED} on node n1: NodeTopologyUpdated is False: forbidden"));
    world.report_pods("a", NODES, NODES).await;
    world.until_verdict("Available").await;
}

#[scenario(memory)]
async fn only_a_new_pod_that_is_ready_is_progress(mut world: World) {
    world.available_with(&["a"], [plain("a")]).await;
    for (ready, updated, done) in [(2, 1, 0), (3, 1, 1), (1, 1, 0), (2, 2, 1), (2, 3, 2)] {
        world.report_pods("a", ready, updated).await;
        world.until_verdict(ROLLING).await;
        // The Go operator's CRD has no place for the count.
        if world.status().await["trees"].is_array() {
            world.until_says("a", &format!("({done}/3 pods)")).await;
        }
    }
}

#[scenario(real(controllers = ["daemonset"]))]
async fn the_counts_hold_through_evictions_windows_nodes_and_a_foreign_status(mut world: World) {
    install(&world).await;
    world.settings.platform = Platform::Kubernetes;
    let add = async |name: &str, os: &str, taints: Value| {
        let labels = json!({"node-pool": "a", "kubernetes.io/os": os});
        world.put(NODE, name, json!({})).await;
        world.patch(NODE, name, json!({"metadata": {"labels": labels}, "spec": {"taints": taints}})).await;
    };
    for node in ["n1", "n2", "n3"] {
        add(node, "linux", Value::Null).await;
    }
    add("w1", "windows", json!([{"key": "os", "value": "Windows", "effect": "NoSchedule"}])).await;
    world.set_groups([plain("a")]).await;
    let (mut runtime, mut registry) = (Runtime::new(world.proxy.client()), Registry::default());
    coppice_operator::add_to(&mut runtime, world.settings.clone());
    runtime.register_metrics(&mut registry);
    tokio::spawn(runtime.run(std::future::pending()));
    let until_alerting = async |value: u8| {
        let series = r#"root_conditions{controller="NUMAResourcesOperator",condition="NodesCovered",status="False"}"#;
        let has_value = async || {
            let mut text = String::new();
            encode(&mut text, &registry).unwrap();
            text.contains(&format!("{series} {value}\n"))
        };
        world.until(has_value, true).await;
    };
    run_pods_until(&world, "Available").await;
    until_counts(&world, 3, 3).await;
    until_alerting(0).await;
    assert_eq!(world.template("a", "/spec/affinity/nodeAffinity").await, Value::Null);

    // No taint keeps a pod from this one, where it could never start.
    add("w2", "windows", Value::Null).await;
    world.until(async || world.template("a", "/spec/affinity/nodeAffinity").await.is_null(), false).await;
    world.until(async || exporter_nodes(&world, "a").await, ["n1", "n2", "n3"]).await;
    run_pods_until(&world, "Available").await;
    world.delete(NODE, "w2").await;

    // The counts are right, so the DaemonSet controller would never correct it.
    let generations = async || {
        let set = world.get(DAEMON_SET, &exporter("a")).await;
        json!([set["metadata"]["generation"], set["status"]["observedGeneration"], set["status"]["numberReady"]])
    };
    world.until(generations, json!([2, 2, 3])).await;
    world.patch_status(DAEMON_SET, &exporter("a"), json!({"observedGeneration": 7})).await;
    world.until(generations, json!([2, 2, 3])).await;
    world.until_verdict("Available").await;

    for node in ["n2", "n3"] {
        world.patch(NODE, node, json!({"spec": {"taints": [{"key": "dedicated", "effect": "NoExecute"}]}})).await;
    }
    // The eviction controller's move, unless the DaemonSet controller was quicker.
    for (pod, _) in pods_of(&world, "a").await.iter().filter(|(_, node)| node != "n1") {
        let _ = world.try_delete(POD, pod).await;
    }
    let gap = "False/UntoleratedTaint: 1/3 nodes have an exporter; a does not tolerate the taint dedicated:NoExecute on n2, n3";
    world.until(async || coverage(&world).await, gap).await;
    world.until_verdict("Available").await;
    until_alerting(1).await;
}
