//! `coppice approve`: approves a reboot that is waiting under `spec.rollout.approval: Manual`.

use std::{process::ExitCode, time::Duration};

use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde_json::{Map, json};
use tokio::time::{Instant, sleep};

use super::{
    connect::Connection,
    escape,
    output::{Outcome, counted, print},
    table::{self, Absent, Overview, Phase, Readiness, turns},
};
use crate::{
    Platform,
    api::{
        is_paused,
        machine_config::MachineConfigPool,
        operator::{NAME, NUMAResourcesOperator},
        rollout::{TurnStatus, TurnType},
        text::some,
    },
    controllers::node_groups::rollout::rules::{Gate, Rules},
    go_compat::duration::GoDuration,
    manifests::machine_config,
};

const POLL: Duration = Duration::from_millis(250);
const EXIT_CODES: &str = "Exit codes: 0 if each pool is approved now or was already, 1 if none was approved, 2 if a flag \
                          is wrong.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXIT_CODES)]
pub(crate) struct Command {
    /// The pools whose waiting change is approved, as `coppice status` names them
    #[arg(value_name = "POOL", required = true)]
    pools: Vec<String>,
    /// Only show what would reboot, and the annotation that approves it, to be committed instead
    #[arg(long)]
    dry_run: bool,
    /// In an emergency, also let the change past the windows, freezes and soak, but not past maxRebootingPools
    #[arg(long)]
    now: bool,
    /// How long the operator gets to publish the change, as just after an apply
    #[arg(long, value_name = "DURATION", default_value = "10s")]
    timeout: GoDuration,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("nothing needs an approval, since spec.rollout.approval is not Manual")]
    Automatic,
    #[error("{0}")]
    Invalid(String),
    #[error("the pause-reconciliation annotation is set, so the status may not show what would reboot")]
    Paused,
    #[error("the status is not about the present spec after {0}; check that the operator is running")]
    Behind(GoDuration),
    #[error("no change of pool {pool:?} waits for an approval{others}")]
    NotWaiting { pool: String, others: String },
    #[error("cannot annotate NUMAResourcesOperator {NAME}: {0}")]
    Unwritten(String),
}

impl Command {
    pub(crate) async fn run(self) -> Outcome {
        let (client, began) = (self.connection.client().await?, Instant::now());
        let turns = loop {
            let root = table::read(&client).await?.0.ok_or(Absent)?;
            check(&root, self.now)?;
            let mut overview = Overview::of(&root);
            for turn in overview.turns.iter_mut().filter(|_| self.now) {
                turn.approval = turn.emergency.take().or(turn.approval.take());
            }
            let turns = self.turns(&overview);
            // A group that has yet to report may have a new change behind the one that is approved already.
            let may_change = match &turns {
                Ok(turns) if turns.iter().all(|turn| turn.approval.is_some()) => false,
                Ok(_) => overview.trees.iter().any(|row| row.phase == Phase::Pending),
                Err(_) => overview.readiness != Readiness::Ready,
            };
            if !may_change || began.elapsed() >= self.timeout.0 {
                break turns?;
            }
            sleep(POLL).await;
        };
        let mut lines = Vec::new();
        for turn in &turns {
            lines.extend(effects(turn, &client).await);
        }
        if !self.dry_run {
            annotate(&turns, &client).await.map_err(|error| Refusal::Unwritten(escape::line(&error.to_string())))?;
        }
        let word = if self.dry_run { "To approve, add" } else { "Approved with" };
        let approvals = turns.iter().filter_map(|turn| turn.approval.as_ref());
        lines.extend(approvals.map(|it| format!("{word} the annotation {}: \"{}\"", it.annotation, it.token)));
        print(&lines.iter().map(|line| escape::line(line) + "\n").collect::<String>())?;
        Ok(ExitCode::SUCCESS)
    }

    /// The turn of each pool, or why one has none.
    fn turns(&self, overview: &Overview) -> Result<Vec<TurnStatus>, Refusal> {
        if !overview.is_current() {
            return Err(Refusal::Behind(self.timeout));
        }
        let reboots = || overview.turns.iter().filter(|turn| turn.type_ == TurnType::Reboot);
        let turn = |pool: &String| {
            // A pool that still rolls for one change has two, if the next one waits.
            let own = reboots().filter(|turn| turn.name == *pool).max_by_key(|turn| turn.approval.is_some());
            own.cloned().ok_or_else(|| {
                let others: Vec<_> = reboots().filter(|turn| turn.approval.is_some()).map(|turn| &turn.name).collect();
                let others =
                    if others.is_empty() { String::new() } else { format!("; these do: {}", some(&others, ", ")) };
                Refusal::NotWaiting { pool: pool.clone(), others: escape::line(&others) }
            })
        };
        self.pools.iter().map(turn).collect()
    }
}

fn check(root: &NUMAResourcesOperator, is_emergency: bool) -> Result<(), Refusal> {
    match root.spec.rollout.as_ref().map(|spec| Rules::of(spec, Platform::OpenShift, |_| true).reboots) {
        Some(Gate::Closed(stop)) => Err(Refusal::Invalid(escape::line(stop.to_step().message()))),
        Some(Gate::Turn(_)) if is_paused(root) => Err(Refusal::Paused),
        Some(Gate::Turn(reboots)) if reboots.needs_approval || is_emergency => Ok(()),
        _ => Err(Refusal::Automatic),
    }
}

async fn effects(turn: &TurnStatus, client: &Client) -> Vec<String> {
    let (Some(_), Some(action)) = (&turn.approval, &turn.action) else {
        return vec![format!("Approved already: {}.", turns::line(turn))];
    };
    let outcome = match (turn.pools.is_empty(), turn.alone) {
        (true, _) => "reboots no pool now: a paused one does so when it is resumed.",
        (false, true) => "exceeds maxRebootingPools, and so goes alone. It reboots:",
        (false, false) => "reboots:",
    };
    let object = match &turn.change {
        Some(change) => format!("pool {} ({change})", turn.name),
        None => format!("MachineConfig {}", machine_config::name(&turn.name)),
    };
    let mut lines = vec![format!("To {action} {object} {outcome}")];
    for pool in &turn.pools {
        // Whoever approves need not be allowed to read pools.
        let live = Api::<MachineConfigPool>::all(client.clone()).get(pool).await.ok();
        let nodes = live.and_then(|pool| u64::try_from(pool.status.machine_count).ok());
        lines.push(format!("  pool {pool}: {}", nodes.map_or("all its nodes".into(), |nodes| counted(nodes, "node"))));
    }
    lines
}

/// A token names its change, so the patch needs no resource version.
pub(super) async fn annotate(turns: &[TurnStatus], client: &Client) -> Result<(), kube::Error> {
    let approvals = turns.iter().filter_map(|turn| turn.approval.as_ref());
    let annotations: Map<_, _> = approvals.map(|it| (it.annotation.clone(), it.token.clone().into())).collect();
    if !annotations.is_empty() {
        let params = PatchParams { field_manager: Some("coppice-approve".into()), ..PatchParams::default() };
        let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
        Api::<NUMAResourcesOperator>::all(client.clone()).patch(NAME, &params, &patch).await?;
    }
    Ok(())
}
