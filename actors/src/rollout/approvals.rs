//! The tokens of one budget's changes that wait for an approval.
//!
//! A token is random and lives only in the record, from when its change is first asked for until that is made or
//! withdrawn. So none works twice, and none outlasts the record.

use indexmap::IndexSet;

use super::{
    Name,
    by_tree::ByTree,
    record::{Edit, Edits, StoredApproval},
};

pub(super) struct Approval {
    change: String,
    token: String,
    /// The edit of the record that added it.
    since: Edit,
}

#[derive(Default)]
pub(super) struct Approvals {
    pub(super) pending: ByTree<Approval>,
}

impl Approvals {
    /// The token for a change, once the record has it.
    pub(super) fn token(&mut self, name: &Name, tree: &Name, change: &str, edits: &mut Edits) -> Option<String> {
        if self.pending.get(name).is_none_or(|approval| approval.change != change) {
            let since = edits.edit();
            let token = format!("{:012x}", fastrand::u64(..) >> 16);
            self.pending.insert(name, tree, Approval { change: change.into(), token, since });
        }
        self.pending.give(name, tree);
        let approval = self.pending.get(name)?;
        edits.is_stored(approval.since, tree).then(|| approval.token.clone())
    }

    /// The trees that have one of these tokens.
    pub(super) fn trees_with(&self, tokens: &IndexSet<&String>) -> impl Iterator<Item = Name> {
        self.pending.iter().filter(|(.., it)| tokens.contains(&it.token)).map(|(_, tree, _)| tree.clone())
    }

    /// Makes these the pending ones, and returns the trees of those that it had.
    pub(super) fn replace(&mut self, stored: Vec<StoredApproval>) -> Vec<Name> {
        let earlier = std::mem::take(&mut self.pending);
        for StoredApproval { name, tree, change, token } in stored {
            let approval = Approval { change, token, since: Edit::default() };
            self.pending.insert(&name, tree.as_ref().unwrap_or(&name), approval);
        }
        earlier.iter().map(|(_, tree, _)| tree.clone()).collect()
    }

    pub(super) fn stored(&self) -> Vec<StoredApproval> {
        let stored = |(name, tree, Approval { change, token, .. }): (&Name, &Name, &Approval)| StoredApproval {
            name: name.clone(),
            tree: (tree != name).then(|| tree.clone()),
            change: change.clone(),
            token: token.clone(),
        };
        self.pending.iter().map(stored).collect()
    }
}
