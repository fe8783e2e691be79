//! Reads a rendered MachineConfig, which holds all that a pool's nodes run, and trims it for the cache.

use serde_json::Value;

use crate::api::machine_config::MachineConfig;

/// Where a node has the custom SELinux policy.
pub(crate) const POLICY_PATH: &str = "/etc/selinux/rte.cil";
/// The systemd unit that loads it.
pub(crate) const UNIT_NAME: &str = "rte-selinux-policy-install.service";

/// What a MachineConfig has at the policy's path and under its unit's name.
#[derive(Debug, PartialEq)]
pub(crate) struct Installed<'a> {
    pub(crate) policy: Option<&'a Value>,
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
pub(crate) fn trim(object: &mut Value) {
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
