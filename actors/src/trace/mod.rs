//! What the runtime notes about passes, so that [`Handle::explain`](crate::Handle::explain) can tell why a tree runs,
//! or why it does not.

mod explanation;
mod history;
mod pass;
mod text;
mod tree;

pub use self::explanation::{Explanation, PastPass, PendingRequest, RunningPass, SentWrite};
pub(crate) use self::{history::History, pass::PassTrace, tree::TreeTrace};
