//! Why the runtime fails a pass whatever the controller says.

use tokio::time::Instant;

/// A write of this pass that does not hold.
pub(super) struct Objection {
    pub(super) reason: &'static str,
    pub(super) message: String,
    /// When a pass could end otherwise.
    pub(super) until: Instant,
}

impl Objection {
    pub(super) fn contested(message: String, until: Instant) -> Self {
        Self { reason: "Contested", message, until }
    }

    pub(super) fn altered(message: String, until: Instant) -> Self {
        Self { reason: "AlteredByAdmission", message, until }
    }
}
