//! Tells an admin who has removed `spec.rollout` from a CRD that has dropped it.
//!
//! An older CRD prunes the field, and the next write of the resource makes that last. Either looks like "no limit". The
//! runtime's rollout record shows that there was one, so reboots are held for as long as the record outlives the field.

use coppice_actors::{Budget, Context, Error, Key, Reader, Stop};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, core::Expression};

use super::{
    PRUNED, RESTARTS,
    rules::{Gate, Rules},
};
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

/// Closes the gates of `rules` that the record shows to have been in use. `has_budget` is `None` without `spec.rollout`.
pub(crate) async fn check(
    namespace: &str,
    crd: Option<&CustomResourceDefinition>,
    has_budget: Option<bool>,
    rules: &mut Rules,
    cx: &Reader,
) -> Result<Upkeep, Error> {
    let labelled = async |label: &str| {
        cx.keys::<ConfigMap>(Some(namespace), &Expression::Equal(label.into(), String::new()).into()).await
    };
    let is_own = |key: &Key| key.name().starts_with(&format!("rollout-{}-", cx.root().name()));
    let Some(record) = labelled(Budget::RECORD_LABEL).await?.into_iter().find(is_own) else {
        return Ok(Upkeep::Nothing);
    };
    let is_marked = labelled(PRUNED_LABEL).await?.contains(&record);
    let held = |problem: String| {
        let way_out = format!("To let them go without it, delete ConfigMap {record}");
        Some(
            Stop::fail(format!("rollouts are held, since spec.rollout was in use and {problem}. {way_out}"))
                .reason(PRUNED),
        )
    };
    let name = crd::name::<NUMAResourcesOperator>();
    let (upkeep, hold) = match has_budget {
        Some(true) => (if is_marked { Upkeep::Mark(record.clone(), false) } else { Upkeep::Nothing }, None),
        Some(false) => (Upkeep::Delete(record.clone()), None),
        None if crd.is_some_and(prunes_rollout) => {
            let problem = format!(
                "the CRD {name} is an older one, which drops it; install Coppice's, and apply the resource again"
            );
            (Upkeep::Mark(record.clone(), true), held(problem))
        }
        None if is_marked => {
            (Upkeep::Nothing, held(format!("an older CRD {name} has dropped it; apply the resource again")))
        }
        None => {
            (Upkeep::Delete(record.clone()), Some(Stop::wait("making sure that spec.rollout was removed on purpose")))
        }
    };
    if let Some(hold) = hold {
        let data = cx.get::<ConfigMap>(&record).await?.and_then(|record| record.data).unwrap_or_default();
        if data.values().any(|budgets| budgets.contains(&format!("\"{RESTARTS}\":"))) {
            rules.restarts = Gate::Closed(hold.clone());
        }
        rules.reboots = Gate::Closed(hold);
    }
    Ok(upkeep)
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
