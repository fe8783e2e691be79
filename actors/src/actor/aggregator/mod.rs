//! The aggregator: one for each controller. It collects the trees' reports, and alone writes each root's status. The
//! writes run as tasks, so no root can hold up another.
//!
//! [`state`] decides when a status is due, [`reduce`] computes it, [`mod@write`] keeps the trees' states in it, and
//! [`status_writer`] stores it.

mod hold;
mod reduce;
mod reports;
mod state;
mod status_patch;
mod status_text;
mod status_writer;
mod store;
#[cfg(test)]
mod tests;
mod write;

use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use tokio::{sync::Mutex, time::Instant};

pub(super) use self::status_writer::StatusWriter;
use self::{
    hold::Delays,
    state::{RootStatus, StatusEffect},
};
use super::{
    contained::Contained,
    mailbox::{Actor, Crash, Task},
    messages::{AggregatorMessage, SupervisorMessage},
    tree::Peers,
};
use crate::{
    Controller,
    cache::Cache,
    scope::{ControllerScope, RootId, Scope},
};

pub(super) struct Aggregator<C: Controller> {
    peers: Arc<Peers<C>>,
    scope: Arc<ControllerScope>,
    /// Those that hold the roots.
    caches: Arc<[Arc<Cache>]>,
    /// By uid.
    roots: IndexMap<Arc<str>, Box<TrackedRoot<C>>, RandomState>,
}

struct TrackedRoot<C: Controller> {
    state: RootStatus<C>,
    /// What the last write has left for the next, if anything. The write in flight has the lock.
    writer: Option<Contained<Mutex<StatusWriter<C::Status>>>>,
    write: Option<Task>,
    timer: Option<Task>,
}

impl<C: Controller> Aggregator<C> {
    pub(super) fn new(peers: Arc<Peers<C>>, scope: Arc<ControllerScope>, caches: Arc<[Arc<Cache>]>) -> Self {
        Self { peers, scope, caches, roots: IndexMap::default() }
    }
}

impl<C: Controller> Actor for Aggregator<C> {
    type Message = (RootId, AggregatorMessage<C>);

    async fn handle(&mut self, (id, message): Self::Message) -> Result<(), Crash> {
        tracing::trace!(target: "coppice::aggregator", root = %id.key, "handling a message");
        let (now, services) = (Instant::now(), self.scope.services.clone());
        // Only the supervisor and its trees start a root here, since only their messages are followed by `Forget`.
        let starts = matches!(
            message,
            AggregatorMessage::Expect(_) | AggregatorMessage::Report(..) | AggregatorMessage::Recover(_)
        );
        if starts && !self.roots.contains_key(&id.uid) {
            let state = RootStatus::new(now, services.config.max_backoff);
            self.roots.insert(id.uid.clone(), Box::new(TrackedRoot { state, writer: None, write: None, timer: None }));
        }
        let Some(root) = self.roots.get_mut(&id.uid) else { return Ok(()) };
        let TrackedRoot { state, writer, write, timer } = &mut **root;
        let scope = || {
            let cache = self.caches.iter().find(|cache| cache.get(&id.key).is_some_and(|root| *root.uid == *id.uid))?;
            Some(Scope::new(self.scope.clone(), cache.clone(), id.clone()))
        };
        match message {
            AggregatorMessage::Due => *timer = None,
            AggregatorMessage::Written(_) => {
                *write = None;
                writer.take_if(|writer| writer.try_lock().is_ok_and(|writer| writer.is_blank()));
            }
            _ => {}
        }
        let delays = || Delays { listed: services.caches.awaited_until(now), is_busy: services.pass_limiter.is_busy() };
        for effect in state.handle(message, now, delays) {
            match effect {
                StatusEffect::Write(snapshot) => {
                    let (peers, scope, id) = (self.peers.clone(), scope(), id.clone());
                    let writer = writer.get_or_insert_with(|| Contained::new(Mutex::default())).clone();
                    *write = Some(Task::new(tokio::spawn(async move {
                        let written = Box::pin(write::status(&*peers.controller, scope, &writer, snapshot)).await;
                        peers.aggregator.send((id, AggregatorMessage::Written(written)));
                    })));
                }
                StatusEffect::Store(snapshot, extent) => {
                    let (peers, scope, id) = (self.peers.clone(), scope(), id.clone());
                    *write = Some(Task::new(tokio::spawn(async move {
                        let written = Box::pin(write::states(&*peers.controller, scope, snapshot, extent)).await;
                        peers.aggregator.send((id, AggregatorMessage::Written(written)));
                    })));
                }
                StatusEffect::DueAt(at) => {
                    *timer = Some(self.peers.aggregator.send_after(at - now, (id.clone(), AggregatorMessage::Due)))
                }
                StatusEffect::CancelTimer => *timer = None,
                StatusEffect::CheckClaim => self.peers.supervisor.send((id.clone(), SupervisorMessage::ClaimChanged)),
                StatusEffect::WarnOfContest => scope().into_iter().for_each(status_writer::warn_of_contest),
                StatusEffect::Forget => {
                    self.roots.swap_remove(&id.uid);
                    break;
                }
            }
        }
        Ok(())
    }
}
