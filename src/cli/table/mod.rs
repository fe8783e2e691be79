//! The table of trees that `coppice status` and `coppice demo` show.

mod follow;
mod layout;
mod overview;
mod screen;
#[cfg(test)]
mod tests;

#[cfg(feature = "demo")]
pub(crate) use self::overview::{Phase, Row};
pub(super) use self::{
    follow::{ReadError, read},
    overview::{Readiness, VerdictType},
};
pub(crate) use self::{
    follow::{Snapshot, follow},
    overview::Overview,
    screen::{Screen, TICK},
};
