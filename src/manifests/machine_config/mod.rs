//! A pool's MachineConfig, which installs the custom SELinux policy.

mod policy;

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use kube::ResourceExt;
use serde_json::{Value, json};

use self::policy::{SIGNATURE, SOCKET_TYPE, policy, unit};
use super::put;
use crate::{
    api::machine_config::MachineConfig,
    platform::{
        release::Release,
        rendered::{Installed, POLICY_CONFIG_PREFIX, POLICY_PATH, UNIT_NAME},
    },
};

const DATA_URL: &str = "data:text/plain;charset=utf-8;base64,";
/// Marks a MachineConfig that has had our policy, so that damage to it is not mistaken for the Go operator's text.
const AUTHOR: (&str, &str) = ("numaresourcesoperator.nodetopology.openshift.io/policy-author", "coppice");

pub(crate) fn name(pool: &str) -> String {
    format!("{POLICY_CONFIG_PREFIX}{pool}")
}

/// Sets the labels and, unless the Go operator wrote what is there, the policy for `release` and its unit.
pub(crate) fn apply(config: &mut MachineConfig, labels: &BTreeMap<String, String>, release: &Release) {
    config.labels_mut().extend(labels.clone());
    if is_inherited(config) {
        return;
    }
    put(&mut config.metadata.annotations, AUTHOR.0, AUTHOR.1);
    // It never goes back, or one node that joins from a pool that is behind would reboot all the others twice.
    let text = policy_text(config).filter(|text| *text == policy(Release::LATEST)).unwrap_or_else(|| policy(release));
    let source = format!("{DATA_URL}{}", STANDARD.encode(text));
    let ignition = &mut config.spec.config;
    *field(field(ignition, "ignition"), "version") = "3.2.0".into();
    let file = json!({"path": POLICY_PATH, "mode": 0o644, "contents": {"source": source}});
    set_entry(field(field(ignition, "storage"), "files"), "path", file);
    let unit = json!({"name": UNIT_NAME, "enabled": true, "contents": unit()});
    set_entry(field(field(ignition, "systemd"), "units"), "name", unit);
}

/// Whether the policy is the Go operator's, and was written for nodes that label the kubelet's socket another way.
pub(crate) fn is_kept_though_outdated(config: &MachineConfig, release: &Release) -> bool {
    release.labels_kubelet_socket
        && is_inherited(config)
        && policy_text(config).is_some_and(|text| text.contains("container_var_lib_t") && !text.contains(SOCKET_TYPE))
}

/// Empty if the file is there and cannot be read.
fn policy_text(config: &MachineConfig) -> Option<String> {
    let bytes =
        Installed::by(config).policy?.as_str().and_then(|url| STANDARD.decode(url.strip_prefix(DATA_URL)?).ok());
    Some(String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned())
}

/// Whether the policy is the Go operator's. It grants what ours does, so replacing it would be a reboot for nothing.
fn is_inherited(config: &MachineConfig) -> bool {
    let Some(text) = policy_text(config) else { return false };
    // The Go operator keeps annotations, so ours is still there if it took over in between.
    let was_ours = config.annotations().contains_key(AUTHOR.0);
    !text.contains(SIGNATURE) && (!was_ours || text.contains("(block rte"))
}

/// A field of what should be an object. The API server does not check, so anything else there is replaced.
fn field<'a>(object: &'a mut Value, name: &str) -> &'a mut Value {
    if !object.is_object() {
        *object = json!({});
    }
    &mut object[name]
}

fn set_entry(list: &mut Value, key: &str, entry: Value) {
    let mut entries = list.as_array().cloned().unwrap_or_default();
    match entries.iter_mut().find(|existing| existing[key] == entry[key]) {
        Some(existing) => *existing = entry,
        None => entries.push(entry),
    }
    *list = entries.into();
}

#[cfg(test)]
mod tests {
    use super::*;

    fn applied(mut config: MachineConfig) -> MachineConfig {
        apply(&mut config, &BTreeMap::new(), Release::LATEST);
        config
    }

    fn with_policy(mut config: MachineConfig, text: &str) -> MachineConfig {
        let source = format!("{DATA_URL}{}", STANDARD.encode(text));
        config.spec.config["storage"]["files"] = json!([{"path": POLICY_PATH, "contents": {"source": source}}]);
        config
    }

    #[test]
    fn another_operators_policy_is_kept_and_damage_to_ours_is_mended() {
        let ours = applied(MachineConfig::default());
        for kept in [
            with_policy(MachineConfig::default(), "; anything"),
            with_policy(ours.clone(), "(block rte (type process))"),
        ] {
            assert_eq!(applied(kept.clone()).spec, kept.spec);
        }
        let edited = format!("{}(allow)", policy(Release::LATEST));
        for damage in ["garbage", &edited] {
            assert_eq!(applied(with_policy(ours.clone(), damage)).spec, ours.spec);
        }
    }

    #[test]
    fn our_policy_moves_on_with_the_nodes_and_never_back() {
        let (old, mut config) = (Release::of(&"4.17".parse().unwrap()), MachineConfig::default());
        for (nodes, wanted) in [(old, old), (Release::LATEST, Release::LATEST), (old, Release::LATEST)] {
            apply(&mut config, &BTreeMap::new(), nodes);
            assert_eq!(policy_text(&config), Some(policy(wanted)));
        }
    }

    #[test]
    fn ignition_of_the_wrong_shape_is_replaced() {
        let mut config = MachineConfig::default();
        config.spec.config = json!({"ignition": 7, "storage": {"files": "none"}, "systemd": []});
        assert_eq!(applied(config).spec, applied(MachineConfig::default()).spec);
    }
}
