//! Facts about the cluster that plans depend on. They come from the caches, so a change replans without a restart.

use coppice_actors::{Reader, Stop, Watch};

use crate::{
    Platform, PlatformVersion, Settings,
    api::{
        openshift::{APIServer, ClusterOperator},
        text::excerpt,
    },
    platform::{
        release::{self, Release},
        tls::TlsProfile,
    },
};

/// The name of every singleton in `config.openshift.io`.
pub(crate) const SINGLETON: &str = "cluster";
/// The ClusterOperator whose version counts as the cluster's.
pub(crate) const VERSION_SOURCE: &str = "openshift-apiserver";
/// The one that an upgrade moves last, just before the nodes.
const MACHINES_VERSION_SOURCE: &str = "machine-config";
/// The reason of a resource on a cluster that is too old.
pub(crate) const UNSUPPORTED: &str = "UnsupportedRelease";

/// The settings and the cluster-wide facts that the controllers share.
pub(crate) struct Cluster {
    pub(crate) settings: Settings,
}

impl Cluster {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { settings }
    }

    /// The watches that [`tls`](Self::tls), [`version`](Self::version) and [`machines_release`] read.
    pub(crate) fn watches(&self) -> Vec<Watch> {
        if !self.settings.platform.has_openshift_apis() {
            return Vec::new();
        }
        let mut watches = Vec::new();
        if self.settings.version.is_none() {
            watches.push(Watch::all::<ClusterOperator>().named(VERSION_SOURCE));
            let machines = Watch::all::<ClusterOperator>().named(MACHINES_VERSION_SOURCE).optional();
            watches.extend((self.settings.platform == Platform::OpenShift).then_some(machines));
        }
        watches.push(Watch::all::<APIServer>().named(SINGLETON));
        watches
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

    /// The version of OpenShift's control plane, or `None` on plain Kubernetes. Fails on a cluster that is too old.
    pub(crate) async fn version(&self, cx: &Reader) -> Result<Option<PlatformVersion>, Stop> {
        let platform = self.settings.platform;
        let version = match &self.settings.version {
            Some(version) => version.clone(),
            None if platform.has_openshift_apis() => control_plane_version(cx).await?,
            None => return Ok(None),
        };
        release::check(platform, &version).map_err(|error| Stop::fail(error.to_string()).reason(UNSUPPORTED))?;
        Ok(platform.has_openshift_apis().then_some(version))
    }
}

/// The release of a node whose rendered configuration does not tell.
pub(crate) async fn machines_release(settings: &Settings, cx: &Reader) -> Result<&'static Release, Stop> {
    if let Some(version) = &settings.version {
        return Ok(Release::of(version));
    }
    match reported_version(MACHINES_VERSION_SOURCE, cx).await? {
        Some(version) => Ok(Release::of(&version)),
        None => Ok(Release::of(&control_plane_version(cx).await?)),
    }
}

async fn control_plane_version(cx: &Reader) -> Result<PlatformVersion, Stop> {
    let version = reported_version(VERSION_SOURCE, cx).await?;
    version.ok_or_else(|| bad_version(VERSION_SOURCE, "not set, and no --platform-version was given"))
}

async fn reported_version(operator: &str, cx: &Reader) -> Result<Option<PlatformVersion>, Stop> {
    let source = cx.get::<ClusterOperator>(operator).await?;
    let version = source.as_ref().and_then(ClusterOperator::version).map(str::parse::<PlatformVersion>);
    version.transpose().map_err(|error| bad_version(operator, &excerpt(&error.to_string())))
}

fn bad_version(operator: &str, problem: &str) -> Stop {
    Stop::fail(format!("ClusterOperator {operator}: status.versions[0].version: {problem}"))
}
