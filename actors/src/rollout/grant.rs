//! A granted turn and an approval, each with what the record stores of it.

use std::time::Duration;

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{Name, Names, RecordedTurn};

/// Counts the changes to what the record should hold. A pass waits until the record has caught up with its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Serial(u64);

impl Serial {
    pub(super) fn advance(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct StoredBudget {
    pub(super) turns: Vec<StoredGrant>,
    pub(super) approvals: Vec<StoredApproval>,
    /// Trees that were not done when the record was made, and so may have held a turn in one that was lost.
    pub(super) unfinished: Vec<Name>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) history: Vec<RecordedTurn>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(super) struct StoredGrant {
    pub(super) name: Name,
    pub(super) tree: Name,
    pub(super) covers: Names,
    /// A write under it may be on its way.
    pub(super) writing: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) rested: Option<Time>,
}

impl StoredGrant {
    /// One that holds as much, and for as long, as either.
    pub(super) fn widened(mut self, other: Grant) -> Self {
        self.covers.extend(other.covers);
        self.writing |= other.writing.is_some();
        self.rested = self.rested.zip(other.rested).map(|(one, other)| one.max(other));
        self
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(super) struct StoredApproval {
    pub(super) name: Name,
    /// Left out if it is the name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) tree: Option<Name>,
    pub(super) change: String,
    pub(super) token: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) given: Option<Time>,
}

#[derive(Default)]
pub(super) struct Grant {
    pub(super) covers: Names,
    pub(super) note: Option<String>,
    /// Set while a write may be on its way, to the change of the record that says so.
    pub(super) writing: Option<Serial>,
    pub(super) doubt: Doubt,
    /// Something may have been written under it.
    pub(super) is_used: bool,
    pub(super) is_hurried: bool,
    /// Set while it soaks, to when its disruption ended.
    pub(super) rested: Option<Time>,
    /// Its holder has been told that the soak is over.
    pub(super) is_due: bool,
}

/// Why the caches may not show a grant's write. It cannot end while they may not.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Doubt {
    #[default]
    None,
    /// The write got no answer, and may land until then.
    MayLand(Instant),
    /// It has landed or never will, but nothing has been read from the API server since.
    Unread,
    /// Its holder has been told to read again.
    Reading,
}

impl Grant {
    /// One that another process granted. `late` is how long after it was sent a request may still take effect.
    pub(super) fn inherited(stored: StoredGrant, now: Instant, late: Duration) -> Self {
        let doubt = if stored.writing { Doubt::MayLand(now + late) } else { Doubt::Unread };
        let (StoredGrant { covers, rested, .. }, writing) = (stored.clone(), stored.writing.then(Serial::default));
        Self { covers, writing, doubt, is_used: true, rested, ..Self::default() }
    }

    pub(super) fn is_stored_as(&self, stored: &StoredGrant) -> bool {
        (&self.covers, &self.rested) == (&stored.covers, &stored.rested) && (self.writing.is_some() || !stored.writing)
    }

    pub(super) fn soaks_until(&self, soak: Duration) -> Option<Timestamp> {
        Some(self.rested.as_ref()?.0.checked_add(soak).unwrap_or(Timestamp::MAX))
    }
}

/// The record holds whole seconds. They are rounded up, so that no soak is cut short.
pub(super) fn stored_time(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second() + i64::from(time.subsec_nanosecond() > 0)).unwrap_or(time))
}

/// The token of one change. It is random, so that none can be foreseen or comes twice.
pub(super) struct Approval {
    pub(super) change: String,
    pub(super) token: String,
    /// The change of the record that added it or, if it is spent, took it out.
    pub(super) since: Serial,
    /// A turn has been granted on it, so the record no longer has it. It stays here for a write that is tried again.
    pub(super) is_spent: bool,
    /// When the token was first seen on the root, if the budget has a history.
    pub(super) given: Option<Time>,
}

impl Approval {
    pub(super) fn new(change: &str, since: Serial) -> Self {
        Self {
            change: change.into(),
            token: format!("{:012x}", fastrand::u64(..) >> 16),
            since,
            is_spent: false,
            given: None,
        }
    }
}
