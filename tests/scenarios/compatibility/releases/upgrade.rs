//! A cluster upgrade moves the control plane first, the Machine Config Operator last, and then the nodes.

use base64::prelude::*;
use coppice_sandbox::scenario;
use serde_json::{Value, json};

use super::{super::moves::*, RELEASES, install, set_machines_version, start_over, upgrade_control_plane};
use crate::{
    kinds::{DAEMON_SET, MACHINE_CONFIG, NODE, POOL},
    stage::{NODES, custom, machine_config, plain},
    world::World,
};

const CUSTOM: &str = "rte.process";
const BUILT_IN: &str = "container_device_plugin_t";

async fn selinux_type(world: &World, pool: &str) -> Value {
    world.template(pool, "/spec/containers/0/securityContext/seLinuxOptions/type").await
}

async fn names_the_new_type(world: &World, pool: &str) -> bool {
    let url = world.field(MACHINE_CONFIG, &machine_config(pool), "/spec/config/storage/files/0/contents/source").await;
    let text = BASE64_STANDARD.decode(url.as_str().unwrap().split_once("base64,").unwrap().1).unwrap();
    String::from_utf8(text).unwrap().contains("kubelet_var_lib_t")
}

#[scenario(memory, real)]
async fn each_upgrade_changes_nothing_but_the_policy_and_that_after_the_nodes(mut world: World) {
    world.settings.exporter_image = String::new();
    let next = RELEASES.into_iter().skip(1).map(|(version, _)| version).chain(["5.1.0"]);
    for ((from, tag), to) in RELEASES.into_iter().zip(next) {
        let (pools, is_old) = (["a", "b"], from < "4.18");
        install(&mut world, from, &pools).await;
        world.available_with(&pools, [plain("a"), custom("b")]).await;
        let image = world.template("a", "/spec/containers/0/image").await;
        assert_eq!(image, format!("quay.io/openshift-kni/numaresources-operator:{tag}"));
        assert_eq!(selinux_type(&world, "a").await, if is_old { CUSTOM } else { BUILT_IN }, "{from}");
        assert_eq!(names_the_new_type(&world, "b").await, !is_old, "{from}");

        upgrade_control_plane(&world, to, &pools).await;
        for pool in pools {
            world.report_pool(pool, NODES - 1).await;
        }
        world.quiet().await;
        assert_eq!(world.child_writes(), [""; 0], "{from}");

        for pool in pools {
            world.report_pool(pool, NODES).await;
        }
        world.quiet().await;
        world.converge(&pools).await;
        let mut writes = world.child_writes();
        writes.sort_unstable();
        if is_old && to >= "4.18" {
            let wanted = [
                "Delete 51-numaresourcesoperator-a",
                "Patch 51-numaresourcesoperator-b",
                "Patch numaresourcesoperator-a",
            ];
            assert_eq!(writes, wanted);
            assert!(selinux_type(&world, "a").await == BUILT_IN && names_the_new_type(&world, "b").await);
        } else {
            assert_eq!(writes, [""; 0], "{from}");
        }
        assert_eq!(world.template("a", "/spec/containers/0/image").await, image);
        start_over(&mut world).await;
    }
}

async fn put_node(world: &World, name: &str, roles: &[&str], config: &Value) {
    let labels: Value = roles.iter().map(|role| (format!("node-role.kubernetes.io/{role}"), "")).collect();
    let keys = ["currentConfig", "desiredConfig"].map(|key| format!("machineconfiguration.openshift.io/{key}"));
    let annotations: Value = keys.into_iter().map(|key| (key, config.clone())).collect();
    world.put(NODE, name, json!({"metadata": {"labels": labels, "annotations": annotations}})).await;
}

#[scenario(memory, real)]
async fn the_oldest_node_under_a_daemon_set_counts_whichever_pool_it_is_in(mut world: World) {
    install(&mut world, "4.17.41", &["worker"]).await;
    world.add_pools(&["held"]).await;
    world.inherit_from_worker("held").await;
    world.add_pools(&["worker"]).await;
    world.set_groups([plain("worker")]).await;
    world.start();
    world.converge(&["worker", "held"]).await;
    world.quiet().await;
    world.proxy.clear();
    let target = async |pool| world.field(POOL, pool, "/spec/configuration/name").await;
    let old = target("worker").await;
    put_node(&world, "w", &["worker"], &old).await;
    put_node(&world, "h", &["worker", "held"], &target("held").await).await;
    world.patch(POOL, "held", json!({"spec": {"paused": true}})).await;

    upgrade_control_plane(&world, "4.18.24", &["worker"]).await;
    world.report_pool("worker", NODES).await;
    put_node(&world, "w", &["worker"], &target("worker").await).await;
    world.until_policy("worker").await;

    // A pool's status does not know of a node that has just joined it.
    put_node(&world, "h", &["worker"], &old).await;
    world.until_policy("worker").await;
    assert_eq!(world.child_writes(), [""; 0]);
    put_node(&world, "h", &["worker"], &target("worker").await).await;
    world.prove("worker", BUILT_IN).await;
    world.until_policy("").await;
}

#[scenario(memory, real)]
async fn where_no_rendered_configuration_tells_the_machine_config_operator_does(mut world: World) {
    install(&mut world, "4.17.41", &[]).await;
    set_version(&world, "4.18.24").await;
    world.available_with(&["a"], [plain("a")]).await;
    assert!(selinux_type(&world, "a").await == CUSTOM && !names_the_new_type(&world, "a").await);
    set_machines_version(&world, "4.18.24").await;
    world.prove("a", BUILT_IN).await;
    world.until_policy("").await;
}

#[scenario(memory, real)]
async fn kubelet_drop_ins_count_once_the_pool_heads_for_4_21(mut world: World) {
    install(&mut world, "4.20.1", &["a"]).await;
    let drop_in = "/etc/openshift/kubelet.conf.d/50-numa.conf";
    let settings = |text: &str| format!("data:,{}", text.replace(' ', "%20"));
    let main = settings("{topologyManagerPolicy: restricted, topologyManagerScope: pod}");
    world.put_file("01-kubelet", "a", "/etc/kubernetes/kubelet.conf", &main).await;
    world.put_file("50-numa", "a", drop_in, &settings("topologyManagerPolicy: single-numa-node")).await;
    world.available_with(&["a"], [plain("a")]).await;
    let file = |policy| file_with(policy) + "  topologyManagerScope: pod\n";
    until_file(&world, "a", Some(&file("restricted"))).await;

    set_version(&world, "4.21.1").await;
    world.quiet().await;
    assert_eq!(world.writes(CONFIG_MAP), [""; 0]);
    upgrade_control_plane(&world, "4.21.1", &["a"]).await;
    world.converge(&["a"]).await;
    until_file(&world, "a", Some(&file("single-numa-node"))).await;

    world.proxy.clear();
    world.put_file("50-numa", "a", drop_in, &settings("a: [")).await;
    world.settle_pool("a").await;
    world.until_reason("a", "ConfigMapFailed").await;
    assert!(world.step("a").unwrap().message().contains(drop_in));
    assert!(world.writes(CONFIG_MAP).is_empty() && world.writes(DAEMON_SET).is_empty());
}
