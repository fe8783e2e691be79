//! The demo's cluster, with the operator and the simulated controllers running on it.

use std::{collections::BTreeSet, future::pending, time::Duration};

use coppice_actors::{Handle, Runtime, Step};
use coppice_sandbox::Cluster;
use futures::{StreamExt, TryStreamExt};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    task::{AbortHandle, JoinSet},
};

use super::error::DemoError;
use crate::{
    Platform, Settings,
    api::{openshift::ClusterOperator, status::TreeState},
    cli::table::{self, Overview, Phase, Row, Snapshot},
    platform::cluster::{SINGLETON, VERSION_SOURCE},
    simulated::{self, Options},
};

pub(super) const NAMESPACE: &str = "numaresources";
const OPENSHIFT: semver::Version = semver::Version::new(4, 20, 0);
/// How many objects are created at a time.
const WIDTH: usize = 32;

/// What the demo puts into its cluster.
pub(super) struct Input {
    /// Pools, nodes and whatever else is there before the operator starts.
    pub(super) scenery: Vec<Value>,
    pub(super) resource: Value,
    /// What was left out of a file.
    pub(super) notes: Vec<String>,
}

/// Dropping it stops the controllers and then the servers.
pub(super) struct Stage {
    pub(super) client: Client,
    pub(super) groups: usize,
    operator: (Handle, AbortHandle),
    snapshots: watch::Receiver<Snapshot>,
    tasks: JoinSet<()>,
    pub(super) cluster: Cluster,
}

impl Stage {
    pub(super) async fn set_up(real: bool, scenery: &[Value], resource: &Value) -> Result<Self, DemoError> {
        let cluster = if real { Cluster::real().await? } else { Cluster::memory() };
        cluster.install_crds(crate::crds().into_iter().chain(simulated::platform_crds(Platform::OpenShift))).await?;
        pose_as_openshift(&cluster).await?;
        let namespaces = scenery.iter().filter_map(|object| object["metadata"]["namespace"].as_str());
        for namespace in namespaces.chain([NAMESPACE]).collect::<BTreeSet<_>>() {
            cluster.create_namespace(namespace).await?;
        }
        let creates = futures::stream::iter(scenery.iter().chain([resource])).map(|object| cluster.apply(object));
        creates.buffer_unordered(WIDTH).try_for_each(async |_| Ok(())).await?;

        let mut machines = Runtime::new(cluster.client());
        simulated::add_to(&mut machines, timings());

        let (sender, snapshots) = watch::channel(Snapshot::default());
        let following = table::follow(cluster.client(), sender);
        let mut tasks = JoinSet::new();
        tasks.spawn(machines.run(pending()));
        let operator = start_operator(cluster.client(), &mut tasks);
        tasks.spawn(async { match following.await {} });
        let groups = resource["spec"]["nodeGroups"].as_array().map_or(0, Vec::len);
        Ok(Self { client: cluster.client(), groups, operator, snapshots, tasks, cluster })
    }

    /// Ends the operator as SIGKILL would, and starts another.
    pub(super) fn replace_operator(&mut self) {
        self.operator.1.abort();
        self.operator = start_operator(self.cluster.client(), &mut self.tasks);
    }

    /// Waits for the resource to change.
    pub(super) async fn next_overview(&mut self) -> Overview {
        if self.snapshots.changed().await.is_err() {
            return pending().await;
        }
        let Snapshot { overview, trouble, .. } = self.snapshots.borrow_and_update().clone();
        // The operator is in this process, so a status that is missing or behind is no news.
        let mut overview = Overview { notes: trouble.into_iter().collect(), ..overview.unwrap_or_default() };
        // No image is pulled, and no flag chooses one.
        overview.exporter_image = None;
        if overview.trees.is_empty() && overview.condition.is_some() {
            // The status is too large for its lists.
            let trees = self.operator.0.snapshot().into_iter();
            overview.trees = trees.filter_map(|tree| Some(row(&tree.tree, &tree.step?))).collect();
        }
        overview
    }

    /// How to reach the server, if it is real.
    pub(super) fn advice(&self) -> Option<String> {
        let kubeconfig = self.cluster.kubeconfig()?.display();
        let kubectl = self.cluster.kubectl().map_or_else(|| "kubectl".into(), |path| path.display().to_string());
        Some(format!(
            "\nThe cluster runs until Ctrl-C. In another terminal:\n\n  export KUBECONFIG={kubeconfig}\n  \
             {kubectl} get numaresop,mcp,nodes\n  {kubectl} edit numaresop\n  coppice status"
        ))
    }
}

fn start_operator(client: Client, tasks: &mut JoinSet<()>) -> (Handle, AbortHandle) {
    let mut settings = Settings::new(Platform::OpenShift, NAMESPACE);
    settings.version = Some(crate::PlatformVersion(OPENSHIFT));
    let mut runtime = Runtime::new(client);
    (crate::add_to(&mut runtime, settings), tasks.spawn(runtime.run(pending())))
}

/// Creates what `coppice plan` detects the platform and its version by.
async fn pose_as_openshift(cluster: &Cluster) -> Result<(), DemoError> {
    let objects = [("ClusterVersion", "version"), ("Infrastructure", SINGLETON), ("ClusterOperator", VERSION_SOURCE)];
    for (kind, name) in objects {
        cluster
            .apply(&json!({"apiVersion": "config.openshift.io/v1", "kind": kind, "metadata": {"name": name}}))
            .await?;
    }
    let status =
        Patch::Merge(json!({"status": {"versions": [{"name": "operator", "version": OPENSHIFT.to_string()}]}}));
    Api::<ClusterOperator>::all(cluster.client())
        .patch_status(VERSION_SOURCE, &PatchParams::default(), &status)
        .await?;
    Ok(())
}

/// Slow enough to follow by eye.
fn timings() -> Options {
    Options {
        kubelet_configs: true,
        render_delay: Duration::from_millis(300),
        work_time: Duration::from_millis(100),
        reboot_time: Duration::from_millis(600),
        pod_start_time: Duration::from_millis(600),
        ..Options::default()
    }
}

fn row(name: &str, step: &Step) -> Row {
    let state = match step {
        Step::Done => TreeState::Completed,
        Step::Ongoing { .. } => TreeState::Updating,
        Step::Failed { .. } => TreeState::Failed,
    };
    Row::new(name, Phase::of(state, step.reason()), step.reason(), step.message())
}
