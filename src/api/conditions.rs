//! The four conditions that both of the operator's resources start their status with.

use coppice_actors::{Controller, Summary};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

/// The Degraded reason for any failure that has none of its own.
pub(crate) const INTERNAL_ERROR: &str = "InternalError";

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
