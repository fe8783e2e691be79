//! Deleting and pruning.

use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{api::PropagationPolicy, core::Selector};
use serde_json::Value;
use tokio::time::Instant;

use super::{
    Context, PlannedWrite,
    history::{Part, existence},
    ownership::Control,
    reader::{Filter, Follow},
    unanswered::Attempt,
    write::REDRAFTS,
};
use crate::{
    Error, Key, Object,
    cache::{Content, Query, Record},
    client::Call,
    object::Kind,
};

/// How many deletes one prune sends at a time.
const PRUNE_WIDTH: usize = 8;

/// Why an object is deleted, which decides whose it may be.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Named,
    Stray,
}

impl Context {
    /// Deletes an object if it exists, subscribes to it, and tells whether it did delete it.
    ///
    /// It calls [`confirm`](Self::confirm) first and names the version that it read, so a stale cache deletes nothing.
    /// An object that has another controller than the root is an error, unless it is a Pod or the root's own
    /// [`ensure_unowned`](Self::ensure_unowned) gave it that.
    pub async fn delete<K: Object>(&self, key: impl Into<Key>) -> Result<bool, Error> {
        self.delete_named(Kind::of::<K>(), key.into(), PropagationPolicy::Background).await
    }

    /// Like [`delete`](Self::delete), which propagates in the background, with a policy for the object's dependents.
    ///
    /// With `Foreground` or `Orphan` the object stays until the garbage collector is done, and its going wakes the pass.
    pub async fn delete_with<K: Object>(
        &self,
        key: impl Into<Key>,
        propagation: PropagationPolicy,
    ) -> Result<bool, Error> {
        self.delete_named(Kind::of::<K>(), key.into(), propagation).await
    }

    pub(super) async fn delete_named(
        &self,
        kind: Kind,
        key: Key,
        propagation: PropagationPolicy,
    ) -> Result<bool, Error> {
        match self.follow(&kind, &key, Content::Either).await?.get(&key) {
            Some(record) if !record.deleting => Box::pin(self.remove(&kind, record, Purpose::Named, propagation)).await,
            _ => Ok(false),
        }
    }

    /// Deletes the objects of kind `K`, in `namespace` or anywhere, that this controller keeps for the root and that are
    /// not in `keep`. Returns those that it deleted, and subscribes to any that turn up later. A namespaced root owns
    /// objects in its own namespace only, so `None` means that one.
    ///
    /// An entry of `keep` is a name, or `namespace/name` as a [`Key`] displays. A name alone is an error if children in
    /// several namespaces have it, since it cannot say which of them are still wanted.
    ///
    /// It deletes as [`delete`](Self::delete) does. One failure does not stop the other deletes.
    pub async fn prune<K: Object>(
        &self,
        namespace: Option<&str>,
        keep: impl IntoIterator<Item = String>,
    ) -> Result<Vec<Key>, Error> {
        self.delete_strays(Kind::of::<K>(), namespace, keep.into_iter().collect()).await
    }

    pub(super) async fn delete_strays(
        &self,
        kind: Kind,
        namespace: Option<&str>,
        keep: Box<[String]>,
    ) -> Result<Vec<Key>, Error> {
        let strays = self.find_strays(&kind, namespace, keep).await?;
        let remove = async |stray: Arc<Record>| {
            let deleted = self.remove(&kind, stray.clone(), Purpose::Stray, PropagationPolicy::Background).await?;
            Ok(deleted.then(|| stray.key.clone()))
        };
        if !strays.is_empty() {
            self.confirm().await?;
        }
        let deletes: Vec<_> = strays.into_iter().map(|stray| Box::pin(remove(stray))).collect();
        let results: Vec<Result<_, Error>> = futures::stream::iter(deletes).buffered(PRUNE_WIDTH).collect().await;
        results.into_iter().filter_map(Result::transpose).collect()
    }

    /// What [`prune`](Self::prune) would delete, for a controller that has checks of its own to make first.
    pub async fn strays<K: Object>(
        &self,
        namespace: Option<&str>,
        keep: impl IntoIterator<Item = String>,
    ) -> Result<Vec<Key>, Error> {
        let strays = self.find_strays(&Kind::of::<K>(), namespace, keep.into_iter().collect()).await?;
        Ok(strays.iter().map(|stray| stray.key.clone()).collect())
    }

    async fn find_strays(
        &self,
        kind: &Kind,
        namespace: Option<&str>,
        mut keep: Box<[String]>,
    ) -> Result<Vec<Arc<Record>>, Error> {
        keep.sort_unstable();
        let keep = Arc::<[String]>::from(keep);
        let has = |keep: &[String], entry: &str| keep.binary_search_by(|it| (**it).cmp(entry)).is_ok();
        let spans_namespaces = kind.namespaced && namespace.or(self.root().namespace()).is_none();
        let (listed, has_keys) = (keep.clone(), keep.iter().any(|entry| entry.contains('/')));
        let is_in_question = move |child: &Record| {
            let is_named = !spans_namespaces && has(&listed, child.key.name());
            !(is_named || (has_keys && has(&listed, &child.key.to_string())))
        };
        let (mut named, strays): (Vec<_>, _) =
            self.children(kind, namespace, is_in_question).await?.into_iter().partition(|it| has(&keep, it.key.name()));
        named.sort_by(|a, b| a.key.name().cmp(b.key.name()));
        if let Some([a, b]) = named.array_windows().find(|[a, b]| a.key.name() == b.key.name()) {
            let problem = format!("{} has the same name, so list the ones to keep as \"namespace/name\"", b.key);
            return Err(Error::Invalid { object: kind.object(&a.key), problem });
        }
        Ok(strays)
    }

    /// The root's children that are `wanted` and not being deleted. It subscribes to them, and to any more.
    pub(super) async fn children(
        &self,
        kind: &Kind,
        namespace: Option<&str>,
        wanted: impl Fn(&Record) -> bool + Send + Sync + 'static,
    ) -> Result<Vec<Arc<Record>>, Error> {
        let (scope, anchors) = (self.scope.clone(), Some(vec![self.scope.children_label()]));
        let accepts = move |record: &Record| wanted(record) && !record.deleting && scope.may_be_child(record);
        let (filter, any) = (Filter { anchors, accepts: Arc::new(accepts) }, Selector::default());
        let query = Query::list(kind, namespace.or(self.root().namespace()), &any, Content::Either);
        let (mut found, mut children) = (Vec::new(), Vec::new());
        for cache in self.holding_children(query)? {
            found.extend(self.select(&*self.synced(cache).await?, query.namespace, &filter, Follow::Contents));
        }
        found.sort_by(|a, b| a.key.cmp(&b.key));
        found.dedup_by(|a, b| a.key == b.key);
        for record in found {
            match Box::pin(self.may_own(kind, &record)).await {
                Err(error) if error.code() == Some(404) => {}
                is_child => children.extend(is_child?.then_some(record)),
            }
        }
        Ok(children)
    }

    pub(super) async fn remove(
        &self,
        kind: &Kind,
        mut record: Arc<Record>,
        purpose: Purpose,
        propagation: PropagationPolicy,
    ) -> Result<bool, Error> {
        let (caches, key, uid) = (&self.scope.services.caches, record.key.clone(), record.uid.clone());
        let (id, mut redrafts) = ((caches.id(kind), key.clone(), Part::Main), 0);
        if record.trimmed {
            let Some(whole) = self.refresh(kind, &key).await?.filter(|live| live.uid == uid) else { return Ok(false) };
            record = whole;
        }
        loop {
            match (purpose, self.scope.control(&record)) {
                (Purpose::Stray, _) if !self.scope.may_be_child(&record) => return Ok(false),
                // Its controller makes another, so deleting a pod restarts it and loses nothing.
                (Purpose::Named, _) if *kind == Kind::of::<Pod>() => {}
                (_, Control::Other(problem)) => self.refuse_unless_made_here(kind, &record, problem).await?,
                _ => {}
            }
            // With the version, an object that another controller has just taken over is spared.
            let call = Call::Delete { uid: uid.clone(), version: record.version, propagation: propagation.clone() };
            if let Some(preview) = &self.preview {
                preview.lock().extend(PlannedWrite::new(kind.object(&key), Some(&record), call));
                return Ok(true);
            }
            self.check_contest(kind, &id, Some(&record), &[existence(true)]).await?;
            self.confirm().await?;
            let permit = self.permit().await?;
            let writing = self.subscriber.writing(id.0, &key);
            let answer = self.request_write(permit, kind, &id, call, || Attempt::Delete { uid: uid.clone() }).await?;
            match answer.text {
                Ok(ref text) if lingers(text) => writing.resulted_in(Some(caches.answered(kind, answer)?.version)),
                Ok(_) => {
                    caches.answered_gone(kind, &key, &uid);
                    writing.resulted_in(None);
                }
                // It has changed, is gone already, or another object has its name. The pass runs again on the news.
                Err(error) if matches!(error.code(), Some(404 | 409)) => {
                    drop(writing);
                    match self.refresh(kind, &key).await?.filter(|live| live.uid == uid && !live.deleting) {
                        Some(live) if redrafts < REDRAFTS => (record, redrafts) = (live, redrafts + 1),
                        Some(_) => return Err(error),
                        None => return Ok(false),
                    }
                    continue;
                }
                Err(error) => return Err(error),
            }
            self.limits.history.lock().wrote(&id, self.revision, vec![existence(false)], Instant::now());
            tracing::info!(verb = "delete", object = %kind.object(&key), "wrote an object");
            return Ok(true);
        }
    }
}

/// Whether the answer to a delete is an object that finalizers or a grace period keep in being.
fn lingers(answer: &str) -> bool {
    let Ok(answer) = serde_json::from_str::<Value>(answer) else { return false };
    let has_finalizers = |part: &str| answer[part]["finalizers"].as_array().is_some_and(|names| !names.is_empty());
    has_finalizers("metadata")
        || (answer["kind"] == "Namespace" && has_finalizers("spec"))
        || answer["metadata"]["deletionGracePeriodSeconds"].as_i64().is_some_and(|seconds| seconds > 0)
}

#[cfg(test)]
mod tests {
    use super::lingers;

    #[test]
    fn finalizers_and_grace_periods_keep_a_deleted_object_in_being() {
        assert!(lingers(r#"{"metadata":{"finalizers":["example.com/a"]}}"#));
        assert!(lingers(r#"{"kind":"Pod","metadata":{"deletionGracePeriodSeconds":30}}"#));
        assert!(lingers(r#"{"kind":"Namespace","metadata":{},"spec":{"finalizers":["kubernetes"]}}"#));
        assert!(!lingers(r#"{"kind":"Pod","metadata":{"deletionGracePeriodSeconds":0}}"#));
        assert!(!lingers(r#"{"kind":"Status","metadata":{},"status":"Success"}"#));
    }
}
