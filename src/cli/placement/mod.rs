//! `coppice why`, `coppice zones` and `coppice check`. They only read.

mod access;
pub(super) mod check;
mod held_pools;
pub(super) mod why;
pub(super) mod zones;

use std::{io::Write, process::ExitCode};

use console::style;
use thiserror_ext::AsReport;

use super::{
    connect::ConnectError, escape, input::ManifestError, output::Outcome, survey::ReadError, table::paragraph,
};
use crate::placement::subject::InvalidPod;

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error(transparent)]
    Manifest(#[from] ManifestError),
    #[error(transparent)]
    Pod(#[from] InvalidPod),
    #[error("the input has no pod and no pod template, only {0}")]
    NoTemplate(String),
    #[error("there is no {0}")]
    NotFound(String),
    #[error("{0}")]
    Unread(String),
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("cannot write to standard output")]
    Output(#[from] std::io::Error),
}

/// 0 for yes, 3 for no, and 2 for an error or if the answer is not known.
fn exit(answer: Result<Option<bool>, Error>) -> Outcome {
    let answer = answer.unwrap_or_else(|error| {
        let text = match error {
            Error::Manifest(list) => list.to_string(),
            error => escape::line(&error.to_report_string()),
        };
        let _ = writeln!(std::io::stderr(), "error: {text}");
        None
    });
    Ok(ExitCode::from(answer.map_or(2, |is_yes| if is_yes { 0 } else { 3 })))
}

fn note_lines(notes: &[String]) -> Vec<String> {
    notes.iter().flat_map(|note| paragraph("Note: ", note)).map(|line| style(line).yellow().to_string()).collect()
}

/// Those that have lines, with an empty line between them.
fn join(sections: impl IntoIterator<Item = Vec<String>>) -> String {
    let sections = sections.into_iter().filter(|lines| !lines.is_empty());
    sections.map(|lines| lines.join("\n") + "\n").collect::<Vec<_>>().join("\n")
}
