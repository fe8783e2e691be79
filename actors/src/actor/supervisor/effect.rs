//! What the supervisor's state machine asks its actor to do.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::sync::oneshot;

use crate::{
    Controller, Step,
    actor::messages::{AggregatorMessage, ChildId, Job, PlannedRollout, Report, Role},
    leadership::fence::Revision,
};

pub(super) enum Effect<C: Controller> {
    /// Run the plan in a task, which answers with `Planned`.
    Plan {
        check_claim: bool,
    },
    PlanAfter(Duration),
    /// The root has become another installation's for this reason, or with `None` no longer is.
    Elsewhere(Option<String>),
    /// Hand out turns by these budgets from now on.
    Rollout(PlannedRollout),
    /// Keep the budgets, and go by these approvals.
    Approved(BTreeSet<String>),
    /// Make a child's mailbox and write fence, and list it if it is a tree.
    Add(ChildId, Role),
    /// Start its actor, which is told the last report.
    Spawn(ChildId, Option<Arc<Report<C::State>>>),
    /// Open its fence for the revision, and send `Assign`.
    Assign {
        child: ChildId,
        revision: Revision,
        job: Job<C::Tree>,
        delay: Option<Duration>,
    },
    Wake(ChildId),
    CloseFence(ChildId),
    Stop(ChildId),
    Remove(ChildId),
    /// Put the step in the handle, the metrics and the Events.
    Show(ChildId, Step),
    /// Say in the handle and the metrics that it has yet to report on its present job.
    ShowPending(ChildId),
    CountCrash(ChildId, Revision, Step),
    ToAggregator(AggregatorMessage<C>),
    /// Send itself `Dispatch`.
    Dispatch,
    Confirmed(oneshot::Sender<()>),
    /// Drop all that is kept for the root, whose last revision this was.
    Forget(Revision),
}
