//! Create-or-patch, with the runtime's own merge patches.

use std::sync::Arc;

use coppice_actors::{Key, Object};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{
    Client, ResourceExt,
    api::{Patch, PatchParams, PostParams},
    core::Request,
    runtime::reflector::ObjectRef,
};

use super::caches::Caches;
use crate::{
    Platform, Result,
    api::{crd, topology::NodeResourceTopology},
    manifests::{manifest::with_manifest, shared, topology_crd},
    patch::MergePatch,
    site::NAMESPACE,
};

pub(super) struct Writer<'a> {
    pub(super) client: &'a Client,
    /// Without caches, every object is taken to be absent.
    pub(super) caches: Option<&'a Caches>,
    pub(super) owner: OwnerReference,
}

impl Writer<'_> {
    /// Sends the difference between `live` and `wanted`, if there is one.
    pub(super) async fn write<K: Object>(&self, live: Option<&K>, wanted: &K) -> Result<()> {
        let collection = Request::new(K::url_path(&(), wanted.meta().namespace.as_deref()));
        let request = match live {
            None => collection.create(&PostParams::default(), serde_json::to_vec(wanted)?)?,
            Some(live) => match MergePatch::between(&serde_json::to_value(live)?, serde_json::to_value(wanted)?) {
                None => return Ok(()),
                Some(MergePatch { mut body, touches_list }) => {
                    if touches_list {
                        body["metadata"]["resourceVersion"] = live.resource_version().into();
                    }
                    collection.patch(&live.name_any(), &PatchParams::default(), &Patch::Merge(body))?
                }
            },
        };
        match self.client.request_text(request).await {
            // The cache is behind, and its catching up causes another pass.
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
            answer => Ok(answer.map(drop)?),
        }
    }

    /// A blank object that the root owns.
    pub(super) fn blank<K: Object + Default>(&self, key: &Key) -> K {
        let mut object = K::default();
        let metadata = object.meta_mut();
        (metadata.name, metadata.namespace) = (Some(key.name().into()), key.namespace().map(Into::into));
        metadata.owner_references = Some(vec![self.owner.clone()]);
        object
    }

    pub(super) async fn keep_shared_objects(&self) -> Result<()> {
        self.keep((&crd::name::<NodeResourceTopology>()).into(), topology_crd::apply).await?;
        for manifest in shared::all(NAMESPACE, Platform::OpenShift) {
            with_manifest!(manifest => self.keep(manifest.key, manifest.change).await?);
        }
        Ok(())
    }

    async fn keep<K: Object + Default>(&self, key: Key, mut change: impl FnMut(&mut K)) -> Result<()> {
        let cached = self.caches.and_then(|caches| caches.shared.get(&*K::kind(&()))).and_then(|(kind, store)| {
            let mut reference = ObjectRef::new_with(key.name(), kind.clone());
            reference.namespace = key.namespace().map(Into::into);
            store.get(&reference)
        });
        let decode = |object: &Arc<_>| serde_json::to_value(object).and_then(serde_json::from_value::<K>);
        let live = cached.as_ref().map(decode).transpose()?;
        let mut wanted = cached.as_ref().map_or_else(|| Ok(self.blank(&key)), decode)?;
        change(&mut wanted);
        self.write(live.as_ref(), &wanted).await
    }
}
