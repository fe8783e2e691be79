//! Connects one root's [`Turns`] to its actors.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

use crate::{
    Budget, Controller,
    actor::{
        mailbox::Task,
        messages::{AggregatorMessage, ChildId, ExpectedReports, Role, SupervisorMessage},
        tree::Peers,
    },
    rollout::{Name, Participant, turns::Turns},
    scope::Scope,
};

pub(super) struct Rollout {
    pub(super) turns: Arc<Turns>,
    children: Arc<Mutex<BTreeMap<Name, ChildId>>>,
    _task: Task,
}

impl Rollout {
    pub(super) fn new<C: Controller>(scope: Arc<Scope>, budgets: &[Budget], peers: &Peers<C>) -> Self {
        let (root, turns) = (scope.id(), Turns::new(scope, budgets));
        let children = Arc::<Mutex<BTreeMap<Name, ChildId>>>::default();
        let wake = {
            let (root, supervisor, children) = (root.clone(), peers.supervisor.clone(), children.clone());
            move |tree: &Name| {
                let child = children.lock().get(tree).copied();
                child
                    .into_iter()
                    .for_each(|child| supervisor.send((root.clone(), SupervisorMessage::WakeChild(child))));
            }
        };
        let aggregator = peers.aggregator.clone();
        let show = move |holders| aggregator.send((root.clone(), AggregatorMessage::Holders(Some(holders))));
        Self { _task: Task::new(tokio::spawn(turns.clone().run(wake, show))), turns, children }
    }

    pub(super) fn expect<C: Controller>(&self, expected: &ExpectedReports<C>) {
        let children = || expected.children.iter().filter(|child| child.role.takes_turns());
        *self.children.lock() = children().map(|child| (child.role.turn_name(), child.id)).collect();
        let participants = children().map(|child| Participant {
            name: child.role.turn_name(),
            revision: child.revision,
            is_tree: matches!(child.role, Role::Tree(_)),
        });
        self.turns.set_participants(participants.collect(), expected.retiring);
    }
}

impl Drop for Rollout {
    fn drop(&mut self) {
        self.turns.close();
    }
}
