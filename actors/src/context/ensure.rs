//! Create-or-patch, and changes to objects that exist.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::Context;
use crate::{
    Ensured, Error, Key, Object,
    cache::{Cache, Content},
    client::Call,
    object::{AnyObject, Kind},
    write::{Goal, Intent, Outcome, Relation},
};

pub(super) const CHANGE: Goal = Goal::Change { guarded: false };

impl Context {
    /// Creates or patches a child of the root, and subscribes to it.
    ///
    /// `change` gets the object as it is, or a blank one with its name, and sets or clears the fields that you own.
    /// Only the difference is sent, so what others set, and what `K` does not model, survives. A patch that touches a
    /// list carries the resource version; on a conflict `change` runs again on the newer object, so it must be
    /// idempotent. A change to `status` goes to the status subresource.
    ///
    /// The root becomes the child's controller. An object that exists and is not ours is an error, unless the pass
    /// [adopts](Self::adopt) it. Adopting a child, or making a deleted one again, first calls [`confirm`](Self::confirm).
    ///
    /// A patch that the server undoes is not sent again until the object or the change differs. One that another writer
    /// keeps undoing is [`Error::Contested`].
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
        let intent = self.intent(self.scope.kind_of::<K>(), key.into(), Relation::Child, CHANGE)?;
        Ok(Box::pin(self.change(intent, Some(K::default), change)).await?.effect)
    }

    /// Like [`ensure`](Self::ensure), and checks what admission made of the write, by running `change` on the result.
    ///
    /// `required` names fields, such as `tolerations`, at any depth. Admission may add to them. If it removes or
    /// changes what `change` set in one, that is [`Error::AlteredByAdmission`].
    pub async fn ensure_admitted<K: Object + Default>(
        &self,
        key: impl Into<Key>,
        required: &[&str],
        change: impl FnMut(&mut K),
    ) -> Result<Ensured, Error> {
        self.try_ensure_admitted(key, required, infallible(change)).await
    }

    /// Like [`ensure_admitted`](Self::ensure_admitted), with a change that can fail. Nothing is sent if it does.
    pub async fn try_ensure_admitted<K: Object + Default, E: From<Error>>(
        &self,
        key: impl Into<Key>,
        required: &[&str],
        change: impl FnMut(&mut K) -> Result<(), E>,
    ) -> Result<Ensured, E> {
        let intent = self.intent(self.scope.kind_of::<K>(), key.into(), Relation::Child, CHANGE)?;
        let intent = Intent { required: Some(required), ..intent };
        Ok(Box::pin(self.change(intent, Some(K::default), change)).await?.effect)
    }

    /// Whether [`ensure`](Self::ensure) would create or patch the child, status aside. Unlike a comparison of your own,
    /// it knows which differences are admission's doing.
    pub async fn would_write<K: Object + Default>(
        &self,
        key: impl Into<Key>,
        change: impl FnMut(&mut K),
    ) -> Result<bool, Error> {
        Ok(self.due(key.into(), change).await?.is_some())
    }

    /// Fails if the server would refuse what [`ensure`](Self::ensure) would send. It stores nothing, and in a preview
    /// it sends nothing.
    pub async fn dry_run<K: Object + Default>(
        &self,
        key: impl Into<Key>,
        change: impl FnMut(&mut K),
    ) -> Result<(), Error> {
        let key = key.into();
        let Some(mut call) = self.due(key.clone(), change).await?.filter(|_| !self.writer.is_preview()) else {
            return Ok(());
        };
        // A newer version of the object is no reason to think that the write would be refused.
        if let Call::Patch(body) = &mut *call {
            body.get_mut("metadata")
                .and_then(|it| it.as_object_mut())
                .map(|metadata| metadata.remove("resourceVersion"));
        }
        self.writer.fetch(&self.scope.kind_of::<K>(), &key, Call::DryRun(call)).await.map(drop)
    }

    /// Like [`ensure`](Self::ensure), for an object that must outlive the root or that the root cannot own. It
    /// too writes to no object that has another controller, unless that is one that `change` gave it.
    pub async fn ensure_unowned<K: Object + Default>(
        &self,
        key: impl Into<Key>,
        change: impl FnMut(&mut K),
    ) -> Result<Ensured, Error> {
        let intent = Intent::new(self.scope.kind_of::<K>(), key.into(), Relation::Unowned, CHANGE);
        Ok(Box::pin(self.change(intent, Some(K::default), infallible(change))).await?.effect)
    }

    /// Like [`ensure`](Self::ensure), for someone else's object: it is neither owned nor, if absent, created.
    ///
    /// Two updates that set one field at once both succeed, and the later one stands. To decide by what is there, use
    /// [`update_guarded`](Self::update_guarded).
    pub async fn update<K: Object>(&self, key: impl Into<Key>, change: impl FnMut(&mut K)) -> Result<Ensured, Error> {
        let intent = Intent::new(self.scope.kind_of::<K>(), key.into(), Relation::Foreign, CHANGE);
        Ok(Box::pin(self.change(intent, None, infallible(change))).await?.effect)
    }

    /// Like [`update`](Self::update), but the write applies only to the version that `change` was given. If the object
    /// has moved on, `change` runs again on the newer one, up to 32 times.
    ///
    /// Returns the object as this write left it, or as `change` saw it if there was nothing to write, and `None` if it
    /// does not exist. Decide by that, as of ten callers that each fill an empty field exactly one finds its value there.
    /// A change to `status` goes to the status subresource, as a write of its own with its own run of `change`.
    pub async fn update_guarded<K: Object>(
        &self,
        key: impl Into<Key>,
        change: impl FnMut(&mut K),
    ) -> Result<Option<K>, Error> {
        self.write_guarded(self.scope.kind_of::<K>(), key.into(), change).await
    }

    /// Sets an object's replicas through its scale subresource, and subscribes to it. As with
    /// [`update`](Self::update), it may be anyone's, and nothing happens if it does not exist.
    ///
    /// Leave the replicas out of what you [`apply`](Self::apply) to the same object. A custom resource's scale is read
    /// from the server on each call, since only its CRD knows the field.
    pub async fn scale<K: Object>(&self, key: impl Into<Key>, replicas: i32) -> Result<Ensured, Error> {
        Box::pin(self.write_scale(&self.scope.kind_of::<K>(), &key.into(), replicas)).await
    }

    pub(super) async fn write_scale(&self, kind: &Kind, key: &Key, replicas: i32) -> Result<Ensured, Error> {
        let cached = self.follow(kind, key, Content::Either).await?.get(key);
        let intent = Intent::new(kind.clone(), key.clone(), Relation::Foreign, Goal::Scale(replicas));
        Ok(self.writer.write(&intent, cached).await?.effect)
    }

    pub(super) async fn write_guarded<K: AnyObject>(
        &self,
        kind: Kind,
        key: Key,
        change: impl FnMut(&mut K),
    ) -> Result<Option<K>, Error> {
        let intent = Intent::new(kind.clone(), key, Relation::Foreign, Goal::Change { guarded: true });
        let outcome = Box::pin(self.change(intent, None, infallible(change))).await?;
        outcome.live.map(|record| record.decode(&kind)).transpose()
    }

    /// The request that [`ensure`](Self::ensure) would send first.
    async fn due<K: Object + Default>(&self, key: Key, change: impl FnMut(&mut K)) -> Result<Option<Box<Call>>, Error> {
        let intent =
            Intent { only_asks: true, ..self.intent(self.scope.kind_of::<K>(), key, Relation::Child, CHANGE)? };
        Ok(Box::pin(self.change(intent, Some(K::default), infallible(change))).await?.due)
    }

    /// Subscribes to the object, and changes it. Without `blank`, nothing is created.
    pub(super) async fn change<K: AnyObject, E: From<Error>>(
        &self,
        intent: Intent<'_>,
        blank: Option<fn() -> K>,
        change: impl FnMut(&mut K) -> Result<(), E>,
    ) -> Result<Outcome, E> {
        let cache = self.follow_written(&intent).await?;
        let outcome = self.writer.change(&intent, &cache, blank, change).await?;
        if outcome.effect == Ensured::Created && cache.watch.has_selector() && !self.writer.is_preview() {
            // This fails if the new object is outside the watch, where no change to it would be seen.
            self.follow_written(&intent).await?;
        }
        Ok(outcome)
    }

    fn follow_written<'a>(&'a self, intent: &'a Intent<'a>) -> BoxFuture<'a, Result<Arc<Cache>, Error>> {
        Box::pin(async {
            let cache = self.follow(&intent.kind, &intent.key, Content::Either).await?;
            self.note_child(intent, Some(&cache)).await.map(|()| cache)
        })
    }
}

pub(super) fn infallible<K>(mut change: impl FnMut(&mut K)) -> impl FnMut(&mut K) -> Result<(), Error> {
    move |object| {
        change(object);
        Ok(())
    }
}
