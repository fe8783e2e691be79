//! The resources that the operator serves, and its views of other projects' resources.
//!
//! A view models only the fields that are read or written. The runtime keeps the others intact.

pub(crate) mod conditions;
pub(crate) mod crd;
pub(crate) mod daemon_set;
pub(crate) mod group_config;
pub(crate) mod machine_config;
pub(crate) mod openshift;
pub(crate) mod operator;
pub(crate) mod rollout;
pub(crate) mod scheduler;
pub(crate) mod status;
pub(crate) mod text;
pub(crate) mod topology;

use kube::{Resource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

/// Defines a cluster-scoped resource with the given top-level fields, all of which may be absent.
///
/// kube's derive insists on a `spec`, which these resources need not have.
macro_rules! resource {
    (
        $(#[$attribute:meta])*
        $kind:ident in $group:literal / $version:literal as $plural:literal {
            $($(#[$field_attribute:meta])* $field:ident: $type:ty,)*
        }
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Debug, serde::Deserialize, serde::Serialize)]
        #[serde(default, rename_all = "camelCase")]
        pub(crate) struct $kind {
            #[serde(skip_deserializing)]
            pub(crate) api_version: &'static str,
            #[serde(skip_deserializing)]
            pub(crate) kind: &'static str,
            pub(crate) metadata: kube::api::ObjectMeta,
            $($(#[$field_attribute])* pub(crate) $field: $type,)*
        }

        impl Default for $kind {
            fn default() -> Self {
                Self {
                    api_version: concat!($group, "/", $version),
                    kind: stringify!($kind),
                    metadata: Default::default(),
                    $($field: Default::default(),)*
                }
            }
        }

        impl k8s_openapi::Resource for $kind {
            const API_VERSION: &'static str = concat!($group, "/", $version);
            const GROUP: &'static str = $group;
            const KIND: &'static str = stringify!($kind);
            const VERSION: &'static str = $version;
            const URL_PATH_SEGMENT: &'static str = $plural;
            type Scope = k8s_openapi::ClusterResourceScope;
        }

        impl k8s_openapi::Metadata for $kind {
            type Ty = kube::api::ObjectMeta;

            fn metadata(&self) -> &Self::Ty {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut Self::Ty {
                &mut self.metadata
            }
        }
    };
}
use resource;

/// How much a managed program logs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub(crate) enum LogLevel {
    #[serde(rename = "")]
    Unset,
    #[default]
    Normal,
    Debug,
    Trace,
    TraceAll,
}

impl LogLevel {
    /// The value of klog's `-v`.
    pub(crate) fn verbosity(self) -> u8 {
        match self {
            Self::Unset | Self::Normal => 2,
            Self::Debug => 4,
            Self::Trace => 6,
            Self::TraceAll => 8,
        }
    }
}

/// A setting that is off or on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub(crate) enum Switch {
    #[default]
    Disabled,
    Enabled,
}

pub(crate) fn is_annotated(object: &impl Resource, key: &str, value: &str) -> bool {
    object.annotations().get(key).is_some_and(|found| found == value)
}

pub(crate) const PAUSE: &str = "config.numa-operator.openshift.io/pause-reconciliation";

/// Whether an admin has told the operator to leave this resource, and all that it owns, alone.
pub(crate) fn is_paused(resource: &impl Resource) -> bool {
    is_annotated(resource, PAUSE, "enabled")
}

/// Reads `null` as the default, since Go writes it for an empty list or map.
fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(deserializer: D) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}
