//! Tells an admin who has removed `spec.rollout` from a CRD that has dropped it.
//!
//! An older CRD prunes the field, and the next write of the resource makes that last. Either looks like "no limit". The
//! runtime's rollout record shows that there was one, so reboots are held for as long as the record outlives the field.

use coppice_actors::{Budget, Context, Error, Key, Reader, Stop};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, core::Expression};

use super::PRUNED;
use crate::api::{
    crd::{self, installed::CustomResourceDefinition},
    operator::NUMAResourcesOperator,
};

/// Put on a record that has been seen under a CRD without the field.
const PRUNED_LABEL: &str = "coppice.dev/rollout-pruned";

/// What the shared pass has to do about the record.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Upkeep {
    Nothing,
    /// With whether it is to have [`PRUNED_LABEL`].
    Mark(Key, bool),
    Delete(Key),
}

/// `has_budget` is `None` without `spec.rollout`. Also returns what holds reboots, if anything does.
pub(crate) async fn check(
    namespace: &str,
    crd: Option<&CustomResourceDefinition>,
    has_budget: Option<bool>,
    cx: &Reader,
) -> Result<(Upkeep, Option<Stop>), Error> {
    let labelled = async |label: &str| {
        cx.keys::<ConfigMap>(Some(namespace), &Expression::Equal(label.into(), String::new()).into()).await
    };
    let is_own = |key: &Key| key.name().starts_with(&format!("rollout-{}-", cx.root().name()));
    let Some(record) = labelled(Budget::RECORD_LABEL).await?.into_iter().find(is_own) else {
        return Ok((Upkeep::Nothing, None));
    };
    let is_marked = labelled(PRUNED_LABEL).await?.contains(&record);
    let held = |problem: String| {
        let way_out = format!("To let them go without it, delete ConfigMap {record}");
        Some(
            Stop::fail(format!("reboots are held, since spec.rollout was in use and {problem}. {way_out}"))
                .reason(PRUNED),
        )
    };
    let name = crd::name::<NUMAResourcesOperator>();
    Ok(match has_budget {
        Some(true) => (if is_marked { Upkeep::Mark(record, false) } else { Upkeep::Nothing }, None),
        Some(false) => (Upkeep::Delete(record), None),
        None if crd.is_some_and(prunes_rollout) => {
            let problem = format!(
                "the CRD {name} is an older one, which drops it; install Coppice's, and apply the resource again"
            );
            (Upkeep::Mark(record.clone(), true), held(problem))
        }
        None if is_marked => {
            (Upkeep::Nothing, held(format!("an older CRD {name} has dropped it; apply the resource again")))
        }
        None => (Upkeep::Delete(record), Some(Stop::wait("making sure that spec.rollout was removed on purpose"))),
    })
}

fn prunes_rollout(crd: &CustomResourceDefinition) -> bool {
    crd.prunes_field("spec", "rollout")
}

impl Upkeep {
    pub(crate) async fn carry_out(&self, cx: &Context) -> Result<(), Error> {
        match self {
            // A preview is of a resource that may never be applied.
            _ if cx.is_preview() => {}
            Self::Nothing => {}
            Self::Mark(record, is_pruned) => {
                let mark = |record: &mut ConfigMap| match is_pruned {
                    true => drop(record.labels_mut().insert(PRUNED_LABEL.into(), String::new())),
                    false => drop(record.labels_mut().remove(PRUNED_LABEL)),
                };
                cx.update(record, mark).await?;
            }
            Self::Delete(record) => {
                // The resource's watch may be ahead of the CRD's. If so, reading the CRD replaces the plan and this pass.
                cx.get_live::<CustomResourceDefinition>(&crd::name::<NUMAResourcesOperator>()).await?;
                cx.delete::<ConfigMap>(record).await?;
            }
        }
        Ok(())
    }
}
