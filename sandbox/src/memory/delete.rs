//! Deletion, and the garbage collection that follows it.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{DeleteOptions, OwnerReference};
use serde_json::json;

use super::{
    call::{Call, is_dry_run},
    fields::{self, Manager},
    kinds::{Kind, Trait},
    object::{FOREGROUND, Object},
    read,
    store::{Address, Store},
};
use crate::reply::{self, Refusal, Reply};

const ORPHAN: &str = "orphan";

#[derive(Clone, Copy, PartialEq)]
enum Order {
    OwnerFirst,
    DependentsFirst,
    /// The owner is held while its dependents are orphaned.
    Orphaning,
}

enum Outcome {
    Gone,
    /// It is marked for deletion, and waits for its finalizers.
    Terminating(Arc<Object>),
}

pub(super) fn one(store: &mut Store, call: &Call) -> Result<Reply, Refusal> {
    let (kind, object) = (&call.kind, read::find(store, call)?);
    match delete_as_asked(store, call, &object)? {
        Outcome::Terminating(object) => call.reply(200, &object),
        Outcome::Gone if kind.has(Trait::EchoDelete) => call.reply(200, &object),
        Outcome::Gone => {
            let details =
                json!({"name": object.key.name, "group": kind.group(), "kind": kind.plural(), "uid": object.uid});
            let status =
                json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "details": details});
            Ok(reply::json(200, status.to_string()))
        }
    }
}

pub(super) fn collection(store: &mut Store, call: &Call) -> Result<Reply, Refusal> {
    let revision = store.revision;
    let objects = store.table(&call.kind.id).page(revision, &call.filter()?, None, usize::MAX)?;
    for key in objects.iter().map(|object| &object.key) {
        // Orphaning an earlier object may have changed this one.
        if let Some(object) = store.get(&call.kind.id, key) {
            delete_as_asked(store, call, &object)?;
        }
    }
    read::list_reply(call, &json!({"resourceVersion": revision.to_string()}), &objects)
}

fn delete_as_asked(store: &mut Store, call: &Call, object: &Arc<Object>) -> Result<Outcome, Refusal> {
    let options: DeleteOptions = if call.body.is_empty() { DeleteOptions::default() } else { call.json()? };
    let dry_run = call.dry_run || is_dry_run(options.dry_run.iter().flatten().next().map(String::as_str))?;
    if let Some(wanted) = options.preconditions {
        let meta = object.thaw()?.metadata;
        let checks =
            [("UID", wanted.uid, meta.uid), ("ResourceVersion", wanted.resource_version, meta.resource_version)];
        for (field, wanted, actual) in checks {
            if let Some((wanted, actual)) = wanted.zip(actual).filter(|(wanted, actual)| wanted != actual) {
                let cause = format!(
                    "the {field} in the precondition ({wanted}) does not match the {field} in record ({actual})"
                );
                return Err(call.kind.conflict(&object.key.name, &cause));
            }
        }
    }
    let asked = options.propagation_policy.as_deref().or(call.query.get("propagationPolicy"));
    // For the sake of old clients, a Job leaves its pods behind unless it is told otherwise.
    let policy = asked.unwrap_or(if call.kind.is("batch", "Job") { "Orphan" } else { "Background" });
    match policy {
        "Orphan" if !dry_run => {
            // Whoever holds a finalizer on it can tell an orphaning delete by this state alone.
            let is_held = object.thaw()?.metadata.finalizers.is_some() && !object.terminating;
            let marked = is_held.then(|| delete(store, &call.kind, object, Order::Orphaning, false)).transpose()?;
            for dependent in store.dependents_of(&object.uid) {
                disown(store, &dependent, |owner| *owner.uid == *object.uid)?;
            }
            if let Some(Outcome::Terminating(marked)) = marked {
                let mut draft = marked.thaw()?;
                draft.metadata.finalizers.iter_mut().for_each(|all| all.retain(|name| name != ORPHAN));
                store.put(&call.kind.id, draft)?;
                return Ok(Outcome::Terminating(marked));
            }
        }
        "Orphan" | "Background" | "Foreground" => {}
        other => {
            let problem = format!("propagationPolicy: Unsupported value: {other:?}");
            return Err(Refusal::new(422, format!(r#"DeleteOptions.meta.k8s.io "" is invalid: {problem}"#)));
        }
    }
    let order = if policy == "Foreground" { Order::DependentsFirst } else { Order::OwnerFirst };
    delete(store, &call.kind, object, order, dry_run)
}

fn delete(
    store: &mut Store,
    kind: &Kind,
    object: &Arc<Object>,
    order: Order,
    dry_run: bool,
) -> Result<Outcome, Refusal> {
    if object.terminating {
        return Ok(Outcome::Terminating(object.clone()));
    }
    let mut draft = object.thaw()?;
    if kind.is("", "Namespace") {
        draft.set_field("status", Some(json!({"phase": "Terminating"})));
    } else if order == Order::DependentsFirst {
        draft.metadata.finalizers.get_or_insert_default().push(FOREGROUND.to_owned());
    } else if order == Order::Orphaning {
        draft.metadata.finalizers.get_or_insert_default().push(ORPHAN.to_owned());
    } else if draft.metadata.finalizers.is_none() {
        if !dry_run {
            store.remove(&kind.id, &object.key);
        }
        return Ok(Outcome::Gone);
    }
    let meta = &mut draft.metadata;
    meta.deletion_timestamp = Some(store.now());
    meta.deletion_grace_period_seconds = Some(0);
    meta.generation = meta.generation.map(|generation| generation.saturating_add(1));
    Ok(Outcome::Terminating(if dry_run { Arc::new(draft.freeze()?) } else { store.put(&kind.id, draft)? }))
}

fn disown(store: &mut Store, (kind, key): &Address, gone: impl Fn(&OwnerReference) -> bool) -> Result<(), Refusal> {
    let Some(object) = store.get(kind, key) else { return Ok(()) };
    let old = object.thaw()?;
    let mut draft = old.clone();
    let owners = draft.metadata.owner_references.take().into_iter().flatten().filter(|owner| !gone(owner));
    draft.metadata.owner_references = Some(owners.collect::<Vec<_>>()).filter(|owners| !owners.is_empty());
    if let Some(kind) = store.catalog.versions(kind).first() {
        let collector = Manager { name: "kube-controller-manager", kind, subresource: None };
        fields::record_update(collector, Some(&old), &mut draft, store.now());
    }
    store.put(kind, draft).map(drop)
}

/// Deletes the objects whose owners are all gone, and takes the gone owners off the others.
pub(super) fn collect_garbage(store: &mut Store) {
    loop {
        while let Some(address) = store.suspects.pop_front() {
            // Marking an object can take it past the size limit. It then stays, as it would on a real server.
            let _ = collect(store, &address);
        }
        let free = store.awaiting_dependents.iter().find(|(uid, _)| !is_blocked(store, uid));
        if free.map(|(_, address)| address.clone()).is_none_or(|address| finish_foreground(store, &address).is_err()) {
            return;
        }
    }
}

fn is_blocked(store: &Store, uid: &str) -> bool {
    let dependents = store.dependents_of(uid).into_iter().filter_map(|(kind, key)| store.get(&kind, &key)?.thaw().ok());
    let mut references = dependents.flat_map(|dependent| dependent.metadata.owner_references.unwrap_or_default());
    references.any(|owner| owner.uid == uid && owner.block_owner_deletion == Some(true))
}

fn finish_foreground(store: &mut Store, (kind, key): &Address) -> Result<(), Refusal> {
    let mut draft = store.get(kind, key).ok_or_else(super::call::no_such_path)?.thaw()?;
    draft.metadata.finalizers.iter_mut().for_each(|names| names.retain(|name| name != FOREGROUND));
    if draft.metadata.finalizers.as_ref().is_some_and(|names| !names.is_empty()) {
        return store.put(kind, draft).map(drop);
    }
    store.remove(kind, key);
    Ok(())
}

fn collect(store: &mut Store, address: &Address) -> Result<(), Refusal> {
    let (kind, key) = address;
    let Some(object) = store.get(kind, key).filter(|object| !object.terminating) else { return Ok(()) };
    let Some(kind) = store.catalog.versions(kind).first().cloned() else { return Ok(()) };
    let owners = object.thaw()?.metadata.owner_references.unwrap_or_default();
    let awaits = |owner: &OwnerReference| store.awaiting_dependents.contains_key(owner.uid.as_str());
    let gone: Vec<_> = owners.iter().filter(|owner| awaits(owner) || is_gone(store, owner)).collect();
    let passes_on = owners.iter().any(awaits) && !store.dependents_of(&object.uid).is_empty();
    if gone.is_empty() {
        Ok(())
    } else if gone.len() == owners.len() {
        delete(store, &kind, &object, if passes_on { Order::DependentsFirst } else { Order::OwnerFirst }, false)
            .map(drop)
    } else {
        disown(store, address, |owner| gone.contains(&owner))
    }
}

/// An owner of a kind that was never served cannot be looked up, so the real collector leaves its dependents alone.
fn is_gone(store: &Store, owner: &OwnerReference) -> bool {
    let group = owner.api_version.split_once('/').map_or("", |(group, _)| group);
    !store.exists(&owner.uid) && store.catalog.has_served(group, &owner.kind)
}
