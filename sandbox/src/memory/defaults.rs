//! What the server itself writes into an object.

use k8s_openapi::ByteString;
use serde_json::{Map, Value, json};

use super::{
    kinds::{Kind, Trait},
    object::Draft,
    schema,
};

/// Replaces the status of a new object with the one that its kind starts with.
pub(super) fn initial_status(kind: &Kind, draft: &mut Draft) {
    // A node registers with its status.
    if !kind.has(Trait::Status) || (kind.is("", "Node") && draft.fields.contains_key("status")) {
        return;
    }
    let status = (!kind.has(Trait::Custom)).then(|| match kind.name.as_str() {
        "Namespace" => json!({"phase": "Active"}),
        "Pod" | "PersistentVolume" | "PersistentVolumeClaim" => json!({"phase": "Pending"}),
        "DaemonSet" => {
            json!({"currentNumberScheduled": 0, "desiredNumberScheduled": 0, "numberMisscheduled": 0, "numberReady": 0})
        }
        _ => json!({}),
    });
    draft.set_field("status", status);
}

/// Runs on every write, before the object is compared with the stored one.
pub(super) fn normalize(kind: &Kind, draft: &mut Draft) {
    if let Some(schema) = &kind.schema {
        schema::conform(&mut draft.fields, schema);
    } else if kind.is_crd() {
        establish(draft);
    } else if !kind.has(Trait::Custom) {
        drop_nulls(&mut draft.fields);
    }
    if kind.is("", "Namespace") {
        let name = draft.name().to_owned();
        draft.metadata.labels.get_or_insert_default().insert("kubernetes.io/metadata.name".to_owned(), name);
    } else if kind.is("", "Secret") {
        encode_string_data(draft);
    }
}

/// Go reads a null member as an absent one.
fn drop_nulls(members: &mut Map<String, Value>) {
    fn descend(value: &mut Value) {
        match value {
            Value::Object(members) => drop_nulls(members),
            Value::Array(items) => items.iter_mut().for_each(descend),
            _ => {}
        }
    }
    members.retain(|_, value| !value.is_null());
    members.values_mut().for_each(descend);
}

fn encode_string_data(secret: &mut Draft) {
    if let Some(Value::Object(plain)) = secret.fields.remove("stringData")
        && let Value::Object(data) = secret.fields.entry("data").or_insert_with(|| json!({}))
    {
        for (key, text) in plain {
            data.insert(key, json!(ByteString(text.as_str().unwrap_or_default().into())));
        }
    }
}

fn establish(crd: &mut Draft) {
    let spec = crd.field("spec");
    let mut stored = crd.field("status")["storedVersions"].as_array().cloned().unwrap_or_default();
    for version in spec["versions"].as_array().into_iter().flatten() {
        if version["storage"] == true && !stored.contains(&version["name"]) {
            stored.push(version["name"].clone());
        }
    }
    let since = &crd.metadata.creation_timestamp;
    let holds = |kind, reason| json!({"type": kind, "status": "True", "reason": reason, "lastTransitionTime": since});
    let conditions = [holds("NamesAccepted", "NoConflicts"), holds("Established", "InitialNamesAccepted")];
    let status = json!({"acceptedNames": spec["names"], "storedVersions": stored, "conditions": conditions});
    crd.set_field("status", Some(status));
}
