//! Faults, and the rules that choose their requests.

use std::{
    fmt,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tokio::sync::SetOnce;

use super::{Request, Shared, Verb};

/// What to do to a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[non_exhaustive]
pub enum Fault {
    /// Answer with a `Status` of this code and its usual reason. The request is not sent.
    Status(u16),
    /// Wait this long, then send the request.
    Delay(Duration),
    /// Keep the request unsent until the [`Injected`] is dropped, then send it, unless its caller has given up.
    Hold,
    /// Fail with a transport error. The request is not sent.
    Disconnect,
    /// Let the request take effect, then fail with a transport error.
    LoseReply,
    /// Make watches, open ones too, keep their events until the [`Injected`] is dropped.
    HoldEvents,
    /// Make watches, open ones too, deliver each event this much later.
    LagEvents(Duration),
    /// Answer a watch with 200 and one `ERROR` event of code 410, and a list with 410. Other verbs pass.
    Expire,
    /// Answer a list as it was at the last [`Proxy::remember`](crate::Proxy::remember), as a lagging API server would.
    /// Other verbs pass. The watch that follows catches up at once, unless it meets [`HoldEvents`](Self::HoldEvents).
    Stale,
    /// Panic in the task that awaits the answer, without calling the panic hook. The request is not sent.
    Panic,
    /// Answer 429 with this many seconds in `Retry-After` and a body of plain text, as Priority and Fairness does. The
    /// request is not sent.
    Throttle(u32),
    /// Open watches without asking for bookmarks, which a quiet cluster does not send. Other verbs pass.
    NoBookmarks,
}

impl Fault {
    /// Whether it acts on the events of a watch, and not on a request.
    pub(super) fn acts_on_events(self) -> bool {
        matches!(self, Self::HoldEvents | Self::LagEvents(_))
    }
}

pub(super) struct Rule {
    /// Rises with each injection, so that a watch can tell which rules it has not yet seen.
    pub(super) id: u64,
    pub(super) fault: Fault,
    pub(super) lifted: SetOnce<()>,
    when: Box<dyn Fn(&Request) -> bool + Send + Sync>,
    hits: AtomicUsize,
    limit: AtomicUsize,
}

impl Rule {
    pub(super) fn new(id: u64, when: impl Fn(&Request) -> bool + Send + Sync + 'static, fault: Fault) -> Self {
        Self { id, fault, lifted: SetOnce::new(), when: Box::new(when), hits: 0.into(), limit: usize::MAX.into() }
    }

    /// Whether the fault strikes `request`, which counts as a hit.
    pub(super) fn claim(&self, request: &Request) -> bool {
        let applies = match self.fault {
            Fault::Expire => matches!(request.verb, Verb::List | Verb::Watch),
            Fault::NoBookmarks => request.verb == Verb::Watch,
            Fault::Stale => request.verb == Verb::List,
            _ => true,
        };
        let count = |hits| (hits < self.limit.load(Ordering::SeqCst)).then(|| hits + 1);
        applies
            && !self.lifted.initialized()
            && (self.when)(request)
            && self.hits.fetch_update(Ordering::SeqCst, Ordering::SeqCst, count).is_ok()
    }
}

/// A fault that is in force until this is dropped.
#[must_use = "the fault is lifted when this is dropped"]
pub struct Injected {
    pub(super) rule: Arc<Rule>,
    pub(super) proxy: Weak<Shared>,
}

impl Injected {
    /// Limits the fault to its first `n` hits. What it already holds stays held.
    pub fn times(self, n: usize) -> Self {
        self.rule.limit.store(n, Ordering::SeqCst);
        self
    }

    /// How many requests it has struck. A watch counts once, and an open one when it is next read.
    pub fn hits(&self) -> usize {
        self.rule.hits.load(Ordering::SeqCst)
    }
}

impl Drop for Injected {
    fn drop(&mut self) {
        // Nothing else sets it, so this cannot fail.
        let _ = self.rule.lifted.set(());
        if let Some(proxy) = self.proxy.upgrade() {
            proxy.rules.lock().active.retain(|rule| rule.id != self.rule.id);
            proxy.changed.notify_waiters();
        }
    }
}

impl fmt::Debug for Injected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Injected").field("fault", &self.rule.fault).field("hits", &self.hits()).finish()
    }
}
