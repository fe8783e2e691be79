//! The conditions that both of the operator's resources have.

use coppice_actors::{Controller, Retry, Step, Summary};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::Resource;

use super::text::excerpt;

/// The Degraded reason for any failure that has none of its own.
const INTERNAL_ERROR: &str = "InternalError";
/// The runtime's own reasons that say more than that.
const RUNTIME_REASONS: [&str; 3] = ["AlteredByAdmission", "Contested", "WatchFailing"];

/// The Degraded reason for a failure, given those that a controller keeps as they are.
pub(crate) fn degraded_reason(reason: &str, kept: &[&str]) -> String {
    if kept.contains(&reason) || RUNTIME_REASONS.contains(&reason) { reason } else { INTERNAL_ERROR }.to_owned()
}

/// Which of the conditions holds.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Verdict {
    Available { message: String },
    Progressing { reason: String, message: String },
    Degraded { reason: String, message: String },
}

/// `Available`, `Upgradeable`, `Progressing` and `Degraded`, in that order.
pub(crate) fn base<C: Controller>(summary: &Summary<'_, C>, stored: &[Condition], verdict: &Verdict) -> Vec<Condition> {
    let condition = |type_: &'static str| {
        let holding = match (type_, verdict) {
            ("Available", Verdict::Available { message }) => Some((type_, message.as_str())),
            ("Upgradeable", Verdict::Available { .. }) => Some((type_, "")),
            ("Progressing", Verdict::Progressing { reason, message })
            | ("Degraded", Verdict::Degraded { reason, message }) => Some((reason.as_str(), message.as_str())),
            _ => None,
        };
        match holding {
            Some((reason, message)) => summary.condition(stored, type_, true, reason, message),
            None => Condition { observed_generation: None, ..summary.condition(stored, type_, false, type_, "") },
        }
    };
    ["Available", "Upgradeable", "Progressing", "Degraded"].map(condition).into()
}

/// What kstatus reads, and with it Flux and others: `Ready`, and while that is false `Reconciling` or `Stalled`.
pub(crate) fn kstatus<C: Controller>(
    summary: &Summary<'_, C>,
    stored: &[Condition],
    verdict: &Verdict,
) -> Vec<Condition> {
    // Tools give up on a stalled resource, which is wrong for a failure that is being retried.
    let retrying = matches!(summary.step, Step::Failed { retry: Retry::WithBackoff, .. });
    let (why, reason, message) = match verdict {
        Verdict::Available { .. } => return vec![summary.condition(stored, "Ready", true, "Available", "")],
        Verdict::Degraded { reason, message } if !retrying => ("Stalled", reason, message),
        Verdict::Degraded { reason, message } | Verdict::Progressing { reason, message } => {
            ("Reconciling", reason, message)
        }
    };
    let condition = |(type_, holds)| summary.condition(stored, type_, holds, reason, &excerpt(message));
    [("Ready", false), (why, true)].map(condition).into()
}

/// The value of `status.observedGeneration` where it is unknown whether the CRD has that field.
///
/// An older CRD prunes it. It is never sent alone, since that would be a write at every start.
pub(crate) fn observed_generation<C: Controller>(
    summary: &Summary<'_, C>,
    stored: Option<i64>,
    conditions_change: bool,
) -> Option<i64> {
    summary.root.meta().generation.filter(|_| stored.is_some() || conditions_change)
}
