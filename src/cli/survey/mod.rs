//! Reads what placement depends on: the nodes, their pools, topologies, pods and kubelets. All of it is read on demand.

mod kubelets;
mod pools;
pub(super) mod request;

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment},
    core::v1 as core,
};
use kube::{Client, api::ListParams, core::SelectorExt};
use serde_json::Value;
use thiserror_ext::AsReport;

pub(super) use self::request::ReadError;
use self::request::{fold, get, list};
use crate::{
    api::{
        operator::{self, NUMAResourcesOperator},
        scheduler::{self, NUMAResourcesScheduler},
        topology::NodeResourceTopology,
    },
    manifests::{EXPORTER_LABEL, EXPORTER_PREFIX},
    placement::{
        cluster::{Cluster, Node, Part, Pods},
        exporter::ExporterPod,
        scheduler::{Scheduler, State},
        topology::Published,
    },
    platform::selector::is_object_name,
};

pub(super) struct Survey {
    pub(super) cluster: Cluster,
    pub(super) operator: Option<NUMAResourcesOperator>,
    /// Of the exporters.
    pub(super) namespace: Option<String>,
    pub(super) daemon_sets: Vec<DaemonSet>,
    pub(super) scheduler: Option<Deployment>,
    pub(super) has_topology_crd: bool,
    /// Whether a part is missing for want of a right, and not only for a kubelet that did not answer.
    pub(super) is_restricted: bool,
}

impl Survey {
    /// Of what the server refuses, only the nodes are an error. The kubelets of the `asked` nodes are read.
    pub(super) async fn read(client: &Client, asked: impl Fn(&Node, &Cluster) -> bool) -> Result<Self, ReadError> {
        let (all, mut unread) = (ListParams::default, Unread::default());
        let mut nodes: Vec<Node> = fold::<core::Node, _, _>(client, None, all(), Vec::push).await?;
        let operator = list::<NUMAResourcesOperator>(client, None, named(operator::NAME)).await;
        let operator = unread.or_default(Part::Operator, operator)?.pop();
        let namespace = operator.as_ref().and_then(namespace);

        let sets = list::<DaemonSet>(client, namespace.as_deref(), all()).await.map(|mut sets| {
            sets.retain(|set| set.metadata.name.as_ref().is_some_and(|name| name.starts_with(EXPORTER_PREFIX)));
            sets
        });
        let pools = pools::selectors(client, operator.as_ref(), &sets).await;
        let pools = unread.or_default(Part::Pools, pools)?;
        let labels = all().labels(&format!("{}={}", EXPORTER_LABEL.0, EXPORTER_LABEL.1));
        let exporters = fold::<core::Pod, _, _>(client, namespace.as_deref(), labels, add_exporter).await;
        let mut exporters = unread.or_default(Part::Exporters, exporters)?;
        for node in &mut nodes {
            let pool = pools.iter().find(|(_, selector)| !node.is_windows() && selector.matches(&node.metadata.labels));
            (node.pool, node.exporter) = (pool.map(|(name, _)| name.clone()), exporters.remove(node.name()));
        }

        let (scheduler, deployment) = read_scheduler(client).await;
        if scheduler.state == State::Unknown {
            unread.0.insert(Part::Scheduler, scheduler.message.clone());
        }
        // Together, since their fingerprints are compared.
        let add = |all: &mut BTreeMap<_, _>, it: Published| all.extend([it.topology()]);
        let (topologies, pods) = tokio::join!(
            fold::<NodeResourceTopology, _, _>(client, None, all(), add),
            fold::<core::Pod, _, _>(client, None, all(), Pods::add),
        );
        let has_topology_crd = !matches!(topologies, Err(ReadError::Absent(_)));
        let (topologies, pods) =
            (unread.or_default(Part::Topologies, topologies)?, unread.or_default(Part::Pods, pods)?);

        let mut cluster = Cluster::new(nodes, topologies, pods, scheduler, unread.0).with_fingerprints_compared();
        let is_restricted = !cluster.unread.is_empty() | kubelets::read(client, &mut cluster, asked).await;
        let daemon_sets = sets.unwrap_or_default();
        Ok(Self { cluster, operator, namespace, daemon_sets, scheduler: deployment, has_topology_crd, is_restricted })
    }

    /// What could not be read, each once.
    pub(super) fn notes(&self) -> Vec<String> {
        let mut notes: Vec<_> = self.cluster.unread.values().cloned().collect();
        notes.dedup();
        notes
    }
}

#[derive(Default)]
struct Unread(BTreeMap<Part, String>);

impl Unread {
    fn or_default<T: Default>(&mut self, part: Part, read: Result<T, ReadError>) -> Result<T, ReadError> {
        match read {
            Err(ReadError::Absent(_)) => {}
            Err(refusal @ ReadError::Refused(..)) => drop(self.0.insert(part, refusal.to_string())),
            read => return read,
        }
        Ok(T::default())
    }
}

fn named(name: &str) -> ListParams {
    ListParams::default().fields(&format!("metadata.name={name}"))
}

/// The one that the status records.
pub(super) fn namespace(operator: &NUMAResourcesOperator) -> Option<String> {
    let status = operator.status.as_ref()?;
    let related = status.related_objects.iter().filter(|it| it.resource == "namespaces").map(|it| &it.name);
    related.chain(status.daemonsets.iter().map(|set| &set.namespace)).find(|name| is_object_name(name)).cloned()
}

/// Of two on one node, a ready one is kept.
fn add_exporter(all: &mut HashMap<String, ExporterPod>, pod: core::Pod) {
    all.extend(ExporterPod::of(&pod).filter(|(node, _)| all.get(node).is_none_or(|other| !other.ready)));
}

/// The scheduler's state, which is unknown if it cannot be read, and its Deployment if that can.
pub(super) async fn read_scheduler(client: &Client) -> (Scheduler, Option<Deployment>) {
    let resource =
        match list::<NUMAResourcesScheduler>(client, None, named(scheduler::NAME)).await.map(|mut it| it.pop()) {
            Ok(Some(resource)) => resource,
            Ok(None) => return (Scheduler::absent(), None),
            Err(error) => return (Scheduler::unknown(error.to_report_string()), None),
        };
    let mut scheduler = Scheduler::of(&resource);
    let named = resource.status.and_then(|status| status.deployment);
    let Some(named) = named.filter(|it| is_object_name(&it.namespace) && is_object_name(&it.name)) else {
        return (scheduler, None);
    };
    let deployment = get::<Deployment, Deployment>(client, Some(&named.namespace), &named.name).await;
    // One that cannot be read may well run.
    scheduler.runs |= deployment
        .as_ref()
        .map_or(true, |it| it.iter().flat_map(|it| &it.status).any(|it| it.available_replicas > Some(0)));
    (scheduler, deployment.ok().flatten())
}

/// A live pod, whole.
pub(super) async fn read_pod(client: &Client, namespace: &str, name: &str) -> Result<Option<Value>, ReadError> {
    get::<core::Pod, _>(client, Some(namespace), name).await
}
