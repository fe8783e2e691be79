//! The answer of [`Handle::explain`](crate::Handle::explain), as data.

use std::time::Duration;

use serde::{Serialize, Serializer};
use serde_json::json;

use crate::{Cause, Key, ObjectName, Step};

/// What one tree is doing and has done. It displays as text for people, and serializes with its times in seconds.
///
/// It names objects and fields, and never holds a field's value.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Explanation {
    /// The root that it belongs to.
    #[serde(serialize_with = "text")]
    pub root: Key,
    /// Its name in the plan.
    pub tree: String,
    /// Its latest step, as in [`TreeState`](crate::TreeState).
    #[serde(serialize_with = "step")]
    pub step: Step,
    /// For how long its step has had that reason.
    #[serde(serialize_with = "seconds")]
    pub step_age: Duration,
    /// The pass that runs now.
    pub running: Option<RunningPass>,
    /// What already calls for another pass, which waits for the running one, a debounce or a free place.
    pub due: Vec<Cause>,
    /// When its timer ends, from now.
    #[serde(serialize_with = "seconds_if_any")]
    pub timer: Option<Duration>,
    /// What it has read, in words. A change to any of it runs another pass.
    pub follows: Vec<String>,
    /// Its last passes, the newest first. The controller keeps 512, and at most 16 of one tree.
    pub passes: Vec<PastPass>,
}

/// A pass that has yet to end.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RunningPass {
    /// Why it runs.
    pub causes: Vec<Cause>,
    /// For how long it has run.
    #[serde(serialize_with = "seconds")]
    pub age: Duration,
    /// Its present [phase](crate::Context::phase).
    pub phase: &'static str,
    /// Its writes and live reads of one object that the API server has yet to answer.
    pub requests: Vec<PendingRequest>,
    /// Whether a request waits for the runtime's limit on requests, or for a delay that the server has asked for.
    pub is_queued: bool,
    /// Its first 16 writes.
    pub writes: Vec<SentWrite>,
}

/// A request in flight.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PendingRequest {
    /// `get`, `create`, `patch` or `delete`.
    pub verb: &'static str,
    /// The object.
    pub object: ObjectName,
    /// How long ago it was sent.
    #[serde(serialize_with = "seconds")]
    pub age: Duration,
}

/// A pass that has ended.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PastPass {
    /// Why it ran.
    pub causes: Vec<Cause>,
    /// How long ago it began.
    #[serde(serialize_with = "seconds")]
    pub age: Duration,
    /// How long it took.
    #[serde(serialize_with = "seconds")]
    pub duration: Duration,
    /// Its first 16 writes.
    pub writes: Vec<SentWrite>,
    /// How it ended. `None` if it was superseded.
    #[serde(serialize_with = "step_if_any")]
    pub step: Option<Step>,
}

/// One write of a pass.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SentWrite {
    /// `create`, `patch` or `delete`.
    pub verb: &'static str,
    /// The object.
    pub object: ObjectName,
    /// The paths of the first 8 fields that a patch was to change.
    pub fields: Vec<String>,
    /// `ok`, the HTTP status code of a refusal, `deadline` or `error`.
    pub result: std::borrow::Cow<'static, str>,
}

fn text<S: Serializer>(key: &Key, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(key)
}

fn seconds<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    duration.as_secs_f64().serialize(serializer)
}

fn seconds_if_any<S: Serializer>(duration: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
    duration.map(|duration| duration.as_secs_f64()).serialize(serializer)
}

fn step<S: Serializer>(step: &Step, serializer: S) -> Result<S::Ok, S::Error> {
    json!({"state": step.label(), "reason": step.reason(), "message": step.message()}).serialize(serializer)
}

fn step_if_any<S: Serializer>(ended: &Option<Step>, serializer: S) -> Result<S::Ok, S::Error> {
    match ended {
        Some(ended) => step(ended, serializer),
        None => serializer.serialize_none(),
    }
}
