//! The supervisor's handle on one child's actor.

use std::sync::Arc;

use crate::{
    Controller, Handle, Stop,
    actor::{
        mailbox::{ActorId, Crash, Mailbox},
        messages::{ChildId, Exit, Report, Role, SupervisorMessage, TreeMessage},
        tree::{Overrun, Peers, Reporter, TreeActor, TreeSetup},
    },
    cache::Subscriber,
    observe::registration::TreeRegistration,
    scope::Scope,
    write::WriteLimits,
};

/// It outlasts the actor, and dropping it closes the write fence.
pub(super) struct TreeHandle<C: Controller> {
    pub(super) role: Role,
    pub(super) mailbox: Mailbox<TreeMessage<C>>,
    pub(super) limits: Arc<WriteLimits>,
    /// What a child has read whose actor exists only while it has work.
    subscriber: Option<Arc<Subscriber>>,
    pub(super) registration: Option<Box<TreeRegistration>>,
}

impl<C: Controller> TreeHandle<C> {
    pub(super) fn new(role: Role, scope: &Arc<Scope>, handle: &Handle) -> Self {
        let mailbox = Mailbox::new();
        let registration = match &role {
            Role::Tree(name) => {
                let waker = Arc::new(waker(&mailbox));
                Some(Box::new(TreeRegistration::new(handle.clone(), scope.clone(), name.clone(), waker)))
            }
            _ => None,
        };
        Self { role, mailbox, limits: Arc::default(), subscriber: None, registration }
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
            Arc::new(Subscriber::new(index, waker(&self.mailbox)))
        } else {
            let (supervisor, scope) = (peers.supervisor.clone(), scope.clone());
            let wake = move || supervisor.send((scope.id(), SupervisorMessage::WakeChild(id)));
            self.subscriber.get_or_insert_with(|| Arc::new(Subscriber::new(index, wake))).clone()
        };
        let (role, mailbox, limits) = (self.role.clone(), self.mailbox.clone(), self.limits.clone());
        let reporter =
            Arc::new(Reporter { peers: peers.clone(), scope: scope.clone(), id, role, last: reported.into() });
        let setup = TreeSetup { reporter, mailbox, limits, subscriber, is_unchanged };
        Ok(self.mailbox.spawn(TreeActor::new(setup), peers.supervisor.as_parent()).await?.0)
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

fn waker<C: Controller>(mailbox: &Mailbox<TreeMessage<C>>) -> impl Fn() + Send + Sync + use<C> {
    let mailbox = mailbox.clone();
    move || mailbox.send(TreeMessage::Wake)
}

pub(super) fn exit(crash: Option<Crash>) -> Exit {
    let Some(crash) = crash else { return Exit::Idle };
    let stop = match crash.downcast_ref::<Overrun>() {
        Some(overrun) => Stop::retry(overrun.to_string()).reason("DeadlineExceeded"),
        None => Stop::retry(format!("the pass panicked: {crash}")).reason("Panicked"),
    };
    Exit::Crashed(stop.into_step(""))
}
