//! One root with a tree in each of many in-memory clusters, all in this process.

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use coppice_actors::{Context, Controller, Handle, Plan, Reader, Runtime, Stop, Summary};
use coppice_sandbox::{Cluster, Fault, Proxy};
use futures::TryStreamExt;
use k8s_openapi::{ByteString, api::core::v1::ConfigMap};
use kube::{Api, Client, CustomResource, CustomResourceExt, api::Patch};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{
    Result,
    results::{Backend, Measure, Results},
    trial::PATIENCE,
};

const NAME: &str = "fleet";
/// About that of a kubeconfig with a client certificate.
const KUBECONFIG_SIZE: usize = 5_600;

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.test", version = "v1", kind = "Fleet", namespaced, status = "FleetStatus")]
struct FleetSpec {
    /// By cluster.
    texts: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
struct FleetStatus {
    done: usize,
}

struct Fleets;

impl Controller for Fleets {
    type Root = Fleet;
    type Tree = (String, String);
    type State = ();
    type Status = FleetStatus;

    async fn plan(&self, fleet: &Fleet, _: &Reader) -> std::result::Result<Plan<Self::Tree>, Stop> {
        Ok(Plan::trees(fleet.spec.texts.iter().map(|(cluster, text)| (cluster, (cluster.clone(), text.clone())))))
    }

    async fn reconcile(
        &self,
        (cluster, text): &Self::Tree,
        (): &mut (),
        cx: &Context,
    ) -> std::result::Result<(), Stop> {
        let set = |copy: &mut ConfigMap| copy.data = Some([("text".into(), text.clone())].into());
        Ok(cx.cluster(cluster).await?.ensure(("default", NAME), set).await.map(drop)?)
    }

    fn status(&self, summary: &Summary<'_, Self>) -> FleetStatus {
        FleetStatus { done: summary.trees.iter().filter(|tree| tree.step.is_done()).count() }
    }
}

struct Site {
    hub: Cluster,
    members: BTreeMap<String, (Cluster, Proxy)>,
}

impl Site {
    async fn new(clusters: usize) -> Result<Self> {
        let (hub, mut members) = (Cluster::memory(), BTreeMap::new());
        hub.install_crds([Fleet::crd()]).await?;
        for name in (0..clusters).map(|number| format!("edge-{number:04}")) {
            let cluster = json!({"name": "c", "cluster": {"server": format!("https://{name}.invalid")}});
            let user = json!({"name": "u", "user": {"token": "t".repeat(KUBECONFIG_SIZE - 200)}});
            let context = json!({"name": "c", "context": {"cluster": "c", "user": "u"}});
            let text = json!({"clusters": [cluster], "users": [user], "contexts": [context], "current-context": "c"});
            let (metadata, value) =
                (json!({"name": format!("{name}-kubeconfig")}), ByteString(text.to_string().into()));
            hub.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"value": value}}))
                .await?;
            let member = Cluster::memory();
            let proxy = Proxy::new(member.client());
            members.insert(name, (member, proxy));
        }
        let texts = members.keys().map(|name| (name.clone(), "first".into())).collect();
        hub.apply(&json!(Fleet::new(NAME, FleetSpec { texts }))).await?;
        Ok(Self { hub, members })
    }

    /// Starts the controller, and waits until every tree is done.
    async fn start(&self, connect: impl Fn(&str) -> Client + Send + Sync + 'static) -> Result<(Handle, JoinSet<()>)> {
        let mut runtime = Runtime::new(self.hub.client());
        runtime.connect_with(move |config| {
            Ok(connect(config.cluster_url.host().unwrap_or_default().trim_end_matches(".invalid")))
        });
        let (handle, mut running) = (runtime.add(Fleets), JoinSet::new());
        running.spawn(runtime.run(std::future::pending()));
        let is_done =
            || handle.snapshot().iter().flat_map(|it| &it.step).filter(|it| it.is_done()).count() == self.members.len();
        let settled = async {
            while !is_done() {
                sleep(Duration::from_millis(100)).await;
            }
        };
        timeout(PATIENCE, settled).await?;
        sleep(Duration::from_secs(1)).await;
        Ok((handle, running))
    }

    async fn edit(&self, clusters: impl IntoIterator<Item = &String>, text: &str) -> Result<()> {
        let texts: BTreeMap<_, _> = clusters.into_iter().map(|name| (name, text)).collect();
        let patch = Patch::Merge(json!({"spec": {"texts": texts}}));
        Api::<Fleet>::default_namespaced(self.hub.client()).patch(NAME, &Default::default(), &patch).await?;
        Ok(())
    }

    /// From sending an edit to the last cluster's text until a watch there shows it.
    async fn timed_edit(&self, text: &str) -> Result<Duration> {
        let (name, (cluster, _)) = self.members.last_key_value().ok_or("there is no cluster")?;
        let maps = Api::<ConfigMap>::default_namespaced(cluster.client());
        let version = maps.list(&Default::default()).await?.metadata.resource_version.unwrap_or_default();
        let (mut changes, began) = (pin!(maps.watch(&Default::default(), &version).await?), Instant::now());
        self.edit([name], text).await?;
        timeout(PATIENCE, changes.try_next()).await??;
        let took = began.elapsed();
        sleep(Duration::from_millis(200)).await;
        Ok(took)
    }
}

pub(crate) async fn run(clusters: usize, samples: u32, results: &mut Results) -> Result<()> {
    let mut record = |measure, value| results.add(Backend::Memory, clusters, measure, "coppice", value);
    let heap = tokio::task::spawn_blocking(move || heap(clusters)).await??;
    record(Measure::ClusterHeap, heap as f64 / 1024.0 / clusters as f64);

    let site = Site::new(clusters).await?;
    let clients: BTreeMap<_, _> =
        site.members.iter().map(|(name, (_, proxy))| (name.clone(), proxy.client())).collect();
    let (handle, _running) = site.start(move |name| clients[name].clone()).await?;
    for sample in 0..samples {
        record(Measure::FleetEdit, site.timed_edit(&format!("idle {sample}")).await?.as_secs_f64());
    }
    let hung: Vec<_> = site.members.iter().take(clusters / 5).collect();
    let faults: Vec<_> = hung.iter().map(|(_, (_, proxy))| proxy.inject(|_| true, Fault::Hold)).collect();
    site.edit(hung.iter().map(|(name, _)| *name), "hung").await?;
    while faults.iter().any(|fault| fault.hits() == 0) {
        sleep(Duration::from_millis(10)).await;
    }
    for sample in 0..samples {
        record(Measure::FleetEditBesideHung, site.timed_edit(&format!("beside {sample}")).await?.as_secs_f64());
    }
    let stuck = handle.snapshot().iter().flat_map(|tree| &tree.step).filter(|step| !step.is_done()).count();
    if stuck == hung.len() { Ok(()) } else { Err(format!("{stuck} trees were stuck, and not {}", hung.len()).into()) }
}

/// What a second runtime allocates and keeps, once a first has written the objects. That includes the clients, and the
/// in-memory APIs' ends of the watches.
fn heap(clusters: usize) -> Result<u64> {
    // The count is of one thread's allocations.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let site = Arc::new(runtime.block_on(Site::new(clusters))?);
    let connect = |site: Arc<Site>| move |name: &str| site.members[name].0.client();
    runtime.block_on(async {
        drop(site.start(connect(site.clone())).await?);
        sleep(Duration::from_secs(1)).await;
        Result::Ok(())
    })?;
    let mut running = None;
    let heap = mockalloc::record_allocs(|| running = Some(runtime.block_on(site.start(connect(site.clone())))));
    running.transpose()?;
    Ok(heap.mem_leaked())
}
