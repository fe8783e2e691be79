//! A controller's queue, in which work waits for a fixed time. Later changes do not postpone it.

use std::time::Duration;

use coppice_actors::Context;
use tokio::time::Instant;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Delay {
    queued: Option<Instant>,
}

impl Delay {
    /// Queues the work unless it is queued already, and tells whether it is due. If not, the pass runs again then.
    pub(super) fn is_over(&mut self, length: Duration, cx: &Context) -> bool {
        let left = length.saturating_sub(self.queued.get_or_insert_with(Instant::now).elapsed());
        if !left.is_zero() {
            cx.wake_after(left);
        }
        left.is_zero()
    }

    /// The work is done, or no longer needed.
    pub(super) fn reset(&mut self) {
        self.queued = None;
    }
}
