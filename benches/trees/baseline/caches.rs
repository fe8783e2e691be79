//! kube's reflectors, for all that a pass reads.

use std::{collections::HashMap, fmt::Debug, future::ready, hash::Hash};

use futures::{Stream, StreamExt, stream};
use k8s_openapi::{
    api::{
        apps::v1::DaemonSet,
        core::v1::{Service, ServiceAccount},
        networking::v1::NetworkPolicy,
        rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding},
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client, Resource,
    api::{ApiResource, DynamicObject},
    runtime::{
        WatchStreamExt,
        reflector::{Store, store::Writer},
        watcher,
    },
};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use crate::{
    Result,
    api::{crd, machine_config::MachineConfigPool, openshift::SecurityContextConstraints, topology},
    manifests::EXPORTER_ACCOUNT,
    site::NAMESPACE,
};

pub(super) struct Caches {
    pub(super) pools: Store<MachineConfigPool>,
    pub(super) sets: Store<DaemonSet>,
    /// The few objects that all trees rely on, by kind.
    pub(super) shared: HashMap<String, (ApiResource, Store<DynamicObject>)>,
}

impl Caches {
    /// Returns once all are listed, with a stream that yields after any of them has changed.
    pub(super) async fn start(client: &Client) -> Result<(Self, impl Stream<Item = ()> + use<>)> {
        fn kind<K: Resource<DynamicType = ()>>() -> ApiResource {
            ApiResource::erase::<K>(&())
        }
        let (changed, changes) = watch::channel(());
        let all = watcher::Config::default;
        let pools = reflect(Api::all(client.clone()), all(), (), &changed);
        let sets = reflect(Api::namespaced(client.clone(), NAMESPACE), all(), (), &changed);
        let local = [
            kind::<ServiceAccount>(),
            kind::<Role>(),
            kind::<RoleBinding>(),
            kind::<NetworkPolicy>(),
            kind::<Service>(),
        ];
        let local = local.map(|kind| (Api::namespaced_with(client.clone(), NAMESPACE, &kind), all(), kind));
        let named = |name: &str| all().fields(&format!("metadata.name={name}"));
        let global = [
            (kind::<CustomResourceDefinition>(), named(&crd::name::<topology::NodeResourceTopology>())),
            (kind::<ClusterRole>(), named(EXPORTER_ACCOUNT)),
            (kind::<ClusterRoleBinding>(), named(EXPORTER_ACCOUNT)),
            (kind::<SecurityContextConstraints>(), all()),
        ];
        let global = global.map(|(kind, config)| (Api::all_with(client.clone(), &kind), config, kind));
        let cache = |(api, config, kind): (_, _, ApiResource)| {
            (kind.kind.clone(), (kind.clone(), reflect(api, config, kind, &changed)))
        };
        let caches = Self { pools, sets, shared: local.into_iter().chain(global).map(cache).collect() };
        caches.pools.wait_until_ready().await?;
        caches.sets.wait_until_ready().await?;
        for (_, store) in caches.shared.values() {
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
