//! Reads a Secret without caching any other's data, and keeps its values out of what the runtime writes.

use std::sync::Arc;

use super::Reader;
use crate::{
    Error,
    cache::{Cache, Record, Topic},
    object::Kind,
};

impl Reader {
    /// The object to decode for a cached `record`. Of a Secret the cache may have the metadata alone, and the rest is
    /// then fetched once for each version, and held for as long as anything reads it.
    pub(super) async fn with_data(
        &self,
        cache: &Cache,
        kind: &Kind,
        record: Option<Arc<Record>>,
    ) -> Result<Option<Arc<Record>>, Error> {
        let record = match record {
            Some(known) if kind.is_secret() && !kind.metadata_only && cache.watch.metadata_only => {
                let slot = self.subscriber.slot(Topic::Object(cache.id, known.key.clone()));
                let mut whole = slot.lock().await;
                if whole.as_ref().is_none_or(|whole| whole.version < known.version || whole.uid != known.uid) {
                    *whole = Box::pin(self.scope.fetch(kind, &known.key)).await?;
                }
                whole.clone()
            }
            record => record,
        };
        self.secrets.note(kind, record.as_ref());
        Ok(record)
    }

    /// Makes the root's passes mask what this plan has read too, since their trees may have been given it.
    pub(crate) fn pass_secrets_on(&self) {
        *self.scope.planned_secrets.lock() = self.secrets.all();
    }

    pub(crate) fn mask(&self, text: &mut String) {
        let planned = self.scope.planned_secrets.lock().clone();
        self.secrets.mask(&planned, text);
    }

    pub(crate) fn masked(&self, text: &str) -> String {
        let mut text = text.to_owned();
        self.mask(&mut text);
        text
    }
}
