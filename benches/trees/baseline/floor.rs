//! The least that a cold start can take.

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{Api, Client, Resource};

use super::{
    WIDTH,
    pass::{Tree, trees},
    writer::Writer,
};
use crate::{
    Result,
    api::operator::{NAME, NUMAResourcesOperator},
    manifests::{exporter_name, one_label},
    site::NAMESPACE,
};

/// Reads the resource, and creates its objects with no watch, no cache and no status.
pub(super) async fn create_all(client: Client) -> Result<()> {
    let root: NUMAResourcesOperator = Api::all(client.clone()).get(NAME).await?;
    let owner = root.controller_owner_ref(&()).ok_or("the resource has no uid")?;
    let writer = Writer { client: &client, caches: None, owner };
    writer.keep_shared_objects().await?;
    let create = async |Tree { pool, exporter }| {
        let label = one_label((&format!("node-role.kubernetes.io/{pool}"), ""));
        let mut set = writer.blank(&(NAMESPACE, exporter_name(pool)).into());
        exporter.apply(&mut set, pool, &LabelSelector { match_labels: Some(label), match_expressions: None }, "");
        writer.write(None, &set).await
    };
    stream::iter(trees(&root)?).map(create).buffer_unordered(WIDTH).try_collect().await
}
