//! Commands that run to their end: kubectl, and the binary's subcommands.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
};

use serde_json::Value;
use tempfile::TempDir;
use tokio::{io::AsyncWriteExt, process::Command};

use crate::world::{NAMESPACE, World};

/// The variable that names `helm`.
pub(super) const HELM: &str = "COPPICE_TEST_HELM";

#[derive(Debug)]
pub(super) struct Finished {
    pub(super) code: i32,
    pub(super) stdout: String,
    pub(super) stderr: String,
}

impl Finished {
    #[track_caller]
    pub(super) fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.stdout, self.stderr);
        self.stdout
    }
}

pub(super) async fn run(command: &mut Command, input: &str) -> Finished {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    // A command that fails early does not read its input, and its output says why.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes()).await;
    let output = child.wait_with_output().await.unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Finished { code: output.status.code().unwrap(), stdout, stderr }
}

/// The binary, with nothing of this process's environment.
pub(super) fn coppice(kubeconfig: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_coppice"));
    command.env_clear().env("KUBECONFIG", kubeconfig);
    command
}

pub(super) fn deploy() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy")
}

pub(super) fn admin(world: &World) -> &Path {
    world.cluster.kubeconfig().unwrap()
}

/// Runs kubectl as the admin, in `deploy/`.
pub(super) async fn kubectl(world: &World, arguments: &str, input: &str) -> Finished {
    let mut command = Command::new(world.cluster.kubectl().expect("no kubectl beside kube-apiserver or on PATH"));
    command.env_clear().env("KUBECONFIG", admin(world)).env("HOME", admin(world).with_file_name("home"));
    run(command.current_dir(deploy()).args(arguments.split_whitespace()), input).await
}

/// Runs Helm as the admin, in `deploy/`.
pub(super) async fn helm(world: &World, arguments: &str) -> Finished {
    let mut command = Command::new(std::env::var_os(HELM).unwrap());
    command.env_clear().env("KUBECONFIG", admin(world)).env("HOME", admin(world).with_file_name("home"));
    run(command.current_dir(deploy()).args(arguments.split_whitespace()), "").await
}

/// kubectl fails, and does not wait, while a CRD has no conditions at all.
pub(super) async fn until_established(world: &World) {
    world.until(async || kubectl(world, "wait --for=condition=Established crd --all", "").await.code, 0).await;
}

/// A folder with this kustomization, which reaches ours as `deploy/`, since kustomize takes no absolute path.
pub(super) fn overlay(kustomization: Value) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(deploy(), folder.path().join("deploy")).unwrap();
    std::fs::write(folder.path().join("kustomization.yaml"), kustomization.to_string()).unwrap();
    folder
}

/// A kubeconfig with a token of a ServiceAccount in the operator's namespace.
pub(crate) async fn kubeconfig_of(world: &World, account: &str) -> PathBuf {
    let token = kubectl(world, &format!("create token {account} -n {NAMESPACE}"), "").await.ok();
    let mut config: Value = serde_json::from_slice(&std::fs::read(admin(world)).unwrap()).unwrap();
    config["users"][0]["user"]["token"] = token.trim().into();
    let path = admin(world).with_file_name(format!("kubeconfig-{account}"));
    std::fs::write(&path, config.to_string()).unwrap();
    path
}
