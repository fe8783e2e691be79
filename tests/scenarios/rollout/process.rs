//! Runs the `coppice` binary.

use std::{
    io::Write,
    process::{Command, Stdio},
    time::Duration,
};

use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStdout},
    time::timeout,
};

const PATIENCE: Duration = Duration::from_secs(240);

fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_coppice"));
    command.args(arguments).env_remove("CLICOLOR_FORCE").stdout(Stdio::piped());
    command
}

#[derive(Debug)]
pub(crate) struct Ended {
    pub(crate) code: Option<i32>,
    pub(crate) out: String,
    pub(crate) errors: String,
}

/// Runs it to its end with this standard input. It blocks, so paused time does not run ahead of the process.
pub(crate) fn run(arguments: &[&str], input: &str) -> Ended {
    let mut child = command(arguments).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ended { code: output.status.code(), out: text(output.stdout), errors: text(output.stderr) }
}

/// Text with single spaces between its words, whatever the columns' widths.
pub(crate) fn squeezed(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// A process that runs until it is interrupted or dropped.
pub(crate) struct Running {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Running {
    pub(crate) fn start(arguments: &[&str]) -> Self {
        let mut child = tokio::process::Command::from(command(arguments)).kill_on_drop(true).spawn().unwrap();
        Self { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    /// Reads on to the next line with this text, and returns it.
    pub(crate) async fn until(&mut self, wanted: &str) -> String {
        let mut passed = Vec::new();
        while let Ok(Ok(Some(line))) = timeout(PATIENCE, self.lines.next_line()).await {
            if squeezed(&line).contains(wanted) {
                return line;
            }
            passed.push(line);
        }
        panic!("no line has {wanted:?}: {passed:#?}");
    }

    /// Sends what Ctrl-C does, and returns the exit code.
    pub(crate) async fn interrupt(self) -> Option<i32> {
        let kill = format!("kill -s INT {}", self.child.id().unwrap());
        assert!(Command::new("/bin/sh").args(["-c", &kill]).status().unwrap().success());
        self.exit_code().await
    }

    pub(crate) async fn exit_code(mut self) -> Option<i32> {
        timeout(PATIENCE, self.child.wait()).await.unwrap().unwrap().code()
    }
}
