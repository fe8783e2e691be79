//! The objects that the baselines write, which are those that `coppice --render` prints.

use std::{fs, path::PathBuf, process::Command};

use k8s_openapi::{
    DeepMerge,
    api::apps::v1::{DaemonSet, DaemonSetSpec},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use serde::{Deserialize, Serialize};

use super::resources::NodeGroup;
use crate::{
    Result,
    contender::{COPPICE, operator},
    scratch_file,
    site::{NAMESPACE, exporter_of},
};

#[derive(Deserialize, Serialize)]
pub(crate) struct Manifests {
    /// What all trees rely on.
    pub(super) shared: Vec<DynamicObject>,
    /// That of a placeholder pool.
    daemon_set: DaemonSet,
}

impl Manifests {
    /// Saves them for [`load`](Self::load), so that rendering is no part of a baseline's cold start.
    pub(crate) fn render() -> Result<()> {
        let mut shared: Vec<DynamicObject> = Vec::new();
        for only_crd in [true, false] {
            let output = operator(Command::new(COPPICE))
                .args(["--render", "--render-namespace", NAMESPACE, &format!("--render-nrt-crd={only_crd}")])
                .output()?;
            if !output.status.success() {
                return Err(format!("coppice --render: {}", String::from_utf8_lossy(&output.stderr)).into());
            }
            shared.extend(serde_saphyr::from_multiple(str::from_utf8(&output.stdout)?)?);
        }
        let is_set = |object: &mut DynamicObject| object.types.as_ref().is_some_and(|it| it.kind == "DaemonSet");
        let daemon_set = shared.extract_if(.., is_set).next().ok_or("coppice --render printed no DaemonSet")?;
        Ok(fs::write(Self::path(), serde_json::to_vec(&Self { shared, daemon_set: daemon_set.try_parse()? })?)?)
    }

    pub(super) fn load() -> Result<Self> {
        Ok(serde_json::from_slice(&fs::read(Self::path())?)?)
    }

    fn path() -> PathBuf {
        scratch_file("manifests.json")
    }

    /// Makes `set` the DaemonSet of `group`, and leaves what the API server has filled in.
    pub(super) fn apply(&self, set: &mut DaemonSet, group: &NodeGroup, nodes: &LabelSelector) {
        let mut wanted: DaemonSetSpec = self.daemon_set.spec.clone().unwrap_or_default();
        let pod = wanted.template.spec.get_or_insert_default();
        for argument in pod.containers.iter_mut().flat_map(|container| container.args.iter_mut().flatten()) {
            if argument.starts_with("--sleep-interval=") {
                *argument = format!("--sleep-interval={}", group.config.info_refresh_period);
            }
        }
        for config in pod.volumes.iter_mut().flatten().filter_map(|volume| volume.config_map.as_mut()) {
            config.name = exporter_of(&group.pool_name);
        }
        let spec = set.spec.get_or_insert_default();
        spec.merge_from(wanted);
        // Merging would keep what another writer added to these.
        let pod = spec.template.spec.get_or_insert_default();
        (pod.node_selector, pod.tolerations) = (nodes.match_labels.clone(), None);
    }
}

pub(super) fn kind_of(object: &DynamicObject) -> Result<ApiResource> {
    let types = object.types.as_ref().ok_or_else(|| format!("{} has no kind", object.name_any()))?;
    let kind = GroupVersionKind::try_from(types)?;
    Ok(match kind.kind.as_str() {
        "SecurityContextConstraints" => ApiResource::from_gvk_with_plural(&kind, "securitycontextconstraints"),
        _ => ApiResource::from_gvk(&kind),
    })
}
