//! One life cycle, broken at every request in turn.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use coppice_sandbox::{Fault, Injected, Request};
use tokio::time::{Instant, sleep};

use super::{
    inputs::{Edit, Group, Inputs, Rollout, START, Window},
    oracle::{self, Snapshot},
    run::Run,
};
use crate::turns::admin::until_minute;

struct LifeCycle {
    /// After each the cluster is given time to settle.
    stages: Vec<Vec<Edit>>,
    /// How often a pool's policy changes. Nothing else reboots one.
    reboots: usize,
}

fn group(index: usize, custom: bool, period: usize, by_selector: bool) -> Edit {
    Edit::Group(index, Some(Group { custom, period, by_selector, ..Group::default() }))
}

fn life_cycle() -> LifeCycle {
    let install = vec![Edit::Kubelet(0, Some(0)), group(0, false, 0, false), group(1, true, 0, false)];
    let policy_on = vec![group(0, true, 0, false)];
    let edit = vec![group(0, true, 1, false)];
    let pause = vec![Edit::PausePool(0, true), group(0, true, 2, false)];
    let regroup = vec![Edit::PausePool(0, false), Edit::Reverse, group(0, true, 2, true)];
    let policy_off = vec![group(0, false, 2, true)];
    let remove = vec![Edit::Group(1, None)];
    LifeCycle { stages: vec![install, policy_on, edit, pause, regroup, policy_off, remove], reboots: 4 }
}

fn rollout() -> LifeCycle {
    let window = Some(Window { opens: 1, closes: 600 });
    let rules = Rollout { max_pools: Some(1), manual: true, first: Some(1), window, stage: true, max_groups: Some(1) };
    let install = vec![Edit::Rollout(Some(rules)), group(0, true, 0, false), group(1, true, 0, false)];
    let policy_off_and_remove = vec![group(0, false, 1, false), Edit::Group(1, None)];
    let stage = vec![Edit::PausePool(0, true), group(0, true, 1, false)];
    let resume = vec![Edit::PausePool(0, false), group(1, true, 0, false)];
    LifeCycle { stages: vec![install, policy_off_and_remove, stage, resume], reboots: 6 }
}

#[derive(Clone, Copy, Debug)]
enum Breakage {
    CrashAfterWrite,
    Request(Fault),
}

/// Runs the life cycle with request number `at` broken. Returns whether there was such a request.
async fn run_broken(life: &LifeCycle, breakage: Breakage, at: usize, expected: &Snapshot) -> Result<bool, String> {
    until_minute(START).await;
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
    for stage in &life.stages {
        for edit in stage {
            run.edit(*edit).await;
        }
        let rounds = if run.inputs().mending().is_empty() { 100 } else { 3 };
        for round in 0..rounds {
            // A successor starts before the pools move on, so that it finds them busy.
            let pause = Duration::from_millis(250 << round.min(4));
            run.approve(None).await;
            sleep(pause).await;
            if matches!(breakage, Breakage::CrashAfterWrite) && !faults.is_empty() && seen.load(Ordering::SeqCst) > at {
                run.replicas[0].kill().await;
                faults.clear();
                run.start(0);
            }
            let is_dead = || matches!(breakage, Breakage::CrashAfterWrite) && seen.load(Ordering::SeqCst) > at;
            if run.tick(pause).await && (faults.is_empty() || !is_dead()) {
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
    if reboots != life.reboots {
        return Err(format!("{reboots} MachineConfig writes instead of {}", life.reboots));
    }
    oracle::judge(&mut run, expected).await.map(|()| struck)
}

async fn break_each(life: LifeCycle, breakage: Breakage) {
    let mut inputs = Inputs::default();
    life.stages.iter().flatten().for_each(|edit| inputs.edit(*edit));
    until_minute(START).await;
    let expected = oracle::fault_free(inputs, false).await;
    let mut at = 0;
    while run_broken(&life, breakage, at, &expected)
        .await
        .unwrap_or_else(|error| panic!("{breakage:?} at {at}: {error}"))
    {
        at += 1;
    }
    eprintln!("{breakage:?}: survived at each of {at} places");
    assert!(at > 30, "the life cycle has more requests than {at}");
}

#[tokio::test(start_paused = true)]
async fn a_crash_after_any_write_is_survived() {
    break_each(life_cycle(), Breakage::CrashAfterWrite).await;
}

#[tokio::test(start_paused = true)]
async fn a_crash_after_any_write_of_a_rollout_keeps_its_rules() {
    break_each(rollout(), Breakage::CrashAfterWrite).await;
}

#[tokio::test(start_paused = true)]
async fn a_conflict_on_any_request_is_survived() {
    break_each(life_cycle(), Breakage::Request(Fault::Status(409))).await;
}

#[tokio::test(start_paused = true)]
async fn throttling_of_any_request_is_survived() {
    break_each(life_cycle(), Breakage::Request(Fault::Status(429))).await;
}

#[tokio::test(start_paused = true)]
async fn a_server_error_on_any_request_is_survived() {
    break_each(life_cycle(), Breakage::Request(Fault::Status(500))).await;
}

#[tokio::test(start_paused = true)]
async fn a_time_out_of_any_request_is_survived() {
    break_each(life_cycle(), Breakage::Request(Fault::Hold)).await;
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_to_any_request_is_survived() {
    break_each(life_cycle(), Breakage::Request(Fault::LoseReply)).await;
}
