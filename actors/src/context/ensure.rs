//! Create-or-patch.

use kube::core::DynamicObject;

use super::{
    Context,
    admission::Patch,
    draft::{Relation, Target},
    history::Part,
    write::{Checks, Ensured},
};
use crate::{
    Error, Key, Object,
    cache::Content,
    client::Call,
    object::{AnyObject, Kind},
};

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
        let target = self.child(Kind::of::<K>(), key.into())?;
        Ok(Box::pin(self.write(target, Some(K::default), Checks::default(), change)).await?.0)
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
        let target = self.child(Kind::of::<K>(), key.into())?;
        let checks = Checks { required: Some(required), guarded: false };
        Ok(Box::pin(self.write(target, Some(K::default), checks, infallible(change))).await?.0)
    }

    /// Whether [`ensure`](Self::ensure) would create or patch the child, status aside. Unlike a comparison of your own,
    /// it knows which differences are admission's doing.
    pub async fn would_write<K: Object + Default>(
        &self,
        key: impl Into<Key>,
        change: impl FnMut(&mut K),
    ) -> Result<bool, Error> {
        Ok(Box::pin(self.pending(&self.child(Kind::of::<K>(), key.into())?, change)).await?.is_some())
    }

    /// Fails if the server would refuse what [`ensure`](Self::ensure) would send. It stores nothing, and in a preview
    /// it sends nothing.
    pub async fn dry_run<K: Object + Default>(
        &self,
        key: impl Into<Key>,
        change: impl FnMut(&mut K),
    ) -> Result<(), Error> {
        let target = self.child(Kind::of::<K>(), key.into())?;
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
        let target = self.target(Kind::of::<K>(), key.into(), Relation::Unowned);
        Ok(Box::pin(self.write(target, Some(K::default), Checks::default(), infallible(change))).await?.0)
    }

    /// Gives each child of kind `K` its owner reference, or takes that away if they [outlive](Self::outlive_root) the
    /// root, and changes nothing else. It reaches those that no pass writes at present, and subscribes to any more.
    pub async fn update_owner_references<K: Object>(&self) -> Result<(), Error> {
        let kind = Kind::of::<K>();
        let outlives = self.outlives(&kind);
        for child in self.children(&kind, None, move |child| child.controller.is_some() == outlives).await? {
            let target = self.child(kind.clone(), child.key.clone())?;
            Box::pin(self.write(target, None, Checks::default(), infallible(|_: &mut DynamicObject| ()))).await?;
        }
        Ok(())
    }

    /// Like [`ensure`](Self::ensure), for someone else's object: it is neither owned nor, if absent, created.
    ///
    /// Two updates that set one field at once both succeed, and the later one stands. To decide by what is there, use
    /// [`update_guarded`](Self::update_guarded).
    pub async fn update<K: Object>(&self, key: impl Into<Key>, change: impl FnMut(&mut K)) -> Result<Ensured, Error> {
        let target = self.target(Kind::of::<K>(), key.into(), Relation::Foreign);
        Ok(Box::pin(self.write(target, None, Checks::default(), infallible(change))).await?.0)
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
        self.write_guarded(Kind::of::<K>(), key.into(), change).await
    }

    pub(super) async fn write_guarded<K: AnyObject>(
        &self,
        kind: Kind,
        key: Key,
        mut change: impl FnMut(&mut K),
    ) -> Result<Option<K>, Error> {
        let target = self.target(kind.clone(), key, Relation::Foreign);
        let checks = Checks { required: None, guarded: true };
        let (outcome, last) = Box::pin(self.write(target, None, checks, infallible(&mut change))).await?;
        let mut object = last.map(|record| record.decode(&kind)).transpose()?;
        if let Some(unwritten) = object.as_mut().filter(|_| self.is_preview() && outcome != Ensured::Unchanged) {
            change(unwritten);
        }
        Ok(object)
    }

    /// The request that [`ensure`](Self::ensure) would send first.
    async fn pending<K: Object + Default>(
        &self,
        target: &Target<'_>,
        change: impl FnMut(&mut K),
    ) -> Result<Option<Call>, Error> {
        let Target { kind, key, .. } = target;
        let cache = self.follow(kind, key, Content::Either).await?;
        let live = match cache.get(key) {
            Some(cached) if cached.trimmed => self.refresh(kind, key).await?,
            cached => cached,
        };
        self.note_secret(kind, live.as_ref());
        let draft = target.draft(live.as_deref(), Some(K::default), &mut infallible(change))?;
        let Some(write) = draft.main else { return Ok(None) };
        if let Some(live) = &live {
            self.check_child(kind, live).await?;
        }
        let id = (cache.id, key.clone(), Part::Main);
        let in_vain =
            live.map_or(Ok(false), |live| self.is_in_vain(&Patch::new(&id, kind, &live, &write.differences, &[])))?;
        Ok((!in_vain).then_some(write.call))
    }

    pub(super) fn child(&self, kind: Kind, key: Key) -> Result<Target<'_>, Error> {
        self.scope.check_reach(&kind, &key)?;
        Ok(self.target(kind, key, Relation::Child))
    }

    pub(super) fn target(&self, kind: Kind, key: Key, relation: Relation) -> Target<'_> {
        Target { scope: &self.scope, outlives: self.outlives(&kind), kind, key, relation }
    }
}

pub(super) fn infallible<K>(mut change: impl FnMut(&mut K)) -> impl FnMut(&mut K) -> Result<(), Error> {
    move |object| {
        change(object);
        Ok(())
    }
}
