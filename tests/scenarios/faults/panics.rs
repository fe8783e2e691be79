//! Makes a supervisor or an aggregator panic.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;
use tracing::{
    Dispatch, Metadata, span,
    subscriber::{DefaultGuard, Interest},
};

/// Tree actors panic through [`Fault::Panic`]. These two are reached through the line that they log for
/// each message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Actor {
    Supervisor,
    Aggregator,
}

/// A logger that panics once for each actor that it has been armed for, when that next logs.
#[derive(Clone, Default)]
pub(super) struct PanickingLogger {
    armed: Arc<Mutex<Vec<Actor>>>,
    supervisor_panics: Arc<Mutex<Vec<Instant>>>,
}

impl PanickingLogger {
    /// For this thread, until the result is dropped.
    pub(super) fn install(&self) -> (Dispatch, DefaultGuard) {
        // With one logger in all, tracing asks only the thread that first logs, which may be another scenario's.
        (Dispatch::new(Self::default()), tracing::subscriber::set_default(self.clone()))
    }

    /// The panics that have yet to happen.
    pub(super) fn armed(&self) -> MutexGuard<'_, Vec<Actor>> {
        self.armed.lock()
    }

    /// When a supervisor has panicked since the last call.
    pub(super) fn take_supervisor_panics(&self) -> Vec<Instant> {
        std::mem::take(&mut self.supervisor_panics.lock())
    }
}

impl tracing::Subscriber for PanickingLogger {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        let actor = match metadata.target() {
            "coppice::supervisor" => Actor::Supervisor,
            "coppice::aggregator" => Actor::Aggregator,
            _ => return false,
        };
        let mut armed = self.armed();
        if let Some(at) = armed.iter().position(|armed| *armed == actor) {
            armed.remove(at);
            self.supervisor_panics.lock().extend((actor == Actor::Supervisor).then(Instant::now));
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
