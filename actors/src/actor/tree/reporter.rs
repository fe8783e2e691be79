//! Sends a child's reports, at the end of a pass or from within one.

use std::{any::Any, sync::Arc};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Peers;
use crate::{
    Access, Controller, Key, Reader, Stop,
    actor::{
        contained::Contained,
        messages::{AggregatorMessage, ChildId, Extent, Report, Role, SupervisorMessage},
    },
    context::host::{Host, Unwritten},
    leadership::fence::Revision,
    scope::Scope,
};

pub(in crate::actor) struct Reporter<C: Controller> {
    pub(in crate::actor) peers: Arc<Peers<C>>,
    pub(in crate::actor) scope: Arc<Scope>,
    pub(in crate::actor) id: ChildId,
    pub(in crate::actor) role: Role,
    /// It may be that of an earlier actor of this child.
    pub(in crate::actor) last: Mutex<Option<Arc<Report<C::State>>>>,
}

impl<C: Controller> Reporter<C> {
    pub(super) fn last(&self) -> Option<Arc<Report<C::State>>> {
        self.last.lock().clone()
    }

    /// Reports how a pass has ended, unless that is no news.
    pub(super) fn report(&self, report: Report<C::State>) {
        if self.last().as_deref() != Some(&report) {
            self.send(report);
        }
    }

    /// Reports the state of a pass that has no step to report, unless that is no news.
    pub(super) fn keep(&self, revision: Revision, state: &C::State) {
        let last = self.last();
        let is_known = last.as_ref().and_then(|last| last.state.as_deref()) == Some(state);
        if size_of::<C::State>() > 0 && self.role.is_long_lived() && !is_known {
            self.send(Report::interim(revision, last.as_deref(), Some(Contained::new(state.clone()))));
        }
    }

    fn send(&self, report: Report<C::State>) {
        let (Self { peers, scope, id, .. }, report) = (self, Arc::new(report));
        *self.last.lock() = Some(report.clone());
        // The supervisor's copy goes first, so that a report is never lost with the aggregator alone.
        peers.supervisor.send((scope.id(), SupervisorMessage::Reported(*id, report.clone())));
        peers.aggregator.send((scope.id(), AggregatorMessage::Report(*id, report)));
    }
}

impl<C: Controller> Host for Reporter<C> {
    fn tree(&self) -> Option<Arc<str>> {
        self.role.tree_name().map(Arc::from)
    }

    fn access<'a>(&'a self, cluster: &'a Key, cx: &'a Reader) -> BoxFuture<'a, Result<Access, Stop>> {
        Box::pin(self.peers.controller.access(cluster, cx))
    }

    fn note(&self, revision: Revision, state: &dyn Any) -> Result<(), String> {
        if !self.role.is_long_lived() {
            return Err("only `reconcile` has a state".into());
        }
        let wrong_type = || format!("it must be a {}", std::any::type_name::<C::State>());
        let state = state.downcast_ref::<C::State>().ok_or_else(wrong_type)?;
        self.send(Report::interim(revision, self.last().as_deref(), Some(Contained::new(state.clone()))));
        Ok(())
    }

    fn store(&self) -> oneshot::Receiver<Result<(), Unwritten>> {
        let (reply, stored) = oneshot::channel();
        self.peers.aggregator.send((self.scope.id(), AggregatorMessage::Store(Extent::All, reply)));
        stored
    }
}
