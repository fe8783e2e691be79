use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use indexmap::IndexSet;
use proptest::prelude::*;
use tokio::time::Instant;

use super::{
    Answer, Budget, Name, Names, NextPass, PassOutcome, PassTurns, Turn,
    record::{Content, Recorded},
    turns::{Effect, Expected, Turns},
};

const LATE: Duration = Duration::from_secs(90);

/// Trees that each want to disrupt some things, a record, and a runtime that can be restarted.
struct Model {
    budget: Budget,
    turns: Turns,
    now: Instant,
    record: Option<(u32, Content)>,
    trees: BTreeMap<Name, Tree>,
    woken: BTreeSet<Name>,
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
        let turns = Turns::new(now, LATE, LATE);
        let mut model = Self { budget, turns, now, record: None, trees, woken: BTreeSet::new(), log: Vec::new() };
        model.restart();
        model.settle();
        model
    }

    fn restart(&mut self) {
        self.turns = Turns::new(self.now, LATE, LATE);
        self.set_limit(self.budget.limit);
        self.woken = self.trees.keys().cloned().collect();
    }

    fn set_limit(&mut self, limit: usize) {
        self.budget.limit = limit;
        self.turns.planned(std::slice::from_ref(&self.budget), IndexSet::new(), self.now);
        let expected = self.trees.keys().map(|name| Expected { name: name.clone(), revision: 1, is_tree: true });
        self.turns.expect(expected.collect(), false, self.now);
    }

    fn change(&mut self, names: &str, change: fn(&mut Tree)) -> &mut Self {
        for name in names.chars().map(|name| Name::from(name.to_string())) {
            self.trees.get_mut(&name).map(change);
            self.woken.insert(name);
        }
        self
    }

    fn advance(&mut self) {
        for effect in self.turns.advance(self.now) {
            let current = self.record.as_ref().map(|(version, _)| version.to_string());
            let recorded = match effect {
                Effect::Load => {
                    Recorded::Loaded { version: current, content: self.record.clone().map(|it| it.1), is_owned: true }
                }
                Effect::Store(version, _) if version != current => Recorded::Conflict,
                Effect::Store(_, content) => {
                    let version = self.record.as_ref().map_or(1, |(version, _)| version + 1);
                    self.record = Some((version, content));
                    Recorded::Stored { version: version.to_string() }
                }
                Effect::Wake(tree) => {
                    self.woken.insert(tree);
                    continue;
                }
                Effect::AdvanceAt(_) | Effect::Show(_) => continue,
            };
            self.turns.recorded(recorded, self.now);
        }
    }

    fn pass(&mut self, name: &Name, is_refreshed: bool) {
        let disrupted = self.trees.values().filter(|tree| tree.is_disrupted).flat_map(|tree| tree.covers.clone());
        let disrupted: Names = disrupted.collect();
        let Some(tree) = self.trees.get_mut(name) else { return };
        let request = Turn::default().covering(&tree.covers).request(name, false);
        let mut pass = PassTurns { revision: 1, is_refreshed, ..PassTurns::default() };
        if tree.wants {
            let answer = self.turns.ask(name, request.clone(), self.now);
            if answer == Answer::Granted {
                let all = disrupted.union(&tree.covers).count();
                assert!(
                    all <= self.budget.limit.max(tree.covers.len()).max(disrupted.len()),
                    "{name} beside {disrupted:?}"
                );
                (tree.wants, tree.is_disrupted) = (false, true);
                self.log.push(name.clone());
            }
            pass.asked.push((Budget::DEFAULT, name.clone(), answer));
        }
        pass.disrupted.extend((tree.reports && tree.is_disrupted).then_some(request));
        pass.ended.extend(tree.reports.then_some(Budget::DEFAULT));
        pass.outcome = if tree.wants || tree.is_disrupted { PassOutcome::Ongoing } else { PassOutcome::Done };
        if self.turns.pass_ended(name, &pass, self.now) == NextPass::AfterRefresh {
            self.pass(name, true);
        }
    }

    /// Runs until nothing moves, and returns who has written meanwhile.
    fn settle(&mut self) -> String {
        for _ in 0..20 {
            // Last first, so that the order is not the scheduler's doing.
            while let Some(name) = self.woken.pop_last() {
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
        prop_assert_eq!(model.turns.counts(), [(Budget::DEFAULT, [0; 4])]);
    }
}
