//! A grove whose trees are in other clusters. The tree `a` and the tree `a-2` are in the cluster `a`.

use std::{collections::BTreeMap, sync::Arc};

use coppice_actors::{
    Access, Budget, Config, Context, Controller, Finalizer, Key, Plan, Previewable, Reader, Runtime, Stop, Summary,
    Watch,
};
use coppice_sandbox::{Cluster, Proxy};
use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Secret},
};
use kube::Api;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    gardener::{Pass, Tree, grow},
    kinds::{Grove, GroveStatus, TreeSpec, TreeStatus},
    world::{GROVE, Running, World},
};

#[derive(Clone)]
pub(crate) struct Forester {
    pub(crate) namespace: String,
    /// It gets the context of the tree's cluster. A tree with ballast first grows a child at home.
    pub(crate) pass: Pass,
    pub(crate) access: Option<Arc<dyn Fn() -> Access + Send + Sync>>,
    pub(crate) finalizes: bool,
    /// Each last pass with its note, and each clean-up.
    pub(crate) endings: Arc<Mutex<Vec<String>>>,
}

impl Previewable for Forester {}

impl Controller for Forester {
    type Root = Grove;
    type Tree = Tree;
    type State = ();
    type Status = GroveStatus;

    async fn plan(&self, grove: &Grove, _: &Reader) -> Result<Plan<Tree>, Stop> {
        if let Some(name) = &grove.spec.needs {
            return Err(Stop::wait(format!("it needs {name}")).keep_trees());
        }
        let child = |name: &str| (self.namespace.clone(), format!("{GROVE}-{name}"));
        let tree = |name, spec: &TreeSpec| Tree { child: child(name), spec: spec.clone() };
        let plan = Plan::trees(grove.spec.trees.iter().map(|(name, spec)| (name, tree(&**name, spec))));
        let plan = grove.spec.budget.map(Budget::new).into_iter().fold(plan, Plan::budget);
        Ok(grove.spec.shared.iter().map(|spec| tree("a-shared", spec)).fold(plan, Plan::shared))
    }

    async fn reconcile(&self, tree: &Tree, (): &mut (), cx: &Context) -> Result<(), Stop> {
        if tree.spec.ballast > 0 {
            grow(tree, cx).await?;
        }
        (self.pass)(tree, &cx.cluster(tree.child.1.split('-').nth(1).unwrap()).await?).await
    }

    async fn last_pass(&self, tree: &str, note: &str, cx: &Context) -> Result<(), Stop> {
        if cx.get::<ConfigMap>((&self.namespace, "busy")).await?.is_some() {
            return Err(Stop::wait("the service is busy"));
        }
        self.endings.lock().push(format!("{tree} {note}").trim().into());
        Ok(())
    }

    async fn access(&self, cluster: &Key, cx: &Reader) -> Result<Access, Stop> {
        self.access.as_ref().map_or_else(|| Access::cluster_api(cluster, cx.root()), |access| Ok(access()))
    }

    fn status(&self, summary: &Summary<'_, Self>) -> GroveStatus {
        let lines = summary.trees.iter().map(|tree| {
            let (reason, message) = (tree.step.reason().into(), tree.step.message().into());
            (tree.name.to_owned(), TreeStatus { reason, message, value: 0, ballast: String::new() })
        });
        let ready = summary.step_condition(summary.stored.map_or(&[], |stored| &stored.conditions), "Ready");
        GroveStatus { conditions: vec![ready], trees: lines.collect(), ..GroveStatus::default() }
    }

    fn watches(&self) -> Vec<Watch> {
        vec![Watch::all::<Grove>().within(&self.namespace)]
    }

    fn finalizer(&self) -> Option<Finalizer> {
        self.finalizes.then(|| Finalizer::new("test.coppice.dev/fell"))
    }

    async fn clean_up(&self, _: &Grove, _: &Context) -> Result<(), Stop> {
        self.endings.lock().push("clean up".into());
        Ok(())
    }
}

/// The clusters `a` and `b`, in memory whatever the world's own is, with their kubeconfigs in that.
pub(crate) struct Fleet<'w> {
    world: &'w World,
    pub(crate) forester: Forester,
    pub(crate) clusters: BTreeMap<&'static str, (Cluster, Proxy)>,
    /// The server of each kubeconfig that a client has been made for.
    pub(crate) connected: Arc<Mutex<Vec<String>>>,
}

pub(crate) fn kubeconfig(server: &str, user: Value) -> Value {
    let cluster = json!({"name": "c", "cluster": {"server": format!("https://{server}.invalid")}});
    let (user, context) =
        (json!({"name": "u", "user": user}), json!({"name": "c", "context": {"cluster": "c", "user": "u"}}));
    let text = json!({"clusters": [cluster], "users": [user], "contexts": [context], "current-context": "c"});
    json!({"data": {"value": ByteString(text.to_string().into())}})
}

impl<'w> Fleet<'w> {
    pub(crate) async fn new(world: &'w World) -> Self {
        let mut clusters = BTreeMap::new();
        for name in ["a", "b"] {
            let cluster = Cluster::memory();
            cluster.create_namespace(&world.namespace).await.unwrap();
            world.create::<Secret>(&format!("{name}-kubeconfig"), kubeconfig(name, json!({}))).await;
            let proxy = Proxy::new(cluster.client());
            clusters.insert(name, (cluster, proxy));
        }
        let (namespace, pass): (_, Pass) = (world.namespace.clone(), |tree, there| Box::pin(grow(tree, there)));
        let forester = Forester { namespace, pass, access: None, finalizes: false, endings: Arc::default() };
        Self { world, forester, clusters, connected: Arc::default() }
    }

    pub(crate) fn runtime(&self) -> Runtime {
        let mut runtime = Runtime::with_config(self.world.proxy.client(), Config::default());
        let clients: BTreeMap<_, _> = self.clusters.iter().map(|(name, (_, proxy))| (*name, proxy.client())).collect();
        let connected = self.connected.clone();
        runtime.connect_with(move |config| {
            let server = config.cluster_url.host().unwrap().trim_end_matches(".invalid");
            connected.lock().push(server.into());
            Ok(clients[server].clone())
        });
        runtime
    }

    pub(crate) fn start(&self) -> Running {
        Running::start(self.runtime(), self.forester.clone())
    }

    /// Starts a runtime on a grove of these trees, and waits until it is ready.
    pub(crate) async fn settled(&self, trees: Value) -> Running {
        self.world.plant(trees).await;
        let running = self.start();
        self.world.ready().await;
        running
    }

    pub(crate) fn proxy(&self, cluster: &str) -> &Proxy {
        &self.clusters[cluster].1
    }

    pub(crate) fn maps(&self, cluster: &str) -> Api<ConfigMap> {
        Api::namespaced(self.clusters[cluster].0.client(), &self.world.namespace)
    }

    /// Each ConfigMap as `cluster/name=value`.
    pub(crate) async fn contents(&self) -> String {
        let mut all = Vec::new();
        for cluster in self.clusters.keys() {
            for map in self.maps(cluster).list(&Default::default()).await.unwrap() {
                let value = map.data.and_then(|mut data| data.remove("value")).unwrap_or_default();
                all.push(format!("{cluster}/{}={value}", map.metadata.name.unwrap()));
            }
        }
        all.join(" ")
    }

    /// Returns how long it took.
    pub(crate) async fn holds(&self, contents: &str) -> std::time::Duration {
        self.world.until(&format!("the fleet holds {contents:?}"), async || self.contents().await == contents).await
    }

    pub(crate) fn endings(&self) -> Vec<String> {
        self.forester.endings.lock().clone()
    }
}
