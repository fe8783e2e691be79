//! What a pass says about the root's children, and which objects those are.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::Selector;

use super::{
    Context,
    reader::{Filter, Follow},
};
use crate::{
    Error, Key, Object,
    cache::{Cache, Content, Query, Record},
    client::Call,
    object::Kind,
    write::{Adoption, Goal, Intent, Keeper, Relation},
};

#[derive(Clone, Default)]
pub(super) struct ChildRules {
    adopts: Option<Adoption>,
    outliving: Vec<Kind>,
}

impl Context {
    /// Lets the rest of this pass take over objects that it did not make. `rule` gets an object's kind and metadata.
    ///
    /// Without it, a write to a child fails if an object with that name exists and is not ours. An adopted object is
    /// changed, and deleted with the root, like any child. [`prune`](Self::prune) asks `rule` about what another program
    /// made under the same root. An object that another root or controller has is never adopted.
    pub fn adopt(&self, rule: impl Fn(&str, &ObjectMeta) -> bool + Send + Sync + 'static) {
        self.child_rules.lock().adopts = Some(Arc::new(rule));
    }

    /// Makes the children of kind `K` that the rest of this pass writes outlive the root: they get no owner reference,
    /// so the garbage collector leaves them. They stay ours to change and to prune, and those of a later root with the
    /// same name. See also [`update_owner_references`](Self::update_owner_references).
    pub fn outlive_root<K: Object>(&self) {
        self.child_rules.lock().outliving.push(self.scope.kind_of::<K>());
    }

    /// Gives each child of kind `K` its owner reference, or takes that away if they [outlive](Self::outlive_root) the
    /// root, and changes nothing else. It reaches those that no pass writes at present, and subscribes to any more.
    ///
    /// A child that a webhook would add to on this write, as one that prefixes an image does, is left as it is. That is
    /// an error once the others are done. A write with your values, such as [`ensure`](Self::ensure), changes it safely.
    pub async fn update_owner_references<K: Object>(&self) -> Result<(), Error> {
        let (kind, mut result) = (self.scope.kind_of::<K>(), Ok(()));
        let outlives = self.outlives(&kind);
        let is_wrong = move |child: &Record| (child.controller.is_some() || child.goes_with_tree()) == outlives;
        for child in self.children(&kind, None, is_wrong).await? {
            let intent = self.intent(kind.clone(), child.key.clone(), Relation::Child, Goal::OwnerReference)?;
            self.note_child(&intent, None).await?;
            result = result.and(self.writer.write(&intent, Some(child)).await.map(drop));
        }
        result
    }

    /// Notes on the root where a child is, before it is written, if a clean-up could not find it otherwise.
    pub(super) async fn note_child(&self, intent: &Intent<'_>, cache: Option<&Cache>) -> Result<(), Error> {
        match cache {
            _ if intent.relation != Relation::Child => Ok(()),
            _ if self.scope.remote.is_some() => Box::pin(self.note_remote_child(intent, cache)).await,
            Some(cache) if !intent.only_asks => self.note_child_kind(cache).await,
            _ => Ok(()),
        }
    }

    pub(super) fn outlives(&self, kind: &Kind) -> bool {
        self.child_rules.lock().outliving.contains(kind)
    }

    /// An intent under the rules that the pass has given for its children.
    pub(super) fn intent<'a>(
        &self,
        kind: Kind,
        key: Key,
        relation: Relation,
        goal: Goal<'a>,
    ) -> Result<Intent<'a>, Error> {
        let (outlives, adopts) = (self.outlives(&kind), self.child_rules.lock().adopts.clone());
        if relation == Relation::Child {
            self.writer.keeper().check_reach(&kind, &key, outlives)?;
        }
        Ok(Intent { outlives, adopts, ..Intent::new(kind, key, relation, goal) })
    }

    /// The root's children that are `wanted` and not being deleted. It subscribes to them, and to any more.
    pub(super) async fn children(
        &self,
        kind: &Kind,
        namespace: Option<&str>,
        wanted: impl Fn(&Record) -> bool + Send + Sync + 'static,
    ) -> Result<Vec<Arc<Record>>, Error> {
        let (scope, anchors) = (self.scope.clone(), Some(vec![self.writer.keeper().children_label()]));
        let accepts = move |record: &Record| {
            wanted(record) && !record.deleting && Keeper::in_cluster(&scope).may_be_child(record)
        };
        let (filter, any) = (Filter { anchors, accepts: Arc::new(accepts) }, Selector::default());
        let query = Query::list(kind, namespace.or(self.scope.reach()), &any, Content::Either);
        let (mut found, mut children) = (Vec::new(), Vec::new());
        for cache in self.holding_children(query)? {
            found.extend(self.select(&*self.synced(cache).await?, query.namespace, &filter, Follow::Contents));
        }
        found.sort_by(|a, b| a.key.cmp(&b.key));
        found.dedup_by(|a, b| a.key == b.key);
        for record in found {
            match Box::pin(self.is_child(kind, &record)).await {
                Err(error) if error.code() == Some(404) => {}
                is_child => children.extend(is_child?.then_some(record)),
            }
        }
        Ok(children)
    }

    async fn is_child(&self, kind: &Kind, record: &Record) -> Result<bool, Error> {
        let (adopts, mut managers) = (self.child_rules.lock().adopts.clone(), None);
        loop {
            match self.writer.keeper().may_own(kind, record, adopts.as_ref(), managers.as_deref()) {
                Some(verdict) => return Ok(verdict.is_ok()),
                None => managers = Some(self.writer.fetch(kind, &record.key, Call::GetMetadata).await?),
            }
        }
    }
}
