//! What a runtime shows of itself: its trees, its health and Events.

pub(crate) mod conditions;
pub(crate) mod events;
pub(crate) mod handle;
pub(crate) mod health;
pub(crate) mod registration;
pub(crate) mod registry;
