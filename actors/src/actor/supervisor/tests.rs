use std::{collections::BTreeMap, time::Duration};

use proptest::prelude::*;
use tokio::sync::oneshot;

use super::{effect::Effect, state::RootState};
use crate::{
    Step, Stop,
    actor::{
        contained::Contained,
        messages::{
            AggregatorMessage, ChildId, Exit, Job, PlanOutcome, Role, StoredStatus, SupervisorMessage as Message,
        },
        test_controller::{Numbers, planned, report},
    },
    leadership::fence::Revision,
};

/// The supervisor's surroundings, which check each effect as it is carried out.
struct Model {
    state: RootState<Numbers>,
    children: BTreeMap<usize, Child>,
    planning: bool,
    forgotten: bool,
    expected: BTreeMap<usize, Revision>,
    /// What was done, in words.
    log: Vec<String>,
}

struct Child {
    role: Role,
    running: bool,
    stopping: bool,
    /// What its fence is open for.
    assigned: Option<(Revision, Job<u8>)>,
    last_revision: Revision,
    last_tree: Option<Contained<u8>>,
}

fn plan(shared: Option<u8>, trees: &BTreeMap<u8, u8>) -> PlanOutcome<Numbers> {
    let trees = trees.iter().map(|(name, value)| (Role::Tree(name.to_string().into()), *value));
    let jobs = shared.map(|value| (Role::Shared, value)).into_iter().chain(trees);
    let jobs = jobs.map(|(role, value)| (role, Job::Reconcile(Contained::new(value)))).collect();
    PlanOutcome { root: Some(planned(1, StoredStatus::Absent)), jobs, prunes: true, ..PlanOutcome::nothing() }
}

impl Model {
    fn new() -> Self {
        let (children, planning, forgotten, expected, log) = Default::default();
        Self { state: RootState::new(0, Duration::from_secs(60)), children, planning, forgotten, expected, log }
    }

    fn send(&mut self, message: Message<Numbers>) -> &mut Self {
        if !self.forgotten {
            self.state.handle(message).into_iter().for_each(|effect| self.carry_out(effect));
        }
        self
    }

    fn child(&mut self, id: ChildId) -> &mut Child {
        self.children.get_mut(&id.0).expect("it has been added")
    }

    fn carry_out(&mut self, effect: Effect<Numbers>) {
        match effect {
            Effect::Plan { .. } => assert!(!std::mem::replace(&mut self.planning, true), "two plans in flight"),
            Effect::Add(id, role) => {
                assert!(self.children.values().all(|child| child.role != role), "two children for {role:?}");
                let child =
                    Child { role, running: false, stopping: false, assigned: None, last_revision: 0, last_tree: None };
                assert!(self.children.insert(id.0, child).is_none());
            }
            Effect::Spawn(id, _) => assert!(!std::mem::replace(&mut self.child(id).running, true), "two actors"),
            Effect::Assign { child: id, revision, job, delay } => {
                assert_eq!(self.expected.get(&id.0), Some(&revision), "the aggregator has not been told");
                if let Job::Prune(spared) = &job {
                    let mut working =
                        self.children.values().filter(|it| it.running).filter_map(|it| it.last_tree.as_ref());
                    let is_waiting = |tree| {
                        self.children.values().any(|it| it.assigned.is_none() && it.last_tree.as_ref() == Some(tree))
                    };
                    assert!(
                        working.all(|tree| spared.contains(tree) || is_waiting(tree)),
                        "a running tree is not spared"
                    );
                }
                let child = self.child(id);
                assert!(child.running && !child.stopping && revision >= child.last_revision);
                let line = format!(
                    "assign {}{}",
                    child.role.name(),
                    delay.map(|it| format!(" in {it:?}")).unwrap_or_default()
                );
                (child.last_revision, child.last_tree, child.assigned) =
                    (revision, job.tree().cloned(), Some((revision, job)));
                self.log.push(line);
            }
            Effect::CloseFence(id) => self.child(id).assigned = None,
            Effect::Stop(id) => self.child(id).stopping = true,
            Effect::Remove(id) => assert!(!self.children.remove(&id.0).unwrap().running, "removed while it runs"),
            Effect::ToAggregator(AggregatorMessage::Expect(expected)) => {
                self.expected = expected.children.iter().map(|child| (child.id.0, child.revision)).collect();
            }
            Effect::Dispatch => _ = self.send(Message::Dispatch),
            Effect::Confirmed(reply) => _ = reply.send(()),
            Effect::Forget(_) => {
                assert!(self.children.is_empty());
                self.forgotten = true;
            }
            Effect::Elsewhere(why) => self.log.push(format!("elsewhere {why:?}")),
            Effect::PlanAfter(delay) => self.log.push(format!("plan in {delay:?}")),
            Effect::Rollout(_)
            | Effect::Wake(_)
            | Effect::Show(..)
            | Effect::ShowPending(_)
            | Effect::CountCrash(..)
            | Effect::Approved(_)
            | Effect::ToAggregator(_) => {}
        }
    }

    fn planned(&mut self, outcome: PlanOutcome<Numbers>) -> &mut Self {
        if !self.planning {
            self.send(Message::RootChanged);
        }
        self.planning = false;
        self.send(Message::Planned(Box::new(outcome)))
    }

    fn report(&mut self, id: usize, step: Step) -> &mut Self {
        match self.children.get(&id).filter(|child| child.running).and_then(|child| child.assigned.as_ref()) {
            Some((revision, _)) => self.send(Message::Reported(ChildId(id), report(*revision, step, 0))),
            None => self,
        }
    }

    fn exit(&mut self, id: usize, exit: Exit) -> &mut Self {
        let Some(child) = self.children.get_mut(&id).filter(|child| child.running) else { return self };
        (child.running, child.stopping) = (false, false);
        self.send(Message::Exited(ChildId(id), exit))
    }

    /// Every stopping actor exits, and every other is done.
    fn settle(&mut self) {
        for id in (0..3).flat_map(|_| 0..12) {
            match self.children.get(&id).is_some_and(|child| child.stopping) {
                true => self.exit(id, Exit::Idle),
                false => self.report(id, Step::Done),
            };
        }
    }

    fn take_log(&mut self) -> Vec<String> {
        std::mem::take(&mut self.log)
    }
}

fn crash() -> Exit {
    Exit::Crashed(Stop::retry("it panicked").into_step(""))
}

#[test]
fn only_a_changed_tree_and_the_pruner_are_assigned_again() {
    let mut model = Model::new();
    assert_eq!(
        model.planned(plan(None, &[(1, 0), (2, 0)].into())).take_log(),
        ["assign 1", "assign 2", "assign (prune)"]
    );
    assert_eq!(model.planned(plan(None, &[(1, 0), (2, 0)].into())).take_log(), [""; 0]);
    assert_eq!(model.planned(plan(None, &[(1, 0), (2, 5)].into())).take_log(), ["assign 2", "assign (prune)"]);
}

#[test]
fn a_new_generation_beside_a_failing_watch_assigns_every_tree_again() {
    let mut model = Model::new();
    let at = |generation| PlanOutcome {
        root: Some(planned(generation, StoredStatus::Current)),
        watch_failing: true,
        ..plan(None, &[(1, 0)].into())
    };
    model.planned(at(1)).take_log();
    assert_eq!(model.planned(at(1)).take_log(), [""; 0]);
    assert_eq!(model.planned(at(2)).take_log(), ["assign 1", "assign (prune)"]);
}

#[test]
fn trees_wait_until_the_shared_one_has_been_done() {
    let mut model = Model::new();
    assert_eq!(model.planned(plan(Some(0), &[(1, 0)].into())).take_log(), ["assign (shared)"]);
    assert_eq!(model.report(0, Step::pending()).take_log(), [""; 0]);
    assert_eq!(model.report(0, Step::Done).take_log(), ["assign 1", "assign (prune)"]);
}

#[test]
fn a_crashed_tree_restarts_ever_later_and_an_idle_pruner_only_when_woken() {
    let mut model = Model::new();
    model.planned(plan(None, &[(1, 0)].into())).take_log();
    assert_eq!(model.exit(0, crash()).exit(0, crash()).take_log(), ["assign 1 in 100ms", "assign 1 in 200ms"]);
    assert_eq!(model.report(0, Step::Done).exit(0, crash()).take_log(), ["assign 1 in 100ms"]);
    assert_eq!(model.exit(1, Exit::Idle).take_log(), [""; 0]);
    assert_eq!(model.send(Message::WakeChild(ChildId(1))).take_log(), ["assign (prune)"]);
}

#[test]
fn a_pass_is_confirmed_only_by_a_plan_that_began_after_the_change() {
    let (mut model, (reply, mut confirmed)) = (Model::new(), oneshot::channel());
    model.send(Message::RootChanged).send(Message::RootChanged).send(Message::Confirm(reply));
    model.planned(PlanOutcome::nothing());
    assert!(confirmed.try_recv().is_err());
    model.planned(PlanOutcome::nothing());
    assert!(confirmed.try_recv().is_ok());
}

#[test]
fn a_root_that_is_anothers_is_announced_once_and_has_no_actor() {
    let mut model = Model::new();
    let elsewhere = || PlanOutcome { elsewhere: Some("theirs".into()), ..PlanOutcome::nothing() };
    model.planned(plan(None, &[(1, 0)].into())).take_log();
    model.planned(elsewhere()).planned(elsewhere()).settle();
    assert_eq!((model.take_log(), model.children.len()), (vec![r#"elsewhere Some("theirs")"#.to_owned()], 0));
}

#[derive(Clone, Debug)]
enum Event {
    Changed,
    Planned(Option<u8>, BTreeMap<u8, u8>),
    Paused,
    Done(usize),
    Exit(usize, u8),
    Wake(usize),
    AggregatorRestarted,
}

fn trees() -> impl Strategy<Value = (Option<u8>, BTreeMap<u8, u8>)> {
    (prop::option::of(0..2u8), prop::collection::btree_map(0..4u8, 0..3u8, 0..4))
}

fn play(events: Vec<Event>) -> Model {
    let mut model = Model::new();
    for event in events {
        match event {
            Event::Changed => model.send(Message::RootChanged),
            Event::Planned(shared, trees) => model.planned(plan(shared, &trees)),
            Event::Paused => model.planned(PlanOutcome { is_ours: true, ..PlanOutcome::nothing() }),
            Event::Done(id) => model.report(id, Step::Done),
            Event::Exit(id, how) => {
                model.exit(id, [Exit::Idle, Exit::Interrupted, crash()].into_iter().nth(how.into()).unwrap())
            }
            Event::Wake(id) => model.send(Message::WakeChild(ChildId(id))),
            Event::AggregatorRestarted => model.send(Message::AggregatorRestarted),
        };
    }
    model
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let event = prop_oneof![
        1 => Just(Event::Changed),
        3 => trees().prop_map(|(shared, trees)| Event::Planned(shared, trees)),
        1 => Just(Event::Paused),
        4 => (0..6usize).prop_map(Event::Done),
        4 => (0..6usize, 0..3u8).prop_map(|(id, how)| Event::Exit(id, how)),
        1 => (0..6usize).prop_map(Event::Wake),
        1 => Just(Event::AggregatorRestarted),
    ];
    prop::collection::vec(event, 0..40)
}

proptest! {
    #[test]
    fn after_any_history_exactly_the_last_plan_runs(events in events(), (shared, trees) in trees()) {
        let mut model = play(events);
        model.planned(plan(shared, &trees)).settle();
        let job = |child: &Child| (child.role.name().to_owned(), child.assigned.as_ref().map(|(_, job)| job.clone()));
        let mut found: BTreeMap<_, _> = model.children.values().map(job).collect();
        let Some(Some(Job::Prune(spared))) = found.remove("(prune)") else { panic!("there is no pruner") };
        let wanted = plan(shared, &trees).jobs;
        prop_assert!(spared.iter().eq(wanted.iter().filter_map(|(_, job)| job.tree())));
        prop_assert_eq!(found, wanted.into_iter().map(|(role, job)| (role.name().to_owned(), Some(job))).collect());
        prop_assert!(model.children.values().all(|child| child.running || child.role == Role::Prune));
    }

    #[test]
    fn after_any_history_a_deleted_root_is_fenced_at_once_and_then_forgotten(events in events()) {
        let (mut model, (reply, mut confirmed)) = (play(events), oneshot::channel());
        model.send(Message::Confirm(reply)).send(Message::RootGone);
        prop_assert!(confirmed.try_recv().is_ok() && model.children.values().all(|child| child.assigned.is_none()));
        model.settle();
        prop_assert!(model.forgotten);
    }
}
