//! Turns a controller's outside triggers into messages.

use std::{convert::Infallible, future::pending, panic::AssertUnwindSafe, pin::pin, sync::Arc};

use futures::{FutureExt, StreamExt};

use super::{RESTART_DELAY, Registered};
use crate::{
    Controller, Trigger,
    actor::messages::{SupervisorMailbox, SupervisorMessage},
    cache::{Cache, Record},
    error::panic_text,
    scope::RootId,
};

/// `caches` hold the roots. A stream that panics is asked for again.
pub(super) async fn follow<C: Controller>(
    registered: &Registered<C>,
    caches: &[Arc<Cache>],
    supervisor: &SupervisorMailbox<C>,
) -> Infallible {
    let wake_root = |root: Arc<Record>| supervisor.send((RootId::of(&root), SupervisorMessage::Triggered));
    let deliver = |trigger| match trigger {
        Trigger::Tree(root, tree) => _ = registered.handle.wake(root, &tree),
        Trigger::Root(root) => caches.iter().filter_map(|cache| cache.get(&root)).for_each(wake_root),
        Trigger::All => caches.iter().flat_map(|cache| cache.store.read().candidates(None, None)).for_each(wake_root),
    };
    loop {
        let deliver_all = async {
            let mut triggers = pin!(registered.controller.triggers());
            while let Some(trigger) = triggers.next().await {
                deliver(trigger);
                // A stream that is always ready must not keep the thread.
                tokio::task::consume_budget().await;
            }
        };
        let Err(panic) = AssertUnwindSafe(deliver_all).catch_unwind().await else { return pending().await };
        tracing::error!(error = panic_text(&*panic), "restarting the stream of triggers");
        tokio::time::sleep(RESTART_DELAY).await;
    }
}
