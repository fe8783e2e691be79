//! What a pass has noted is stored, shown with controllers that make a machine through an outside service.

use std::future::pending;

use coppice_actors::{Config, Election, Runtime};
use coppice_sandbox::{Cluster, Fault, FaultTest, Proxy, Verb, scenario};
use kube::{Api, CustomResourceExt};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    kinds::{crd, crds},
    rigs::{Barn, Long, Rig, RigSpec, Shed, Yard, short},
    servers::{Cloud, Server, ServerSpec, Servers},
    world::*,
};

fn any() -> Value {
    json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

#[derive(Clone, Copy)]
enum Form {
    Short,
    Long,
}

const FORMS: [Form; 2] = [Form::Short, Form::Long];

fn start(world: &World, yard: &Yard, form: Form, config: Config) -> Running {
    let runtime = Runtime::with_config(world.proxy.client(), config);
    match form {
        Form::Short => Running::start(runtime, short::<Rig>(yard)),
        Form::Long => Running::start(runtime, Long(yard.clone())),
    }
}

/// Starts on a new root, and returns once its machine has been made and not been heard of.
async fn mid_create(world: &World, form: Form, then: &str, config: Config) -> (Yard, Running) {
    world.create::<Rig>("r", json!({"spec": {"then": then}})).await;
    let yard = Yard::new(world);
    let running = start(world, &yard, form, config);
    world.until("the machine is made", async || yard.machines() == [true]).await;
    (yard, running)
}

async fn reaches<K: coppice_actors::Object>(world: &World, reason: &str) -> Value {
    let reached = async || {
        let root = world.get::<K>("r").await;
        let ready = root["status"]["conditions"].as_array().into_iter().flatten().find(|it| it["type"] == "Ready");
        ready.is_some_and(|it| it["reason"] == reason && it["observedGeneration"] == root["metadata"]["generation"])
    };
    world.until(&format!("the root has the reason {reason}"), reached).await;
    world.get::<K>("r").await["status"].take()
}

async fn has_machine(world: &World) {
    world.until("the machine is stored", async || world.get::<Rig>("r").await["status"]["machine"] == 1).await;
}

/// A new process finds the one machine, and deletes it with the root.
async fn ends_with_one_machine(world: &World, yard: &Yard, form: Form) {
    let _running = start(world, yard, form, Config::default());
    assert_eq!(reaches::<Rig>(world, "Done").await["machine"], 1);
    world.delete::<Rig>("r").await;
    world.gone::<Rig>("r").await;
    assert_eq!(yard.machines(), [false]);
}

#[scenario(memory, real)]
async fn a_root_that_is_deleted_in_mid_create_has_its_machine_cleaned_up(world: World) {
    for form in FORMS {
        let (yard, _running) = mid_create(&world, form, "", Config::default()).await;
        world.delete::<Rig>("r").await;
        reaches::<Rig>(&world, "PrunePending").await;
        yard.answer();
        world.gone::<Rig>("r").await;
        assert_eq!(yard.machines(), [false]);
    }
}

#[scenario(memory, real)]
async fn so_has_one_whose_status_was_not_written_yet(world: World) {
    for form in FORMS {
        let outage = world.proxy.inject(|request| request.subresource.is_some(), Fault::Status(503));
        let (yard, running) = mid_create(&world, form, "", Config::default()).await;
        yard.answer();
        let is_done =
            async || running.handle.snapshot().iter().any(|it| it.step.as_ref().is_some_and(|it| it.is_done()));
        world.until("the pass has ended", is_done).await;
        world.delete::<Rig>("r").await;
        let before = outage.hits();
        world.until("the clean-up has waited for the status", async || outage.hits() > before + 3).await;
        drop(outage);
        world.gone::<Rig>("r").await;
        assert_eq!(yard.machines(), [false]);
    }
}

#[scenario(memory, real)]
async fn a_shutdown_in_mid_create_makes_no_second_machine(world: World) {
    for form in FORMS {
        let (yard, mut running) = mid_create(&world, form, "", Config::default()).await;
        let stopped = running.stop();
        sleep(seconds(1) / 5).await;
        yard.answer();
        stopped.await;
        let status = world.get::<Rig>("r").await["status"].take();
        assert!(status["machine"] == 1 && status["conditions"][0]["status"] != "True", "{status}");
        ends_with_one_machine(&world, &yard, form).await;
    }
}

#[scenario(memory, real)]
async fn nor_does_one_that_cuts_the_pass_short(world: World) {
    for form in FORMS {
        let mut config = Config::default();
        config.shutdown_grace = seconds(2);
        let (yard, mut running) = mid_create(&world, form, "hang", config).await;
        yard.answer();
        running.stop().await;
        ends_with_one_machine(&world, &yard, form).await;
    }
}

#[scenario(memory, real)]
async fn nor_does_an_edit_a_failed_plan_or_a_pause_in_mid_create(world: World) {
    for (form, edit) in [
        (Form::Short, json!({"then": "edited"})),
        (Form::Long, json!({"then": "edited"})),
        (Form::Long, json!({"plan": "fail"})),
        (Form::Long, json!({"plan": "pause"})),
    ] {
        let (yard, running) = mid_create(&world, form, "", Config::default()).await;
        world.patch::<Rig>("r", json!({"spec": edit})).await;
        sleep(seconds(1) / 2).await;
        yard.answer();
        has_machine(&world).await;
        if edit["plan"] == "fail" {
            assert_eq!(reaches::<Rig>(&world, "PlanFailed").await["machine"], 1);
        }
        drop(running);
        world.patch::<Rig>("r", json!({"spec": {"plan": ""}})).await;
        ends_with_one_machine(&world, &yard, form).await;
    }
}

#[scenario(memory, real)]
async fn nor_does_an_overrun(world: World) {
    for form in FORMS {
        let mut config = Config::default();
        config.pass_deadline = seconds(3);
        let (yard, running) = mid_create(&world, form, "hang", config).await;
        yard.answer();
        reaches::<Rig>(&world, "Done").await;
        drop(running);
        ends_with_one_machine(&world, &yard, form).await;
    }
}

#[scenario(memory, real)]
async fn nor_does_a_failover_to_a_standby_whose_watch_lags(world: World) {
    let elected = |identity| {
        let mut config = Config::default();
        config.election = Some(Election::new(&world.namespace, "lease", identity));
        config
    };
    let (yard, mut leader) = mid_create(&world, Form::Short, "", elected("first")).await;
    let proxy = Proxy::new(world.client.clone());
    let _lag = proxy.inject(asks(Verb::Watch, "rigs"), Fault::HoldEvents);
    let standby = Running::start(Runtime::with_config(proxy.client(), elected("second")), short::<Rig>(&yard));
    world.until("the standby is warm", async || standby.health.is_ready()).await;
    let stopped = leader.stop();
    sleep(seconds(1) / 5).await;
    yard.answer();
    stopped.await;
    assert_eq!((reaches::<Rig>(&world, "Done").await["machine"].take(), yard.machines()), (json!(1), vec![true]));
}

#[scenario(memory, real)]
async fn an_unfinished_pass_does_not_advance_the_observed_generation(world: World) {
    let (yard, _running) = mid_create(&world, Form::Short, "store first", Config::default()).await;
    let status = reaches::<Rig>(&world, "Pending").await;
    assert!(status["zone"] == "ordered" && status["observedGeneration"].as_i64() < Some(1), "{status}");
    yard.answer();
    assert_eq!(reaches::<Rig>(&world, "Done").await["observedGeneration"], 1);
}

#[scenario(memory)]
async fn an_orphaning_delete_keeps_the_machine_of_a_root_without_children(world: World) {
    let (yard, _running) = mid_create(&world, Form::Short, "", Config::default()).await;
    let rigs = Api::<Rig>::namespaced(world.client.clone(), &world.namespace);
    rigs.delete("r", &kube::api::DeleteParams::orphan()).await.unwrap();
    reaches::<Rig>(&world, "PrunePending").await;
    yard.answer();
    world.gone::<Rig>("r").await;
    assert_eq!(yard.machines(), [true]);
}

#[scenario(memory, real)]
async fn a_stored_state_outlasts_a_panic_and_advances_no_generation(world: World) {
    let (yard, running) = mid_create(&world, Form::Long, "store and panic", Config::default()).await;
    let before = reaches::<Rig>(&world, "Pending").await;
    world.proxy.clear();
    yard.answer();
    reaches::<Rig>(&world, "Done").await;
    let writes = world.sent(|request| request.is_write() && request.subresource.is_some());
    assert_eq!(
        (&before["machine"], &writes[0].body.as_ref().unwrap()["status"]),
        (&json!(null), &json!({"machine": 1}))
    );
    drop(running);
    ends_with_one_machine(&world, &yard, Form::Long).await;
}

#[scenario(memory, real)]
async fn a_state_is_not_stored_onto_a_new_root_of_the_same_name(world: World) {
    let (yard, _running) = mid_create(&world, Form::Long, "", Config::default()).await;
    world.delete::<Rig>("r").await;
    reaches::<Rig>(&world, "PrunePending").await;
    world.patch::<Rig>("r", json!({"metadata": {"finalizers": null}})).await;
    world.create::<Rig>("r", json!({"spec": {}})).await;
    yard.answer();
    assert_eq!(reaches::<Rig>(&world, "Done").await["machine"], 2);
}

#[scenario(memory, real)]
async fn a_status_that_does_not_decode_stops_the_root_until_it_is_mended(world: World) {
    let foreign = json!({
        "type": "Foreign", "status": "True", "reason": "R", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z",
    });
    world.create::<Rig>("r", json!({"spec": {}})).await;
    world.patch_status::<Rig>("r", json!({"machine": 7, "conditions": [foreign]})).await;
    let yard = Yard::answering(&world);
    let _running = start(&world, &yard, Form::Short, Config::default());
    for (broken, mended, problem) in [
        (json!({}), json!({"zone": "a"}), "status: missing field `zone`"),
        (json!({"zone": 1}), json!({"zone": "a"}), "status.zone: invalid type: integer `1`"),
    ] {
        world.patch_status::<Rig>("r", broken).await;
        let status = reaches::<Rig>(&world, "StatusUndecodable").await;
        let conditions = status["conditions"].as_array().unwrap();
        assert!(conditions.iter().any(|it| it["message"].as_str().unwrap().contains(problem)), "{status}");
        assert!(status["machine"] == 7 && conditions.contains(&foreign), "{status}");
        world.patch_status::<Rig>("r", mended).await;
        assert_eq!(reaches::<Rig>(&world, "Done").await["machine"], 7);
    }
    assert_eq!(yard.machines(), [false; 0]);
}

#[scenario(memory, real)]
async fn a_status_whose_field_was_renamed_is_not_taken_for_an_absent_one(world: World) {
    world.create::<Rig>("r", json!({"spec": {}})).await;
    let ours = kube::api::PatchParams { field_manager: Some("coppice".into()), ..Default::default() };
    let earlier = kube::api::Patch::Merge(json!({"status": {"machineId": 7}}));
    let rigs = Api::<kube::core::DynamicObject>::namespaced_with(
        world.client.clone(),
        &world.namespace,
        &kube::core::ApiResource::erase::<Rig>(&()),
    );
    rigs.patch_status("r", &ours, &earlier).await.unwrap();
    let yard = Yard::answering(&world);
    let _running = start(&world, &yard, Form::Short, Config::default());
    assert_eq!(reaches::<Rig>(&world, "StatusUndecodable").await["machineId"], 7);
    assert_eq!(yard.machines(), [false; 0]);
}

#[scenario(memory, real)]
async fn a_status_with_only_others_fields_is_an_absent_one(world: World) {
    let foreign = json!({
        "type": "Foreign", "status": "True", "reason": "R", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z",
    });
    world.create::<Rig>("r", json!({"spec": {}})).await;
    let mut ready = foreign.clone();
    ready["type"] = "Ready".into();
    world.patch_status::<Rig>("r", json!({"note": "kept", "conditions": [foreign, ready]})).await;
    let _running = start(&world, &Yard::answering(&world), Form::Short, Config::default());
    let status = reaches::<Rig>(&world, "Done").await;
    assert_eq!((&status["note"], &status["conditions"][0], &status["machine"]), (&json!("kept"), &foreign, &json!(1)));
}

#[scenario(memory, real)]
async fn nothing_runs_without_a_status_subresource(world: World) {
    let whole = crd("Shed", &any(), &any());
    let mut without = whole.clone();
    without.spec.versions[0].subresources = None;
    world.cluster.install_crds([without]).await.unwrap();
    world.create::<Shed>("r", json!({"spec": {}})).await;
    let (yard, mut config) = (Yard::answering(&world), Config::default());
    (config.events, config.discovery_interval) = (true, seconds(1));
    let _running = Running::start(Runtime::with_config(world.proxy.client(), config), short::<Shed>(&yard));
    let notes = || world.sent(|request| request.resource == "events");
    world.until("an Event is recorded", async || !notes().is_empty()).await;
    assert!(notes()[0].body.as_ref().unwrap()["note"].as_str().unwrap().contains("has no status subresource"));
    assert_eq!(yard.machines(), [false; 0]);
    world.cluster.install_crds([whole]).await.unwrap();
    assert_eq!(reaches::<Shed>(&world, "Done").await["machine"], 1);
}

#[scenario(memory, real)]
async fn a_state_that_the_schema_drops_is_named(world: World) {
    let fields = json!({"zone": {"type": "string"}, "conditions": {"type": "array", "items": any()}});
    world.cluster.install_crds([crd("Barn", &any(), &json!({"type": "object", "properties": fields}))]).await.unwrap();
    world.create::<Barn>("r", json!({"spec": {}})).await;
    let yard = Yard::answering(&world);
    let _running = Running::start(Runtime::new(world.proxy.client()), short::<Barn>(&yard));
    let message = reaches::<Barn>(&world, "StatusIncomplete").await["conditions"][0]["message"].take();
    assert_eq!(message, "the API server drops status.machine; add it to the CustomResourceDefinition's schema");
    world.cluster.install_crds([crd("Barn", &any(), &any())]).await.unwrap();
    assert_eq!((reaches::<Barn>(&world, "Done").await["machine"].take(), yard.machines()), (json!(1), vec![true]));
}

#[scenario(memory)]
async fn a_failed_store_keeps_the_outside_call_from_being_made(world: World) {
    let outage = world.proxy.inject(|request| request.subresource.is_some(), Fault::Status(503));
    world.create::<Rig>("r", json!({"spec": {"then": "store first"}})).await;
    let yard = Yard::answering(&world);
    let running = start(&world, &yard, Form::Short, Config::default());
    sleep(seconds(100)).await;
    let step = running.handle.snapshot().remove(0).step.unwrap();
    assert!(step.message().starts_with("cannot store the state of Rig scenario/r: cannot patch"), "{step:?}");
    assert_eq!(yard.machines(), [false; 0]);
    drop(outage);
    assert_eq!(reaches::<Rig>(&world, "Done").await["machine"], 1);
}

/// `docs/embedding/testing.md` shows this.
#[tokio::test(start_paused = true)]
async fn the_documented_pattern_makes_exactly_one_machine() {
    let cloud = Cloud::default();
    let machines = |count: usize| {
        let cloud = cloud.clone();
        async move |_: &Cluster| {
            assert_eq!(cloud.0.inspect(|machines| machines.len()), count);
            Ok(())
        }
    };
    let in_controller = cloud.clone();
    let survived = FaultTest::new(move |client| {
        let mut runtime = Runtime::new(client);
        runtime.add(Servers(in_controller.clone()));
        runtime.run(pending())
    })
    .crds([Server::crd()])
    .outside(&cloud.0)
    .apply(Server::new("s", ServerSpec {}))
    .step(machines(1))
    .step(async |cluster| {
        Api::<Server>::default_namespaced(cluster.client()).delete("s", &Default::default()).await?;
        Ok(())
    })
    .step(machines(0))
    .run()
    .await
    .unwrap();
    // The finalizer on and off, two states and the status, and before and after two outside calls.
    assert_eq!(survived.kills, 9);
}

#[scenario(memory)]
async fn the_fault_test_catches_a_create_without_a_key(world: World) {
    let yard = Yard { namespace: "default".into(), ..Yard::answering(&world) };
    let in_controller = yard.clone();
    let test = FaultTest::new(move |client| {
        let mut runtime = Runtime::new(client);
        runtime.add(short::<Rig>(&in_controller));
        runtime.run(pending())
    });
    let test = test.crds(crds()).outside(&yard.machines).apply(Rig::new("r", RigSpec::default()));
    let failure = test.run().await.unwrap_err().to_string();
    assert!(failure.starts_with("with a kill after the outside call `create`"), "{failure}");
    assert!(failure.contains(".status.machine is 2, and not 1"), "{failure}");
}
