//! Which objects are a root's own.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};

use super::Context;
use crate::{
    Budget, Error, Key,
    cache::{LabelId, Owner, Record},
    client::{Call, managers::sets_owner},
    object::{Kind, group},
    scope::Scope,
};

/// The annotation that says which of a root's controllers keeps a child. [`Record`] reads it.
pub(super) const KEPT_BY: &str = "coppice.dev/controller";

/// Who controls an object.
pub(super) enum Control {
    /// Its controller reference names our root. The uid may be another, since restoring a backup changes it.
    Ours,
    /// Nobody does, or an owner that this root's own pass gave it with `ensure_unowned`.
    Nobody,
    /// Says who does.
    Other(String),
}

impl Scope {
    pub(super) fn control(&self, record: &Record) -> Control {
        let Some(Owner { api_version, kind, name, .. }) = record.controller.as_deref() else { return Control::Nobody };
        let in_reach = self.key.namespace().is_none_or(|namespace| record.key.namespace() == Some(namespace));
        if !(in_reach && self.is_root(api_version, kind, name)) {
            let made_here = record.kept_by.as_deref().is_some_and(|mark| mark == self.unowned_mark());
            return if made_here {
                Control::Nobody
            } else {
                Control::Other(self.controlled_by(api_version, kind, name))
            };
        }
        match record.kept_by.as_deref().filter(|name| **name != *self.controller.name) {
            None => Control::Ours,
            Some(other) => Control::Other(format!(
                "it is kept by the controller {other:?}, and this one is {:?} (see Controller::name)",
                self.controller.name
            )),
        }
    }

    /// What [`KEPT_BY`] says on an object that a pass has given to another owner than the root.
    pub(super) fn unowned_mark(&self) -> String {
        format!("{} for {}", self.controller.name, self.key)
    }

    /// Where controllers share a root kind, a child without a mark may be any one's.
    pub(super) fn may_prune(&self, record: &Record) -> bool {
        matches!(self.control(record), Control::Ours)
            && (record.kept_by.is_some() || !self.controller.shares_root_kind)
            && !record.labels.contains_key(Budget::RECORD_LABEL)
    }

    /// What the caches file the root's children under.
    pub(super) fn children_label(&self) -> LabelId {
        LabelId::owner(&self.kind().api_version, &self.kind().name, self.key.name())
    }

    /// Makes the root the controller in `metadata`, or says who is instead.
    pub(super) fn adopt(&self, metadata: &mut ObjectMeta) -> Result<(), String> {
        let is_root = |it: &OwnerReference| self.is_root(&it.api_version, &it.kind, &it.name);
        let references = metadata.owner_references.get_or_insert_default();
        if let Some(other) = references.iter().find(|other| other.controller == Some(true) && !is_root(other)) {
            return Err(self.controlled_by(&other.api_version, &other.kind, &other.name));
        }
        let at = references.iter().position(is_root).unwrap_or(references.len());
        references.retain(|other| !is_root(other));
        references.insert(at, self.owner_reference());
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

    fn is_root(&self, api_version: &str, kind: &str, name: &str) -> bool {
        group(api_version) == group(&self.kind().api_version) && kind == self.kind().name && name == self.key.name()
    }

    fn controlled_by(&self, api_version: &str, kind: &str, name: &str) -> String {
        let of_group = if kind == self.kind().name { format!(" of {api_version}") } else { String::new() };
        format!("it is controlled by {kind} {name}{of_group}")
    }
}

impl Context {
    /// Fails with `problem`, unless we gave the object its controller ourselves before there were marks. Only the
    /// server's managed fields can tell that.
    pub(super) async fn refuse_unless_made_here(
        &self,
        kind: &Kind,
        record: &Record,
        problem: String,
    ) -> Result<(), Error> {
        let owner = record
            .controller
            .as_ref()
            .filter(|owner| record.kept_by.is_none() && *owner.kind != *self.scope.kind().name);
        if let Some(owner) = owner {
            let metadata = self.request(self.permit().await?, kind, &record.key, Call::GetMetadata).await?.text?;
            if sets_owner(&metadata, &owner.uid, &self.config().name) {
                return Ok(());
            }
        }
        Err(Error::Invalid { object: kind.object(&record.key), problem })
    }
}
