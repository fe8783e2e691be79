//! What an operator is told at start.

use std::{fmt, str::FromStr};

/// Where kubeadm and kind put the kubelet's configuration.
pub(crate) const USUAL_KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";

/// The kind of cluster that the operator runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Platform {
    /// A node group names machine config pools.
    OpenShift,
    /// A node group names a NodePool of a hosted cluster, which has no MachineConfigs.
    HyperShift,
    /// A node group names a value of the node label [`Settings::pool_label`].
    Kubernetes,
}

impl Platform {
    /// Whether it serves `config.openshift.io` and SecurityContextConstraints.
    pub(crate) fn has_openshift_apis(self) -> bool {
        self != Self::Kubernetes
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A cluster's version, parsed from text such as `4.20`, `v1.34.3` or `4.20.0-rc.1`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlatformVersion(pub(crate) semver::Version);

/// Text that is no [`PlatformVersion`].
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a version such as 4.20, 4.20.1 or 4.20.0-rc.1")]
pub struct InvalidVersion(String);

impl PlatformVersion {
    /// The major and the minor number, so a pre-release counts as its release.
    pub(crate) fn number(&self) -> (u64, u64) {
        (self.0.major, self.0.minor)
    }
}

impl FromStr for PlatformVersion {
    type Err = InvalidVersion;

    fn from_str(text: &str) -> Result<Self, InvalidVersion> {
        let bare = text.strip_prefix('v').unwrap_or(text);
        let (numbers, suffix) = bare.split_at(bare.find(['-', '+']).unwrap_or(bare.len()));
        let patch = if numbers.matches('.').count() == 1 { ".0" } else { "" };
        format!("{numbers}{patch}{suffix}").parse().map(Self).map_err(|_| InvalidVersion(text.to_owned()))
    }
}

impl fmt::Display for PlatformVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The operator's settings. Start from [`Settings::new`] and set what you need.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The kind of cluster.
    pub platform: Platform,
    /// The namespace of the exporters and the scheduler. It must exist.
    pub namespace: String,
    /// The cluster's version. On one before OpenShift 4.16 or Kubernetes 1.29 the operator changes nothing.
    ///
    /// With `None`, the default, it follows OpenShift's ClusterOperators, and takes plain Kubernetes to be supported.
    pub version: Option<PlatformVersion>,
    /// The exporter's image, which needs `/bin/resource-topology-exporter` and `/bin/sh`.
    ///
    /// While it is empty, the default, the exporters keep the image that they run already, or else get upstream's.
    pub exporter_image: String,
    /// The Secrets in `namespace` with which the exporters' and the scheduler's images are pulled. Default: none.
    pub image_pull_secrets: Vec<String>,
    /// Whether a NUMAResourcesOperator may name an exporter image in `spec.imageSpec`. Default: no.
    pub allow_image_spec: bool,
    /// On plain Kubernetes, the node label whose value a group's `poolName` is. Default: `node-pool`.
    pub pool_label: String,
    /// On plain Kubernetes, where the nodes keep the kubelet's configuration. Default: `/var/lib/kubelet/config.yaml`.
    pub kubelet_config_file: String,
    /// Whether to copy each pool's conditions into the status. Default: no.
    pub forward_pool_conditions: bool,
    /// Whether to run the NUMAResourcesScheduler controller. Default: yes.
    pub scheduler: bool,
    /// Whether a scheduler image must be named by a trusted digest. Default: yes.
    pub validate_scheduler_image: bool,
    /// Digests to trust beside the built-in ones, each `sha256:` and 64 hex digits.
    pub scheduler_digests: Vec<String>,
}

impl Settings {
    /// The default settings for a platform.
    pub fn new(platform: Platform, namespace: impl Into<String>) -> Self {
        Self {
            platform,
            namespace: namespace.into(),
            version: None,
            exporter_image: String::new(),
            image_pull_secrets: Vec::new(),
            allow_image_spec: false,
            pool_label: "node-pool".into(),
            kubelet_config_file: USUAL_KUBELET_CONFIG.into(),
            forward_pool_conditions: false,
            scheduler: true,
            validate_scheduler_image: true,
            scheduler_digests: Vec::new(),
        }
    }

    /// The exporter's image, if one was chosen.
    pub(crate) fn given_exporter_image(&self) -> Option<&str> {
        Some(&*self.exporter_image).filter(|image| !image.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_parse_as_clusters_and_admins_write_them() {
        let nightly = "4.20.0-0.nightly-2025-08-04-154809";
        for (text, full) in
            [("4.20", "4.20.0"), ("v1.34.3+k3s1", "1.34.3+k3s1"), ("4.9-rc.1", "4.9.0-rc.1"), (nightly, nightly)]
        {
            assert_eq!(text.parse::<PlatformVersion>().unwrap().to_string(), full);
        }
        for text in ["", "4", "four.20", "4.20.1.2"] {
            assert!(text.parse::<PlatformVersion>().is_err(), "{text}");
        }
    }
}
