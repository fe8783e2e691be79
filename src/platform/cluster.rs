//! Facts about the cluster that plans depend on. They come from the caches, so a change replans without a restart.

use coppice_actors::{Reader, Stop, Watch};

use crate::{
    PlatformVersion, Settings,
    api::{
        openshift::{APIServer, ClusterOperator},
        text::excerpt,
    },
    platform::tls::TlsProfile,
};

/// The name of every singleton in `config.openshift.io`.
pub(crate) const SINGLETON: &str = "cluster";
/// The ClusterOperator whose version counts as the cluster's.
pub(crate) const VERSION_SOURCE: &str = "openshift-apiserver";

/// The settings and the cluster-wide facts that the controllers share.
pub(crate) struct Cluster {
    pub(crate) settings: Settings,
}

impl Cluster {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { settings }
    }

    /// The watches that [`tls`](Self::tls) and [`version`](Self::version) read.
    pub(crate) fn watches(&self) -> Vec<Watch> {
        if !self.settings.platform.has_openshift_apis() {
            return Vec::new();
        }
        let version = self.settings.version.is_none().then(|| Watch::all::<ClusterOperator>().named(VERSION_SOURCE));
        version.into_iter().chain([Watch::all::<APIServer>().named(SINGLETON)]).collect()
    }

    /// The cluster's TLS profile. Plain Kubernetes has none, and gets the default.
    ///
    /// It is `None` while the APIServer object is missing. Pods then keep the one that they have, and do not restart.
    pub(crate) async fn tls(&self, cx: &Reader) -> Result<Option<TlsProfile>, Stop> {
        if !self.settings.platform.has_openshift_apis() {
            return Ok(Some(TlsProfile::default()));
        }
        let server = cx.get::<APIServer>(SINGLETON).await?;
        server.as_ref().map(TlsProfile::of).transpose().map_err(|error| Stop::fail(excerpt(&error.to_string())))
    }

    /// The OpenShift version, or `None` on plain Kubernetes.
    pub(crate) async fn version(&self, cx: &Reader) -> Result<Option<PlatformVersion>, Stop> {
        if !self.settings.platform.has_openshift_apis() {
            return Ok(None);
        }
        if let Some(version) = &self.settings.version {
            return Ok(Some(version.clone()));
        }
        let source = cx.get::<ClusterOperator>(VERSION_SOURCE).await?;
        let problem =
            |text| Stop::fail(format!("ClusterOperator {VERSION_SOURCE}: status.versions[0].version: {text}"));
        let text = source
            .as_ref()
            .and_then(ClusterOperator::version)
            .ok_or_else(|| problem("not set, and no --platform-version was given".to_owned()))?;
        text.parse().map(Some).map_err(|error: crate::InvalidVersion| problem(excerpt(&error.to_string())))
    }
}
