//! Snapshots of etcd, taken and restored with its own tools, as an admin does it.

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::Command,
};

use super::{credentials::random_hex, flags};
use crate::Error;

pub(super) struct Etcd {
    pub(super) binary: PathBuf,
    pub(super) client_port: u16,
    pub(super) peer_port: u16,
}

impl Etcd {
    pub(super) fn flags(&self) -> Vec<String> {
        flags::etcd(&self.binary, self.client_port, self.peer_port)
    }

    /// Returns the name of the file, in the cluster's folder.
    pub(super) async fn save(&self, folder: &Path) -> Result<String, Error> {
        let file = format!("snapshot-{}", random_hex().map_err(Error::io("name a snapshot"))?);
        let endpoint = format!("--endpoints=http://127.0.0.1:{}", self.client_port);
        self.run(&["etcdctl"], folder, &["snapshot", "save", &file, &endpoint]).await.map(|()| file)
    }

    /// Replaces the data of a stopped etcd.
    pub(super) async fn restore(&self, folder: &Path, file: &str) -> Result<(), Error> {
        fs::remove_dir_all(folder.join("etcd")).map_err(Error::io("remove etcd's data"))?;
        let flags = self.flags();
        let placing = flags.iter().filter(|flag| flag.starts_with("--data-dir") || flag.starts_with("--initial-"));
        let arguments: Vec<_> = ["snapshot", "restore", file].into_iter().chain(placing.map(String::as_str)).collect();
        // Since etcd 3.6 only the first of these restores.
        self.run(&["etcdutl", "etcdctl"], folder, &arguments).await
    }

    async fn run(&self, tools: &[&str], folder: &Path, arguments: &[&str]) -> Result<(), Error> {
        let tool = tools.iter().map(|tool| self.binary.with_file_name(tool)).find(|tool| tool.exists());
        let missing = || Error::Unavailable { reason: format!("there is no etcdctl beside {}", self.binary.display()) };
        let mut command = Command::new(tool.ok_or_else(missing)?);
        command.args(arguments).current_dir(folder).env_clear();
        let run = async {
            let output = tokio::task::spawn_blocking(move || command.output()).await??;
            if output.status.success() {
                Ok(())
            } else {
                Err(io::Error::other(String::from_utf8_lossy(&output.stderr)))
            }
        };
        run.await.map_err(Error::io(arguments[..2].join(" ")))
    }
}
