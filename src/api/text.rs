//! Limits on what a status repeats from other objects, which may be as large as the status may be.

use std::fmt::Display;

/// The most characters that are taken from one text.
pub(crate) const LIMIT: usize = 1024;
/// The most items that a message names.
pub(crate) const NAMED: usize = 3;

/// The start of `text`, ending in `…` if there was more.
pub(crate) fn excerpt(text: &str) -> String {
    let mut ends = text.char_indices().skip(LIMIT - 1);
    match (ends.next(), ends.next()) {
        (Some((end, _)), Some(_)) => format!("{}…", &text[..end]),
        _ => text.to_owned(),
    }
}

/// The end of a log on one line, starting with `…` if there was more.
pub(crate) fn last_words(log: &str) -> String {
    let words = log.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let line = words.collect::<Vec<_>>().join(" ");
    match line.char_indices().nth_back(LIMIT / 2 - 1) {
        Some((start, _)) if start > 0 => format!("…{}", &line[start..]),
        _ => line,
    }
}

/// Such as `a, b, c and 4 more`.
pub(crate) fn some<T: Display>(items: &[T], separator: &str) -> String {
    let named = items.iter().take(NAMED).map(T::to_string).collect::<Vec<_>>().join(separator);
    match items.len().saturating_sub(NAMED) {
        0 => named,
        rest => format!("{named} and {rest} more"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_excerpt_is_cut_between_characters_and_only_once() {
        let (fits, cut) = ("é".repeat(LIMIT), excerpt(&"é".repeat(LIMIT + 1)));
        assert_eq!(excerpt(&fits), fits);
        assert_eq!((cut.chars().count(), cut.ends_with("é…"), excerpt(&cut)), (LIMIT, true, cut.clone()));
    }

    #[test]
    fn last_words_are_the_end_of_a_log_on_one_line() {
        assert_eq!(last_words("starting\n\u{1b}\tno socket\n"), "starting no socket");
        let cut = last_words(&format!("{} fatal", "é".repeat(LIMIT)));
        assert!(cut.starts_with("…é") && cut.ends_with("é fatal") && cut.chars().count() == LIMIT / 2 + 1);
    }

    #[test]
    fn a_long_list_is_named_by_its_first_items() {
        assert_eq!([some(&[1, 2, 3], ", "), some(&[1, 2, 3, 4, 5], ", ")], ["1, 2, 3", "1, 2, 3 and 2 more"]);
    }
}
