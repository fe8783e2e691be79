//! The checks that an object passes before it is stored.

use serde_json::Value;

use super::{
    immutable::{self, immutable},
    kinds::{self, Kind, RBAC_GROUP},
    object::Draft,
};
use crate::reply::Refusal;

const ANNOTATIONS_LIMIT: usize = 256 << 10;
const DATA_LIMIT: usize = 1 << 20;

/// A field, and what is wrong with it.
pub(super) type Check = Result<(), (&'static str, String)>;

pub(super) fn validate(kind: &Kind, new: &Draft, old: Option<&Draft>) -> Result<(), Refusal> {
    check_name(kind, new.name())
        .and_then(|()| check_metadata(new))
        .and_then(|()| check_data(kind, new))
        .and_then(|()| if kind.is_crd() { check_crd(new) } else { Ok(()) })
        .and_then(|()| old.map_or(Ok(()), |old| check_change(kind, new, old)))
        .map_err(|(field, problem)| kind.invalid(new.name(), field, &problem))
}

pub(super) fn require(holds: bool, field: &'static str, problem: impl FnOnce() -> String) -> Check {
    if holds { Ok(()) } else { Err((field, problem())) }
}

fn check_name(kind: &Kind, name: &str) -> Check {
    require(!name.is_empty(), "metadata.name", || "Required value: name or generateName is required".to_owned())?;
    let (valid, rule) = if kind.group() == RBAC_GROUP || kind.is("", "Event") {
        (!matches!(name, "." | "..") && !name.contains(['/', '%']), "a path segment")
    } else if kind.is("", "Namespace") || kind.is("", "Service") {
        (name.len() <= 63 && is_dns_label(name), "a lowercase RFC 1123 label of no more than 63 characters")
    } else {
        (is_subdomain(name), "a lowercase RFC 1123 subdomain of no more than 253 characters")
    };
    require(valid, "metadata.name", || format!("Invalid value: {name:?}: must be {rule}"))
}

fn check_metadata(draft: &Draft) -> Check {
    const RULE: &str = "must be no more than 63 alphanumeric characters, '-', '_' or '.', and start and end with an \
                        alphanumeric character";
    let meta = &draft.metadata;
    for (key, value) in meta.labels.iter().flatten() {
        require(is_qualified_name(key), "metadata.labels", || format!("Invalid value: {key:?}: name part {RULE}"))?;
        require(is_label_value(value), "metadata.labels", || format!("Invalid value: {value:?}: a label {RULE}"))?;
    }
    let mut size = 0;
    for (key, value) in meta.annotations.iter().flatten() {
        size += key.len() + value.len();
        let valid = is_qualified_name(&key.to_lowercase());
        require(valid, "metadata.annotations", || format!("Invalid value: {key:?}: name part {RULE}"))?;
    }
    require(size <= ANNOTATIONS_LIMIT, "metadata.annotations", || too_long(ANNOTATIONS_LIMIT))?;
    for name in meta.finalizers.iter().flatten() {
        require(is_qualified_name(name), "metadata.finalizers", || {
            format!("Invalid value: {name:?}: name part {RULE}")
        })?;
    }
    let owners = meta.owner_references.as_deref().unwrap_or_default();
    let complete =
        owners.iter().all(|it| [&it.api_version, &it.kind, &it.name, &it.uid].iter().all(|it| !it.is_empty()));
    require(complete, "metadata.ownerReferences", || {
        "Invalid value: apiVersion, kind, name and uid must not be empty".to_owned()
    })?;
    require(
        owners.iter().filter(|owner| owner.controller == Some(true)).count() <= 1,
        "metadata.ownerReferences",
        || "Invalid value: Only one reference can have Controller set to true".to_owned(),
    )
}

fn check_data(kind: &Kind, draft: &Draft) -> Check {
    let values =
        |field| draft.field(field).as_object().into_iter().flat_map(|map| map.values()).filter_map(Value::as_str);
    let decoded = |field| values(field).map(|text| text.trim_end_matches('=').len() * 3 / 4).sum::<usize>();
    let size = if kind.is("", "ConfigMap") {
        values("data").map(str::len).sum::<usize>() + decoded("binaryData")
    } else if kind.is("", "Secret") {
        decoded("data")
    } else {
        0
    };
    require(size <= DATA_LIMIT, "data", || too_long(DATA_LIMIT))
}

fn check_crd(crd: &Draft) -> Check {
    let spec = crd.field("spec");
    let text = |pointer| spec.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let (group, plural, name) = (text("/group"), text("/names/plural"), crd.name());
    require(name == format!("{plural}.{group}"), "metadata.name", || {
        format!(r#"Invalid value: {name:?}: must be spec.names.plural+"."+spec.group"#)
    })?;
    require(group.contains('.') && !kinds::is_built_in(&kinds::kind_id(group, plural)), "spec.group", || {
        format!("Invalid value: {group:?}: should be a domain of your own with at least one dot")
    })?;
    require(!text("/names/kind").is_empty(), "spec.names.kind", || "Required value".to_owned())?;
    require(matches!(text("/scope"), "Cluster" | "Namespaced"), "spec.scope", || {
        r#"Unsupported value: supported values: "Cluster", "Namespaced""#.to_owned()
    })?;
    let stored = spec["versions"].as_array().into_iter().flatten().filter(|version| version["storage"] == true);
    require(stored.count() == 1, "spec.versions", || {
        "Invalid value: must have exactly one version marked as storage version".to_owned()
    })
}

fn check_change(kind: &Kind, new: &Draft, old: &Draft) -> Check {
    require(new.metadata.uid == old.metadata.uid, "metadata.uid", immutable)?;
    require(
        new.metadata.deletion_timestamp == old.metadata.deletion_timestamp,
        "metadata.deletionTimestamp",
        immutable,
    )?;
    if old.metadata.deletion_timestamp.is_some() {
        let before = old.metadata.finalizers.as_deref().unwrap_or_default();
        require(
            new.metadata.finalizers.iter().flatten().all(|name| before.contains(name)),
            "metadata.finalizers",
            || "Forbidden: no new finalizers can be added if the object is being deleted".to_owned(),
        )?;
    }
    immutable::check(kind, new, old)
}

fn too_long(limit: usize) -> String {
    format!("Too long: may not be more than {limit} bytes")
}

/// Whether `text` is made of `edge` characters, with `inner` ones allowed between them.
fn is_word(text: &str, edge: fn(char) -> bool, inner: &str) -> bool {
    text.starts_with(edge) && text.ends_with(edge) && text.chars().all(|c| edge(c) || inner.contains(c))
}

fn is_dns_label(text: &str) -> bool {
    is_word(text, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), "-")
}

fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_label)
}

pub(super) fn is_label_value(text: &str) -> bool {
    text.is_empty() || (text.len() <= 63 && is_word(text, |c| c.is_ascii_alphanumeric(), "-_."))
}

pub(super) fn is_qualified_name(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_subdomain) && !name.is_empty() && is_label_value(name)
}
