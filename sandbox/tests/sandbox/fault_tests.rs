//! The fault test passes a sound controller, and catches each kind of broken one.

use std::{future::pending, time::Duration};

use coppice_sandbox::{Fault, FaultTest};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::session::*;

type Maps = Api<ConfigMap>;

/// Has `work` look at the map `source`, with its value, every 10 s until that is marked as copied.
fn copier<F>(work: impl Fn(Maps, String) -> F + Copy + Send + Sync + 'static) -> FaultTest
where
    F: Future<Output = kube::Result<()>> + Send + 'static,
{
    let start = move |client: Client| async move {
        let maps = Maps::default_namespaced(client);
        loop {
            let all = maps.list(&ListParams::default()).await.map(|list| list.items).unwrap_or_default();
            if let Some(source) = all.iter().find(|map| map.name_any() == "source") {
                let value = &source.data.as_ref().unwrap()["key"];
                if source.labels().get("copied") != Some(value) {
                    let _ = work(maps.clone(), value.clone()).await;
                }
            }
            sleep(Duration::from_secs(10)).await;
        }
    };
    let edited = with(map("source"), json!({"data": {"key": "2"}}));
    FaultTest::new(start).silence(Duration::from_secs(30)).apply(map("source")).apply(edited)
}

async fn copy(maps: &Maps, value: &str) -> kube::Result<()> {
    let copy = with(map("copy"), json!({"data": {"key": value}}));
    maps.patch("copy", &PatchParams::apply("copier"), &Patch::Apply(copy)).await.map(drop)
}

async fn mark(maps: &Maps, value: &str) -> kube::Result<()> {
    let patch = Patch::Merge(json!({"metadata": {"labels": {"copied": value}}}));
    maps.patch("source", &PatchParams::default(), &patch).await.map(drop)
}

fn sound() -> FaultTest {
    copier(async |maps: Maps, value: String| {
        copy(&maps, &value).await?;
        mark(&maps, &value).await
    })
}

async fn fails_with(test: FaultTest, parts: &[&str]) {
    let failure = test.run().await.unwrap_err().to_string();
    assert!(parts.iter().all(|part| failure.contains(part)), "{failure}");
}

#[tokio::test(start_paused = true)]
async fn a_sound_controller_survives_every_kill_and_failure() {
    let survived = sound().run().await.unwrap();
    // Four writes and a list, each failed in two ways.
    assert_eq!((survived.kills, survived.failed_requests), (4, 10));
    assert_eq!(sound().faults([Fault::Status(409)]).run().await.unwrap().failed_requests, 5);
}

#[tokio::test(start_paused = true)]
async fn work_that_is_marked_done_too_early_is_caught_by_a_kill() {
    let test = copier(async |maps: Maps, value: String| {
        mark(&maps, &value).await?;
        copy(&maps, &value).await
    });
    let fault = "with a kill after `patch configmaps default/source`, at step 1";
    fails_with(
        test,
        &[fault, "configmaps default/copy is missing", "patch configmaps default/source: .metadata.labels"],
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_ignored_error_is_caught_by_a_failed_request() {
    let test = copier(async |maps: Maps, value: String| {
        copy(&maps, &value).await.or_else(|error| if value == "2" { Ok(()) } else { Err(error) })?;
        mark(&maps, &value).await
    });
    let fault = "with Status(500) on `patch configmaps default/copy`, at step 2";
    fails_with(test, &[fault, r#"configmaps default/copy: .data.key is "1", and not "2""#]).await;
}

#[tokio::test(start_paused = true)]
async fn a_create_that_is_not_idempotent_is_caught() {
    let test = copier(async |maps: Maps, value: String| {
        let copy = serde_json::from_value(json!({"metadata": {"generateName": "copy-"}})).unwrap();
        maps.create(&Default::default(), &copy).await?;
        mark(&maps, &value).await
    });
    fails_with(test, &["configmaps default/copy-*: there are 2, and not 1"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_controller_that_keeps_writing_is_caught() {
    let test = copier(async |maps: Maps, value: String| copy(&maps, &value).await);
    fails_with(test, &["with no fault, at step 1: the controller does not fall silent"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_loop_that_never_waits_is_caught() {
    let test = FaultTest::new(async |client| {
        let maps = Maps::default_namespaced(client);
        while mark(&maps, "1").await.is_err() {}
    });
    fails_with(test, &["does not fall silent: 20001 writes"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_mask_hides_what_may_differ() {
    let test = || {
        copier(async |maps: Maps, value: String| {
            copy(&maps, &format!("{:?}", std::time::Instant::now())).await?;
            mark(&maps, &value).await
        })
    };
    fails_with(test(), &[".data.key is"]).await;
    let mask = |object: &mut Value| {
        if object["kind"] == "ConfigMap" && name(object) == "copy" {
            object["data"].take();
        }
    };
    assert_eq!(test().mask(mask).run().await.unwrap().kills, 4);
}

#[tokio::test(start_paused = true)]
async fn a_failing_step_and_an_empty_scenario_fail_the_test() {
    let check =
        sound().step(async |cluster| Ok(Maps::default_namespaced(cluster.client()).get("absent").await.map(drop)?));
    fails_with(check, &["at step 3: the step failed"]).await;
    let idle =
        FaultTest::new(|_| pending::<()>()).beside(async |client| copy(&Maps::default_namespaced(client), "1").await);
    fails_with(idle, &["the controller wrote nothing"]).await;
}

#[tokio::test]
async fn real_time_is_refused() {
    fails_with(sound(), &["needs paused time"]).await;
}
