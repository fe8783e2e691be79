//! Starting where the Go operator stopped reboots no node and restarts no pod.

use base64::{Engine, engine::general_purpose::STANDARD};
use coppice_sandbox::scenario;
use serde_json::{Value, json};

use super::moves::*;
use crate::{
    kinds::{DAEMON_SET, MACHINE_CONFIG, OPERATOR},
    stage::{NODES, custom, exporter, machine_config, plain},
    world::{ROOT, World},
};

pub(super) const POOL: &str = "edge";

fn group(tolerations: &[Value]) -> Value {
    let mut group = custom(POOL);
    group["config"] = json!({"podsFingerprinting": "Enabled", "infoRefreshPeriod": "2m", "tolerations": tolerations});
    group
}

fn tolerations() -> [Value; 2] {
    [
        json!({"key": "sriov", "operator": "Exists"}),
        json!({"key": "realtime", "operator": "Equal", "value": "true", "effect": "NoSchedule"}),
    ]
}

/// Sets up a settled cluster whose objects were written whole, by create and update, as the Go operator does.
pub(super) async fn inherit(world: &World) {
    inherit_with(world, |_| ()).await;
}

/// The same, with a change to each object.
pub(super) async fn inherit_with(world: &World, change: impl Fn(&mut Value)) {
    world.put(API_SERVER, "cluster", json!({"spec": {"tlsSecurityProfile": {"type": "Modern", "modern": {}}}})).await;
    add_nodes(world, "cp", 1, json!({CONTROL_PLANE: ""})).await;
    world.add_bare_pool(POOL).await;
    let settings = json!({"topologyManagerPolicy": "single-numa-node", "topologyManagerScope": "pod"});
    let kubelet = world.put(KUBELET_CONFIG, POOL, kubelet_config(&[POOL], settings)).await;
    world.set_groups([group(&tolerations())]).await;
    set_scheduler(world, json!({})).await;
    let (operator, scheduler) = (world.get(OPERATOR, ROOT).await, world.get(SCHEDULER, SCHEDULER_ROOT).await);

    let policy = STANDARD.encode("(block rte\n\t; Worded another way.\n\t(type process) (allow process container_var_lib_t (sock_file (open))))\n");
    for mut object in documents(&include_str!("inherited.yaml").replace("POLICY", &policy)) {
        change(&mut object);
        let owner = match object["kind"].as_str() {
            Some("ConfigMap") => &kubelet,
            Some("Deployment") => &scheduler,
            _ => &operator,
        };
        apply(world, &object).await;
        object["metadata"]["ownerReferences"] = json!([{
            "apiVersion": owner["apiVersion"],
            "kind": owner["kind"],
            "name": owner["metadata"]["name"],
            "uid": owner["metadata"]["uid"],
            "controller": true,
            "blockOwnerDeletion": true,
        }]);
        apply(world, &object).await;
    }
    world.settle_pool(POOL).await;
    world.report_pods(POOL, NODES, NODES).await;
    report_scheduler(world, 1, 1, &[("Available", "True")]).await;
}

/// All that would reboot a node or restart a pod if it changed.
pub(super) async fn running(world: &World) -> Vec<Value> {
    let (config, set) = (machine_config(POOL), exporter(POOL));
    let mut fields = Vec::new();
    for (kind, name, pointer) in [
        (MACHINE_CONFIG, config.as_str(), "/spec"),
        (DAEMON_SET, &set, "/spec/template"),
        (CONFIG_MAP, &set, "/data"),
        (DEPLOYMENT, SECONDARY, "/spec/template"),
    ] {
        fields.extend([world.field(kind, name, "/metadata/uid").await, world.field(kind, name, pointer).await]);
    }
    assert!(!fields.contains(&Value::Null));
    fields
}

#[scenario(memory, real)]
async fn nothing_that_runs_changes_and_later_edits_take_effect(mut world: World) {
    inherit(&world).await;
    let before = running(&world).await;
    world.start();
    world.until_verdict("Available").await;
    converge_scheduler(&world).await;
    world.quiet().await;
    assert_eq!(running(&world).await, before);
    // The one write records the image, outside the template.
    assert_eq!(world.child_writes(), [format!("Patch {}", exporter(POOL))]);
    let record = world.proxy.writes().into_iter().find(|write| write.resource == DAEMON_SET.plural).unwrap();
    assert_eq!(record.body.unwrap()["spec"], Value::Null);
    let owners = world.field(CONFIG_MAP, &exporter(POOL), "/metadata/ownerReferences").await;
    assert_eq!((&owners[0]["kind"], &owners[1]), (&json!(OPERATOR.name), &Value::Null));

    let [_, kept] = tolerations();
    world.set_groups([group(std::slice::from_ref(&kept))]).await;
    world.until(async || world.template(POOL, "/spec/tolerations").await, json!([kept])).await;
    world.set_groups([group(&[])]).await;
    world.until(async || world.template(POOL, "/spec/tolerations").await, Value::Null).await;
    assert_eq!(world.template(POOL, "/spec/containers/0/imagePullPolicy").await, "Always");
    assert!(world.writes(MACHINE_CONFIG).is_empty());
}

#[scenario(memory, real)]
async fn an_upgrade_rewrites_our_policy_and_not_an_inherited_one(mut world: World) {
    world.settings.version = None;
    set_version(&world, "4.17.3").await;
    inherit(&world).await;
    world.available_with(&["new"], [group(&tolerations()), custom("new")]).await;

    set_version(&world, "4.17.4").await;
    world.quiet().await;
    assert!(world.writes(MACHINE_CONFIG).is_empty());
    set_version(&world, "4.18.0").await;
    world.until_reason("new", "MachineConfigPoolIsUpdating").await;
    world.quiet().await;
    assert_eq!(world.writes(MACHINE_CONFIG), [format!("Patch {}", machine_config("new"))]);
    if world.status().await["trees"].is_array() {
        world.until_says(POOL, "has the Go operator's SELinux policy for nodes before OpenShift 4.18").await;
    }
}

#[scenario(memory, real)]
async fn what_the_go_operator_left_of_a_removed_group_goes_and_anothers_config_stays(mut world: World) {
    inherit(&world).await;
    world.put_file(&machine_config("other"), "other", "/etc/theirs", "data:,1").await;
    let owner = json!({"apiVersion": "example.test/v1", "kind": "Tuner", "name": "t", "uid": "u", "controller": true});
    world.patch(MACHINE_CONFIG, &machine_config("other"), json!({"metadata": {"ownerReferences": [owner]}})).await;
    world.add_pools(&["other"]).await;
    world.set_groups([plain("other")]).await;
    world.start();
    world.converge(&["other", POOL]).await;
    assert!(!world.exists(CONFIG_MAP, &exporter(POOL)).await);
    assert_eq!(world.writes(MACHINE_CONFIG), [format!("Delete {}", machine_config(POOL))]);
}
