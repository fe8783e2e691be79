//! What a server-side apply makes of a custom resource, told from the managers of its fields.

use serde_json::Value;

use crate::cli::plan::merge::merge;

pub(super) const FLUX: &str = "kustomize-controller";
pub(super) const ARGO_CD: &str = "argocd-controller";
pub(super) const KUBECTL: &str = "kubectl";

/// An entry of `metadata.managedFields`.
pub(super) struct Entry<'a> {
    pub(super) manager: &'a str,
    pub(super) is_apply: bool,
    /// In RFC 3339 and UTC, so it sorts.
    pub(super) time: &'a str,
    pub(super) fields: &'a Value,
}

pub(super) fn entries(live: &Value) -> impl Iterator<Item = Entry<'_>> {
    let all = live["metadata"]["managedFields"].as_array().into_iter().flatten();
    all.filter(|entry| entry["subresource"].is_null()).map(|entry| Entry {
        manager: entry["manager"].as_str().unwrap_or_default(),
        is_apply: entry["operation"] == "Apply",
        time: entry["time"].as_str().unwrap_or_default(),
        fields: &entry["fieldsV1"],
    })
}

/// Whether the tool behind `manager` makes an entry's fields its own when it applies, and so removes those that the
/// file lacks. That is how Flux undoes a `kubectl annotate`.
fn takes_over(manager: &str, entry: &Entry<'_>, live: &Value, given: &Value) -> bool {
    match manager {
        FLUX => {
            let policy = |object: &Value, map: &str| object["metadata"][map]["kustomize.toolkit.fluxcd.io/ssa"].clone();
            let mut policies =
                [live, given].into_iter().flat_map(|it| [policy(it, "labels"), policy(it, "annotations")]);
            !policies.any(|policy| policy.as_str().is_some_and(|policy| policy.eq_ignore_ascii_case("merge")))
                && (entry.manager.starts_with(KUBECTL) || [FLUX, "before-first-apply"].contains(&entry.manager))
        }
        KUBECTL | ARGO_CD => entry.manager == "kubectl-client-side-apply",
        _ => false,
    }
}

/// Whether the server's dry run is the whole of what `manager`'s tool does.
pub(super) fn is_plain(manager: &str, live: &Value, given: &Value) -> bool {
    !entries(live)
        .any(|entry| takes_over(manager, &entry, live, given) && !(entry.is_apply && entry.manager == manager))
}

/// The object as it is stored after `manager` has applied `given`, with force.
pub(super) fn applied(manager: &str, live: Option<&Value>, given: &Value) -> Value {
    let mut object = live.cloned().unwrap_or_default();
    if let Some(live) = live {
        let is_ours =
            |entry: &Entry<'_>| (entry.is_apply && entry.manager == manager) || takes_over(manager, entry, live, given);
        let (ours, theirs): (Vec<_>, Vec<_>) = entries(live).partition(is_ours);
        let [ours, theirs] = [ours, theirs].map(|entries| entries.iter().map(|entry| entry.fields).collect::<Vec<_>>());
        drop_owned(&mut object, &ours, &theirs);
    }
    merge(&mut object, given.clone());
    object
}

/// Removes the fields that are in a set of ours and in none of theirs.
fn drop_owned(object: &mut Value, ours: &[&Value], theirs: &[&Value]) {
    let Some(fields) = object.as_object_mut() else { return };
    fields.retain(|key, value| {
        let key = format!("f:{key}");
        let [ours, theirs] = [ours, theirs].map(|sets| sets.iter().filter_map(|set| set.get(&key)).collect::<Vec<_>>());
        let names_fields =
            |set: &&Value| set.as_object().is_some_and(|set| set.keys().any(|key| key.starts_with("f:")));
        if ours.iter().any(names_fields) {
            drop_owned(value, &ours, &theirs);
            return !theirs.is_empty() || value.as_object().is_none_or(|fields| !fields.is_empty());
        }
        ours.is_empty() || !theirs.is_empty()
    });
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn live(applier: &str) -> Value {
        let entry = |manager, operation, spec| json!({"manager": manager, "operation": operation, "fieldsV1": {"f:spec": spec}});
        let managed = [
            entry(applier, "Apply", json!({"f:own": {}, "f:shared": {}, "f:atomic": {}})),
            entry("other", "Apply", json!({"f:shared": {}})),
            entry("kubectl-edit", "Update", json!({"f:edited": {}})),
        ];
        let spec = json!({"own": 1, "shared": 1, "edited": 1, "default": 1, "atomic": {"a": 1}});
        json!({"metadata": {"managedFields": managed}, "spec": spec})
    }

    #[test]
    fn a_missing_field_goes_if_no_other_manager_has_it() {
        let stored = applied(KUBECTL, Some(&live(KUBECTL)), &json!({"spec": {"atomic": {"b": 1}}}));
        assert_eq!(stored["spec"], json!({"shared": 1, "edited": 1, "default": 1, "atomic": {"b": 1}}));
    }

    #[test]
    fn flux_undoes_kubectl_unless_it_is_told_to_merge() {
        let merging = json!({"metadata": {"annotations": {"kustomize.toolkit.fluxcd.io/ssa": "Merge"}}});
        assert_eq!(applied(FLUX, Some(&live(FLUX)), &json!({}))["spec"], json!({"shared": 1, "default": 1}));
        assert_eq!(applied(FLUX, Some(&live(FLUX)), &merging)["spec"]["edited"], 1);
    }
}
