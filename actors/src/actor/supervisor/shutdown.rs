//! Stores the trees' states at a shutdown, once the last pass has ended.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::sync::oneshot;

use crate::{
    Controller,
    actor::messages::{AggregatorMailbox, AggregatorMessage, Extent},
    cache::{Cache, Record},
    context::host::Unwritten,
    leadership::Leadership,
    scope::RootId,
};

const RETRY: Duration = Duration::from_millis(500);

/// `caches` hold the roots. It tries again while that may help, so the caller sets the deadline.
pub(super) async fn store_states<C: Controller>(
    leadership: &Leadership,
    caches: &[Arc<Cache>],
    aggregator: AggregatorMailbox<C>,
) {
    leadership.passes_ended().await;
    let store = async |root: Arc<Record>| {
        loop {
            let (reply, stored) = oneshot::channel();
            aggregator.send((RootId::of(&root), AggregatorMessage::Store(Extent::ReadBack, reply)));
            let Ok(Err(Unwritten::Failed(_))) = stored.await else { return };
            tokio::time::sleep(RETRY).await;
        }
    };
    let roots: Vec<_> = caches.iter().flat_map(|cache| cache.store.read().candidates(None, None)).collect();
    let stores: Vec<_> = roots.into_iter().map(store).collect();
    join_all(stores).await;
}
