//! What each command prints, and its exit code.

use coppice_sandbox::scenario;
use serde_json::json;

use super::site::{SCHEDULER_NAME, assert_tells, condition, coppice, json, pod, publish, set_kubelet, set_up};
use crate::{
    kinds::{DAEMON_SET, POD, SCHEDULER, global},
    rollout::process::Running,
    world::{NAMESPACE, World},
};

#[scenario(real)]
async fn why_answers_for_a_live_pod_and_for_each_workload_of_a_file(world: World) {
    set_up(&world).await;
    let admin = world.cluster.kubeconfig().unwrap();
    world.put(POD, "upf", pod(14)).await;
    let said = json!([{"type": "PodScheduled", "status": "False", "message": "cannot align\x1b[2J container"}]);
    world.patch_status(POD, "upf", json!({"conditions": said})).await;
    let told = [
        "upf fits no node. It needs 14 CPUs on one NUMA zone.",
        "2 nodes no zone has enough CPUs: at most 11 are free, on cnf-1 zone 0 (17 on the whole node)",
        "It would fit cnf-1 with 11 CPUs.",
        r"The scheduler said: cannot align\u001b[2J container",
    ];
    assert_tells(&coppice(admin, &format!("why pod/upf -n {NAMESPACE}"), "").await, 3, &told);
    assert_tells(&coppice(admin, "why upf", "").await, 2, &["there is no pod upf in the namespace default"]);

    let answer = json(&coppice(admin, "why -f - -o json", pod(11)).await);
    let (first, second) = (&answer["nodes"][0], &answer["nodes"][1]);
    assert_eq!(
        json!([answer["fits"], first["name"], first["fits"], first["zones"]]),
        json!([true, "cnf-1", true, ["node-0"]])
    );
    assert_eq!(json!([second["fits"], second["reasons"][0]["reason"]]), json!([false, "ZoneShort"]));

    let workload = |name: &str, cpus| json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": {"template": {"spec": pod(cpus)["spec"]}}});
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}});
    assert_tells(
        &coppice(admin, "why -f -", json!([service, workload("small", 4)])).await,
        0,
        &["small fits 2 of 3 nodes."],
    );
    let both = format!("{}\n---\n{}", workload("large", 12), workload("small", 4));
    assert_tells(&coppice(admin, "why -f -", both).await, 3, &["large fits no node", "small fits 2"]);
    assert_tells(&coppice(admin, "why -f -", service).await, 2, &["no pod template, only Service web"]);
    assert_tells(
        &coppice(admin, "why -f -", pod(1).to_string().replace("1Gi", "1GB")).await,
        2,
        &["Pod upf: spec.containers[0]", "1GB"],
    );
}

#[scenario(real)]
async fn zones_shows_what_is_free_and_follows_it(world: World) {
    set_up(&world).await;
    let admin = world.cluster.kubeconfig().unwrap();
    let told = [
        "Pool cnf: the largest pod that fits has 11 CPUs and 8Gi of memory, on cnf-1 zone 0.",
        "NODE POOL ZONE FREE CPUs FREE memory cnf-1 cnf 0 11/16 8Gi/16Gi cnf-1 cnf 1 6/16",
    ];
    assert_tells(&coppice(admin, "zones --pool cnf", "").await, 0, &told);
    let one = json(&coppice(admin, "zones cnf-2 -o json", "").await);
    assert_eq!(
        one["pools"][0]["largest"],
        json!({"node": "cnf-2", "zone": "node-0", "resources": {"cpu": 4, "memory": 8u64 << 30}})
    );
    assert_eq!(one["nodes"][0]["zones"][1]["resources"]["cpu"], json!({"available": 4, "allocatable": 16}));
    assert_tells(&coppice(admin, "zones cnf-9", "").await, 2, &["there is no node cnf-9"]);
    assert_tells(&coppice(admin, "zones --pool cfn", "").await, 2, &["pool cfn", "are cnf"]);

    let mut watch = Running::start(&["zones", "--watch", "--kubeconfig", admin.to_str().unwrap()]);
    watch.until("cnf-2 cnf 1 4/16").await;
    publish(&world, "cnf-2", [4, 13]).await;
    watch.until("has 13 CPUs").await;
    assert_eq!(watch.interrupt().await, Some(0));
}

#[scenario(real)]
async fn check_names_each_fault_with_its_fix_and_status_agrees(world: World) {
    set_up(&world).await;
    let admin = world.cluster.kubeconfig().unwrap();
    world.put(POD, "upf", pod(14)).await;
    let advice = [
        "can align pods, on 2 nodes: 0 errors",
        "has not placed 1 pod: numaresources/upf",
        "Fix: Run `coppice why upf",
    ];
    assert_tells(&coppice(admin, "check", "").await, 0, &advice);
    assert_tells(&coppice(admin, "status --nodes", "").await, 0, &["2/2 nodes have no problem"]);
    assert_tells(&coppice(admin, "status", "").await, 0, &["Scheduler topo-aware-scheduler: Available"]);

    set_kubelet(&world, "topologyManagerPolicy: single-numa-node\ncpuManagerReconcilePeriod: 1m\n").await;
    let mut bound = pod(1);
    bound["spec"]["nodeName"] = "cnf-2".into();
    world.put(POD, "unseen", bound).await;
    world.patch_status(POD, "unseen", json!({"phase": "Running"})).await;
    let conditions = [condition("Degraded", "no\x1b image"), condition("DedicatedInformerActive", "")];
    world.patch_status(SCHEDULER, SCHEDULER_NAME, json!({"conditions": conditions})).await;
    let version = global("config.openshift.io/v1", "ClusterOperator", "clusteroperators");
    world.put(version, "openshift-apiserver", json!({"spec": {}})).await;
    world
        .patch_status(version, "openshift-apiserver", json!({"versions": [{"name": "operator", "version": "4.20.1"}]}))
        .await;
    let labels = json!({"name": "resource-topology"});
    let spec = json!({"serviceAccountName": "rte", "containers": [{"name": "exporter", "image": "example.test:5000/rte:latest"}]});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}});
    world.put(DAEMON_SET, "numaresourcesoperator-cnf", json!({"spec": spec})).await;
    let label = async |level: Option<&str>| {
        let labels = json!({"pod-security.kubernetes.io/enforce": level});
        world.patch(global("v1", "Namespace", "namespaces"), NAMESPACE, json!({"metadata": {"labels": labels}})).await
    };
    label(Some("baseline")).await;
    let (check, nodes) = (coppice(admin, "check", "").await, coppice(admin, "status --nodes", "").await);
    // The next scenario gets this namespace.
    label(None).await;
    let faults = [
        "Node cnf-1, cnf-2: cpuManagerPolicy is none, so it does not align CPUs Fix: Set cpuManagerPolicy: static",
        "memoryManagerPolicy is None",
        "cpuManagerReconcilePeriod is 1m",
        "Node cnf-2: the fingerprints of its pods differ: only the scheduler counts numaresources/unseen",
        r"NUMAResourcesScheduler numaresourcesscheduler: is Degraded: no\u001b image",
        "schedulerInformer is Dedicated",
        "Namespace numaresources: pod-security.kubernetes.io/enforce is baseline",
        "ServiceAccount numaresources/rte: the exporter runs as it, and may not get noderesourcetopologies",
        "example.test:5000/rte:latest has a tag that moves",
    ];
    assert_tells(&check, 3, &faults);
    assert_tells(
        &nodes,
        0,
        &["0/2 nodes have no problem, 2 CpuManagerPolicy, 2 MemoryManagerPolicy, 1 FingerprintMismatch"],
    );
    assert_eq!(json(&coppice(admin, "status -o json", "").await)["scheduler"]["state"], "Degraded");
    assert_eq!(json(&coppice(admin, "check -o json", "").await)["ok"], false);
}
