//! How objects and their kinds are named.

use std::{any::TypeId, borrow::Cow, cmp::Ordering, fmt, sync::Arc};

use kube::{
    Resource,
    core::{ApiResource, DynamicObject, NamespaceResourceScope},
    discovery::Scope,
};
use serde::{Serialize, de::DeserializeOwned};

use crate::Error;

/// A Kubernetes type that the runtime can read and write: any `k8s-openapi` type or derived custom resource.
///
/// A type need only model the fields that its user cares about, and several types may view one kind.
pub trait Object:
    Resource<DynamicType = (), Scope: 'static> + Serialize + DeserializeOwned + Send + Sync + 'static
{
}

impl<K> Object for K where
    K: Resource<DynamicType = (), Scope: 'static> + Serialize + DeserializeOwned + Send + Sync + 'static
{
}

/// An [`Object`] or a [`DynamicObject`], for code that is given the kind apart.
pub(crate) trait AnyObject: Resource + Serialize + DeserializeOwned {}

impl<K: Resource + Serialize + DeserializeOwned> AnyObject for K {}

/// The name of an object, with its namespace if it has one.
///
/// `"worker".into()` names a cluster-scoped object and `("default", "settings").into()` a namespaced one.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    /// As it displays.
    text: Arc<str>,
    /// Where the name begins, which is 0 only if there is no namespace.
    name_at: usize,
}

impl Key {
    /// Names an object. `namespace` is `None` for a cluster-scoped kind.
    pub fn new(namespace: Option<&str>, name: &str) -> Self {
        match namespace {
            Some(namespace) => Self { text: [namespace, name].join("/").into(), name_at: namespace.len() + 1 },
            None => Self { text: name.into(), name_at: 0 },
        }
    }

    /// The key of an object at hand.
    pub fn of(object: &impl Resource) -> Self {
        let meta = object.meta();
        Self::new(meta.namespace.as_deref(), meta.name.as_deref().unwrap_or_default())
    }

    /// The namespace, or `None` for a cluster-scoped object.
    pub fn namespace(&self) -> Option<&str> {
        Some(&self.text[..self.name_at.checked_sub(1)?])
    }

    /// The name.
    pub fn name(&self) -> &str {
        &self.text[self.name_at..]
    }
}

impl Ord for Key {
    fn cmp(&self, other: &Self) -> Ordering {
        if self.name_at == other.name_at {
            return self.text.cmp(&other.text);
        }
        self.namespace().cmp(&other.namespace())
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl From<&str> for Key {
    fn from(name: &str) -> Self {
        Self::new(None, name)
    }
}

impl From<&String> for Key {
    fn from(name: &String) -> Self {
        Self::new(None, name)
    }
}

impl From<&Key> for Key {
    fn from(key: &Key) -> Self {
        key.clone()
    }
}

impl<N: AsRef<str>, M: AsRef<str>> From<(N, M)> for Key {
    fn from((namespace, name): (N, M)) -> Self {
        Self::new(Some(namespace.as_ref()), name.as_ref())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// An object's kind and key, as errors and previews name it: `DaemonSet default/exporter`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct ObjectName {
    /// The kind, such as `DaemonSet`.
    pub kind: Cow<'static, str>,
    /// The namespace and name. The name is empty for a whole collection.
    pub key: Key,
    /// The [cluster](crate::Context::cluster) that it is in, unless that is the runtime's own.
    pub cluster: Option<Arc<Key>>,
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.key.namespace(), self.key.name()) {
            (None, "") => f.write_str(&self.kind),
            (Some(namespace), "") => write!(f, "{} in {namespace}", self.kind),
            _ => write!(f, "{} {}", self.kind, self.key),
        }?;
        self.cluster.iter().try_for_each(|cluster| write!(f, " in cluster {cluster}"))
    }
}

/// As the text that it displays.
impl Serialize for ObjectName {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A kind that is known only at run time, whose objects are [`DynamicObject`]s.
///
/// [`Reader::discover`](crate::Reader::discover) gets one from the server. It shares its watches with any Rust type of
/// the same kind and version.
#[derive(Clone, Debug, PartialEq)]
pub struct DynamicKind(pub(crate) Kind);

impl DynamicKind {
    /// Describes a kind without asking the server. It fails on a name that no kind can have.
    pub fn new(resource: &ApiResource, scope: Scope) -> Result<Self, Error> {
        let ApiResource { api_version, kind, plural, .. } = resource;
        check_type(api_version, kind)?;
        check_name(kind, "plural", plural)?;
        Ok(Self(Kind {
            api_version: api_version.clone().into(),
            name: kind.clone().into(),
            namespaced: scope == Scope::Namespaced,
            metadata_only: false,
            cluster: None,
            path: Path::Plural(plural.as_str().into()),
        }))
    }

    /// Whether its objects have a namespace.
    pub fn is_namespaced(&self) -> bool {
        self.0.namespaced
    }
}

/// These may come from a user's object, and go into URLs.
pub(crate) fn check_type(api_version: &str, kind: &str) -> Result<(), Error> {
    check_name(kind, "kind", kind)?;
    api_version.splitn(2, '/').try_for_each(|part| check_name(kind, "group or version", part))
}

pub(crate) fn check_name(kind: &str, what: &str, name: &str) -> Result<(), Error> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.'));
    if is_plain && name.len() <= 253 && name.starts_with(char::is_alphanumeric) {
        return Ok(());
    }
    let object = ObjectName { kind: kind.escape_debug().to_string().into(), key: "".into(), cluster: None };
    Err(Error::Invalid { object, problem: format!("{name:?} is not a valid {what}") })
}

/// A kind with its Rust type erased. Two types that view the same resource have equal kinds.
#[derive(Clone, Debug)]
pub(crate) struct Kind {
    pub(crate) api_version: Cow<'static, str>,
    pub(crate) name: Cow<'static, str>,
    pub(crate) namespaced: bool,
    /// The type is a `PartialObjectMeta`.
    pub(crate) metadata_only: bool,
    /// For [`ObjectName::cluster`].
    pub(crate) cluster: Option<Arc<Key>>,
    path: Path,
}

#[derive(Clone, Debug)]
enum Path {
    Typed(fn(Option<&str>) -> String),
    Plural(Arc<str>),
}

impl Kind {
    pub(crate) fn of<K: Object>() -> Self {
        Self {
            api_version: K::api_version(&()),
            name: K::kind(&()),
            namespaced: TypeId::of::<K::Scope>() == TypeId::of::<NamespaceResourceScope>(),
            metadata_only: K::metadata_api(),
            cluster: None,
            path: Path::Typed(|namespace| K::url_path(&(), namespace)),
        }
    }

    /// The URL path of its objects in `namespace`, or anywhere.
    pub(crate) fn path(&self, namespace: Option<&str>) -> String {
        match &self.path {
            Path::Typed(path) => path(namespace),
            Path::Plural(plural) => {
                let (group, api_version) = (group(&self.api_version).into(), self.api_version.to_string());
                let (version, kind, plural) = (String::new(), String::new(), plural.to_string());
                DynamicObject::url_path(&ApiResource { group, version, api_version, kind, plural }, namespace)
            }
        }
    }

    pub(crate) fn is_dynamic(&self) -> bool {
        matches!(self.path, Path::Plural(_))
    }

    pub(crate) fn is_secret(&self) -> bool {
        self.name == "Secret" && self.api_version == "v1"
    }

    pub(crate) fn object(&self, key: &Key) -> ObjectName {
        ObjectName { kind: self.name.clone(), key: key.clone(), cluster: self.cluster.clone() }
    }
}

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.api_version == other.api_version
    }
}

/// The API group in an `apiVersion`, which is empty for the core group.
pub(crate) fn group(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn keys_compare_by_namespace_and_then_by_name(parts in prop::array::uniform2((prop::option::of("[-a/é]{0,2}"), "[-a/é]{0,2}"))) {
            let [a, b] = parts.each_ref().map(|(namespace, name)| Key::new(namespace.as_deref(), name));
            prop_assert_eq!((a.namespace(), a.name()), (parts[0].0.as_deref(), &*parts[0].1));
            prop_assert_eq!((a.cmp(&b), a == b), (parts[0].cmp(&parts[1]), parts[0] == parts[1]));
        }
    }
}
