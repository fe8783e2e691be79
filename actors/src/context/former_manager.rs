//! Moves applied fields from the field manager that all controllers shared in format version 2 to the controller's own.
//!
//! An apply removes only what its own manager has applied before, so without this a dropped field would stay for ever.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    Context,
    applied::{Applied, field_set, value},
    draft::Write,
    history::WriteId,
};
use crate::{
    Error,
    cache::{APPLIED, Record},
    client::{
        Call,
        field_set::subtract,
        managers::managed_fields,
        patch::{MergePatch, restated},
    },
};

/// What the former manager holds of an object.
#[derive(PartialEq)]
pub(super) enum Legacy {
    Nothing,
    /// All its fields are ours, since the object is our child.
    Child,
    /// Its fields may be any program's. Those that we apply are ours, and we have yet to apply them.
    Unapplied,
    /// We have, and it still shares some.
    Shared,
    /// It has only those of other programs.
    Others,
}

impl Context {
    pub(super) fn legacy(&self, applied: &Applied<'_>, live: &Record, owned: bool) -> Legacy {
        let controller = &self.scope.controller;
        let Some((former, mut fields)) = controller.former_manager().map(|former| (former, field_set(live, former)))
        else {
            return Legacy::Nothing;
        };
        if fields.is_null() {
            return Legacy::Nothing;
        }
        let object = value(live);
        if applied.told_by(APPLIED, &object).is_none_or(|last| last.manager != former) {
            Legacy::Nothing
        } else if owned {
            Legacy::Child
        } else if applied.last(&object).is_some_and(|last| last.manager == former) {
            Legacy::Unapplied
        } else if subtract(&mut fields, &field_set(live, controller.manager())) {
            Legacy::Shared
        } else {
            Legacy::Others
        }
    }

    /// Rewrites the managed fields in one patch, and returns the object as it is then.
    pub(super) async fn take_fields(
        &self,
        id: &WriteId,
        applied: &Applied<'_>,
        live: &Arc<Record>,
        legacy: Legacy,
    ) -> Result<Option<Arc<Record>>, Error> {
        let (Applied { kind, key, .. }, controller) = (applied, &self.scope.controller);
        let metadata = self.request(self.permit().await?, kind, key, Call::GetMetadata).await?.text?;
        let (mut entries, before) = (managed_fields(&metadata).unwrap_or_default(), value(live));
        for entry in entries.iter_mut().filter(|entry| entry.manager.as_deref() == controller.former_manager()) {
            match &mut entry.fields_v1 {
                Some(fields) if legacy == Legacy::Shared => {
                    _ = subtract(&mut fields.0, &field_set(live, controller.manager()))
                }
                _ if entry.subresource.is_none() => entry.manager = Some(controller.manager().to_owned()),
                _ => {}
            }
        }
        // Admission works on this patch too, so it starts from our values. Where those are new, the apply follows.
        let is_settled = applied.differences(live, &[]).is_empty();
        let mut after = restated(&before, if is_settled { &applied.object } else { &Value::Null });
        (after["metadata"], after["status"]) = (before["metadata"].clone(), before["status"].clone());
        let mut patch = MergePatch::between(&before, after).map(|patch| patch.body).unwrap_or_default();
        patch["metadata"] = json!({"resourceVersion": live.version.to_string(), "managedFields": entries});
        if let Some(last) = applied.last(&before).filter(|_| legacy == Legacy::Child) {
            patch["metadata"]["annotations"][APPLIED] = format!("{}/{}", controller.manager(), last.digest).into();
        }
        let write = Write { call: Call::Patch(patch), differences: Vec::new() };
        match self.store(self.permit().await?, kind, id, Some(live.clone()), write).await {
            Err(error) if matches!(error.code(), Some(404 | 409)) => self.refresh(kind, key).await,
            stored => Ok(Some(stored?.record)),
        }
    }
}
