//! One root's turns: a pure state machine, to which time is a parameter. It decides when the record is read and written.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use indexmap::{IndexMap, IndexSet};
use tokio::time::Instant;

use super::{
    Answer, Budget, Holders, Name, Names, NextPass, PRUNER, PassOutcome, PassTurns, Request,
    record::{Content, Edit, Edits, Recorded},
    slots::{Slots, Surroundings},
};
use crate::{Stop, client::backoff::Backoff, leadership::fence::Revision, metrics::TurnCounts};

/// One change can wake many trees. While their requests come this close together no turn is granted, so that the order
/// decides and not the scheduler.
const GATHER: Duration = Duration::from_millis(100);
const LONGEST_GATHER: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq)]
pub(crate) enum Effect {
    /// Read the record in a task, which answers with [`Recorded`].
    Load,
    /// The same for a write, which applies only to this version or, with none, to no record.
    Store(Option<String>, Content),
    Wake(Name),
    /// Call [`Turns::advance`] then, in place of any earlier timer.
    AdvanceAt(Instant),
    Show(Holders),
}

enum Record {
    /// It is to be read, from this time on.
    Unknown(Instant),
    Loading,
    /// As last read or written. There is none without a version.
    Known(Option<String>),
    Storing(Edit),
}

/// A child of the root, as the supervisor expects it.
pub(crate) struct Expected {
    pub(crate) name: Name,
    pub(crate) revision: Revision,
    pub(crate) is_tree: bool,
}

pub(crate) struct Turns {
    budgets: BTreeMap<&'static str, Slots>,
    approved: IndexSet<String>,
    expected: Vec<Expected>,
    /// For each expected child, its place above and the revision of its last pass.
    reported: IndexMap<Name, (usize, Option<Revision>)>,
    /// How many have never ended a pass. Any of them may be disrupted.
    unheard: usize,
    is_retiring: bool,
    record: Record,
    /// What the record holds unless someone else has written it: what was last known, and what was sent since.
    own: Vec<Content>,
    /// A record has been read or written.
    has_record: bool,
    edits: Edits,
    failure: Option<String>,
    backoff: Backoff,
    /// When requests began to come, and the end of the wait for more.
    gathering: Option<(Instant, Instant)>,
    wakes: BTreeSet<(Instant, Name)>,
    timer: Option<Instant>,
    late: Duration,
}

impl Turns {
    /// `late` is how long after it was sent a request may still take effect.
    pub(crate) fn new(now: Instant, late: Duration, max_backoff: Duration) -> Self {
        Self {
            budgets: BTreeMap::new(),
            approved: IndexSet::new(),
            expected: Vec::new(),
            reported: IndexMap::new(),
            unheard: 0,
            is_retiring: false,
            record: Record::Unknown(now),
            own: Vec::new(),
            has_record: false,
            edits: Edits::default(),
            failure: None,
            backoff: Backoff::up_to(max_backoff),
            gathering: None,
            wakes: BTreeSet::new(),
            timer: None,
            late,
        }
    }

    /// Takes a plan's budgets, and the tokens in the root's annotations. [`expect`](Self::expect) must follow.
    pub(crate) fn planned(&mut self, budgets: &[Budget], approved: IndexSet<String>, now: Instant) {
        let mut earlier = std::mem::take(&mut self.budgets);
        let changed = approved.symmetric_difference(&self.approved).collect();
        for Budget { name, limit, order, .. } in budgets {
            let slots = self.budgets.entry(name).or_insert_with(|| earlier.remove(name).unwrap_or_default());
            slots.configure(*limit, order.as_deref());
            self.wakes.extend(slots.approvals.trees_with(&changed).map(|tree| (now, tree)));
        }
        if !earlier.is_empty() {
            self.edits.edit();
        }
        self.approved = approved;
    }

    /// With `is_retiring`, removed trees may still be writing.
    pub(crate) fn expect(&mut self, expected: Vec<Expected>, is_retiring: bool, now: Instant) {
        let last = |name| self.reported.get(name).and_then(|(_, revision)| *revision);
        self.reported = expected.iter().enumerate().map(|(at, it)| (it.name.clone(), (at, last(&it.name)))).collect();
        self.unheard = self.reported.values().filter(|(_, revision)| revision.is_none()).count();
        (self.expected, self.is_retiring) = (expected, is_retiring);
        self.share_trees(now);
    }

    fn share_trees(&mut self, now: Instant) {
        let is_reported =
            |it: &Expected| self.reported.get(&it.name).is_some_and(|(_, last)| *last == Some(it.revision));
        let trees: Vec<_> = self.expected.iter().map(|it| (it.name.clone(), is_reported(it))).collect();
        let pruner = self.reported.get_key_value(PRUNER).map(|(name, _)| name).filter(|_| !self.is_retiring);
        for slots in self.budgets.values_mut() {
            self.wakes.extend(slots.set_trees(&trees, pruner).into_iter().map(|heir| (now, heir)));
        }
    }

    pub(crate) fn ask(&mut self, tree: &Name, request: Request, now: Instant) -> Answer {
        let is_known = self.has_record || matches!(self.record, Record::Known(_) | Record::Storing(_));
        let Some(slots) = self.budgets.get_mut(request.budget) else { return Answer::NoBudget };
        if !self.reported.contains_key(tree) {
            return Answer::Recording;
        }
        if !is_known && (request.change.is_some() || request.covers.is_empty()) {
            // The record may have a token for it.
            self.edits.awaiting.entry(tree.clone()).or_default();
            return Answer::Recording;
        }
        let waiting = slots.queue.len();
        let answer = slots.ask(tree, request, &self.approved, &mut self.edits);
        if slots.queue.len() > waiting && (waiting == 0 || self.gathering.is_some()) {
            let began = self.gathering.map_or(now, |(began, _)| began);
            self.gathering = Some((began, (now + GATHER).min(began + LONGEST_GATHER)));
        }
        answer
    }

    pub(crate) fn held(&self, tree: &Name, budget: &str) -> Vec<(Name, Names)> {
        self.budgets.get(budget).map(|slots| slots.held_by(tree)).unwrap_or_default()
    }

    pub(crate) fn approval_used(&mut self, budget: &str, name: &Name) {
        if self.budgets.get_mut(budget).is_some_and(|slots| slots.approvals.pending.remove(name).is_some()) {
            self.edits.edit();
        }
    }

    pub(crate) fn pass_ended(&mut self, tree: &Name, pass: &PassTurns, now: Instant) -> NextPass {
        let (mut is_current, mut is_tree) = (false, false);
        if let Some((at, last)) = self.reported.get_mut(tree).filter(|_| pass.outcome != PassOutcome::Superseded) {
            self.unheard -= usize::from(last.replace(pass.revision).is_none());
            (is_current, is_tree) = (self.expected[*at].revision == pass.revision, self.expected[*at].is_tree);
        }
        let (mut wakes, mut next) = (Vec::new(), NextPass::WhenWoken);
        let mut around = Surroundings { edits: &mut self.edits, wakes: &mut wakes, now, late: self.late };
        for (budget, slots) in &mut self.budgets {
            if slots.pass_ended(budget, tree, pass, is_tree && !self.has_record, &mut around) == NextPass::AfterRefresh
            {
                next = NextPass::AfterRefresh;
            }
            if is_current {
                slots.queue.reported(tree);
            }
        }
        self.wakes.extend(wakes);
        next
    }

    /// A pass that panicked or overran may have left a write on its way under any of its turns.
    pub(crate) fn crashed(&mut self, tree: &Name, revision: Revision, message: &str, now: Instant) {
        let mut asked = Vec::new();
        for (budget, slots) in &self.budgets {
            asked.extend(slots.writing_by(tree).map(|name| (*budget, name, Answer::Granted)));
        }
        let outcome = PassOutcome::Retrying(message.into());
        self.pass_ended(tree, &PassTurns { revision, outcome, asked, unanswered: 1, ..PassTurns::default() }, now);
    }

    pub(crate) fn recorded(&mut self, recorded: Recorded, now: Instant) {
        match (recorded, &self.record) {
            (Recorded::Loaded { version, content, is_owned }, Record::Loading) => {
                if content.as_ref().is_none_or(|content| !self.own.contains(content)) {
                    self.merge(content.clone(), now);
                }
                if !is_owned || content.as_ref() != Some(&self.content()) {
                    self.edits.edit();
                } else {
                    self.failure = None;
                }
                self.has_record |= content.is_some();
                (self.record, self.own) = (Record::Known(version), content.into_iter().collect());
            }
            (Recorded::Stored { version }, Record::Storing(edit)) => {
                (self.edits.stored, self.failure, self.has_record) = (*edit, None, true);
                self.own.drain(..self.own.len().saturating_sub(1));
                self.record = Record::Known(Some(version));
                self.backoff.reset();
            }
            (Recorded::Conflict, Record::Storing(_)) => self.record = Record::Unknown(now + self.backoff.next()),
            (Recorded::Failed(failure), Record::Loading | Record::Storing(_)) => {
                (self.record, self.failure) = (Record::Unknown(now + self.backoff.next()), Some(failure));
            }
            _ => {}
        }
    }

    fn merge(&mut self, mut content: Option<Content>, now: Instant) {
        let mut wakes = Vec::new();
        let mut around = Surroundings { edits: &mut self.edits, wakes: &mut wakes, now, late: self.late };
        for (budget, slots) in &mut self.budgets {
            slots.merge(content.as_mut().map(|content| content.remove(*budget).unwrap_or_default()), &mut around);
        }
        self.wakes.extend(wakes);
        self.share_trees(now);
    }

    fn content(&self) -> Content {
        self.budgets.iter().map(|(budget, slots)| ((*budget).to_owned(), slots.stored())).collect()
    }

    /// Does what has become possible. Call it after any of the above.
    pub(crate) fn advance(&mut self, now: Instant) -> Vec<Effect> {
        let mut effects = Vec::new();
        self.timer.take_if(|timer| *timer <= now);
        self.gathering.take_if(|(_, until)| *until <= now);
        if matches!(self.record, Record::Unknown(from) if from <= now) {
            self.record = Record::Loading;
            effects.push(Effect::Load);
        }
        if let Record::Known(version) = &self.record {
            let stored = self.edits.stored;
            let ready = self.edits.awaiting.extract_if(.., |_, edit| *edit <= stored);
            self.wakes.extend(ready.map(|(tree, _)| (now, tree)));
            let is_heard = self.unheard == 0 && !self.expected.is_empty();
            if is_heard && !self.is_retiring && self.gathering.is_none() {
                self.budgets.values_mut().for_each(|slots| slots.grant_next(&mut self.edits));
            }
            // A new record must know which trees are unfinished.
            if self.edits.latest > stored && (is_heard || self.has_record) {
                let content = self.content();
                self.own.push(content.clone());
                effects.push(Effect::Store(version.clone(), content));
                self.record = Record::Storing(self.edits.latest);
            }
        }
        let mut woken = BTreeSet::new();
        while self.wakes.first().is_some_and(|(at, _)| *at <= now) {
            woken.extend(self.wakes.pop_first().map(|(_, tree)| tree));
        }
        effects.extend(woken.into_iter().map(Effect::Wake));
        // Each write is followed by another call, so a burst of events lists the holders only a few times.
        if !matches!(self.record, Record::Storing(_)) || matches!(effects.first(), Some(Effect::Store(..))) {
            effects.push(Effect::Show(self.holders()));
        }
        let load = if let Record::Unknown(from) = self.record { Some(from) } else { None };
        let due = [load, self.gathering.map(|(_, until)| until), self.wakes.first().map(|(at, _)| *at)];
        if let Some(due) = due.into_iter().flatten().min().filter(|due| self.timer.is_none_or(|timer| *due < timer)) {
            effects.push(Effect::AdvanceAt(*self.timer.insert(due)));
        }
        effects
    }

    fn holders(&self) -> Holders {
        let cause = |slots: &Slots| match &self.failure {
            _ if slots.queue.len() == 0 => String::new(),
            Some(failure) => failure.clone(),
            None => match slots.cause() {
                cause if cause.is_empty() && self.unheard > 0 => "other trees have yet to end their first pass".into(),
                cause => cause,
            },
        };
        Holders {
            held: self.budgets.iter().flat_map(|(budget, slots)| slots.summaries(budget)).collect(),
            causes: self.budgets.iter().map(|(budget, slots)| (*budget, cause(slots))).collect(),
            failure: self.failure.as_ref().map(|failure| Stop::retry(failure).into_step("RolloutRecord")),
        }
    }

    pub(crate) fn counts(&self) -> Vec<TurnCounts> {
        self.budgets.iter().map(|(budget, slots)| (*budget, slots.counts())).collect()
    }
}
