//! The programs that are compared. Each runs as a child process, so that its CPU time and memory are its own.

use std::{
    fs::{self, File},
    net::{SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::{Child, Command},
    time::Duration,
};

use crate::{
    Result,
    baseline::Baseline,
    results::Backend,
    scratch_file,
    site::{IMAGE, NAMESPACE},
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
    Baseline(Baseline),
    Other(PathBuf),
}

impl Contender {
    /// Those named in `only`, or all if it is empty.
    pub(crate) fn choose(others: &[PathBuf], only: &[String]) -> Result<Vec<Self>> {
        let mut all = vec![Self::Coppice, Self::Baseline(Baseline::Horizontal), Self::Baseline(Baseline::Sequential)];
        for path in others {
            all.push(Self::Other(path.canonicalize().map_err(|error| format!("{}: {error}", path.display()))?));
        }
        all.push(Self::Baseline(Baseline::Floor));
        let names: Vec<_> = all.iter().map(Self::name).collect();
        if let Some(unknown) = only.iter().find(|name| !names.contains(name)) {
            return Err(format!("--only: {unknown} is none of {}", names.join(", ")).into());
        }
        all.retain(|contender| only.is_empty() || only.contains(&contender.name()));
        Ok(all)
    }

    pub(crate) fn name(&self) -> String {
        match self {
            Self::Coppice => "coppice".into(),
            Self::Baseline(baseline) => baseline.name().into(),
            Self::Other(path) => path.file_name().unwrap_or_default().to_string_lossy().into(),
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

    pub(crate) fn start(&self, kubeconfig: &Path) -> Result<Process> {
        let mut metrics = None;
        let mut command = match self {
            Self::Coppice => {
                let address = metrics.insert(TcpListener::bind("127.0.0.1:0")?.local_addr()?);
                let mut command = operator(Command::new(COPPICE));
                command.arg("--metrics-secure=false").arg(format!("--metrics-bind-address={address}"));
                command
            }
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
        let log = scratch_file(&format!("{}.log", self.name()));
        let file = File::create(&log)?;
        command.env("KUBECONFIG", kubeconfig).env("NAMESPACE", NAMESPACE).stdout(file.try_clone()?).stderr(file);
        let child = command.spawn().map_err(|error| format!("cannot start {}: {error}", self.name()))?;
        Ok(Process { child, log, metrics })
    }
}

/// Adds the flags that every operator gets.
pub(crate) fn operator(mut command: Command) -> Command {
    command.args(FLAGS).arg(format!("--image-exporter={IMAGE}"));
    command
}

/// A running contender, and what Linux knows of it. It is killed when dropped.
pub(crate) struct Process {
    child: Child,
    log: PathBuf,
    metrics: Option<SocketAddr>,
}

impl Process {
    /// The time that its threads have run. An error if it has ended.
    pub(crate) fn cpu(&mut self) -> Result<Duration> {
        if let Some(status) = self.child.try_wait()? {
            return Err(format!("the operator ended with {status}; see {}", self.log.display()).into());
        }
        let mut nanoseconds = 0;
        for thread in fs::read_dir(format!("/proc/{}/task", self.child.id()))? {
            // A thread may end between the listing and the read.
            let text = fs::read_to_string(thread?.path().join("schedstat")).unwrap_or_default();
            nanoseconds += text.split(' ').next().and_then(|first| first.parse().ok()).unwrap_or(0);
        }
        Ok(Duration::from_nanos(nanoseconds))
    }

    pub(crate) fn peak_mebibytes(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        Ok(kibibytes.ok_or("/proc gives no peak memory")?.trim().parse::<f64>()? / 1024.0)
    }

    /// A running count of passes over trees, which only `coppice` publishes.
    pub(crate) async fn passes(&self) -> Result<Option<f64>> {
        let Some(address) = self.metrics else { return Ok(None) };
        let client = kube::Client::try_from(kube::Config::new(format!("http://{address}").parse()?))?;
        let metrics = client.request_text(http::Request::get("/metrics").body(Vec::new())?).await?;
        let counts = |line: &str| line.starts_with("coppice_pass_duration_seconds_count") && line.contains("Reconcile");
        crate::site::sum_of_series(&metrics, counts).map(Some)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
