//! The values of Secrets reach no status, Event or cache that has no need of them.

use coppice_actors::{Config, Context, Stop};
use coppice_sandbox::{Verb, scenario};
use k8s_openapi::{
    ByteString,
    api::{batch::v1::Job, core::v1::Secret},
};
use kube::core::{PartialObjectMeta, Selector};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    gardener::{Gardener, Pass, Tree},
    isolation::many,
    world::*,
};

const PASSWORD: &str = "correct-horse";

fn login(password: &str) -> Value {
    json!({"metadata": {"labels": {"ours": "yes"}}, "data": {"password": ByteString(password.into())}})
}

async fn password(tree: &Tree, name: &str, cx: &Context) -> Result<String, Stop> {
    let secret: Secret = cx.require((&tree.child.0, name)).await?;
    Ok(String::from_utf8(secret.data.unwrap_or_default().remove("password").unwrap_or_default().0)?)
}

#[scenario(memory, real)]
async fn a_refused_template_is_not_quoted(world: World) {
    // Too short to be masked, so only dropping the quoted value can hide it.
    world.create::<Secret>("login", login("z9q")).await;
    let pass: Pass = |tree, cx| {
        Box::pin(async {
            let env = json!([{"name": "PASSWORD", "value": password(tree, "login", cx).await?}]);
            let container = json!({"name": "main", "image": format!("db:{}", tree.spec.value), "env": env});
            let spec = json!({"template": {"spec": {"restartPolicy": "Never", "containers": [container]}}});
            cx.apply::<Job>(&serde_json::from_value(json!({"metadata": {"name": "j"}, "spec": spec}))?).await?;
            Ok(())
        })
    };
    let _running = world.start_passing(pass).await;
    world.ready().await;
    world.edit(json!({"a": {"value": 2}})).await;
    let status = world.reaches("ImmutableField").await.to_string();
    assert!(status.contains("spec.template: Invalid value: field is immutable") && !status.contains("z9q"), "{status}");
}

#[scenario(memory, real)]
async fn a_value_is_masked_in_errors_panics_and_events(world: World) {
    world.create::<Secret>("login", login(PASSWORD)).await;
    world.plant(json!({"a": {"value": 1}})).await;
    let pass: Pass = |tree, cx| {
        Box::pin(async {
            let key = (&tree.child.0, "login");
            let mut seen = None;
            match tree.spec.value {
                1 => seen = cx.get::<Secret>(key).await?,
                2 => seen = cx.get_live(key).await?,
                3 => seen = cx.list(Some(key.0), &Selector::from_iter([("ours", "yes")])).await?.pop(),
                _ => _ = cx.update(key, |secret: &mut Secret| seen = Some(secret.clone())).await?,
            }
            let password = String::from_utf8(seen.unwrap().data.unwrap()["password"].0.clone())?;
            cx.warning("Unusable", &format!("{password} is no port")).await;
            if tree.spec.value == 5 {
                std::panic::resume_unwind(Box::new(format!("{password} is no port")));
            }
            Err(Stop::fail(serde_json::from_value::<u16>(json!(password)).unwrap_err().to_string()))
        })
    };
    let mut config = Config::default();
    config.events = true;
    let _running = world.start_with(Gardener { pass, ..world.gardener() }, config);
    for value in 1..=4 {
        world.edit(json!({"a": {"value": value}})).await;
        world.reaches("ReconcileFailed").await;
        assert_eq!(world.message().await, r#"invalid type: string "<secret>", expected u16"#);
    }
    world.edit(json!({"a": {"value": 5}})).await;
    world.tells("the pass panicked: <secret> is no port").await;
    let written = json!(world.proxy.writes().into_iter().map(|write| write.body).collect::<Vec<_>>()).to_string();
    assert!(written.contains(r#""note":"<secret> is no port""#) && !written.contains(PASSWORD));
}

#[scenario(memory, real)]
async fn only_the_secret_that_is_read_is_fetched_and_it_is_followed(world: World) {
    let copy = json!({"kubectl.kubernetes.io/last-applied-configuration": PASSWORD});
    world.create::<Secret>("other", json!({"metadata": {"annotations": copy}})).await;
    let pass: Pass = |tree, cx| {
        Box::pin(async {
            let pin = password(tree, "login", cx).await?;
            let other = cx.require::<PartialObjectMeta<Secret>>((&tree.child.0, "other")).await?;
            Err(Stop::wait(format!(
                "{pin}, beside {} annotations",
                other.metadata.annotations.unwrap_or_default().len()
            )))
        })
    };
    let running = world.start_passing(pass).await;
    world.tells("Secret ns/login does not exist").await;
    world.create::<Secret>("login", login("1")).await;
    world.tells("1, beside 0 annotations").await;
    world.patch::<Secret>("login", login("2")).await;
    world.tells("2, beside 0 annotations").await;
    world.run_passes(&running, "a").await;
    let fetched: Vec<_> = world.sent(asks(Verb::Get, "secrets")).into_iter().filter_map(|it| it.name).collect();
    assert_eq!(fetched, ["login"; 2]);
    assert_eq!(running.health.watches().iter().filter(|it| it.watch.kind == "Secret").count(), 1);
    world.delete::<Secret>("login").await;
    world.tells("Secret ns/login does not exist").await;
}

#[scenario(memory)]
async fn many_secrets_take_one_watch_and_one_read_each(world: World) {
    for number in 0..200 {
        world.create::<Secret>(&format!("g-t{number}"), login(PASSWORD)).await;
    }
    world.create::<Secret>("shared", login(PASSWORD)).await;
    world.plant(many("t", 200, &json!({}))).await;
    let pass: Pass = |tree, cx| {
        Box::pin(async {
            cx.wake_after(seconds(10));
            password(tree, "shared", cx).await?;
            password(tree, &tree.child.1, cx).await.map(drop)
        })
    };
    let _running = world.start_with(Gardener { pass, ..world.gardener() }, Config::default());
    world.ready().await;
    sleep(seconds(60)).await;
    assert_eq!([Verb::List, Verb::Watch, Verb::Get].map(|verb| world.sent(asks(verb, "secrets")).len()), [1, 1, 201]);
}
