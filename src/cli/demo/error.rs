//! Why the demo ends early.

use std::{io, time::Duration};

use thiserror_ext::AsReport;

use crate::cli::{escape, placement};

/// Its text is safe for a terminal.
#[derive(Debug, thiserror::Error)]
pub(super) enum DemoError {
    #[error("{}", lines(.0))]
    Sandbox(coppice_sandbox::Error),
    #[error("a request of the demo's own failed: {}", lines(.0))]
    Request(kube::Error),
    #[error("{}", lines(.0))]
    Command(placement::Error),
    #[error("cannot write to standard output")]
    Output(#[from] io::Error),
    #[error("this input cannot become Available:\n  {}", listed(.0))]
    Blocked(Vec<String>),
    #[error("nothing has moved for {} s, and the resource is not Available:\n  {}", .0.as_secs(), listed(.1))]
    Stalled(Duration, Vec<String>),
}

// Not as sources, which would be printed as they are.
impl From<coppice_sandbox::Error> for DemoError {
    fn from(error: coppice_sandbox::Error) -> Self {
        Self::Sandbox(error)
    }
}

impl From<kube::Error> for DemoError {
    fn from(error: kube::Error) -> Self {
        Self::Request(error)
    }
}

fn listed<T: AsRef<str>>(lines: &[T]) -> String {
    lines.iter().map(|line| escape::line(line.as_ref())).collect::<Vec<_>>().join("\n  ")
}

/// An error and its causes, which may quote a server's log.
fn lines(error: &impl std::error::Error) -> String {
    const SHOWN: usize = 50;
    listed(&error.to_report_string().lines().take(SHOWN).collect::<Vec<_>>())
}
