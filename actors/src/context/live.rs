//! Reads that go to the API server and not to a cache.

use std::{borrow::Cow, collections::BTreeSet, sync::Arc};

use fnv::FnvHashMap;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;

use super::{Context, watches::check_scope};
use crate::{
    Error, Key, Object, Watch,
    cache::{Content, Query, Record, Topic},
    object::{AnyObject, Kind},
};

#[derive(Deserialize)]
struct Page {
    metadata: kube::api::ListMeta,
}

impl Context {
    /// Reads one object from the API server and not from a cache. It opens no watch, so it subscribes the pass only
    /// if something else watches the object.
    pub async fn get_live<K: Object>(&self, key: impl Into<Key>) -> Result<Option<K>, Error> {
        self.read_live(self.scope.kind_of::<K>(), key.into()).await
    }

    pub(super) async fn read_live<K: AnyObject>(&self, kind: Kind, key: Key) -> Result<Option<K>, Error> {
        check_scope(&kind, &key)?;
        self.subscriber.subscribe(Topic::Object(self.scope.caches().id(&kind), key.clone()), None);
        self.writer.refresh(&kind, &key).await?.map(|record| record.decode(&kind)).transpose()
    }

    /// Makes sure, with a live read, that the root as it is now still asks for this pass.
    ///
    /// Deletes and turns do this by themselves, unless it has been done in the last second.
    /// Call it before any other write that a stale cache must never cause. If the plan also rests on another object,
    /// read that with [`get_live`](Self::get_live) first: this waits for the plan to take in all that has been read.
    pub async fn confirm(&self) -> Result<(), Error> {
        self.writer.doubt_root();
        self.writer.confirm().await
    }

    /// Reads all objects of a kind from the API server, for a last check before a write that a stale cache must never
    /// cause. It subscribes to nothing, and leaves out those that do not decode.
    pub async fn list_live<K: Object>(&self) -> Result<Vec<K>, Error> {
        let (kind, mut objects) = (self.scope.kind_of::<K>(), Vec::new());
        let take = |text: &str| {
            let record = Arc::new(Record::parse(&kind, text)?);
            self.secrets.note(&kind, Some(&record));
            objects.extend(record.decode(&kind).ok());
            Ok(())
        };
        self.list_pages(Watch::all::<K>(), take).await.map(|()| objects)
    }

    /// Brings the cache up to date with the objects that match `selector`, however far its watch lags.
    ///
    /// It lists their metadata, and gets only those that the cache has in another version. Whoever has read one of those
    /// is woken. It needs `get` on the kind, and a watch that covers all namespaces.
    pub async fn catch_up<K: Object>(&self, selector: &Selector) -> Result<(), Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Metadata<'a> {
            namespace: Option<&'a str>,
            name: Cow<'a, str>,
            resource_version: &'a str,
        }
        #[derive(Deserialize)]
        struct Item<'a> {
            #[serde(borrow)]
            metadata: Metadata<'a>,
        }
        let kind = self.scope.kind_of::<K>();
        let cache = self.synced(self.covering(Query::list(&kind, None, selector, Content::Either))?).await?;
        let mut listed = FnvHashMap::default();
        let take = |text: &str| {
            let Item { metadata } = serde_json::from_str(text).map_err(|error| malformed(&kind, &error))?;
            listed.insert(Key::new(metadata.namespace, &metadata.name), metadata.resource_version.parse().ok());
            Ok(())
        };
        self.list_pages(Watch::all::<K>().labelled(selector.clone()).metadata_only(), take).await?;
        let mut cached = cache.store.read().candidates(None, None);
        cached.retain(|it| {
            selector.matches(&it.labels) && listed.remove(&it.key).flatten().is_none_or(|live: u64| live > it.version)
        });
        for key in cached.iter().map(|it| &it.key).chain(listed.keys()).collect::<BTreeSet<_>>() {
            self.writer.refresh(&kind, key).await?;
        }
        cache.finish_announcing();
        Ok(())
    }

    pub(super) async fn list_pages(
        &self,
        mut watch: Watch,
        mut take: impl FnMut(&str) -> Result<(), Error>,
    ) -> Result<(), Error> {
        watch.kind = self.scope.here(&watch.kind);
        let (collection, mut next) = (watch.collection(), None);
        loop {
            let permit = self.writer.permit().await?;
            let rest = Box::pin(permit.run(self.scope.caches().api().list(&collection, next, &mut take))).await?;
            let page: Page = serde_json::from_str(&rest).map_err(|error| malformed(&watch.kind, &error))?;
            next = page.metadata.continue_.filter(|it| !it.is_empty());
            if next.is_none() {
                return self.check_current();
            }
        }
    }
}

fn malformed(kind: &Kind, error: &serde_json::Error) -> Error {
    Error::Invalid { object: kind.object(&Key::from("")), problem: error.to_string() }
}
