//! What `kubectl apply` makes of a custom resource.

use serde_json::{Map, Value, json};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The object as it is stored after applying `given`.
///
/// A field that the file lacks is removed only if the last apply set it. So an annotation from `kubectl annotate`
/// stays, and so does all that `kubectl create` wrote.
pub(super) fn applied(live: Option<Value>, given: &Value) -> Value {
    let mut object = live.unwrap_or_default();
    let last =
        object["metadata"]["annotations"][LAST_APPLIED].as_str().and_then(|text| serde_json::from_str(text).ok());
    let mut given = given.clone();
    if let Some(annotations) = given["metadata"]["annotations"].as_object_mut() {
        annotations.remove(LAST_APPLIED);
    }
    // The server ignores it on a cluster-scoped object, and kustomize adds it.
    given["metadata"].as_object_mut().map(|metadata| metadata.remove("namespace"));
    given["metadata"]["annotations"][LAST_APPLIED] = given.to_string().into();
    drop_removed(&mut object, &last.unwrap_or_default(), &given);
    merge(&mut object, given);
    object
}

fn drop_removed(live: &mut Value, last: &Value, given: &Value) {
    let (Some(live), Some(last)) = (live.as_object_mut(), last.as_object()) else { return };
    for (key, last) in last {
        match (given.get(key), live.get_mut(key)) {
            (Some(given), Some(live)) => drop_removed(live, last, given),
            (None, _) => drop(live.remove(key)),
            (Some(_), None) => {}
        }
    }
}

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

/// The parts of a resource that its author sets.
pub(super) fn intent(mut object: Value) -> Value {
    let metadata = &mut object["metadata"];
    metadata["annotations"].as_object_mut().map(|annotations| annotations.remove(LAST_APPLIED));
    let mut map = |key: &str| Some(metadata[key].take()).filter(Value::is_object).unwrap_or_else(|| json!({}));
    let (labels, annotations) = (map("labels"), map("annotations"));
    let metadata = json!({"name": metadata["name"], "labels": labels, "annotations": annotations});
    json!({"kind": object["kind"], "metadata": metadata, "spec": object["spec"]})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_field_goes_only_if_the_last_apply_set_it() {
        let first = json!({"metadata": {"annotations": {"applied": "1"}}, "spec": {"applied": 1, "list": [1, 2]}});
        let mut live = applied(None, &first);
        merge(&mut live, json!({"metadata": {"annotations": {"edited": "1"}}, "spec": {"edited": 1, "cleared": 1}}));
        let second = json!({"metadata": {}, "spec": {"cleared": null, "list": [{"a": null}]}});
        let stored = intent(applied(Some(live), &second));
        assert_eq!(stored["spec"], json!({"edited": 1, "list": [{}]}));
        assert_eq!(stored["metadata"]["annotations"], json!({"edited": "1"}));
    }
}
