//! Faults of the API and the network that users of operators have reported.

use std::time::Duration;

use coppice_operator::{Platform, simulated};
use coppice_sandbox::{Fault, Request, Verb, scenario};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    kinds::{DAEMON_SET, Kind, MACHINE_CONFIG, OPERATOR, POOL},
    stage::{NODES, ROLE_LABEL, custom, exporter, plain, with_period},
    world::{NAMESPACE, World},
};

fn on(kind: Kind, verb: Verb) -> impl Fn(&Request) -> bool + Send + Sync + Copy {
    move |request| request.verb == verb && request.resource == kind.plural
}

#[scenario(memory, real)]
async fn a_stale_resource_at_start_deletes_nothing(mut world: World) {
    world.available_with(&["a", "b"], [custom("a"), plain("b")]).await;
    world.stop().await;
    world.set_groups([custom("b")]).await;
    world.proxy.remember().await.unwrap();
    world.set_groups([custom("a"), plain("b")]).await;
    let _stale = [Fault::Stale, Fault::HoldEvents]
        .map(|fault| world.proxy.inject(|request| request.resource == OPERATOR.plural, fault));
    world.start();
    world.until_verdict("Available").await;
    world.quiet().await;
    assert_eq!(world.child_writes(), [""; 0]);
}

#[scenario(memory, real)]
async fn a_stale_pool_label_at_start_reboots_nothing(mut world: World) {
    world.add_pools(&["a", "b", "c"]).await;
    let label = async |world: &World, pool, member: bool| {
        world.patch(POOL, pool, json!({"metadata": {"labels": {"team": member.then_some("yes")}}})).await;
    };
    label(&world, "a", true).await;
    label(&world, "b", true).await;
    let several = json!({"config.node.openshift-kni.io/multiple-pools-per-tree": "enabled"});
    world.put(OPERATOR, crate::world::ROOT, json!({"metadata": {"annotations": several}})).await;
    let group = json!({"machineConfigPoolSelector": {"matchLabels": {"team": "yes"}}, "annotations": custom("")["annotations"]});
    world.set_groups([group]).await;
    world.start();
    world.converge(&["a", "b"]).await;
    world.stop().await;
    world.proxy.clear();
    // For a moment c stood in for b, and that moment is what the restarted operator sees.
    for swapped in [true, false] {
        label(&world, "b", !swapped).await;
        label(&world, "c", swapped).await;
        if swapped {
            world.proxy.remember().await.unwrap();
        }
    }
    let _stale = [Fault::Stale, Fault::HoldEvents]
        .map(|fault| world.proxy.inject(|request| request.resource == POOL.plural, fault));
    world.start();
    world.until_reason("a,b", "Done").await;
    world.quiet().await;
    assert_eq!(world.child_writes(), [""; 0]);
}

#[scenario(memory, real)]
async fn a_deletion_that_no_watch_delivered_is_found_by_the_next_list(mut world: World) {
    world.available_with(&["a"], [plain("a")]).await;
    let watch = on(DAEMON_SET, Verb::Watch);
    let unheard = world.proxy.inject(watch, Fault::HoldEvents).times(1);
    world.until(async || unheard.hits(), 1).await;
    world.delete(DAEMON_SET, &exporter("a")).await;
    world.quiet().await;
    assert_eq!(world.child_writes(), [""; 0]);
    let _expired = world.proxy.inject(watch, Fault::Expire).times(1);
    world.proxy.cut_watches(watch);
    world.until(async || world.child_writes(), ["Create numaresourcesoperator-a"]).await;
    world.converge(&["a"]).await;
}

#[scenario(memory, real)]
async fn lagging_watches_cause_no_repeated_or_outdated_write(mut world: World) {
    world.available_with(&["a", "b"], [plain("a"), plain("b")]).await;
    let lag =
        world.proxy.inject(|request| request.resource != OPERATOR.plural, Fault::LagEvents(Duration::from_secs(5)));
    for period in ["20s", "30s"] {
        world.set_groups([with_period(custom("a"), period), with_period(plain("b"), period)]).await;
        world.until_period("b", period).await;
    }
    drop(lag);
    world.converge(&["a", "b"]).await;
    let expected = ["Patch numaresourcesoperator-b", "Patch numaresourcesoperator-b", "Patch numaresourcesoperator-a"];
    assert_eq!(world.writes(DAEMON_SET), expected);
    assert_eq!(world.writes(MACHINE_CONFIG), ["Create 51-numaresourcesoperator-a"]);
}

#[scenario(memory, real)]
async fn a_refused_watch_slows_no_other_kind_and_recovers(mut world: World) {
    world.available_with(&["a"], [plain("a")]).await;
    let watches = || world.proxy.requests().iter().filter(|request| on(DAEMON_SET, Verb::Watch)(request)).count();
    for round in 1..=3 {
        world.proxy.cut_watches(|_| true);
        world.until(async || watches() >= round, true).await;
    }
    let is_pool_feed = |request: &Request| request.resource == POOL.plural && !request.is_write();
    let refusal = world.proxy.inject(is_pool_feed, Fault::Status(403));
    world.proxy.cut_watches(is_pool_feed);
    world.until(async || refusal.hits() >= 3, true).await;
    world.set_groups([with_period(plain("a"), "20s")]).await;
    world.until_period("a", "20s").await;
    let tries: Vec<_> = world.proxy.requests().into_iter().filter(|request| request.code == Some(403)).collect();
    assert!(tries.len() < 20, "{} tries without backoff", tries.len());

    world.patch(POOL, "a", json!({"spec": {"paused": true}})).await;
    drop(refusal);
    world.until(async || world.condition("MachineConfigPoolPaused").await["status"].clone(), "True").await;
}

#[scenario(real(bare))]
async fn an_undecodable_pool_fails_only_its_own_group(mut world: World) {
    // The stand-in CRDs take anything, whichever CRDs the other scenarios run under.
    world
        .cluster
        .install_crds([coppice_operator::crds(), simulated::platform_crds(Platform::OpenShift)].concat())
        .await
        .unwrap();
    world.cluster.create_namespace(NAMESPACE).await.unwrap();
    world.put(POOL, "odd", json!({"spec": {"paused": "sometimes", "nodeSelector": 7}})).await;
    let by_role = json!({"machineConfigPoolSelector": {"matchLabels": {ROLE_LABEL: "a"}}, "annotations": custom("")["annotations"]});
    world.available_with(&["a", "b"], [by_role.clone(), plain("b")]).await;

    world.patch(POOL, "a", json!({"spec": {"paused": "sometimes"}})).await;
    world.set_groups([by_role, with_period(plain("b"), "20s")]).await;
    world.until_period("b", "20s").await;
    world.report_pods("b", NODES, NODES).await;
    let problem =
        r#"cannot decode MachineConfigPool a: spec.paused: invalid type: string "sometimes", expected a boolean"#;
    world.until_verdict(&format!("Degraded/InternalError: 1/2 completed, 1/2 failed; {problem}")).await;
    world.patch(POOL, "a", json!({"spec": {"paused": false}})).await;
    world.converge(&["a"]).await;
    assert_eq!(world.child_writes(), ["Patch numaresourcesoperator-b"]);
}

#[scenario(memory, real(needs = "COPPICE_TEST_LONG"))]
async fn a_list_that_hangs_and_then_expires_is_not_taken_for_empty(mut world: World) {
    world.available_with(&["a"], [custom("a")]).await;
    world.stop().await;
    // Enough pools for a second page, which is where the group's own is.
    for number in 0..500 {
        world.add_bare_pool(&format!("{number}-filler")).await;
    }
    let hang = world.proxy.inject(on(POOL, Verb::List), Fault::Hold);
    let second_page = |request: &Request| request.resource == POOL.plural && request.query.contains("continue=");
    let expiry = world.proxy.inject(second_page, Fault::Expire).times(1);
    world.start();
    sleep(Duration::from_secs(30)).await;
    assert_eq!(world.step("a"), None);
    drop(hang);
    world.until_reason("a", "Done").await;
    world.quiet().await;
    assert_eq!((expiry.hits(), world.proxy.writes().len()), (1, 0));
}

#[scenario(memory, real(needs = "COPPICE_TEST_LONG"))]
async fn a_failed_status_write_is_retried_unprompted(mut world: World) {
    world.available_with(&["a"], [plain("a")]).await;
    world.set_groups([with_period(plain("a"), "1d")]).await;
    world.until(async || world.verdict().await.starts_with("Degraded"), true).await;
    let failure = world.proxy.inject(on(OPERATOR, Verb::Patch), Fault::Status(500));
    world.set_groups([plain("a")]).await;
    sleep(Duration::from_secs(20)).await;
    assert_eq!(world.condition("Degraded").await["status"], "True");
    drop(failure);
    world.until_verdict("Available").await;
}

#[scenario(memory, real(needs = "COPPICE_TEST_LONG"))]
async fn a_silent_watch_is_replaced_within_ninety_seconds(mut world: World) {
    world.available_with(&["a"], [plain("a")]).await;
    let silenced = Instant::now();
    let _silence = world.proxy.inject(move |request| request.at <= silenced, Fault::HoldEvents);
    world.set_groups([with_period(plain("a"), "20s")]).await;
    sleep(Duration::from_secs(90)).await;
    assert_eq!(world.template("a", "/spec/containers/0/args/0").await, "--sleep-interval=20s");
    world.converge(&["a"]).await;
}

#[scenario(memory, real(needs = "COPPICE_TEST_LONG"))]
async fn a_flood_of_events_under_slow_status_writes_is_coalesced(mut world: World) {
    let pools: Vec<_> = (0..200).map(|number| format!("pool-{number}")).collect();
    for pool in &pools {
        world.add_bare_pool(pool).await;
    }
    world.config.election = Some(coppice_actors::Election::new(NAMESPACE, "operator", "only"));
    let _slow = world.proxy.inject(on(OPERATOR, Verb::Patch), Fault::Delay(Duration::from_secs(2)));
    world.set_groups(pools.iter().map(|pool| plain(pool))).await;
    world.start();
    let began = Instant::now();
    for ready in [1, 2, NODES] {
        for pool in &pools {
            world.report_pool(pool, if ready == 2 { 2 } else { NODES }).await;
            world.report_pods(pool, ready, NODES).await;
            sleep(Duration::from_millis(30)).await;
        }
    }
    world.until_verdict("Available").await;
    let status_writes = world.writes(OPERATOR).len() as u64;
    assert!(status_writes <= began.elapsed().as_secs() / 2 + 1, "{status_writes} status writes overlapped");
    let claims = world.proxy.writes().into_iter().filter(|write| write.resource == "leases");
    let acquisitions = claims.filter(|claim| claim.body.as_ref().unwrap()["spec"].get("acquireTime").is_some());
    assert_eq!((acquisitions.count(), world.writes(DAEMON_SET).len()), (1, pools.len()));
}

#[scenario(memory, real(needs = "COPPICE_TEST_LONG"))]
async fn retries_grow_apart_and_start_afresh_after_a_success(mut world: World) {
    world.config.max_backoff = Duration::from_secs(8);
    world.available_with(&["a", "b"], [plain("a"), plain("b")]).await;
    let of_a = |request: &Request| request.is_write() && request.name == Some(exporter("a"));
    let gaps = || {
        let tries: Vec<_> = world.proxy.requests().into_iter().filter(of_a).map(|request| request.at).collect();
        tries.windows(2).map(|pair| (pair[1] - pair[0]).as_secs()).collect::<Vec<_>>()
    };
    let failure = world.proxy.inject(of_a, Fault::Status(500));
    world.set_groups([with_period(plain("a"), "20s"), with_period(plain("b"), "20s")]).await;
    world.until_period("b", "20s").await;
    world.until(async || gaps().len(), 10).await;
    assert_eq!(gaps()[4..], [1, 3, 6, 8, 8, 8]);
    drop(failure);
    world.until_period("a", "20s").await;

    world.proxy.clear();
    let _once = world.proxy.inject(of_a, Fault::Status(500)).times(1);
    world.delete(DAEMON_SET, &exporter("a")).await;
    world.until(async || gaps(), [0]).await;
}

#[scenario(memory, real(needs = "COPPICE_TEST_LONG"))]
async fn an_outage_of_a_minute_ends_nothing(mut world: World) {
    world.config.election = Some(coppice_actors::Election::new(NAMESPACE, "operator", "only"));
    world.add_pools(&["a"]).await;
    world.set_groups([custom("a")]).await;
    world.start();
    world.converge(&["a"]).await;
    world.proxy.clear();
    let outage = world.proxy.inject(|_| true, Fault::Disconnect);
    world.proxy.cut_watches(|_| true);
    world.set_groups([with_period(custom("a"), "20s")]).await;
    sleep(Duration::from_secs(60)).await;
    drop(outage);
    world.until_period("a", "20s").await;
    world.converge(&["a"]).await;
    assert_eq!(world.writes(MACHINE_CONFIG), [""; 0]);
}
