//! Bounds the number of requests in flight without letting slow ones crowd out the rest.

use std::{
    pin::pin,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use tokio::sync::{Semaphore, SemaphorePermit};

/// A request that takes longer than this is slow.
const PATIENCE: Duration = Duration::from_millis(250);

/// Two lanes. A request that outstays [`PATIENCE`] moves to the slow lane as soon as that has room, and its actor
/// then queues for the slow lane until one of its requests is prompt again.
pub(crate) struct Slots {
    prompt: Semaphore,
    slow: Semaphore,
}

/// Whether an actor's last request was slow.
#[derive(Default)]
pub(crate) struct Pace(AtomicBool);

/// The right to have one request in flight.
pub(crate) struct Slot<'a> {
    permit: Option<SemaphorePermit<'a>>,
    /// The lane to move to, for a slot that is not in it yet.
    slow: Option<&'a Semaphore>,
    pace: &'a Pace,
}

impl Slots {
    pub(crate) fn new(prompt: usize, slow: usize) -> Self {
        let lane = |width: usize| Semaphore::new(width.clamp(1, Semaphore::MAX_PERMITS));
        Self { prompt: lane(prompt), slow: lane(slow) }
    }

    fn lanes(&self, pace: &Pace) -> (&Semaphore, Option<&Semaphore>) {
        if pace.0.load(Ordering::Relaxed) { (&self.slow, None) } else { (&self.prompt, Some(&self.slow)) }
    }

    pub(crate) async fn acquire<'a>(&'a self, pace: &'a Pace) -> Slot<'a> {
        let (lane, slow) = self.lanes(pace);
        // The semaphores are never closed, so there is always a permit.
        Slot { permit: lane.acquire().await.ok(), slow, pace }
    }

    pub(crate) fn try_acquire<'a>(&'a self, pace: &'a Pace) -> Option<Slot<'a>> {
        let (lane, slow) = self.lanes(pace);
        Some(Slot { permit: Some(lane.try_acquire().ok()?), slow, pace })
    }
}

impl Slot<'_> {
    pub(crate) async fn run<T>(mut self, request: impl Future<Output = T>) -> T {
        let mut request = pin!(request);
        let early = tokio::time::timeout(PATIENCE, &mut request).await;
        self.pace.0.store(early.is_err(), Ordering::Relaxed);
        if let Ok(answer) = early {
            return answer;
        }
        if let Some(slow) = self.slow {
            tokio::select! {
                biased;
                answer = &mut request => return answer,
                permit = slow.acquire() => drop(std::mem::replace(&mut self.permit, permit.ok())),
            }
        }
        request.await
    }
}
