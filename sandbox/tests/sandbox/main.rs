//! The sandbox, used as an embedder would use it.
#![allow(clippy::unwrap_used, reason = "a fixture that fails should fail its test")]

mod applies;
mod built_in_kinds;
mod custom_kinds;
mod deletion;
mod fault_tests;
mod faults;
mod launcher;
mod memory_only;
mod reads;
mod session;
mod simulations;
mod workloads;
mod writes;
