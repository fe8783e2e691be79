//! Turns: which of a root's trees may be disrupted now.
//!
//! A pass asks its supervisor for a [`Turn`], and [`turns`] decides. No turn is used before [`record`] has stored it,
//! so the budget holds whoever leads next.

mod approvals;
mod budget;
mod by_tree;
mod queue;
pub(crate) mod record;
mod slots;
mod summary;
#[cfg(test)]
mod tests;
pub(crate) mod turns;

use std::{collections::BTreeSet, sync::Arc};

use tokio::sync::oneshot;

pub(crate) use self::summary::Holders;
pub use self::{
    budget::{Budget, Turn},
    summary::{TurnState, TurnSummary},
};
use crate::leadership::fence::Revision;

/// That of a tree, of a turn, or of something that a turn covers.
pub(crate) type Name = Arc<str>;
pub(crate) type Names = BTreeSet<Name>;

/// What pruning goes by where a tree's name is asked for. It holds the turns of removed trees.
pub(crate) const PRUNER: &str = "(prune)";
/// Starts the keys of a root's annotations whose values are tokens.
pub(crate) const APPROVAL_PREFIX: &str = "approval.coppice.dev/";
/// The reason of a pass that waits in a budget's queue.
pub(crate) const WAITING: &str = "WaitingForTurn";

/// From a pass to its supervisor. The pass awaits each answer, so these need not coalesce.
pub(crate) enum TurnMessage {
    Ask(Request, oneshot::Sender<Answer>),
    /// Which turns of this budget does the tree hold, and what do they cover?
    Held(&'static str, oneshot::Sender<Vec<(Name, Names)>>),
    /// The change that was approved for this budget and turn has been made.
    ApprovalUsed(&'static str, Name, oneshot::Sender<()>),
    PassEnded(PassTurns, oneshot::Sender<NextPass>),
}

/// A [`Turn`] with its defaults filled in.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Request {
    pub(crate) budget: &'static str,
    pub(crate) name: Name,
    pub(crate) covers: Names,
    /// What needs an approval, if anything.
    pub(crate) change: Option<String>,
    /// Its time has not come.
    pub(crate) is_early: bool,
    pub(crate) is_strict: bool,
    pub(crate) note: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Answer {
    Granted,
    Queued,
    /// With the token to approve.
    Unapproved(String),
    Early,
    /// The answer rests on a write of the record, after which the tree is woken.
    Recording,
    /// The plan has no such budget.
    NoBudget,
}

/// What one pass did about turns.
#[derive(Debug, Default)]
pub(crate) struct PassTurns {
    pub(crate) revision: Revision,
    pub(crate) outcome: PassOutcome,
    /// The turns that it asked for, with the answers.
    pub(crate) asked: Vec<(&'static str, Name, Answer)>,
    pub(crate) disrupted: Vec<Request>,
    /// The budgets of which it needs no turn but those above.
    pub(crate) ended: Vec<&'static str>,
    /// Writes that got no definite answer, and so may yet land.
    pub(crate) unanswered: usize,
    /// What the pass before it read has been read again from the API server.
    pub(crate) is_refreshed: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum PassOutcome {
    Done,
    Ongoing,
    /// With its message. No retry will follow.
    Failed(String),
    /// With its message. It may not have come as far as it meant to.
    Retrying(String),
    #[default]
    Superseded,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum NextPass {
    WhenWoken,
    /// A turn would end on the word of caches that may not have seen its write. Read live, and run again.
    AfterRefresh,
}
