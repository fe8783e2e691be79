//! Makes sure that a pass does not act on a plan that the cluster no longer asks for.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tokio::{sync::oneshot, time::Instant};

use super::writer::Writer;
use crate::{
    Error,
    cache::Record,
    client::{Call, managers::metadata},
};

/// A root of this size may have a thousand trees that each ask, so they read its metadata alone where that will do.
const LARGE_ROOT: usize = 64 * 1024;
/// How long deletes and turns rely on one live read. A pass may delete a thousand objects, or wait a minute for one.
const FRESH: Duration = Duration::from_secs(1);

impl Writer {
    /// Makes the next [`confirm`](Self::confirm) read the root.
    pub(crate) fn doubt_root(&self) {
        *self.pass.confirmed.lock() = None;
    }

    /// See [`Context::confirm`](crate::Context::confirm).
    pub(crate) async fn confirm(&self) -> Result<(), Error> {
        if self.is_preview() {
            return Ok(());
        }
        if self.pass.confirmed.lock().is_none_or(|at| at.elapsed() >= FRESH) {
            Box::pin(async { self.in_cluster(self.scope.at_home()).refresh_root().await }).await?;
            *self.pass.confirmed.lock() = Some(Instant::now());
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
        let metadata_tells = cached.json().len() >= LARGE_ROOT && scope.cache.is_up();
        if !(metadata_tells && self.has_live_metadata(&cached).await?) {
            let live = self.refresh(scope.kind(), &scope.key).await?;
            live.filter(|live| *live.uid == *scope.uid).ok_or(Error::Superseded)?;
        }
        Ok(())
    }

    async fn has_live_metadata(&self, cached: &Record) -> Result<bool, Error> {
        let live = match self.fetch(self.scope.kind(), &cached.key, Call::GetMetadata).await {
            Ok(text) => metadata(&text),
            Err(error) if error.code() == Some(404) => None,
            Err(error) => return Err(error),
        };
        Ok(live.is_some_and(|metadata| {
            let went_back =
                metadata.resource_version.as_ref().is_some_and(|it| it.parse().is_ok_and(|it| cached.version > it));
            let live = ObjectMeta { resource_version: None, managed_fields: None, ..metadata };
            !went_back && live.generation.is_some() && Some(live) == cached.metadata()
        }))
    }
}
