//! Keeps count of what is disrupted by looking at the cluster, apart from any tree's pass.
//!
//! Each thing is looked at with a subscriber of its own, so a change costs one look, and a pass that hangs hides nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::{Name, Names};
use crate::cache::{Index, Subscriber};

/// Why something is disrupted, if it is, and when to look again although nothing changes.
pub(crate) type Finding = (Option<String>, Option<Duration>);
pub(crate) type Look = Arc<dyn Fn(Name, Arc<Subscriber>) -> BoxFuture<'static, Finding> + Send + Sync>;

/// See [`Plan::observing`](crate::Plan::observing).
pub(crate) struct Observer {
    pub(crate) budget: &'static str,
    pub(crate) names: Names,
    pub(crate) look: Look,
}

/// A look that always asks for the next at once must not spin.
const LEAST_DELAY: Duration = Duration::from_millis(100);

/// A budget, and the name of something that it counts.
type Subject = (&'static str, Name);

/// What has to be looked at again.
#[derive(Default)]
pub(super) struct Outdated {
    subjects: BTreeSet<Subject>,
    /// The observers of a new plan.
    pub(super) observers: Option<Vec<Observer>>,
    /// How many rounds of looks have begun, and how many have ended.
    pub(super) rounds: (u64, u64),
}

impl Outdated {
    /// The round after which the count has all that the caches hold now.
    pub(super) fn round(&self) -> u64 {
        self.rounds.0 + u64::from(!self.subjects.is_empty() || self.observers.is_some())
    }

    /// Tells whether one was under way.
    pub(super) fn end_round(&mut self) -> bool {
        let (begun, ended) = self.rounds;
        self.rounds.1 = begun.max(ended);
        begun > ended
    }
}

pub(super) struct Observers {
    pub(super) index: Arc<Index>,
    pub(super) outdated: Arc<Mutex<Outdated>>,
    pub(super) changed: Arc<Notify>,
    pub(super) planned: Vec<Observer>,
    pub(super) subscribers: BTreeMap<Subject, Arc<Subscriber>>,
    pub(super) timers: BTreeMap<Subject, Instant>,
}

impl Observers {
    /// Looks at all that is outdated, and returns the causes. End the round when they have been counted.
    pub(super) async fn look(&mut self) -> Vec<(Subject, Option<String>)> {
        let (mut subjects, planned) = {
            let mut outdated = self.outdated.lock();
            outdated.rounds.0 = outdated.round();
            (std::mem::take(&mut outdated.subjects), outdated.observers.take())
        };
        if let Some(planned) = planned {
            subjects.extend(planned.iter().flat_map(|it| it.names.iter().map(|name| (it.budget, name.clone()))));
            subjects.extend(self.subscribers.keys().cloned());
            self.planned = planned;
        }
        subjects.extend(self.timers.iter().filter(|(_, at)| **at <= Instant::now()).map(|(it, _)| it.clone()));
        let mut found = Vec::with_capacity(subjects.len());
        for subject in subjects {
            let subscriber = self.subscribers.remove(&subject).unwrap_or_else(|| self.subscriber(&subject));
            let observer = self.planned.iter().find(|observer| observer.budget == subject.0);
            let (cause, delay) = match observer {
                Some(observer) => (observer.look)(subject.1.clone(), subscriber.clone()).await,
                None => (None, None),
            };
            subscriber.end_pass();
            self.timers.remove(&subject);
            let due = delay.and_then(|delay| Instant::now().checked_add(delay.max(LEAST_DELAY)));
            self.timers.extend(due.map(|due| (subject.clone(), due)));
            // Leaving the plan does not end a disruption.
            if cause.is_some() || observer.is_some_and(|observer| observer.names.contains(&subject.1)) {
                self.subscribers.insert(subject.clone(), subscriber);
            }
            found.push((subject, cause));
        }
        found
    }

    fn subscriber(&self, subject: &Subject) -> Arc<Subscriber> {
        let (outdated, changed, subject) = (self.outdated.clone(), self.changed.clone(), subject.clone());
        Arc::new(Subscriber::new(&self.index, move || {
            outdated.lock().subjects.insert(subject.clone());
            changed.notify_waiters();
        }))
    }
}
