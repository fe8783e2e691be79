//! The health check for Argo CD, run on the statuses that the operator writes.
//!
//! `COPPICE_TEST_LUA` names an interpreter for Lua 5.1, which is Argo CD's version.

use std::process::Command;

use coppice_sandbox::scenario;
use serde_json::{Value, json};

use super::tools::deploy;
use crate::{
    kinds::{OPERATOR, POOL},
    stage::{custom, plain},
    world::{ROOT, World},
};

fn literal(value: &Value) -> String {
    let table = |entries: Vec<String>| format!("{{{}}}", entries.join(","));
    match value {
        Value::Null => "nil".into(),
        Value::Array(items) => table(items.iter().map(literal).collect()),
        Value::Object(fields) => table(fields.iter().map(|(key, it)| format!("[{key:?}]={}", literal(it))).collect()),
        scalar => scalar.to_string(),
    }
}

/// Like Argo CD, this gives the script the object as `obj`, and no string or math library.
async fn health(world: &World) -> String {
    let object = literal(&world.get(OPERATOR, ROOT).await);
    let program = format!(
        "local check = assert(loadfile('health.lua')); getmetatable('').__index = nil
         print(setfenv(check, {{obj = {object}, ipairs = ipairs, pairs = pairs}})().status)"
    );
    let mut lua = Command::new(std::env::var_os("COPPICE_TEST_LUA").unwrap());
    let output = lua.current_dir(deploy().join("argocd")).args(["-e", &program]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

async fn settles_as(world: &World, wanted: &str) {
    world.quiet().await;
    assert_eq!(health(world).await, wanted, "{:#}", world.status().await);
}

#[scenario(memory(needs = "COPPICE_TEST_LUA"))]
async fn a_rollout_that_only_waits_is_suspended_and_one_that_moves_is_progressing(mut world: World) {
    world.available_under(&["a", "b"], json!({"maxRebootingPools": 1, "approval": "Manual"})).await;
    settles_as(&world, "Healthy").await;
    world.set_groups(["a", "b"].map(custom)).await;
    world.until_turns("a WaitingForApproval, b WaitingForApproval").await;
    settles_as(&world, "Suspended").await;
    for (pool, turns) in [("a", "a Held, b WaitingForApproval"), ("b", "a Held, b WaitingForTurn")] {
        world.approve(&world.approval(pool).await).await;
        world.until_turns(turns).await;
        settles_as(&world, "Progressing").await;
    }
}

#[scenario(memory(needs = "COPPICE_TEST_LUA"))]
async fn a_pause_is_suspended_a_failure_is_degraded_and_an_old_status_is_progressing(mut world: World) {
    world.available_with(&["a"], [plain("a")]).await;
    world.patch(POOL, "a", json!({"spec": {"paused": true}})).await;
    world.set_groups([custom("a")]).await;
    world.until_reason("a", "MachineConfigPoolPaused").await;
    settles_as(&world, "Suspended").await;
    world.set_groups([plain("a"), plain("misspelt")]).await;
    settles_as(&world, "Degraded").await;

    world.stop().await;
    world.set_groups([plain("a")]).await;
    assert_eq!(health(&world).await, "Progressing");
    let annotations = json!({"config.numa-operator.openshift.io/pause-reconciliation": "enabled"});
    world.patch(OPERATOR, ROOT, json!({"metadata": {"annotations": annotations}})).await;
    assert_eq!(health(&world).await, "Suspended");
}
