//! The input's objects of other projects' kinds, unless they are harmless.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIResource, APIResourceList};
use kube::Client;
use serde_json::{Value, json};

use super::{
    apply::{self, Applier},
    change::Change,
    error::PlanError,
    kinds::{self, Harmless, Reach},
    live::{self, ReadError},
};
use crate::{cli::input, platform::selector::is_object_name};

/// The kinds that the cluster serves, by the path of their API version.
pub(super) type Served = BTreeMap<String, Vec<APIResource>>;

/// One that differs from the cluster's, or may.
pub(super) struct Other {
    pub(super) reach: Reach,
    pub(super) name: String,
    /// Its kind and group.
    pub(super) kind: String,
    /// `None` if the cluster does not serve its kind, or has yet to generate its name.
    pub(super) collection: Option<String>,
    pub(super) live: Result<Option<Value>, ReadError>,
    /// `null` if it is deleted.
    pub(super) stored: Value,
    /// Whether another of its appliers would store something else.
    pub(super) is_ambiguous: bool,
}

impl Other {
    /// Applies or deletes `objects`.
    pub(super) async fn all(
        applier: &mut Applier<'_>,
        harmless: &Harmless<'_>,
        has_pools: bool,
        objects: Vec<Value>,
    ) -> Result<Vec<Self>, PlanError> {
        let client = applier.client;
        let (mut passed, mut served, mut grouped) = (Vec::new(), Served::new(), BTreeMap::<_, Vec<_>>::new());
        for object in objects {
            let namespace = kinds::namespace(&object, client).to_owned();
            if harmless.always(&object, &namespace) {
                passed.push(object);
                continue;
            }
            let name = name(&object)?;
            let collection = collection(client, &mut served, &object, &namespace).await?;
            let namespace = if collection.as_ref().is_some_and(|it| it.contains("/namespaces/")) {
                namespace
            } else {
                String::new()
            };
            let collection = collection.filter(|_| object["metadata"]["name"] == name);
            grouped.entry((kinds::qualified(&object), namespace, name, collection)).or_default().push(object);
        }

        let mut others = Vec::new();
        for ((kind, namespace, name, collection), versions) in grouped {
            let Some((given, earlier)) = versions.split_last() else { continue };
            let short = given["kind"].as_str().unwrap_or_default();
            let live = match &collection {
                Some(collection) => live::get_in(client, collection, short, &name).await,
                None => Ok(None),
            };
            let live = match live {
                Err(error) if !matches!(error, ReadError::Forbidden(..)) => return Err(error.into()),
                live => live,
            };
            if harmless.as_workload(given, live.as_ref().ok().and_then(Option::as_ref), &namespace) {
                passed.push(given.clone());
                continue;
            }
            let reach = Some(Reach::of(given)).filter(|_| has_pools).unwrap_or(Reach::AnyNode);
            let (stored, is_ambiguous) = match (&live, &collection) {
                _ if harmless.is_deletion => (Value::Null, false),
                (Ok(live), Some(collection)) => {
                    let applied = applier.apply(collection, live.as_ref(), earlier, given).await?;
                    let differs = |(_, other): &(_, Value)| match reach {
                        Reach::MachineConfig | Reach::Pool => ["/spec", "/metadata/labels"]
                            .iter()
                            .any(|it| other.pointer(it) != applied.stored.pointer(it)),
                        _ => compared(other) != compared(&applied.stored),
                    };
                    let is_ambiguous = applied.alternatives.iter().any(differs);
                    (applied.stored, is_ambiguous)
                }
                _ => (given.clone(), false),
            };
            let other = Self { reach, name, kind, collection, live, stored, is_ambiguous };
            if other.live.is_err() || other.is_ambiguous || other.change().is_some() {
                others.push(other);
            }
        }
        if !passed.is_empty() {
            applier.notes.push(format!("These are taken to reboot nothing: {}.", input::names(&passed)));
        }
        Ok(others)
    }

    /// Its kind, without the group, and its name.
    pub(super) fn title(&self) -> String {
        format!("{} {}", self.kind.split('.').next().unwrap_or_default(), self.name)
    }

    pub(super) fn before(&self) -> Option<&Value> {
        self.live.as_ref().ok()?.as_ref()
    }

    pub(super) fn after(&self) -> Option<&Value> {
        Some(&self.stored).filter(|stored| !stored.is_null())
    }

    pub(super) fn change(&self) -> Option<Change> {
        self.live.as_ref().ok()?;
        let object = self.after().or(self.before())?;
        let (before, after) = (self.before().map(compared), self.after().map(compared));
        let (kind, name) = (object["kind"].as_str().filter(|_| before != after)?, &self.name);
        let mut change = Change::new(kind, object["metadata"]["namespace"].as_str(), name, before, after);
        if self.kind == "Secret" {
            let values = change.fields.iter_mut().flat_map(|field| [&mut field.from, &mut field.to]);
            values.filter(|value| !value.is_null()).for_each(|value| *value = "(hidden)".into());
            change.after = change.after.map(|_| json!({"kind": kind, "metadata": {"name": name}}));
        }
        Some(change)
    }
}

fn compared(object: &Value) -> Value {
    apply::intent(kinds::without_defaults(object.clone()))
}

/// An object's name, or the start of the one that the server would generate.
pub(super) fn name(object: &Value) -> Result<String, PlanError> {
    let metadata = &object["metadata"];
    let name = if metadata["name"].is_null() { &metadata["generateName"] } else { &metadata["name"] };
    // It goes into a URL. Some kinds allow more than a DNS name, as in `system:admin`.
    let is_safe = |name: &&str| {
        name.contains(|it| it != '.') && name.chars().all(|it| it.is_ascii_alphanumeric() || "-._:@+=".contains(it))
    };
    name.as_str().filter(is_safe).map(Into::into).ok_or_else(|| unnamed(object, "metadata.name", name))
}

fn unnamed(object: &Value, field: &'static str, value: &Value) -> PlanError {
    PlanError::Unnamed { kind: object["kind"].as_str().unwrap_or_default().into(), field, value: value.clone() }
}

/// The path of an object's collection, if the cluster serves its kind. `served` remembers the answers.
pub(super) async fn collection(
    client: &Client,
    served: &mut Served,
    object: &Value,
    namespace: &str,
) -> Result<Option<String>, PlanError> {
    let api_version = object["apiVersion"].as_str().unwrap_or_default();
    if !api_version.splitn(2, '/').all(is_object_name) {
        return Err(unnamed(object, "apiVersion", &object["apiVersion"]));
    }
    let path = format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" });
    if !served.contains_key(&path) {
        let request = http::Request::get(&path).body(Vec::new()).map_err(kube::core::request::Error::BuildRequest);
        let list = live::send::<APIResourceList>(client, format!("the kinds of {api_version}"), request).await?;
        served.insert(path.clone(), list.unwrap_or_default().resources);
    }
    let mut resources = served.get(&path).into_iter().flatten();
    match resources.find(|resource| object["kind"] == resource.kind && !resource.name.contains('/')) {
        None => Ok(None),
        Some(resource) if !resource.namespaced => Ok(Some(format!("{path}/{}", resource.name))),
        Some(_) if !is_object_name(namespace) => Err(unnamed(object, "metadata.namespace", &namespace.into())),
        Some(resource) => Ok(Some(format!("{path}/namespaces/{namespace}/{}", resource.name))),
    }
}
