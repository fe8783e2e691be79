//! Reads a field manager's `fieldsV1` beside the object that it applied.
//!
//! Whoever changes or removes a field takes it out of every other manager's set. Defaults, conversions and admission
//! come later in a request, and do not. So the set tells another writer's edit from the server's own doing.

use serde_json::{Map, Value};

use super::difference::{Difference, FieldPath, Segment, contains};

/// The fields of `wanted` that have left `set` and now have another value.
pub(crate) fn edited(set: &Value, live: &Value, wanted: &Map<String, Value>) -> Vec<Difference> {
    let mut found = Vec::new();
    // A status is applied to its own subresource, if there is one, and is then in no set of the object's.
    for (field, wanted) in wanted.iter().filter(|(field, _)| *field != "status") {
        walk(&mut FieldPath::through(&[field]), member(set, field), &live[field], wanted, &mut found);
    }
    found
}

fn walk(path: &mut FieldPath, set: &Value, live: &Value, wanted: &Value, found: &mut Vec<Difference>) {
    if live == wanted || (is_empty(live) && is_empty(wanted)) {
        return;
    }
    let mut descend = |segment, set, live, wanted, found: &mut _| {
        path.0.push(segment);
        walk(path, set, live, wanted, found);
        path.0.pop();
    };
    let differs = match wanted {
        Value::Object(fields) if has_members(set) || (set.is_null() && !contains(live, wanted)) => {
            for (field, wanted) in fields {
                descend(Segment::Field(field.clone()), member(set, field), &live[field], wanted, found);
            }
            false
        }
        Value::Array(entries) if has_members(set) => {
            let (keys, mut unnamed) = (Keys::of(set), Vec::new());
            for wanted in entries {
                let (set, live) = keys.locate(wanted, live);
                match wanted["name"].as_str() {
                    Some(name) => descend(Segment::Entry(name.into()), set, live, wanted, found),
                    None => walk(&mut FieldPath::default(), set, live, wanted, &mut unnamed),
                }
            }
            !unnamed.is_empty()
        }
        // An atomic value looks the same in the set as a map that has lost all its members.
        Value::Object(_) => set.is_null() || !contains(live, wanted),
        _ => set.is_null(),
    };
    if differs {
        found.push(Difference::new(path.clone(), live, wanted));
    }
}

/// What applying `wanted` is expected to make of `live`, judged without the kind's schema.
pub(crate) fn merged(set: &Value, live: &Value, wanted: &Value) -> Value {
    match (live, wanted) {
        (Value::Object(live), Value::Object(wanted)) => {
            let left = live
                .iter()
                .filter(|(field, _)| !wanted.contains_key(*field))
                .filter_map(|(field, live)| Some((field.clone(), without(member(set, field), live)?)));
            let applied = wanted.iter().map(|(field, wanted)| {
                (field.clone(), merged(member(set, field), live.get(field).unwrap_or(&Value::Null), wanted))
            });
            left.chain(applied).collect()
        }
        (Value::Array(entries), Value::Array(wanted)) if has_members(set) => {
            let keys = Keys::of(set);
            let applied = wanted.iter().map(|wanted| {
                let (set, live) = keys.locate(wanted, live);
                merged(set, live, wanted)
            });
            let others = entries.iter().filter(|entry| keys.locate(entry, live).0.is_null() && !wanted.contains(entry));
            applied.chain(others.cloned()).collect()
        }
        (Value::Array(live), Value::Array(wanted)) if live.len() == wanted.len() => {
            // The server will add its defaults again.
            live.iter()
                .zip(wanted)
                .map(|(live, wanted)| if contains(live, wanted) { live } else { wanted })
                .cloned()
                .collect()
        }
        _ => wanted.clone(),
    }
}

/// Takes the members of `taken` out of `set`, and tells whether it had any.
pub(crate) fn subtract(set: &mut Value, taken: &Value) -> bool {
    let (Some(members), mut has_shrunk) = (set.as_object_mut(), false) else { return false };
    members.retain(|name, member| {
        let Some(taken) = taken.get(name) else { return true };
        // An empty node is a member itself. Another is one only if it has the member ".".
        let is_taken = match is_empty(member) {
            true => is_empty(taken) || taken.get(".").is_some(),
            false => {
                has_shrunk |= subtract(member, taken);
                is_empty(member)
            }
        };
        has_shrunk |= is_taken;
        !is_taken
    });
    has_shrunk
}

/// What is left of `live` once the fields in `set` are no longer applied.
fn without(set: &Value, live: &Value) -> Option<Value> {
    if set.is_null() {
        return Some(live.clone());
    }
    let nothing = if live.is_array() { Value::Array(Vec::new()) } else { Value::Object(Map::new()) };
    has_members(set).then(|| merged(set, live, &nothing)).filter(|left| !is_empty(left))
}

fn member<'a>(set: &'a Value, field: &str) -> &'a Value {
    &set[format!("f:{field}")]
}

fn has_members(set: &Value) -> bool {
    set.as_object().is_some_and(|members| members.keys().any(|key| key != "."))
}

/// The server drops what is empty.
fn is_empty(value: &Value) -> bool {
    value.is_null() || value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(Map::is_empty)
}

/// The entries of a list in a set: each one's key fields (`k:`) or value (`v:`), and its own set.
struct Keys<'a>(Vec<(Value, &'a Value)>);

impl<'a> Keys<'a> {
    fn of(set: &'a Value) -> Self {
        let parse = |key: &str| serde_json::from_str(key.strip_prefix("k:").or(key.strip_prefix("v:"))?).ok();
        Self(set.as_object().into_iter().flatten().filter_map(|(key, set)| Some((parse(key)?, set))).collect())
    }

    /// An entry's set and its counterpart in `list`, where either may be null.
    fn locate<'l>(&self, entry: &Value, list: &'l Value) -> (&'a Value, &'l Value) {
        // A key may have a field that the entry leaves to its default, as a port does its protocol.
        let fits = |key: &Value| {
            key.as_object().is_some_and(|key| key.iter().all(|(it, value)| entry[it].is_null() || entry[it] == *value))
        };
        let exact = self.0.iter().find(|(key, _)| contains(entry, key));
        let found = exact.or_else(|| self.0.iter().find(|(key, _)| fits(key)));
        let is_counterpart = |live: &&Value| found.map_or(*live == entry, |(key, _)| contains(live, key));
        let counterpart = list.as_array().into_iter().flatten().find(is_counterpart);
        (found.map_or(&Value::Null, |(_, set)| set), counterpart.unwrap_or(&Value::Null))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn wanted() -> Value {
        json!({"spec": {"selector": {"a": "1"}, "pods": [{"name": "a", "cpu": "0.5", "ports": [{"port": 80}]}]}})
    }

    fn live() -> Value {
        let ours = json!({"name": "a", "cpu": "500m", "ports": [{"port": 80, "protocol": "TCP"}]});
        json!({"spec": {"selector": {"a": "1"}, "replicas": 1, "pods": [ours, {"name": "theirs"}]}})
    }

    fn set() -> Value {
        let ports = json!({r#"k:{"port":80,"protocol":"TCP"}"#: {".": {}, "f:port": {}}});
        let pod = json!({".": {}, "f:name": {}, "f:cpu": {}, "f:ports": ports});
        json!({"f:spec": {"f:selector": {}, "f:pods": {r#"k:{"name":"a"}"#: pod}}})
    }

    fn paths(set: &Value, live: &Value) -> Vec<String> {
        edited(set, live, wanted().as_object().unwrap()).iter().map(|it| it.path.to_string()).collect()
    }

    #[test]
    fn defaults_conversions_and_the_entries_of_others_are_no_edit() {
        assert_eq!(paths(&set(), &live()), [""; 0]);
    }

    #[test]
    fn a_changed_field_and_an_addition_to_an_atomic_map_are_edits() {
        let (mut set, mut live) = (set(), live());
        set["f:spec"].as_object_mut().unwrap().remove("f:selector");
        set["f:spec"]["f:pods"][r#"k:{"name":"a"}"#].as_object_mut().unwrap().remove("f:cpu");
        (live["spec"]["selector"]["b"], live["spec"]["pods"][0]["cpu"]) = (json!("2"), json!("1"));
        assert_eq!(paths(&set, &live), ["spec.pods[a].cpu", "spec.selector"]);
    }

    #[test]
    fn a_merge_drops_what_is_no_longer_applied_and_keeps_the_rest() {
        let after = merged(&set(), &live(), &json!({"spec": {"pods": [{"name": "a", "cpu": "1"}]}}));
        assert_eq!(after, json!({"spec": {"replicas": 1, "pods": [{"name": "a", "cpu": "1"}, {"name": "theirs"}]}}));
    }
}
