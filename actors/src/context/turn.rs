//! Asking for a turn, and telling what is disrupted.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;

use super::{Context, Reader};
use crate::{
    Budget, Error, Retry, Step, Stop, Turn, TurnState, TurnSummary,
    rollout::{Asking, Name, NextPass, PRUNER, PassOutcome, PassTurns, TurnWait, WAITING, conditions, turns::Turns},
};

/// What a pass has if its plan has a budget.
pub(crate) struct TurnContext {
    turns: Arc<Turns>,
    tree: Name,
    /// How many deletions the actor had seen when the pass began.
    deletions: u32,
    pass: Mutex<PassTurns>,
    waits: Mutex<Vec<TurnSummary>>,
}

impl TurnContext {
    pub(crate) fn new(turns: Arc<Turns>, tree: Name, deletions: u32, is_refreshed: bool) -> Self {
        let pass = Mutex::new(PassTurns { is_refreshed, ..PassTurns::default() });
        Self { turns, tree, deletions, pass, waits: Mutex::default() }
    }

    /// Whether the pass waits for something at whose end it will be woken.
    pub(super) fn has_asked(&self) -> bool {
        self.pass.lock().asked.values().any(|answer| answer.as_ref().is_err_and(|wait| *wait != TurnWait::Postponed))
    }
}

impl Reader {
    /// The wall clock. Under tokio's paused time it follows that, as timers do.
    pub fn now(&self) -> Timestamp {
        coppice_clock::now()
    }
}

impl Context {
    /// Asks for this tree's turn, before a write that disrupts it. See [`Plan::budget`](crate::Plan::budget).
    ///
    /// An `Err` is a wait, which costs no request and ends when the turn comes; keep it for the end of the pass to go on
    /// with other work. The tree holds the turn until a pass is done, so return `Ok` only when the disruption is over.
    /// Without a budget, and in a preview, it is granted at once.
    pub async fn turn(&self) -> Result<(), Stop> {
        // Pruning goes on under a removed tree's turn, or it would wait for itself.
        let inherited = match self.pass.turns.as_ref().is_some_and(|turns| &*turns.tree == PRUNER) {
            true => self.held_turns(Budget::DEFAULT).await.into_iter().next(),
            false => None,
        };
        self.take_turn(&inherited.map_or_else(Turn::default, |held| Turn::named(&held.name).covering(held.covers)))
            .await
    }

    /// Like [`turn`](Self::turn), for one with a name, a budget or conditions of its own. Its waits have the reasons
    /// `WaitingForApproval`, `WaitingForTime` and `WaitingForTurn`, in that order.
    ///
    /// A turn that is granted has been stored, and the root has been [confirmed](Self::confirm) in the last second.
    /// Make the write next.
    pub async fn take_turn(&self, turn: &Turn) -> Result<(), Stop> {
        self.queue_for_turn(turn).await?;
        if self.pass.turns.is_some() {
            // The approval may have been withdrawn, unknown to the cache.
            self.writer.confirm().await?;
        }
        self.ask(turn, Asking::ToWrite).await
    }

    /// Waits as [`take_turn`](Self::take_turn) does, and takes nothing. `Ok` says that the turn is next, so that the
    /// pass can do what is slow, such as a dry run, before it takes the turn.
    pub async fn queue_for_turn(&self, turn: &Turn) -> Result<(), Stop> {
        self.ask(turn, Asking::ToQueue).await
    }

    async fn ask(&self, turn: &Turn, asking: Asking) -> Result<(), Stop> {
        if self.writer.is_preview() {
            return Ok(());
        }
        let tree = self.pass.turns.as_ref().map_or_else(|| self.root().name().into(), |turns| turns.tree.clone());
        let request = turn.request(&tree);
        let (name, terms, mut answer) = (&request.name, &request.terms, None);
        if let Some(TurnContext { turns, pass, waits, .. }) = self.pass.turns.as_deref() {
            self.check_current()?;
            // The turn may be another tree's by now, and the two would keep replacing each other's token.
            answer = self.writer.while_current(Box::pin(turns.ask(&tree, &request, asking))).await?;
            let (id, mut pass) = ((request.budget, name.clone()), pass.lock());
            pass.granted.extend((asking == Asking::ToWrite && answer == Some(Ok(()))).then(|| id.clone()));
            pass.asked.extend(answer.clone().map(|answer| (id, answer)));
            waits.lock().retain(|wait| (wait.budget, &*wait.name) != (request.budget, &**name));
        }
        if answer.is_none() && terms.needs_approval && !terms.is_postponed {
            return Err(Stop::fail(format!("an approval needs the budget {:?} in the plan", request.budget)));
        }
        let Err(wait) = answer.unwrap_or_else(|| conditions(terms, None, &BTreeSet::new(), self.now())) else {
            return Ok(());
        };
        let wake_at = |time: Timestamp| self.wake_after(time.duration_since(self.now()).try_into().unwrap_or_default());
        let (state, stop) = match wait {
            TurnWait::Approval(token) => {
                let annotation = TurnSummary::annotation(name);
                let stop = Stop::wait(format!("{name} waits for the annotation {annotation}={token}"));
                (TurnState::Unapproved { annotation, token }, stop.reason("WaitingForApproval"))
            }
            TurnWait::Time(time) => {
                wake_at(time);
                (
                    TurnState::NotBefore(time),
                    Stop::wait(format!("{name} waits until {time:.0}")).reason("WaitingForTime"),
                )
            }
            TurnWait::Slot | TurnWait::Other(_) => {
                terms.not_after.map(wake_at);
                let behind = terms.behind.as_ref().map(|other| format!(" after {other}")).unwrap_or_default();
                (TurnState::Queued, Stop::wait(format!("{name} waits for its turn{behind}")).reason(WAITING))
            }
            TurnWait::Expired => {
                return Err(Stop::wait_for(Duration::from_secs(1), format!("the time for {name} is over")));
            }
            TurnWait::Postponed => return Err(Stop::wait(format!("{name} is postponed"))),
            TurnWait::Record => {
                return Err(Stop::wait(format!("{name} waits for the rollout record")).reason("RolloutRecordPending"));
            }
        };
        if let Some(TurnContext { turns, waits, .. }) = self.pass.turns.as_deref() {
            let summary = TurnSummary::of(&request, &tree, state, turns.hurry_token(&request));
            waits.lock().push(summary);
        }
        Err(stop)
    }

    /// Says that the change which `turn` was approved for has been made, so that it is not tried again on that token.
    pub async fn use_approval(&self, turn: &Turn) -> Result<(), Error> {
        self.pass.turns.as_ref().inspect(|it| it.turns.use_approval(&turn.request(&it.tree)));
        Ok(())
    }

    /// Lets all other turns go before this one, as when the server refuses its write. Without this, a pass that fails
    /// keeps its turn or its place, and so stops the rollout.
    pub fn give_way(&self, turn: &Turn) {
        let Some(TurnContext { turns, tree, pass, .. }) = self.pass.turns.as_deref() else { return };
        let request = turn.request(tree);
        turns.give_way(&request);
        if !self.writer.has_unanswered() {
            pass.lock().granted.remove(&(request.budget, request.name));
        }
    }

    /// Says that what `turn` covers is disrupted now, for whatever cause. It takes its slots, and a turn of that name is
    /// kept, until a pass is done or calls [`end_turns`](Self::end_turns) without saying so again.
    pub fn disrupted(&self, turn: &Turn) {
        self.pass.turns.as_ref().inspect(|turns| turns.pass.lock().disrupted.push(turn.request(&turns.tree)));
    }

    /// Ends this tree's turns of a budget although the pass is not done, but for those that this pass calls
    /// [`disrupted`](Self::disrupted). Unless the pass fails, changes that it does not ask for again lose their tokens.
    pub fn end_turns(&self, budget: &'static str) {
        self.pass.turns.as_ref().inspect(|turns| turns.pass.lock().ended.push(budget));
    }

    /// The turns that this tree holds. Pruning holds those of removed trees.
    pub async fn held_turns(&self, budget: &'static str) -> Vec<TurnSummary> {
        let Some(TurnContext { turns, tree, .. }) = self.pass.turns.as_deref() else { return Vec::new() };
        self.scope.leadership.during(turns.held(tree, budget)).await.unwrap_or_default()
    }

    /// Tells how the pass ended, which without a step is as superseded. Returns the turns that it waits for.
    pub(crate) async fn report_turns(&self, step: Option<&Step>) -> (Vec<TurnSummary>, NextPass) {
        let Some(context) = &self.pass.turns else { return (Vec::new(), NextPass::WhenWoken) };
        let mut pass = PassTurns {
            revision: self.writer.revision,
            outcome: match step {
                None => PassOutcome::Superseded,
                Some(Step::Done) => PassOutcome::Done,
                Some(Step::Ongoing { .. }) => PassOutcome::Ongoing,
                Some(Step::Failed { message, retry: Retry::OnChange, .. }) => PassOutcome::Failed(message.clone()),
                Some(Step::Failed { message, .. }) => PassOutcome::Retrying(message.clone()),
            },
            has_unanswered: self.writer.has_unanswered(),
            is_cut_off: step.is_some_and(Step::is_failed) && self.scope.services.connections.any_down(&self.subscriber),
            saw_deletion: self.subscriber.deletions() != context.deletions,
            ..std::mem::take(&mut *context.pass.lock())
        };
        if step.is_none() {
            (pass.ended, pass.disrupted) = Default::default();
        }
        let next = self.scope.leadership.during(context.turns.pass_ended(&context.tree, &pass)).await;
        (std::mem::take(&mut *context.waits.lock()), next.unwrap_or(NextPass::WhenWoken))
    }

    /// Reads the root, and each object that the pass read by name, from the API server.
    pub(crate) async fn refresh_reads(&self) -> Result<(), Error> {
        for (kind, key) in self.subscriber.objects() {
            let scope = match self.scope.services.connections.get(kind.0) {
                Some((cluster, connection)) => self.scope.through(cluster, connection, None),
                None if kind.0 == self.scope.caches().cluster => self.scope.clone(),
                None => return Err(Error::Superseded),
            };
            let kind = scope.caches().kind(kind);
            match self.writer.in_cluster(scope).refresh(&kind, &key).await {
                // The right to watch a kind need not come with the right to get it.
                Err(error) if error.code() != Some(403) => return Err(error),
                _ => {}
            }
        }
        self.confirm().await
    }
}
