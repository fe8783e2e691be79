//! The controller on three real API servers. The hub is also a member of its own fleet.

use std::{fs, sync::Arc, time::Duration};

use coppice_actors::Runtime;
use coppice_sandbox::{Cluster, scenario};
use k8s_openapi::api::apps::v1::Deployment;
use kube::{Api, CustomResourceExt, api::Patch};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{image, outcome, secret, spec};
use crate::{controller::Releases, resource::Release};

const NAMES: [&str; 3] = ["a", "b", "c"];

async fn until(what: &str, holds: impl AsyncFn() -> bool) {
    let wait = async {
        while !holds().await {
            sleep(Duration::from_millis(50)).await;
        }
    };
    timeout(Duration::from_secs(180), wait).await.unwrap_or_else(|_| panic!("gave up waiting until {what}"));
}

#[scenario(real(bare))]
async fn a_rollout_outlasts_a_killed_server_and_leaves_nothing_behind(hub: Arc<Cluster>) {
    let (b, c) = tokio::try_join!(biased; Cluster::real(), Cluster::real()).unwrap();
    let clusters = [&*hub, &b, &c];
    hub.install_crds([Release::crd()]).await.unwrap();
    for (name, cluster) in NAMES.iter().zip(clusters) {
        hub.apply(&secret(name, fs::read_to_string(cluster.kubeconfig().unwrap()).unwrap())).await.unwrap();
    }
    let mut runtime = Runtime::new(hub.client());
    runtime.add(Releases);
    let health = runtime.health();
    tokio::spawn(runtime.run(std::future::pending()));

    let releases = Api::<Release>::default_namespaced(hub.client());
    let release = async |names: &[&str], image: &str| {
        let mut release = json!({"apiVersion": "example.com/v1", "kind": "Release", "metadata": {"name": "web"}});
        release["spec"] = spec(names, image);
        release["spec"]["atOnce"] = 1.into();
        // This replaces the object, and so takes the runtime's annotation and finalizer off.
        hub.apply(&release).await.unwrap();
    };
    let ready = async || {
        let release = json!(releases.get("web").await.unwrap());
        let ready = release["status"]["conditions"].as_array()?.iter().find(|it| it["type"] == "Ready")?.clone();
        (ready["observedGeneration"] == release["metadata"]["generation"]).then_some(ready)
    };
    let says = async |text: &str| {
        let has = |it: Value| format!("{} {}", it["reason"], it["message"]).contains(text);
        until(text, async || ready().await.is_some_and(has)).await;
    };
    let deployments = clusters.map(|cluster| Api::<Deployment>::default_namespaced(cluster.client()));
    let deployment = async |at: usize| json!(deployments[at].get_opt("web").await.unwrap());
    let images =
        async || futures::future::join_all((0..3).map(async |at| image(&deployment(at).await).to_owned())).await;
    let reaches = async |wanted: [&str; 3]| until(&wanted.join(" "), async || images().await == wanted).await;
    let finish = async |at: usize| {
        let status = Patch::Merge(json!({"status": outcome(&deployment(at).await)}));
        deployments[at].patch_status("web", &Default::default(), &status).await.unwrap();
    };

    release(&NAMES, "one").await;
    reaches(["one", "none", "none"]).await;
    finish(0).await;
    reaches(["one", "one", "none"]).await;
    assert_eq!(deployment(1).await["metadata"]["ownerReferences"], Value::Null);

    let while_away = async {
        says("in cluster default/b").await;
        assert!(health.is_ready() && health.clusters().iter().any(|it| it.cluster.name() == "b" && !it.is_up()));
    };
    tokio::join!(biased; b.restart(), while_away).0.unwrap();
    says("b is rolling out").await;
    assert_eq!(images().await, ["one", "one", "none"]);
    finish(1).await;
    reaches(["one"; 3]).await;
    finish(2).await;
    says("Done").await;

    release(&NAMES, "bad").await;
    reaches(["bad", "one", "one"]).await;
    finish(0).await;
    says("the Deployment in a does not come up").await;

    release(&["a", "c"], "one").await;
    reaches(["one", "none", "one"]).await;
    finish(0).await;
    says("Done").await;
    releases.delete("web", &Default::default()).await.unwrap();
    until("the Release is gone", async || releases.get_opt("web").await.unwrap().is_none()).await;
    assert_eq!(images().await, ["none"; 3]);
}
