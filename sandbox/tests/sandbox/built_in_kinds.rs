//! The less common built-in kinds, each of which must answer in memory as it does on a real server.

use coppice_sandbox::{Cluster, scenario};
use serde_json::{Value, json};

use crate::session::*;

/// The path of each collection, with the least that an object in it needs.
fn samples() -> Vec<(String, Value)> {
    let pod = json!({"metadata": {"labels": {"app": "a"}}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "a"});
    let rule =
        json!({"apiGroups": ["none.example.com"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["*"]});
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "true"}]});
    let limited = json!({"type": "Limited", "limited": {"limitResponse": {"type": "Reject"}}});
    let (admission, storage, flow) =
        ("admissionregistration.k8s.io/v1", "storage.k8s.io/v1", "flowcontrol.apiserver.k8s.io/v1");
    let samples = [
        ("v1/namespaces/default", "podtemplates", json!({"template": pod})),
        ("v1/namespaces/default", "replicationcontrollers", json!({"spec": {"template": pod}})),
        (
            "autoscaling/v2/namespaces/default",
            "horizontalpodautoscalers",
            json!({"spec": {"scaleTargetRef": target, "maxReplicas": 2}}),
        ),
        (admission, "mutatingwebhookconfigurations", json!({})),
        (admission, "validatingwebhookconfigurations", json!({})),
        (admission, "validatingadmissionpolicies", json!({"spec": policy})),
        (
            admission,
            "validatingadmissionpolicybindings",
            json!({"spec": {"policyName": "b", "validationActions": ["Warn"]}}),
        ),
        (
            "apiregistration.k8s.io/v1",
            "apiservices",
            json!({"spec": {"group": "sample.test", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}}),
        ),
        (flow, "flowschemas", json!({"spec": {"priorityLevelConfiguration": {"name": "b"}}})),
        (flow, "prioritylevelconfigurations", json!({"spec": limited})),
        ("node.k8s.io/v1", "runtimeclasses", json!({"handler": "a"})),
        ("resource.k8s.io/v1", "deviceclasses", json!({"spec": {}})),
        ("resource.k8s.io/v1/namespaces/default", "resourceclaims", json!({"spec": {}})),
        ("resource.k8s.io/v1/namespaces/default", "resourceclaimtemplates", json!({"spec": {"spec": {}}})),
        (storage, "csidrivers", json!({"spec": {}})),
        (storage, "storageclasses", json!({"provisioner": "example.com/a"})),
        (storage, "volumeattributesclasses", json!({"driverName": "a", "parameters": {"a": "b"}})),
    ];
    let path = |root: &str, plural| format!("/{}/{root}/{plural}", if root.starts_with("v1") { "api" } else { "apis" });
    samples.into_iter().map(|(root, plural, object)| (path(root, plural), object)).collect()
}

/// All that sets one kind's answers apart from another's.
async fn answers(api: &Session, collection: &str, object: &Value) -> Value {
    let path = format!("{collection}/v1.sample.test");
    let object = with(object.clone(), json!({"metadata": {"name": "v1.sample.test"}}));
    let update_of_none = api.put(&path, &object).await;
    let created =
        if update_of_none.code == 201 { update_of_none.body } else { api.post(collection, &object).await.ok() };
    let unconditional =
        api.put(&path, &with(created.clone(), json!({"metadata": {"resourceVersion": null}}))).await.code;
    let status = api.get(&format!("{path}/status")).await.code;
    let deleted = api.send(http::Request::delete(&path), Vec::new()).await.ok();
    json!({
        "kind": created["kind"],
        "update of none": update_of_none.code,
        "generation": created["metadata"]["generation"],
        "update without a version": unconditional,
        "status": status,
        "answer to a delete": deleted["kind"],
    })
}

#[scenario(real)]
async fn each_answers_as_on_a_real_server(real: Session) {
    let cluster = std::sync::Arc::new(Cluster::memory());
    let (memory, mut differences) = (Session { client: cluster.client(), cluster }, Vec::new());
    for (collection, object) in samples() {
        let (found, wanted) =
            (answers(&memory, &collection, &object).await, answers(&real, &collection, &object).await);
        differences.extend((found != wanted).then(|| format!("{found} and not\n{wanted}\n")));
    }
    assert!(differences.is_empty(), "{}", differences.concat());
}

#[scenario(memory, real)]
async fn two_managers_each_own_a_webhook_of_one_configuration(api: Session) {
    let path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/a";
    for name in ["one.example.com", "two.example.com"] {
        // It has no rules, so the server never calls it.
        let webhook = json!({
            "name": name, "sideEffects": "None", "admissionReviewVersions": ["v1"],
            "clientConfig": {"service": {"namespace": "default", "name": "none"}},
        });
        let configuration = json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": "a"}, "webhooks": [webhook],
        });
        api.apply(path, name, &configuration).await.ok();
    }
    assert_eq!(api.get(path).await.ok()["webhooks"].as_array().unwrap().len(), 2);
}
