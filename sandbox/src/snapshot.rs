//! A backup of either API's storage.

use std::fmt;

use crate::memory;

/// All that a cluster stored at one moment. See [`Cluster::snapshot`](crate::Cluster::snapshot).
pub struct Snapshot(pub(crate) Stored);

pub(crate) enum Stored {
    Memory(memory::Backup),
    /// A file in the cluster's folder.
    Real(String),
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").finish_non_exhaustive()
    }
}
