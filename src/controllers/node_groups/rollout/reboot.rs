//! What a write to a MachineConfig waits for: its approval, a window, and a turn.

use std::{collections::BTreeSet, time::Duration};

use coppice_actors::{Context, Stop, Turn};
use kube::ResourceExt;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{
    FOR_APPROVAL, FOR_TURN, FOR_WINDOW, REBOOTS,
    busy::{about_to_move, has_policy},
    rules::{Gate, Reboots},
};
use crate::{
    Platform,
    api::{machine_config::MachineConfigPool, operator::NUMAResourcesOperator, text::some},
    controllers::node_groups::resolve::resolve,
    platform::{pools, reboots::Edit},
};

/// Leave to make one write.
pub(crate) struct Permission<'a> {
    pool: &'a str,
    edit: &'a Edit,
    granted: Option<Granted<'a>>,
}

struct Granted<'a> {
    rules: &'a Reboots,
    turn: Turn,
    rebooted: BTreeSet<String>,
}

/// Asks to make `edit` to the MachineConfig of `pool`. The inner error is what the write waits for, and costs no request.
pub(crate) async fn ask<'a>(
    gate: &'a Gate<Reboots>,
    pool: &'a str,
    edit: &'a Edit,
    cx: &Context,
) -> Result<Result<Permission<'a>, Stop>, Stop> {
    // A preview shows a reboot that waits as a reboot.
    let rules = match gate {
        Gate::Turn(rules) if !cx.is_preview() => rules,
        Gate::Closed(stop) if !cx.is_preview() => return Ok(Err(stop.clone())),
        _ => return Ok(Ok(Permission { pool, edit, granted: None })),
    };
    let mut selecting = Vec::new();
    for config in edit.versions() {
        selecting.extend(pools::selecting(config.labels(), cx).await?);
    }
    let rebooted = rebooted(pool, edit, &selecting);
    let mut turn = Turn::named(pool).of(REBOOTS).covering(&rebooted).note(edit.verb());
    // A broken pool may be so through our MachineConfig, and would keep its slot for ever.
    let is_broken = |pool: &MachineConfigPool| {
        pool.status.condition("Degraded", "True").is_some() || pool.status.degraded_machine_count > 0
    };
    if edit.before.is_none() || !selecting.iter().any(is_broken) {
        turn = turn.strict();
    }
    if rules.needs_approval {
        turn = turn.needs_approval(digest(edit, &rebooted));
    }
    let now = cx.now();
    let windows = rules.windows.as_ref().filter(|_| !rebooted.is_empty());
    let (is_open, change) = windows.map_or((true, None), |windows| (windows.is_open(now), windows.next_change(now)));
    if !is_open {
        turn = turn.not_before(change.ok_or_else(|| Stop::fail("spec.rollout.windows: none opens"))?);
    }

    let Err(stop) = cx.take_turn(&turn).await else {
        return Ok(Ok(Permission { pool, edit, granted: Some(Granted { rules, turn, rebooted }) }));
    };
    let (step, what) = (stop.to_step(), outcome(rules, edit, &rebooted));
    Ok(Err(match (step.reason(), change) {
        _ if step.is_failed() => return Err(stop),
        (FOR_APPROVAL, _) => {
            Stop::wait(format!("{} to {what}; run `coppice approve {pool}`", step.message())).reason(FOR_APPROVAL)
        }
        ("WaitingForTime", Some(opens)) => {
            Stop::wait(format!("{pool} waits for the window that opens at {opens:.0} to {what}")).reason(FOR_WINDOW)
        }
        (FOR_TURN, closes) => {
            // Then it leaves the queue, and says that it waits for the next window.
            closes.and_then(|at| Duration::try_from(at.duration_since(now)).ok()).inspect(|left| cx.wake_after(*left));
            Stop::wait(format!("{pool} waits for its turn to {what}")).reason(FOR_TURN)
        }
        _ => stop,
    }))
}

/// Those of `pools` that would start to reboot. A paused one does so when its admin resumes it.
pub(crate) fn rebooted(own: &str, edit: &Edit, pools: &[MachineConfigPool]) -> BTreeSet<String> {
    let reboots = |pool: &&MachineConfigPool| {
        !pool.spec.paused
            && (pool.status.machine_count > 0 || pool.metadata.name.as_deref() == Some(own))
            && edit.versions().any(|config| pools::selects(pool, config.labels()))
    };
    pools.iter().filter(reboots).map(ResourceExt::name_any).collect()
}

/// All that an admin who approves has been shown.
fn digest(edit: &Edit, rebooted: &BTreeSet<String>) -> String {
    let before = edit.before.as_ref().map(|config| (&config.metadata.uid, config.metadata.generation));
    let after = edit.after.as_ref().map(|config| (config.labels(), &config.spec));
    format!("{:.16x}", Sha256::digest(json!([before, after, rebooted]).to_string()))
}

fn outcome(rules: &Reboots, edit: &Edit, rebooted: &BTreeSet<String>) -> String {
    let pools = match &Vec::from_iter(rebooted)[..] {
        [] => "no pool now".into(),
        pools => some(pools, ", "),
    };
    let alone = if rules.goes_alone(rebooted.len()) { ", more than maxRebootingPools, and so goes alone" } else { "" };
    format!("{} its MachineConfig, which reboots {pools}{alone}", edit.verb())
}

impl Permission<'_> {
    /// Checks against the API server what the turn was granted on from the caches. Call it last before the write.
    pub(crate) async fn confirm(&self, cx: &Context) -> Result<(), Stop> {
        let Some(Granted { rules, rebooted: expected, .. }) = &self.granted else { return Ok(()) };
        let pools = cx.list_live::<MachineConfigPool>().await?;
        let found = rebooted(self.pool, self.edit, &pools);
        if found != *expected {
            follow(found.symmetric_difference(expected).collect(), cx).await?;
            return Err(Stop::wait_for(Duration::from_secs(1), "the pools have just changed"));
        }
        let mut busy = if rules.limit.is_some() { about_to_move(&pools, cx).await? } else { BTreeSet::new() };
        if let Some(limit) = rules.limit.filter(|_| !expected.is_subset(&busy) && !busy.is_subset(expected)) {
            let groups = cx.get::<NUMAResourcesOperator>(cx.root()).await?.unwrap_or_default().spec.node_groups;
            let resolved = resolve(Platform::OpenShift, &groups, cx).await?;
            let managed: BTreeSet<_> = resolved.iter().flatten().flat_map(|pools| pools.iter()).collect();
            busy.retain(|pool| !expected.contains(pool));
            for (name, pool) in pools.iter().map(|pool| (pool.name_any(), pool)) {
                if busy.contains(&name) && !managed.contains(&name) && !has_policy(pool, cx).await? {
                    busy.remove(&name);
                }
            }
            if !busy.is_empty() && busy.len() + expected.len() > limit {
                follow(busy.iter().collect(), cx).await?;
                let (pool, busy) = (self.pool, some(&Vec::from_iter(busy), ", "));
                return Err(Stop::wait(format!("{pool} waits for its turn: {busy} is updating")).reason(FOR_TURN));
            }
        }
        match rules.windows.as_ref().filter(|_| !expected.is_empty()).is_none_or(|windows| windows.is_open(cx.now())) {
            true => Ok(()),
            false => Err(Stop::wait_for(Duration::ZERO, "the window has just closed")),
        }
    }

    /// Call it when the write has been made.
    pub(crate) async fn used(&self, cx: &Context) -> Result<(), Stop> {
        let Some(Granted { rules, turn, rebooted }) = &self.granted else { return Ok(()) };
        cx.use_approval(turn).await?;
        cx.event("TurnTaken", &format!("{} has its turn to {}", self.pool, outcome(rules, self.edit, rebooted))).await;
        Ok(())
    }
}

/// Brings the cache up to date with these pools, and has the pass run again when one changes.
async fn follow(pools: Vec<&String>, cx: &Context) -> Result<(), Stop> {
    for pool in pools {
        cx.get_live::<MachineConfigPool>(pool).await?;
    }
    Ok(())
}
