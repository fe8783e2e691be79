//! The names and labels that the scheduler's objects share.

/// The name of the Deployment, its container and its ServiceAccount.
pub(crate) const NAME: &str = "secondary-scheduler";
/// The label of the nodes that it runs on.
pub(crate) const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
/// Its earlier name, which is all that the nodes of a cluster that was installed long ago may have.
pub(crate) const MASTER: &str = "node-role.kubernetes.io/master";
pub(super) const POD_LABEL: (&str, &str) = ("app", NAME);
pub(super) const LEASE: &str = "numa-scheduler-leader";
