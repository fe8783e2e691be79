//! What a user writes, and how it splits into shards.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Database", namespaced, status = "DatabaseStatus")]
#[serde(rename_all = "camelCase")]
pub(crate) struct DatabaseSpec {
    pub(crate) shards: u8,
    /// How many shards may restart at once.
    pub(crate) max_unavailable: u8,
    pub(crate) image: String,
    /// The size of each shard's volume, such as `10Gi`.
    pub(crate) storage: String,
    /// The name of a Secret that has the key `password`.
    pub(crate) password_secret: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct DatabaseStatus {
    pub(crate) ready_shards: usize,
    pub(crate) conditions: Vec<Condition>,
}

/// All that one shard needs to know.
#[derive(PartialEq)]
pub(crate) struct Shard {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) database: String,
    pub(crate) image: String,
    pub(crate) storage: String,
    pub(crate) password_secret: String,
}

impl Database {
    pub(crate) fn shards(&self) -> impl Iterator<Item = Shard> {
        (0..self.spec.shards).map(|number| Shard {
            namespace: self.namespace().unwrap_or_default(),
            name: format!("{}-{number}", self.name_any()),
            database: self.name_any(),
            image: self.spec.image.clone(),
            storage: self.spec.storage.clone(),
            password_secret: self.spec.password_secret.clone(),
        })
    }
}
