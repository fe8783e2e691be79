//! How long a status waits for first reports, before it shows the trees that owe one as pending.

use std::time::Duration;

use tokio::time::Instant;

use crate::{actor::messages::StoredStatus, cache::FIRST_LIST};

const AFTER_CHANGE: Duration = Duration::from_secs(1);
/// While first reports come in this close together, the wait goes on, up to [`LONGEST_AFTER_CHANGE`]. A status written
/// in the middle of a change to many trees would be outdated at once, and costs the API server as much as fifty of them.
const BURST_GAP: Duration = Duration::from_millis(250);
const LONGEST_AFTER_CHANGE: Duration = Duration::from_secs(5);
/// The wait after a start, counted from the latest first report or first list. The stored status is probably right,
/// and one that showed the trees as pending would make it flap.
const AFTER_START: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub(super) enum Hold {
    AfterChange {
        since: Instant,
        until: Instant,
    },
    AfterStart {
        /// The latest first report.
        progressed: Instant,
        /// While nothing speaks against the stored status, it stands until then however slow the passes are.
        trusted_until: Option<Instant>,
    },
}

impl Hold {
    pub(super) fn after_change(now: Instant) -> Self {
        Self::AfterChange { since: now, until: now + AFTER_CHANGE }
    }

    pub(super) fn after_start(stored: StoredStatus, now: Instant) -> Self {
        let trusted_until = (stored == StoredStatus::Current).then_some(now + FIRST_LIST);
        match stored {
            StoredStatus::Absent => Self::after_change(now),
            _ => Self::AfterStart { progressed: now, trusted_until },
        }
    }

    /// A child has sent its first report.
    pub(super) fn progress(&mut self, now: Instant) {
        match self {
            Self::AfterChange { since, until } if now < *until => {
                *until = (*until).max((now + BURST_GAP).min(*since + LONGEST_AFTER_CHANGE));
            }
            Self::AfterChange { .. } => {}
            Self::AfterStart { progressed, .. } => *progressed = now,
        }
    }

    /// The root has changed, or a child is not done.
    pub(super) fn distrust(&mut self) {
        if let Self::AfterStart { trusted_until, .. } = self {
            *trusted_until = None;
        }
    }

    /// `listed` is the last moment at which a pass may have been waiting for a first list.
    pub(super) fn end(self, listed: impl FnOnce() -> Option<Instant>) -> Instant {
        match self {
            Self::AfterChange { until, .. } => until,
            Self::AfterStart { progressed, trusted_until } => {
                let quiet = listed().map_or(progressed, |listed| listed.max(progressed)) + AFTER_START;
                trusted_until.map_or(quiet, |until| until.max(quiet))
            }
        }
    }
}
