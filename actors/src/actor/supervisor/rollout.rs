//! Hands out one root's turns: it feeds [`Turns`], and carries out what that decides.

use std::{sync::Arc, time::Duration};

use indexmap::{IndexMap, IndexSet};
use tokio::time::Instant;

use crate::{
    Budget, Controller, Key,
    actor::{
        mailbox::Task,
        messages::{AggregatorMessage, ChildId, ExpectedReports, PlannedRollout, Role, SupervisorMessage},
        tree::Peers,
    },
    leadership::fence::Revision,
    metrics::TurnCounts,
    rollout::{
        Holders, Name, TurnMessage,
        record::{self, Recorded},
        turns::{Effect, Expected, Turns},
    },
    scope::Scope,
};

/// How long an API server goes on with a request, by default, whether or not its sender waits.
const SERVER_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Rollout {
    scope: Arc<Scope>,
    turns: Turns,
    budgets: Vec<Budget>,
    record: Key,
    children: IndexMap<Name, ChildId>,
    request: Option<Task>,
    timer: Option<Task>,
    /// Passes' messages that wait for the first read of the record, so that a restart does not make the status flap.
    early: Option<Vec<(Name, TurnMessage)>>,
    /// What the aggregator and the metrics have been told.
    pub(super) holders: Option<Arc<Holders>>,
    counts: Vec<TurnCounts>,
}

impl Rollout {
    pub(super) fn new(scope: Arc<Scope>, plan: &PlannedRollout) -> Self {
        let config = &scope.services.config;
        let turns = Turns::new(Instant::now(), config.request_deadline + SERVER_TIMEOUT, config.max_backoff);
        let record = record::key(&scope, plan.budgets.iter().find_map(|budget| budget.namespace.as_deref()));
        let (children, request, timer, holders, counts) = Default::default();
        Self {
            scope,
            turns,
            budgets: Vec::new(),
            record,
            children,
            request,
            timer,
            early: Some(Vec::new()),
            holders,
            counts,
        }
    }

    pub(super) fn planned(&mut self, plan: &PlannedRollout) {
        self.budgets.clone_from(&plan.budgets);
        self.approved(plan.approved.clone());
    }

    pub(super) fn approved(&mut self, tokens: IndexSet<String>) {
        self.turns.planned(&self.budgets, tokens, Instant::now());
    }

    pub(super) fn expect<C: Controller>(&mut self, expected: &ExpectedReports<C>) {
        self.children = expected.children.iter().map(|child| (child.role.turn_name(), child.id)).collect();
        let children = expected.children.iter().map(|child| Expected {
            name: child.role.turn_name(),
            revision: child.revision,
            is_tree: matches!(child.role, Role::Tree(_)),
        });
        self.turns.expect(children.collect(), expected.retiring, Instant::now());
    }

    pub(super) fn answer(&mut self, tree: &Name, message: TurnMessage) {
        if let Some(early) = &mut self.early {
            return early.push((tree.clone(), message));
        }
        let (turns, now) = (&mut self.turns, Instant::now());
        // A pass that has gone needs no answer.
        match message {
            TurnMessage::Ask(request, reply) => drop(reply.send(turns.ask(tree, request, now))),
            TurnMessage::Held(budget, reply) => drop(reply.send(turns.held(tree, budget))),
            TurnMessage::ApprovalUsed(budget, name, reply) => {
                turns.approval_used(budget, &name);
                let _ = reply.send(());
            }
            TurnMessage::PassEnded(pass, reply) => _ = reply.send(turns.pass_ended(tree, &pass, now)),
        }
    }

    pub(super) fn crashed(&mut self, role: &Role, revision: Revision, message: &str) {
        self.turns.crashed(&role.turn_name(), revision, message, Instant::now());
    }

    pub(super) fn recorded(&mut self, recorded: Recorded) {
        if let Recorded::Failed(detail) = &recorded {
            tracing::warn!(root = %self.scope.key, detail, "cannot use the rollout record");
        }
        self.turns.recorded(recorded, Instant::now());
        self.early.take().into_iter().flatten().for_each(|(tree, message)| self.answer(&tree, message));
    }

    pub(super) fn advance<C: Controller>(&mut self, peers: &Peers<C>) {
        let (root, now) = (self.scope.id(), Instant::now());
        for effect in self.turns.advance(now) {
            let (scope, key) = (self.scope.clone(), self.record.clone());
            match effect {
                Effect::Load => self.request(peers, async move { record::load(&scope, &key).await }),
                Effect::Store(version, content) => {
                    self.request(peers, async move { record::store(&scope, &key, version, &content).await });
                }
                Effect::Wake(tree) => {
                    let wake =
                        |child: &ChildId| peers.supervisor.send((root.clone(), SupervisorMessage::WakeChild(*child)));
                    self.children.get(&tree).map(wake);
                }
                Effect::AdvanceAt(at) => {
                    self.timer =
                        Some(peers.supervisor.send_after(at - now, (root.clone(), SupervisorMessage::TurnsDue)));
                }
                Effect::Show(holders) if self.holders.as_deref() == Some(&holders) => {}
                Effect::Show(holders) => {
                    self.holders = Some(Arc::new(holders));
                    peers.aggregator.send((root.clone(), AggregatorMessage::Holders(self.holders.clone())));
                }
            }
        }
        self.count(self.turns.counts());
    }

    fn request<C: Controller>(&mut self, peers: &Peers<C>, request: impl Future<Output = Recorded> + Send + 'static) {
        let (supervisor, root) = (peers.supervisor.clone(), self.scope.id());
        let answer = async move {
            let caught = futures::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(request)).await;
            let recorded =
                caught.unwrap_or_else(|_| Recorded::Failed("a request for the rollout record panicked".into()));
            supervisor.send((root, SupervisorMessage::Recorded(Box::new(recorded))));
        };
        self.request = Some(Task::new(tokio::spawn(answer)));
    }

    fn count(&mut self, counts: Vec<TurnCounts>) {
        if counts != self.counts {
            self.scope.services.metrics.turns_moved(self.scope.kind(), &self.counts, &counts);
            self.counts = counts;
        }
    }
}

impl Drop for Rollout {
    fn drop(&mut self) {
        self.count(Vec::new());
    }
}
