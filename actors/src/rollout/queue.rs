//! One budget's slots and queue: what is in use, and whose turn is next.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;

use super::{Name, Names, PRUNER, Request, by_tree::ByTree};

/// A place in the order. Equal positions go by name.
pub(super) type Rank = (usize, Name);

/// Names that several may have added.
#[derive(Default)]
struct Counted(BTreeMap<Name, usize>);

impl Counted {
    fn add<'a>(&mut self, names: impl IntoIterator<Item = &'a Name>) {
        names.into_iter().for_each(|name| *self.0.entry(name.clone()).or_default() += 1);
    }

    fn remove<'a>(&mut self, names: impl IntoIterator<Item = &'a Name>) {
        for name in names {
            match self.0.get_mut(name) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.0.remove(name)),
            }
        }
    }

    fn lacking(&self, names: &Names) -> usize {
        names.iter().filter(|name| !self.0.contains_key(*name)).count()
    }

    /// Whether `names` fit beside these or, if they are more than the limit, include them all.
    fn has_room(&self, names: &Names, limit: usize) -> bool {
        self.0.len() + self.lacking(names) <= limit.max(names.len())
    }
}

/// Some turns or disruptions.
#[derive(Default)]
struct Users {
    /// Their own, but for those that cover nothing.
    names: Counted,
    covered: Counted,
}

impl Users {
    fn add(&mut self, name: &Name, covers: &Names) {
        self.names.add(covers.first().map(|_| name));
        self.covered.add(covers);
    }

    fn remove(&mut self, name: &Name, covers: &Names) {
        self.names.remove(covers.first().map(|_| name));
        self.covered.remove(covers);
    }
}

#[derive(Default)]
pub(super) struct Queue {
    limit: usize,
    /// The positions of turns by their names, if the budget has an order of its own.
    order: Option<IndexMap<Name, usize>>,
    /// The positions of the trees in the plan.
    trees: IndexMap<Name, usize>,
    granted: Users,
    /// The turns, and what is disrupted.
    in_use: Users,
    requests: ByTree<Request>,
    waiting: BTreeSet<Rank>,
    /// The trees whose pass over a new value has yet to end. None behind one goes before it has had its say.
    unreported: BTreeSet<Rank>,
}

impl Queue {
    pub(super) fn configure(&mut self, limit: usize, order: Option<&[String]>) {
        // From the end, so that the first mention of a name counts.
        let positions = |order: &[String]| order.iter().enumerate().rev().map(|(at, it)| (it[..].into(), at)).collect();
        (self.limit, self.order) = (limit, order.map(positions));
    }

    pub(super) fn limit(&self) -> usize {
        self.limit
    }

    /// How many slots the turns take.
    pub(super) fn granted(&self) -> usize {
        self.granted.covered.0.len()
    }

    /// The rank and the request of a turn that waits.
    pub(super) fn request(&self, name: &Name) -> Option<(Rank, &Request)> {
        Some((self.rank(name, self.requests.tree(name)?), self.requests.get(name)?))
    }

    /// Takes the plan's trees, each with whether it has reported. The requests of others are dropped.
    pub(super) fn set_trees(&mut self, trees: &[(Name, bool)]) {
        self.trees = trees.iter().enumerate().map(|(at, (name, _))| (name.clone(), at)).collect();
        self.unreported = trees.iter().filter(|(_, reported)| !reported).map(|(it, _)| self.tree_rank(it)).collect();
        let gone = self.requests.iter().filter(|(_, tree, _)| !self.trees.contains_key(*tree));
        let gone: Vec<_> = gone.map(|(name, ..)| name.clone()).collect();
        gone.iter().for_each(|name| drop(self.requests.remove(name)));
        self.waiting = self.requests.iter().map(|(name, tree, _)| self.rank(name, tree)).collect();
    }

    pub(super) fn reported(&mut self, tree: &Name) {
        self.unreported.remove(&self.tree_rank(tree));
    }

    fn rank(&self, name: &Name, tree: &Name) -> Rank {
        let position = self.order.as_ref().map_or_else(|| self.trees.get(tree), |order| order.get(name));
        (position.copied().unwrap_or(usize::MAX), name.clone())
    }

    /// The earliest rank that a tree is likely to ask for.
    fn tree_rank(&self, tree: &Name) -> Rank {
        if self.order.is_some() && &**tree == PRUNER { (0, Name::default()) } else { self.rank(tree, tree) }
    }

    /// Tells whether the request is new.
    pub(super) fn join(&mut self, tree: &Name, request: Request) -> bool {
        let (name, is_new) = (request.name.clone(), self.leave(&request.name).is_none());
        self.waiting.insert(self.rank(&name, tree));
        self.requests.insert(&name, tree, request);
        is_new
    }

    pub(super) fn leave(&mut self, name: &Name) -> Option<(Name, Request)> {
        let (tree, request) = self.requests.remove(name)?;
        self.waiting.remove(&self.rank(name, &tree));
        Some((tree, request))
    }

    pub(super) fn names_of(&self, tree: &Name) -> Vec<Name> {
        self.requests.names_of(tree)
    }

    pub(super) fn len(&self) -> usize {
        self.waiting.len()
    }

    pub(super) fn grant(&mut self, name: &Name, covers: &Names) {
        self.granted.add(name, covers);
        self.in_use.add(name, covers);
    }

    pub(super) fn release(&mut self, name: &Name, covers: &Names) {
        self.granted.remove(name, covers);
        self.in_use.remove(name, covers);
    }

    pub(super) fn disrupt(&mut self, name: &Name, covers: &Names) {
        self.in_use.add(name, covers);
    }

    pub(super) fn recover(&mut self, name: &Name, covers: &Names) {
        self.in_use.remove(name, covers);
    }

    fn admits(&self, Request { name, covers, is_strict, .. }: &Request) -> bool {
        let (granted, in_use) = (&self.granted, &self.in_use);
        // One that goes alone must not run over a turn that it covers: that may be the canary for its own change.
        let is_alone = granted.names.0.is_empty() && (!is_strict || in_use.names.0.is_empty());
        if covers.len() > self.limit && !is_alone && !granted.names.0.contains_key(name) {
            return false;
        }
        let mends = !is_strict && in_use.covered.lacking(covers) == 0 && granted.covered.has_room(covers, self.limit);
        mends || in_use.covered.has_room(covers, self.limit)
    }

    /// The first of the queue if it may go, or else the first that may among those that use a slot already.
    pub(super) fn next(&self) -> Option<Name> {
        let first = self.waiting.first().filter(|_| self.limit > 0)?;
        let may_go = |rank: &Rank| {
            self.unreported.first().is_none_or(|unreported| rank <= unreported)
                && self.requests.get(&rank.1).is_some_and(|request| self.admits(request))
        };
        if may_go(first) {
            return Some(first.1.clone());
        }
        // The shorter of two lists is searched, so that a full queue of 10,000 costs each event little.
        let Users { names, covered } =
            if self.granted.covered.0.len() < self.limit { &self.in_use } else { &self.granted };
        if covered.0.len() < self.waiting.len() {
            let users = names.0.keys().chain(covered.0.keys());
            let ranks = users.filter_map(|name| Some(self.rank(name, self.requests.tree(name)?)));
            ranks.filter(may_go).min().map(|(_, name)| name)
        } else {
            let uses_one = |name| names.0.contains_key(name) || covered.0.contains_key(name);
            self.waiting.iter().find(|rank| uses_one(&rank.1) && may_go(rank)).map(|(_, name)| name.clone())
        }
    }

    /// The tree that the first of the queue lets finish its pass, if any.
    pub(super) fn awaited(&self) -> Option<&str> {
        let (_, tree) = self.unreported.first().filter(|it| self.waiting.first().is_some_and(|first| *it < first))?;
        Some(if tree.is_empty() { PRUNER } else { tree })
    }
}
