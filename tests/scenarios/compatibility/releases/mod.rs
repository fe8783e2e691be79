//! What differs between the supported releases, for each of them.

mod programs;
mod refusal;
mod takeover;
mod turns;
mod upgrade;

use serde_json::json;

use super::moves::{CLUSTER_OPERATOR, set_version};
use crate::{
    kinds::MACHINE_CONFIG,
    stage::{RELEASE_VERSION, ROLE_LABEL},
    world::World,
};

/// A version of each row of the release table, and the tag of upstream's image for it.
const RELEASES: [(&str, &str); 8] = [
    ("4.16.50", "4.16.999-snapshot"),
    ("4.17.41", "4.17.999-snapshot"),
    ("4.18.24", "4.18.999-snapshot"),
    ("4.19.11", "4.19.999-snapshot"),
    ("4.20.1", "4.20.999-snapshot"),
    ("4.21.1", "4.21.999-snapshot"),
    ("4.22.1", "4.22.999-snapshot"),
    ("5.0.0", "5.0.999-snapshot"),
];

/// The Cluster Version Operator's last move in an upgrade.
async fn set_machines_version(world: &World, version: &str) {
    if !world.exists(CLUSTER_OPERATOR, "machine-config").await {
        world.put(CLUSTER_OPERATOR, "machine-config", json!({"spec": {}})).await;
    }
    let versions =
        [json!({"name": "operator-image", "version": "a/b"}), json!({"name": "operator", "version": version})];
    world.patch_status(CLUSTER_OPERATOR, "machine-config", json!({"versions": versions})).await;
}

/// The Machine Config Operator's move: from now on the pools of this role are rendered for this release.
async fn publish_release(world: &World, role: &str, version: &str) {
    let metadata = json!({"labels": {ROLE_LABEL: role}, "annotations": {RELEASE_VERSION: version}});
    let files = [json!({"path": "/etc/os-release", "contents": {"source": format!("data:,{version}")}})];
    let config = json!({"metadata": metadata, "spec": {"config": {"storage": {"files": files}}}});
    world.put(MACHINE_CONFIG, &format!("00-{role}"), config).await;
}

async fn install(world: &mut World, version: &str, roles: &[&str]) {
    world.settings.version = None;
    set_version(world, version).await;
    set_machines_version(world, version).await;
    for role in roles {
        publish_release(world, role, version).await;
    }
}

/// All of an upgrade that comes before the nodes.
async fn upgrade_control_plane(world: &World, version: &str, pools: &[&str]) {
    set_version(world, version).await;
    world.quiet().await;
    set_machines_version(world, version).await;
    for pool in pools {
        publish_release(world, pool, version).await;
        world.render_pool(pool).await;
        world.report_pool(pool, 0).await;
    }
    world.quiet().await;
}

/// Stops the operator and empties the cluster, for the next release.
async fn start_over(world: &mut World) {
    world.stop().await;
    world.cluster.reset().await.unwrap();
    world.proxy.clear();
}
