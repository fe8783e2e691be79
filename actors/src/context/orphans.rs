//! Tells an orphaning delete of the root from its children, once the garbage collector has taken its own finalizer off.

use std::sync::{Arc, atomic::Ordering};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::Selector;
use serde_json::json;

use super::Context;
use crate::{
    Error,
    cache::{Cache, Content, Query, Record},
    client::Call,
};

/// Before a kind, in an annotation of a root that has such children. The value is their `apiVersion`.
pub(crate) const CHILD_KIND: &str = "children.coppice.dev/";
/// The finalizers by which the garbage collector holds a root during an orphaning and a foreground delete.
pub(crate) const ORPHAN: &str = "orphan";
const FOREGROUND: &str = "foregroundDeletion";

pub(crate) fn has_finalizer(root: &ObjectMeta, name: &str) -> bool {
    root.finalizers.iter().flatten().any(|finalizer| finalizer == name)
}

impl Context {
    /// Notes on the root that it has children in this cache, if a process that starts after its deletion would have to
    /// look for them and would not know where.
    pub(super) async fn note_child_kind(&self, cache: &Cache) -> Result<(), Error> {
        let (scope, kind) = (&self.scope, &cache.watch.kind);
        if self.declares(cache) {
            return Ok(());
        }
        let annotation = format!("{CHILD_KIND}{}", kind.name);
        if !scope.controller.has_finalizer && scope.leftovers.get().is_none() {
            scope.controller.child_kinds.lock().entry(annotation).or_insert_with(|| kind.api_version.to_string());
            return Ok(());
        }
        if scope.root().is_some_and(|root| !root.trimmed && !root.json().contains(&format!("\"{annotation}\":"))) {
            let patch = json!({"metadata": {"uid": scope.uid, "annotations": {annotation: kind.api_version}}});
            let response =
                self.writer.request(self.writer.permit().await?, scope.kind(), &scope.key, Call::Patch(patch)).await?;
            scope.services.caches.answered(scope.kind(), response)?;
        }
        Ok(())
    }

    fn declares(&self, cache: &Cache) -> bool {
        cache.declared && self.scope.controller.watches.iter().any(|watch| watch.same_objects(&cache.watch))
    }

    /// Whether the root, which is being deleted, is to leave everything behind.
    pub(crate) async fn is_orphaning(&self, root: &ObjectMeta) -> Result<bool, Error> {
        let is_seen = self.scope.is_orphaning.load(Ordering::Relaxed) || has_finalizer(root, ORPHAN);
        if is_seen || has_finalizer(root, FOREGROUND) {
            return Ok(is_seen);
        }
        let (caches, namespace) = (self.caches_of_children(root).await?, self.root().namespace());
        let in_caches = |labels: Option<_>| {
            let in_one = move |cache: &Arc<Cache>| {
                let records = cache.store.read().candidates(namespace, labels.as_ref().map(std::slice::from_ref));
                records.into_iter().zip(std::iter::repeat(cache.clone()))
            };
            caches.iter().flat_map(in_one)
        };
        let mut children: Vec<_> = in_caches(Some(self.writer.keeper().children_label())).collect();
        // One that is still owned outweighs a copy or a child that somebody has orphaned by hand.
        children.sort_by_key(|(child, _)| self.is_orphan(child));
        // An orphan of format version 2 does not say whose it was, so it counts only if no child is found that does.
        let is_younger = |record: &Record| {
            record.metadata().is_some_and(|it: ObjectMeta| it.creation_timestamp >= root.creation_timestamp)
        };
        let of_any_root = in_caches(None).filter(|(it, _)| self.is_orphan(it) == Some(true) && is_younger(it));
        // The garbage collector had orphaned all before it let go of the root, so one live read tells.
        for (cached, cache) in children.into_iter().filter(|it| self.is_orphan(&it.0).is_some()).chain(of_any_root) {
            let kind = &cache.watch.kind;
            let verdict = match self.writer.fetch(kind, &cached.key, Call::GetMetadata).await {
                Err(error) if error.code() == Some(404) => None,
                Err(error) if error.code() == Some(403) => self.is_orphan(&cached),
                live => self.is_orphan(&Record::parse(kind, &live?)?),
            };
            if let Some(is_orphan) = verdict {
                return Ok(is_orphan);
            }
        }
        Ok(false)
    }

    /// Whether a child of this very root has lost its owner reference. `None` for what is no such child.
    fn is_orphan(&self, record: &Record) -> Option<bool> {
        let uid = record.controller.as_ref().map(|owner| Some(&*owner.uid)).or(record.marked_root().map(|it| it.1));
        let is_child = record.kept_by.as_deref() == Some(&*self.scope.controller.name)
            && record.marked_tree().is_none()
            && uid.is_none_or(|uid| uid == Some(&*self.scope.uid));
        is_child.then_some(record.controller.is_none())
    }

    /// All open caches, once those that the controller declares or the root names have been listed.
    async fn caches_of_children(&self, root: &ObjectMeta) -> Result<Vec<Arc<Cache>>, Error> {
        let (caches, any) = (&self.scope.services.caches, Selector::default());
        let mut needed = caches.matching(|cache| self.declares(cache) && !cache.watch.optional);
        for (annotation, api_version) in root.annotations.iter().flatten() {
            let Some(kind) = annotation.strip_prefix(CHILD_KIND) else { continue };
            if let Some(kind) = self.served(api_version, kind).await? {
                needed.extend(self.covering(Query::list(&kind.0, self.root().namespace(), &any, Content::Either)).ok());
            }
        }
        for cache in needed {
            if let Err(unknown) = self.synced(cache.clone()).await
                && !cache.failure().is_some_and(|it| it.is_unserved() || (it.is_refusal() && !cache.declared))
            {
                return Err(unknown);
            }
        }
        Ok(caches.matching(|_| true))
    }
}
