//! An object becomes a child only when that is asked for, and what is to be left behind is left.

use std::sync::Arc;

use coppice_actors::{Config, Context, Controller, Key, Plan, Reader, Runtime, Stop, Summary, Watch};
use coppice_sandbox::{Fault, Verb, scenario};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube::{Api, ResourceExt, api::Patch};
use serde_json::{Value, json};

use crate::{
    gardener::{Gardener, Pass, grow},
    kinds::{Grove, Plot},
    workloads::config_map,
    world::*,
};

const APPLY: Pass = |tree, cx| Box::pin(async { Ok(cx.apply(&config_map(tree)).await.map(drop)?) });
const REFUSAL: &str =
    "ConfigMap ns/g-a: it exists already, and this controller neither made it for Grove g nor adopts it";

#[scenario(memory, real)]
async fn a_users_own_object_is_not_ensured(world: World) {
    let theirs = world.create::<ConfigMap>("g-a", json!({"data": {"value": "9"}})).await;
    let _running = world.start_passing(world.gardener().pass).await;
    world.tells(REFUSAL).await;
    assert_eq!(world.get::<ConfigMap>("g-a").await, theirs);
    world.delete::<ConfigMap>("g-a").await;
    world.grown("a", 1).await;
}

#[scenario(memory, real)]
async fn a_users_own_object_is_not_applied_even_before_the_cache_has_it(world: World) {
    let _lag = world.proxy.inject(asks(Verb::Watch, "configmaps"), Fault::HoldEvents);
    world.plant(json!({})).await;
    let _running = world.start_with(Gardener { pass: APPLY, ..world.gardener() }, Config::default());
    world.ready().await;
    let theirs = world.create::<ConfigMap>("g-a", json!({"data": {"theirs": "9"}})).await;
    world.edit(json!({"a": {"value": 1}})).await;
    world.tells(REFUSAL).await;
    assert_eq!(world.get::<ConfigMap>("g-a").await, theirs);
}

#[scenario(memory, real)]
async fn what_is_adopted_becomes_a_child(world: World) {
    world.create::<ConfigMap>("g-a", json!({"metadata": {"labels": {"spare": ""}}})).await;
    world.create::<ConfigMap>("g-b", json!({})).await;
    let pass: Pass = |tree, cx| {
        cx.adopt(|kind, metadata| kind == "ConfigMap" && metadata.labels.is_some());
        Box::pin(grow(tree, cx))
    };
    let _running = world.start_passing(pass).await;
    world.grown("a", 1).await;
    world.edit(json!({"b": {}})).await;
    world.tree_reaches("b", "GrowFailed").await;
    world.edit(json!({"a": null, "b": null})).await;
    world.ready().await;
    assert_eq!(
        [world.get::<ConfigMap>("g-a").await, world.get::<ConfigMap>("g-b").await].map(|it| it.is_null()),
        [true, false]
    );
}

#[scenario(memory, real)]
async fn what_another_program_made_under_the_root_is_neither_pruned_nor_changed(world: World) {
    let grove = world.plant(json!({})).await;
    let (api_version, uid) = (&grove["apiVersion"], &grove["metadata"]["uid"]);
    let owner = json!({"apiVersion": api_version, "kind": "Grove", "name": GROVE, "uid": uid, "controller": true});
    let child = json!({"metadata": {"ownerReferences": [owner]}});
    let theirs = world.create::<ConfigMap>("g-a", child.clone()).await;
    world.create_unmarked("of-format-1", child).await;
    let _running = world.start();
    world.ready().await;
    world.gone::<ConfigMap>("of-format-1").await;
    world.edit(json!({"a": {}})).await;
    world.tells(REFUSAL).await;
    assert_eq!(world.get::<ConfigMap>("g-a").await, theirs);
}

/// Does what the garbage collector does for an orphaning delete.
async fn orphan(world: &World, child: &str) {
    world.patch::<ConfigMap>(child, json!({"metadata": {"ownerReferences": null}})).await;
}

#[scenario(memory, real)]
async fn an_orphan_goes_only_to_a_root_of_the_same_name(world: World) {
    world.settled(json!({"a-b": {"value": 1}})).await.stop().await;
    orphan(&world, "g-a-b").await;
    world.delete::<Grove>(GROVE).await;
    world.create::<Grove>("g-a", json!({"spec": {"trees": {"b": {"value": 2}}}})).await;
    let _running = world.start();
    let reason = async || world.get::<Grove>("g-a").await["status"]["conditions"][0]["reason"].clone();
    world.until("the other root has failed", async || reason().await == "GrowFailed").await;
    assert_eq!(world.value("a-b").await, Some(1));
    world.plant(json!({"a-b": {"value": 3}})).await;
    world.grown("a-b", 3).await;
}

#[scenario(memory, real)]
async fn a_copy_of_a_childs_annotations_makes_no_child(world: World) {
    let pass: Pass = |tree, cx| {
        Box::pin(async {
            grow(tree, cx).await?;
            let child: ConfigMap = cx.require(tree.child.clone()).await?;
            let copy = |copy: &mut ConfigMap| copy.metadata.annotations = child.metadata.annotations.clone();
            Ok(cx.ensure_unowned((&tree.child.0, "copy"), copy).await.map(drop)?)
        })
    };
    let _running = world.start_passing(pass).await;
    world.ready().await;
    world.edit(json!({"a": null})).await;
    world.ready().await;
    assert!(world.sent(asks(Verb::Delete, "configmaps")).iter().all(|it| it.name.as_deref() == Some("g-a")));
    assert!(!world.get::<ConfigMap>("copy").await.is_null());
}

#[scenario(memory, real)]
async fn a_child_that_outlives_its_root_is_still_kept_and_pruned(world: World) {
    // The value says whether all children outlive the root.
    let pass: Pass = |tree, cx| {
        Box::pin(async {
            if tree.spec.value == 1 {
                cx.outlive_root::<ConfigMap>();
            }
            if tree.child.1 == "g-a" {
                Ok(cx.update_owner_references::<ConfigMap>().await?)
            } else {
                grow(tree, cx).await
            }
        })
    };
    let has_owner = async |name| !world.get::<ConfigMap>(name).await["metadata"]["ownerReferences"].is_null();
    world.plant(json!({"a": {}, "b": {}, "c": {}})).await;
    let _running = world.start_with(Gardener { pass, ..world.gardener() }, Config::default());
    world.ready().await;
    world.edit(json!({"a": {"value": 1}, "b": {"value": 1}, "c": {"needs": "nothing"}})).await;
    world.until("no child has an owner", async || !has_owner("g-b").await && !has_owner("g-c").await).await;
    world.delete::<Grove>(GROVE).await;
    world.plant(json!({"b": {"value": 2}})).await;
    world.gone::<ConfigMap>("g-c").await;
    world.grown("b", 2).await;
    assert!(has_owner("g-b").await);
}

/// Starts a controller whose clean-up deletes the ConfigMap `stump`.
async fn finalizing(world: &World, watches: &[Watch]) -> Running {
    let gardener = Gardener { finalizes: true, watches: watches.to_vec(), ..world.gardener() };
    world.start_with(gardener, Config::default())
}

async fn settled_with_stump(world: &World, watches: &[Watch]) -> Running {
    world.create::<ConfigMap>("stump", json!({})).await;
    world.plant(json!({"a": {}})).await;
    let running = finalizing(world, watches).await;
    world.ready().await;
    running
}

#[scenario(memory, real)]
async fn an_orphaning_delete_has_no_clean_up(world: World) {
    let _running = settled_with_stump(&world, &world.gardener().watches).await;
    let groves = Api::<Grove>::namespaced(world.client.clone(), &world.namespace);
    groves.delete(GROVE, &kube::api::DeleteParams::orphan()).await.unwrap();
    // A real server without its controllers keeps the finalizer `orphan`.
    let is_held = async || groves.get_opt(GROVE).await.unwrap().is_some_and(|it| it.finalizers() != ["orphan"]);
    world.until("our finalizer is gone", async || !is_held().await).await;
    assert_eq!((world.journal.count("clean up"), world.journal.count("release")), (0, 1));
}

/// Returns how often the clean-up ran, when the root was deleted and its child patched while no controller did.
async fn clean_ups_after_downtime(world: &World, watches: &[Watch], patch: Value) -> usize {
    settled_with_stump(world, watches).await.stop().await;
    world.delete::<Grove>(GROVE).await;
    world.patch::<ConfigMap>("g-a", patch).await;
    world.proxy.clear();
    let _running = finalizing(world, watches).await;
    world.gone::<Grove>(GROVE).await;
    assert_eq!(world.sent(writes_to("g-a")).len(), 0);
    world.journal.count("clean up")
}

#[scenario(memory, real)]
async fn orphans_tell_a_later_process_to_skip_the_clean_up(world: World) {
    let orphaned = json!({"metadata": {"ownerReferences": null}});
    assert_eq!(clean_ups_after_downtime(&world, &world.gardener().watches, orphaned).await, 0);
}

#[scenario(memory, real)]
async fn orphans_of_an_undeclared_kind_tell_it_too(world: World) {
    let watches = [Watch::all::<Grove>(), Watch::all::<Plot>()].map(|watch| watch.within(&world.namespace));
    assert_eq!(clean_ups_after_downtime(&world, &watches, json!({"metadata": {"ownerReferences": null}})).await, 0);
}

#[scenario(memory, real)]
async fn orphans_without_the_roots_name_tell_it_too(world: World) {
    let of_format_2 = json!({"metadata": {"ownerReferences": null, "annotations": {"coppice.dev/root": null}}});
    assert_eq!(clean_ups_after_downtime(&world, &world.gardener().watches, of_format_2).await, 0);
}

#[scenario(memory, real)]
async fn nor_does_a_copy_of_a_child(world: World) {
    let _running = settled_with_stump(&world, &world.gardener().watches).await;
    let annotations = world.get::<ConfigMap>("g-a").await["metadata"]["annotations"].take();
    world.create::<ConfigMap>("backup", json!({"metadata": {"annotations": annotations}})).await;
    world.delete::<Grove>(GROVE).await;
    world.gone::<Grove>(GROVE).await;
    assert_eq!(world.journal.count("clean up"), 1);
}

#[scenario(memory, real)]
async fn the_orphans_of_an_earlier_root_prevent_no_clean_up(world: World) {
    let by = ("coppice.dev/controller", "runtime::Gardener");
    let of_another = json!({by.0: by.1, "coppice.dev/root": "test.coppice.dev/Grove/other/1"});
    for (name, annotations) in [("named", of_another), ("unnamed", json!({by.0: by.1}))] {
        world.create::<ConfigMap>(name, json!({"metadata": {"annotations": annotations}})).await;
    }
    assert_eq!(clean_ups_after_downtime(&world, &world.gardener().watches, json!({})).await, 1);
}

/// Keeps the Secret `login` in each namespace that the annotations of its root, a Namespace, name.
struct Spreader(String);

impl Controller for Spreader {
    type Root = Namespace;
    /// The Secret, and how pruning is told of it.
    type Tree = (Key, String);
    type State = ();
    type Status = ();

    async fn plan(&self, root: &Namespace, _: &Reader) -> Result<Plan<Self::Tree>, Stop> {
        Ok(Plan::trees(root.annotations().iter().map(|(it, keep)| (it, ((it, "login").into(), keep.clone())))))
    }

    async fn reconcile(&self, (key, _): &Self::Tree, (): &mut (), cx: &Context) -> Result<(), Stop> {
        Ok(cx.ensure::<Secret>(key, |_| ()).await.map(drop)?)
    }

    async fn prune(&self, trees: &[Arc<Self::Tree>], cx: &Context) -> Result<(), Stop> {
        let keep: Vec<_> = trees.iter().map(|tree| tree.1.clone()).collect();
        if let Err(error) = cx.prune::<Secret>(None, keep).await {
            let tell = |map: &mut ConfigMap| map.data = Some([("error".into(), error.to_string())].into());
            cx.ensure((&self.0, "told"), tell).await?;
        }
        Ok(())
    }

    fn status(&self, _: &Summary<'_, Self>) {}

    fn watches(&self) -> Vec<Watch> {
        vec![Watch::all::<Namespace>().named(&self.0)]
    }
}

#[scenario(memory, real)]
async fn a_cluster_scoped_root_prunes_across_namespaces(world: World) {
    let (here, there) = (world.namespace.clone(), format!("{}-b", world.namespace));
    world.cluster.create_namespace(&there).await.unwrap();
    let annotate = async |annotations: Value| {
        let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
        Api::<Namespace>::all(world.client.clone()).patch(&here, &Default::default(), &patch).await.unwrap();
    };
    annotate(json!({&here: "login", &there: "login"})).await;
    let _running = Running::start(Runtime::new(world.proxy.client()), Spreader(here.clone()));
    let error =
        format!("Secret {here}/login: {there}/login has the same name, so list the ones to keep as \"namespace/name\"");
    world.until("it is told", async || world.get::<ConfigMap>("told").await["data"]["error"] == error).await;

    annotate(json!({&here: null, &there: format!("{there}/login")})).await;
    world.gone::<Secret>("login").await;
    assert_eq!(world.sent(asks(Verb::Delete, "secrets")).len(), 1);
}
