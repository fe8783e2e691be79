//! The actors. For each controller, one [`supervisor`] spawns an actor for each [`tree`], and those report their Steps
//! to one [`aggregator`], which writes the status. [`messages`] has all that they say to each other.

mod aggregator;
mod contained;
mod mailbox;
mod messages;
mod stored_status;
mod supervisor;
#[cfg(test)]
mod test_controller;
mod tree;

pub(crate) use self::{
    supervisor::{
        Registered,
        plan::{contained, plan},
        supervise,
    },
    tree::stored_states,
};
