//! What a pause holds back is a reboot, later.

use coppice_sandbox::scenario;
use serde_json::json;

use super::user::{Reader, column, documents, file, object, paused, resource};
use crate::{
    kinds::POOL,
    stage::{custom, exporter, machine_config, plain, with_period},
    world::World,
};

#[scenario(real)]
async fn a_pause_puts_a_reboot_off(mut world: World) {
    let reader = Reader::of(&world, &["*"]).await;
    world.available_with(&["a", "b"], [plain("a"), plain("b")]).await;
    world.stop().await;
    let edited = file([with_period(plain("a"), "1m"), plain("b")]);
    for (effects, code) in [("reboot,held", 0), ("restart", 3), ("reboot,restart,held", 3)] {
        assert_eq!(reader.gate(effects, &edited).await.0, code, "{effects}");
    }
    assert_eq!(reader.plan("-f - --fail-on=reboot", "kind: [").await.code, 2);

    let input = documents([&paused(resource([custom("a"), plain("b")]))]);
    let (code, plan) = reader.gate("reboot", &input).await;
    assert_eq!(
        (code, &plan["writes"], &plan["reboots"], &plan["rebootedNodes"]),
        (3, &json!([]), &json!([]), &json!(0))
    );
    assert_eq!(column(&plan["laterReboots"], &["pool", "nodes", "paused"]), ["a 3 false"]);
    let text = reader.plan("-f -", &input).await.stdout;
    assert!(
        text.ends_with("nothing yet. 3 nodes in 1 pool would REBOOT once nothing is paused. 1 held back.\n"),
        "{text}"
    );

    world.patch(POOL, "a", json!({"spec": {"paused": true}})).await;
    let input = file([custom("a"), plain("b")]);
    let (code, plan) = reader.gate("held", &input).await;
    assert_eq!((code, &plan["rebootedNodes"], &plan["laterRebootedNodes"]), (3, &json!(0), &json!(3)));
    assert_eq!(column(&plan["laterWrites"], &["name"]), [machine_config("a"), exporter("a")]);
    assert_eq!(column(&plan["laterPods"], &["effect", "count"]), ["restart 3"]);
    assert_eq!(reader.gate("reboot,restart", &file([plain("a"), plain("b")])).await.0, 0);

    // The same file may resume the pool, or pause another.
    let pool = |name, paused| object(POOL, name, json!({"paused": paused}));
    let input = documents([&resource([custom("a"), custom("b")]), &pool("a", false), &pool("b", true)]);
    let plan = reader.changes("-f -", &input).await;
    assert_eq!(["reboots", "laterReboots"].map(|key| column(&plan[key], &["pool"]).concat()), ["a", "b"]);
}

#[scenario(real)]
async fn resuming_a_pool_reboots_it_for_what_has_waited(mut world: World) {
    let reader = Reader::of(&world, &["*"]).await;
    world.available_with(&["a"], [plain("a")]).await;
    world.set_groups([custom("a")]).await;
    world.until(async || world.exists(crate::kinds::MACHINE_CONFIG, &machine_config("a")).await, true).await;
    world.stop().await;
    world.patch(POOL, "a", json!({"spec": {"paused": true}})).await;
    world.render_pool("a").await;
    world.report_pool("a", 0).await;

    let plan = reader.gate("reboot", &file([custom("a")])).await.1;
    assert_eq!(column(&plan["laterReboots"], &["pool", "nodes"]), ["a 3"]);
    let resume = object(POOL, "a", json!({"paused": false}));
    let plan = reader.changes("-f -", &documents([&resume])).await;
    assert_eq!(
        column(&plan["reboots"], &["pool", "nodes", "machineConfigs"]),
        [format!("a 3 [{}]", machine_config("a"))]
    );
    // The nodes never got the policy, so giving it up costs nothing.
    let (code, plan) = reader.gate("reboot", &documents([&resume, &resource([plain("a")])])).await;
    assert_eq!(code, 0, "{plan}");
}
