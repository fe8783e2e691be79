//! Conformance of the scale subresource, immutable fields, and the field selectors of particular kinds.

use coppice_sandbox::scenario;
use serde_json::{Value, json};

use crate::session::*;

const STATEFUL_SETS: &str = "/apis/apps/v1/namespaces/default/statefulsets";
const JOBS: &str = "/apis/batch/v1/namespaces/default/jobs";
const SECRETS: &str = "/api/v1/namespaces/default/secrets";

fn stateful_set(storage: &str) -> Value {
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": storage}}});
    let spec = json!({"replicas": 2, "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}]});
    with(daemon_set("a"), json!({"kind": "StatefulSet", "spec": spec}))
}

fn job(image: &str) -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": image}]});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "a"}, "spec": {"template": {"spec": pod}}})
}

#[scenario(memory, real)]
async fn scale_reads_and_writes_the_replicas(api: Session) {
    let widget = with(widget("a"), json!({"spec": {"replicas": 2}}));
    let selected = json!({"replicas": 0, "selector": "app=a"});
    for (collection, object, status) in
        [(STATEFUL_SETS, stateful_set("1Gi"), selected), (WIDGETS, widget, json!({"replicas": 0}))]
    {
        let (path, scale) = (format!("{collection}/a"), format!("{collection}/a/scale"));
        api.post(collection, &object).await.ok();
        let read = api.get(&scale).await.ok();
        assert_eq!((&read["kind"], &read["spec"]["replicas"], &read["status"]), (&json!("Scale"), &json!(2), &status));
        assert_eq!(api.patch(&scale, &json!({"spec": {"replicas": 0}})).await.ok()["spec"], json!({}));
        api.put(&scale, &read).await.refused(409, "Conflict", "modified");
        api.patch(&scale, &json!({"spec": {"replicas": -1}})).await.refused(422, "Invalid", "replicas");
        api.put(&scale, &with(api.get(&scale).await.ok(), json!({"spec": {"replicas": 5}}))).await.ok();
        let stored = api.get(&path).await.ok();
        assert_eq!((&stored["spec"]["replicas"], &stored["metadata"]["generation"]), (&json!(5), &json!(3)));
    }
    api.post(SETS, &daemon_set("a")).await.ok();
    assert_eq!(api.get(&format!("{SETS}/a/scale")).await.code, 404);
}

#[scenario(memory, real)]
async fn a_scaler_owns_the_replicas(api: Session) {
    let (path, scale) = (format!("{STATEFUL_SETS}/a"), format!("{STATEFUL_SETS}/a/scale"));
    api.apply(&path, "us", &stateful_set("1Gi")).await.ok();
    api.patch(&format!("{scale}?fieldManager=scaler"), &json!({"spec": {"replicas": 5}})).await.ok();
    let words = r#""scaler" with subresource "scale" using apps/v1: .spec.replicas"#;
    api.apply(&path, "us", &stateful_set("1Gi")).await.refused(409, "Conflict", words);
    let applied =
        json!({"apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": {"name": "a"}, "spec": {"replicas": 7}});
    api.apply(&scale, "other", &applied).await.refused(409, "Conflict", "scaler");
    api.apply(&scale, "other&force=true", &applied).await.ok();
    let unscaled = with(stateful_set("1Gi"), json!({"spec": {"replicas": null}}));
    assert_eq!(api.apply(&path, "us", &unscaled).await.ok()["spec"]["replicas"], 7);
}

#[scenario(memory, real)]
async fn a_stateful_set_keeps_its_storage(api: Session) {
    let path = format!("{STATEFUL_SETS}/a");
    api.apply(&path, "us", &stateful_set("1Gi")).await.ok();
    let grown = api.apply(&path, "us", &stateful_set("2Gi")).await;
    let cause = &grown.body["details"]["causes"][0];
    assert_eq!((&cause["reason"], &cause["field"]), (&json!("FieldValueForbidden"), &json!("spec")));
    let words = "spec: Forbidden: updates to statefulset spec for fields other than 'replicas', 'ordinals', 'template', \
                 'updateStrategy', 'revisionHistoryLimit', 'persistentVolumeClaimRetentionPolicy' and 'minReadySeconds' \
                 are forbidden";
    grown.refused(422, "Invalid", words);
    api.patch(&path, &json!({"spec": {"serviceName": "other"}})).await.refused(422, "Invalid", words);
    api.patch(&path, &json!({"spec": {"replicas": 3, "template": {"spec": {"hostname": "h"}}}})).await.ok();
}

#[scenario(memory, real)]
async fn a_job_keeps_its_template(api: Session) {
    let path = format!("{JOBS}/a");
    let created = api.apply(&path, "us", &job("1")).await.ok();
    // A real server gives it a new resource version all the same.
    assert_eq!(api.apply(&path, "us", &job("1")).await.ok()["spec"], created["spec"]);
    let changed = api.apply(&path, "us", &job("2")).await;
    assert_eq!(changed.body["details"]["causes"][0]["field"], "spec.template");
    changed.refused(422, "Invalid", "field is immutable");
    api.patch(&path, &json!({"spec": {"completions": 5}})).await.refused(422, "Invalid", "spec.completions");
    let placed = json!({"spec": {"template": {"spec": {"nodeSelector": {"x": "1"}}}}});
    api.patch(&path, &placed).await.refused(422, "Invalid", "spec.template");
    api.patch(&path, &json!({"spec": {"suspend": true, "parallelism": 2}})).await.ok();
    api.patch(&path, &placed).await.ok();
}

#[scenario(memory, real)]
async fn a_job_orphans_its_dependents_by_default(api: Session) {
    let uid = api.post(JOBS, &job("1")).await.ok()["metadata"]["uid"].take();
    let owners = json!([{"apiVersion": "batch/v1", "kind": "Job", "name": "a", "uid": uid}]);
    api.post(MAPS, &with(map("a"), json!({"metadata": {"ownerReferences": owners}}))).await.ok();
    api.collector_has_seen_maps().await;
    api.delete(&format!("{JOBS}/a"), &json!({})).await.ok();
    api.until(JOBS, |list| names(&list.body).is_empty()).await;
    assert!(api.get(&format!("{MAPS}/a")).await.ok()["metadata"]["ownerReferences"].is_null());
}

#[scenario(memory, real)]
async fn an_immutable_secret_keeps_its_data(api: Session) {
    let path = format!("{SECRETS}/a");
    api.post(SECRETS, &json!({"metadata": {"name": "a"}, "immutable": true, "stringData": {"a": "1"}})).await.ok();
    api.patch(&path, &json!({"stringData": {"a": "2"}})).await.refused(
        422,
        "Invalid",
        "data: Forbidden: field is immutable",
    );
    api.patch(&path, &json!({"type": "example.com/other"})).await.refused(422, "Invalid", "field is immutable");
    api.patch(&path, &json!({"metadata": {"labels": {"x": "1"}}})).await.ok();
}

#[scenario(memory, real)]
async fn kinds_have_field_selectors_of_their_own(api: Session) {
    const PODS: &str = "/api/v1/namespaces/default/pods";
    let pod = |name, node| json!({"metadata": {"name": name}, "spec": {"nodeName": node, "containers": [{"name": "c", "image": "i"}]}});
    for (collection, object) in [
        (SECRETS, json!({"metadata": {"name": "a"}})),
        (SECRETS, json!({"metadata": {"name": "b"}, "type": "helm.sh/release.v1"})),
        (PODS, pod("a", Some("n"))),
        (PODS, pod("b", None)),
        (WIDGETS, widget("a")),
        (WIDGETS, with(widget("b"), json!({"spec": {"text": "2"}}))),
    ] {
        api.post(collection, &object).await.ok();
    }
    for (collection, selector, expected) in [
        (SECRETS, "type%3DOpaque", "a"),
        (SECRETS, "type!%3Dhelm.sh/release.v1", "a"),
        (PODS, "spec.nodeName%3Dn,status.phase%3DPending", "a"),
        (PODS, "spec.nodeName%3D", "b"),
        (WIDGETS, "spec.text%3D2", "b"),
    ] {
        assert_eq!(
            names(&api.get(&format!("{collection}?fieldSelector={selector}")).await.ok()),
            [expected],
            "{selector}"
        );
    }
    api.get(&format!("{WIDGETS}?fieldSelector=spec.mode%3Dauto")).await.refused(400, "BadRequest", "spec.mode");
    let from = version(&api.get(WIDGETS).await.ok());
    let query = format!("fieldSelector=spec.text%3D2&resourceVersion={from}");
    let mut events = Events::open(&api.client, WIDGETS, &query).await;
    api.patch(&format!("{WIDGETS}/b"), &json!({"spec": {"text": "3"}})).await.ok();
    assert_eq!(events.summary().await, "DELETED b");
}
