//! The turn that a new pod template waits for.

use coppice_actors::{Context, Error, Step, Stop, Turn};

use super::{FOR_TURN, RESTARTS, rules::Gate};
use crate::{api::daemon_set::DaemonSetView, controllers::node_groups::exporters::is_ready, manifests::exporter_name};

/// Asks to restart the exporters of `pool`, and with them its group's. The inner error is what that waits for.
pub(crate) async fn ask(gate: &Gate<usize>, pool: &str, cx: &Context) -> Result<Result<(), Stop>, Stop> {
    match gate {
        _ if cx.is_preview() => return Ok(Ok(())),
        Gate::Open => return Ok(Ok(())),
        Gate::Closed(stop) => return Ok(Err(stop.clone())),
        Gate::Turn(_) => {}
    }
    let Err(stop) = cx.take_turn(&Turn::default().of(RESTARTS)).await else {
        cx.event("TurnTaken", &format!("{pool} has its turn to restart its exporters")).await;
        return Ok(Ok(()));
    };
    match stop.to_step() {
        step if step.is_failed() => Err(stop),
        step if step.reason() == FOR_TURN => {
            Ok(Err(Stop::wait(format!("{pool} waits for its turn to restart its exporters")).reason(FOR_TURN)))
        }
        _ => Ok(Err(stop)),
    }
}

/// Reports a group as disrupted while its exporters are not all ready, or while it fails after its turn.
pub(crate) async fn report(namespace: &str, pools: &[&str], step: &Step, cx: &Context) -> Result<(), Error> {
    let mut cause = None;
    for pool in pools {
        if cx.get::<DaemonSetView>((namespace, exporter_name(pool))).await?.is_some_and(|set| !is_ready(&set)) {
            cause.get_or_insert_with(|| format!("the exporters of {pool} are not ready"));
        }
    }
    if step.is_failed() && (cause.is_some() || !cx.held_turns(RESTARTS).await?.is_empty()) {
        cause = Some(format!("{} fails: {}", pools.join(","), step.message()));
    }
    cause.into_iter().for_each(|cause| cx.disrupted(&Turn::default().of(RESTARTS).note(cause)));
    cx.end_turns(RESTARTS);
    Ok(())
}

/// Pruning gets the turn of a removed group, whose exporters are gone.
pub(crate) fn report_removed(cx: &Context) {
    cx.end_turns(RESTARTS);
}
