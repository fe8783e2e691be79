//! Kinds that are known only at run time, and whether a kind is served.

use kube::{
    api::PropagationPolicy,
    core::{DynamicObject, GroupVersionKind, Selector, TypeMeta},
};
use serde_json::json;

use super::{
    ApplyOptions, Context, Reader,
    ensure::{CHANGE, infallible},
};
use crate::{DynamicKind, Ensured, Error, Key, Object, object::check_type, write::Relation};

impl Reader {
    /// Looks a kind up on the server. `None` means that it is not served, as when its CRD is not installed.
    ///
    /// It subscribes: the reader runs again when that changes. Discovery cannot be watched, so the runtime asks every
    /// [`Config::discovery_interval`](crate::Config::discovery_interval) while anything depends on the answer, once for
    /// each group and version. That needs no right of its own.
    pub async fn discover(&self, kind: &GroupVersionKind) -> Result<Option<DynamicKind>, Error> {
        self.served(&kind.api_version(), &kind.kind).await
    }

    /// Whether the server serves `K`. It subscribes as [`discover`](Self::discover) does.
    pub async fn is_served<K: Object>(&self) -> Result<bool, Error> {
        Ok(self.served(&K::api_version(&()), &K::kind(&())).await?.is_some())
    }

    pub(super) async fn served(&self, api_version: &str, kind: &str) -> Result<Option<DynamicKind>, Error> {
        check_type(api_version, kind)?;
        let (caches, interval) = (self.scope.caches(), self.config().discovery_interval);
        Box::pin(self.scope.leadership.during(caches.discover((api_version, kind), &self.subscriber, interval))).await?
    }

    /// [`get`](Self::get), for a kind that has no Rust type.
    pub async fn get_dynamic(&self, kind: &DynamicKind, key: impl Into<Key>) -> Result<Option<DynamicObject>, Error> {
        self.read(self.scope.here(&kind.0), key.into()).await
    }

    /// [`list_by_fields`](Self::list_by_fields), for a kind that has no Rust type. `fields` may be empty.
    pub async fn list_dynamic(
        &self,
        kind: &DynamicKind,
        namespace: Option<&str>,
        labels: &Selector,
        fields: &str,
    ) -> Result<Vec<DynamicObject>, Error> {
        self.read_all(self.scope.here(&kind.0), namespace, labels, fields).await
    }
}

impl Context {
    /// [`get_live`](Self::get_live), for a kind that has no Rust type.
    pub async fn get_live_dynamic(
        &self,
        kind: &DynamicKind,
        key: impl Into<Key>,
    ) -> Result<Option<DynamicObject>, Error> {
        self.read_live(self.scope.here(&kind.0), key.into()).await
    }

    /// [`apply_with`](Self::apply_with), for a kind that has no Rust type.
    pub async fn apply_dynamic(
        &self,
        kind: &DynamicKind,
        object: &DynamicObject,
        options: &ApplyOptions,
    ) -> Result<DynamicObject, Error> {
        let kind = &self.scope.here(&kind.0);
        if let Some(named) =
            object.types.as_ref().filter(|it| it.api_version != kind.api_version || it.kind != kind.name)
        {
            let problem = format!("the object says that it is a {:?} of {:?}", named.kind, named.api_version);
            return Err(Error::Invalid { object: kind.object(&Key::of(object)), problem });
        }
        self.apply_as(kind.clone(), object, options).await
    }

    /// [`ensure`](Self::ensure), for a kind that has no Rust type.
    pub async fn ensure_dynamic(
        &self,
        kind: &DynamicKind,
        key: impl Into<Key>,
        mut change: impl FnMut(&mut DynamicObject),
    ) -> Result<Ensured, Error> {
        let kind = &self.scope.here(&kind.0);
        let intent = self.intent(kind.clone(), key.into(), Relation::Child, CHANGE)?;
        let blank = || DynamicObject { types: None, metadata: Default::default(), data: json!({}) };
        let typed = |object: &mut DynamicObject| {
            change(object);
            object.types = Some(TypeMeta { api_version: kind.api_version.to_string(), kind: kind.name.to_string() });
        };
        Ok(Box::pin(self.change(intent, Some(blank), infallible(typed))).await?.effect)
    }

    /// [`update_guarded`](Self::update_guarded), for a kind that has no Rust type.
    pub async fn update_dynamic(
        &self,
        kind: &DynamicKind,
        key: impl Into<Key>,
        change: impl FnMut(&mut DynamicObject),
    ) -> Result<Option<DynamicObject>, Error> {
        self.write_guarded(self.scope.here(&kind.0), key.into(), change).await
    }

    /// [`scale`](Self::scale), for a kind that has no Rust type.
    pub async fn scale_dynamic(
        &self,
        kind: &DynamicKind,
        key: impl Into<Key>,
        replicas: i32,
    ) -> Result<Ensured, Error> {
        Box::pin(self.write_scale(&self.scope.here(&kind.0), &key.into(), replicas)).await
    }

    /// [`delete_with`](Self::delete_with), for a kind that has no Rust type.
    pub async fn delete_dynamic(
        &self,
        kind: &DynamicKind,
        key: impl Into<Key>,
        propagation: PropagationPolicy,
    ) -> Result<bool, Error> {
        self.delete_named(self.scope.here(&kind.0), key.into(), propagation).await
    }

    /// [`prune`](Self::prune), for a kind that has no Rust type.
    pub async fn prune_dynamic(
        &self,
        kind: &DynamicKind,
        namespace: Option<&str>,
        keep: impl IntoIterator<Item = String>,
    ) -> Result<Vec<Key>, Error> {
        self.delete_strays(self.scope.here(&kind.0), namespace, keep.into_iter().collect()).await
    }
}
