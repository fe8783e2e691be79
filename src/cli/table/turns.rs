//! Turns, for people.

use crate::api::{
    rollout::{TurnPhase, TurnStatus, TurnType},
    text::some,
};

/// A line for each. Those that hold a turn come first, and then those that an admin can act on.
pub(super) fn lines<'a>(turns: impl IntoIterator<Item = &'a TurnStatus>) -> Vec<String> {
    let mut turns = Vec::from_iter(turns);
    turns.sort_by_key(|turn| {
        (!matches!(turn.state, TurnPhase::Held | TurnPhase::Soaking), turn.state == TurnPhase::WaitingForTurn)
    });
    turns.into_iter().map(line).collect()
}

pub(crate) fn line(turn: &TurnStatus) -> String {
    let (name, alone) = (&turn.name, if turn.alone { ", alone since that exceeds the budget" } else { "" });
    let what = match turn.type_ {
        TurnType::Restart => "restart its exporters".into(),
        TurnType::Reboot if turn.pools.is_empty() => "write its MachineConfig, which reboots no pool now".into(),
        TurnType::Reboot if turn.pools == [name.as_str()] => "reboot".into(),
        TurnType::Reboot => format!("reboot {}{alone}", some(&turn.pools, ", ")),
    };
    let what = what + &turn.change.as_ref().map(|change| format!(" ({change})")).unwrap_or_default();
    match (turn.state, turn.opens_at.as_ref().or(turn.soaks_until.as_ref())) {
        (TurnPhase::Soaking, Some(time)) => format!("{name} is done, and soaks until {:.0}", time.0),
        (TurnPhase::Soaking, None) => format!("{name} is done, and soaks"),
        (TurnPhase::Held, _) => format!("{name} has its turn to {what}"),
        (TurnPhase::WaitingForTurn, _) => format!("{name} waits for its turn to {what}"),
        (TurnPhase::WaitingForApproval, _) => format!("{name} waits for `coppice approve {name}` to {what}"),
        (TurnPhase::WaitingForWindow, Some(time)) => format!("{name} waits for the window at {:.0} to {what}", time.0),
        (TurnPhase::WaitingForWindow, None) => format!("{name} waits for a window to {what}"),
    }
}
