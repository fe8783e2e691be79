//! Conformance of create, update and patch.

use coppice_sandbox::scenario;
use serde_json::{Value, json};

use crate::session::*;

#[scenario(memory, real)]
async fn a_create_fills_in_metadata(api: Session) {
    let answer = api.post(MAPS, &map("a")).await;
    assert_eq!(answer.code, 201);
    let meta = &answer.body["metadata"];
    assert!(meta["uid"].is_string() && meta["creationTimestamp"].is_string() && meta["generation"].is_null());
    assert_eq!(meta["namespace"], "default");
    api.post(MAPS, &map("a")).await.refused(409, "AlreadyExists", r#"configmaps "a" already exists"#);
    let generated = api.post(MAPS, &json!({"metadata": {"generateName": "x-"}})).await.ok();
    assert!(name(&generated).starts_with("x-") && name(&generated).len() == 7);
    assert!(version(&generated) > version(&answer.body));
    let versioned = with(map("b"), json!({"metadata": {"resourceVersion": "1"}}));
    api.post(MAPS, &versioned).await.refused(500, "", "resourceVersion should not be set");
}

#[scenario(memory, real)]
async fn a_stale_write_conflicts(api: Session) {
    for (collection, object) in [(SETS, daemon_set("a")), (WIDGETS, widget("a"))] {
        let (path, status) = (format!("{collection}/a"), format!("{collection}/a/status"));
        let old = api.post(collection, &object).await.ok();
        let new = api.patch(&path, &json!({"metadata": {"labels": {"x": "1"}}})).await.ok();
        let stale = json!({"metadata": {"resourceVersion": old["metadata"]["resourceVersion"]}});
        for path in [&path, &status] {
            api.put(path, &old).await.refused(409, "Conflict", "the object has been modified");
            api.patch(path, &stale).await.refused(409, "Conflict", "the object has been modified");
        }
        let other = json!({"metadata": {"uid": "other"}});
        api.put(&path, &with(new, other.clone())).await.refused(409, "Conflict", "UID in precondition: other");
        api.patch(&path, &other).await.refused(422, "Invalid", "metadata.uid");
        assert_eq!(api.patch(&status, &other).await.code, if collection == SETS { 422 } else { 200 });
        assert_eq!(api.put(&path, &object).await.code, if collection == SETS { 200 } else { 422 });
    }
    api.put(&format!("{MAPS}/absent"), &map("absent")).await.refused(404, "NotFound", "absent");
    api.patch(&format!("{MAPS}/absent"), &json!({})).await.refused(404, "NotFound", "absent");
}

#[scenario(memory, real)]
async fn a_write_that_changes_nothing_keeps_the_version(api: Session) {
    for (collection, object) in [(MAPS, map("a")), (SETS, daemon_set("a")), (WIDGETS, widget("a"))] {
        let (path, created) = (format!("{collection}/a"), api.post(collection, &object).await.ok());
        assert_eq!(api.put(&path, &created).await.ok(), created);
        assert_eq!(api.patch(&path, &json!({"metadata": {"labels": {}, "generation": 7}})).await.ok(), created);
    }
}

#[scenario(memory, real)]
async fn patches_change_only_what_they_name(api: Session) {
    let path = format!("{MAPS}/a");
    api.post(MAPS, &with(map("a"), json!({"data": {"old": "1"}}))).await.ok();
    let merged = api.patch(&path, &json!({"data": {"old": null, "new": "2"}})).await.ok();
    assert_eq!(merged["data"], json!({"key": "1", "new": "2"}));
    let patched = api.patch(&path, &json!([{"op": "remove", "path": "/data/key"}])).await.ok();
    assert_eq!(patched["data"], json!({"new": "2"}));
    api.patch(&path, &json!([{"op": "test", "path": "/data/new", "value": "3"}])).await.refused(422, "Invalid", "");
}

#[scenario(memory, real)]
async fn status_and_spec_are_written_apart(api: Session) {
    let kinds = [(SETS, daemon_set("a"), json!({"minReadySeconds": 5})), (WIDGETS, widget("a"), json!({"text": "2"}))];
    for (collection, object, spec) in kinds {
        let path = format!("{collection}/a");
        let both = |observed| json!({"spec": spec, "status": {"observedGeneration": observed}});
        let state = |it: &Value| (it["metadata"]["generation"].as_u64(), it["status"]["observedGeneration"].as_u64());
        let created = api.post(collection, &with(object, json!({"status": {"observedGeneration": 9}}))).await.ok();
        assert_eq!(state(&created), (Some(1), None));
        let reported = api.patch(&format!("{path}/status"), &both(1)).await.ok();
        assert_eq!((state(&reported), &reported["spec"]), ((Some(1), Some(1)), &created["spec"]));
        assert_eq!(state(&api.patch(&path, &both(2)).await.ok()), (Some(2), Some(1)));
        let annotated = api.patch(&path, &json!({"metadata": {"annotations": {"x": "1"}}})).await.ok();
        assert_eq!(state(&annotated), (Some(2), Some(1)));
    }
    api.post(MAPS, &map("a")).await.ok();
    assert_eq!(api.get(&format!("{MAPS}/a/status")).await.code, 404);
}

#[scenario(memory, real)]
async fn a_dry_run_stores_nothing(api: Session) {
    let (path, dry) = (format!("{MAPS}/a"), format!("{MAPS}/a?dryRun=All"));
    assert_eq!(name(&api.post(&format!("{MAPS}?dryRun=All"), &map("a")).await.ok()), "a");
    let created = api.post(MAPS, &map("a")).await.ok();
    let tried = api.patch(&dry, &json!({"data": {"key": "2"}})).await.ok();
    assert_eq!((&tried["data"]["key"], version(&tried)), (&json!("2"), version(&created)));
    api.delete(&path, &json!({"dryRun": ["All"]})).await.ok();
    api.patch(&format!("{path}?dryRun=Some"), &json!({})).await.refused(422, "Invalid", "dryRun");
    assert_eq!(api.get(&path).await.ok(), created);
}

#[scenario(memory, real)]
async fn bad_objects_are_refused(api: Session) {
    for (metadata, field) in [
        (json!({"name": null}), "metadata.name"),
        (json!({"name": "Upper"}), "metadata.name"),
        (json!({"name": "a".repeat(254)}), "metadata.name"),
        (json!({"labels": {"x": "a".repeat(64)}}), "metadata.labels"),
        (json!({"labels": {"a/b/c": "1"}}), "metadata.labels"),
        (json!({"annotations": {"a b": "1"}}), "metadata.annotations"),
        (json!({"annotations": {"x": "a".repeat(256 << 10)}}), "metadata.annotations"),
    ] {
        api.post(MAPS, &with(map("a"), json!({"metadata": metadata}))).await.refused(422, "Invalid", field);
    }
    for edit in
        [json!({"metadata": {"namespace": "other"}}), json!({"metadata": {"labels": 1}}), json!({"kind": "Pod"})]
    {
        api.post(MAPS, &with(map("a"), edit)).await.refused(400, "BadRequest", "");
    }
    let broken = http::Request::post(MAPS).header("content-type", "application/json");
    api.send(broken, b"{".to_vec()).await.refused(400, "BadRequest", "");
    api.put(&format!("{MAPS}/b"), &map("a")).await.refused(400, "BadRequest", "does not match the name on the URL");
    let homeless = api.post("/api/v1/namespaces/absent/configmaps", &map("a")).await;
    homeless.refused(404, "NotFound", r#"namespaces "absent" not found"#);
}

#[scenario(memory, real)]
async fn large_objects_are_refused(api: Session) {
    let sized = |kib: usize| with(widget("a"), json!({"spec": {"text": "x".repeat(kib << 10)}}));
    api.post(WIDGETS, &sized(1600)).await.refused(500, "", "etcdserver: request is too large");
    api.post(WIDGETS, &sized(2500)).await.refused(500, "", "trying to send message larger than max");
    let too_large = api.post(WIDGETS, &sized(3072)).await;
    too_large.refused(413, "RequestEntityTooLarge", "Request entity too large: limit is 3145728");
    api.post(WIDGETS, &sized(1500)).await.ok();
    let full = with(map("a"), json!({"data": {"more": "x".repeat(1 << 20)}}));
    api.post(MAPS, &full).await.refused(422, "Invalid", "Too long: may not be more than 1048576 bytes");
}

#[scenario(memory, real)]
async fn some_kinds_have_rules_of_their_own(api: Session) {
    api.post(SETS, &daemon_set("a")).await.ok();
    let reselected = json!({"spec": daemon_set("b")["spec"]});
    api.patch(&format!("{SETS}/a"), &reselected).await.refused(422, "Invalid", "field is immutable");

    let (path, lease) =
        ("/apis/coordination.k8s.io/v1/namespaces/default/leases/a", json!({"metadata": {"name": "a"}}));
    assert_eq!(api.put(path, &lease).await.code, 201);
    api.put(path, &lease).await.refused(422, "Invalid", "must be specified for an update");

    let node = json!({"metadata": {"name": "a"}, "status": {"capacity": {"cpu": "4"}}});
    assert_eq!(api.post("/api/v1/nodes", &node).await.ok()["status"]["capacity"]["cpu"], "4");
    let secret = json!({"metadata": {"name": "a"}, "stringData": {"key": "text"}});
    assert_eq!(api.post("/api/v1/namespaces/default/secrets", &secret).await.ok()["data"]["key"], "dGV4dA==");
    api.post("/apis/rbac.authorization.k8s.io/v1/clusterroles", &json!({"metadata": {"name": "A:b"}})).await.ok();
}

#[scenario(memory, real)]
async fn apply_creates_or_replaces(api: Session) {
    let first = api.cluster.apply(&with(widget("a"), json!({"spec": {"note": "n"}}))).await.unwrap();
    let second = api.cluster.apply(&widget("a")).await.unwrap();
    assert_eq!(second["spec"], json!({"text": "1", "mode": "auto"}));
    assert_eq!(second["metadata"]["uid"], first["metadata"]["uid"]);
    assert_eq!(api.cluster.apply(&first).await.unwrap()["spec"], first["spec"]);
    api.cluster.create_namespace("default").await.unwrap();
    let unnamed = api.cluster.apply(&json!({"apiVersion": "v1", "kind": "Pod"})).await.unwrap_err();
    assert_eq!(unnamed.to_string(), "cannot apply an object without metadata.name");
    let unknown = api.cluster.apply(&with(map("a"), json!({"kind": "Gadget"}))).await.unwrap_err();
    assert!(unknown.to_string().starts_with("cannot apply Gadget a"), "{unknown}");
}
