//! Building the image that a host installs from.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
};

use kube::ResourceExt;
use serde::Serialize;
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::kinds::ImageClusterInstall;

#[derive(Clone, PartialEq)]
pub(crate) struct ImageId {
    pub(crate) namespace: String,
    pub(crate) uid: String,
}

impl ImageId {
    pub(super) fn of(install: &ImageClusterInstall) -> Self {
        Self { namespace: install.namespace().unwrap_or_default(), uid: install.uid().unwrap_or_default() }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ImageConfig {
    pub(crate) cluster_name: String,
    pub(crate) base_domain: String,
    pub(crate) machine_network: String,
    pub(crate) pull_secret: Value,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum BuildError {
    #[error("another process holds the lock on {}", directory.display())]
    Locked { directory: PathBuf },
    #[error("cannot use {}", directory.display())]
    Io { directory: PathBuf, source: io::Error },
}

pub(crate) trait ImageBuilder: Send + Sync + 'static {
    fn exists(&self, image: &ImageId) -> impl Future<Output = Result<bool, BuildError>> + Send;
    fn build(&self, image: &ImageId, config: ImageConfig) -> impl Future<Output = Result<(), BuildError>> + Send;
    fn remove(&self, image: &ImageId) -> impl Future<Output = Result<(), BuildError>> + Send;
}

/// Writes an image's configuration to `<namespace>/<uid>/config.json` below a folder. **It makes no bootable image.**
pub(crate) struct ConfigWriter(pub(crate) PathBuf);

const CONFIG: &str = "config.json";

impl ConfigWriter {
    /// Does file work on a thread of its own, since a pass that blocks holds up other trees.
    async fn in_directory<T: Send + 'static>(
        &self,
        image: &ImageId,
        work: impl FnOnce(&Path) -> Result<T, TryLockError> + Send + 'static,
    ) -> Result<T, BuildError> {
        let directory = self.0.join(&image.namespace).join(&image.uid);
        let place = directory.clone();
        match tokio::task::spawn_blocking(move || work(&place)).await {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(TryLockError::WouldBlock)) => Err(BuildError::Locked { directory }),
            Ok(Err(TryLockError::Error(source))) => Err(BuildError::Io { directory, source }),
            Err(panic) => Err(BuildError::Io { directory, source: panic.into() }),
        }
    }
}

fn locked(directory: &Path, work: impl FnOnce() -> io::Result<()>) -> Result<(), TryLockError> {
    let lock = fs::create_dir_all(directory).and_then(|()| File::create(directory.join("lock")));
    let lock = lock.map_err(TryLockError::Error)?;
    lock.try_lock()?;
    work().map_err(TryLockError::Error)
}

impl ImageBuilder for ConfigWriter {
    async fn exists(&self, image: &ImageId) -> Result<bool, BuildError> {
        self.in_directory(image, |directory| fs::exists(directory.join(CONFIG)).map_err(TryLockError::Error)).await
    }

    async fn build(&self, image: &ImageId, config: ImageConfig) -> Result<(), BuildError> {
        let write = move |directory: &Path| {
            locked(directory, || {
                // Only its owner can read a temporary file, which suits the pull secret, and it appears whole.
                let file = NamedTempFile::new_in(directory)?;
                serde_json::to_writer_pretty(&file, &config)?;
                file.persist(directory.join(CONFIG))?;
                Ok(())
            })
        };
        self.in_directory(image, write).await
    }

    async fn remove(&self, image: &ImageId) -> Result<(), BuildError> {
        self.in_directory(image, |directory| locked(directory, || fs::remove_dir_all(directory))).await
    }
}
