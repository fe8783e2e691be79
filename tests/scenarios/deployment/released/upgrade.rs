//! Today's binary, started over the objects that the release wrote.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::stored::{CASES, KINDS, install_released_crds, values};
use crate::{
    deployment::{
        process::total,
        tools::{admin, coppice},
    },
    harness::{On, Scenario, scenarios},
    kinds::*,
    world::World,
};

pub(super) fn all() -> Vec<Scenario> {
    let mut all = scenarios![On::Real => an_upgrade_reboots_no_node_and_restarts_no_pod];
    all.extend(scenarios![On::BareServer(&[]) => nor_does_one_that_keeps_the_releases_crds]);
    all
}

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

async fn an_upgrade_reboots_no_node_and_restarts_no_pod(world: World) {
    for case in &CASES {
        world.cluster.reset().await.unwrap();
        case.restore(&world).await;
        let before = disruptive_parts(&world).await;
        assert!(before.len() >= values(case.name).len());
        let mut process = case.start(coppice(admin(&world)));
        // Both groups and the scheduler are done, and strays have been looked for.
        let has_finished = async || {
            let metrics = process.metrics(&world).await;
            let disruptions = disruptions(&world, &before).await;
            assert!(disruptions.is_empty(), "{}: {}", case.name, disruptions.join("\n"));
            let pruned = ["NUMAResourcesOperator", "work=\"Prune\"", "state=\"done\""];
            let pruned = total(&metrics, "coppice_pass_duration_seconds_count", &pruned) > 0.0;
            (["done", "ongoing", "failed"].map(|state| total(&metrics, "coppice_trees", &[state])), pruned)
        };
        world.until(has_finished, ([3.0, 0.0, 0.0], true)).await;
        process.signal("TERM").await;
        assert_eq!(process.exit_code(&world).await, Some(0));
        assert_eq!(disruptions(&world, &before).await.join("\n"), "", "{}", case.name);
        assert_eq!(world.verdict().await, "Available", "{}", case.name);
    }
}

async fn nor_does_one_that_keeps_the_releases_crds(world: World) {
    install_released_crds(&world).await;
    an_upgrade_reboots_no_node_and_restarts_no_pod(world).await;
}
