//! What a CRD's structural schema does to an object: pruning and defaults.

use serde_json::{Map, Value};

/// Drops the members that `schema` does not know, and fills in its defaults.
pub(super) fn conform(members: &mut Map<String, Value>, schema: &Value) {
    conform_members(members, schema, preserves(schema));
}

fn preserves(schema: &Value) -> bool {
    schema["x-kubernetes-preserve-unknown-fields"] == true
}

fn conform_members(members: &mut Map<String, Value>, schema: &Value, keep_unknown: bool) {
    let embedded = schema["x-kubernetes-embedded-resource"] == true;
    let is_envelope = |name: &str| embedded && matches!(name, "apiVersion" | "kind" | "metadata");
    let additional = schema.get("additionalProperties").filter(|additional| **additional != false);
    let schema_of = |name: &str| schema["properties"].get(name).or(additional);

    members.retain(|name, value| match schema_of(name) {
        Some(member) => !value.is_null() || member["nullable"] == true,
        None => keep_unknown || is_envelope(name),
    });
    for (name, member) in schema["properties"].as_object().into_iter().flatten() {
        if let Some(default) = member.get("default") {
            members.entry(name).or_insert_with(|| default.clone());
        }
    }
    for (name, value) in members.iter_mut().filter(|(name, _)| !is_envelope(name)) {
        if let Some(member) = schema_of(name) {
            conform_value(value, member, preserves(member));
        }
    }
}

fn conform_value(value: &mut Value, schema: &Value, keep_unknown: bool) {
    match value {
        Value::Object(members) => conform_members(members, schema, keep_unknown),
        Value::Array(items) => {
            let schema = &schema["items"];
            for item in items {
                conform_value(item, schema, keep_unknown || preserves(schema));
            }
        }
        _ => {}
    }
}
