//! Asking for a turn, and telling what is disrupted.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{Context, Reader};
use crate::{
    Budget, Error, Retry, Step, Stop, Turn, TurnState, TurnSummary,
    rollout::{APPROVAL_PREFIX, Answer, Name, NextPass, PRUNER, PassOutcome, PassTurns, TurnMessage, WAITING},
};

/// The longest name in an annotation's key.
const ANNOTATION_NAME: usize = 63;

/// What a pass has if its plan has a budget.
pub(crate) struct TurnContext {
    tree: Name,
    to_supervisor: Box<dyn Fn(TurnMessage) + Send + Sync>,
    pass: Mutex<PassTurns>,
    waits: Mutex<Vec<TurnSummary>>,
}

impl TurnContext {
    pub(crate) fn new(
        tree: Name,
        is_refreshed: bool,
        to_supervisor: impl Fn(TurnMessage) + Send + Sync + 'static,
    ) -> Self {
        let pass = Mutex::new(PassTurns { is_refreshed, ..PassTurns::default() });
        Self { tree, to_supervisor: Box::new(to_supervisor), pass, waits: Mutex::default() }
    }

    /// Whether the pass has asked for a turn, so that the supervisor will wake it.
    pub(super) fn has_asked(&self) -> bool {
        !self.pass.lock().asked.is_empty()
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
        let inherited = match self.turns.as_ref().is_some_and(|turns| &*turns.tree == PRUNER) {
            true => self.held_turns(Budget::DEFAULT).await?.into_iter().next(),
            false => None,
        };
        self.take_turn(&inherited.map_or_else(Turn::default, |(name, covers)| Turn::named(&name).covering(covers)))
            .await
    }

    /// Like [`turn`](Self::turn), for one with a name, a budget or conditions of its own. Its waits have the reasons
    /// `WaitingForApproval`, `WaitingForTime` and `WaitingForTurn`, in that order.
    ///
    /// A turn that is granted has been stored, and [`confirm`](Self::confirm) has been called.
    pub async fn take_turn(&self, turn: &Turn) -> Result<(), Stop> {
        if self.writer.is_preview() {
            return Ok(());
        }
        let delay = turn.not_before.and_then(|time| Duration::try_from(time.duration_since(self.now())).ok());
        let delay = delay.filter(|delay| !delay.is_zero());
        let tree = self.turns.as_ref().map_or_else(|| self.root().name().into(), |turns| turns.tree.clone());
        let request = turn.request(&tree, delay.is_some());
        let mut answer = self.ask(|reply| TurnMessage::Ask(request.clone(), reply)).await?.unwrap_or(Answer::NoBudget);
        if answer == Answer::Granted {
            self.note_answer(request.budget, &request.name, answer);
            // The approval may have been withdrawn, unknown to the cache.
            self.confirm().await?;
            answer = self.ask(|reply| TurnMessage::Ask(request.clone(), reply)).await?.unwrap_or(Answer::NoBudget);
        }
        self.note_answer(request.budget, &request.name, answer.clone());

        let name = &request.name;
        let (state, stop) = match (answer, delay.zip(turn.not_before)) {
            (Answer::NoBudget, _) if request.change.is_some() => {
                return Err(Stop::fail(format!("an approval needs the budget {:?} in the plan", request.budget)));
            }
            (Answer::Early | Answer::NoBudget, Some((delay, time))) => {
                self.wake_after(delay);
                (
                    TurnState::NotBefore(time),
                    Stop::wait(format!("{name} waits until {time:.0}")).reason("WaitingForTime"),
                )
            }
            (Answer::Granted | Answer::NoBudget, _) => return Ok(()),
            (Answer::Unapproved(token), _) => {
                let annotation = annotation(name);
                let stop = Stop::wait(format!("{name} waits for the annotation {annotation}={token}"));
                (TurnState::Unapproved { annotation, token }, stop.reason("WaitingForApproval"))
            }
            (Answer::Queued, _) => {
                (TurnState::Queued, Stop::wait(format!("{name} waits for its turn")).reason(WAITING))
            }
            (Answer::Recording | Answer::Early, _) => {
                return Err(Stop::wait(format!("{name} waits for the rollout record")).reason("RolloutRecordPending"));
            }
        };
        self.turns.as_ref().inspect(|turns| turns.waits.lock().push(TurnSummary::of(&request, &tree, state)));
        Err(stop)
    }

    fn note_answer(&self, budget: &'static str, name: &Name, answer: Answer) {
        self.turns.as_ref().inspect(|turns| turns.pass.lock().asked.push((budget, name.clone(), answer)));
    }

    /// Says that the change which `turn` was approved for has been made, so that its token works no more.
    pub async fn use_approval(&self, turn: &Turn) -> Result<(), Error> {
        let Some(request) = self.turns.as_ref().map(|turns| turn.request(&turns.tree, false)) else { return Ok(()) };
        self.exchange(|reply| TurnMessage::ApprovalUsed(request.budget, request.name, reply)).await.map(drop)
    }

    /// Says that what `turn` covers is disrupted now, for whatever cause. It takes its slots, and a turn of that name is
    /// kept, until a pass is done or calls [`end_turns`](Self::end_turns) without saying so again.
    pub fn disrupted(&self, turn: &Turn) {
        self.turns.as_ref().inspect(|turns| turns.pass.lock().disrupted.push(turn.request(&turns.tree, false)));
    }

    /// Ends this tree's turns of a budget although the pass is not done, but for those that this pass takes or calls
    /// [`disrupted`](Self::disrupted). Changes that it does not ask for again lose their tokens.
    pub fn end_turns(&self, budget: &'static str) {
        self.turns.as_ref().inspect(|turns| turns.pass.lock().ended.push(budget));
    }

    /// The names of the turns that this tree holds, each with what it covers. Pruning holds those of removed trees.
    pub async fn held_turns(&self, budget: &'static str) -> Result<Vec<(String, Vec<String>)>, Error> {
        let held = self.ask(|reply| TurnMessage::Held(budget, reply)).await?.unwrap_or_default();
        Ok(held.iter().map(|(name, covers)| (name.to_string(), covers.iter().map(Name::to_string).collect())).collect())
    }

    async fn ask<T>(&self, message: impl FnOnce(oneshot::Sender<T>) -> TurnMessage) -> Result<Option<T>, Error> {
        if self.turns.is_some() {
            self.check_current()?;
        }
        self.exchange(message).await
    }

    /// Gives `None` if the plan has no budget.
    async fn exchange<T>(&self, message: impl FnOnce(oneshot::Sender<T>) -> TurnMessage) -> Result<Option<T>, Error> {
        let Some(turns) = &self.turns else { return Ok(None) };
        let (reply, answer) = oneshot::channel();
        (turns.to_supervisor)(message(reply));
        self.scope.leadership.during(answer).await?.map(Some).map_err(|_| Error::Superseded)
    }

    /// Tells the supervisor how the pass ended, which without a step is as superseded. Returns the turns that it waits for.
    pub(crate) async fn report_turns(&self, step: Option<&Step>) -> (Vec<TurnSummary>, NextPass) {
        let Some(turns) = &self.turns else { return (Vec::new(), NextPass::WhenWoken) };
        let outcome = match step {
            None => PassOutcome::Superseded,
            Some(Step::Done) => PassOutcome::Done,
            Some(Step::Ongoing { .. }) => PassOutcome::Ongoing,
            Some(Step::Failed { message, retry: Retry::OnChange, .. }) => PassOutcome::Failed(message.clone()),
            Some(Step::Failed { message, .. }) => PassOutcome::Retrying(message.clone()),
        };
        let mut pass = PassTurns {
            revision: self.writer.revision,
            unanswered: self.writer.has_unanswered().into(),
            outcome,
            ..std::mem::take(&mut *turns.pass.lock())
        };
        if step.is_none() {
            (pass.ended, pass.disrupted) = Default::default();
        }
        let next = self.exchange(|reply| TurnMessage::PassEnded(pass, reply)).await;
        (std::mem::take(&mut *turns.waits.lock()), next.ok().flatten().unwrap_or(NextPass::WhenWoken))
    }

    /// Reads the root, and each object that the pass read by name, from the API server.
    pub(crate) async fn refresh_reads(&self) -> Result<(), Error> {
        for (kind, key) in self.subscriber.objects() {
            match self.writer.refresh(&self.scope.services.caches.kind(kind), &key).await {
                // The right to watch a kind need not come with the right to get it.
                Err(error) if error.code() != Some(403) => return Err(error),
                _ => {}
            }
        }
        self.confirm().await
    }
}

/// The key under which an approval is suggested. Any with the prefix will do, since the token names its turn.
fn annotation(turn: &str) -> String {
    let valid = turn.chars().map(|it| if it.is_ascii_alphanumeric() || "._".contains(it) { it } else { '-' });
    let name: String = valid.take(ANNOTATION_NAME).collect();
    let name = name.trim_matches(|it: char| !it.is_ascii_alphanumeric());
    format!("{APPROVAL_PREFIX}{}", if name.is_empty() { "turn" } else { name })
}
