//! A node group's configuration, which the spec sets and the status repeats. Doc comments here go into the CRD.

use k8s_openapi::api::core::v1::Toleration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Switch;
use crate::go_compat::duration;

/// How a group's exporters run.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct GroupConfig {
    /// Which pods the fingerprint of a node covers. Default: EnabledExclusiveResources.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) pods_fingerprinting: Option<Fingerprinting>,
    /// What makes the exporter refresh its data. Default: Periodic.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) info_refresh_mode: Option<RefreshMode>,
    /// The time between refreshes, such as 30s or 1m30s. 0 turns them off. Default: 10s.
    // Text, so that one malformed period fails its own group and not the whole resource.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = duration::PATTERN))]
    pub(crate) info_refresh_period: Option<String>,
    /// Enabled stops the exporter from publishing. Default: Disabled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) info_refresh_pause: Option<Switch>,
    /// The exporter pods' tolerations.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) tolerations: Vec<Toleration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub(crate) enum Fingerprinting {
    Disabled,
    Enabled,
    #[default]
    EnabledExclusiveResources,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub(crate) enum RefreshMode {
    #[default]
    Periodic,
    Events,
    PeriodicAndEvents,
}
