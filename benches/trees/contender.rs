//! The programs that are compared. Each runs as a child process, so that its CPU time and memory are its own.

use std::{
    net::{SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use crate::{
    Result,
    baseline::Baseline,
    process::Process,
    results::Backend,
    site::{IMAGE, NAMESPACE, sum_of_series},
};

pub(crate) const COPPICE: &str = env!("CARGO_BIN_EXE_coppice");
const FLAGS: [&str; 5] = [
    "--platform=openshift",
    "--platform-version=4.20",
    "--leader-elect=false",
    "--enable-scheduler=false",
    "--health-probe-bind-address=0",
];

pub(crate) enum Contender {
    Coppice,
    /// Another build of `coppice`.
    Build(PathBuf),
    Baseline(Baseline),
    Other(PathBuf),
}

pub(crate) struct Started {
    pub(crate) process: Process,
    /// Where a build of `coppice` serves its metrics.
    pub(crate) metrics: Option<SocketAddr>,
}

impl Contender {
    pub(crate) fn all(builds: &[PathBuf], others: &[PathBuf]) -> Result<Vec<Self>> {
        let found = |path: &PathBuf| path.canonicalize().map_err(|error| format!("{}: {error}", path.display()));
        let mut all = vec![Self::Coppice];
        for path in builds {
            all.push(Self::Build(found(path)?));
        }
        all.extend([Baseline::Horizontal, Baseline::Sequential].map(Self::Baseline));
        for path in others {
            all.push(Self::Other(found(path)?));
        }
        all.push(Self::Baseline(Baseline::Floor));
        Ok(all)
    }

    pub(crate) fn name(&self) -> String {
        match self {
            Self::Coppice => "coppice".into(),
            Self::Baseline(baseline) => baseline.name().into(),
            Self::Build(path) | Self::Other(path) => path.file_name().unwrap_or_default().to_string_lossy().into(),
        }
    }

    /// Its binary, if it is a build of `coppice`.
    pub(crate) fn coppice(&self) -> Option<&Path> {
        match self {
            Self::Coppice => Some(Path::new(COPPICE)),
            Self::Build(path) => Some(path),
            Self::Baseline(_) | Self::Other(_) => None,
        }
    }

    /// The floor only creates the objects.
    pub(crate) fn is_operator(&self) -> bool {
        !matches!(self, Self::Baseline(Baseline::Floor))
    }

    /// The in-memory API lacks protobuf and aggregated discovery, which an unknown operator may need.
    pub(crate) fn runs_on(&self, backend: Backend) -> bool {
        backend == Backend::Real || !matches!(self, Self::Other(_))
    }

    /// Of two flags with one name, that in `flags` wins.
    pub(crate) fn start(&self, kubeconfig: &Path, flags: &[&str]) -> Result<Started> {
        let mut metrics = None;
        let mut coppice = |binary: &Path| -> Result<Command> {
            let (mut command, address) = (operator(Command::new(binary)), metrics.insert(free_address()?));
            command.arg("--metrics-secure=false").arg(format!("--metrics-bind-address={address}"));
            Ok(command)
        };
        let mut command = match self {
            Self::Coppice => coppice(Path::new(COPPICE))?,
            Self::Build(path) => coppice(path)?,
            Self::Other(path) => {
                let mut command = operator(Command::new(path));
                command.args(["--enable-metrics=false", "--metrics-bind-address=0"]);
                command
            }
            Self::Baseline(baseline) => {
                let mut command = Command::new(std::env::current_exe()?);
                command.args(["--serve", baseline.name()]);
                command
            }
        };
        command.args(flags).env("KUBECONFIG", kubeconfig).env("NAMESPACE", NAMESPACE).stdout(Stdio::null());
        Ok(Started { process: Process::start(&self.name(), command)?, metrics })
    }
}

/// Adds the flags that every operator gets.
pub(crate) fn operator(mut command: Command) -> Command {
    command.args(FLAGS).arg(format!("--image-exporter={IMAGE}"));
    command
}

pub(crate) fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}

/// A running count of passes over trees, from the metrics of `coppice`.
pub(crate) async fn passes(metrics: Option<SocketAddr>) -> Result<Option<f64>> {
    let Some(address) = metrics else { return Ok(None) };
    let client = kube::Client::try_from(kube::Config::new(format!("http://{address}").parse()?))?;
    let metrics = client.request_text(http::Request::get("/metrics").body(Vec::new())?).await?;
    let counts = |line: &str| line.starts_with("coppice_pass_duration_seconds_count") && line.contains("Reconcile");
    sum_of_series(&metrics, counts).map(Some)
}
