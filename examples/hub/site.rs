//! One namespace of one cluster, as a user or another controller would act on it.

use std::time::Duration;

use coppice_actors::Object;
use coppice_sandbox::Cluster;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, Patch},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::Failure;

const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) struct Site {
    pub(crate) client: Client,
    pub(crate) namespace: String,
}

impl Site {
    pub(crate) async fn new(cluster: &Cluster, namespace: &str) -> Result<Self, Failure> {
        cluster.create_namespace(namespace).await?;
        Ok(Self { client: cluster.client(), namespace: namespace.into() })
    }

    fn api<K: Object>(&self) -> Api<DynamicObject> {
        let (client, resource) = (self.client.clone(), ApiResource::erase::<K>(&()));
        match std::any::TypeId::of::<K::Scope>() == std::any::TypeId::of::<kube::core::NamespaceResourceScope>() {
            true => Api::namespaced_with(client, &self.namespace, &resource),
            false => Api::all_with(client, &resource),
        }
    }

    /// Creates an object, and then gives it the status that it came with, if any.
    pub(crate) async fn create<K: Object>(&self, name: &str, mut object: Value) -> Result<(), Failure> {
        (object["apiVersion"], object["kind"]) = (json!(K::api_version(&())), json!(K::kind(&())));
        object["metadata"]["name"] = json!(name);
        let status = object.as_object_mut().and_then(|fields| fields.remove("status"));
        self.api::<K>().create(&Default::default(), &serde_json::from_value(object)?).await?;
        match status {
            Some(status) => self.patch_status::<K>(name, status).await,
            None => Ok(()),
        }
    }

    /// An object as stored, or `Null`.
    pub(crate) async fn get<K: Object>(&self, name: &str) -> Result<Value, Failure> {
        Ok(json!(self.api::<K>().get_opt(name).await?))
    }

    pub(crate) async fn patch<K: Object>(&self, name: &str, patch: Value) -> Result<(), Failure> {
        self.api::<K>().patch(name, &Default::default(), &Patch::Merge(patch)).await?;
        Ok(())
    }

    pub(crate) async fn patch_status<K: Object>(&self, name: &str, status: Value) -> Result<(), Failure> {
        self.api::<K>().patch_status(name, &Default::default(), &Patch::Merge(json!({"status": status}))).await?;
        Ok(())
    }

    pub(crate) async fn delete<K: Object>(&self, name: &str) -> Result<(), Failure> {
        self.api::<K>().delete(name, &Default::default()).await?;
        Ok(())
    }

    /// Waits until an object, which is `Null` while absent, passes a test, and returns it.
    pub(crate) async fn until<K: Object>(&self, name: &str, holds: impl Fn(&Value) -> bool) -> Result<Value, Failure> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let object = self.get::<K>(name).await?;
            if holds(&object) {
                return Ok(object);
            } else if Instant::now() > deadline {
                return Err(format!("gave up waiting for {} {name}, which is {object}", K::kind(&())).into());
            }
            sleep(Duration::from_millis(20)).await;
        }
    }

    /// Waits until one of an object's conditions has this reason, and returns the object.
    pub(crate) async fn reaches<K: Object>(&self, name: &str, type_: &str, reason: &str) -> Result<Value, Failure> {
        self.until::<K>(name, |object| condition(object, type_)["reason"] == reason).await
    }
}

/// An object's condition of this type, or `Null`.
pub(crate) fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
}
