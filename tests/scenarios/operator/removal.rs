//! What goes when a group or the resource does, and what must not.

use coppice_operator::Platform;
use coppice_sandbox::scenario;
use serde_json::{Value, json};

use crate::{
    harness::crds,
    kinds::*,
    stage::{ROLE_LABEL, custom, exporter, machine_config, plain},
    world::{NAMESPACE, ROOT, World},
};

fn by_selector(mut group: Value) -> Value {
    group["machineConfigPoolSelector"] = json!({"matchLabels": {ROLE_LABEL: group["poolName"].take()}});
    group
}

const PRUNED: [&str; 2] = ["Delete numaresourcesoperator-a", "Delete 51-numaresourcesoperator-a"];

#[scenario(memory, real)]
async fn a_removed_group_takes_its_own_objects_and_no_others(mut world: World) {
    world.available_with(&["a", "b"], [by_selector(custom("a")), custom("b")]).await;
    let spec = world.field(DAEMON_SET, &exporter("a"), "/spec").await;
    world.put(DAEMON_SET, &exporter("look-alike"), json!({"spec": spec})).await;
    let uid = world.field(DAEMON_SET, &exporter("a"), "/metadata/uid").await;

    world.set_groups([custom("b")]).await;
    world.converge(&["a"]).await;
    assert_eq!(world.child_writes(), PRUNED);
    let delete = world.proxy.writes().into_iter().find(|write| write.resource == DAEMON_SET.plural).unwrap();
    assert_eq!(delete.body.unwrap()["preconditions"]["uid"], uid);
    let status = world.status().await;
    assert_eq!(status["daemonsets"], json!([{"namespace": NAMESPACE, "name": exporter("b")}]));
    assert_eq!(status["nodeGroups"].as_array().unwrap().len(), 1);
}

#[scenario(memory, real)]
async fn a_group_removed_while_the_operator_is_down_is_pruned(mut world: World) {
    world.available_with(&["a", "b"], [custom("a"), custom("b")]).await;
    world.stop().await;
    world.set_groups([custom("b")]).await;
    world.start();
    world.converge(&["a"]).await;
    assert_eq!(world.child_writes(), PRUNED);
}

#[scenario(memory, real)]
async fn reordering_groups_or_naming_pools_another_way_writes_no_child(mut world: World) {
    world.available_with(&["a", "b"], [by_selector(custom("a")), plain("b")]).await;
    world.set_groups([by_selector(plain("b")), custom("a")]).await;
    world.until_verdict("Available").await;
    world.quiet().await;
    assert_eq!(world.child_writes(), [""; 0]);
    assert_eq!(world.status().await["daemonsets"][0]["name"], exporter("b"));
}

#[scenario(memory, real)]
async fn a_misspelt_pool_name_prunes_nothing(mut world: World) {
    world.available_with(&["a", "b"], [custom("a"), custom("b")]).await;
    world.set_groups([custom("aa"), custom("b")]).await;
    world.until_reason("aa", "ValidationErrorUnderNodeGroups").await;
    world.quiet().await;
    assert_eq!(world.child_writes(), [""; 0]);
    world.set_groups([custom("b")]).await;
    world.until(async || world.child_writes(), PRUNED).await;
}

#[scenario(real(controllers = ["daemonset", "garbagecollector"]))]
async fn real_controllers_decide_readiness_and_collect_what_is_owned(mut world: World) {
    world.cluster.install_crds(crds(Platform::OpenShift)).await.unwrap();
    world.cluster.create_namespace(NAMESPACE).await.unwrap();
    for (node, role) in [("n1", "a"), ("n2", "a"), ("n3", "other")] {
        world.put(NODE, node, json!({"metadata": {"labels": {format!("node-role.kubernetes.io/{role}"): ""}}})).await;
        // The API server taints a new node as not ready, and no node controller runs to lift that.
        world.patch(NODE, node, json!({"spec": {"taints": null}})).await;
    }
    world.add_pools(&["a"]).await;
    world.set_groups([custom("a")]).await;
    world.start();
    world.until(async || world.exists(MACHINE_CONFIG, &machine_config("a")).await, true).await;
    world.settle_pool("a").await;

    let rolling = "Progressing/DaemonSetIsUpdating: 1/1 updating; numaresources/numaresourcesoperator-a is updating";
    let count = async |field: &str| world.field(DAEMON_SET, &exporter("a"), &format!("/status/{field}")).await;
    world.until(async || count("updatedNumberScheduled").await, 2).await;
    let ready = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    for (already, pod) in world.list(POD).await.iter().enumerate() {
        world.until(async || count("numberReady").await, already).await;
        world.quiet().await;
        world.until_verdict(rolling).await;
        world.patch_status(POD, pod["metadata"]["name"].as_str().unwrap(), ready.clone()).await;
    }
    world.until_verdict("Available").await;

    let kinds = [
        DAEMON_SET,
        POD,
        MACHINE_CONFIG,
        SCC,
        SERVICE,
        SERVICE_ACCOUNT,
        NETWORK_POLICY,
        ROLE,
        ROLE_BINDING,
        CLUSTER_ROLE,
        CLUSTER_ROLE_BINDING,
    ];
    let owned = async || {
        let mut count = 0;
        for kind in kinds {
            count +=
                world.list(kind).await.iter().filter(|object| object["metadata"]["ownerReferences"].is_array()).count();
        }
        count
    };
    assert_eq!(owned().await, 15);
    world.delete(OPERATOR, ROOT).await;
    world.until(owned, 0).await;
    world.quiet().await;
    assert_eq!(owned().await, 0);
    assert!(world.exists(CRD, "noderesourcetopologies.topology.node.k8s.io").await);
}
