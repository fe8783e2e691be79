//! Chooses the nodes that may start on the target now.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use crate::{api::machine_config::PoolSpec, simulated::node_state::NodeState};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("spec.maxUnavailable: {0:?} is neither a number nor a percentage such as \"10%\"")]
pub(super) struct InvalidBudget(String);

/// How many of a pool's nodes may be out of service together. A negative setting allows none.
fn budget(max_unavailable: Option<&IntOrString>, nodes: usize) -> Result<usize, InvalidBudget> {
    let count = match max_unavailable {
        None => 1,
        Some(IntOrString::Int(count)) => i64::from(*count),
        Some(IntOrString::String(text)) => {
            let percent = text.strip_suffix('%').and_then(|digits| digits.parse::<i64>().ok());
            let percent = percent.ok_or_else(|| InvalidBudget(text.clone()))?;
            percent.saturating_mul(i64::try_from(nodes).unwrap_or(i64::MAX)).div_euclid(100)
        }
    };
    Ok(usize::try_from(count).map_or(0, |count| count.max(1)))
}

/// The places in `states` of the nodes to send to the pool's target, in order.
pub(super) fn pick(pool: &PoolSpec, states: &[NodeState]) -> Result<Vec<usize>, InvalidBudget> {
    let budget = budget(pool.max_unavailable.as_ref(), states.len())?;
    if pool.paused {
        return Ok(Vec::new());
    }
    let target = pool.configuration.name.as_str();
    let unavailable = states.iter().filter(|state| state.is_unavailable()).count();
    // These hold a slot so that a bad target does not spread. One that failed on an abandoned target holds none.
    let failing = states.iter().filter(|state| state.is_failing() && state.desired == target).count();
    let mut candidates: Vec<_> = states.iter().enumerate().filter(|(_, state)| state.is_candidate(target)).collect();
    candidates.sort_by_key(|&(_, state)| (state.zone.is_none(), &state.zone, state.created, &state.name));
    Ok(candidates.into_iter().map(|(index, _)| index).take(budget.saturating_sub(unavailable + failing)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_negative_budget_allows_nothing_and_a_malformed_one_is_named() {
        let text = |text: &str| budget(Some(&IntOrString::String(text.into())), 10);
        assert_eq!(budget(Some(&IntOrString::Int(-1)), 10), Ok(0));
        assert_eq!(text("-5%"), Ok(0));
        assert_eq!(text("250%"), Ok(25));
        assert!(text("9223372036854775807%").unwrap() > 10);
        for malformed in ["", "%", "2", "half", "1.5%"] {
            assert_eq!(text(malformed), Err(InvalidBudget(malformed.into())));
        }
    }
}
