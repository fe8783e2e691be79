//! All that is observed to be disrupted under one budget, and who says so.

use std::collections::BTreeMap;

use super::{Name, Names};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Witness {
    /// This tree's last pass.
    Tree(Name),
    /// The plan's observer, about the thing with this name.
    Observer(Name),
    /// Nobody: this tree was not done when the record was made.
    Unfinished(Name),
}

pub(super) struct Disruption {
    pub(super) name: Name,
    pub(super) covers: Names,
    pub(super) cause: Option<String>,
}

impl Disruption {
    pub(super) fn of(name: &Name, cause: String) -> Self {
        Self { name: name.clone(), covers: [name.clone()].into(), cause: Some(cause) }
    }
}

#[derive(Default)]
pub(super) struct Disruptions {
    pub(super) by_witness: BTreeMap<Witness, Vec<Disruption>>,
    /// How many of them cover each thing.
    pub(super) covered: BTreeMap<Name, usize>,
}

impl Disruptions {
    /// Replaces what one witness says, and tells whether it had said anything.
    pub(super) fn set(&mut self, witness: Witness, now: Vec<Disruption>) -> bool {
        now.iter().flat_map(|it| &it.covers).for_each(|name| *self.covered.entry(name.clone()).or_default() += 1);
        let before =
            if now.is_empty() { self.by_witness.remove(&witness) } else { self.by_witness.insert(witness, now) };
        for name in before.iter().flatten().flat_map(|it| &it.covers) {
            match self.covered.get_mut(name) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.covered.remove(name)),
            }
        }
        before.is_some()
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&Witness) -> bool) {
        let gone: Vec<_> = self.by_witness.keys().filter(|witness| !keep(witness)).cloned().collect();
        gone.into_iter().for_each(|witness| _ = self.set(witness, Vec::new()));
    }

    pub(super) fn is_observed(&self, name: &Name) -> bool {
        self.by_witness.contains_key(&Witness::Observer(name.clone()))
    }

    /// What a tree has reported under a turn's name.
    pub(super) fn reported(&self, tree: &Name, name: &Name) -> Option<&Disruption> {
        self.by_witness.get(&Witness::Tree(tree.clone()))?.iter().find(|it| it.name == *name)
    }

    pub(super) fn unfinished(&self) -> impl Iterator<Item = &Name> {
        let from = self.by_witness.range(Witness::Unfinished(Name::default())..);
        from.flat_map(|(_, all)| all).map(|it| &it.name)
    }
}
