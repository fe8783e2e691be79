//! Today's binary, started over the objects that the releases wrote.

use std::collections::BTreeMap;

use coppice_operator::Platform;
use coppice_sandbox::scenario;
use serde_json::{Value, json};

use super::stored::{CASES, CASES_OF_716FA4B, Case, IN_TURNS, KINDS, install_released_crds, values};
use crate::{
    deployment::{
        process::total,
        tools::{admin, coppice},
    },
    kinds::*,
    stage::{NODES, exporter},
    world::World,
};

/// Each object's uid, and whatever in it reboots nodes or restarts pods when it changes.
async fn disruptive_parts(world: &World) -> BTreeMap<String, Value> {
    let mut parts = BTreeMap::new();
    for kind in KINDS {
        for object in world.list(kind).await {
            let (metadata, spec) = (&object["metadata"], &object["spec"]);
            let content = match kind {
                MACHINE_CONFIG => json!([metadata["generation"], metadata["labels"], spec]),
                DAEMON_SET | DEPLOYMENT => json!([metadata["generation"], spec]),
                CONFIG_MAP => object["data"].clone(),
                _ => Value::Null,
            };
            parts.insert(format!("{} {}", kind.name, metadata["name"]), json!([metadata["uid"], content]));
        }
    }
    parts
}

/// What has changed or gone, and the MachineConfigs that are new.
async fn disruptions(world: &World, before: &BTreeMap<String, Value>) -> Vec<String> {
    let after = disruptive_parts(world).await;
    let added = after.keys().filter(|name| name.starts_with("MachineConfig ") && !before.contains_key(*name));
    let changed = before.keys().filter(|name| after.get(*name) != before.get(*name));
    let describe = |name| format!("{name}\n  was {}\n  is  {}", json!(before.get(name)), json!(after.get(name)));
    added.chain(changed).map(describe).collect()
}

/// On OpenShift and HyperShift the releases ignored `podExcludes` for group `b`, which has no KubeletConfig. So its pods
/// restart once, for a new file and nothing else.
async fn expect_excludes(world: &World, parts: &mut BTreeMap<String, Value>) {
    let hash = async || world.template("b", "/metadata/annotations/configmap.hash").await;
    world.until(async || hash().await == "", false).await;
    let file = world.field(CONFIG_MAP, &exporter("b"), "/data/config.yaml").await;
    assert_eq!(file, "kubelet: {}\npodExclude:\n- namePattern: '*'\n  namespacePattern: kube-*\n");
    let set = &mut parts.get_mut(&format!("DaemonSet {}", json!(exporter("b")))).unwrap()[1];
    set[0] = 2.into();
    set[1]["template"]["metadata"]["annotations"]["configmap.hash"] = hash().await;
    world.report_pods("b", NODES, NODES).await;
}

async fn upgrade(world: &World, case: &Case, is_rolling: bool) {
    world.cluster.reset().await.unwrap();
    case.restore(world).await;
    let has_pools = case.platform == Platform::OpenShift;
    if is_rolling {
        // Outside of turns, all that tells of a rollout is the status of the pool and of the DaemonSet.
        world.report_pods("a", NODES - 1, NODES - 1).await;
        if has_pools {
            world.report_pool("a", 1).await;
            let before_policy = json!({"name": "rendered-a-0", "source": []});
            world.patch_status(POOL, "a", json!({"configuration": before_policy})).await;
        }
    }
    let mut before = disruptive_parts(world).await;
    assert!(before.len() >= values(case.name).len());
    let mut process = case.start(coppice(admin(world)));
    if case.platform != Platform::Kubernetes {
        expect_excludes(world, &mut before).await;
    }
    // So many of the two groups and the scheduler are done, and strays have been looked for.
    let until_done = async |done: f64| {
        let has_finished = async || {
            let metrics = process.metrics(world).await;
            let disruptions = disruptions(world, &before).await;
            assert!(disruptions.is_empty(), "{}: {}", case.name, disruptions.join("\n"));
            let pruned = ["NUMAResourcesOperator", "work=\"Prune\"", "state=\"done\""];
            let pruned = total(&metrics, "coppice_pass_duration_seconds_count", &pruned) > 0.0;
            (["done", "ongoing", "failed"].map(|state| total(&metrics, "coppice_trees", &[state])), pruned)
        };
        world.until(has_finished, ([done, 3.0 - done, 0.0], true)).await;
    };
    if is_rolling {
        until_done(2.0).await;
        if has_pools {
            world.report_pool("a", NODES).await;
        }
        world.report_pods("a", NODES, NODES).await;
    }
    until_done(3.0).await;
    world.until_verdict("Available").await;
    process.signal("TERM").await;
    assert_eq!(process.exit_code(world).await, Some(0));
    assert_eq!(disruptions(world, &before).await.join("\n"), "", "{}", case.name);
    assert_eq!(world.verdict().await, "Available", "{}", case.name);
}

#[scenario(real)]
async fn an_upgrade_reboots_no_node_and_restarts_only_what_was_wrong(world: World) {
    for case in CASES.iter().chain(&CASES_OF_716FA4B) {
        upgrade(&world, case, false).await;
    }
}

#[scenario(real)]
async fn nor_does_one_in_mid_rollout(world: World) {
    for case in CASES.iter().chain(&CASES_OF_716FA4B) {
        upgrade(&world, case, true).await;
    }
}

#[scenario(real(bare))]
async fn nor_does_one_that_keeps_the_releases_crds(world: World) {
    install_released_crds(&world).await;
    for case in &CASES {
        upgrade(&world, case, false).await;
    }
}

#[scenario(real)]
async fn an_upgrade_loses_no_turn_or_approval(mut world: World) {
    IN_TURNS.restore(&world).await;
    let (mut before, turns) = (disruptive_parts(&world).await, world.turns().await);
    before.retain(|name, _| !name.starts_with("ConfigMap \"rollout-"));
    world.settings.exporter_image = String::new();
    world.start();
    for (pool, reason) in [("a", "MachineConfigPoolIsUpdating"), ("b", "WaitingForTurn"), ("c", "WaitingForApproval")] {
        world.until_reason(pool, reason).await;
    }
    world.quiet().await;
    assert_eq!(disruptions(&world, &before).await.join("\n"), "");
    world.until_turns("a Held, b WaitingForTurn, c WaitingForApproval").await;

    world.report_pool("a", NODES).await;
    world.prove("a", "rte.process").await;
    world.until_policy("a,b").await;
    world.approve(&turns[2]["approval"]).await;
    world.until_turns("b Held, c WaitingForTurn").await;
    world.converge(&["a", "b", "c"]).await;
    assert_eq!(world.with_policy().await, "a,b,c");
}
