//! Runs the operator's controllers with their writes held back.

use std::{collections::BTreeSet, sync::Arc};

use coppice_actors::{Previewable, Retry, Runtime, Step};
use kube::{Client, Resource};
use serde::Serialize;

use super::{change::Change, error::PlanError};
use crate::{
    api::{PAUSE, is_paused, operator::NUMAResourcesOperator, rollout::Unchecked, scheduler::NUMAResourcesScheduler},
    controllers::{
        node_groups::{preview::Previewed, rollout},
        scheduler,
    },
    platform::cluster::Cluster,
};

/// The resources, as they are once the input is applied.
#[derive(Clone)]
pub(super) struct Roots {
    pub(super) operator: Option<NUMAResourcesOperator>,
    pub(super) scheduler: Option<NUMAResourcesScheduler>,
}

impl Roots {
    pub(super) fn any_paused(&self) -> bool {
        let mut groups = self.operator.iter().flat_map(|operator| &operator.spec.node_groups);
        groups.any(|group| group.suspend == Some(Unchecked::Valid(true)))
            || self.operator.as_ref().is_some_and(is_paused)
            || self.scheduler.as_ref().is_some_and(is_paused)
    }

    pub(super) fn resumed(mut self) -> Self {
        let metadata =
            self.operator.iter_mut().map(Resource::meta_mut).chain(self.scheduler.iter_mut().map(Resource::meta_mut));
        for annotations in metadata.flat_map(|metadata| &mut metadata.annotations) {
            annotations.remove(PAUSE);
        }
        for group in self.operator.iter_mut().flat_map(|operator| &mut operator.spec.node_groups) {
            group.suspend.take_if(|suspend| *suspend == Unchecked::Valid(true));
        }
        self
    }
}

/// A part of a resource for which the operator would stop short.
#[derive(Debug, Serialize)]
pub(super) struct Held {
    pub(super) kind: String,
    /// `None` for the whole resource.
    pub(super) tree: Option<String>,
    /// Whether it makes the resource Degraded.
    pub(super) failed: bool,
    pub(super) reason: String,
    pub(super) message: String,
}

#[derive(Default)]
pub(super) struct Preview {
    pub(super) writes: Vec<Change>,
    pub(super) held: Vec<Held>,
}

impl Preview {
    pub(super) async fn of(client: &Client, cluster: &Arc<Cluster>, roots: &Roots) -> Result<Self, PlanError> {
        let mut preview = Self::default();
        if let Some(root) = &roots.operator {
            preview.add(client, &Previewed::new(cluster.clone()), root).await?;
        }
        if let Some(root) = &roots.scheduler {
            preview.add(client, &scheduler::controller(cluster), root).await?;
        }
        Ok(preview)
    }

    async fn add<C: Previewable>(&mut self, client: &Client, controller: &C, root: &C::Root) -> Result<(), PlanError> {
        let kind = C::Root::kind(&());
        let preview = Runtime::new(client.clone()).preview(controller, root).await?;
        if preview.paused {
            let (reason, message) =
                ("ReconciliationPaused".into(), "its pause-reconciliation annotation stops all writes".into());
            self.held.push(Held { kind: kind.to_string(), tree: None, failed: false, reason, message });
        }
        for (tree, step) in
            preview.stops.into_iter().filter(|(_, step)| !step.reason().starts_with(scheduler::READINESS))
        {
            let (reason, message) = (step.reason().into(), step.message().into());
            // What the operator would try again is a failure to look, and no answer.
            if let Step::Failed { retry: Retry::WithBackoff, .. } = step {
                return Err(PlanError::Incomplete { tree: format!("{kind} {tree}"), problem: message });
            }
            let is_whole = tree == "(plan)" || [rollout::INVALID, rollout::PRUNED].contains(&step.reason());
            let tree = (!is_whole).then_some(tree);
            self.held.push(Held { kind: kind.to_string(), tree, failed: step.is_failed(), reason, message });
        }
        // A preview does not see its own writes, so a MachineConfig's new owner is also in its group's later write.
        let mut written = BTreeSet::new();
        let mut writes = preview.writes;
        writes.reverse();
        writes.retain(|write| write.object.kind != "MachineConfig" || written.insert(write.object.key.clone()));
        self.writes.extend(writes.into_iter().rev().map(Change::of_write));
        Ok(())
    }
}
