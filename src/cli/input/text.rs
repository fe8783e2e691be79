//! Turns a file's bytes into text.

use std::io::Read;

use super::Problem;

/// Several times what an API server stores in one object, which leaves room for indentation and comments.
pub(super) const MAX_BYTES: usize = 8 << 20;

/// Reads UTF-8, or the UTF-16 that PowerShell's `>` writes. The text has no byte order mark, and `\n` ends its lines.
pub(super) fn read(source: impl Read) -> Result<String, Problem> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_BYTES {
        return Err(Problem::TooLarge);
    }
    // Without a mark, the first character is ASCII in any manifest, so the place of its zero byte tells the order.
    let text = match bytes[..] {
        [0xFF, 0xFE, ..] | [1..=0x7F, 0, ..] => utf16(&bytes, u16::from_le_bytes),
        [0xFE, 0xFF, ..] | [0, 1..=0x7F, ..] => utf16(&bytes, u16::from_be_bytes),
        _ => String::from_utf8(bytes).map_err(|error| {
            fails_after(&String::from_utf8_lossy(&error.as_bytes()[..error.utf8_error().valid_up_to()]))
        }),
    }?;
    if let Some((before, _)) = text.split_once('\0') {
        return Err(fails_after(before));
    }
    // Files joined with `cat` have a mark at the start of each.
    Ok(text.trim_start_matches('\u{FEFF}').replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{FEFF}", "\n"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Problem> {
    let (pairs, odd) = bytes.as_chunks();
    let mut text = String::new();
    for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(character.map_err(|_| fails_after(&text))?);
    }
    if odd.is_empty() { Ok(text) } else { Err(fails_after(&text)) }
}

fn fails_after(text: &str) -> Problem {
    Problem::Encoding(text.matches('\n').count() + 1)
}
