//! The protocol between the actors.
//!
//! ```text
//! caches --RootChanged--> supervisor --Assign--> tree actor --Report(Step)--> aggregator --> status
//!    |                        `--------------------Expect-------------------------^
//!    `--Wake, for those that read the changed object--> tree actor
//! ```
//!
//! Each message to the supervisor or the aggregator is about one root, and travels with that root's key and uid. A
//! message replaces a waiting one that has the same [`Message::subject`], so no mailbox grows with the event rate.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    mem::{Discriminant, discriminant},
    sync::Arc,
    time::Duration,
};

use tokio::sync::oneshot;

use super::{
    contained::Contained,
    mailbox::{Mailbox, Message},
};
use crate::{
    Budget, Controller, Step, TurnSummary,
    cache::Record,
    context::host::Unwritten,
    leadership::fence::Revision,
    rollout::{Holders, Name, PRUNER, observer::Observer, turns::Turns},
    scope::RootId,
};

/// To a controller's supervisor.
pub(super) enum SupervisorMessage<C: Controller> {
    /// From its start: the root was there already. The next few follow once all copies of this sender are dropped.
    RootListed(#[expect(dead_code, reason = "it tells by being dropped")] Arc<oneshot::Sender<Infallible>>),
    /// From the caches or a timer: the root has appeared or changed outside its status, or its plan is due again.
    RootChanged,
    /// From the caches: the root is being deleted, and what it has made is to stay.
    Orphaning,
    /// From the controller's triggers: plan the root, and give each tree a pass.
    Triggered,
    /// The root has been deleted or has left the shard, or another object has taken its name.
    RootGone,
    /// From the aggregator: the stored status may no longer decode, or may say otherwise whose the root is.
    ClaimChanged,
    /// From the task that ran the plan.
    Planned(Box<PlanOutcome<C>>),
    /// From a tree actor: its copy of a report. It lets others start, and outlasts a crash of the aggregator.
    Reported(ChildId, Arc<Report<C::State>>),
    /// From the caches: something has changed that a child read whose actor exists only while it has work.
    WakeChild(ChildId),
    /// From a pass: answer when the plan has taken in all that the caches hold now.
    Confirm(oneshot::Sender<()>),
    /// A child's actor has ended.
    Exited(ChildId, Exit),
    /// From itself, once for any number of exits and reports: start what can start now.
    Dispatch,
    /// From itself: the aggregator is new, and knows nothing.
    AggregatorRestarted,
}

/// To a tree actor. The shared objects, pruning, last passes and the finalizer get such an actor too.
pub(super) enum TreeMessage<C: Controller> {
    /// From the supervisor: do this from now on, starting after `delay`.
    Assign { revision: Revision, job: Job<C::Tree>, delay: Option<Duration>, turns: Option<Arc<Turns>> },
    /// From the caches, a trigger or the [`Handle`](crate::Handle): run another pass.
    Wake,
    /// From its timer: the same, with no debounce.
    Due,
}

/// To a controller's aggregator.
pub(super) enum AggregatorMessage<C: Controller> {
    /// From the supervisor: who is to report, and at which revisions.
    Expect(Arc<ExpectedReports<C>>),
    /// From a tree actor: how its pass ended. The supervisor sends it for one that crashed.
    Report(ChildId, Arc<Report<C::State>>),
    /// From the supervisor, after a restart of the aggregator: the reports that it had.
    Recover(Vec<(ChildId, Arc<Report<C::State>>)>),
    /// From the supervisor: who holds the root's turns, if its plan has a budget.
    Holders(Option<Arc<Holders>>),
    /// From the caches: the stored status has changed, and the root has this resource version.
    StatusChanged(u64),
    /// From a pass, a clean-up or a shutdown: store the states that have been reported, and answer then.
    Store(Extent, oneshot::Sender<Result<(), Unwritten>>),
    /// From its timer.
    Due,
    /// From the task that wrote the status.
    Written(Written),
    /// From the supervisor: the root is gone, and so are its actors. This was its last revision.
    Forget(Revision),
}

/// Which changes to the trees' states are worth a write of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Extent {
    /// Those that a restart would read back.
    ReadBack,
    All,
}

/// A child's number within its root. It is given to another once the child is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct ChildId(pub(super) usize);

/// What a child is for. It keeps its actor from plan to plan while this stays the same.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Role {
    Finalizer,
    Shared,
    Tree(Arc<str>),
    /// The last pass of the tree, or the shared tree, that had this name.
    Removed(Arc<str>),
    Prune,
}

/// What a child's passes do.
#[derive(Debug)]
pub(super) enum Job<T> {
    Reconcile(Contained<T>),
    /// Delete what none of these trees produces.
    Prune(Arc<[Contained<T>]>),
    /// Clean up after a tree unless the root says to abandon it, and then forget it.
    LastPass {
        tree: Arc<str>,
        is_abandoned: bool,
    },
    AddFinalizer,
    /// Clean up if need be, and take the finalizer off.
    CleanUp,
}

/// How a child's last pass ended, and its state.
#[derive(Debug, PartialEq)]
pub(super) struct Report<S> {
    pub(super) revision: Revision,
    /// `None` if no pass has ended at this revision.
    pub(super) step: Option<Step>,
    /// `None` if every pass so far has panicked.
    pub(super) state: Option<Contained<S>>,
    /// The state is that of a pass that has not come to its end.
    pub(super) is_interim: bool,
    /// This or an earlier pass at this revision was done.
    pub(super) was_done: bool,
    /// The turns that it waits for.
    pub(super) waits: Box<[TurnSummary]>,
}

/// How a child's actor ended.
#[derive(Debug)]
pub(super) enum Exit {
    /// It was told to stop, or had no more work.
    Idle,
    /// It had yet to read a message, so it cannot be blamed for the present revision.
    Interrupted,
    /// Its pass panicked or overran, which this step says.
    Crashed(Step),
}

pub(super) struct PlanOutcome<C: Controller> {
    /// `None` if nothing may be written: the root is paused, undecodable, going, or another installation's.
    pub(super) root: Option<PlannedRoot<C>>,
    pub(super) jobs: Vec<(Role, Job<C::Tree>)>,
    pub(super) prunes: bool,
    /// No other installation or shard can have worked on the root, so the trees' states hold even if they must stop.
    pub(super) is_ours: bool,
    /// Set, to the tokens in the root's annotations, if the plan stopped and its last trees are to go on.
    pub(super) kept: Option<BTreeSet<String>>,
    /// `None` if there was no plan, so that the turns stay as they are.
    pub(super) rollout: Option<PlannedRollout>,
    /// Why the root is another installation's.
    pub(super) elsewhere: Option<String>,
    /// The root is as its last leader left it or newer, and in a shard has this shard's claim.
    pub(super) claimed: bool,
    /// When to look again, if another shard has yet to release it.
    pub(super) awaited: Option<Duration>,
    /// Planning could not be finished, as when the claim could not be stored.
    pub(super) retry: bool,
    /// What to report in place of a first `Done`, because the plan read from a failing watch.
    pub(super) unconfirmed: Option<Step>,
    /// Some watch is failing, so what the trees last reported may no longer hold.
    pub(super) watch_failing: bool,
}

pub(super) struct PlannedRollout {
    pub(super) budgets: Vec<Budget>,
    pub(super) observers: Vec<Observer>,
    /// The tokens in the root's annotations.
    pub(super) approved: BTreeSet<String>,
}

/// A state of the root, and how planning it ended.
pub(super) struct PlannedRoot<C: Controller> {
    /// Without its status.
    pub(super) record: Arc<Record>,
    /// Kept only for a large root. Thousands of small ones are cheaper to decode again.
    pub(super) decoded: Option<Contained<C::Root>>,
    pub(super) step: Step,
    pub(super) stored: StoredStatus,
}

/// What the root's status said when it was first planned.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum StoredStatus {
    Absent,
    /// It is about an earlier generation.
    Outdated,
    Current,
}

pub(super) struct ExpectedReports<C: Controller> {
    pub(super) root: Option<Arc<PlannedRoot<C>>>,
    /// In the order of the plan.
    pub(super) children: Vec<ExpectedChild<C>>,
    /// The latest revision that has been given out.
    pub(super) revision: Revision,
    /// Removed trees are still finishing, so their objects have not been pruned.
    pub(super) retiring: bool,
    pub(super) elsewhere: bool,
    /// While there is no plan, as for a root that is being deleted: the last one, whose trees' states are still to store.
    pub(super) suspended: Option<Arc<Self>>,
}

pub(super) struct ExpectedChild<C: Controller> {
    pub(super) id: ChildId,
    pub(super) role: Role,
    pub(super) tree: Option<Contained<C::Tree>>,
    pub(super) revision: Revision,
    /// Its first revision. An earlier report is from another child with its number.
    pub(super) since: Revision,
}

/// How a status write ended.
#[derive(Debug)]
pub(super) enum Written {
    /// The status is right, and took these bytes and this resource version if it had to be written.
    Done {
        sent: Option<(usize, u64)>,
        /// It is brief, and so may lack the trees' states.
        brief: bool,
        /// When to try the full one again.
        recheck: Option<Duration>,
    },
    /// The root or the leadership is gone, or the root is about to be planned again.
    Skipped,
    /// The root had moved on, or the status was too large. Another try may well succeed.
    Outdated,
    /// The stored status says that the root is another installation's, or does not decode.
    Blocked,
    /// The server took the write and dropped a part of the trees' states, as this says.
    Incomplete(String),
    Failed(Unwritten),
}

pub(super) type SupervisorMailbox<C> = Mailbox<(RootId, SupervisorMessage<C>)>;
pub(super) type AggregatorMailbox<C> = Mailbox<(RootId, AggregatorMessage<C>)>;

impl<C: Controller> Message for (RootId, SupervisorMessage<C>) {
    type Subject = (RootId, Discriminant<SupervisorMessage<C>>, Option<ChildId>);

    fn subject(&self) -> Option<Self::Subject> {
        let child = match &self.1 {
            // It must stay behind every report that was sent before it.
            SupervisorMessage::AggregatorRestarted => return None,
            // Each of these has a sender that waits, or has ended.
            SupervisorMessage::RootListed(_) | SupervisorMessage::Confirm(_) => {
                return None;
            }
            SupervisorMessage::Exited(..) | SupervisorMessage::Planned(_) => {
                return None;
            }
            SupervisorMessage::Reported(child, _) | SupervisorMessage::WakeChild(child) => Some(*child),
            _ => None,
        };
        Some((self.0.clone(), discriminant(&self.1), child))
    }
}

impl<C: Controller> Message for TreeMessage<C> {
    type Subject = Discriminant<Self>;

    fn subject(&self) -> Option<Self::Subject> {
        Some(discriminant(self))
    }
}

impl<C: Controller> Message for (RootId, AggregatorMessage<C>) {
    type Subject = (RootId, Discriminant<AggregatorMessage<C>>, Option<ChildId>);

    fn subject(&self) -> Option<Self::Subject> {
        let child = match &self.1 {
            AggregatorMessage::Store(..) | AggregatorMessage::Written(_) | AggregatorMessage::Forget(_) => return None,
            AggregatorMessage::Report(child, _) => Some(*child),
            _ => None,
        };
        Some((self.0.clone(), discriminant(&self.1), child))
    }
}

impl<C: Controller> PlanOutcome<C> {
    pub(super) fn nothing() -> Self {
        let (jobs, prunes, is_ours, retry, watch_failing) = Default::default();
        Self {
            root: None,
            jobs,
            prunes,
            is_ours,
            kept: None,
            rollout: None,
            elsewhere: None,
            claimed: false,
            awaited: None,
            retry,
            unconfirmed: None,
            watch_failing,
        }
    }
}

impl<C: Controller> ExpectedReports<C> {
    pub(super) fn has_trees(&self) -> bool {
        self.children.iter().any(|child| child.role.is_long_lived())
    }
}

impl<S> Report<S> {
    /// A report of `state` alone, which repeats the step of the `last` one if that is about this revision.
    pub(super) fn interim(revision: Revision, last: Option<&Self>, state: Option<Contained<S>>) -> Self {
        let last = last.filter(|last| last.revision == revision);
        Self {
            revision,
            step: last.and_then(|last| last.step.clone()),
            state,
            is_interim: true,
            was_done: last.is_some_and(|last| last.was_done),
            waits: last.map(|last| last.waits.clone()).unwrap_or_default(),
        }
    }

    pub(super) fn step_at(&self, revision: Revision) -> Option<&Step> {
        self.step.as_ref().filter(|_| self.revision == revision)
    }
}

impl Role {
    pub(super) fn name(&self) -> &str {
        match self {
            Self::Finalizer => "(finalizer)",
            Self::Shared => "(shared)",
            Self::Tree(name) | Self::Removed(name) => name,
            Self::Prune => PRUNER,
        }
    }

    /// Its name in a rollout. A tree's is quoted if it would otherwise be taken for another role's.
    pub(super) fn turn_name(&self) -> Name {
        match self {
            Self::Tree(name) if ["", Self::Finalizer.name(), Self::Shared.name(), PRUNER].contains(&&**name) => {
                format!("{name:?}").into()
            }
            Self::Tree(name) => name.clone(),
            _ => self.name().into(),
        }
    }

    pub(super) fn tree_name(&self) -> Option<&str> {
        (!matches!(self, Self::Finalizer | Self::Prune)).then(|| self.name())
    }

    pub(super) fn takes_turns(&self) -> bool {
        !matches!(self, Self::Removed(_))
    }

    /// Whether its actor stays when it has nothing to do.
    pub(super) fn is_long_lived(&self) -> bool {
        matches!(self, Self::Shared | Self::Tree(_))
    }
}

impl<T> Job<T> {
    pub(super) fn tree(&self) -> Option<&Contained<T>> {
        match self {
            Self::Reconcile(tree) => Some(tree),
            _ => None,
        }
    }
}

impl<T> Clone for Job<T> {
    fn clone(&self) -> Self {
        match self {
            Self::Reconcile(tree) => Self::Reconcile(tree.clone()),
            Self::Prune(trees) => Self::Prune(trees.clone()),
            Self::LastPass { tree, is_abandoned } => Self::LastPass { tree: tree.clone(), is_abandoned: *is_abandoned },
            Self::AddFinalizer => Self::AddFinalizer,
            Self::CleanUp => Self::CleanUp,
        }
    }
}

impl<T: PartialEq> PartialEq for Job<T> {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Reconcile(a), Self::Reconcile(b)) => a == b,
            // An unchanged tree keeps its allocation, so the addresses tell.
            (Self::Prune(a), Self::Prune(b)) => {
                let address = |tree: &Contained<T>| Arc::as_ptr(tree.shared());
                a.iter().map(address).eq(b.iter().map(address))
            }
            (Self::LastPass { is_abandoned: a, .. }, Self::LastPass { is_abandoned: b, .. }) => a == b,
            _ => discriminant(self) == discriminant(other),
        }
    }
}

impl Written {
    pub(super) const NOTHING: Self = Self::Done { sent: None, brief: false, recheck: None };
}
