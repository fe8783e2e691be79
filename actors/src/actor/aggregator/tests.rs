use std::{sync::Arc, time::Duration};

use proptest::prelude::*;
use tokio::time::Instant;

use super::{
    hold::Delays,
    state::{RootStatus, StatusEffect},
};
use crate::{
    Controller, Step, Stop,
    actor::{
        contained::Contained,
        messages::{
            AggregatorMessage as Message, ChildId, ExpectedChild, ExpectedReports, Role, StoredStatus, Written,
        },
        test_controller::{Numbers, planned, report},
    },
    context::host::Unwritten,
    leadership::fence::Revision,
};

type Status = <Numbers as Controller>::Status;

/// The aggregator's surroundings, with a clock that moves only when told to.
struct Model {
    state: RootStatus<Numbers>,
    start: Instant,
    now: Instant,
    timer: Option<Instant>,
    writing: bool,
    delays: Delays,
    /// Each status that was computed, and after how many milliseconds.
    writes: Vec<(u128, Status)>,
}

impl Model {
    fn new() -> Self {
        let now = Instant::now();
        Self {
            state: RootStatus::new(now, Duration::from_secs(60)),
            start: now,
            now,
            timer: None,
            writing: false,
            delays: Delays::default(),
            writes: Vec::new(),
        }
    }

    fn send(&mut self, message: Message<Numbers>) -> &mut Self {
        for effect in self.state.handle(message, self.now, || self.delays) {
            match effect {
                StatusEffect::Write(snapshot) | StatusEffect::Store(snapshot, _) => {
                    assert!(!std::mem::replace(&mut self.writing, true), "two writes in flight");
                    let status = snapshot.status(&Numbers, ("", &Default::default()), &Default::default(), None, false);
                    self.writes.push(((self.now - self.start).as_millis(), status));
                }
                StatusEffect::DueAt(at) => self.timer = Some(at),
                StatusEffect::CancelTimer => self.timer = None,
                StatusEffect::CheckClaim | StatusEffect::WarnOfContest => {}
                StatusEffect::Forget => self.state = Self::new().state,
            }
        }
        self
    }

    /// Expects one tree for each revision, which with `fresh` is also the first that it has had.
    fn expect(&mut self, stored: StoredStatus, revisions: &[Revision], fresh: bool) -> &mut Self {
        let child = |(at, &revision): (usize, &Revision)| {
            let (role, since) = (Role::Tree(at.to_string().into()), if fresh { revision } else { 1 });
            ExpectedChild { id: ChildId(at), role, tree: Some(Contained::new(0)), revision, since }
        };
        self.send(Message::Expect(Arc::new(ExpectedReports {
            root: Some(Arc::new(planned(1, stored))),
            children: revisions.iter().enumerate().map(child).collect(),
            revision: revisions.iter().copied().max().unwrap_or(0),
            retiring: false,
            elsewhere: false,
            suspended: None,
        })))
    }

    fn done(&mut self, tree: usize, revision: Revision, state: u8) -> &mut Self {
        self.send(Message::Report(ChildId(tree), report(revision, Step::Done, state)))
    }

    fn end_write(&mut self, written: Written) -> &mut Self {
        if std::mem::take(&mut self.writing) { self.send(Message::Written(written)) } else { self }
    }

    /// Lets time pass, during which each write succeeds at once.
    fn wait(&mut self, seconds: u64) -> &mut Self {
        let end = self.now + Duration::from_secs(seconds);
        while let Some(at) = self.end_write(Written::NOTHING).timer.take_if(|at| *at <= end) {
            self.now = self.now.max(at);
            self.send(Message::Due);
        }
        self.now = end;
        self
    }

    fn times(&self) -> Vec<u128> {
        self.writes.iter().map(|(at, _)| *at).collect()
    }

    fn trees(&mut self) -> Vec<(&str, u8)> {
        self.wait(100).writes.last().unwrap().1.1.iter().map(|(reason, state)| (reason.as_str(), *state)).collect()
    }
}

#[test]
fn a_busy_server_puts_off_a_pending_status_for_a_minute_and_bad_news_not_at_all() {
    let busy = || Model { delays: Delays { listed: None, is_busy: true }, ..Model::new() };
    assert_eq!(busy().expect(StoredStatus::Absent, &[1, 2], true).wait(100).times(), [60_000]);
    let failure = Message::Report(ChildId(0), report(1, Stop::fail("no").into_step(""), 0));
    assert_eq!(busy().expect(StoredStatus::Absent, &[1, 2], true).wait(10).send(failure).wait(100).times(), [10_000]);
}

#[test]
fn a_missing_report_is_waited_for_longer_the_more_the_stored_status_is_worth() {
    for (stored, first_write) in
        [(StoredStatus::Absent, 1000), (StoredStatus::Outdated, 5000), (StoredStatus::Current, 60_000)]
    {
        assert_eq!(Model::new().expect(stored, &[1, 2], true).done(0, 1, 0).wait(100).times(), [first_write]);
    }
    let failure = Message::Report(ChildId(0), report(1, Stop::fail("no").into_step(""), 0));
    assert_eq!(Model::new().expect(StoredStatus::Current, &[1, 2], true).send(failure).wait(100).times(), [5000]);
}

#[test]
fn a_new_revision_forgets_the_step_and_keeps_the_state_and_a_new_child_keeps_neither() {
    let mut model = Model::new();
    model.expect(StoredStatus::Absent, &[1, 2], false).done(0, 1, 7).done(1, 2, 8);
    assert_eq!(model.expect(StoredStatus::Absent, &[3, 2], false).trees(), [("Pending", 7), ("Done", 8)]);
    assert_eq!(model.expect(StoredStatus::Absent, &[4, 2], true).trees(), [("Pending", 0), ("Done", 8)]);
}

#[test]
fn a_recovered_report_never_replaces_one_that_came_directly() {
    let recovered = [1, 2].map(|revision| (ChildId(revision as usize - 1), report(revision, Step::Done, 1)));
    let mut model = Model::new();
    model.done(0, 1, 9).send(Message::Recover(recovered.into())).expect(StoredStatus::Current, &[1, 2], true);
    assert_eq!((model.times(), model.trees()), (vec![0], vec![("Done", 9), ("Done", 1)]));
}

#[test]
fn the_event_of_our_own_write_causes_no_other_and_someone_elses_does() {
    let mut model = Model::new();
    model.expect(StoredStatus::Absent, &[], true).send(Message::StatusChanged(5));
    assert_eq!(model.end_write(Written::Done { sent: Some((0, 5)), brief: false, recheck: None }).wait(1).times(), [0]);
    assert_eq!(model.send(Message::StatusChanged(6)).wait(1).times(), [0, 1000]);
}

#[test]
fn a_root_that_has_come_back_is_not_forgotten() {
    let mut model = Model::new();
    model.expect(StoredStatus::Absent, &[7], true).send(Message::Forget(5)).done(0, 7, 1);
    assert_eq!(model.trees(), [("Done", 1)]);
    assert_eq!(model.send(Message::Forget(7)).send(Message::StatusChanged(9)).wait(9).times(), [0]);
}

#[test]
fn a_failed_write_is_retried_with_backoff() {
    let mut model = Model::new();
    model.expect(StoredStatus::Absent, &[], true);
    for _ in 0..3 {
        model.now = model.end_write(Written::Failed(Unwritten::TooLarge)).timer.take().unwrap();
        model.send(Message::Due);
    }
    assert_eq!(model.times(), [0, 100, 300, 700]);
}

const TREES: usize = 4;
const CURRENT: Revision = 3;

#[derive(Clone, Debug)]
enum Event {
    Report { tree: usize, revision: Revision, done: bool, state: u8 },
    Expect,
    Wait(u64),
    WriteFails,
}

/// At most one report for each tree and revision, among other events in any order.
fn events() -> impl Strategy<Value = Vec<Event>> {
    let reports = prop::collection::hash_map((0..TREES, 1..=CURRENT), any::<(bool, u8)>(), 0..=TREES * 3);
    let others = prop::collection::vec(prop_oneof![(0..3u64).prop_map(Event::Wait), Just(Event::WriteFails)], 0..8);
    let events = (reports, others).prop_map(|(reports, others)| {
        let reports =
            reports.into_iter().map(|((tree, revision), (done, state))| Event::Report { tree, revision, done, state });
        reports.chain(others).chain([Event::Expect]).collect::<Vec<_>>()
    });
    events.prop_shuffle()
}

proptest! {
    #[test]
    fn in_any_order_the_status_ends_with_the_current_reports_and_is_never_done_before_them(events in events()) {
        let (mut model, mut current) = (Model::new(), [None; TREES]);
        for event in events {
            match event {
                Event::Report { tree, revision, done, state } => {
                    let step = if done { Step::Done } else { Stop::fail("no").into_step("") };
                    current[tree] = (revision == CURRENT).then_some((if done { "Done" } else { "Failed" }, state)).or(current[tree]);
                    model.send(Message::Report(ChildId(tree), report(revision, step, state)))
                }
                Event::Expect => model.expect(StoredStatus::Absent, &[CURRENT; TREES], false),
                Event::Wait(seconds) => model.wait(seconds),
                Event::WriteFails => model.end_write(Written::Failed(Unwritten::TooLarge)),
            };
            let all_done = current.iter().all(|tree| matches!(tree, Some(("Done", _))));
            prop_assert!(all_done || model.writes.iter().all(|(_, (reason, _))| reason != "Done"));
        }
        for (found, current) in model.trees().into_iter().zip(current) {
            prop_assert_eq!(found, current.unwrap_or(("Pending", found.1)));
        }
        prop_assert!(model.timer.is_none() && model.times().windows(2).all(|pair| pair[1] - pair[0] >= 50));
    }
}
