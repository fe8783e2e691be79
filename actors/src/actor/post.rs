//! What a supervisor, its workers and its aggregator leave for one another.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use parking_lot::Mutex;

use super::{
    Mailbox,
    ledger::{Report, Unit},
};
use crate::{
    Controller, Handle, Step,
    cache::Record,
    context::{Licence, Revision},
    handle::Seat,
    retry::Backoff,
    scope::Scope,
};

/// What all actors of one root hold.
pub(super) struct Shared<C: Controller> {
    pub(super) controller: Arc<C>,
    pub(super) scope: Arc<Scope>,
    pub(super) supervisor: Mailbox,
    pub(super) aggregator: Mailbox,
    pub(super) inbox: Mutex<Inbox<C>>,
    handle: Handle,
}

impl<C: Controller> Shared<C> {
    pub(super) fn new(controller: Arc<C>, scope: Scope, handle: Handle) -> Arc<Self> {
        let (supervisor, aggregator, inbox) = Default::default();
        Arc::new(Self { controller, scope: Arc::new(scope), supervisor, aggregator, inbox, handle })
    }

    pub(super) fn backoff(&self) -> Backoff {
        Backoff::up_to(self.scope.services.config.max_backoff)
    }
}

/// The aggregator's news. It holds one outline and one report per unit at most, however slow the aggregator is.
pub(super) struct Inbox<C: Controller> {
    pub(super) outline: Option<Outline<C>>,
    pub(super) reports: HashMap<Unit, Report<C::State>>,
}

impl<C: Controller> Default for Inbox<C> {
    fn default() -> Self {
        Self { outline: None, reports: HashMap::new() }
    }
}

/// The supervisor's account of the root: whose reports to expect, and at which revisions.
pub(super) struct Outline<C: Controller> {
    /// `None` when no status may be written: the root is paused, undecodable or going.
    pub(super) planned: Option<Planned<C>>,
    pub(super) lines: Vec<Line<C>>,
    /// Removed trees are still finishing, so their objects have not been pruned.
    pub(super) retiring: bool,
}

/// A state of the root, and how planning it ended.
pub(super) struct Planned<C: Controller> {
    pub(super) record: Arc<Record>,
    pub(super) root: Arc<C::Root>,
    pub(super) step: Step,
}

impl<C: Controller> Clone for Planned<C> {
    fn clone(&self) -> Self {
        Self { record: self.record.clone(), root: self.root.clone(), step: self.step.clone() }
    }
}

pub(super) struct Line<C: Controller> {
    pub(super) unit: Unit,
    pub(super) revision: Revision,
    pub(super) tree: Option<Arc<C::Tree>>,
}

/// What a worker's passes do.
pub(super) enum Job<T> {
    Reconcile(Arc<T>),
    Prune(Arc<[Arc<T>]>),
    /// Put the finalizer on the root.
    Hold,
    /// Clean up if need be, and take the finalizer off.
    Release,
}

impl<T> Job<T> {
    pub(super) fn tree(&self) -> Option<&Arc<T>> {
        match self {
            Self::Reconcile(tree) => Some(tree),
            _ => None,
        }
    }

    /// The phase that its passes start in.
    pub(super) fn phase(&self) -> &'static str {
        match self {
            Self::Reconcile(_) => "Reconcile",
            Self::Prune(_) => "Prune",
            Self::Hold | Self::Release => "Finalizer",
        }
    }
}

impl<T> Clone for Job<T> {
    fn clone(&self) -> Self {
        match self {
            Self::Reconcile(tree) => Self::Reconcile(tree.clone()),
            Self::Prune(trees) => Self::Prune(trees.clone()),
            Self::Hold => Self::Hold,
            Self::Release => Self::Release,
        }
    }
}

impl<T: PartialEq> PartialEq for Job<T> {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Reconcile(a), Self::Reconcile(b)) => a == b,
            // An unchanged tree keeps its allocation, so the addresses tell.
            (Self::Prune(a), Self::Prune(b)) => a.iter().map(Arc::as_ptr).eq(b.iter().map(Arc::as_ptr)),
            (Self::Hold, Self::Hold) | (Self::Release, Self::Release) => true,
            _ => false,
        }
    }
}

/// One worker's place. It outlasts a crash of the actor in it.
pub(super) struct Post<C: Controller> {
    pub(super) shared: Arc<Shared<C>>,
    pub(super) unit: Unit,
    pub(super) mailbox: Mailbox,
    pub(super) licence: Arc<Licence>,
    order: Mutex<Option<(Revision, Job<C::Tree>)>>,
    /// The revision of the latest pass to start, which is the one to blame for a crash.
    pub(super) started: AtomicU64,
    /// The latest revision for which a pass was done.
    done: AtomicU64,
    pub(super) crashes: Mutex<Backoff>,
    seat: Option<Seat>,
}

impl<C: Controller> Post<C> {
    pub(super) fn new(shared: &Arc<Shared<C>>, unit: Unit) -> Arc<Self> {
        let mailbox = Mailbox::default();
        let seat = match &unit {
            Unit::Tree(name) => Some(shared.handle.seat(&shared.scope, name, mailbox.clone())),
            _ => None,
        };
        let (licence, order, started, done) = Default::default();
        let crashes = Mutex::new(shared.backoff());
        Arc::new(Self { shared: shared.clone(), unit, mailbox, licence, order, started, done, crashes, seat })
    }

    pub(super) fn order(&self) -> Option<(Revision, Job<C::Tree>)> {
        self.order.lock().clone()
    }

    pub(super) fn give(&self, revision: Revision, job: Job<C::Tree>) {
        self.licence.revision.store(revision, Ordering::SeqCst);
        *self.order.lock() = Some((revision, job));
        self.mailbox.wake();
    }

    /// Takes the order back. A pass that is running can finish the request that it has sent, and send no other.
    pub(super) fn withdraw(&self) {
        self.licence.revision.store(0, Ordering::SeqCst);
        *self.order.lock() = None;
    }

    pub(super) fn has_done(&self, revision: Revision) -> bool {
        self.done.load(Ordering::SeqCst) == revision
    }

    pub(super) fn report(&self, report: Report<C::State>) {
        if let Some(seat) = &self.seat {
            seat.show(&report.step);
        }
        let first_done = report.step.is_done() && self.done.swap(report.revision, Ordering::SeqCst) != report.revision;
        if first_done && matches!(self.unit, Unit::Finalizer | Unit::Shared) {
            self.shared.supervisor.wake();
        }
        self.shared.inbox.lock().reports.insert(self.unit.clone(), report);
        self.shared.aggregator.wake();
    }
}
