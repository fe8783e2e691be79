//! The limit on Events about trees' states.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Events about trees' states come in bursts of at most `BURST`, and then one every `REFILL`. The rest are dropped.
const BURST: u32 = 25;
const REFILL: Duration = Duration::from_secs(2);

/// The runtime's allowance of Events about trees' states.
#[derive(Default)]
pub(crate) struct EventLimit {
    /// When the allowance will be whole again.
    whole_at: Mutex<Option<Instant>>,
}

impl EventLimit {
    pub(crate) fn spend(&self) -> bool {
        let (now, mut whole_at) = (Instant::now(), self.whole_at.lock());
        let after = whole_at.map_or(now, |whole_at| whole_at.max(now)) + REFILL;
        let affordable = after <= now + REFILL * BURST;
        if affordable {
            *whole_at = Some(after);
        }
        affordable
    }
}
