//! What a controller's `status` is computed from.

use std::collections::BTreeMap;

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};
use kube::Resource;

use crate::{
    Controller, Step, TurnSummary,
    conditions::{self, Added},
};

/// The API server's limit on a condition's message, in characters.
const MESSAGE_LIMIT: usize = 32_768;

/// One root with the latest report of each of its trees.
#[non_exhaustive]
pub struct Summary<'a, C: Controller + ?Sized> {
    /// The root as it was planned, without its status.
    pub root: &'a C::Root,
    /// The status as it stands, if there is one.
    pub stored: Option<&'a C::Status>,
    /// The slowest state of all: the first failure, else the wait with the shortest timer, else [`Step::Done`].
    pub step: &'a Step,
    /// The same for what belongs to no tree: the plan, the shared objects, pruning, last passes and the finalizer.
    pub root_step: &'a Step,
    /// The shared tree, if the plan has one.
    pub shared: Option<TreeSummary<'a, C>>,
    /// The trees, in the plan's order. There are none while the root is being deleted, or the plan has stopped without
    /// [keeping](crate::Stop::keep_trees) them.
    pub trees: Vec<TreeSummary<'a, C>>,
    /// The turns that are held, and then those that are waited for in the plan's order, pruning's included.
    pub turns: Vec<&'a TurnSummary>,
    /// Set when the full status is too large to store. Leave out per-tree lists, and say so in a condition.
    pub brief: bool,
    /// The time for transitions, in whole seconds.
    pub now: Timestamp,
    /// The controller's name.
    pub(crate) controller: &'a str,
    /// See [`Scope::reconcilers`](crate::scope::Scope::reconcilers).
    pub(crate) reconcilers: &'a BTreeMap<String, bool>,
}

/// One tree and its latest report.
#[non_exhaustive]
pub struct TreeSummary<'a, C: Controller + ?Sized> {
    /// Its name in the plan.
    pub name: &'a str,
    /// Its value in the plan.
    pub tree: &'a C::Tree,
    /// How its last pass ended. Until a pass over this very value has ended, it is ongoing with the reason `Pending`.
    pub step: &'a Step,
    /// Its state as its last pass left it, which may have been over an earlier value, or cut short. Before the first, it
    /// is the [stored](Controller::stored_states) one.
    pub state: &'a C::State,
    /// Whether a pass over this very value has ended, so that `step` is its outcome.
    pub reported: bool,
    /// `state` is not what a pass over this very value has ended with.
    pub(crate) is_interim: bool,
}

impl<C: Controller + ?Sized> Summary<'_, C> {
    /// Builds a condition for the root's generation. It keeps the transition time that it has in `stored` for as
    /// long as its status stays the same, and a message too long to store is cut.
    pub fn condition(&self, stored: &[Condition], type_: &str, holds: bool, reason: &str, message: &str) -> Condition {
        let status = if holds { "True" } else { "False" };
        let unchanged = stored.iter().find(|old| old.type_ == type_ && old.status == status);
        let message = match message.char_indices().nth(MESSAGE_LIMIT - 1) {
            Some((end, _)) => format!("{}…", &message[..end]),
            None => message.to_owned(),
        };
        Condition {
            type_: type_.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message,
            observed_generation: self.root.meta().generation,
            last_transition_time: unchanged.map_or(Time(self.now), |old| old.last_transition_time.clone()),
        }
    }

    /// Builds the [`condition`](Self::condition) that holds when all is done, with the reason and message of
    /// [`step`](Self::step).
    pub fn step_condition(&self, stored: &[Condition], type_: &str) -> Condition {
        self.condition(stored, type_, self.step.is_done(), self.step.reason(), self.step.message())
    }

    /// `stored` with the three conditions that kstatus, and so Flux and Helm, go by. One of them holds.
    ///
    /// | Condition | Holds when [`step`](Self::step) is |
    /// |---|---|
    /// | `Ready` | Done. It always has the step's reason and message |
    /// | `Reconciling` | A wait, or a failure that will be retried |
    /// | `Stalled` | A failure that only a change can fix |
    ///
    /// Where several controllers write them for one root, they are about the worst, so `Ready` holds only when all are
    /// done. For that, the message of `Reconciling` or `Stalled`, whichever does not hold, lists those that are not.
    pub fn standard_conditions(&self, stored: &[Condition]) -> Vec<Condition> {
        conditions::update(self, stored, Added::Unknown)
    }

    /// A condition that cannot be judged at present: as it is in `stored`, or else `Unknown`, with its type as reason.
    pub fn unjudged_condition(&self, stored: &[Condition], type_: &str) -> Condition {
        stored.iter().find(|old| old.type_ == type_).cloned().unwrap_or_else(|| Condition {
            status: "Unknown".into(),
            observed_generation: None,
            ..self.condition(&[], type_, false, type_, "")
        })
    }
}

/// Puts `ours` into a list of conditions that others write too. Each takes the place of the one of its type, or
/// goes last.
pub fn merge_conditions(stored: &[Condition], ours: impl IntoIterator<Item = Condition>) -> Vec<Condition> {
    let mut merged = stored.to_vec();
    for condition in ours {
        match merged.iter_mut().find(|old| old.type_ == condition.type_) {
            Some(old) => *old = condition,
            None => merged.push(condition),
        }
    }
    merged
}

/// The wall clock at the precision that the API stores, so that a time reads back equal.
pub(crate) fn now() -> Timestamp {
    let now = coppice_clock::now();
    Timestamp::from_second(now.as_second()).unwrap_or(now)
}
