//! Conformance of server-side apply.

use coppice_sandbox::scenario;
use serde_json::{Value, json};

use crate::session::*;

const SERVICES: &str = "/api/v1/namespaces/default/services";

/// Each entry as `manager operation subresource`, with its fields.
fn managers(object: &Value) -> Value {
    let entry = |it: &Value| {
        let words = ["manager", "operation", "subresource"].into_iter().filter_map(|name| it[name].as_str());
        (words.collect::<Vec<_>>().join(" "), it["fieldsV1"].clone())
    };
    object["metadata"]["managedFields"].as_array().into_iter().flatten().map(entry).collect()
}

fn data(data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": data})
}

fn pods(spec: Value) -> Value {
    with(daemon_set("a"), json!({"spec": {"template": {"spec": spec}}}))
}

fn each<'a>(list: &'a Value, member: &str) -> Vec<&'a Value> {
    list.as_array().into_iter().flatten().map(|item| &item[member]).collect()
}

#[scenario(memory, real)]
async fn an_apply_creates_and_a_repeat_changes_nothing(api: Session) {
    for (collection, object) in [(MAPS, map("a")), (SETS, daemon_set("a")), (WIDGETS, widget("a"))] {
        let path = format!("{collection}/a");
        assert_eq!(api.apply(&path, "us&dryRun=All", &object).await.code, 201);
        assert_eq!(api.get(&path).await.code, 404);
        let created = api.apply(&path, "us", &object).await;
        assert_eq!(created.code, 201);
        let entry = &created.body["metadata"]["managedFields"][0];
        assert_eq!((&entry["apiVersion"], &entry["fieldsType"]), (&object["apiVersion"], &json!("FieldsV1")));
        assert!(entry["time"].is_string());
        let labelled = with(object.clone(), json!({"metadata": {"labels": {"x": "1"}}}));
        assert_eq!(api.apply(&path, "us&dryRun=All", &labelled).await.ok()["metadata"]["labels"]["x"], "1");
        let again = api.apply(&path, "us", &object).await;
        assert_eq!((again.code, again.body), (200, created.body));
    }
}

#[scenario(memory, real)]
async fn what_is_no_longer_applied_goes_and_what_others_set_stays(api: Session) {
    let (path, owner) = (format!("{MAPS}/a"), api.post(MAPS, &map("owner")).await.ok());
    let uid = owner["metadata"]["uid"].as_str().unwrap();
    let owners = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid}]);
    let metadata = json!({"labels": {"x": "1"}, "finalizers": ["example.com/hold"], "ownerReferences": owners});
    let first = api.apply(&path, "us", &with(data(json!({"a": "1", "b": "1"})), json!({"metadata": metadata}))).await;
    let fields = json!({"f:data": {"f:a": {}, "f:b": {}}, "f:metadata": {
        "f:labels": {"f:x": {}},
        "f:finalizers": {r#"v:"example.com/hold""#: {}},
        "f:ownerReferences": {format!(r#"k:{{"uid":"{uid}"}}"#): {}},
    }});
    assert_eq!(managers(&first.ok()), json!({"us Apply": fields}));
    api.patch(&format!("{path}?fieldManager=them"), &json!({"data": {"c": "1"}})).await.ok();
    let second = api.apply(&path, "us", &data(json!({"a": "2"}))).await.ok();
    assert_eq!(second["data"], json!({"a": "2", "c": "1"}));
    assert!(["labels", "finalizers", "ownerReferences"].iter().all(|name| second["metadata"][name].is_null()));
    assert_eq!(managers(&second), json!({"us Apply": {"f:data": {"f:a": {}}}, "them Update": {"f:data": {"f:c": {}}}}));
}

#[scenario(memory, real)]
async fn a_conflict_names_the_manager_and_force_takes_the_field(api: Session) {
    let path = format!("{MAPS}/a");
    api.post(&format!("{MAPS}?fieldManager=maker"), &data(json!({"a": "1"}))).await.ok();
    api.apply(&path, "them", &data(json!({"b": "1", "c": "1"}))).await.ok();
    let one = api.apply(&path, "us", &data(json!({"a": "2"}))).await;
    let cause =
        json!({"reason": "FieldManagerConflict", "message": r#"conflict with "maker" using v1"#, "field": ".data.a"});
    assert_eq!(one.body["details"]["causes"], json!([cause]));
    one.refused(409, "Conflict", r#"Apply failed with 1 conflict: conflict with "maker" using v1: .data.a"#);
    let all = data(json!({"a": "2", "b": "2", "c": "2"}));
    let listed =
        "3 conflicts: conflicts with \"maker\" using v1:\n- .data.a\nconflicts with \"them\":\n- .data.b\n- .data.c";
    api.apply(&path, "us", &all).await.refused(409, "Conflict", listed);
    let forced = api.apply(&path, "us&force=true", &all).await.ok();
    let ours = json!({"f:data": {"f:a": {}, "f:b": {}, "f:c": {}}});
    assert_eq!(managers(&forced), json!({"us Apply": ours, "maker Update": {"f:data": {}}}));
}

#[scenario(memory, real)]
async fn a_shared_field_stays_until_its_last_owner_drops_it(api: Session) {
    let (path, both) = (format!("{MAPS}/a"), data(json!({"a": "1"})));
    let first = api.apply(&path, "us", &both).await.ok();
    assert!(version(&api.apply(&path, "them", &both).await.ok()) > version(&first));
    api.apply(&path, "us", &data(json!({"a": "2"}))).await.refused(409, "Conflict", r#"with "them": .data.a"#);
    assert_eq!(api.apply(&path, "us", &data(json!({"b": "1"}))).await.ok()["data"], json!({"a": "1", "b": "1"}));
    assert_eq!(api.apply(&path, "them", &data(json!({"c": "1"}))).await.ok()["data"], json!({"b": "1", "c": "1"}));
}

#[scenario(memory, real)]
async fn an_update_takes_the_fields_that_it_changes(api: Session) {
    let (path, wanted) = (format!("{MAPS}/a"), data(json!({"a": "1", "b": "1", "c": "1"})));
    api.apply(&path, "us", &wanted).await.ok();
    let edited = api.put(&format!("{path}?fieldManager=us"), &data(json!({"a": "2", "c": "1"}))).await.ok();
    assert_eq!(managers(&edited), json!({"us Apply": {"f:data": {"f:c": {}}}, "us Update": {"f:data": {"f:a": {}}}}));
    api.apply(&path, "us", &wanted).await.refused(409, "Conflict", r#"with "us" using v1: .data.a"#);
    // What an update wrote is not the applier's to remove, even under one name.
    assert_eq!(api.apply(&path, "us", &data(json!({"b": "1"}))).await.ok()["data"], json!({"a": "2", "b": "1"}));
}

#[scenario(memory, real)]
async fn a_pod_template_merges_by_its_keys(api: Session) {
    let path = format!("{SETS}/a");
    let field = json!({"fieldRef": {"fieldPath": "metadata.name"}});
    let main = json!({
        "name": "main", "image": "1", "args": ["a"], "ports": [{"containerPort": 80}],
        "env": [{"name": "A", "value": "1"}, {"name": "B", "valueFrom": field}],
        "volumeMounts": [{"name": "v", "mountPath": "/v"}], "resources": {"limits": {"cpu": "1"}},
    });
    let first = pods(json!({
        "containers": [main, {"name": "old", "image": "1"}], "volumes": [{"name": "v", "emptyDir": {}}],
        "nodeSelector": {"x": "1"}, "tolerations": [{"operator": "Exists"}], "imagePullSecrets": [{"name": "s"}],
    }));
    let fields = json!({"f:spec": {"f:selector": {}, "f:template": {"f:metadata": {"f:labels": {"f:app": {}}}, "f:spec": {
        "f:containers": {
            r#"k:{"name":"main"}"#: {
                ".": {}, "f:name": {}, "f:image": {}, "f:args": {}, "f:resources": {"f:limits": {"f:cpu": {}}},
                "f:ports": {r#"k:{"containerPort":80,"protocol":"TCP"}"#: {".": {}, "f:containerPort": {}}},
                "f:env": {
                    r#"k:{"name":"A"}"#: {".": {}, "f:name": {}, "f:value": {}},
                    r#"k:{"name":"B"}"#: {".": {}, "f:name": {}, "f:valueFrom": {"f:fieldRef": {}}},
                },
                "f:volumeMounts": {r#"k:{"mountPath":"/v"}"#: {".": {}, "f:name": {}, "f:mountPath": {}}},
            },
            r#"k:{"name":"old"}"#: {".": {}, "f:name": {}, "f:image": {}},
        },
        "f:volumes": {r#"k:{"name":"v"}"#: {".": {}, "f:name": {}, "f:emptyDir": {}}},
        "f:nodeSelector": {}, "f:tolerations": {}, "f:imagePullSecrets": {r#"k:{"name":"s"}"#: {}},
    }}}});
    assert_eq!(managers(&api.apply(&path, "us", &first).await.ok()), json!({"us Apply": fields}));

    let added = json!([{"name": "main", "env": [{"name": "C", "value": "1"}]}, {"name": "sidecar", "image": "1"}]);
    api.apply(&path, "them", &pods(json!({"containers": added}))).await.ok();
    let taken = api.apply(&path, "them", &pods(json!({"containers": [{"name": "main", "image": "2"}]}))).await;
    taken.refused(409, "Conflict", r#".spec.template.spec.containers[name="main"].image"#);

    let second = pods(json!({"containers": [{"name": "main", "image": "2", "env": [{"name": "A", "value": "1"}]}]}));
    let stored = api.apply(&path, "us", &second).await.ok();
    let spec = &stored["spec"]["template"]["spec"];
    assert_eq!(each(&spec["containers"], "name"), ["main", "sidecar"]);
    assert_eq!(each(&spec["containers"][0]["env"], "name"), ["A", "C"]);
    assert!(["args", "ports", "volumeMounts"].iter().all(|name| spec["containers"][0][name].is_null()));
    assert!(["volumes", "nodeSelector", "tolerations", "imagePullSecrets"].iter().all(|name| spec[name].is_null()));
    assert_eq!(stored["metadata"]["generation"], 3);
}

#[scenario(memory, real)]
async fn applied_items_take_their_order_and_others_keep_their_place(api: Session) {
    let apply = async |manager, letters: &str| {
        let env: Vec<_> = letters.chars().map(|name| json!({"name": name})).collect();
        let object = pods(json!({"containers": [{"name": "main", "image": "1", "env": env}]}));
        let stored = api.apply(&format!("{SETS}/a"), manager, &object).await.ok();
        let env = &stored["spec"]["template"]["spec"]["containers"][0]["env"];
        each(env, "name").iter().filter_map(|name| name.as_str()).collect::<String>()
    };
    assert_eq!(apply("us", "AB").await, "AB");
    assert_eq!(apply("them", "XB").await, "AXB");
    assert_eq!(apply("them", "XBY").await, "AXBY");
    assert_eq!(apply("us", "CAB").await, "CAXBY");
    assert_eq!(apply("us", "BDA").await, "XBYDA");
}

#[scenario(memory, real)]
async fn a_service_has_keyed_ports_and_an_atomic_selector(api: Session) {
    let path = format!("{SERVICES}/a");
    let service = |spec| json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "a"}, "spec": spec});
    api.apply(&path, "us", &service(json!({"selector": {"x": "1"}, "ports": [{"name": "a", "port": 1}]}))).await.ok();
    api.apply(&path, "them", &service(json!({"selector": {"y": "1"}}))).await.refused(
        409,
        "Conflict",
        ".spec.selector",
    );
    let renamed = service(json!({"ports": [{"name": "b", "port": 1, "protocol": "TCP"}]}));
    api.apply(&path, "them", &renamed).await.refused(409, "Conflict", r#".spec.ports[port=1,protocol="TCP"].name"#);
    api.apply(&path, "them", &service(json!({"ports": [{"name": "b", "port": 2}]}))).await.ok();
    let stored = api.apply(&path, "us", &service(json!({"ports": [{"name": "c", "port": 3}]}))).await.ok();
    assert_eq!(each(&stored["spec"]["ports"], "name"), ["b", "c"]);
}

#[scenario(memory, real)]
async fn a_schema_says_how_a_custom_kind_merges(api: Session) {
    let path = format!("{WIDGETS}/a");
    let spec = |spec| with(widget("a"), json!({"spec": spec}));
    let ours = json!({
        "parts": [{"size": 1}], "named": {"x": {"size": 1}}, "free": {"any": {"list": [1]}},
        "slots": [{"name": "a", "size": 1}], "tags": ["a"], "whole": {"x": "1"},
    });
    let fields = json!({"f:spec": {
        "f:text": {}, "f:parts": {}, "f:whole": {}, "f:tags": {r#"v:"a""#: {}},
        "f:named": {"f:x": {".": {}, "f:size": {}}}, "f:free": {"f:any": {".": {}, "f:list": {}}},
        "f:slots": {r#"k:{"name":"a","zone":"near"}"#: {".": {}, "f:name": {}, "f:size": {}}},
    }});
    assert_eq!(managers(&api.apply(&path, "us", &spec(ours)).await.ok()), json!({"us Apply": fields}));
    for (theirs, field) in
        [(json!({"parts": [{"size": 2}]}), ".spec.parts"), (json!({"whole": {"y": "1"}}), ".spec.whole")]
    {
        api.apply(&path, "them", &spec(theirs)).await.refused(409, "Conflict", field);
    }
    let theirs = json!({"slots": [{"name": "a", "zone": "far"}], "tags": ["b"], "free": {"other": 1}});
    api.apply(&path, "them", &spec(theirs.clone())).await.ok();
    let stored = api.apply(&path, "us", &widget("a")).await.ok();
    assert_eq!(stored["spec"], with(theirs, json!({"text": "1", "mode": "auto"})));
    api.apply(&path, "us", &spec(json!({"unknown": 1}))).await.refused(500, "", ".spec.unknown: field not declared");
}

#[scenario(memory, real)]
async fn status_is_applied_apart(api: Session) {
    let (path, status) = (format!("{WIDGETS}/a"), format!("{WIDGETS}/a/status"));
    let both = |status| with(widget("a"), json!({"status": status}));
    assert_eq!(api.apply(&status, "us", &both(json!({"a": 1}))).await.code, 404);
    assert!(api.apply(&path, "us", &both(json!({"a": 1}))).await.ok()["status"].is_null());
    api.apply(&status, "us", &both(json!({"a": 1, "b": 1}))).await.ok();
    let stored = api.apply(&status, "us", &with(both(json!({"b": 2})), json!({"spec": {"text": "2"}}))).await.ok();
    assert_eq!((&stored["status"], &stored["spec"]["text"]), (&json!({"b": 2}), &json!("1")));
    let expected = json!({"us Apply": {"f:spec": {"f:text": {}}}, "us Apply status": {"f:status": {"f:b": {}}}});
    assert_eq!(managers(&stored), expected);
    let taken = api.apply(&status, "them", &both(json!({"b": 3}))).await;
    taken.refused(409, "Conflict", r#"with "us" with subresource "status": .status.b"#);
}

#[scenario(memory, real)]
async fn string_data_is_owned_and_its_data_is_not(api: Session) {
    let path = "/api/v1/namespaces/default/secrets/a";
    let secret = |plain| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "stringData": plain});
    let first = api.apply(path, "us", &secret(json!({"a": "1"}))).await.ok();
    assert_eq!(managers(&first), json!({"us Apply": {"f:stringData": {"f:a": {}}}}));
    assert_eq!(api.apply(path, "us", &secret(json!({"a": "1"}))).await.ok(), first);
    assert_eq!(api.apply(path, "us", &secret(json!({"b": "1"}))).await.ok()["data"], json!({"a": "MQ==", "b": "MQ=="}));
}

#[scenario(memory, real)]
async fn cleared_managers_leave_the_fields_to_an_earlier_writer(api: Session) {
    let path = format!("{MAPS}/a");
    api.apply(&path, "us", &map("a")).await.ok();
    assert_eq!(managers(&api.patch(&path, &json!({"metadata": {"managedFields": [{}]}})).await.ok()), json!({}));
    api.apply(&path, "us", &data(json!({"key": "2"}))).await.refused(409, "Conflict", "before-first-apply");
}

#[scenario(memory, real)]
async fn a_bad_apply_is_refused(api: Session) {
    let path = format!("{MAPS}/a");
    let metadata = |metadata| with(map("a"), json!({"metadata": metadata}));
    api.apply(&path, "", &map("a")).await.refused(422, "Invalid", "fieldManager: Required value");
    api.apply(&path, "us", &with(map("a"), json!({"kind": null}))).await.refused(400, "BadRequest", "");
    api.apply(&path, "us", &map("b")).await.refused(400, "BadRequest", "does not match the name on the URL");
    api.apply(&path, "us", &metadata(json!({"uid": "gone"}))).await.refused(409, "Conflict", "uid mismatch");
    let stored = api.apply(&path, "us", &metadata(json!({"resourceVersion": "1"}))).await.ok();
    api.apply(&path, "us", &stored).await.refused(400, "BadRequest", "metadata.managedFields must be nil");
    api.apply(&path, "us", &metadata(json!({"resourceVersion": "1"}))).await.refused(409, "Conflict", "modified");
    api.apply(&path, "us", &metadata(json!({"uid": "other"}))).await.refused(422, "Invalid", "metadata.uid");
    api.patch(&format!("{path}?force=true"), &json!({})).await.refused(422, "Invalid", "force: Forbidden");
    let twice = pods(json!({"containers": [{"name": "a", "image": "1"}, {"name": "a", "image": "2"}]}));
    let words = r#".spec.template.spec.containers: duplicate entries for key [name="a"]"#;
    api.apply(&format!("{SETS}/a"), "us", &twice).await.refused(500, "", words);
}
