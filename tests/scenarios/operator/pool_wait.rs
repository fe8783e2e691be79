//! The windows in which a pool looks converged and is not. In none of them may the DaemonSet get ahead of it.

use coppice_sandbox::{Fault, Verb, scenario};
use serde_json::json;

use crate::{
    kinds::{DAEMON_SET, MACHINE_CONFIG, POOL},
    stage::{NODES, ROLE_LABEL, custom, exporter, machine_config, plain, pool_condition, with_period},
    world::World,
};

const UPDATING: &str = "Progressing/MachineConfigPoolIsUpdating: 1/1 updating; a is updating";

/// Asserts that the one tree, having seen all there is, waits for its pool and has not touched its DaemonSet.
async fn still_waits(world: &World) {
    world.until_verdict(UPDATING).await;
    world.quiet().await;
    assert_eq!(world.verdict().await, UPDATING);
    assert_eq!(world.writes(DAEMON_SET), [""; 0]);
}

async fn until_selinux_type(world: &World, pool: &str, type_: &str, scc: &str) {
    world
        .until(async || world.template(pool, "/spec/containers/0/securityContext/seLinuxOptions/type").await, type_)
        .await;
    assert_eq!(world.template(pool, "/metadata/annotations").await["openshift.io/required-scc"], scc);
}

async fn until_custom(world: &World, pool: &str) {
    until_selinux_type(world, pool, "rte.process", "resource-topology-exporter").await;
}

async fn until_built_in(world: &World, pool: &str) {
    until_selinux_type(world, pool, "container_device_plugin_t", "resource-topology-exporter-v2").await;
}

/// Not rendered yet; rendered but not seen by the node controller; and rolling.
async fn step_through_rollout(world: &World) {
    still_waits(world).await;
    world.render_pool("a").await;
    still_waits(world).await;
    world.report_pool("a", 1).await;
    still_waits(world).await;
    world.report_pool("a", NODES - 1).await;
    still_waits(world).await;
    // A node that is cordoned has the policy all the same.
    world.report_cordon("a").await;
}

#[scenario(memory, real)]
async fn a_created_config_is_awaited_through_every_stage(mut world: World) {
    world.available_with(&["a"], [plain("a")]).await;
    world.set_groups([custom("a")]).await;
    step_through_rollout(&world).await;
    until_custom(&world, "a").await;
    assert_eq!(world.writes(MACHINE_CONFIG), ["Create 51-numaresourcesoperator-a"]);
}

#[scenario(memory, real)]
async fn a_deleted_config_is_awaited_through_every_stage(mut world: World) {
    world.available_with(&["a"], [custom("a")]).await;
    world.set_groups([plain("a")]).await;
    // The exporters leave the policy before it leaves their nodes.
    until_built_in(&world, "a").await;
    world.report_pods("a", NODES, NODES - 1).await;
    world.quiet().await;
    assert_eq!(world.writes(MACHINE_CONFIG), [""; 0]);
    world.proxy.clear();
    world.report_pods("a", NODES, NODES).await;
    step_through_rollout(&world).await;
    world.until_verdict("Available").await;
    assert_eq!(world.writes(MACHINE_CONFIG), ["Delete 51-numaresourcesoperator-a"]);
}

/// Leaves the pool converged on the policy of an earlier release, and the operator stopped with an edit to make.
async fn converged_on_an_older_policy(world: &mut World) {
    let current = world.settings.version.replace("4.16".parse().unwrap());
    world.available_with(&["a"], [custom("a")]).await;
    world.stop().await;
    world.settings.version = current;
    world.set_groups([with_period(custom("a"), "20s")]).await;
}

#[scenario(memory, real)]
async fn a_config_changed_in_place_is_awaited_by_its_content(mut world: World) {
    converged_on_an_older_policy(&mut world).await;
    world.start();
    step_through_rollout(&world).await;
    world.until_period("a", "20s").await;
    assert_eq!(world.writes(MACHINE_CONFIG), ["Patch 51-numaresourcesoperator-a"]);
}

#[scenario(memory, real)]
async fn a_config_deleted_and_made_again_is_awaited_by_its_content(mut world: World) {
    converged_on_an_older_policy(&mut world).await;
    world.delete(MACHINE_CONFIG, &machine_config("a")).await;
    world.start();
    still_waits(&world).await;
    world.settle_pool("a").await;
    world.until_period("a", "20s").await;
}

#[scenario(memory, real)]
async fn a_later_config_that_overrides_ours_is_reported(mut world: World) {
    world.available_with(&["a"], [custom("a")]).await;
    let files = json!([{"path": "/etc/selinux/rte.cil", "contents": {"source": "data:,mine"}}]);
    let config = json!({"metadata": {"labels": {ROLE_LABEL: "a"}}, "spec": {"config": {"storage": {"files": files}}}});
    world.put(MACHINE_CONFIG, "99-mine", config).await;
    world.settle_pool("a").await;
    let problem = "MachineConfig 99-mine overrides /etc/selinux/rte.cil or its unit from 51-numaresourcesoperator-a";
    world.until_verdict(&format!("Degraded/InternalError: 1/1 failed; {problem}")).await;
    world.delete(MACHINE_CONFIG, "99-mine").await;
    world.converge(&["a"]).await;
    assert_eq!(world.writes(MACHINE_CONFIG), [""; 0]);
}

#[scenario(memory, real)]
async fn a_failed_render_and_a_degraded_node_are_told_from_progress(mut world: World) {
    world.available_with(&["a"], [plain("a")]).await;
    world.set_groups([custom("a")]).await;
    still_waits(&world).await;
    let conditions =
        [pool_condition("Updated", "True", ""), pool_condition("RenderDegraded", "True", "99-bad is invalid")];
    world.patch_status(POOL, "a", json!({"conditions": conditions})).await;
    world
        .until_verdict("Degraded/MachineConfigPoolRenderDegraded: 1/1 failed; a fails to render: 99-bad is invalid")
        .await;

    world.render_pool("a").await;
    let conditions =
        [pool_condition("Updated", "False", ""), pool_condition("NodeDegraded", "True", "n2 cannot drain")];
    world.patch_status(POOL, "a", json!({"conditions": conditions})).await;
    world
        .until_verdict("Degraded/MachineConfigPoolNodeDegraded: 1/1 failed; a is degraded on a node: n2 cannot drain")
        .await;
    assert_eq!(world.writes(DAEMON_SET), [""; 0]);
    world.converge(&["a"]).await;
}

#[scenario(memory, real)]
async fn a_selector_that_would_miss_our_config_is_reported(mut world: World) {
    world.add_pools(&["a"]).await;
    let others =
        json!({"matchLabels": null, "matchExpressions": [{"key": ROLE_LABEL, "operator": "In", "values": ["worker"]}]});
    world.patch(POOL, "a", json!({"spec": {"machineConfigSelector": others}})).await;
    world.set_groups([custom("a")]).await;
    world.start();
    world.until_reason("a", "MachineConfigFailed").await;
    assert!(world.step("a").unwrap().message().starts_with("MachineConfigPool a: spec.machineConfigSelector: "));
    assert_eq!(world.child_writes(), [""; 0]);
}

#[scenario(memory, real)]
async fn a_config_deleted_during_its_own_rollout_is_awaited(mut world: World) {
    world.available_with(&["a"], [plain("a")]).await;
    world.set_groups([custom("a")]).await;
    still_waits(&world).await;
    // Nodes have started on it, but the pool's status has not been written since.
    world.render_pool("a").await;
    world.set_groups([with_period(plain("a"), "20s")]).await;
    still_waits(&world).await;
    // Now the names agree again, neither list has our config, and Updated has been True all along.
    world.render_pool("a").await;
    still_waits(&world).await;
    world.report_pool("a", 2).await;
    still_waits(&world).await;
    world.report_pool("a", NODES).await;
    world.until_period("a", "20s").await;
}

#[scenario(memory, real)]
async fn a_pool_without_a_status_has_not_converged(mut world: World) {
    world.add_bare_pool("a").await;
    world.set_groups([custom("a")]).await;
    world.start();
    still_waits(&world).await;
    world.render_pool("a").await;
    let pool = world.get(POOL, "a").await;
    let mut status =
        json!({"observedGeneration": pool["metadata"]["generation"], "configuration": pool["spec"]["configuration"]});
    for conditions in [json!([]), json!([pool_condition("Updated", "Unknown", "")])] {
        status["conditions"] = conditions;
        world.patch_status(POOL, "a", status.clone()).await;
        still_waits(&world).await;
    }
    // With no nodes, all of them are updated.
    world.patch_status(POOL, "a", json!({"conditions": [pool_condition("Updated", "True", "")]})).await;
    until_custom(&world, "a").await;
}

#[scenario(memory, real)]
async fn a_node_that_its_pool_does_not_count_is_caught_by_its_pod(mut world: World) {
    world.available_with(&["a"], [custom("a")]).await;
    // The node matches the selector, so it gets a pod, which cannot start there without the policy.
    world
        .patch_status(
            DAEMON_SET,
            &exporter("a"),
            json!({"desiredNumberScheduled": NODES + 1, "updatedNumberScheduled": NODES + 1}),
        )
        .await;
    world.until_reason("a", "DaemonSetIsUpdating").await;
    world.until(async || world.condition("Available").await["status"].clone(), "False").await;
}

#[scenario(memory, real)]
async fn a_stale_cached_pool_is_not_trusted_after_a_quick_create_and_delete(mut world: World) {
    world.available_with(&["a"], [plain("a")]).await;
    let lag =
        world.proxy.inject(|request| request.verb == Verb::Watch && request.resource == POOL.plural, Fault::HoldEvents);
    world.set_groups([custom("a")]).await;
    still_waits(&world).await;
    world.render_pool("a").await;
    world.report_pool("a", 1).await;
    world.set_groups([with_period(plain("a"), "20s")]).await;
    still_waits(&world).await;
    drop(lag);
    world.settle_pool("a").await;
    world.until_period("a", "20s").await;
}

#[scenario(memory, real)]
async fn a_status_about_the_previous_change_is_not_trusted_at_start(mut world: World) {
    world.available_with(&["a"], [custom("a")]).await;
    world.stop().await;
    world.patch(POOL, "a", json!({"spec": {"configuration": {"name": "rendered-a-next"}}})).await;
    world.start();
    still_waits(&world).await;
    world.converge(&["a"]).await;
}

#[scenario(memory, real)]
async fn a_group_without_a_config_waits_only_while_its_pool_rolls(mut world: World) {
    world.add_bare_pool("a").await;
    world.render_pool("a").await;
    world.set_groups([plain("a")]).await;
    world.start();
    world.report_pods("a", NODES, NODES).await;
    world.until_verdict("Available").await;
    world.proxy.clear();
    world.report_pool("a", 1).await;
    world.until_verdict(UPDATING).await;
    world.set_groups([with_period(plain("a"), "20s")]).await;
    still_waits(&world).await;
    world.report_pool("a", NODES).await;
    world.until_period("a", "20s").await;
}

#[scenario(memory, real)]
async fn groups_that_swap_policies_each_wait_for_their_own_pool(mut world: World) {
    world.available_with(&["a", "b"], [custom("a"), plain("b")]).await;
    for (to_custom, to_plain) in [("b", "a"), ("a", "b")] {
        let policy = |pool| if pool == to_custom { custom(pool) } else { plain(pool) };
        world.proxy.clear();
        world.set_groups([policy("a"), policy("b")]).await;
        until_built_in(&world, to_plain).await;
        world.report_pods(to_plain, NODES, NODES).await;
        world.until_verdict("Progressing/MachineConfigPoolIsUpdating: 2/2 updating; a is updating").await;
        world.settle_pool(to_plain).await;
        world.until_reason(to_plain, "Done").await;
        assert_eq!(world.writes(DAEMON_SET), [format!("Patch {}", exporter(to_plain))]);
        world.settle_pool(to_custom).await;
        until_custom(&world, to_custom).await;
        world.converge(&["a", "b"]).await;
    }
}
