//! Finding the servers' binaries, and installing them when there are none.

use std::{
    env,
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
    process::Command,
};

use super::process::tail;
use crate::Error;

const DEFAULT_VERSION: &str = "1.34.3";
const VERSION_VARIABLE: &str = "COPPICE_TEST_KUBERNETES";

pub(super) struct Binaries {
    pub(super) etcd: PathBuf,
    pub(super) apiserver: PathBuf,
    /// Present only when it was asked for.
    pub(super) controller_manager: Option<PathBuf>,
    pub(super) kubectl: Option<PathBuf>,
}

impl Binaries {
    /// Blocks for as long as an install takes.
    pub(super) fn obtain(with_controllers: bool) -> Result<Self, Error> {
        let path: Vec<_> = env::var_os("PATH").iter().flat_map(env::split_paths).collect();
        let preferred: Vec<_> = variable("KUBEBUILDER_ASSETS").into_iter().chain(path.iter().cloned()).collect();
        let version = match (chosen_version()?, Self::find(&preferred, with_controllers)) {
            (None, Some(found)) => return Ok(found),
            (chosen, _) => chosen.unwrap_or(DEFAULT_VERSION.into()),
        };
        let cache = variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        let cache = cache.ok_or_else(|| unavailable("there is no home folder to keep the binaries in"))?;
        let prefix = cache.join("coppice").join(format!("kubernetes-{version}"));
        if !marker(&prefix).exists() {
            install(&version, &prefix, &path)?;
        }
        Self::find(&[prefix.join("bin")], with_controllers)
            .ok_or_else(|| unavailable(format!("{} lacks a binary, and should be removed", prefix.display())))
    }

    fn find(folders: &[PathBuf], with_controllers: bool) -> Option<Self> {
        Some(Self {
            etcd: which(folders, "etcd")?,
            apiserver: which(folders, "kube-apiserver")?,
            controller_manager: if with_controllers { Some(which(folders, "kube-controller-manager")?) } else { None },
            kubectl: which(folders, "kubectl"),
        })
    }
}

fn chosen_version() -> Result<Option<String>, Error> {
    let Some(version) = variable(VERSION_VARIABLE).map(|value| value.display().to_string()) else { return Ok(None) };
    let parts: Vec<_> = version.split('.').collect();
    if matches!(parts.len(), 2 | 3) && parts.iter().all(|part| part.parse::<u8>().is_ok()) {
        return Ok(Some(version));
    }
    let problem = io::Error::other(format!("{version:?} is not a version such as 1.29 or 1.29.4"));
    Err(Error::io(format!("read {VERSION_VARIABLE}"))(problem))
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn which(folders: &[PathBuf], name: &str) -> Option<PathBuf> {
    // The servers run in a folder of their own, so a relative path would not do.
    std::path::absolute(which::which_in_global(name, Some(env::join_paths(folders).ok()?)).ok()?.next()?).ok()
}

/// Written last, so that an interrupted install is never taken for a whole one.
fn marker(prefix: &Path) -> PathBuf {
    prefix.join(".complete")
}

fn install(version: &str, prefix: &Path, path: &[PathBuf]) -> Result<(), Error> {
    let installer = ["micromamba", "mamba", "conda"].iter().find_map(|name| which(path, name));
    let installer = installer.ok_or_else(|| unavailable("neither the binaries nor an installer were found"))?;
    run_installer(&installer, version, prefix).map_err(|error| {
        unavailable(format!("{} could not install them in {}: {error}", installer.display(), prefix.display()))
    })
}

fn run_installer(installer: &Path, version: &str, prefix: &Path) -> io::Result<()> {
    fs::create_dir_all(prefix.parent().unwrap_or(prefix))?;
    let lock = File::options().create(true).append(true).read(true).open(prefix.with_added_extension("lock"))?;
    match lock.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => {
            announce("waiting for another install of the Kubernetes binaries");
            lock.lock()?;
        }
        Err(TryLockError::Error(error)) => return Err(error),
    }
    if marker(prefix).exists() {
        return Ok(());
    }
    if prefix.exists() {
        fs::remove_dir_all(prefix)?;
    }
    announce(&format!("installing Kubernetes {version} and etcd from conda-forge in {}", prefix.display()));
    let log_path = prefix.with_added_extension("log");
    let log = File::create(&log_path)?;
    let status = Command::new(installer)
        .args(["create", "--yes", "--override-channels", "-c", "conda-forge", "--prefix"])
        .arg(prefix)
        .args([&format!("kubernetes-server={version}"), &format!("kubernetes-client={version}"), "etcd"])
        // The installer shares the lock, so that it keeps others out even if it outlives this process.
        .stdin(lock.try_clone()?)
        .stdout(log.try_clone()?)
        .stderr(log)
        .status()?;
    if !status.success() {
        return Err(io::Error::other(format!("{status}\n{}", tail(&log_path))));
    }
    fs::write(marker(prefix), "")
}

fn unavailable(reason: impl Into<String>) -> Error {
    Error::Unavailable { reason: reason.into() }
}

/// Writes to the process's own stderr, because the test harness captures `eprintln!`.
pub(crate) fn announce(message: &str) {
    // With stderr closed there is nobody to tell.
    let _ = io::stderr().write_all(format!("coppice-sandbox: {message}\n").as_bytes());
}
