//! What a real server held at its start, and the way back there.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use indexmap::IndexSet;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client, Discovery,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, ObjectMeta, Patch, PatchParams},
    discovery::verbs,
};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::Error;

const CONCURRENCY: usize = 16;
const DEADLINE: Duration = Duration::from_secs(300);
const RETRY_PAUSE: Duration = Duration::from_millis(50);
const LIST_ATTEMPTS: u32 = 200;
const CRDS: &str = "customresourcedefinitions";

pub(super) struct Inventory {
    built_in: Vec<ApiResource>,
    original_uids: IndexSet<String>,
}

type Found = (ApiResource, ObjectMeta);

impl Inventory {
    pub(super) async fn take(client: &Client) -> Result<Self, Error> {
        let discovery =
            Discovery::new(client.clone()).run().await.map_err(Error::api("discover the built-in kinds"))?;
        let built_in: Vec<_> = discovery
            .groups()
            .flat_map(|group| group.resources_by_stability())
            .filter(|(_, can)| can.supports_operation(verbs::LIST) && can.supports_operation(verbs::DELETE))
            .map(|(resource, _)| resource)
            // The second group is another view of the core group's events.
            .filter(|resource| resource.plural != "namespaces" && resource.group != "events.k8s.io")
            .collect();
        let found = list_all(client, built_in.clone()).await?;
        Ok(Self { built_in, original_uids: found.into_iter().filter_map(|(_, meta)| meta.uid).collect() })
    }

    pub(super) async fn restore(&self, client: &Client, kept_crds: &IndexSet<String>) -> Result<(), Error> {
        // A controller can add objects while others go, so only a pass that finds nothing ends this.
        let passes = async {
            loop {
                let mut kinds = custom_kinds(client).await?;
                kinds.extend_from_slice(&self.built_in);
                let mut found = list_all(client, kinds).await?;
                found.retain(|(resource, meta)| !self.keeps(resource, meta, kept_crds));
                if found.is_empty() {
                    return Ok(());
                }
                // A CRD goes last, or its objects would stay in etcd with no way to reach their finalizers.
                let (crds, objects) = found.into_iter().partition(|(resource, _)| resource.plural == CRDS);
                remove_all(client, objects).await?;
                remove_all(client, crds).await?;
            }
        };
        timeout(DEADLINE, passes).await.map_err(|_| Error::Timeout { awaited: "the cluster to be empty".to_owned() })?
    }

    fn keeps(&self, resource: &ApiResource, meta: &ObjectMeta, kept_crds: &IndexSet<String>) -> bool {
        if resource.plural == CRDS {
            return meta.name.as_ref().is_some_and(|name| kept_crds.contains(name));
        }
        // The server goes on making objects for itself after it is ready, and would put them back.
        let managers = meta.managed_fields.as_deref().unwrap_or_default();
        let by_server =
            |manager: &str| matches!(manager, "kube-apiserver" | "api-priority-and-fairness-config-producer-v1");
        let server_made =
            !managers.is_empty() && managers.iter().all(|it| it.manager.as_deref().is_some_and(by_server));
        server_made || meta.uid.as_ref().is_some_and(|uid| self.original_uids.contains(uid))
    }
}

async fn custom_kinds(client: &Client) -> Result<Vec<ApiResource>, Error> {
    let api = Api::<CustomResourceDefinition>::all(client.clone());
    let crds = api.list(&ListParams::default()).await.map_err(Error::api("list the CRDs"))?;
    let resource = |crd: &CustomResourceDefinition| {
        // The storage version needs no conversion webhook.
        let version =
            crd.spec.versions.iter().filter(|version| version.served).max_by_key(|version| version.storage)?;
        let kind = GroupVersionKind::gvk(&crd.spec.group, &version.name, &crd.spec.names.kind);
        Some(ApiResource::from_gvk_with_plural(&kind, &crd.spec.names.plural))
    };
    Ok(crds.iter().filter_map(resource).collect())
}

async fn list_all(client: &Client, kinds: Vec<ApiResource>) -> Result<Vec<Found>, Error> {
    let lists: Vec<_> = kinds.into_iter().map(|resource| list(client.clone(), resource)).collect();
    stream::iter(lists).buffer_unordered(CONCURRENCY).try_concat().await
}

async fn list(client: Client, resource: ApiResource) -> Result<Vec<Found>, Error> {
    let api = Api::<DynamicObject>::all_with(client, &resource);
    let mut attempt = 1;
    loop {
        match api.list_metadata(&ListParams::default()).await {
            Ok(list) => return Ok(list.into_iter().map(|item| (resource.clone(), item.metadata)).collect()),
            Err(kube::Error::Api(status)) if status.code == 404 => return Ok(Vec::new()),
            // The kind's watch cache is still filling.
            Err(kube::Error::Api(status)) if status.code == 429 && attempt < LIST_ATTEMPTS => attempt += 1,
            Err(error) => return Err(Error::api(format!("list {}", resource.plural))(error)),
        }
        sleep(RETRY_PAUSE).await;
    }
}

async fn remove_all(client: &Client, objects: Vec<Found>) -> Result<(), Error> {
    let removals: Vec<_> = objects.into_iter().map(|found| remove(client.clone(), found)).collect();
    stream::iter(removals).buffer_unordered(CONCURRENCY).try_collect().await
}

async fn remove(client: Client, (resource, meta): Found) -> Result<(), Error> {
    let api: Api<DynamicObject> = match &meta.namespace {
        Some(namespace) => Api::namespaced_with(client, namespace, &resource),
        None => Api::all_with(client, &resource),
    };
    let name = meta.name.unwrap_or_default();
    let removal = async {
        if meta.finalizers.is_some_and(|finalizers| !finalizers.is_empty()) {
            let release = Patch::Merge(json!({"metadata": {"finalizers": null}}));
            api.patch_metadata(&name, &PatchParams::default(), &release).await?;
        }
        api.delete(&name, &DeleteParams::background().grace_period(0)).await
    };
    match removal.await {
        Ok(_) => Ok(()),
        // It is gone, or the next pass will find it.
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
        Err(error) => Err(Error::api(format!("delete {} {name}", resource.kind))(error)),
    }
}
