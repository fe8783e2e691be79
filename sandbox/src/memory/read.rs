//! Get and list.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    call::Call,
    kinds::Trait,
    object::{Key, Object, View},
    store::Store,
};
use crate::reply::{self, Refusal, Reply};

/// The object that `call` names.
pub(super) fn find(store: &Store, call: &Call) -> Result<Arc<Object>, Refusal> {
    let key = call.key();
    store.get(&call.kind.id, &key).ok_or_else(|| call.kind.not_found(&key.name))
}

pub(super) fn list(store: &mut Store, call: &Call) -> Result<Reply, Refusal> {
    let wanted = call.number::<u64>("resourceVersion")?;
    if let Some(wanted) = wanted.filter(|wanted| *wanted > store.revision) {
        let current = store.revision;
        return Err(Refusal::new(504, format!("Timeout: Too large resource version: {wanted}, current: {current}")));
    }
    let exact = wanted.filter(|_| call.query.get("resourceVersionMatch") == Some("Exact"));
    let (revision, cursor) = match call.query.get("continue") {
        Some(token) => parse_token(token).map(|(revision, cursor)| (revision, Some(cursor)))?,
        None => (exact.unwrap_or(store.revision), None),
    };
    let limit = call.number::<usize>("limit")?.filter(|limit| *limit > 0).unwrap_or(usize::MAX);
    // One object more than fits tells whether there is another page.
    let mut page =
        store.table(&call.kind.id).page(revision, &call.filter()?, cursor.as_ref(), limit.saturating_add(1))?;
    let mut metadata = json!({"resourceVersion": revision.to_string()});
    if page.len() > limit {
        page.truncate(limit);
        metadata["continue"] = json!(page.last().map(|it| format!("{revision}/{}/{}", it.key.namespace, it.key.name)));
    }
    list_reply(call, &metadata, &page)
}

fn parse_token(token: &str) -> Result<(u64, Key), Refusal> {
    let mut parts = token.splitn(3, '/');
    let mut parse = || Some((parts.next()?.parse().ok()?, Key::new(parts.next()?, parts.next()?)));
    parse().ok_or_else(|| Refusal::bad_request("invalid continue token"))
}

pub(super) fn list_reply(call: &Call, metadata: &Value, items: &[Arc<Object>]) -> Result<Reply, Refusal> {
    let head = View::head(&call.kind, call.metadata_only, "List");
    let view = if call.metadata_only || call.kind.has(Trait::Custom) { call.view() } else { View::untyped() };
    let mut text = format!(r#"{{{head}"metadata":{metadata},"items":["#);
    for (index, item) in items.iter().enumerate() {
        if index > 0 {
            text.push(',');
        }
        view.write(item, &mut text)?;
    }
    text.push_str("]}");
    Ok(reply::json(200, text))
}
