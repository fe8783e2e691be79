//! Real processes that compete for the lease.

use coppice_sandbox::scenario;
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::{
    process::{OPENSHIFT, Process, total},
    tools::{admin, coppice, run},
};
use crate::{
    kinds::{Kind, local},
    stage::{plain, with_period},
    world::World,
};

const LEASE: Kind = local("coordination.k8s.io/v1", "Lease", "leases");

async fn join(world: &World, name: &'static str) -> Process {
    let process = Process::start(name, admin(world), &format!("{OPENSHIFT} --metrics-secure=false"));
    process.until_ready(world).await;
    process
}

async fn holder(world: &World) -> String {
    let identity = world.field(LEASE, "0e2a6bd3.openshift-kni.io", "/spec/holderIdentity").await;
    identity.as_str().unwrap_or_default().split('_').next().unwrap().into()
}

/// Gives the leader work: a period that the exporter has not had yet.
struct Edits(u32);

impl Edits {
    async fn next(&mut self, world: &World) -> String {
        self.0 += 1;
        let period = format!("{}h0m0s", self.0);
        world.set_groups([with_period(plain("a"), &period)]).await;
        period
    }

    async fn one_is_carried_out(&mut self, world: &World) {
        let period = self.next(world).await;
        world.until_period("a", &period).await;
    }

    async fn go_on_until_held_by(&mut self, world: &World, process: &Process) {
        let edit_and_look = async || {
            self.next(world).await;
            holder(world).await
        };
        world.until(edit_and_look, process.name).await;
        self.one_is_carried_out(world).await;
    }
}

fn time(record: &Value) -> Timestamp {
    record["timestamp"].as_str().unwrap().parse().unwrap()
}

/// Every attempt counts here, even one that the server refused.
async fn writes(world: &World, process: &Process) -> f64 {
    let metrics = process.metrics(world).await;
    let count = |labels: &[&str]| total(&metrics, "coppice_api_requests_total", labels);
    ["create", "patch", "delete"].into_iter().map(|verb| count(&[verb]) - count(&[verb, "Lease"])).sum()
}

#[scenario(real)]
async fn processes_take_turns_and_never_write_at_once(world: World) {
    let mut edits = Edits(0);
    world.add_pools(&["a"]).await;
    let mut first = join(&world, "first").await;
    edits.one_is_carried_out(&world).await;
    let second = join(&world, "second").await;
    edits.one_is_carried_out(&world).await;
    let standby = second.metrics(&world).await;
    assert_eq!((total(&standby, "coppice_leader", &[]), writes(&world, &second).await), (0.0, 0.0));
    assert_eq!(total(&standby, "coppice_cached_objects", &["DaemonSet"]), 1.0);
    assert!(second.logged("starting the controllers").is_empty());

    // A leader that is told to stop, in the middle of its work, hands the lease back.
    edits.next(&world).await;
    let terminated = coppice_clock::now();
    first.signal("TERM").await;
    assert_eq!(first.exit_code(&world).await, Some(0));
    assert_ne!(holder(&world).await, "first");
    edits.go_on_until_held_by(&world, &second).await;

    // A frozen one loses it, and does not touch the work that it finds on waking.
    let mut third = join(&world, "third").await;
    world.converge(&["a"]).await;
    second.signal("STOP").await;
    edits.go_on_until_held_by(&world, &third).await;
    let before = second.logged("wrote an object").len();
    second.signal("CONT").await;
    world.until(async || second.logged("lost the lease, standing by").len(), 1).await;
    edits.one_is_carried_out(&world).await;
    assert_eq!(second.logged("wrote an object").len(), before);

    // The lease of a killed one runs out.
    let killed = coppice_clock::now();
    third.signal("KILL").await;
    assert_eq!(third.exit_code(&world).await, None);
    edits.go_on_until_held_by(&world, &second).await;

    let mut timeline = Vec::new();
    for process in [&first, &second, &third] {
        timeline.extend(process.logged("wrote an object").iter().map(|record| (time(record), process.name)));
    }
    timeline.sort();
    timeline.dedup_by_key(|(_, name)| *name);
    assert_eq!(timeline.iter().map(|(_, name)| *name).collect::<Vec<_>>(), ["first", "second", "third", "second"]);
    let terms = second.logged("starting the controllers");
    let [after_term, after_kill] = [time(&terms[0]).duration_since(terminated), time(&terms[1]).duration_since(killed)];
    println!("the standby acted {after_term:#} after SIGTERM and {after_kill:#} after SIGKILL");
}

#[scenario(real)]
async fn processes_outlive_a_restart_of_the_api_server(world: World) {
    let mut edits = Edits(0);
    world.add_pools(&["a"]).await;
    let mut processes = [join(&world, "first").await, join(&world, "second").await];
    edits.one_is_carried_out(&world).await;
    world.cluster.restart().await.unwrap();
    edits.one_is_carried_out(&world).await;
    for process in &mut processes {
        process.until_ready(&world).await;
        assert!(total(&process.metrics(&world).await, "coppice_watch_failures_total", &[]) > 0.0);
        process.signal("TERM").await;
        assert_eq!(process.exit_code(&world).await, Some(0));
    }
}

#[scenario(real)]
async fn the_flags_set_the_leases_timings(world: World) {
    for (flag, cause) in [
        ("--leader-elect-lease-duration=10s", "the lease duration of 10s must be longer than the renew deadline"),
        ("--leader-elect-renew-deadline=2s", "the renew deadline of 2s must be over 1.2 times the retry period"),
        ("--leader-elect-retry-period=0", "the retry period of 0ns must be more than zero"),
    ] {
        let refused = run(coppice(admin(&world)).args([flag, "--health-probe-bind-address=0"]), "").await;
        assert!(refused.code == 2 && refused.stderr.contains(cause), "{refused:?}");
    }
    // OpenShift's.
    let flags = "-leader-elect-lease-duration 2m17s --leader-elect-renew-deadline=107s --leader-elect-retry-period=26s";
    let _process = Process::start("patient", admin(&world), &format!("{OPENSHIFT} {flags}"));
    world.until(async || holder(&world).await, "patient").await;
    assert_eq!(world.field(LEASE, "0e2a6bd3.openshift-kni.io", "/spec/leaseDurationSeconds").await, 137);
}
