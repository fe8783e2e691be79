//! A map from turns' names, which also finds one tree's entries without looking at the rest.

use std::collections::{BTreeMap, BTreeSet};

use super::Name;

pub(super) struct ByTree<T> {
    entries: BTreeMap<Name, (Name, T)>,
    index: BTreeSet<(Name, Name)>,
}

impl<T> Default for ByTree<T> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), index: BTreeSet::new() }
    }
}

impl<T> ByTree<T> {
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn get(&self, name: &str) -> Option<&T> {
        self.entries.get(name).map(|(_, value)| value)
    }

    pub(super) fn get_mut(&mut self, name: &str) -> Option<&mut T> {
        self.entries.get_mut(name).map(|(_, value)| value)
    }

    pub(super) fn tree(&self, name: &str) -> Option<&Name> {
        self.entries.get(name).map(|(tree, _)| tree)
    }

    pub(super) fn insert(&mut self, name: &Name, tree: &Name, value: T) {
        self.remove(name);
        self.index.insert((tree.clone(), name.clone()));
        self.entries.insert(name.clone(), (tree.clone(), value));
    }

    pub(super) fn remove(&mut self, name: &Name) -> Option<(Name, T)> {
        let (tree, value) = self.entries.remove(name)?;
        self.index.remove(&(tree.clone(), name.clone()));
        Some((tree, value))
    }

    pub(super) fn give(&mut self, name: &Name, tree: &Name) {
        if let Some((_, value)) = self.remove(name) {
            self.insert(name, tree, value);
        }
    }

    pub(super) fn names_of(&self, tree: &Name) -> Vec<Name> {
        let from = self.index.range((tree.clone(), Name::default())..);
        from.take_while(|(owner, _)| owner == tree).map(|(_, name)| name.clone()).collect()
    }

    /// Each tree with a value.
    pub(super) fn values_mut(&mut self) -> impl Iterator<Item = (&Name, &mut T)> {
        self.entries.values_mut().map(|(tree, value)| (&*tree, value))
    }

    pub(super) fn into_values(self) -> impl Iterator<Item = (Name, T)> {
        self.entries.into_values()
    }

    /// Gives each entry to the tree that `heir` names for its name and tree, if any, and returns those trees.
    pub(super) fn hand_over(&mut self, heir: impl Fn(&Name, &Name) -> Option<Name>) -> Vec<Name> {
        let moves: Vec<_> = self.iter().filter_map(|(name, tree, _)| Some((name.clone(), heir(name, tree)?))).collect();
        moves.iter().for_each(|(name, heir)| self.give(name, heir));
        moves.into_iter().map(|(_, heir)| heir).collect()
    }

    /// Each name with its tree and value.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&Name, &Name, &T)> {
        self.entries.iter().map(|(name, (tree, value))| (name, tree, value))
    }
}
