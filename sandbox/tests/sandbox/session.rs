//! One test's use of a cluster, with raw requests so that tests see the API's own answers.

use std::{error::Error, sync::Arc, time::Duration};

use coppice_sandbox::{Cluster, Fixture, Launcher, Scenario};
use futures::{AsyncBufReadExt, StreamExt, stream::BoxStream};
use kube::Client;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

pub(crate) const MAPS: &str = "/api/v1/namespaces/default/configmaps";
pub(crate) const SETS: &str = "/apis/apps/v1/namespaces/default/daemonsets";
pub(crate) const WIDGETS: &str = "/apis/example.com/v1/namespaces/default/widgets";
/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(180);

pub(crate) struct Session {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) client: Client,
}

impl Fixture for Session {
    async fn set_up(scenario: &Scenario) -> Result<Self, Box<dyn Error + Send + Sync>> {
        let launcher = Launcher::new().controllers(["garbagecollector"]);
        let widgets = serde_json::from_value(crd("Widget"))?;
        let cluster = scenario.exclusive("widgets", launcher, async |it| Ok(it.install_crds([widgets]).await?)).await?;
        Ok(Self { client: cluster.client(), cluster })
    }
}

impl Session {
    pub(crate) async fn send(&self, request: http::request::Builder, body: Vec<u8>) -> Answer {
        let response = self.client.send(request.body(body.into()).unwrap()).await.unwrap();
        let code = response.status().as_u16();
        let body = response.into_body().collect_bytes().await.unwrap();
        Answer { code, body: serde_json::from_slice(&body).unwrap_or_default() }
    }

    async fn send_json(&self, request: http::request::Builder, content_type: &str, body: &Value) -> Answer {
        self.send(request.header("content-type", content_type), body.to_string().into_bytes()).await
    }

    pub(crate) async fn get(&self, path: &str) -> Answer {
        self.send(http::Request::get(path), Vec::new()).await
    }

    pub(crate) async fn post(&self, path: &str, body: &Value) -> Answer {
        self.send_json(http::Request::post(path), "application/json", body).await
    }

    pub(crate) async fn put(&self, path: &str, body: &Value) -> Answer {
        self.send_json(http::Request::put(path), "application/json", body).await
    }

    pub(crate) async fn patch(&self, path: &str, body: &Value) -> Answer {
        let kind = if body.is_array() { "json" } else { "merge" };
        self.send_json(http::Request::patch(path), &format!("application/{kind}-patch+json"), body).await
    }

    /// A server-side apply. More parameters can follow the manager's name.
    pub(crate) async fn apply(&self, path: &str, manager: &str, body: &Value) -> Answer {
        let request = http::Request::patch(format!("{path}?fieldManager={manager}"));
        self.send_json(request, "application/apply-patch+yaml", body).await
    }

    /// Waits until the garbage collector knows the ConfigMaps so far, which it shows by removing a later one.
    pub(crate) async fn collector_has_seen_maps(&self) {
        let owners = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "absent", "uid": "absent"}]);
        self.post(MAPS, &with(map("probe"), json!({"metadata": {"ownerReferences": owners}}))).await.ok();
        self.until(&format!("{MAPS}/probe"), |probe| probe.code == 404).await;
    }

    pub(crate) async fn delete(&self, path: &str, options: &Value) -> Answer {
        self.send_json(http::Request::delete(path), "application/json", options).await
    }

    pub(crate) async fn until(&self, path: &str, holds: impl Fn(&Answer) -> bool) {
        eventually(path, async || holds(&self.get(path).await)).await;
    }
}

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) code: u16,
    pub(crate) body: Value,
}

impl Answer {
    #[track_caller]
    pub(crate) fn ok(self) -> Value {
        assert!(self.code < 300, "{self:?}");
        self.body
    }

    /// Checks that this is a `Status` with the code and reason, whose message contains `words`.
    #[track_caller]
    pub(crate) fn refused(self, code: u16, reason: &str, words: &str) {
        let text = |field| self.body[field].as_str().unwrap_or_default();
        let summary = (self.code, text("kind"), text("status"), text("reason"));
        assert_eq!(summary, (code, "Status", "Failure", reason), "{}", text("message"));
        assert_eq!(self.body["code"], code);
        assert!(text("message").contains(words), "{:?} lacks {words:?}", text("message"));
    }
}

pub(crate) struct Events(BoxStream<'static, Value>);

impl Events {
    pub(crate) async fn open(client: &Client, path: &str, query: &str) -> Self {
        let request = http::Request::get(format!("{path}?watch=true&{query}")).body(Vec::new()).unwrap();
        let lines = client.request_stream(request).await.unwrap().lines();
        Self(lines.filter_map(|line| async { Some(serde_json::from_str(&line.ok()?).unwrap()) }).boxed())
    }

    pub(crate) async fn next(&mut self) -> Option<Value> {
        timeout(PATIENCE, self.0.next()).await.expect("the watch is silent")
    }

    /// The next event's type and name, as in `ADDED a`.
    pub(crate) async fn summary(&mut self) -> String {
        let event = self.next().await.expect("the watch has ended");
        assert_ne!(event["type"], "ERROR", "{event}");
        format!("{} {}", event["type"].as_str().unwrap(), name(&event["object"]))
    }
}

pub(crate) async fn eventually(what: &str, holds: impl AsyncFn() -> bool) {
    let wait = async {
        while !holds().await {
            sleep(Duration::from_millis(20)).await;
        }
    };
    assert!(timeout(PATIENCE, wait).await.is_ok(), "gave up waiting for {what}");
}

pub(crate) fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

pub(crate) fn names(list: &Value) -> Vec<&str> {
    list["items"].as_array().unwrap().iter().map(name).collect()
}

pub(crate) fn version(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

pub(crate) fn with(mut object: Value, patch: Value) -> Value {
    json_patch::merge(&mut object, &patch);
    object
}

pub(crate) fn map(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"key": "1"}})
}

pub(crate) fn widget(name: &str) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": name}, "spec": {"text": "1"}})
}

pub(crate) fn daemon_set(name: &str) -> Value {
    let container = json!({"name": "main", "image": "image", "securityContext": {"privileged": true}});
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}});
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": name}, "spec": spec})
}

pub(crate) fn crd(kind: &str) -> Value {
    let free = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let part = json!({"type": "object", "properties": {"size": {"type": "integer", "default": 3}}});
    let slot = json!({"type": "object", "required": ["name"], "properties": {
        "name": {"type": "string"}, "zone": {"type": "string", "default": "near"}, "size": {"type": "integer"},
    }});
    let scale = json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"});
    let spec = json!({"type": "object", "properties": {
        "text": {"type": "string"},
        "mode": {"type": "string", "default": "auto"},
        "note": {"type": "string", "nullable": true},
        "parts": {"type": "array", "items": part},
        "named": {"type": "object", "additionalProperties": part},
        "free": free,
        "replicas": {"type": "integer"},
        "slots": {"type": "array", "items": slot, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name", "zone"]},
        "tags": {"type": "array", "items": {"type": "string"}, "x-kubernetes-list-type": "set"},
        "whole": {"type": "object", "additionalProperties": {"type": "string"}, "x-kubernetes-map-type": "atomic"},
    }});
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec, "status": free}}});
    let selectable = json!([{"jsonPath": ".spec.text"}]);
    let plural = format!("{}s", kind.to_lowercase());
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.example.com")},
        "spec": {"group": "example.com", "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [
            {
                "name": "v1", "served": true, "storage": true, "schema": schema,
                "subresources": {"status": {}, "scale": scale}, "selectableFields": selectable,
            },
            {"name": "v1beta1", "served": true, "storage": false, "schema": schema, "selectableFields": selectable},
            {"name": "v1alpha1", "served": false, "storage": false, "schema": schema, "selectableFields": selectable},
        ]},
    })
}
