//! kube's reflectors, for all that a pass reads.

use std::{collections::HashMap, fmt::Debug, future::ready, hash::Hash};

use futures::{Stream, StreamExt, stream};
use k8s_openapi::api::apps::v1::DaemonSet;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject},
    runtime::{
        WatchStreamExt,
        reflector::{Store, store::Writer},
        watcher,
    },
};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::{manifests::kind_of, resources::Pool};
use crate::{Result, site::NAMESPACE};

pub(super) struct Caches {
    pub(super) pools: Store<Pool>,
    pub(super) sets: Store<DaemonSet>,
    /// The few objects that all trees rely on, by kind.
    pub(super) shared: HashMap<ApiResource, Store<DynamicObject>>,
}

impl Caches {
    /// Returns once all are listed, with a stream that yields after any of them has changed.
    pub(super) async fn start(
        client: &Client,
        objects: &[DynamicObject],
    ) -> Result<(Self, impl Stream<Item = ()> + use<>)> {
        let (changed, changes) = watch::channel(());
        let all = watcher::Config::default;
        let pools = reflect(Api::all(client.clone()), all(), (), &changed);
        let sets = reflect(Api::namespaced(client.clone(), NAMESPACE), all(), (), &changed);
        let mut shared = HashMap::new();
        for object in objects {
            shared.entry(kind_of(object)?).or_insert_with_key(|kind| {
                let alone = objects.iter().filter(|other| other.types == object.types).count() == 1;
                let config = if alone { all().fields(&format!("metadata.name={}", object.name_any())) } else { all() };
                let api = match object.namespace() {
                    Some(namespace) => Api::namespaced_with(client.clone(), &namespace, kind),
                    None => Api::all_with(client.clone(), kind),
                };
                reflect(api, config, kind.clone(), &changed)
            });
        }
        let caches = Self { pools, sets, shared };
        caches.pools.wait_until_ready().await?;
        caches.sets.wait_until_ready().await?;
        for store in caches.shared.values() {
            store.wait_until_ready().await?;
        }
        let next = async |mut changes: watch::Receiver<()>| changes.changed().await.ok().map(|()| ((), changes));
        Ok((caches, stream::unfold(changes, next)))
    }
}

fn reflect<K>(api: Api<K>, config: watcher::Config, kind: K::DynamicType, changed: &watch::Sender<()>) -> Store<K>
where
    K: Resource<DynamicType: Clone + Eq + Hash + Send + Sync>
        + Clone
        + DeserializeOwned
        + Debug
        + Send
        + Sync
        + 'static,
{
    let (writer, changed) = (Writer::new(kind), changed.clone());
    let store = writer.as_reader();
    let events =
        watcher(api, config).default_backoff().modify(|it| it.meta_mut().managed_fields = None).reflect(writer);
    tokio::spawn(events.map(move |_| changed.send_replace(())).for_each(ready));
    store
}
