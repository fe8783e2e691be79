//! What the operator owns is put right, and what others set is left alone.

use coppice_sandbox::scenario;
use serde_json::{Value, json};

use crate::{
    kinds::*,
    stage::{ROLE_LABEL, custom, exporter, machine_config, plain},
    world::{ROOT, World},
};

const TOPOLOGIES: &str = "noderesourcetopologies.topology.node.k8s.io";

/// Every owned object, each with an edit to a field that the operator owns.
fn owned() -> Vec<(Kind, String, Value)> {
    let widened = json!({"rules": [{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}]});
    let rebound = json!({"subjects": [{"kind": "ServiceAccount", "name": "default", "namespace": "default"}]});
    let unselected = json!({"spec": {"podSelector": {"matchLabels": {"name": "other"}}}});
    let pod =
        json!({"containers": [{"name": "resource-topology-exporter", "image": "other"}], "nodeSelector": {"x": "y"}});
    let damage = json!({"storage": {"files": [{"path": "/etc/selinux/rte.cil", "contents": {"source": "data:,"}}]}, "systemd": null});
    let objects = [
        (SERVICE_ACCOUNT, "rte", json!({"metadata": {"ownerReferences": null}})),
        (ROLE, "rte", widened.clone()),
        (CLUSTER_ROLE, "rte", widened),
        (ROLE_BINDING, "rte", rebound.clone()),
        (CLUSTER_ROLE_BINDING, "rte", rebound),
        (NETWORK_POLICY, "rte-egress-to-api-server", json!({"spec": {"egress": [{}]}})),
        (NETWORK_POLICY, "ingress-to-rte-metrics", unselected),
        (NETWORK_POLICY, "rte-default-deny-all", json!({"spec": {"policyTypes": ["Ingress"]}})),
        (SCC, "resource-topology-exporter", json!({"allowPrivilegedContainer": true, "users": []})),
        (SCC, "resource-topology-exporter-v2", json!({"volumes": ["*"], "seLinuxContext": {"type": "RunAsAny"}})),
        (
            SERVICE,
            "numaresources-rte-metrics-service",
            json!({"metadata": {"annotations": null}, "spec": {"selector": {"name": "other"}}}),
        ),
        (DAEMON_SET, &exporter("a"), json!({"spec": {"template": {"spec": pod}}})),
        (
            MACHINE_CONFIG,
            &machine_config("a"),
            json!({"metadata": {"labels": {ROLE_LABEL: "b"}}, "spec": {"config": damage}}),
        ),
    ];
    objects.into_iter().map(|(kind, name, edit)| (kind, name.to_owned(), edit)).collect()
}

/// An object without what differs between two makings of it.
async fn content(world: &World, kind: Kind, name: &str) -> Value {
    let mut object = world.get(kind, name).await;
    let mut remove = |parent: &str, keys: &[&str]| {
        if let Some(fields) = object.pointer_mut(parent).and_then(Value::as_object_mut) {
            fields.retain(|key, _| !keys.contains(&key.as_str()));
        }
    };
    remove("", &["status"]);
    remove("/metadata", &["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"]);
    remove("/metadata/annotations", &["deprecated.daemonset.template.generation"]);
    remove("/spec", &["clusterIP", "clusterIPs"]);
    object
}

#[scenario(memory, real)]
async fn each_owned_object_comes_back_when_deleted(mut world: World) {
    world.available_with(&["a"], [custom("a")]).await;
    let root = world.field(OPERATOR, ROOT, "/metadata/uid").await;
    for (kind, name, _) in owned() {
        let before = content(&world, kind, &name).await;
        let owner = &before["metadata"]["ownerReferences"][0];
        assert_eq!((&owner["uid"], &owner["controller"]), (&root, &json!(true)), "{name}");
        world.delete(kind, &name).await;
        world.until(async || content(&world, kind, &name).await, before).await;
    }
    let before = content(&world, CRD, TOPOLOGIES).await;
    assert_eq!(before["metadata"]["ownerReferences"], Value::Null);
    world.delete(CRD, TOPOLOGIES).await;
    world.until(async || content(&world, CRD, TOPOLOGIES).await, before).await;
    world.converge(&["a"]).await;
}

#[scenario(memory, real)]
async fn each_owned_object_is_restored_when_edited(mut world: World) {
    world.available_with(&["a"], [custom("a")]).await;
    for (kind, name, edit) in owned() {
        let before = content(&world, kind, &name).await;
        world.proxy.clear();
        world.patch(kind, &name, edit).await;
        world.until(async || content(&world, kind, &name).await, before).await;
        assert_eq!(world.writes(kind), [format!("Patch {name}")]);
    }
    world.converge(&["a"]).await;
}

#[scenario(memory, real)]
async fn what_others_add_survives_our_edits(mut world: World) {
    let tolerant =
        json!({"poolName": "a", "config": {"tolerations": [{"key": "sriov", "operator": "Exists", "value": ""}]}});
    world.available_with(&["a"], [tolerant]).await;
    let mut containers = world.template("a", "/spec/containers").await;
    containers[0]["env"].as_array_mut().unwrap().push(json!({"name": "HTTPS_PROXY", "value": "proxy.test"}));
    containers[0]["resources"] = json!({"requests": {"cpu": "5m"}});
    containers.as_array_mut().unwrap().push(json!({"name": "sidecar", "image": "example.test/sidecar:1"}));
    let note = json!({"annotations": {"example.test/note": "theirs"}});
    let template = json!({"metadata": note, "spec": {"containers": containers}});
    world.patch(DAEMON_SET, &exporter("a"), json!({"metadata": note, "spec": {"template": template}})).await;
    world.patch(SERVICE_ACCOUNT, "rte", json!({"imagePullSecrets": [{"name": "theirs"}]})).await;
    world.patch(SERVICE, "numaresources-rte-metrics-service", json!({"metadata": note})).await;
    world.quiet().await;
    assert!(world.proxy.writes().iter().all(|write| write.resource == OPERATOR.plural));

    world.set_groups([json!({"poolName": "a", "config": {"podsFingerprinting": "Disabled"}})]).await;
    world.until(async || world.template("a", "/spec/tolerations").await, Value::Null).await;
    let template = world.template("a", "").await;
    let names = |list: &Value| {
        list.as_array().unwrap().iter().map(|entry| entry["name"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    let exporter = &template["spec"]["containers"][0];
    assert_eq!(names(&exporter["env"])[4..], ["METRICS_PORT", "HTTPS_PROXY"]);
    assert_eq!(
        names(&template["spec"]["volumes"]),
        ["host-sys", "host-podresources", "host-run-rte", "rte-metrics-service-cert", "rte-config-volume"]
    );
    assert_eq!(names(&template["spec"]["containers"])[2], "sidecar");
    assert_eq!(exporter["resources"]["requests"]["cpu"], "5m");
    assert_eq!(template["metadata"]["annotations"]["example.test/note"], "theirs");
}

#[scenario(memory, real)]
async fn a_restart_writes_nothing(mut world: World) {
    let tolerant =
        json!({"poolName": "b", "config": {"tolerations": [{"key": "k", "operator": "Exists", "effect": ""}]}});
    world.available_with(&["a", "b", "c"], [custom("a"), tolerant, plain("c")]).await;
    // Once when all is Available, and once while a tree waits.
    for reason in ["Done", "DaemonSetIsUpdating"] {
        world.stop().await;
        world.start();
        world.until_reason("c", reason).await;
        world.quiet().await;
        assert_eq!(world.proxy.writes().iter().map(ToString::to_string).collect::<Vec<_>>(), [""; 0]);

        world.report_pods("c", 1, 3).await;
        world.until(async || world.verdict().await.starts_with("Progressing"), true).await;
        world.quiet().await;
        world.proxy.clear();
    }
}

#[scenario(memory, real)]
async fn a_pool_with_expressions_gets_exporters_on_its_own_nodes_only(mut world: World) {
    world.add_pools(&["a", "b"]).await;
    let expressions = json!([{"key": "zone", "operator": "In", "values": ["east", "west"]}, {"key": "gpu", "operator": "DoesNotExist"}]);
    let roles = json!([{"key": ROLE_LABEL, "operator": "In", "values": ["worker", "a"]}]);
    let by_expressions = |expressions: &Value| json!({"matchLabels": null, "matchExpressions": expressions});
    let spec = json!({"nodeSelector": by_expressions(&expressions), "machineConfigSelector": by_expressions(&roles)});
    world.patch(POOL, "a", json!({"spec": spec})).await;
    let group =
        json!({"machineConfigPoolSelector": {"matchExpressions": roles}, "annotations": custom("a")["annotations"]});
    world.set_groups([group]).await;
    world.start();
    world.converge(&["a"]).await;

    let required = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";
    assert_eq!(world.template("a", required).await, json!([{"matchExpressions": expressions}]));
    assert_eq!(world.template("a", "/spec/nodeSelector").await, Value::Null);
    assert_eq!(world.field(MACHINE_CONFIG, &machine_config("a"), "/metadata/labels").await, json!({ROLE_LABEL: "a"}));
    assert!(!world.exists(DAEMON_SET, &exporter("b")).await);

    world
        .patch(
            POOL,
            "a",
            json!({"spec": {"nodeSelector": {"matchLabels": {"zone": "east"}, "matchExpressions": null}}}),
        )
        .await;
    world.settle_pool("a").await;
    world.until(async || world.template("a", "/spec/nodeSelector").await, json!({"zone": "east"})).await;
    assert_eq!(world.template("a", "/spec/affinity/nodeAffinity").await, Value::Null);
}

#[scenario(memory, real)]
async fn the_topology_crd_gains_what_it_lacks_and_loses_nothing(mut world: World) {
    let version = |name, storage| {
        let zone = json!({"type": "object", "properties": {"name": {"type": "string"}, "watts": {"type": "integer"}}});
        let schema = json!({"type": "object", "properties": {"zones": {"type": "array", "items": zone}}});
        json!({"name": name, "served": storage, "storage": storage, "schema": {"openAPIV3Schema": schema}})
    };
    let spec = json!({
        "group": "topology.node.k8s.io",
        "scope": "Cluster",
        "names": {"kind": "NodeResourceTopology", "plural": "noderesourcetopologies"},
        "versions": [version("v1beta1", true), version("v1alpha2", false)],
    });
    let metadata = json!({"annotations": {"api-approved.kubernetes.io": "unapproved, for a test"}});
    world.put(CRD, TOPOLOGIES, json!({"metadata": metadata, "spec": spec})).await;
    world.available_with(&[], []).await;

    let versions = world.field(CRD, TOPOLOGIES, "/spec/versions").await;
    let flags: Value =
        versions.as_array().unwrap().iter().map(|v| json!([v["name"], v["served"], v["storage"]])).collect();
    assert_eq!(flags, json!([["v1beta1", true, true], ["v1alpha2", true, false], ["v1alpha1", true, false]]));
    let zone = &versions[1]["schema"]["openAPIV3Schema"]["properties"]["zones"]["items"]["properties"];
    assert_eq!((&zone["watts"]["type"], &zone["resources"]["type"]), (&json!("integer"), &json!("array")));
}

#[scenario(memory, real)]
async fn the_topology_crd_is_left_to_the_cluster_on_request(mut world: World) {
    let annotations = json!({"config.numa-operator.openshift.io/nrt-api-definition": "cluster"});
    world.put(OPERATOR, ROOT, json!({"metadata": {"annotations": annotations}})).await;
    world.available_with(&["a"], [plain("a")]).await;
    assert!(!world.exists(CRD, TOPOLOGIES).await);

    world.patch(OPERATOR, ROOT, json!({"metadata": {"annotations": null}})).await;
    world.until(async || world.field(CRD, TOPOLOGIES, "/status/storedVersions").await, json!(["v1alpha2"])).await;
}
