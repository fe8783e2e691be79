//! A tree's place in the handle, the metrics and the Events.

use std::sync::Arc;

use tokio::time::Instant;

use super::{
    events::EventRecorder,
    handle::Handle,
    registry::{RegisteredTree, TreeId, Waker},
};
use crate::{Step, scope::Scope, trace::TreeTrace};

/// Dropping it takes the tree out of all three.
pub(crate) struct TreeRegistration {
    handle: Handle,
    scope: Arc<Scope>,
    name: Arc<str>,
    waker: Waker,
    label: &'static str,
    recorder: EventRecorder,
}

impl TreeRegistration {
    pub(crate) fn new(handle: Handle, scope: Arc<Scope>, name: Arc<str>, waker: Waker, trace: Arc<TreeTrace>) -> Self {
        let step = Step::pending();
        scope.services.metrics.tree_moved(scope.kind(), None, Some(step.label()));
        let registration = Self { handle, scope, name, waker, label: step.label(), recorder: EventRecorder::default() };
        let tree = RegisteredTree { step, since: Instant::now(), trace, waker: registration.waker.clone() };
        registration.handle.0.lock().insert(registration.id(), tree);
        registration
    }

    fn id(&self) -> TreeId {
        (self.scope.key.clone(), self.name.clone())
    }

    pub(crate) fn show(&mut self, step: &Step) {
        self.recorder.observe(&self.scope, &self.name, step);
        self.set(step);
    }

    /// It is no news, and so no Event, that a pass follows an edit.
    pub(crate) fn show_pending(&mut self) {
        self.set(&Step::pending());
    }

    fn set(&mut self, step: &Step) {
        let before = std::mem::replace(&mut self.label, step.label());
        self.scope.services.metrics.tree_moved(self.scope.kind(), Some(before), Some(step.label()));
        self.handle.0.lock().update(&self.id(), &self.waker, Some(step));
    }
}

impl Drop for TreeRegistration {
    fn drop(&mut self) {
        self.scope.services.metrics.tree_moved(self.scope.kind(), Some(self.label), None);
        self.handle.0.lock().update(&self.id(), &self.waker, None);
    }
}
