//! Patches that the server undoes: through a webhook, a default, or a schema that prunes them.

use serde_json::json;
use tokio::time::Instant;

use super::{Context, draft::ADMITTED, history::WriteId, objection::Objection};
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

    /// Takes in that the server has just undone this patch, and fails if that lost a required field.
    pub(super) async fn accept_alteration(&self, patch: &Patch<'_>, may_annotate: bool) -> Result<(), Error> {
        self.note_alteration(patch)?;
        // The write itself has succeeded, and without the note a restart costs only one patch.
        if may_annotate
            && patch.is_recordable()
            && let Err(error) = self.record_alteration(patch).await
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
    async fn record_alteration(&self, patch: &Patch<'_>) -> Result<(), Error> {
        let Patch { id, kind, live, differences, .. } = patch;
        let annotations = json!({ADMITTED: format!("{:x}", patch.fingerprint)});
        let call = Call::Patch(json!({"metadata": {"uid": live.uid, "annotations": annotations}}));
        let answer = self.request(self.permit().await?, kind, &live.key, call).await?;
        let stored = self.scope.services.caches.answered(kind, answer)?;
        self.limits.history.lock().rename_alteration(id, fingerprint(stored.body(), differences));
        Ok(())
    }

    fn altered(&self, patch: &Patch<'_>, field: &str, retry_at: Instant) -> Error {
        let error = Error::AlteredByAdmission { object: patch.kind.object(&patch.live.key), field: field.into() };
        self.object(Objection::altered(error.to_string(), retry_at));
        error
    }
}
