//! Keeps count of what is disrupted by looking at the cluster, apart from any tree's pass.
//!
//! Each thing is looked at with a subscriber of its own, so a change costs one look, and a pass that hangs hides nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Name, Names};
use crate::cache::{Index, Subscriber};

/// Tells why the thing with this name is disrupted, if it is.
pub(crate) type Look = Arc<dyn Fn(Name, Arc<Subscriber>) -> BoxFuture<'static, Option<String>> + Send + Sync>;

/// See [`Plan::observing`](crate::Plan::observing).
pub(crate) struct Observer {
    pub(crate) budget: &'static str,
    pub(crate) names: Names,
    pub(crate) look: Look,
}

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
        let mut found = Vec::with_capacity(subjects.len());
        for subject in subjects {
            let subscriber = self.subscribers.remove(&subject).unwrap_or_else(|| self.subscriber(&subject));
            let observer = self.planned.iter().find(|observer| observer.budget == subject.0);
            let cause = match observer {
                Some(observer) => (observer.look)(subject.1.clone(), subscriber.clone()).await,
                None => None,
            };
            subscriber.end_pass();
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
