//! Keeps text from files and clusters from acting on a terminal.

/// How many characters of a line are shown.
pub(super) const MAX_LINE: usize = 1_000;

/// Control characters, line separators, and the marks that reorder the text around them.
pub(super) fn is_active(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61C}' | '\u{200E}' | '\u{200F}' | '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

fn push(text: &mut String, character: char, is_escaped: bool) {
    match is_escaped {
        true => text.push_str(&format!("\\u{:04x}", u32::from(character))),
        false => text.push(character),
    }
}

/// One line of at most [`MAX_LINE`] characters. A longer one loses its middle, since a cause tends to come last.
pub(super) fn line(text: &str) -> String {
    let (length, half) = (text.chars().count(), MAX_LINE / 2);
    let cut = if length > MAX_LINE { half..length - half } else { 0..0 };
    let mut line = String::new();
    for (index, character) in text.chars().enumerate() {
        if !cut.contains(&index) {
            push(&mut line, character, is_active(character));
        } else if index == cut.start {
            line.push_str("...");
        }
    }
    line
}

/// The same JSON, with what its encoder leaves raw inside strings escaped too.
pub(super) fn json(text: &str) -> String {
    let mut json = String::with_capacity(text.len());
    text.chars().for_each(|character| push(&mut json, character, character != '\n' && is_active(character)));
    json
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_line_cannot_move_the_cursor_or_start_another() {
        assert_eq!(line("é\x1b[2J\u{9B}\n\u{202E}"), r"é\u001b[2J\u009b\u000a\u202e");
        assert_eq!(line(&format!("{}end", "x".repeat(5_000))), format!("{}...{}end", "x".repeat(500), "x".repeat(497)));
    }

    #[test]
    fn json_keeps_its_meaning() {
        let value = json!({"a\u{9B}": ["\u{7F}\x1b\n\\\u{2066}"]});
        let text = super::json(&format!("{value:#}"));
        assert!(text.chars().all(|character| character == '\n' || (' '..='~').contains(&character)), "{text:?}");
        assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), value);
    }
}
