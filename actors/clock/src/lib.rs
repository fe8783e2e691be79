//! The wall clock of the Coppice runtime and of its test kit.
//!
//! In production [`now`] is the system's clock. Under tokio's paused time it moves as timers do, and a test can [`set`]
//! it. It is a crate of its own so that the runtime and the test kit share a clock without depending on each other.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() {
//! let _clock = coppice_clock::set("2030-01-01T00:00:00Z".parse().unwrap());
//! tokio::time::sleep(std::time::Duration::from_secs(3600)).await;
//! assert_eq!(coppice_clock::now().to_string(), "2030-01-01T01:00:00Z");
//! # }
//! ```

use std::{cell::Cell, marker::PhantomData};

use jiff::Timestamp;
use tokio::time::Instant;

thread_local! {
    /// What the clock was set to, and when.
    static SETTING: Cell<Option<(Timestamp, Instant)>> = const { Cell::new(None) };
}

/// The present time.
pub fn now() -> Timestamp {
    if let Some((time, since)) = SETTING.get() {
        return time.checked_add(since.elapsed()).unwrap_or(Timestamp::MAX);
    }
    #[allow(clippy::disallowed_methods, reason = "this is the one place that reads the system's clock")]
    let (timers, real, wall) = (Instant::now().into_std(), std::time::Instant::now(), Timestamp::now());
    let moved = if timers > real { wall.checked_add(timers - real) } else { wall.checked_sub(real - timers) };
    moved.unwrap_or(wall)
}

/// Sets the clock of this thread, which runs on from there with tokio's time. Timers are not affected, just as when a
/// machine's clock is stepped.
pub fn set(time: Timestamp) -> Setting {
    Setting { earlier: SETTING.replace(Some((time, Instant::now()))), _this_thread: PhantomData }
}

/// Dropping this puts the clock back to how it ran before [`set`].
#[derive(Debug)]
#[must_use = "the clock is put back when this is dropped"]
pub struct Setting {
    earlier: Option<(Timestamp, Instant)>,
    _this_thread: PhantomData<*const ()>,
}

impl Drop for Setting {
    fn drop(&mut self) {
        SETTING.set(self.earlier);
    }
}
