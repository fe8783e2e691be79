//! Seeded histories of edits and faults.
//!
//! A seed fixes the history. It does not fix the order in which tasks that wake together run, so a failure may need
//! a few tries to show again.

use std::time::Duration;

use coppice_sandbox::{Fault, Injected, Request, Verb, Webhook};
use fastrand::Rng;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    inputs::{Edit, GROUPS, Group, KUBELET_POLICIES, PERIODS, POOLS, Rollout, START, Window},
    oracle,
    panics::{Actor, PanickingLogger},
    replica::Replica,
    run::Run,
    setting,
};
use crate::{
    kinds::{CONFIG_MAP, DAEMON_SET, OPERATOR},
    stage::exporter,
    turns::admin::until_minute,
    world::ROOT,
};

const STEPS: usize = 40;
/// Faults strike one of these kinds, or with `None` all of them.
const RESOURCES: [&str; 7] = [
    "numaresourcesoperators",
    "machineconfigpools",
    "machineconfigs",
    "daemonsets",
    "configmaps",
    "kubeletconfigs",
    "leases",
];

#[derive(Clone, Copy, Debug)]
enum Step {
    Edit(Edit),
    BeginRollout(usize),
    Advance,
    Wait(Duration),
    Inject {
        replica: usize,
        resource: Option<&'static str>,
        fault: Fault,
        times: usize,
    },
    CutWatches {
        replica: usize,
        resource: Option<&'static str>,
        expired: bool,
    },
    LiftFaults,
    Remember,
    Restart {
        replica: usize,
        graceful: bool,
        stale: bool,
    },
    Panic(Actor),
    /// Another controller undoes our writes to a pool's DaemonSet for this long.
    Fight(usize, Duration),
    /// A webhook strips the refresh period from DaemonSets until the faults are lifted.
    StripArguments,
    BackUp,
    Restore,
    /// A Coppice in another namespace runs until the faults are lifted.
    SecondCoppice,
    /// The cluster has had webhooks that mirror images and raise the Ignition version from the start.
    AddWebhooks,
    /// What the status shows as waiting, for one pool or for all.
    Approve(Option<usize>),
    DeleteRolloutRecord,
}

fn edit(rng: &mut Rng) -> Edit {
    match rng.u8(..20) {
        0..9 => {
            let period = if rng.u8(..8) == 0 { PERIODS.len() - 1 } else { rng.usize(..PERIODS.len() - 1) };
            let group = Group { custom: rng.bool(), period, by_selector: rng.bool(), ..Group::default() };
            Edit::Group(rng.usize(..GROUPS), Some(group))
        }
        9 | 10 => Edit::Group(rng.usize(..GROUPS), None),
        11 => Edit::Reverse,
        12 => Edit::PauseResource(rng.u8(..3) == 0),
        13 | 14 => Edit::PausePool(rng.usize(..POOLS.len()), rng.u8(..3) == 0),
        15..18 => Edit::Team(rng.usize(GROUPS - 1..POOLS.len()), rng.u8(..3) > 0),
        _ => Edit::Kubelet(rng.usize(..POOLS.len()), rng.bool().then(|| rng.usize(..KUBELET_POLICIES.len()))),
    }
}

fn step(rng: &mut Rng, replicas: usize) -> Step {
    let (replica, resource) = (rng.usize(..replicas), RESOURCES.get(rng.usize(..RESOURCES.len() + 2)).copied());
    let span = Duration::from_millis(rng.choice([1, 60, 300, 1_200, 6_000, 20_000]).unwrap());
    let inject = |fault, times| Step::Inject { replica, resource, fault, times };
    match rng.u8(..47) {
        0..13 => Step::Edit(edit(rng)),
        13 => Step::BeginRollout(rng.usize(..POOLS.len())),
        14..19 => Step::Advance,
        19..26 => Step::Wait(span),
        26 | 27 => inject(Fault::LagEvents(span), usize::MAX),
        28 | 29 => inject(Fault::HoldEvents, usize::MAX),
        30..33 => {
            let statuses = [403, 409, 429, 500].map(Fault::Status);
            let others = [
                Fault::Throttle(10),
                Fault::Disconnect,
                Fault::LoseReply,
                Fault::Hold,
                Fault::Delay(span),
                Fault::Panic,
            ];
            inject(rng.choice([&statuses[..], &others].concat()).unwrap(), rng.choice([1, 3, 50]).unwrap())
        }
        33 => Step::CutWatches { replica, resource, expired: rng.bool() },
        34 | 35 => Step::LiftFaults,
        36 => Step::Remember,
        37 | 38 => Step::Restart { replica, graceful: rng.bool(), stale: rng.bool() },
        39 => Step::Fight(rng.usize(..POOLS.len()), span),
        40 => Step::StripArguments,
        41 | 42 => Step::BackUp,
        43 => Step::Restore,
        44 => Step::SecondCoppice,
        45 => inject(Fault::NoBookmarks, usize::MAX),
        _ => Step::Panic(if rng.bool() { Actor::Supervisor } else { Actor::Aggregator }),
    }
}

fn history(seed: u64, replicas: usize) -> Vec<Step> {
    let mut rng = Rng::with_seed(seed);
    // Half start from a cluster that has something to lose.
    let group = |index| Edit::Group(index, Some(Group { custom: true, ..Group::default() }));
    let edits = [Edit::Team(2, true), Edit::Team(3, true), group(0), group(2)].map(Step::Edit);
    let settle = [Step::Wait(Duration::from_secs(1)), Step::Advance].repeat(2);
    let mut steps = if rng.bool() { [&edits[..], &settle].concat() } else { Vec::new() };
    steps.extend((0..STEPS).map(|_| step(&mut rng, replicas)));
    if rng.bool() {
        let at = steps.len() - rng.usize(..=STEPS);
        steps.splice(at..at, unseen_veto(&mut rng, replicas));
    }
    steps.splice(0..0, (rng.u8(..3) == 0).then_some(Step::AddWebhooks));
    if rng.bool() {
        add_rollouts(&mut steps, &mut rng);
    }
    steps
}

fn rollout(rng: &mut Rng) -> Rollout {
    let opens = rng.i64(0..3);
    Rollout {
        max_pools: rng.choice([None, Some(1), Some(1), Some(1), Some(2)]).unwrap(),
        manual: rng.u8(..3) == 0,
        first: rng.bool().then(|| rng.usize(..POOLS.len())),
        window: (rng.u8(..4) == 0).then(|| Window { opens, closes: opens + rng.i64(1..3) }),
        stage: rng.bool(),
        max_groups: rng.choice([None, None, Some(1), Some(2)]).unwrap(),
    }
}

/// Puts a history under `spec.rollout`, and gives it more reboots to order.
fn add_rollouts(steps: &mut Vec<Step>, rng: &mut Rng) {
    for _ in 0..STEPS / 2 {
        let group = Group { custom: rng.bool(), suspend: rng.u8(..6) == 0, canary: rng.bool(), ..Group::default() };
        let step = match rng.u8(..20) {
            0..8 => Step::Edit(Edit::Group(rng.usize(..GROUPS), Some(group))),
            8..13 => Step::Approve(rng.bool().then(|| rng.usize(..POOLS.len()))),
            13..17 => Step::Wait(Duration::from_secs(rng.choice([1, 1, 40]).unwrap())),
            17 => Step::DeleteRolloutRecord,
            _ => Step::Edit(Edit::Rollout((rng.u8(..4) > 0).then(|| rollout(rng)))),
        };
        steps.insert(rng.usize(1..=steps.len()), step);
    }
    steps.insert(0, Step::Edit(Edit::Rollout(Some(rollout(rng)))));
}

/// An edit that would reboot a pool, and one that forbids this but reaches the operator late. Single steps seldom fall
/// this way.
fn unseen_veto(rng: &mut Rng, replicas: usize) -> Vec<Step> {
    let (group, custom, lag) = (rng.usize(..GROUPS), rng.bool(), Duration::from_secs(3));
    let policy = |custom| Step::Edit(Edit::Group(group, Some(Group { custom, ..Group::default() })));
    let (resource, edits) = if rng.bool() {
        (RESOURCES[0], [policy(custom), Step::Wait(lag / 3), policy(!custom)])
    } else {
        (RESOURCES[1], [Step::Edit(Edit::PausePool(group, true)), Step::Wait(lag / 3), policy(custom)])
    };
    let (resource, fault) = (Some(resource), Fault::LagEvents(lag));
    let lags = (0..replicas).map(|replica| Step::Inject { replica, resource, fault, times: usize::MAX });
    lags.chain(edits).chain([Step::Wait(lag)]).collect()
}

struct Player {
    run: Run,
    faults: Vec<Injected>,
    delaying_since: Option<Instant>,
    logger: PanickingLogger,
    stripping: Option<Webhook>,
    second: Option<Replica>,
}

impl Player {
    fn inject(&mut self, replica: usize, resource: Option<&'static str>, fault: Fault, times: usize) {
        // A panic under a watch or the lease would not be in an actor.
        let in_actor =
            |request: &Request| !matches!(request.verb, Verb::List | Verb::Watch) && request.resource != "leases";
        let strikes = move |request: &Request| {
            resource.is_none_or(|resource| request.resource == resource) && (fault != Fault::Panic || in_actor(request))
        };
        self.faults.push(self.run.replicas[replica].faults.inject(strikes, fault).times(times));
        if matches!(fault, Fault::Hold | Fault::Delay(_)) {
            self.delaying_since.get_or_insert_with(Instant::now);
        }
    }

    fn lift_faults(&mut self) {
        self.faults.clear();
        self.stripping = None;
        self.run.delays.extend(self.delaying_since.take().map(|since| (since, Instant::now())));
        let writes = self.second.take().map(|second| second.delivered.writes()).unwrap_or_default();
        assert!(writes.is_empty(), "the second Coppice wrote: {}", writes[0]);
    }

    async fn fight(&self, pool: usize, span: Duration) {
        let (world, name) = (&self.run.world, exporter(POOLS[pool]));
        // This is no part of the pod template, but it makes a new generation that the oracle must see ready.
        let theirs = json!({"spec": {"updateStrategy": {"rollingUpdate": {"maxUnavailable": 7}}}});
        let end = Instant::now() + span;
        while Instant::now() < end {
            if world.field(DAEMON_SET, &name, "/spec/updateStrategy/rollingUpdate/maxUnavailable").await == "25%" {
                // The operator may have deleted it since it was read.
                let _ = world.try_patch(DAEMON_SET, &name, theirs.clone()).await;
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Makes sure that each panic which was asked for has happened.
    async fn spend_panics(&self) -> Result<(), String> {
        for touch in 0..200 {
            if self.logger.armed().is_empty() {
                return Ok(());
            }
            self.run.world.patch(OPERATOR, ROOT, json!({"metadata": {"labels": {"touch": touch.to_string()}}})).await;
            sleep(Duration::from_secs(1)).await;
        }
        Err(format!("these never panicked: {:?}", self.logger.armed()))
    }

    async fn play(&mut self, step: Step) {
        match step {
            Step::Edit(edit) => self.run.edit(edit).await,
            Step::BeginRollout(pool) => self.run.begin_rollout(pool).await,
            Step::Advance => drop(self.run.tick(Duration::ZERO).await),
            Step::Wait(span) => sleep(span).await,
            Step::Inject { replica, resource, fault, times } => self.inject(replica, resource, fault, times),
            Step::CutWatches { replica, resource, expired } => {
                if expired {
                    self.inject(replica, resource, Fault::Expire, if resource.is_some() { 1 } else { 20 });
                }
                self.run.replicas[replica]
                    .faults
                    .cut_watches(|watch| resource.is_none_or(|resource| watch.resource == resource));
            }
            Step::LiftFaults => {
                self.lift_faults();
            }
            Step::Remember => self.run.remember().await,
            Step::Restart { replica, graceful, stale } => {
                let process = &mut self.run.replicas[replica];
                if graceful {
                    process.stop().await
                } else {
                    process.kill().await
                }
                if stale {
                    self.inject(replica, None, Fault::Stale, 20);
                    self.inject(replica, None, Fault::LagEvents(Duration::from_secs(8)), usize::MAX);
                }
                self.run.start(replica);
            }
            Step::Panic(actor) => self.logger.armed().push(actor),
            Step::Fight(pool, span) => self.fight(pool, span).await,
            Step::StripArguments => {
                let strip = |set: &mut Value| {
                    let arguments =
                        set.pointer_mut("/spec/template/spec/containers/0/args").and_then(Value::as_array_mut);
                    arguments.into_iter().for_each(|it| it.retain(|argument| argument != "--sleep-interval=20s"));
                };
                self.stripping = Some(self.run.world.cluster.webhook(DAEMON_SET.plural, strip).await.unwrap());
            }
            Step::BackUp => self.run.back_up().await,
            Step::Restore => {
                // No connection, and so no fault on one, outlasts the API server.
                self.lift_faults();
                self.run.restore().await;
            }
            // Before the resource has been claimed, either may take it.
            Step::SecondCoppice
                if self.second.is_none() && self.run.world.status().await["relatedObjects"].is_array() =>
            {
                let world = &mut self.run.world;
                let own = std::mem::replace(&mut world.settings.namespace, "default".into());
                self.second.insert(Replica::new(world.cluster.client(), "other", false)).start(world);
                world.settings.namespace = own;
            }
            Step::SecondCoppice => {}
            Step::AddWebhooks => self.run.add_webhooks().await,
            Step::Approve(pool) => self.run.approve(pool).await,
            Step::DeleteRolloutRecord => {
                if let Some(record) = self.run.world.rollout_record().await {
                    // The operator may have deleted it since it was read.
                    let _ = self.run.world.try_delete(CONFIG_MAP, record["metadata"]["name"].as_str().unwrap()).await;
                }
            }
        }
    }
}

async fn check(history: &[Step], replicas: usize, logger: &PanickingLogger) -> Result<(), String> {
    until_minute(START).await;
    let mut player = Player {
        run: Run::new(replicas).await,
        faults: Vec::new(),
        delaying_since: None,
        logger: logger.clone(),
        stripping: None,
        second: None,
    };
    (0..replicas).for_each(|replica| player.run.start(replica));
    for step in history.iter().copied().chain([Step::LiftFaults]) {
        player.play(step).await;
    }
    player.spend_panics().await?;
    let mut run = player.run;
    run.supervisor_panics = logger.take_supervisor_panics();
    for edit in run.inputs().mending() {
        run.edit(edit).await;
    }
    let expected = oracle::fault_free(run.inputs(), !run.webhooks.is_empty()).await;
    oracle::judge(&mut run, &expected).await.map_err(|problem| format!("{problem}\n{}", run.writes()))
}

/// Runs the seeds for this many replicas: the even ones for one, and the odd ones for two.
async fn check_seeds(replicas: usize) {
    let logger = PanickingLogger::default();
    let _logs = logger.install();
    let first = setting("COPPICE_TEST_SEED").unwrap_or(0);
    let seeds = first..first.saturating_add(setting("COPPICE_TEST_HISTORIES").unwrap_or(200));
    for seed in seeds.filter(|seed| seed % 2 + 1 == replicas as u64) {
        let history = history(seed, replicas);
        let outcome =
            futures::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(check(&history, replicas, &logger))).await;
        if let Err(problem) = outcome.unwrap_or_else(|_| Err("it panicked".into())) {
            let steps: String = history.iter().map(|step| format!("  {step:?}\n")).collect();
            panic!("{problem}\nCOPPICE_TEST_SEED={seed} COPPICE_TEST_HISTORIES=1 plays this again:\n{steps}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn histories_with_one_replica_converge() {
    check_seeds(1).await;
}

#[tokio::test(start_paused = true)]
async fn histories_with_two_replicas_converge() {
    check_seeds(2).await;
}
