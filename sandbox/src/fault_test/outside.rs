//! A stand-in for a service outside the cluster, around whose calls a fault test kills the controller.

use std::{fmt, future::pending, sync::Arc};

use parking_lot::Mutex;

use crate::simulation::KillPoint;

/// The state of a fake outside service, such as a cloud's machines. Clones share it.
///
/// Make your fake's methods go through [`call`](Self::call), pass it to [`FaultTest::outside`](super::FaultTest::outside),
/// and check it in a step. It works without a fault test too.
#[derive(Default)]
pub struct Outside<T>(Arc<Mutex<(T, Option<KillPoint>)>>);

impl<T> Outside<T> {
    /// Makes one call to the service, which takes effect at once. A failure names it by `name`.
    pub async fn call<R>(&self, name: &str, call: impl FnOnce(&mut T) -> R) -> R {
        let kill_point = self.0.lock().1.clone();
        let dies =
            |when| kill_point.as_ref().is_some_and(|dies| dies(&format_args!("{when} the outside call `{name}`")));
        if dies("before") {
            return pending().await;
        }
        let answer = self.inspect(call);
        if dies("after") { pending().await } else { answer }
    }

    /// Reads or changes the state, as the test and not as the controller.
    pub fn inspect<R>(&self, inspect: impl FnOnce(&mut T) -> R) -> R {
        inspect(&mut self.0.lock().0)
    }
}

impl<T: Default> Outside<T> {
    pub(super) fn reset(&self, kill_point: KillPoint) {
        *self.0.lock() = (T::default(), Some(kill_point));
    }
}

impl<T> Clone for Outside<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: fmt::Debug> fmt::Debug for Outside<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inspect(|state| f.debug_tuple("Outside").field(state).finish())
    }
}
