//! One reconcile of the whole resource.

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::{api::apps::v1::DaemonSet, apimachinery::pkg::apis::meta::v1::LabelSelector};
use kube::{Client, runtime::reflector::ObjectRef};

use super::{
    Baseline, WIDTH,
    caches::Caches,
    manifests::Manifests,
    resources::{NodeGroup, Root},
    status::{Stage, StatusWriter},
    writer::Writer,
};
use crate::{
    Result,
    site::{NAMESPACE, exporter_of},
};

pub(super) struct Operator {
    order: Baseline,
    client: Client,
    caches: Caches,
    manifests: Manifests,
    status: StatusWriter,
}

impl Operator {
    pub(super) fn new(order: Baseline, client: Client, caches: Caches, manifests: Manifests) -> Self {
        Self { order, client, caches, manifests, status: StatusWriter::default() }
    }

    pub(super) async fn pass(&self, root: &Root) -> Result<()> {
        let writer = Writer::new(&self.client, root)?;
        writer.ensure_shared(&self.manifests.shared, Some(&self.caches)).await?;
        let groups = &root.spec.node_groups;
        let mut stages = Vec::with_capacity(groups.len());
        if self.order == Baseline::Sequential {
            for group in groups {
                stages.push(match self.settled_nodes(group) {
                    Some(nodes) => self.ensure_daemon_set(&writer, group, nodes).await?,
                    None => Stage::Pool,
                });
            }
        } else if let Some(nodes) = groups.iter().map(|group| self.settled_nodes(group)).collect::<Option<Vec<_>>>() {
            let work: Vec<_> =
                groups.iter().zip(nodes).map(|(group, nodes)| self.ensure_daemon_set(&writer, group, nodes)).collect();
            stages = stream::iter(work).buffered(WIDTH).try_collect().await?;
        } else {
            stages.resize(groups.len(), Stage::Pool);
        }
        self.status.write(&self.client, root, &stages).await
    }

    fn settled_nodes(&self, group: &NodeGroup) -> Option<LabelSelector> {
        self.caches.pools.get(&ObjectRef::new(&group.pool_name))?.settled_nodes().cloned()
    }

    async fn ensure_daemon_set(&self, writer: &Writer<'_>, group: &NodeGroup, nodes: LabelSelector) -> Result<Stage> {
        let name = exporter_of(&group.pool_name);
        let live = self.caches.sets.get(&ObjectRef::new(&name).within(NAMESPACE));
        let mut wanted = Box::new(live.as_deref().cloned().unwrap_or_else(|| writer.blank(name)));
        self.manifests.apply(&mut wanted, group, &nodes);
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
