//! What a pass may do.

mod apply;
mod children;
mod delete;
mod dynamic;
mod ensure;
mod live;
pub(crate) mod orphans;
pub(crate) mod outcome;
mod reader;
mod root;
mod secrets;
pub(crate) mod state;
pub(crate) mod turn;
mod watches;

use std::{ops::Deref, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

pub use self::{apply::ApplyOptions, reader::Reader};
use self::{children::ChildRules, state::StateSink, turn::TurnContext};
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
    phase: Mutex<(&'static str, Instant)>,
    wake_after: Mutex<Option<Duration>>,
    /// Set if the plan has a budget.
    turns: Option<Box<TurnContext>>,
    /// Set except in a preview.
    states: Option<Arc<dyn StateSink>>,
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
        states: Option<Arc<dyn StateSink>>,
    ) -> Self {
        let Reader { scope, subscriber, secrets, .. } = &reader;
        trace.enter(phase);
        let writer = Writer::new(scope.clone(), subscriber.clone(), secrets.clone(), limits, revision, trace);
        let (child_rules, wake_after) = Default::default();
        Self { reader, writer, child_rules, phase: Mutex::new((phase, Instant::now())), wake_after, turns, states }
    }

    pub(crate) fn for_preview(reader: Reader, phase: &'static str) -> Self {
        let mut cx = Self::new(reader, Arc::default(), 0, Arc::new(PassTrace::new(Vec::new())), phase, None, None);
        cx.writer.start_preview();
        cx
    }

    /// Starts a phase, which lasts until the next one. A stop within it has the reason `<name>Pending` or
    /// `<name>Failed` unless it gives its own. A pass starts in the phase `Reconcile`.
    pub fn phase(&self, name: &'static str) {
        self.writer.trace.enter(name);
        let (ended, since) = std::mem::replace(&mut *self.phase.lock(), (name, Instant::now()));
        self.scope.services.metrics.phase(self.scope.kind(), ended, since.elapsed());
    }

    /// Runs the next pass within `delay` however this one ends, as for a finished tree that mirrors an outside system.
    pub fn wake_after(&self, delay: Duration) {
        let mut earliest = self.wake_after.lock();
        *earliest = Some(earliest.map_or(delay, |earlier| earlier.min(delay)));
    }

    pub(crate) fn check_current(&self) -> Result<(), Error> {
        self.writer.check_current()
    }

    pub(crate) fn current_phase(&self) -> &'static str {
        self.phase.lock().0
    }

    pub(crate) fn into_planned_writes(self) -> Vec<PlannedWrite> {
        self.writer.into_planned_writes()
    }
}
