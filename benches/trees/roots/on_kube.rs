//! The controller on kube's `Controller`. It reads from caches without managed fields, and skips what is unchanged.

use std::{future::ready, sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::{
    api::core::v1::ConfigMap,
    apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta, Time},
    jiff::Timestamp,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams, PostParams},
    runtime::{
        Controller, WatchStreamExt,
        controller::{self, Action},
        predicates,
        reflector::{self, ObjectRef, Store},
        watcher,
    },
};
use serde_json::json;

use super::{
    child::count_pass,
    resource::{Note, READY},
};
use crate::site::NAMESPACE;

/// As many as the runtime has requests in flight.
const CONCURRENCY: u16 = 32;

struct Notes {
    notes: Api<Note>,
    copies: Api<ConfigMap>,
    cached: Store<ConfigMap>,
}

pub(super) async fn run(client: Client) {
    let (notes, copies) = (Api::<Note>::namespaced(client.clone(), NAMESPACE), Api::namespaced(client, NAMESPACE));
    let ((roots, root_writer), (cached, copy_writer)) = (reflector::store(), reflector::store::<ConfigMap>());
    let root_changes = watcher(notes.clone(), watcher::Config::default())
        .default_backoff()
        .modify(|note| note.metadata.managed_fields = None)
        .reflect(root_writer)
        .applied_objects()
        .predicate_filter(predicates::generation, Default::default());
    let copy_changes = watcher(copies.clone(), watcher::Config::default())
        .default_backoff()
        .modify(|copy: &mut ConfigMap| copy.metadata.managed_fields = None)
        .reflect(copy_writer)
        .touched_objects();
    let retry = |_, error: &kube::Error, _| {
        eprintln!("{error}");
        Action::requeue(Duration::from_millis(100))
    };
    Controller::for_stream(root_changes, roots)
        .owns_stream(copy_changes)
        .with_config(controller::Config::default().concurrency(CONCURRENCY))
        .run(reconcile, retry, Arc::new(Notes { notes, copies, cached }))
        .for_each(|_| ready(()))
        .await;
}

/// The ConfigMap's own event brings the second reconcile, which writes the status.
async fn reconcile(note: Arc<Note>, cx: Arc<Notes>) -> kube::Result<Action> {
    let (name, data, params) = (note.name_any(), Some(note.spec.data()), PatchParams::default());
    if cx.cached.wait_until_ready().await.is_err() {
        return Ok(Action::await_change());
    }
    count_pass();
    match cx.cached.get(&ObjectRef::new(&name).within(NAMESPACE)) {
        None => {
            let owner_references = note.controller_owner_ref(&()).map(|owner| vec![owner]);
            let metadata = ObjectMeta { name: Some(name), owner_references, ..ObjectMeta::default() };
            cx.copies.create(&PostParams::default(), &ConfigMap { metadata, data, ..ConfigMap::default() }).await?;
        }
        Some(live) if live.data != data => {
            cx.copies.replace(&name, &PostParams::default(), &ConfigMap { data, ..ConfigMap::clone(&live) }).await?;
        }
        Some(_) if note.is_ready() => {}
        Some(_) => {
            let condition = Condition {
                type_: READY.into(),
                status: "True".into(),
                reason: "Done".into(),
                message: String::new(),
                observed_generation: note.metadata.generation,
                last_transition_time: Time(Timestamp::now()),
            };
            cx.notes
                .patch_status(&name, &params, &Patch::Merge(json!({"status": {"conditions": [condition]}})))
                .await?;
        }
    }
    Ok(Action::await_change())
}
