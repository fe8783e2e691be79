//! Which objects are a root's own.
//!
//! A child bears two annotations, its *mark*: the controller that keeps it, and the root that it is kept for. They
//! outlast the owner reference, which an orphaning delete removes and a child that outlives its root never has.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};

use super::Context;
use crate::{
    Budget, Error, Key, Object,
    cache::{LabelId, Owner, Record},
    client::{Call, managers::owner_setters},
    object::{Kind, group},
    scope::Scope,
};

/// The annotation that says which of a root's controllers keeps a child. [`Record`] reads it.
pub(super) const KEPT_BY: &str = "coppice.dev/controller";
/// The annotation for [`Record::kept_for`]. A child from before format version 3 gets it with its next write.
pub(super) const KEPT_FOR: &str = "coppice.dev/root";

type Adoption = Arc<dyn Fn(&str, &ObjectMeta) -> bool + Send + Sync>;

/// What a pass has said about its children.
#[derive(Default)]
pub(super) struct ChildRules {
    adopts: Option<Adoption>,
    outliving: Vec<Kind>,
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

impl Scope {
    pub(super) fn control(&self, record: &Record) -> Control {
        let (kept_by, ours) = (record.kept_by.as_deref(), &*self.controller.name);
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

    /// What [`KEPT_BY`] says on an object that a pass has given to another owner than the root.
    pub(super) fn unowned_mark(&self) -> String {
        format!("{} for {}", self.controller.name, self.key)
    }

    /// What [`KEPT_FOR`] says on a child.
    pub(super) fn root_mark(&self, outlives: bool) -> String {
        self.identity().into_iter().chain((!outlives).then_some(&*self.uid)).collect::<Vec<_>>().join("/")
    }

    /// Whether it may be the root's child, by what the caches hold. Where controllers share a root kind, a child without
    /// a mark may be any one's.
    pub(super) fn may_be_child(&self, record: &Record) -> bool {
        let may_be = match self.control(record) {
            Control::Ours => record.controller.is_some() || record.kept_for.is_some(),
            Control::Unmarked => !self.controller.shares_root_kind,
            Control::Nobody | Control::Other(_) => false,
        };
        may_be && !record.labels.contains_key(Budget::RECORD_LABEL)
    }

    /// What the caches file the root's children under.
    pub(super) fn children_label(&self) -> LabelId {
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
        if !outlives {
            references.insert(at, self.owner_reference());
        }
        metadata.owner_references.take_if(|references| references.is_empty());
        Ok(())
    }

    pub(super) fn owner_reference(&self) -> OwnerReference {
        OwnerReference {
            api_version: self.kind().api_version.to_string(),
            kind: self.kind().name.to_string(),
            name: self.key.name().to_owned(),
            uid: self.uid.to_string(),
            controller: Some(true),
            block_owner_deletion: Some(true),
        }
    }

    /// Fails for an object that the root cannot own.
    pub(super) fn check_reach(&self, kind: &Kind, key: &Key) -> Result<(), Error> {
        if self.key.namespace().is_none_or(|namespace| key.namespace() == Some(namespace)) {
            return Ok(());
        }
        let problem = format!("{} cannot own an object outside its namespace", self.key);
        Err(Error::Invalid { object: kind.object(key), problem })
    }

    fn identity(&self) -> [&str; 3] {
        [group(&self.kind().api_version), &self.kind().name, self.key.name()]
    }

    fn is_root(&self, api_version: &str, kind: &str, name: &str) -> bool {
        [group(api_version), kind, name] == self.identity()
    }

    fn controlled_by(&self, api_version: &str, kind: &str, name: &str) -> String {
        let of_group = if kind == self.kind().name { format!(" of {api_version}") } else { String::new() };
        format!("it is controlled by {kind} {name}{of_group}")
    }
}

impl Context {
    /// Lets the rest of this pass take over objects that it did not make. `rule` gets an object's kind and metadata.
    ///
    /// Without it, a write to a child fails if an object with that name exists and is not ours. An adopted object is
    /// changed, and deleted with the root, like any child. [`prune`](Self::prune) asks `rule` about what another program
    /// made under the same root. An object that another root or controller has is never adopted.
    pub fn adopt(&self, rule: impl Fn(&str, &ObjectMeta) -> bool + Send + Sync + 'static) {
        self.child_rules.lock().adopts = Some(Arc::new(rule));
    }

    /// Makes the children of kind `K` that the rest of this pass writes outlive the root: they get no owner reference,
    /// so the garbage collector leaves them. They stay ours to change and to prune, and those of a later root with the
    /// same name. See also [`update_owner_references`](Self::update_owner_references).
    pub fn outlive_root<K: Object>(&self) {
        self.child_rules.lock().outliving.push(Kind::of::<K>());
    }

    pub(super) fn outlives(&self, kind: &Kind) -> bool {
        self.child_rules.lock().outliving.contains(kind)
    }

    /// Whether an object that no other controller has is ours, or is to become so.
    pub(super) async fn may_own(&self, kind: &Kind, record: &Record) -> Result<bool, Error> {
        let is_adopted = || {
            let rule = self.child_rules.lock().adopts.clone();
            rule.is_some_and(|adopts| record.metadata().is_some_and(|metadata| adopts(&kind.name, &metadata)))
        };
        Ok(match self.scope.control(record) {
            Control::Unmarked => is_adopted() || self.has_set_owner(kind, record).await?,
            Control::Nobody if record.controller.is_none() => is_adopted(),
            // Another controller is an obstacle only while the change leaves its reference there.
            Control::Ours | Control::Nobody | Control::Other(_) => true,
        })
    }

    /// Fails for an object that may not be written as a child.
    pub(super) async fn check_child(&self, kind: &Kind, record: &Record) -> Result<(), Error> {
        if Box::pin(self.may_own(kind, record)).await? {
            return Ok(());
        }
        let (root, name) = (&self.scope.kind().name, self.scope.key.name());
        let problem = format!("it exists already, and this controller neither made it for {root} {name} nor adopts it");
        Err(Error::Invalid { object: kind.object(&record.key), problem })
    }

    /// Fails with `problem`, unless we gave the object its controller ourselves before there were marks.
    pub(super) async fn refuse_unless_made_here(
        &self,
        kind: &Kind,
        record: &Record,
        problem: String,
    ) -> Result<(), Error> {
        let is_of_other_kind = record.controller.as_ref().is_some_and(|owner| *owner.kind != *self.scope.kind().name);
        if record.kept_by.is_none() && is_of_other_kind && self.has_set_owner(kind, record).await? {
            return Ok(());
        }
        Err(Error::Invalid { object: kind.object(&record.key), problem })
    }

    /// Only the server's managed fields can tell.
    async fn has_set_owner(&self, kind: &Kind, record: &Record) -> Result<bool, Error> {
        let Some(owner) = &record.controller else { return Ok(false) };
        let metadata = self.request(self.permit().await?, kind, &record.key, Call::GetMetadata).await?.text?;
        Ok(owner_setters(&metadata, &owner.uid).any(|manager| self.scope.controller.is_or_was(&manager)))
    }
}
