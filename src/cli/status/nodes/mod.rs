//! `--nodes`: what each node publishes, beside what it should. All of it is read on demand.

mod cluster;
mod kubelet;
mod pod;
mod row;
mod table;
mod topology;

use k8s_openapi::jiff::Timestamp;
use kube::Client;
use serde::Serialize;

pub(super) use self::table::table;
use self::{
    cluster::{Cluster, ListError},
    row::Row,
};
use crate::{api::operator::NUMAResourcesOperator, go_compat::duration::GoDuration};

/// The output of `--nodes -o json`.
#[derive(Debug, Serialize)]
pub(super) struct Report {
    /// What could not be checked, and why.
    notes: Vec<String>,
    /// In order of their names.
    nodes: Vec<Row>,
}

/// A row for each node of a node group, and for any other that has an exporter or a NodeResourceTopology.
pub(super) async fn report(
    client: &Client,
    root: &NUMAResourcesOperator,
    stale_after: Option<GoDuration>,
) -> Result<Report, ListError> {
    let mut notes = Vec::new();
    let cluster = Cluster::read(client, root, &mut notes).await?;
    let publishing = cluster.nodes.iter().filter(|(name, _)| cluster.topologies.contains_key(*name));
    let mut kubelets = kubelet::settings(client, publishing, &mut notes).await;
    let now = Timestamp::now();
    let row = |name: &String| Row::new(name, &cluster, kubelets.remove(name), now, stale_after);
    let nodes = cluster.relevant_nodes().into_iter().map(row).collect();
    Ok(Report { notes, nodes })
}
