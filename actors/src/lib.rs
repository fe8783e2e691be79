//! A Kubernetes controller runtime that gives each independent part of a resource, a *tree*, an actor of its own.
//!
//! Implement [`Controller`], add it to a [`Runtime`], and run that.

mod actor;
mod api;
mod cache;
mod config;
mod context;
mod controller;
mod election;
mod error;
mod events;
mod handle;
mod health;
mod metrics;
mod object;
mod patch;
mod preview;
mod retry;
mod runtime;
mod scope;
mod slots;
mod step;
mod summary;
mod task;
mod term;

pub use self::{
    cache::Watch,
    config::Config,
    context::{Context, Ensured, Reader},
    controller::{Controller, Evidence, Finalizer, Plan},
    election::Election,
    error::Error,
    handle::{Handle, TreeState},
    health::{Health, WatchHealth},
    object::{Key, Object, ObjectName},
    preview::{Action, PlannedWrite, Preview},
    runtime::Runtime,
    step::{Retry, Step, Stop},
    summary::{Summary, TreeSummary},
};
