//! Conformance of get, list, watch and discovery.

use coppice_sandbox::scenario;
use serde_json::json;

use crate::session::*;

#[scenario(memory, real)]
async fn what_is_missing_is_not_found(api: Session) {
    api.get(&format!("{SETS}/a")).await.refused(404, "NotFound", r#"daemonsets.apps "a" not found"#);
    api.get("/apis/apps/v1/gadgets").await.refused(404, "NotFound", "could not find the requested resource");
    assert_eq!(api.get("/apis/absent.example.com/v1/gadgets").await.code, 404);
    assert_eq!(api.get("/api/v1/namespaces/default/nodes").await.code, 404);
    assert!(names(&api.get("/api/v1/namespaces/absent/configmaps").await.ok()).is_empty());
    assert_eq!(api.client.apiserver_version().await.unwrap().major, "1");
}

#[scenario(memory, real)]
async fn pages_show_one_moment(api: Session) {
    for name in ["a", "b", "c", "d", "f"] {
        api.post(MAPS, &map(name)).await.ok();
    }
    let first = api.get(&format!("{MAPS}?limit=2")).await.ok();
    api.delete(&format!("{MAPS}/c"), &json!({})).await.ok();
    api.patch(&format!("{MAPS}/d"), &json!({"data": {"key": "2"}})).await.ok();
    api.post(MAPS, &map("e")).await.ok();
    let after = async |page: &serde_json::Value| {
        api.get(&format!("{MAPS}?limit=2&continue={}", page["metadata"]["continue"].as_str().unwrap())).await.ok()
    };
    let second = after(&first).await;
    let third = after(&second).await;
    assert_eq!([names(&first), names(&second), names(&third)], [vec!["a", "b"], vec!["c", "d"], vec!["f"]]);
    assert_eq!(second["items"][1]["data"]["key"], "1");
    assert_eq!(version(&third), version(&first));
    assert!(third["metadata"]["continue"].is_null());
    assert_eq!((&first["kind"], first["items"][0].get("kind")), (&json!("ConfigMapList"), None));
    api.get(&format!("{MAPS}?limit=2&continue=nonsense")).await.refused(400, "BadRequest", "continue");
}

#[scenario(memory, real)]
async fn selectors_filter_lists(api: Session) {
    api.cluster.create_namespace("other").await.unwrap();
    api.cluster.apply(&with(map("a"), json!({"metadata": {"namespace": "other"}}))).await.unwrap();
    for (name, labels) in [("a", json!({"x": "1"})), ("b", json!({"x": "2", "y": ""})), ("c", json!({}))] {
        api.post(MAPS, &with(map(name), json!({"metadata": {"labels": labels}}))).await.ok();
    }
    for (query, expected) in [
        ("labelSelector=x%3D1", "a"),
        ("labelSelector=x%3D%3D2", "b"),
        ("labelSelector=x!%3D1", "bc"),
        ("labelSelector=x", "ab"),
        ("labelSelector=!x", "c"),
        ("labelSelector=y%3D", "b"),
        ("labelSelector=x+in+(1,+2),!y", "a"),
        ("labelSelector=x+notin+(1,3)", "bc"),
        ("fieldSelector=metadata.name%3Db", "b"),
        ("fieldSelector=metadata.name!%3Db", "ac"),
    ] {
        assert_eq!(names(&api.get(&format!("{MAPS}?{query}")).await.ok()).concat(), expected, "{query}");
    }
    assert_eq!(names(&api.get("/api/v1/configmaps?fieldSelector=metadata.namespace%3Dother").await.ok()), ["a"]);
    api.get(&format!("{MAPS}?labelSelector=x+in+(1")).await.refused(400, "BadRequest", "unable to parse");
    api.get(&format!("{MAPS}?fieldSelector=data.key%3D1")).await.refused(400, "BadRequest", "data.key");
}

#[scenario(memory, real)]
async fn a_watch_resumes_from_a_version(api: Session) {
    let start = version(&api.post(MAPS, &map("a")).await.ok());
    api.post(MAPS, &map("b")).await.ok();
    let edited = api.patch(&format!("{MAPS}/a"), &json!({"data": {"key": "2"}})).await.ok();
    let mut events = Events::open(&api.client, MAPS, &format!("resourceVersion={start}")).await;
    api.delete(&format!("{MAPS}/a"), &json!({})).await.ok();
    assert_eq!(events.summary().await, "ADDED b");
    assert_eq!(events.next().await.unwrap(), json!({"type": "MODIFIED", "object": edited}));
    let deleted = events.next().await.unwrap();
    assert_eq!((&deleted["type"], &deleted["object"]["data"]), (&json!("DELETED"), &edited["data"]));
    assert!(version(&deleted["object"]) > version(&edited));
}

#[scenario(memory, real)]
async fn a_watch_follows_objects_through_a_selector(api: Session) {
    let labelled = |value| json!({"metadata": {"labels": {"x": value}}});
    let before = api.post(MAPS, &with(map("a"), labelled("in"))).await.ok();
    api.post(MAPS, &map("b")).await.ok();
    let mut events = Events::open(&api.client, MAPS, "labelSelector=x%3Din").await;
    assert_eq!(events.summary().await, "ADDED a");
    api.patch(&format!("{MAPS}/b"), &labelled("in")).await.ok();
    let left = api.patch(&format!("{MAPS}/a"), &labelled("out")).await.ok();
    assert_eq!(events.summary().await, "ADDED b");
    let last_seen = with(before, json!({"metadata": {"resourceVersion": version(&left).to_string()}}));
    assert_eq!(events.next().await.unwrap(), json!({"type": "DELETED", "object": last_seen}));
}

#[scenario(memory, real)]
async fn a_watch_ends_at_its_timeout(api: Session) {
    assert_eq!(Events::open(&api.client, MAPS, "timeoutSeconds=1").await.next().await, None);
}

#[scenario(memory, real)]
async fn metadata_can_be_read_alone(api: Session) {
    let created = api.post(MAPS, &map("a")).await.ok();
    let accept = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
    let partial = api.send(http::Request::get(format!("{MAPS}/a")).header("accept", accept), Vec::new()).await.ok();
    let expected = json!({"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "data": null});
    // The in-memory API shows these here, and in other answers only once the object has an applier.
    let managers = &partial["metadata"]["managedFields"];
    assert_eq!(managers[0]["fieldsV1"], json!({"f:data": {".": {}, "f:key": {}}}));
    assert_eq!(partial, with(with(created, expected), json!({"metadata": {"managedFields": managers}})));
}

#[scenario(memory, real)]
async fn a_restart_cuts_watches_and_keeps_objects(api: Session) {
    let created = api.post(MAPS, &map("a")).await.ok();
    let mut events = Events::open(&api.client, MAPS, &format!("resourceVersion={}", version(&created))).await;
    api.cluster.restart().await.unwrap();
    assert_eq!(events.next().await, None);
    assert_eq!(api.get(&format!("{MAPS}/a")).await.ok(), created);
}
