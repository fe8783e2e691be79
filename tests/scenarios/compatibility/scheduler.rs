//! The NUMAResourcesScheduler: its objects, its validation and its status.

use coppice_sandbox::scenario;
use serde_json::{Value, json};

use super::moves::*;
use crate::{
    kinds::{CLUSTER_ROLE, CLUSTER_ROLE_BINDING, Kind, NETWORK_POLICY, NODE, ROLE, ROLE_BINDING, SERVICE_ACCOUNT},
    world::{NAMESPACE, World},
};

const ARGUMENTS: &str = "/profiles/0/pluginConfig/0/args";

async fn informer_condition(world: &World) -> (Value, Value) {
    let condition = world.field(SCHEDULER, SCHEDULER_ROOT, "/status/conditions/4").await;
    (condition["type"].clone(), condition["status"].clone())
}

#[scenario(memory, real)]
async fn it_is_available_only_while_its_present_pods_are(mut world: World) {
    available_scheduler(&mut world, 3, json!({})).await;
    let status = world.field(SCHEDULER, SCHEDULER_ROOT, "/status").await;
    assert_eq!(status["deployment"], json!({"namespace": NAMESPACE, "name": SECONDARY}));
    assert_eq!(
        (&status["schedulerName"], &status["cacheResyncPeriod"]),
        (&json!("topo-aware-scheduler"), &json!("5s"))
    );

    world.stop().await;
    world.start();
    world.until(async || world.proxy.requests().iter().any(|request| request.resource == "nodes"), true).await;
    world.quiet().await;
    assert!(world.proxy.writes().is_empty(), "{:?}", world.proxy.writes());

    // The Deployment stays Available all through a rollout, on the strength of its old pods.
    set_scheduler(&world, json!({"logLevel": "Debug"})).await;
    until_scheduler(&world, SCHEDULER_UPDATING).await;
    for (pods, updated) in [(4, 1), (4, 3)] {
        report_scheduler(&world, pods, updated, &[("Available", "True")]).await;
        world.quiet().await;
        assert_eq!(scheduler_verdict(&world).await, SCHEDULER_UPDATING);
    }
    report_scheduler(&world, 4, 1, &[("Available", "True"), ("Progressing", "False")]).await;
    until_scheduler(&world, "Degraded/InternalError: numaresources/secondary-scheduler is stuck: timed out").await;
    converge_scheduler(&world).await;

    report_scheduler(&world, 3, 3, &[("Available", "False")]).await;
    until_scheduler(&world, SCHEDULER_UPDATING).await;
}

#[scenario(memory, real)]
async fn each_field_takes_effect_and_clearing_it_restores_the_default(mut world: World) {
    available_scheduler(&mut world, 3, json!({})).await;
    let (template, file) = (scheduler_template(&world, "").await, scheduler_setting(&world, "").await);

    let spec = json!({
        "imageSpec": TRUSTED_IMAGE,
        "schedulerName": "numa",
        "logLevel": "TraceAll",
        "cacheResyncPeriod": "59.6s",
        "cacheResyncDebug": "Disabled",
        "cacheResyncDetection": "Aggressive",
        "schedulerInformer": "Dedicated",
        "preemptionMode": "Enabled",
        "scoringStrategy": {"type": "MostAllocated", "resources": [{"name": "cpu", "weight": 2}, {"name": "memory"}]},
    });
    let annotations = json!({"config.numa-operator.openshift.io/scheduler-qos-request": "guaranteed"});
    world.put(SCHEDULER, SCHEDULER_ROOT, json!({"metadata": {"annotations": annotations}, "spec": spec})).await;
    converge_scheduler(&world).await;
    let arguments = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "NodeResourceTopologyMatchArgs",
        "cache": {"foreignPodsDetect": "All", "informerMode": "Dedicated", "resyncMethod": "Autodetect"},
        "cacheResyncPeriodSeconds": 60,
        "preemptionMode": "Enabled",
        "scoringStrategy": {
            "type": "MostAllocated",
            "resources": [{"name": "cpu", "weight": 2}, {"name": "memory", "weight": 0}],
        },
    });
    assert_eq!(scheduler_setting(&world, ARGUMENTS).await, arguments);
    assert_eq!(scheduler_setting(&world, "/profiles/0/schedulerName").await, "numa");
    let container = scheduler_template(&world, "/spec/containers/0").await;
    let amounts = json!({"cpu": "600m", "memory": "1200Mi"});
    assert_eq!(container["resources"], json!({"requests": amounts, "limits": amounts}));
    assert_eq!((&container["args"][1], &container["env"]), (&json!("-v=8"), &Value::Null));
    assert_ne!(scheduler_template(&world, "/metadata").await, template["metadata"]);
    let status = world.field(SCHEDULER, SCHEDULER_ROOT, "/status").await;
    assert_eq!((&status["schedulerName"], &status["cacheResyncPeriod"]), (&json!("numa"), &json!("1m0s")));
    assert_eq!(informer_condition(&world).await.1, "True");

    set_scheduler(&world, json!({})).await;
    converge_scheduler(&world).await;
    assert_eq!((scheduler_template(&world, "").await, scheduler_setting(&world, "").await), (template, file));
}

#[scenario(memory, real)]
async fn a_refused_spec_leaves_the_running_scheduler_alone(mut world: World) {
    let [ours, unknown] = ["a", "b"].map(|digit| format!("sha256:{}", digit.repeat(64)));
    world.settings.scheduler_digests = vec!["sha256:short".into(), ours.clone()];
    available_scheduler(&mut world, 1, json!({"imageSpec": format!("s@{ours}")})).await;

    let (image, other) = ("Degraded/InvalidSchedulerImage: image", "Degraded/InternalError:");
    let untrusted = format!("s@{unknown}");
    for (spec, start) in [
        (json!({"imageSpec": "s:1"}), format!(r#"{image} "s:1" must be referenced by digest, not by tag"#)),
        (json!({"imageSpec": ""}), format!("{image}Spec: it is empty")),
        (json!({"imageSpec": "s@sha256:short"}), format!(r#"{image} "s@sha256:short" has malformed digest"#)),
        (
            json!({"imageSpec": untrusted}),
            format!("{image} {untrusted:?} digest {unknown:?} is not in the trusted list"),
        ),
        (json!({"cacheResyncPeriod": "5"}), format!(r#"{other} cacheResyncPeriod: "5" is not a duration"#)),
        (json!({"cacheResyncPeriod": "-5s"}), format!(r#"{other} cacheResyncPeriod: "-5s" is negative"#)),
        (json!({"cacheResyncPeriod": "100ms"}), format!(r#"{other} cacheResyncPeriod: "100ms" rounds to no time"#)),
        (json!({"replicas": -1}), format!("{other} failed to compute scheduler replicas: replicas: -1 is negative")),
    ] {
        set_scheduler(&world, spec).await;
        world
            .until(async || scheduler_verdict(&world).await.chars().take(start.len()).collect::<String>(), &*start)
            .await;
    }
    assert!(world.proxy.writes().iter().all(|request| request.resource == SCHEDULER.plural));
    assert_eq!(world.field(SCHEDULER, SCHEDULER_ROOT, "/status/deployment/name").await, SECONDARY);
}

#[scenario(memory, real)]
async fn edits_to_its_objects_are_undone_and_additions_survive(mut world: World) {
    available_scheduler(&mut world, 3, json!({})).await;
    let (cluster_role, role) = ("topology-aware-scheduler", "topology-aware-scheduler-leader-elect");
    let stranger = json!({"subjects": [{"kind": "ServiceAccount", "name": "other", "namespace": "default"}]});
    for (kind, name, field, edit) in [
        (CONFIG_MAP, SCHEDULER_CONFIG, "/data", json!({"data": {"config.yaml": "", "more": "x"}})),
        (CLUSTER_ROLE, cluster_role, "/rules", json!({"rules": []})),
        (CLUSTER_ROLE_BINDING, cluster_role, "/subjects", stranger.clone()),
        (ROLE, role, "/rules", json!({"rules": []})),
        (ROLE_BINDING, role, "/subjects", stranger),
        (NETWORK_POLICY, "scheduler-default-deny-all", "/spec", json!({"spec": {"egress": [{}]}})),
        (DEPLOYMENT, SECONDARY, "/spec", json!({"spec": {"replicas": 2, "template": {"spec": {"tolerations": null}}}})),
    ] {
        let before = world.field(kind, name, field).await;
        assert_ne!(world.patch(kind, name, edit).await.pointer(field), Some(&before));
        world.until(async || world.field(kind, name, field).await, before).await;
    }
    for (kind, name) in [(SERVICE_ACCOUNT, SECONDARY), (NETWORK_POLICY, "scheduler-egress-to-api-server")] {
        world.delete(kind, name).await;
        world.until(async || world.field(kind, name, "/metadata/ownerReferences/0/name").await, SCHEDULER_ROOT).await;
    }

    world.quiet().await;
    world.proxy.clear();
    let restart = json!({"annotations": {"kubectl.kubernetes.io/restartedAt": "2026-01-01T00:00:00Z"}});
    world.patch(DEPLOYMENT, SECONDARY, json!({"spec": {"template": {"metadata": restart}}})).await;
    world.patch(SERVICE_ACCOUNT, SECONDARY, json!({"imagePullSecrets": [{"name": "registry"}]})).await;
    world.quiet().await;
    assert!(world.proxy.writes().iter().all(|request| request.resource == SCHEDULER.plural));
}

#[scenario(memory, real)]
async fn a_paused_or_misnamed_resource_changes_nothing(mut world: World) {
    const ALPHA: Kind = Kind { api_version: "nodetopology.openshift.io/v1alpha1", ..SCHEDULER };
    add_nodes(&world, "cp", 1, json!({CONTROL_PLANE: ""})).await;
    let pause =
        |value: Value| json!({"annotations": {"config.numa-operator.openshift.io/pause-reconciliation": value}});
    let spec = json!({"imageSpec": TRUSTED_IMAGE});
    world.put(SCHEDULER, SCHEDULER_ROOT, json!({"metadata": pause("enabled".into()), "spec": spec})).await;
    world.put(ALPHA, "second", json!({"spec": spec})).await;
    world.start();

    // What is sent, since a real server refuses even the status of an object with another name.
    let sent = async || {
        let body = world.proxy.writes().first().and_then(|write| write.body.clone()).unwrap_or_default();
        body["status"]["conditions"][3]["reason"].clone()
    };
    world.until(sent, "IncorrectNUMAResourcesSchedulerResourceName").await;
    world.delete(SCHEDULER, "second").await;
    world.quiet().await;
    assert!(world.proxy.writes().iter().all(|request| request.name.as_deref() == Some("second")));

    world.patch(SCHEDULER, SCHEDULER_ROOT, json!({"metadata": pause(Value::Null)})).await;
    converge_scheduler(&world).await;
}

#[scenario(memory, real)]
async fn turned_off_it_sends_no_request(mut world: World) {
    world.settings.scheduler = false;
    add_nodes(&world, "cp", 1, json!({CONTROL_PLANE: ""})).await;
    set_scheduler(&world, json!({})).await;
    world.set_groups([]).await;
    world.start();
    world.until_verdict("Available").await;
    world.quiet().await;
    for request in world.proxy.requests() {
        assert!(![SCHEDULER.plural, "deployments"].contains(&request.resource.as_str()), "{request:?}");
    }
}

#[scenario(memory, real)]
async fn the_default_informer_follows_an_upgrade(mut world: World) {
    world.settings.version = None;
    add_nodes(&world, "cp", 1, json!({CONTROL_PLANE: ""})).await;
    set_scheduler(&world, json!({})).await;
    // An early release of the Go operator left conditions without the informer's.
    let old = json!({
        "type": "Available", "status": "True", "reason": "Available", "message": "",
        "lastTransitionTime": "2025-01-01T00:00:00Z",
    });
    world.patch_status(SCHEDULER, SCHEDULER_ROOT, json!({"conditions": [old]})).await;
    world.start();
    let condition = |status: &str| (json!("DedicatedInformerActive"), json!(status));
    world.until(async || informer_condition(&world).await, condition("Unknown")).await;
    assert!(scheduler_verdict(&world).await.contains("ClusterOperator openshift-apiserver"));

    for (version, informer, dedicated) in [
        ("4.16.48", "Dedicated", "True"),
        ("4.16.49", "Shared", "False"),
        ("4.19.7", "Dedicated", "True"),
        ("4.20.0-rc.1", "Shared", "False"),
    ] {
        set_version(&world, version).await;
        world.until(async || informer_condition(&world).await, condition(dedicated)).await;
        assert_eq!(scheduler_setting(&world, &format!("{ARGUMENTS}/cache/informerMode")).await, informer);
    }
}

#[scenario(memory, real)]
async fn on_kubernetes_the_default_informer_follows_the_oldest_kubelet(mut world: World) {
    world.settings.platform = coppice_operator::Platform::Kubernetes;
    set_scheduler(&world, json!({})).await;
    world.start();
    for (node, version, informer) in
        [("a", "v1.34.3", "Shared"), ("b", "v1.33.9", "Dedicated"), ("b", "v1.35.0-eks-1", "Shared")]
    {
        if !world.exists(NODE, node).await {
            world.put(NODE, node, json!({})).await;
        }
        world.patch_status(NODE, node, json!({"nodeInfo": {"kubeletVersion": version}})).await;
        let is_dedicated = if informer == "Dedicated" { "True" } else { "False" };
        world.until(async || informer_condition(&world).await.1, is_dedicated).await;
        assert_eq!(scheduler_setting(&world, &format!("{ARGUMENTS}/cache/informerMode")).await, informer);
    }
}

#[scenario(memory, real)]
async fn the_former_binding_goes_only_if_it_is_the_schedulers(mut world: World) {
    let binding = |namespace: &str| {
        json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "former"},
            "subjects": [{"kind": "ServiceAccount", "name": SECONDARY, "namespace": namespace}],
        })
    };
    world.put(CLUSTER_ROLE_BINDING, SECONDARY, binding("elsewhere")).await;
    available_scheduler(&mut world, 1, json!({})).await;
    assert!(world.exists(CLUSTER_ROLE_BINDING, SECONDARY).await);

    world.put(CLUSTER_ROLE_BINDING, SECONDARY, binding(NAMESPACE)).await;
    world.until(async || world.exists(CLUSTER_ROLE_BINDING, SECONDARY).await, false).await;
}
