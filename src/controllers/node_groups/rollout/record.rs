//! Tells an admin who has removed `spec.rollout` from a CRD that has dropped it.
//!
//! An older CRD prunes the field, and the next write of the resource makes that last. Either looks like "no limit". The
//! runtime's rollout record shows that there was one, so reboots are held for as long as the record outlives the field.

use coppice_actors::{Budget, Context, Error, Key, Reader, Stop};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, core::Expression};

use super::{
    PRUNED, RESTARTS,
    recent::Recent,
    rules::{Gate, Rules},
};
use crate::{
    Settings,
    api::{
        crd::{self, installed::CustomResourceDefinition},
        operator::{NAME, NUMAResourcesOperator},
    },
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

/// Closes the gates of `rules` that the record shows to have been in use. Also tells whether the plan needs its budgets.
pub(crate) async fn check(
    root: &NUMAResourcesOperator,
    settings: &Settings,
    crd: Option<&CustomResourceDefinition>,
    rules: &mut Rules,
    recent: &Recent,
    cx: &Reader,
) -> Result<(Upkeep, bool), Error> {
    let labelled = async |label: &str| {
        cx.keys::<ConfigMap>(Some(&settings.namespace), &Expression::Equal(label.into(), String::new()).into()).await
    };
    let record = labelled(Budget::RECORD_LABEL).await?.into_iter().find(|key| is_record(key.name()));
    let is_marked = labelled(PRUNED_LABEL).await?.iter().any(|key| Some(key) == record.as_ref());
    let (uid, is_pruned) = (root.uid().unwrap_or_default(), crd.is_some_and(prunes_rollout));
    let has_budget = !rules.budgets(&[], settings).is_empty();
    let had_restarts = {
        let mut governed = recent.governed();
        match has_budget {
            true => *governed = Some((uid, !rules.restarts.is_open())),
            // From the mark on, the record tells.
            false => drop(governed.take_if(|(was, _)| *was != uid || rules.exist || !is_pruned || is_marked)),
        }
        governed.as_ref().map(|(_, had_restarts)| *had_restarts)
    };
    let name = crd::name::<NUMAResourcesOperator>();
    let older =
        format!("the CRD {name} is an older one, which drops it; install Coppice's, and apply the resource again");
    let held = |problem: &str| {
        let way_out = record.as_ref().map(|it| format!(". To let them go without it, delete ConfigMap {it}"));
        let way_out = way_out.unwrap_or_default();
        Stop::fail(format!("rollouts are held, since spec.rollout was in use and {problem}{way_out}")).reason(PRUNED)
    };
    let (upkeep, hold) = match record.clone() {
        Some(record) if has_budget && is_marked => return Ok((Upkeep::Mark(record, false), true)),
        _ if has_budget => return Ok((Upkeep::Nothing, true)),
        Some(record) if rules.exist => return Ok((Upkeep::Delete(record), false)),
        Some(record) if is_pruned => (Upkeep::Mark(record, true), held(&older)),
        Some(_) if is_marked => {
            (Upkeep::Nothing, held(&format!("an older CRD {name} has dropped it; apply the resource again")))
        }
        Some(record) => (Upkeep::Delete(record), Stop::wait("making sure that spec.rollout was removed on purpose")),
        // It was deleted just as the field was dropped. With budgets in the plan, the runtime puts it back.
        None if had_restarts.is_some() => (Upkeep::Nothing, held(&older)),
        None => return Ok((Upkeep::Nothing, false)),
    };
    let stored = match &record {
        Some(record) => cx.get::<ConfigMap>(record).await?.and_then(|record| record.data).unwrap_or_default(),
        None => Default::default(),
    };
    if had_restarts == Some(true) || stored.values().any(|budgets| budgets.contains(&format!("\"{RESTARTS}\":"))) {
        rules.restarts = Gate::Closed(hold.clone());
    }
    (rules.reboots, rules.exist) = (Gate::Closed(hold), true);
    Ok((upkeep, record.is_none()))
}

/// Whether a ConfigMap with the label of a rollout record is that of the NUMAResourcesOperator.
pub(crate) fn is_record(name: &str) -> bool {
    name.starts_with(&format!("rollout-{NAME}-"))
}

fn prunes_rollout(crd: &CustomResourceDefinition) -> bool {
    crd.prunes_field("spec", "rollout")
}

impl Upkeep {
    pub(crate) async fn carry_out(&self, cx: &Context) -> Result<(), Error> {
        match self {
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
