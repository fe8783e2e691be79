//! `status.turns`.

use coppice_actors::{TurnState, TurnSummary};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{REBOOTS, RESUME, rules::Rules};
use crate::api::rollout::{PendingApproval, TurnPhase, TurnStatus, TurnType};

/// How many are listed in a status that is too large for its other lists. No approval is possible without its token.
const LISTED_WHEN_BRIEF: usize = 100;

pub(crate) fn turns(turns: &[&TurnSummary], rules: &Rules, brief: bool) -> Vec<TurnStatus> {
    let mut all: Vec<_> = turns.iter().filter_map(|turn| turn_status(turn, rules)).collect();
    // An admin approves from the top, so those that wait for that are in the rollout's order.
    let unapproved = unapproved(turns, rules).into_iter().filter_map(|turn| turn_status(turn, rules));
    all.iter_mut().filter(|turn| turn.approval.is_some()).zip(unapproved).for_each(|(place, turn)| *place = turn);
    if brief {
        all.sort_by_key(|turn| (turn.state != TurnPhase::Held, turn.approval.is_none()));
        all.truncate(LISTED_WHEN_BRIEF);
    }
    all
}

/// The turns that wait for an approval, in the order in which they would go.
pub(crate) fn unapproved<'a>(turns: &[&'a TurnSummary], rules: &Rules) -> Vec<&'a TurnSummary> {
    let mut turns = turns.to_vec();
    turns.retain(|turn| matches!(turn.state, TurnState::Unapproved { .. }));
    turns.sort_by_key(|turn| (turn.behind.is_some(), rules.position(&turn.name), &turn.name));
    turns
}

fn turn_status(turn: &TurnSummary, rules: &Rules) -> Option<TurnStatus> {
    let (state, approval, opens_at) = match &turn.state {
        TurnState::Held if turn.soaks_until.is_some() => (TurnPhase::Soaking, None, None),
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
    // A restart forgets the note of a held turn, and must not change the status.
    let note = turn.note.as_deref().filter(|_| turn.state != TurnState::Held).map(action_and_change);
    Some(TurnStatus {
        name: turn.name.clone(),
        type_: if is_reboot { TurnType::Reboot } else { TurnType::Restart },
        state,
        action: note.map(|(action, _)| action.into()),
        change: note.and_then(|(_, change)| change).map(Into::into),
        pools: if is_reboot { turn.covers.clone() } else { Vec::new() },
        alone: is_reboot && rules.goes_alone(turn.covers.len()),
        approval,
        emergency: turn.hurry.clone().map(|(annotation, token)| PendingApproval { annotation, token }),
        soaks_until: turn.soaks_until.map(Time),
        opens_at,
    })
}

/// The parts of a turn's note.
pub(crate) fn action_and_change(note: &str) -> (&str, Option<&str>) {
    note.split_once(": ").map_or((note, None), |(_, change)| (RESUME, Some(change)))
}
