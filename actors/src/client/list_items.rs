//! Takes the items out of a list as its text arrives. A page can hold 500 objects of a megabyte each.

/// Splits a JSON object into the objects inside its top-level arrays, and the rest.
#[derive(Default)]
pub(super) struct ListItems {
    depth: usize,
    text: Text,
    in_array: bool,
    /// The start of an item that an earlier chunk left unfinished.
    item: Vec<u8>,
    rest: Vec<u8>,
}

#[derive(Clone, Copy, Default)]
enum Text {
    #[default]
    Outside,
    Inside,
    Escaped,
}

/// That of the bytes between two items.
const ARRAY_DEPTH: usize = 2;

impl ListItems {
    /// Reads the next chunk, and passes each item that it completes to `take`.
    pub(super) fn push<E>(&mut self, chunk: &[u8], mut take: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
        let (mut start, mut next) = (0, 0);
        while let Some(at) = self.plain_bytes(&chunk[next..]).map(|skipped| next + skipped) {
            let (byte, before) = (chunk[at], self.depth);
            next = at + 1;
            match (self.text, byte) {
                (Text::Inside, b'\\') => self.text = Text::Escaped,
                (Text::Inside, b'"') => self.text = Text::Outside,
                (Text::Escaped, _) | (Text::Outside, b'"') => self.text = Text::Inside,
                (Text::Outside, b'{' | b'[') => self.depth += 1,
                (Text::Outside, b'}' | b']') => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            if !self.in_array || self.depth < ARRAY_DEPTH {
                self.rest.push(byte);
                self.in_array = byte == b'[' && before < ARRAY_DEPTH && self.depth == ARRAY_DEPTH;
            } else if before == ARRAY_DEPTH {
                start = at;
            } else if self.depth == ARRAY_DEPTH {
                self.item.extend_from_slice(&chunk[start..=at]);
                take(&self.item)?;
                self.item.clear();
            }
        }
        if self.in_array && self.depth > ARRAY_DEPTH {
            self.item.extend_from_slice(&chunk[start..]);
        }
        Ok(())
    }

    /// How many bytes of an item can be passed over before the next one that matters, if there is such a one.
    fn plain_bytes(&self, bytes: &[u8]) -> Option<usize> {
        match self.text {
            Text::Inside if self.in_array => memchr::memchr2(b'"', b'\\', bytes),
            _ => (!bytes.is_empty()).then_some(0),
        }
    }

    /// The list without its items. If it was cut short, so is this.
    pub(super) fn into_rest(self) -> Vec<u8> {
        self.rest
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    proptest! {
        #[test]
        fn items_come_out_whole_wherever_the_chunks_end(
            texts in prop::collection::vec(r#"[\[\]{}"\\é, ]{0,6}"#, 0..5),
            chunk in 1..40usize,
            pretty: bool,
        ) {
            let items: Vec<_> = texts.iter().map(|text| json!({text: [{"a": text}, []]})).collect();
            let metadata = json!({"continue": texts.concat(), "list": [{}]});
            let list = json!({"items": items, "metadata": metadata});
            let text = if pretty { format!("{list:#}") } else { list.to_string() };
            let (mut splitter, mut found) = (ListItems::default(), Vec::<Value>::new());
            for chunk in text.as_bytes().chunks(chunk) {
                splitter.push(chunk, |item| serde_json::from_slice(item).map(|item| found.push(item))).unwrap();
            }
            prop_assert_eq!(found, items);
            let rest: Value = serde_json::from_slice(&splitter.into_rest()).unwrap();
            prop_assert_eq!(rest, json!({"items": [], "metadata": metadata}));
        }
    }
}
