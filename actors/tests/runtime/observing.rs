//! The handle, previews, Events and metrics.

use coppice_actors::{Action, Config, Runtime, Step};
use coppice_sandbox::{Fault, Verb, scenario};
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::{core::v1::ConfigMap, events::v1::Event};
use kube::Api;
use serde_json::json;
use tokio::time::sleep;

use crate::{isolation::many, kinds::Grove, world::*};

fn with_events() -> Config {
    let mut config = Config::default();
    config.events = true;
    config
}

/// The type, reason and note of each Event, oldest first.
async fn events(world: &World) -> Vec<String> {
    let api = Api::<Event>::namespaced(world.client.clone(), &world.namespace);
    let mut events = api.list(&Default::default()).await.unwrap().items;
    events.sort_by_key(|event| event.event_time.clone());
    events.into_iter().map(|event| [event.type_, event.reason, event.note].map(Option::unwrap).join(" ")).collect()
}

#[scenario(memory, real)]
async fn the_handle_shows_streams_and_wakes_trees(world: World) {
    let running = world.settled(json!({"a": {}})).await;
    let [state] = &running.handle.snapshot()[..] else { panic!("expected one tree") };
    assert_eq!((state.root.name(), &*state.tree, &state.step), (GROVE, "a", &Some(Step::Done)));
    let mut changes = running.handle.changes();
    assert_eq!(changes.next().await.as_ref(), Some(state));

    world.run_passes(&running, "a").await;
    assert!(!running.handle.wake(&state.root, "unknown"));
    assert_eq!(changes.next().now_or_never(), None, "a pass that ends the same is no change");

    for (spec, reason) in [(json!({"needs": "seed"}), "InputPending"), (json!({"act": "Reject"}), "Invalid")] {
        world.edit(json!({"a": spec})).await;
        world.reaches(reason).await;
    }
    assert_eq!(changes.next().await.unwrap().step.unwrap().reason(), "Invalid", "a slow reader gets the latest");
    world.edit(json!({"a": null})).await;
    assert_eq!(changes.next().await.unwrap().step, None);
}

#[scenario(memory, real)]
async fn a_preview_lists_the_writes_and_sends_none(world: World) {
    world.settled(json!({"changed": {}, "kept": {}, "removed": {}})).await.stop().await;
    let mut grove = world.get::<Grove>(GROVE).await;
    grove["spec"]["trees"] = json!({"added": {}, "changed": {"value": 2}, "kept": {}, "waiting": {"needs": "seed"}});
    let grove = serde_json::from_value(grove).unwrap();
    let preview = Runtime::new(world.proxy.client()).preview(&world.gardener(), &grove).await.unwrap();
    let writes: Vec<_> = preview.writes.iter().map(|write| (write.object.key.name(), &write.action)).collect();
    let [("g-added", Action::Create(_)), ("g-changed", Action::Patch(patch)), ("g-removed", Action::Delete)] =
        writes[..]
    else {
        panic!("{writes:?}")
    };
    assert_eq!(*patch, json!({"data": {"value": "2"}}));
    let stops: Vec<_> = preview.stops.iter().map(|(name, step)| (&**name, step.reason())).collect();
    assert_eq!(stops, [("waiting", "InputPending")]);
    assert_eq!(world.proxy.writes().len(), 0);
}

#[scenario(memory, real)]
async fn a_preview_reports_a_panicking_tree_and_goes_on(world: World) {
    let grove = serde_json::from_value(world.plant(json!({"a": {"act": "Panic"}, "b": {}})).await).unwrap();
    let preview = Runtime::new(world.proxy.client()).preview(&world.gardener(), &grove).await.unwrap();
    let stops: Vec<_> = preview.stops.iter().map(|(name, step)| (&**name, step.reason())).collect();
    assert_eq!((stops, preview.writes.len()), (vec![("a", "Panicked")], 1));
}

#[scenario(memory, real)]
async fn a_lasting_failure_is_recorded_as_an_event(world: World) {
    world.plant(json!({"a": {"act": "Reject"}, "b": {}})).await;
    let _running = world.start_with(world.gardener(), with_events());
    world.until("there is an Event", async || !events(&world).await.is_empty()).await;
    assert_eq!(events(&world).await, ["Warning Invalid a: as scripted"]);
}

#[scenario(memory, real)]
async fn an_undecodable_root_is_recorded_as_an_event(world: World) {
    world.plant(json!({"a": {"value": "many"}})).await;
    let _running = world.start_with(world.gardener(), with_events());
    world.until("there is an Event", async || !events(&world).await.is_empty()).await;
    let problem = r#"spec.trees.a.value: invalid type: string "many", expected u32"#;
    assert_eq!(
        events(&world).await,
        [format!("Warning Undecodable cannot decode Grove {}/g: {problem}", world.namespace)]
    );
}

#[scenario(memory)]
async fn events_mark_lasting_changes_and_never_passes(world: World) {
    world.plant(json!({"a": {"needs": "seed"}})).await;
    let _running = world.start_with(world.gardener(), with_events());
    sleep(seconds(2)).await;
    let denied = world.proxy.inject(writes_to("g-a"), Fault::Status(403));
    world.create::<ConfigMap>("seed", json!({})).await;
    sleep(seconds(600)).await;
    assert!(denied.hits() > 10);
    drop(denied);
    sleep(seconds(600)).await;
    let failed = "Warning GrowFailed a: cannot create ConfigMap scenario/g-a: injected fault";
    assert_eq!(events(&world).await, [failed, "Normal Done a is done"]);
}

#[scenario(memory)]
async fn a_burst_of_events_is_bounded(world: World) {
    world.plant(many("t", 200, &json!({"act": "Reject"}))).await;
    let _running = world.start_with(world.gardener(), with_events());
    sleep(seconds(600)).await;
    assert_eq!(world.sent(asks(Verb::Create, "events")).len(), 25);
}

#[scenario(memory, real)]
async fn metrics_count_trees_passes_and_requests_and_name_no_tree(world: World) {
    world.plant(json!({"birch": {}, "larch": {"needs": "seed"}, "rowan": {"act": "Reject"}})).await;
    let running = world.start();
    for (tree, reason) in [("birch", "Done"), ("larch", "InputPending"), ("rowan", "Invalid")] {
        world.tree_reaches(tree, reason).await;
    }
    let at_one = [
        r#"trees{controller="Grove",state="done"}"#,
        r#"trees{controller="Grove",state="ongoing"}"#,
        r#"trees{controller="Grove",state="failed"}"#,
        r#"pass_duration_seconds_count{controller="Grove",work="Reconcile",state="done"}"#,
        r#"phase_duration_seconds_count{controller="Grove",phase="Input"}"#,
        r#"api_requests_total{verb="create",kind="ConfigMap",result="ok"}"#,
        &format!(r#"watch_up{{watch="Grove in {}"}}"#, world.namespace),
        "leader",
    ];
    for series in at_one {
        assert_eq!(running.metric(series), Some(1), "{series} in\n{}", running.metrics());
    }
    assert_eq!(running.metric(r#"retries_total{controller="Grove"}"#), Some(0));
    assert!(!running.metrics().contains("birch"));
}
