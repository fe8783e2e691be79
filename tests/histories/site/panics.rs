//! Makes a supervisor or an aggregator panic.

use std::sync::Arc;

use coppice_sandbox::Outcome;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tracing::{
    Dispatch, Metadata, span,
    subscriber::{DefaultGuard, Interest},
};

/// Tree actors panic through `Fault::Panic`. These two are reached through the line that they log for
/// each message.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) enum Actor {
    Supervisor,
    Aggregator,
}

/// A logger that panics once for each actor that it has been armed for, when that next logs.
#[derive(Default)]
pub(super) struct PanickingLogger {
    armed: Armed,
    unreported: usize,
    installed: Option<(Dispatch, DefaultGuard)>,
}

impl PanickingLogger {
    /// From the first call until it is dropped, it is this thread's logger.
    pub(super) fn arm(&mut self, actor: Actor) {
        // With one logger in all, tracing asks only the thread that first logs, which may be another test's.
        let install = || (Dispatch::new(Armed::default()), tracing::subscriber::set_default(self.armed.clone()));
        self.installed.get_or_insert_with(install);
        self.armed.0.lock().push(actor);
        self.unreported += 1;
    }

    /// Whether an actor has panicked since the last call.
    pub(super) fn has_struck(&mut self) -> bool {
        let armed = self.armed.0.lock().len();
        std::mem::replace(&mut self.unreported, armed) > armed
    }

    pub(super) fn all_have_panicked(&self) -> Outcome {
        let armed = self.armed.0.lock();
        armed.first().map_or(Ok(()), |actor| Err(format!("an actor never logs, and so never panics: {actor:?}").into()))
    }
}

/// The panics that have yet to happen.
#[derive(Clone, Default)]
struct Armed(Arc<Mutex<Vec<Actor>>>);

impl tracing::Subscriber for Armed {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        let actor = match metadata.target() {
            "coppice::supervisor" => Actor::Supervisor,
            "coppice::aggregator" => Actor::Aggregator,
            _ => return false,
        };
        let mut armed = self.0.lock();
        if let Some(at) = armed.iter().position(|armed| *armed == actor) {
            armed.remove(at);
            std::panic::resume_unwind(Box::new(format!("injected into the {actor:?}")));
        }
        false
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn event(&self, _: &tracing::Event<'_>) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
