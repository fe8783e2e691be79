//! What the `coppice` binary spends on things that are not its job.

pub(crate) mod clients;
pub(crate) mod cluster;
pub(crate) mod placement;
pub(crate) mod plan;
pub(crate) mod pools;

use std::{path::Path, time::Duration};

use crate::{
    contender::Contender,
    results::{Backend, Measure, Results},
};

/// The node groups of a case that is not about their number.
const GROUPS: usize = 3;
/// Long enough that a process which waits for the next page of a list does not pass for idle.
const IDLE: Duration = Duration::from_secs(2);

/// One build of `coppice`, and where its figures go.
pub(crate) struct Subject<'a> {
    pub(crate) contender: &'a Contender,
    pub(crate) binary: &'a Path,
    /// Divides every size.
    pub(crate) shrink: usize,
    pub(crate) results: &'a mut Results,
}

impl Subject<'_> {
    fn size(&self, full: usize) -> usize {
        full.div_ceil(self.shrink)
    }

    fn record(&mut self, backend: Backend, size: usize, measure: Measure, value: f64) {
        self.results.add(backend, size, measure, &self.contender.name(), value);
    }
}
