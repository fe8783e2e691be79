//! Makes sure that a pass does not act on a plan that the cluster no longer asks for.

use std::sync::atomic::Ordering;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use tokio::sync::oneshot;

use super::Context;
use crate::{Error, cache::Record, client::Call};

/// A root of this size may have a thousand trees that each ask, so they read its metadata alone where that will do.
const LARGE: usize = 64 * 1024;

impl Context {
    /// Makes sure, with one live read per pass, that the root as it is now still asks for this pass.
    ///
    /// Deletes do this by themselves. Call it before any other write that a stale cache must never cause. If the
    /// plan also rests on another object, read that with [`get_live`](Self::get_live) first: this waits for the plan
    /// to take in all that has been read.
    pub async fn confirm(&self) -> Result<(), Error> {
        if self.is_preview() {
            return Ok(());
        }
        if !self.confirmed.load(Ordering::Relaxed) {
            Box::pin(self.refresh_root()).await?;
            self.confirmed.store(true, Ordering::Relaxed);
        }
        // Once the supervisor has planned on what the caches hold now, it has also closed the fence if need be.
        self.scope.cache.finish_announcing();
        let (reply, planned) = oneshot::channel();
        (self.scope.controller.confirm)(self.scope.id(), reply);
        Box::pin(self.scope.leadership.during(planned)).await?.map_err(|_| Error::Superseded)?;
        self.check_current()
    }

    async fn refresh_root(&self) -> Result<(), Error> {
        let scope = &self.scope;
        let cached = scope.root().ok_or(Error::Superseded)?;
        // After a restore, which breaks the watch, another spec can have the same generation and even the same version.
        let metadata_tells = cached.json().len() >= LARGE && scope.cache.is_up();
        if !(metadata_tells && self.has_live_metadata(&cached).await?) {
            let live = self.refresh(scope.kind(), &scope.key).await?;
            live.filter(|live| *live.uid == *scope.uid).ok_or(Error::Superseded)?;
        }
        Ok(())
    }

    async fn has_live_metadata(&self, cached: &Record) -> Result<bool, Error> {
        #[derive(Deserialize)]
        struct Partial {
            metadata: ObjectMeta,
        }
        let live =
            match self.request(self.permit().await?, self.scope.kind(), &cached.key, Call::GetMetadata).await?.text {
                Ok(text) => serde_json::from_str::<Partial>(&text).ok(),
                Err(error) if error.code() == Some(404) => None,
                Err(error) => return Err(error),
            };
        Ok(live.is_some_and(|Partial { metadata }| {
            let went_back =
                metadata.resource_version.as_ref().is_some_and(|it| it.parse().is_ok_and(|it| cached.version > it));
            let live = ObjectMeta { resource_version: None, managed_fields: None, ..metadata };
            !went_back && live.generation.is_some() && Some(live) == cached.metadata()
        }))
    }
}
