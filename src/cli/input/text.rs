//! Turns a file's bytes into text.

use std::io::Read;

use super::problem::{MAX_BYTES, Problem};

/// Reads UTF-8, or the UTF-16 that PowerShell's `>` writes. The text has no byte order mark, and `\n` ends its lines.
pub(super) fn read(source: impl Read) -> Result<String, Problem> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_BYTES {
        return Err(Problem::TooLarge);
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    // Files joined with `cat` have a mark at the start of each.
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{FEFF}", "\n");
    match text.split_once(|character| character == '\0' || (is_malformed && character == char::REPLACEMENT_CHARACTER)) {
        Some((before, _)) => Err(Problem::Encoding(before.matches('\n').count() + 1)),
        None => Ok(text),
    }
}
