//! What a status is told about turns.

use k8s_openapi::jiff::Timestamp;

use super::{Name, TurnRequest};
use crate::Step;

/// Starts the keys of a root's annotations whose values are tokens.
pub(super) const APPROVAL_PREFIX: &str = "approval.coppice.dev/";
/// The longest name in an annotation's key.
const ANNOTATION_NAME: usize = 63;

/// A turn that is held or waited for. See [`Summary::turns`](crate::Summary::turns).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TurnSummary {
    /// Its budget's name.
    pub budget: &'static str,
    /// Its name, which by default is its tree's.
    pub name: String,
    /// The tree whose it is, or `(prune)`.
    pub tree: String,
    /// What it disrupts.
    pub covers: Vec<String>,
    /// The note that it was asked for with. A restart forgets that of a held turn.
    pub note: Option<String>,
    /// Where it stands.
    pub state: TurnState,
    /// The turn that a waiting one lets [go first](crate::Turn::behind).
    pub behind: Option<String>,
    /// Set while a held turn only [soaks](crate::Budget::soak).
    pub soaks_until: Option<Timestamp>,
    /// A held turn was granted on its [`hurry`](Self::hurry) annotation. A restart forgets that.
    pub is_hurried: bool,
    /// The key and the value of the annotation that [hurries](crate::Turn::may_be_hurried) a turn which waits.
    pub hurry: Option<(String, String)>,
}

/// Where a turn stands.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum TurnState {
    /// It has been granted, and has not ended.
    Held,
    /// It waits for a slot.
    Queued,
    /// It waits for the root to get an annotation.
    #[non_exhaustive]
    Unapproved {
        /// The annotation's key.
        annotation: String,
        /// Its value, which approves this one change once.
        token: String,
    },
    /// It waits for this time.
    NotBefore(Timestamp),
}

impl TurnSummary {
    pub(crate) fn of(request: &TurnRequest, tree: &Name, state: TurnState, hurry: Option<String>) -> Self {
        Self {
            budget: request.budget,
            name: request.name.to_string(),
            tree: tree.to_string(),
            covers: request.covers.iter().map(Name::to_string).collect(),
            note: request.terms.note.clone(),
            state,
            behind: request.terms.behind.as_deref().map(Into::into),
            soaks_until: None,
            is_hurried: false,
            hurry: hurry.map(|token| (Self::annotation(&request.name), token)),
        }
    }

    /// The key under which an approval is suggested. Any with the prefix will do, since the token names its turn.
    pub(crate) fn annotation(turn: &str) -> String {
        let valid = turn.chars().map(|it| if it.is_ascii_alphanumeric() || "._".contains(it) { it } else { '-' });
        let name: String = valid.take(ANNOTATION_NAME).collect();
        let name = name.trim_matches(|it: char| !it.is_ascii_alphanumeric());
        format!("{APPROVAL_PREFIX}{}", if name.is_empty() { "turn" } else { name })
    }
}

/// Who uses a root's budgets. It goes to the aggregator and not to those who wait, so passing a turn wakes one tree.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Holders {
    pub(crate) held: Vec<TurnSummary>,
    /// For each budget, whom its queue waits for.
    pub(crate) causes: Vec<(&'static str, String)>,
    /// Why the record cannot be read or stored.
    pub(crate) failure: Option<Step>,
}

impl Holders {
    /// A waiting pass's step, with whom it waits for now.
    pub(crate) fn explain(&self, step: &Step, waits: &[TurnSummary]) -> Option<Step> {
        let Step::Ongoing { reason, message, after } = step else { return None };
        let queued = waits.iter().find(|wait| wait.state == TurnState::Queued && reason == super::WAITING)?;
        let (_, cause) = self.causes.iter().find(|(budget, cause)| *budget == queued.budget && !cause.is_empty())?;
        Some(Step::Ongoing { reason: reason.clone(), message: format!("{message}: {cause}"), after: *after })
    }
}
