//! What a server-side apply makes of a custom resource, told from the managers of its fields.

use serde_json::Value;

use super::client_side::{self, LAST_APPLIED};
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

impl Entry<'_> {
    pub(super) fn annotates(&self, key: &str) -> bool {
        !self.fields["f:metadata"]["f:annotations"][format!("f:{key}")].is_null()
    }

    /// Whether it has more than metadata.
    pub(super) fn has_content(&self) -> bool {
        self.fields.as_object().is_some_and(|fields| fields.keys().any(|key| key != "f:metadata"))
    }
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
        _ if entry.is_apply => false,
        ARGO_CD => entry.manager == "kubectl-client-side-apply" || entry.annotates(LAST_APPLIED),
        _ if manager.contains("helm") => entry.manager == manager,
        // kubectl does this under any field manager's name.
        _ => entry.annotates(LAST_APPLIED),
    }
}

/// Whether the server's dry run is the whole of what `manager`'s tool does.
pub(super) fn is_plain(manager: &str, live: &Value, given: &Value) -> bool {
    entries(live).next().is_some()
        && !entries(live)
            .any(|entry| takes_over(manager, &entry, live, given) && !(entry.is_apply && entry.manager == manager))
}

/// The object as it is stored after `manager` has applied `given`, with force.
pub(super) fn applied(manager: &str, live: Option<&Value>, given: &Value) -> Value {
    let mut object = live.cloned().unwrap_or_default();
    // With no managers, as after some restores, the server counts every field among those of the client-side apply.
    if entries(&object).next().is_none() && (manager == FLUX || !client_side::last_applied(&object).is_null()) {
        return client_side::patched(live, object, given);
    }
    if let Some(live) = live {
        let is_ours =
            |entry: &Entry<'_>| (entry.is_apply && entry.manager == manager) || takes_over(manager, entry, live, given);
        let (ours, theirs): (Vec<_>, Vec<_>) = entries(live).partition(is_ours);
        let [ours, theirs] = [ours, theirs].map(|entries| entries.iter().map(|entry| entry.fields).collect::<Vec<_>>());
        drop_owned(&mut object, given, &ours, &theirs);
    }
    merge(&mut object, given.clone());
    object
}

/// What these sets have for one field.
fn within<'a>(sets: &[&'a Value], field: &str) -> Vec<&'a Value> {
    let key = format!("f:{field}");
    sets.iter().filter_map(|set| set.get(&key)).collect()
}

/// Whether a set names something inside its value: `f:` starts a field, and `k:` or `v:` an entry of a list.
fn names(set: &Value, starts: &[&str]) -> bool {
    set.as_object().is_some_and(|set| set.keys().any(|key| starts.iter().any(|start| key.starts_with(start))))
}

/// Removes the fields that are in a set of ours and in none of theirs, and those that `given` replaces whole.
fn drop_owned(object: &mut Value, given: &Value, ours: &[&Value], theirs: &[&Value]) {
    let Some(fields) = object.as_object_mut() else { return };
    fields.retain(|key, value| {
        let (given, ours, theirs) = (&given[key], within(ours, key), within(theirs, key));
        if ours.iter().chain(&theirs).any(|set| names(set, &["f:"])) {
            drop_owned(value, given, &ours, &theirs);
            return !theirs.is_empty() || value.as_object().is_none_or(|fields| !fields.is_empty());
        }
        // A shared list is taken to lose the others' entries too, which shows too large a change and never none.
        let has_entries = ours.iter().any(|set| names(set, &["k:", "v:"]));
        let is_atomic = theirs.iter().any(|set| set.get(".").is_none());
        !(has_entries || (is_atomic && !given.is_null()) || (!ours.is_empty() && theirs.is_empty()))
    });
}

/// The part of an object that the chosen managers own. With no managers at all, any of it may be theirs.
pub(super) fn owned(live: &Value, is_chosen: impl Fn(&Entry<'_>) -> bool) -> Value {
    fn keep(object: &mut Value, sets: &[&Value]) {
        let Some(fields) = object.as_object_mut() else { return };
        fields.retain(|key, value| {
            let sets = within(sets, key);
            if sets.iter().any(|set| names(set, &["f:", "."])) {
                keep(value, &sets);
            }
            !sets.is_empty()
        });
    }
    let mut object = live.clone();
    if entries(live).next().is_some() {
        keep(&mut object, &Vec::from_iter(entries(live).filter(is_chosen).map(|entry| entry.fields)));
    }
    object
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
