//! Turns a change to a typed object into a JSON merge patch against the stored one.

use serde_json::{Map, Value};

/// The fields by which an entry of a list is recognised after it has changed or moved.
const IDENTITIES: [&str; 3] = ["uid", "name", "type"];

/// Replays on `live` the change from `before` to `after`.
///
/// `before` is `live` as a Rust type sees it. Whatever that type does not model is in neither `before` nor `after`,
/// and survives, inside list entries too.
pub(crate) fn replay(live: &Value, before: &Value, after: Value) -> Value {
    if *before == after {
        return live.clone();
    }
    match (live, after) {
        (Value::Object(live), Value::Object(after)) => {
            let mut merged = live.clone();
            for key in before.as_object().into_iter().flat_map(Map::keys).filter(|key| !after.contains_key(*key)) {
                merged.remove(key);
            }
            for (key, after) in after {
                let before = &before[&key];
                if *before == after {
                    continue;
                }
                match replay(live.get(&key).unwrap_or(&Value::Null), before, after) {
                    Value::Null => merged.remove(&key),
                    value => merged.insert(key, value),
                };
            }
            Value::Object(merged)
        }
        (Value::Array(live), Value::Array(after)) => match before.as_array() {
            Some(before) if before != live && before.len() == live.len() => replay_list(live, before, after),
            _ => Value::Array(after),
        },
        (_, after) => after,
    }
}

fn replay_list(live: &[Value], before: &[Value], after: Vec<Value>) -> Value {
    fn identity(entry: &Value) -> Option<&Value> {
        IDENTITIES.iter().find_map(|field| entry.get(field))
    }
    let same_length = before.len() == after.len();
    let mut claimed = vec![false; before.len()];
    let mut origins = vec![None; after.len()];
    // Each test is tried on every entry before the next, looser one, so that a guess never takes a sure match's origin.
    let tests: [&dyn Fn(usize, usize) -> bool; 3] = [
        &|old, new| before[old] == after[new],
        &|old, new| identity(&after[new]).is_some_and(|id| identity(&before[old]) == Some(id)),
        &|old, new| same_length && old == new && identity(&after[new]).is_none(),
    ];
    for test in tests {
        for (new, origin) in origins.iter_mut().enumerate().filter(|(_, origin)| origin.is_none()) {
            let mut nearest_first = (new..before.len()).chain(0..new.min(before.len()));
            *origin = nearest_first.find(|&old| !claimed[old] && test(old, new));
            if let Some(old) = *origin {
                claimed[old] = true;
            }
        }
    }
    let entries = after.into_iter().zip(origins);
    entries
        .map(|(entry, origin)| match origin {
            Some(old) => replay(&live[old], &before[old], entry),
            None => entry,
        })
        .collect()
}

/// `live` with the values of `wanted` wherever both have one, and `altered` differs from `live`. Nothing is added,
/// removed or moved.
pub(crate) fn restated(live: &Value, altered: &Value, wanted: &Value) -> Value {
    match (live, wanted) {
        _ if live == altered => live.clone(),
        (Value::Object(live), Value::Object(_)) => {
            live.iter().map(|(field, live)| (field.clone(), restated(live, &altered[field], &wanted[field]))).collect()
        }
        (Value::Array(live), Value::Array(wanted)) => {
            let is_aligned = live.iter().map(|it| &it["name"]).eq(wanted.iter().map(|it| &it["name"]));
            let counterpart = |at: usize| match is_aligned {
                true => wanted.get(at),
                false => only_namesake(live, &live[at]).and(only_namesake(wanted, &live[at])),
            };
            let restate = |at: usize| restated(&live[at], &altered[at], counterpart(at).unwrap_or(&Value::Null));
            (0..live.len()).map(restate).collect()
        }
        (_, Value::Null | Value::Object(_) | Value::Array(_)) => live.clone(),
        _ => wanted.clone(),
    }
}

fn only_namesake<'a>(list: &'a [Value], entry: &Value) -> Option<&'a Value> {
    let mut namesakes = list.iter().filter(|other| other["name"].is_string() && other["name"] == entry["name"]);
    namesakes.next().filter(|_| namesakes.next().is_none())
}

/// A JSON merge patch (RFC 7386). The `json-patch` crate applies these, but cannot work one out.
#[derive(Debug, PartialEq)]
pub(crate) struct MergePatch {
    pub(crate) body: Value,
    /// A merge patch replaces a list whole, so such a patch would undo a concurrent edit to that list.
    pub(crate) touches_list: bool,
}

impl MergePatch {
    /// The patch that turns `live` into `wanted`, if they differ.
    pub(crate) fn between(live: &Value, wanted: Value) -> Option<Self> {
        let mut touches_list = false;
        difference(live, wanted, &mut touches_list).map(|body| Self { body, touches_list })
    }
}

fn difference(live: &Value, wanted: Value, touches_list: &mut bool) -> Option<Value> {
    match (live, wanted) {
        (Value::Object(live), Value::Object(wanted)) => {
            let mut patch = Map::new();
            for (key, old) in live.iter().filter(|(key, old)| !old.is_null() && !wanted.contains_key(*key)) {
                *touches_list |= holds_list(old);
                patch.insert(key.clone(), Value::Null);
            }
            for (key, new) in wanted {
                if let Some(change) = difference(live.get(&key).unwrap_or(&Value::Null), new, touches_list) {
                    patch.insert(key, change);
                }
            }
            (!patch.is_empty()).then_some(Value::Object(patch))
        }
        (live, wanted) if *live == wanted => None,
        (live, wanted) => {
            *touches_list |= holds_list(live) || holds_list(&wanted);
            Some(wanted)
        }
    }
}

/// Whether two states of an object differ in a field that `patch` does not name.
pub(crate) fn differs_beyond(before: &Value, after: &Value, patch: &Value) -> bool {
    let Some(patch) = patch.as_object() else { return false };
    let mut fields = [before, after].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
    fields.any(|field| match patch.get(field) {
        Some(patch) => differs_beyond(&before[field], &after[field], patch),
        None => before[field] != after[field],
    })
}

fn holds_list(value: &Value) -> bool {
    value.is_array() || value.as_object().is_some_and(|fields| fields.values().any(holds_list))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn patch(live: Value, before: Value, after: Value) -> Option<MergePatch> {
        MergePatch::between(&live, replay(&live, &before, after))
    }

    #[test]
    fn only_the_changed_field_is_sent() {
        let sent = patch(
            json!({"spec": {"a": 1, "b": 2, "unmodelled": [3]}}),
            json!({"spec": {"a": 1, "b": 2, "defaulted": false}}),
            json!({"spec": {"a": 5, "defaulted": false}}),
        );
        assert_eq!(sent, Some(MergePatch { body: json!({"spec": {"a": 5, "b": null}}), touches_list: false }));
    }

    #[test]
    fn unmodelled_fields_follow_their_list_entry_when_it_moves() {
        let sent = patch(
            json!({"list": [{"name": "a", "v": 1, "x": "A"}, {"name": "b", "v": 1, "x": "B"}]}),
            json!({"list": [{"name": "a", "v": 1}, {"name": "b", "v": 1}]}),
            json!({"list": [{"name": "b", "v": 2}, {"name": "c"}]}),
        );
        let body = json!({"list": [{"name": "b", "v": 2, "x": "B"}, {"name": "c"}]});
        assert_eq!(sent, Some(MergePatch { body, touches_list: true }));
    }

    #[test]
    fn an_entry_without_a_name_is_known_by_its_place() {
        let sent = patch(json!([{"v": 1, "x": "A"}]), json!([{"v": 1}]), json!([{"v": 2}]));
        assert_eq!(sent.unwrap().body, json!([{"v": 2, "x": "A"}]));
    }

    #[test]
    fn clearing_a_list_counts_as_touching_it() {
        let live = json!({"spec": {"list": [1]}});
        assert!(patch(live.clone(), live, json!({})).unwrap().touches_list);
    }

    #[test]
    fn a_stored_null_and_an_absent_field_are_the_same() {
        assert_eq!(patch(json!({"a": null}), json!({"a": null}), json!({})), None);
        assert_eq!(patch(json!({}), json!({}), json!({"a": null})), None);
    }
}
