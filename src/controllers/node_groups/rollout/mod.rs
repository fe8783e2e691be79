//! `spec.rollout`: when pools reboot and exporters restart. The runtime hands out the turns.

pub(crate) mod busy;
pub(crate) mod reboot;
pub(super) mod record;
pub(super) mod restart;
pub(crate) mod rules;
pub(super) mod status;

use coppice_actors::{Context, Error, Step, Stop};

use self::rules::Rules;
use crate::{Platform, Settings};

/// The budget of pools. A turn is named after the pool whose MachineConfig is written.
const REBOOTS: &str = "reboots";
/// The budget of groups whose exporters restart. A turn is named after its tree.
const RESTARTS: &str = "restarts";

/// The reasons of a pass that waits to make a change.
pub(super) const FOR_TURN: &str = "WaitingForTurn";
pub(super) const FOR_APPROVAL: &str = "WaitingForApproval";
pub(super) const FOR_WINDOW: &str = "WaitingForWindow";
/// The reason of a change that is held because `spec.rollout` is malformed, or because a CRD has dropped it.
pub(crate) const INVALID: &str = "InvalidRollout";
pub(crate) const PRUNED: &str = "RolloutPruned";

/// Tells the runtime what of a group is disrupted at the end of its pass, which ends its other turns.
pub(super) async fn report(
    rules: &Rules,
    settings: &Settings,
    pools: &[&str],
    outcome: &Result<(), Stop>,
    cx: &Context,
) -> Result<(), Error> {
    if !rules.reboots.is_open() && settings.platform == Platform::OpenShift {
        busy::report_group(pools, cx).await?;
    }
    if !rules.restarts.is_open() {
        let step = outcome.as_ref().map_or_else(Stop::to_step, |()| Step::Done);
        restart::report(&settings.namespace, pools, &step, cx).await?;
    }
    Ok(())
}
