//! Taking over from the Go operator of each release.

use coppice_sandbox::scenario;
use serde_json::{Value, json};

use super::{super::moves::*, RELEASES, start_over};
use crate::{
    compatibility::takeover::{POOL, inherit, inherit_with, running},
    kinds::{DAEMON_SET, OPERATOR, SERVICE_ACCOUNT},
    stage::{NODES, exporter, plain},
    world::{IMAGE, ROOT, World},
};

/// The supported images are named by digest, which says nothing of their release.
const BY_DIGEST: &str = "example.test/operator@sha256:0123";
const FLAT: &str = "podExcludes: null\ntopologyManagerPolicy: single-numa-node\ntopologyManagerScope: pod\n";

fn drop_entries(list: &mut Value, start: &str) {
    list.as_array_mut().unwrap().retain(|it| !it.get("name").unwrap_or(it).as_str().unwrap().starts_with(start));
}

/// Turns an object of the latest Go operator into that of an earlier one, by undoing what each release added.
fn as_written_by(version: &str, object: &mut Value) {
    if object["kind"] == "ConfigMap" && version < "4.18" {
        object["data"]["config.yaml"] = FLAT.into();
    }
    if object["kind"] != "DaemonSet" {
        return;
    }
    let Value::Object(template) = object["spec"]["template"].take() else { unreachable!() };
    let (mut metadata, mut pod) = (template["metadata"].clone(), template["spec"].clone());
    for container in pod["containers"].as_array_mut().unwrap() {
        container["image"] = BY_DIGEST.into();
        if version < "4.21" {
            container["terminationMessagePolicy"] = "File".into();
        }
    }
    let container = &mut pod["containers"][0];
    if version < "4.22" {
        drop_entries(&mut container["args"], "--metrics-tls-");
    }
    if version < "4.21" {
        drop_entries(&mut container["env"], "PFP_STATUS_DUMP");
        let arguments = container["args"].as_array_mut().unwrap();
        arguments.insert(arguments.len() - 2, "--pods-fingerprint-status-file=/run/pfpstatus/dump.json".into());
    }
    if version < "4.18" {
        drop_entries(&mut container["args"], "--metrics-mode");
        drop_entries(&mut container["volumeMounts"], "rte-metrics-service-cert");
        drop_entries(&mut pod["volumes"], "rte-metrics-service-cert");
        metadata["annotations"] = json!({"configmap.hash": hash_of(FLAT)});
    }
    if version < "4.20" {
        pod.as_object_mut().unwrap().remove("affinity");
    }
    object["spec"]["template"] = json!({"metadata": metadata, "spec": pod});
}

async fn arguments(world: &World, pool: &str) -> Value {
    world.template(pool, "/spec/containers/0/args").await
}

#[scenario(memory, real)]
async fn no_exporter_restarts_and_each_keeps_its_flags_through_later_upgrades(mut world: World) {
    (world.settings.version, world.settings.exporter_image) = (None, String::new());
    for (version, _) in RELEASES {
        set_version(&world, version).await;
        inherit_with(&world, |object| as_written_by(version, object)).await;
        let (before, flags) = (running(&world).await, arguments(&world, POOL).await);
        world.start();
        world.until_verdict("Available").await;
        converge_scheduler(&world).await;
        world.quiet().await;
        assert_eq!(running(&world).await, before, "{version}");

        // The image stays through an upgrade, and then no exporter is left to show what it understands.
        world.stop().await;
        set_version(&world, "5.1.0").await;
        world.delete(DAEMON_SET, &exporter(POOL)).await;
        world.start();
        world.until(async || arguments(&world, POOL).await, flags).await;
        assert_eq!(world.field(CONFIG_MAP, &exporter(POOL), "/data").await, before[5], "{version}");
        start_over(&mut world).await;
    }
}

/// As Coppice at 716fa4b left a takeover on 4.17: one new pod crashes beside two old ones.
#[scenario(memory, real)]
async fn exporters_that_crash_on_the_latest_flags_get_their_own(mut world: World) {
    (world.settings.version, world.settings.exporter_image) = (Some("4.17".parse().unwrap()), String::new());
    inherit(&world).await;
    world.report_pods(POOL, NODES - 1, 1).await;
    world.start();
    until_file(&world, POOL, Some(FLAT)).await;
    assert!(!arguments(&world, POOL).await.to_string().contains("--metrics"));
    assert_eq!(world.template(POOL, "/spec/containers/0/image").await, IMAGE);
}

#[scenario(memory, real)]
async fn a_new_image_gets_its_own_flags_and_the_old_one_can_read_the_file_until_then(mut world: World) {
    (world.settings.exporter_image, world.settings.allow_image_spec) = ("example.test/a:v4.17.3".into(), true);
    world.put(KUBELET_CONFIG, "a", kubelet_config(&["a"], policy("restricted"))).await;
    world.available_with(&["a", "b"], [plain("a"), plain("b")]).await;
    let flat = "podExcludes: null\ntopologyManagerPolicy: restricted\n";
    until_file(&world, "a", Some(flat)).await;

    // The template waits for the pool, whose nodes reboot meanwhile and start the old image.
    world.put_file("99-other", "a", "/etc/other", "data:,1").await;
    world.render_pool("a").await;
    world.report_pool("a", 1).await;
    world.until_reason("a", "MachineConfigPoolIsUpdating").await;
    let canary = json!({"poolName": "b", "exporter": {"image": "example.test/a:4.22"}});
    let spec = json!({"imageSpec": "example.test/a:4.21", "nodeGroups": [plain("a"), canary]});
    let has_canary = world.patch(OPERATOR, ROOT, json!({"spec": spec})).await["spec"]["nodeGroups"][1] == canary;
    let file = async || world.field(CONFIG_MAP, &exporter("a"), "/data/config.yaml").await;
    world.until(file, file_with("restricted") + flat).await;

    world.converge(&["a", "b"]).await;
    until_file(&world, "a", Some(&file_with("restricted"))).await;
    assert_eq!(world.field(DAEMON_SET, &exporter("a"), "/metadata/generation").await, 2);
    let flags = [arguments(&world, "a").await.to_string(), arguments(&world, "b").await.to_string()];
    assert!(flags[0].contains("--metrics-mode=httptls") && !flags[0].contains("--metrics-tls-"));
    // The Go operator's CRD has no image for one group.
    assert_eq!(flags[1].contains("--metrics-tls-min-version"), has_canary);
}

#[scenario(memory, real)]
async fn an_image_that_is_returned_to_after_an_upgrade_gets_the_flags_that_it_had(mut world: World) {
    world.add_pools(&["a"]).await;
    world.set_groups([plain("a")]).await;
    let newer = "example.test/operator@sha256:4567";
    for (version, image, takes_profile) in
        [("4.21", BY_DIGEST, false), ("4.22", newer, true), ("4.22", BY_DIGEST, false)]
    {
        (world.settings.version, world.settings.exporter_image) = (Some(version.parse().unwrap()), image.into());
        world.start();
        world.until(async || world.template("a", "/spec/containers/0/image").await, image).await;
        world.converge(&["a"]).await;
        assert_eq!(arguments(&world, "a").await.to_string().contains("--metrics-tls-"), takes_profile, "{image}");
        world.stop().await;
    }
}

#[scenario(memory, real)]
async fn the_schedulers_image_stays_accepted_and_no_other_is(mut world: World) {
    const INHERITED: &str = "example.test/scheduler:v4.18";
    inherit_with(&world, |object| {
        if object["kind"] == "Deployment" {
            object["spec"]["template"]["spec"]["containers"][0]["image"] = INHERITED.into();
        }
    })
    .await;
    set_scheduler(&world, json!({"imageSpec": INHERITED})).await;
    world.start();
    converge_scheduler(&world).await;

    // Either of the two records is enough, and the image can be returned to.
    for (kind, image) in [(DEPLOYMENT, INHERITED), (SERVICE_ACCOUNT, TRUSTED_IMAGE), (DEPLOYMENT, INHERITED)] {
        world.stop().await;
        world.delete(kind, SECONDARY).await;
        set_scheduler(&world, json!({"imageSpec": image})).await;
        world.start();
        world.until(async || scheduler_template(&world, "/spec/containers/0/image").await, image).await;
        converge_scheduler(&world).await;
    }

    world.stop().await;
    let other = json!({"name": SECONDARY, "image": "example.test/other:1"});
    world.patch(DEPLOYMENT, SECONDARY, json!({"spec": {"template": {"spec": {"containers": [other]}}}})).await;
    set_scheduler(&world, json!({"imageSpec": other["image"]})).await;
    world.start();
    world.until(async || scheduler_verdict(&world).await.starts_with("Degraded/InvalidSchedulerImage"), true).await;
}
