//! Lists the nodes, their pools, their exporter pods and their NodeResourceTopologies.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt::Debug,
    time::Duration,
};

use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{Node, Pod},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams},
    core::{Expression, PartialObjectMeta, Selector, SelectorExt},
};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::{pod::ExporterPod, topology::Topology};
use crate::{
    api::{machine_config::MachineConfigPool, operator::NUMAResourcesOperator, topology::NodeResourceTopology},
    cli::escape,
    manifests::{EXPORTER_LABEL, exporter_name},
    platform::selector,
};

const DEADLINE: Duration = Duration::from_secs(30);
const PAGE: u32 = 250;
const CURRENT_CONFIG: &str = "machineconfiguration.openshift.io/currentConfig";

#[derive(Debug, thiserror::Error)]
pub(in crate::cli::status) enum ListError {
    #[error("cannot list {0}: the cluster does not serve them")]
    NotServed(&'static str),
    #[error("cannot list {0}: {1}")]
    Refused(&'static str, String),
    #[error("cannot list {0}")]
    Failed(&'static str, #[source] Box<kube::Error>),
    #[error("cannot list {0}: no answer within {DEADLINE:?}")]
    Silent(&'static str),
}

pub(super) struct ClusterNode {
    /// The pool whose exporter it should have.
    pub(super) pool: Option<String>,
    /// On OpenShift, the rendered MachineConfig that it runs.
    pub(super) current_config: Option<String>,
}

/// Each map is by the node's name.
pub(super) struct Cluster {
    pub(super) nodes: BTreeMap<String, ClusterNode>,
    /// `None` if they may not be listed.
    pub(super) pods: Option<HashMap<String, ExporterPod>>,
    pub(super) topologies: HashMap<String, Topology>,
}

impl Cluster {
    /// A refusal to list anything but the nodes and the topologies only adds to `notes`.
    pub(super) async fn read(
        client: &Client,
        root: &NUMAResourcesOperator,
        notes: &mut Vec<String>,
    ) -> Result<Self, ListError> {
        let all = ListParams::default;
        let pools = pool_selectors(client, root, notes).await?;
        let node = |node: PartialObjectMeta<Node>| {
            let pool = pools.iter().find(|(_, selector)| selector.matches(node.labels())).map(|(name, _)| name.clone());
            Some((
                node.name_any(),
                ClusterNode { pool, current_config: node.annotations().get(CURRENT_CONFIG).cloned() },
            ))
        };
        let nodes = list("Nodes", Api::all(client.clone()), all(), node).await?;

        let api = Api::all_with(client.clone(), &ApiResource::erase::<NodeResourceTopology>(&()));
        let topology = |object: DynamicObject| Some((object.name_any(), Topology::of(&object)));
        let topologies = match list("NodeResourceTopologies", api, all(), topology).await {
            Err(ListError::NotServed(_)) => {
                notes.push("The NodeResourceTopology CRD is not installed, so no node can publish.".into());
                Vec::new()
            }
            listed => listed?,
        };

        let exporters = all().labels(&format!("{}={}", EXPORTER_LABEL.0, EXPORTER_LABEL.1));
        let pods = list("Pods", operands::<Pod>(client, root), exporters, |pod| ExporterPod::of(&pod)).await;
        let pods = optional(pods, notes)?.map(|mut pods| {
            // Of two on one node, the later in this order is kept.
            pods.sort_by_key(|(_, pod)| pod.ready);
            pods.into_iter().collect()
        });
        Ok(Self { nodes: nodes.into_iter().collect(), pods, topologies: topologies.into_iter().collect() })
    }

    pub(super) fn relevant_nodes(&self) -> BTreeSet<&String> {
        let pooled = self.nodes.iter().filter(|(_, node)| node.pool.is_some()).map(|(name, _)| name);
        pooled.chain(self.pods.iter().flat_map(HashMap::keys)).chain(self.topologies.keys()).collect()
    }
}

/// The node groups' pools. Of two that match a node, the earlier gets it: `master`, then a custom one, then `worker`.
async fn pool_selectors(
    client: &Client,
    root: &NUMAResourcesOperator,
    notes: &mut Vec<String>,
) -> Result<Vec<(String, Selector)>, ListError> {
    let groups = &root.spec.node_groups;
    let named: BTreeSet<_> = groups.iter().filter_map(|group| group.pool_name.as_ref()).collect();
    let by_label = groups.iter().filter_map(|group| selector::parse(group.machine_config_pool_selector.as_ref()?).ok());
    let by_label: Vec<_> = by_label.collect();
    let of_pool = |pool: MachineConfigPool| {
        let selected = named.contains(&pool.name_any()) || by_label.iter().any(|it| it.matches(pool.labels()));
        Some((pool.name_any(), selector::parse(pool.spec.node_selector.as_ref().filter(|_| selected)?).ok()?))
    };
    let listed = list("MachineConfigPools", Api::all(client.clone()), ListParams::default(), of_pool).await;
    let mut pools = optional(listed, notes)?.unwrap_or_default();
    if pools.is_empty() {
        // Elsewhere than on OpenShift a pool is a node label, which only the operator's flags and its DaemonSets tell.
        let by_set: HashMap<_, _> = named.iter().map(|pool| (exporter_name(pool), *pool)).collect();
        let of_set = |set: DaemonSet| {
            let pool = (*by_set.get(&set.name_any())?).clone();
            Some((
                pool,
                set.spec?
                    .template
                    .spec?
                    .node_selector?
                    .into_iter()
                    .map(|(key, value)| Expression::Equal(key, value))
                    .collect(),
            ))
        };
        let listed = list("DaemonSets", operands(client, root), ListParams::default(), of_set).await;
        pools = optional(listed, notes)?.unwrap_or_default();
    }
    pools.retain(|(_, selector)| !selector.selects_all());
    pools.sort_by_key(|(name, _)| (name != "master", name == "worker"));
    Ok(pools)
}

/// In the namespace that the status records, or in all if it records none.
fn operands<K>(client: &Client, root: &NUMAResourcesOperator) -> Api<K>
where
    K: Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>,
{
    let mut related = root.status.iter().flat_map(|status| &status.related_objects);
    match related.find(|object| object.resource == "namespaces" && selector::is_object_name(&object.name)) {
        Some(namespace) => Api::namespaced(client.clone(), &namespace.name),
        None => Api::all(client.clone()),
    }
}

fn optional<T>(listed: Result<T, ListError>, notes: &mut Vec<String>) -> Result<Option<T>, ListError> {
    match listed {
        Err(ListError::NotServed(_)) => Ok(None),
        Err(refusal @ ListError::Refused(..)) => {
            notes.push(format!("The table is incomplete: {refusal}"));
            Ok(None)
        }
        listed => listed.map(Some),
    }
}

/// Lists page by page, and holds only what `keep` makes of each object.
async fn list<K: Clone + Debug + DeserializeOwned, T>(
    what: &'static str,
    api: Api<K>,
    params: ListParams,
    mut keep: impl FnMut(K) -> Option<T>,
) -> Result<Vec<T>, ListError> {
    let (mut kept, mut params) = (Vec::new(), params.limit(PAGE));
    loop {
        let page = timeout(DEADLINE, api.list(&params)).await.map_err(|_| ListError::Silent(what))?;
        let page = page.map_err(|error| match error {
            kube::Error::Api(status) if status.code == 404 => ListError::NotServed(what),
            kube::Error::Api(status) => ListError::Refused(what, escape::line(&status.message)),
            error => ListError::Failed(what, error.into()),
        })?;
        kept.extend(page.items.into_iter().filter_map(&mut keep));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(kept);
        }
    }
}
