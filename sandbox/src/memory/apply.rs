//! Server-side apply.

use serde_json::Value;

use super::{call::Call, fields, object::Draft, read, store::Store, write};
use crate::reply::{Refusal, Reply};

pub(super) fn apply(store: &mut Store, call: &Call) -> Result<Reply, Refusal> {
    let applied = configuration(call, &call.kind.api_version(), &call.kind.name)?;
    let current = match read::find(store, call) {
        Err(refusal) if call.subresource.is_some() => return Err(refusal),
        found => found.ok(),
    };
    let live = current.as_ref().map(|object| object.thaw()).transpose()?;
    let merged = merge(store, call, live.as_ref(), &applied)?;
    if let Some(current) = current {
        return call.reply(200, &*write::replace(store, call, current, merged)?);
    }
    if let Some(uid) = &merged.metadata.uid {
        let cause = format!("uid mismatch: the provided object specified UID {uid}, and no existing object was found");
        return Err(call.kind.conflict(merged.name(), &cause));
    }
    call.reply(201, &*write::insert_as_asked(store, call, merged)?)
}

/// The body of an apply, which must be of this type, without the two members that say so.
pub(super) fn configuration(call: &Call, api_version: &str, kind: &str) -> Result<Value, Refusal> {
    let Value::Object(mut applied) = call.json()? else {
        return Err(Refusal::bad_request("the body is not an object"));
    };
    let (sent_version, sent_kind) = (applied.remove("apiVersion"), applied.remove("kind"));
    if sent_version != Some(api_version.into()) || sent_kind != Some(kind.into()) {
        let (version, kind) = (sent_version.unwrap_or_default(), sent_kind.unwrap_or_default());
        return Err(Refusal::bad_request(format!("invalid object type: {version}, Kind={kind}")));
    }
    let applied = Value::Object(applied);
    if !applied["metadata"]["managedFields"].is_null() {
        return Err(Refusal::bad_request("metadata.managedFields must be nil"));
    }
    Ok(applied)
}

/// The object that the apply asks for, as the webhooks leave it. What they change is nobody's.
pub(super) fn merge(store: &Store, call: &Call, live: Option<&Draft>, applied: &Value) -> Result<Draft, Refusal> {
    let merged = fields::apply(call.manager(), live, applied, call.query.flag("force"))?;
    let mut admitted = write::read_draft(store, call, call.kind.typed(serde_json::json!(merged)))?;
    admitted.copy_managers(Some(&merged));
    Ok(admitted)
}
