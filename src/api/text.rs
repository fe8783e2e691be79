//! Limits on what a status repeats from other objects, which may be as large as the status may be.

/// The most characters that are taken from one text.
pub(crate) const LIMIT: usize = 1024;

/// The start of `text`, ending in `…` if there was more.
pub(crate) fn excerpt(text: &str) -> String {
    let mut ends = text.char_indices().skip(LIMIT - 1);
    match (ends.next(), ends.next()) {
        (Some((end, _)), Some(_)) => format!("{}…", &text[..end]),
        _ => text.to_owned(),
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
}
