//! The turn decision: who may be disrupted now. It has no clock, does no I/O and remembers nothing.
//!
//! The budget holds for three reasons. The first rests on what the ledger passes in, and the others are in this file.
//!
//! 1. What is counted is the union of all that is known to be disrupted and all that a grant covers. A grant is stored
//!    before its write and ends only after the write has shown, so a disruption is always in one of the two.
//! 2. A turn goes only if that union, with its own covers, is within the limit. One that is not `strict` also goes if it
//!    adds nothing to the union. The one exception is a turn that covers more than the whole limit, which goes when
//!    nothing else is counted.
//! 3. Turns are decided one after another, and each that may go is counted by those after it.
//!
//! Two kinds of grant disrupt nothing, and are counted only so that a bad change does not spread. An urgent turn, such
//! as an undo, leaves them out of its count, and may so put more grants than the limit into the record:
//!
//! - One that soaks.
//! - One that is idle: its holder is waiting for a further turn, no write under it can still land, and the plan's
//!   observer finds nothing that it covers to be disrupted. That slot is only for an urgent turn that is held already,
//!   and for the turn that such a one waits behind.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;

use super::{Name, Names, Terms, TurnRequest, TurnWait, disruptions::Disruptions, hurried};

/// What a turn waits for before it may join the queue. `token` approves its change, and the root has `approved`.
pub(crate) fn conditions(
    terms: &Terms,
    token: Option<&str>,
    approved: &BTreeSet<String>,
    now: Timestamp,
) -> Result<(), TurnWait> {
    if terms.is_postponed {
        return Err(TurnWait::Postponed);
    }
    if !is_hurried(terms, token, approved) {
        if let Some(token) = token.filter(|token| terms.needs_approval && !is_approved(token, approved)) {
            return Err(TurnWait::Approval(token.into()));
        }
        if let Some(time) = terms.not_before.filter(|time| now < *time) {
            return Err(TurnWait::Time(time));
        }
        if terms.not_after.is_some_and(|time| now >= time) {
            return Err(TurnWait::Expired);
        }
    }
    terms.behind.clone().map_or(Ok(()), |other| Err(TurnWait::Other(other)))
}

/// A token that was given to hurry a turn still approves it when there is nothing left to hurry.
pub(super) fn is_approved(token: &str, approved: &BTreeSet<String>) -> bool {
    approved.contains(token) || approved.contains(&hurried(token))
}

pub(super) fn is_hurried(terms: &Terms, token: Option<&str>, approved: &BTreeSet<String>) -> bool {
    terms.may_be_hurried && token.is_some_and(|token| approved.contains(&hurried(token)))
}

/// The use of one budget's slots.
pub(super) struct Slots<'a> {
    limit: usize,
    disrupted: &'a Disruptions,
    /// What each grant covers, by the name of its turn.
    grants: BTreeMap<&'a Name, Vec<&'a Name>>,
    /// The grants whose holders are themselves in the queue, for a further change.
    waiting: BTreeSet<&'a Name>,
    /// What is covered by a grant under which a write may still land.
    in_doubt: BTreeSet<&'a Name>,
    /// The turns that may take the slots of idle grants.
    borrowers: Vec<&'a TurnRequest>,
    /// All that the grants cover.
    granted: BTreeSet<&'a Name>,
    /// The size of the union of `disrupted` and `granted`.
    count: usize,
}

impl<'a> Slots<'a> {
    pub(super) fn new(
        limit: usize,
        disrupted: &'a Disruptions,
        grants: impl IntoIterator<Item = (&'a Name, &'a Names)>,
    ) -> Self {
        let (waiting, in_doubt, granted, borrowers) = Default::default();
        let count = disrupted.covered.len();
        let mut slots =
            Self { limit, disrupted, grants: BTreeMap::new(), waiting, in_doubt, borrowers, granted, count };
        grants.into_iter().for_each(|(name, covers)| slots.grant(name, covers));
        slots
    }

    /// Notes that a write to `covers` got no answer, so that they may be disrupted at any moment.
    pub(super) fn doubt(&mut self, covers: &'a Names) {
        self.in_doubt.extend(covers);
    }

    /// Notes that the undo of `holder` waits behind `first`, which would otherwise wait for its slot for ever.
    pub(super) fn lend(&mut self, holder: &'a Name, first: &'a TurnRequest) {
        self.waiting.insert(holder);
        self.borrowers.push(first);
    }

    /// The turns that may go now, some perhaps twice. `holders` and `others` are in their order, and the former have a
    /// grant already.
    ///
    /// Once one of `others` does not fit, only those that add nothing to the count may overtake it.
    pub(super) fn next(
        mut self,
        holders: Vec<&'a TurnRequest>,
        others: impl IntoIterator<Item = &'a TurnRequest>,
        soaking: impl IntoIterator<Item = (&'a Name, &'a Names)>,
    ) -> Vec<&'a Name> {
        self.waiting.extend(holders.iter().map(|request| &request.name));
        let (borrowers, holders): (Vec<_>, Vec<_>) = holders.into_iter().partition(|it| it.terms.is_urgent);
        self.borrowers.extend(borrowers);
        let (mut urgent, mut others) = (self.borrowers.clone(), others.into_iter().peekable());
        urgent.extend(std::iter::from_fn(|| others.next_if(|it| it.terms.is_urgent)));
        let mut going: Vec<_> = urgent.into_iter().filter_map(|request| self.take(request)).collect();
        soaking.into_iter().for_each(|(name, covers)| self.grant(name, covers));
        going.extend(holders.into_iter().filter_map(|request| self.take(request)));
        let mut is_blocked = false;
        for request in others {
            let taken = if is_blocked && self.added_by(&request.covers) > 0 { None } else { self.take(request) };
            going.extend(taken);
            is_blocked |= taken.is_none();
            // Looking further could only let more go, at the cost of the whole queue for each decision.
            if is_blocked && self.granted.len() >= self.limit {
                break;
            }
        }
        going
    }

    /// Counts the turn if it fits.
    pub(super) fn take(&mut self, request: &'a TurnRequest) -> Option<&'a Name> {
        self.fits(request).then(|| self.grant(&request.name, &request.covers)).map(|()| &request.name)
    }

    fn fits(&self, TurnRequest { name, covers, terms, .. }: &TurnRequest) -> bool {
        if covers.is_empty() || self.limit == 0 {
            return covers.is_empty();
        }
        // Holders that all wait for each other, as after the limit was lowered, would otherwise wait for ever.
        let rivals = || self.grants.iter().filter(|(other, _)| **other != name && !self.waiting.contains(*other));
        // A turn that goes alone must not run over another, which may be the canary for its own change.
        if covers.len() > self.limit && !self.grants.contains_key(name) && rivals().next().is_some() {
            return false;
        }
        let (room, added) = (self.limit.max(covers.len()), self.added_by(covers));
        // A fix must be able to go out while the budget is exceeded, but not to more things at once than it allows.
        let is_one_of_few_fixes = || {
            let mut being_fixed: BTreeSet<_> = rivals().flat_map(|(_, covers)| covers.iter().copied()).collect();
            let room = room.max(being_fixed.len());
            being_fixed.extend(covers);
            being_fixed.len() <= room
        };
        let mut idle = BTreeSet::new();
        if self.borrowers.iter().any(|it| it.name == *name) {
            idle.extend(self.waiting.iter().flat_map(|other| self.grants.get(other)).flatten().copied());
            let is_used = |it: &Name| covers.contains(it) || rivals().any(|(_, covers)| covers.contains(&it));
            idle.retain(|it| !is_used(it) && !self.in_doubt.contains(it) && !self.disrupted.is_observed(it));
        }
        self.count - idle.len() + added <= room || (added == 0 && !terms.is_strict && is_one_of_few_fixes())
    }

    fn added_by(&self, covers: &Names) -> usize {
        covers.iter().filter(|name| !self.disrupted.covered.contains_key(*name) && !self.granted.contains(name)).count()
    }

    fn grant(&mut self, name: &'a Name, covers: &'a Names) {
        self.count += self.added_by(covers);
        self.granted.extend(covers);
        self.grants.entry(name).or_default().extend(covers);
        self.waiting.remove(name);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::rollout::disruptions::{Disruption, Witness};

    fn names(letters: &str) -> Names {
        letters.chars().map(|letter| letter.to_string().into()).collect()
    }

    /// A turn is named after the first thing that it covers. `!` makes it strict, `^` urgent, and `-` makes it cover nothing.
    /// A grant with `~` soaks, and one with `?` is in doubt. A disruption in capitals is one that only a tree reports.
    fn request(text: &str) -> TurnRequest {
        let covers = if text.contains('-') { Names::new() } else { names(text.trim_end_matches(['!', '^', '~', '?'])) };
        let terms = Terms { is_strict: text.contains('!'), is_urgent: text.ends_with('^'), ..Terms::default() };
        TurnRequest { budget: "", name: text[..1].into(), covers, terms }
    }

    fn going(limit: usize, disrupted: &str, grants: &str, queue: &str) -> String {
        let in_doubt = grants.split_whitespace().filter(|it| it.ends_with('?')).collect();
        let (soaking, grants): (Vec<_>, Vec<_>) = grants.split_whitespace().partition(|it| it.ends_with('~'));
        let [in_doubt, soaking, grants, queue] = [in_doubt, soaking, grants, queue.split_whitespace().collect()]
            .map(|all| Vec::from_iter(all.into_iter().map(request)));
        let mut disruptions = Disruptions::default();
        for letter in names(disrupted) {
            let name = Name::from(letter.to_lowercase());
            let witness = if name == letter { Witness::Observer(letter) } else { Witness::Tree(letter) };
            disruptions.set(witness, vec![Disruption::of(&name, String::new())]);
        }
        let (holders, others): (Vec<_>, Vec<_>) =
            queue.iter().partition(|it| grants.iter().any(|held| held.name == it.name));
        let mut slots = Slots::new(limit, &disruptions, grants.iter().map(|it| (&it.name, &it.covers)));
        in_doubt.iter().for_each(|it| slots.doubt(&it.covers));
        slots
            .next(holders, others, soaking.iter().map(|it| (&it.name, &it.covers)))
            .into_iter()
            .map(|name| &**name)
            .collect()
    }

    #[test]
    fn each_case_lets_the_right_turns_go() {
        for (case, limit, disrupted, grants, queue, expected) in [
            ("the first in order go", 2, "", "", "c a b", "ca"),
            ("a grant counts before its disruption shows", 2, "", "a", "b c", "b"),
            ("a grant and its disruption count once", 2, "a", "a", "b c", "b"),
            ("another's disruption counts", 2, "x", "", "a b", "a"),
            ("a limit of 0 grants nothing", 0, "a", "", "a", ""),
            ("what covers nothing needs no slot", 1, "x", "", "a-", "a"),
            ("a large turn is not overtaken", 2, "x", "", "ay b", ""),
            ("one beyond the limit goes alone", 1, "", "", "axy b", "a"),
            ("it waits for a turn that it covers", 1, "x", "x", "ax", ""),
            ("and for one that covers nothing", 1, "", "x-", "ax", ""),
            ("and for another disruption", 1, "z", "", "ax", ""),
            ("fixes overtake, as many as the limit", 1, "cd", "", "a c d", "c"),
            ("a fix goes out inside a turn that is beyond the limit", 1, "c", "wc", "c", "c"),
            ("a strict turn waits while the limit is passed", 1, "cd", "", "c! d!", ""),
            ("and not for its own disruption", 1, "c", "", "c!", "c"),
            ("a holder goes on before the queue", 1, "b", "b", "a b", "b"),
            ("beyond a lowered limit it waits for the other", 1, "ab", "a b", "b", ""),
            ("unless that waits too", 1, "ab", "a b", "a b", "a"),
            ("a turn that soaks keeps its slot", 1, "", "a~", "b", ""),
            ("and has no lead for its next change", 1, "", "b~", "a b", ""),
            ("an urgent turn takes that slot", 1, "", "a~", "c^ b", "c"),
            ("but none that is in use", 1, "", "a", "c^", ""),
            ("a strict undo waits for another's disruption", 1, "Ax", "a", "a!^", ""),
            ("failed turns beyond the limit are undone one by one", 1, "AB", "a b", "a!^ b!^", "a"),
            ("an undo that has grown takes an idle slot", 2, "W", "w b", "wi!^ b!", "w"),
            ("but not one whose write may still land", 2, "W", "w b?", "wi!^ b!", "b"),
            ("the one that is still observed goes first", 1, "AbB", "a b", "a!^ b!^", "b"),
        ] {
            assert_eq!(going(limit, disrupted, grants, queue), expected, "{case}");
        }
    }

    #[test]
    fn an_undo_lends_its_slot_to_the_turn_that_it_waits_behind_unless_the_slot_is_in_use() {
        let [failed, earlier, first] = ["w", "a!", "c!"].map(request);
        let name = || failed.name.clone();
        for (witness, expected) in [(Witness::Tree(name()), vec![&first.name]), (Witness::Observer(name()), vec![])] {
            let mut disruptions = Disruptions::default();
            disruptions.set(witness, vec![Disruption::of(&failed.name, String::new())]);
            let mut slots = Slots::new(1, &disruptions, [(&failed.name, &failed.covers)]);
            slots.lend(&failed.name, &first);
            assert_eq!(slots.next(Vec::new(), [&earlier, &first], []), expected);
        }
    }

    #[test]
    fn a_turn_waits_for_its_approval_then_its_time_and_then_another() {
        let time = |second| Timestamp::from_second(second).unwrap();
        let (not_before, not_after, behind) = (Some(time(10)), Some(time(20)), Some("b".into()));
        let terms = Terms { not_before, not_after, behind, needs_approval: true, ..Terms::default() };
        let wait = |token, now| conditions(&terms, token, &["given".into()].into(), time(now)).unwrap_err();
        assert_eq!(wait(Some("other"), 0), TurnWait::Approval("other".into()));
        assert_eq!(wait(Some("given"), 9), TurnWait::Time(time(10)));
        assert_eq!(wait(None, 10), TurnWait::Other("b".into()));
        assert_eq!(wait(None, 20), TurnWait::Expired);
        for (may_be_hurried, wait) in [(true, TurnWait::Other("b".into())), (false, TurnWait::Time(time(10)))] {
            let terms = Terms { may_be_hurried, ..terms.clone() };
            assert_eq!(conditions(&terms, Some("t"), &[hurried("t")].into(), time(0)), Err(wait));
        }
    }

    proptest! {
        #[test]
        fn the_count_passes_the_limit_only_for_one_turn_that_goes_alone(
            limit in 0..4usize,
            disrupted in "[a-f]{0,3}",
            grants in prop::collection::btree_map("[a-f]", "[a-f]{0,2}", 0..3),
            queue in prop::collection::btree_map("[a-f]", "[a-f]{0,3}!?", 0..6),
        ) {
            let text = |turns: &BTreeMap<String, String>| turns.iter().map(|(name, rest)| format!("{name}{rest} ")).collect::<String>();
            let before = names(&format!("{disrupted}{}", text(&grants).replace(' ', "")));
            let going = going(limit, &disrupted, &text(&grants), &text(&queue));
            let covers: Vec<_> = going.chars().map(|name| request(&format!("{name}{}", queue[&name.to_string()])).covers).collect();
            let after: Names = before.iter().chain(covers.iter().flatten()).cloned().collect();
            prop_assert!(after.len() <= limit || after == before || covers.contains(&after), "{before:?} to {after:?}");
            prop_assert!(limit == 0 || queue.is_empty() || !before.is_empty() || !going.is_empty());
        }

        #[test]
        fn urgent_turns_pass_the_limit_only_by_idle_grants(
            limit in 1..4usize,
            disrupted in "[a-fA-F]{0,3}",
            grants in prop::collection::btree_map("[a-f]", "[a-f]{0,2}[?]?", 0..4),
            queue in prop::collection::btree_map("[a-f]", "[a-f]{0,2}![\\^]?", 0..6),
        ) {
            let text = |turns: &BTreeMap<String, String>| turns.iter().map(|(name, rest)| format!("{name}{rest} ")).collect::<String>();
            let going = going(limit, &disrupted, &text(&grants), &text(&queue));
            let covers: Vec<_> = going.chars().map(|name| request(&format!("{name}{}", queue[&name.to_string()])).covers).collect();
            let mut in_use = grants.clone();
            in_use.retain(|name, rest| rest.ends_with('?') || !queue.contains_key(name));
            let before = names(&format!("{disrupted}{}", text(&in_use)).replace(|it: char| !it.is_lowercase(), ""));
            let after: Names = before.iter().chain(covers.iter().flatten()).cloned().collect();
            prop_assert!(going.is_empty() || after.len() <= limit || covers.contains(&after), "{before:?} to {after:?}");
        }
    }
}
