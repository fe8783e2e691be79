//! The actors, and the one place that knows they run on ractor.
//!
//! Every actor takes a single message, "wake up", and then looks at what is new. Senders leave their news in shared
//! slots where the latest value wins, so a mailbox never holds more than one message.

mod aggregator;
mod crew;
mod finalize;
mod ledger;
mod post;
mod roots;
mod status;
mod status_patch;
mod supervisor;
mod worker;

use std::{
    marker::PhantomData,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use ractor::{Actor, ActorId, ActorProcessingErr, ActorRef, SupervisionEvent};

pub(crate) use self::{
    roots::Roots,
    supervisor::{contained, plan},
};
use crate::task::Task;

/// Why an actor ended against its will: a panic, or an error that it returned.
type Crash = ActorProcessingErr;

/// A timer of zero would spin without ever letting a paused clock advance.
const LEAST_DELAY: Duration = Duration::from_millis(1);

/// What an actor does.
pub(crate) trait Behaviour: Send + 'static {
    /// Handles whatever has happened since the last call.
    fn woken(&mut self) -> impl Future<Output = Result<(), Crash>> + Send;

    /// Handles the end of a child. An error ends this actor too.
    fn child_exited(&mut self, child: ActorId, crash: Option<Crash>) -> impl Future<Output = Result<(), Crash>> + Send {
        let _ = (child, crash);
        async { Ok(()) }
    }
}

struct Wake;

/// An actor's address. It exists before the actor does and carries over to a restarted one.
#[derive(Clone, Default)]
pub(crate) struct Mailbox(Arc<Slot>);

#[derive(Default)]
struct Slot {
    queued: AtomicBool,
    actor: Mutex<Option<ActorRef<Wake>>>,
}

impl Mailbox {
    /// Starts an actor at this address. It is idle until woken, and is killed when `parent` ends.
    pub(crate) async fn spawn<B: Behaviour>(&self, behaviour: B, parent: Option<&Mailbox>) -> Result<ActorId, Crash> {
        let shell = Shell { mailbox: self.clone(), behaviour: PhantomData::<fn(B)> };
        // Names are process-wide, so no actor has one.
        let (actor, _) = match parent.and_then(Mailbox::actor) {
            Some(parent) => Shell::spawn_linked(None, shell, Box::new(behaviour), parent.get_cell()).await?,
            None => Shell::spawn(None, shell, Box::new(behaviour)).await?,
        };
        Ok(actor.get_id())
    }

    fn actor(&self) -> Option<ActorRef<Wake>> {
        self.0.actor.lock().clone()
    }

    pub(crate) fn wake(&self) {
        if !self.0.queued.swap(true, Ordering::SeqCst)
            && let Some(actor) = self.actor()
        {
            // An actor that has ended needs no waking, and its successor starts with a pass.
            let _ = actor.cast(Wake);
        }
    }

    pub(crate) fn waker(&self) -> impl Fn() + Send + Sync + use<> {
        let mailbox = self.clone();
        move || mailbox.wake()
    }

    /// Wakes the actor later, unless the result is dropped first.
    fn wake_after(&self, delay: Duration) -> Task {
        let wake = self.waker();
        Task::spawn(async move {
            tokio::time::sleep(delay.max(LEAST_DELAY)).await;
            wake();
        })
    }

    /// Ends the actor once it has finished what it is doing.
    fn stop(&self) {
        self.actor().inspect(|actor| actor.stop(None));
    }

    /// Ends the actor and its descendants at their next await.
    pub(crate) fn kill(&self) {
        self.actor().inspect(|actor| actor.kill());
    }
}

struct Shell<B> {
    mailbox: Mailbox,
    behaviour: PhantomData<fn(B)>,
}

// The state and the handlers' futures are boxed because ractor keeps them inline for an idle actor's whole life.
impl<B: Behaviour> Actor for Shell<B> {
    type Msg = Wake;
    type State = Box<B>;
    type Arguments = Box<B>;

    async fn pre_start(&self, myself: ActorRef<Wake>, behaviour: Box<B>) -> Result<Box<B>, Crash> {
        *self.mailbox.0.actor.lock() = Some(myself);
        self.mailbox.0.queued.store(false, Ordering::SeqCst);
        Ok(behaviour)
    }

    async fn handle(&self, _: ActorRef<Wake>, Wake: Wake, behaviour: &mut Box<B>) -> Result<(), Crash> {
        self.mailbox.0.queued.store(false, Ordering::SeqCst);
        Box::pin(behaviour.woken()).await
    }

    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<Wake>,
        event: SupervisionEvent,
        behaviour: &mut Box<B>,
    ) -> Result<(), Crash> {
        let (child, crash) = match event {
            SupervisionEvent::ActorTerminated(child, ..) => (child, None),
            SupervisionEvent::ActorFailed(child, crash) => (child, Some(crash)),
            _ => return Ok(()),
        };
        Box::pin(behaviour.child_exited(child.get_id(), crash)).await
    }
}
