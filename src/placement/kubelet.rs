//! The settings of a kubelet that bear on alignment.

use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use super::topology::Policy;

#[derive(Clone, Debug, Default)]
pub(crate) enum Kubelet {
    /// Many nodes may share them.
    Known(Arc<Settings>),
    /// It was not asked, or did not answer. What its node publishes stands in.
    #[default]
    Silent,
    /// The user may not read them.
    Forbidden,
}

impl Kubelet {
    pub(crate) fn settings(&self) -> Option<&Settings> {
        if let Self::Known(settings) = self { Some(settings) } else { None }
    }
}

/// With the kubelet's defaults filled in.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Settings {
    /// Where they were read.
    pub(crate) source: String,
    pub(crate) topology_manager: Policy,
    pub(crate) cpu_manager_policy: String,
    pub(crate) cpu_manager_reconcile_period: String,
    pub(crate) full_pcpus_only: bool,
    #[serde(rename = "reservedSystemCPUs")]
    pub(crate) reserved_system_cpus: String,
    pub(crate) memory_manager_policy: String,
    pub(crate) reserved_memory: Vec<Value>,
    /// Whether the kernel is known to use one thread of each core.
    pub(crate) nosmt: bool,
}

impl Settings {
    /// From a KubeletConfiguration.
    pub(crate) fn of(file: &Value, source: String) -> Self {
        let text = |key: &str, default: &str| {
            file[key].as_str().filter(|text| !["", "0s"].contains(text)).unwrap_or(default).to_owned()
        };
        let whole_cores = file["cpuManagerPolicyOptions"]["full-pcpus-only"].as_str().unwrap_or_default();
        Self {
            source,
            topology_manager: Policy::new(
                file["topologyManagerPolicy"].as_str(),
                file["topologyManagerScope"].as_str(),
            ),
            cpu_manager_policy: text("cpuManagerPolicy", "none"),
            cpu_manager_reconcile_period: text("cpuManagerReconcilePeriod", "10s"),
            full_pcpus_only: ["1", "t", "true"].contains(&whole_cores.to_lowercase().as_str()),
            reserved_system_cpus: text("reservedSystemCPUs", ""),
            memory_manager_policy: text("memoryManagerPolicy", "None"),
            reserved_memory: file["reservedMemory"].as_array().cloned().unwrap_or_default(),
            nosmt: false,
        }
    }
}
