//! JSON merge patches.

use serde_json::{Map, Value};

/// Applies a JSON merge patch. A `null` inside a list's entry goes too, as the server prunes it.
pub(super) fn merge(target: &mut Value, patch: Value) {
    let fresh = |patch| {
        let mut value = Value::Null;
        merge(&mut value, patch);
        value
    };
    *target = match patch {
        Value::Object(patch) => {
            let mut fields = if let Value::Object(fields) = target.take() { fields } else { Map::new() };
            for (key, value) in patch {
                match value {
                    Value::Null => drop(fields.remove(&key)),
                    value => merge(fields.entry(key).or_insert(Value::Null), value),
                }
            }
            fields.into()
        }
        Value::Array(items) => items.into_iter().map(fresh).collect(),
        scalar => scalar,
    };
}
