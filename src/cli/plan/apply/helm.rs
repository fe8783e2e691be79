//! What a Helm release last applied. Client-side, Helm removes what its chart had then and lacks now.

use std::{collections::HashMap, io::Read};

use base64::prelude::*;
use flate2::read::GzDecoder;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Client, Resource,
    api::{ListParams, ObjectList},
    core::Request,
};
use serde_json::Value;

use crate::{
    cli::{input, plan::live},
    platform::selector::is_object_name,
};

pub(super) const RELEASE_NAME: &str = "meta.helm.sh/release-name";
pub(super) const RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";
/// The most that a release may unpack to.
const LIMIT: u64 = 32 << 20;

/// The objects of the releases that have been looked up, by namespace and name.
#[derive(Default)]
pub(super) struct Releases(HashMap<[String; 2], Vec<Value>>);

impl Releases {
    /// The object as its release has it, if that can be read.
    pub(super) async fn manifest(&mut self, client: &Client, live: &Value) -> Option<Value> {
        let metadata = &live["metadata"];
        let annotation = |key| metadata["annotations"][key].as_str().filter(|it| is_object_name(it)).map(String::from);
        let key = [annotation(RELEASE_NAMESPACE)?, annotation(RELEASE_NAME)?];
        if !self.0.contains_key(&key) {
            self.0.insert(key.clone(), read(client, &key).await.unwrap_or_default());
        }
        let is_it = |object: &&Value| {
            let namespace = object["metadata"]["namespace"].as_str().unwrap_or(&key[0]);
            (&object["kind"], &object["metadata"]["name"]) == (&live["kind"], &metadata["name"])
                && metadata["namespace"].as_str().is_none_or(|it| it == namespace)
        };
        self.0.get(&key)?.iter().rfind(is_it).cloned()
    }
}

async fn read(client: &Client, [namespace, name]: &[String; 2]) -> Option<Vec<Value>> {
    let params = ListParams::default().labels(&format!("owner=helm,status=deployed,name={name}"));
    let request = Request::new(Secret::url_path(&(), Some(namespace))).list(&params);
    let secrets = live::send::<ObjectList<Secret>>(client, format!("release {name}"), request).await.ok()??;
    let [secret] = &secrets.items[..] else { return None };
    let packed = BASE64_STANDARD.decode(&secret.data.as_ref()?.get("release")?.0).ok()?;
    let mut json = Vec::new();
    GzDecoder::new(&packed[..]).take(LIMIT).read_to_end(&mut json).ok()?;
    input::documents(serde_json::from_slice::<Value>(&json).ok()?["manifest"].as_str()?)
}
