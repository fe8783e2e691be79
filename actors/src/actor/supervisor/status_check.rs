//! Keeps the trees from running where their states could not be read back or stored.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering},
};

use serde::de::IgnoredAny;
use thiserror_ext::AsReport;

use crate::{
    Controller, Error, Stop,
    actor::stored_status,
    cache::{Record, Subscriber, Topic},
    client::{Call, limiter::LastRequest, managers::status_writers},
    scope::Scope,
    write::Keeper,
};

/// Reads the root live if this process may have been a standby, whose watch can be behind the last leader's last write.
/// Tells whether the cached root is now new enough to take the trees' states from.
pub(super) async fn catch_up<C: Controller>(scope: &Scope) -> bool {
    if !has_states::<C>() || scope.services.config.election.is_none() {
        return true;
    }
    let read = Box::pin(scope.fetch(scope.kind(), &scope.key)).await;
    if let Some(error) = read.as_ref().err().filter(|error| !matches!(error, Error::Superseded)) {
        tracing::warn!(error = error.to_report_string(), "cannot read a root before its first plan");
    }
    read.is_ok()
}

fn has_states<C: Controller>() -> bool {
    size_of::<C::State>() > 0 && size_of::<C::Status>() > 0
}

/// The stored status, if there is one. After a stop, any change to the root wakes the plan.
pub(super) async fn stored<C: Controller>(
    scope: &Scope,
    subscriber: &Subscriber,
) -> Result<(Arc<Record>, Option<C::Status>), Stop> {
    let mut is_subscribed = false;
    loop {
        let root = scope.root().ok_or(Error::Superseded)?;
        let mut decoded = stored_status::decode(scope.kind(), &root);
        // It has none of the fields that the type has now, but an earlier version of the program may have had others.
        if matches!(decoded, Ok(None)) && size_of::<C::Status>() > 0 && Box::pin(is_ours(scope, &root)).await? {
            decoded = stored_status::decode_whole(scope.kind(), &root).map(Some);
        }
        match decoded {
            Ok(status) => return Ok((root, status)),
            Err(error) if is_subscribed => {
                let advice = "nothing runs until the status or its Rust type is fixed, as by `#[serde(default)]`";
                return Err(Stop::fail(format!("{error}; {advice}")).reason(stored_status::UNDECODABLE));
            }
            Err(_) => subscriber.subscribe(Topic::Object(scope.cache.id, scope.key.clone()), None),
        }
        is_subscribed = true;
    }
}

/// Whether this controller has written to a status that has more than a verdict.
async fn is_ours(scope: &Scope, root: &Record) -> Result<bool, Error> {
    let fields = root.status().and_then(|status| serde_json::from_str::<BTreeMap<String, IgnoredAny>>(status).ok());
    if fields.unwrap_or_default().keys().all(|name| stored_status::VERDICT.contains(&&**name)) {
        return Ok(false);
    }
    let (services, last) = (&scope.services, LastRequest::default());
    let permit = scope.leadership.during(services.pass_limiter.acquire(&last)).await?;
    let metadata = services.caches.send(Some(permit), scope.kind(), &scope.key, Call::GetMetadata).await.text?;
    // The runtime's name says nothing where it is that of several controllers of the kind.
    let is_shared = |manager: &str| scope.controller.shares_root_kind && manager == services.config.signature();
    Ok(status_writers(&metadata).any(|manager| Keeper::of(scope).is_or_was(&manager) && !is_shared(&manager)))
}

/// Whether the trees have states to store, and the server says that it has no place for them. A change wakes the plan.
pub(super) async fn lacks_subresource<C: Controller>(scope: &Scope, subscriber: &Subscriber) -> bool {
    let (services, has_status) = (&scope.services, &scope.controller.has_status);
    if !has_states::<C>() || has_status.load(Ordering::Relaxed) {
        return false;
    }
    // The server is asked again for as long as there is a subscriber, so that stays only while the answer is no.
    let passing = Subscriber::new(&services.caches.index, || ());
    for subscriber in [&passing, subscriber] {
        let asked = services.caches.has_status(scope.kind(), subscriber, services.config.discovery_interval);
        match Box::pin(asked).await {
            Some(false) => {}
            known => {
                has_status.fetch_or(known.is_some(), Ordering::Relaxed);
                return false;
            }
        }
    }
    true
}
