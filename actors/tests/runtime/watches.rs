//! Watches that are slow, silent, expired or refused.

use coppice_sandbox::{Fault, Request, Verb, scenario};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use tokio::time::sleep;

use crate::{kinds::Grove, world::*};

async fn watching(world: &World) -> Running {
    world.plant(json!({"a": {"value": 1}})).await;
    let running = world.start();
    world.ready().await;
    let open = |request: &Request| request.verb == Verb::Watch && request.code == Some(200);
    world.until("the watches are open", async || world.sent(open).len() == 3).await;
    world.proxy.clear();
    running
}

#[scenario(memory, real)]
async fn a_deletion_missed_by_an_expired_watch_is_found_by_the_relist(world: World) {
    let _running = watching(&world).await;
    let maps = asks(Verb::Watch, "configmaps");
    let _silent = world.proxy.inject(maps, Fault::HoldEvents);
    world.delete::<ConfigMap>("g-a").await;
    let _expired = world.proxy.inject(maps, Fault::Expire).times(1);
    world.proxy.cut_watches(maps);
    world.grown("a", 1).await;
    assert_eq!(world.sent(asks(Verb::List, "configmaps")).len(), 1);
}

#[scenario(memory, real)]
async fn a_refused_watch_shows_in_health_while_other_kinds_go_on(world: World) {
    let running = watching(&world).await;
    let refused = world.proxy.inject(asks(Verb::Watch, "configmaps"), Fault::Status(403));
    world.proxy.cut_watches(|_| true);
    world.until("it is not ready", async || !running.health.is_ready()).await;
    let down: Vec<_> = running.health.watches().into_iter().filter(|watch| !watch.is_up()).collect();
    assert_eq!(down.iter().map(|watch| &*watch.watch.kind).collect::<Vec<_>>(), ["ConfigMap"]);
    world.edit(json!({"a": {"value": 2}})).await;
    world.grown("a", 2).await;
    world.reaches("WatchFailing").await;

    world.delete::<ConfigMap>("g-a").await;
    drop(refused);
    world.grown("a", 2).await;
    world.ready().await;
    assert!(running.health.is_ready());
}

#[scenario(memory, real)]
async fn one_undecodable_object_stops_no_other(world: World) {
    world.create::<Grove>("listed", json!({"spec": {"trees": 7}})).await;
    let running = watching(&world).await;
    world.create::<Grove>("watched", json!({"spec": {"plan": "Unheard of"}})).await;
    world.edit(json!({"a": {"value": 2}})).await;
    world.ready().await;
    assert!(running.health.is_ready());
}

#[scenario(memory)]
async fn a_silent_watch_is_replaced_within_ninety_seconds(world: World) {
    let _running = watching(&world).await;
    let _silent = world.proxy.inject(asks(Verb::Watch, "groves"), Fault::HoldEvents).times(1);
    world.edit(json!({"a": {"value": 2}})).await;
    let took = world.until("the edit is followed", async || world.value("a").await == Some(2)).await;
    assert!((seconds(60)..seconds(90)).contains(&took), "{took:?}");
}

#[scenario(memory)]
async fn refused_and_dropped_watches_back_off(world: World) {
    let _running = watching(&world).await;
    let _refused = world.proxy.inject(asks(Verb::Watch, "configmaps"), Fault::Status(403));
    let _expired = world.proxy.inject(asks(Verb::Watch, "plots"), Fault::Expire);
    for _ in 0..1200 {
        world.proxy.cut_watches(|_| true);
        sleep(seconds(1) / 20).await;
    }
    for resource in ["configmaps", "plots", "groves"] {
        let tries = world.sent(asks(Verb::Watch, resource)).len();
        assert!((5..15).contains(&tries), "{tries} watches of {resource} in a minute");
    }
}

#[scenario(memory)]
async fn lagging_watches_cause_no_repeated_write_and_no_step_back(world: World) {
    let _running = watching(&world).await;
    let _lag = world.proxy.inject(|_| true, Fault::LagEvents(seconds(5)));
    for value in [2, 3] {
        world.edit(json!({"a": {"value": value}})).await;
        sleep(seconds(2)).await;
    }
    sleep(seconds(60)).await;
    let values: Vec<_> =
        world.sent(is_child_write).into_iter().map(|write| write.body.unwrap()["data"].take()).collect();
    assert_eq!(values, [json!({"value": "2"}), json!({"value": "3"})]);
    assert!(world.sent(is_status_write).len() <= 2);
    assert_eq!(world.ready().await["trees"]["a"]["value"], 3);
}

#[scenario(memory)]
async fn nothing_runs_until_a_slow_paged_list_is_whole(world: World) {
    for number in 0..600 {
        world.create::<ConfigMap>(&format!("filler-{number}"), json!({})).await;
    }
    world.settled(json!({"a": {"needs": "filler-599"}})).await.stop().await;
    let held = world.proxy.inject(asks(Verb::List, "configmaps"), Fault::Hold);
    let second_page = world.proxy.inject(|request| request.query.contains("continue="), Fault::Expire).times(1);
    let running = world.start();
    sleep(seconds(40)).await;
    assert!(!running.health.is_ready());
    assert_eq!(world.journal.count("g-a"), 0);
    drop(held);
    sleep(seconds(30)).await;
    assert!(running.health.is_ready());
    assert_eq!((second_page.hits(), world.journal.count("g-a"), world.proxy.writes().len()), (1, 1, 0));
}
