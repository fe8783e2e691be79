//! Which objects are a root's own.
//!
//! A child bears two annotations, its *mark*: the controller that keeps it, and the root that it is kept for. They
//! outlast the owner reference, which an orphaning delete removes and a child that outlives its root never has.
//!
//! In another cluster there is no owner reference, and the mark also names the tree whose last pass deletes the child.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};

use crate::{
    Budget, Error, Key,
    cache::{LabelId, Owner, Record},
    client::managers::owner_setters,
    object::{Kind, group},
    scope::{ClusterScope, Scope},
};

/// The annotation that says which of a root's controllers keeps a child. [`Record`] reads it.
pub(super) const KEPT_BY: &str = "coppice.dev/controller";
/// The annotation for [`Record::kept_for`]. A child from before format version 3 gets it with its next write.
pub(super) const KEPT_FOR: &str = "coppice.dev/root";

/// The rule of [`Context::adopt`](crate::Context::adopt).
pub(crate) type Adoption = Arc<dyn Fn(&str, &ObjectMeta) -> bool + Send + Sync>;

/// Whether an object may be written, or why not. It is `None` while only the object's managed fields can tell.
pub(crate) type Verdict = Option<Result<(), String>>;

/// One controller with one of its roots.
#[derive(Clone, Copy)]
pub(crate) struct Keeper<'a> {
    /// See [`Controller::name`](crate::Controller::name).
    pub(super) controller: &'a str,
    pub(super) manager: &'a str,
    /// Its field manager in format versions 1 and 2, if that was another.
    pub(super) former_manager: Option<&'a str>,
    /// Another controller of the runtime has roots of the same kind.
    pub(super) shares_root_kind: bool,
    pub(super) kind: &'a Kind,
    pub(super) key: &'a Key,
    pub(super) uid: &'a str,
    /// In another cluster, the root's name there and the pass's tree.
    pub(super) remote: Option<(&'a str, Option<&'a str>)>,
}

/// Who controls an object.
pub(super) enum Control {
    /// It bears our mark, for our root. The uid may be another, since restoring a backup changes it.
    Ours,
    /// Its controller reference names our root, and it has no mark: it is of format version 1, or another program's.
    Unmarked,
    /// Nobody does, or an owner that this root's own pass gave it with `ensure_unowned`.
    Nobody,
    /// Says who does.
    Other(String),
}

impl<'a> Keeper<'a> {
    pub(crate) fn of(scope: &'a Scope) -> Self {
        let (controller, manager) = (&scope.controller, scope.controller.manager());
        Self {
            controller: &controller.name,
            manager,
            former_manager: controller.former_manager(),
            shares_root_kind: controller.shares_root_kind,
            kind: scope.kind(),
            key: &scope.key,
            uid: &scope.uid,
            remote: None,
        }
    }

    pub(crate) fn in_cluster(scope: &'a ClusterScope) -> Self {
        Self { remote: scope.remote.as_ref().map(|it| (&*it.root_name, it.tree.as_deref())), ..Self::of(scope) }
    }

    /// Whether a child goes when this very root does.
    pub(super) fn is_bound(&self, child: &Record) -> bool {
        let marked = || child.marked_root().filter(|_| self.remote.is_some())?.1;
        child.controller.as_ref().map(|owner| &*owner.uid).or_else(marked) == Some(self.uid)
    }

    pub(crate) fn is_or_was(&self, manager: &str) -> bool {
        manager == self.manager || Some(manager) == self.former_manager
    }

    /// Whether an object may be written as a child: it is ours, or the pass adopts it.
    pub(crate) fn may_own(
        &self,
        kind: &Kind,
        record: &Record,
        adopts: Option<&Adoption>,
        managers: Option<&str>,
    ) -> Verdict {
        let is_adopted = || adopts.is_some_and(|rule| record.metadata().is_some_and(|it| rule(&kind.name, &it)));
        let is_ours = match self.control(record) {
            Control::Ours => true,
            Control::Unmarked => is_adopted() || self.has_set_owner(record, managers?),
            Control::Nobody => record.controller.is_some() || is_adopted(),
            Control::Other(problem) => return Some(Err(problem)),
        };
        let (root, name) = (&self.kind.name, self.key.name());
        let problem =
            || format!("it exists already, and this controller neither made it for {root} {name} nor adopts it");
        Some(is_ours.then_some(()).ok_or_else(problem))
    }

    /// Whether an object that is no child may be written or deleted: it has no controller, or one that we gave it.
    pub(super) fn may_touch(&self, record: &Record, managers: Option<&str>) -> Verdict {
        let Control::Other(problem) = self.control(record) else { return Some(Ok(())) };
        let is_of_other_kind = record.controller.as_ref().is_some_and(|owner| *owner.kind != *self.kind.name);
        let is_ours = record.kept_by.is_none() && is_of_other_kind && self.has_set_owner(record, managers?);
        Some(is_ours.then_some(()).ok_or(problem))
    }

    /// Format version 1 has no mark, so an object without one is ours if our field manager set its owner.
    fn has_set_owner(&self, record: &Record, managers: &str) -> bool {
        record.controller.iter().flat_map(|owner| owner_setters(managers, &owner.uid)).any(|it| self.is_or_was(&it))
    }

    /// Whether a child still names the root that was there before a restore from a backup.
    pub(super) fn has_earlier_root(&self, record: &Record) -> bool {
        record.controller.as_ref().is_some_and(|owner| *owner.uid != *self.uid)
            && matches!(self.control(record), Control::Ours | Control::Unmarked)
    }

    pub(super) fn control(&self, record: &Record) -> Control {
        if let Some((_, tree)) = self.remote {
            return self.remote_control(record, tree);
        }
        let (kept_by, ours) = (record.kept_by.as_deref(), self.controller);
        let in_reach = self.key.namespace().is_none_or(|namespace| record.key.namespace() == Some(namespace));
        let Some(Owner { api_version, kind, name, .. }) = record.controller.as_deref() else {
            return match (kept_by, record.marked_root()) {
                (Some(by), root) if by == ours && in_reach && root.is_none_or(|it| it.0 == self.identity()) => {
                    Control::Ours
                }
                (Some(by), Some(([_, kind, name], None))) => {
                    Control::Other(format!("{by:?} keeps it for {kind} {name}"))
                }
                _ => Control::Nobody,
            };
        };
        match kept_by {
            _ if in_reach && self.is_root(api_version, kind, name) => {}
            Some(mark) if mark == self.unowned_mark() => return Control::Nobody,
            _ => return Control::Other(self.controlled_by(api_version, kind, name)),
        }
        match kept_by {
            None => Control::Unmarked,
            Some(by) if by == ours => Control::Ours,
            Some(other) => Control::Other(format!(
                "it is kept by the controller {other:?}, and this one is {ours:?} (see Controller::name)"
            )),
        }
    }

    /// Two trees share no child, since the last pass of one would delete it under the other.
    fn remote_control(&self, record: &Record, tree: Option<&str>) -> Control {
        match (record.controller.as_deref(), record.kept_by.as_deref(), record.marked_root()) {
            (Some(_), Some(mark), _) if mark == self.unowned_mark() => Control::Nobody,
            (Some(owner), ..) => Control::Other(self.controlled_by(&owner.api_version, &owner.kind, &owner.name)),
            (None, Some(by), Some((root, uid))) if by == self.controller && root == self.identity() => {
                match (record.marked_tree(), uid) {
                    (its, _) if tree.is_none() || its == tree => Control::Ours,
                    (Some(other), Some(_)) => Control::Other(format!("it belongs to the tree {other:?}")),
                    // It outlives its tree, so another may adopt it.
                    _ => Control::Nobody,
                }
            }
            (None, Some(by), Some(([_, kind, name], _))) => {
                Control::Other(format!("{by:?} keeps it for {kind} {name}"))
            }
            _ => Control::Nobody,
        }
    }

    /// What [`KEPT_BY`] says on an object that a pass has given to another owner than the root.
    pub(super) fn unowned_mark(&self) -> String {
        format!("{} for {}", self.controller, self.key)
    }

    /// What [`KEPT_FOR`] says on a child.
    pub(super) fn root_mark(&self, outlives: bool) -> String {
        let tree = self.remote.and_then(|(_, tree)| tree);
        let uid = if outlives { tree.map(|_| "") } else { Some(self.uid) };
        self.identity().into_iter().chain(uid).chain(tree).collect::<Vec<_>>().join("/")
    }

    /// Whether it may be the root's child, by what the caches hold. Where controllers share a root kind, a child without
    /// a mark may be any one's.
    pub(crate) fn may_be_child(&self, record: &Record) -> bool {
        let may_be = match self.control(record) {
            Control::Ours => record.controller.is_some() || record.kept_for.is_some(),
            Control::Unmarked => !self.shares_root_kind,
            Control::Nobody | Control::Other(_) => false,
        };
        may_be && !record.labels.contains_key(Budget::RECORD_LABEL)
    }

    /// What the caches file the root's children under.
    pub(crate) fn children_label(&self) -> LabelId {
        LabelId::root(self.identity())
    }

    /// Makes the root the controller in `metadata`, or takes it out for a child that `outlives` it. The error says who
    /// is the controller instead.
    pub(super) fn set_owner(&self, metadata: &mut ObjectMeta, outlives: bool) -> Result<(), String> {
        let is_root = |it: &OwnerReference| self.is_root(&it.api_version, &it.kind, &it.name);
        let references = metadata.owner_references.get_or_insert_default();
        if let Some(other) = references.iter().find(|other| other.controller == Some(true) && !is_root(other)) {
            return Err(self.controlled_by(&other.api_version, &other.kind, &other.name));
        }
        let at = references.iter().position(is_root).unwrap_or(references.len());
        references.retain(|other| !is_root(other));
        if !outlives && self.remote.is_none() {
            references.insert(at, self.owner_reference());
        }
        metadata.owner_references.take_if(|references| references.is_empty());
        Ok(())
    }

    pub(crate) fn owner_reference(&self) -> OwnerReference {
        OwnerReference {
            api_version: self.kind.api_version.to_string(),
            kind: self.kind.name.to_string(),
            name: self.key.name().to_owned(),
            uid: self.uid.to_string(),
            controller: Some(true),
            block_owner_deletion: Some(true),
        }
    }

    /// Fails for an object that the root cannot own.
    pub(crate) fn check_reach(&self, kind: &Kind, key: &Key, outlives: bool) -> Result<(), Error> {
        let problem = match self.remote {
            Some((_, None)) if !outlives => "only a tree's pass can write a child in another cluster".to_owned(),
            None if self.key.namespace().is_some_and(|namespace| key.namespace() != Some(namespace)) => {
                format!("{} cannot own an object outside its namespace", self.key)
            }
            _ => return Ok(()),
        };
        Err(Error::Invalid { object: kind.object(key), problem })
    }

    fn identity(&self) -> [&str; 3] {
        [group(&self.kind.api_version), &self.kind.name, self.remote.map_or(self.key.name(), |(root, _)| root)]
    }

    fn is_root(&self, api_version: &str, kind: &str, name: &str) -> bool {
        [group(api_version), kind, name] == self.identity()
    }

    fn controlled_by(&self, api_version: &str, kind: &str, name: &str) -> String {
        let of_group = if kind == self.kind.name { format!(" of {api_version}") } else { String::new() };
        format!("it is controlled by {kind} {name}{of_group}")
    }
}
