//! The table of trees that `coppice status` and `coppice demo` show.

mod follow;
mod layout;
mod overview;
mod screen;
#[cfg(test)]
mod tests;
mod text;
pub(super) mod turns;

#[cfg(feature = "demo")]
pub(crate) use self::overview::Row;
pub(super) use self::{
    follow::{Absent, ReadError, read},
    overview::{Readiness, VerdictType},
    text::{bar, cell, columns, paragraph, terminal},
};
pub(crate) use self::{
    follow::{Snapshot, follow},
    overview::{Overview, Phase},
    screen::{Screen, TICK},
};
