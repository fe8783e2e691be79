//! The objects that the operator keeps, as pure functions.
//!
//! Each takes an object as it is, or a blank one, and sets the fields that the operator owns. Where the API server
//! would fill in a default inside a field that is replaced whole, the default is spelt out, so that a settled object
//! comes out unchanged.

pub(crate) mod access;
pub(crate) mod config_map;
pub(crate) mod daemon_set;
pub(crate) mod entries;
pub(crate) mod image_record;
pub(crate) mod left_out;
pub(crate) mod machine_config;
pub(crate) mod manifest;
pub(crate) mod network;
mod pull_secrets;
pub(crate) mod running;
pub(crate) mod scheduler;
pub(crate) mod security;
pub(crate) mod shared;
pub(crate) mod topology_crd;

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use crate::platform::selector::is_object_name;

/// The label on every exporter pod. It is in the DaemonSets' immutable selectors, so all pools have the same.
pub(crate) const EXPORTER_LABEL: (&str, &str) = ("name", "resource-topology");
/// The name of the exporters' ServiceAccount, and of their roles and bindings.
pub(crate) const EXPORTER_ACCOUNT: &str = "rte";
pub(crate) const EXPORTER_PREFIX: &str = "numaresourcesoperator-";

/// The name of a pool's DaemonSet and of its ConfigMap.
///
/// On Kubernetes a pool is a label value, such as `GPU_nodes`. One that no object could be named after is respelt, and
/// gets a hash to tell it from others that come out alike.
pub(crate) fn exporter_name(pool: &str) -> String {
    if is_object_name(pool) {
        return format!("{EXPORTER_PREFIX}{pool}");
    }
    let respelt = pool.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    format!("{EXPORTER_PREFIX}{respelt}-{:.8}", format!("{:x}", Sha256::digest(pool)))
}

pub(crate) fn one_label((key, value): (&str, &str)) -> BTreeMap<String, String> {
    [(key.into(), value.into())].into()
}

/// Sets one label or annotation and keeps the others.
pub(crate) fn put(map: &mut Option<BTreeMap<String, String>>, key: &str, value: &str) {
    map.get_or_insert_default().insert(key.into(), value.into());
}

pub(crate) fn strings<'a>(items: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    items.into_iter().map(str::to_owned).collect()
}

/// `None` for an empty collection, which is how the API server hands one back.
pub(crate) fn unless_empty<C>(items: C) -> Option<C>
where
    for<'a> &'a C: IntoIterator,
{
    let is_empty = (&items).into_iter().next().is_none();
    (!is_empty).then_some(items)
}
