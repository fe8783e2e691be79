//! Stores a pass's state while the pass runs.

use std::any::Any;

use super::{Context, host::Unwritten};
use crate::Error;

impl Context {
    /// Stores `state`, which is the pass's `State` or a [`Reconciler`](crate::Reconciler)'s status, and waits until the
    /// API server has it. The root's conditions and `observedGeneration` stay as they are.
    ///
    /// The runtime stores a pass's state soon after its end, so only a crash, a panic or a lost lease can lose it. Call
    /// this to survive those too: before an outside call, with the key that makes it idempotent, and after it, with
    /// its result. A superseded pass still stores its state, and then gets [`Error::Superseded`].
    pub async fn store_state<S: Any + Sync>(&self, state: &S) -> Result<(), Error> {
        if self.writer.is_preview() {
            return Ok(());
        }
        let sink = &self.pass.host;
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
        match self.pass.host.store().await.map_err(|_| Error::Superseded)? {
            Ok(()) | Err(Unwritten::TooLarge) => Ok(()),
            Err(cause) => Err(self.unstored(cause.to_string())),
        }
    }

    fn unstored(&self, cause: String) -> Error {
        Error::Unstored { object: self.scope.kind().object(&self.scope.key), cause }
    }
}
