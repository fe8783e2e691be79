//! What one pass has done so far.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::explanation::{PastPass, PendingRequest, RunningPass, SentWrite};
use crate::{Cause, ObjectName, Step};

const MOST_WRITES: usize = 16;

pub(crate) struct PassTrace {
    pub(crate) causes: Vec<Cause>,
    pub(super) started: Instant,
    activity: Mutex<Activity>,
}

#[derive(Default)]
struct Activity {
    phase: &'static str,
    /// A place is empty once its wait is over.
    waits: Vec<Option<Wait>>,
    writes: Vec<SentWrite>,
}

enum Wait {
    Queue,
    Response(&'static str, ObjectName, Instant),
}

/// Dropping it ends the wait.
pub(crate) struct WaitGuard<'a>(&'a PassTrace, usize);

impl PassTrace {
    pub(crate) fn new(causes: Vec<Cause>) -> Self {
        Self { causes, started: Instant::now(), activity: Mutex::default() }
    }

    pub(crate) fn enter(&self, phase: &'static str) {
        self.activity.lock().phase = phase;
    }

    pub(crate) fn queues(&self) -> WaitGuard<'_> {
        self.wait(Wait::Queue)
    }

    pub(crate) fn sends(&self, verb: &'static str, object: ObjectName) -> WaitGuard<'_> {
        self.wait(Wait::Response(verb, object, Instant::now()))
    }

    fn wait(&self, wait: Wait) -> WaitGuard<'_> {
        let waits = &mut self.activity.lock().waits;
        // Thousands of passes may be waiting, nearly all for one thing.
        waits.reserve_exact(1);
        waits.push(Some(wait));
        WaitGuard(self, waits.len() - 1)
    }

    pub(crate) fn wrote(&self, write: impl FnOnce() -> SentWrite) {
        let writes = &mut self.activity.lock().writes;
        if writes.len() < MOST_WRITES {
            writes.reserve_exact(1);
            writes.push(write());
        }
    }

    pub(super) fn running(&self, now: Instant) -> RunningPass {
        let Activity { phase, waits, writes } = &*self.activity.lock();
        let requests = waits.iter().flatten().filter_map(|wait| match wait {
            Wait::Queue => None,
            Wait::Response(verb, object, sent) => {
                Some(PendingRequest { verb, object: object.clone(), age: now - *sent })
            }
        });
        RunningPass {
            causes: self.causes.clone(),
            age: now - self.started,
            phase,
            requests: requests.collect(),
            is_queued: waits.iter().any(|wait| matches!(wait, Some(Wait::Queue))),
            writes: writes.clone(),
        }
    }

    pub(super) fn ended(&self, step: Option<Step>) -> PastPass {
        let writes = std::mem::take(&mut self.activity.lock().writes);
        PastPass { causes: self.causes.clone(), age: Duration::ZERO, duration: self.started.elapsed(), writes, step }
    }
}

impl Drop for WaitGuard<'_> {
    fn drop(&mut self) {
        let waits = &mut self.0.activity.lock().waits;
        waits[self.1] = None;
        while waits.pop_if(|wait| wait.is_none()).is_some() {}
    }
}
