//! One life cycle for this controller and for its twin on kube's `Controller`, on both APIs.

#[path = "../../benches/database/on_kube.rs"]
mod on_kube;

use std::{future::pending, time::Duration};

use coppice_sandbox::{Cluster, Launcher};
use futures::{FutureExt, future::LocalBoxFuture};
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    batch::v1::Job,
    core::v1::{PersistentVolumeClaim, Service},
};
use kube::{Api, Client, CustomResourceExt, ResourceExt, api::DeleteParams};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    resource::Database,
    tests::{Outcome, declare, run_pods, secret, state},
};

async fn until(what: &str, mut holds: impl AsyncFnMut() -> Outcome<bool>) -> Outcome {
    let began = Instant::now();
    while !holds().await? {
        if began.elapsed() > Duration::from_secs(120) {
            return Err(format!("gave up waiting until {what}").into());
        }
        sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

async fn reaches(cluster: &Cluster, expected: Value) -> Outcome {
    let reached = until(&expected.to_string(), async || Ok(state(cluster).await? == expected)).await;
    let database = Api::<Database>::default_namespaced(cluster.client()).get("db").await?;
    reached.map_err(|error| format!("{error}: {:?}", database.status).into())
}

async fn life_cycle(cluster: &Cluster) -> Outcome {
    let databases = Api::<Database>::default_namespaced(cluster.client());
    let services = Api::<Service>::default_namespaced(cluster.client());
    let jobs = Api::<Job>::default_namespaced(cluster.client());
    declare(cluster, 2, "db:1", "1Gi").await?;
    reaches(cluster, json!(["ReconcilePending", []])).await?;
    cluster.apply(&secret()).await?;
    reaches(cluster, json!(["RolloutPending", ["db:1", "db:1"]])).await?;
    run_pods(cluster).await?;
    until("both migrate", async || Ok(jobs.list(&Default::default()).await?.items.len() == 2)).await?;
    run_pods(cluster).await?;
    reaches(cluster, json!(["Done", ["db:1", "db:1"]])).await?;

    services.delete("db-0", &Default::default()).await?;
    until("the Service is back", async || Ok(services.get_opt("db-0").await?.is_some())).await?;

    declare(cluster, 2, "db:2", "1Gi").await?;
    for images in [["db:2", "db:1"], ["db:2", "db:2"]] {
        for reason in ["RolloutPending", "MigrationPending"] {
            reaches(cluster, json!([reason, images])).await?;
            run_pods(cluster).await?;
        }
    }
    reaches(cluster, json!(["Done", ["db:2", "db:2"]])).await?;
    assert_eq!(json!(jobs.get("db-1").await?)["spec"]["template"]["spec"]["containers"][0]["image"], "db:2");

    declare(cluster, 2, "db:2", "2Gi").await?;
    reaches(cluster, json!(["ImmutableField", ["db:2", "db:2"]])).await?;
    declare(cluster, 1, "db:2", "1Gi").await?;
    reaches(cluster, json!(["Done", ["db:2"]])).await?;
    assert!(services.get_opt("db-1").await?.is_none() && jobs.get_opt("db-1").await?.is_none());

    let claims = Api::<PersistentVolumeClaim>::default_namespaced(cluster.client());
    assert_eq!(claims.list(&Default::default()).await?.items.len(), 2);
    databases.delete("db", &Default::default()).await?;
    until("the database is gone", async || Ok(databases.get_opt("db").await?.is_none())).await?;
    assert!(claims.list(&Default::default()).await?.iter().all(|claim| claim.metadata.deletion_timestamp.is_some()));
    assert!(Api::<StatefulSet>::all(cluster.client()).list(&Default::default()).await?.items.is_empty());
    Ok(())
}

/// On a real server, a client that has the rights which the tutorial lists and no others.
async fn restricted_client(cluster: &Cluster) -> Outcome<Client> {
    let Some(mut config) = cluster.config() else { return Ok(cluster.client()) };
    let rules = [
        ("databases", "get list watch patch"),
        ("databases/status", "patch"),
        ("databases/finalizers", "update"),
        ("services statefulsets jobs", "get list watch create patch delete"),
        ("persistentvolumeclaims", "get list watch delete"),
        ("secrets", "get list watch"),
        ("configmaps", "get list watch create patch"),
    ];
    let rules = rules.map(|(resources, verbs)| {
        let [resources, verbs] = [resources, verbs].map(|words| words.split(' ').collect::<Vec<_>>());
        json!({"apiGroups": ["*"], "resources": resources, "verbs": verbs})
    });
    let (api_version, name) = ("rbac.authorization.k8s.io/v1", "database-operator");
    let role = json!({"apiVersion": api_version, "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules});
    let binding = json!({
        "apiVersion": api_version,
        "kind": "ClusterRoleBinding",
        "metadata": {"name": name},
        "roleRef": {"kind": "ClusterRole", "name": name},
        "subjects": [{"kind": "User", "name": name}],
    });
    cluster.apply(&role).await?;
    cluster.apply(&binding).await?;
    config.auth_info.impersonate = Some(name.into());
    Ok(Client::try_from(config)?)
}

async fn run_both(cluster: &Cluster) -> Outcome {
    cluster.install_crds([Database::crd()]).await?;
    let ours = crate::runtime(restricted_client(cluster).await?).run(pending()).boxed();
    for (name, controller) in [("coppice", ours), ("kube", on_kube::run(cluster.client()).boxed())] {
        tokio::select! {
            biased;
            () = controller => return Err(format!("{name} has stopped").into()),
            outcome = life_cycle(cluster) => outcome.map_err(|error| format!("{name}: {error}"))?,
        }
        cluster.reset().await?;
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn both_controllers_pass_one_life_cycle_in_memory() -> Outcome {
    run_both(&Cluster::memory()).await
}

/// The controller is down during the delete, and finds only children that have lost their owner.
async fn orphaning(cluster: &Cluster) -> Outcome {
    let databases = Api::<Database>::default_namespaced(cluster.client());
    cluster.install_crds([Database::crd()]).await?;
    let client = restricted_client(cluster).await?;
    let with_controller = async |steps: LocalBoxFuture<'_, Outcome>| {
        tokio::select! {
            biased;
            () = crate::runtime(client.clone()).run(pending()) => Err("the controller has stopped".into()),
            outcome = steps => outcome,
        }
    };
    cluster.apply(&secret()).await?;
    declare(cluster, 1, "db:1", "1Gi").await?;
    with_controller(reaches(cluster, json!(["RolloutPending", ["db:1"]])).boxed_local()).await?;
    run_pods(cluster).await?;
    databases.delete("db", &DeleteParams::orphan()).await?;
    until("the children are orphans", async || Ok(databases.get("db").await?.finalizers().len() == 1)).await?;
    with_controller(until("it is gone", async || Ok(databases.get_opt("db").await?.is_none())).boxed_local()).await?;
    let claim = Api::<PersistentVolumeClaim>::default_namespaced(cluster.client()).get("data-db-0-0").await?;
    let set = Api::<StatefulSet>::default_namespaced(cluster.client()).get("db-0").await?;
    assert!(claim.metadata.deletion_timestamp.is_none() && set.owner_references().is_empty());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_orphaning_delete_keeps_the_volumes_in_memory() -> Outcome {
    orphaning(&Cluster::memory()).await
}

#[tokio::test]
#[ignore = "needs a real API server; run it with --ignored"]
async fn an_orphaning_delete_keeps_the_volumes_beside_the_real_garbage_collector() -> Outcome {
    orphaning(&Launcher::new().controllers(["garbagecollector"]).start().await?).await
}

#[tokio::test]
#[ignore = "needs a real API server; run it with --ignored"]
async fn both_controllers_pass_one_life_cycle_on_a_real_server() -> Outcome {
    run_both(&Launcher::new().start().await?).await
}
