//! How long a status waits for first reports, before it shows the trees that owe one as pending.

use std::time::Duration;

use tokio::time::Instant;

use crate::{actor::messages::StoredStatus, cache::FIRST_LIST};

const AFTER_CHANGE: Duration = Duration::from_secs(1);
/// While first reports come in this close together, the wait goes on, up to [`LONGEST_AFTER_CHANGE`]. A status written
/// in the middle of a change to many trees would be outdated at once, and costs the API server as much as fifty of them.
const BURST_GAP: Duration = Duration::from_millis(250);
const LONGEST_AFTER_CHANGE: Duration = Duration::from_secs(5);
/// While requests queue for a busy server and no report is bad, the wait doubles, up to this. A status that said only
/// "pending" for each of thousands of roots would make that queue half as long again.
const LONGEST_WHILE_BUSY: Duration = Duration::from_secs(60);
/// The wait after a start, counted from the latest first report or first list. The stored status is probably right,
/// and one that showed the trees as pending would make it flap.
const AFTER_START: Duration = Duration::from_secs(5);

/// What passes may be waiting for, through no fault of their own.
#[derive(Clone, Copy, Default)]
pub(super) struct Delays {
    /// The last moment at which a first list was awaited.
    pub(super) listed: Option<Instant>,
    /// Their requests are queued, and the queue is moving.
    pub(super) is_busy: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Hold {
    AfterChange {
        since: Instant,
        until: Instant,
        /// How far a busy server has put the end off, unless there is news that cannot wait.
        busy_until: Option<Instant>,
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
        Self::AfterChange { since: now, until: now + AFTER_CHANGE, busy_until: Some(now) }
    }

    pub(super) fn ended(now: Instant) -> Self {
        Self::AfterChange { since: now, until: now, busy_until: None }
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
            Self::AfterChange { since, until, .. } if now < *until => {
                *until = (*until).max((now + BURST_GAP).min(*since + LONGEST_AFTER_CHANGE));
            }
            Self::AfterChange { .. } => {}
            Self::AfterStart { progressed, .. } => *progressed = now,
        }
    }

    /// The root has changed, or a child is not done.
    pub(super) fn distrust(&mut self) {
        let (Self::AfterStart { trusted_until: until, .. } | Self::AfterChange { busy_until: until, .. }) = self;
        *until = None;
    }

    pub(super) fn end(&mut self, now: Instant, delays: impl FnOnce() -> Delays) -> Instant {
        match *self {
            Self::AfterChange { until, busy_until: None, .. } => until,
            Self::AfterChange { since, until, busy_until: Some(ref mut busy_until) } => {
                if until.max(*busy_until) <= now && delays().is_busy {
                    *busy_until = since + (2 * (now - since)).min(LONGEST_WHILE_BUSY);
                }
                until.max(*busy_until)
            }
            Self::AfterStart { progressed, trusted_until } => {
                let quiet = delays().listed.map_or(progressed, |listed| listed.max(progressed)) + AFTER_START;
                trusted_until.map_or(quiet, |until| until.max(quiet))
            }
        }
    }
}
