//! A pool's ConfigMap, which holds the exporter's configuration file.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, core::Selector};
use serde_json::{Map, Value, json};

use super::put;
use crate::{
    api::operator::{NAME, PodExclude},
    go_compat::yaml,
    platform::selector::is_label_value,
};

const OWNER_LABEL: &str = "numaresourcesoperator.nodetopology.openshift.io/name";
const POOL_LABEL: &str = "nodegroup.nodetopology.openshift.io/machineconfigpool";

/// The kubelet's topology manager settings, which the exporter publishes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct TopologyManager {
    pub(crate) policy: Option<String>,
    pub(crate) scope: Option<String>,
}

impl TopologyManager {
    pub(crate) fn sets_a_key(&self) -> bool {
        self.policy.is_some() || self.scope.is_some()
    }
}

/// The text of `config.yaml`.
pub(crate) fn file(manager: &TopologyManager, excludes: &[PodExclude]) -> String {
    let settings = [("topologyManagerPolicy", &manager.policy), ("topologyManagerScope", &manager.scope)];
    let kubelet: Map<_, _> =
        settings.into_iter().filter_map(|(key, value)| Some((key.into(), value.clone()?.into()))).collect();
    let mut document = json!({"kubelet": kubelet});
    if !excludes.is_empty() {
        let pattern = |pods: &PodExclude| json!({"namePattern": pods.name, "namespacePattern": pods.namespace});
        document["podExclude"] = excludes.iter().map(pattern).collect::<Value>();
    }
    yaml::to_string(&document)
}

pub(crate) fn apply(config: &mut ConfigMap, pool: &str, file: &str) {
    disown(config);
    put(&mut config.metadata.labels, OWNER_LABEL, NAME);
    if is_label_value(pool) {
        put(&mut config.metadata.labels, POOL_LABEL, pool);
    }
    (config.data, config.binary_data) = (Some([("config.yaml".into(), file.into())].into()), None);
}

/// The Go operator gives it to a KubeletConfig, which would take it along even if another one applies.
pub(crate) fn disown(config: &mut ConfigMap) {
    config.metadata.owner_references.iter_mut().for_each(|owners| owners.retain(|owner| owner.kind != "KubeletConfig"));
}

pub(crate) fn is_inherited(config: &ConfigMap) -> bool {
    config.owner_references().iter().any(|owner| owner.kind == "KubeletConfig")
}

/// Selects those that [are generated](is_generated).
pub(crate) fn generated() -> Selector {
    Selector::from_iter([(OWNER_LABEL, NAME)])
}

/// Whether this operator or the Go one wrote it, as opposed to an admin.
pub(crate) fn is_generated(config: &ConfigMap) -> bool {
    config.labels().contains_key(OWNER_LABEL)
}
