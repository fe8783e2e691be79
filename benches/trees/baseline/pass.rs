//! One reconcile of the whole resource.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::{api::apps::v1::DaemonSet, apimachinery::pkg::apis::meta::v1::LabelSelector};
use kube::{Client, Resource, runtime::reflector::ObjectRef};

use super::{Baseline, WIDTH, caches::Caches, status::StatusWriter, writer::Writer};
use crate::{
    Platform, Result,
    api::operator::NUMAResourcesOperator,
    manifests::{
        daemon_set::{Exporter, ExporterDefaults},
        exporter_name,
        security::Policy,
    },
    platform::settings::USUAL_KUBELET_CONFIG,
    site::{IMAGE, NAMESPACE},
};

pub(super) struct Operator {
    order: Baseline,
    client: Client,
    caches: Caches,
    status: StatusWriter,
}

pub(super) struct Tree<'a> {
    pub(super) pool: &'a str,
    pub(super) exporter: Exporter,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Pool,
    Pods,
    Done,
}

pub(super) fn trees(root: &NUMAResourcesOperator) -> Result<Vec<Tree<'_>>> {
    let fleet = Arc::new(ExporterDefaults {
        platform: Platform::OpenShift,
        image: IMAGE.into(),
        kubelet_config_file: USUAL_KUBELET_CONFIG.into(),
        verbosity: root.spec.log_level.verbosity(),
        tls: Default::default(),
    });
    let groups = root.spec.node_groups.iter().map(|group| {
        let exporter = Exporter::new(fleet.clone(), Policy::BuiltIn, &group.config.clone().unwrap_or_default())?;
        Ok(Tree { pool: group.pool_name.as_deref().ok_or("a group has no poolName")?, exporter })
    });
    groups.collect()
}

impl Operator {
    pub(super) fn new(order: Baseline, client: Client, caches: Caches) -> Self {
        Self { order, client, caches, status: StatusWriter::default() }
    }

    pub(super) async fn pass(&self, root: &NUMAResourcesOperator) -> Result<()> {
        let owner = root.controller_owner_ref(&()).ok_or("the resource has no uid")?;
        let writer = Writer { client: &self.client, caches: Some(&self.caches), owner };
        writer.keep_shared_objects().await?;
        let trees = trees(root)?;
        let mut stages = Vec::with_capacity(trees.len());
        if self.order == Baseline::Sequential {
            for tree in &trees {
                stages.push(match self.settled_nodes(tree) {
                    Some(nodes) => self.keep_daemon_set(&writer, tree, nodes).await?,
                    None => Stage::Pool,
                });
            }
        } else if let Some(nodes) = trees.iter().map(|tree| self.settled_nodes(tree)).collect::<Option<Vec<_>>>() {
            let work: Vec<_> =
                trees.iter().zip(nodes).map(|(tree, nodes)| self.keep_daemon_set(&writer, tree, nodes)).collect();
            stages = stream::iter(work).buffered(WIDTH).try_collect().await?;
        } else {
            stages.resize(trees.len(), Stage::Pool);
        }
        self.status.write(&self.client, root, &trees, &stages).await
    }

    /// The selector of a pool's nodes, unless they are rolling.
    fn settled_nodes(&self, tree: &Tree<'_>) -> Option<LabelSelector> {
        let pool = self.caches.pools.get(&ObjectRef::new(tree.pool))?;
        let settled = !pool.spec.paused && pool.status.condition("Updated", "False").is_none();
        pool.spec.node_selector.clone().filter(|_| settled)
    }

    async fn keep_daemon_set(&self, writer: &Writer<'_>, tree: &Tree<'_>, nodes: LabelSelector) -> Result<Stage> {
        let name = exporter_name(tree.pool);
        let live = self.caches.sets.get(&ObjectRef::new(&name).within(NAMESPACE));
        let mut wanted = Box::new(live.as_deref().cloned().unwrap_or_else(|| writer.blank(&(NAMESPACE, &name).into())));
        tree.exporter.apply(&mut wanted, tree.pool, &nodes, "");
        if live.as_deref() == Some(&*wanted) {
            return Ok(if is_ready(&wanted) { Stage::Done } else { Stage::Pods });
        }
        Box::pin(writer.write(live.as_deref(), &wanted)).await?;
        Ok(Stage::Pods)
    }
}

fn is_ready(set: &DaemonSet) -> bool {
    set.status.as_ref().is_some_and(|status| {
        let done = status.number_ready.min(status.updated_number_scheduled.unwrap_or(0));
        status.observed_generation >= set.metadata.generation && done >= status.desired_number_scheduled
    })
}
