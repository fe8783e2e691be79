//! The ledgers, driven as a runtime would drive them.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::jiff::Timestamp;
use proptest::prelude::*;
use tokio::time::Instant;

use super::{
    Asking, Budget, Name, Names, NextPass, Participant, PassOutcome, PassTurns, Turn, grant::Serial, ledgers::Ledgers,
};

const LATE: Duration = Duration::from_secs(90);

/// Trees that each want to disrupt some things, and a runtime that can be restarted. Each change is stored at once.
struct Model {
    budget: Budget,
    ledgers: Ledgers,
    began: Instant,
    now: Instant,
    trees: BTreeMap<Name, Tree>,
    /// The trees that have written, in order.
    log: Vec<Name>,
}

#[derive(Default)]
struct Tree {
    covers: Names,
    wants: bool,
    is_disrupted: bool,
    /// It tells the runtime when it is disrupted.
    reports: bool,
}

impl Model {
    fn new(budget: Budget, trees: &[(&str, &str)]) -> Self {
        let tree =
            |covers: &str| Tree { covers: covers.chars().map(|it| it.to_string().into()).collect(), ..Tree::default() };
        let (now, trees) =
            (Instant::now(), trees.iter().map(|(name, covers)| ((*name).into(), tree(covers))).collect());
        let mut model = Self { budget, ledgers: Ledgers::new(LATE), began: now, now, trees, log: Vec::new() };
        model.restart();
        model.settle();
        model
    }

    fn restart(&mut self) {
        let stored = std::mem::replace(&mut self.ledgers, Ledgers::new(LATE)).stored();
        self.set_limit(self.budget.limit);
        let participants = self.trees.keys().map(|name| Participant { name: name.clone(), revision: 1, is_tree: true });
        self.ledgers.set_participants(participants.collect(), false);
        self.ledgers.adopt(stored, Serial::default(), self.now);
        self.ledgers.woken = self.trees.keys().cloned().collect();
    }

    fn set_limit(&mut self, limit: usize) {
        self.budget.limit = limit;
        self.ledgers.set_budgets(std::slice::from_ref(&self.budget));
    }

    fn change(&mut self, names: &str, change: fn(&mut Tree)) -> &mut Self {
        for name in names.chars().map(|name| Name::from(name.to_string())) {
            self.trees.get_mut(&name).map(change);
            self.ledgers.woken.insert(name);
        }
        self
    }

    fn clocks(&self) -> (Instant, Timestamp) {
        (self.now, Timestamp::UNIX_EPOCH + (self.now - self.began))
    }

    fn advance(&mut self) {
        self.ledgers.advance(self.clocks());
    }

    fn pass(&mut self, name: &Name, is_refreshed: bool) {
        let disrupted = self.trees.values().filter(|tree| tree.is_disrupted).flat_map(|tree| tree.covers.clone());
        let (disrupted, now): (Names, _) = (disrupted.collect(), self.clocks());
        let Some(tree) = self.trees.get_mut(name) else { return };
        let request = Turn::default().covering(&tree.covers).request(name);
        let mut pass = PassTurns { revision: 1, is_refreshed, ..PassTurns::default() };
        if tree.wants {
            let (answer, _) = self.ledgers.ask(name, &request, Asking::ToWrite, now).unwrap();
            if answer.is_ok() {
                let all = disrupted.union(&tree.covers).count();
                assert!(
                    all <= self.budget.limit.max(tree.covers.len()).max(disrupted.len()),
                    "{name} beside {disrupted:?}"
                );
                (tree.wants, tree.is_disrupted) = (false, true);
                self.log.push(name.clone());
            }
            pass.granted.extend(answer.is_ok().then(|| (Budget::DEFAULT, name.clone())));
            pass.asked.insert((Budget::DEFAULT, name.clone()), answer);
        }
        pass.disrupted.extend((tree.reports && tree.is_disrupted).then_some(request));
        pass.ended.extend(tree.reports.then_some(Budget::DEFAULT));
        pass.outcome = if tree.wants || tree.is_disrupted { PassOutcome::Ongoing } else { PassOutcome::Done };
        if self.ledgers.pass_ended(name, &pass, now) == NextPass::AfterRefresh {
            self.pass(name, true);
        }
    }

    /// Runs until nothing moves, and returns who has written meanwhile.
    fn settle(&mut self) -> String {
        for _ in 0..20 {
            // Last first, so that the order is not the scheduler's doing.
            while let Some(name) = self.ledgers.woken.pop_last() {
                self.pass(&name, false);
                self.advance();
            }
            self.now += LATE;
            self.advance();
        }
        std::mem::take(&mut self.log).concat()
    }
}

const WANT: fn(&mut Tree) = |tree| tree.wants = true;
const RECOVER: fn(&mut Tree) = |tree| tree.is_disrupted = false;
const BREAK: fn(&mut Tree) = |tree| (tree.reports, tree.is_disrupted) = (true, true);
const PLAIN: [(&str, &str); 4] = [("a", "a"), ("b", "b"), ("c", "c"), ("d", "d")];

#[test]
fn a_budget_s_own_order_comes_first_and_the_rest_go_by_name() {
    let mut model = Model::new(Budget::new(1).order(["c", "gone", "b", "c"]), &PLAIN);
    let mut order = model.change("abcd", WANT).settle();
    for _ in 0..3 {
        order += &model.change("abcd", RECOVER).settle();
    }
    assert_eq!(order, "cbad");
}

#[test]
fn a_turn_that_covers_more_than_the_budget_goes_alone_and_is_not_overtaken() {
    let mut model = Model::new(Budget::new(2), &[("a", "a"), ("b", "bxy"), ("c", "c")]);
    assert_eq!(model.change("abc", WANT).settle(), "a");
    assert_eq!(model.change("a", RECOVER).settle(), "b");
    assert_eq!(model.change("b", RECOVER).settle(), "c");
}

#[test]
fn what_is_disrupted_for_another_cause_counts_and_can_be_mended_one_at_a_time() {
    let mut model = Model::new(Budget::new(1), &PLAIN);
    model.change("cd", BREAK).settle();
    assert_eq!(model.change("abcd", WANT).settle(), "c");
    assert_eq!(model.change("c", RECOVER).settle(), "d");
    assert_eq!(model.change("d", RECOVER).settle(), "a");
}

#[test]
fn holders_beyond_a_lowered_limit_take_further_changes_one_at_a_time() {
    for (restarts, reports) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut model = Model::new(Budget::new(2), &PLAIN);
        model.trees.values_mut().for_each(|tree| tree.reports = reports);
        assert_eq!(model.change("ab", WANT).settle().len(), 2);
        model.set_limit(1);
        if restarts {
            model.restart();
        }
        assert_eq!(model.change("abc", WANT).settle(), "a");
        assert_eq!(model.change("a", RECOVER).settle(), "b");
        assert_eq!(model.change("b", RECOVER).settle(), "c");
    }
}

#[test]
fn a_holder_beyond_a_lowered_limit_waits_for_the_other_to_finish() {
    let mut model = Model::new(Budget::new(2), &PLAIN);
    model.change("ab", WANT).settle();
    model.set_limit(1);
    assert_eq!(model.change("b", WANT).settle(), "");
    assert_eq!(model.change("a", RECOVER).settle(), "b");
}

#[test]
fn holders_within_a_lowered_limit_take_further_changes_at_once() {
    let mut model = Model::new(Budget::new(3), &PLAIN);
    model.change("ab", WANT).settle();
    model.set_limit(2);
    assert_eq!(model.change("ab", WANT).settle().len(), 2);
}

#[test]
fn a_soak_outlasts_a_restart_and_starts_again_after_a_fault() {
    // Settling takes half an hour.
    let mut model = Model::new(Budget::new(1).soak(Duration::from_secs(50 * 60)), &PLAIN);
    assert_eq!(model.change("ab", WANT).settle(), "a");
    assert_eq!(model.change("a", RECOVER).settle(), "");
    assert_eq!(model.change("a", BREAK).settle(), "");
    assert_eq!(model.change("a", RECOVER).settle(), "");
    model.restart();
    assert_eq!(model.settle(), "b");
}

#[test]
fn a_soak_that_ends_while_its_grant_is_in_doubt_wakes_its_tree_once() {
    let mut model = Model::new(Budget::new(1).soak(Duration::from_secs(50 * 60)), &PLAIN);
    assert_eq!(model.change("ab", WANT).settle(), "a");
    assert_eq!(model.change("a", RECOVER).settle(), "");
    // As after a pass that is to be retried.
    let (name, ledger) = (Name::from("a"), model.ledgers.budgets.get_mut(Budget::DEFAULT).unwrap());
    ledger.grants.get_mut(&name).unwrap().writing = Some(Serial::default());
    model.now += Duration::from_secs(30 * 60);
    model.restart();
    model.advance();
    assert!(model.ledgers.woken.remove(&name));
    model.pass(&name, false);
    model.advance();
    assert!(!model.ledgers.woken.contains(&name));
    assert_eq!(model.settle(), "b");
}

#[test]
fn an_older_record_neither_narrows_nor_ends_a_grant_of_the_same_name() {
    let mut model = Model::new(Budget::new(2).soak(Duration::from_secs(50 * 60)), &PLAIN);
    model.change("a", WANT).settle();
    model.change("a", RECOVER).settle();
    let backup = model.ledgers.stored();
    assert!(backup[Budget::DEFAULT].turns[0].rested.is_some());
    assert_eq!(model.change("a", |tree| tree.wants = tree.covers.insert("x".into())).settle(), "a");
    let held = model.ledgers.stored();
    model.ledgers.adopt(backup, model.ledgers.serial, model.now);
    assert_eq!(model.ledgers.stored()[Budget::DEFAULT].turns, held[Budget::DEFAULT].turns);
    assert_eq!(model.change("b", WANT).settle(), "");
}

#[test]
fn the_history_keeps_the_last_turns_across_a_restart() {
    let mut model = Model::new(Budget::new(1).remembering(2), &PLAIN);
    model.change("abc", WANT).settle();
    model.change("a", RECOVER).settle();
    model.restart();
    model.change("b", RECOVER).settle();
    let history = &model.ledgers.stored()[Budget::DEFAULT].history;
    assert_eq!(Vec::from_iter(history.iter().map(|it| (&*it.name, it.ended.is_some()))), [("b", true), ("c", false)]);
}

proptest! {
    #[test]
    fn the_budget_holds_and_every_tree_gets_its_turn(
        limit in 1..4usize,
        reports: bool,
        events in prop::collection::vec((0..8u8, "[a-d]"), 0..80),
    ) {
        let mut model = Model::new(Budget::new(limit), &[("a", "a"), ("b", "bc"), ("c", "c"), ("d", "d")]);
        model.trees.values_mut().for_each(|tree| tree.reports = reports);
        for (event, tree) in events {
            match event {
                0 | 1 => _ = model.change(&tree, WANT),
                2 => _ = model.change(&tree, RECOVER),
                3 | 4 => model.pass(&tree.into(), false),
                5 => model.restart(),
                6 => model.advance(),
                _ => _ = model.settle(),
            }
        }
        for _ in 0..5 {
            model.change("abcd", RECOVER).settle();
        }
        prop_assert!(model.trees.values().all(|tree| !tree.wants));
        prop_assert_eq!(model.ledgers.counts(), [(Budget::DEFAULT, [0; 5])]);
    }
}
