//! Which pools a group waits for, which it does not, and what it says holds them up.

use coppice_sandbox::scenario;
use serde_json::{Value, json};

use super::nodes::*;
use crate::{
    kinds::*,
    stage::{NODES, ROLE_LABEL, custom, exporter, machine_config, plain, pool_condition, with_period},
    world::World,
};

fn updating(detail: &str) -> String {
    format!("Progressing/MachineConfigPoolIsUpdating: {detail}")
}

async fn selinux_type(world: &World, pool: &str) -> Value {
    world.template(pool, "/spec/containers/0/securityContext/seLinuxOptions/type").await
}

#[scenario(memory, real)]
async fn a_pool_that_inherits_the_policy_is_awaited_and_announced(mut world: World) {
    world.config.events = true;
    add_inheriting_pool(&world, "edge").await;
    add_node(&world, "w1", &["worker"], Value::Null).await;
    add_node(&world, "e1", &["worker", "edge"], Value::Null).await;
    world.patch(POOL, "edge", json!({"spec": {"paused": true}})).await;
    world.available_with(&["worker"], [plain("worker")]).await;

    world.set_groups([custom("worker")]).await;
    let note = "created MachineConfig 51-numaresourcesoperator-worker, \
                so the 3 nodes of edge (once it is resumed), the 3 nodes of worker will reboot";
    world.until(async || reboot_notes(&world), [note]).await;
    world.settle_pool("worker").await;
    world.render_pool("edge").await;
    world.report_pool("edge", 0).await;
    world.until_reason("worker", "MachineConfigPoolPaused").await;
    let paused = async || world.condition("MachineConfigPoolPaused").await["message"].clone();
    world.until(paused, "detected paused MCPs: edge").await;
    world.patch(POOL, "edge", json!({"spec": {"paused": false}})).await;
    world.report_pool("edge", 1).await;
    world.until_verdict(&updating("1/1 updating; edge is updating")).await;
    assert_eq!(world.writes(DAEMON_SET), [""; 0]);
    world.report_pool("edge", NODES).await;
    world.until(async || selinux_type(&world, "worker").await, "rte.process").await;

    // Its nodes have the content already, so a MachineConfig of its own reboots nobody.
    world.set_groups([custom("worker"), custom("edge")]).await;
    world.converge(&["worker", "edge"]).await;
    assert!(world.exists(MACHINE_CONFIG, &machine_config("edge")).await);
    world.set_groups([custom("worker")]).await;
    world.converge(&["worker", "edge"]).await;
    assert_eq!(reboot_notes(&world), [note]);

    world.set_groups([]).await;
    world.until(async || reboot_notes(&world).len(), 2).await;
    world.settle_pool("worker").await;
    world.until_verdict(&updating("edge is updating to drop the SELinux policy of a removed node group")).await;
    world.converge(&["edge"]).await;
}

/// Gives a pool its staged number of nodes, all at its target, and returns that.
async fn add_configured_nodes(world: &World, pool: &str) -> Value {
    let target = target_of(world, pool).await;
    for node in ["n1", "n2", "n3"] {
        add_node(world, node, &[pool], Value::Null).await;
        configure_node(world, node, &target, &target).await;
    }
    target
}

#[scenario(memory, real)]
async fn a_removed_groups_reboots_are_awaited_across_a_restart(mut world: World) {
    let waiting = updating("1/1 completed; a is updating to drop the SELinux policy of a removed node group");
    let still_waits = async |world: &World| {
        world.until_verdict(&waiting).await;
        world.quiet().await;
        assert_eq!(world.verdict().await, waiting);
    };
    world.available_with(&["a", "b"], [custom("a"), plain("b")]).await;
    world.set_groups([plain("b")]).await;
    still_waits(&world).await;
    world.stop().await;
    world.render_pool("a").await;
    world.report_pool("a", 1).await;
    world.start();
    still_waits(&world).await;
    world.report_pool("a", NODES).await;
    world.until_verdict("Available").await;

    // Removed in the middle of its own rollout, it is in neither of the pool's lists. Only a node shows it.
    let without = add_configured_nodes(&world, "a").await;
    world.set_groups([custom("a"), plain("b")]).await;
    world.until_reason("a", "MachineConfigPoolIsUpdating").await;
    world.render_pool("a").await;
    let with = target_of(&world, "a").await;
    configure_node(&world, "n1", &with, &with).await;
    world.set_groups([plain("b")]).await;
    world.until(async || world.exists(MACHINE_CONFIG, &machine_config("a")).await, false).await;
    world.render_pool("a").await;
    world.report_pool("a", 2).await;
    still_waits(&world).await;
    configure_node(&world, "n1", &without, &without).await;
    world.until_verdict("Available").await;
}

#[scenario(memory, real)]
async fn a_cordon_holds_back_only_a_change_of_policy(mut world: World) {
    world.available_with(&["a"], [custom("a")]).await;
    let running = add_configured_nodes(&world, "a").await;
    world.patch(NODE, "n2", json!({"spec": {"unschedulable": true}})).await;
    world.report_cordon("a").await;
    world.set_groups([with_period(custom("a"), "20s")]).await;
    world.until_period("a", "20s").await;

    // Somebody else's change is pending, and the cordon keeps every node from it.
    world.put_file("99-theirs", "a", "/etc/theirs", "data:,1").await;
    world.render_pool("a").await;
    world.report_pool("a", 0).await;
    world.set_groups([with_period(custom("a"), "30s")]).await;
    world.until_period("a", "30s").await;
    world.report_pods("a", NODES, NODES).await;
    world.until_verdict("Available").await;

    configure_node(&world, "n1", &running, &target_of(&world, "a").await).await;
    world.until_verdict(&updating("1/1 updating; a is updating")).await;
    configure_node(&world, "n1", &running, &running).await;
    world.set_groups([plain("a")]).await;
    world.prove("a", "container_device_plugin_t").await;
    world.until(async || world.with_policy().await, "").await;
    world.render_pool("a").await;
    world.until_verdict(&updating("1/1 updating; a is updating, and waits for cordoned or unready nodes: n2")).await;
}

#[scenario(memory, real)]
async fn a_paused_pool_gets_a_daemon_set_only_with_the_policy_that_it_has(mut world: World) {
    world.available_with(&["a", "b"], [custom("a"), plain("b")]).await;
    for pool in ["a", "b"] {
        world.patch(POOL, pool, json!({"spec": {"paused": true}})).await;
    }
    world.set_groups([custom("a"), custom("b")]).await;
    world.until_verdict("Progressing/Progressing: 1/2 completed, 1/2 updating").await;
    for pool in ["b", "a"] {
        world.delete(DAEMON_SET, &exporter(pool)).await;
    }
    world.until(async || selinux_type(&world, "a").await, "rte.process").await;
    world.quiet().await;
    assert_eq!(world.child_writes(), ["Create numaresourcesoperator-a"]);
}

#[scenario(memory, real)]
async fn a_failed_image_build_and_a_rejected_config_are_named(mut world: World) {
    world.available_with(&["a"], [plain("a")]).await;
    let rejected = async |kind, name: &str, pool: &str, type_: &str, status: &str| {
        world
            .put(kind, name, json!({"spec": {"machineConfigPoolSelector": {"matchLabels": {ROLE_LABEL: pool}}}}))
            .await;
        let conditions = [pool_condition("Success", "True", ""), pool_condition(type_, status, "Error: too low")];
        world.patch_status(kind, name, json!({"conditions": conditions})).await;
    };
    rejected(KUBELET_CONFIG, "elsewhere", "b", "Failure", "False").await;
    world.set_groups([custom("a")]).await;
    for (kind, type_) in [(KUBELET_CONFIG, "Failure"), (KUBELET_CONFIG, "Accepted"), (RUNTIME_CONFIG, "Failure")] {
        world.until_verdict(&updating("1/1 updating; a is updating")).await;
        rejected(kind, "bad", "a", type_, "False").await;
        let cause = format!("a is not being rendered, since {} bad is rejected: Error: too low", kind.name);
        world.until_verdict(&format!("Degraded/MachineConfigPoolRenderBlocked: 1/1 failed; {cause}")).await;
        world.delete(kind, "bad").await;
    }

    world.render_pool("a").await;
    world
        .patch_status(POOL, "a", json!({"conditions": [pool_condition("ImageBuildDegraded", "True", "no base")]}))
        .await;
    let failed = "Degraded/MachineConfigPoolImageBuildDegraded: 1/1 failed; a fails to build its image: no base";
    world.until_verdict(failed).await;
    world.converge(&["a"]).await;
}

#[scenario(memory, real)]
async fn a_pools_long_messages_are_cut(mut world: World) {
    world.settings.forward_pool_conditions = true;
    world.available_with(&["a", "b"], [plain("a"), plain("b")]).await;
    world.set_groups([custom("a"), custom("b")]).await;
    for pool in ["a", "b"] {
        let conditions = [pool_condition("RenderDegraded", "True", &"x".repeat(700_000))];
        world.patch_status(POOL, pool, json!({"conditions": conditions})).await;
    }
    let cut = format!("{}…", "x".repeat(1023));
    world
        .until_verdict(&format!("Degraded/MachineConfigPoolRenderDegraded: 2/2 failed; a fails to render: {cut}"))
        .await;
    let status = world.status().await;
    assert_eq!(status["machineconfigpools"][1]["conditions"][0]["message"], cut);
    assert!(status.to_string().len() < 16_000);
}

#[scenario(real)]
async fn a_daemon_set_that_would_be_refused_costs_no_reboot(mut world: World) {
    world.available_with(&["on", "off"], [plain("on"), custom("off")]).await;
    world.add_pools(&["new"]).await;
    let groups = [custom("on"), plain("off"), custom("new")];
    let misspelt = |mut group: Value| {
        group["config"] = json!({"tolerations": [{"key": "k", "operator": "Exists", "effect": "NoSchedul"}]});
        group
    };
    world.set_groups(groups.clone().map(misspelt)).await;
    for pool in ["on", "off", "new"] {
        world.until_reason(pool, "DaemonSetFailed").await;
        let step = world.step(pool).unwrap();
        assert!(step.message().contains(".tolerations[0].effect: Unsupported value: supported values: "), "{step:?}");
    }
    assert_eq!(world.writes(MACHINE_CONFIG), [""; 0]);
    world.set_groups(groups).await;
    world.converge(&["on", "off", "new"]).await;
    assert_eq!(world.writes(MACHINE_CONFIG).len(), 3);
}
