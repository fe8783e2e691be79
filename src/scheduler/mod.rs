//! The NUMAResourcesScheduler controller.

use std::sync::Arc;

use coppice_actors::Runtime;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

use crate::cluster::Cluster;

pub(crate) fn add_to(_runtime: &mut Runtime, _cluster: &Arc<Cluster>) {}

pub(crate) fn crd() -> Vec<CustomResourceDefinition> {
    Vec::new()
}

#[cfg(feature = "cli")]
pub(crate) async fn manifests(
    _keeper: &impl crate::render::keeper::Keeper,
    _settings: &crate::Settings,
    _image: &str,
) -> Result<(), coppice_actors::Error> {
    Ok(())
}
