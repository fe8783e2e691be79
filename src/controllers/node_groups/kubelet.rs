//! Finds the kubelet settings that apply to each pool.

use std::collections::HashMap;

use coppice_actors::{Reader, Stop, Watch};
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
        operator::PodExclude,
    },
    manifests::config_map::{self, TopologyManager},
    platform::selector,
};

/// Where HyperShift mirrors a NodePool's KubeletConfig, and how it labels the copy.
const MIRROR_NAMESPACE: &str = "openshift-config-managed";
const MIRROR_LABEL: &str = "hypershift.openshift.io/kubeletconfig-config";
pub(super) const NODE_POOL_LABEL: &str = "hypershift.openshift.io/nodePool";

/// What a pool's ConfigMap should hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum ConfigFile {
    Text(String),
    /// No KubeletConfig applies, so there is none. The Go operator has none either, and making one for
    /// `podExcludes` alone would restart the pool's exporters at takeover.
    Absent {
        ignores_excludes: bool,
    },
    /// None is known to apply, but one could not be read, so whatever is there stays.
    Unknown,
    /// The one that applies is malformed.
    Invalid(String),
}

/// One KubeletConfig that applies to a pool.
#[derive(Clone, Debug)]
struct Candidate {
    created: Option<Time>,
    name: String,
    manager: Result<TopologyManager, String>,
}

impl Candidate {
    /// The newest wins, as it does on the nodes, but one that sets no topology key never blanks one that does.
    fn rank(&self) -> impl Ord + use<'_> {
        (self.manager != Ok(TopologyManager::default()), &self.created, &self.name)
    }
}

pub(super) struct Kubelets {
    platform: Platform,
    winners: HashMap<String, Candidate>,
    /// A KubeletConfig could not be matched to pools.
    incomplete: bool,
}

pub(super) fn watch(platform: Platform) -> Option<Watch> {
    match platform {
        Platform::OpenShift => Some(Watch::all::<KubeletConfig>()),
        Platform::HyperShift => Some(Watch::all::<ConfigMap>().within(MIRROR_NAMESPACE).trim(trim_unless_mirror)),
        Platform::Kubernetes => None,
    }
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
        let mut kubelets = Self { platform, winners: HashMap::new(), incomplete: false };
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
                Ok(manifest) => topology_manager(&origin, &manifest["spec"]["kubeletConfig"]),
                Err(error) => Err(format!("{origin}: {}", error.to_string().lines().next().unwrap_or_default())),
            };
            self.offer(pool, Candidate { created: mirror.creation_timestamp(), name: mirror.name_any(), manager });
        }
        Ok(())
    }

    fn offer(&mut self, pool: &str, candidate: Candidate) {
        if self.winners.get(pool).is_none_or(|winner| winner.rank() < candidate.rank()) {
            self.winners.insert(pool.to_owned(), candidate);
        }
    }

    pub(super) fn file(&self, pool: &str, excludes: &[PodExclude]) -> ConfigFile {
        match self.winners.get(pool).map(|winner| &winner.manager) {
            Some(Ok(manager)) => ConfigFile::Text(config_map::file(manager, excludes)),
            Some(Err(problem)) => ConfigFile::Invalid(problem.clone()),
            None if self.incomplete => ConfigFile::Unknown,
            // There the exporter reads the kubelet's own file for the rest.
            None if self.platform == Platform::Kubernetes && !excludes.is_empty() => {
                ConfigFile::Text(config_map::file(&TopologyManager::default(), excludes))
            }
            None => ConfigFile::Absent { ignores_excludes: !excludes.is_empty() },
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
    let manager = topology_manager(&origin, &config.spec.kubelet_config);
    Ok(Some((pools, Candidate { created: config.creation_timestamp(), name: config.name_any(), manager })))
}

fn topology_manager(origin: &str, payload: &Value) -> Result<TopologyManager, String> {
    if !payload.is_object() {
        return Err(format!("{origin}: spec.kubeletConfig: {payload} is not an object"));
    }
    let setting = |key: &str| match &payload[key] {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text.clone()).filter(|text| !text.is_empty())),
        other => Err(format!("{origin}: spec.kubeletConfig.{key}: {other} is not a string")),
    };
    Ok(TopologyManager { policy: setting("topologyManagerPolicy")?, scope: setting("topologyManagerScope")? })
}
