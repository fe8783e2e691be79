//! Finds out from an object's managed fields who else writes to it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::difference::FieldPath;

/// Names the other writer of `field` in `object`, for a message. `ours` is our own field manager.
pub(crate) fn manager(object: &str, field: &FieldPath, ours: &str) -> String {
    field_manager(object, field, ours).map_or("another writer".into(), |name| format!("the field manager {name:?}"))
}

/// The managers that wrote the object's reference to the owner with this uid.
pub(crate) fn owner_setters(object: &str, uid: &str) -> impl Iterator<Item = String> {
    let reference = format!(r#"k:{{"uid":"{uid}"}}"#);
    managed_fields(object).into_iter().flatten().filter_map(move |entry| {
        entry.fields_v1?.0["f:metadata"]["f:ownerReferences"].get(&reference).and(entry.manager)
    })
}

/// The managers that have written to the object's status.
pub(crate) fn status_writers(object: &str) -> impl Iterator<Item = String> {
    let entries = managed_fields(object).into_iter().flatten();
    entries.filter(|entry| entry.subresource.as_deref() == Some("status")).filter_map(|entry| entry.manager)
}

/// Who wrote last to the object's status, or else to the rest of it. Those who wrote in the same second are all named.
pub(crate) fn last_writer(object: &str, of_status: bool) -> Option<String> {
    #[derive(Deserialize)]
    struct Object {
        metadata: Managed,
    }
    #[derive(Deserialize)]
    struct Managed {
        #[serde(rename = "managedFields")]
        writes: Vec<Stamp>,
    }
    #[derive(Deserialize)]
    struct Stamp {
        manager: Option<String>,
        time: Option<String>,
        subresource: Option<String>,
    }
    let mut writes = serde_json::from_str::<Object>(object).ok()?.metadata.writes;
    writes.retain(|write| (write.subresource.as_deref() == Some("status")) == of_status);
    let last = writes.iter().map(|write| &write.time).max()?;
    let mut names: Vec<_> =
        writes.iter().filter(|it| it.time == *last).filter_map(|it| it.manager.as_deref()).collect();
    names.sort_unstable();
    names.dedup();
    Some(names.join(" or ")).filter(|names| !names.is_empty())
}

/// The `fieldsV1` that each manager holds by server-side apply, out of the text of an object's `managedFields`.
pub(crate) fn applied_fields(managed_fields: &str) -> Vec<(String, Box<str>)> {
    #[derive(Deserialize)]
    struct Entry<'a> {
        manager: Option<String>,
        operation: Option<String>,
        subresource: Option<String>,
        #[serde(borrow, rename = "fieldsV1")]
        fields: Option<&'a RawValue>,
    }
    let is_apply = |entry: &Entry<'_>| {
        entry.operation.as_deref() == Some("Apply") && entry.subresource.as_deref().is_none_or(str::is_empty)
    };
    let entries: Vec<Entry<'_>> = serde_json::from_str(managed_fields).unwrap_or_default();
    entries
        .into_iter()
        .filter(is_apply)
        .filter_map(|entry| Some((entry.manager?, entry.fields?.get().into())))
        .collect()
}

pub(crate) fn managed_fields(object: &str) -> Option<Vec<ManagedFieldsEntry>> {
    metadata(object)?.managed_fields
}

pub(crate) fn metadata(object: &str) -> Option<ObjectMeta> {
    #[derive(Deserialize)]
    struct Partial {
        metadata: ObjectMeta,
    }
    Some(serde_json::from_str::<Partial>(object).ok()?.metadata)
}

/// Who last wrote `field`. Nobody manages a field that has been removed, so failing that, who else last wrote any.
fn field_manager(object: &str, field: &FieldPath, ours: &str) -> Option<String> {
    let entries = managed_fields(object)?;
    let depth = |entry: &ManagedFieldsEntry| {
        let mut set = entry.fields_v1.as_ref().map(|fields| &fields.0);
        let mut descend = |name: &str| {
            set = set.and_then(|set| {
                let entries = set.as_object()?.iter().filter(|(key, _)| key.starts_with("k:")).map(|(_, entry)| entry);
                [set].into_iter().chain(entries).find_map(|set| set.get(format!("f:{name}")))
            });
            set.is_some()
        };
        field.fields().take_while(|name| descend(name)).count()
    };
    let whole = field.fields().count();
    let rank = |entry: &&ManagedFieldsEntry| (depth(entry), entry.manager.as_deref() != Some(ours), entry.time.clone());
    let suspects = entries.iter().filter(|entry| match entry.manager.as_deref() == Some(ours) {
        true => depth(entry) == whole,
        false => depth(entry) > 0 || entry.subresource.is_none(),
    });
    suspects.max_by_key(rank)?.manager.clone()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::client::difference::differences;

    #[test]
    fn the_last_writer_is_told_for_the_status_and_for_the_rest() {
        let entry = |manager, second: u8, subresource: Option<&str>| json!({"manager": manager, "time": format!("2026-01-01T00:00:0{second}Z"), "subresource": subresource});
        let entries = [entry("c", 2, None), entry("a", 1, None), entry("b", 2, None), entry("d", 3, Some("status"))];
        let object = json!({"metadata": {"managedFields": entries}}).to_string();
        assert_eq!([false, true].map(|of_status| last_writer(&object, of_status).unwrap()), ["b or c", "d"]);
        assert_eq!(last_writer(r#"{"metadata":{}}"#, false), None);
    }

    #[test]
    fn the_manager_of_the_field_is_named_and_not_the_latest_writer() {
        let entry = |manager, time: u8, fields| json!({"manager": manager, "time": format!("2026-01-01T00:00:0{time}Z"), "fieldsV1": fields});
        let containers = |field: &str| json!({"f:spec": {"f:containers": {r#"k:{"name":"a"}"#: {field: {}}}}});
        let entries = [
            entry("us", 1, containers("f:args")),
            entry("rival", 2, containers("f:image")),
            entry("labeller", 3, json!({"f:metadata": {"f:labels": {}}})),
        ];
        let object = json!({"metadata": {"managedFields": entries}}).to_string();
        let named = |field: &str| {
            let wanted = json!({"spec": {"containers": [{"name": "a", field: "x"}]}});
            field_manager(
                &object,
                &differences(&json!({"spec": {"containers": [{"name": "a"}]}}), &wanted)[0].path,
                "us",
            )
        };
        assert_eq!(["image", "removed"].map(named), ["rival", "rival"].map(|name| Some(name.to_owned())));
    }
}
