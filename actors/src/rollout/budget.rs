//! What a plan and a pass say about turns.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::{Name, Names, Terms, TurnRequest, decide::Slots, disruptions::Disruptions};

/// How many trees may be disrupted at once, and in which order. See [`Plan::budget`](crate::Plan::budget).
///
/// Granted turns are stored before they are used, in one ConfigMap that the root owns. It has the label
/// [`RECORD_LABEL`](Self::RECORD_LABEL), and the runtime needs `get`, `list`, `watch`, `create` and `patch` on it.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Budget {
    pub(crate) name: &'static str,
    pub(crate) limit: usize,
    pub(crate) order: Option<Vec<String>>,
    pub(crate) namespace: Option<String>,
    pub(crate) soak: Duration,
    pub(crate) remembered: usize,
    pub(crate) stops_at_failure: bool,
}

impl Budget {
    /// The name of a budget that has not been given one.
    pub const DEFAULT: &str = "default";
    /// The label of a rollout record. Pruning spares an object that has it.
    pub const RECORD_LABEL: &str = "coppice.dev/rollout-record";

    /// At most `limit` at once, in the plan's order. With 0, no turn is granted.
    pub fn new(limit: usize) -> Self {
        let (order, namespace, soak, remembered, stops_at_failure) = Default::default();
        Self { name: Self::DEFAULT, limit, order, namespace, soak, remembered, stops_at_failure }
    }

    /// Names the budget, for a plan that has several. A [`Turn`] chooses one with [`of`](Turn::of).
    pub fn named(mut self, name: &'static str) -> Self {
        self.name = name;
        self
    }

    /// Replaces the plan's order: the turns with these names go first, and the rest follow by name.
    pub fn order(mut self, first: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.order = Some(first.into_iter().map(Into::into).collect());
        self
    }

    /// Makes a turn keep its slots for this long after its disruption is over. If its tree reports another, the time
    /// starts again after that. It goes by the wall clock, and so outlasts a restart.
    pub fn soak(mut self, time: Duration) -> Self {
        self.soak = time;
        self
    }

    /// Starts no further turn while the last pass of a tree that holds one has failed. Without this, that tree keeps its
    /// own slot, and the rollout goes on through the others.
    pub fn stop_at_failure(mut self) -> Self {
        self.stops_at_failure = true;
        self
    }

    /// Keeps the last `turns` in the record, and at most 200. [`history`](Self::history) reads them.
    pub fn remembering(mut self, turns: usize) -> Self {
        self.remembered = turns.min(200);
        self
    }

    /// Where a cluster-scoped root's record is kept. The default is the client's namespace.
    pub fn recorded_in(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = Some(namespace.into());
        self
    }

    /// Whether all these turns could be held at once if nothing else were disrupted. It lets a tool foresee the waves of a
    /// rollout by the rule that the runtime applies.
    pub fn admits(&self, turns: &[Turn]) -> bool {
        let requests: Vec<_> = turns.iter().map(|turn| turn.request(&Name::default())).collect();
        let disrupted = Disruptions::default();
        let mut slots = Slots::new(self.limit, &disrupted, []);
        requests.iter().all(|request| slots.take(request).is_some())
    }
}

/// The right to disrupt something. `Turn::default()` is named after the tree, and takes one slot of the default budget.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Turn {
    budget: Option<&'static str>,
    name: Option<Name>,
    covers: Option<Names>,
    pub(crate) terms: Terms,
}

impl Turn {
    /// One of several that a tree or pruning may hold. The name places it in [`Budget::order`].
    pub fn named(name: &str) -> Self {
        Self { name: Some(name.into()), ..Self::default() }
    }

    /// Takes it from the budget with this name.
    pub fn of(mut self, budget: &'static str) -> Self {
        self.budget = Some(budget);
        self
    }

    /// Names all that it disrupts, in place of the one thing that has its name. Each takes a slot, however many
    /// turns cover it. A turn that covers more than the whole budget goes alone, and one that covers nothing at once.
    pub fn covering(mut self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.covers = Some(names.into_iter().map(|name| name.as_ref().into()).collect());
        self
    }

    /// Makes it wait until the root has the annotation of [`TurnState::Unapproved`](crate::TurnState::Unapproved).
    ///
    /// `change` is a short digest of what would be written, and another one gets another token. The token is spent when
    /// the turn is granted. A write that fails may be tried again under it, until
    /// [`Context::use_approval`](crate::Context::use_approval) or a restart.
    ///
    /// If you change how you make digests, call this again with the former one, so that stored tokens stay valid.
    pub fn needs_approval(mut self, change: impl Into<String>) -> Self {
        self.terms.change.push(change.into());
        self.terms.needs_approval = true;
        self
    }

    /// Offers the annotation of [`TurnSummary::hurry`](crate::TurnSummary::hurry) for an emergency. That approves this
    /// one change, lets it go whatever its times say, and makes it [`urgent`](Self::urgent).
    pub fn may_be_hurried(mut self, change: impl Into<String>) -> Self {
        self.terms.change.push(change.into());
        self.terms.may_be_hurried = true;
        self
    }

    /// Puts it first in the queue, and lets it take the slots of turns that only [soak](Budget::soak). If it is held
    /// already, it also takes those of held turns that wait like itself, unless they are [observed](crate::Plan::observing).
    pub fn urgent(mut self) -> Self {
        self.terms.is_urgent = true;
        self
    }

    /// Leaves its token unspent, for a step that leads up to the approved change.
    pub fn preparatory(mut self) -> Self {
        self.terms.is_preparatory = true;
        self
    }

    /// Makes it wait until this time, with one timer. It can be approved meanwhile.
    pub fn not_before(mut self, time: Timestamp) -> Self {
        self.terms.not_before = Some(time);
        self
    }

    /// Keeps it from being granted from this time on. If it still waits then, its tree gets another pass.
    pub fn not_after(mut self, time: Timestamp) -> Self {
        self.terms.not_after = Some(time);
        self
    }

    /// Makes it wait, and says that `other` goes first. It holds up no other turn, and can be approved meanwhile.
    ///
    /// The pass must itself read what tells it that the wait is over. If this turn is held and [urgent](Self::urgent),
    /// `other` may take its slot meanwhile.
    pub fn behind(mut self, other: &str) -> Self {
        self.terms.behind = Some(other.into());
        self
    }

    /// Says that the change is still wanted but cannot be made now. It is neither granted nor listed, and keeps its token.
    pub fn postponed(mut self) -> Self {
        self.terms.is_postponed = true;
        self
    }

    /// Makes it wait while the budget is exceeded. Otherwise a turn for what is disrupted already is granted even
    /// then, as many at once as the budget says, so that a fix can always go out.
    pub fn strict(mut self) -> Self {
        self.terms.is_strict = true;
        self
    }

    /// Adds text for [`TurnSummary::note`](crate::TurnSummary::note). On a disruption, it is the cause that those who
    /// wait are told.
    pub fn note(mut self, text: impl Into<String>) -> Self {
        self.terms.note = Some(text.into());
        self
    }

    pub(crate) fn request(&self, tree: &Name) -> TurnRequest {
        let name = self.name.as_ref().unwrap_or(tree).clone();
        let covers = self.covers.clone().unwrap_or_else(|| [name.clone()].into());
        TurnRequest { budget: self.budget.unwrap_or(Budget::DEFAULT), name, covers, terms: self.terms.clone() }
    }
}
