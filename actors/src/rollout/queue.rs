//! One budget's slots and queue: what is in use, and whose turn is next.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{Name, Names, PRUNER, Request, by_tree::ByTree};

/// A place in the order. Equal positions go by name.
type Rank = (usize, Name);

/// Names that several may have added.
#[derive(Default)]
struct Counted(BTreeMap<Name, usize>);

impl Counted {
    fn add(&mut self, names: &Names) {
        names.iter().for_each(|name| *self.0.entry(name.clone()).or_default() += 1);
    }

    fn remove(&mut self, names: &Names) {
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

    /// Whether `names` fit beside these, or else go alone.
    fn has_room(&self, names: &Names, limit: usize) -> bool {
        self.0.len() + self.lacking(names) <= limit.max(names.len())
    }
}

#[derive(Default)]
pub(super) struct Queue {
    limit: usize,
    /// The positions of turns by their names, if the budget has an order of its own.
    order: Option<HashMap<Name, usize>>,
    /// The positions of the trees in the plan.
    trees: HashMap<Name, usize>,
    /// What turns cover.
    granted: Counted,
    /// The same, and what is disrupted.
    in_use: Counted,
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

    /// Replaces what one turn covers.
    pub(super) fn regrant(&mut self, before: &Names, after: &Names) {
        self.granted.add(after);
        self.granted.remove(before);
        self.redisrupt(before, after);
    }

    /// Replaces what one disruption covers.
    pub(super) fn redisrupt(&mut self, before: &Names, after: &Names) {
        self.in_use.add(after);
        self.in_use.remove(before);
    }

    /// The first of the queue if it fits, or else the first that is disrupted already and may go.
    pub(super) fn next(&self) -> Option<Name> {
        let first = self.waiting.first().filter(|_| self.limit > 0)?;
        let fits = |request: &Request| self.in_use.has_room(&request.covers, self.limit);
        let mends = |request: &Request| {
            !request.is_strict
                && self.in_use.lacking(&request.covers) == 0
                && self.granted.has_room(&request.covers, self.limit)
        };
        let may_go = |rank: &Rank| {
            self.unreported.first().is_none_or(|unreported| rank <= unreported)
                && self.requests.get(&rank.1).is_some_and(|request| fits(request) || mends(request))
        };
        if may_go(first) {
            return Some(first.1.clone());
        }
        // The shorter of two lists is searched, so that a full queue of 10,000 costs each event little.
        let disrupted = if self.granted.0.len() < self.limit { &self.in_use.0 } else { &self.granted.0 };
        if disrupted.len() < self.waiting.len() {
            let ranks = disrupted.keys().filter_map(|name| Some(self.rank(name, self.requests.tree(name)?)));
            ranks.filter(may_go).min().map(|(_, name)| name)
        } else {
            self.waiting.iter().find(|rank| disrupted.contains_key(&rank.1) && may_go(rank)).map(|it| it.1.clone())
        }
    }

    /// The tree that the first of the queue lets finish its pass, if any.
    pub(super) fn awaited(&self) -> Option<&str> {
        let (_, tree) = self.unreported.first().filter(|it| self.waiting.first().is_some_and(|first| *it < first))?;
        Some(if tree.is_empty() { PRUNER } else { tree })
    }
}
