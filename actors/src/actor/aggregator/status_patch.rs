//! The merge patch for a root's status.
//!
//! A status can hold lists with thousands of entries, and decoding those into values would cost more than all else
//! that an edit takes. So it is compared field by field as text, and a list is decoded only if it may hold something
//! that the status type does not model.

use std::{
    borrow::Cow,
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
};

use serde_json::{Value, value::RawValue};

use super::status_text::{Encoded, object_text};
use crate::{
    cache::Record,
    client::patch::{MergePatch, replay},
};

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
        let Some(wanted) = wanted.fields() else {
            let (patch, _) = difference(live, stored.map(Encoded::text).as_deref(), &wanted.text())?;
            let patch = patch.filter(|patch| !patch.is_null());
            return Ok(patch.map(|patch| Self::new(root, &[&patch.to_string()], PlainLists::default())));
        };
        let live = LazyCell::new(|| serde_json::from_str::<BTreeMap<String, &RawValue>>(live).unwrap_or_default());
        let stored = stored.map(|stored| stored.fields().unwrap_or_default());

        let (mut patch, mut plain) = (Vec::new(), plain.0.clone());
        for &name in wanted.keys().chain(stored.iter().flat_map(BTreeMap::keys)).collect::<BTreeSet<_>>() {
            let (before, after) = (stored.as_ref().map(|stored| text(stored, name)), text(&wanted, name));
            if before == Some(after) {
                continue;
            }
            let field: String = serde_json::from_str(name)?;
            let (is_list, live) = (after.starts_with('['), || live.get(&field).map_or("null", |value| value.get()));
            let (change, stays_plain) = if is_list && (plain.contains(&field) || live() == "null") {
                (Some(Cow::Borrowed(after)), true)
            } else if before.is_some_and(is_scalar) && is_scalar(after) {
                // Such as the observed generation, for which a large status would be split at each edit.
                (Some(Cow::Borrowed(after)), false)
            } else {
                let (change, was_plain) = difference(live(), before, after)?;
                (change.map(|change| change.to_string().into()), was_plain && is_list)
            };
            patch.extend(change.map(|change| (name, change)));
            if stays_plain {
                plain.insert(field);
            } else {
                plain.remove(&field);
            }
        }
        let status = object_text(patch.iter().map(|(name, change)| (*name, &**change)));
        Ok((!patch.is_empty()).then(|| Self::new(root, &status, PlainLists(plain))))
    }

    fn new(root: &Record, status: &[&str], plain: PlainLists) -> Self {
        // With the resource version, the status lands only on the very state of the root that it describes.
        let head = format!(r#"{{"metadata":{{"resourceVersion":"{}"}},"status":"#, root.version);
        Self { body: [&[head.as_str()], status, &["}"]].concat().concat().into(), plain }
    }
}

fn is_scalar(text: &str) -> bool {
    !text.starts_with(['{', '[', 'n'])
}

fn text<'a>(fields: &BTreeMap<&str, &'a str>, name: &str) -> &'a str {
    fields.get(name).unwrap_or(&"null")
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
    use serde_json::json;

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
    fn a_unit_status_writes_nothing() {
        assert!(patch(json!({"foreign": 1}), None, Value::Null, &PlainLists::default()).is_none());
    }
}
