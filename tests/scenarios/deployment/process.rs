//! The operator as a real process, seen through its log and its ports.

use std::{path::Path, process::Stdio};

use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    process::{Child, Command},
};

use super::tools::{coppice, run};
use crate::world::{NAMESPACE, World};

/// For a server that has OpenShift's kinds but none of the objects that tell the platform.
pub(super) const OPENSHIFT: &str = "--platform=openshift --platform-version=4.20";
const WATCHABLE: &str = "--log-format=json --health-probe-bind-address=127.0.0.1:0 --metrics-bind-address=127.0.0.1:0";

pub(super) struct Process {
    pub(super) name: &'static str,
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub(super) fn start(name: &'static str, kubeconfig: &Path, arguments: &str) -> Self {
        Self::spawn(name, coppice(kubeconfig), arguments)
    }

    pub(super) fn spawn(name: &'static str, mut command: Command, arguments: &str) -> Self {
        let log = NamedTempFile::new().unwrap();
        command.args(arguments.split_whitespace()).args(WATCHABLE.split(' '));
        command.env("NAMESPACE", NAMESPACE).env("PODNAME", name);
        command.stdin(Stdio::null()).stderr(log.reopen().unwrap()).kill_on_drop(true);
        Self { name, child: command.spawn().unwrap(), log }
    }

    /// The records so far. A line that is not JSON fails the scenario.
    pub(super) fn log(&self) -> Vec<Value> {
        let text = std::fs::read_to_string(self.log.path()).unwrap();
        let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole.map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"))).collect()
    }

    pub(super) fn logged(&self, message: &str) -> Vec<Value> {
        self.log().into_iter().filter(|record| record["message"] == message).collect()
    }

    pub(super) async fn connect(&self, world: &World, purpose: &str) -> TcpStream {
        let listening = || self.logged("listening").into_iter().find(|record| record["purpose"] == purpose);
        world.until(async || listening().is_some(), true).await;
        TcpStream::connect(listening().unwrap()["address"].as_str().unwrap()).await.unwrap()
    }

    /// The status code and the body, as in `200 ok`.
    pub(super) async fn probe(&self, world: &World, path: &str) -> String {
        let (code, body) = get(self.connect(world, "probes").await, path).await;
        format!("{code} {body}")
    }

    pub(super) async fn until_ready(&self, world: &World) {
        world.until(async || self.probe(world, "/readyz").await, "200 ok").await;
    }

    /// Needs `--metrics-secure=false`.
    pub(super) async fn metrics(&self, world: &World) -> String {
        get(self.connect(world, "metrics").await, "/metrics").await.1
    }

    pub(super) async fn signal(&self, signal: &str) {
        let line = format!("kill -{signal} {}", self.child.id().unwrap());
        run(Command::new("sh").args(["-c", &line]), "").await.ok();
    }

    /// Waits for the end. `None` means that a signal caused it.
    pub(super) async fn exit_code(&mut self, world: &World) -> Option<i32> {
        world.until(async || self.child.try_wait().unwrap().is_some(), true).await;
        self.child.wait().await.unwrap().code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("log of {}:\n{}", self.name, std::fs::read_to_string(self.log.path()).unwrap_or_default());
        }
    }
}

pub(super) async fn get(mut stream: impl AsyncRead + AsyncWrite + Unpin, path: &str) -> (u16, String) {
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes()).await.unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.into())
}

/// The sum of a metric's samples that have all of these labels.
pub(super) fn total(metrics: &str, name: &str, labels: &[&str]) -> f64 {
    let samples = metrics.lines().filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '));
    let ours = samples.filter(|(rest, _)| rest.is_empty() || rest.starts_with('{'));
    ours.filter(|(rest, _)| labels.iter().all(|label| rest.contains(label)))
        .map(|(_, n)| n.parse::<f64>().unwrap())
        .sum()
}
