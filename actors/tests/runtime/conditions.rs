//! A reconciler's conditions, beside those of other reconcilers and writers.

use coppice_actors::{Context, Reconciler, Runtime, Stop, Watch};
use coppice_sandbox::scenario;
use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::Condition};
use kube::core::Selector;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{rigs::Rig, world::*};

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
struct Status {
    conditions: Vec<Condition>,
}

/// Does what the ConfigMap with its name says.
struct Told(&'static str, Watch);

fn told(world: &World, name: &'static str) -> Told {
    Told(name, Watch::all::<Rig>().within(&world.namespace))
}

fn condition(type_: &str) -> Value {
    json!({"type": type_, "status": "True", "reason": "R", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"})
}

impl Reconciler for Told {
    type Root = Rig;
    type Status = Status;

    async fn reconcile(&self, _: &Rig, status: &mut Status, cx: &Context) -> Result<(), Stop> {
        let orders = cx.require::<ConfigMap>((cx.root().namespace().unwrap(), self.0)).await?.data.unwrap_or_default();
        for type_ in orders.get("add").into_iter().flat_map(|types| types.split_whitespace()) {
            status.conditions.push(serde_json::from_value(condition(type_))?);
        }
        orders.get("fail").map_or(Ok(()), |message| Err(Stop::fail(message)))
    }

    fn conditions(status: &mut Status) -> &mut Vec<Condition> {
        &mut status.conditions
    }

    fn name(&self) -> String {
        self.0.into()
    }

    fn watches(&self) -> Vec<Watch> {
        vec![self.1.clone()]
    }
}

fn start(world: &World, first: Told, others: impl IntoIterator<Item = Told>) -> Running {
    let mut runtime = Runtime::new(world.proxy.client());
    others.into_iter().for_each(|other| _ = runtime.add(other));
    Running::start(runtime, first)
}

async fn set_up(world: &World, a: Value, b: Value) {
    world.create::<ConfigMap>("a", json!({"data": a})).await;
    world.create::<ConfigMap>("b", json!({"data": b})).await;
    world.create::<Rig>("r", json!({"spec": {}})).await;
}

/// Waits until these conditions and no others hold, and `Ready` has this message.
async fn holds(world: &World, wanted: &[&str], message: &str) {
    let reached = async || {
        let conditions = world.get::<Rig>("r").await["status"]["conditions"].take();
        let holding = conditions.as_array().into_iter().flatten().filter(|it| it["status"] == "True");
        holding.map(|it| &it["type"]).eq(wanted) && conditions[0]["message"] == message
    };
    world.until(&format!("{wanted:?} hold, with {message:?}"), reached).await;
}

fn was_ever_ready(world: &World) -> bool {
    let writes = world.sent(|request| request.is_write() && request.subresource.is_some());
    let stored = writes.iter().filter(|write| write.code == Some(200));
    stored.filter_map(|write| write.body.as_ref()).any(|body| body["status"]["conditions"][0]["status"] == "True")
}

#[scenario(memory, real)]
async fn a_condition_that_is_no_longer_added_goes_across_a_restart_too(world: World) {
    set_up(&world, json!({"add": "Degraded Slow Shared"}), json!({"add": "Shared"})).await;
    let running = start(&world, told(&world, "a"), []);
    holds(&world, &["Ready", "Degraded", "Slow", "Shared"], "").await;
    let mut conditions = world.get::<Rig>("r").await["status"]["conditions"].take();
    conditions.as_array_mut().unwrap().push(condition("Foreign"));
    world.patch_status::<Rig>("r", json!({"conditions": conditions})).await;
    world.patch::<ConfigMap>("a", json!({"data": {"add": "Slow Shared"}})).await;
    holds(&world, &["Ready", "Slow", "Shared", "Foreign"], "").await;

    drop(running);
    world.patch::<ConfigMap>("a", json!({"data": {"add": ""}})).await;
    let _running = start(&world, told(&world, "a"), []);
    holds(&world, &["Ready", "Foreign"], "").await;
    let _other = start(&world, told(&world, "b"), []);
    holds(&world, &["Ready", "Foreign", "Shared"], "").await;
}

async fn are_ready_only_together(world: &World) {
    holds(world, &["Stalled"], "b fails").await;
    world.patch::<ConfigMap>("a", json!({"data": {"fail": "a fails"}})).await;
    holds(world, &["Stalled"], "a fails").await;
    world.patch::<ConfigMap>("a", json!({"data": null})).await;
    holds(world, &["Stalled"], "b fails").await;
    assert!(!was_ever_ready(world));
    world.patch::<ConfigMap>("b", json!({"data": null})).await;
    holds(world, &["Ready"], "").await;
}

#[scenario(memory, real)]
async fn two_reconcilers_in_one_runtime_are_ready_only_together(world: World) {
    set_up(&world, json!({}), json!({"fail": "b fails"})).await;
    let _running = start(&world, told(&world, "a"), [told(&world, "b")]);
    holds(&world, &["Stalled"], "b fails").await;
    world.patch::<Rig>("r", json!({"spec": {"then": "edited"}})).await;
    are_ready_only_together(&world).await;
}

#[scenario(memory, real)]
async fn so_are_two_in_different_runtimes(world: World) {
    set_up(&world, json!({}), json!({"fail": "b fails"})).await;
    let _b = start(&world, told(&world, "b"), []);
    holds(&world, &["Stalled"], "b fails").await;
    let _a = start(&world, told(&world, "a"), []);
    are_ready_only_together(&world).await;
}

#[scenario(memory, real)]
async fn a_reconciler_that_was_removed_or_has_other_roots_is_not_waited_for(world: World) {
    set_up(&world, json!({}), json!({"fail": "b fails"})).await;
    let running = start(&world, told(&world, "a"), [told(&world, "b")]);
    holds(&world, &["Stalled"], "b fails").await;
    drop(running);
    let running = start(&world, told(&world, "a"), []);
    holds(&world, &["Ready"], "").await;
    drop(running);

    world.patch::<Rig>("r", json!({"metadata": {"labels": {"of": "b"}}})).await;
    let by_label = |name| Told(name, told(&world, name).1.labelled(Selector::from_iter([("of", name)])));
    let _running = start(&world, by_label("a"), [by_label("b")]);
    holds(&world, &["Stalled"], "b fails").await;
    world.patch::<Rig>("r", json!({"metadata": {"labels": {"of": "a"}}})).await;
    holds(&world, &["Ready"], "").await;
}

#[scenario(memory)]
async fn two_unfinished_reconcilers_fall_silent(world: World) {
    set_up(&world, json!({"fail": "a fails", "add": "A Both"}), json!({"fail": "b fails", "add": "Both B"})).await;
    let _running = start(&world, told(&world, "a"), [told(&world, "b")]);
    sleep(seconds(60)).await;
    world.proxy.clear();
    sleep(seconds(600)).await;
    assert_eq!(world.proxy.writes().len(), 0);
    world.patch::<ConfigMap>("a", json!({"data": null})).await;
    world.patch::<ConfigMap>("b", json!({"data": {"add": "Both"}})).await;
    holds(&world, &["Stalled", "Both"], "b fails").await;
}
