//! The table of trees that `coppice status` and `coppice demo` show.

mod follow;
mod layout;
mod overview;
mod screen;
#[cfg(test)]
mod tests;

pub(super) use self::follow::read;
#[cfg(feature = "demo")]
pub(crate) use self::overview::{Phase, Row};
pub(crate) use self::{
    follow::{Sight, follow},
    overview::Overview,
    screen::{Screen, TICK},
};
