//! Create-or-patch.

use std::sync::{Arc, atomic::Ordering};

use serde_json::Value;

use super::{
    Context,
    draft::{Draft, Target},
};
use crate::{
    Error, Key, Object, PlannedWrite,
    api::Call,
    cache::{Cache, Record},
    object::Kind,
    patch::differs_beyond,
    slots::Slot,
};

/// How often a write that met a newer object is worked out again before the pass fails and backs off.
const REDRAFTS: usize = 5;

/// What [`Context::ensure`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ensured {
    /// The object did not exist, and does now.
    Created,
    /// The object, its status or both differed, and were patched.
    Patched,
    /// There was nothing to write.
    Unchanged,
}

impl Context {
    /// Creates or patches a child of the root, and subscribes to it.
    ///
    /// `change` gets the object as it is, or a blank one with its name, and sets or clears the fields that you own.
    /// Only the difference is sent, so what others set, and what `K` does not model, survives. A patch that touches a
    /// list carries the resource version; on a conflict `change` runs again on the newer object, so it must be
    /// idempotent. A change to `status` goes to the status subresource.
    ///
    /// The root becomes the child's controller. A child that has another one is an error. Adopting a child, or
    /// making a deleted one again, first calls [`confirm`](Self::confirm).
    pub async fn ensure<K: Object + Default>(
        &self,
        key: impl Into<Key>,
        change: impl FnMut(&mut K),
    ) -> Result<Ensured, Error> {
        self.try_ensure(key, infallible(change)).await
    }

    /// Like [`ensure`](Self::ensure), with a change that can fail. Nothing is sent if it does.
    pub async fn try_ensure<K: Object + Default, E: From<Error>>(
        &self,
        key: impl Into<Key>,
        change: impl FnMut(&mut K) -> Result<(), E>,
    ) -> Result<Ensured, E> {
        let owner = Some(self.scope.owner_reference());
        let target = Target { kind: Kind::of::<K>(), key: key.into(), blank: Some(K::default), owner };
        if self.root().namespace().is_some_and(|namespace| target.key.namespace() != Some(namespace)) {
            return Err(target.invalid(format!("{} cannot own an object outside its namespace", self.root())).into());
        }
        Box::pin(self.write(target, change)).await
    }

    /// Like [`ensure`](Self::ensure), for an object that must outlive the root or that the root cannot own.
    pub async fn ensure_unowned<K: Object + Default>(
        &self,
        key: impl Into<Key>,
        change: impl FnMut(&mut K),
    ) -> Result<Ensured, Error> {
        let target = Target { kind: Kind::of::<K>(), key: key.into(), blank: Some(K::default), owner: None };
        Box::pin(self.write(target, infallible(change))).await
    }

    /// Like [`ensure`](Self::ensure), for someone else's object: it is neither owned nor, if absent, created.
    pub async fn update<K: Object>(&self, key: impl Into<Key>, change: impl FnMut(&mut K)) -> Result<Ensured, Error> {
        let target = Target { kind: Kind::of::<K>(), key: key.into(), blank: None, owner: None };
        Box::pin(self.write(target, infallible(change))).await
    }

    async fn write<K: Object, E: From<Error>>(
        &self,
        target: Target<K>,
        mut change: impl FnMut(&mut K) -> Result<(), E>,
    ) -> Result<Ensured, E> {
        let Target { kind, key, .. } = &target;
        let cache = self.follow(kind, key).await?;
        let (mut outcome, mut redrafts, mut held) = (Ensured::Unchanged, 0, None);
        loop {
            let live = cache.get(key);
            let Draft { main, status, adopts } = target.draft(live.as_deref(), &mut change)?;
            // The main part is sent once. If the server altered it, sending it again would not help.
            let main = main.filter(|_| outcome == Ensured::Unchanged);
            let status_follows = main.is_some() && status.is_some();
            let Some(call) = main.or(status) else { return Ok(outcome) };
            let effect = if live.is_some() { Ensured::Patched } else { Ensured::Created };
            if let Some(preview) = &self.preview {
                preview.lock().extend(PlannedWrite::new(kind.object(key), live.as_deref(), call));
                return Ok(effect);
            }
            // The garbage collector may have orphaned or deleted the child for a root whose end we have yet to hear of.
            let revives = live.is_none() && target.owner.is_some() && self.subscriber.saw_deletion();
            if (adopts || revives) && !self.confirmed.load(Ordering::Relaxed) {
                // Asking takes a slot of its own.
                held = None;
                self.confirm().await?;
            }
            let Some(slot) = held.take().or_else(|| self.scope.services.pass_slots.try_acquire(&self.licence.pace))
            else {
                // Thousands may be waiting here. Each drops its draft, which would be stale by its turn anyway.
                drop((call, live));
                held = Some(self.slot().await?);
                continue;
            };
            let stale_codes: &[u16] = if live.is_some() { &[404, 409] } else { &[409] };
            match self.store(slot, &cache, key, live, call).await {
                Ok(()) => {
                    outcome = if outcome == Ensured::Unchanged { effect } else { outcome };
                    if !status_follows {
                        return Ok(outcome);
                    }
                }
                Err(error) if redrafts < REDRAFTS && error.code().is_some_and(|code| stale_codes.contains(&code)) => {
                    redrafts += 1;
                    self.refresh(kind, key).await?;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    async fn store(
        &self,
        slot: Slot<'_>,
        cache: &Cache,
        key: &Key,
        live: Option<Arc<Record>>,
        call: Call,
    ) -> Result<(), Error> {
        let (kind, verb) = (&cache.watch.kind, call.verb());
        let unguarded = match &call {
            Call::Patch(patch) | Call::PatchStatus(patch) if patch["metadata"]["resourceVersion"].is_null() => {
                Some(patch.clone())
            }
            _ => None,
        };
        let writing = self.subscriber.writing(cache.id, key);
        let record = self.scope.services.caches.answered(kind, &self.request(slot, kind, key, call).await?)?;
        // A patch that turns out to change nothing is answered with someone else's version, whose event is no echo.
        let carries_news = unguarded.zip(live.zip(cache.get(key))).is_some_and(|(patch, (before, after))| {
            before.version != after.version && differs_beyond(&content(&before), &content(&after), &patch)
        });
        if !carries_news {
            writing.resulted_in(Some(record.version));
        }
        tracing::info!(verb, object = %kind.object(key), "wrote an object");
        Ok(())
    }
}

/// An object without the counters that any write moves.
fn content(record: &Record) -> Value {
    let mut object: Value = serde_json::from_str(record.json()).unwrap_or_default();
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|field, _| !matches!(field.as_str(), "resourceVersion" | "generation"));
    }
    object
}

fn infallible<K>(mut change: impl FnMut(&mut K)) -> impl FnMut(&mut K) -> Result<(), Error> {
    move |object| {
        change(object);
        Ok(())
    }
}
