//! The last passes of one controller's trees.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
};

use tokio::time::Instant;

use super::{explanation::PastPass, pass::PassTrace, tree::TreeTrace};
use crate::Step;

const MOST: usize = 512;
/// So that one tree in a hot loop does not push out all the others' passes.
const MOST_OF_ONE_TREE: usize = 16;

/// The oldest comes first. Its trees are kept apart from the passes, since each new pass looks through them.
#[derive(Default)]
pub(crate) struct History {
    trees: VecDeque<Weak<TreeTrace>>,
    passes: VecDeque<Box<(Instant, PastPass)>>,
}

impl History {
    /// `step` is `None` for a pass that was superseded.
    pub(crate) fn add(&mut self, tree: &Arc<TreeTrace>, pass: &PassTrace, step: Option<Step>) {
        let is_full = (self.trees.len() == MOST).then_some(0);
        if let Some(oldest) = { self.positions(tree).nth_back(MOST_OF_ONE_TREE - 1) }.or(is_full) {
            self.trees.remove(oldest);
            self.passes.remove(oldest);
        }
        self.trees.push_back(Arc::downgrade(tree));
        self.passes.push_back(Box::new((pass.started, pass.ended(step))));
    }

    /// The newest comes first.
    pub(crate) fn of(&self, tree: &Arc<TreeTrace>, now: Instant) -> Vec<PastPass> {
        let passes = self.positions(tree).rev().map(|at| &*self.passes[at]);
        passes.map(|(started, pass)| PastPass { age: now - *started, ..pass.clone() }).collect()
    }

    fn positions(&self, tree: &Arc<TreeTrace>) -> impl DoubleEndedIterator<Item = usize> {
        let address = Arc::as_ptr(tree);
        self.trees.iter().enumerate().filter(move |(_, it)| it.as_ptr() == address).map(|(at, _)| at)
    }
}
