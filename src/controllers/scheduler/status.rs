//! The NUMAResourcesScheduler's status, as a pure function of its tree's report.

use coppice_actors::{Step, Summary};

use super::{
    NAME, Scheduler,
    plan::{INVALID_IMAGE, WRONG_NAME},
};
use crate::{
    api::{
        conditions::{self, Verdict},
        scheduler::{Informer, SchedulerStatus},
        status::{NamespacedName, RelatedObject},
    },
    platform::cluster::UNSUPPORTED,
};

const DEDICATED: &str = "DedicatedInformerActive";

pub(super) fn status(namespace: &str, summary: &Summary<'_, Scheduler>) -> SchedulerStatus {
    let stored = summary.stored.cloned().unwrap_or_default();
    let verdict = verdict(summary.step);
    // While a changed tree's pass runs, its state is about the value before.
    let applied = summary.trees.first().filter(|report| report.state.applied && report.step.reason() != "Pending");
    let profile = applied.map(|report| &report.tree.profile);
    let mut conditions = conditions::base(summary, &stored.conditions, &verdict);
    conditions.push(match profile.map(|profile| profile.informer == Informer::Dedicated) {
        Some(dedicated) => summary.condition(&stored.conditions, DEDICATED, dedicated, DEDICATED, ""),
        None => summary.unjudged_condition(&stored.conditions, DEDICATED),
    });
    conditions.extend(conditions::kstatus(summary, &stored.conditions, &verdict));
    let observed_generation =
        conditions::observed_generation(summary, stored.observed_generation, conditions != stored.conditions);
    // The namespace tells which installation the resource belongs to, so it is there whatever else is.
    let own_namespace = RelatedObject::new("", "namespaces", None, namespace);
    let Some(profile) = profile else {
        let related_objects =
            if stored.related_objects.is_empty() { vec![own_namespace] } else { stored.related_objects };
        return SchedulerStatus { observed_generation, conditions, related_objects, ..stored };
    };
    SchedulerStatus {
        observed_generation,
        conditions,
        deployment: Some(NamespacedName { namespace: namespace.into(), name: NAME.into() }),
        scheduler_name: Some(profile.name.clone()),
        cache_resync_period: Some(profile.period.to_string()),
        related_objects: vec![own_namespace, RelatedObject::new("apps", "deployments", Some(namespace), NAME)],
    }
}

fn verdict(step: &Step) -> Verdict {
    let message = step.message().to_owned();
    match step {
        Step::Done => Verdict::Available { message },
        Step::Ongoing { .. } => Verdict::Progressing { reason: "Progressing".into(), message },
        Step::Failed { reason, .. } => Verdict::Degraded {
            reason: conditions::degraded_reason(reason, &[WRONG_NAME, INVALID_IMAGE, UNSUPPORTED, "StatusUndecodable"]),
            message,
        },
    }
}
