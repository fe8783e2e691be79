//! The site's pools and nodes, and plain readings of them.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use coppice_sandbox::Objects;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) const NAMESPACE: &str = "numaresources";
pub(crate) const ROOT: &str = "numaresourcesoperator";
pub(crate) const ROLE_LABEL: &str = "machineconfiguration.openshift.io/role";
pub(crate) const RELEASE_VERSION: &str = "machineconfiguration.openshift.io/release-image-version";
pub(crate) const POOLS: &str = "machineconfigpools";
pub(crate) const CONFIGS: &str = "machineconfigs";
pub(crate) const CURRENT: &str = "machineconfiguration.openshift.io/currentConfig";
pub(crate) const DESIRED: &str = "machineconfiguration.openshift.io/desiredConfig";
/// On a pool that the operator has paused.
pub(crate) const MARK: &str = "coppice.dev/paused";
pub(crate) const STATE: &str = "machineconfiguration.openshift.io/state";
/// On a node that refuses every new configuration. Such marks are in the API so that a restore takes them back too.
pub(crate) const REFUSES: &str = "site.test/refuses";
/// On a node where no exporter can start.
pub(crate) const CRASHES: &str = "site.test/crashes";
/// The files that others put on the nodes. All else in a rendered configuration is the operator's.
pub(crate) const OTHERS_FILES: [&str; 2] = ["/etc/os-release", "/etc/other"];

/// `Cnf` inherits from `Worker`, and its node has the labels of both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub(crate) enum Pool {
    Worker,
    Cnf,
    A,
    B,
    C,
}

impl Pool {
    pub(crate) const ALL: [Self; 5] = [Self::Worker, Self::Cnf, Self::A, Self::B, Self::C];

    pub(crate) fn name(self) -> &'static str {
        ["worker", "cnf", "a", "b", "c"][self as usize]
    }

    pub(crate) fn node_names(self) -> &'static [&'static str] {
        [&["worker-1"][..], &["cnf-1"], &["a-1", "a-2"], &["b-1"], &["c-1"]][self as usize]
    }

    /// The roles whose MachineConfigs it selects, in the order in which they are merged.
    pub(crate) fn roles(self) -> Vec<&'static str> {
        (self == Self::Cnf).then_some("worker").into_iter().chain([self.name()]).collect()
    }

    pub(crate) fn config_name(self) -> String {
        format!("51-{ROOT}-{}", self.name())
    }

    /// Of its DaemonSet and its ConfigMap.
    pub(crate) fn exporter_key(self) -> String {
        format!("{NAMESPACE}/{ROOT}-{}", self.name())
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|pool| pool.name() == name)
    }

    pub(crate) fn with_config(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|pool| pool.config_name() == name)
    }

    pub(crate) fn with_exporter(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|pool| format!("{ROOT}-{}", pool.name()) == name)
    }

    /// The MachineConfigPool, or null while it is deleted.
    pub(crate) fn object(self, objects: &Objects) -> &Value {
        objects.get(POOLS, self.name())
    }

    pub(crate) fn is_paused(self, objects: &Objects) -> bool {
        self.object(objects)["spec"]["paused"] == true
    }

    pub(crate) fn is_held(self, objects: &Objects) -> bool {
        self.is_paused(objects) && self.object(objects)["metadata"]["annotations"][MARK].is_string()
    }

    pub(crate) fn is_paused_by_other(self, objects: &Objects) -> bool {
        self.is_paused(objects) && !self.is_held(objects)
    }

    pub(crate) fn nodes(self, objects: &Objects) -> impl Iterator<Item = Node<'_>> {
        self.node_names().iter().map(|name| Node(objects.get("nodes", name)))
    }

    /// The pool as an admin creates it.
    pub(crate) fn manifest(self) -> Value {
        let configs = match self {
            Self::Cnf => json!({"matchExpressions": [{"key": ROLE_LABEL, "operator": "In", "values": self.roles()}]}),
            _ => json!({"matchLabels": {ROLE_LABEL: self.name()}}),
        };
        let nodes = json!({"matchLabels": {format!("node-role.kubernetes.io/{}", self.name()): ""}});
        let labels = json!({ROLE_LABEL: self.name(), "team": (self >= Self::B).then_some("yes")});
        json!({"metadata": {"labels": labels}, "spec": {"machineConfigSelector": configs, "nodeSelector": nodes}})
    }

    /// Merges those of `configs` that it selects. They must be in the order of their names.
    pub(crate) fn render<'a>(self, configs: &[&'a Value]) -> Rendered<'a> {
        let with_role = |role| configs.iter().filter(move |config| config["metadata"]["labels"][ROLE_LABEL] == role);
        let sources: Vec<_> = self.roles().into_iter().flat_map(with_role).copied().collect();
        let merged = |section: &str, list: &str, key: &str| -> BTreeMap<&str, &Value> {
            let entries = sources.iter().flat_map(|config| items(&config["spec"]["config"][section][list]));
            entries.map(|entry| (text(&entry[key]), entry)).collect()
        };
        let (files, units) = (merged("storage", "files", "path"), merged("systemd", "units", "name"));
        let (others, ours): (Vec<_>, Vec<_>) = files.iter().partition(|(path, _)| OTHERS_FILES.contains(path));
        let name = format!("rendered-{}-{:016x}{:016x}", self.name(), hash(others), hash((ours, &units)));
        Rendered { name, sources, files, units }
    }
}

pub(crate) struct Rendered<'a> {
    /// It ends in the [`policy_part`].
    pub(crate) name: String,
    sources: Vec<&'a Value>,
    files: BTreeMap<&'a str, &'a Value>,
    units: BTreeMap<&'a str, &'a Value>,
}

impl Rendered<'_> {
    /// A pool's `spec.configuration`.
    pub(crate) fn target(&self) -> Value {
        let source = |config: &&Value| json!({"kind": "MachineConfig", "name": config["metadata"]["name"]});
        json!({"name": self.name, "source": self.sources.iter().map(source).collect::<Value>()})
    }

    pub(crate) fn machine_config(&self) -> Value {
        let release = self.sources.iter().find_map(|config| config["metadata"]["annotations"].get(RELEASE_VERSION));
        let (files, units) = (Vec::from_iter(self.files.values()), Vec::from_iter(self.units.values()));
        let config =
            json!({"ignition": {"version": "3.2.0"}, "storage": {"files": files}, "systemd": {"units": units}});
        json!({"metadata": {"annotations": {RELEASE_VERSION: release}}, "spec": {"config": config}})
    }

    pub(crate) fn installs_policy(&self) -> bool {
        self.units.values().any(|unit| unit["enabled"] == true)
    }
}

/// The part of a rendered configuration's name that depends on the operator's MachineConfigs.
pub(crate) fn policy_part(rendered: &str) -> &str {
    &rendered[rendered.len().saturating_sub(16)..]
}

#[derive(Clone, Copy)]
pub(crate) struct Node<'a>(pub(crate) &'a Value);

impl<'a> Node<'a> {
    pub(crate) fn name(self) -> &'a str {
        text(&self.0["metadata"]["name"])
    }

    /// Empty if it has none.
    pub(crate) fn annotation(self, key: &str) -> &'a str {
        text(&self.0["metadata"]["annotations"][key])
    }

    pub(crate) fn has(self, mark: &str) -> bool {
        !self.annotation(mark).is_empty()
    }

    pub(crate) fn is_dead(self) -> bool {
        self.0["status"]["conditions"][0]["status"] == "Unknown"
    }

    pub(crate) fn is_rebooting(self) -> bool {
        self.0["spec"]["unschedulable"] == true
    }

    pub(crate) fn is_degraded(self) -> bool {
        self.annotation(STATE) == "Degraded"
    }

    /// Whether it has been told to reach a configuration that it does not run.
    pub(crate) fn is_on_its_way(self) -> bool {
        self.annotation(CURRENT) != self.annotation(DESIRED)
    }

    pub(crate) fn has_policy(self, objects: &Objects) -> bool {
        let units = &objects.get(CONFIGS, self.annotation(CURRENT))["spec"]["config"]["systemd"]["units"];
        items(units).any(|unit| unit["enabled"] == true)
    }

    /// Whether it runs a release that has no built-in SELinux policy for the exporter.
    pub(crate) fn is_old(self, objects: &Objects) -> bool {
        text(&objects.get(CONFIGS, self.annotation(CURRENT))["metadata"]["annotations"][RELEASE_VERSION]) < "4.18"
    }
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Whether an object exists and is not being deleted.
pub(crate) fn is_live(object: &Value) -> bool {
    !object.is_null() && object["metadata"]["deletionTimestamp"].is_null()
}

pub(crate) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
