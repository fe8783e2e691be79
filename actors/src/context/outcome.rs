//! How a pass ends: as the controller says, unless the runtime knows that it cannot be done.

use std::time::Duration;

use tokio::time::Instant;

use super::{Context, objection::Objection};
use crate::{Step, Stop};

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

impl Context {
    pub(super) fn object(&self, objection: Objection) {
        self.objection.lock().get_or_insert(objection);
    }

    pub(crate) fn finish(&self, outcome: Result<(), Stop>) -> PassEnd {
        let (phase, now) = (self.current_phase(), Instant::now());
        self.phase(phase);
        let fight = self.limits.history.lock().end_pass(now);
        let objection = self.objection.lock().take().or(fight.map(|(text, until)| Objection::contested(text, until)));
        let mut end = PassEnd {
            step: outcome.map_or_else(|stop| stop.into_step(phase), |()| Step::Done),
            unconfirmed: self.unconfirmed(),
            wake_after: *self.wake_after.lock(),
            not_before: self.limits.last_request.retry_at().map_or(Duration::ZERO, |at| at - now),
        };
        // A failure with another cause is the controller's to tell.
        let explains = |objection: &Objection| !end.step.is_failed() || end.step.message().contains(&objection.message);
        if let Some(Objection { reason, message, until }) = objection.filter(explains) {
            end.step = Stop::retry(message).reason(reason).into_step(phase);
            end.not_before = end.not_before.max(until - now);
            end.wake_after = end.wake_after.into_iter().chain([end.not_before]).min();
        }
        end
    }
}
