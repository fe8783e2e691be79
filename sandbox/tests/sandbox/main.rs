//! The sandbox, used as an embedder would use it.
#![allow(clippy::unwrap_used, reason = "a fixture that fails should fail its test")]

/// Runs each named `async fn(Session)` of the calling module against both APIs.
macro_rules! on_both_apis {
    ($($test:ident),* $(,)?) => {
        mod memory {
            $(#[tokio::test(start_paused = true)]
            async fn $test() {
                super::$test(crate::session::Session::memory().await).await;
            })*
        }
        mod real {
            $(#[tokio::test]
            async fn $test() {
                if let Some(session) = crate::session::Session::real().await {
                    super::$test(session).await;
                }
            })*
        }
    };
}

mod custom_kinds;
mod deletion;
mod faults;
mod launcher;
mod memory_only;
mod reads;
mod session;
mod writes;
