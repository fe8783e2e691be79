//! The objects of a pool of simulated nodes.

use std::{collections::BTreeMap, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{
    daemon::REBOOT_TIME,
    node_state::{CURRENT, DESIRED, DaemonState, STATE},
    pool::render,
    views::MachineConfig,
};
use crate::{
    api::machine_config::{MachineConfigPool, ROLE_LABEL},
    go_compat::duration::GoDuration,
    manifests::one_label,
    platform::rendered::KUBELET_PATH,
};

/// A MachineConfigPool with its base MachineConfig and its nodes, all of which run that configuration already.
///
/// The pool `edge` has the label `machineconfiguration.openshift.io/role: edge` and selects MachineConfigs by the
/// same. Its nodes are `edge-1`, `edge-2` and so on, with the label `node-role.kubernetes.io/edge`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Pool {
    name: String,
    nodes: usize,
    max_unavailable: Option<Value>,
    reboot_time: Option<Duration>,
    paused: bool,
    kubelet: Option<Value>,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) node_labels: BTreeMap<String, String>,
    pub(crate) config_labels: BTreeMap<String, String>,
}

impl Pool {
    /// A pool of this many nodes, which updates one at a time.
    pub fn new(name: impl Into<String>, nodes: usize) -> Self {
        let name = name.into();
        Self {
            nodes,
            max_unavailable: None,
            reboot_time: None,
            paused: false,
            kubelet: None,
            labels: one_label((ROLE_LABEL, &name)),
            node_labels: one_label((&format!("node-role.kubernetes.io/{name}"), "")),
            config_labels: one_label((ROLE_LABEL, &name)),
            name,
        }
    }

    /// Sets `spec.maxUnavailable`: a number such as `2`, or a percentage such as `"50%"`.
    pub fn max_unavailable(mut self, budget: impl Into<Value>) -> Self {
        self.max_unavailable = Some(budget.into());
        self
    }

    /// Sets how long its nodes take to reboot, in place of [`Options::reboot_time`](super::Options::reboot_time).
    pub fn reboot_time(mut self, time: Duration) -> Self {
        self.reboot_time = Some(time);
        self
    }

    /// Makes it start paused.
    pub fn paused(mut self) -> Self {
        self.paused = true;
        self
    }

    /// Gives its nodes this kubelet configuration from the start.
    pub fn kubelet(mut self, configuration: Value) -> Self {
        self.kubelet = Some(configuration);
        self
    }

    /// The MachineConfig, the Nodes and last the pool, to be created in that order.
    pub fn objects(&self) -> Vec<Value> {
        let mut base = MachineConfig::default();
        base.metadata.name = Some(format!("00-{}", self.name));
        base.metadata.labels = Some(self.config_labels.clone());
        let mut files = vec![json!({"path": "/etc/motd", "contents": {"source": "data:,simulated"}})];
        let source = self.kubelet.as_ref().map(|it| format!("data:;base64,{}", BASE64_STANDARD.encode(it.to_string())));
        files.extend(source.map(|source| json!({"path": KUBELET_PATH, "contents": {"source": source}})));
        base.spec = json!({"config": {"ignition": {"version": "3.2.0"}, "storage": {"files": files}}});
        let mut objects = vec![json!(base)];
        let target = render::render(&self.name, vec![base]).map(|rendered| rendered.target).unwrap_or_default();

        let mut annotations = json!({CURRENT: target.name, DESIRED: target.name, STATE: DaemonState::Done.name()});
        if let Some(time) = self.reboot_time {
            annotations[REBOOT_TIME] = GoDuration(time).to_string().into();
        }
        objects.extend((1..=self.nodes).map(|number| {
            let name = format!("{}-{number}", self.name);
            json!({
                "apiVersion": "v1",
                "kind": "Node",
                "metadata": {"name": name, "labels": self.node_labels, "annotations": annotations},
                "status": {"conditions": [{"type": "Ready", "status": "True"}]},
            })
        }));

        let mut spec = json!({
            "machineConfigSelector": {"matchLabels": self.config_labels},
            "nodeSelector": {"matchLabels": self.node_labels},
            "paused": self.paused,
            "configuration": target,
        });
        if let Some(budget) = &self.max_unavailable {
            spec["maxUnavailable"] = budget.clone();
        }
        let MachineConfigPool { api_version, kind, .. } = MachineConfigPool::default();
        let metadata = json!({"name": self.name, "labels": self.labels});
        objects.push(json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}));
        objects
    }
}
