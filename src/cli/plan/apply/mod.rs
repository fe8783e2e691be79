//! What applying the input makes of one object.

mod client_side;
mod helm;
mod method;
mod server_side;

use base64::prelude::*;
use kube::{
    Client,
    api::{Patch, PatchParams, PostParams},
    core::Request,
};
use serde_json::{Value, json};
use thiserror_ext::AsReport;

pub(super) use self::method::{Flags, Method};
use self::{
    client_side::LAST_APPLIED,
    helm::{RELEASE_NAME, RELEASE_NAMESPACE, Releases},
    server_side::ARGO_CD,
};
use super::{
    diff,
    live::{self, ReadError},
    merge::merge,
};

/// Stands in for the uid of an object that does not exist yet.
const NEW_UID: &str = "00000000-0000-0000-0000-000000000000";

#[derive(Debug, thiserror::Error)]
#[error("the server would refuse {object}: {message}")]
pub(super) struct Refused {
    object: String,
    message: String,
}

pub(super) struct Applied {
    pub(super) stored: Value,
    /// What would be stored instead, if one of the object's other appliers got the file.
    pub(super) alternatives: Vec<(Method, Value)>,
}

pub(super) struct Applier<'a> {
    pub(super) client: &'a Client,
    flags: &'a Flags,
    releases: Releases,
    /// The objects that a policy writes whole, whoever has applied them before.
    pub(super) enforced: Vec<Value>,
    /// What was assumed.
    pub(super) notes: Vec<String>,
}

impl<'a> Applier<'a> {
    pub(super) fn new(client: &'a Client, flags: &'a Flags, notes: Vec<String>) -> Self {
        Self { client, flags, releases: Releases::default(), enforced: Vec::new(), notes }
    }

    /// Applies `earlier` and then `given`, which are versions of one named object in `collection`.
    pub(super) async fn apply(
        &mut self,
        collection: &str,
        live: Option<&Value>,
        earlier: &[Value],
        given: &Value,
    ) -> Result<Applied, Refused> {
        let name = given["metadata"]["name"].as_str().unwrap_or_default();
        let object = format!("{} {name}", given["kind"].as_str().unwrap_or_default());
        let released = match live {
            Some(live) => self.releases.manifest(self.client, live).await,
            None => None,
        };
        let (method, other_methods) = match self.enforced.contains(given) {
            true => (Method::Policy, Vec::new()),
            false => self.flags.methods(live, given, released.as_ref()),
        };
        let sent = |given| as_sent(live, given, collection.contains("/namespaces/"));
        let given = sent(given);
        let own_result = |method: &Method| {
            let apply = |stored: Option<Value>, version| Some(method.applied(stored.as_ref(), &sent(version)));
            let earlier = earlier.iter().filter(|_| *method == Method::ClientSide);
            method.applied(earlier.fold(live.cloned(), apply).as_ref(), &given)
        };
        let mut stored = own_result(&method);
        let alternatives = other_methods.into_iter().map(|method| (own_result(&method), method));
        let alternatives = alternatives.filter(|(other, _)| intent(other.clone()) != intent(stored.clone()));
        let mut alternatives: Vec<_> = alternatives.map(|(other, method)| (method, other)).collect();

        if !matches!(method, Method::ClientSide | Method::Policy) || !alternatives.is_empty() {
            self.notes.push(format!("{object} is taken to be applied {method}."));
        }
        if released.is_none() && alternatives.iter().any(|(method, _)| matches!(method, Method::Helm { .. })) {
            self.notes.push(format!("The Helm release of {object} cannot be read, so what its chart had is unknown."));
        }
        if !earlier.is_empty() {
            self.notes.push(format!("{object} is in the input {} times, and the last one wins.", earlier.len() + 1));
        } else if let Some(request) = dry_run(&Request::new(collection), name, &method, live, &given) {
            match live::send::<Value>(self.client, format!("a dry run for {object}"), request).await {
                Ok(Some(answer)) => {
                    self.note_pruned(&object, &given, &answer);
                    stored = answer;
                }
                Err(ReadError::Invalid(_, message)) => return Err(Refused { object, message }),
                // The kind is yet to be installed, or the user may only read.
                Ok(None) => {}
                Err(ReadError::Forbidden(_, message)) if !message.contains("denied") => {}
                Err(error) => self.notes.push(format!("The apply may fail: {}.", error.to_report_string())),
            }
        }
        for object in alternatives.iter_mut().map(|(_, other)| other).chain([&mut stored]) {
            fold_string_data(object);
            let kept = |key, new: &str| live.map_or(new.into(), |live| live["metadata"][key].clone());
            merge(
                object,
                json!({"metadata": {"uid": kept("uid", NEW_UID), "resourceVersion": kept("resourceVersion", "1")}}),
            );
        }
        Ok(Applied { stored, alternatives })
    }

    fn note_pruned(&mut self, object: &str, given: &Value, stored: &Value) {
        let pruned = diff::fields(&given["spec"], &stored["spec"])
            .into_iter()
            .filter(|field| field.to.is_null() && !field.path.is_empty());
        let pruned: Vec<_> = pruned.map(|field| format!("spec.{}", field.path)).collect();
        if !pruned.is_empty() {
            self.notes.push(format!("The server would not store these fields of {object}: {}.", pruned.join(", ")));
        }
    }
}

/// The request that has the server work the apply out, with its defaults and its webhooks, unless it takes several.
fn dry_run(
    collection: &Request,
    name: &str,
    method: &Method,
    live: Option<&Value>,
    given: &Value,
) -> Option<live::Request> {
    let patch = |last| {
        collection.patch(name, &PatchParams::default().dry_run(), &Patch::Merge(client_side::patch(last, given)))
    };
    Some(match (method, live) {
        // A refusal could quote its values.
        _ if given["kind"] == "Secret" => return None,
        (Method::ServerSide { manager }, Some(live)) if !server_side::is_plain(manager, live, given) => return None,
        (Method::ServerSide { manager }, _) => {
            collection.patch(name, &PatchParams::apply(manager).force().dry_run(), &Patch::Apply(given))
        }
        (Method::ClientSide, Some(live)) => patch(client_side::last_applied(live)),
        (Method::Helm { previous }, Some(_)) => patch(previous.clone()),
        (Method::Replace | Method::Policy, Some(live)) => patch(live.clone()),
        (_, None) => {
            collection.create(&PostParams { dry_run: true, field_manager: None }, given.to_string().into_bytes())
        }
    })
}

/// The server stores a Secret's `stringData` in its `data`.
fn fold_string_data(object: &mut Value) {
    let fields = Some(&mut *object).filter(|object| object["kind"] == "Secret").and_then(Value::as_object_mut);
    let Some(Value::Object(texts)) = fields.and_then(|fields| fields.remove("stringData")) else { return };
    for (key, text) in texts {
        merge(object, json!({"data": {key: BASE64_STANDARD.encode(text.as_str().unwrap_or_default())}}));
    }
}

/// The object as its applier sends it.
fn as_sent(live: Option<&Value>, given: &Value, is_namespaced: bool) -> Value {
    let mut given = given.clone();
    given.as_object_mut().map(|fields| fields.remove("status"));
    given.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut).map(|all| all.remove(LAST_APPLIED));
    if !is_namespaced {
        // The server ignores it, and kustomize adds it.
        given["metadata"].as_object_mut().map(|metadata| metadata.remove("namespace"));
    }
    // Flux, Helm and Argo CD mark what they apply, so the file lacks these and the next apply has them again.
    let Some(live) = live else { return given };
    let has_argo_cd = server_side::entries(live).any(|entry| entry.manager == ARGO_CD);
    let marks = [
        ("labels", "kustomize.toolkit.fluxcd.io/name"),
        ("labels", "kustomize.toolkit.fluxcd.io/namespace"),
        ("labels", "helm.toolkit.fluxcd.io/name"),
        ("labels", "helm.toolkit.fluxcd.io/namespace"),
        ("annotations", "argocd.argoproj.io/tracking-id"),
        ("annotations", RELEASE_NAME),
        ("annotations", RELEASE_NAMESPACE),
    ];
    let has_release = live["metadata"]["annotations"][RELEASE_NAME].is_string();
    let marks = marks.into_iter().chain(has_release.then_some(("labels", "app.kubernetes.io/managed-by")));
    for (map, key) in marks.chain(has_argo_cd.then_some(("labels", "app.kubernetes.io/instance"))) {
        if let Some(value) = live["metadata"][map].get(key).filter(|_| given["metadata"][map].get(key).is_none()) {
            merge(&mut given["metadata"], json!({map: {key: value}}));
        }
    }
    given
}

/// The parts of an object that its author sets.
pub(super) fn intent(mut object: Value) -> Value {
    let metadata = &mut object["metadata"];
    metadata["annotations"].as_object_mut().map(|annotations| annotations.remove(LAST_APPLIED));
    let mut map = |key: &str| Some(metadata[key].take()).filter(Value::is_object).unwrap_or_else(|| json!({}));
    let (labels, annotations) = (map("labels"), map("annotations"));
    let metadata = json!({"name": metadata["name"], "labels": labels, "annotations": annotations});
    merge(&mut object, json!({"apiVersion": null, "status": null}));
    object["metadata"] = metadata;
    object
}
