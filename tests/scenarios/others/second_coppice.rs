//! Two installations, in different namespaces.

use coppice_actors::Runtime;
use coppice_sandbox::{Proxy, Request, scenario};
use prometheus_client::{encoding::text::encode, registry::Registry};
use serde_json::json;
use tokio::task::JoinSet;

use crate::{
    kinds::{MACHINE_CONFIG, OPERATOR},
    stage::{custom, machine_config, plain, with_period},
    world::{NAMESPACE, ROOT, World},
};

const OTHER: &str = "other-coppice";

struct Second {
    proxy: Proxy,
    registry: Registry,
    _running: JoinSet<()>,
}

impl Second {
    /// It would write another SELinux policy.
    async fn start(world: &World) -> Self {
        world.cluster.create_namespace(OTHER).await.unwrap();
        let (mut settings, mut config) = (world.settings.clone(), world.config.clone());
        (settings.namespace, settings.version, config.events) = (OTHER.into(), Some("4.16".parse().unwrap()), true);
        let (proxy, mut registry) = (Proxy::new(world.cluster.client()), Registry::default());
        let mut runtime = Runtime::with_config(proxy.client(), config);
        coppice_operator::add_to(&mut runtime, settings);
        runtime.register_metrics(&mut registry);
        Self { proxy, registry, _running: [runtime.run(std::future::pending())].into_iter().collect() }
    }

    fn stands_by(&self) -> bool {
        let mut text = String::new();
        encode(&mut text, &self.registry).unwrap();
        text.contains(r#"coppice_roots_managed_elsewhere{controller="NUMAResourcesOperator"} 1"#)
    }
}

fn stored(proxy: &Proxy) -> Vec<Request> {
    proxy
        .writes()
        .into_iter()
        .filter(|write| write.resource != "events" && write.code.is_some_and(|code| code < 300))
        .collect()
}

#[scenario(memory, real)]
async fn the_second_stands_by_until_the_resource_is_handed_over(mut world: World) {
    world.available_with(&["a"], [custom("a")]).await;
    let second = Second::start(&world).await;
    world.until(async || second.stands_by() && !second.proxy.writes().is_empty(), true).await;
    world.set_groups([with_period(custom("a"), "20s")]).await;
    world.converge(&["a"]).await;
    let [event] = &second.proxy.writes()[..] else { panic!("{:?}", second.proxy.writes()) };
    let event = event.body.as_ref().unwrap();
    assert_eq!(event["reason"], "ManagedElsewhere");
    assert!(event["note"].as_str().unwrap().contains(&format!("namespace {NAMESPACE:?}")));
    assert_eq!(world.field(MACHINE_CONFIG, &machine_config("a"), "/metadata/generation").await, 1);

    // The step in docs/reference/reliability.md.
    world.quiet().await;
    world.proxy.clear();
    let related = json!([{"group": "", "resource": "namespaces", "name": OTHER}]);
    world.patch_status(OPERATOR, ROOT, json!({"relatedObjects": related})).await;
    world.until(async || world.step("a").is_none() && !second.stands_by(), true).await;
    world.until(async || stored(&second.proxy).iter().any(|write| write.resource == OPERATOR.plural), true).await;
    world.quiet().await;
    assert_eq!(world.status().await["relatedObjects"][0]["name"], OTHER);
    assert_eq!(world.writes(OPERATOR), [""; 0]);
}

#[scenario(memory, real)]
async fn of_two_that_start_together_only_one_writes(mut world: World) {
    world.add_pools(&["a"]).await;
    let second = Second::start(&world).await;
    world.start();
    world.quiet().await;
    world.set_groups([plain("a")]).await;
    let made_exporter = |proxy| stored(proxy).iter().any(|write| write.resource == "daemonsets");
    world.until(async || made_exporter(&world.proxy) || made_exporter(&second.proxy), true).await;
    world.quiet().await;
    assert_ne!(stored(&world.proxy).is_empty(), stored(&second.proxy).is_empty());
}
