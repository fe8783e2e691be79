//! Create-or-patch.

use super::{
    Context,
    admission::Patch,
    draft::{Relation, Target},
    history::Part,
    write::{Change, Ensured},
};
use crate::{Error, Key, Object, client::Call, object::Kind};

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
        Box::pin(self.write(Change { target: self.child(key.into())?, change, required: None })).await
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
        let (target, change) = (self.child(key.into())?, infallible(change));
        Box::pin(self.write(Change { target, change, required: Some(required) })).await
    }

    /// Whether [`ensure`](Self::ensure) would create or patch the child, status aside. Unlike a comparison of your own,
    /// it knows which differences are admission's doing.
    pub async fn would_write<K: Object + Default>(
        &self,
        key: impl Into<Key>,
        change: impl FnMut(&mut K),
    ) -> Result<bool, Error> {
        Ok(Box::pin(self.pending(&self.child(key.into())?, change)).await?.is_some())
    }

    /// Fails if the server would refuse what [`ensure`](Self::ensure) would send. It stores nothing, and in a preview
    /// it sends nothing.
    pub async fn dry_run<K: Object + Default>(
        &self,
        key: impl Into<Key>,
        change: impl FnMut(&mut K),
    ) -> Result<(), Error> {
        let target = self.child(key.into())?;
        let Some(mut call) = Box::pin(self.pending(&target, change)).await?.filter(|_| !self.is_preview()) else {
            return Ok(());
        };
        // A newer version of the object is no reason to think that the write would be refused.
        if let Call::Patch(body) = &mut call {
            body.get_mut("metadata")
                .and_then(|it| it.as_object_mut())
                .map(|metadata| metadata.remove("resourceVersion"));
        }
        let call = Call::DryRun(Box::new(call));
        self.request(self.permit().await?, &target.kind, &target.key, call).await?.text.map(drop)
    }

    /// Like [`ensure`](Self::ensure), for an object that must outlive the root or that the root cannot own. It
    /// too writes to no object that has another controller, unless that is one that `change` gave it.
    pub async fn ensure_unowned<K: Object + Default>(
        &self,
        key: impl Into<Key>,
        change: impl FnMut(&mut K),
    ) -> Result<Ensured, Error> {
        let target = self.target(key.into(), Some(K::default), Relation::Unowned);
        Box::pin(self.write(Change { target, change: infallible(change), required: None })).await
    }

    /// Like [`ensure`](Self::ensure), for someone else's object: it is neither owned nor, if absent, created.
    pub async fn update<K: Object>(&self, key: impl Into<Key>, change: impl FnMut(&mut K)) -> Result<Ensured, Error> {
        let target = self.target(key.into(), None, Relation::Foreign);
        Box::pin(self.write(Change { target, change: infallible(change), required: None })).await
    }

    /// The request that [`ensure`](Self::ensure) would send first.
    async fn pending<K: Object>(
        &self,
        target: &Target<'_, K>,
        change: impl FnMut(&mut K),
    ) -> Result<Option<Call>, Error> {
        let Target { kind, key, .. } = target;
        let cache = self.follow(kind, key).await?;
        let live = match cache.get(key) {
            Some(cached) if cached.trimmed => self.refresh(kind, key).await?,
            cached => cached,
        };
        let Some(write) = target.draft(live.as_deref(), &mut infallible(change))?.main else { return Ok(None) };
        let id = (cache.id, key.clone(), Part::Main);
        let in_vain =
            live.map_or(Ok(false), |live| self.is_in_vain(&Patch::new(&id, kind, &live, &write.differences, &[])))?;
        Ok((!in_vain).then_some(write.call))
    }

    fn child<K: Object + Default>(&self, key: Key) -> Result<Target<'_, K>, Error> {
        let target = self.target(key, Some(K::default), Relation::Child);
        if self.root().namespace().is_some_and(|namespace| target.key.namespace() != Some(namespace)) {
            return Err(target.invalid(format!("{} cannot own an object outside its namespace", self.root())));
        }
        Ok(target)
    }

    fn target<K: Object>(&self, key: Key, blank: Option<fn() -> K>, relation: Relation) -> Target<'_, K> {
        Target { scope: &self.scope, kind: Kind::of::<K>(), key, blank, relation }
    }
}

fn infallible<K>(mut change: impl FnMut(&mut K)) -> impl FnMut(&mut K) -> Result<(), Error> {
    move |object| {
        change(object);
        Ok(())
    }
}
