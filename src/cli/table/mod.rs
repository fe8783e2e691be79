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
    follow::{ReadError, read},
    overview::{Readiness, VerdictType},
    screen::terminal,
    text::{bar, cell, columns, paragraph},
};
pub(crate) use self::{
    follow::{Snapshot, follow},
    overview::{Overview, Phase},
    screen::{Screen, TICK},
};
