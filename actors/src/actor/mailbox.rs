//! Mailboxes in which a message replaces an older one on the same subject, and the one place that knows of ractor.

use std::{
    collections::VecDeque,
    hash::Hash,
    panic::AssertUnwindSafe,
    sync::{Arc, Weak},
    time::Duration,
};

use foldhash::fast::RandomState;
use futures::{FutureExt, future::BoxFuture};
use indexmap::IndexMap;
use parking_lot::Mutex;
pub(super) use ractor::ActorId;
use ractor::{ActorCell, ActorProcessingErr, ActorRef, SupervisionEvent};
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;

/// Why an actor ended against its will: a panic, or an error that it returned.
pub(super) type Crash = ActorProcessingErr;

/// A task that ends with its owner.
pub(super) type Task = AbortOnDropHandle<()>;

/// A timer of zero would spin without ever letting a paused clock advance.
const LEAST_DELAY: Duration = Duration::from_millis(1);

pub(super) trait Message: Send + 'static {
    type Subject: Clone + Eq + Hash + Send + 'static;

    /// With `None` the message is always delivered. Its senders must then be bounded some other way.
    fn subject(&self) -> Option<Self::Subject>;
}

pub(super) trait Actor: Send + 'static {
    type Message: Message;

    /// An error ends the actor.
    fn handle(&mut self, message: Self::Message) -> impl Future<Output = Result<(), Crash>> + Send;

    fn child_exited(&mut self, child: ActorId, crash: Option<Crash>) -> impl Future<Output = Result<(), Crash>> + Send {
        let _ = (child, crash);
        async { Ok(()) }
    }
}

/// A place in an actor's queue.
enum Delivery<M: Message> {
    Latest(M::Subject),
    Once(M),
}

type Queue<M> = Mutex<VecDeque<Delivery<M>>>;

/// What goes through ractor's own queue, once for each [`Delivery`]. It is the same for all actors, so that ractor is
/// compiled once.
struct Ring;

/// An actor's address. It exists before the actor does, and carries over to a restarted one.
pub(super) struct Mailbox<M: Message>(Arc<Mutex<Waiting<M>>>);

struct Waiting<M: Message> {
    actor: Option<ActorRef<Ring>>,
    /// The actor owns it, so whoever waits for a reply finds out when the actor ends.
    queue: Weak<Queue<M>>,
    latest: IndexMap<M::Subject, M, RandomState>,
}

impl<M: Message> Mailbox<M> {
    pub(super) fn new() -> Self {
        Self(Arc::new(Mutex::new(Waiting { actor: None, queue: Weak::new(), latest: IndexMap::default() })))
    }

    /// Starts an actor here, with no message waiting. It is killed when `parent` ends.
    pub(super) async fn spawn<A: Actor<Message = M>>(
        &self,
        actor: A,
        parent: Option<Parent>,
    ) -> Result<(ActorId, JoinHandle<()>), Crash> {
        spawn(Box::new((actor, self.clone(), Arc::default())), parent).await
    }

    pub(super) fn as_parent(&self) -> Option<Parent> {
        self.0.lock().actor.as_ref().map(|actor| Parent(actor.get_cell()))
    }

    /// A message keeps the place in the queue of the one that it replaces.
    pub(super) fn send(&self, message: M) {
        let mut waiting = self.0.lock();
        let delivery: Delivery<M> = match message.subject() {
            None => Delivery::Once(message),
            Some(subject) => match waiting.latest.insert(subject.clone(), message) {
                None => Delivery::Latest(subject),
                // It may hold the last reference to something that sends when dropped.
                Some(replaced) => return drop((waiting, replaced)),
            },
        };
        // An actor that has ended needs no message, and its successor is told all that it needs.
        if let Some((actor, queue)) = waiting.actor.as_ref().zip(waiting.queue.upgrade()) {
            queue.lock().push_back(delivery);
            let _ = actor.cast(Ring);
        }
    }

    /// Sends later, unless the result is dropped first.
    pub(super) fn send_after(&self, delay: Duration, message: M) -> Task {
        let mailbox = self.clone();
        Task::new(tokio::spawn(async move {
            tokio::time::sleep(delay.max(LEAST_DELAY)).await;
            mailbox.send(message);
        }))
    }

    /// Takes the waiting message on a subject, so that it is not delivered.
    pub(super) fn take(&self, subject: &M::Subject) -> Option<M> {
        let mut waiting = self.0.lock();
        let message = waiting.latest.swap_remove(subject);
        if waiting.latest.is_empty() {
            // Most actors now stay idle for a long time.
            waiting.latest.shrink_to_fit();
        }
        message
    }

    /// Forgets an actor that has ended, and returns the messages that it did not read.
    pub(super) fn close(&self) -> Vec<M> {
        let mut waiting = self.0.lock();
        waiting.actor = None;
        std::mem::take(&mut waiting.latest).into_values().collect()
    }

    /// Ends the actor once it has finished what it is doing.
    pub(super) fn stop(&self) {
        self.0.lock().actor.as_ref().inspect(|actor| actor.stop(None));
    }

    /// Ends the actor and its descendants at their next await.
    pub(super) fn kill(&self) {
        let Some(actor) = self.0.lock().actor.clone() else { return };
        actor.kill();
        kill_children(&actor);
    }
}

impl<M: Message> Clone for Mailbox<M> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

pub(super) struct Parent(ActorCell);

/// An actor and its mailbox without their types.
trait Hosted: Send {
    fn start(&self, address: ActorRef<Ring>);
    fn deliver(&mut self) -> BoxFuture<'_, Result<(), Crash>>;
    fn child_exited(&mut self, child: ActorId, crash: Option<Crash>) -> BoxFuture<'_, Result<(), Crash>>;
}

impl<A: Actor> Hosted for (A, Mailbox<A::Message>, Arc<Queue<A::Message>>) {
    fn start(&self, address: ActorRef<Ring>) {
        let waiting = Waiting { actor: Some(address), queue: Arc::downgrade(&self.2), latest: IndexMap::default() };
        let earlier = std::mem::replace(&mut *self.1.0.lock(), waiting);
        drop(earlier);
    }

    fn deliver(&mut self) -> BoxFuture<'_, Result<(), Crash>> {
        let (actor, mailbox, queue) = self;
        let mut queue = queue.lock();
        let delivery = queue.pop_front();
        if queue.is_empty() {
            queue.shrink_to_fit();
        }
        drop(queue);
        Box::pin(async {
            let message = delivery.and_then(|delivery| match delivery {
                Delivery::Latest(subject) => mailbox.take(&subject),
                Delivery::Once(message) => Some(message),
            });
            let Some(message) = message else { return Ok(()) };
            actor.handle(message).await
        })
    }

    fn child_exited(&mut self, child: ActorId, crash: Option<Crash>) -> BoxFuture<'_, Result<(), Crash>> {
        Box::pin(self.0.child_exited(child, crash))
    }
}

fn spawn(
    actor: Box<dyn Hosted>,
    parent: Option<Parent>,
) -> BoxFuture<'static, Result<(ActorId, JoinHandle<()>), Crash>> {
    Box::pin(async {
        // Names are process-wide, so no actor has one.
        let (address, task) = match parent {
            Some(Parent(parent)) => ractor::Actor::spawn_linked(None, Adapter, actor, parent).await?,
            None => ractor::Actor::spawn(None, Adapter, actor).await?,
        };
        Ok((address.get_id(), task))
    })
}

/// Kills them oldest first. ractor would do it in the order of a hash map, and a run would not repeat.
fn kill_children(parent: &ActorCell) {
    let mut children = parent.get_children();
    children.sort_by_key(|child| child.get_id().pid());
    children.iter().for_each(ActorCell::kill);
}

/// Runs a handler, and kills the actor's children if that ends the actor.
async fn or_kill_children(actor: &ActorCell, handler: BoxFuture<'_, Result<(), Crash>>) -> Result<(), Crash> {
    let outcome = AssertUnwindSafe(handler).catch_unwind().await;
    if !matches!(outcome, Ok(Ok(()))) {
        kill_children(actor);
    }
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

struct Adapter;

// The state and the handlers' futures are boxed because ractor keeps them inline for an idle actor's whole life. The
// macro writes the trait in whichever of its two forms the features of the embedder's build give it.
#[ractor::actor(message = Ring, state = Box<dyn Hosted>, arguments = Box<dyn Hosted>)]
impl Adapter {
    async fn pre_start(&self, myself: ActorRef<Ring>, actor: Box<dyn Hosted>) -> Result<Box<dyn Hosted>, Crash> {
        actor.start(myself);
        Ok(actor)
    }

    async fn handle(&self, myself: ActorRef<Ring>, _: Ring, actor: &mut Box<dyn Hosted>) -> Result<(), Crash> {
        or_kill_children(&myself, actor.deliver()).await
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<Ring>,
        event: SupervisionEvent,
        actor: &mut Box<dyn Hosted>,
    ) -> Result<(), Crash> {
        let handled = match event {
            SupervisionEvent::ActorTerminated(child, ..) => actor.child_exited(child.get_id(), None),
            SupervisionEvent::ActorFailed(child, crash) => actor.child_exited(child.get_id(), Some(crash)),
            _ => return Ok(()),
        };
        or_kill_children(&myself, handled).await
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;

    impl Message for (Option<u8>, u32) {
        type Subject = u8;

        fn subject(&self) -> Option<u8> {
            self.0
        }
    }

    struct Echo(mpsc::UnboundedSender<(Option<u8>, u32)>);

    impl Actor for Echo {
        type Message = (Option<u8>, u32);

        async fn handle(&mut self, message: Self::Message) -> Result<(), Crash> {
            Ok(self.0.send(message)?)
        }
    }

    #[tokio::test]
    async fn the_latest_message_on_a_subject_takes_the_place_of_the_first() {
        let ((sender, mut received), mailbox) = (mpsc::unbounded_channel(), Mailbox::new());
        mailbox.spawn(Echo(sender), None).await.unwrap();
        mailbox.send((Some(1), 0));
        mailbox.send((None, 0));
        (1..=10_000).for_each(|value| mailbox.send((Some(1), value)));
        mailbox.send((None, 1));
        for expected in [(Some(1), 10_000), (None, 0), (None, 1)] {
            assert_eq!(received.recv().await, Some(expected));
        }
    }
}
