//! The operator in the simulator: a [`site`] with pools, nodes and an admin, and an [`oracle`] that judges each history.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod exhaustive;
mod kept;
mod oracle;
mod random;
mod site;
