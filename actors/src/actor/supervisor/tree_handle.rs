//! The supervisor's handle on one child's actor.

use std::sync::Arc;

use crate::{
    Cause, Controller, Handle,
    actor::{
        mailbox::{ActorId, Crash, Mailbox},
        messages::{ChildId, Exit, Report, Role, SupervisorMessage, TreeMessage},
        tree::{Peers, Reporter, TreeActor, TreeSetup, crash_step},
    },
    cache::{LazyCause, Subscriber},
    observe::registration::TreeRegistration,
    scope::Scope,
    trace::TreeTrace,
    write::WriteLimits,
};

/// It outlasts the actor, and dropping it closes the write fence.
pub(super) struct TreeHandle<C: Controller> {
    pub(super) role: Role,
    pub(super) mailbox: Mailbox<TreeMessage<C>>,
    pub(super) limits: Arc<WriteLimits>,
    pub(super) trace: Arc<TreeTrace>,
    /// What a child has read whose actor exists only while it has work.
    subscriber: Option<Arc<Subscriber>>,
    pub(super) registration: Option<Box<TreeRegistration>>,
}

impl<C: Controller> TreeHandle<C> {
    pub(super) fn new(role: Role, scope: &Arc<Scope>, handle: &Handle) -> Self {
        let (mailbox, trace) = (Mailbox::new(), Arc::default());
        let registration = match &role {
            Role::Tree(name) => {
                let wake = waker(&mailbox, &trace);
                let waker = Arc::new(move || wake(&|| Cause::Trigger));
                Some(Box::new(TreeRegistration::new(handle.clone(), scope.clone(), name.clone(), waker, trace.clone())))
            }
            _ => None,
        };
        Self { role, mailbox, limits: Arc::default(), trace, subscriber: None, registration }
    }

    pub(super) async fn spawn(
        &mut self,
        peers: &Arc<Peers<C>>,
        scope: &Arc<Scope>,
        id: ChildId,
        reported: Option<Arc<Report<C::State>>>,
        is_unchanged: bool,
    ) -> Result<ActorId, Crash> {
        let index = &scope.services.caches.index;
        let subscriber = if self.role.is_long_lived() {
            Arc::new(Subscriber::with_causes(index, waker(&self.mailbox, &self.trace)))
        } else {
            let (supervisor, scope, trace) = (peers.supervisor.clone(), scope.clone(), self.trace.clone());
            let wake = move |cause: LazyCause| {
                trace.wake(cause(), || supervisor.send((scope.id(), SupervisorMessage::WakeChild(id))))
            };
            self.subscriber.get_or_insert_with(|| Arc::new(Subscriber::with_causes(index, wake))).clone()
        };
        let (role, mailbox, limits) = (self.role.clone(), self.mailbox.clone(), self.limits.clone());
        let reporter =
            Arc::new(Reporter { peers: peers.clone(), scope: scope.clone(), id, role, last: reported.into() });
        self.trace.set_subscriber(&subscriber);
        let setup = TreeSetup { reporter, mailbox, limits, trace: self.trace.clone(), subscriber, is_unchanged };
        Ok(self.mailbox.spawn(TreeActor::new(setup), peers.supervisor.as_parent()).await?.0)
    }

    pub(super) fn wake(&self, cause: Cause) {
        let send = || self.mailbox.send(TreeMessage::Wake);
        // The caches wake a short-lived child through the supervisor, and have noted why.
        if self.role.is_long_lived() { self.trace.wake(cause, send) } else { send() }
    }

    /// Takes in what was sent to the actor up to this moment, which may be after its end.
    pub(super) fn close(&mut self, exit: Exit) -> Exit {
        let unread = self.mailbox.close();
        match exit {
            _ if unread.iter().any(|message| matches!(message, TreeMessage::Assign { .. })) => Exit::Interrupted,
            Exit::Idle if !unread.is_empty() => Exit::Interrupted,
            exit => exit,
        }
    }
}

impl<C: Controller> Drop for TreeHandle<C> {
    fn drop(&mut self) {
        self.limits.fence.close();
    }
}

fn waker<C: Controller>(
    mailbox: &Mailbox<TreeMessage<C>>,
    trace: &Arc<TreeTrace>,
) -> impl Fn(LazyCause) + Send + Sync + use<C> {
    let (mailbox, trace) = (mailbox.clone(), trace.clone());
    move |cause| trace.wake(cause(), || mailbox.send(TreeMessage::Wake))
}

pub(super) fn exit(crash: Option<Crash>) -> Exit {
    crash.map_or(Exit::Idle, |crash| Exit::Crashed(crash_step(&crash)))
}
