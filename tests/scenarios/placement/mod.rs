//! `coppice why`, `zones` and `check` against a real API server. The end-to-end test compares them with a real node.

mod commands;
mod rights;
mod site;

use crate::harness::Scenario;

pub(crate) fn all() -> Vec<Scenario> {
    [commands::all(), rights::all()].into_iter().flatten().collect()
}
