//! `approval: Manual`.

use coppice_sandbox::scenario;
use serde_json::json;

use crate::{
    kinds::MACHINE_CONFIG,
    stage::{custom, machine_config, with_period},
    world::World,
};

#[scenario(memory, real)]
async fn a_token_works_once_and_may_stay(mut world: World) {
    world.available_under(&["a"], json!({"approval": "Manual"})).await;
    let mut tokens = Vec::new();
    for (groups, before, after) in [(vec![custom("a")], "", "a"), (vec![], "a", ""), (vec![custom("a")], "", "a")] {
        world.set_groups(groups).await;
        let approval = world.approval("a").await;
        world.until_policy(before).await;
        assert!(!tokens.contains(&approval["token"]));
        // Each under a key of its own, so that all stay.
        let annotation = format!("approval.coppice.dev/{}", tokens.len());
        world.approve(&json!({"annotation": annotation, "token": approval["token"]})).await;
        world.until_policy(after).await;
        world.converge(&["a"]).await;
        tokens.push(approval["token"].clone());
    }
    // Making good what someone has changed or deleted is one more reboot.
    world.patch(MACHINE_CONFIG, &machine_config("a"), json!({"spec": {"config": {"storage": {"files": []}}}})).await;
    tokens.push(world.approval("a").await["token"].take());
    assert_eq!((&world.turns().await[0]["action"], world.writes(MACHINE_CONFIG).len()), (&json!("change"), 3));
    world.delete(MACHINE_CONFIG, &machine_config("a")).await;
    world.until(async || tokens.contains(&world.approval("a").await["token"]), false).await;
    world.until_policy("").await;
}

#[scenario(memory)]
async fn a_token_outlasts_a_restart_and_other_edits(mut world: World) {
    world.available_under(&["a"], json!({"approval": "Manual"})).await;
    world.set_groups([custom("a")]).await;
    let approval = world.approval("a").await;
    world.until_says("a", "to create its MachineConfig, which reboots a; run `coppice approve a`").await;
    world.stop().await;
    world.proxy.clear();
    world.start();
    world.quiet().await;
    assert_eq!(world.proxy.writes().len(), 0);
    world.set_groups([with_period(custom("a"), "30s")]).await;
    world.until_period("a", "30s").await;
    world.approve(&approval).await;
    world.until_policy("a").await;
}

#[scenario(memory)]
async fn an_approval_does_not_cover_a_pool_that_inherits_later(mut world: World) {
    world.available_under(&["worker"], json!({"approval": "Manual"})).await;
    world.set_groups([custom("worker")]).await;
    let for_one_pool = world.approval("worker").await;
    world.add_pools(&["cnf"]).await;
    world.inherit_from_worker("cnf").await;
    world.until_says("worker", "which reboots cnf, worker").await;
    world.approve(&for_one_pool).await;
    world.until_policy("").await;
}

#[scenario(memory)]
async fn an_unapproved_pool_holds_up_no_other(mut world: World) {
    world.available_under(&["a", "b"], json!({"approval": "Manual", "maxRebootingPools": 1})).await;
    world.set_groups(["a", "b"].map(custom)).await;
    world.approve(&world.approval("b").await).await;
    world.until_turns("b Held, a WaitingForApproval").await;
    world.approve(&world.approval("a").await).await;
    world.until_turns("b Held, a WaitingForTurn").await;
    world.finish_adding("b").await;
    world.until_policy("a,b").await;
}
