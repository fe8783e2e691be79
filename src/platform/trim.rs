//! Edits to an object on its way into a cache.

use serde_json::Value;

/// Drops all other fields of the object at `pointer`, if there is one.
pub(crate) fn keep(object: &mut Value, pointer: &str, fields: &[&str]) {
    if let Some(all) = object.pointer_mut(pointer).and_then(Value::as_object_mut) {
        all.retain(|field, _| fields.contains(&field.as_str()));
    }
}

/// Adds a label in the cache alone, since labels are what a cache can be searched and followed by.
///
/// Such a key starts with `~`, which no real one can. Use it only on kinds whose labels are never written.
pub(crate) fn index(object: &mut Value, key: &str, value: &str) {
    object["metadata"]["labels"][key] = value.into();
}

pub(crate) fn is_index(key: &str) -> bool {
    key.starts_with('~')
}

/// Replaces the text at `pointer`, if there is any, with what `cut` leaves of it.
pub(crate) fn shorten(object: &mut Value, pointer: &str, cut: fn(&str) -> String) {
    if let Some(Value::String(text)) = object.pointer_mut(pointer) {
        *text = cut(text);
    }
}

/// The entries of the list at `pointer`.
pub(crate) fn entries<'a>(object: &'a mut Value, pointer: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    object.pointer_mut(pointer).and_then(Value::as_array_mut).into_iter().flatten()
}
