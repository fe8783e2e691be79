//! Whether a write may go out, and the one path that sends it.
//!
//! ```text
//! apply | ensure | update | scale | delete  ->  intent
//! intent + live object + memory  ->  decide  ->  nothing | look up | send | wait | refuse
//! send (fence, limit, deadline)  ->  response into the cache  ->  memory
//! ```
//!
//! [`mod@decide`] and [`response`] are plain functions, which read no clock and send nothing. [`send`] is the loop that
//! calls them and does what they say.

mod applied;
mod confirm;
mod decide;
mod draft;
mod intent;
pub(crate) mod leftovers;
mod memory;
mod ownership;
mod planned;
mod response;
mod send;
#[cfg(test)]
mod tests;
mod writer;

pub(crate) use self::{
    applied::Applied,
    intent::{Goal, Intent, Relation},
    ownership::{Adoption, Keeper},
    send::Outcome,
    writer::{Objection, WriteLimits, Writer},
};
pub use self::{
    planned::{Action, PlannedWrite},
    send::Ensured,
};
