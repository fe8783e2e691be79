//! Whatever holds one node group up, the others go on.

use std::time::Duration;

use coppice_sandbox::{Fault, Request, Verb, scenario};
use serde_json::json;
use tokio::time::Instant;

use crate::{
    kinds::{DAEMON_SET, MACHINE_CONFIG, POOL, SERVICE},
    stage::{NODES, custom, exporter, machine_config, plain, with_period},
    world::World,
};

fn writes_daemon_set_of(pool: &'static str) -> impl Fn(&Request) -> bool + Send + Sync {
    move |request| request.is_write() && request.resource == "daemonsets" && request.name == Some(exporter(pool))
}

#[scenario(memory, real)]
async fn a_pending_pool_holds_back_only_its_own_daemon_set(mut world: World) {
    world.add_pools(&["a", "b", "c"]).await;
    world.set_groups([custom("a"), plain("b"), custom("c")]).await;
    world.start();
    world.report_pods("b", NODES, NODES).await;
    world.until_verdict("Progressing/MachineConfigPoolIsUpdating: 1/3 completed, 2/3 updating; a is updating").await;
    assert_eq!(world.condition("Available").await["status"], "False");
    assert!(world.exists(MACHINE_CONFIG, &machine_config("a")).await);
    assert!(!world.exists(DAEMON_SET, &exporter("a")).await);

    world.set_groups([custom("a"), with_period(plain("b"), "1m"), custom("c")]).await;
    world.until_period("b", "1m0s").await;
    world.settle_pool("c").await;
    world.report_pods("b", NODES, NODES).await;
    world.report_pods("c", NODES, NODES).await;
    world.until_verdict("Progressing/MachineConfigPoolIsUpdating: 2/3 completed, 1/3 updating; a is updating").await;
    assert!(!world.exists(DAEMON_SET, &exporter("a")).await);

    world.converge(&["a"]).await;
}

#[scenario(memory, real)]
async fn a_paused_pool_gets_no_write_and_holds_back_no_other(mut world: World) {
    world.add_pools(&["a", "b", "c"]).await;
    for pool in ["c", "a"] {
        world.patch(POOL, pool, json!({"spec": {"paused": true}})).await;
    }
    world.set_groups([custom("c"), custom("a"), plain("b")]).await;
    world.start();
    world
        .until_verdict(
            "Progressing/DaemonSetIsUpdating: 3/3 updating; numaresources/numaresourcesoperator-b is updating",
        )
        .await;
    world.report_pods("b", NODES, NODES).await;
    world.until_verdict("Progressing/Progressing: 1/3 completed, 2/3 updating").await;
    let paused = world.condition("MachineConfigPoolPaused").await;
    assert_eq!((&paused["status"], &paused["message"]), (&json!("True"), &json!("detected paused MCPs: a, c")));
    assert_eq!(world.writes(DAEMON_SET), ["Create numaresourcesoperator-b"]);
    assert_eq!(world.writes(MACHINE_CONFIG), [""; 0]);

    for pool in ["c", "a"] {
        world.patch(POOL, pool, json!({"spec": {"paused": false}})).await;
    }
    world.converge(&["a", "c"]).await;
    assert_eq!(world.condition("MachineConfigPoolPaused").await["status"], "False");
}

#[scenario(memory, real)]
async fn toggling_the_policy_of_a_paused_pool_costs_one_write(mut world: World) {
    world.available_with(&["a"], [plain("a")]).await;
    world.patch(POOL, "a", json!({"spec": {"paused": true}})).await;
    let held = "Progressing/Progressing: 1/1 updating";
    for (group, verdict) in [(custom("a"), held), (plain("a"), "Available"), (custom("a"), held)] {
        world.set_groups([group]).await;
        world.until_verdict(verdict).await;
    }
    assert_eq!(world.writes(MACHINE_CONFIG), [""; 0]);
    world.patch(POOL, "a", json!({"spec": {"paused": false}})).await;
    world.converge(&["a"]).await;
    assert_eq!(world.writes(MACHINE_CONFIG), ["Create 51-numaresourcesoperator-a"]);
}

#[scenario(memory, real)]
async fn a_denied_write_fails_one_tree_until_it_is_allowed(mut world: World) {
    world.add_pools(&["a", "b"]).await;
    world.set_groups([plain("a"), plain("b")]).await;
    let denial = world.proxy.inject(writes_daemon_set_of("a"), Fault::Status(403));
    world.start();
    world.report_pods("b", NODES, NODES).await;
    let start = "Degraded/InternalError: 1/2 completed, 1/2 failed; cannot create DaemonSet numaresources/numaresourcesoperator-a: ";
    world.until(async || world.verdict().await.starts_with(start), true).await;
    assert_eq!(world.step("a").unwrap().reason(), "DaemonSetFailed");

    // No event follows, so only the tree's own retry can notice.
    drop(denial);
    world.report_pods("a", NODES, NODES).await;
    world.until_verdict("Available").await;
}

#[scenario(memory, real)]
async fn a_write_that_hangs_delays_no_other_tree(mut world: World) {
    world.available_with(&["a", "b"], [plain("a"), plain("b")]).await;
    let hang = world.proxy.inject(writes_daemon_set_of("a"), Fault::Hold);
    world.set_groups([with_period(plain("a"), "20s"), plain("b")]).await;
    world.until(async || hang.hits(), 1).await;
    world.set_groups([with_period(plain("a"), "20s"), with_period(plain("b"), "30s")]).await;
    world.until_period("b", "30s").await;
    world.report_pods("b", NODES, NODES).await;
    world.until_verdict("Progressing/Progressing: 1/2 completed, 1/2 updating").await;

    drop(hang);
    world.until_period("a", "20s").await;
    world.converge(&["a"]).await;
}

#[scenario(memory, real)]
async fn a_panicking_tree_is_shown_and_restarted(mut world: World) {
    world.available_with(&["a", "b"], [plain("a"), plain("b")]).await;
    let panic = world.proxy.inject(writes_daemon_set_of("a"), Fault::Panic);
    world.set_groups([with_period(plain("a"), "20s"), with_period(plain("b"), "30s")]).await;
    world.until_period("b", "30s").await;
    world.report_pods("b", NODES, NODES).await;
    world.until_verdict("Degraded/InternalError: 1/2 completed, 1/2 failed; the pass panicked: injected fault").await;

    drop(panic);
    world.until_period("a", "20s").await;
    world.converge(&["a"]).await;
}

#[scenario(memory, real)]
async fn a_failing_shared_object_is_reported_and_retried(mut world: World) {
    world.add_pools(&["a"]).await;
    world.set_groups([plain("a")]).await;
    let denial =
        world.proxy.inject(|request| request.is_write() && request.resource == SERVICE.plural, Fault::Status(403));
    world.start();
    let start =
        "Degraded/InternalError: 1/1 updating; cannot create Service numaresources/numaresources-rte-metrics-service: ";
    world.until(async || world.verdict().await.starts_with(start), true).await;
    assert_eq!(world.condition("MachineConfigPoolPaused").await["status"], "Unknown");
    assert!(!world.exists(DAEMON_SET, &exporter("a")).await);
    drop(denial);
    world.converge(&["a"]).await;
}

fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("pool-{number}")).collect()
}

#[scenario(memory)]
async fn a_hundred_stuck_trees_do_not_delay_a_healthy_one(mut world: World) {
    let names = numbered(101);
    let pools: Vec<_> = names.iter().map(String::as_str).collect();
    world.available_with(&pools, pools.iter().map(|pool| plain(pool))).await;
    let is_stuck = |request: &Request| {
        request.verb == Verb::Patch && request.resource == "daemonsets" && request.name != Some(exporter("pool-0"))
    };
    let _slow = world.proxy.inject(is_stuck, Fault::Delay(Duration::from_secs(5)));
    let groups = |healthy| {
        pools.iter().enumerate().map(move |(at, pool)| with_period(plain(pool), if at == 0 { healthy } else { "20s" }))
    };
    world.set_groups(groups("10s")).await;
    world.until(async || world.writes(DAEMON_SET).is_empty(), false).await;

    let edited = Instant::now();
    world.set_groups(groups("30s")).await;
    world.until_period("pool-0", "30s").await;
    assert!(edited.elapsed() < Duration::from_secs(1), "{:?} of paused time", edited.elapsed());
}

#[scenario(memory)]
async fn one_edit_among_many_trees_costs_three_writes(mut world: World) {
    let names = numbered(50);
    let pools: Vec<_> = names.iter().map(String::as_str).collect();
    world.available_with(&pools, pools.iter().map(|pool| plain(pool))).await;
    world
        .set_groups(pools.iter().map(|pool| with_period(plain(pool), if *pool == "pool-7" { "1h" } else { "10s" })))
        .await;
    world.until_period("pool-7", "1h0m0s").await;
    // A tree that waits for its pods sends nothing, however long they take.
    tokio::time::sleep(Duration::from_secs(900)).await;
    world.report_pods("pool-7", NODES, NODES).await;
    world.until_verdict("Available").await;
    let sent: Vec<_> =
        world.proxy.requests().iter().map(|request| format!("{:?} {}", request.verb, request.resource)).collect();
    assert_eq!(sent, ["Patch daemonsets", "Patch numaresourcesoperators", "Patch numaresourcesoperators"]);
}
