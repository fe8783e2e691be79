//! Finds the KubeletConfig that selects each pool. On OpenShift its settings stand in for a pool's rendered ones.

use coppice_actors::{Reader, Stop, Watch};
use indexmap::IndexMap;
use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::Time};
use kube::{
    ResourceExt,
    core::{Expression, Selector},
};
use serde_json::Value;

use crate::{
    Platform,
    api::{
        machine_config::{KubeletConfig, MachineConfigPool},
        text::excerpt,
    },
    manifests::config_map::TopologyManager,
    platform::selector,
};

/// Where HyperShift mirrors a NodePool's KubeletConfig, and how it labels the copy.
const MIRROR_NAMESPACE: &str = "openshift-config-managed";
const MIRROR_LABEL: &str = "hypershift.openshift.io/kubeletconfig-config";
pub(super) const NODE_POOL_LABEL: &str = "hypershift.openshift.io/nodePool";
/// Where the Machine Config Operator numbers the MachineConfigs that it makes of a pool's KubeletConfigs.
const SUFFIX: &str = "machineconfiguration.openshift.io/mc-name-suffix";

/// Whether a KubeletConfig selects a pool.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Selected {
    /// With the winner's settings, or what is malformed about them.
    By(Result<TopologyManager, String>),
    No,
    /// None is known to, but one could not be read.
    Unknown,
}

/// One KubeletConfig that selects a pool.
#[derive(Clone, Debug)]
struct Candidate {
    is_rejected: bool,
    suffix: u32,
    created: Option<Time>,
    name: String,
    manager: Result<TopologyManager, String>,
}

impl Candidate {
    fn new(object: &impl ResourceExt, manager: Result<TopologyManager, String>) -> Self {
        let suffix = object.annotations().get(SUFFIX).and_then(|suffix| suffix.parse().ok()).unwrap_or(0);
        Self { is_rejected: false, suffix, created: object.creation_timestamp(), name: object.name_any(), manager }
    }

    /// The highest suffix wins, as it does on the nodes. Among equals the newest does, but one that sets no topology
    /// key never blanks one that does.
    fn rank(&self) -> impl Ord + use<'_> {
        (!self.is_rejected, self.suffix, self.manager != Ok(TopologyManager::default()), &self.created, &self.name)
    }
}

pub(super) struct Kubelets {
    winners: IndexMap<String, Candidate>,
    /// A KubeletConfig could not be matched to pools.
    incomplete: bool,
}

pub(super) fn mirror_watch(platform: Platform) -> Option<Watch> {
    (platform == Platform::HyperShift)
        .then(|| Watch::all::<ConfigMap>().within(MIRROR_NAMESPACE).trim(trim_unless_mirror))
}

/// The namespace also holds the cluster's dashboards and certificate bundles, which are large.
fn trim_unless_mirror(config: &mut Value) {
    if config["metadata"]["labels"][MIRROR_LABEL].is_null()
        && let Some(fields) = config.as_object_mut()
    {
        fields.retain(|field, _| !matches!(field.as_str(), "data" | "binaryData"));
    }
}

impl Kubelets {
    pub(super) async fn read(platform: Platform, cx: &Reader) -> Result<Self, Stop> {
        let mut kubelets = Self { winners: IndexMap::new(), incomplete: false };
        match platform {
            Platform::OpenShift => kubelets.read_kubelet_configs(cx).await?,
            Platform::HyperShift => kubelets.read_mirrors(cx).await?,
            Platform::Kubernetes => {}
        }
        Ok(kubelets)
    }

    async fn read_kubelet_configs(&mut self, cx: &Reader) -> Result<(), Stop> {
        for key in cx.keys::<KubeletConfig>(None, &Selector::default()).await? {
            let config = cx.get::<KubeletConfig>(&key).await.map_err(|error| error.to_string());
            match config.and_then(|config| config.map_or(Ok(None), |config| selecting(&config))) {
                Ok(None) => {}
                Ok(Some((pools, candidate))) => {
                    for pool in cx.keys::<MachineConfigPool>(None, &pools).await? {
                        self.offer(pool.name(), candidate.clone());
                    }
                }
                Err(error) => {
                    tracing::warn!(error, "cannot tell which pools a KubeletConfig applies to");
                    self.incomplete = true;
                }
            }
        }
        Ok(())
    }

    async fn read_mirrors(&mut self, cx: &Reader) -> Result<(), Stop> {
        let mirrors = Expression::Exists(MIRROR_LABEL.into()).into();
        for mirror in cx.list::<ConfigMap>(Some(MIRROR_NAMESPACE), &mirrors).await? {
            let text = mirror.data.as_ref().and_then(|data| data.get("config")).filter(|text| !text.trim().is_empty());
            let (Some(pool), Some(text)) = (mirror.labels().get(NODE_POOL_LABEL), text) else { continue };
            let origin = format!("ConfigMap {MIRROR_NAMESPACE}/{}: data.config", mirror.name_any());
            let manager = match serde_saphyr::from_str::<Value>(text) {
                Ok(manifest) if !manifest.is_object() => Err(format!("{origin}: it is not a KubeletConfig manifest")),
                Ok(manifest) if manifest["spec"]["kubeletConfig"].is_null() => continue,
                Ok(manifest) => payload_settings(&origin, &manifest["spec"]["kubeletConfig"]),
                Err(error) => {
                    Err(format!("{origin}: {}", excerpt(error.to_string().lines().next().unwrap_or_default())))
                }
            };
            self.offer(pool, Candidate::new(&mirror, manager));
        }
        Ok(())
    }

    fn offer(&mut self, pool: &str, candidate: Candidate) {
        if self.winners.get(pool).is_none_or(|winner| winner.rank() < candidate.rank()) {
            self.winners.insert(pool.to_owned(), candidate);
        }
    }

    pub(super) fn selected(&self, pool: &str) -> Selected {
        match self.winners.get(pool) {
            Some(winner) => Selected::By(winner.manager.clone()),
            None if self.incomplete => Selected::Unknown,
            None => Selected::No,
        }
    }
}

/// The pools that a KubeletConfig selects and what it sets there, or `None` if it has no effect.
fn selecting(config: &KubeletConfig) -> Result<Option<(Selector, Candidate)>, String> {
    let origin = format!("KubeletConfig {}", config.name_any());
    let Some(labels) = &config.spec.machine_config_pool_selector else { return Ok(None) };
    let pools = selector::parse(labels).map_err(|error| format!("{origin}: spec.machineConfigPoolSelector.{error}"))?;
    // To the Machine Config Operator an empty selector selects no pool.
    if pools.selects_all() || config.spec.kubelet_config.is_null() {
        return Ok(None);
    }
    let is_rejected = config.status.rejection().is_some();
    // Nothing of a rejected one reaches the nodes.
    let manager = if is_rejected {
        Ok(TopologyManager::default())
    } else {
        payload_settings(&origin, &config.spec.kubelet_config)
    };
    Ok(Some((pools, Candidate { is_rejected, ..Candidate::new(config, manager) })))
}

fn payload_settings(origin: &str, payload: &Value) -> Result<TopologyManager, String> {
    topology_manager(&format!("{origin}: spec.kubeletConfig"), payload)
}

/// Reads a KubeletConfiguration, which errors say is at `origin`.
pub(super) fn topology_manager(origin: &str, kubelet: &Value) -> Result<TopologyManager, String> {
    if !kubelet.is_object() {
        return Err(format!("{origin}: {} is not an object", excerpt(&kubelet.to_string())));
    }
    let setting = |key: &str| match &kubelet[key] {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text.clone()).filter(|text| !text.is_empty())),
        other => Err(format!("{origin}.{key}: {} is not a string", excerpt(&other.to_string()))),
    };
    Ok(TopologyManager { policy: setting("topologyManagerPolicy")?, scope: setting("topologyManagerScope")? })
}
