//! What client-side `kubectl apply` makes of a custom resource.

use serde_json::{Value, json};

use crate::cli::plan::merge::merge;

pub(super) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// What the last `kubectl apply` was given, or `null`.
pub(super) fn last_applied(live: &Value) -> Value {
    let text = live["metadata"]["annotations"][LAST_APPLIED].as_str();
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

/// The merge patch that applies `given` after `last`, but for the annotation that records it.
///
/// A field that the file lacks is removed only if the last apply set it. So an annotation from `kubectl annotate`
/// stays, and so does all that `kubectl create` wrote.
pub(super) fn patch(mut last: Value, given: &Value) -> Value {
    // An apply removes no status, and of the metadata only labels and annotations.
    last.as_object_mut().map(|fields| fields.remove("status"));
    if let Some(metadata) = last.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|key, _| key == "labels" || key == "annotations");
    }
    let mut patch = given.clone();
    if patch["metadata"].get("annotations").is_none_or(Value::is_null) {
        patch["metadata"]["annotations"] = json!({});
    }
    add_removals(&mut patch, &last);
    patch
}

fn add_removals(patch: &mut Value, last: &Value) {
    let (Some(patch), Some(last)) = (patch.as_object_mut(), last.as_object()) else { return };
    for (key, last) in last {
        add_removals(patch.entry(key).or_insert(Value::Null), last);
    }
}

/// `live` with that patch.
pub(super) fn patched(live: Option<&Value>, last: Value, given: &Value) -> Value {
    let mut object = live.cloned().unwrap_or_default();
    merge(&mut object, patch(last, given));
    object
}

/// The object as it is stored after `kubectl apply` of `given`.
pub(super) fn applied(live: Option<&Value>, given: &Value) -> Value {
    let mut object = patched(live, live.map(last_applied).unwrap_or_default(), given);
    merge(&mut object, json!({"metadata": {"annotations": {LAST_APPLIED: given.to_string()}}}));
    object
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
        let stored = applied(Some(&live), &second);
        assert_eq!(stored["spec"], json!({"edited": 1, "list": [{}]}));
        assert_eq!(stored["metadata"]["annotations"], json!({"edited": "1", LAST_APPLIED: second.to_string()}));
    }
}
