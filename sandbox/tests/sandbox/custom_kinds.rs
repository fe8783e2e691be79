//! Conformance of CRDs and their objects.

use coppice_sandbox::scenario;
use serde_json::json;

use crate::session::*;

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

#[scenario(memory, real)]
async fn the_schema_prunes_and_defaults(api: Session) {
    let mut sent = with(widget("a"), json!({"unknown": 1, "metadata": {"unknown": 1}}));
    sent["spec"] = json!({
        "unknown": 1, "text": null, "mode": null, "note": null,
        "parts": [{"unknown": 1}, {"size": 1}], "named": {"x": {"unknown": 1}}, "free": {"any": {"thing": null}},
    });
    let stored = api.post(WIDGETS, &sent).await.ok();
    let expected = json!({
        "mode": "auto", "note": null,
        "parts": [{"size": 3}, {"size": 1}], "named": {"x": {"size": 3}}, "free": {"any": {"thing": null}},
    });
    assert_eq!(stored["spec"], expected);
    assert_eq!((stored.get("unknown"), stored["metadata"].get("unknown")), (None, None));
    let patched = api.patch(&format!("{WIDGETS}/a"), &json!({"spec": {"unknown": 2}})).await.ok();
    assert_eq!(version(&patched), version(&stored));
}

#[scenario(memory, real)]
async fn served_versions_share_their_objects(api: Session) {
    let beta = WIDGETS.replace("/v1/", "/v1beta1/");
    let created = api.post(WIDGETS, &widget("a")).await.ok();
    assert_eq!(api.get(&beta).await.ok()["items"][0], with(created, json!({"apiVersion": "example.com/v1beta1"})));
    assert_eq!(api.get(&WIDGETS.replace("/v1/", "/v1alpha1/")).await.code, 404);
    api.post(&beta, &widget("b")).await.refused(400, "BadRequest", "does not match the expected");
    // This version has no status subresource, so status is a field like any other.
    let patched = api.patch(&format!("{beta}/a"), &json!({"status": {"ready": true}})).await.ok();
    assert_eq!((&patched["status"]["ready"], &patched["metadata"]["generation"]), (&json!(true), &json!(2)));
    assert_eq!(api.get("/apis/example.com").await.ok()["preferredVersion"]["version"], "v1");
}

#[scenario(memory, real)]
async fn a_crd_is_served_until_deleted(api: Session) {
    let (path, gadgets) = (format!("{CRDS}/gadgets.example.com"), WIDGETS.replace("widgets", "gadgets"));
    let misnamed = with(crd("Gadget"), json!({"metadata": {"name": "other.example.com"}}));
    api.post(CRDS, &misnamed).await.refused(422, "Invalid", "spec.names.plural");
    api.post(CRDS, &crd("Gadget")).await.ok();
    api.until(&gadgets, |list| list.code == 200).await;
    let conditions = api.get(&path).await.ok()["status"]["conditions"].take();
    assert!(conditions.as_array().unwrap().iter().any(|it| it["type"] == "Established" && it["status"] == "True"));

    api.post(&gadgets, &with(widget("a"), json!({"kind": "Gadget"}))).await.ok();
    let mut events = Events::open(&api.client, &gadgets, "resourceVersion=0").await;
    assert_eq!(events.summary().await, "ADDED a");
    api.delete(&path, &json!({})).await.ok();
    assert_eq!(events.summary().await, "DELETED a");
    assert_eq!(events.next().await, None);
    api.until(&gadgets, |list| list.code == 404).await;
}
