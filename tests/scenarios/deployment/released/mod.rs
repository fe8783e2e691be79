//! What the releases wrote and printed, from `tests/released/fixtures`, against today's binary.

mod capture;
mod interface;
mod schema;
mod stored;
mod upgrade;

pub(super) use self::stored::{install_released_crds, released_crds};
