//! What can happen at the site, and how histories are made of it.

use coppice_sandbox::{Action, Disturbance, Model, Rng};
use serde::{Deserialize, Serialize};

use super::{
    Site,
    asked::{Group, PERIODS, Rollout},
    panics::Actor,
    pools::{CONFIGS, Pool},
};

const LENGTHS: [usize; 5] = [6, 8, 10, 15, 30];

/// Where a step has a `bool`, `false` undoes it.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) enum Step {
    /// Sets or removes the group of a pool.
    Group(Pool, Option<Group>),
    /// One edit gives every pool a group with or without the custom policy.
    AllGroups {
        custom: bool,
    },
    /// Reverses the list of groups.
    Reverse,
    PauseResource(bool),
    Rollout(Option<Rollout>),
    /// Approves what the status shows as waiting, for one pool or for all.
    Approve(Option<Pool>),
    /// Does what `coppice approve --now` does.
    Hurry(Pool),
    /// From now on the admin approves whatever waits.
    KeepApproving(bool),

    PausePool(Pool, bool),
    /// Takes `B` or `C` out of the team.
    LeaveTeam(Pool, bool),
    /// Deletes a pool that neither inherits nor is inherited from.
    DeletePool(Pool, bool),
    Kubelet(Pool, Option<usize>),
    /// Someone else's MachineConfig gets this content.
    OthersConfig(Pool, Option<u8>),
    /// Someone disables the policy's unit in one of the operator's MachineConfigs, or in all.
    DisableUnit(Option<Pool>),
    DeleteConfig(Pool),
    /// Someone's finalizer on a pool's MachineConfig and DaemonSet.
    Finalizer(Pool, bool),

    /// The pool's first node dies.
    KillNode(Pool, bool),
    /// The pool's nodes refuse new configurations, which degrades it.
    Refuse(Pool, bool),
    /// Exporters that start on the pool's nodes crash.
    Crash(Pool, bool),

    DeleteRecord,
    SaveRecord,
    /// Puts the saved rollout record back, as a backup tool would.
    RestoreRecord,
    /// Installs a CRD that drops `spec.rollout`.
    OldCrd(bool),

    /// Before the resource exists, makes the cluster one that needs the custom policy everywhere.
    OldRelease,
    /// Upgrades the cluster to the next release.
    Upgrade,
    /// Pools and pods take a fiftieth of their real time.
    Quick,
    /// Before the resource exists, adds webhooks that mirror images and raise the Ignition version.
    Webhooks,

    /// Until the faults are lifted, a webhook strips a refresh period from DaemonSets.
    StripArguments,
    /// Until the faults are lifted, another controller undoes the writes to a pool's DaemonSet.
    Fight(Pool),
    /// Until the faults are lifted, a Coppice runs in another namespace.
    SecondCoppice,
    Panic(Actor),

    /// Checks how many writes of MachineConfigs there have been. Only a scripted history knows that.
    ExpectWrites(usize),
}

/// How many kinds [`of_kind`] has. Every history has those below `COMMON`.
pub(super) const KINDS: u8 = 21;
const COMMON: u8 = 3;

pub(super) fn of_kind(kind: u8, rng: &mut Rng) -> Step {
    let (pool, on) = (rng.choice(Pool::ALL).unwrap(), rng.u8(..3) > 0);
    let some = rng.bool().then_some(pool);
    match kind {
        0 => Step::Group(pool, Some(Group { custom: rng.bool(), ..Group::default() })),
        1 if rng.u8(..6) == 0 => Step::Hurry(pool),
        1 => Step::Approve(some),
        2 => Step::AllGroups { custom: rng.bool() },
        3 => Step::Group(pool, on.then(|| group(rng))),
        4 => rng.choice([Step::Reverse, Step::PauseResource(!on), Step::KeepApproving(on)]).unwrap(),
        5 => Step::Rollout(on.then(|| rollout(rng))),
        6 => Step::PausePool(pool, rng.bool()),
        7 => Step::LeaveTeam(pool.max(Pool::B), rng.bool()),
        8 => Step::DeletePool(pool.max(Pool::A), rng.bool()),
        9 => Step::Kubelet(pool, on.then(|| rng.usize(..2))),
        10 => Step::OthersConfig(pool, on.then(|| rng.u8(..3))),
        11 => Step::DisableUnit(some),
        12 => Step::DeleteConfig(pool),
        13 => Step::Finalizer(pool, on),
        14 => Step::KillNode(pool, on),
        15 => {
            if rng.bool() {
                Step::Refuse(pool, on)
            } else {
                Step::Crash(pool, on)
            }
        }
        16 => rng.choice([Step::DeleteRecord, Step::SaveRecord, Step::RestoreRecord]).unwrap(),
        17 => {
            if rng.bool() {
                Step::DeleteRecord
            } else {
                Step::OldCrd(on)
            }
        }
        18 => Step::Upgrade,
        19 => rng.choice([Step::StripArguments, Step::Fight(pool), Step::SecondCoppice]).unwrap(),
        _ => Step::Panic(if rng.bool() { Actor::Supervisor } else { Actor::Aggregator }),
    }
}

fn group(rng: &mut Rng) -> Group {
    let period = if rng.u8(..8) == 0 { PERIODS.len() - 1 } else { rng.usize(..PERIODS.len() - 1) };
    let (custom, by_selector, canary, tolerant) = (rng.bool(), rng.bool(), rng.bool(), rng.bool());
    Group { custom, period, by_selector, suspend: rng.u8(..6) == 0, canary, tolerant }
}

fn rollout(rng: &mut Rng) -> Rollout {
    let (opens, freezes) = (rng.i64(0..3), rng.i64(0..3));
    let max_pools = rng.choice([None, Some(1), Some(1), Some(2), Some(2)]).unwrap();
    Rollout {
        max_pools,
        all_changes: rng.u8(..3) == 0,
        soak: max_pools.is_some() && rng.u8(..4) == 0,
        freeze: (rng.u8(..6) == 0).then(|| (freezes, freezes + rng.i64(1..3))),
        manual: rng.u8(..3) == 0,
        first: (rng.u8(..3) == 0).then(|| rng.choice(Pool::ALL).unwrap()),
        window: (rng.u8(..5) == 0).then(|| (opens, opens + rng.i64(1..4))),
        stage: rng.bool(),
        max_groups: rng.choice([None, None, Some(1), Some(2)]).unwrap(),
    }
}

/// Each history draws from a few kinds of steps, of disturbances and of pauses, so that those few meet often. Most are
/// short, since a long one soon leaves no pool at rest, and then no rule has anything to decide.
pub(super) fn actions(rng: &mut Rng) -> Vec<Action<Step>> {
    let mut actions = Vec::new();
    for (step, one_in) in [(Step::Quick, 2), (Step::OldRelease, 8), (Step::Webhooks, 8)] {
        actions.extend((rng.u8(..one_in) == 0).then_some(Action::Step(step)));
    }
    // Half start from a cluster that has something to lose.
    let start = rng.bool().then(|| rng.bool());
    actions
        .extend(start.into_iter().flat_map(|custom| [Action::Step(Step::AllGroups { custom }), Action::Wait(60_000)]));
    actions.extend((rng.u8(..6) > 0).then(|| Action::Step(Step::Rollout(Some(rollout(rng))))));
    let resource = rng.choice(["daemonsets", CONFIGS]).map(str::to_owned);
    let slow_webhook = Disturbance::SlowWrites { resource, by: rng.choice([1_200, 6_000]).unwrap() };
    actions.extend((rng.u8(..4) == 0).then_some(Action::Disturb(slow_webhook)));
    // And half have a rollout under way when the rest begins.
    let change = start.map_or_else(|| of_kind(0, rng), |custom| Step::AllGroups { custom: !custom });
    actions.extend(rng.bool().then_some(Action::Step(change)));

    let others = (0..rng.u8(1..4)).map(|_| rng.u8(COMMON..KINDS));
    let kinds: Vec<_> = (0..COMMON).chain(others.flat_map(|kind| [kind; 3])).collect();
    let pauses = [(); 3].map(|()| rng.choice([1, 60, 300, 1_200, 6_000, 20_000, 60_000]).unwrap());
    let mut disturbances: Vec<_> = (0..3).map(|_| Disturbance::random(rng, Site::RESOURCES)).collect();
    disturbances.push(Disturbance::Lift);
    let (troubled, length) = (rng.u8(..3), rng.choice(LENGTHS).unwrap());
    actions.extend((0..length).map(|_| match rng.u8(..10) {
        0..4 => Action::Step(of_kind(*rng.choice(&kinds).unwrap(), rng)),
        roll if roll - 4 >= troubled => Action::Wait(rng.choice(pauses).unwrap()),
        _ if rng.bool() => Action::Disturb(rng.choice(&disturbances).unwrap().clone()),
        _ => Action::Disturb(Disturbance::random(rng, Site::RESOURCES)),
    }));
    actions
}
