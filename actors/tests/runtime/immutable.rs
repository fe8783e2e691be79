//! Refusals that no retry can fix, and replacing an object.

use coppice_actors::{ApplyOptions, Context, Error, NoRetry, Stop};
use coppice_sandbox::{Verb, scenario};
use k8s_openapi::api::{apps::v1::StatefulSet, batch::v1::Job, core::v1::ConfigMap};
use kube::{
    api::{DynamicObject, GroupVersionKind, PropagationPolicy},
    core::TypeMeta,
};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    gardener::{Pass, Tree},
    workloads::*,
    world::*,
};

const STORAGE: Pass = |tree, cx| {
    Box::pin(async { Ok(cx.apply(&stateful_set(tree, &format!("{}Gi", tree.spec.value))).await.map(drop)?) })
};
const REPLACING: Pass = |tree, cx| Box::pin(replace_job(tree, cx));

/// The value 3 makes a Job that is invalid.
async fn replace_job(tree: &Tree, cx: &Context) -> Result<(), Stop> {
    let mut job = job(tree);
    job.spec.as_mut().unwrap().parallelism = (tree.spec.value == 3).then_some(-1);
    cx.apply_with(&job, &ApplyOptions::default().replace(PropagationPolicy::Background)).await?;
    Ok(())
}

async fn image(world: &World) -> Value {
    world.get::<Job>("g-a").await["spec"]["template"]["spec"]["containers"][0]["image"].take()
}

#[scenario(memory, real)]
async fn an_edit_of_the_storage_fails_without_a_timer_until_the_set_is_deleted(world: World) {
    let running = world.start_passing(STORAGE).await;
    world.ready().await;
    world.edit(json!({"a": {"value": 2}})).await;
    world.reaches("ImmutableField").await;
    let message = world.message().await;
    assert!(
        message.starts_with("cannot patch StatefulSet ns/g-a") && message.contains("no retry can fix"),
        "{message}"
    );
    assert!(running.has_given_up() && world.sent(asks(Verb::Delete, "statefulsets")).is_empty());

    world.delete::<StatefulSet>("g-a").await;
    world.ready().await;
    let claim = &world.get::<StatefulSet>("g-a").await["spec"]["volumeClaimTemplates"][0];
    assert_eq!(claim["spec"]["resources"]["requests"]["storage"], "2Gi");
}

#[scenario(memory)]
async fn a_refused_edit_is_sent_again_every_fifty_minutes(world: World) {
    let _running = world.start_passing(STORAGE).await;
    world.ready().await;
    world.proxy.clear();
    world.edit(json!({"a": {"value": 2}})).await;
    sleep(seconds(7200)).await;
    assert_eq!(gaps(world.sent(writes_to("g-a")).iter().map(|write| write.at)), [3_000_000; 2]);
    world.edit(json!({"a": {"value": 1}})).await;
    world.ready().await;
}

#[scenario(memory, real)]
async fn a_job_is_replaced_when_that_is_asked_for(world: World) {
    let _running = world.start_passing(REPLACING).await;
    world.ready().await;
    world.edit(json!({"a": {"value": 2}})).await;
    world.ready().await;
    assert_eq!(image(&world).await, "migrate:2");
    let deletes = world.sent(asks(Verb::Delete, "jobs"));
    assert_eq!(
        deletes.iter().map(|it| &it.body.as_ref().unwrap()["propagationPolicy"]).collect::<Vec<_>>(),
        ["Background"]
    );
}

#[scenario(memory, real)]
async fn a_replacement_waits_until_the_old_object_has_gone(world: World) {
    let _running = world.start_passing(REPLACING).await;
    world.ready().await;
    world.patch::<Job>("g-a", json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
    world.edit(json!({"a": {"value": 2}})).await;
    world.reaches("Replacing").await;
    assert_eq!(image(&world).await, "migrate:1");
    world.patch::<Job>("g-a", json!({"metadata": {"finalizers": null}})).await;
    world.ready().await;
    assert_eq!(image(&world).await, "migrate:2");
}

#[scenario(real)]
async fn nothing_is_deleted_for_an_invalid_replacement(world: World) {
    let running = world.start_passing(REPLACING).await;
    world.ready().await;
    world.edit(json!({"a": {"value": 3}})).await;
    world.reaches("ReconcileFailed").await;
    assert!(world.message().await.contains("spec.parallelism") && running.has_given_up());
    assert_eq!(image(&world).await, "migrate:1");
}

#[scenario(memory, real)]
async fn an_invalid_object_fails_without_a_timer_through_an_error_of_our_own(world: World) {
    #[derive(Debug, thiserror::Error)]
    #[error("cannot label")]
    struct Labelling(#[from] Error);

    let running = world
        .start_passing(|tree, cx| {
            let label = |map: &mut ConfigMap| map.metadata.labels = Some([("a".into(), "no spaces".into())].into());
            Box::pin(async move { Ok(cx.ensure(tree.child.clone(), label).await.map(drop).map_err(Labelling)?) })
        })
        .await;
    world.reaches("ReconcileFailed").await;
    assert!(world.message().await.ends_with("no retry can fix this") && running.has_given_up());
}

/// Each kind with an object, and the field of it that cannot be changed to the given value.
fn immutable_fields() -> Vec<(&'static str, &'static str, Value, &'static str, Value)> {
    let pod = json!({"containers": [{"name": "a", "image": "a", "args": ["1"]}]});
    let template = json!({"metadata": {"labels": {"a": "1", "b": "1"}}, "spec": pod});
    let deployment = json!({"spec": {"selector": {"matchLabels": {"a": "1"}}, "template": template}});
    let claim = json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    let binding = json!({"roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "a"}});
    let service = json!({"spec": {"clusterIP": "None", "selector": {"a": "1"}, "ports": [{"port": 80}]}});
    vec![
        ("v1", "Pod", json!({"spec": pod}), "/spec/containers/0/args/0", json!("2")),
        ("v1", "Service", service, "/spec/clusterIP", json!("10.0.0.99")),
        ("v1", "Secret", json!({"type": "example.com/a"}), "/type", json!("example.com/b")),
        ("v1", "Secret", json!({"immutable": true, "data": {"a": "MQ=="}}), "/data/a", json!("Mg==")),
        ("v1", "PersistentVolumeClaim", claim, "/spec/accessModes/0", json!("ReadWriteMany")),
        ("apps/v1", "Deployment", deployment, "/spec/selector/matchLabels", json!({"b": "1"})),
        ("rbac.authorization.k8s.io/v1", "RoleBinding", binding, "/roleRef/name", json!("b")),
        ("test.coppice.dev/v1", "Plot", json!({"spec": {"soil": {"kind": "clay"}}}), "/spec/soil/kind", json!("sand")),
    ]
}

async fn change_immutable_fields(cx: &Context) -> Result<(), Stop> {
    for (number, (api_version, kind, mut object, field, value)) in immutable_fields().into_iter().enumerate() {
        let types = TypeMeta { api_version: api_version.into(), kind: kind.into() };
        let kind = cx.discover(&GroupVersionKind::try_from(types)?).await?.unwrap();
        object["metadata"] = json!({"name": format!("object-{number}")});
        cx.apply_dynamic(&kind, &typed::<DynamicObject>(object.clone()), &ApplyOptions::default()).await?;
        *object.pointer_mut(field).unwrap() = value;
        let changed = cx.apply_dynamic(&kind, &typed(object), &ApplyOptions::default()).await;
        if changed.as_ref().err().and_then(Error::no_retry) != Some(NoRetry::Immutable) {
            return Err(Stop::fail(format!("{field}: {changed:?}")));
        }
    }
    Ok(())
}

#[scenario(real)]
async fn each_wording_of_the_server_is_understood(world: World) {
    let _running = world.start_passing(|_, cx| Box::pin(change_immutable_fields(cx))).await;
    world.ready().await;
    assert!(world.sent(|request| request.code == Some(422)).len() >= immutable_fields().len());
}
