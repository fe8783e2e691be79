//! Conformance of deletion, garbage collection and reset.

use coppice_sandbox::scenario;
use serde_json::{Value, json};

use crate::session::*;

fn owned(name: &str, owners: &[&Value]) -> Value {
    let reference = |it: &&Value| {
        let meta = &it["metadata"];
        json!({"apiVersion": it["apiVersion"], "kind": it["kind"], "name": meta["name"], "uid": meta["uid"]})
    };
    with(map(name), json!({"metadata": {"ownerReferences": owners.iter().map(reference).collect::<Vec<_>>()}}))
}

fn held(object: Value) -> Value {
    with(object, json!({"metadata": {"finalizers": ["example.com/hold"]}}))
}

#[scenario(memory, real)]
async fn preconditions_guard_a_delete(api: Session) {
    let (path, created) = (format!("{MAPS}/a"), api.post(MAPS, &map("a")).await.ok());
    for wrong in [json!({"uid": "other"}), json!({"resourceVersion": "1"})] {
        api.delete(&path, &json!({"preconditions": wrong})).await.refused(409, "Conflict", "precondition");
    }
    let uid = &created["metadata"]["uid"];
    let done = api.delete(&path, &json!({"preconditions": {"uid": uid}})).await.ok();
    assert_eq!((&done["status"], &done["details"]["uid"]), (&json!("Success"), uid));
    api.delete(&path, &json!({})).await.refused(404, "NotFound", r#"configmaps "a" not found"#);
}

#[scenario(memory, real)]
async fn finalizers_hold_an_object(api: Session) {
    let (path, created) = (format!("{WIDGETS}/a"), api.post(WIDGETS, &held(widget("a"))).await.ok());
    let mut events = Events::open(&api.client, WIDGETS, &format!("resourceVersion={}", version(&created))).await;
    let marked = api.delete(&path, &json!({})).await.ok();
    assert!(marked["metadata"]["deletionTimestamp"].is_string());
    assert_eq!(marked["metadata"]["generation"], 2);
    assert_eq!(api.delete(&path, &json!({})).await.ok(), marked);
    let more = json!({"metadata": {"finalizers": ["example.com/hold", "example.com/more"]}});
    api.patch(&path, &more).await.refused(422, "Invalid", "no new finalizers");
    api.patch(&path, &json!({"metadata": {"finalizers": []}})).await.ok();
    assert_eq!(api.get(&path).await.code, 404);
    assert_eq!([events.summary().await, events.summary().await], ["MODIFIED a", "DELETED a"]);
}

#[scenario(memory, real)]
async fn dependents_go_with_their_last_owner(api: Session) {
    let (gone, stays) = (api.post(MAPS, &map("gone")).await.ok(), api.post(MAPS, &map("stays")).await.ok());
    let child = api.post(MAPS, &owned("child", &[&gone])).await.ok();
    let unserved =
        json!({"apiVersion": "absent.example.com/v1", "kind": "Gadget", "metadata": {"name": "a", "uid": "1"}});
    api.post(MAPS, &owned("foreign", &[&unserved])).await.ok();
    api.post(MAPS, &owned("grandchild", &[&child])).await.ok();
    api.post(MAPS, &owned("shared", &[&gone, &stays])).await.ok();
    api.post(MAPS, &held(owned("held", &[&gone]))).await.ok();
    api.delete(&format!("{MAPS}/gone"), &json!({})).await.ok();
    api.post(MAPS, &owned("late", &[&gone])).await.ok();

    api.until(MAPS, |list| names(&list.body) == ["foreign", "held", "shared", "stays"]).await;
    api.until(&format!("{MAPS}/held"), |it| it.body["metadata"]["deletionTimestamp"].is_string()).await;
    let remaining = &owned("shared", &[&stays])["metadata"]["ownerReferences"];
    api.until(&format!("{MAPS}/shared"), |it| it.body["metadata"]["ownerReferences"] == *remaining).await;
}

#[scenario(memory, real)]
async fn dependents_can_be_orphaned(api: Session) {
    let owner = api.post(MAPS, &map("owner")).await.ok();
    api.post(MAPS, &owned("child", &[&owner])).await.ok();
    api.delete(&format!("{MAPS}/owner"), &json!({"propagationPolicy": "Orphan"})).await.ok();
    api.until(MAPS, |list| names(&list.body) == ["child"]).await;
    assert!(api.get(&format!("{MAPS}/child")).await.ok()["metadata"]["ownerReferences"].is_null());
}

#[scenario(memory, real)]
async fn a_foreground_delete_waits_for_the_dependents_that_block(api: Session) {
    let blocking = |name, owner| {
        let mut object = owned(name, &[owner]);
        object["metadata"]["ownerReferences"][0]["blockOwnerDeletion"] = true.into();
        object
    };
    let (path, owner) = (format!("{MAPS}/owner"), api.post(MAPS, &map("owner")).await.ok());
    let child = api.post(MAPS, &blocking("child", &owner)).await.ok();
    api.post(MAPS, &held(blocking("grandchild", &child))).await.ok();
    api.post(MAPS, &held(owned("loose", &[&owner]))).await.ok();
    api.collector_has_seen_maps().await;
    api.delete(&path, &json!({"propagationPolicy": "Sideways"})).await.refused(422, "Invalid", "propagationPolicy");
    let marked = api.delete(&path, &json!({"propagationPolicy": "Foreground"})).await.ok();
    assert_eq!(marked["metadata"]["finalizers"], json!(["foregroundDeletion"]));
    let is_marked = |it: &Value| it["metadata"]["deletionTimestamp"].is_string();
    api.until(MAPS, |list| list.body["items"].as_array().unwrap().iter().all(is_marked)).await;
    assert_eq!(names(&api.get(MAPS).await.ok()), ["child", "grandchild", "loose", "owner"]);
    api.patch(&format!("{MAPS}/grandchild"), &json!({"metadata": {"finalizers": []}})).await.ok();
    api.until(MAPS, |list| names(&list.body) == ["loose"]).await;
}

#[scenario(memory, real)]
async fn a_collection_is_deleted_by_selector(api: Session) {
    api.post(MAPS, &with(map("a"), json!({"metadata": {"labels": {"x": "1"}}}))).await.ok();
    api.post(MAPS, &map("b")).await.ok();
    assert_eq!(names(&api.delete(&format!("{MAPS}?labelSelector=x"), &json!({})).await.ok()), ["a"]);
    assert_eq!(names(&api.get(MAPS).await.ok()), ["b"]);
}

#[scenario(memory, real)]
async fn a_deleted_namespace_takes_no_new_object(api: Session) {
    api.cluster.create_namespace("doomed").await.unwrap();
    assert_eq!(api.delete("/api/v1/namespaces/doomed", &json!({})).await.ok()["status"]["phase"], "Terminating");
    let create = async || api.post("/api/v1/namespaces/doomed/configmaps?dryRun=All", &map("a")).await;
    eventually("admission to see the deletion", async || create().await.code != 201).await;
    create().await.refused(403, "Forbidden", "because it is being terminated");
}

#[scenario(memory, real)]
async fn a_reset_keeps_only_namespaces_and_installed_crds(api: Session) {
    const ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles";
    const STRAYS: &str = "/apis/example.com/v1/namespaces/default/strays";
    let roles = api.get(ROLES).await.ok();
    api.cluster.create_namespace("kept").await.unwrap();
    api.post(ROLES, &json!({"metadata": {"name": "mine"}})).await.ok();
    api.post(WIDGETS, &held(widget("a"))).await.ok();
    let pod =
        json!({"metadata": {"name": "a"}, "spec": {"nodeName": "n", "containers": [{"name": "c", "image": "i"}]}});
    api.post("/api/v1/namespaces/kept/pods", &pod).await.ok();
    api.cluster.apply(&crd("Stray")).await.unwrap();
    api.until(STRAYS, |list| list.code == 200).await;
    api.post(STRAYS, &held(with(widget("a"), json!({"kind": "Stray"})))).await.ok();

    api.cluster.reset().await.unwrap();
    assert_eq!(names(&api.get(ROLES).await.ok()), names(&roles));
    for collection in [WIDGETS, "/api/v1/pods"] {
        assert!(names(&api.get(collection).await.ok()).is_empty(), "{collection}");
    }
    assert_eq!(
        names(&api.get("/apis/apiextensions.k8s.io/v1/customresourcedefinitions").await.ok()),
        ["widgets.example.com"]
    );
    api.get("/api/v1/namespaces/kept").await.ok();
}
