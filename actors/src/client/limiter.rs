//! Bounds the number of requests in flight without letting slow ones crowd out the rest.

use std::{
    pin::pin,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, sleep_until, timeout},
};

use crate::Error;

/// A request that takes longer than this is slow.
const PATIENCE: Duration = Duration::from_millis(250);
/// A burst of requests has ended when none has come for this long.
const BURST_GAP: Duration = Duration::from_millis(20);

/// Two queues. A request that outstays [`PATIENCE`] moves to the slow one as soon as that has room, and its sender
/// then waits in the slow one until one of its requests is prompt again.
///
/// Only a request tells whether its sender is slow, so a burst of slow senders can fill both queues. A fifth of the
/// prompt one is therefore kept for the last few to arrive. A burst takes at most half of that, and leaves the rest to
/// the change that comes after it.
pub(crate) struct RequestLimiter {
    prompt: Semaphore,
    slow: Semaphore,
    reserve: Semaphore,
    /// How many of a burst's last requests may use the reserve.
    latest: usize,
    /// Counts the requests that have had to wait.
    arrivals: AtomicUsize,
    last_answer: Mutex<Option<Instant>>,
}

/// What one sender's last request means for its next.
#[derive(Default)]
pub(crate) struct LastRequest(Mutex<LastOutcome>);

#[derive(Clone, Copy, Default)]
struct LastOutcome {
    slow: bool,
    /// From the server's `Retry-After`. It holds back this sender alone, since it may be about one object.
    retry_at: Option<Instant>,
}

impl LastRequest {
    pub(crate) fn is_blank(&self) -> bool {
        self.retry_at().is_none() && !self.0.lock().slow
    }

    /// When the server will take another request, unless that is now.
    pub(crate) fn retry_at(&self) -> Option<Instant> {
        self.0.lock().retry_at.filter(|at| Instant::now() < *at)
    }
}

/// The right to have one request in flight.
pub(crate) struct Permit<'a> {
    held: Option<SemaphorePermit<'a>>,
    /// The queue to move to, for a request that is not in it yet.
    slow: Option<&'a Semaphore>,
    last: &'a LastRequest,
    last_answer: &'a Mutex<Option<Instant>>,
}

impl RequestLimiter {
    pub(crate) fn new(prompt: usize, slow: usize) -> Self {
        let queue = |width: usize| Semaphore::new(width.clamp(1, Semaphore::MAX_PERMITS));
        let latest = prompt / 10;
        let (reserve, (arrivals, last_answer)) = (queue(2 * latest), Default::default());
        Self { prompt: queue(prompt - 2 * latest), slow: queue(slow), reserve, latest, arrivals, last_answer }
    }

    /// Whether requests wait for nothing but the server's pace: the prompt queue is full, and answers keep coming.
    pub(crate) fn is_busy(&self) -> bool {
        self.prompt.available_permits() == 0 && self.last_answer.lock().is_some_and(|at| at.elapsed() < PATIENCE)
    }

    /// While it is busy, waits a moment for those that are queued now to be sent.
    pub(crate) async fn catch_up(&self) {
        if self.is_busy() {
            let _ = timeout(PATIENCE, self.prompt.acquire()).await;
        }
    }

    fn queues(&self, last: &LastRequest) -> (&Semaphore, Option<&Semaphore>) {
        if last.0.lock().slow { (&self.slow, None) } else { (&self.prompt, Some(&self.slow)) }
    }

    pub(crate) async fn acquire<'a>(&'a self, last: &'a LastRequest) -> Permit<'a> {
        while let Some(at) = last.retry_at() {
            Box::pin(sleep_until(at)).await;
        }
        let (queue, slow) = self.queues(last);
        // The semaphores are never closed, so there is always a permit.
        let held = match queue.try_acquire() {
            Ok(held) => Some(held),
            Err(_) if slow.is_some() => self.wait_for_prompt().await,
            Err(_) => queue.acquire().await.ok(),
        };
        Permit { held, slow, last, last_answer: &self.last_answer }
    }

    async fn wait_for_prompt(&self) -> Option<SemaphorePermit<'_>> {
        let (arrival, mut in_order) = (self.arrivals.fetch_add(1, Ordering::Relaxed), pin!(self.prompt.acquire()));
        if let Ok(held) = timeout(BURST_GAP, &mut in_order).await {
            return held.ok();
        }
        let is_late = self.arrivals.load(Ordering::Relaxed).wrapping_sub(arrival) <= self.latest;
        tokio::select! {
            biased;
            held = in_order => held.ok(),
            held = self.reserve.acquire(), if is_late => held.ok(),
        }
    }

    pub(crate) fn try_acquire<'a>(&'a self, last: &'a LastRequest) -> Option<Permit<'a>> {
        let (queue, slow) = self.queues(last);
        let held = queue.try_acquire().ok().filter(|_| last.retry_at().is_none())?;
        Some(Permit { held: Some(held), slow, last, last_answer: &self.last_answer })
    }
}

impl Permit<'_> {
    pub(crate) async fn run<T>(mut self, request: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let mut request = pin!(request);
        let early = timeout(PATIENCE, &mut request).await;
        self.last.0.lock().slow = early.is_err();
        let answer = match (early, self.slow) {
            (Ok(answer), _) => answer,
            (Err(_), None) => request.await,
            (Err(_), Some(slow)) => tokio::select! {
                biased;
                answer = &mut request => answer,
                held = slow.acquire() => {
                    drop(std::mem::replace(&mut self.held, held.ok()));
                    request.await
                }
            },
        };
        *self.last_answer.lock() = Some(Instant::now());
        if let Some(delay) = answer.as_ref().err().and_then(Error::retry_after) {
            self.last.0.lock().retry_at = Some(Instant::now() + delay);
        }
        answer
    }
}
