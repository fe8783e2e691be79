//! The merge patch for a root's status.
//!
//! A status can hold lists with thousands of entries, and decoding those into values would cost more than all else
//! that an edit takes. So it is compared field by field as text, and a list is decoded only if it may hold something
//! that the status type does not model.

use std::{
    borrow::Cow,
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
    io,
    ops::Deref,
};

use serde::Serialize;
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};

use crate::{
    cache::Record,
    client::patch::{MergePatch, replay},
};

/// A typed status as JSON text.
pub(super) enum Encoded {
    Fields(BTreeMap<String, Box<RawValue>>),
    /// Anything but an object.
    Other(String),
}

/// A buffer that takes no more than this many bytes.
struct Limited(Vec<u8>, usize);

impl io::Write for Limited {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.len().min(self.1 - self.0.len());
        self.0.write(&bytes[..taken])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Encoded {
    /// `None` if it takes more than `limit` bytes. `size` is a guess, which saves growing a large buffer step by step.
    pub(super) fn new(status: &impl Serialize, size: usize, limit: usize) -> serde_json::Result<Option<Self>> {
        let mut text = Limited(Vec::with_capacity(size), limit);
        match serde_json::to_writer(&mut text, status) {
            Err(error) if error.is_io() => return Ok(None),
            written => written?,
        }
        let text = String::from_utf8(text.0).map_err(serde::ser::Error::custom)?;
        Ok(Some(serde_json::from_str(&text).map_or(Self::Other(text), Self::Fields)))
    }

    pub(super) fn len(&self) -> usize {
        match self {
            Self::Fields(fields) => object_len(fields),
            Self::Other(text) => text.len(),
        }
    }

    fn text(&self) -> serde_json::Result<Cow<'_, str>> {
        match self {
            Self::Fields(fields) => serde_json::to_string(fields).map(Cow::Owned),
            Self::Other(text) => Ok(text.into()),
        }
    }
}

/// The fields of a stored status that are known to hold only what the status type models.
#[derive(Default)]
pub(super) struct PlainLists(BTreeSet<String>);

pub(super) struct StatusPatch {
    pub(super) body: Vec<u8>,
    /// As they will be once the patch is stored.
    pub(super) plain: PlainLists,
}

impl StatusPatch {
    /// The patch from the root's status, whose typed view is `stored`, to `wanted`. Fields that the status type does
    /// not model are left alone.
    pub(super) fn between(
        root: &Record,
        stored: Option<&Encoded>,
        wanted: &Encoded,
        plain: &PlainLists,
    ) -> serde_json::Result<Option<Self>> {
        let live = root.status().unwrap_or("null");
        let Encoded::Fields(wanted) = wanted else {
            let (patch, _) = difference(live, stored.map(Encoded::text).transpose()?.as_deref(), &wanted.text()?)?;
            let patch = patch.filter(|patch| !patch.is_null());
            return patch.map(|patch| Self::new(root, patch, 0, PlainLists::default())).transpose();
        };
        let live = LazyCell::new(|| serde_json::from_str::<BTreeMap<String, &RawValue>>(live).unwrap_or_default());
        let no_fields = BTreeMap::new();
        let stored = stored.map(|stored| if let Encoded::Fields(fields) = stored { fields } else { &no_fields });

        let (mut patch, mut plain) = (BTreeMap::new(), plain.0.clone());
        for name in wanted.keys().chain(stored.into_iter().flat_map(BTreeMap::keys)).collect::<BTreeSet<_>>() {
            let before = stored.map(|stored| text(stored, name));
            if before == Some(text(wanted, name)) {
                continue;
            }
            let list = wanted.get(name).filter(|value| value.get().starts_with('['));
            let (change, stays_plain) = match list {
                Some(list) if plain.contains(name) || text(&live, name) == "null" => {
                    (Some(Cow::Borrowed(&**list)), true)
                }
                _ => {
                    let (change, was_plain) = difference(text(&live, name), before, text(wanted, name))?;
                    (change.as_ref().map(to_raw_value).transpose()?.map(Cow::Owned), was_plain && list.is_some())
                }
            };
            patch.extend(change.map(|change| (name, change)));
            if stays_plain {
                plain.insert(name.clone());
            } else {
                plain.remove(name);
            }
        }
        (!patch.is_empty()).then(|| Self::new(root, &patch, object_len(&patch), PlainLists(plain))).transpose()
    }

    fn new(root: &Record, status: impl Serialize, size: usize, plain: PlainLists) -> serde_json::Result<Self> {
        #[derive(Serialize)]
        struct Body<S> {
            metadata: Value,
            status: S,
        }
        // With the resource version, the status lands only on the very state of the root that it describes.
        let metadata = json!({"resourceVersion": root.version.to_string()});
        let mut body = Vec::with_capacity(size + 128);
        serde_json::to_writer(&mut body, &Body { metadata, status })?;
        Ok(Self { body, plain })
    }
}

fn text<'a>(fields: &'a BTreeMap<String, impl Deref<Target = RawValue>>, name: &str) -> &'a str {
    fields.get(name).map_or("null", |value| value.get())
}

/// The length of an object with these fields, if their names need no escapes.
fn object_len(fields: &BTreeMap<impl AsRef<str>, impl Deref<Target = RawValue>>) -> usize {
    1 + fields.iter().map(|(name, value)| name.as_ref().len() + value.get().len() + r#""":,"#.len()).sum::<usize>()
}

/// The merge patch for one value, and whether its typed view shows all of it. Without such a view it is replaced.
fn difference(live: &str, view: Option<&str>, wanted: &str) -> serde_json::Result<(Option<Value>, bool)> {
    let (live, wanted): (Value, Value) = (serde_json::from_str(live)?, serde_json::from_str(wanted)?);
    let (wanted, plain) = match view.map(serde_json::from_str::<Value>).transpose()? {
        Some(view) => (replay(&live, &view, wanted), view == live),
        None => (wanted, true),
    };
    Ok((MergePatch::between(&live, wanted).map(|patch| patch.body), plain))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;

    use super::*;
    use crate::object::Kind;

    fn patch(live: Value, stored: Option<Value>, wanted: Value, plain: &PlainLists) -> Option<(Value, PlainLists)> {
        let root = json!({"metadata": {"name": "n", "resourceVersion": "7"}, "status": live});
        let root = Record::parse(&Kind::of::<Node>(), &root.to_string()).unwrap();
        let encode = |status| Encoded::new(&status, 0, usize::MAX).unwrap().unwrap();
        let StatusPatch { body, plain } =
            StatusPatch::between(&root, stored.map(encode).as_ref(), &encode(wanted), plain).unwrap()?;
        let body: Value = serde_json::from_slice(&body).unwrap();
        assert_eq!(body["metadata"], json!({"resourceVersion": "7"}));
        Some((body["status"].clone(), plain))
    }

    #[test]
    fn only_changed_fields_are_sent_and_foreign_ones_stay() {
        let live = json!({"same": [1], "list": [1], "gone": 1, "map": {"a": 1, "x": 1}, "foreign": 1});
        let stored = json!({"same": [1], "list": [1], "gone": 1, "map": {"a": 1}});
        let wanted = json!({"same": [1], "list": [2], "map": {"a": 2}, "new": [3]});
        let (sent, plain) = patch(live, Some(stored), wanted, &PlainLists::default()).unwrap();
        assert_eq!(sent, json!({"list": [2], "gone": null, "map": {"a": 2}, "new": [3]}));
        assert_eq!(Vec::from_iter(plain.0), ["list", "new"]);
    }

    #[test]
    fn a_foreign_field_in_a_list_entry_survives_write_after_write() {
        let mut plain = PlainLists::default();
        for value in 1..4 {
            let ours = |value| json!({"list": [{"name": "a", "v": value}]});
            let whole = |value| json!({"list": [{"name": "a", "v": value, "foreign": true}]});
            let sent;
            (sent, plain) = patch(whole(value), Some(ours(value)), ours(value + 1), &plain).unwrap();
            assert_eq!(sent, whole(value + 1));
        }
    }

    #[test]
    fn a_status_that_does_not_decode_has_only_our_fields_replaced() {
        let (sent, _) =
            patch(json!({"list": "junk", "foreign": 1}), None, json!({"list": [1]}), &PlainLists::default()).unwrap();
        assert_eq!(sent, json!({"list": [1]}));
    }

    #[test]
    fn the_length_is_that_of_the_text() {
        for status in [json!({"a": [1, 2], "long": {"b": "c"}}), json!([1]), Value::Null] {
            assert_eq!(Encoded::new(&status, 0, usize::MAX).unwrap().unwrap().len(), status.to_string().len());
        }
    }

    #[test]
    fn a_unit_status_writes_nothing() {
        assert!(patch(json!({"foreign": 1}), None, Value::Null, &PlainLists::default()).is_none());
    }
}
