//! The exporter image that the operator would choose.

use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::ServiceAccount};
use kube::{
    Client, Resource,
    api::{GetParams, ListParams, ObjectList},
    core::Request,
};

use super::live::{self, ReadError};
use crate::{
    Settings,
    api::{operator::NUMAResourcesOperator, status::ExporterImage},
    controllers::node_groups::image::Images,
    manifests::EXPORTER_ACCOUNT,
    platform::release::Release,
};

pub(super) async fn of(
    client: &Client,
    settings: &Settings,
    root: &NUMAResourcesOperator,
) -> Result<ExporterImage, ReadError> {
    let (mut account, mut sets) = (None::<ServiceAccount>, Vec::new());
    let mut release = None;
    if settings.given_exporter_image().is_none() {
        release = live::release(client, settings).await?;
        let namespace = Some(settings.namespace.as_str());
        let get = Request::new(ServiceAccount::url_path(&(), namespace)).get(EXPORTER_ACCOUNT, &GetParams::default());
        account = live::send(client, format!("ServiceAccount {EXPORTER_ACCOUNT}"), get).await?;
        let list = Request::new(DaemonSet::url_path(&(), namespace)).list(&ListParams::default());
        let list = live::send::<ObjectList<DaemonSet>>(client, "the DaemonSets".into(), list).await?;
        sets.extend(list.into_iter().flatten());
    }
    // One that is not allowed fails the resource, and the pods keep what they have.
    let image_spec = root.spec.image_spec.as_deref().filter(|image| settings.allow_image_spec && !image.is_empty());
    Ok(Images::choose(settings, release.unwrap_or(Release::LATEST), image_spec, account.as_ref(), &sets).in_use)
}
