//! `coppice plan`, held to what the API server and the operator then do.

mod appliers;
mod deleting;
mod generated;
mod input;
mod kinds;
mod kubectl;
mod others;
mod pauses;
mod pods;
mod turns;
mod user;
mod writes;

use crate::harness::Scenario;

pub(super) fn all() -> Vec<Scenario> {
    let all = [
        writes::all(),
        appliers::all(),
        pauses::all(),
        others::all(),
        kinds::all(),
        kubectl::all(),
        deleting::all(),
        pods::all(),
        input::all(),
        generated::all(),
        turns::all(),
    ];
    all.into_iter().flatten().collect()
}
