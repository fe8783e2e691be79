//! Create, update and patch.

use std::sync::{Arc, Weak};

use serde_json::Value;

use super::{
    call::{APPLY_PATCH, Call, Subresource},
    defaults, fields,
    kinds::{Kind, Trait, kind_id},
    object::{Draft, Key, Object},
    read,
    store::Store,
    validation::validate,
};
use crate::reply::{Refusal, Reply};

const MODIFIED: &str = "the object has been modified; please apply your changes to the latest version and try again";
/// A generated name is at most 63 characters long, and five of them are the suffix.
const GENERATED_PREFIX_LIMIT: usize = 58;

pub(super) fn create(store: &mut Store, call: &Call) -> Result<Reply, Refusal> {
    let draft = read_draft(store, call, call.json()?)?;
    if draft.metadata.resource_version.is_some() {
        return Err(Refusal::new(500, "resourceVersion should not be set on objects to be created").reason(""));
    }
    call.reply(201, &*insert_as_asked(store, call, draft)?)
}

pub(super) fn update(store: &mut Store, call: &Call) -> Result<Reply, Refusal> {
    let (kind, draft) = (&call.kind, read_draft(store, call, call.json()?)?);
    let current = match read::find(store, call) {
        Err(_) if kind.has(Trait::CreateOnUpdate) && call.subresource.is_none() && draft.metadata.uid.is_none() => {
            return call.reply(201, &*insert_as_asked(store, call, draft)?);
        }
        Err(_) if kind.has(Trait::CreateOnUpdate) && call.subresource.is_none() => {
            return Err(wrong_uid(kind, &draft, ""));
        }
        found => found?,
    };
    if draft.metadata.uid.as_ref().is_some_and(|uid| **uid != *current.uid) {
        return Err(wrong_uid(kind, &draft, &current.uid));
    }
    call.reply(200, &*replace(store, call, current, draft)?)
}

fn wrong_uid(kind: &Kind, draft: &Draft, actual: &str) -> Refusal {
    let sent = draft.metadata.uid.as_deref().unwrap_or_default();
    kind.conflict(
        draft.name(),
        &format!("Precondition failed: UID in precondition: {sent}, UID in object meta: {actual}"),
    )
}

pub(super) fn patch(store: &mut Store, call: &Call) -> Result<Reply, Refusal> {
    let current = read::find(store, call)?;
    let draft = read_draft(store, call, patched(call, call.kind.typed(current.value()?))?)?;
    call.reply(200, &*replace(store, call, current, draft)?)
}

pub(super) fn patched(call: &Call, mut object: Value) -> Result<Value, Refusal> {
    const MERGE: &str = "application/merge-patch+json";
    const JSON: &str = "application/json-patch+json";
    match call.content_type.as_str() {
        MERGE => json_patch::merge(&mut object, &call.json()?),
        JSON => {
            for operation in call.json::<json_patch::Patch>()?.0 {
                // Unlike the RFC, the server takes an absent member for null, and kube's `finalizer` relies on that.
                let holds_by_absence = matches!(&operation, json_patch::PatchOperation::Test(test)
                    if test.value.is_null() && object.pointer(test.path.as_str()).is_none());
                if !holds_by_absence {
                    json_patch::patch(&mut object, &[operation]).map_err(|it| Refusal::new(422, it))?;
                }
            }
        }
        _ => {
            let accepted = format!("accepted media types include: {JSON}, {MERGE}, {APPLY_PATCH}");
            return Err(Refusal::new(415, format!("the body of the request was in an unknown format - {accepted}")));
        }
    }
    Ok(object)
}

/// Reads the object in a request, passes it through the webhooks, and holds it to the name and namespace in the URL.
pub(super) fn read_draft(store: &Store, call: &Call, mut object: Value) -> Result<Draft, Refusal> {
    for webhook in store.webhooks.iter().filter_map(Weak::upgrade) {
        if webhook.resource == call.kind.plural() && call.subresource.is_none() && object.is_object() {
            (webhook.mutate)(&mut object);
        }
    }
    let mut draft = Draft::from_request(&call.kind, object)?;
    if let Some(name) = call.name.as_ref().filter(|name| *name != draft.name()) {
        let sent = draft.name();
        return Err(Refusal::bad_request(format!(
            "the name of the object ({sent}) does not match the name on the URL ({name})"
        )));
    }
    if draft.metadata.namespace.as_ref().zip(call.namespace.as_ref()).is_some_and(|(sent, url)| sent != url) {
        return Err(Refusal::bad_request(
            "the namespace of the provided object does not match the namespace sent on the request",
        ));
    }
    draft.metadata.namespace.clone_from(&call.namespace);
    Ok(draft)
}

pub(super) fn insert_as_asked(store: &mut Store, call: &Call, draft: Draft) -> Result<Arc<Object>, Refusal> {
    let mut draft = prepare(store, &call.kind, draft)?;
    if call.is_apply() {
        fields::stamp(call.manager(), &mut draft, store.now());
    } else {
        fields::inherit(&mut draft, None);
        fields::record_update(call.manager(), None, &mut draft, store.now());
    }
    if call.dry_run { draft.freeze().map(Arc::new) } else { store.put(&call.kind.id, draft) }
}

/// Checks a new object, and fills in what the server sets.
pub(super) fn prepare(store: &mut Store, kind: &Kind, mut draft: Draft) -> Result<Draft, Refusal> {
    check_namespace(store, kind, &draft)?;
    let serial = store.next_serial();
    let meta = &mut draft.metadata;
    if let (None, Some(prefix)) = (&meta.name, &meta.generate_name) {
        let prefix: String = prefix.chars().take(GENERATED_PREFIX_LIMIT).collect();
        meta.name = Some(format!("{prefix}{:05x}", serial & 0xf_ffff));
    }
    meta.uid = Some(format!("00000000-0000-4000-8000-{serial:012x}"));
    meta.resource_version = None;
    meta.creation_timestamp = Some(store.now());
    meta.deletion_timestamp = None;
    meta.deletion_grace_period_seconds = None;
    if kind.has(Trait::Generation) {
        meta.generation = Some(1);
    }
    defaults::initial_status(kind, &mut draft);
    defaults::normalize(kind, &mut draft);
    validate(kind, &draft, None)?;
    if store.get(&kind.id, &draft.key()).is_some() {
        let message = format!("{} {:?} already exists", kind.resource(), draft.name());
        return Err(kind.refusal(409, draft.name(), message).reason("AlreadyExists"));
    }
    Ok(draft)
}

fn check_namespace(store: &Store, kind: &Kind, draft: &Draft) -> Result<(), Refusal> {
    let Some(name) = &draft.metadata.namespace else { return Ok(()) };
    let Some(namespace) = store.get(&kind_id("", "namespaces"), &Key::new("", name)) else {
        let details = serde_json::json!({"name": name, "kind": "namespaces"});
        return Err(Refusal::new(404, format!("namespaces {name:?} not found")).details(details));
    };
    if namespace.terminating {
        let (resource, object) = (kind.resource(), draft.name());
        let cause = format!("unable to create new content in namespace {name} because it is being terminated");
        return Err(kind.refusal(403, object, format!("{resource} {object:?} is forbidden: {cause}")));
    }
    Ok(())
}

pub(super) fn replace(
    store: &mut Store,
    call: &Call,
    current: Arc<Object>,
    mut sent: Draft,
) -> Result<Arc<Object>, Refusal> {
    let (kind, old) = (&call.kind, current.thaw()?);
    match &sent.metadata.resource_version {
        None if kind.has(Trait::VersionRequired) => {
            let problem = "Invalid value: 0: must be specified for an update";
            return Err(kind.invalid(old.name(), "metadata.resourceVersion", problem));
        }
        Some(_) if sent.metadata.resource_version != old.metadata.resource_version => {
            return Err(kind.conflict(old.name(), MODIFIED));
        }
        _ => {}
    }
    if !call.is_apply() && call.subresource.is_some() {
        sent.copy_managers(Some(&old));
    } else if !call.is_apply() {
        fields::inherit(&mut sent, Some(&old));
    }
    let mut new = if call.subresource == Some(Subresource::Status) {
        with_status(kind, &old, sent)
    } else {
        with_content(kind, &old, sent)
    };
    defaults::normalize(kind, &mut new);
    validate(kind, &new, Some(&old))?;
    if new == old {
        return Ok(current);
    }
    if call.is_apply() {
        fields::stamp(call.manager(), &mut new, store.now());
    } else {
        fields::record_update(call.manager(), Some(&old), &mut new, store.now());
    }
    if kind.has(Trait::Generation) && starts_generation(kind, &old, &new) {
        new.metadata.generation = old.metadata.generation.map(|generation| generation.saturating_add(1));
    }
    if call.dry_run {
        return new.freeze().map(Arc::new);
    }
    if current.terminating && new.metadata.finalizers.is_none() && !kind.is("", "Namespace") {
        store.remove(&kind.id, &current.key);
        return new.freeze().map(Arc::new);
    }
    store.put(&kind.id, new)
}

/// The stored object with the status that was sent.
fn with_status(kind: &Kind, old: &Draft, mut sent: Draft) -> Draft {
    let mut new = old.clone();
    new.copy_managers(Some(&sent));
    new.set_field("status", sent.fields.remove("status"));
    // For a custom kind the real server discards the metadata unread, so a wrong uid goes unnoticed.
    if !kind.has(Trait::Custom) && sent.metadata.uid.is_some() {
        new.metadata.uid = sent.metadata.uid;
    }
    new
}

/// The object that was sent, with the fields that only the server sets.
fn with_content(kind: &Kind, old: &Draft, mut new: Draft) -> Draft {
    if kind.has(Trait::Status) {
        new.set_field("status", old.fields.get("status").cloned());
    }
    let (meta, old) = (&mut new.metadata, &old.metadata);
    meta.uid = meta.uid.take().or_else(|| old.uid.clone());
    meta.resource_version.clone_from(&old.resource_version);
    meta.creation_timestamp.clone_from(&old.creation_timestamp);
    meta.generation = old.generation;
    meta.deletion_timestamp = old.deletion_timestamp.clone().or(meta.deletion_timestamp.take());
    meta.deletion_grace_period_seconds = old.deletion_grace_period_seconds;
    new
}

fn starts_generation(kind: &Kind, old: &Draft, new: &Draft) -> bool {
    let counts = |field: &&String| *field != "status" || !kind.has(Trait::Status);
    let differs = |field| old.fields.get(field) != new.fields.get(field);
    old.fields.keys().chain(new.fields.keys()).filter(counts).any(differs)
        // A Deployment's annotations are copied to its ReplicaSets, so they count as its spec.
        || (kind.is("apps", "Deployment") && old.metadata.annotations != new.metadata.annotations)
}
