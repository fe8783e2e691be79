//! The turns that one budget's trees ask for, and their order.

use std::collections::{BTreeMap, BTreeSet};

use super::{Name, PRUNER, TurnRequest, by_tree::ByTree};

/// A place in the order: its class, its position, and its name.
pub(super) type Rank = (Class, usize, Name);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Class {
    Urgent,
    #[default]
    Usual,
    GivenWay,
}

/// The order of the variants is that of the metric's states.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Standing {
    /// It waits for a slot.
    Queued,
    Unapproved,
    Early,
    /// It holds up no other, and is remembered for its place.
    Aside,
}

pub(super) struct Entry {
    pub(super) request: TurnRequest,
    pub(super) standing: Standing,
    /// It goes after all others, since the server refuses its write.
    pub(super) has_given_way: bool,
    pub(super) is_hurried: bool,
    /// Its tree knows that it is next.
    pub(super) is_called: bool,
}

impl Entry {
    fn class(&self) -> Class {
        match (self.has_given_way, self.request.terms.is_urgent) {
            (true, _) => Class::GivenWay,
            (false, true) => Class::Urgent,
            (false, false) => Class::Usual,
        }
    }
}

#[derive(Default)]
pub(super) struct Queue {
    /// The positions of turns by their names, if the budget has an order of its own.
    order: Option<BTreeMap<Name, usize>>,
    /// The positions of the trees in the plan.
    trees: BTreeMap<Name, usize>,
    pub(super) entries: ByTree<Entry>,
    queued: BTreeSet<Rank>,
    /// The trees whose pass over a new value has yet to end. No turn behind one goes before it could ask.
    unreported: BTreeSet<Rank>,
    /// By standing.
    pub(super) counts: [usize; 4],
}

impl Queue {
    /// [`set_trees`](Self::set_trees) must follow.
    pub(super) fn set_order(&mut self, order: Option<&[String]>) {
        // From the end, so that the first mention of a name counts.
        self.order = order.map(|order| order.iter().enumerate().rev().map(|(at, it)| (it[..].into(), at)).collect());
    }

    /// Takes the plan's trees, each with whether it has reported. The requests of others are dropped.
    pub(super) fn set_trees(&mut self, trees: &[(Name, bool)]) {
        self.trees = trees.iter().enumerate().map(|(at, (name, _))| (name.clone(), at)).collect();
        self.unreported = trees.iter().filter(|(_, reported)| !reported).map(|(it, _)| self.tree_rank(it)).collect();
        (self.queued, self.counts) = Default::default();
        for (tree, entry) in std::mem::take(&mut self.entries).into_values() {
            if self.trees.contains_key(&tree) {
                self.insert(&tree, entry);
            }
        }
    }

    pub(super) fn reported(&mut self, tree: &Name) {
        self.unreported.remove(&self.tree_rank(tree));
    }

    fn rank(&self, class: Class, name: &Name, tree: &Name) -> Rank {
        let position = self.order.as_ref().map_or_else(|| self.trees.get(tree), |order| order.get(name));
        (class, position.copied().unwrap_or(usize::MAX), name.clone())
    }

    /// The earliest rank that a tree is likely to ask for.
    fn tree_rank(&self, tree: &Name) -> Rank {
        if self.order.is_some() && &**tree == PRUNER { Rank::default() } else { self.rank(Class::Usual, tree, tree) }
    }

    pub(super) fn insert(&mut self, tree: &Name, entry: Entry) {
        let name = entry.request.name.clone();
        self.queued.extend((entry.standing == Standing::Queued).then(|| self.rank(entry.class(), &name, tree)));
        self.counts[entry.standing as usize] += 1;
        self.entries.insert(&name, tree, entry);
    }

    pub(super) fn remove(&mut self, name: &Name) -> Option<(Name, Entry)> {
        let (tree, entry) = self.entries.remove(name)?;
        self.queued.remove(&self.rank(entry.class(), name, &tree));
        self.counts[entry.standing as usize] -= 1;
        Some((tree, entry))
    }

    /// Takes a turn out of the queue for now.
    pub(super) fn set_aside(&mut self, name: &Name, gives_way: bool) {
        if let Some((tree, entry)) = self.remove(name) {
            let has_given_way = entry.has_given_way || gives_way;
            self.insert(&tree, Entry { standing: Standing::Aside, has_given_way, ..entry });
        }
    }

    /// The turn that an urgent one waits behind, if it waits for nothing else and the other only for a slot.
    pub(super) fn before_undo(&self, name: &Name) -> Option<&TurnRequest> {
        let terms = &self.entries.get(name).filter(|entry| entry.standing == Standing::Aside)?.request.terms;
        let first = terms.behind.as_ref().filter(|_| terms.is_urgent && !terms.is_postponed)?;
        self.get(first).map(|(_, request)| request)
    }

    /// A turn that waits for a slot, with its rank.
    pub(super) fn get(&self, name: &Name) -> Option<(Rank, &TurnRequest)> {
        let entry = self.entries.get(name).filter(|entry| entry.standing == Standing::Queued)?;
        Some((self.rank(entry.class(), name, self.entries.tree(name)?), &entry.request))
    }

    /// The turns that wait for a slot, in order, up to the first tree that has yet to report.
    pub(super) fn in_order(&self) -> impl Iterator<Item = &TurnRequest> {
        let ranks = self.queued.iter().take_while(|rank| self.unreported.first().is_none_or(|first| *rank <= first));
        ranks.filter_map(|(.., name)| Some(&self.entries.get(name)?.request))
    }

    /// The tree that goes next if it needs a turn.
    pub(super) fn first_tree(&self) -> Option<&str> {
        let first = self.queued.first()?;
        Some(match self.unreported.first().filter(|unreported| *unreported < first) {
            Some((.., tree)) if tree.is_empty() => PRUNER,
            Some((.., tree)) => tree,
            None => self.entries.tree(&first.2)?,
        })
    }
}
