//! Values of the embedder's types, in a form that the supervisor and the aggregator can hold without risk.

use std::{
    ops::Deref,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use crate::error::panic_text;

/// A shared value whose `PartialEq` and `Drop` may panic without harm, and whose `Clone` is never called.
#[derive(Debug)]
pub(super) struct Contained<T>(Option<Arc<T>>);

impl<T> Contained<T> {
    pub(super) fn new(value: T) -> Self {
        Self(Some(Arc::new(value)))
    }

    pub(super) fn shared(&self) -> &Arc<T> {
        self.0.as_ref().expect("only `drop` takes it")
    }
}

impl<T> Deref for Contained<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.shared()
    }
}

impl<T> Clone for Contained<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// Values that cannot be compared differ, which at worst costs a pass.
impl<T: PartialEq> PartialEq for Contained<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(self.shared(), other.shared()) || caught::<T, _>("comparing", || **self == **other) == Some(true)
    }
}

impl<T> Drop for Contained<T> {
    fn drop(&mut self) {
        caught::<T, _>("dropping", || drop(self.0.take()));
    }
}

fn caught<T, R>(action: &str, run: impl FnOnce() -> R) -> Option<R> {
    let value = std::any::type_name::<T>();
    let log = |error: &str| tracing::error!(action, value, error, "a method of a controller's type panicked");
    catch_unwind(AssertUnwindSafe(run)).map_err(|panic| log(panic_text(&*panic))).ok()
}
