//! Watches by name, field, namespace and of metadata; strict watches; and a runtime under a Role.

use coppice_actors::{Config, Context, Election, Runtime, Stop, Watch};
use coppice_sandbox::{Proxy, Request, Verb, scenario};
use k8s_openapi::api::{
    core::v1::{ConfigMap, Secret},
    rbac::v1::{Role, RoleBinding},
};
use kube::{
    Api, Client, ResourceExt,
    core::{PartialObjectMeta, Selector},
};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    gardener::{Gardener, Pass, Tree, grow},
    kinds::Grove,
    workloads::config_map,
    world::*,
};

fn strict() -> Config {
    let mut config = Config::default();
    config.strict_watches = true;
    config
}

/// Plants `a`, and starts a strict runtime that has one more watch, in this namespace.
async fn start(world: &World, watch: Watch, pass: Pass) -> Running {
    world.plant(json!({"a": {"value": 1}})).await;
    let mut gardener = Gardener { pass, ..world.gardener() };
    gardener.watches.push(watch.within(&world.namespace));
    world.start_with(gardener, strict())
}

/// How many objects each watch of Secrets holds.
fn cached_secrets(running: &Running) -> Vec<usize> {
    running.health.watches().iter().filter(|it| it.watch.kind == "Secret").map(|it| it.objects).collect()
}

async fn create_secret(world: &World, name: &str, pin: &str) {
    world.create::<Secret>(name, json!({"data": {"pin": k8s_openapi::ByteString(pin.into())}})).await;
}

/// Tells the content of the Secret that the tree's value names.
const TELLS_PIN: Pass = |tree, cx| {
    Box::pin(async {
        let secret: Secret = cx.require((&tree.child.0, format!("pin-{}", tree.spec.value))).await?;
        Err(Stop::wait(String::from_utf8_lossy(&secret.data.unwrap()["pin"].0)))
    })
};

#[scenario(memory, real)]
async fn a_watch_by_name_holds_that_object_alone(world: World) {
    create_secret(&world, "other", "0000").await;
    let running = start(&world, Watch::all::<Secret>().named("pin-1"), TELLS_PIN).await;
    world.tells("Secret ns/pin-1 does not exist").await;
    create_secret(&world, "pin-1", "1234").await;
    world.tells("1234").await;
    assert_eq!(cached_secrets(&running), [1]);
}

#[scenario(memory, real)]
async fn a_watch_on_demand_holds_only_what_is_read(world: World) {
    create_secret(&world, "other", "0000").await;
    create_secret(&world, "pin-1", "1234").await;
    let running = start(&world, Watch::all::<Secret>().on_demand(), TELLS_PIN).await;
    world.tells("1234").await;
    world.edit(json!({"a": {"value": 2}})).await;
    world.tells("Secret ns/pin-2 does not exist").await;
    create_secret(&world, "pin-2", "5678").await;
    world.tells("5678").await;
    assert_eq!(cached_secrets(&running), [1, 1]);
    assert!(world.sent(|it| it.resource == "secrets").iter().all(|it| it.query.contains("metadata.name%3Dpin-")));
}

#[scenario(memory)]
async fn a_watch_on_demand_closes_once_nothing_reads_it(world: World) {
    create_secret(&world, "pin-1", "1234").await;
    let running = start(&world, Watch::all::<Secret>().on_demand(), TELLS_PIN).await;
    world.tells("1234").await;
    world.edit(json!({"a": {"value": 2}})).await;
    sleep(seconds(200)).await;
    assert_eq!(cached_secrets(&running), [0]);
    create_secret(&world, "pin-2", "5678").await;
    world.tells("5678").await;
    world.edit(json!({"a": {"value": 1}})).await;
    world.tells("1234").await;
}

#[scenario(memory, real)]
async fn a_watch_by_field_follows_objects_in_and_out(world: World) {
    const NOT_HELM: &str = "type!=helm.sh/release.v1";
    world.create::<Secret>("release", json!({"type": "helm.sh/release.v1"})).await;
    let pass: Pass = |tree, cx| {
        Box::pin(async {
            let secrets = cx.list_by_fields::<Secret>(Some(&tree.child.0), &Selector::default(), NOT_HELM).await?;
            Err(Stop::wait(format!("{:?}", secrets.iter().map(ResourceExt::name_any).collect::<Vec<_>>())))
        })
    };
    let running = start(&world, Watch::all::<Secret>().fields(NOT_HELM), pass).await;
    world.tells("[]").await;
    create_secret(&world, "ours", "1234").await;
    world.tells(r#"["ours"]"#).await;
    assert_eq!(cached_secrets(&running), [1]);
    world.delete::<Secret>("ours").await;
    world.tells("[]").await;
}

#[scenario(memory, real)]
async fn a_set_of_namespaces_chooses_the_roots(world: World) {
    let beside = async |suffix| World::new(world.cluster.clone(), format!("{}-{suffix}", world.namespace)).await;
    let (second, outside) = (beside("second").await, beside("outside").await);
    for world in [&outside, &second, &world] {
        world.plant(json!({"a": {"value": 1}})).await;
    }
    let watches = [Watch::all::<Grove>(), Watch::all::<ConfigMap>()];
    let watches = watches.map(|watch| watch.within_each([&world.namespace, &second.namespace])).into();
    let _running = world.start_with(Gardener { watches, ..world.gardener() }, strict());
    for world in [&world, &second] {
        world.ready().await;
        world.edit(json!({"a": null})).await;
        world.gone::<ConfigMap>("g-a").await;
    }
    let is_inside =
        |it: &Request| [&world, &second].iter().any(|world| it.namespace.as_ref() == Some(&world.namespace));
    let is_discovery = |it: &Request| it.resource.starts_with("/apis/");
    assert!(world.proxy.requests().iter().all(|it| is_inside(it) || is_discovery(it)));
    assert_eq!(outside.status().await, Value::Null);
}

async fn stamp(tree: &Tree, cx: &Context) -> Result<(), Stop> {
    let key = (&tree.child.0, "pin-1");
    let labels = cx.require::<PartialObjectMeta<Secret>>(key).await?.metadata.labels;
    let stamp = |secret: &mut Secret| {
        let length = secret.data.as_ref().unwrap()["pin"].0.len();
        secret.annotations_mut().insert("length".into(), length.to_string());
    };
    cx.update(key, stamp).await?;
    let whole = cx.list::<Secret>(Some(key.0), &Selector::default()).await.map(drop).map_err(|error| error.no_retry());
    Err(Stop::wait(format!("{labels:?} {whole:?}")))
}

#[scenario(memory, real)]
async fn a_watch_of_metadata_serves_reads_of_it_and_writes(world: World) {
    create_secret(&world, "pin-1", "1234").await;
    let _running = start(&world, Watch::all::<Secret>().metadata_only(), |tree, cx| Box::pin(stamp(tree, cx))).await;
    world.tells("None Err(Some(Undeclared))").await;
    world.patch::<Secret>("pin-1", json!({"metadata": {"labels": {"a": "1"}}})).await;
    world.tells(r#"Some({"a": "1"}) Err(Some(Undeclared))"#).await;
    let secret = world.get::<Secret>("pin-1").await;
    assert_eq!([&secret["metadata"]["annotations"]["length"], &secret["data"]["pin"]], ["4", "MTIzNA=="]);
}

#[scenario(memory, real)]
async fn a_strict_read_names_the_watch_to_declare(world: World) {
    let running = start(&world, Watch::all::<Secret>().named("other"), TELLS_PIN).await;
    world.reaches("WatchUndeclared").await;
    let expected =
        r#"no declared watch covers Secret ns/pin-1; add `Watch::all::<Secret>().within("ns").named("pin-1")`"#;
    assert!(world.message().await.starts_with(expected), "{}", world.message().await);
    assert!(running.has_given_up());
    assert!(world.sent(|it| it.resource == "secrets").iter().all(|it| it.query.contains("metadata.name%3Dother")));
}

/// Watches only the ConfigMaps that have the label `ours`.
async fn start_labelled(world: &World, trees: Value) -> Running {
    let pass: Pass = |tree, cx| {
        Box::pin(async {
            let mut map = config_map(tree);
            map.labels_mut().insert("ours".into(), "yes".into());
            cx.apply(&map).await?;
            cx.require::<ConfigMap>(tree.child.clone()).await.map(drop)
        })
    };
    world.plant(trees).await;
    let watches = [Watch::all::<Grove>(), Watch::all::<ConfigMap>().labelled(Selector::from_iter([("ours", "yes")]))];
    let watches = watches.map(|watch| watch.within(&world.namespace)).into();
    world.start_with(Gardener { watches, pass, ..world.gardener() }, strict())
}

#[scenario(memory, real)]
async fn a_strict_watch_by_label_serves_applies_reads_and_pruning(world: World) {
    let running = start_labelled(&world, json!({"a": {"value": 1}, "b": {"value": 1}})).await;
    world.ready().await;
    world.proxy.clear();
    world.run_passes(&running, "a").await;
    assert!(world.sent(|it| it.resource == "configmaps" && it.name.is_some()).is_empty());

    world.patch::<ConfigMap>("g-a", json!({"metadata": {"labels": null}})).await;
    let is_labelled = async || world.get::<ConfigMap>("g-a").await["metadata"]["labels"]["ours"] == "yes";
    world.until("the label is back", is_labelled).await;
    world.edit(json!({"b": null})).await;
    world.gone::<ConfigMap>("g-b").await;
    assert_eq!(running.health.watches().len(), 2);
}

#[scenario(memory, real)]
async fn an_object_outside_a_strict_watch_by_label_is_not_taken_for_absent(world: World) {
    world.create::<ConfigMap>("unlabelled", json!({})).await;
    let _running = start_labelled(&world, json!({"a": {"needs": "unlabelled"}, "b": {"needs": "absent"}})).await;
    world.tree_reaches("a", "WatchUndeclared").await;
    world.tree_reaches("b", "InputPending").await;
    world.create::<ConfigMap>("absent", json!({"metadata": {"labels": {"ours": "yes"}}})).await;
    world.tree_reaches("b", "Done").await;
}

/// A client whose only rights are those of a Role in the scenario's namespace. Of Secrets it may see `pin-1`.
async fn client_under_role(world: &World) -> Client {
    let rule = |group, resource, verbs: &[&str]| json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
    let mut one_secret = rule("", "secrets", &["list", "watch"]);
    one_secret["resourceNames"] = json!(["pin-1"]);
    let rules = [
        rule("test.coppice.dev", "groves", &["get", "list", "watch", "patch"]),
        rule("test.coppice.dev", "groves/status", &["patch"]),
        rule("", "configmaps", &["get", "list", "watch", "create", "patch", "delete"]),
        rule("coordination.k8s.io", "leases", &["get", "list", "watch", "create", "patch"]),
        rule("events.k8s.io", "events", &["create"]),
        one_secret,
    ];
    world.create::<Role>("gardener", json!({"rules": rules})).await;
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "gardener"});
    let subjects = json!([{"kind": "ServiceAccount", "name": "gardener", "namespace": world.namespace}]);
    world.create::<RoleBinding>("gardener", json!({"roleRef": role, "subjects": subjects})).await;
    let mut config = world.cluster.config().unwrap();
    config.auth_info.impersonate = Some(format!("system:serviceaccount:{}:gardener", world.namespace));
    let client = Client::try_from(config).unwrap();
    let maps = Api::<ConfigMap>::namespaced(client.clone(), &world.namespace);
    world.until("the Role is in force", async || maps.list(&Default::default()).await.is_ok()).await;
    client
}

#[scenario(real)]
async fn a_runtime_works_under_a_role_alone(world: World) {
    let client = client_under_role(&world).await;
    let is_forbidden = |error| matches!(error, kube::Error::Api(status) if status.code == 403);
    assert!(Api::<ConfigMap>::all(client.clone()).list(&Default::default()).await.is_err_and(is_forbidden));
    let secrets = Api::<Secret>::namespaced(client.clone(), &world.namespace);
    assert!(secrets.list(&Default::default()).await.is_err_and(is_forbidden));

    let pass: Pass = |tree, cx| {
        Box::pin(async {
            cx.require::<Secret>((&tree.child.0, "pin-1")).await?;
            cx.event("Unlocked", &format!("groves are served: {}", cx.is_served::<Grove>().await?)).await;
            if tree.child.1 == "g-a" { Ok(cx.apply(&config_map(tree)).await.map(drop)?) } else { grow(tree, cx).await }
        })
    };
    let watches = [Watch::all::<Grove>(), Watch::all::<ConfigMap>(), Watch::all::<Secret>().on_demand()];
    let watches = watches.map(|watch| watch.within(&world.namespace)).into();
    let (proxy, mut config) = (Proxy::new(client), strict());
    (config.events, config.election) = (true, Some(Election::new(&world.namespace, "gardener", "one")));
    let gardener = Gardener { watches, pass, finalizes: true, ..world.gardener() };
    let running = Running::start(Runtime::with_config(proxy.client(), config), gardener);

    world.plant(json!({"a": {"value": 1}, "b": {"value": 1}})).await;
    world.tells("Secret ns/pin-1 does not exist").await;
    create_secret(&world, "pin-1", "1234").await;
    world.ready().await;
    world.edit(json!({"a": {"value": 2}, "b": null})).await;
    world.grown("a", 2).await;
    world.gone::<ConfigMap>("g-b").await;
    world.delete::<Grove>(GROVE).await;
    world.gone::<Grove>(GROVE).await;
    assert!(running.health.is_ready());
    assert!(proxy.requests().iter().any(|it| asks(Verb::Create, "events")(it) && it.code == Some(201)));
    let refused: Vec<_> = proxy.requests().iter().filter(|it| it.code == Some(403)).map(Request::to_string).collect();
    assert_eq!(refused, [""; 0]);
}
