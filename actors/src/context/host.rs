//! What a pass needs of its controller and its actor, without their types.

use std::{any::Any, sync::Arc};

use futures::future::BoxFuture;
use tokio::sync::oneshot;

use super::Reader;
use crate::{Access, Key, Stop, leadership::fence::Revision};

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

pub(crate) trait Host: Send + Sync {
    /// The pass's tree. Pruning and the finalizer have none.
    fn tree(&self) -> Option<Arc<str>>;

    /// [`Controller::access`](crate::Controller::access).
    fn access<'a>(&'a self, cluster: &'a Key, cx: &'a Reader) -> BoxFuture<'a, Result<Access, Stop>>;

    /// Reports the pass's state, or says why this is none.
    fn note(&self, revision: Revision, state: &dyn Any) -> Result<(), String>;

    /// Asks for all reported states to be stored. There is no answer if the root is no longer ours to write.
    fn store(&self) -> oneshot::Receiver<Result<(), Unwritten>>;
}
