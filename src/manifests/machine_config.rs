//! A pool's MachineConfig, which installs the custom SELinux policy.
//!
//! One changed byte in the policy or its unit reboots every pool that has them, so a test pins both.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::put;
use crate::{PlatformVersion, api::machine_config::MachineConfig};

pub(crate) const POLICY_PATH: &str = "/etc/selinux/rte.cil";
const UNIT_NAME: &str = "rte-selinux-policy-install.service";
const DATA_URL: &str = "data:text/plain;charset=utf-8;base64,";
/// The first line of our policy, which tells it from the Go operator's.
const SIGNATURE: &str = "; SELinux policy for the resource topology exporter, written by Coppice.";
/// Marks a MachineConfig that has had our policy, so that damage to it is not mistaken for the Go operator's text.
const AUTHOR: (&str, &str) = ("numaresourcesoperator.nodetopology.openshift.io/policy-author", "coppice");

pub(crate) fn name(pool: &str) -> String {
    format!("51-numaresourcesoperator-{pool}")
}

/// The policy, in the Common Intermediate Language, for the types that this release of OpenShift has.
pub(crate) fn policy(version: &PlatformVersion) -> String {
    let (since_4_11, since_4_18) = (version.at_least(4, 11), version.at_least(4, 18));
    let attributes =
        ["domain", "container_domain", "container_net_domain", "svirt_sandbox_domain", "sandbox_net_domain"];
    let attributes = attributes.into_iter().chain(since_4_11.then_some("mcs_constrained_type"));
    let socket = "sock_file (append getattr ioctl lock open read write)";
    let kubelet = if since_4_11 { "kubelet_t" } else { "container_runtime_t" };
    let grants = [
        since_4_11.then_some(("proc_type", "file (open read)")),
        Some(("container_var_run_t", "dir (add_name write)")),
        Some(("container_var_run_t", "file (create open read write)")),
        Some(("container_var_lib_t", socket)),
        since_4_18.then_some(("kubelet_var_lib_t", socket)),
        Some((kubelet, "unix_stream_socket (connectto)")),
    ];
    let mut statements = vec!["(type process)".to_owned(), "(roletype system_r process)".to_owned()];
    statements.extend(attributes.map(|attribute| format!("(typeattributeset {attribute} (process))")));
    statements
        .extend(grants.into_iter().flatten().map(|(target, access)| format!("(allow process {target} ({access}))")));
    format!("{SIGNATURE}\n(block rte\n  {})\n", statements.join("\n  "))
}

fn unit() -> String {
    format!(
        "[Unit]\nDescription=Load the SELinux policy of the resource topology exporter\nBefore=kubelet.service\n\n\
         [Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/usr/sbin/semodule -i {POLICY_PATH}\n\n\
         [Install]\nWantedBy=multi-user.target\n"
    )
}

/// Sets the labels and, unless the Go operator wrote what is there, the policy and its unit.
pub(crate) fn apply(config: &mut MachineConfig, labels: &BTreeMap<String, String>, version: &PlatformVersion) {
    config.labels_mut().extend(labels.clone());
    if is_inherited(config) {
        return;
    }
    put(&mut config.metadata.annotations, AUTHOR.0, AUTHOR.1);
    let source = format!("{DATA_URL}{}", STANDARD.encode(policy(version)));
    let ignition = &mut config.spec.config;
    *field(field(ignition, "ignition"), "version") = "3.2.0".into();
    let file = json!({"path": POLICY_PATH, "mode": 0o644, "contents": {"source": source}});
    set_entry(field(field(ignition, "storage"), "files"), "path", file);
    let unit = json!({"name": UNIT_NAME, "enabled": true, "contents": unit()});
    set_entry(field(field(ignition, "systemd"), "units"), "name", unit);
}

/// Whether the policy is the Go operator's. It grants what ours does, so replacing it would be a reboot for nothing.
fn is_inherited(config: &MachineConfig) -> bool {
    let Some(source) = Installed::by(config).policy else { return false };
    let text = source.as_str().and_then(|url| STANDARD.decode(url.strip_prefix(DATA_URL)?).ok());
    let text = String::from_utf8_lossy(text.as_deref().unwrap_or_default());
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

/// What a MachineConfig has at the policy's path and under its unit's name.
#[derive(Debug, PartialEq)]
pub(crate) struct Installed<'a> {
    policy: Option<&'a Value>,
    unit: Option<&'a Value>,
}

impl<'a> Installed<'a> {
    pub(crate) fn by(config: &'a MachineConfig) -> Self {
        let last = |list: &'a Value, key: &str, name: &str| list.as_array()?.iter().rfind(|entry| entry[key] == name);
        let ignition = &config.spec.config;
        Self {
            policy: last(&ignition["storage"]["files"], "path", POLICY_PATH).map(|file| &file["contents"]["source"]),
            unit: last(&ignition["systemd"]["units"], "name", UNIT_NAME).map(|unit| &unit["contents"]),
        }
    }

    /// Whether merging this over `earlier` would replace its policy or its unit with something else.
    pub(crate) fn overrides(&self, earlier: &Self) -> bool {
        let differs = |ours: Option<&Value>, theirs| ours.is_some_and(|ours| !ours.is_null() && Some(ours) != theirs);
        differs(self.policy, earlier.policy) || differs(self.unit, earlier.unit)
    }
}

/// Cuts a rendered MachineConfig down to the policy and its unit. Each holds a node's whole configuration, and old
/// ones are never deleted.
pub(crate) fn trim_rendered(object: &mut Value) {
    if !object["metadata"]["name"].as_str().is_some_and(|name| name.starts_with("rendered-")) {
        return;
    }
    for (list, key, name) in
        [("/spec/config/storage/files", "path", POLICY_PATH), ("/spec/config/systemd/units", "name", UNIT_NAME)]
    {
        if let Some(entries) = object.pointer_mut(list).and_then(Value::as_array_mut) {
            entries.retain(|entry| entry[key] == name);
        }
    }
}

#[cfg(test)]
mod tests {
    use sha2::{Digest, Sha256};

    use super::*;

    fn version(text: &str) -> PlatformVersion {
        text.parse().unwrap()
    }

    fn applied(mut config: MachineConfig) -> MachineConfig {
        apply(&mut config, &BTreeMap::new(), &version("4.20"));
        config
    }

    fn with_policy(mut config: MachineConfig, text: &str) -> MachineConfig {
        let source = format!("{DATA_URL}{}", STANDARD.encode(text));
        config.spec.config["storage"]["files"] = json!([{"path": POLICY_PATH, "contents": {"source": source}}]);
        config
    }

    #[test]
    fn the_policy_and_unit_do_not_change_by_accident() {
        let all = ["4.10", "4.11", "4.18"].map(|release| policy(&version(release))).concat() + &unit();
        assert_eq!(
            format!("{:x}", Sha256::digest(all)),
            "2f1bbbd9f3d3e1c7cf28b816992dbe4af63f6776353f944025083835d87957a6"
        );
    }

    #[test]
    fn the_policy_names_only_types_that_the_release_has() {
        let has = |release, name| policy(&version(release)).contains(name);
        assert!(
            has("4.10", "container_runtime_t") && !has("4.10", "kubelet_t ") && !has("4.10", "mcs_constrained_type")
        );
        assert!(has("4.17", "kubelet_t ") && !has("4.17", "kubelet_var_lib_t"));
        assert!(has("4.18.0-rc.1", "kubelet_var_lib_t") && has("5.0", "kubelet_var_lib_t"));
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
        let edited = format!("{}(allow)", policy(&version("4.20")));
        for damage in ["garbage", &edited] {
            assert_eq!(applied(with_policy(ours.clone(), damage)).spec, ours.spec);
        }
    }

    #[test]
    fn ignition_of_the_wrong_shape_is_replaced() {
        let mut config = MachineConfig::default();
        config.spec.config = json!({"ignition": 7, "storage": {"files": "none"}, "systemd": []});
        assert_eq!(applied(config).spec, applied(MachineConfig::default()).spec);
    }
}
