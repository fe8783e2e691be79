//! A child process, and what Linux knows of it.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Read, Write},
    path::PathBuf,
    process::{Child, Command},
    time::Duration,
};

use tokio::{task::spawn_blocking, time::sleep};

use crate::{Result, scratch_file};

/// It is killed when dropped.
pub(crate) struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Its standard error goes to a log with this name.
    pub(crate) fn start(name: &str, mut command: Command) -> Result<Self> {
        let log = scratch_file(&format!("{name}.log"));
        let child = command.stderr(File::create(&log)?).spawn();
        Ok(Self { child: child.map_err(|error| format!("cannot start {name}: {error}"))?, log })
    }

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

    /// Waits for `period`, and tells whether the process ran for under a hundredth of it.
    pub(crate) async fn is_idle_for(&mut self, period: Duration) -> Result<bool> {
        let before = self.cpu()?;
        sleep(period).await;
        Ok(self.cpu()?.saturating_sub(before) <= period / 100)
    }

    pub(crate) fn peak_mebibytes(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        Ok(kibibytes.ok_or("/proc gives no peak memory")?.trim().parse::<f64>()? / 1024.0)
    }

    /// A process that has ended has no memory to tell of, so this keeps looking until then.
    pub(crate) async fn peak_and_cpu_until_end(mut self) -> (f64, Duration) {
        let (mut peak, mut spent) = (0.0, Duration::ZERO);
        while let (Ok(memory), Ok(cpu)) = (self.peak_mebibytes(), self.cpu()) {
            (peak, spent) = (memory, spent.max(cpu));
            sleep(Duration::from_millis(2)).await;
        }
        (peak, spent)
    }

    /// Sends it an empty line, and returns the line that it answers with. Its input and output must be pipes.
    pub(crate) fn ask(&mut self) -> Result<String> {
        let (input, output) = self.child.stdin.as_mut().zip(self.child.stdout.as_mut()).ok_or("it has no pipes")?;
        input.write_all(b"\n")?;
        Ok(BufReader::new(output).lines().next().ok_or("it has ended")??)
    }

    /// Closes its standard input, and returns what it prints until it ends. Both must be pipes.
    pub(crate) async fn finish(&mut self) -> Result<Vec<u8>> {
        drop(self.child.stdin.take());
        let (mut output, mut printed) = (self.child.stdout.take().ok_or("its output is no pipe")?, Vec::new());
        Ok(spawn_blocking(move || output.read_to_end(&mut printed).map(|_| printed)).await??)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
