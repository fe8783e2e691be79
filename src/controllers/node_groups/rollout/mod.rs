//! `spec.rollout`: when pools reboot and exporters restart. The runtime hands out the turns.

pub(super) mod counted;
mod edits;
pub(super) mod govern;
mod hold;
pub(crate) mod reboot;
pub(super) mod recent;
pub(crate) mod record;
pub(crate) mod rules;
pub(super) mod send;
pub(crate) mod status;

/// The budget of pools. A turn is named after the pool that is resumed, or whose MachineConfig is written.
pub(crate) const REBOOTS: &str = "reboots";
/// The budget of groups whose exporters restart. A turn is named after its tree.
pub(super) const RESTARTS: &str = "restarts";

/// The reasons of a pass that waits to make a change.
pub(super) const FOR_TURN: &str = "WaitingForTurn";
pub(super) const FOR_APPROVAL: &str = "WaitingForApproval";
pub(super) const FOR_WINDOW: &str = "WaitingForWindow";
/// The reason of a change that is held because `spec.rollout` is malformed, or because a CRD has dropped it.
pub(crate) const INVALID: &str = "InvalidRollout";
pub(crate) const PRUNED: &str = "RolloutPruned";
/// The reason of a pool that the operator has no right to pause or resume.
pub(super) const FORBIDDEN: &str = "RolloutForbidden";

/// The action of a turn that resumes a pool. In its note, the target, `: ` and the change follow.
pub(crate) const RESUME: &str = "resume";
