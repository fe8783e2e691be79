//! Mutating webhooks on what the operator writes.

use coppice_sandbox::scenario;
use serde_json::{Value, json};

use crate::{
    kinds::{DAEMON_SET, MACHINE_CONFIG, POOL},
    stage::{NODES, custom, exporter, machine_config, plain, with_period},
    world::World,
};

/// Moves a DaemonSet's images to a mirror.
pub(crate) fn mirror(set: &mut Value) {
    let containers = set.pointer_mut("/spec/template/spec/containers").and_then(Value::as_array_mut);
    for container in containers.into_iter().flatten() {
        container["image"] = container["image"].as_str().unwrap().replace("example.test/", "mirror.test/").into();
    }
}

pub(crate) fn raise_ignition(config: &mut Value) {
    if let Some(version) = config.pointer_mut("/spec/config/ignition/version") {
        *version = "3.4.0".into();
    }
}

fn reboot_events(world: &World) -> usize {
    world
        .proxy
        .writes()
        .iter()
        .filter(|it| it.body.as_ref().is_some_and(|body| body["reason"] == "PoolRebootCaused"))
        .count()
}

#[scenario(memory, real)]
async fn a_mirrored_image_and_a_raised_ignition_version_are_left_alone(mut world: World) {
    let add_selector = |set: &mut Value| set["spec"]["template"]["spec"]["nodeSelector"]["theirs"] = json!("yes");
    let _webhooks = [
        world.cluster.webhook(DAEMON_SET.plural, mirror).await.unwrap(),
        world.cluster.webhook(DAEMON_SET.plural, add_selector).await.unwrap(),
        world.cluster.webhook(MACHINE_CONFIG.plural, raise_ignition).await.unwrap(),
    ];
    world.config.events = true;
    world.available_with(&["a"], [custom("a")]).await;
    assert_eq!(world.template("a", "/spec/containers/0/image").await, "mirror.test/exporter:1");
    for round in 0..2 {
        for ready in [1, 2, NODES] {
            world.patch(POOL, "a", json!({"metadata": {"labels": {"touched": format!("{round}-{ready}")}}})).await;
            world.report_pods("a", ready, NODES).await;
            world.until_reason("a", if ready == NODES { "Done" } else { "DaemonSetIsUpdating" }).await;
        }
        world.stop().await;
        world.start();
    }
    // Nothing is held back, whatever admission has made of our objects.
    world.patch(POOL, "a", json!({"spec": {"paused": true}})).await;
    world.until(async || world.condition("MachineConfigPoolPaused").await["status"].take(), "True").await;
    world.until_verdict("Available").await;
    world.quiet().await;
    assert_eq!((world.child_writes(), reboot_events(&world)), (Vec::new(), 0));

    world.patch(POOL, "a", json!({"spec": {"paused": false}})).await;
    world.set_groups([with_period(custom("a"), "20s")]).await;
    world.converge(&["a"]).await;
    world.until_period("a", "20s").await;
    assert_eq!(world.field(DAEMON_SET, &exporter("a"), "/metadata/generation").await, 2);
    assert_eq!(world.field(MACHINE_CONFIG, &machine_config("a"), "/metadata/generation").await, 1);
}

#[scenario(memory, real)]
async fn a_mirror_that_adds_a_path_on_every_write_adds_it_once(mut world: World) {
    let add_path = |set: &mut Value| {
        let image = &mut set["spec"]["template"]["spec"]["containers"][0]["image"];
        *image = format!("mirror.test/cache/{}", image.as_str().unwrap().split_once('/').unwrap().1).into();
    };
    let _webhook = world.cluster.webhook(DAEMON_SET.plural, add_path).await.unwrap();
    let image_and_generation = async |world: &World| {
        let set = world.get(DAEMON_SET, &exporter("a")).await;
        json!([set["spec"]["template"]["spec"]["containers"][0]["image"], set["metadata"]["generation"]])
    };
    world.available_with(&["a"], [plain("a")]).await;
    world.stop().await;
    world.start();
    world.quiet().await;
    assert_eq!(image_and_generation(&world).await, json!(["mirror.test/cache/exporter:1", 1]));

    world.set_groups([with_period(plain("a"), "20s")]).await;
    world.converge(&["a"]).await;
    world.until_period("a", "20s").await;
    world.quiet().await;
    assert_eq!(image_and_generation(&world).await, json!(["mirror.test/cache/exporter:1", 2]));
}

#[scenario(memory, real)]
async fn a_stripped_toleration_or_argument_fails_its_group_alone(mut world: World) {
    world.available_with(&["a", "b"], [plain("a"), plain("b")]).await;
    let mut tolerating = plain("a");
    tolerating["config"]["tolerations"] = json!([{"key": "special", "operator": "Exists"}]);
    let cases = [
        (tolerating, "/tolerations", "tolerations"),
        (with_period(plain("a"), "20s"), "/containers/0/args", "containers[resource-topology-exporter].args"),
    ];
    for (group, pointer, field) in cases {
        let strip = move |set: &mut Value| {
            let list = set.pointer_mut(&format!("/spec/template/spec{pointer}")).and_then(Value::as_array_mut);
            list.into_iter().for_each(|list| list.retain(|it| it["key"] != "special" && it != "--sleep-interval=20s"));
        };
        let webhook = world.cluster.webhook(DAEMON_SET.plural, strip).await.unwrap();
        world.set_groups([group, plain("b")]).await;
        let problem = format!(
            "DaemonSet numaresources/{}: admission undoes spec.template.spec.{field}; look for a mutating webhook or policy",
            exporter("a")
        );
        world.until_verdict(&format!("Degraded/AlteredByAdmission: 1/2 completed, 1/2 failed; {problem}")).await;
        let claimed = world.status().await["nodeGroups"].take();
        assert_eq!((&claimed[0]["selector"], &claimed[1]), (&json!("b"), &Value::Null));
        drop(webhook);
        world.converge(&["a", "b"]).await;
    }
}
