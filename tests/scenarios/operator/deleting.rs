//! Deleting the resource, beside the garbage collector.

use coppice_operator::Platform;
use coppice_sandbox::scenario;
use kube::{
    Api,
    api::{DeleteParams, DynamicObject},
    core::{ApiResource, GroupVersionKind},
};
use serde_json::{Value, json};

use crate::{
    harness::crds,
    kinds::*,
    stage::{custom, exporter, machine_config},
    world::{NAMESPACE, ROOT, World},
};

const POOLS: [&str; 2] = ["a", "b"];

async fn set_rollout(world: &World, rollout: Value) {
    world.patch(OPERATOR, ROOT, json!({"spec": {"rollout": rollout}})).await;
    let owned = async || {
        let configs = world.list(MACHINE_CONFIG).await;
        configs.iter().filter(|config| config["metadata"]["ownerReferences"][0]["name"] == ROOT).count()
    };
    world.until(owned, if rollout.is_null() { POOLS.len() } else { 0 }).await;
}

/// The uid and the generation of each of our MachineConfigs, which any reboot would change.
async fn identities(world: &World) -> Vec<[Value; 2]> {
    let mut all = Vec::new();
    for pool in POOLS {
        let config = world.get(MACHINE_CONFIG, &machine_config(pool)).await;
        all.push(["uid", "generation"].map(|field| config["metadata"][field].clone()));
    }
    all
}

async fn delete(world: &World, how: &DeleteParams) {
    let (group, version) = OPERATOR.api_version.split_once('/').unwrap();
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, OPERATOR.name));
    Api::<DynamicObject>::all_with(world.cluster.client(), &kind).delete(ROOT, how).await.unwrap();
    collected(world, how).await;
}

async fn collected(world: &World, how: &DeleteParams) {
    if *how == DeleteParams::orphan() {
        return world.until(async || world.exists(OPERATOR, ROOT).await, false).await;
    }
    world.until(async || world.list(DAEMON_SET).await.len(), 0).await;
    world.until(async || world.exists(OPERATOR, ROOT).await, false).await;
}

async fn create_again(world: &mut World) {
    let spec = json!({"nodeGroups": POOLS.map(custom), "rollout": {"approval": "Manual"}});
    world.put(OPERATOR, ROOT, json!({"spec": spec})).await;
    world.start();
    for pool in POOLS {
        let owner = async || world.field(DAEMON_SET, &exporter(pool), "/metadata/ownerReferences/0/name").await;
        world.until(owner, ROOT).await;
        world.report_pods(pool, crate::stage::NODES, crate::stage::NODES).await;
    }
    world.until_verdict("Available").await;
}

#[scenario(memory)]
async fn under_a_rollout_no_deletion_takes_a_machine_config(mut world: World) {
    delete_in_every_way(&mut world).await;
}

async fn delete_in_every_way(world: &mut World) {
    world.available_with(&POOLS, POOLS.map(custom)).await;
    set_rollout(world, json!({})).await;
    let before = identities(world).await;
    for how in [DeleteParams::background(), DeleteParams::foreground(), DeleteParams::orphan()] {
        world.stop().await;
        delete(world, &how).await;
        create_again(world).await;
        assert_eq!(identities(world).await, before, "{how:?}");
    }
}

#[scenario(real(controllers = ["garbagecollector"]))]
async fn the_real_garbage_collector_leaves_them_and_takes_them_without_a_rollout(mut world: World) {
    world.cluster.install_crds(crds(Platform::OpenShift)).await.unwrap();
    world.cluster.create_namespace(NAMESPACE).await.unwrap();
    delete_in_every_way(&mut world).await;
    let before = identities(&world).await;

    world.stop().await;
    world.delete(CRD, "numaresourcesoperators.nodetopology.openshift.io").await;
    world.until(async || world.exists(CRD, "numaresourcesoperators.nodetopology.openshift.io").await, false).await;
    world.cluster.install_crds(crds(Platform::OpenShift)).await.unwrap();
    world.until(async || world.list(DAEMON_SET).await.len(), 0).await;
    create_again(&mut world).await;
    assert_eq!(identities(&world).await, before);

    set_rollout(&world, Value::Null).await;
    delete(&world, &DeleteParams::background()).await;
    for pool in POOLS {
        world.until(async || world.exists(MACHINE_CONFIG, &machine_config(pool)).await, false).await;
    }
}

#[scenario(memory)]
async fn a_waiting_removal_and_a_paused_pool_keep_theirs_too(mut world: World) {
    world.available_with(&POOLS, POOLS.map(custom)).await;
    let before = identities(&world).await;
    world.patch(POOL, "a", json!({"spec": {"paused": true}})).await;
    let spec = json!({"nodeGroups": [{"poolName": "a"}], "rollout": {"approval": "Manual"}});
    world.patch(OPERATOR, ROOT, json!({"spec": spec})).await;
    world.quiet().await;
    delete(&world, &DeleteParams::background()).await;
    world.quiet().await;
    assert_eq!(identities(&world).await, before);
}
