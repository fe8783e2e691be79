//! A simulated controller's queue, in which work waits for a fixed time. Later changes do not postpone it.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

#[derive(Default)]
pub(super) struct Queue {
    due: BTreeMap<String, Instant>,
    /// From the pass before. What this pass does not ask for again is forgotten.
    earlier: BTreeMap<String, Instant>,
    /// Something that the controller reads has changed.
    pub(super) is_woken: bool,
}

impl Queue {
    /// Starts a pass, if there is a reason for one.
    pub(super) fn begin_pass(&mut self) -> bool {
        let is_needed = std::mem::take(&mut self.is_woken) || self.next().is_some_and(|next| next <= Instant::now());
        if is_needed {
            self.earlier = std::mem::take(&mut self.due);
        }
        is_needed
    }

    /// Queues the work unless it is queued already, and tells whether it is due.
    pub(super) fn is_due(&mut self, work: &str, object: &str, delay: Duration) -> bool {
        let (key, now) = (format!("{work} {object}"), Instant::now());
        let due = self.earlier.remove(&key).unwrap_or(now + delay);
        self.due.extend((due > now).then_some((key, due)));
        due <= now
    }

    pub(super) fn next(&self) -> Option<Instant> {
        self.due.values().min().copied()
    }
}
