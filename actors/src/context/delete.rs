//! Deleting and pruning.

use std::sync::Arc;

use futures::StreamExt;
use kube::api::PropagationPolicy;

use super::Context;
use crate::{
    Ensured, Error, Key, Object,
    cache::{Content, Record},
    object::Kind,
    write::{Intent, Relation},
};

/// How many deletes one prune sends at a time.
const PRUNE_WIDTH: usize = 8;

impl Context {
    /// Deletes an object if it exists, subscribes to it, and tells whether it did delete it.
    ///
    /// It calls [`confirm`](Self::confirm) first and names the version that it read, so a stale cache deletes nothing.
    /// An object that has another controller than the root is an error, unless it is a Pod or the root's own
    /// [`ensure_unowned`](Self::ensure_unowned) gave it that.
    pub async fn delete<K: Object>(&self, key: impl Into<Key>) -> Result<bool, Error> {
        self.delete_named(self.scope.kind_of::<K>(), key.into(), PropagationPolicy::Background).await
    }

    /// Like [`delete`](Self::delete), which propagates in the background, with a policy for the object's dependents.
    ///
    /// With `Foreground` or `Orphan` the object stays until the garbage collector is done, and its going wakes the pass.
    pub async fn delete_with<K: Object>(
        &self,
        key: impl Into<Key>,
        propagation: PropagationPolicy,
    ) -> Result<bool, Error> {
        self.delete_named(self.scope.kind_of::<K>(), key.into(), propagation).await
    }

    pub(super) async fn delete_named(
        &self,
        kind: Kind,
        key: Key,
        propagation: PropagationPolicy,
    ) -> Result<bool, Error> {
        match self.follow(&kind, &key, Content::Either).await?.get(&key) {
            Some(record) if !record.deleting => {
                Box::pin(self.remove(kind, record, Relation::Unowned, propagation)).await
            }
            _ => Ok(false),
        }
    }

    /// Deletes the objects of kind `K`, in `namespace` or anywhere, that this controller keeps for the root and that are
    /// not in `keep`. Returns those that it deleted, and subscribes to any that turn up later. A namespaced root owns
    /// objects in its own namespace only, so `None` means that one. In [another cluster](Self::cluster) `None` means all,
    /// and a tree finds only its own children.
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
        self.delete_strays(self.scope.kind_of::<K>(), namespace, keep.into_iter().collect()).await
    }

    pub(super) async fn delete_strays(
        &self,
        kind: Kind,
        namespace: Option<&str>,
        keep: Box<[String]>,
    ) -> Result<Vec<Key>, Error> {
        let strays = self.find_strays(&kind, namespace, keep).await?;
        self.remove_strays(kind, strays).await
    }

    pub(super) async fn remove_strays(&self, kind: Kind, strays: Vec<Arc<Record>>) -> Result<Vec<Key>, Error> {
        let remove = async |stray: Arc<Record>| {
            let deleted =
                self.remove(kind.clone(), stray.clone(), Relation::Stray, PropagationPolicy::Background).await?;
            Ok(deleted.then(|| stray.key.clone()))
        };
        if !strays.is_empty() {
            self.writer.confirm().await?;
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
        let strays = self.find_strays(&self.scope.kind_of::<K>(), namespace, keep.into_iter().collect()).await?;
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
        let spans_namespaces = kind.namespaced && namespace.or(self.scope.reach()).is_none();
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

    async fn remove(
        &self,
        kind: Kind,
        record: Arc<Record>,
        relation: Relation,
        propagation: PropagationPolicy,
    ) -> Result<bool, Error> {
        let intent = Intent::delete(kind, &record, relation, propagation);
        Ok(self.writer.write(&intent, Some(record)).await?.effect != Ensured::Unchanged)
    }
}
