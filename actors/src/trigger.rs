//! News from outside the cluster.

use crate::Key;

/// Asks for passes. See [`Controller::triggers`](crate::Controller::triggers).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Trigger {
    /// Gives the root's tree of this name a pass.
    Tree(Key, String),
    /// Plans the root again, and gives each of its trees a pass.
    Root(Key),
    /// Does that for every root.
    All,
}
