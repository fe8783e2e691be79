//! One root's turns: what its passes call, and the task that keeps the record and wakes those whose turn has come.

use std::{
    collections::{BTreeMap, BTreeSet},
    panic::AssertUnwindSafe,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::FutureExt;
use parking_lot::Mutex;
use thiserror_ext::AsReport;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout_at},
};

use super::{
    Asking, Budget, Holders, Name, Names, NextPass, Now, Participant, PassTurns, TurnRequest, TurnSummary, TurnWait,
    disruptions::{Disruption, Witness},
    grant::Serial,
    ledgers::{Ledgers, StoredBudgets},
    observer::{Observer, Observers, Outdated},
    record::{self, Origin, RolloutRecord},
};
use crate::{
    Error, Key,
    cache::{Subscriber, Topic},
    client::{SERVER_TIMEOUT, backoff::Backoff},
    leadership::fence::Revision,
    metrics::TurnCounts,
    scope::Scope,
};

/// While a turn waits for a time, how often the wall clock is checked for a step, which no timer notices.
const CLOCK_CHECK: Duration = Duration::from_secs(20);

pub(crate) struct Turns {
    scope: Arc<Scope>,
    record: Key,
    state: Mutex<State>,
    outdated: Arc<Mutex<Outdated>>,
    /// Tells the task that it may have work.
    changed: Arc<Notify>,
    /// Tells passes that the task has done some.
    progressed: Notify,
}

struct State {
    ledgers: Ledgers,
    /// How far the record has caught up. `None` until it has been read.
    stored: Option<Serial>,
    /// The latest change that a pass waits for.
    awaited: Serial,
    /// The trees that were told to wait for the record.
    held_back: Names,
}

impl Turns {
    pub(crate) fn new(scope: Arc<Scope>, budgets: &[Budget]) -> Arc<Self> {
        let record = record::key(&scope, budgets.iter().find_map(|budget| budget.namespace.as_deref()));
        let mut ledgers = Ledgers::new(scope.services.config.request_deadline + SERVER_TIMEOUT);
        // The task may read the record at once, and keeps only what the budgets have a place for.
        ledgers.set_budgets(budgets);
        let state = Mutex::new(State { ledgers, stored: None, awaited: Serial::default(), held_back: Names::new() });
        let (outdated, changed, progressed) = Default::default();
        Arc::new(Self { scope, record, state, outdated, changed, progressed })
    }

    fn change<T>(&self, change: impl FnOnce(&mut Ledgers) -> T) -> T {
        let result = change(&mut self.state.lock().ledgers);
        self.changed.notify_waiters();
        result
    }

    pub(crate) fn set_budgets(&self, budgets: &[Budget], observers: Vec<Observer>) {
        let earlier = self.outdated.lock().observers.replace(observers);
        drop(earlier);
        self.change(|ledgers| ledgers.set_budgets(budgets));
    }

    pub(crate) fn set_approved(&self, tokens: BTreeSet<String>) {
        self.change(|ledgers| ledgers.set_approved(tokens));
    }

    pub(crate) fn set_participants(&self, participants: Vec<Participant>, is_retiring: bool) {
        self.change(|ledgers| ledgers.set_participants(participants, is_retiring));
    }

    pub(crate) fn crashed(&self, tree: &Name, revision: Revision, message: &str) {
        self.change(|ledgers| ledgers.crashed(tree, revision, message, now()));
    }

    pub(crate) fn holders(&self) -> Holders {
        self.state.lock().ledgers.holders()
    }

    /// Waits for the record to catch up with `serial`, and tells whether it has. If it cannot, `tree` is woken when it can.
    async fn is_stored(&self, serial: Serial, tree: &Name) -> bool {
        until(&self.progressed, || {
            let mut state = self.state.lock();
            if state.stored >= Some(serial) {
                return Some(true);
            }
            if state.awaited < serial {
                state.awaited = serial;
                self.changed.notify_waiters();
            }
            state.ledgers.failure.is_some().then(|| state.held_back.insert(tree.clone())).map(|_| false)
        })
        .await
    }

    /// Decides a request on all that the caches hold. Gives `None` if the plan lacks its budget.
    ///
    /// An answer that changes the record is given only once that is stored, and only if it is still the same then.
    pub(crate) async fn ask(&self, tree: &Name, request: &TurnRequest, asking: Asking) -> Option<Result<(), TurnWait>> {
        let mut needed = Serial::default();
        loop {
            if !self.is_stored(needed, tree).await {
                return Some(Err(TurnWait::Record));
            }
            let round = self.outdated.lock().round();
            until(&self.progressed, || (self.outdated.lock().rounds.1 >= round).then_some(())).await;
            let mut state = self.state.lock();
            let (answer, serial) = state.ledgers.ask(tree, request, asking, now())?;
            self.changed.notify_waiters();
            if state.stored >= Some(serial) {
                state.held_back.extend((answer == Err(TurnWait::Record)).then(|| tree.clone()));
                return Some(answer);
            }
            needed = serial;
        }
    }

    pub(crate) async fn held(&self, tree: &Name, budget: &'static str) -> Vec<TurnSummary> {
        self.is_stored(Serial::default(), tree).await;
        let state = self.state.lock();
        let Some(ledger) = state.ledgers.budgets.get(budget) else { return Vec::new() };
        ledger.grants.names_of(tree).iter().filter_map(|name| ledger.summary(budget, name)).collect()
    }

    /// The token that would hurry a turn which has just been told to wait, unless it has done so already.
    pub(crate) fn hurry_token(&self, TurnRequest { budget, name, terms, .. }: &TurnRequest) -> Option<String> {
        let state = self.state.lock();
        let ledger = state.ledgers.budgets.get(budget).filter(|_| terms.may_be_hurried)?;
        let approval =
            ledger.approvals.get(name).filter(|_| ledger.queue.entries.get(name).is_some_and(|it| !it.is_hurried));
        approval.map(|approval| super::hurried(&approval.token))
    }

    pub(crate) fn use_approval(&self, TurnRequest { budget, name, .. }: &TurnRequest) {
        self.change(|ledgers| {
            let used = ledgers.budgets.get_mut(budget).and_then(|ledger| ledger.approvals.remove(name));
            used.filter(|(_, approval)| !approval.is_spent).map(|_| ledgers.serial.advance());
        });
    }

    pub(crate) fn give_way(&self, TurnRequest { budget, name, .. }: &TurnRequest) {
        self.change(|ledgers| ledgers.budgets.get_mut(budget).map(|ledger| ledger.queue.set_aside(name, true)));
    }

    /// It waits for the first read of the record, so that a restart does not make the status flap.
    pub(crate) async fn pass_ended(&self, tree: &Name, pass: &PassTurns) -> NextPass {
        self.is_stored(Serial::default(), tree).await;
        self.change(|ledgers| ledgers.pass_ended(tree, pass, now()))
    }

    /// The task. `wake` gives a tree a pass, and `show` tells the aggregator.
    pub(crate) async fn run(self: Arc<Self>, wake: impl Fn(&Name), show: impl Fn(Arc<Holders>)) {
        futures::future::join(self.keep_record(), self.hand_out(wake, show)).await;
    }

    /// Lets passes that still wait here go on, once the task has been stopped.
    pub(crate) fn close(&self) {
        self.change(|ledgers| *ledgers = Ledgers::closed());
        self.outdated.lock().rounds.1 = u64::MAX;
        self.progressed.notify_waiters();
    }

    async fn hand_out(&self, wake: impl Fn(&Name), show: impl Fn(Arc<Holders>)) {
        let (index, outdated) = (self.scope.services.caches.index.clone(), self.outdated.clone());
        let mut observers = Observers {
            index,
            outdated,
            changed: self.changed.clone(),
            planned: Vec::new(),
            subscribers: BTreeMap::new(),
            timers: BTreeMap::new(),
        };
        let (mut shown, mut gauges) = (None, Gauges(&self.scope, Vec::new()));
        let mut clocks = now();
        loop {
            let mut changed = pin!(self.changed.notified());
            changed.as_mut().enable();
            let causes = observers.look().await;
            let (now, wall) = now();
            let has_stepped =
                wall.duration_since(clocks.1).as_secs().abs_diff((now - clocks.0).as_secs().cast_signed()) > 1;
            clocks = (now, wall);
            let (woken, timer) = {
                let State { ledgers, stored, .. } = &mut *self.state.lock();
                for ((budget, name), cause) in causes {
                    let found = Vec::from_iter(cause.map(|cause| Disruption::of(&name, cause)));
                    ledgers
                        .budgets
                        .get_mut(budget)
                        .map(|ledger| ledger.disruptions.set(Witness::Observer(name), found));
                }
                let timer = ledgers.advance((now, wall));
                let mut woken = std::mem::take(&mut ledgers.woken);
                woken.extend(ledgers.early().take_while(|_| has_stepped));
                gauges.set(ledgers.counts());
                let check = gauges.1.iter().any(|(_, counts)| counts[3] > 0).then(|| now + CLOCK_CHECK);
                // Under the lock, so that nothing is shown after `close`.
                let is_known = (stored.is_some() || ledgers.failure.is_some()) && !ledgers.budgets.is_empty();
                if let Some(holders) = is_known.then(|| ledgers.holders()).filter(|it| shown.as_deref() != Some(it)) {
                    show(shown.insert(Arc::new(holders)).clone());
                }
                (woken, timer.into_iter().chain(check).chain(observers.timers.values().copied()).min())
            };
            if self.outdated.lock().end_round() {
                self.progressed.notify_waiters();
            }
            woken.iter().for_each(&wake);
            match timer {
                Some(timer) => drop(timeout_at(timer, changed).await),
                None => changed.await,
            }
        }
    }

    /// Stores the ledgers whenever they change, and looks at the record whenever someone else has touched it.
    async fn keep_record(&self) {
        let (scope, key) = (&*self.scope, &self.record);
        let (cache, is_touched) = (record::cache(scope, key), Arc::new(AtomicBool::new(false)));
        let subscriber = Subscriber::new(&scope.services.caches.index, {
            let (is_touched, changed) = (is_touched.clone(), self.changed.clone());
            move || {
                is_touched.store(true, Ordering::SeqCst);
                changed.notify_waiters();
            }
        });
        subscriber.subscribe(Topic::Object(cache.id, key.clone()), None);
        // A watch that nothing follows is closed if it cannot start.
        subscriber.subscribe(Topic::Health(cache.id), None);
        let has_moved = |last: Option<&RolloutRecord>| {
            let cached = || cache.get(key).map(|record| record.version.to_string());
            is_touched.swap(false, Ordering::SeqCst) && cache.is_up() && cached() != last.map(|it| it.version.clone())
        };
        let (mut backoff, mut own) = (Backoff::up_to(scope.services.config.max_backoff), Vec::new());
        loop {
            // A layer of the embedder's client may panic, and without this task no turn would ever be granted.
            let followed = AssertUnwindSafe(self.follow_record(&mut own, &mut backoff, has_moved)).catch_unwind().await;
            match followed.unwrap_or(Ok(())) {
                Ok(()) | Err(Error::Superseded) => {}
                Err(error) => {
                    let detail = format!("no turn is granted without the rollout record: {}", error.as_report());
                    tracing::warn!(root = %scope.key, detail, "cannot use the rollout record");
                    // Only a write that succeeds shows that the failure is over.
                    self.change(|ledgers| (ledgers.failure = Some(detail), ledgers.serial.advance()));
                    self.progressed.notify_waiters();
                }
            }
            sleep(backoff.next()).await;
        }
    }

    /// Reads the record, and writes it until it turns out to have moved.
    ///
    /// `own` is what it holds unless someone else has written it: what was last known, and what was sent since.
    async fn follow_record(
        &self,
        own: &mut Vec<StoredBudgets>,
        backoff: &mut Backoff,
        has_moved: impl Fn(Option<&RolloutRecord>) -> bool,
    ) -> Result<(), Error> {
        let mut last = self.load(own).await?;
        loop {
            let work = || if has_moved(last.as_ref()) { Some(None) } else { self.unstored().map(Some) };
            let Some((serial, budgets)) = until(&self.changed, work).await else {
                backoff.reset();
                return Ok(());
            };
            own.extend((!own.contains(&budgets)).then(|| budgets.clone()));
            let existed = last.is_some();
            last = match record::store(&self.scope, &self.record, last.as_ref(), &budgets).await {
                Err(error) if error.code() == Some(409) || (existed && error.code() == Some(404)) => return Ok(()),
                stored => stored?,
            };
            *own = vec![budgets];
            if existed || last.as_ref().is_some_and(|last| last.origin == Origin::Runtime) {
                self.caught_up(serial);
                backoff.reset();
            }
        }
    }

    /// Reads the record. If another runtime has written it, that stands. If anyone else has, or it is gone, ours does.
    async fn load(&self, own: &mut Vec<StoredBudgets>) -> Result<Option<RolloutRecord>, Error> {
        let record = record::load(&self.scope, &self.record).await?;
        if record.is_none() && !own.is_empty() {
            // It must not be put back after the garbage collector, which may be ahead of the root's watch.
            self.scope.fetch(self.scope.kind(), &self.scope.key).await?;
        }
        let mut state = self.state.lock();
        let is_first = state.stored.is_none();
        let is_news = |it: &&RolloutRecord| {
            is_first || (it.origin == Origin::Runtime && it.budgets.as_ref().is_some_and(|it| !own.contains(it)))
        };
        if let Some(budgets) = record.as_ref().filter(is_news).and_then(RolloutRecord::trusted) {
            *own = vec![budgets.clone()];
            let written = state.stored.unwrap_or_default();
            state.ledgers.adopt(budgets, written, Instant::now());
        }
        let is_right = |it: &RolloutRecord| {
            it.is_owned
                && it.budgets == Some(state.ledgers.stored())
                && (it.origin == Origin::Runtime || (is_first && it.origin == Origin::Unsealed))
        };
        if record.as_ref().is_some_and(is_right) && (is_first || state.ledgers.failure.is_none()) {
            let serial = state.ledgers.serial;
            drop(state);
            self.caught_up(serial);
        } else {
            state.stored.get_or_insert_default();
            state.ledgers.serial.advance();
            self.changed.notify_waiters();
            self.progressed.notify_waiters();
        }
        Ok(record)
    }

    /// What to write, if the record is behind.
    fn unstored(&self) -> Option<(Serial, StoredBudgets)> {
        let State { ledgers, stored, awaited, .. } = &*self.state.lock();
        // A new record waits for the trees' first passes, unless one of them waits for it.
        let is_wanted = Some(ledgers.serial) > *stored && (ledgers.knows_past || Some(*awaited) > *stored);
        let may_write = || ledgers.has_participants() && self.scope.root().is_some_and(|root| !root.deleting);
        (is_wanted && may_write()).then(|| (ledgers.serial, ledgers.stored()))
    }

    fn caught_up(&self, serial: Serial) {
        let State { ledgers, stored, held_back, .. } = &mut *self.state.lock();
        (*stored, ledgers.failure) = (Some(serial), None);
        ledgers.woken.append(held_back);
        self.changed.notify_waiters();
        self.progressed.notify_waiters();
    }
}

fn now() -> Now {
    (Instant::now(), coppice_clock::now())
}

/// Waits until `check` gives a value. It runs again at each notification.
async fn until<T>(notify: &Notify, mut check: impl FnMut() -> Option<T>) -> T {
    loop {
        let mut notified = pin!(notify.notified());
        notified.as_mut().enable();
        match check() {
            Some(value) => return value,
            None => notified.await,
        }
    }
}

/// One root's share of the metric, which goes when this is dropped.
struct Gauges<'a>(&'a Scope, Vec<TurnCounts>);

impl Gauges<'_> {
    fn set(&mut self, counts: Vec<TurnCounts>) {
        if counts != self.1 {
            self.0.services.metrics.turns_moved(self.0.kind(), &self.1, &counts);
            self.1 = counts;
        }
    }
}

impl Drop for Gauges<'_> {
    fn drop(&mut self) {
        self.set(Vec::new());
    }
}
