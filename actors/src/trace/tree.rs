//! What one tree is about to do, and why.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{explanation::Explanation, pass::PassTrace};
use crate::{
    Cause, Key,
    cache::{KindId, Subscriber, Topic},
    cluster::Connections,
};

/// Any further causes of one pass are left out.
const MOST_CAUSES: usize = 4;

/// It outlasts a restart of the tree's actor.
#[derive(Default)]
pub(crate) struct TreeTrace(Mutex<Outlook>);

#[derive(Default)]
struct Outlook {
    due: Vec<Cause>,
    running: Weak<PassTrace>,
    timer: Option<Instant>,
    subscriber: Weak<Subscriber>,
}

impl TreeTrace {
    /// Notes a cause, and sends its wake-up before a pass can take the one without the other.
    pub(crate) fn wake(&self, cause: Cause, send: impl FnOnce()) {
        let due = &mut self.0.lock().due;
        if due.len() < MOST_CAUSES && !due.contains(&cause) {
            due.reserve_exact(1);
            due.push(cause);
        }
        send();
    }

    /// Starts a pass on the causes that have been noted, and on `own` if the actor has one. `take` takes their wake-ups.
    pub(crate) fn begin(&self, own: Option<Cause>, take: impl FnOnce()) -> Arc<PassTrace> {
        let mut outlook = self.0.lock();
        take();
        let mut causes = std::mem::take(&mut outlook.due);
        causes.splice(..0, own);
        let pass = Arc::new(PassTrace::new(causes));
        (outlook.running, outlook.timer) = (Arc::downgrade(&pass), None);
        pass
    }

    pub(crate) fn end(&self) {
        self.0.lock().running = Weak::new();
    }

    pub(crate) fn set_timer(&self, ends: Option<Instant>) {
        self.0.lock().timer = ends;
    }

    pub(crate) fn set_subscriber(&self, subscriber: &Arc<Subscriber>) {
        self.0.lock().subscriber = Arc::downgrade(subscriber);
    }

    /// Fills in the present.
    pub(crate) fn explain(&self, explanation: &mut Explanation, connections: &Connections, now: Instant) {
        let subscriber = {
            let outlook = self.0.lock();
            explanation.running = outlook.running.upgrade().map(|pass| pass.running(now));
            (explanation.due, explanation.timer) = (outlook.due.clone(), outlook.timer.map(|ends| ends - now));
            outlook.subscriber.clone()
        };
        let named = |kind: KindId, key: &Key| Some(connections.caches(kind.0)?.kind(kind).object(key));
        let describe = |topic| {
            Some(match topic {
                Topic::Object(kind, key) => named(kind, &key)?.to_string(),
                Topic::Label(kind, _) | Topic::Kind(kind) => {
                    format!("each {} that it has listed", named(kind, &"".into())?)
                }
                Topic::Health(kind) => format!("the state of the watch of {}", named(kind, &"".into())?),
                Topic::Served(_, api_version) => format!("the kinds that are served under {api_version}"),
                Topic::Cluster(id) => format!("the connection to cluster {}", connections.get(id)?.0),
            })
        };
        explanation.follows =
            subscriber.upgrade().into_iter().flat_map(|it| it.topics()).filter_map(describe).collect();
        explanation.follows.sort();
        explanation.follows.dedup();
    }
}
