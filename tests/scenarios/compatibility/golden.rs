//! Our objects against those that the Go operator wrote for the same input.
//!
//! `COPPICE_TEST_GOLDEN` names a folder with `<platform>-input.yaml` and `<platform>-output.yaml`, the second as a real
//! API server stored it.

use std::{collections::BTreeSet, path::PathBuf};

use coppice_operator::Platform;
use coppice_sandbox::scenario;
use serde_json::{Value, json};

use super::moves::*;
use crate::{
    kinds::{
        CLUSTER_ROLE, CLUSTER_ROLE_BINDING, DAEMON_SET, Kind, MACHINE_CONFIG, NETWORK_POLICY, OPERATOR, POOL, ROLE,
        ROLE_BINDING, SCC, SERVICE, SERVICE_ACCOUNT,
    },
    stage::NODES,
    world::{ROOT, World},
};

const FOLDER: &str = "COPPICE_TEST_GOLDEN";
const OPERANDS: [Kind; 12] = [
    DAEMON_SET,
    DEPLOYMENT,
    CONFIG_MAP,
    MACHINE_CONFIG,
    NETWORK_POLICY,
    SERVICE,
    SERVICE_ACCOUNT,
    SCC,
    ROLE,
    ROLE_BINDING,
    CLUSTER_ROLE,
    CLUSTER_ROLE_BINDING,
];

#[scenario(real(needs = "COPPICE_TEST_GOLDEN"))]
async fn openshift_gets_the_same_objects(world: World) {
    compare(world, Platform::OpenShift).await;
}

#[scenario(real(needs = "COPPICE_TEST_GOLDEN"))]
async fn hypershift_gets_the_same_objects(world: World) {
    compare(world, Platform::HyperShift).await;
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

async fn compare(mut world: World, platform: Platform) {
    let [input, mut output] = ["input", "output"].map(|side| {
        let file = format!("{}-{side}.yaml", platform.to_string().to_lowercase());
        read_documents(&PathBuf::from(std::env::var_os(FOLDER).unwrap()).join(file))
    });
    add_excludes(&input, &mut output);
    world.put(API_SERVER, "cluster", json!({"spec": {}})).await;
    for object in &input {
        apply(&world, object).await;
    }
    // That build writes for its own exporter, whatever version it is told.
    (world.settings.platform, world.settings.version) = (platform, Some("4.22".parse().unwrap()));
    world.start();
    let of_kind = |objects: &'_ [Value], kind: Kind| -> Vec<Value> {
        objects.iter().filter(|object| object["kind"] == kind.name).cloned().collect()
    };
    if platform == Platform::OpenShift {
        world.converge(&of_kind(&input, POOL).iter().map(name).collect::<Vec<_>>()).await;
        until_scheduler(&world, SCHEDULER_UPDATING).await;
    } else {
        for set in of_kind(&output, DAEMON_SET) {
            world.report_pods(name(&set).strip_prefix("numaresourcesoperator-").unwrap(), NODES, NODES).await;
        }
        world.until_verdict("Available").await;
    }

    let mut compared = 0;
    for kind in OPERANDS.into_iter().chain([OPERATOR, SCHEDULER]) {
        let is_ours = |object: &Value| {
            let owner = object["metadata"]["ownerReferences"][0]["kind"].as_str();
            !OPERANDS.contains(&kind) || owner.is_some_and(|owner| owner.starts_with("NUMAResources"))
        };
        let ours: Vec<_> = world.list(kind).await.into_iter().filter(is_ours).collect();
        let theirs = of_kind(&output, kind);
        assert_eq!(BTreeSet::from_iter(ours.iter().map(name)), theirs.iter().map(name).collect(), "{}", kind.plural);
        for theirs in &theirs {
            let ours = ours.iter().find(|ours| name(ours) == name(theirs)).unwrap();
            assert_same(&format!("{} {}: ", kind.name, name(theirs)), &essence(kind, ours), &essence(kind, theirs));
            compared += 1;
        }
    }
    assert_eq!(compared, output.len());
}

/// The Go operator ignores `podExcludes` for a pool without a KubeletConfig. This adds the ConfigMap that such a pool gets.
fn add_excludes(input: &[Value], output: &mut Vec<Value>) {
    const HASH: &str = "/spec/template/metadata/annotations/configmap.hash";
    let Some(excludes) = input.iter().find_map(|object| object["spec"]["podExcludes"].as_array()) else { return };
    let entry = |pods: &Value| {
        let [name, namespace] = ["name", "namespace"].map(|key| pods[key].as_str().unwrap());
        format!("- namePattern: {name}\n  namespacePattern: {namespace}\n")
    };
    let file = format!("kubelet: {{}}\npodExclude:\n{}", String::from_iter(excludes.iter().map(entry)));
    let mut added = Vec::new();
    for set in output.iter_mut().filter(|object| object.pointer(HASH).is_some_and(|hash| hash == "")) {
        *set.pointer_mut(HASH).unwrap() = hash_of(&file).into();
        let labels = json!({
            "nodegroup.nodetopology.openshift.io/machineconfigpool": name(set).strip_prefix("numaresourcesoperator-"),
            "numaresourcesoperator.nodetopology.openshift.io/name": ROOT,
        });
        let metadata = json!({"name": name(set), "namespace": set["metadata"]["namespace"], "labels": labels});
        added.push(json!({"kind": "ConfigMap", "metadata": metadata, "data": {"config.yaml": file}}));
    }
    output.append(&mut added);
}

/// Fails at the first field that differs, since whole objects are too long to compare by eye.
fn assert_same(path: &str, ours: &Value, theirs: &Value) {
    match (ours, theirs) {
        (Value::Object(fields), Value::Object(others)) => {
            for field in BTreeSet::from_iter(fields.keys().chain(others.keys())) {
                assert_same(&format!("{path}/{field}"), &ours[field], &theirs[field]);
            }
        }
        (Value::Array(items), Value::Array(others)) if items.len() == others.len() => {
            for (index, (item, other)) in items.iter().zip(others).enumerate() {
                assert_same(&format!("{path}/{index}"), item, other);
            }
        }
        _ => assert!(ours == theirs, "{path}\n  ours: {ours}\ntheirs: {theirs}"),
    }
}

/// An object without what the server assigns, and without the differences that the migration guide lists.
fn essence(kind: Kind, object: &Value) -> Value {
    let mut object = object.clone();
    let remove = |object: &mut Value, pointer: &str, fields: &[&str]| {
        if let Some(map) = object.pointer_mut(pointer).and_then(Value::as_object_mut) {
            map.retain(|field, _| !fields.contains(&field.as_str()));
        }
    };
    remove(&mut object, "", &["apiVersion", "kind"]);
    remove(&mut object, "/metadata", &["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"]);
    remove(&mut object, "/metadata/ownerReferences/0", &["uid"]);
    let records = ["base-image", "base-image-source", "image-interfaces"]
        .map(|name| format!("numaresourcesoperator.nodetopology.openshift.io/{name}"));
    remove(
        &mut object,
        "/metadata/annotations",
        &["coppice.dev/controller", "coppice.dev/root", &records[0], &records[1], &records[2]],
    );
    if object["metadata"]["annotations"] == json!({}) {
        remove(&mut object, "/metadata", &["annotations"]);
    }
    if OPERANDS.contains(&kind) {
        remove(&mut object, "", &["status"]);
    }
    match kind.name {
        "ConfigMap" if name(&object) != SCHEDULER_CONFIG => remove(&mut object, "/metadata", &["ownerReferences"]),
        // The one annotation is the server's count of template changes.
        "DaemonSet" => {
            remove(&mut object, "/metadata", &["annotations"]);
            let pod = &mut object["spec"]["template"]["spec"];
            if pod["containers"][0]["args"].as_array().unwrap().contains(&"--pods-fingerprint=false".into()) {
                for list in ["/volumes", "/containers/0/volumeMounts"] {
                    let entries = pod.pointer_mut(list).and_then(Value::as_array_mut).unwrap();
                    entries.retain(|entry| entry["name"] != "rte-metrics-service-cert");
                }
            }
        }
        "Service" => remove(&mut object, "/spec", &["clusterIP", "clusterIPs"]),
        "Role" | "ClusterRole" => {
            let mut grants = grants(&object["rules"]);
            grants.remove(r#""patch" "topology.node.k8s.io" "noderesourcetopologies" null"#);
            object["rules"] = json!(grants);
        }
        // Only OpenShift's own CRD fills in this default.
        "SecurityContextConstraints" if object["userNamespaceLevel"] == "AllowHostLevel" => {
            remove(&mut object, "", &["userNamespaceLevel"]);
        }
        "MachineConfig" => {
            remove(&mut object, "/metadata", &["annotations"]);
            let config = &object["spec"]["config"];
            let (files, units) = (config["storage"]["files"].as_array().unwrap(), &config["systemd"]["units"]);
            let units = units.as_array().unwrap().iter().map(|unit| json!([unit["name"], unit["enabled"]]));
            object["spec"] = json!({
                "version": config["ignition"]["version"],
                "files": files.iter().map(|file| json!([file["path"], file["mode"]])).collect::<Value>(),
                "units": units.collect::<Value>(),
            });
        }
        "NUMAResourcesOperator" | "NUMAResourcesScheduler" => {
            remove(&mut object, "/status", &["trees", "observedGeneration", "exporterImage"]);
            let has_pools = object["status"]["machineconfigpools"].is_array();
            let conditions = object["status"]["conditions"].as_array_mut().unwrap();
            conditions.retain(|condition| has_pools || condition["type"] != "MachineConfigPoolPaused");
            let added = ["NodesCovered", "Ready", "Reconciling", "Stalled"];
            conditions.retain(|condition| added.iter().all(|type_| condition["type"] != *type_));
            for condition in conditions {
                remove(condition, "", &["lastTransitionTime", "message"]);
            }
        }
        _ => {}
    }
    object
}

/// Each single thing that the rules allow. One that creates by name allows nothing, since a create has no name yet.
fn grants(rules: &Value) -> BTreeSet<String> {
    let mut grants = BTreeSet::new();
    for rule in rules.as_array().unwrap() {
        let list = |field: &str| rule[field].as_array().cloned().unwrap_or(vec![Value::Null]);
        for group in list("apiGroups") {
            for resource in list("resources") {
                for name in list("resourceNames") {
                    let verbs = list("verbs").into_iter().filter(|verb| verb != "create" || name.is_null());
                    grants.extend(verbs.map(|verb| format!("{verb} {group} {resource} {name}")));
                }
            }
        }
    }
    grants
}
