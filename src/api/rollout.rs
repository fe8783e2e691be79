//! `spec.rollout`, and the turns in the status. Doc comments here become the descriptions in the CRD.

use std::borrow::Cow;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::text::excerpt;
use crate::go_compat::duration;

/// When pools reboot and exporters restart. Without it, both happen as soon as a change calls for them.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{"rule": "!has(self.soak) || has(self.maxRebootingPools)", "message": "soak needs maxRebootingPools"}]))]
pub(crate) struct RolloutSpec {
    /// With AllChanges, the groups' pools are kept paused, and anyone's change to them waits for its turn. Default: OwnChanges.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) governs: Option<Unchecked<Governs>>,
    /// At most this many pools reboot at once. Those that inherit a MachineConfig count, and so do the groups' pools that roll for another reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub(crate) max_rebooting_pools: Option<Unchecked<i32>>,
    /// With Manual, each reboot waits for `coppice approve POOL`. Default: Automatic.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) approval: Option<Unchecked<Approval>>,
    /// Pools that go first, in this order. The rest follow by name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) order: Option<Unchecked<Vec<String>>>,
    /// Reboots begin only inside one of these. Under OwnChanges a pool then rolls to its end. Under AllChanges it is paused until the next.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = MAX_WINDOWS))]
    pub(crate) windows: Option<Unchecked<Vec<WindowSpec>>>,
    /// After a pool is done and healthy, it keeps its slot for this long, such as 2h. A fault starts the time again.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), regex(pattern = duration::PATTERN))]
    pub(crate) soak: Option<Unchecked<String>>,
    /// No reboot's turn starts inside one of these.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_WINDOWS))]
    pub(crate) freezes: Option<Unchecked<Vec<FreezeSpec>>>,
    /// With Stage, a paused pool's MachineConfig is written, and rides the reboot that follows the pause. Default: Hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) while_paused: Option<Unchecked<WhilePaused>>,
    /// At most this many groups restart their exporters at once. A group whose exporters are not ready counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub(crate) max_updating_groups: Option<Unchecked<i32>>,
}

pub(crate) const MAX_WINDOWS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub(crate) enum Governs {
    OwnChanges,
    AllChanges,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub(crate) enum Approval {
    Automatic,
    Manual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub(crate) enum WhilePaused {
    Hold,
    Stage,
}

/// A stretch of the week, by the clock on the wall.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{"rule": "self.start != self.end", "message": "start and end must differ; a whole day is 00:00 to 24:00"}]))]
pub(crate) struct WindowSpec {
    /// The days on which it starts, such as Saturday or Sat. Default: every day.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1), inner(regex(pattern = DAY_PATTERN)))]
    pub(crate) days: Option<Vec<String>>,
    /// When it opens, as HH:MM.
    #[schemars(length(max = 5), regex(pattern = r"^([01][0-9]|2[0-3]):[0-5][0-9]$"))]
    pub(crate) start: String,
    /// When it closes, as HH:MM up to 24:00. A time before the start is on the next day.
    #[schemars(length(max = 5), regex(pattern = r"^(([01][0-9]|2[0-3]):[0-5][0-9]|24:00)$"))]
    pub(crate) end: String,
    /// An IANA time zone, such as Europe/Berlin. Default: UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), regex(pattern = r"^[A-Za-z][A-Za-z0-9_+/-]*$"))]
    // Asking for the hour in a zone that the API server does not know is an error, which refuses the value.
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self != 'Local' && timestamp('2000-01-01T00:00:00Z').getHours(self) >= 0", "message": "must be an IANA time zone, such as Europe/Berlin"}]))]
    pub(crate) time_zone: Option<String>,
}

/// A stretch of the calendar.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{"rule": "self.from < self.until", "message": "from must be before until"}]))]
pub(crate) struct FreezeSpec {
    /// When it begins, such as 2027-12-20T00:00:00Z.
    #[schemars(length(max = 40), extend("format" = "date-time"))]
    pub(crate) from: String,
    /// When it ends.
    #[schemars(length(max = 40), extend("format" = "date-time"))]
    pub(crate) until: String,
    /// What those who wait are told.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 200))]
    pub(crate) reason: Option<String>,
}

const DAY_PATTERN: &str = "^(Mon(day)?|Tue(sday)?|Wed(nesday)?|Thu(rsday)?|Fri(day)?|Sat(urday)?|Sun(day)?)$";

/// A value that is kept even if it is not a `T`, so that it fails what depends on it and not the whole resource.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(untagged)]
pub(crate) enum Unchecked<T> {
    Valid(T),
    Invalid(Value),
}

impl<T: serde::de::DeserializeOwned> Unchecked<T> {
    /// The value, or what is wrong with it as the field at `path`.
    pub(crate) fn check(&self, path: &str) -> Result<&T, String> {
        match self {
            Self::Valid(value) => Ok(value),
            Self::Invalid(value) => {
                let problem = T::deserialize(value).err().map(|error| error.to_string()).unwrap_or_default();
                Err(format!("{path}: {} is not valid: {}", excerpt(&value.to_string()), excerpt(&problem)))
            }
        }
    }
}

impl<T: JsonSchema> JsonSchema for Unchecked<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        T::json_schema(generator)
    }
}

/// A reboot or a restart that is under way or waits.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TurnStatus {
    /// The pool that is resumed or whose MachineConfig is written, or the group whose exporters restart.
    pub(crate) name: String,
    /// Reboot or Restart.
    #[serde(rename = "type")]
    pub(crate) type_: TurnType,
    /// Held, Soaking, WaitingForTurn, WaitingForApproval or WaitingForWindow.
    pub(crate) state: TurnPhase,
    /// What happens to the MachineConfig: create, change or delete. It is resume for a pool that Coppice keeps paused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) action: Option<String>,
    /// What a resume brings to the nodes: any change of release, and the MachineConfigs that differ.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) change: Option<String>,
    /// The pools that reboot for it. A paused one is not among them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) pools: Vec<String>,
    /// These pools are more than maxRebootingPools, so no other reboots beside them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) alone: bool,
    /// The annotation that approves it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) approval: Option<PendingApproval>,
    /// The annotation that approves it and lets it past windows, freezes and soaks, as `coppice approve --now` does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) emergency: Option<PendingApproval>,
    /// When its soak ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) soaks_until: Option<Time>,
    /// When it may start, by the windows and the freezes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) opens_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub(crate) enum TurnType {
    Reboot,
    Restart,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub(crate) enum TurnPhase {
    Held,
    Soaking,
    WaitingForTurn,
    WaitingForApproval,
    WaitingForWindow,
}

/// An annotation to put on this resource.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub(crate) struct PendingApproval {
    /// Its key.
    pub(crate) annotation: String,
    /// Its value. It approves this one change, once.
    pub(crate) token: String,
}
