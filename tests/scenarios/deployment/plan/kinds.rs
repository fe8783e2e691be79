//! A kind is an unknown reboot unless it is known, or declared, to be harmless.

use coppice_operator::Platform;
use coppice_sandbox::scenario;
use serde_json::{Value, json};

use super::user::{Reader, column, documents, inherit, object, resource, with_role};
use crate::{
    deployment::{
        install::{apply, stage},
        tools::{admin, coppice, kubectl, run},
    },
    kinds::{CONFIG_MAP, DEPLOYMENT, MACHINE_CONFIG, POOL, SERVICE, global, local},
    stage::{plain, pool_condition},
    world::{NAMESPACE, World},
};

fn in_namespace(mut object: Value, namespace: &str) -> Value {
    object["metadata"]["namespace"] = namespace.into();
    object
}

fn with_data(kind: &str, field: &str, key: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "settings"}, field: {key: value}})
}

fn workload(mut pod: Value, context: Value) -> Value {
    let labels = json!({"app": "a"});
    pod["containers"] = json!([{"name": "a", "image": "a", "securityContext": context}]);
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    object(DEPLOYMENT, "app", json!({"selector": {"matchLabels": labels}, "template": template}))
}

#[scenario(real(bare))]
async fn what_is_not_known_to_be_harmless_may_reboot(world: World) {
    stage(&world, Platform::OpenShift).await;
    apply(&world, "openshift").await;
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let versions = [json!({"name": "v1", "served": true, "storage": true, "schema": schema})];
    let names = json!({"kind": "Network", "plural": "networks"});
    let spec = json!({"group": "operator.openshift.io", "scope": "Cluster", "names": names, "versions": versions});
    let crd = json!({"metadata": {"name": "networks.operator.openshift.io"}, "spec": spec});
    world.cluster.install_crds([serde_json::from_value(crd).unwrap()]).await.unwrap();
    world.cluster.create_namespace("openshift-config").await.unwrap();
    let (reader, admin) = (Reader::of(&world, &["*"]).await, Reader(admin(&world).into()));

    let network = |spec| object(global("operator.openshift.io/v1", "Network", ""), "cluster", spec);
    let migration = network(json!({"migration": {"mtu": {"machine": {"to": 9000}}}}));
    let system = |object| in_namespace(object, "openshift-config");
    let bundle = |text| with_data("ConfigMap", "data", "ca-bundle.crt", text);
    let secret = |text| system(with_data("Secret", "stringData", "token", text));
    let mut node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node"}});
    let standing = [network(json!({"mtu": 1400})), system(bundle("old")), secret("old-value")];
    kubectl(&world, "apply -f -", &documents(&standing)).await.ok();
    node["metadata"]["annotations"] = json!({"machineconfiguration.openshift.io/desiredConfig": "other"});
    let policy = local("policy.open-cluster-management.io/v1", "Policy", "");
    let wrapped = object(policy, "numa", json!({"policy-templates": [{"objectDefinition": resource([plain("a")])}]}));
    let tuned = |data| object(local("tuned.openshift.io/v1", "Tuned", ""), "t", json!({"profile": [{"data": data}]}));
    let mut hook = workload(json!({"hostPID": true}), json!({}));
    hook["metadata"] = json!({"generateName": "hook-"});
    let mut annotated = standing[0].clone();
    annotated["metadata"]["annotations"] = json!({"migrate": "now"});
    for (given, flags, code) in [
        (migration.clone(), "", 3),
        (network(json!({})), "", 3),
        (annotated, "", 3),
        (migration.clone(), "--harmless=Network.config.openshift.io,Network", 3),
        (migration.clone(), "--harmless=Route.route.openshift.io,network.operator.openshift.io", 0),
        (wrapped.clone(), "", 3),
        (wrapped, "--harmless Policy.policy.open-cluster-management.io", 0),
        (system(bundle("new")), "", 3),
        (bundle("new"), "", 0),
        (with_data("ConfigMap", "data", "config", &documents([&object(MACHINE_CONFIG, "a", json!({}))])), "", 3),
        (secret("new-value"), "", 3),
        (object(SERVICE, "a", json!({})), "", 0),
        (workload(json!({}), json!({})), "", 0),
        (workload(json!({}), json!({"privileged": true})), "", 3),
        (workload(json!({"serviceAccountName": "operator"}), json!({})), "", 3),
        (hook, "", 3),
        (node, "", 3),
        (tuned("[sysctl]"), "", 0),
        (tuned("[bootloader]"), "", 3),
    ] {
        let (found, plan) = reader.gate(&format!("reboot {flags}"), &documents([&given, &resource([])])).await;
        assert_eq!((found, plan["unknownReboots"] == json!([])), (code, code == 0), "{given} {flags}: {plan}");
    }
    let text = admin.plan("-f -", &documents([&migration, &object(CONFIG_MAP, "a", json!({}))])).await.stdout;
    for line in
        ["any node: unknown, since Network cluster changes", "harmless: Network.operator.openshift.io", "ConfigMap a"]
    {
        assert!(text.contains(line), "{text}");
    }
    for flags in ["-f -", "-f - -o json"] {
        let shown = admin.plan(flags, &documents([&secret("new-value")])).await.stdout;
        let values = ["-value", "b2xkLXZhbHVl", "bmV3LXZhbHVl"];
        assert!(shown.contains("data.token") && !values.iter().any(|value| shown.contains(value)), "{shown}");
    }
    for kind in ["MachineConfig.machineconfiguration.openshift.io", "apps/v1", ""] {
        assert_eq!(reader.plan(&format!("-f - --harmless={kind}"), &documents([&migration])).await.code, 2, "{kind}");
    }

    // The operator's own overlay is calm until its Deployment changes, however it was applied.
    let mut own = kubectl(&world, "kustomize crds", "").await.ok();
    own += &format!("---\n{}{}", kubectl(&world, "kustomize openshift", "").await.ok(), documents(&standing));
    for command in ["apply -f -", "apply --server-side --force-conflicts -f -"] {
        kubectl(&world, command, &own).await.ok();
        for who in [&admin, &reader] {
            let same = who.plan("-f -", &own).await.ok();
            assert!(same.ends_with("No changes. No node would reboot.\n"), "{same}");
            let plan = who.gate("reboot", &own.replace("--log-format=text", "--platform-version=4.17")).await.1;
            assert_eq!(column(&plan["unknownReboots"], &["cause"]), ["Deployment coppice changes"]);
        }
    }

    // The context's namespace counts, as for kubectl, and so do other platforms.
    let mut config: Value = serde_json::from_slice(&std::fs::read(&reader.0).unwrap()).unwrap();
    config["contexts"][0]["context"]["namespace"] = "openshift-config".into();
    std::fs::write(&reader.0, config.to_string()).unwrap();
    let line = format!("plan --platform=kubernetes -n {NAMESPACE} -f - --fail-on=reboot");
    for (given, code) in [(bundle("new"), 3), (bundle("old"), 0), (migration, 3)] {
        let planned = run(coppice(&reader.0).args(line.split(' ')), &documents([&given])).await;
        assert_eq!(planned.code, code, "{planned:?}");
    }
}

#[scenario(real)]
async fn a_repeated_extension_or_a_stale_pool_reboots(world: World) {
    let reader = Reader::of(&world, &["*"]).await;
    world.add_pools(&["worker", "cnf"]).await;
    inherit(&world, "cnf").await;
    let config = |name, role, spec| with_role(object(MACHINE_CONFIG, name, spec), role);
    let units = |names: &[&str]| json!({"config": {"systemd": {"units": Vec::from_iter(names.iter().map(|name| json!({"name": name})))}}});
    let extension = || json!({"extensions": ["usbguard"]});
    let standing = [config("50-worker", "worker", extension()), config("50-cnf", "cnf", units(&["a", "b"]))];
    kubectl(&world, "apply -f -", &documents(&standing)).await.ok();
    let reordered = config("50-cnf", "cnf", units(&["b", "a"]));
    for (given, version, pools) in [
        (config("60-cnf", "cnf", extension()), "4.20", "cnf"),
        (reordered.clone(), "4.16", "cnf"),
        (reordered, "4.17", ""),
    ] {
        let source = global("config.openshift.io/v1", "ClusterOperator", "clusteroperators");
        world.put(source, "openshift-apiserver", json!({"spec": {}})).await;
        let versions = [json!({"name": "operator", "version": format!("{version}.1")})];
        world.patch_status(source, "openshift-apiserver", json!({"versions": versions})).await;
        let line = "plan --platform=openshift -o json -f -";
        let plan = run(coppice(&reader.0).args(line.split(' ')), &documents([&given])).await.stdout;
        let plan: Value = serde_json::from_str(&plan).unwrap();
        assert_eq!(column(&plan["reboots"], &["pool"]).concat(), pools, "{version}: {given}");
    }
    // The same content, in a version that the pool can render at last.
    let mut mended = standing[1].clone();
    mended["spec"]["config"]["ignition"] = json!({"version": "3.2.0"});
    assert_eq!(reader.gate("reboot", &documents([&mended])).await.0, 0);
    world.patch_status(POOL, "cnf", json!({"conditions": [pool_condition("RenderDegraded", "True", "")]})).await;
    assert_eq!(reader.gate("reboot", &documents([&mended])).await.0, 3);
    let exported = object(POOL, "cnf", json!({"configuration": {"name": "rendered-cnf-of-last-year"}}));
    assert_eq!(
        column(&reader.gate("reboot", &documents([&exported])).await.1["unknownReboots"], &["pools"]),
        ["[cnf]"]
    );
}

#[scenario(real)]
async fn so_may_what_a_kustomization_builds(world: World) {
    world.add_pools(&["a"]).await;
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("numa.yaml"), documents([&resource([plain("a")])])).unwrap();
    for (text, code) in [("resources: [numa.yaml]", 0), ("resources: [numa.yaml, ../tuning]", 3)] {
        std::fs::write(folder.path().join("kustomization.yaml"), text).unwrap();
        let flags = format!("--fail-on=reboot -f {}", folder.path().display());
        assert_eq!(Reader(admin(&world).into()).plan(&flags, "").await.code, code, "{text}");
    }
}
