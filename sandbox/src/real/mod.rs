//! A real control plane on loopback.

mod backup;
mod binaries;
mod credentials;
mod flags;
mod inventory;
mod process;
mod server;
pub(crate) mod webhook;

use std::{env, io};

use crate::{Cluster, Error};
use binaries::Binaries;
pub(crate) use binaries::announce;
pub(crate) use server::Server;

/// Starts a real etcd and kube-apiserver on free loopback ports. It needs a Unix system.
///
/// RBAC is enforced, ServiceAccount tokens can be requested and privileged pods are allowed. The ServiceAccount
/// admission plugin is off, so a pod needs no account. There is no kubelet and no scheduler, and no controller
/// unless [`controllers`](Self::controllers) names some. Other users of the machine can reach etcd, so store no real
/// secret.
///
/// The servers and their temporary folder go when the [`Cluster`] is dropped or this process ends, even by `SIGKILL`.
///
/// A create takes 2 s longer during a CRD's first 5 s, which is the server's own doing. With an etcd older than
/// 3.4.31 the server refuses streaming lists (`sendInitialEvents`).
///
/// # Binaries
///
/// The first of these that works is used:
///
/// 1. The folder that `KUBEBUILDER_ASSETS` names, then `PATH`.
/// 2. The cache: `coppice` under `$XDG_CACHE_HOME` or `~/.cache`.
/// 3. conda-forge's Kubernetes 1.34.3 and etcd, installed into the cache with `micromamba`, `mamba` or `conda`.
///
/// `COPPICE_TEST_KUBERNETES=1.29` chooses another of conda-forge's versions, and skips the first step.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Launcher {
    controllers: Vec<String>,
}

impl Launcher {
    /// A launcher for etcd and kube-apiserver alone.
    pub fn new() -> Self {
        Self::default()
    }

    /// Also runs kube-controller-manager with these controllers, such as `daemonset` and `garbagecollector`.
    ///
    /// The garbage collector looks for new kinds every 30 s, so it can take that long to act on a new CRD's objects.
    pub fn controllers(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.controllers = names.into_iter().map(Into::into).collect();
        self
    }

    /// Starts the servers and waits until they are ready. The runtime needs I/O enabled and time running.
    pub async fn start(self) -> Result<Cluster, Error> {
        let with_controllers = !self.controllers.is_empty();
        let binaries = tokio::task::spawn_blocking(move || Binaries::obtain(with_controllers))
            .await
            .map_err(|error| Error::io("look for the binaries")(io::Error::other(error)))??;
        Ok(Cluster::launched(Server::start(&binaries, &self.controllers).await?))
    }

    /// Like [`start`](Self::start), for a test that cannot run without a real server.
    ///
    /// Where the binaries cannot be had, it says so on stderr, past the test harness's capture, and returns `None`.
    /// If `CI` is set it returns [`Error::Unavailable`] instead, so that CI cannot pass by skipping.
    pub async fn start_for_test(self) -> Result<Option<Cluster>, Error> {
        match self.start().await {
            Err(error @ Error::Unavailable { .. }) if env::var_os("CI").is_none() => {
                announce(&format!("*** SKIPPING TESTS THAT NEED A REAL API SERVER ***\n    {error}"));
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }
}
