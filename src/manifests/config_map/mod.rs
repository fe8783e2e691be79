//! A pool's ConfigMap, which holds the exporter's configuration file.

mod by_hand;
mod file;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, core::Selector};
use serde_json::Value;

pub(crate) use self::file::{Contents, MalformedFile, TopologyManager, layout};
use super::put;
use crate::{
    api::operator::{self, NAME},
    go_compat::yaml,
    platform::selector::is_label_value,
};

pub(crate) const FILE: &str = "config.yaml";
const OWNER_LABEL: &str = "numaresourcesoperator.nodetopology.openshift.io/name";
const POOL_LABEL: &str = "nodegroup.nodetopology.openshift.io/machineconfigpool";

/// The text of a generated file.
pub(crate) fn text(contents: &Contents<'_>) -> Result<String, MalformedFile> {
    contents.alone().map(|file| yaml::to_string(&file))
}

/// Makes `config` the generated ConfigMap of `pool`.
pub(crate) fn apply(config: &mut ConfigMap, pool: &str, text: &str) {
    disown(config);
    put(&mut config.metadata.labels, OWNER_LABEL, NAME);
    if is_label_value(pool) {
        put(&mut config.metadata.labels, POOL_LABEL, pool);
    }
    (config.data, config.binary_data) = (Some([(FILE.into(), text.into())].into()), None);
}

/// Adds `contents` to a ConfigMap that was made by hand, in place of what was added before.
pub(crate) fn merge(config: &mut ConfigMap, contents: &Contents<'_>) -> Result<(), MalformedFile> {
    by_hand::apply(config, contents)
}

/// The file in a ConfigMap, or `null` if it has none that can be read.
pub(crate) fn parsed(config: &ConfigMap) -> Value {
    config.data.as_ref().and_then(|data| file::parse(data.get(FILE)?).ok()).unwrap_or_default()
}

/// The Go operator gives it to a KubeletConfig, which would take it along even if another one applies.
pub(crate) fn disown(config: &mut ConfigMap) {
    config.metadata.owner_references.iter_mut().for_each(|owners| owners.retain(|owner| owner.kind != "KubeletConfig"));
}

pub(crate) fn is_inherited(config: &ConfigMap) -> bool {
    config.owner_references().iter().any(|owner| owner.kind == "KubeletConfig")
}

/// Selects those that are labelled as [generated](is_generated).
pub(crate) fn generated() -> Selector {
    Selector::from_iter([(OWNER_LABEL, NAME)])
}

/// Whether this operator or the Go one wrote it, as opposed to an admin.
pub(crate) fn is_generated(config: &ConfigMap) -> bool {
    config.labels().contains_key(OWNER_LABEL)
        || is_inherited(config)
        || config.owner_references().iter().any(operator::is_referred_to_by)
}
