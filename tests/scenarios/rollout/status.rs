//! `coppice status`.

use coppice_operator::simulated::Pool;
use coppice_sandbox::scenario;
use serde_json::{Value, json};

use super::{
    process::{Ended, Running, run, squeezed},
    simulation::simulate,
};
use crate::{
    kinds::{OPERATOR, POOL},
    stage::{custom, plain},
    world::{ROOT, World},
};

fn kubeconfig(world: &World) -> &str {
    world.cluster.kubeconfig().unwrap().to_str().unwrap()
}

fn status(world: &World, format: &str) -> Ended {
    run(&["status", "--kubeconfig", kubeconfig(world), "-o", format], "")
}

#[track_caller]
fn assert_shows(world: &World, wanted: &[&str]) {
    let ended = status(world, "table");
    assert!(ended.code == Some(0) && wanted.iter().all(|text| squeezed(&ended.out).contains(text)), "{ended:?}");
}

#[scenario(real)]
async fn status_shows_what_there_is_and_says_what_is_missing(mut world: World) {
    let absent = status(&world, "table");
    assert!(absent.code == Some(1) && absent.errors.contains("no NUMAResourcesOperator named"), "{absent:?}");
    let _running = simulate(&world, world.admin.clone(), &[Pool::new("a", 2), Pool::new("b", 2).paused()]).await;
    world.set_groups([plain("a"), custom("b")]).await;
    assert_shows(&world, &["There is no status yet"]);

    world.start();
    world.until_verdict("Progressing/Progressing: 1/2 completed, 1/2 updating").await;
    world.stop().await;
    let rows = ["Progressing: 1/2 completed", "✓ a Available", "‖ b Paused"];
    assert_shows(&world, &rows);
    let json: Value = serde_json::from_str(&status(&world, "json").out).unwrap();
    assert_eq!(json["condition"]["type"], "Progressing");
    assert_eq!(json!([json["trees"][0]["phase"], json["trees"][1]["phase"]]), json!(["Available", "Paused"]));
    assert_eq!(json["nodesCovered"]["status"], world.condition("NodesCovered").await["status"]);
    // The Go operator's CRD prunes both.
    let stored = world.status().await;
    assert_eq!(
        (&json["exporterImage"], &json["trees"][0]["nodes"]),
        (&stored["exporterImage"], &stored["trees"][0]["nodes"])
    );
    if stored.get("trees").is_some() {
        assert_shows(&world, &["Exporter image: example.test/exporter:1 (from --image-exporter)", "COVERED", "█ 2/2"]);
    }

    world.patch_status(OPERATOR, ROOT, json!({"trees": null})).await;
    assert_shows(&world, &[&rows[..], &["There is no status.trees"]].concat());
    world.set_groups([plain("a")]).await;
    assert_shows(&world, &["This describes generation 1, and the resource is at generation 2."]);
}

#[scenario(real)]
async fn a_watch_follows_the_resource_through_a_restart_of_the_server(mut world: World) {
    let watch = |format| Running::start(&["status", "--watch", "--kubeconfig", kubeconfig(&world), "-o", format]);
    let (mut table, mut json) = (watch("table"), watch("json"));
    table.until("Waiting: this cluster has no NUMAResourcesOperator").await;
    let _running = simulate(&world, world.admin.clone(), &[Pool::new("a", 2).paused()]).await;
    world.set_groups([custom("a")]).await;
    world.start();
    table.until("a Paused").await;

    world.cluster.restart().await.unwrap();
    table.until("Trying again: cannot read NUMAResourcesOperator").await;
    table.until("Connected.").await;
    world.patch(POOL, "a", json!({"spec": {"paused": false}})).await;
    table.until("a Available").await;
    let line: Value = serde_json::from_str(&json.until(r#""type":"Available""#).await).unwrap();
    assert_eq!(line["trees"][0]["name"], "a");

    world.delete(OPERATOR, ROOT).await;
    table.until("Waiting:").await;
    assert_eq!((table.interrupt().await, json.interrupt().await), (Some(0), Some(0)));
}

#[scenario(real(bare))]
async fn status_tells_when_the_operator_is_not_installed(world: World) {
    let ended = status(&world, "table");
    assert!(ended.code == Some(1) && ended.errors.contains("the operator is not installed"), "{ended:?}");
    for mode in ["--wait", "--nodes"] {
        let other = run(&["status", mode, "--kubeconfig", kubeconfig(&world)], "");
        assert_eq!((other.code, &other.errors), (Some(1), &ended.errors));
    }
}
