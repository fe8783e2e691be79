//! Reads that go to the API server and not to a cache.

use std::sync::Arc;

use serde::Deserialize;

use super::{Context, watches::check_scope};
use crate::{
    Error, Key, Object, Watch,
    cache::{Record, Topic},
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
        self.read_live(Kind::of::<K>(), key.into()).await
    }

    pub(super) async fn read_live<K: AnyObject>(&self, kind: Kind, key: Key) -> Result<Option<K>, Error> {
        check_scope(&kind, &key)?;
        self.subscriber.subscribe(Topic::Object(self.scope.services.caches.id(&kind), key.clone()), None);
        self.writer.refresh(&kind, &key).await?.map(|record| record.decode(&kind)).transpose()
    }

    /// Makes sure, with one live read per pass, that the root as it is now still asks for this pass.
    ///
    /// Deletes do this by themselves. Call it before any other write that a stale cache must never cause. If the
    /// plan also rests on another object, read that with [`get_live`](Self::get_live) first: this waits for the plan
    /// to take in all that has been read.
    pub async fn confirm(&self) -> Result<(), Error> {
        self.writer.confirm().await
    }

    /// Reads all objects of a kind from the API server, for a last check before a write that a stale cache must never
    /// cause. It subscribes to nothing, and leaves out those that do not decode.
    pub async fn list_live<K: Object>(&self) -> Result<Vec<K>, Error> {
        let (kind, collection) = (Kind::of::<K>(), Watch::all::<K>().collection());
        let (mut objects, mut next) = (Vec::new(), None);
        loop {
            let take = |text: &str| {
                let record = Arc::new(Record::parse(&kind, text)?);
                self.secrets.note(&kind, Some(&record));
                objects.extend(record.decode(&kind).ok());
                Ok(())
            };
            let permit = self.writer.permit().await?;
            let rest = Box::pin(permit.run(self.scope.services.api.list(&collection, next, take))).await?;
            let invalid = |error: serde_json::Error| Error::Invalid {
                object: kind.object(&Key::from("")),
                problem: error.to_string(),
            };
            next = serde_json::from_str::<Page>(&rest).map_err(invalid)?.metadata.continue_.filter(|it| !it.is_empty());
            if next.is_none() {
                return self.check_current().map(|()| objects);
            }
        }
    }
}
