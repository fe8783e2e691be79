//! `windows`. The calendar itself has unit tests.

use std::time::Duration;

use coppice_sandbox::scenario;
use serde_json::json;
use tokio::time::sleep;

use super::admin::{until_minute, wall_clock};
use crate::{kinds::MACHINE_CONFIG, stage::custom, world::World};

#[scenario(memory)]
async fn a_write_waits_for_its_window_without_a_request_and_a_pool_rolls_past_its_end(mut world: World) {
    // From 23:50 to 00:10 in UTC.
    let windows = json!([{"start": "08:50", "end": "09:10", "timeZone": "Asia/Tokyo"}]);
    until_minute(23 * 60).await;
    let opens = format!("{}T23:50:00Z", wall_clock().strftime("%F"));
    world.available_under(&["a", "b"], json!({"maxRebootingPools": 1, "windows": windows})).await;
    world.set_groups(["a", "b"].map(custom)).await;
    world.until_turns("a WaitingForWindow, b WaitingForWindow").await;
    world.until_says("a", &format!("a waits for the window that opens at {opens} to create")).await;
    assert_eq!(world.turns().await[0]["opensAt"], opens);
    world.quiet().await;
    world.proxy.clear();
    until_minute(23 * 60 + 49).await;
    sleep(Duration::from_secs(59)).await;
    let is_for_watch = |verb| matches!(verb, coppice_sandbox::Verb::Watch | coppice_sandbox::Verb::List);
    assert!(world.proxy.requests().iter().all(|request| is_for_watch(request.verb)));
    sleep(Duration::from_secs(2)).await;
    assert_eq!(world.with_policy().await, "a");

    until_minute(11).await;
    world.until_turns("a Held, b WaitingForWindow").await;
    world.finish_adding("a").await;
    world.until_turns("b WaitingForWindow").await;
    world.until_reason("a", "Done").await;
    assert_eq!(world.writes(MACHINE_CONFIG).len(), 1);
}
