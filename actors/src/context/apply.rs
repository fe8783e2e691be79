//! Server-side apply.

use kube::api::PropagationPolicy;

use super::Context;
use crate::{
    Error, Object,
    cache::Record,
    object::{AnyObject, Kind},
    write::{Applied, Goal, Intent, Outcome, Relation},
};

/// The choices of [`Context::apply_with`]. The default is what [`Context::apply`] does.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ApplyOptions {
    force: bool,
    replace: Option<PropagationPolicy>,
    unowned: bool,
    required: &'static [&'static str],
}

impl ApplyOptions {
    /// Takes fields back from other managers, in place of failing with [`Error::Conflict`]. Most controllers want this
    /// for their own children, so that an edit by hand is undone. A manager that keeps at it is [`Error::Contested`].
    pub fn force(mut self) -> Self {
        self.force = true;
        self
    }

    /// Deletes the object and makes it again when the server refuses a change to an immutable field.
    ///
    /// Nothing is deleted unless a dry run shows that the new object is valid. The delete is that of
    /// [`Context::delete_with`]: `Orphan` leaves a StatefulSet's pods running, and `Background` takes a Job's with it.
    /// While the old object lingers, the apply is [`Error::Terminating`].
    pub fn replace(mut self, propagation: PropagationPolicy) -> Self {
        self.replace = Some(propagation);
        self
    }

    /// Leaves the owner reference out, for an object that must outlive the root or that the root cannot own. It is not
    /// pruned. Trees that share such an object must all apply the same.
    pub fn unowned(mut self) -> Self {
        self.unowned = true;
        self
    }

    /// Names fields, at any depth, that admission may add to and must not undo, as for [`Context::ensure_admitted`].
    pub fn require(mut self, fields: &'static [&'static str]) -> Self {
        self.required = fields;
        self
    }
}

impl Context {
    /// Makes a child of the root as `object` describes it, by server-side apply. Subscribes to it, and returns it as it
    /// is stored, with its status.
    ///
    /// Give the fields that you own and no others. One that you gave before and leave out now is removed, while the
    /// server's defaults and what others set survive. The namespace defaults to the root's, and the field manager is
    /// [`Config::name`](crate::Config::name) or else the controller's name. A `None` is left out, and a `Value::Null` is
    /// sent. To write a status, use [`update`](Self::update). A field that was first
    /// written some other way, as by `ensure`, is changed by an apply but never removed.
    ///
    /// No request is sent while `object` is the one last applied and nobody has edited its fields, even after a restart:
    /// the annotation `coppice.dev/applied` and the managed fields tell. An edit by another manager is
    /// [`Error::Conflict`], unless the apply is [forced](ApplyOptions::force). Ownership is as for
    /// [`ensure`](Self::ensure).
    pub async fn apply<K: Object>(&self, object: &K) -> Result<K, Error> {
        self.apply_with(object, &ApplyOptions::default()).await
    }

    /// Like [`apply`](Self::apply), with options.
    pub async fn apply_with<K: Object>(&self, object: &K, options: &ApplyOptions) -> Result<K, Error> {
        self.apply_as(self.scope.kind_of::<K>(), object, options).await
    }

    /// Whether [`apply_with`](Self::apply_with) would send a request. It subscribes to the object.
    pub async fn would_apply<K: Object>(&self, object: &K, options: &ApplyOptions) -> Result<bool, Error> {
        let kind = self.scope.kind_of::<K>();
        let applied = Applied::new(self.writer.keeper(), &kind, object, !options.unowned, self.outlives(&kind))?;
        Ok(Box::pin(self.send_apply(&kind, &applied, options, true)).await?.due.is_some())
    }

    pub(super) async fn apply_as<K: AnyObject>(
        &self,
        kind: Kind,
        object: &K,
        options: &ApplyOptions,
    ) -> Result<K, Error> {
        let applied = Applied::new(self.writer.keeper(), &kind, object, !options.unowned, self.outlives(&kind))?;
        let stored = Box::pin(self.send_apply(&kind, &applied, options, false)).await?.live;
        let gone = || Error::Invalid { object: kind.object(&applied.key), problem: "it was deleted at once".into() };
        stored.ok_or_else(gone)?.decode(&kind)
    }

    async fn send_apply(
        &self,
        kind: &Kind,
        object: &Applied,
        options: &ApplyOptions,
        only_asks: bool,
    ) -> Result<Outcome, Error> {
        let ApplyOptions { force, replace, unowned, required } = options.clone();
        let (relation, replace) =
            (if unowned { Relation::Unowned } else { Relation::Child }, replace.filter(|_| !only_asks));
        let intent = self.intent(kind.clone(), object.key.clone(), relation, Goal::Apply { object, force, replace })?;
        let intent = Intent { required: Some(required), only_asks, ..intent };
        let wanted = Record::parse(kind, &object.object.to_string())?;
        let cache = self.follow_wanted(kind, &wanted).await?;
        drop(wanted);
        self.note_child(&intent, Some(&cache)).await?;
        let cached = match cache.get(&object.key) {
            // The object may exist outside the watch.
            None if cache.watch.has_selector() => self.writer.refresh(kind, &object.key).await?,
            cached => cached,
        };
        self.writer.write(&intent, cached).await
    }
}
