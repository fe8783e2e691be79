//! Completes the flags with the environment and with what the cluster says.

use std::time::Duration;

use kube::{Api, Client, api::ListParams};

use super::flags::{DEFAULT_NAMESPACE, Operands};
use crate::{
    Platform, Settings,
    api::openshift::{ClusterOperator, ClusterVersion, Infrastructure},
    platform::cluster::{SINGLETON, VERSION_SOURCE},
};

const DEADLINE: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub(super) enum DetectError {
    #[error("cannot {0}: {1}")]
    Refused(&'static str, String),
    /// The server is overloaded or starting.
    #[error("cannot {0}: {1}")]
    Busy(&'static str, String),
    #[error("cannot {0}")]
    Unreachable(&'static str, #[source] Box<kube::Error>),
    #[error("cannot {0}: no answer within {DEADLINE:?}")]
    Silent(&'static str),
    #[error("ClusterOperator {VERSION_SOURCE} has no status.versions[0].version; set --platform-version")]
    NoVersion,
    #[error("cannot tell OpenShift from HyperShift: there is no Infrastructure {SINGLETON}; set --platform")]
    NoInfrastructure,
}

/// Awaits one read, where `None` means that the object or its whole kind does not exist.
async fn read<T>(
    purpose: &'static str,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<Option<T>, DetectError> {
    match tokio::time::timeout(DEADLINE, request).await.map_err(|_| DetectError::Silent(purpose))? {
        Ok(answer) => Ok(Some(answer)),
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        Err(kube::Error::Api(status)) if matches!(status.code, 429 | 500..) => {
            Err(DetectError::Busy(purpose, status.message))
        }
        Err(kube::Error::Api(status)) => Err(DetectError::Refused(purpose, status.message)),
        Err(error) => Err(DetectError::Unreachable(purpose, error.into())),
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The operands' namespace, from `NAMESPACE`.
pub(super) fn namespace() -> String {
    variable("NAMESPACE").unwrap_or_else(|| DEFAULT_NAMESPACE.into())
}

impl Operands {
    /// The settings for a live cluster.
    pub(super) async fn settings(&self, client: &Client, namespace: String) -> Result<Settings, DetectError> {
        let mut settings = self.offline_settings(self.platform(client).await?, namespace);
        // OpenShift's is in an object, which the controllers follow.
        if settings.platform == Platform::Kubernetes {
            settings.version = match self.version(client, settings.platform).await {
                Err(DetectError::NoVersion | DetectError::Refused(..)) => None,
                text => text?.parse().ok(),
            };
        }
        Ok(settings)
    }

    /// The settings that the flags and the environment give by themselves.
    pub(super) fn offline_settings(&self, platform: Platform, namespace: String) -> Settings {
        let defaults = Settings::new(platform, namespace);
        let is_off = |name| variable(name).is_some_and(|value| value == "false");
        let digests = variable("SCHEDULER_IMAGE_DIGESTS").unwrap_or_default();
        Settings {
            version: self.platform_version.clone(),
            exporter_image: self.image_exporter.clone(),
            image_pull_secrets: self.image_pull_secrets.iter().filter(|name| !name.is_empty()).cloned().collect(),
            allow_image_spec: is_off("EXPORTER_IMAGE_RESTRICTION"),
            pool_label: self.pool_label.clone().unwrap_or(defaults.pool_label),
            kubelet_config_file: self.kubelet_config_file.clone().unwrap_or(defaults.kubelet_config_file),
            forward_pool_conditions: self.enable_mcp_conds_fwd,
            scheduler: self.enable_scheduler,
            validate_scheduler_image: !is_off("SCHEDULER_IMAGE_VALIDATION"),
            scheduler_digests: digests
                .split(',')
                .map(str::trim)
                .filter(|digest| !digest.is_empty())
                .map(Into::into)
                .collect(),
            ..defaults
        }
    }

    pub(super) async fn platform(&self, client: &Client) -> Result<Platform, DetectError> {
        if let Some(platform) = self.platform {
            return Ok(platform);
        }
        let purpose = "detect the platform";
        let versions =
            read(purpose, Api::<ClusterVersion>::all(client.clone()).list(&ListParams::default().limit(1))).await?;
        if versions.is_none_or(|versions| versions.items.is_empty()) {
            return Ok(Platform::Kubernetes);
        }
        let infrastructure = read(purpose, Api::<Infrastructure>::all(client.clone()).get(SINGLETON)).await?;
        let topology = infrastructure
            .ok_or(DetectError::NoInfrastructure)?
            .status
            .and_then(|status| status.control_plane_topology);
        Ok(if topology.as_deref() == Some("External") { Platform::HyperShift } else { Platform::OpenShift })
    }

    pub(super) async fn version(&self, client: &Client, platform: Platform) -> Result<String, DetectError> {
        let purpose = "detect the platform's version";
        let version = match &self.platform_version {
            Some(version) => Some(version.to_string()),
            None if platform == Platform::Kubernetes => {
                read(purpose, client.apiserver_version()).await?.map(|info| info.git_version)
            }
            None => {
                let source = read(purpose, Api::<ClusterOperator>::all(client.clone()).get(VERSION_SOURCE)).await?;
                source.as_ref().and_then(ClusterOperator::version).map(Into::into)
            }
        };
        version.ok_or(DetectError::NoVersion)
    }
}
