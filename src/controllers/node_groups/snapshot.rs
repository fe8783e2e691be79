//! All that a group's pass has found in the cluster. It is plain data.

use std::collections::BTreeMap;

use coppice_actors::Stop;
use k8s_openapi::{api::core::v1::ConfigMap, jiff::Timestamp};

use super::{
    group::Group, pool_view::PoolView, pool_wait::PoolWait, rollout::reboot::Reboot, selinux::Wanted,
    unsettled::Unsettled,
};
use crate::{
    api::machine_config::{MachineConfig, MachineConfigPool, PoolCondition},
    manifests::config_map::TopologyManager,
    platform::release::Release,
};

pub(super) struct Snapshot<'a> {
    pub(super) group: &'a Group,
    pub(super) pools: Vec<PoolView<'a>>,
    /// For each of `pools`. It is dropped before the pass waits for the server, as thousands may do at once.
    pub(super) found: Vec<Found>,
    pub(super) now: Timestamp,
}

#[derive(Default)]
pub(super) struct Found {
    pub(super) config_map: Option<ConfigMap>,
    /// The settings that its nodes' kubelets have been given, if a rendered MachineConfig tells.
    pub(super) kubelet: Option<Result<TopologyManager, Stop>>,
    /// Its DaemonSet has the status of an earlier one with that name.
    pub(super) has_foreign_status: bool,
    /// Its MachineConfigPool's, if they are to be copied into the status.
    pub(super) conditions: Option<Vec<PoolCondition>>,
    /// Set on OpenShift.
    pub(super) machines: Option<Box<Machines>>,
}

/// A MachineConfigPool, and our MachineConfig for it.
pub(super) struct Machines {
    pub(super) pool: MachineConfigPool,
    /// The oldest that a node under the DaemonSet runs.
    pub(super) release: &'static Release,
    pub(super) wanted: Wanted,
    pub(super) config: Config,
    /// The pool and those that inherit the MachineConfig and have nodes under the DaemonSet, judged by `config` as it is.
    pub(super) waits: Vec<PoolWait>,
}

pub(super) enum Config {
    /// The pool can have none, or needs none and the one with its name has another controller.
    NotOurs,
    /// The pool needs one, and would not select it.
    Impossible(Stop),
    Ours {
        live: Option<Box<MachineConfig>>,
        /// The labels by which the pool selects it.
        labels: BTreeMap<String, String>,
        /// Set if it has to be created, changed or deleted. An error says why that cannot be judged.
        pending: Option<Result<Box<Pending>, Stop>>,
    },
}

pub(super) struct Pending {
    pub(super) reboot: Reboot,
    /// The state of the exporters, where the write depends on it.
    pub(super) exporters: Option<Unsettled>,
}
