//! The standard conditions, which several controllers of one root may write.
//!
//! A list of conditions does not say who wrote which. So the controllers keep a *ledger* of that in the list itself, as
//! JSON in the message of `Stalled` or `Reconciling`, whichever is false. It is left out while it has nothing to say.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::Resource;
use serde::{Deserialize, Serialize};

use crate::{Controller, Retry, Step, Stop, Summary, merge_conditions};

const READY: &str = "Ready";
const CARRIERS: [&str; 2] = ["Stalled", "Reconciling"];

/// Each map is by the controllers' names.
#[derive(Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
struct Ledger {
    /// The types of the conditions that a `Reconciler` has added.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    added: BTreeMap<String, BTreeSet<String>>,
    /// Those that are not done with the present generation. The standard conditions are about the first and worst.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    unfinished: BTreeMap<String, Unfinished>,
}

#[derive(Deserialize, PartialEq, Serialize)]
struct Unfinished {
    state: State,
    /// The reconcilers in its runtime, which can tell when it has been removed from there.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    beside: Vec<String>,
}

#[derive(Clone, Copy, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
enum State {
    Failed,
    Ongoing,
    /// It has yet to write for this generation.
    Pending,
}

/// What a `Reconciler` says of conditions of its own.
pub(crate) enum Added {
    /// Its last pass ended with these and no others.
    Exactly(Vec<Condition>),
    Unknown,
}

/// `stored` with this controller's part brought up to date.
pub(crate) fn update<C: Controller + ?Sized>(
    summary: &Summary<'_, C>,
    stored: &[Condition],
    added: Added,
) -> Vec<Condition> {
    let me = summary.controller;
    let carriers = stored.iter().filter(|it| is_carrier(it));
    let mut ledger: Ledger =
        carriers.filter_map(|it| serde_json::from_str(&it.message).ok()).next().unwrap_or_default();
    let generation = summary.root.meta().generation;
    let is_current = stored.iter().any(|it| is_standard(&it.type_) && it.observed_generation == generation);
    let first_before = ledger.first().filter(|_| is_current).map(str::to_owned);
    ledger.enter(summary, is_current);

    let (mut kept, mut own) = (stored.to_vec(), Vec::new());
    if let Added::Exactly(added) = added {
        let earlier = ledger.added.remove(me).unwrap_or_default();
        let types: BTreeSet<_> = added.iter().map(|it| it.type_.clone()).filter(|it| !is_standard(it)).collect();
        ledger.added.extend((!types.is_empty()).then(|| (me.to_owned(), types)));
        kept.retain(|it| !earlier.contains(&it.type_) || ledger.added.values().any(|types| types.contains(&it.type_)));
        own = added;
    }
    let other = ledger.first().filter(|first| *first != me);
    let standard = match other {
        None => standard(summary, stored, summary.step),
        Some(_) if other == first_before.as_deref() => Vec::new(),
        // It sees this write, and follows with its own words.
        Some(other) => {
            standard(summary, stored, &Stop::wait(format!("waiting for the controller {other}")).into_step(""))
        }
    };
    own.retain(|it| other.is_none() || !is_standard(&it.type_));
    for own in &mut own {
        if let Some(unchanged) = stored.iter().find(|old| old.type_ == own.type_ && old.status == own.status) {
            own.last_transition_time = unchanged.last_transition_time.clone();
        }
    }

    let mut merged = merge_conditions(&kept, standard.into_iter().chain(own));
    let mut text = (ledger != Ledger::default()).then(|| serde_json::to_string(&ledger).unwrap_or_default());
    for carrier in merged.iter_mut().filter(|it| is_carrier(it)) {
        carrier.message = text.take().unwrap_or_default();
    }
    merged
}

impl Ledger {
    fn first(&self) -> Option<&str> {
        self.unfinished.iter().min_by_key(|(_, entry)| entry.state).map(|(name, _)| name.as_str())
    }

    /// Notes whether this controller is done. At a new generation, no other is until it says so.
    fn enter<C: Controller + ?Sized>(&mut self, summary: &Summary<'_, C>, is_current: bool) {
        let (me, here) = (summary.controller, summary.reconcilers);
        let of_root = || here.iter().filter(|(_, has_root)| **has_root).map(|(name, _)| name);
        let entry = |name: &str, state| {
            let beside = of_root().filter(|other| *other != name && here.contains_key(name)).cloned().collect();
            (name.to_owned(), Unfinished { state, beside })
        };
        if !is_current {
            self.unfinished = of_root().map(|name| entry(name, State::Pending)).collect();
        }
        // One that has lost the root, or has been taken out of this runtime, will never finish.
        let is_at_work = |name: &String, entry: &Unfinished| {
            here.get(name).copied().unwrap_or_else(|| entry.beside.iter().all(|other| other != me))
        };
        self.unfinished.retain(|name, entry| name != me && is_at_work(name, entry));
        self.unfinished.extend(match summary.step {
            Step::Done => None,
            Step::Ongoing { .. } => Some(entry(me, State::Ongoing)),
            Step::Failed { .. } => Some(entry(me, State::Failed)),
        });
    }
}

fn standard<C: Controller + ?Sized>(summary: &Summary<'_, C>, stored: &[Condition], step: &Step) -> Vec<Condition> {
    let stalled = matches!(step, Step::Failed { retry: Retry::OnChange, .. });
    let condition = |(type_, holds)| {
        summary.condition(
            stored,
            type_,
            holds,
            step.reason(),
            if holds || type_ == READY { step.message() } else { "" },
        )
    };
    [(READY, step.is_done()), ("Reconciling", !stalled && !step.is_done()), ("Stalled", stalled)].map(condition).into()
}

fn is_standard(type_: &str) -> bool {
    type_ == READY || CARRIERS.contains(&type_)
}

/// One that a `Reconciler` has given a message of its own is none.
fn is_carrier(condition: &Condition) -> bool {
    let Condition { type_, status, message, .. } = condition;
    CARRIERS.contains(&&**type_) && status == "False" && (message.is_empty() || message.starts_with('{'))
}
