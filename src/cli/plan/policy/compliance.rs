//! What ACM's config-policy-controller makes of an object when it enforces a definition.

use serde_json::{Map, Value};

/// A `complianceType`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Compliance {
    /// `musthave`: the definition is merged into the object.
    Subset,
    /// `mustonlyhave`: the definition replaces it.
    Exact,
    /// `mustnothave`: it is deleted, whatever its fields are.
    Absent,
}

impl Compliance {
    pub(super) fn parse(value: &Value) -> Option<Self> {
        match value.as_str()?.to_ascii_lowercase().as_str() {
            "musthave" => Some(Self::Subset),
            "mustonlyhave" => Some(Self::Exact),
            "mustnothave" => Some(Self::Absent),
            _ => None,
        }
    }

    /// The object once it complies, without its status. `metadata` is the type for its labels and annotations.
    pub(super) fn enforce(self, metadata: Self, wanted: &Value, live: Option<&Value>) -> Option<Value> {
        if self == Self::Absent {
            return None;
        }
        let wanted = without_status(wanted);
        let Some(live) = live.map(without_status) else { return Some(wanted) };
        let mut result = self.combine(&wanted, &live);
        result["metadata"] = live["metadata"].clone();
        for key in ["labels", "annotations"] {
            if wanted["metadata"][key].is_object() {
                result["metadata"][key] = metadata.combine(&wanted["metadata"][key], &live["metadata"][key]);
            }
        }
        // The controller ignores the order of lists, so it does not write only to reorder one.
        Some(if is_same(&result, &live) { live } else { result })
    }

    fn combine(self, wanted: &Value, live: &Value) -> Value {
        if self == Self::Subset { merge(wanted, live) } else { wanted.clone() }
    }
}

fn without_status(object: &Value) -> Value {
    let mut object = object.clone();
    object.as_object_mut().map(|fields| fields.remove("status"));
    object
}

fn merge(wanted: &Value, live: &Value) -> Value {
    match (wanted, live) {
        (Value::Object(wanted), Value::Object(live)) => {
            let merged = wanted.iter().map(|(key, it)| (key.clone(), merge(it, live.get(key).unwrap_or(&Value::Null))));
            live.clone().into_iter().chain(merged).collect::<Map<_, _>>().into()
        }
        (Value::Array(wanted), Value::Array(live)) => merge_lists(wanted, live).into(),
        (Value::Null, Value::Object(_)) => live.clone(),
        _ => wanted.clone(),
    }
}

/// A wanted entry stands for a live one that has the same `name`, or already has all its values. The other live
/// entries stay, after the wanted ones.
fn merge_lists(wanted: &[Value], live: &[Value]) -> Vec<Value> {
    let (mut result, mut unmatched) = (wanted.to_vec(), Vec::from_iter(0..wanted.len()));
    for entry in live {
        let (is_named, plain) = (entry["name"].as_str().is_some_and(|name| !name.is_empty()), without_zeros(entry));
        let stands_for_it = |&index: &usize| {
            (is_named && wanted[index]["name"] == entry["name"])
                || is_same(&without_zeros(&merge(&wanted[index], entry)), &plain)
        };
        match unmatched.iter().position(stands_for_it).map(|position| unmatched.remove(position)) {
            Some(index) => result[index] = merge(&wanted[index], entry),
            None => result.push(entry.clone()),
        }
    }
    result
}

/// In a list's entry, the controller takes a missing field to equal `false`, `0` or `[]`.
fn without_zeros(value: &Value) -> Value {
    let is_zero = |it: &Value| it.is_null() || *it == false || *it == 0 || it.as_array().is_some_and(Vec::is_empty);
    match value {
        Value::Object(fields) => {
            fields.iter().filter(|(_, it)| !is_zero(it)).map(|(key, it)| (key.clone(), without_zeros(it))).collect()
        }
        Value::Array(items) => items.iter().map(without_zeros).collect(),
        _ => value.clone(),
    }
}

/// Whether they are equal apart from the order of lists.
fn is_same(one: &Value, other: &Value) -> bool {
    fn sorted(value: &Value) -> Value {
        match value {
            Value::Object(fields) => fields.iter().map(|(key, it)| (key.clone(), sorted(it))).collect(),
            Value::Array(items) => {
                let mut items: Vec<_> = items.iter().map(sorted).collect();
                items.sort_by_cached_key(Value::to_string);
                items.into()
            }
            _ => value.clone(),
        }
    }
    one == other || sorted(one) == sorted(other)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Compliance::*, *};

    fn spec(compliance: Compliance, wanted: Value, live: Value) -> Value {
        let object = |spec| json!({"metadata": {"name": "a"}, "spec": spec});
        compliance.enforce(compliance, &object(wanted), Some(&object(live))).unwrap()["spec"].take()
    }

    #[test]
    fn musthave_keeps_other_fields_and_entries() {
        for (wanted, live, result) in [
            (json!({"a": 1}), json!({"a": 0, "b": 2}), json!({"a": 1, "b": 2})),
            (json!(["new", "b"]), json!(["a", "b"]), json!(["new", "b", "a"])),
            (json!(["a", "a"]), json!(["a"]), json!(["a", "a"])),
            (json!([{"name": "u", "a": 1}]), json!([{"name": "u", "b": 2}]), json!([{"name": "u", "a": 1, "b": 2}])),
            (json!([{"id": "u"}]), json!([{"id": "u", "b": 2}]), json!([{"id": "u", "b": 2}])),
            (json!([{"id": "u", "on": false}]), json!([{"id": "u"}]), json!([{"id": "u", "on": false}])),
            (json!([{"id": "u", "a": 1}]), json!([{"id": "u"}]), json!([{"id": "u", "a": 1}, {"id": "u"}])),
        ] {
            assert_eq!(spec(Subset, wanted.clone(), live), result, "{wanted}");
        }
    }

    #[test]
    fn a_list_is_not_written_only_to_reorder_it() {
        for compliance in [Subset, Exact] {
            assert_eq!(spec(compliance, json!(["b", "a"]), json!(["a", "b"])), json!(["a", "b"]));
        }
    }

    #[test]
    fn mustonlyhave_removes_other_fields_and_only_the_metadata_that_it_has() {
        let metadata = json!({"name": "a", "labels": {"old": ""}, "annotations": {"old": ""}});
        let live = json!({"metadata": metadata, "spec": {"a": 1, "b": 2}, "data": {}, "status": {}});
        let wanted = json!({"metadata": {"name": "a", "labels": {"new": ""}}, "spec": {"a": 1}});
        for (for_metadata, labels) in [(Exact, json!({"new": ""})), (Subset, json!({"new": "", "old": ""}))] {
            let metadata = json!({"name": "a", "labels": labels, "annotations": {"old": ""}});
            let result = json!({"metadata": metadata, "spec": {"a": 1}});
            assert_eq!(Exact.enforce(for_metadata, &wanted, Some(&live)), Some(result));
        }
        assert_eq!(Absent.enforce(Absent, &wanted, Some(&live)), None);
    }
}
