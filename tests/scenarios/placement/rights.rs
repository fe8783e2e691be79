//! The commands as a user who may read only some of the cluster.

use coppice_sandbox::scenario;
use serde_json::json;

use super::site::{assert_tells, coppice, json, pod, set_up};
use crate::{
    deployment::tools::kubeconfig_of,
    kinds::{CLUSTER_ROLE, CLUSTER_ROLE_BINDING, POD, SERVICE_ACCOUNT},
    world::{NAMESPACE, World},
};

const READ: [&str; 7] = [
    "nodes",
    "pods",
    "noderesourcetopologies",
    "machineconfigs",
    "machineconfigpools",
    "numaresourcesoperators",
    "numaresourcesschedulers",
];

#[scenario(real)]
async fn what_cannot_be_read_is_named_and_no_verdict_depends_on_it(world: World) {
    set_up(&world).await;
    // Each has a user of its own, since the server takes a moment to notice a changed role.
    let without = async |lacking: &str| {
        let name = format!("without-{lacking}");
        let resources: Vec<_> = READ.into_iter().filter(|it| *it != lacking).collect();
        let rules = json!([{"apiGroups": ["*"], "resources": resources, "verbs": ["get", "list"]}]);
        world.put(SERVICE_ACCOUNT, &name, json!({})).await;
        world.put(CLUSTER_ROLE, &name, json!({"rules": rules})).await;
        let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name});
        let subjects = json!([{"kind": "ServiceAccount", "name": name, "namespace": NAMESPACE}]);
        world.put(CLUSTER_ROLE_BINDING, &name, json!({"roleRef": role, "subjects": subjects})).await;
        kubeconfig_of(&world, &name).await
    };
    let on_linux = |cpus| {
        let mut pod = pod(cpus);
        let term = json!({"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["cnf-3"]}]});
        pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
            json!({"nodeSelectorTerms": [term]});
        pod
    };
    // The exit codes of `why` for 4, 5 and 14 CPUs, and then of `zones` and `check`.
    for (lacking, wanted) in [
        ("nothing", [0, 0, 3, 0, 0]),
        ("nodes", [2, 2, 2, 2, 2]),
        ("pods", [2, 2, 3, 0, 2]),
        ("noderesourcetopologies", [2, 2, 2, 2, 2]),
        ("machineconfigs", [0, 2, 3, 0, 2]),
        ("numaresourcesschedulers", [2, 2, 3, 0, 2]),
    ] {
        let user = without(lacking).await;
        let parts: &[&str] = if lacking == "nothing" { &[] } else { &[lacking, "forbidden"] };
        for (cpus, code) in [4, 5, 14].into_iter().zip(wanted) {
            assert_tells(&coppice(&user, "why -f -", on_linux(cpus)).await, code, parts);
        }
        assert_tells(&coppice(&user, "zones", "").await, wanted[3], parts);
        assert_tells(&coppice(&user, "check", "").await, wanted[4], parts);
    }
    let zones = json(&coppice(&without("pods").await, "zones -o json", "").await);
    assert!(zones["pools"][0]["largest"].is_null() && zones["nodes"][0]["zones"][0].is_object(), "{zones}");

    // A pod's own spec tells why it is not aligned.
    let mut injected = pod(2);
    injected["spec"]["nodeName"] = "cnf-1".into();
    injected["spec"]["containers"].as_array_mut().unwrap().push(json!({"name": "proxy", "image": "any"}));
    world.put(POD, "upf", injected).await;
    let ended = coppice(&without("nodes").await, &format!("why upf -n {NAMESPACE}"), "").await;
    assert_tells(&ended, 0, &["it is Burstable, since container proxy has no cpu limit", "cannot list nodes"]);
}
