//! Create-or-patch, with a merge patch of the difference.

use k8s_openapi::{
    api::apps::v1::DaemonSet,
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};
use kube::{
    Client, Resource, ResourceExt,
    api::{DynamicObject, Patch, PatchParams, PostParams},
    core::Request,
    runtime::reflector::ObjectRef,
};
use serde_json::{Map, Value, to_value};

use super::{caches::Caches, manifests::kind_of, resources::Root};
use crate::{Result, site::NAMESPACE};

pub(super) struct Writer<'a> {
    client: &'a Client,
    owner: OwnerReference,
}

impl<'a> Writer<'a> {
    pub(super) fn new(client: &'a Client, root: &Root) -> Result<Self> {
        Ok(Self { client, owner: root.controller_owner_ref(&()).ok_or("the resource has no uid")? })
    }

    /// A blank DaemonSet that the root owns.
    pub(super) fn blank(&self, name: String) -> DaemonSet {
        let owner_references = Some(vec![self.owner.clone()]);
        let metadata =
            ObjectMeta { name: Some(name), namespace: Some(NAMESPACE.into()), owner_references, ..Default::default() };
        DaemonSet { metadata, ..DaemonSet::default() }
    }

    /// Creates `wanted`, or sends its difference from `live`.
    pub(super) async fn write(&self, live: Option<&DaemonSet>, wanted: &DaemonSet) -> Result<()> {
        let sets = Request::new(DaemonSet::url_path(&(), Some(NAMESPACE)));
        let Some(live) = live else {
            return self.send(sets.create(&PostParams::default(), serde_json::to_vec(wanted)?)?).await;
        };
        let mut patch = difference(&to_value(live)?, to_value(wanted)?);
        // A merge patch replaces a list whole, which would undo a concurrent edit to it.
        patch["metadata"]["resourceVersion"] = live.resource_version().into();
        self.send(sets.patch(&live.name_any(), &PatchParams::default(), &Patch::Merge(patch))?).await
    }

    /// Without caches, every object is taken to be absent.
    pub(super) async fn ensure_shared(&self, objects: &[DynamicObject], caches: Option<&Caches>) -> Result<()> {
        for object in objects {
            let kind = kind_of(object)?;
            let collection = Request::new(DynamicObject::url_path(&kind, object.metadata.namespace.as_deref()));
            let store = caches.and_then(|caches| caches.shared.get(&kind));
            let live = store.and_then(|store| store.get(&ObjectRef::from_obj_with(object, kind)));
            let mut wanted = object.clone();
            wanted.metadata.owner_references = Some(vec![self.owner.clone()]);
            let request = match live {
                None => collection.create(&PostParams::default(), serde_json::to_vec(&wanted)?)?,
                Some(live) if contains(&live.data, &wanted.data) && has_metadata(&live, &wanted)? => continue,
                Some(live) => collection.patch(&live.name_any(), &PatchParams::default(), &Patch::Merge(wanted))?,
            };
            self.send(request).await?;
        }
        Ok(())
    }

    async fn send(&self, request: http::Request<Vec<u8>>) -> Result<()> {
        match self.client.request_text(request).await {
            // The cache is behind, and its catching up causes another pass.
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
            answer => Ok(answer.map(drop)?),
        }
    }
}

fn has_metadata(live: &DynamicObject, wanted: &DynamicObject) -> Result<bool> {
    Ok(contains(&to_value(&live.metadata)?, &to_value(&wanted.metadata)?))
}

/// Whether `live` has every field of `wanted`.
fn contains(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (_, Value::Object(wanted)) => wanted.iter().all(|(key, wanted)| contains(&live[key], wanted)),
        (Value::Array(live), Value::Array(wanted)) => {
            live.len() == wanted.len() && live.iter().zip(wanted).all(|(live, wanted)| contains(live, wanted))
        }
        _ => live == wanted,
    }
}

/// The JSON merge patch that turns `before` into `after`.
pub(super) fn difference(before: &Value, after: Value) -> Value {
    match (before.as_object(), after) {
        (Some(fields), Value::Object(after)) => {
            let removed = fields.keys().filter(|key| !after.contains_key(*key));
            let mut patch: Map<_, _> = removed.map(|key| (key.clone(), Value::Null)).collect();
            for (key, after) in after.into_iter().filter(|(key, after)| before[key] != *after) {
                let change = difference(&before[&key], after);
                patch.insert(key, change);
            }
            patch.into()
        }
        (_, after) => after,
    }
}
