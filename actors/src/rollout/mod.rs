//! Turns: which of a root's trees may be disrupted now.
//!
//! [`decide`] is the whole rule. [`ledger`] holds what it is applied to, and [`turns`] stores each grant in the
//! [`record`] before a pass may use it, so that the budget holds whoever leads next.

mod budget;
mod by_tree;
mod decide;
mod disruptions;
mod grant;
mod history;
mod ledger;
mod ledgers;
pub(crate) mod observer;
mod queue;
pub(crate) mod record;
mod summary;
#[cfg(test)]
mod tests;
pub(crate) mod turns;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;

pub use self::{
    budget::{Budget, Turn},
    history::RecordedTurn,
    summary::{TurnState, TurnSummary},
};
pub(crate) use self::{decide::conditions, ledgers::Participant, summary::Holders};
use crate::leadership::fence::Revision;

/// The name of a tree, of a turn, or of something that a turn covers.
pub(crate) type Name = Arc<str>;
pub(crate) type Names = BTreeSet<Name>;

/// The name that pruning has among the trees. It holds the turns of removed trees.
pub(crate) const PRUNER: &str = "(prune)";
/// The reason of a pass that waits in a budget's queue.
pub(crate) const WAITING: &str = "WaitingForTurn";

/// The monotonic clock and the wall clock.
type Now = (tokio::time::Instant, Timestamp);

/// The form of a token that also lets its turn go at once.
pub(crate) fn hurried(token: &str) -> String {
    format!("{token}-now")
}

/// The tokens in a root's annotations.
pub(crate) fn tokens(root: &kube::api::ObjectMeta) -> BTreeSet<String> {
    let approvals = root.annotations.iter().flatten().filter(|(key, _)| key.starts_with(summary::APPROVAL_PREFIX));
    approvals.map(|(_, token)| token.trim().to_owned()).collect()
}

/// A [`Turn`] with its defaults filled in.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TurnRequest {
    pub(crate) budget: &'static str,
    pub(crate) name: Name,
    pub(crate) covers: Names,
    pub(crate) terms: Terms,
}

/// The conditions that a pass puts on its own turn. The methods of [`Turn`] describe them.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Terms {
    /// The digests of the change that has a token: the present one, and then any former ones.
    pub(crate) change: Vec<String>,
    pub(crate) needs_approval: bool,
    pub(crate) may_be_hurried: bool,
    pub(crate) is_urgent: bool,
    pub(crate) not_before: Option<Timestamp>,
    pub(crate) not_after: Option<Timestamp>,
    pub(crate) behind: Option<Name>,
    pub(crate) is_postponed: bool,
    pub(crate) is_preparatory: bool,
    pub(crate) is_strict: bool,
    pub(crate) note: Option<String>,
}

/// What a turn waits for.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum TurnWait {
    /// Its own pass has postponed it.
    Postponed,
    /// This token, in an annotation of the root.
    Approval(String),
    Time(Timestamp),
    /// Its time has run out since its pass looked at the clock.
    Expired,
    /// The turn with this name, which its own pass lets go first.
    Other(Name),
    Slot,
    /// The record cannot be read or stored.
    Record,
}

/// How far a pass wants to go with a turn.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Asking {
    /// It joins the queue, and learns whether it is next.
    ToQueue,
    ToWrite,
}

/// What one pass did about turns.
#[derive(Debug, Default)]
pub(crate) struct PassTurns {
    pub(crate) revision: Revision,
    pub(crate) outcome: PassOutcome,
    /// The budgets and names of the turns that it asked for, each with the last answer.
    pub(crate) asked: BTreeMap<(&'static str, Name), Result<(), TurnWait>>,
    /// Those of them that it was granted.
    pub(crate) granted: BTreeSet<(&'static str, Name)>,
    pub(crate) disrupted: Vec<TurnRequest>,
    /// The budgets of which it needs no turn but those that it calls disrupted.
    pub(crate) ended: Vec<&'static str>,
    /// One of its writes got no definite answer, and so may yet land.
    pub(crate) has_unanswered: bool,
    /// Another cluster that it needs is away, for who knows how long, so it holds up no other by its place in the queue.
    pub(crate) is_cut_off: bool,
    /// Something that it had read was deleted while it ran.
    pub(crate) saw_deletion: bool,
    /// What the pass before it read has been read again from the API server.
    pub(crate) is_refreshed: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum PassOutcome {
    Done,
    Ongoing,
    /// It failed with this message, and no retry will follow.
    Failed(String),
    /// It failed with this message, perhaps before it came to ask.
    Retrying(String),
    #[default]
    Superseded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum NextPass {
    WhenWoken,
    /// A turn would end on the word of caches that may not have seen its write. Read live, and run again.
    AfterRefresh,
}
