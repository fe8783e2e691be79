//! The input's other objects, and the cluster's other MachineConfigs.

use coppice_sandbox::scenario;
use serde_json::{Value, json};

use super::user::{Reader, column, documents, file, inherit, inheriting, object, resource, with_role};
use crate::{
    deployment::tools::kubectl,
    kinds::{KUBELET_CONFIG, MACHINE_CONFIG, NODE, POOL, global},
    stage::{ROLE_LABEL, custom, machine_config, plain},
    world::World,
};

/// The pools that would reboot, and those that might.
async fn verdict(reader: &Reader, objects: &[&Value]) -> [String; 2] {
    let (code, plan) = reader.gate("reboot", &documents(objects.iter().copied())).await;
    let found =
        [("reboots", "pool"), ("unknownReboots", "pools")].map(|(key, pool)| column(&plan[key], &[pool]).join(" "));
    assert_eq!(code, if found == ["", ""] { 0 } else { 3 }, "{plan}");
    found
}

#[scenario(real)]
async fn other_objects_are_known_or_unknown_reboots(mut world: World) {
    let reader = Reader::of(&world, &["*"]).await;
    let arguments =
        |role, argument| with_role(object(MACHINE_CONFIG, "60-tuning", json!({"kernelArguments": [argument]})), role);
    let kubelet = |label: &str, value, pods| {
        let spec =
            json!({"machineConfigPoolSelector": {"matchLabels": {label: value}}, "kubeletConfig": {"maxPods": pods}});
        object(KUBELET_CONFIG, "pods", spec)
    };
    let (root, standing) = (resource([plain("worker")]), [arguments("worker", "nosmt"), kubelet("big", "", 500)]);
    kubectl(&world, "apply -f -", &documents(&standing)).await.ok();
    world.put(NODE, "edge-1", json!({"metadata": {"labels": {"edge": ""}}})).await;
    world.available_with(&["worker", "cnf", "apart"], [plain("worker")]).await;
    world.stop().await;
    inherit(&world, "cnf").await;

    let pool = |name, spec| object(POOL, name, spec);
    let new_pool = |nodes: &str| {
        pool("new", json!({"machineConfigSelector": inheriting("new"), "nodeSelector": {"matchLabels": {nodes: ""}}}))
    };
    let mut labelled = pool("apart", json!({}));
    labelled["metadata"]["labels"] = json!({"big": ""});
    let profile = global("performance.openshift.io/v2", "PerformanceProfile", "performanceprofiles");
    let keys = json!({"config": {"passwd": {"users": [{"name": "core", "sshAuthorizedKeys": ["key"]}]}}});
    for (other, expected) in [
        (arguments("worker", "quiet"), ["cnf worker", ""]),
        (arguments("cnf", "nosmt"), ["worker", ""]),
        (with_role(object(MACHINE_CONFIG, "99-keys", keys), "cnf"), ["", "[cnf]"]),
        (kubelet(ROLE_LABEL, "worker", 250), ["", "[cnf,worker]"]),
        (object(profile, "fast", json!({"nodeSelector": {"node-role.kubernetes.io/cnf": ""}})), ["", "[cnf]"]),
        (object(global("config.openshift.io/v1", "Proxy", ""), "cluster", json!({})), ["", "[]"]),
        (pool("apart", json!({"maxUnavailable": 2})), ["", ""]),
        (pool("apart", json!({"machineConfigSelector": {"matchLabels": {ROLE_LABEL: "worker"}}})), ["apart", ""]),
        (pool("apart", json!({"nodeSelector": {"matchLabels": {"edge": ""}}})), ["", "[apart]"]),
        (labelled, ["", "[apart]"]),
        (new_pool("edge"), ["", "[new]"]),
        (new_pool("nobody"), ["", ""]),
    ] {
        assert_eq!(verdict(&reader, &[&root, &other]).await, expected, "{other}");
    }
    let same = reader.plan("-f -", &documents(standing.iter().chain([&root]))).await.ok();
    assert!(same.ends_with("\nNo changes. No node would reboot.\n"), "{same}");
    let text = reader.plan("-f -", &documents([&kubelet(ROLE_LABEL, "cnf", 250)])).await.stdout;
    assert!(text.contains("pool cnf: unknown, since KubeletConfig pods changes"), "{text}");
    assert!(text.ends_with("Whether nodes would REBOOT is unknown.\n"), "{text}");

    // A group may name a pool that the same file creates.
    let plan =
        reader.changes("-f -", &documents([&resource([plain("worker"), custom("new")]), &new_pool("edge")])).await;
    assert_eq!((&plan["held"], &plan["writes"][0]["name"]), (&json!([]), &json!(machine_config("new"))));
}

#[scenario(real)]
async fn content_that_the_nodes_have_already_is_no_reboot(mut world: World) {
    let reader = Reader::of(&world, &["*"]).await;
    world.available_with(&["worker", "cnf"], [custom("worker"), plain("cnf")]).await;
    world.stop().await;
    inherit(&world, "cnf").await;
    let plan = reader.changes("-f -", &file([custom("worker"), custom("cnf")])).await;
    assert_eq!((&plan["writes"][0]["name"], &plan["reboots"]), (&json!(machine_config("cnf")), &json!([])));

    let spec = world.field(MACHINE_CONFIG, &machine_config("worker"), "/spec").await;
    world.cluster.apply(&with_role(object(MACHINE_CONFIG, "50-copy", spec), "cnf")).await.unwrap();
    assert_eq!(verdict(&reader, &[&resource([plain("worker"), plain("cnf")])]).await, ["worker", ""]);
}
