//! HyperShift, plain Kubernetes, and the cluster's TLS profile.

use coppice_operator::Platform;
use coppice_sandbox::scenario;
use k8s_openapi::api::{core::v1::ConfigMap, discovery::v1::EndpointSlice};
use kube::{Api, api::DeleteParams};
use serde_json::{Value, json};

use super::moves::*;
use crate::{
    kinds::{CLUSTER_ROLE, DAEMON_SET, NETWORK_POLICY, OPERATOR, SCC, SERVICE},
    stage::{NODES, custom, exporter, plain},
    world::{NAMESPACE, ROOT, World},
};

const MIRRORS: &str = "openshift-config-managed";
const MACHINE_APIS: [&str; 4] = ["containerruntimeconfigs", "machineconfigpools", "machineconfigs", "kubeletconfigs"];
const OPENSHIFT_APIS: [&str; 5] =
    ["securitycontextconstraints", "apiservers", "clusteroperators", "clusterversions", "infrastructures"];

fn assert_no_request_for(world: &World, resources: &[&str]) {
    for request in world.proxy.requests() {
        assert!(!resources.contains(&request.resource.as_str()), "{request:?}");
    }
}

#[scenario(memory, real)]
async fn hypershift_runs_without_the_machine_apis(mut world: World) {
    world.settings.platform = Platform::HyperShift;
    add_nodes(&world, "worker", 3, json!({"node-role.kubernetes.io/worker": ""})).await;
    set_scheduler(&world, json!({})).await;
    world.set_groups([plain("a"), custom("b")]).await;
    world.start();
    for pool in ["a", "b"] {
        world.report_pods(pool, NODES, NODES).await;
        assert_eq!(world.template(pool, "/spec/nodeSelector").await, json!({"hypershift.openshift.io/nodePool": pool}));
        // Nothing could install the custom policy here.
        let context = world.template(pool, "/spec/containers/0/securityContext").await;
        assert_eq!(context["seLinuxOptions"]["type"], "container_device_plugin_t");
    }
    world.until_verdict("Available").await;
    converge_scheduler(&world).await;
    assert_eq!(world.field(DEPLOYMENT, SECONDARY, "/spec/replicas").await, 3);
    assert!(world.exists(SCC, "resource-topology-exporter-v2").await);

    world.set_groups([plain("a"), json!({"machineConfigPoolSelector": {}})]).await;
    let refused = async || world.verdict().await.contains("node group 1 specifies MachineConfigPoolSelector");
    world.until(refused, true).await;
    world.set_groups([plain("a")]).await;
    world.until(async || world.exists(DAEMON_SET, &exporter("b")).await, false).await;

    assert_no_request_for(&world, &MACHINE_APIS);
    for request in world.proxy.requests() {
        let is_local = request.namespace.as_deref().is_none_or(|namespace| namespace == NAMESPACE);
        let may_read = ["configmaps", "endpointslices"].contains(&request.resource.as_str());
        assert!(is_local || (may_read && !request.is_write()), "{request:?}");
    }
}

async fn mirror(world: &World, name: &str, pool: Option<&str>, manifest: &str) {
    let mut labels = json!({"hypershift.openshift.io/kubeletconfig-config": "true"});
    if let Some(pool) = pool {
        labels["hypershift.openshift.io/nodePool"] = pool.into();
    }
    let metadata = json!({"name": name, "namespace": MIRRORS, "labels": labels});
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"config": manifest}});
    world.cluster.apply(&object).await.unwrap();
}

#[scenario(memory, real)]
async fn hypershift_takes_kubelet_settings_from_their_mirrors(mut world: World) {
    world.settings.platform = Platform::HyperShift;
    world.cluster.create_namespace(MIRRORS).await.unwrap();
    let manifest =
        |policy| format!("kind: KubeletConfig\nspec:\n  kubeletConfig:\n    topologyManagerPolicy: {policy}\n");
    mirror(&world, "a", Some("a"), &manifest("restricted")).await;
    mirror(&world, "no-payload", Some("b"), "kind: KubeletConfig\nspec: {}\n").await;
    mirror(&world, "empty", Some("b"), "").await;
    mirror(&world, "no-pool", None, &manifest("none")).await;
    mirror(&world, "no-group", Some("c"), &manifest("none")).await;
    world.set_groups([plain("a"), plain("b")]).await;
    world.start();
    until_file(&world, "a", Some(&file_with("restricted"))).await;
    until_file(&world, "b", None).await;

    world.patch(OPERATOR, ROOT, json!({"spec": {"podExcludes": [{"namespace": "ci", "name": "x"}]}})).await;
    let excludes = "podExclude:\n- namePattern: x\n  namespacePattern: ci\n";
    until_file(&world, "a", Some(&(file_with("restricted") + excludes))).await;
    until_file(&world, "b", Some(&format!("kubelet: {{}}\n{excludes}"))).await;
    assert!(!world.exists(CONFIG_MAP, &exporter("c")).await);

    for broken in ["spec: [", "just words"] {
        mirror(&world, "a", Some("a"), broken).await;
        world.until_reason("a", "ConfigMapFailed").await;
        assert!(world.step("a").unwrap().message().starts_with("ConfigMap openshift-config-managed/a: data.config: "));
        assert!(world.exists(CONFIG_MAP, &exporter("a")).await);
        mirror(&world, "a", Some("a"), &manifest("none")).await;
        until_file(&world, "a", Some(&(file_with("none") + excludes))).await;
        world.until_reason("a", "DaemonSetIsUpdating").await;
    }

    world.stop().await;
    Api::<ConfigMap>::namespaced(world.admin.clone(), MIRRORS).delete("a", &DeleteParams::default()).await.unwrap();
    world.start();
    until_file(&world, "a", Some(&format!("kubelet: {{}}\n{excludes}"))).await;
}

#[scenario(memory, real)]
async fn kubernetes_runs_without_any_openshift_api(mut world: World) {
    (world.settings.platform, world.settings.version) = (Platform::Kubernetes, None);
    world.settings.pool_label = "example.test/pool".into();
    add_nodes(&world, "managed", 3, json!({})).await;
    set_scheduler(&world, json!({})).await;
    world.set_groups([custom("a")]).await;
    world.start();
    world.report_pods("a", NODES, NODES).await;
    world.until_verdict("Available").await;

    let template = world.template("a", "").await;
    let (pod, container) = (&template["spec"], &template["spec"]["containers"][0]);
    assert_eq!(pod["nodeSelector"], json!({"example.test/pool": "a"}));
    let named = |list: &Value| list.as_array().unwrap().iter().find(|it| it["name"] == "host-var-lib-kubelet").cloned();
    assert_eq!(named(&pod["volumes"]).unwrap()["hostPath"]["path"], "/var/lib/kubelet");
    let mount = named(&container["volumeMounts"]).unwrap();
    let argument = format!("--kubelet-config-file={}/config.yaml", mount["mountPath"].as_str().unwrap());
    assert!(mount["readOnly"] == true && container["args"].as_array().unwrap().contains(&argument.into()));
    let mut service = world.get(SERVICE, "numaresources-rte-metrics-service").await;
    // It names the resource's API group.
    service["metadata"]["annotations"]["coppice.dev/root"].take();
    let everything =
        format!("{template}{}{}", service["metadata"]["annotations"], scheduler_template(&world, "").await);
    for absent in ["openshift", "seLinux", "secret", "--metrics-tls"] {
        assert!(!everything.contains(absent), "{absent} in {everything}");
    }
    assert_eq!(world.field(NETWORK_POLICY, "rte-egress-to-api-server", "/spec/egress/0/ports/0/port").await, 443);

    world.patch(OPERATOR, ROOT, json!({"spec": {"podExcludes": [{"namespace": "ci", "name": "x"}]}})).await;
    until_file(&world, "a", Some("kubelet: {}\npodExclude:\n- namePattern: x\n  namespacePattern: ci\n")).await;

    // Every node counts until a control plane shows.
    converge_scheduler(&world).await;
    assert_eq!(world.field(DEPLOYMENT, SECONDARY, "/spec/replicas").await, 3);
    assert_eq!(scheduler_template(&world, "/spec/securityContext/runAsUser").await, 65532);
    add_nodes(&world, "cp", 1, json!({CONTROL_PLANE: ""})).await;
    world.until(async || world.field(DEPLOYMENT, SECONDARY, "/spec/replicas").await, 1).await;
    assert_no_request_for(&world, &[&MACHINE_APIS[..], &OPENSHIFT_APIS].concat());
}

#[scenario(memory, real)]
async fn kubernetes_mounts_the_kubelet_config_from_where_it_is(mut world: World) {
    world.settings.platform = Platform::Kubernetes;
    world.settings.kubelet_config_file = "/etc/kubernetes/kubelet/config.json".into();
    world.set_groups([plain("a")]).await;
    world.start();
    let source = json!({"path": "/etc/kubernetes/kubelet/config.json", "type": "File"});
    world.until(async || world.template("a", "/spec/volumes/3/hostPath").await, source).await;
    let container = world.template("a", "/spec/containers/0").await;
    let argument = format!("--kubelet-config-file={}", container["volumeMounts"][3]["mountPath"].as_str().unwrap());
    assert!(container["args"].as_array().unwrap().contains(&argument.into()));
}

#[scenario(memory, real)]
async fn a_new_tls_profile_reaches_all_pods_without_a_restart(mut world: World) {
    let set_profile = async |world: &World, profile: Value| {
        world.put(API_SERVER, "cluster", json!({"spec": {"tlsSecurityProfile": profile}})).await;
    };
    world.settings.version = Some("4.22".parse().unwrap());
    set_profile(&world, json!({"type": "Modern", "modern": {}})).await;
    add_nodes(&world, "cp", 1, json!({CONTROL_PLANE: ""})).await;
    set_scheduler(&world, json!({})).await;
    world.available_with(&["a"], [plain("a")]).await;
    let arguments = async |world: &World| {
        let lists = [world.template("a", "/spec").await, scheduler_template(world, "/spec").await];
        let all = lists.iter().flat_map(|pod| pod["containers"][0]["args"].as_array()).flatten();
        all.filter_map(Value::as_str).filter(|argument| argument.contains("-tls-")).collect::<Vec<_>>().join(" ")
    };
    let modern = "--metrics-tls-min-version=VersionTLS13 --tls-min-version=VersionTLS13 --tls-cipher-suites=";
    world.until(async || arguments(&world).await, modern).await;

    let ciphers = ["ECDHE-RSA-AES128-GCM-SHA256", "DHE-RSA-AES128-GCM-SHA256", "AES128-SHA"];
    set_profile(&world, json!({"type": "Custom", "custom": {"minTLSVersion": "VersionTLS11", "ciphers": ciphers}}))
        .await;
    let suites = "tls-cipher-suites=TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,TLS_RSA_WITH_AES_128_CBC_SHA";
    let custom =
        format!("--metrics-tls-min-version=VersionTLS11 --metrics-{suites} --tls-min-version=VersionTLS11 --{suites}");
    world.until(async || arguments(&world).await, &*custom).await;

    // Neither a broken profile nor a deleted one falls back to the default.
    set_profile(&world, json!({"type": "Custom"})).await;
    let broken =
        "Degraded/InternalError: APIServer cluster: spec.tlsSecurityProfile.custom: not set, though the type is Custom";
    world.until_verdict(broken).await;
    until_scheduler(&world, broken).await;
    world.delete(API_SERVER, "cluster").await;
    world.converge(&["a"]).await;
    converge_scheduler(&world).await;
    assert_eq!(arguments(&world).await, custom);

    // The profile is in the pods' arguments and not in the process, so a restart keeps it too.
    world.stop().await;
    world.proxy.clear();
    world.start();
    world.until_reason("a", "Done").await;
    world.quiet().await;
    assert!(world.writes(DAEMON_SET).is_empty() && world.writes(DEPLOYMENT).is_empty());
}

#[scenario(memory, real)]
async fn kubernetes_takes_any_label_value_as_a_pool_name(mut world: World) {
    world.settings.platform = Platform::Kubernetes;
    let pools = ["GPU_nodes", "gpu-nodes", "gpu_nodes", "a..b"];
    world.set_groups(pools.map(plain)).await;
    world.patch(OPERATOR, ROOT, json!({"spec": {"podExcludes": [{"name": "x"}]}})).await;
    world.start();
    let selected = async || {
        let sets = world.list(DAEMON_SET).await;
        let pools = sets.iter().map(|set| set["spec"]["template"]["spec"]["nodeSelector"]["node-pool"].to_string());
        pools.collect::<std::collections::BTreeSet<_>>().len()
    };
    world.until(selected, pools.len()).await;
    assert_eq!(world.template("gpu-nodes", "/spec/nodeSelector/node-pool").await, "gpu-nodes");
    // The name is part of the pod template, so it must never change.
    assert_eq!(world.template("gpu-nodes-cc4426da", "/spec/nodeSelector/node-pool").await, "GPU_nodes");
    assert!(world.exists(CONFIG_MAP, &exporter("gpu-nodes-cc4426da")).await);

    world.set_groups([plain("GPU_nodes")]).await;
    world.until(selected, 1).await;
    world.set_groups([plain("GPU nodes")]).await;
    let refusal = r#"nodeGroups[0].poolName: "GPU nodes" is not a valid pool name"#;
    world.until(async || world.verdict().await.contains(refusal), true).await;
}

#[scenario(memory, real)]
async fn network_policies_follow_the_api_servers_port(mut world: World) {
    world.settings.platform = Platform::HyperShift;
    add_nodes(&world, "worker", 1, json!({"node-role.kubernetes.io/worker": ""})).await;
    set_scheduler(&world, json!({})).await;
    world.set_groups([]).await;
    world.start();
    let until_ports = async |world: &World, wanted: &[i32]| {
        let wanted: Value = wanted.iter().map(|port| json!({"port": port, "protocol": "TCP"})).collect();
        for policy in ["rte-egress-to-api-server", "scheduler-egress-to-api-server"] {
            world
                .until(async || world.field(NETWORK_POLICY, policy, "/spec/egress/0/ports").await, wanted.clone())
                .await;
        }
    };
    until_ports(&world, &[6443]).await;
    for (port, wanted) in [(6443, &[6443][..]), (443, &[6443, 443]), (7443, &[6443, 7443])] {
        let slice = json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"namespace": "default", "name": "kubernetes"},
            "addressType": "IPv4",
            "endpoints": [],
            "ports": [{"name": "https", "port": port}],
        });
        world.cluster.apply(&slice).await.unwrap();
        until_ports(&world, wanted).await;
    }

    // A port that can no longer be seen stays open.
    world.stop().await;
    let slices = Api::<EndpointSlice>::namespaced(world.admin.clone(), "default");
    slices.delete("kubernetes", &DeleteParams::default()).await.unwrap();
    world.proxy.clear();
    world.start();
    converge_scheduler(&world).await;
    world.quiet().await;
    assert_eq!(world.writes(NETWORK_POLICY), [""; 0]);
}

#[scenario(memory, real)]
async fn pull_secrets_reach_all_pods_and_leave_those_of_others(mut world: World) {
    add_nodes(&world, "cp", 1, json!({CONTROL_PLANE: ""})).await;
    set_scheduler(&world, json!({})).await;
    world.available_with(&["a"], [plain("a")]).await;
    let secrets = async |world: &World| {
        let field = "/spec/imagePullSecrets";
        [world.template("a", field).await, scheduler_template(world, field).await]
    };
    assert_eq!(secrets(&world).await, [Value::Null, Value::Null]);
    let theirs = json!({"spec": {"template": {"spec": {"imagePullSecrets": [{"name": "theirs"}]}}}});
    world.patch(DAEMON_SET, &exporter("a"), theirs.clone()).await;
    world.patch(DEPLOYMENT, SECONDARY, theirs).await;

    for (given, wanted) in
        [(&["x", "y", "x"][..], &["x", "y", "theirs"][..]), (&["y"], &["y", "theirs"]), (&[], &["theirs"])]
    {
        world.stop().await;
        world.settings.image_pull_secrets = given.iter().map(ToString::to_string).collect();
        world.start();
        let wanted: Value = wanted.iter().map(|name| json!({"name": name})).collect();
        world.until(async || secrets(&world).await, [wanted.clone(), wanted]).await;
    }
}

#[scenario(memory, real)]
async fn on_openshift_an_exporter_has_its_certificate_and_rights_and_says_that_it_polls(mut world: World) {
    let groups = [("a", "Events"), ("b", "PeriodicAndEvents"), ("c", "Periodic")].map(|(pool, mode)| {
        let config = json!({"podsFingerprinting": "Disabled", "infoRefreshMode": mode, "infoRefreshPeriod": "1m"});
        json!({"poolName": pool, "config": config})
    });
    world.available_with(&["a", "b", "c"], groups).await;
    assert_eq!(world.template("c", "/spec/volumes/3/secret/secretName").await, "rte-metrics-service-cert");
    assert_eq!(world.template("c", "/spec/containers/0/volumeMounts/3/mountPath").await, "/etc/secrets/rte/");
    assert!(world.field(CLUSTER_ROLE, "rte", "/rules/0/verbs").await.as_array().unwrap().contains(&"patch".into()));
    // The Go operator's CRD has no place for it.
    if let Some(trees) = world.status().await["trees"].as_array() {
        let polls = |mode, period| {
            format!(
                "infoRefreshMode is {mode}, but no event reaches an exporter on OpenShift, so it polls every {period}"
            )
        };
        let messages = Vec::from_iter(trees.iter().map(|tree| tree["message"].as_str().unwrap_or_default()));
        assert_eq!(messages, [&*polls("Events", "10s"), &polls("PeriodicAndEvents", "1m0s"), ""]);
    }
}
