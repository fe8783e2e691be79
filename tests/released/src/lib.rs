//! Code that compiled against release e7d45fa, and uses each public item of its three crates. Compiling is the test.
//!
//! When this stops compiling, mend the crate that broke it. Lines are added here after a release, and never changed.
//! An exhaustive enum is matched without a wildcard, so that a new variant is a break too.

#![allow(dead_code, reason = "nothing here runs")]
#![allow(clippy::type_complexity, reason = "signatures are spelt out")]

/// Holds if each type has all of the traits, and can be sent, shared and moved.
macro_rules! implements {
    ($($type:ty: [$($bound:tt)*]),* $(,)?) => {
        $(const _: () = {
            const fn check<T: Send + Sync + Unpin + $($bound)*>() {}
            check::<$type>()
        };)*
    };
}

mod controller;
mod operator;
mod runtime;
mod sandbox;

/// Holds if the future can be spawned, and gives exactly `T`.
fn gives<T>(_: impl Future<Output = T> + Send) {}
