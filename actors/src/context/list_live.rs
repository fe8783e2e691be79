//! A list that comes from the API server and not from a cache.

use std::sync::Arc;

use serde::Deserialize;

use super::Context;
use crate::{Error, Key, Object, Watch, cache::Record, object::Kind};

#[derive(Deserialize)]
struct Page {
    metadata: kube::api::ListMeta,
}

impl Context {
    /// Reads all objects of a kind from the API server, for a last check before a write that a stale cache must never
    /// cause. It subscribes to nothing, and leaves out those that do not decode.
    pub async fn list_live<K: Object>(&self) -> Result<Vec<K>, Error> {
        let (kind, collection) = (Kind::of::<K>(), Watch::all::<K>().collection());
        let (mut objects, mut next) = (Vec::new(), None);
        loop {
            let take = |text: &str| {
                let record = Arc::new(Record::parse(&kind, text)?);
                self.note_secret(&kind, Some(&record));
                objects.extend(record.decode(&kind).ok());
                Ok(())
            };
            let permit = self.permit().await?;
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
