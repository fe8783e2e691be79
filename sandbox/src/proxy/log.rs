//! The record of what passed through a proxy.

use super::{Request, Verb};
use parking_lot::Mutex;

#[derive(Default)]
pub(super) struct Log(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    requests: Vec<Request>,
    /// How many were cleared, so that a late answer cannot land on another request's entry.
    cleared: usize,
    in_flight: usize,
    peak: usize,
}

/// A logged request. It is in flight until this is dropped, which covers a caller that gives up.
pub(super) struct Pending<'a> {
    log: &'a Log,
    serial: usize,
    counted: bool,
}

impl Log {
    pub(super) fn begin(&self, request: Request) -> Pending<'_> {
        let counted = request.verb != Verb::Watch;
        let mut entries = self.0.lock();
        let serial = entries.cleared + entries.requests.len();
        entries.requests.push(request);
        entries.in_flight += usize::from(counted);
        entries.peak = entries.peak.max(entries.in_flight);
        Pending { log: self, serial, counted }
    }

    pub(super) fn select(&self, keep: fn(&Request) -> bool) -> Vec<Request> {
        self.0.lock().requests.iter().filter(|request| keep(request)).cloned().collect()
    }

    pub(super) fn peak(&self) -> usize {
        self.0.lock().peak
    }

    pub(super) fn clear(&self) {
        let mut entries = self.0.lock();
        entries.cleared += std::mem::take(&mut entries.requests).len();
        entries.peak = entries.in_flight;
    }
}

impl Pending<'_> {
    pub(super) fn answered(self, code: u16) {
        let mut entries = self.log.0.lock();
        if let Some(request) = self.serial.checked_sub(entries.cleared).and_then(|at| entries.requests.get_mut(at)) {
            request.code = Some(code);
        }
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        self.log.0.lock().in_flight -= usize::from(self.counted);
    }
}
