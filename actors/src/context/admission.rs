//! Patches that the server undoes: through a webhook, a default, or a schema that prunes them.

use tokio::time::Instant;

use super::{Context, draft::ADMITTED, history::WriteId, objection::Objection, write::REDRAFTS};
use crate::{
    Error,
    cache::Record,
    client::{
        Call,
        difference::{Difference, fingerprint},
    },
    object::Kind,
};

/// A patch, as far as admission is concerned.
pub(super) struct Patch<'a> {
    id: &'a WriteId,
    kind: &'a Kind,
    live: &'a Record,
    differences: &'a [Difference],
    fingerprint: u64,
    /// The first required field that the object lacks.
    lost: Option<String>,
}

impl<'a> Patch<'a> {
    pub(super) fn new(
        id: &'a WriteId,
        kind: &'a Kind,
        live: &'a Record,
        differences: &'a [Difference],
        required: &[&str],
    ) -> Self {
        let is_lost = |it: &&Difference| it.lacks && it.path.fields().any(|field| required.contains(&field));
        let lost = differences.iter().find(is_lost).map(|difference| difference.path.to_string());
        Self { id, kind, live, differences, fingerprint: fingerprint(live.body(), differences), lost }
    }

    /// A fingerprint of a Secret would let whoever reads its metadata test guesses at its data.
    fn is_recordable(&self) -> bool {
        self.live.admitted() != Some(self.fingerprint) && self.kind.name != "Secret" && !self.is_dropped()
    }

    /// An older schema may be what prunes the field, so it is worth offering again now and then.
    fn is_dropped(&self) -> bool {
        self.differences.iter().any(Difference::is_dropped)
    }
}

impl Context {
    /// Whether the server is known to undo this patch. If that loses a required field it is an error, until the time
    /// has come to try again.
    pub(super) fn is_in_vain(&self, patch: &Patch<'_>) -> Result<bool, Error> {
        let retry_at = self.limits.history.lock().alteration(patch.id, patch.fingerprint);
        match (&patch.lost, retry_at) {
            (None, _) if patch.is_dropped() => Ok(retry_at.is_some_and(|at| Instant::now() < at)),
            (None, _) => Ok(retry_at.is_some() || patch.live.admitted() == Some(patch.fingerprint)),
            (Some(field), Some(at)) if Instant::now() < at => Err(self.altered(patch, field, at)),
            (Some(_), _) => Ok(false),
        }
    }

    /// Takes in that the server has just undone this patch, and fails if that lost a required field. `again` is the
    /// request that would send it once more, if the object may be annotated.
    pub(super) async fn accept_alteration(&self, patch: &Patch<'_>, again: Option<Call>) -> Result<(), Error> {
        self.note_alteration(patch)?;
        // The write itself has succeeded, and without the note a restart costs only one patch.
        if let Some(again) = again.filter(|_| patch.is_recordable())
            && let Err(error) = Box::pin(self.record_alteration(patch, again)).await
        {
            tracing::debug!(%error, "cannot note what admission altered");
        }
        Ok(())
    }

    fn note_alteration(&self, patch: &Patch<'_>) -> Result<(), Error> {
        let retry_at = self.limits.history.lock().altered(patch.id, patch.fingerprint, Instant::now());
        if let Some(field) = &patch.lost {
            return Err(self.altered(patch, field, retry_at));
        }
        let fields: Vec<_> = patch.differences.iter().take(8).map(|difference| difference.path.to_string()).collect();
        let object = patch.kind.object(&patch.live.key);
        tracing::info!(%object, ?fields, "the server stores other values than were sent, so they are not sent again");
        Ok(())
    }

    /// Notes the same on the object, for the next process and for previews. That is tried once for each alteration: a
    /// webhook that stamps the object on every write would outdate the note each time.
    ///
    /// The note goes out with our values. Admission works on every write, and would alter its own result once more.
    async fn record_alteration(&self, patch: &Patch<'_>, mut call: Call) -> Result<(), Error> {
        let (Patch { id, kind, live, differences, .. }, mut version) = (patch, patch.live.version);
        for _ in 0..REDRAFTS {
            let (Call::Patch(body) | Call::Apply { object: body, .. }) = &mut call else { break };
            body["metadata"]["annotations"][ADMITTED] = format!("{:x}", patch.fingerprint).into();
            body["metadata"]["resourceVersion"] = version.to_string().into();
            let answer = self.request(self.permit().await?, kind, &live.key, call.clone()).await?;
            match self.scope.services.caches.answered(kind, answer) {
                // Most often the object's own controller has just written its status.
                Err(error) if error.code() == Some(409) => {
                    let newer = self.refresh(kind, &live.key).await?;
                    version = newer.filter(|it| it.uid == live.uid && it.body() == live.body()).ok_or(error)?.version;
                }
                stored => {
                    self.limits.history.lock().rename_alteration(id, fingerprint(stored?.body(), differences));
                    break;
                }
            }
        }
        Ok(())
    }

    fn altered(&self, patch: &Patch<'_>, field: &str, retry_at: Instant) -> Error {
        let error = Error::AlteredByAdmission { object: patch.kind.object(&patch.live.key), field: field.into() };
        self.object(Objection::altered(error.to_string(), retry_at));
        error
    }
}
