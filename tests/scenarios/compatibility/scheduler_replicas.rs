//! How many scheduler pods run, and that two never schedule at once.

use coppice_sandbox::scenario;
use serde_json::{Value, json};

use super::moves::*;
use crate::{kinds::NODE, world::World};

const FAILED: &str = "Degraded/InternalError: failed to compute scheduler replicas";

async fn replicas(world: &World) -> Value {
    world.field(DEPLOYMENT, SECONDARY, "/spec/replicas").await
}

#[scenario(memory, real)]
async fn the_count_follows_the_nodes_and_their_labels(mut world: World) {
    add_nodes(&world, "joined", 4, json!({})).await;
    add_nodes(&world, "valued", 3, json!({CONTROL_PLANE: "true"})).await;
    set_scheduler(&world, json!({})).await;
    world.start();
    until_scheduler(&world, &format!("{FAILED}: there are no control-plane nodes")).await;
    assert!(world.proxy.writes().iter().all(|request| request.resource == SCHEDULER.plural));

    for (index, wanted) in [1, 1, 3, 3].into_iter().enumerate() {
        world.patch(NODE, &format!("joined{index}"), json!({"metadata": {"labels": {CONTROL_PLANE: ""}}})).await;
        world.until(async || replicas(&world).await, wanted).await;
        assert_eq!(scheduler_setting(&world, "/leaderElection/leaderElect").await, wanted > 1);
    }
    for wanted in [4, 0] {
        set_scheduler(&world, json!({"replicas": wanted})).await;
        converge_scheduler(&world).await;
        assert_eq!(replicas(&world).await, wanted);
    }
}

#[scenario(memory, real)]
async fn too_few_nodes_are_reported_and_hold_back_no_other_change(mut world: World) {
    available_scheduler(&mut world, 3, json!({"replicas": 3})).await;
    let short =
        |asked| format!("{FAILED}: replicas: {asked} is more than the number of control-plane nodes, which is 2");
    world.delete(NODE, "cp2").await;
    until_scheduler(&world, &short(3)).await;
    assert_eq!(world.writes(DEPLOYMENT), [""; 0]);

    set_scheduler(&world, json!({"replicas": 300, "logLevel": "Debug"})).await;
    until_scheduler(&world, &short(300)).await;
    assert_eq!(scheduler_template(&world, "/spec/containers/0/args/1").await, "-v=4");
    assert_eq!(replicas(&world).await, 3);

    set_scheduler(&world, json!({"replicas": 3})).await;
    add_nodes(&world, "new", 1, json!({CONTROL_PLANE: ""})).await;
    converge_scheduler(&world).await;
}

#[scenario(memory, real)]
async fn a_pod_without_leader_election_stops_before_another_starts(mut world: World) {
    available_scheduler(&mut world, 3, json!({})).await;
    let shape = async || {
        let spec = world.field(DEPLOYMENT, SECONDARY, "/spec").await;
        format!("{} {}", spec["replicas"], spec["strategy"]["type"].as_str().unwrap())
    };
    assert_eq!(shape().await, "3 RollingUpdate");
    set_scheduler(&world, json!({"replicas": 1})).await;
    converge_scheduler(&world).await;
    assert_eq!(shape().await, "1 Recreate");

    set_scheduler(&world, json!({"replicas": 3})).await;
    world.until(shape, "3 Recreate").await;
    let template = scheduler_template(&world, "").await;
    report_scheduler(&world, 1, 0, &[]).await;
    world.quiet().await;
    assert_eq!(shape().await, "3 Recreate");
    converge_scheduler(&world).await;
    assert_eq!((shape().await.as_str(), scheduler_template(&world, "").await), ("3 RollingUpdate", template));
}

#[scenario(memory, real)]
async fn either_role_label_makes_a_control_plane_node(mut world: World) {
    const MASTER: &str = "node-role.kubernetes.io/master";
    add_nodes(&world, "old", 1, json!({MASTER: ""})).await;
    available_scheduler(&mut world, 0, json!({})).await;
    assert_eq!(replicas(&world).await, 1);
    add_nodes(&world, "both", 1, json!({MASTER: "", CONTROL_PLANE: ""})).await;
    world.quiet().await;
    assert_eq!(replicas(&world).await, 1);
    add_nodes(&world, "new", 1, json!({CONTROL_PLANE: ""})).await;
    world.until(async || replicas(&world).await, 3).await;
}
