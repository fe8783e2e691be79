//! Slows a fight over an object down, and finds out with whom it is.

use tokio::time::Instant;

use super::{
    Context,
    history::{FieldValue, Held, WriteId},
    objection::Objection,
    unanswered::{Attempt, Unanswered},
};
use crate::{
    Error,
    cache::{Answer, Record},
    client::{Call, limiter::Permit, managers::manager},
    object::Kind,
};

impl Context {
    /// Sends a write. If its answer is lost, the attempt is kept, so that a fight is slowed down all the same.
    pub(super) async fn request_write(
        &self,
        permit: Permit<'_>,
        kind: &Kind,
        id: &WriteId,
        call: Call,
        attempt: impl FnOnce() -> Attempt,
    ) -> Result<Answer, Error> {
        let answer = self.request(permit, kind, &id.1, call).await?;
        if answer.is_inconclusive() {
            let write = Unanswered { at: Instant::now(), revision: self.revision, attempt: attempt() };
            self.limits.history.lock().lost_answer(id, write);
        }
        Ok(answer)
    }

    /// Finds out from the object as it is now whether the last write took effect, if its answer was lost.
    pub(super) fn check_unanswered(&self, id: &WriteId, live: Option<&Record>) {
        self.limits.history.lock().observe(id, live, self.subscriber.deletions());
    }

    /// Fails if the write that would change the fields in `live` is one restoration too many.
    pub(super) async fn check_contest(
        &self,
        kind: &Kind,
        id: &WriteId,
        record: Option<&Record>,
        live: &[FieldValue],
    ) -> Result<(), Error> {
        self.check_unanswered(id, record);
        let held = self.limits.history.lock().hold(id, self.revision, live, Instant::now());
        let Some(Held { field, until, contest }) = held else { return Ok(()) };
        let (object, name) = (kind.object(&id.1), field.to_string());
        let message = match contest {
            Some(message) => message,
            None => {
                let metadata = self.request(self.permit().await?, kind, &id.1, Call::GetMetadata).await?.text;
                let manager = manager(&metadata.unwrap_or_default(), &field, self.scope.controller.manager());
                let exists = live.first().is_some_and(|(_, exists)| *exists != 0);
                let problem = match (name.is_empty(), exists) {
                    (true, true) => format!("{manager} keeps creating it"),
                    (true, false) => format!("{manager} keeps deleting it"),
                    (false, _) => format!("{manager} keeps changing {name}"),
                };
                self.limits.history.lock().name_contest(id, format!("{object}: {problem}"));
                format!("{object}: {problem}")
            }
        };
        if until <= Instant::now() {
            return Ok(());
        }
        self.object(Objection::contested(message.clone(), until));
        Err(Error::Contested { object, field: name, message })
    }
}
