//! The operator under faults. `docs/reference/reliability.md` says what is promised, and how to run these at length.

mod fields;
mod reported;
mod snapshot;
mod soak;

/// A number from the environment.
fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name}: {text:?} is not a number")))
}
