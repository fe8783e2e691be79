//! Stand-ins for the parts of OpenShift that a bare API server lacks, for the demo, tests and benchmarks.
//!
//! None of this ever runs in a cluster. There are four controllers:
//!
//! - The **pool controller** does the Machine Config Operator's rendering and rollouts, with one actor per pool.
//! - The **KubeletConfig controller**, if asked for, turns each KubeletConfig into MachineConfigs.
//! - The **node daemon** takes each Node through work, cordon and reboot.
//! - The **pods** fill in each DaemonSet's status as if its pods started and rolled. No Pod objects are made.
//!
//! All their delays follow tokio's clock, and all that outlasts a delay is kept in the API, so they can be restarted.
//!
//! ```
//! use coppice_actors::Runtime;
//! use coppice_operator::{Platform, simulated};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let cluster = coppice_sandbox::Cluster::memory();
//! cluster.install_crds(simulated::platform_crds(Platform::OpenShift)).await?;
//! for object in simulated::Pool::new("edge", 3).max_unavailable("50%").objects() {
//!     cluster.apply(&object).await?;
//! }
//! let mut runtime = Runtime::new(cluster.client());
//! simulated::add_to(&mut runtime, simulated::Options::default());
//! tokio::spawn(runtime.run(std::future::pending()));
//! # Ok(())
//! # }
//! ```

mod daemon;
mod kubelet_configs;
mod node_state;
mod platform;
mod pods;
mod pool;
mod pool_builder;
mod taints;
mod views;

use std::time::Duration;

use coppice_actors::Runtime;

pub use self::{
    daemon::{NodeFault, reboots, set_fault},
    platform::platform_crds,
    pool_builder::Pool,
};

/// Which controllers to run, and how long things take. Start from `Options::default()` and set what you need.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Whether to run the pool controller. Default: yes.
    pub pools: bool,
    /// Whether to run the KubeletConfig controller, so that a KubeletConfig reboots its pools. Default: no.
    pub kubelet_configs: bool,
    /// Whether to run the node daemon. Default: yes.
    pub nodes: bool,
    /// Whether to run the pods. Default: yes.
    pub pods: bool,
    /// How long a pool keeps its old target after a MachineConfig has changed. Default: 100 ms.
    pub render_delay: Duration,
    /// How long a pool then takes to notice its new target, or a change of its nodes. Until then its status is
    /// behind and no node is picked. Default: none.
    pub update_delay: Duration,
    /// How long a node works on a new configuration before it is cordoned. Default: 50 ms.
    pub work_time: Duration,
    /// How long a node then stays cordoned, unless its pool has a [`Pool::reboot_time`]. Default: 200 ms.
    pub reboot_time: Duration,
    /// How long a pod takes to become ready. Default: 100 ms.
    pub pod_start_time: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            pools: true,
            kubelet_configs: false,
            nodes: true,
            pods: true,
            render_delay: Duration::from_millis(100),
            update_delay: Duration::ZERO,
            work_time: Duration::from_millis(50),
            reboot_time: Duration::from_millis(200),
            pod_start_time: Duration::from_millis(100),
        }
    }
}

impl Options {
    /// All controllers, with the Machine Config Operator's own delays: 5 s to render, and 5 s to notice a change.
    pub fn realistic() -> Self {
        let delay = Duration::from_secs(5);
        Self { kubelet_configs: true, render_delay: delay, update_delay: delay, ..Self::default() }
    }
}

/// Adds the simulated controllers to a runtime.
///
/// They stand for other processes, so give them a runtime of their own. The operator's caches hold MachineConfigs and
/// pools in another form than theirs do.
pub fn add_to(runtime: &mut Runtime, options: Options) {
    if options.pools {
        runtime.add(pool::Pools { render_delay: options.render_delay, update_delay: options.update_delay });
    }
    if options.kubelet_configs {
        runtime.add(kubelet_configs::KubeletConfigs);
    }
    if options.nodes {
        runtime.add(daemon::Daemon { work_time: options.work_time, reboot_time: options.reboot_time });
    }
    if options.pods {
        runtime.add(pods::Pods { start_time: options.pod_start_time });
    }
}
