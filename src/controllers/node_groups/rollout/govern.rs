//! Reads what [`hold`](super::hold) decides on, and pauses and resumes the pool.

use std::time::Duration;

use coppice_actors::{Context, Error, Stop, Turn};
use kube::ResourceExt;

use super::{
    FOR_TURN, FORBIDDEN, PRUNED, REBOOTS,
    hold::{Move, Situation, decide},
    reboot::resume_turn,
    rules::Gate,
    send::Sender,
};
use crate::{
    api::machine_config::MachineConfigPool,
    controllers::node_groups::{
        pool_wait::{self, suspended},
        state::UPDATING,
        unsettled::Unsettled,
    },
    platform::{
        hold::{self, Hold},
        pending_change,
        pool_state::{PoolState, is_degraded, is_observed, is_rendered, nodes_of},
        pools,
        schedule::Window,
        trim,
    },
};

/// How often one pass writes a pool or looks again, so that a fight cannot loop here.
const ROUNDS: usize = 5;

/// What a pool's owner lets happen to it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Leave {
    /// It may be paused. Nothing is asked for or reported.
    Pause,
    /// It may be paused, and a change waits for its group to be taken out of suspension.
    Suspended,
    /// It is to be paused, since our own MachineConfig has yet to be written.
    Edit,
    Resume,
    /// No group has it any more, or there are no rules.
    Release,
}

impl Sender<'_> {
    /// Brings a pool into the state that the rules call for. An `Err` is also the wait of a change that it has.
    pub(crate) async fn govern(&self, name: &str, leave: Leave, cx: &Context) -> Result<(), Stop> {
        let (mut is_prepared, mut has_resumed) = (false, false);
        for _ in 0..ROUNDS {
            let Some(pool) = cx.get::<MachineConfigPool>(name).await? else { return Ok(()) };
            let (hold, is_required) = (Hold::of(&pool), hold::is_required_for_upgrade(&pool));
            let is_governed = self.rules.holds && leave != Leave::Release && !is_required;
            if !is_governed && hold == Hold::Free && !has_resumed {
                return Ok(());
            }
            // Without rules that can be read, nothing says that a pool is to be released.
            match &self.rules.reboots {
                _ if is_governed || is_required || (hold == Hold::Theirs && !hold::is_marked(&pool)) => {}
                _ if hold == Hold::Theirs || leave == Leave::Pause => return Ok(()),
                Gate::Closed(stop) => return Err(stop.clone()),
                _ if self.rules.has_older_crd => return Err(older_crd(name)),
                _ => {}
            }
            let window = match &self.rules.reboots {
                Gate::Turn(reboots) => reboots.schedule.by_windows(cx.now()),
                _ => None,
            };
            let (nodes, is_rendered) = (nodes_of(&pool, cx).await, is_rendered(&pool, cx).await?);
            let situation = Situation {
                is_governed,
                is_released_at_once: is_required || self.rules.reboots.is_open(),
                target: &pool.spec.configuration.name,
                has_work: PoolState::has_work(&pool, &nodes),
                is_final: is_rendered && leave != Leave::Edit,
                is_observed: is_observed(&pool),
                may_roll: matches!(self.rules.reboots, Gate::Turn(_)) && !matches!(window, Some(Window::Opens(_))),
            };
            let next = match decide(&hold, situation) {
                Move::To(next) => next,
                _ if matches!(leave, Leave::Pause | Leave::Edit) => return Ok(()),
                Move::Ask if leave != Leave::Suspended => {
                    self.resume(&pool, is_governed, is_prepared, cx).await?;
                    (is_prepared, has_resumed) = (!is_prepared, is_prepared);
                    continue;
                }
                _ => {
                    self.postpone(&self.resume_turn(&pool, cx).await?.0, cx).await;
                    let wait = match is_rendered {
                        _ if leave == Leave::Suspended => return Err(suspended(name)),
                        true => format!("{name} has a new target, and asks for its turn once its status is up to date"),
                        false => format!("{name} has a change that has yet to be rendered"),
                    };
                    return Err(pool_wait::obstacle(&pool, is_rendered, cx)
                        .await
                        .filter(|_| !is_rendered)
                        .unwrap_or_else(|| Stop::wait(wait).reason(FOR_TURN)));
                }
            };
            let mut wanted = pool.clone();
            next.write(&mut wanted);
            if (wanted.spec.paused, wanted.annotations()) != (pool.spec.paused, pool.annotations()) {
                if hold == Hold::Free {
                    cx.confirm().await?;
                }
                set_hold(&pool, &next, situation.has_work, cx).await.map_err(|error| refused(name, error))?;
                continue;
            }
            if let (Hold::InTurn { .. }, Some(Window::Closes(time))) = (&next, window) {
                cx.wake_after(cx.now().duration_until(time).try_into().unwrap_or_default());
            }
            let wait = match next {
                _ if leave == Leave::Pause || !situation.has_work => return Ok(()),
                Hold::Resumed => format!("{name} is updating outside its turn, since someone else has resumed it"),
                _ if has_resumed => format!("{name} is updating"),
                _ => return Ok(()),
            };
            return Err(Stop::wait(wait).reason(UPDATING));
        }
        Err(Stop::wait_for(Duration::from_secs(1), format!("{name} keeps changing")).reason(UPDATING))
    }

    /// Also tells what the turn brings, and whether that takes back a change which has broken the pool.
    async fn resume_turn(&self, pool: &MachineConfigPool, cx: &Context) -> Result<(Turn, String, bool), Error> {
        let (name, change) = (pool.name_any(), pending_change::describe(pool, &pending_change::read(pool, cx).await?));
        let has_turn = cx.held_turns(REBOOTS).await.iter().any(|held| held.name == name);
        let is_undo = (is_degraded(pool) && pool.spec.configuration.name == pool.status.configuration.name)
            || (has_turn && Unsettled::read(self.namespace, &name, cx).await?.is_some_and(|it| it.has_fault));
        Ok((resume_turn(pool, &change, is_undo, self.rules, cx.now()), change, is_undo))
    }

    /// At first it queues and brings the caches up to date. Once that `is_prepared`, it takes the turn and writes.
    async fn resume(
        &self,
        pool: &MachineConfigPool,
        is_governed: bool,
        is_prepared: bool,
        cx: &Context,
    ) -> Result<(), Stop> {
        let (name, (mut turn, change, is_undo)) = (pool.name_any(), self.resume_turn(pool, cx).await?);
        let what = format!("be resumed ({change})");
        if is_prepared && !is_undo {
            // One change reaches each pool's status at another second, and the order must decide all the same.
            let (coming, rank) =
                (pools::about_to_ask(cx).await?, |pool: &str| (self.rules.position(pool), pool.to_owned()));
            let earlier = coming.iter().find(|other| rank(other.name()) < rank(&name));
            turn = earlier.into_iter().fold(turn, |turn, other| turn.behind(other.name()));
        }
        self.ask_for(&turn, is_prepared, cx).await.map_err(|wait| self.rules.explain(wait, &name, &what, cx.now()))?;
        if !is_prepared {
            return Ok(self.catch_up(&name, cx).await?);
        }
        let at_any_time =
            is_undo || cx.held_turns(REBOOTS).await.iter().any(|held| held.name == name && held.is_hurried);
        let next = Hold::InTurn { target: pool.spec.configuration.name.clone(), at_any_time };
        let written = set_hold(pool, if is_governed { &next } else { &Hold::Free }, true, cx).await;
        if self.took(&turn, written, cx).await.map_err(|error| refused(&name, error))? {
            is_degraded(pool).then(|| self.recent.note_fix(&name));
            cx.event("TurnTaken", &format!("{name} has its turn to {what}")).await;
        }
        Ok(())
    }
}

/// Writes only to a pool whose labels, pause, marks and target are still as in `seen`, and tells whether it has.
async fn set_hold(seen: &MachineConfigPool, next: &Hold, has_work: bool, cx: &Context) -> Result<bool, Error> {
    let (name, is_at_rest) = (seen.name_any(), matches!(next, Hold::Ours { .. }) && !has_work);
    let configs = if is_at_rest { Some(pending_change::read(seen, cx).await?) } else { None };
    let basis = |pool: &MachineConfigPool| {
        let labels: Vec<_> = pool.labels().clone().into_iter().filter(|(key, _)| !trim::is_index(key)).collect();
        (pool.uid(), labels, Hold::of(pool), pool.spec.configuration.clone())
    };
    let change = |pool: &mut MachineConfigPool| {
        if basis(pool) == basis(seen) {
            next.write(pool);
            configs.iter().for_each(|configs| pending_change::remember(pool, configs));
        }
    };
    if cx.update_guarded(&name, change).await?.is_none_or(|pool| Hold::of(&pool) != *next) {
        return Ok(false);
    }
    match (Hold::of(seen), next) {
        (_, Hold::Resumed) if has_work => {
            cx.warning("PoolResumedByOther", &format!("someone else has resumed {name}, so it rolls outside its turn"))
                .await;
        }
        (Hold::Free | Hold::InTurn { .. }, Hold::Ours { .. }) if has_work => {
            cx.event("PoolPaused", &format!("paused {name} before all its nodes have its target")).await;
            // Our own MachineConfig may have waited for this.
            cx.wake_after(Duration::ZERO);
        }
        (Hold::Ours { .. }, Hold::Free) => cx.event("PoolReleased", &format!("{name} is no longer kept paused")).await,
        _ => {}
    }
    Ok(true)
}

fn older_crd(pool: &str) -> Stop {
    let problem = "the installed CRD is an older one, which drops spec.rollout.governs";
    Stop::fail(format!("{pool} stays paused, since {problem}; install Coppice's, and apply the resource again"))
        .reason(PRUNED)
}

fn refused(pool: &str, error: Error) -> Stop {
    if error.code() != Some(403) {
        return error.into();
    }
    let right =
        "the right to patch machineconfigpools, which the chart's value pausePools and the component pause-pools give";
    Stop::retry(format!("cannot pause or resume {pool}, for which the operator needs {right}: {error}"))
        .reason(FORBIDDEN)
}
