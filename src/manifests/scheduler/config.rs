//! The scheduler's configuration file. Its hash is in the pod template, so its bytes equal the Go operator's.

use std::time::Duration;

use serde_json::{Value, json};

use super::names::LEASE;
use crate::{
    PlatformVersion,
    api::{
        Switch,
        scheduler::{Informer, ResyncDetection, SchedulerSpec, ScoringStrategy},
    },
    go_compat::{
        duration::{GoDuration, InvalidDuration},
        yaml,
    },
    platform::release,
};

pub(crate) const CONFIG_MAP: &str = "topo-aware-scheduler-config";
pub(crate) const DEFAULT_PERIOD: GoDuration = GoDuration(Duration::from_secs(5));
const DEFAULT_NAME: &str = "topo-aware-scheduler";
const API_VERSION: &str = "kubescheduler.config.k8s.io/v1";
const PLUGIN: &str = "NodeResourceTopologyMatch";
const FILTERS: [&str; 14] = [
    "NodeUnschedulable",
    "NodeName",
    "TaintToleration",
    "NodeAffinity",
    "NodePorts",
    "KNIDebug",
    "NodeResourcesFit",
    PLUGIN,
    "VolumeRestrictions",
    "NodeVolumeLimits",
    "VolumeBinding",
    "VolumeZone",
    "PodTopologySpread",
    "InterPodAffinity",
];

/// The scheduler's one profile, with the defaults filled in.
#[derive(Debug, PartialEq)]
pub(crate) struct Profile {
    pub(crate) name: String,
    /// Whole seconds.
    pub(crate) period: GoDuration,
    pub(crate) informer: Informer,
    detection: ResyncDetection,
    scoring: ScoringStrategy,
    preemption: Switch,
}

impl Profile {
    /// `version` is OpenShift's, if that is the platform.
    pub(crate) fn new(spec: &SchedulerSpec, period: GoDuration, version: Option<&PlatformVersion>) -> Self {
        Self {
            name: if spec.scheduler_name.is_empty() { DEFAULT_NAME } else { &spec.scheduler_name }.to_owned(),
            period,
            informer: spec.scheduler_informer.unwrap_or_else(|| version.map_or(Informer::Dedicated, default_informer)),
            detection: spec.cache_resync_detection.unwrap_or_default(),
            scoring: spec.scoring_strategy.clone().unwrap_or_default(),
            preemption: spec.preemption_mode.unwrap_or_default(),
        }
    }

    /// The text of `config.yaml`.
    pub(crate) fn file(&self, namespace: &str, replicas: i32) -> String {
        let named = |names: &[&str]| names.iter().map(|name| json!({"name": name})).collect::<Value>();
        let profile = json!({
            "schedulerName": self.name,
            "plugins": {
                "multiPoint": {"disabled": named(&["DynamicResources"]), "enabled": named(&[PLUGIN])},
                "filter": {"disabled": named(&["*"]), "enabled": named(&FILTERS)},
            },
            "pluginConfig": [{"name": PLUGIN, "args": self.plugin_arguments()}],
        });
        yaml::to_string(&json!({
            "apiVersion": API_VERSION,
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": replicas > 1, "resourceName": LEASE, "resourceNamespace": namespace},
            "profiles": [profile],
        }))
    }

    fn plugin_arguments(&self) -> Value {
        let foreign_pods = match self.detection {
            ResyncDetection::Relaxed => "OnlyExclusiveResources",
            ResyncDetection::Aggressive => "All",
        };
        let mut arguments = json!({
            "apiVersion": API_VERSION,
            "kind": "NodeResourceTopologyMatchArgs",
            "cache": {"foreignPodsDetect": foreign_pods, "informerMode": self.informer, "resyncMethod": "Autodetect"},
            "scoringStrategy": {"type": self.scoring.type_.unwrap_or_default()},
        });
        if !self.period.0.is_zero() {
            arguments["cacheResyncPeriodSeconds"] = self.period.0.as_secs().into();
        }
        if self.preemption == Switch::Enabled {
            arguments["preemptionMode"] = "Enabled".into();
        }
        if !self.scoring.resources.is_empty() {
            let weights = self.scoring.resources.iter();
            arguments["scoringStrategy"]["resources"] = weights
                .map(|resource| json!({"name": resource.name, "weight": resource.weight.unwrap_or(0)}))
                .collect();
        }
        arguments
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum InvalidPeriod {
    #[error("cacheResyncPeriod: {0}")]
    Malformed(#[from] InvalidDuration),
    #[error("cacheResyncPeriod: {0:?} rounds to no time at all; use 1s or more, or 0 to turn the cache off")]
    TooShort(String),
}

/// The resync period, rounded to the nearest second.
pub(crate) fn period(text: Option<&str>) -> Result<GoDuration, InvalidPeriod> {
    let Some(text) = text else { return Ok(DEFAULT_PERIOD) };
    let GoDuration(exact) = text.parse()?;
    match (exact + Duration::from_millis(500)).as_secs() {
        0 if !exact.is_zero() => Err(InvalidPeriod::TooShort(text.to_owned())),
        seconds => Ok(GoDuration(Duration::from_secs(seconds))),
    }
}

/// The shared informer needs a kubelet that leaves finished pods out of its list of pod resources.
fn default_informer(version: &PlatformVersion) -> Informer {
    if release::lists_active_pods(version) { Informer::Shared } else { Informer::Dedicated }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_period_is_rounded_but_never_down_to_off() {
        let rounded = |text| period(Some(text)).map(|period| period.to_string());
        for (text, printed) in [("0", "0s"), ("500ms", "1s"), ("2499ms", "2s"), ("59.5s", "1m0s")] {
            assert_eq!(rounded(text).unwrap(), printed);
        }
        assert_eq!(rounded("499ms"), Err(InvalidPeriod::TooShort("499ms".into())));
    }
}
