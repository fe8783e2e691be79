//! One budget: who holds its turns, who is disrupted, and what each pass changes about that.

use std::{collections::BTreeMap, time::Duration};

use indexmap::{IndexMap, IndexSet};
use tokio::time::Instant;

use super::{
    Answer, Name, Names, NextPass, PRUNER, PassOutcome, PassTurns, Request, TurnState, TurnSummary,
    approvals::Approvals,
    by_tree::ByTree,
    queue::Queue,
    record::{Edit, Edits, StoredBudget, StoredTurn},
};

/// How many of those who use the slots are named to those who wait, and in how many characters each.
const NAMED: usize = 3;
const NOTE_LIMIT: usize = 200;
/// The most trees that the record lists as unfinished.
const UNFINISHED_LIMIT: usize = 1_000;

struct Held {
    covers: Names,
    note: Option<String>,
    /// The edit from which the record says that a write may be on its way. No write is allowed without it.
    writing: Option<Edit>,
    /// A pass has been told that it may write.
    is_taken: bool,
    /// Until then an unanswered write may land, so the turn cannot end.
    unanswered_until: Option<Instant>,
    /// The caches may not have seen what was written under it.
    needs_refresh: bool,
    /// How its tree's last pass failed.
    failure: Option<String>,
    /// It may have been granted under a higher limit, so a further write has to fit the present one.
    predates_limit: bool,
    /// Its tree's last pass asked for it again, and was queued.
    is_stalled: bool,
}

/// What a budget needs of its root.
pub(super) struct Surroundings<'a> {
    pub(super) edits: &'a mut Edits,
    /// Trees to wake at some time.
    pub(super) wakes: &'a mut Vec<(Instant, Name)>,
    pub(super) now: Instant,
    /// How long after it was sent a request may still take effect.
    pub(super) late: Duration,
}

#[derive(Default)]
pub(super) struct Slots {
    pub(super) queue: Queue,
    pub(super) approvals: Approvals,
    held: ByTree<Held>,
    /// What each tree's last pass reported.
    disrupted: BTreeMap<Name, Vec<Request>>,
    /// See [`StoredBudget::unfinished`].
    unfinished: Names,
    /// For each tree that has any, how many of its turns wait for an approval and how many for their time.
    other_waits: IndexMap<Name, [usize; 2]>,
    other_totals: [usize; 2],
}

impl Slots {
    pub(super) fn configure(&mut self, limit: usize, order: Option<&[String]>) {
        if limit < self.queue.limit() {
            self.held.values_mut().for_each(|held| held.predates_limit = true);
        }
        self.queue.configure(limit, order);
    }

    /// Whether the turns take more slots than the limit, and than one turn that goes alone.
    fn exceeds_limit(&self) -> bool {
        let granted = self.queue.granted();
        granted > self.queue.limit() && self.held.iter().all(|(.., held)| held.covers.len() < granted)
    }

    pub(super) fn ask(
        &mut self,
        tree: &Name,
        request: Request,
        approved: &IndexSet<String>,
        edits: &mut Edits,
    ) -> Answer {
        let name = request.name.clone();
        let token = request.change.as_ref().map(|change| self.approvals.token(&name, tree, change, edits));
        let refusal = match token {
            Some(None) => Some(Answer::Recording),
            Some(Some(token)) if !approved.contains(&token) => Some(Answer::Unapproved(token)),
            _ => request.is_early.then_some(Answer::Early),
        };
        if let Some(refusal) = refusal {
            self.queue.leave(&name);
            return refusal;
        }
        if request.covers.is_empty() && self.held.get(&name).is_none() {
            self.grant(tree, request.clone(), edits);
        }
        let is_excess = !request.covers.is_empty()
            && self.held.get(&name).is_some_and(|held| held.predates_limit)
            && self.exceeds_limit();
        if is_excess && self.held.get(&name).is_some_and(|held| !held.is_taken) {
            self.release(&name);
            edits.edit();
        }
        let held = self.held.get_mut(&name).filter(|held| !is_excess && request.covers.is_subset(&held.covers));
        let Some(held) = held else {
            self.queue.join(tree, request);
            return Answer::Queued;
        };
        let writing = *held.writing.get_or_insert_with(|| edits.edit());
        let is_stored = edits.is_stored(writing, tree);
        (held.is_taken, held.note) = (held.is_taken || is_stored, request.note);
        self.held.give(&name, tree);
        self.queue.leave(&name);
        if is_stored { Answer::Granted } else { Answer::Recording }
    }

    /// Grants all turns that fit. Their trees are woken when the record has them.
    pub(super) fn grant_next(&mut self, edits: &mut Edits) {
        while let Some((tree, request)) = self.queue.next().and_then(|name| self.queue.leave(&name)) {
            self.grant(&tree, request, edits);
        }
        if let Some((tree, request)) = self.first_of_stalled().and_then(|name| self.queue.leave(&name)) {
            self.held.values_mut().for_each(|held| held.predates_limit = true);
            self.grant(&tree, request, edits);
        }
    }

    /// If all holders wait for each other's slots, the first that needs no more than it has.
    fn first_of_stalled(&self) -> Option<Name> {
        let mut ranks = Vec::new();
        for (name, _, held) in self.held.iter().filter(|(.., held)| !held.covers.is_empty()) {
            let (rank, request) = self.queue.request(name).filter(|_| held.is_stalled)?;
            ranks.extend(request.covers.is_subset(&held.covers).then_some(rank));
        }
        ranks.into_iter().min().map(|(_, name)| name)
    }

    fn grant(&mut self, tree: &Name, Request { name, mut covers, note, .. }: Request, edits: &mut Edits) {
        let (writing, earlier) = (edits.edit(), self.release(&name));
        edits.is_stored(writing, tree);
        covers.extend(earlier.iter().flat_map(|earlier| earlier.covers.iter().cloned()));
        let fresh = || Held {
            covers: Names::new(),
            note: None,
            writing: None,
            is_taken: false,
            unanswered_until: None,
            needs_refresh: false,
            failure: None,
            predates_limit: false,
            is_stalled: false,
        };
        let held = Held { covers, note, writing: Some(writing), ..earlier.unwrap_or_else(fresh) };
        self.hold(&name, tree, Held { predates_limit: false, is_stalled: false, ..held });
    }

    fn hold(&mut self, name: &Name, tree: &Name, held: Held) {
        self.queue.grant(name, &held.covers);
        self.held.insert(name, tree, held);
    }

    fn release(&mut self, name: &Name) -> Option<Held> {
        let (_, held) = self.held.remove(name)?;
        self.queue.release(name, &held.covers);
        Some(held)
    }

    pub(super) fn held_by(&self, tree: &Name) -> Vec<(Name, Names)> {
        let covers = |name: Name| Some((name.clone(), self.held.get(&name)?.covers.clone()));
        self.held.names_of(tree).into_iter().filter_map(covers).collect()
    }

    /// The turns under which a tree may be writing.
    pub(super) fn writing_by(&self, tree: &Name) -> impl Iterator<Item = Name> {
        let is_writing = |name: &Name| self.held.get(name).is_some_and(|held| held.is_taken && held.writing.is_some());
        self.held.names_of(tree).into_iter().filter(is_writing)
    }

    /// With `is_unrecorded`, a tree that is not done may have had a turn that no record tells of.
    pub(super) fn pass_ended(
        &mut self,
        budget: &str,
        tree: &Name,
        pass: &PassTurns,
        is_unrecorded: bool,
        around: &mut Surroundings<'_>,
    ) -> NextPass {
        let asked = || pass.asked.iter().filter(|(of, ..)| *of == budget);
        let answer = |name: &Name| asked().rfind(|(_, asked, _)| asked == name).map(|(.., answer)| answer);
        let is_whole = !matches!(pass.outcome, PassOutcome::Retrying(_) | PassOutcome::Superseded);
        let has_ended = pass.outcome == PassOutcome::Done || pass.ended.contains(&budget);

        // A pass that broke off keeps its places, since it may not have come as far as asking.
        if is_whole {
            let withdrawn = self.queue.names_of(tree).into_iter().filter(|name| answer(name).is_none());
            withdrawn.for_each(|name| drop(self.queue.leave(&name)));
        }
        if is_whole && has_ended {
            for name in self.approvals.pending.names_of(tree).iter().filter(|name| answer(name).is_none()) {
                self.approvals.pending.remove(name);
                around.edits.edit();
            }
        }
        if pass.outcome != PassOutcome::Superseded {
            let count = |is: fn(&Answer) -> bool| asked().filter(|(.., answer)| is(answer)).count();
            self.set_other_waits(
                tree,
                [count(|it| matches!(it, Answer::Unapproved(_))), count(|it| *it == Answer::Early)],
            );
        }
        let reported: Vec<_> = pass.disrupted.iter().filter(|it| it.budget == budget).cloned().collect();
        for name in reported.iter().map(|it| &it.name) {
            if self.held.tree(name).is_some_and(|holder| &**holder == PRUNER) {
                self.held.give(name, tree);
            }
        }
        if has_ended || !reported.is_empty() {
            self.set_disrupted(tree, reported);
        }
        if has_ended {
            if !is_unrecorded && self.unfinished.len() == 1 && self.unfinished.contains(tree) {
                around.edits.edit();
            }
            self.set_unfinished(tree, false);
        } else if is_unrecorded && asked().next().is_none() && pass.outcome != PassOutcome::Superseded {
            self.set_unfinished(tree, true);
        }

        let mut next = NextPass::WhenWoken;
        for name in self.held.names_of(tree) {
            let Some(mut held) = self.release(&name) else { continue };
            let is_granted = answer(&name) == Some(&Answer::Granted);
            let is_wanted = matches!(answer(&name), Some(Answer::Queued | Answer::Recording));
            let before = (held.writing.is_some(), held.covers.len());
            held.take_in(tree, pass, is_granted, is_wanted, around);
            held.is_stalled = answer(&name) == Some(&Answer::Queued);

            let mut disruptions =
                self.disrupted.get(tree).into_iter().flatten().filter(|it| it.name == name).peekable();
            let is_over = match pass.outcome {
                _ if held.unanswered_until.is_some() => false,
                _ if !held.is_taken => is_whole && !is_wanted,
                PassOutcome::Done => true,
                _ => has_ended && !is_granted && answer(&name) != Some(&Answer::Recording),
            };
            let is_kept = !is_over || (held.is_taken && disruptions.peek().is_some());
            let still: Names = disruptions.flat_map(|it| it.covers.intersection(&held.covers).cloned()).collect();
            let frees_slots = is_over && (!is_kept || still.len() < held.covers.len());
            if frees_slots && held.needs_refresh {
                next = NextPass::AfterRefresh;
            } else if frees_slots && !is_kept {
                around.edits.edit();
                continue;
            } else if frees_slots {
                held.covers = still;
            }
            if before != (held.writing.is_some(), held.covers.len()) {
                around.edits.edit();
            }
            self.hold(&name, tree, held);
        }
        next
    }

    fn set_other_waits(&mut self, tree: &Name, counts: [usize; 2]) {
        let before = if counts == [0; 2] {
            self.other_waits.swap_remove(tree)
        } else {
            self.other_waits.insert(tree.clone(), counts)
        };
        let before = before.unwrap_or_default();
        self.other_totals = [0, 1].map(|at| self.other_totals[at] + counts[at] - before[at]);
    }

    fn set_disrupted(&mut self, tree: &Name, now: Vec<Request>) {
        now.iter().for_each(|it| self.queue.disrupt(&it.name, &it.covers));
        let before =
            if now.is_empty() { self.disrupted.remove(tree) } else { self.disrupted.insert(tree.clone(), now) };
        before.iter().flatten().for_each(|it| self.queue.recover(&it.name, &it.covers));
    }

    fn set_unfinished(&mut self, tree: &Name, is: bool) {
        let own = Names::from([tree.clone()]);
        match is {
            true if self.unfinished.insert(tree.clone()) => self.queue.disrupt(tree, &own),
            false if self.unfinished.remove(tree) => self.queue.recover(tree, &own),
            _ => {}
        }
    }

    /// Forgets what removed trees reported, and gives their turns to pruning if that can have them. Returns who got any.
    pub(super) fn set_trees(&mut self, trees: &[(Name, bool)], pruner: Option<&Name>) -> Vec<Name> {
        self.queue.set_trees(trees);
        let planned: IndexSet<_> = trees.iter().map(|(name, _)| name).collect();
        let known = self.disrupted.keys().chain(&self.unfinished).chain(self.other_waits.keys());
        for tree in known.filter(|tree| !planned.contains(tree)).cloned().collect::<Vec<_>>() {
            self.set_disrupted(&tree, Vec::new());
            self.set_unfinished(&tree, false);
            self.set_other_waits(&tree, [0; 2]);
        }
        let heir = |name: &Name, tree: &Name| {
            let is_left = !planned.contains(tree) || &**tree == PRUNER;
            let heir = planned.get(name).copied().or(pruner).filter(|heir| is_left && *heir != tree);
            Some((name.clone(), heir?.clone()))
        };
        let turns: Vec<_> = self.held.iter().filter_map(|(name, tree, _)| heir(name, tree)).collect();
        let approvals: Vec<_> = self.approvals.pending.iter().filter_map(|(name, tree, _)| heir(name, tree)).collect();
        turns.iter().for_each(|(name, heir)| self.held.give(name, heir));
        approvals.iter().for_each(|(name, heir)| self.approvals.pending.give(name, heir));
        turns.into_iter().chain(approvals).map(|(_, heir)| heir).collect()
    }

    /// Takes in a record that someone else wrote, or with `None` that there is none. No turn in use ends by it.
    pub(super) fn merge(&mut self, stored: Option<StoredBudget>, around: &mut Surroundings<'_>) {
        let mut woken = Vec::new();
        // These were granted without knowing what the record says, and may no longer fit or be approved.
        let unused = self.held.iter().filter(|(.., held)| !held.is_taken);
        for (name, tree) in unused.map(|(name, tree, _)| (name.clone(), tree.clone())).collect::<Vec<_>>() {
            self.release(&name);
            woken.push(tree);
        }
        if stored.is_some() {
            self.unfinished.clone().iter().for_each(|tree| self.set_unfinished(tree, false));
        }
        let StoredBudget { turns, approvals, unfinished } = stored.unwrap_or_default();
        for tree in self.approvals.replace(approvals) {
            self.queue.names_of(&tree).iter().for_each(|name| drop(self.queue.leave(name)));
            woken.push(tree);
        }
        woken.extend(self.approvals.pending.iter().map(|(_, tree, _)| tree.clone()));
        unfinished.iter().for_each(|tree| self.set_unfinished(tree, true));
        woken.extend(unfinished);
        for StoredTurn { name, tree, mut covers, writing } in turns {
            let own = self.release(&name);
            let unanswered_until = writing.then(|| around.now + around.late);
            around.wakes.extend(unanswered_until.map(|until| (until, tree.clone())));
            covers.extend(own.iter().flat_map(|own| own.covers.iter().cloned()));
            let held = Held {
                covers,
                note: None,
                writing: own.as_ref().and_then(|own| own.writing).or(writing.then(Edit::default)),
                is_taken: true,
                unanswered_until: unanswered_until.max(own.and_then(|own| own.unanswered_until)),
                needs_refresh: true,
                failure: None,
                predates_limit: true,
                is_stalled: false,
            };
            self.hold(&name, &tree, held);
            woken.push(tree);
        }
        around.wakes.extend(woken.into_iter().map(|tree| (around.now, tree)));
    }

    pub(super) fn stored(&self) -> StoredBudget {
        let turn = |(name, tree, held): (&Name, &Name, &Held)| StoredTurn {
            name: name.clone(),
            tree: tree.clone(),
            covers: held.covers.clone(),
            writing: held.writing.is_some(),
        };
        StoredBudget {
            turns: self.held.iter().map(turn).collect(),
            approvals: self.approvals.stored(),
            unfinished: self.unfinished.iter().take(UNFINISHED_LIMIT).cloned().collect(),
        }
    }

    /// How many turns are held, queued, unapproved and early.
    pub(super) fn counts(&self) -> [usize; 4] {
        [self.held.len(), self.queue.len(), self.other_totals[0], self.other_totals[1]]
    }

    pub(super) fn summaries(&self, budget: &'static str) -> impl Iterator<Item = TurnSummary> {
        self.held.iter().map(move |(name, tree, held)| TurnSummary {
            budget,
            name: name.to_string(),
            tree: tree.to_string(),
            covers: held.covers.iter().map(Name::to_string).collect(),
            note: held.note.clone(),
            state: TurnState::Held,
        })
    }

    /// Whom the queue waits for.
    pub(super) fn cause(&self) -> String {
        let note =
            |tree: &Name, name: &Name| self.disrupted.get(tree)?.iter().find(|it| it.name == *name)?.note.clone();
        let holders = self.held.iter().filter(|(.., held)| !held.covers.is_empty()).map(|(name, tree, held)| {
            note(tree, name).unwrap_or_else(|| match &held.failure {
                Some(failure) => format!("{name} has a turn, and fails: {failure}"),
                None => format!("{name} has a turn"),
            })
        });
        let others = self.disrupted.values().flatten().filter(|it| self.held.get(&it.name).is_none());
        let others = others.map(|it| it.note.clone().unwrap_or_else(|| format!("{} is disrupted", it.name)));
        let unfinished =
            self.unfinished.iter().filter(|it| self.held.get(it).is_none() && !self.disrupted.contains_key(*it));
        let unfinished = unfinished.map(|tree| format!("{tree} is not done"));
        let awaited = self.queue.awaited().map(|tree| format!("{tree} goes first, if it needs a turn"));
        let causes = holders.chain(others).chain(unfinished).take(NAMED + 1);
        let mut causes: Vec<String> = causes.map(|cause| cause.chars().take(NOTE_LIMIT).collect()).collect();
        if causes.len() > NAMED {
            causes[NAMED] = "and others".into();
        }
        if causes.is_empty() { awaited.unwrap_or_default() } else { causes.join("; ") }
    }
}

impl Held {
    /// Notes whether a write may still be on its way after this pass.
    fn take_in(
        &mut self,
        tree: &Name,
        pass: &PassTurns,
        is_granted: bool,
        is_wanted: bool,
        around: &mut Surroundings<'_>,
    ) {
        // The refresh must have begun after the last moment at which a write could land.
        self.needs_refresh &= !pass.is_refreshed || self.unanswered_until.is_some();
        if is_granted && pass.unanswered > 0 {
            (self.unanswered_until, self.needs_refresh) = (Some(around.now + around.late), true);
        }
        self.unanswered_until.take_if(|until| *until <= around.now);
        // After every pass, since the turn may have been another tree's when the write was sent.
        around.wakes.extend(self.unanswered_until.map(|until| (until, tree.clone())));
        // A retry would have to wait for the record first, and a pass that only waits starts the backoff afresh.
        let will_retry = matches!(pass.outcome, PassOutcome::Retrying(_));
        if self.is_taken && !is_wanted && !will_retry && self.unanswered_until.is_none() {
            self.writing = None;
        }
        self.failure = match &pass.outcome {
            PassOutcome::Failed(message) | PassOutcome::Retrying(message) => Some(message.clone()),
            _ => None,
        };
    }
}
