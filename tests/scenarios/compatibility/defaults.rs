//! What a cluster keeps where nothing is configured: its SELinux policy before 4.18, and its exporter image.

use coppice_sandbox::scenario;
use serde_json::{Value, json};

use super::{
    moves::*,
    takeover::{POOL, inherit, running},
};
use crate::{
    kinds::{DAEMON_SET, MACHINE_CONFIG, OPERATOR, SERVICE_ACCOUNT},
    stage::{exporter, machine_config, plain},
    world::{IMAGE, ROOT, World},
};

async fn selinux_type(world: &World, pool: &str) -> Value {
    world.template(pool, "/spec/containers/0/securityContext/seLinuxOptions/type").await
}

#[scenario(memory, real)]
async fn before_4_18_a_group_keeps_its_policy_and_a_new_one_gets_it(mut world: World) {
    world.settings.version = None;
    set_version(&world, "4.17.3").await;
    inherit(&world).await;
    let mut group = world.field(OPERATOR, ROOT, "/spec/nodeGroups/0").await;
    group.as_object_mut().unwrap().remove("annotations");
    world.set_groups([group.clone()]).await;
    let before = running(&world).await;
    world.start();
    world.until_verdict("Available").await;
    // The rest is the scheduler, whose inherited settings are those of a later release.
    assert_eq!(running(&world).await[..6], before[..6]);

    world.add_pools(&["new"]).await;
    world.set_groups([group, plain("new")]).await;
    world.converge(&["new"]).await;
    assert_eq!(world.writes(MACHINE_CONFIG), [format!("Create {}", machine_config("new"))]);
    assert_eq!(selinux_type(&world, "new").await, "rte.process");

    set_version(&world, "4.18.0").await;
    for pool in [POOL, "new"] {
        world.until(async || selinux_type(&world, pool).await, "container_device_plugin_t").await;
        assert!(world.exists(MACHINE_CONFIG, &machine_config(pool)).await);
        world.report_pods(pool, 3, 3).await;
        world.until(async || world.exists(MACHINE_CONFIG, &machine_config(pool)).await, false).await;
    }
}

#[scenario(memory, real)]
async fn before_4_18_a_group_that_runs_without_the_policy_is_left_so(mut world: World) {
    // These are the objects that our first release wrote on any version.
    world.available_with(&["a"], [plain("a")]).await;
    world.stop().await;
    world.settings.version = Some("4.16".parse().unwrap());
    world.start();
    world.until_reason("a", "Done").await;
    if world.status().await["trees"].is_array() {
        let warns =
            async || world.status().await["trees"][0]["message"].to_string().contains("a runs without the custom");
        world.until(warns, true).await;
    }
    assert_eq!(world.child_writes(), [""; 0]);

    // Losing its DaemonSet does not make it a new group, whether or not the operator is running.
    world.delete(DAEMON_SET, &exporter("a")).await;
    world.report_pods("a", 3, 3).await;
    world.until_verdict("Available").await;
    world.stop().await;
    world.delete(DAEMON_SET, &exporter("a")).await;
    world.start();
    world.until(async || selinux_type(&world, "a").await, "container_device_plugin_t").await;
    assert_eq!(world.writes(MACHINE_CONFIG), [""; 0]);
}

async fn until_image(world: &World, pool: &str, image: &str, source: &str) {
    world.until(async || world.template(pool, "/spec/containers/0/image").await, image).await;
    world.until(async || world.verdict().await.is_empty(), false).await;
    // The Go operator's CRD has no place for it.
    if world.status().await["trees"].is_array() {
        let shown = async || world.status().await["exporterImage"].clone();
        world.until(shown, json!({"image": image, "source": source})).await;
    }
}

#[scenario(memory, real)]
async fn the_image_found_at_takeover_outlasts_overrides_deletions_and_restarts(mut world: World) {
    (world.settings.exporter_image, world.settings.allow_image_spec) = (String::new(), true);
    inherit(&world).await;
    let before = running(&world).await;
    world.start();
    world.until_verdict("Available").await;
    until_image(&world, POOL, IMAGE, "Takeover").await;
    assert_eq!(running(&world).await, before);

    world.patch(OPERATOR, ROOT, json!({"spec": {"imageSpec": "example.test/own:2"}})).await;
    until_image(&world, POOL, "example.test/own:2", "ImageSpec").await;
    // The DaemonSet's own record is enough.
    world.stop().await;
    world.delete(SERVICE_ACCOUNT, "rte").await;
    world.patch(OPERATOR, ROOT, json!({"spec": {"imageSpec": null}})).await;
    world.start();
    until_image(&world, POOL, IMAGE, "Takeover").await;

    // So is the ServiceAccount's, while there is no DaemonSet at all.
    world.set_groups([]).await;
    world.until(async || world.exists(DAEMON_SET, &exporter(POOL)).await, false).await;
    world.stop().await;
    world.add_pools(&["new"]).await;
    world.set_groups([plain("new")]).await;
    world.start();
    until_image(&world, "new", IMAGE, "Takeover").await;
}

#[scenario(memory, real)]
async fn the_flags_image_is_recorded_and_upstreams_is_the_last_resort(mut world: World) {
    world.add_pools(&["a"]).await;
    world.set_groups([plain("a")]).await;
    let upstream = "quay.io/openshift-kni/numaresources-operator:4.20.999-snapshot";
    for (flag, image, source) in [("", upstream, "Default"), (IMAGE, IMAGE, "Flag"), ("", IMAGE, "Recorded")] {
        world.settings.exporter_image = flag.into();
        world.start();
        until_image(&world, "a", image, source).await;
        world.until_reason("a", "DaemonSetIsUpdating").await;
        world.stop().await;
    }
    assert_eq!(world.field(DAEMON_SET, &exporter("a"), "/metadata/generation").await, 2);
}
