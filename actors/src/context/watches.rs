//! Finds the watch that serves a read or a write.

use std::sync::Arc;

use super::Reader;
use crate::{
    Error, Key,
    cache::{Cache, Content, Interest, Query, Record, Topic},
    object::Kind,
};

impl Reader {
    /// Subscribes to one object and returns the cache to read it from. If that lacks it, it does not exist.
    pub(super) async fn follow(&self, kind: &Kind, key: &Key, content: Content) -> Result<Arc<Cache>, Error> {
        self.follow_for(Query { content, ..Query::object(kind, key) }, key, None).await
    }

    pub(super) async fn follow_for(
        &self,
        query: Query<'_>,
        key: &Key,
        interest: Option<Interest>,
    ) -> Result<Arc<Cache>, Error> {
        check_scope(query.kind, key)?;
        let roots = &self.scope.cache;
        // The root is in its own watch whatever that selects by, or else it is no longer ours.
        let is_root = self.scope.remote.is_none()
            && roots.watch.has_selector()
            && roots.watch.kind == *query.kind
            && *key == self.scope.key;
        let cache = match if is_root { Ok(roots.clone()) } else { self.covering(query) } {
            Ok(cache) => self.synced(cache).await?,
            Err(_) => return Box::pin(self.follow_selected(query, key, interest)).await,
        };
        self.subscriber.subscribe(Topic::Object(cache.id, key.clone()), interest);
        Ok(cache)
    }

    /// Makes do with the controller's watches by label or field, where only the server can tell absent from unknown.
    async fn follow_selected(
        &self,
        query: Query<'_>,
        key: &Key,
        interest: Option<Interest>,
    ) -> Result<Arc<Cache>, Error> {
        let kind = query.kind;
        let caches = self.scope.caches().overlapping(query, self.scope.watches());
        let first = caches.first().ok_or_else(|| query.undeclared())?;
        self.subscriber.subscribe(Topic::Object(first.id, key.clone()), interest);
        for cache in &caches {
            if self.synced(cache.clone()).await?.get(key).is_some() {
                return Ok(cache.clone());
            }
        }
        match self.scope.fetch(kind, key).await? {
            Some(live) => {
                caches.iter().find(|cache| cache.watch.selects(&live)).cloned().ok_or_else(|| query.undeclared())
            }
            None => Ok(first.clone()),
        }
    }

    /// Subscribes to the object that is to become `wanted`. If the cache has a selector, it may lack one that exists.
    pub(super) async fn follow_wanted(&self, kind: &Kind, wanted: &Record) -> Result<Arc<Cache>, Error> {
        check_scope(kind, &wanted.key)?;
        let (caches, own) = (self.scope.caches(), self.scope.watches());
        let query = Query { content: Content::Either, ..Query::object(kind, &wanted.key) };
        let selecting = || caches.overlapping(query, own).into_iter().find(|cache| cache.watch.selects(wanted));
        let cache = match caches.declared_for(query, own).or_else(selecting) {
            Some(cache) => cache,
            None => self.covering(query)?,
        };
        let cache = self.synced(cache).await?;
        self.subscriber.subscribe(Topic::Object(cache.id, wanted.key.clone()), None);
        Ok(cache)
    }

    /// The cache that holds all that `query` asks for. Unless watches are strict, there always is one.
    pub(super) fn covering(&self, query: Query<'_>) -> Result<Arc<Cache>, Error> {
        let (caches, own) = (self.scope.caches(), self.scope.watches());
        match self.config().strict_watches {
            true => caches.declared_for(query, own).ok_or_else(|| query.undeclared()),
            false => Ok(caches.covering(query, own)),
        }
    }

    /// The caches to look for strays in. With strict watches, a child can have been written through no other.
    pub(super) fn holding_children(&self, query: Query<'_>) -> Result<Vec<Arc<Cache>>, Error> {
        self.covering(query).map(|cache| vec![cache]).or_else(|undeclared| {
            let caches = self.scope.caches().overlapping(query, self.scope.watches());
            if caches.is_empty() { Err(undeclared) } else { Ok(caches) }
        })
    }
}

pub(super) fn check_scope(kind: &Kind, key: &Key) -> Result<(), Error> {
    let problem = match (kind.namespaced, key.namespace()) {
        (true, None) => "this kind needs a namespace",
        (false, Some(_)) => "this kind has no namespace",
        _ => return Ok(()),
    };
    Err(Error::Invalid { object: kind.object(key), problem: problem.into() })
}
