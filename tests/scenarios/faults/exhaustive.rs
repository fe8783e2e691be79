//! One life cycle, broken at every request in turn.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use coppice_sandbox::{Fault, Injected, Request};
use tokio::time::Instant;

use super::{
    inputs::{Edit, Group, Inputs},
    oracle::{self, Snapshot},
    run::Run,
};
use crate::{
    harness::{On, Scenario, scenarios},
    world::World,
};

pub(super) fn all() -> Vec<Scenario> {
    scenarios![On::Memory =>
        a_crash_after_any_write_is_survived,
        a_conflict_on_any_request_is_survived,
        throttling_of_any_request_is_survived,
        a_server_error_on_any_request_is_survived,
        a_time_out_of_any_request_is_survived,
        a_lost_reply_to_any_request_is_survived,
    ]
}

/// The stages, after each of which the cluster is given time to settle.
fn life_cycle() -> [Vec<Edit>; 7] {
    let group = |index, custom, period, by_selector| Edit::Group(index, Some(Group { custom, period, by_selector }));
    let install = vec![Edit::Kubelet(0, Some(0)), group(0, false, 0, false), group(1, true, 0, false)];
    let policy_on = vec![group(0, true, 0, false)];
    let edit = vec![group(0, true, 1, false)];
    let pause = vec![Edit::PausePool(0, true), group(0, true, 2, false)];
    let regroup = vec![Edit::PausePool(0, false), Edit::Reverse, group(0, true, 2, true)];
    let policy_off = vec![group(0, false, 2, true)];
    let remove = vec![Edit::Group(1, None)];
    [install, policy_on, edit, pause, regroup, policy_off, remove]
}

/// Each stage that changes a policy reboots one pool, and nothing else does.
const REBOOTS: usize = 4;

#[derive(Clone, Copy, Debug)]
enum Breakage {
    CrashAfterWrite,
    Request(Fault),
}

/// Runs the life cycle with request number `at` broken. Returns whether there was such a request.
async fn run_broken(breakage: Breakage, at: usize, expected: &Snapshot) -> Result<bool, String> {
    let mut run = Run::new(1).await;
    let (proxy, seen) = (run.replicas[0].faults.clone(), Arc::new(AtomicUsize::new(0)));
    let counter = seen.clone();
    let mut faults: Vec<Injected> = match breakage {
        Breakage::Request(fault) => vec![proxy.inject(move |_| counter.fetch_add(1, Ordering::SeqCst) == at, fault)],
        // The write lands, its reply does not, and nothing more leaves the process until it is killed.
        Breakage::CrashAfterWrite => {
            let dead = seen.clone();
            let is_last = move |request: &Request| request.is_write() && counter.fetch_add(1, Ordering::SeqCst) == at;
            vec![
                proxy.inject(move |_| dead.load(Ordering::SeqCst) > at, Fault::Hold),
                proxy.inject(is_last, Fault::LoseReply),
            ]
        }
    };
    let began = Instant::now();
    run.start(0);
    for stage in life_cycle() {
        for edit in stage {
            run.edit(edit).await;
        }
        let rounds = if run.inputs().mending().is_empty() { 100 } else { 2 };
        for round in 0..rounds {
            let settled = run.tick(Duration::from_millis(500 << round.min(4))).await;
            if matches!(breakage, Breakage::CrashAfterWrite) && !faults.is_empty() && seen.load(Ordering::SeqCst) > at {
                run.replicas[0].kill().await;
                faults.clear();
                run.start(0);
            } else if settled {
                break;
            }
        }
    }
    let struck = seen.load(Ordering::SeqCst) > at;
    drop(faults);
    if matches!(breakage, Breakage::Request(Fault::Hold)) {
        run.delays.push((began, Instant::now()));
    }
    let reboots = run.replicas[0].delivered.writes();
    let reboots = reboots.iter().filter(|write| write.resource == "machineconfigs" && write.code < Some(300)).count();
    if reboots != REBOOTS {
        return Err(format!("{reboots} MachineConfig writes instead of {REBOOTS}"));
    }
    oracle::judge(&mut run, expected).await.map(|()| struck)
}

async fn break_each(breakage: Breakage) {
    let mut inputs = Inputs::default();
    life_cycle().into_iter().flatten().for_each(|edit| inputs.edit(edit));
    let expected = oracle::fault_free(inputs, false).await;
    let mut at = 0;
    while run_broken(breakage, at, &expected).await.unwrap_or_else(|error| panic!("{breakage:?} at {at}: {error}")) {
        at += 1;
    }
    eprintln!("{breakage:?}: survived at each of {at} places");
    assert!(at > 30, "the life cycle has more requests than {at}");
}

async fn a_crash_after_any_write_is_survived(_: World) {
    break_each(Breakage::CrashAfterWrite).await;
}

async fn a_conflict_on_any_request_is_survived(_: World) {
    break_each(Breakage::Request(Fault::Status(409))).await;
}

async fn throttling_of_any_request_is_survived(_: World) {
    break_each(Breakage::Request(Fault::Status(429))).await;
}

async fn a_server_error_on_any_request_is_survived(_: World) {
    break_each(Breakage::Request(Fault::Status(500))).await;
}

async fn a_time_out_of_any_request_is_survived(_: World) {
    break_each(Breakage::Request(Fault::Hold)).await;
}

async fn a_lost_reply_to_any_request_is_survived(_: World) {
    break_each(Breakage::Request(Fault::LoseReply)).await;
}
