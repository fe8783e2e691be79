//! One budget's grants, approvals, requests and disruptions, and what each pass changes about them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;
use tokio::time::Instant;

use super::{
    Asking, Name, Names, NextPass, Now, PRUNER, PassOutcome, PassTurns, TurnRequest, TurnState, TurnSummary, TurnWait,
    by_tree::ByTree,
    decide::{Slots, conditions, is_approved, is_hurried},
    disruptions::{Disruption, Disruptions, Witness},
    grant::{Approval, Doubt, Grant, Serial, StoredApproval, StoredBudget, StoredGrant, stored_time},
    history::History,
    queue::{Entry, Queue, Standing},
};

/// How many of those who use the slots are named to those who wait, and in how many characters each.
const NAMED: usize = 3;
const NOTE_LIMIT: usize = 200;
/// During a soak, how often the wall clock is read, in case it has been set.
const SOAK_CHECK: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Ledger {
    pub(super) limit: usize,
    pub(super) soak: Duration,
    pub(super) stops_at_failure: bool,
    pub(super) history: History,
    pub(super) queue: Queue,
    pub(super) grants: ByTree<Grant>,
    pub(super) approvals: ByTree<Approval>,
    pub(super) disruptions: Disruptions,
    /// How the last pass failed, for each tree that has a grant or a place.
    failures: BTreeMap<Name, String>,
}

impl Ledger {
    /// Enters a request, and applies its conditions. Also returns the change of the record that its token rests on.
    pub(super) fn enter(
        &mut self,
        tree: &Name,
        request: &TurnRequest,
        approved: &BTreeSet<String>,
        now: Timestamp,
        serial: &mut Serial,
    ) -> (Result<(), TurnWait>, Serial) {
        let TurnRequest { name, terms, .. } = request;
        if self.approvals.get(name).is_some_and(|approval| !terms.change.contains(&approval.change)) {
            self.approvals.remove(name);
            serial.advance();
        }
        if let Some(change) = terms.change.first().filter(|_| !terms.is_postponed && self.approvals.get(name).is_none())
        {
            self.approvals.insert(name, tree, Approval::new(change, serial.advance()));
        }
        self.approvals.give(name, tree);
        let approval = self.approvals.get_mut(name);
        let token = approval.as_ref().map(|it| &*it.token);
        let (outcome, is_hurried) = (conditions(terms, token, approved, now), is_hurried(terms, token, approved));
        let is_given = self.history.limit > 0 && token.is_some_and(|token| is_approved(token, approved));
        let since = approval.map(|approval| {
            if approval.given.is_some() != is_given {
                approval.given = is_given.then(|| stored_time(now));
                serial.advance();
            }
            approval.since
        });
        let standing = match outcome {
            Ok(()) => Standing::Queued,
            Err(TurnWait::Approval(_)) => Standing::Unapproved,
            Err(TurnWait::Time(_)) => Standing::Early,
            Err(_) => Standing::Aside,
        };
        let has_given_way = self.queue.remove(name).is_some_and(|(_, earlier)| earlier.has_given_way);
        let mut request = request.clone();
        request.terms.is_urgent |= is_hurried;
        self.queue.insert(tree, Entry { request, standing, has_given_way, is_hurried, is_called: false });
        (outcome, since.unwrap_or_default())
    }

    /// The turns that may go now. Unless the queue `is_open`, only those are considered that their grants cover.
    pub(super) fn next(&self, is_open: bool) -> Vec<&Name> {
        if self.queue.counts[Standing::Queued as usize] == 0 {
            return Vec::new();
        }
        let has_failed = || self.grants.iter().any(|(_, tree, _)| self.failures.contains_key(tree));
        let is_open = is_open && !(self.stops_at_failure && has_failed());
        let grants = |soaks: bool| {
            let grants = self.grants.iter().filter(move |(.., grant)| grant.rested.is_some() == soaks);
            grants.map(|(name, _, grant)| (name, &grant.covers))
        };
        let holder = |(name, covers)| self.queue.get(name).filter(|(_, it)| is_open || it.covers.is_subset(covers));
        let holders: BTreeMap<_, _> = grants(false).filter_map(holder).collect();
        let others = self.queue.in_order().take_while(|_| is_open).filter(|it| !self.is_holder(&it.name));
        let mut slots = Slots::new(self.limit, &self.disruptions, grants(false));
        for (.., grant) in self.grants.iter().filter(|(.., grant)| matches!(grant.doubt, Doubt::MayLand(_))) {
            slots.doubt(&grant.covers);
        }
        for (name, _) in grants(false).filter(|_| is_open) {
            self.queue.before_undo(name).into_iter().for_each(|first| slots.lend(name, first));
        }
        slots.next(holders.into_values().collect(), others, grants(true))
    }

    pub(super) fn is_holder(&self, name: &Name) -> bool {
        self.grants.get(name).is_some_and(|grant| grant.rested.is_none())
    }

    pub(super) fn needs_slot(&self, covers: &Names) -> bool {
        !covers.is_empty() && self.limit < usize::MAX
    }

    /// Applies the decision to a request that has met its conditions. Returns the change of the record that it rests on.
    pub(super) fn admit(
        &mut self,
        tree: &Name,
        request: &TurnRequest,
        (asking, is_open): (Asking, bool),
        now: Timestamp,
        serial: &mut Serial,
    ) -> Result<Serial, TurnWait> {
        let TurnRequest { name, covers, terms, .. } = request;
        if self.needs_slot(covers) && !self.next(is_open).contains(&name) {
            return Err(TurnWait::Slot);
        }
        self.queue.entries.get_mut(name).into_iter().for_each(|entry| entry.is_called = true);
        if asking == Asking::ToQueue {
            return Ok(Serial::default());
        }
        self.queue.set_aside(name, false);
        let is_hurried = self.queue.entries.get(name).is_some_and(|entry| entry.is_hurried);
        self.history.begin(
            request,
            self.approvals.get(name).and_then(|it| it.given.clone()),
            is_hurried,
            stored_time(now),
        );
        let mut grant = self.grants.remove(name).map(|(_, grant)| grant).unwrap_or_default();
        let unspent = self.approvals.get_mut(name).filter(|approval| !approval.is_spent && !terms.is_preparatory);
        let writing = match grant.writing {
            Some(since) if unspent.is_none() && covers.is_subset(&grant.covers) => since,
            _ => serial.advance(),
        };
        unspent.into_iter().for_each(|approval| (approval.is_spent, approval.since) = (true, writing));
        grant.covers.extend(covers.iter().cloned());
        self.grants.insert(
            name,
            tree,
            Grant { writing: Some(writing), note: terms.note.clone(), is_hurried, rested: None, ..grant },
        );
        Ok(writing)
    }

    /// Returns the trees whose turn has come, and who do not know it yet.
    pub(super) fn call(&mut self, is_open: bool) -> Vec<Name> {
        let mut going: Vec<_> = self.next(is_open).into_iter().cloned().collect();
        going.retain(|name| {
            self.queue.entries.get_mut(name).is_some_and(|it| !std::mem::replace(&mut it.is_called, true))
        });
        going.iter().filter_map(|name| self.queue.entries.tree(name).cloned()).collect()
    }

    /// A write of this pass that got no answer may land until `late`.
    pub(super) fn pass_ended(
        &mut self,
        budget: &'static str,
        tree: &Name,
        pass: &PassTurns,
        (late, now): Now,
        serial: &mut Serial,
    ) -> NextPass {
        let answer = |name: &Name| pass.asked.get(&(budget, name.clone()));
        let has_ended = pass.outcome == PassOutcome::Done || pass.ended.contains(&budget);
        let will_retry = matches!(pass.outcome, PassOutcome::Retrying(_));
        // A pass that broke off may not have come as far as asking, so it withdraws nothing.
        let is_whole = !will_retry && pass.outcome != PassOutcome::Superseded;
        let is_failed = matches!(pass.outcome, PassOutcome::Failed(_));

        for name in self.queue.entries.names_of(tree).iter().filter(|_| is_whole || pass.is_cut_off) {
            match answer(name) {
                None => drop(self.queue.remove(name)),
                // If it was told that it is next and did not go on, it must not hold up the others.
                Some(Ok(())) => self.queue.set_aside(name, false),
                Some(Err(_)) => {}
            }
        }
        for name in self.approvals.names_of(tree) {
            let is_spent = self.approvals.get(&name).is_some_and(|approval| approval.is_spent);
            let is_withdrawn = is_whole && has_ended && answer(&name).is_none() && (is_spent || !is_failed);
            // Its write may have landed and been undone, which a retry could not tell from one that was lost.
            let is_in_doubt = self.grants.get(&name).is_some_and(|grant| grant.doubt != Doubt::None);
            let may_have_landed =
                (pass.has_unanswered && pass.saw_deletion) || (is_in_doubt && answer(&name).is_none());
            if is_withdrawn || (is_spent && may_have_landed) {
                self.approvals.remove(&name);
                (!is_spent).then(|| serial.advance());
            }
        }

        let reported = pass.disrupted.iter().filter(|it| it.budget == budget);
        let disruption = |it: &TurnRequest| Disruption {
            name: it.name.clone(),
            covers: it.covers.clone(),
            cause: it.terms.note.clone(),
        };
        let reported: Vec<_> = reported.map(disruption).collect();
        if has_ended || !reported.is_empty() {
            self.disruptions.set(Witness::Tree(tree.clone()), reported);
        }
        if has_ended && self.disruptions.set(Witness::Unfinished(tree.clone()), Vec::new()) {
            self.disruptions.unfinished().next().is_none().then(|| serial.advance());
        }

        let mut next = NextPass::WhenWoken;
        for name in self.grants.names_of(tree) {
            let is_granted = pass.granted.contains(&(budget, name.clone()));
            let is_disrupted = self.disruptions.reported(tree, &name).is_some();
            let is_over = has_ended && !is_disrupted && !(is_granted && will_retry);
            let Some(grant) = self.grants.get_mut(&name) else { continue };
            grant.is_used |= is_granted;
            if is_disrupted && grant.rested.is_some() {
                self.history.move_end(&name, &grant.rested.take(), None);
                serial.advance();
            }
            grant.doubt = match grant.doubt {
                _ if pass.has_unanswered && is_granted => Doubt::MayLand(late),
                Doubt::Reading if pass.is_refreshed => Doubt::None,
                Doubt::Unread | Doubt::Reading if is_over => Doubt::Reading,
                doubt => doubt,
            };
            let is_over_for_sure = is_over && grant.doubt == Doubt::None;
            // While it is in doubt no pass can end it, and the end of the doubt wakes its holder.
            grant.is_due &= !is_over_for_sure;
            if is_over_for_sure && !grant.is_used {
                self.history.cancel(&name);
            } else if is_over_for_sure && grant.rested.is_none() {
                grant.rested = Some(stored_time(now));
                self.history.move_end(&name, &None, grant.rested.clone());
                serial.advance();
            }
            let soaks = !self.soak.is_zero() && !grant.covers.is_empty() && grant.soaks_until(self.soak) > Some(now);
            if is_over_for_sure && !soaks {
                self.grants.remove(&name);
                serial.advance();
            } else if !will_retry && !matches!(grant.doubt, Doubt::MayLand(_)) {
                // Before a retry this would cost two writes of the record each time.
                grant.writing.take().map(|_| serial.advance());
            }
            if is_over && self.grants.get(&name).is_some_and(|grant| grant.doubt == Doubt::Reading) {
                next = NextPass::AfterRefresh;
            }
        }
        match &pass.outcome {
            PassOutcome::Failed(message) | PassOutcome::Retrying(message) => {
                self.failures.insert(tree.clone(), message.chars().take(NOTE_LIMIT).collect());
            }
            PassOutcome::Superseded => {}
            _ => drop(self.failures.remove(tree)),
        }
        next
    }

    /// Returns the holders whose soak is over or whose unanswered writes can no longer land, and the next such time.
    pub(super) fn expire(&mut self, (now, wall): Now) -> (Vec<Name>, Option<Instant>) {
        let (mut due, mut later) = (Vec::new(), Vec::new());
        for (tree, grant) in self.grants.values_mut() {
            match grant.soaks_until(self.soak).filter(|_| !grant.is_due) {
                Some(until) if until <= wall => {
                    grant.is_due = true;
                    due.push(tree.clone());
                }
                Some(until) => later.push(now + wall.duration_until(until).unsigned_abs().min(SOAK_CHECK)),
                None => {}
            }
            match grant.doubt {
                Doubt::MayLand(until) if until <= now => {
                    grant.doubt = Doubt::Unread;
                    due.push(tree.clone());
                }
                Doubt::MayLand(until) => later.push(until),
                _ => {}
            }
        }
        (due, later.into_iter().min())
    }

    /// Forgets what removed trees said, and hands their grants and tokens to the tree of the same name or else to
    /// `pruner`. Returns who got any.
    pub(super) fn set_trees(&mut self, trees: &[(Name, bool)], pruner: Option<&Name>) -> Vec<Name> {
        self.queue.set_trees(trees);
        let planned: BTreeSet<_> = trees.iter().map(|(name, _)| name).collect();
        self.failures.retain(|tree, _| planned.contains(tree));
        self.disruptions.retain(|witness| match witness {
            Witness::Tree(tree) | Witness::Unfinished(tree) => planned.contains(tree),
            Witness::Observer(_) => true,
        });
        let heir = |name: &Name, tree: &Name| {
            let is_left = !planned.contains(tree) || &**tree == PRUNER;
            planned.get(name).copied().or(pruner).filter(|heir| is_left && *heir != tree).cloned()
        };
        [self.grants.hand_over(heir), self.approvals.hand_over(heir)].concat()
    }

    pub(super) fn set_unfinished(&mut self, tree: &Name) {
        self.disruptions
            .set(Witness::Unfinished(tree.clone()), vec![Disruption::of(tree, format!("{tree} is not done"))]);
    }

    /// Replaces the grants and tokens with those that another process has stored. Returns the trees concerned.
    ///
    /// The grants that this process has stored, up to `written`, stay: the record may be an older one from a backup.
    pub(super) fn adopt(&mut self, stored: StoredBudget, written: Serial, now: Instant, late: Duration) -> Vec<Name> {
        let (mut own, approvals) = (std::mem::take(&mut self.grants), std::mem::take(&mut self.approvals));
        let mut woken: Vec<_> = approvals.into_values().map(|(tree, _)| tree).collect();
        for name in own.iter().map(|(name, ..)| name.clone()).collect::<Vec<_>>() {
            if let Some((tree, grant)) = own.remove(&name).filter(|(_, it)| it.is_used || it.writing <= Some(written)) {
                self.grants.insert(&name, &tree, grant);
            }
        }
        for stored in stored.turns {
            let (name, tree) = (stored.name.clone(), stored.tree.clone());
            let own = self.grants.remove(&name).map(|(_, grant)| grant);
            let grant = match own {
                Some(own) if own.is_stored_as(&stored) => own,
                _ => {
                    woken.push(tree.clone());
                    Grant::inherited(own.into_iter().fold(stored, StoredGrant::widened), now, late)
                }
            };
            self.grants.insert(&name, &tree, grant);
        }
        self.history.turns = stored.history;
        for StoredApproval { name, tree, change, token, given } in stored.approvals {
            let tree = tree.unwrap_or_else(|| name.clone());
            self.approvals.insert(
                &name,
                &tree,
                Approval { change, token, since: Serial::default(), is_spent: false, given },
            );
            woken.push(tree);
        }
        self.disruptions.retain(|witness| !matches!(witness, Witness::Unfinished(_)));
        stored.unfinished.iter().for_each(|tree| self.set_unfinished(tree));
        [woken, stored.unfinished].concat()
    }

    pub(super) fn stored(&self) -> StoredBudget {
        let turns = self.grants.iter().map(|(name, tree, grant)| StoredGrant {
            name: name.clone(),
            tree: tree.clone(),
            covers: grant.covers.clone(),
            writing: grant.writing.is_some(),
            rested: grant.rested.clone(),
        });
        let approvals = self.approvals.iter().filter(|(.., it)| !it.is_spent).map(|(name, tree, it)| StoredApproval {
            name: name.clone(),
            tree: (tree != name).then(|| tree.clone()),
            change: it.change.clone(),
            token: it.token.clone(),
            given: it.given.clone(),
        });
        let unfinished = self.disruptions.unfinished().cloned().collect();
        StoredBudget {
            turns: turns.collect(),
            approvals: approvals.collect(),
            unfinished,
            history: self.history.turns.clone(),
        }
    }

    pub(super) fn summary(&self, budget: &'static str, name: &Name) -> Option<TurnSummary> {
        let (tree, grant) = self.grants.tree(name).zip(self.grants.get(name))?;
        let (covers, note) = (grant.covers.iter().map(Name::to_string).collect(), grant.note.clone());
        Some(TurnSummary {
            budget,
            name: name.to_string(),
            tree: tree.to_string(),
            covers,
            note,
            state: TurnState::Held,
            soaks_until: grant.soaks_until(self.soak),
            behind: None,
            is_hurried: grant.is_hurried,
            hurry: None,
        })
    }

    /// Whom the queue waits for.
    pub(super) fn cause(&self) -> String {
        let failure = |tree: &str| self.failures.get(tree).map(|it| format!(", and fails: {it}")).unwrap_or_default();
        let holders = self.grants.iter().map(|(name, tree, grant)| {
            let reported = self.disruptions.reported(tree, name).and_then(|it| it.cause.clone());
            let soak =
                grant.soaks_until(self.soak).map(|time| format!("{name} soaks until {time:.0}{}", failure(tree)));
            let is_in_doubt = matches!(grant.doubt, Doubt::MayLand(_));
            let doubt = is_in_doubt.then(|| {
                format!(
                    "{name} keeps its turn for a minute or two, in case a write is still on its way{}",
                    failure(tree)
                )
            });
            reported.or(soak).or(doubt).unwrap_or_else(|| format!("{name} has a turn{}", failure(tree)))
        });
        let granted: Names =
            self.grants.iter().flat_map(|(name, _, it)| it.covers.iter().chain([name])).cloned().collect();
        let mut named = BTreeSet::new();
        let others = self.disruptions.by_witness.values().flatten();
        let others = others.filter(|it| !granted.contains(&it.name) && named.insert(&it.name));
        let others = others.map(|it| it.cause.clone().unwrap_or_else(|| format!("{} is disrupted", it.name)));
        let mut causes: Vec<String> =
            holders.chain(others).take(NAMED + 1).map(|cause| cause.chars().take(NOTE_LIMIT).collect()).collect();
        causes.get_mut(NAMED).into_iter().for_each(|last| *last = "and others".into());
        let first = self.queue.first_tree().filter(|_| causes.is_empty());
        first.map_or_else(|| causes.join("; "), |tree| format!("{tree} goes first if it needs a turn{}", failure(tree)))
    }
}
