//! Writes through the scale subresource.

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Context, Ensured, PlannedWrite, history::Part, unanswered::Attempt};
use crate::{
    Error, Key, Object,
    cache::{Content, Record},
    client::{
        Call,
        difference::{FieldPath, digest},
    },
    object::{Kind, group},
};

impl Context {
    /// Sets an object's replicas through its scale subresource, and subscribes to it. As with
    /// [`update`](Self::update), it may be anyone's, and nothing happens if it does not exist.
    ///
    /// Leave the replicas out of what you [`apply`](Self::apply) to the same object. A custom resource's scale is read
    /// from the server on each call, since only its CRD knows the field.
    pub async fn scale<K: Object>(&self, key: impl Into<Key>, replicas: i32) -> Result<Ensured, Error> {
        Box::pin(self.write_scale(&Kind::of::<K>(), &key.into(), replicas)).await
    }

    pub(super) async fn write_scale(&self, kind: &Kind, key: &Key, replicas: i32) -> Result<Ensured, Error> {
        let cache = self.follow(kind, key, Content::Either).await?;
        let Some(live) = cache.get(key) else { return Ok(Ensured::Unchanged) };
        let (path, present) = (FieldPath::through(&["spec", "replicas"]), self.replicas(kind, &live).await?);
        if present == replicas {
            return Ok(Ensured::Unchanged);
        }
        let call = Call::PatchScale(json!({"spec": {"replicas": replicas}}));
        if let Some(preview) = &self.preview {
            preview.lock().extend(PlannedWrite::new(kind.object(key), Some(&live), call));
            return Ok(Ensured::Patched);
        }
        let id = (cache.id, key.clone(), Part::Main);
        self.check_contest(kind, &id, Some(&live), &[(path.clone(), digest(&present))]).await?;
        let permit = self.permit().await?;
        let writing = self.subscriber.writing(cache.id, key);
        let attempt = || Attempt::Change { before: live, wanted: vec![(path.clone(), digest(&replicas.into()))] };
        let scale = self.request_write(permit, kind, &id, call, attempt).await?.text?;
        tracing::info!(verb = "scale", object = %kind.object(key), "wrote an object");
        self.limits.history.lock().wrote(
            &id,
            self.revision,
            vec![(path, digest(&replicas_in(&scale)))],
            Instant::now(),
        );
        // The answer is a Scale, so the object is read for the pass to see its own write.
        self.refresh(kind, key).await?;
        writing.resulted_in(Some(Record::parse(kind, &scale)?.version));
        Ok(Ensured::Patched)
    }

    async fn replicas(&self, kind: &Kind, live: &Record) -> Result<Value, Error> {
        if !live.trimmed
            && matches!((group(&kind.api_version), &*kind.name), ("apps", "Deployment" | "ReplicaSet" | "StatefulSet"))
        {
            return Ok(replicas_in(live.json()));
        }
        Ok(replicas_in(&self.request(self.permit().await?, kind, &live.key, Call::GetScale).await?.text?))
    }
}

/// A Scale leaves out a zero.
fn replicas_in(object: &str) -> Value {
    let object: Value = serde_json::from_str(object).unwrap_or_default();
    object["spec"]["replicas"].as_i64().unwrap_or(0).into()
}
