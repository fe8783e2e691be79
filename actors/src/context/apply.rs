//! Server-side apply.

use std::sync::Arc;

use kube::{api::PropagationPolicy, core::DynamicObject};

use super::{
    Context, PlannedWrite,
    admission::Patch,
    applied::Applied,
    delete::Purpose,
    draft::{Relation, Write},
    ensure::infallible,
    former_manager::Legacy,
    history::{Part, WriteId, existence},
    ownership::Control,
    write::REDRAFTS,
};
use crate::{
    Error, NoRetry, Object,
    cache::Record,
    client::{Call, difference::Difference, patch::MergePatch, refusal::is_allocation},
    object::{AnyObject, Kind},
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
        self.apply_as(Kind::of::<K>(), object, options).await
    }

    /// Whether [`apply_with`](Self::apply_with) would send a request. It subscribes to the object.
    pub async fn would_apply<K: Object>(&self, object: &K, options: &ApplyOptions) -> Result<bool, Error> {
        let applied = Applied::new(self, Kind::of::<K>(), object, !options.unowned)?;
        let (id, live) = Box::pin(self.stored(&applied, options)).await?;
        let Some(live) = live else { return Ok(true) };
        Box::pin(self.check_owner(&applied.kind, &live, options)).await?;
        Ok(self.due(&id, &applied, &live, options)?.is_some())
    }

    pub(super) async fn apply_as<K: AnyObject>(
        &self,
        kind: Kind,
        object: &K,
        options: &ApplyOptions,
    ) -> Result<K, Error> {
        let applied = Applied::new(self, kind, object, !options.unowned)?;
        Box::pin(self.converge(&applied, options)).await?.decode(&applied.kind)
    }

    /// Subscribes to the object, and returns it whole.
    async fn stored(
        &self,
        applied: &Applied<'_>,
        options: &ApplyOptions,
    ) -> Result<(WriteId, Option<Arc<Record>>), Error> {
        let Applied { kind, key, .. } = applied;
        let cache = self.follow_wanted(kind, &applied.record()?).await?;
        if !options.unowned {
            self.note_child_kind(&cache).await?;
        }
        let must_be_sure = cache.watch.has_selector();
        let live = match cache.get(key) {
            Some(cached) if !cached.trimmed => Some(cached),
            None if !must_be_sure => None,
            _ => self.refresh(kind, key).await?,
        };
        self.note_secret(kind, live.as_ref());
        Ok(((cache.id, key.clone(), Part::Main), live))
    }

    async fn check_owner(&self, kind: &Kind, live: &Record, options: &ApplyOptions) -> Result<(), Error> {
        match self.scope.control(live) {
            Control::Other(problem) => self.refuse_unless_made_here(kind, live, problem).await,
            Control::Unmarked | Control::Nobody if !options.unowned => self.check_child(kind, live).await,
            _ => Ok(()),
        }
    }

    /// What an apply to `live` would mend, unless that is nothing or the server is known to undo it.
    fn due(
        &self,
        id: &WriteId,
        applied: &Applied<'_>,
        live: &Record,
        options: &ApplyOptions,
    ) -> Result<Option<Vec<Difference>>, Error> {
        let differences = applied.differences(live, options.required);
        if differences.is_empty() {
            self.limits.history.lock().unaltered(id);
            return Ok(None);
        }
        let in_vain = self.is_in_vain(&Patch::new(id, &applied.kind, live, &differences, options.required))?;
        Ok((!in_vain).then_some(differences))
    }

    async fn converge(&self, applied: &Applied<'_>, options: &ApplyOptions) -> Result<Arc<Record>, Error> {
        let (Applied { kind, key, .. }, controller) = (applied, &self.scope.controller);
        let (id, mut live) = self.stored(applied, options).await?;
        let (mut redrafts, mut overrules_self) = (0, None);
        loop {
            let (mut differences, mut legacy) = (Vec::new(), Legacy::Nothing);
            if let Some(present) = &live {
                self.check_owner(kind, present, options).await?;
                if present.deleting && options.replace.is_some() {
                    return Err(Error::Terminating { object: kind.object(key), no_retry: NoRetry::Terminating });
                }
                if !options.unowned && !self.is_preview() && redrafts < REDRAFTS && self.has_earlier_root(present) {
                    (redrafts, live) = (redrafts + 1, self.renew_owner(&id, kind, present).await?);
                    continue;
                }
                if !self.is_preview() && redrafts < REDRAFTS {
                    legacy = self.legacy(applied, present, !options.unowned);
                }
                if matches!(legacy, Legacy::Child | Legacy::Shared) {
                    (redrafts, live) = (redrafts + 1, Box::pin(self.take_fields(&id, applied, present, legacy)).await?);
                    continue;
                }
                match self.due(&id, applied, present, options)? {
                    None if legacy != Legacy::Unapplied => return Ok(present.clone()),
                    due => differences = due.unwrap_or_default(),
                }
            }
            if self.is_preview() {
                return self.plan_apply(applied, live.as_deref());
            }
            let version = live.as_ref().map(|live| live.version);
            let force = options.force || (version.is_some() && overrules_self == version);
            let write = Write { call: Call::Apply { object: applied.guarded_by(live.as_deref()), force }, differences };
            let values = if live.is_some() { write.live_values() } else { vec![existence(false)] };
            self.check_contest(kind, &id, live.as_deref(), &values).await?;
            if !options.unowned && self.needs_confirming(live.as_deref()) {
                self.confirm().await?;
            }
            let error = match self.store(self.permit().await?, kind, &id, live.clone(), write).await {
                Ok(stored) if legacy != Legacy::Nothing => {
                    (redrafts, live) =
                        (redrafts + 1, Some(self.check_result(&id, applied, stored.record, options).await?));
                    continue;
                }
                Ok(stored) => return self.check_result(&id, applied, stored.record, options).await,
                Err(error) if redrafts >= REDRAFTS => return Err(error),
                Err(error) => error,
            };
            redrafts += 1;
            match (&error, &live, &options.replace) {
                // What `ensure` or `update` wrote counts as another manager's, though it has our name.
                (Error::Conflict { conflicts, .. }, Some(_), _) => {
                    let is_ours = |manager: &str| match options.unowned && legacy == Legacy::Nothing {
                        // Controllers that share an object share its fields, and one of them must change a value first.
                        true => {
                            let names = self.scope.services.names.lock();
                            manager == controller.manager() || names.iter().any(|name| **name == *manager)
                        }
                        false => controller.is_or_was(manager),
                    };
                    if force || !conflicts.iter().all(|conflict| is_ours(&conflict.manager)) {
                        return Err(error);
                    }
                    overrules_self = version;
                }
                (_, Some(old), Some(propagation)) if error.no_retry() == Some(NoRetry::Immutable) => {
                    live = self.make_way(applied, old, propagation).await?;
                }
                (_, Some(_), _) if matches!(error.code(), Some(404 | 409)) => live = self.refresh(kind, key).await?,
                (_, None, _) if matches!(error.code(), Some(409 | 422)) => {
                    live = Some(self.refresh(kind, key).await?.ok_or(error)?);
                }
                _ => return Err(error),
            }
        }
    }

    /// Whatever still differs in the answer to an apply is the server's doing.
    async fn check_result(
        &self,
        id: &WriteId,
        applied: &Applied<'_>,
        stored: Arc<Record>,
        options: &ApplyOptions,
    ) -> Result<Arc<Record>, Error> {
        let differences = applied.differences(&stored, options.required);
        if differences.is_empty() {
            self.limits.history.lock().unaltered(id);
        } else {
            let patch = Patch::new(id, &applied.kind, &stored, &differences, options.required);
            let again = || Call::Apply { object: applied.guarded_by(Some(&stored)), force: true };
            self.accept_alteration(&patch, (!options.unowned).then(again)).await?;
        }
        Ok(stored)
    }

    /// As after a restore from a backup. An apply would add our reference beside that one, which it does not own.
    fn has_earlier_root(&self, live: &Record) -> bool {
        matches!(self.scope.control(live), Control::Ours | Control::Unmarked)
            && live.controller.as_ref().is_some_and(|owner| *owner.uid != *self.scope.uid)
    }

    /// Patches the reference as `ensure` would, and returns the object as it is then.
    async fn renew_owner(&self, id: &WriteId, kind: &Kind, live: &Arc<Record>) -> Result<Option<Arc<Record>>, Error> {
        let target = self.target(kind.clone(), live.key.clone(), Relation::Child);
        let Some(write) = target.draft(Some(live), None, &mut infallible(|_: &mut DynamicObject| ()))?.main else {
            return Ok(Some(live.clone()));
        };
        self.check_contest(kind, id, Some(live), &write.live_values()).await?;
        self.confirm().await?;
        match self.store(self.permit().await?, kind, id, Some(live.clone()), write).await {
            Err(error) if matches!(error.code(), Some(404 | 409)) => self.refresh(kind, &live.key).await,
            stored => Ok(Some(stored?.record)),
        }
    }

    /// Deletes `old` for the sake of its replacement, and returns what has its name then.
    async fn make_way(
        &self,
        applied: &Applied<'_>,
        old: &Arc<Record>,
        propagation: &PropagationPolicy,
    ) -> Result<Option<Arc<Record>>, Error> {
        let Applied { kind, key, object, .. } = applied;
        // A create is validated and admitted before its name is found to be taken. The old object may hold its port.
        let trial = Call::DryRun(Box::new(Call::Create(object.to_string().into())));
        match self.request(self.permit().await?, kind, key, trial).await?.text {
            Err(Error::Refused { code, message, .. }) if code == 409 || is_allocation(&message) => {}
            answer => drop(answer?),
        }
        self.remove(kind, old.clone(), Purpose::Named, propagation.clone()).await?;
        self.refresh(kind, key).await
    }

    /// Adds the apply to a preview, and returns the object that is expected of it.
    fn plan_apply(&self, applied: &Applied<'_>, live: Option<&Record>) -> Result<Arc<Record>, Error> {
        let (call, expected) = match live.map(|live| applied.foresee(live)) {
            None => (Some(Call::Create(applied.object.to_string().into())), applied.object.to_string()),
            Some((before, after)) => {
                let expected = after.to_string();
                (MergePatch::between(&before, after).map(|patch| Call::Patch(patch.body)), expected)
            }
        };
        if let Some((preview, call)) = self.preview.as_ref().zip(call) {
            preview.lock().extend(PlannedWrite::new(applied.kind.object(&applied.key), live, call));
        }
        Ok(Arc::new(Record::parse(&applied.kind, &expected)?))
    }
}
