//! An object to keep, as a value, so that the controllers and `--render` share one list of them.

use coppice_actors::{Key, Object};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Service, ServiceAccount},
    networking::v1::NetworkPolicy,
    rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding},
};

use crate::api::openshift::SecurityContextConstraints;

/// An object's key, and the function that sets the operator's fields in it.
pub(crate) struct Manifest<'a, K> {
    pub(crate) key: Key,
    pub(crate) change: Box<dyn Fn(&mut K) + Send + Sync + 'a>,
}

impl<'a, K: Object + Default> Manifest<'a, K> {
    pub(crate) fn new(key: impl Into<Key>, change: impl Fn(&mut K) + Send + Sync + 'a) -> Self {
        Self { key: key.into(), change: Box::new(change) }
    }

    /// The object as it would be created.
    #[cfg(feature = "cli")]
    pub(crate) fn object(&self) -> K {
        let mut object = K::default();
        let metadata = object.meta_mut();
        (metadata.name, metadata.namespace) = (Some(self.key.name().into()), self.key.namespace().map(Into::into));
        (self.change)(&mut object);
        object
    }
}

macro_rules! kinds {
    ($($kind:ident),*) => {
        /// A [`Manifest`] of any kind that stands in a list.
        pub(crate) enum AnyManifest<'a> {
            $($kind(Manifest<'a, $kind>),)*
        }

        $(impl<'a> From<Manifest<'a, $kind>> for AnyManifest<'a> {
            fn from(manifest: Manifest<'a, $kind>) -> Self {
                Self::$kind(manifest)
            }
        })*

        /// Evaluates an expression with an [`AnyManifest`] as the [`Manifest`] that it holds.
        macro_rules! with_manifest {
            ($manifest:ident => $body:expr) => {
                match $manifest {
                    $($crate::manifests::manifest::AnyManifest::$kind($manifest) => $body,)*
                }
            };
        }
        pub(crate) use with_manifest;
    };
}

kinds!(
    ClusterRole,
    ClusterRoleBinding,
    ConfigMap,
    Deployment,
    NetworkPolicy,
    Role,
    RoleBinding,
    SecurityContextConstraints,
    Service,
    ServiceAccount
);
