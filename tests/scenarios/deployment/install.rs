//! `kubectl apply -k`, and the operator under the permissions that it gives.

use coppice_operator::{Platform, simulated};
use coppice_sandbox::scenario;
use serde_json::{Value, json};

use super::{
    process::{Process, total},
    tools::{coppice, deploy, kubeconfig_of, kubectl, overlay, run, until_established},
};
use crate::{
    kinds::{self, Kind, global, local},
    stage::{custom, exporter, machine_config, plain, with_period},
    world::{NAMESPACE, ROOT, World},
};

const CONFIG: &str = "config.openshift.io/v1";
const DEPLOYMENT: Kind = local("apps/v1", "Deployment", "deployments");
const SCHEDULER: Kind = global("nodetopology.openshift.io/v1", "NUMAResourcesScheduler", "numaresourcesschedulers");
const NAMESPACES: Kind = global("v1", "Namespace", "namespaces");
const FLOW_SCHEMA: Kind = global("flowcontrol.apiserver.k8s.io/v1", "FlowSchema", "flowschemas");
const LEASE: &str = "0e2a6bd3.openshift-kni.io";
const VERSION: &str = "COPPICE_TEST_KUBERNETES";
const REGENERATE: &str = "COPPICE_UPDATE_CRDS=1 cargo test --test scenarios the_deployed_crds";

#[test]
fn the_deployed_crds_are_those_of_the_types() {
    for crd in coppice_operator::crds() {
        let path = deploy().join(format!("crds/{}.yaml", crd.spec.names.plural));
        if std::env::var_os("COPPICE_UPDATE_CRDS").is_some() {
            let text = serde_saphyr::to_string(&crd).unwrap();
            std::fs::write(&path, format!("# Generated from the types: {REGENERATE}\n{text}")).unwrap();
        }
        let deployed: Value = serde_saphyr::from_str(&std::fs::read_to_string(&path).unwrap()).unwrap();
        assert!(deployed == json!(crd), "{} is stale; run {REGENERATE}", path.display());
    }
}

#[scenario(real(needs = "COPPICE_TEST_KUBERNETES"))]
async fn the_server_has_the_chosen_version(world: World) {
    let found = world.admin.apiserver_version().await.unwrap().git_version;
    assert!(found.starts_with(&format!("v{}", std::env::var(VERSION).unwrap())), "{found}");
}

#[scenario(real(bare))]
async fn each_base_permits_the_whole_life_cycle(world: World) {
    // Each platform has the CRDs of the one before, so one server does for all.
    for platform in [Platform::Kubernetes, Platform::HyperShift, Platform::OpenShift] {
        println!("on {platform}");
        world.cluster.reset().await.unwrap();
        life_cycle(&world, platform).await;
    }
    let events = kubectl(&world, "get events.events.k8s.io -n default -o json", "").await.ok();
    let events: Value = serde_json::from_str(&events).unwrap();
    let reboots = events["items"].as_array().unwrap().iter().filter(|event| event["reason"] == "PoolRebootCaused");
    let mut verbs: Vec<_> = reboots.map(|event| event["note"].as_str().unwrap().split(' ').next().unwrap()).collect();
    verbs.sort_unstable();
    assert_eq!(verbs, ["created", "deleted"]);
}

/// Adds what the operator tells the platform by, and two pools.
pub(super) async fn stage(world: &World, platform: Platform) {
    world.cluster.install_crds(simulated::platform_crds(platform)).await.unwrap();
    let roles = json!({"node-role.kubernetes.io/control-plane": "", "node-role.kubernetes.io/worker": ""});
    world.put(kinds::NODE, "node", json!({"metadata": {"labels": roles}})).await;
    if platform == Platform::Kubernetes {
        return;
    }
    let topology = if platform == Platform::HyperShift { "External" } else { "HighlyAvailable" };
    for (kind, name, status) in [
        (global(CONFIG, "ClusterVersion", "clusterversions"), "version", json!({})),
        (global(CONFIG, "APIServer", "apiservers"), "cluster", json!({})),
        (global(CONFIG, "Infrastructure", "infrastructures"), "cluster", json!({"controlPlaneTopology": topology})),
        (
            global(CONFIG, "ClusterOperator", "clusteroperators"),
            "openshift-apiserver",
            json!({"versions": [{"name": "operator", "version": "4.20.0"}]}),
        ),
    ] {
        world.put(kind, name, json!({"spec": {}})).await;
        world.patch_status(kind, name, status).await;
    }
    if platform == Platform::OpenShift {
        world.add_pools(&["a", "b"]).await;
    }
}

pub(super) async fn apply(world: &World, folder: &str) {
    for folder in ["crds", folder] {
        let applied = kubectl(world, &format!("apply -k {folder}"), "").await;
        assert_eq!((applied.code, applied.stderr.as_str()), (0, ""), "{folder}");
    }
    until_established(world).await;
}

/// The operator as its Deployment would start it.
pub(super) async fn start(world: &World) -> Process {
    let pod = world.field(DEPLOYMENT, "coppice", "/spec/template/spec").await;
    let arguments: Vec<String> = serde_json::from_value(pod["containers"][0]["args"].clone()).unwrap();
    let kubeconfig = kubeconfig_of(world, pod["serviceAccountName"].as_str().unwrap()).await;
    let process = Process::start("operator", &kubeconfig, &(arguments.join(" ") + " --metrics-secure=false"));
    process.until_ready(world).await;
    process
}

/// How many requests the server has refused, whether for want of a rule or as an escalation.
async fn refusals(world: &World) -> f64 {
    let metrics = kubectl(world, "get --raw /metrics", "").await.ok();
    let attempts = |labels: &[&str]| total(&metrics, "authorization_attempts_total", labels);
    assert!(attempts(&[]) > 0.0, "this server does not count its decisions");
    attempts(&[]) - attempts(&["allowed"]) + total(&metrics, "apiserver_request_total", &[r#"code="403""#])
}

/// The server says in each answer which FlowSchema it chose.
async fn only_the_lease_has_priority(world: &World) {
    let ours = world.get(FLOW_SCHEMA, "coppice-leader-election").await;
    let metrics = kubectl(world, "get --raw /metrics", "").await.ok();
    let flow = [r#"flow_schema="coppice-leader-election""#, r#"priority_level="leader-election""#];
    assert!(total(&metrics, "apiserver_flowcontrol_dispatched_requests_total", &flow) > 0.0, "{ours}");

    let mut config = world.cluster.config().unwrap();
    config.auth_info.impersonate = Some(format!("system:serviceaccount:{NAMESPACE}:coppice"));
    let client = kube::Client::try_from(config).unwrap();
    let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases");
    let (lease, set) = (format!("{leases}/{LEASE}"), format!("/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets/any"));
    for (method, path) in [("GET", &lease), ("POST", &leases), ("PUT", &lease), ("PATCH", &lease), ("PATCH", &set)] {
        let request = http::Request::builder().method(method).uri(path).body(Vec::new().into()).unwrap();
        let answer = client.send(request).await.unwrap();
        let chosen = answer.headers()["x-kubernetes-pf-flowschema-uid"].to_str().unwrap();
        assert_eq!(ours["metadata"]["uid"] == chosen, *path != set, "{method} {path}");
    }
}

async fn converge(world: &World, platform: Platform, pools: &[&str]) {
    if platform == Platform::OpenShift {
        return world.converge(pools).await;
    }
    let advance = async || {
        for pool in pools {
            world.report_pods(pool, 3, 3).await;
        }
        world.verdict().await
    };
    world.until(advance, "Available").await;
}

async fn create_roots(world: &World, groups: [Value; 2]) {
    world.set_groups(groups).await;
    let scheduler = std::fs::read_to_string(deploy().join("examples/openshift/scheduler.yaml")).unwrap();
    world.cluster.apply(&serde_saphyr::from_str(&scheduler).unwrap()).await.unwrap();
}

/// Every object that one of the operator's resources owns, with that owner's uid.
async fn children(world: &World) -> Vec<(Kind, String, Value)> {
    use kinds::*;
    let mut children = Vec::new();
    let constraints = world.exists(CRD, "securitycontextconstraints.security.openshift.io").await.then_some(SCC);
    let access = [SERVICE_ACCOUNT, ROLE, ROLE_BINDING, CLUSTER_ROLE, CLUSTER_ROLE_BINDING];
    let rest = [NETWORK_POLICY, SERVICE, CONFIG_MAP, DEPLOYMENT, DAEMON_SET];
    for kind in access.into_iter().chain(rest).chain(constraints) {
        for object in world.list(kind).await {
            let (name, owner) =
                (object["metadata"]["name"].as_str().unwrap(), &object["metadata"]["ownerReferences"][0]);
            children.extend((!owner.is_null()).then(|| (kind, name.to_owned(), owner["uid"].clone())));
        }
    }
    children
}

async fn life_cycle(world: &World, platform: Platform) {
    stage(world, platform).await;
    apply(world, &platform.to_string().to_lowercase()).await;
    let refused_before = refusals(world).await;
    let mut operator = start(world).await;
    assert_eq!(operator.logged("starting")[0]["platform"], platform.to_string());

    create_roots(world, [custom("a"), plain("b")]).await;
    converge(world, platform, &["a", "b"]).await;
    world
        .until(
            async || world.field(SCHEDULER, "numaresourcesscheduler", "/status/deployment/name").await,
            "secondary-scheduler",
        )
        .await;
    let expected = children(world).await;
    assert_eq!(expected.len(), if platform == Platform::Kubernetes { 20 } else { 22 }, "{expected:?}");

    // Each child is patched once and made again once.
    for (kind, name, _) in &expected {
        world.patch(*kind, name, json!({"metadata": {"ownerReferences": null}})).await;
    }
    world.until(async || children(world).await, expected.clone()).await;
    for (kind, name, _) in &expected {
        world.delete(*kind, name).await;
    }
    world.until(async || children(world).await, expected.clone()).await;

    world.set_groups([with_period(plain("a"), "30s")]).await;
    converge(world, platform, &["a"]).await;
    world.until_period("a", "30s").await;
    world.until(async || world.exists(kinds::DAEMON_SET, &exporter("b")).await, false).await;
    assert!(!world.exists(kinds::MACHINE_CONFIG, &machine_config("a")).await);

    // A group that stays failed is worth an Event.
    world.set_groups([plain("a"), json!({})]).await;
    let warnings = "get events.events.k8s.io -n default --field-selector type=Warning,regarding.kind=NUMAResourcesOperator -o name";
    world.until(async || kubectl(world, warnings, "").await.ok().lines().count(), 1).await;

    world.delete(kinds::OPERATOR, ROOT).await;
    world.delete(SCHEDULER, "numaresourcesscheduler").await;
    world.until(async || total(&operator.metrics(world).await, "coppice_trees", &[]), 0.0).await;
    operator.signal("TERM").await;
    assert_eq!(operator.exit_code(world).await, Some(0));
    assert_eq!(refusals(world).await, refused_before);
    only_the_lease_has_priority(world).await;
    let annotations = world.field(NAMESPACES, NAMESPACE, "/metadata/annotations").await;
    let found = ["workload.openshift.io/allowed", "openshift.io/node-selector"].map(|key| annotations[key].as_str());
    assert_eq!(found, if platform == Platform::Kubernetes { [None; 2] } else { [Some("management"), Some("")] });

    for question in
        ["get secrets", "patch numaresop", "escalate clusterroles", "patch clusterrole/admin", "create pods"]
    {
        let asked = format!("auth can-i {question} -n {NAMESPACE} --as system:serviceaccount:{NAMESPACE}:coppice");
        assert_eq!(kubectl(world, &asked, "").await.stdout, "no\n", "{question}");
    }
}

#[scenario(real(bare))]
async fn the_examples_install_and_the_crds_refuse_a_malformed_duration(world: World) {
    apply(&world, "examples/gke").await;
    let refused_before = refusals(&world).await;
    let operator = start(&world).await;
    // It takes the namespace and the pool label from the Deployment.
    let mut plan = coppice(world.cluster.kubeconfig().unwrap());
    let planned = run(plan.current_dir(deploy()).args(["plan", "-ojson", "-fexamples/gke/node-groups.yaml"]), "").await;
    assert_eq!(planned.code, 1, "{planned:?}");
    let planned: Value = serde_json::from_str(&planned.stdout).unwrap();
    let set = &planned["writes"].as_array().unwrap().last().unwrap()["object"];
    let nodes = json!({"cloud.google.com/gke-nodepool": "default-pool"});
    assert_eq!((&planned["namespace"], &set["spec"]["template"]["spec"]["nodeSelector"]), (&NAMESPACE.into(), &nodes));
    kubectl(&world, "apply -f examples/gke/node-groups.yaml", "").await.ok();
    converge(&world, Platform::Kubernetes, &["default-pool"]).await;
    assert_eq!(world.template("default-pool", "/spec/nodeSelector").await, nodes);
    assert_eq!(refusals(&world).await, refused_before);
    assert!(!world.exists(kinds::CLUSTER_ROLE, "coppice-scheduler").await);
    drop(operator);

    let table = kubectl(&world, "get numaresop", "").await.ok();
    let words: Vec<_> = table.split_whitespace().take(9).collect();
    assert_eq!(words, ["NAME", "AVAILABLE", "PROGRESSING", "DEGRADED", "AGE", ROOT, "True", "False", "False"]);
    for (kind, name, spec) in [
        (kinds::OPERATOR, ROOT, json!({"nodeGroups": [with_period(plain("a"), "10 seconds")]})),
        (SCHEDULER, "numaresourcesscheduler", json!({"imageSpec": "image", "cacheResyncPeriod": "10 seconds"})),
    ] {
        let object =
            json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": name}, "spec": spec});
        let refusal = kubectl(&world, "apply -f -", &object.to_string()).await.stderr;
        assert!(refusal.contains(r#"Period: Invalid value: "10 seconds""#), "{refusal}");
    }

    for (kind, spec) in [(kinds::OPERATOR, json!({})), (SCHEDULER, json!({"imageSpec": "image"}))] {
        let mut object = json!({"apiVersion": kind.api_version, "kind": kind.name, "spec": spec});
        // As from a backup.
        (object["metadata"], object["status"]) = (json!({"name": "second"}), json!({"observedGeneration": 1}));
        for command in ["create -f -", "apply --server-side -f -"] {
            let refusal = kubectl(&world, command, &object.to_string()).await.stderr;
            assert!(refusal.contains("a cluster has only one"), "{command}: {refusal}");
        }
    }

    kubectl(&world, "label namespace default pod-security.kubernetes.io/enforce=restricted", "").await.ok();
    let spec = world.field(DEPLOYMENT, "coppice", "/spec/template/spec").await;
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "restricted"}, "spec": spec});
    world.cluster.apply(&pod).await.unwrap();

    let monitoring = ["ServiceMonitor", "PrometheusRule"].map(|kind| {
        let (group, plural) = ("monitoring.coreos.com", format!("{}s", kind.to_lowercase()));
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let versions = [json!({"name": "v1", "served": true, "storage": true, "schema": schema})];
        let names = json!({"kind": kind, "plural": plural});
        let spec = json!({"group": group, "scope": "Namespaced", "names": names, "versions": versions});
        serde_json::from_value(json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": spec})).unwrap()
    });
    world.cluster.install_crds(monitoring).await.unwrap();
    for example in ["kind", "eks", "openshift"] {
        apply(&world, &format!("examples/{example}")).await;
        kubectl(&world, &format!("apply -f examples/{example}/node-groups.yaml"), "").await.ok();
    }
    for component in std::fs::read_dir(deploy().join("components")).unwrap() {
        let component = format!("deploy/components/{}", component.unwrap().file_name().display());
        // This one is a part of the bases.
        if !component.ends_with("openshift-apis") {
            let folder = overlay(json!({"resources": ["deploy/openshift"], "components": [component]}));
            kubectl(&world, &format!("apply --dry-run=server -k {}", folder.path().display()), "").await.ok();
        }
    }
    // An overlay's namespace reaches every binding.
    for binding in ["coppice", "coppice-scheduler", "coppice-openshift", "coppice-machines"] {
        let namespace = world.field(kinds::CLUSTER_ROLE_BINDING, binding, "/subjects/0/namespace").await;
        assert_eq!(namespace, "openshift-numaresources", "{binding}");
    }
    let subject = "/spec/rules/0/subjects/0/serviceAccount/namespace";
    assert_eq!(world.field(FLOW_SCHEMA, "coppice-leader-election", subject).await, "openshift-numaresources");
    let annotations = world.field(NAMESPACES, "openshift-numaresources", "/metadata/annotations").await;
    assert_eq!(annotations["workload.openshift.io/allowed"], "management");
}
