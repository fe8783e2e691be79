//! Tells an input that will never be Available from one that is only slow.

use std::{collections::HashMap, time::Duration};

use kube::{Api, Client, ResourceExt, api::ListParams};
use tokio::time::Instant;

use super::error::DemoError;
use crate::{
    api::machine_config::MachineConfigPool,
    cli::table::{Overview, Phase, Row},
};

/// How long a failure must stand, so that one that a retry fixes is not taken for the end.
const SETTLE: Duration = Duration::from_secs(3);
/// How long nothing at all may change, to which each group adds a little.
const STALL: Duration = Duration::from_secs(30);
const STALL_PER_GROUP: Duration = Duration::from_millis(100);
const LISTED: usize = 10;

pub(super) struct Watchdog {
    /// With no admin to resume a pool or fix a group, what is stuck stays stuck.
    unattended: bool,
    limit: Duration,
    quiet_since: Instant,
    next_look: Instant,
}

impl Watchdog {
    pub(super) fn new(unattended: bool, groups: usize) -> Self {
        let (now, groups) = (Instant::now(), u32::try_from(groups).unwrap_or(u32::MAX));
        Self { unattended, limit: STALL + STALL_PER_GROUP * groups, quiet_since: now, next_look: now + SETTLE }
    }

    pub(super) fn reset(&mut self) {
        self.quiet_since = Instant::now();
        self.next_look = self.quiet_since + SETTLE;
    }

    pub(super) async fn check(&mut self, overview: &Overview, client: &Client) -> Result<(), DemoError> {
        if self.quiet_since.elapsed() > self.limit {
            return Err(DemoError::Stalled(self.limit, causes(overview, |row| row.message.clone())));
        }
        if !self.unattended || Instant::now() < self.next_look {
            return Ok(());
        }
        self.next_look = Instant::now() + SETTLE;
        let pools = Api::<MachineConfigPool>::all(client.clone()).list(&ListParams::default()).await;
        // A pool that does not decode fails its own tree, which is cause enough.
        let pools = pools.map(|list| list.items).unwrap_or_default();
        let fault = |pool: &MachineConfigPool| {
            let degraded = pool.status.condition("Degraded", "True")?;
            Some((pool.name_any(), format!("MachineConfigPool {}: {}", pool.name_any(), degraded.message)))
        };
        blocked(overview, &pools.iter().filter_map(fault).collect()).map_or(Ok(()), |why| Err(DemoError::Blocked(why)))
    }
}

/// Why the resource will stay as it is, if no tree can move. `faults` has the degraded pools by name.
fn blocked(overview: &Overview, faults: &HashMap<String, String>) -> Option<Vec<String>> {
    let fault =
        |row: &Row| row.name.split(',').find_map(|pool| faults.get(pool)).filter(|_| row.phase == Phase::Rebooting);
    let can_move =
        |row: &Row| matches!(row.phase, Phase::Rebooting | Phase::Rolling | Phase::Pending) && fault(row).is_none();
    (overview.is_current() && !overview.is_available() && !overview.trees.iter().any(can_move))
        .then(|| causes(overview, |row| fault(row).unwrap_or(&row.message).clone()))
}

fn causes(overview: &Overview, cause: impl Fn(&Row) -> String) -> Vec<String> {
    let unfinished: Vec<_> = overview.trees.iter().filter(|row| row.phase != Phase::Available).collect();
    let mut causes: Vec<_> = unfinished.iter().take(LISTED).map(|row| cause(row)).collect();
    if unfinished.len() > LISTED {
        causes.push(format!("and {} more", unfinished.len() - LISTED));
    } else if unfinished.iter().all(|row| row.phase == Phase::Pending) {
        // The cause is not any one tree's.
        causes = vec![overview.condition.as_ref().map_or("it has no status", |it| &it.message).to_owned()];
    }
    causes
}
