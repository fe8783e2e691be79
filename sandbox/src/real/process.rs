//! Child processes and a temporary folder that cannot outlive this process.
//!
//! Two shells stand guard, outside the terminal's process group so that Ctrl-C spares them. Each waits for the end of
//! a pipe, which the kernel delivers however its writers die:
//!
//! - The *reaper* leads the servers' process group, and kills it when this process lets go of its pipe.
//! - The *sweeper* removes the folder when this process and every server have let go of the other pipe, so nothing
//!   can write there afterwards.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, PipeWriter},
    os::unix::{fs::DirBuilderExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use super::credentials::random_hex;
use crate::Error;

const TAIL_LINES: usize = 20;

/// A shell that runs a script once its pipe is closed. Dropping it closes the pipe and waits for the script.
struct Guard {
    pipe: Option<PipeWriter>,
    shell: Child,
}

impl Guard {
    fn spawn(script: &str, folder: &Path) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let shell = Command::new("/bin/sh")
            .args(["-c", &format!("trap '' HUP INT TERM; read -r _; {script}"), "coppice-sandbox"])
            .arg(folder)
            .stdin(reader)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        Ok(Self { pipe: Some(writer), shell })
    }

    fn share_pipe(&self) -> io::Result<PipeWriter> {
        self.pipe.as_ref().ok_or(io::ErrorKind::BrokenPipe)?.try_clone()
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.pipe = None;
        // It fails only if the shell has been reaped already.
        let _ = self.shell.wait();
    }
}

/// A private folder, and a process group for the servers that use it.
pub(super) struct Enclosure {
    // Fields drop in this order, and the sweeper waits for the servers that the reaper kills.
    reaper: Guard,
    sweeper: Guard,
    folder: PathBuf,
}

impl Enclosure {
    pub(super) fn new() -> io::Result<Self> {
        let folder = std::path::absolute(std::env::temp_dir().join(format!("coppice-sandbox-{}", random_hex()?)))?;
        let sweeper = Guard::spawn(r#"command -p rm -rf -- "$1""#, &folder)?;
        let reaper = Guard::spawn("kill -s KILL 0", &folder)?;
        DirBuilder::new().mode(0o700).create(&folder)?;
        Ok(Self { reaper, sweeper, folder })
    }

    pub(super) fn folder(&self) -> &Path {
        &self.folder
    }

    /// Runs `binary` in the folder, so its arguments can name files there by relative paths.
    pub(super) fn spawn(&self, program: &'static str, binary: &Path, args: &[String]) -> Result<Process, Error> {
        let log_path = self.folder.join(format!("{program}.log"));
        let spawn = || {
            let log = File::create(&log_path)?;
            Command::new(binary)
                .args(args)
                .current_dir(&self.folder)
                // etcd reads `ETCD_*`, and the others look for a proxy or an enclosing cluster.
                .env_clear()
                .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
                // No server reads its input, so that descriptor is free to hold the sweeper's pipe open.
                .stdin(self.sweeper.share_pipe()?)
                .stdout(log.try_clone()?)
                .stderr(log)
                .process_group(self.reaper.shell.id().cast_signed())
                .spawn()
        };
        let child = spawn().map_err(Error::io(format!("run {}", binary.display())))?;
        Ok(Process { program, child, log_path })
    }
}

/// A server, which is killed when this is dropped.
pub(super) struct Process {
    program: &'static str,
    child: Child,
    log_path: PathBuf,
}

impl Process {
    pub(super) fn check_alive(&mut self) -> Result<(), Error> {
        match self.child.try_wait().map_err(Error::io(format!("check on {}", self.program)))? {
            Some(status) => Err(self.failure(status.to_string())),
            None => Ok(()),
        }
    }

    pub(super) fn failure(&self, outcome: String) -> Error {
        Error::Start { program: self.program, outcome, log: tail(&self.log_path) }
    }

    pub(super) fn kill(&mut self) {
        // Either fails only if the process is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

pub(super) fn tail(log: &Path) -> String {
    let bytes = fs::read(log).unwrap_or_else(|error| format!("(unreadable: {error})").into_bytes());
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")
}
