//! Bounds the number of requests in flight without letting slow ones crowd out the rest.

use std::{pin::pin, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, sleep_until},
};

use crate::Error;

/// A request that takes longer than this is slow.
const PATIENCE: Duration = Duration::from_millis(250);

/// Two queues. A request that outstays [`PATIENCE`] moves to the slow one as soon as that has room, and its sender
/// then waits in the slow one until one of its requests is prompt again.
pub(crate) struct RequestLimiter {
    prompt: Semaphore,
    slow: Semaphore,
}

/// What one sender's last request means for its next.
#[derive(Default)]
pub(crate) struct LastRequest(Mutex<Outcome>);

#[derive(Clone, Copy, Default)]
struct Outcome {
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
}

impl RequestLimiter {
    pub(crate) fn new(prompt: usize, slow: usize) -> Self {
        let queue = |width: usize| Semaphore::new(width.clamp(1, Semaphore::MAX_PERMITS));
        Self { prompt: queue(prompt), slow: queue(slow) }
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
        Permit { held: queue.acquire().await.ok(), slow, last }
    }

    pub(crate) fn try_acquire<'a>(&'a self, last: &'a LastRequest) -> Option<Permit<'a>> {
        let (queue, slow) = self.queues(last);
        let held = queue.try_acquire().ok().filter(|_| last.retry_at().is_none())?;
        Some(Permit { held: Some(held), slow, last })
    }
}

impl Permit<'_> {
    pub(crate) async fn run<T>(mut self, request: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let mut request = pin!(request);
        let early = tokio::time::timeout(PATIENCE, &mut request).await;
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
        if let Some(delay) = answer.as_ref().err().and_then(Error::retry_after) {
            self.last.0.lock().retry_at = Some(Instant::now() + delay);
        }
        answer
    }
}
