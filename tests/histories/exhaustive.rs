//! One life cycle, broken at every request in turn.

use coppice_sandbox::{Action, Failure, Fault, History};

use super::site::{
    asked::{Group, Rollout},
    pools::Pool::{self, A, Worker},
    simulation,
    steps::Step,
};

fn group(pool: Pool, custom: bool, period: usize, by_selector: bool) -> Step {
    Step::Group(pool, Some(Group { custom, period, by_selector, ..Group::default() }))
}

/// After each stage the cluster is given time to settle. `writes` is how often a pool's policy changes.
fn history(stages: &[&[Step]], writes: usize) -> History<Step> {
    let stage =
        |steps: &&[Step]| Vec::from_iter(steps.iter().copied().map(Action::Step).chain([Action::Wait(300_000)]));
    History::new(stages.iter().flat_map(stage).chain([Action::Step(Step::ExpectWrites(writes))]))
}

fn life_cycle() -> History<Step> {
    let install = [Step::Kubelet(A, Some(0)), group(A, false, 0, false), group(Worker, true, 0, false)];
    let policy_on = [group(A, true, 0, false)];
    let edit = [group(A, true, 1, false)];
    let pause = [Step::PausePool(A, true), group(A, true, 2, false)];
    let regroup = [Step::PausePool(A, false), Step::Reverse, group(A, true, 2, true)];
    let policy_off = [group(A, false, 2, true)];
    let remove = [Step::Group(Worker, None)];
    history(&[&install, &policy_on, &edit, &pause, &regroup, &policy_off, &remove], 4)
}

fn rollout() -> History<Step> {
    let (window, first) = (Some((1, 600)), Some(Worker));
    let rules = Rollout {
        max_pools: Some(1),
        manual: true,
        first,
        window,
        stage: true,
        max_groups: Some(1),
        ..Rollout::default()
    };
    let rules = [Step::KeepApproving(true), Step::Rollout(Some(rules))];
    let install = [rules[0], rules[1], group(A, true, 0, false), group(Worker, true, 0, false)];
    let policy_off_and_remove = [group(A, false, 1, false), Step::Group(Worker, None)];
    let stage = [Step::PausePool(A, true), group(A, true, 1, false)];
    let resume = [Step::PausePool(A, false), group(Worker, true, 0, false)];
    history(&[&install, &policy_off_and_remove, &stage, &resume], 6)
}

fn break_each(history: &History<Step>, faults: &[Fault]) -> Result<(), Failure> {
    let survived = simulation().sweep(history, faults)?;
    println!("{survived:?}");
    assert!(survived.kills > 30 && survived.failed_requests >= faults.len() * survived.kills, "{survived:?}");
    Ok(())
}

#[test]
fn a_crash_after_any_write_is_survived() -> Result<(), Failure> {
    break_each(&life_cycle(), &[])
}

#[test]
#[ignore = "it plays several hundred histories, one after another"]
fn any_failed_request_is_survived() -> Result<(), Failure> {
    break_each(
        &life_cycle(),
        &[Fault::Status(409), Fault::Status(429), Fault::Status(500), Fault::Hold, Fault::LoseReply],
    )
}

#[test]
fn a_crash_after_any_write_of_a_rollout_keeps_its_rules() -> Result<(), Failure> {
    break_each(&rollout(), &[])
}
