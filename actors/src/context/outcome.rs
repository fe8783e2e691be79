//! How a pass ends: as the controller says, unless the runtime knows that it cannot be done.

use std::time::Duration;

use tokio::time::Instant;

use super::{Context, Reader};
use crate::{Step, Stop, write::Objection};

/// When a write that the server refused for good is sent again. Its CRD or its limits may have changed by then.
const AFTER_REFUSAL: Duration = Duration::from_secs(50 * 60);

#[derive(Debug)]
pub(crate) struct PassEnd {
    pub(crate) step: Step,
    /// What to report in place of a first `Done`, because something that the pass read may be out of date.
    pub(crate) unconfirmed: Option<Step>,
    /// The next pass is due within this time, whatever the step.
    pub(crate) wake_after: Option<Duration>,
    /// A retry before this time would be in vain.
    pub(crate) not_before: Duration,
}

impl Reader {
    /// Gives a timer to a wait that no event could end.
    pub(crate) fn with_way_out(&self, stop: Stop) -> Stop {
        if self.scope.services.caches.can_wake(&self.subscriber) {
            stop
        } else {
            stop.at_most(self.config().max_backoff)
        }
    }
}

impl Context {
    pub(crate) fn finish(&self, outcome: Result<(), Stop>) -> PassEnd {
        let (phase, now) = (self.current_phase(), Instant::now());
        self.phase(phase);
        let objection = self.writer.end_pass(now);
        if outcome.is_err() && self.writer.was_refused() {
            self.wake_after(AFTER_REFUSAL);
        }
        let is_awaited =
            self.pass.wake_after.lock().is_some() || self.pass.turns.as_ref().is_some_and(|turns| turns.has_asked());
        let outcome = outcome.map_err(|stop| if is_awaited { stop } else { self.with_way_out(stop) });
        let mut end = PassEnd {
            step: outcome.map_or_else(|stop| stop.into_step(phase), |()| Step::Done),
            unconfirmed: self.unconfirmed(),
            wake_after: *self.pass.wake_after.lock(),
            not_before: self.writer.retry_after(now),
        };
        // A failure with another cause is the controller's to tell.
        let explains = |objection: &Objection| !end.step.is_failed() || end.step.message().contains(&objection.message);
        if let Some(Objection { reason, message, until }) = objection.filter(explains) {
            end.step = Stop::retry(message).reason(reason).into_step(phase);
            end.not_before = end.not_before.max(until - now);
            end.wake_after = end.wake_after.into_iter().chain([end.not_before]).min();
        }
        end.step.edit_message(|message| self.mask(message));
        end
    }
}
