//! No reboot goes without its approval and no approval is lost, whatever happens to the record or the operator.

use coppice_sandbox::{Fault, Request, Verb, scenario};
use serde_json::{Value, json};

use crate::{
    kinds::{CONFIG_MAP, MACHINE_CONFIG},
    stage::{custom, machine_config},
    world::World,
};

fn name(record: &Value) -> &str {
    record["metadata"]["name"].as_str().unwrap()
}

fn is_config_write(request: &Request) -> bool {
    request.is_write() && request.resource == MACHINE_CONFIG.plural
}

async fn unapproved(world: &mut World) -> Value {
    world.available_under(&["a"], json!({"approval": "Manual"})).await;
    world.set_groups([custom("a")]).await;
    world.approval("a").await
}

async fn until_another_token(world: &World, spent: &Value) {
    world.until(async || world.approval("a").await == *spent, false).await;
    world.until_policy("").await;
}

#[scenario(memory, real)]
async fn a_deleted_record_is_put_back_with_its_tokens(mut world: World) {
    let approval = unapproved(&mut world).await;
    let record = world.rollout_record().await.unwrap();
    world.delete(CONFIG_MAP, name(&record)).await;
    let stored = async || world.rollout_record().await.map(|it| it["data"]["rollout.json"].clone());
    world.until(stored, Some(record["data"]["rollout.json"].clone())).await;
    world.quiet().await;
    world.stop().await;
    world.approve(&approval).await;
    world.start();
    world.until_policy("a").await;
}

#[scenario(memory)]
async fn a_token_is_spent_before_its_write(mut world: World) {
    let approval = unapproved(&mut world).await;
    let slow = world.proxy.inject(is_config_write, Fault::Hold);
    world.approve(&approval).await;
    world.until(async || slow.hits(), 1).await;
    assert!(!world.rollout_record().await.unwrap().to_string().contains(approval["token"].as_str().unwrap()));
    // Whatever the operator would store after the write is lost, as at a kill.
    let lost =
        world.proxy.inject(|request| request.is_write() && request.resource == CONFIG_MAP.plural, Fault::Disconnect);
    drop(slow);
    world.until(async || world.with_policy().await, "a").await;
    world.stop().await;
    drop(lost);
    world.delete(MACHINE_CONFIG, &machine_config("a")).await;
    world.start();
    until_another_token(&world, &approval).await;
}

#[scenario(memory)]
async fn a_write_that_fails_is_tried_again_on_the_same_approval(mut world: World) {
    let approval = unapproved(&mut world).await;
    for fault in [Fault::Status(500), Fault::Status(403)] {
        let failing = world.proxy.inject(is_config_write, fault);
        world.approve(&approval).await;
        world.until(async || failing.hits() >= 3, true).await;
    }
    world.until_policy("a").await;
}

#[scenario(memory, real)]
async fn a_record_from_a_backup_brings_no_token_back(mut world: World) {
    let mut approval = unapproved(&mut world).await;
    for (is_running, is_new_object) in [(true, false), (false, false), (false, true)] {
        let backup = world.rollout_record().await.unwrap();
        world.approve(&approval).await;
        world.until_policy("a").await;
        if !is_running {
            world.stop().await;
        }
        if is_new_object {
            world.delete(CONFIG_MAP, name(&backup)).await;
        }
        let metadata =
            json!({"labels": backup["metadata"]["labels"], "ownerReferences": backup["metadata"]["ownerReferences"]});
        world.put(CONFIG_MAP, name(&backup), json!({"metadata": metadata, "data": backup["data"]})).await;
        world.delete(MACHINE_CONFIG, &machine_config("a")).await;
        if !is_running {
            world.start();
        }
        until_another_token(&world, &approval).await;
        approval = world.approval("a").await;
    }
}

#[scenario(memory, real)]
async fn a_machine_config_that_is_deleted_while_it_is_adopted_needs_an_approval(mut world: World) {
    world.available_with(&["a"], [custom("a")]).await;
    world.stop().await;
    world.set_rollout(json!({"approval": "Manual"})).await;
    let unmarked = json!({"metadata": {"ownerReferences": null, "annotations": null}});
    world.patch(MACHINE_CONFIG, &machine_config("a"), unmarked).await;
    let slow = world.proxy.inject(|request| is_config_write(request) && request.verb == Verb::Patch, Fault::Hold);
    world.start();
    world.until(async || slow.hits(), 1).await;
    world.delete(MACHINE_CONFIG, &machine_config("a")).await;
    drop(slow);
    world.approval("a").await;
    world.until_policy("").await;
}

#[scenario(memory, real)]
async fn an_approval_outlasts_a_pause_and_a_suspension(mut world: World) {
    world.available_under(&["a", "b"], json!({"approval": "Manual", "maxRebootingPools": 1})).await;
    world.set_groups(["a", "b"].map(custom)).await;
    world.approve(&world.approval("a").await).await;
    world.until_policy("a").await;
    world.approve(&world.approval("b").await).await;
    world.until_turns("a Held, b WaitingForTurn").await;
    world.set_paused("b", true).await;
    world.until_turns("a Held").await;
    let mut suspended = custom("b");
    suspended["suspend"] = true.into();
    world.set_groups([custom("a"), suspended]).await;
    world.set_paused("b", false).await;
    world.until_reason("b", "Suspended").await;
    world.set_groups(["a", "b"].map(custom)).await;
    world.settle_pool("b").await;
    world.finish_adding("a").await;
    world.until_policy("a,b").await;
}

#[scenario(memory)]
async fn a_turn_that_is_kept_for_a_write_on_its_way_says_so(mut world: World) {
    world.available_under(&["a", "b"], json!({"maxRebootingPools": 1})).await;
    world.set_groups(["a", "b"].map(custom)).await;
    world.until_policy("a").await;
    world.stop().await;
    let mut record = world.rollout_record().await.unwrap();
    let text = record["data"]["rollout.json"].as_str().unwrap().replace(r#""writing":false"#, r#""writing":true"#);
    let name = record["metadata"]["name"].take();
    world.patch(CONFIG_MAP, name.as_str().unwrap(), json!({"data": {"rollout.json": text}})).await;
    world.start();
    world.finish_adding("a").await;
    world.until_says("b", "in case a write is still on its way").await;
}
