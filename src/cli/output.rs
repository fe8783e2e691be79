//! What a command gives back: text, an error and an exit code.

use std::{fmt::Display, io::Write, process::ExitCode};

use serde::Serialize;
use thiserror_ext::AsReport;

use super::escape;

/// How a command ends. An error is printed with its causes, and the exit code is then 1.
pub(crate) type Outcome = Result<ExitCode, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    #[value(alias = "text")]
    Table,
    Json,
}

impl Format {
    pub(crate) fn of<T: Serialize>(self, value: &T, table: fn(&T) -> String) -> std::io::Result<String> {
        Ok(match self {
            Self::Table => table(value),
            Self::Json => escape::json(&serde_json::to_string_pretty(value)?) + "\n",
        })
    }
}

/// Prints an error on standard error.
pub(crate) fn report(error: &(dyn std::error::Error + 'static)) {
    let _ = writeln!(std::io::stderr(), "error: {}", error.to_report_string());
}

/// Writes to standard output. A reader that has left, as `head` does, is no error.
pub(crate) fn print(text: &str) -> std::io::Result<()> {
    let mut out = std::io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Such as `1 node` or `3 nodes`.
pub(crate) fn counted<N: Display + PartialEq + From<u8>>(count: N, noun: &str) -> String {
    format!("{count} {noun}{}", if count == N::from(1) { "" } else { "s" })
}
