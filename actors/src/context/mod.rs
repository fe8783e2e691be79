//! What a pass may do.

mod apply;
mod children;
mod cluster;
mod delete;
mod dynamic;
mod ensure;
pub(crate) mod host;
mod last_pass;
mod live;
pub(crate) mod orphans;
pub(crate) mod outcome;
mod reader;
mod root;
mod secrets;
mod state;
pub(crate) mod turn;
mod watches;

use std::{ops::Deref, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

pub use self::{apply::ApplyOptions, reader::Reader};
use self::{children::ChildRules, host::Host, turn::TurnContext};
use crate::{
    Error, PlannedWrite,
    leadership::fence::Revision,
    trace::PassTrace,
    write::{WriteLimits, Writer},
};

/// The means of one pass: every read of [`Reader`], and writes.
///
/// A pass reads its own writes at once, and they do not wake it. Once its tree has changed or been removed, or the
/// runtime is stopping, every write fails with [`Error::Superseded`].
pub struct Context {
    reader: Reader,
    writer: Writer,
    child_rules: Mutex<ChildRules>,
    pass: Arc<Pass>,
}

/// What a pass's contexts for all clusters share.
struct Pass {
    phase: Mutex<(&'static str, Instant)>,
    wake_after: Mutex<Option<Duration>>,
    /// Set if the plan has a budget.
    turns: Option<Box<TurnContext>>,
    host: Arc<dyn Host>,
}

impl Deref for Context {
    type Target = Reader;

    fn deref(&self) -> &Reader {
        &self.reader
    }
}

impl Context {
    pub(crate) fn new(
        reader: Reader,
        limits: Arc<WriteLimits>,
        revision: Revision,
        trace: Arc<PassTrace>,
        phase: &'static str,
        turns: Option<Box<TurnContext>>,
        host: Arc<dyn Host>,
    ) -> Self {
        let Reader { scope, subscriber, secrets, .. } = &reader;
        trace.enter(phase);
        let writer = Writer::new(scope.clone(), subscriber.clone(), secrets.clone(), limits, revision, trace);
        let pass = Pass { phase: Mutex::new((phase, Instant::now())), wake_after: Mutex::default(), turns, host };
        Self { reader, writer, child_rules: Mutex::default(), pass: Arc::new(pass) }
    }

    pub(crate) fn for_preview(reader: Reader, phase: &'static str, host: Arc<dyn Host>) -> Self {
        let mut cx = Self::new(reader, Arc::default(), 0, Arc::new(PassTrace::new(Vec::new())), phase, None, host);
        cx.writer.start_preview();
        cx
    }

    /// Starts a phase, which lasts until the next one. A stop within it has the reason `<name>Pending` or
    /// `<name>Failed` unless it gives its own. A pass starts in the phase `Reconcile`.
    pub fn phase(&self, name: &'static str) {
        self.writer.trace.enter(name);
        let (ended, since) = std::mem::replace(&mut *self.pass.phase.lock(), (name, Instant::now()));
        self.scope.services.metrics.phase(self.scope.kind(), ended, since.elapsed());
    }

    /// Runs the next pass within `delay` however this one ends, as for a finished tree that mirrors an outside system.
    pub fn wake_after(&self, delay: Duration) {
        let mut earliest = self.pass.wake_after.lock();
        *earliest = Some(earliest.map_or(delay, |earlier| earlier.min(delay)));
    }

    pub(crate) fn check_current(&self) -> Result<(), Error> {
        self.writer.check_current()
    }

    pub(crate) fn current_phase(&self) -> &'static str {
        self.pass.phase.lock().0
    }

    pub(crate) fn into_planned_writes(self) -> Vec<PlannedWrite> {
        self.writer.into_planned_writes()
    }
}
