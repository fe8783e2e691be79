//! `coppice plan`, held to what the API server and the operator then do.

mod appliers;
mod commits;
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
