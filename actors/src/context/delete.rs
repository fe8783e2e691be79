//! Deleting and pruning.

use std::{collections::HashSet, sync::Arc};

use futures::StreamExt;
use serde_json::Value;

use super::{
    Context,
    reader::{Filter, Follow},
};
use crate::{
    Error, Key, Object, PlannedWrite,
    api::Call,
    cache::{LabelId, Record},
    object::Kind,
};

/// How many deletes one prune sends at a time.
const PRUNE_WIDTH: usize = 8;

impl Context {
    /// Deletes an object if it exists, subscribes to it, and tells whether it did delete it.
    ///
    /// It calls [`confirm`](Self::confirm) first and names the uid that it read, so a stale cache deletes nothing.
    pub async fn delete<K: Object>(&self, key: impl Into<Key>) -> Result<bool, Error> {
        let (kind, key) = (Kind::of::<K>(), key.into());
        match self.follow(&kind, &key).await?.get(&key) {
            Some(record) if !record.deleting => Box::pin(self.remove(&kind, record)).await,
            _ => Ok(false),
        }
    }

    /// Deletes the objects of kind `K`, in `namespace` or anywhere, that the root owns and whose name is not in
    /// `keep`. Returns those that it deleted, and subscribes to any that turn up later. A namespaced root owns objects
    /// in its own namespace only, so `None` means that one.
    ///
    /// It deletes as [`delete`](Self::delete) does. One failure does not stop the other deletes.
    pub async fn prune<K: Object>(
        &self,
        namespace: Option<&str>,
        keep: impl IntoIterator<Item = String>,
    ) -> Result<Vec<Key>, Error> {
        let kind = Kind::of::<K>();
        let strays = self.find_strays(&kind, namespace, keep.into_iter().collect()).await?;
        let remove = async |stray: Arc<Record>| Ok(self.remove(&kind, stray.clone()).await?.then(|| stray.key.clone()));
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
        keep: HashSet<String>,
    ) -> Result<Vec<Arc<Record>>, Error> {
        let uid = self.scope.uid.clone();
        let anchors = Some(vec![LabelId::owner(&uid)]);
        let is_stray = move |record: &Record| {
            record.owners.contains(&uid) && !record.deleting && !keep.contains(record.key.name())
        };
        let namespace = namespace.or(self.root().namespace());
        self.select(kind, namespace, Filter { anchors, accepts: Box::new(is_stray) }, Follow::Contents).await
    }

    async fn remove(&self, kind: &Kind, record: Arc<Record>) -> Result<bool, Error> {
        let Record { key, uid, .. } = &*record;
        let call = Call::Delete { uid: uid.clone() };
        if let Some(preview) = &self.preview {
            preview.lock().extend(PlannedWrite::new(kind.object(key), Some(&record), call));
            return Ok(true);
        }
        self.confirm().await?;
        let caches = &self.scope.services.caches;
        let slot = self.slot().await?;
        let writing = self.subscriber.writing(caches.id(kind), key);
        match self.request(slot, kind, key, call).await {
            Ok(answer) if lingers(&answer) => writing.resulted_in(Some(caches.answered(kind, &answer)?.version)),
            Ok(_) => {
                caches.answered_gone(kind, key, uid);
                writing.resulted_in(None);
            }
            // It is gone already, or another object has its name. Either way the pass runs again on the news.
            Err(error) if matches!(error.code(), Some(404 | 409)) => {
                drop(writing);
                let still_there = self.refresh(kind, key).await?.is_some_and(|live| live.uid == *uid);
                return if still_there { Err(error) } else { Ok(false) };
            }
            Err(error) => return Err(error),
        }
        tracing::info!(verb = "delete", object = %kind.object(key), "wrote an object");
        Ok(true)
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
