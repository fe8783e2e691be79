//! What the status says, and when it is written.

use coppice_operator::Platform;
use coppice_sandbox::scenario;
use serde_json::{Value, json};

use crate::{
    kinds::{CRD, DAEMON_SET, DEPLOYMENT, NODE, OPERATOR, POOL, SCHEDULER},
    stage::{NODES, custom, exporter, plain, with_period},
    world::{NAMESPACE, ROOT, World},
};

const ROLLING: &str =
    "Progressing/DaemonSetIsUpdating: 1/1 updating; numaresources/numaresourcesoperator-a is updating";

fn without_times(list: &Value) -> Value {
    let strip = |entry: &Value| {
        let mut entry = entry.clone();
        assert!(entry.as_object_mut().unwrap().remove("lastTransitionTime").is_some());
        entry
    };
    list.as_array().into_iter().flatten().map(strip).collect()
}

#[scenario(memory, real)]
async fn the_status_lists_each_group_as_far_as_it_has_come(mut world: World) {
    world.add_pools(&["a", "b", "c"]).await;
    world.set_groups([custom("a"), with_period(plain("b"), "1m"), plain("c"), plain("d")]).await;
    world.start();
    world.until_reason("a", "MachineConfigPoolIsUpdating").await;
    world.render_pool("a").await;
    world.report_pool("a", 1).await;
    world.report_pods("b", NODES, NODES).await;
    world.report_pods("c", 2, NODES).await;
    let missing = r#"nodeGroups[3].poolName: failed to find MachineConfigPool for the node group "d""#;
    let message = format!("1/4 completed, 2/4 updating, 1/4 failed; {missing}");
    world.until_verdict(&format!("Degraded/ValidationErrorUnderNodeGroups: {message}")).await;

    let none = json!({"covered": 0, "total": 0});
    let trees = json!([
        {"name": "a", "state": "Updating", "reason": "MachineConfigPoolIsUpdating", "message": "a is updating (1/3 nodes)", "progress": {"done": 1, "total": 3}, "nodes": none},
        {"name": "b", "state": "Completed", "reason": "Available", "nodes": none},
        {"name": "c", "state": "Updating", "reason": "DaemonSetIsUpdating", "message": "numaresources/numaresourcesoperator-c is updating (2/3 pods)", "progress": {"done": 2, "total": 3}, "nodes": none},
        {"name": "d", "state": "Failed", "reason": "ValidationErrorUnderNodeGroups", "message": missing},
    ]);
    let schema = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties/trees";
    let stores_trees = !world.field(CRD, "numaresourcesoperators.nodetopology.openshift.io", schema).await.is_null();
    world
        .until(async || without_times(&world.status().await["trees"]), if stores_trees { trees } else { json!([]) })
        .await;

    let status = world.status().await;
    let off = |type_| json!({"type": type_, "status": "False", "reason": type_, "message": ""});
    let conditions = json!([
        off("Available"),
        off("Upgradeable"),
        off("Progressing"),
        {"type": "Degraded", "status": "True", "reason": "ValidationErrorUnderNodeGroups", "message": message, "observedGeneration": 1},
        {"type": "MachineConfigPoolPaused", "status": "False", "reason": "MachineConfigPoolPaused", "message": "", "observedGeneration": 1},
        {"type": "NodesCovered", "status": "Unknown", "reason": "NodesUnknown", "message": "the nodes of d cannot be told", "observedGeneration": 1},
        {"type": "Ready", "status": "False", "reason": "ValidationErrorUnderNodeGroups", "message": message, "observedGeneration": 1},
        {"type": "Stalled", "status": "True", "reason": "ValidationErrorUnderNodeGroups", "message": message, "observedGeneration": 1},
    ]);
    assert_eq!(without_times(&status["conditions"]), conditions);
    let set = |pool| json!({"namespace": NAMESPACE, "name": exporter(pool)});
    let config = |period| json!({"podsFingerprinting": "EnabledExclusiveResources", "infoRefreshMode": "Periodic", "infoRefreshPeriod": period, "infoRefreshPause": "Disabled"});
    assert_eq!(status["daemonsets"], json!([set("b")]));
    let pools = json!([{"name": "a"}, {"name": "b", "config": config("1m0s")}, {"name": "c", "config": config("10s")}]);
    assert_eq!(status["machineconfigpools"], pools);
    let group = |pool, period| json!({"selector": pool, "daemonsets": set(pool), "config": config(period)});
    assert_eq!(status["nodeGroups"], json!([group("b", "1m0s"), group("c", "10s")]));
    assert_eq!(status["relatedObjects"][0], json!({"group": "", "resource": "namespaces", "name": NAMESPACE}));
    assert_eq!(
        status["relatedObjects"][4],
        json!({"group": "apps", "resource": "daemonsets", "namespace": NAMESPACE, "name": exporter("b")})
    );
}

#[scenario(memory, real)]
async fn pods_that_fail_after_available_turn_it_off(mut world: World) {
    world.available_with(&["a"], [plain("a")]).await;
    world.report_pods("a", 1, NODES).await;
    world.until_verdict(ROLLING).await;
    assert_eq!(world.status().await["daemonsets"], Value::Null);
    world.report_pods("a", NODES, NODES).await;
    world.until_verdict("Available").await;
}

#[scenario(memory, real)]
async fn a_rollout_is_not_ready_until_its_counts_are_current(mut world: World) {
    let still_rolling = async |world: &World| {
        world.until_verdict(ROLLING).await;
        world.quiet().await;
        assert_eq!(world.verdict().await, ROLLING);
    };
    world.add_pools(&["a"]).await;
    world.set_groups([plain("a")]).await;
    world.start();
    // No status at all, then full counts about the last generation, then ready pods that are mostly the old ones.
    still_rolling(&world).await;
    world.converge(&["a"]).await;
    world.set_groups([with_period(plain("a"), "20s")]).await;
    still_rolling(&world).await;
    world.report_pods("a", NODES, 1).await;
    still_rolling(&world).await;
    world.report_pods("a", NODES, NODES).await;
    world.until_verdict("Available").await;
}

#[scenario(memory, real)]
async fn a_daemon_set_without_nodes_is_ready_and_left_alone(mut world: World) {
    world.available_with(&["a"], [plain("a")]).await;
    let none = json!({"desiredNumberScheduled": 0, "currentNumberScheduled": 0, "numberReady": 0, "updatedNumberScheduled": null});
    world.patch_status(DAEMON_SET, &exporter("a"), none).await;
    world.quiet().await;
    assert_eq!((world.verdict().await.as_str(), world.proxy.writes().len()), ("Available", 0));
}

#[scenario(memory, real)]
async fn the_status_follows_an_edit_that_changes_no_condition(mut world: World) {
    world.available_with(&["a"], [plain("a")]).await;
    let tolerations = json!([{"key": "sriov", "operator": "Exists"}]);
    for (config, expected) in [(json!({"tolerations": tolerations}), tolerations), (json!({}), Value::Null)] {
        world.set_groups([json!({"poolName": "a", "config": config})]).await;
        world.converge(&["a"]).await;
        assert_eq!(world.template("a", "/spec/tolerations").await, expected);
        let status = world.status().await;
        assert_eq!(status["nodeGroups"][0]["config"]["tolerations"], expected);
        assert_eq!(status["machineconfigpools"][0]["config"]["tolerations"], expected);
    }
}

#[scenario(memory, real)]
async fn touching_pools_does_not_touch_the_status(mut world: World) {
    let pools = ["a", "b", "c", "d", "e"];
    world.available_with(&pools, pools.map(plain)).await;
    for pool in ["e", "a", "c"] {
        world.patch(POOL, pool, json!({"spec": {"paused": true}})).await;
    }
    world
        .until(
            async || world.condition("MachineConfigPoolPaused").await["message"].clone(),
            "detected paused MCPs: a, c, e",
        )
        .await;
    world.quiet().await;
    world.proxy.clear();
    for (touch, pool) in pools.iter().cycle().take(50).enumerate() {
        world.patch(POOL, pool, json!({"metadata": {"labels": {"touched": touch.to_string()}}})).await;
    }
    world.quiet().await;
    assert_eq!(world.proxy.requests().len(), 0);
}

#[scenario(memory, real)]
async fn an_overwritten_status_is_put_right(mut world: World) {
    world.available_with(&["a"], [plain("a")]).await;
    world.patch_status(OPERATOR, ROOT, json!({"conditions": null, "daemonsets": [{"name": "other"}]})).await;
    world.until_verdict("Available").await;
    assert_eq!(world.status().await["daemonsets"][0]["name"], exporter("a"));
}

#[scenario(memory)]
async fn a_status_that_does_not_decode_is_named_and_kept(mut world: World) {
    world.available_with(&["a"], [plain("a")]).await;
    let nameless = json!([{"conditions": []}]);
    world.patch_status(OPERATOR, ROOT, json!({"machineconfigpools": nameless})).await;
    world.until(async || world.condition("Degraded").await["reason"].take(), "StatusUndecodable").await;
    let message = world.condition("Degraded").await["message"].take();
    assert!(message.as_str().unwrap().contains("status.machineconfigpools[0]: missing field `name`"), "{message}");
    assert_eq!(world.status().await["machineconfigpools"], nameless);
    world.patch_status(OPERATOR, ROOT, json!({"machineconfigpools": null})).await;
    world.until_verdict("Available").await;
    assert_eq!(world.child_writes(), [""; 0]);
}

#[scenario(memory, real)]
async fn pool_conditions_are_forwarded_on_request(mut world: World) {
    world.settings.forward_pool_conditions = true;
    world.available_with(&["a"], [plain("a")]).await;
    world.report_pool("a", 1).await;
    let own = world.field(POOL, "a", "/status/conditions").await;
    world.until(async || world.status().await["machineconfigpools"][0]["conditions"].clone(), own).await;
}

#[scenario(memory, real)]
async fn a_status_too_large_to_store_keeps_its_conditions(mut world: World) {
    // The status repeats each group's tolerations, so a few heavy groups weigh as much as thousands of plain ones.
    world.settings.platform = Platform::HyperShift;
    let toleration =
        |number| json!({"key": format!("{}.test/k{number}", ["label"; 40].join(".")), "operator": "Exists"});
    let heavy =
        |pool| json!({"poolName": pool, "config": {"tolerations": (0..500).map(toleration).collect::<Value>()}});
    let pools = ["a", "b", "c", "d", "e"];
    world.set_groups(pools.map(heavy)).await;
    world.start();
    for pool in pools {
        world.report_pods(pool, NODES, NODES).await;
    }
    world.until_verdict("Available").await;
    assert_eq!(
        world.condition("StatusTruncated").await["message"],
        "the lists of 5 node groups are too large to store"
    );
    assert_eq!(world.status().await["nodeGroups"], Value::Null);

    world.set_groups([heavy("a")]).await;
    world.until(async || world.status().await["nodeGroups"][0]["selector"].clone(), "a").await;
    assert_eq!(world.condition("StatusTruncated").await, Value::Null);
}

#[scenario(memory, real)]
async fn both_resources_say_what_kstatus_reads(mut world: World) {
    let crd = world.get(CRD, "numaresourcesoperators.nodetopology.openshift.io").await;
    let has_generation = crd.to_string().contains("exporterImage");
    let until = async |world: &World, kind, name: &str, wanted: &str| {
        let read = async || {
            let root = world.get(kind, name).await;
            let conditions = root["status"]["conditions"].as_array().into_iter().flatten();
            let read =
                conditions.filter(|it| ["Ready", "Reconciling", "Stalled"].iter().any(|type_| it["type"] == *type_));
            let is_current = !has_generation || root["status"]["observedGeneration"] == root["metadata"]["generation"];
            let words = read.filter(|_| is_current).map(|it| format!("{}={}", it["type"], it["status"]));
            words.collect::<Vec<_>>().join(" ").replace('"', "")
        };
        world.until(read, wanted).await;
    };
    const OWN: &str = "numaresourcesscheduler";
    world.add_pools(&["a"]).await;
    world.set_groups([plain("a")]).await;
    world.put(NODE, "n", json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}})).await;
    world.put(SCHEDULER, OWN, json!({"spec": {"imageSpec": "example.test/scheduler:1"}})).await;
    // The in-memory API fills in no defaults.
    if has_generation && world.cluster.kubeconfig().is_some() {
        assert_eq!(world.status().await, json!({"observedGeneration": -1}));
    }
    world.settings.validate_scheduler_image = false;
    world.start();
    let both = [(OPERATOR, ROOT), (SCHEDULER, OWN)];
    for (kind, name) in both {
        until(&world, kind, name, "Ready=False Reconciling=True").await;
    }
    world.converge(&["a"]).await;
    let rolled = json!({"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "conditions": [{"type": "Available", "status": "True"}]});
    world.patch_status(DEPLOYMENT, "secondary-scheduler", rolled).await;
    for (kind, name) in both {
        until(&world, kind, name, "Ready=True").await;
        world.patch(kind, name, json!({"spec": {"imageSpec": " "}})).await;
        until(&world, kind, name, "Ready=False Stalled=True").await;
    }
}
