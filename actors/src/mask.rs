//! Takes the values of Secrets out of text.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use k8s_openapi::ByteString;
use parking_lot::Mutex;
use serde::Deserialize;

use crate::{cache::Record, object::Kind};

/// A shorter value, such as `true` or `5432`, would be found in text that has nothing to do with it.
const SHORTEST: usize = 6;
const MASK: &str = "<secret>";

/// The Secrets that a plan or a pass has read or written.
#[derive(Default)]
pub(crate) struct SeenSecrets(Mutex<Vec<Arc<Record>>>);

impl SeenSecrets {
    /// Call this with each object that the controller's code gets to see.
    pub(crate) fn note(&self, kind: &Kind, record: Option<&Arc<Record>>) {
        if let Some(record) = record.filter(|record| kind.is_secret() && !record.body().is_empty()) {
            self.0.lock().push(record.clone());
        }
    }

    /// Masks these, and those that the root's plan has read.
    pub(crate) fn mask(&self, planned: &[Arc<Record>], text: &mut String) {
        mask(self.0.lock().iter().chain(planned), text);
    }

    pub(crate) fn all(&self) -> Vec<Arc<Record>> {
        self.0.lock().clone()
    }
}

#[derive(Default, Deserialize)]
struct Secret {
    data: BTreeMap<String, ByteString>,
}

/// Masks each value as it is, by its lines, escaped, in base64 and as a list of bytes, and any quoted part of one.
pub(crate) fn mask<'a>(secrets: impl IntoIterator<Item = &'a Arc<Record>>, text: &mut String) {
    let mut found = Vec::new();
    for secret in secrets {
        let Secret { data } = serde_json::from_str(secret.json()).unwrap_or_default();
        data.values().filter(|value| value.0.len() >= SHORTEST).for_each(|value| find(value, text, &mut found));
    }
    found.sort_unstable_by_key(|range| range.start);
    let (mut masked, mut end) = (String::new(), None);
    for range in found {
        if end.is_none_or(|end| end < range.start) {
            masked.extend([&text[end.unwrap_or(0)..range.start], MASK]);
        }
        end = end.max(Some(range.end));
    }
    if let Some(end) = end {
        *text = masked + &text[end..];
    }
}

fn find(value: &ByteString, text: &str, found: &mut Vec<Range<usize>>) {
    let plain = String::from_utf8_lossy(&value.0);
    let wrapped = [
        format!("{plain:?}"),
        serde_json::json!(plain).to_string(),
        serde_json::json!(value).to_string(),
        format!("{:?}", value.0),
    ];
    let unwrapped = wrapped.iter().map(|form| &form[1..form.len() - 1]);
    let forms = unwrapped.chain([&*plain]).chain(plain.lines().map(str::trim));
    // A parser quotes the part that it cannot take.
    let quoted = ['"', '\'', '`'].into_iter().flat_map(|quote| text.split(quote).skip(1));
    let parts = quoted.filter(|part| part.len() >= SHORTEST && (plain.contains(part) || wrapped[0].contains(part)));
    for form in forms.filter(|form| form.len() >= SHORTEST).chain(parts) {
        found.extend(text.match_indices(form).map(|(at, form)| at..at + form.len()));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::object::Kind;

    fn masked(value: &str, text: &str) -> String {
        let secret = json!({"metadata": {"name": "s"}, "data": {"key": ByteString(value.into())}}).to_string();
        let secret = Record::parse(&Kind::of::<k8s_openapi::api::core::v1::Secret>(), &secret).unwrap();
        let mut text = text.to_owned();
        mask([&Arc::new(secret)], &mut text);
        text
    }

    #[test]
    fn a_value_is_masked_in_each_form_that_errors_give_it() {
        for (value, text) in [
            ("hunter2", "hunter2"),
            ("hunter2\n", "hunter2"),
            ("hunter2", "aHVudGVyMg=="),
            ("hunter2", "104, 117, 110, 116, 101, 114, 50"),
            ("hun\"tér\t2", r#"hun\"tér\t2"#),
            ("first line\nsecond line", "second line"),
            (r#"{"port": "hunter2"}"#, "hunter2"),
        ] {
            assert_eq!(masked(value, &format!("not \"{text}\" or `{text}`")), "not \"<secret>\" or `<secret>`");
        }
    }

    #[test]
    fn a_short_value_and_other_text_stay() {
        assert_eq!(masked("5432", "port 5432"), "port 5432");
        assert_eq!(masked("hunter2", "a \"hunt\" for hunter"), "a \"hunt\" for hunter");
    }
}
