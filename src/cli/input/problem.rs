//! Why an input cannot be used, and the limits on it.

use std::io;

use crate::cli::escape;

/// Several times what an API server stores in one object, which leaves room for indentation and comments.
pub(super) const MAX_BYTES: usize = 8 << 20;
/// How many values all aliases of a file may stand for. It lets the most node groups allowed share one config.
pub(super) const MAX_ALIASED: usize = 250_000;
/// The limits on all files together. A parsed value takes far more memory than its text, and a mapping the most.
pub(super) const MAX_TOTAL_BYTES: usize = 32 << 20;
pub(super) const MAX_VALUES: usize = 300_000;
pub(super) const MAX_MAPPINGS: usize = 50_000;
pub(super) const MAX_DEPTH: usize = 64;
/// More mistakes than this are counted and not listed.
pub(super) const LISTED: usize = 20;
/// The check ends at this many.
pub(super) const COUNTED: usize = 1_000;

/// Its text is safe for a terminal.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", escape::line(.file))]
pub(crate) struct ManifestError {
    pub(super) file: String,
    pub(super) problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Problem {
    #[error("cannot be read: {}", escape::line(&.0.to_string()))]
    Unreadable(#[from] io::Error),
    #[error("larger than the limit of {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error(
        "the input is past the limit of {MAX_VALUES} keys and values, {MAX_MAPPINGS} mappings or {} MiB in all",
        MAX_TOTAL_BYTES >> 20
    )]
    TooMuch,
    #[error("nested deeper than the limit of {MAX_DEPTH} levels")]
    TooDeep,
    #[error("line {0}: not UTF-8, nor UTF-16 with a byte order mark; save the file as UTF-8")]
    Encoding(usize),
    #[error("{}", escape::line(.0))]
    Syntax(String),
    #[error("its aliases expand past the limit of {MAX_ALIASED} values or {} MiB", MAX_BYTES >> 20)]
    Expansion,
    #[error("holds no object")]
    Empty,
    #[error("holds no .yaml, .yml or .json file with an object{}", if *.recursive { "" } else { "; -R reads the folders in it" })]
    EmptyFolder { recursive: bool },
    #[error("{}", list(.first, *.count))]
    Invalid { first: Vec<String>, count: usize },
}

fn list(first: &[String], count: usize) -> String {
    let listed = first.iter().map(|mistake| escape::line(mistake)).collect::<Vec<_>>().join("\n  ");
    match count {
        1 => listed,
        ..=LISTED => format!("{count} mistakes\n  {listed}"),
        COUNTED.. => format!("{COUNTED} mistakes or more, among them\n  {listed}"),
        _ => format!("{count} mistakes, of which the first {LISTED} are\n  {listed}"),
    }
}
