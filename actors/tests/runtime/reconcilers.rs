//! The short form of a controller, and the standard conditions.

use std::future::pending;

use coppice_actors::{Context, Finalizer, Reconciler, Runtime, Stop};
use coppice_sandbox::{FaultTest, scenario};
use k8s_openapi::{
    api::core::v1::ConfigMap,
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
};
use kube::{Api, CustomResourceExt};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    mirrors::{Mirror, MirrorSpec, MirrorStatus, Mirrors},
    world::*,
};

async fn start(world: &World, source: &str, reconciler: impl Reconciler) -> Running {
    world.cluster.install_crds([Mirror::crd()]).await.unwrap();
    world.create::<Mirror>("m", json!({"spec": {"source": source}})).await;
    Running::start(Runtime::new(world.proxy.client()), reconciler)
}

/// Waits until these conditions, and no other, hold for the present generation.
async fn holds(world: &World, wanted: &[&str]) -> Value {
    let reached = async || {
        let mirror = world.get::<Mirror>("m").await;
        let conditions = mirror["status"]["conditions"].as_array().cloned().unwrap_or_default();
        let is_current =
            conditions.first().is_some_and(|it| it["observedGeneration"] == mirror["metadata"]["generation"]);
        is_current && conditions.iter().filter(|it| it["status"] == "True").map(|it| &it["type"]).eq(wanted)
    };
    world.until(&format!("{wanted:?} hold"), reached).await;
    world.get::<Mirror>("m").await["status"].take()
}

#[scenario(memory, real)]
async fn a_short_controller_keeps_its_child_and_its_status(world: World) {
    let running = start(&world, "a", Mirrors).await;
    let waiting = holds(&world, &["Reconciling"]).await;
    assert!(waiting["conditions"][0]["message"].as_str().unwrap().ends_with("/a does not exist"));
    world.create::<ConfigMap>("a", json!({"data": {"x": "1", "y": "2"}})).await;
    assert_eq!(holds(&world, &["Ready"]).await["keys"], 2);
    assert_eq!(world.get::<ConfigMap>("m").await["data"], json!({"x": "1", "y": "2"}));

    // No pass of the next runtime gets as far as counting.
    drop(running);
    world.delete::<ConfigMap>("a").await;
    let _running = Running::start(Runtime::new(world.proxy.client()), Mirrors);
    assert_eq!(holds(&world, &["Reconciling"]).await["keys"], 2);
}

/// `docs/embedding/testing.md` shows this.
#[tokio::test(start_paused = true)]
async fn a_short_controller_survives_every_kill_and_failed_request() {
    let source = |data| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": data});
    let survived = FaultTest::new(async |client| {
        let mut runtime = Runtime::new(client);
        runtime.add(Mirrors);
        runtime.run(pending()).await;
    })
    .crds([Mirror::crd()])
    .apply(source(json!({"colour": "green"})))
    .apply(Mirror::new("m", MirrorSpec { source: "a".into() }))
    .apply(source(json!({"shape": "round", "size": "2"})))
    .step(async |cluster| {
        let mirror = Api::<Mirror>::default_namespaced(cluster.client()).get("m").await?;
        assert_eq!(mirror.status.map(|status| status.keys), Some(2));
        Ok(())
    })
    .run()
    .await
    .unwrap();
    assert_eq!(survived.kills, 4);
}

/// Ends its passes as the source's name says.
struct Scripted;

impl Reconciler for Scripted {
    type Root = Mirror;
    type Status = MirrorStatus;

    async fn reconcile(&self, mirror: &Mirror, status: &mut MirrorStatus, cx: &Context) -> Result<(), Stop> {
        match mirror.spec.source.as_str() {
            "wait" => return Err(Stop::wait("as scripted")),
            "retry" => return Err(Stop::retry("as scripted")),
            "fail" => return Err(Stop::fail("as scripted").reason("Invalid")),
            "note" => cx.wake_after(seconds(10)),
            _ => return Ok(()),
        }
        status.keys = 7;
        status.conditions.push(condition("Noted", cx));
        Ok(())
    }

    fn conditions(status: &mut MirrorStatus) -> &mut Vec<Condition> {
        &mut status.conditions
    }

    fn finalizer(&self) -> Option<Finalizer> {
        Some(Finalizer::new("example.com/hold"))
    }

    async fn clean_up(&self, _: &Mirror, cx: &Context) -> Result<(), Stop> {
        cx.require::<ConfigMap>((cx.root().namespace().unwrap(), "permission")).await.map(drop)
    }
}

fn condition(name: &str, cx: &Context) -> Condition {
    let now = Time(cx.now());
    let fields = json!({"type": name, "status": "True", "reason": name, "message": "", "lastTransitionTime": now});
    serde_json::from_value(fields).unwrap()
}

#[scenario(memory)]
async fn each_step_has_its_standard_conditions(world: World) {
    let _running = start(&world, "", Scripted).await;
    for (source, holding, reason) in [
        ("wait", "Reconciling", "ReconcilePending"),
        ("fail", "Stalled", "Invalid"),
        ("retry", "Reconciling", "ReconcileFailed"),
        ("done", "Ready", "Done"),
    ] {
        world.patch::<Mirror>("m", json!({"spec": {"source": source}})).await;
        assert_eq!(holds(&world, &[holding]).await["conditions"][0]["reason"], reason);
    }
}

#[scenario(memory)]
async fn own_and_foreign_conditions_stay_through_passes_and_clean_up(world: World) {
    let _running = start(&world, "note", Scripted).await;
    let mut conditions = holds(&world, &["Ready", "Noted"]).await["conditions"].take();
    let mut foreign = conditions[3].clone();
    foreign["type"] = "Foreign".into();
    conditions.as_array_mut().unwrap().push(foreign);
    world.patch_status::<Mirror>("m", json!({"conditions": conditions})).await;
    world.proxy.clear();
    sleep(seconds(60)).await;
    assert_eq!(world.proxy.writes().len(), 0);

    world.delete::<Mirror>("m").await;
    assert_eq!(holds(&world, &["Reconciling", "Noted", "Foreign"]).await["keys"], 7);
    world.create::<ConfigMap>("permission", json!({})).await;
    world.gone::<Mirror>("m").await;
}
