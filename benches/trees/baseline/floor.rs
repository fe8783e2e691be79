//! The least that a cold start can take.

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{Api, Client};

use super::{
    WIDTH,
    manifests::Manifests,
    resources::{NodeGroup, Root},
    writer::Writer,
};
use crate::{
    Result,
    site::{ROOT_NAME, exporter_of, role_label},
};

/// Reads the resource, and creates its objects with no watch, no cache and no status.
pub(super) async fn create_all(client: Client, manifests: &Manifests) -> Result<()> {
    let root: Root = Api::all(client.clone()).get(ROOT_NAME).await?;
    let writer = Writer::new(&client, &root)?;
    writer.ensure_shared(&manifests.shared, None).await?;
    let create = async |group: &NodeGroup| {
        let match_labels = Some([(role_label(&group.pool_name), String::new())].into());
        let mut set = writer.blank(exporter_of(&group.pool_name));
        manifests.apply(&mut set, group, &LabelSelector { match_labels, match_expressions: None });
        writer.write(None, &set).await
    };
    stream::iter(&root.spec.node_groups).map(create).buffer_unordered(WIDTH).try_collect().await
}
