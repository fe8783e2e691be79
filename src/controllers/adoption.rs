//! Which objects the operator takes over although it did not make them: those that the Go operator wrote.

use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::ObjectMeta};

use crate::{
    manifests::{EXPORTER_PREFIX, config_map},
    platform::rendered::POLICY_CONFIG_PREFIX,
};

/// For the node groups. Only the names that the Go operator gives are asked about, except by pruning, which finds
/// whatever the resource controls.
pub(super) fn by_node_groups(kind: &str, metadata: &ObjectMeta) -> bool {
    let name = metadata.name.as_deref().unwrap_or_default();
    match kind {
        "ConfigMap" => {
            let config = ConfigMap { metadata: metadata.clone(), ..ConfigMap::default() };
            name.starts_with(EXPORTER_PREFIX) && config_map::is_generated(&config)
        }
        "DaemonSet" => name.starts_with(EXPORTER_PREFIX),
        "MachineConfig" => name.starts_with(POLICY_CONFIG_PREFIX),
        _ => true,
    }
}

/// For the scheduler, whose ConfigMap has nothing but its owner to tell it from one that was made by hand.
pub(super) fn by_scheduler(kind: &str, metadata: &ObjectMeta) -> bool {
    kind != "ConfigMap" || metadata.owner_references.iter().flatten().any(|owner| owner.controller == Some(true))
}
