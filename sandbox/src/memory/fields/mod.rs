//! Field management: who owns which part of an object, and how an applied configuration merges into it.

mod built_in;
mod managers;
mod merge;
mod set;
mod shape;

pub(super) use managers::{Manager, apply, inherit, record_update, stamp};
