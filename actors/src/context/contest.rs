//! Slows a fight over an object down, and finds out with whom it is.

use tokio::time::Instant;

use super::{
    Context,
    history::{FieldValue, Held, WriteId},
    objection::Objection,
};
use crate::{
    Error,
    client::{Call, managers::manager},
    object::Kind,
};

impl Context {
    /// Fails if the write that would change the fields in `live` is one restoration too many.
    pub(super) async fn check_contest(&self, kind: &Kind, id: &WriteId, live: &[FieldValue]) -> Result<(), Error> {
        let held = self.limits.history.lock().hold(id, self.revision, live, Instant::now());
        let Some(Held { field, until, contest }) = held else { return Ok(()) };
        let (object, name) = (kind.object(&id.1), field.to_string());
        let message = match contest {
            Some(message) => message,
            None => {
                let metadata = self.request(self.permit().await?, kind, &id.1, Call::GetMetadata).await?.text;
                let manager = manager(&metadata.unwrap_or_default(), &field, &self.config().name);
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
