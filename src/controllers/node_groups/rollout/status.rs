//! `status.turns`.

use coppice_actors::{TurnState, TurnSummary};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{REBOOTS, rules::Rules};
use crate::api::rollout::{PendingApproval, TurnPhase, TurnStatus, TurnType};

/// How many are listed in a status that is too large for its other lists. No approval is possible without its token.
const LISTED_WHEN_BRIEF: usize = 100;

pub(crate) fn turns(turns: &[&TurnSummary], rules: &Rules, brief: bool) -> Vec<TurnStatus> {
    let mut all: Vec<_> = turns.iter().filter_map(|turn| turn_status(turn, rules)).collect();
    // An admin approves from the top, so those that wait for that are in the rollout's order.
    let mut unapproved: Vec<_> = all.iter().filter(|turn| turn.approval.is_some()).cloned().collect();
    unapproved.sort_by_cached_key(|turn| (rules.position(&turn.name), turn.name.clone()));
    all.iter_mut().filter(|turn| turn.approval.is_some()).zip(unapproved).for_each(|(place, turn)| *place = turn);
    if brief {
        all.sort_by_key(|turn| (turn.state != TurnPhase::Held, turn.approval.is_none()));
        all.truncate(LISTED_WHEN_BRIEF);
    }
    all
}

fn turn_status(turn: &TurnSummary, rules: &Rules) -> Option<TurnStatus> {
    let (state, approval, opens_at) = match &turn.state {
        TurnState::Held => (TurnPhase::Held, None, None),
        TurnState::Queued => (TurnPhase::WaitingForTurn, None, None),
        TurnState::Unapproved { annotation, token, .. } => {
            let approval = PendingApproval { annotation: annotation.clone(), token: token.clone() };
            (TurnPhase::WaitingForApproval, Some(approval), None)
        }
        TurnState::NotBefore(time) => (TurnPhase::WaitingForWindow, None, Some(Time(*time))),
        _ => return None,
    };
    let is_reboot = turn.budget == REBOOTS;
    Some(TurnStatus {
        name: turn.name.clone(),
        type_: if is_reboot { TurnType::Reboot } else { TurnType::Restart },
        state,
        // A restart forgets that of a held turn, and must not change the status.
        action: turn.note.clone().filter(|_| state != TurnPhase::Held),
        pools: if is_reboot { turn.covers.clone() } else { Vec::new() },
        alone: is_reboot && rules.goes_alone(turn.covers.len()),
        approval,
        opens_at,
    })
}
