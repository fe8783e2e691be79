//! What the releases wrote and printed, from `tests/released/fixtures`, against today's binary.

mod capture;
mod interface;
mod schema;
mod stored;
mod upgrade;

pub(super) use self::stored::{install_released_crds, released_crds};
use crate::harness::Scenario;

pub(super) fn all() -> Vec<Scenario> {
    [capture::all(), interface::all(), schema::all(), upgrade::all()].into_iter().flatten().collect()
}
