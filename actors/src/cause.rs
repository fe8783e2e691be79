//! Why a pass runs.

use std::{fmt, sync::Arc};

use serde::Serialize;

use crate::ObjectName;

/// One reason for a pass. A pass may have several, since wake-ups coalesce.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "type")]
#[non_exhaustive]
pub enum Cause {
    /// The runtime has started, or has become the leader.
    Start,
    /// The tree is new, or the plan has given it another value.
    TreeChanged,
    /// An object that the tree had read has appeared or changed.
    #[non_exhaustive]
    ObjectChanged {
        /// The object.
        object: ObjectName,
        /// The field manager that wrote to it last, if the watch told. The server notes that to the second, so several
        /// may be named, and it notes nothing for a write that only removes fields.
        writer: Option<Arc<str>>,
    },
    /// An object that the tree had read is gone.
    #[non_exhaustive]
    ObjectDeleted {
        /// The object.
        object: ObjectName,
    },
    /// A watch that the tree relies on has been listed, has failed or works again, or the served kinds have changed.
    WatchChanged,
    /// A delay that the last pass asked for is over, or a resync is due.
    Timer,
    /// The last pass failed, and its backoff is over.
    Retry,
    /// A [`Trigger`](crate::Trigger), or [`Handle::wake`](crate::Handle::wake).
    Trigger,
    /// There is news of a turn that the tree holds or waits for.
    Turn,
}

impl Cause {
    pub(crate) fn label(&self) -> &'static str {
        match self {
            Self::Start => "start",
            Self::TreeChanged => "tree",
            Self::ObjectChanged { .. } | Self::ObjectDeleted { .. } => "object",
            Self::WatchChanged => "watch",
            Self::Timer => "timer",
            Self::Retry => "retry",
            Self::Trigger => "trigger",
            Self::Turn => "turn",
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Start => f.write_str("the runtime started"),
            Self::TreeChanged => f.write_str("the tree changed"),
            Self::ObjectChanged { object, writer: None } => write!(f, "{object} changed"),
            Self::ObjectChanged { object, writer: Some(writer) } => write!(f, "{object} changed (by {writer})"),
            Self::ObjectDeleted { object } => write!(f, "{object} was deleted"),
            Self::WatchChanged => f.write_str("a watch changed its state"),
            Self::Timer => f.write_str("its timer ended"),
            Self::Retry => f.write_str("a retry was due"),
            Self::Trigger => f.write_str("it was triggered"),
            Self::Turn => f.write_str("there was news of its turn"),
        }
    }
}

/// Shows a pass's causes on one line.
pub(crate) struct Causes<'a>(pub(crate) &'a [Cause]);

impl fmt::Display for Causes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(at, cause)| write!(f, "{}{cause}", if at == 0 { "" } else { ", " }))
    }
}
