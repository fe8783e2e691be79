//! The ledgers of one root's budgets, and who takes part in them. It does no I/O, and time is a parameter.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::Instant;

use super::{
    Asking, Budget, Holders, Name, Names, NextPass, Now, PRUNER, PassOutcome, PassTurns, TurnRequest, TurnWait,
    grant::{Serial, StoredBudget},
    hurried,
    ledger::Ledger,
    queue::Standing,
};
use crate::{Stop, leadership::fence::Revision, metrics::TurnCounts};

/// One change can wake many trees. While their requests come this close together no turn is granted, so that the order
/// decides and not the scheduler.
const GATHER: Duration = Duration::from_millis(100);
const LONGEST_GATHER: Duration = Duration::from_secs(5);
/// The most trees that the record lists as unfinished.
const UNFINISHED_LIMIT: usize = 1_000;

/// What the record holds, by the budgets' names.
pub(crate) type StoredBudgets = BTreeMap<String, StoredBudget>;

/// A child of the root, as the supervisor expects it.
pub(crate) struct Participant {
    pub(crate) name: Name,
    pub(crate) revision: Revision,
    pub(crate) is_tree: bool,
}

#[derive(Default)]
pub(super) struct Ledgers {
    pub(super) budgets: BTreeMap<&'static str, Ledger>,
    /// The tokens in the root's annotations.
    approved: BTreeSet<String>,
    participants: Vec<Participant>,
    /// For each participant, its place above and the revision of its last pass.
    reported: BTreeMap<Name, (usize, Option<Revision>)>,
    /// Those that have never ended a pass. Any of them may be disrupted.
    unheard: Names,
    /// Removed trees may still be writing.
    is_retiring: bool,
    /// A record has been read, or each tree has said whether it is done.
    pub(super) knows_past: bool,
    /// When requests began to come, and the end of the wait for more.
    gathering: Option<(Instant, Instant)>,
    /// The latest change to what the record should hold.
    pub(super) serial: Serial,
    /// Why the record cannot be read or stored.
    pub(super) failure: Option<String>,
    /// The trees that are to get a pass.
    pub(super) woken: Names,
    /// How long after it was sent a request may still take effect.
    late: Duration,
}

impl Ledgers {
    pub(super) fn new(late: Duration) -> Self {
        Self { late, ..Self::default() }
    }

    /// With no budget, no participant and no record.
    pub(super) fn closed() -> Self {
        Self { failure: Some(String::new()), ..Self::default() }
    }

    pub(super) fn set_budgets(&mut self, budgets: &[Budget]) {
        let mut earlier = std::mem::take(&mut self.budgets);
        for Budget { name, limit, order, soak, remembered, stops_at_failure, .. } in budgets {
            let ledger = self.budgets.entry(name).or_insert_with(|| earlier.remove(name).unwrap_or_default());
            (ledger.limit, ledger.soak, ledger.history.limit) = (*limit, *soak, *remembered);
            ledger.stops_at_failure = *stops_at_failure;
            ledger.queue.set_order(order.as_deref());
        }
        (!earlier.is_empty()).then(|| self.serial.advance());
        self.share_trees();
    }

    pub(super) fn set_approved(&mut self, tokens: BTreeSet<String>) {
        let approvals = self.budgets.values().flat_map(|ledger| ledger.approvals.iter());
        let differs = |token: &String| tokens.contains(token) != self.approved.contains(token);
        let changed = approvals.filter(|(.., it)| differs(&it.token) || differs(&hurried(&it.token)));
        self.woken.extend(changed.map(|(_, tree, _)| tree.clone()));
        self.approved = tokens;
    }

    pub(super) fn set_participants(&mut self, participants: Vec<Participant>, is_retiring: bool) {
        let last = |name| self.reported.get(name).and_then(|(_, revision)| *revision);
        self.reported =
            participants.iter().enumerate().map(|(at, it)| (it.name.clone(), (at, last(&it.name)))).collect();
        self.unheard = self.reported.iter().filter(|(_, (_, last))| last.is_none()).map(|(it, _)| it.clone()).collect();
        (self.participants, self.is_retiring) = (participants, is_retiring);
        self.share_trees();
    }

    pub(super) fn has_participants(&self) -> bool {
        !self.participants.is_empty()
    }

    fn share_trees(&mut self) {
        // A root that has no plan at present has removed no tree.
        if !self.has_participants() {
            return self.budgets.values_mut().for_each(|ledger| ledger.queue.set_trees(&[]));
        }
        let is_reported =
            |it: &Participant| self.reported.get(&it.name).is_some_and(|(_, last)| *last == Some(it.revision));
        let trees: Vec<_> = self.participants.iter().map(|it| (it.name.clone(), is_reported(it))).collect();
        let pruner = self.reported.get_key_value(PRUNER).map(|(name, _)| name).filter(|_| !self.is_retiring);
        self.woken.extend(self.budgets.values_mut().flat_map(|ledger| ledger.set_trees(&trees, pruner)));
    }

    /// Whether the count is whole, and all that are about to ask have asked.
    fn is_open(&self) -> bool {
        self.unheard.is_empty() && !self.is_retiring && self.gathering.is_none()
    }

    /// Decides a request, unless the plan lacks its budget. The answer counts once the record has reached the serial.
    pub(super) fn ask(
        &mut self,
        tree: &Name,
        request: &TurnRequest,
        asking: Asking,
        (now, wall): Now,
    ) -> Option<(Result<(), TurnWait>, Serial)> {
        let (is_open, ledger) = (self.is_open(), self.budgets.get_mut(request.budget)?);
        let is_first = ledger.queue.counts[Standing::Queued as usize] == 0;
        let is_known = ledger.queue.entries.get(&request.name).is_some_and(|entry| {
            entry.standing == Standing::Queued || (entry.standing == Standing::Aside && entry.is_called)
        });
        let (outcome, since) = ledger.enter(tree, request, &self.approved, wall, &mut self.serial);
        if outcome.is_err() || self.failure.is_some() {
            return Some((outcome.and(Err(TurnWait::Record)), since));
        }
        let is_new = !is_known && !ledger.is_holder(&request.name) && ledger.needs_slot(&request.covers);
        if is_new && (is_first || self.gathering.is_some()) {
            let began = self.gathering.map_or(now, |(began, _)| began);
            self.gathering = Some((began, (now + GATHER).min(began + LONGEST_GATHER)));
        }
        Some(match ledger.admit(tree, request, (asking, is_open && self.gathering.is_none()), wall, &mut self.serial) {
            Ok(since) => (Ok(()), since),
            Err(wait) => (Err(wait), since),
        })
    }

    pub(super) fn pass_ended(&mut self, tree: &Name, pass: &PassTurns, (now, wall): Now) -> NextPass {
        let (mut is_current, mut may_be_unfinished) = (false, false);
        if let Some((at, last)) = self.reported.get_mut(tree).filter(|_| pass.outcome != PassOutcome::Superseded) {
            let participant = &self.participants[*at];
            (*last, is_current) = (Some(pass.revision), participant.revision == pass.revision);
            may_be_unfinished = self.unheard.remove(tree) && participant.is_tree && !self.knows_past;
        }
        let mut next = NextPass::WhenWoken;
        for (budget, ledger) in &mut self.budgets {
            let has_ended = pass.outcome == PassOutcome::Done || pass.ended.contains(budget);
            if may_be_unfinished && !has_ended && !pass.asked.keys().any(|(of, _)| of == budget) {
                ledger.set_unfinished(tree);
            }
            next = next.max(ledger.pass_ended(budget, tree, pass, (now + self.late, wall), &mut self.serial));
            is_current.then(|| ledger.queue.reported(tree));
        }
        if !self.knows_past && self.unheard.is_empty() && self.has_participants() {
            self.knows_past = true;
            self.serial.advance();
        }
        next
    }

    /// A pass that panicked or overran may have left a write on its way under any of its turns.
    pub(super) fn crashed(&mut self, tree: &Name, revision: Revision, message: &str, now: Now) {
        let mut pass = PassTurns { revision, outcome: PassOutcome::Retrying(message.into()), ..PassTurns::default() };
        for (budget, ledger) in &self.budgets {
            let is_writing = |name: &Name| ledger.grants.get(name).is_some_and(|grant| grant.writing.is_some());
            pass.granted
                .extend(ledger.grants.names_of(tree).into_iter().filter(is_writing).map(|name| (*budget, name)));
        }
        self.pass_ended(tree, &PassTurns { has_unanswered: true, ..pass }, now);
    }

    /// Takes over what another process has stored.
    pub(super) fn adopt(&mut self, mut stored: StoredBudgets, written: Serial, now: Instant) {
        for (budget, ledger) in &mut self.budgets {
            self.woken.extend(ledger.adopt(stored.remove(*budget).unwrap_or_default(), written, now, self.late));
        }
        self.knows_past = true;
        self.share_trees();
    }

    pub(super) fn stored(&self) -> StoredBudgets {
        let stored = |(budget, ledger): (&&str, &Ledger)| {
            let mut stored = ledger.stored();
            stored.unfinished.extend(self.unheard.iter().filter(|_| !self.knows_past).cloned());
            stored.unfinished.truncate(UNFINISHED_LIMIT);
            ((*budget).to_owned(), stored)
        };
        self.budgets.iter().map(stored).collect()
    }

    /// Wakes the trees whose turn has come. Returns when to call it again if nothing else happens.
    pub(super) fn advance(&mut self, (now, wall): Now) -> Option<Instant> {
        self.gathering.take_if(|(_, until)| *until <= now);
        let (is_open, mut timers) = (self.is_open(), Vec::from_iter(self.gathering.map(|(_, until)| until)));
        for ledger in self.budgets.values_mut() {
            let (due, timer) = ledger.expire((now, wall));
            self.woken.extend(due);
            timers.extend(timer);
            if self.failure.is_none() {
                self.woken.extend(ledger.call(is_open));
            }
        }
        timers.into_iter().min()
    }

    /// The trees that wait for a time on the wall clock.
    pub(super) fn early(&self) -> impl Iterator<Item = Name> {
        let waiting = self.budgets.values().filter(|ledger| ledger.queue.counts[Standing::Early as usize] > 0);
        let entries = waiting.flat_map(|ledger| ledger.queue.entries.iter());
        entries.filter(|(.., entry)| entry.standing == Standing::Early).map(|(_, tree, _)| tree.clone())
    }

    pub(super) fn holders(&self) -> Holders {
        let cause = |ledger: &Ledger| match &self.failure {
            _ if ledger.queue.counts[Standing::Queued as usize] == 0 => String::new(),
            Some(failure) => failure.clone(),
            None if ledger.grants.len() + ledger.disruptions.covered.len() > 0 => ledger.cause(),
            None if !self.unheard.is_empty() => "other trees have yet to end their first pass".into(),
            None if self.gathering.is_some() => String::new(),
            None => ledger.cause(),
        };
        let held = self
            .budgets
            .iter()
            .flat_map(|(budget, it)| it.grants.iter().filter_map(|(name, ..)| it.summary(budget, name)));
        Holders {
            held: held.collect(),
            causes: self.budgets.iter().map(|(budget, ledger)| (*budget, cause(ledger))).collect(),
            failure: self.failure.as_ref().map(|failure| Stop::retry(failure).into_step("RolloutRecord")),
        }
    }

    pub(super) fn counts(&self) -> Vec<TurnCounts> {
        let counts = |Ledger { grants, queue, disruptions, .. }: &Ledger| {
            let [queued, unapproved, early, _] = queue.counts;
            [grants.len(), queued, unapproved, early, disruptions.covered.len()]
        };
        self.budgets.iter().map(|(budget, ledger)| (*budget, counts(ledger))).collect()
    }
}
