//! Whether the trees' states need a write of their own, and who waits for it.
//!
//! They usually go out with the status. But that waits for first reports, has no trees while the root has no plan, and
//! is not written during a shutdown.

use tokio::sync::oneshot;

use crate::{actor::messages::Extent, context::host::Unwritten};

/// A write of the states that is due or in flight. Dropping it tells those who wait that the root is no longer ours.
pub(super) struct PendingStore {
    pub(super) extent: Extent,
    pub(super) waiting: Vec<oneshot::Sender<Result<(), Unwritten>>>,
}

impl PendingStore {
    pub(super) fn unasked() -> Self {
        Self { extent: Extent::ReadBack, waiting: Vec::new() }
    }

    /// Makes this one write do for `due` too.
    pub(super) fn join(self, due: &mut Option<Self>) {
        let due = due.get_or_insert_with(Self::unasked);
        due.extent = due.extent.max(self.extent);
        due.waiting.extend(self.waiting);
    }

    pub(super) fn answer(self, result: &Result<(), Unwritten>) {
        self.waiting.into_iter().for_each(|reply| _ = reply.send(result.clone()));
    }
}
