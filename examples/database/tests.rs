//! A database's life, with a kill after every write and each request failed once.

use std::{error::Error, future::pending};

use coppice_sandbox::{Cluster, Fault, FaultTest};
use k8s_openapi::api::{apps::v1::StatefulSet, batch::v1::Job, core::v1::PersistentVolumeClaim};
use kube::{
    Api, CustomResourceExt, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};

use crate::resource::Database;

pub(crate) type Outcome<T = ()> = Result<T, Box<dyn Error>>;

pub(crate) fn secret() -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": {"password": "x"}})
}

/// Creates or edits the database `db`, and keeps its finalizer.
pub(crate) async fn declare(cluster: &Cluster, shards: u8, image: &str, storage: &str) -> Outcome {
    let spec =
        json!({"shards": shards, "maxUnavailable": 1, "image": image, "storage": storage, "passwordSecret": "login"});
    let database =
        json!({"apiVersion": "example.com/v1", "kind": "Database", "metadata": {"name": "db"}, "spec": spec});
    let databases = Api::<Database>::default_namespaced(cluster.client());
    databases.patch("db", &PatchParams::apply("test"), &Patch::Apply(database)).await?;
    Ok(())
}

/// Does what a cluster's own controllers would: makes the claims, readies the pods and ends the Jobs.
pub(crate) async fn run_pods(cluster: &Cluster) -> Outcome {
    let sets = Api::<StatefulSet>::default_namespaced(cluster.client());
    let jobs = Api::<Job>::default_namespaced(cluster.client());
    let (all_sets, all_jobs) = (sets.list(&Default::default()).await?, jobs.list(&Default::default()).await?);
    for job in all_jobs {
        let succeeded = Patch::Merge(json!({"status": {"succeeded": 1}}));
        jobs.patch_status(&job.name_any(), &Default::default(), &succeeded).await?;
    }
    for set in all_sets {
        let mut claim = json!(set)["spec"]["volumeClaimTemplates"][0].take();
        claim["metadata"] = json!({"name": format!("data-{}-0", set.name_any()), "labels": set.labels()});
        if set.status.as_ref().is_none_or(|status| status.replicas == 0) {
            cluster.apply(&claim).await?;
        }
        let generation = set.metadata.generation;
        let status = json!({"observedGeneration": generation, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1});
        sets.patch_status(&set.name_any(), &Default::default(), &Patch::Merge(json!({"status": status}))).await?;
    }
    Ok(())
}

/// The condition's reason, and each shard's image.
pub(crate) async fn state(cluster: &Cluster) -> Outcome<Value> {
    let database = Api::<Database>::default_namespaced(cluster.client()).get("db").await?;
    let sets = Api::<StatefulSet>::default_namespaced(cluster.client()).list(&Default::default()).await?;
    let image = |set| json!(set)["spec"]["template"]["spec"]["containers"][0]["image"].take();
    Ok(json!([json!(database)["status"]["conditions"][0]["reason"], sets.iter().map(image).collect::<Vec<_>>()]))
}

fn expect(expected: Value) -> impl AsyncFn(&Cluster) -> Outcome {
    async move |cluster| {
        assert_eq!(state(cluster).await?, expected);
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_database_comes_up_rolls_shard_by_shard_shrinks_and_goes() -> Outcome {
    let survived = FaultTest::new(|client| crate::runtime(client).run(pending()))
        .crds([Database::crd()])
        .faults([Fault::Status(500)])
        .step(async |cluster| declare(cluster, 2, "db:1", "1Gi").await)
        .step(expect(json!(["ReconcilePending", []])))
        .apply(secret())
        .step(run_pods)
        .step(run_pods)
        .step(expect(json!(["Done", ["db:1", "db:1"]])))
        .step(async |cluster| declare(cluster, 2, "db:2", "1Gi").await)
        .step(run_pods)
        .step(expect(json!(["MigrationPending", ["db:2", "db:1"]])))
        .step(run_pods)
        .step(expect(json!(["RolloutPending", ["db:2", "db:2"]])))
        .step(async |cluster| declare(cluster, 1, "db:2", "1Gi").await)
        .step(expect(json!(["Done", ["db:2"]])))
        .step(async |cluster| {
            Api::<Database>::default_namespaced(cluster.client()).delete("db", &Default::default()).await?;
            Ok(())
        })
        .step(async |cluster| {
            let claims = Api::<PersistentVolumeClaim>::all(cluster.client()).list(&Default::default()).await?;
            assert!(claims.items.is_empty());
            Ok(())
        })
        .run()
        .await?;
    println!("{survived:?}");
    Ok(())
}
