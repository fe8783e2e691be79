//! `coppice status --wait`.

use coppice_operator::simulated::Pool;
use coppice_sandbox::scenario;
use serde_json::{Value, json};

use super::{
    process::{Ended, Running, run},
    simulation::simulate,
};
use crate::{
    kinds::POOL,
    stage::{custom, plain},
    world::World,
};

fn wait(kubeconfig: &str, flags: &[&str]) -> Ended {
    run(&[&["status", "--wait", "--kubeconfig", kubeconfig], flags].concat(), "")
}

#[track_caller]
fn assert_fails(ended: Ended, code: i32, cause: &str) {
    assert!(ended.code == Some(code) && ended.errors.contains(cause), "{ended:?}");
}

#[scenario(real)]
async fn a_wait_ends_with_the_present_generation_or_its_timeout(mut world: World) {
    let kubeconfig = &world.cluster.kubeconfig().unwrap().display().to_string();
    let start = || Running::start(&["status", "--wait", "--kubeconfig", kubeconfig]);
    let look = || wait(kubeconfig, &["--timeout", "0"]);
    assert_fails(wait(kubeconfig, &["--timeout", "soon"]), 2, "soon");
    assert_fails(wait(kubeconfig, &["--watch"]), 2, "cannot be used with");
    assert_fails(run(&["status", "--timeout", "1s"], ""), 2, "--wait");
    assert_fails(look(), 4, "not Ready after 0s: this cluster has no NUMAResourcesOperator");

    let (mut waiting, mut interrupted) = (start(), start());
    waiting.until("Waiting: this cluster has no").await;
    interrupted.until("Waiting: this cluster has no").await;
    assert_eq!(interrupted.interrupt().await, Some(130));
    let _running = simulate(&world, world.admin.clone(), &[Pool::new("a", 2).paused()]).await;
    world.set_groups([custom("a")]).await;
    assert_fails(look(), 4, "There is no status yet");
    world.start();
    waiting.until("a Paused").await;
    assert_fails(wait(kubeconfig, &["--timeout", "200ms"]), 4, "is paused");
    world.patch(POOL, "a", json!({"spec": {"paused": false}})).await;
    waiting.until("=> Available").await;
    assert_eq!(waiting.exit_code().await, Some(0));
    let ready = wait(kubeconfig, &["--timeout", "0", "-o", "json"]);
    assert_eq!(
        (ready.code, &serde_json::from_str::<Value>(&ready.out).unwrap()["readiness"]),
        (Some(0), &json!("Ready"))
    );

    // What the status says of an earlier generation ends no wait, either way.
    world.stop().await;
    world.set_groups([custom("a"), plain("missing")]).await;
    assert_fails(look(), 4, "This describes generation 1, and the resource is at generation 2.");
    let waiting = start();
    world.start();
    assert_eq!(waiting.exit_code().await, Some(3));
    assert_fails(look(), 3, "nodeGroups[1].poolName: failed to find MachineConfigPool");
    world.stop().await;
    world.set_groups([custom("a")]).await;
    assert_fails(look(), 4, "This describes generation 2");
}
