//! Turns: how many trees are disrupted at once, and in which order.

use coppice_actors::{Budget, Config, Context, Stop, Turn};
use coppice_sandbox::{Fault, Request, Verb, scenario};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt, api::ListParams};
use serde_json::{Map, Value, json};
use tokio::time::sleep;

use crate::{
    gardener::{Gardener, Pass, Tree},
    kinds::Grove,
    world::*,
};

/// Changing the value disrupts a tree, until its ConfigMap's `up` has that value too.
async fn roll(tree: &Tree, value: String, turn: &Turn, cx: &Context) -> Result<(), Stop> {
    let live = cx.get::<ConfigMap>(tree.child.clone()).await?.and_then(|map| map.data);
    let is_change = live.as_ref().is_some_and(|data| data["value"] != value);
    if is_change {
        cx.take_turn(turn).await?;
    }
    let set = |map: &mut ConfigMap| {
        let data = map.data.get_or_insert_default();
        data.entry("up".into()).or_insert(value.clone());
        data.insert("value".into(), value.clone());
    };
    cx.ensure(tree.child.clone(), set).await?;
    if is_change {
        cx.use_approval(turn).await?;
    }
    match live.as_ref().map_or(&*value, |data| &data["up"]) {
        up if up == value => Ok(()),
        "broken" => Err(Stop::fail("it does not start")),
        _ => Err(Stop::wait("it is restarting").reason("Restarting")),
    }
}

const PLAIN: Pass = |tree, cx| Box::pin(async { roll(tree, tree.spec.value.to_string(), &Turn::default(), cx).await });
const APPROVED: Pass = |tree, cx| {
    let value = tree.spec.value.to_string();
    Box::pin(async move { roll(tree, value.clone(), &Turn::default().needs_approval(value), cx).await })
};

fn all(trees: &str, value: u32) -> Value {
    trees.chars().map(|tree| (tree.to_string(), json!({"value": value}))).collect::<Map<_, _>>().into()
}

impl World {
    fn start_rolling(&self, pass: Pass) -> Running {
        self.start_with(Gardener { pass, ..self.gardener() }, Config::default())
    }

    async fn rolling(&self, trees: Value, budget: usize, pass: Pass) -> Running {
        self.create::<Grove>(GROVE, json!({"spec": {"trees": trees, "budget": budget}})).await;
        let running = self.start_rolling(pass);
        self.ready().await;
        self.until("there is a record", async || self.record().await.is_some()).await;
        running
    }

    async fn record(&self) -> Option<ConfigMap> {
        let maps = Api::<ConfigMap>::namespaced(self.client.clone(), &self.namespace);
        maps.list(&ListParams::default().labels(Budget::RECORD_LABEL)).await.unwrap().items.pop()
    }

    async fn come_up(&self, tree: &str, value: u32) {
        self.grown(tree, value).await;
        self.patch::<ConfigMap>(&format!("{GROVE}-{tree}"), json!({"data": {"up": value.to_string()}})).await;
    }

    async fn values(&self, trees: &str) -> Vec<u32> {
        let mut values = Vec::new();
        for tree in trees.chars() {
            values.push(self.value(&tree.to_string()).await.unwrap());
        }
        values
    }

    async fn says(&self, tree: &str, message: &str) {
        self.until(&format!("{tree} says {message:?}"), async || {
            self.status().await["trees"][tree]["message"] == message
        })
        .await;
    }

    /// Waits until the record says that no write is on its way, as it does a moment after each.
    async fn recorded(&self) {
        let is_writing = async || json!(self.record().await.unwrap().data).to_string().contains(r#"writing\":true"#);
        self.until("the write is recorded", async || !is_writing().await).await;
    }

    async fn token(&self, tree: &str) -> String {
        self.reaches("WaitingForApproval").await["trees"][tree]["message"]
            .as_str()
            .unwrap()
            .rsplit('=')
            .next()
            .unwrap()
            .into()
    }

    async fn approve(&self, token: &str) {
        self.patch::<Grove>(GROVE, json!({"metadata": {"annotations": {"approval.coppice.dev/a": token}}})).await;
    }
}

#[scenario(memory, real)]
async fn turns_go_out_in_the_order_of_the_plan_across_kills(world: World) {
    let mut running = world.rolling(all("abc", 1), 1, PLAIN).await;
    world.edit(all("abc", 2)).await;
    for (tree, next, values) in [("a", "b", [2, 1, 1]), ("b", "c", [2, 2, 1])] {
        world.tree_reaches(tree, "Restarting").await;
        world.recorded().await;
        drop(running);
        running = world.start_rolling(PLAIN);
        let held = r#"turns{controller="Grove",budget="default",state="held"}"#;
        world.until("the successor knows the turn", async || running.metric(held) == Some(1)).await;
        world.run_passes(&running, next).await;
        world.says("c", &format!("c waits for its turn: {tree} has a turn")).await;
        assert_eq!(world.values("abc").await, values);
        world.come_up(tree, 2).await;
    }
    world.come_up("c", 2).await;
    world.ready().await;
}

#[scenario(memory)]
async fn an_observer_in_doubt_holds_a_slot_until_the_time_that_it_names(world: World) {
    let _running = world.rolling(all("a", 1), 1, PLAIN).await;
    world.patch::<Grove>(GROVE, json!({"spec": {"trees": all("a", 2), "doubt": 7}})).await;
    sleep(seconds(6)).await;
    assert_eq!(world.values("a").await, [1]);
    sleep(seconds(2)).await;
    assert_eq!(world.values("a").await, [2]);
}

#[scenario(memory)]
async fn a_write_that_fails_in_its_turn_backs_off(world: World) {
    let _running = world.rolling(all("ab", 1), 1, PLAIN).await;
    let denied = world.proxy.inject(writes_to("g-a"), Fault::Status(403));
    world.proxy.clear();
    world.edit(all("ab", 2)).await;
    sleep(seconds(4)).await;
    assert_eq!(gaps(world.sent(writes_to("g-a")).iter().map(|request| request.at)), [100, 200, 400, 800, 1600]);
    assert_eq!(world.sent(is_child_write).len(), 7, "six tries, and the record once");
    drop(denied);
    world.come_up("a", 2).await;
    world.grown("b", 2).await;
}

#[scenario(memory, real)]
async fn a_second_edit_during_a_slow_patch_frees_no_slot(world: World) {
    let _running = world.rolling(all("ab", 1), 1, PLAIN).await;
    let slow = world.proxy.inject(writes_to("g-b"), Fault::Hold);
    world.edit(all("b", 2)).await;
    world.until("b is being patched", async || slow.hits() == 1).await;
    world.edit(all("ab", 3)).await;
    world.says("a", "a waits for its turn: b has a turn").await;
    drop(slow);
    world.grown("b", 3).await;
    assert_eq!(world.value("a").await, Some(1));
    world.come_up("b", 3).await;
    world.grown("a", 3).await;
}

#[scenario(memory, real)]
async fn removing_a_tree_takes_a_turn(world: World) {
    let _running = world.rolling(all("ab", 1), 1, PLAIN).await;
    world.edit(json!({"a": {"value": 2}, "b": null})).await;
    world.until("pruning waits", async || world.message().await == "(prune) waits for its turn: a has a turn").await;
    world.grown("a", 2).await;
    assert_eq!(world.values("ab").await, [2, 1]);
    world.come_up("a", 2).await;
    world.gone::<ConfigMap>("g-b").await;
    world.ready().await;
    assert!(world.record().await.is_some());
}

#[scenario(memory, real)]
async fn a_token_approves_one_change_once(world: World) {
    let _running = world.rolling(all("a", 1), 1, APPROVED).await;
    let mut tokens = Vec::new();
    for value in [2, 1, 2] {
        world.edit(all("a", value)).await;
        let token = world.token("a").await;
        assert!(!tokens.contains(&token) && world.value("a").await != Some(value));
        world.approve(&token).await;
        world.come_up("a", value).await;
        world.ready().await;
        tokens.push(token);
    }
    // A change that is withdrawn loses its token too.
    world.edit(all("a", 3)).await;
    let withdrawn = world.token("a").await;
    world.edit(all("a", 2)).await;
    world.ready().await;
    world.edit(all("a", 3)).await;
    assert_ne!(world.token("a").await, withdrawn);
}

#[scenario(memory)]
async fn a_waiting_tree_costs_no_request_and_passing_a_turn_wakes_one(world: World) {
    let trees =
        |value: u32| Value::Object((0..10_000).map(|at| (format!("{at:04}"), json!({"value": value}))).collect());
    let _running = world.rolling(trees(1), 10, PLAIN).await;
    world.edit(trees(2)).await;
    sleep(seconds(30)).await;
    world.proxy.clear();
    world.journal.take();
    sleep(seconds(600)).await;
    assert!(world.sent(|request| !matches!(request.verb, Verb::Watch | Verb::List)).is_empty());
    assert_eq!((world.value("0009").await, world.value("0010").await), (Some(2), Some(1)));
    world.come_up("0003", 2).await;
    sleep(seconds(30)).await;
    assert_eq!(world.journal.take(), ["g-0003", "g-0010"]);
}

#[scenario(memory)]
async fn a_failing_tree_keeps_its_turn_and_is_named(world: World) {
    let _running = world.rolling(all("ab", 1), 1, PLAIN).await;
    world.edit(all("ab", 2)).await;
    world.grown("a", 2).await;
    world.patch::<ConfigMap>("g-a", json!({"data": {"up": "broken"}})).await;
    sleep(seconds(600)).await;
    world.says("b", "b waits for its turn: a has a turn, and fails: it does not start").await;
    world.edit(json!({"a": {"act": "Panic"}})).await;
    sleep(seconds(600)).await;
    assert_eq!(world.value("b").await, Some(1));
    // The mend needs no other turn.
    world.edit(json!({"a": {"act": null, "value": 3}})).await;
    world.come_up("a", 3).await;
    world.grown("b", 2).await;
}

#[scenario(memory)]
async fn a_change_that_no_plan_sees_goes_out_in_order_too(world: World) {
    world.create::<ConfigMap>("input", json!({"data": {"value": "1"}})).await;
    let pass: Pass = |tree, cx| {
        Box::pin(async {
            let input: ConfigMap = cx.require((&tree.child.0, "input")).await?;
            sleep(std::time::Duration::from_millis(if tree.child.1 == "g-a" { 50 } else { 0 })).await;
            roll(tree, input.data.unwrap()["value"].clone(), &Turn::default(), cx).await
        })
    };
    let _running = world.rolling(all("abc", 0), 1, pass).await;
    world.patch::<ConfigMap>("input", json!({"data": {"value": "2"}})).await;
    sleep(seconds(10)).await;
    assert_eq!(world.values("abc").await, [2, 1, 1]);
}

#[scenario(memory)]
async fn a_write_that_lands_late_still_has_its_slot(world: World) {
    for kill in [false, true] {
        let mut running = world.rolling(all("ab", 1), 1, PLAIN).await;
        let lost = world.proxy.inject(writes_to("g-a"), if kill { Fault::Hold } else { Fault::Disconnect });
        world.edit(all("a", 2)).await;
        world.until("the write is on its way", async || lost.hits() > 0).await;
        if kill {
            drop(running);
            running = world.start_rolling(PLAIN);
        }
        // Now a seems to have nothing to do.
        world.edit(json!({"a": {"value": 1}, "b": {"value": 2}})).await;
        drop(lost);
        sleep(seconds(55)).await;
        assert_eq!(world.values("ab").await, [1, 1]);
        world.grown("b", 2).await;
        drop(running);
        for name in ["g-a".into(), "g-b".into(), world.record().await.unwrap().name_any()] {
            world.delete::<ConfigMap>(&name).await;
        }
        world.delete::<Grove>(GROVE).await;
    }
}

#[scenario(memory)]
async fn a_successor_with_a_stale_cache_frees_no_slot(world: World) {
    let running = world.rolling(all("ab", 1), 1, PLAIN).await;
    world.proxy.remember().await.unwrap();
    world.edit(all("a", 2)).await;
    world.tree_reaches("a", "Restarting").await;
    world.recorded().await;
    drop(running);
    world.edit(json!({"a": {"value": 1}, "b": {"value": 2}})).await;
    let children = |request: &Request| request.resource == "configmaps";
    let _stale = [Fault::Stale, Fault::HoldEvents].map(|fault| world.proxy.inject(children, fault));
    let _running = world.start_rolling(PLAIN);
    // By its cache a has never changed. It goes back first, under the turn that it has.
    world.until("one is written", async || world.values("ab").await != [2, 1]).await;
    assert_eq!(world.values("ab").await, [1, 1]);
}

#[scenario(memory)]
async fn losing_the_record_frees_no_slot(world: World) {
    let running = world.rolling(all("abc", 1), 1, PLAIN).await;
    world.edit(all("c", 2)).await;
    world.tree_reaches("c", "Restarting").await;
    drop(running);
    world.delete::<ConfigMap>(&world.record().await.unwrap().name_any()).await;
    world.edit(all("ab", 2)).await;
    for _ in 0..2 {
        let _running = world.start_rolling(PLAIN);
        sleep(seconds(600)).await;
        world.says("a", "a waits for its turn: c is not done").await;
    }
    let _running = world.start_rolling(PLAIN);
    world.come_up("c", 2).await;
    world.tree_reaches("a", "Restarting").await;
    world.delete::<ConfigMap>(&world.record().await.unwrap().name_any()).await;
    world.edit(all("a", 3)).await;
    sleep(seconds(600)).await;
    assert_eq!(world.values("abc").await, [3, 1, 2]);
}

#[scenario(memory)]
async fn an_approval_counts_while_the_plan_waits(world: World) {
    let _running = world.rolling(all("a", 1), 1, APPROVED).await;
    world.edit(all("a", 2)).await;
    let token = world.token("a").await;
    world.patch::<Grove>(GROVE, json!({"spec": {"needs": "absent"}})).await;
    world.reaches("PlanPending").await;
    assert_eq!(world.value("a").await, Some(1));
    world.approve(&token).await;
    world.grown("a", 2).await;
}

#[scenario(memory)]
async fn losing_the_record_voids_approvals_only_while_no_runtime_holds_them(world: World) {
    let running = world.rolling(all("a", 1), 1, APPROVED).await;
    world.edit(all("a", 2)).await;
    let token = world.token("a").await;
    drop(running);
    world.proxy.clear();
    let running = world.start_rolling(APPROVED);
    sleep(seconds(60)).await;
    assert_eq!((world.token("a").await, world.proxy.writes().len()), (token.clone(), 0));
    world.delete::<ConfigMap>(&world.record().await.unwrap().name_any()).await;
    sleep(seconds(60)).await;
    assert!(json!(world.record().await).to_string().contains(&token));
    drop(running);
    world.delete::<ConfigMap>(&world.record().await.unwrap().name_any()).await;
    world.approve(&token).await;
    let _running = world.start_rolling(APPROVED);
    sleep(seconds(60)).await;
    assert!(world.token("a").await != token && world.value("a").await == Some(1));
}

#[scenario(memory)]
async fn two_runtimes_without_a_lease_share_one_budget(world: World) {
    let _first = world.rolling(all("abcd", 1), 2, PLAIN).await;
    let _second = world.start_rolling(PLAIN);
    world.edit(all("cd", 2)).await;
    sleep(seconds(1)).await;
    world.edit(all("ab", 2)).await;
    sleep(seconds(600)).await;
    assert_eq!(world.values("abcd").await, [1, 1, 2, 2]);
}

#[scenario(memory)]
async fn a_record_that_cannot_be_stored_grants_nothing_and_says_so(world: World) {
    let _running = world.rolling(all("a", 1), 1, PLAIN).await;
    let is_record = |request: &Request| request.name.as_ref().is_some_and(|name| name.starts_with("rollout-g-"));
    let refused = world.proxy.inject(move |request| request.is_write() && is_record(request), Fault::Status(403));
    world.edit(all("a", 2)).await;
    sleep(seconds(600)).await;
    world.reaches("RolloutRecordFailed").await;
    assert!(world.message().await.contains("cannot patch ConfigMap ns/rollout-g-"));
    assert_eq!(world.value("a").await, Some(1));
    drop(refused);
    world.come_up("a", 2).await;
    world.ready().await;
}

#[scenario(memory)]
async fn a_removed_tree_leaves_its_turn_to_pruning(world: World) {
    let _running = world.rolling(all("ab", 1), 1, PLAIN).await;
    world.edit(all("ab", 2)).await;
    world.tree_reaches("a", "Restarting").await;
    let slow = world.proxy.inject(asks(Verb::Delete, "configmaps"), Fault::Hold);
    world.edit(json!({"a": null})).await;
    sleep(seconds(10)).await;
    assert_eq!((slow.hits(), world.value("b").await), (1, Some(1)));
    drop(slow);
    world.grown("b", 2).await;
}

#[scenario(memory)]
async fn a_removed_trees_unanswered_write_keeps_its_slot_only_while_it_may_land(world: World) {
    let mut running = world.rolling(all("abc", 1), 1, PLAIN).await;
    for (removed, next, kill) in [("a", "b", false), ("b", "c", true)] {
        let name = format!("g-{removed}");
        let lost = world.proxy.inject(
            move |request| request.verb == Verb::Patch && request.name == Some(name.clone()),
            Fault::Disconnect,
        );
        world.edit(all(removed, 3)).await;
        world.until("the write is on its way", async || lost.hits() > 0).await;
        world.edit(json!({removed: null, next: {"value": 2}})).await;
        if kill {
            drop(running);
            running = world.start_rolling(PLAIN);
        }
        sleep(seconds(55)).await;
        assert_eq!(world.value(next).await, Some(1));
        sleep(seconds(55)).await;
        assert_eq!(world.value(next).await, Some(2));
        world.come_up(next, 2).await;
        world.ready().await;
    }
}

#[scenario(memory)]
async fn lifting_the_budget_lets_all_go(world: World) {
    let _running = world.rolling(all("abc", 1), 0, PLAIN).await;
    world.edit(all("abc", 2)).await;
    for (budget, values) in [(json!(0), [1, 1, 1]), (json!(2), [2, 2, 1]), (Value::Null, [2, 2, 2])] {
        world.patch::<Grove>(GROVE, json!({"spec": {"budget": budget}})).await;
        sleep(seconds(10)).await;
        assert_eq!(world.values("abc").await, values);
    }
}

#[scenario(memory)]
async fn a_turn_waits_for_its_time_with_one_timer(world: World) {
    let pass: Pass = |tree, cx| {
        Box::pin(async {
            let opens = tree.spec.value.into();
            static START: std::sync::OnceLock<k8s_openapi::jiff::Timestamp> = std::sync::OnceLock::new();
            let turn = Turn::default().not_before(*START.get_or_init(|| cx.now()) + seconds(opens));
            roll(tree, opens.to_string(), &turn, cx).await
        })
    };
    let _running = world.rolling(all("a", 0), 1, pass).await;
    world.edit(all("a", 7200)).await;
    world.reaches("WaitingForTime").await;
    world.journal.take();
    sleep(seconds(7100)).await;
    assert_eq!((world.value("a").await, world.journal.take().len()), (Some(0), 0));
    world.grown("a", 7200).await;
}

#[scenario(memory)]
async fn the_budget_holds_when_no_watch_tells_that_the_record_is_gone(world: World) {
    let is_of_records =
        |request: &Request| matches!(request.verb, Verb::List | Verb::Watch) && request.resource == "configmaps";
    let _running = world.rolling(all("ab", 1), 1, PLAIN).await;
    let _lagging = world.proxy.inject(is_of_records, Fault::HoldEvents);
    world.delete::<ConfigMap>(&world.record().await.unwrap().name_any()).await;
    world.edit(all("ab", 2)).await;
    sleep(seconds(600)).await;
    assert_eq!(world.values("ab").await, [2, 1]);
    assert!(json!(world.record().await).to_string().contains(r#"covers\":[\"a"#));
}
