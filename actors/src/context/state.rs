//! Stores a pass's state while the pass runs.

use std::any::Any;

use tokio::sync::oneshot;

use super::Context;
use crate::{Error, leadership::fence::Revision};

/// Why a status was not written.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Unwritten {
    #[error("its status would be too large with the trees' states")]
    TooLarge,
    /// The same write would fail again.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Failed(String),
}

/// The way to the aggregator, without the controller's types.
pub(crate) trait StateSink: Send + Sync {
    /// Reports the pass's state, or says why this is none.
    fn note(&self, revision: Revision, state: &dyn Any) -> Result<(), String>;

    /// Asks for all reported states to be stored. There is no answer if the root is no longer ours to write.
    fn store(&self) -> oneshot::Receiver<Result<(), Unwritten>>;
}

impl Context {
    /// Stores `state`, which is the pass's `State` or a [`Reconciler`](crate::Reconciler)'s status, and waits until the
    /// API server has it. The root's conditions and `observedGeneration` stay as they are.
    ///
    /// The runtime stores a pass's state soon after its end, so only a crash, a panic or a lost lease can lose it. Call
    /// this to survive those too: before an outside call, with the key that makes it idempotent, and after it, with
    /// its result. A superseded pass still stores its state, and then gets [`Error::Superseded`].
    pub async fn store_state<S: Any + Sync>(&self, state: &S) -> Result<(), Error> {
        let Some(sink) = &self.states else { return Ok(()) };
        sink.note(self.writer.revision, state).map_err(|cause| self.unstored(cause))?;
        sink.store().await.map_err(|_| Error::Superseded)?.map_err(|cause| self.unstored(cause.to_string()))?;
        self.check_current()
    }

    /// Whether this pass's tree has changed or been removed, or the runtime is stopping, so that its writes would fail.
    pub fn is_superseded(&self) -> bool {
        !self.writer.is_preview() && self.check_current().is_err()
    }

    /// Waits until the status has the states that the root's trees have reported, if it has room for them.
    pub(crate) async fn store_reported(&self) -> Result<(), Error> {
        let Some(sink) = &self.states else { return Ok(()) };
        match sink.store().await.map_err(|_| Error::Superseded)? {
            Ok(()) | Err(Unwritten::TooLarge) => Ok(()),
            Err(cause) => Err(self.unstored(cause.to_string())),
        }
    }

    fn unstored(&self, cause: String) -> Error {
        Error::Unstored { object: self.scope.kind().object(&self.scope.key), cause }
    }
}
