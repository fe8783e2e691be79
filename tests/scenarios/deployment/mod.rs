//! Scenarios.

use crate::harness::Scenario;

pub(crate) fn all() -> Vec<Scenario> {
    Vec::new()
}
