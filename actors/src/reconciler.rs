//! The short form of a controller, for a root that does not split.

use futures::Stream;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta};
use kube::Resource;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Access, Context, Controller, Finalizer, Key, Object, Pacing, Plan, Reader, Stop, Summary, Trigger, Watch,
    cache::LEFTOVERS,
    conditions::{self, Added},
    context::orphans::CHILD_KIND,
    controller::{MAIN_TREE, default_name},
};

/// A [`Controller`] with one tree for each root, and the [standard conditions](Summary::standard_conditions) in its
/// status. Pass it to [`Runtime::add`](crate::Runtime::add). This is a whole one:
///
#[doc = concat!("```\n", include_str!("../tests/runtime/mirrors.rs"), "```")]
pub trait Reconciler: Send + Sync + 'static {
    /// The kind that users write.
    type Root: Object + Clone;
    /// The root's `status`. Leave out the fields that others write, conditions aside.
    type Status: Serialize + DeserializeOwned + Default + Clone + PartialEq + Send + Sync + 'static;

    /// Makes one pass. It runs when the root changes outside its status, something it read changes, or its timer ends.
    ///
    /// `root` has no status and no resource version. `status` is as the last pass left it, or at first as it is stored,
    /// and is written however this one ends. Its conditions start empty. Those that you add replace their namesakes,
    /// one that you no longer add is removed, and other writers' stay.
    fn reconcile(
        &self,
        root: &Self::Root,
        status: &mut Self::Status,
        cx: &Context,
    ) -> impl Future<Output = Result<(), Stop>> + Send;

    /// Where the status keeps its conditions.
    fn conditions(status: &mut Self::Status) -> &mut Vec<Condition>;

    /// See [`Controller::watches`].
    fn watches(&self) -> Vec<Watch> {
        Vec::new()
    }

    /// See [`Controller::access`].
    fn access(&self, cluster: &Key, cx: &Reader) -> impl Future<Output = Result<Access, Stop>> + Send {
        async { Access::cluster_api(cluster, cx.root()) }
    }

    /// See [`Controller::name`].
    fn name(&self) -> String {
        default_name::<Self>()
    }

    /// See [`Controller::pacing`].
    fn pacing(&self) -> Pacing {
        Pacing::default()
    }

    /// See [`Controller::triggers`].
    fn triggers(&self) -> impl Stream<Item = Trigger> + Send {
        futures::stream::empty()
    }

    /// See [`Controller::finalizer`].
    fn finalizer(&self) -> Option<Finalizer> {
        None
    }

    /// Cleans up after a deleted root, which comes with its status. An `Err` keeps the finalizer.
    fn clean_up(&self, root: &Self::Root, cx: &Context) -> impl Future<Output = Result<(), Stop>> + Send {
        let _ = (root, cx);
        async { Ok(()) }
    }
}

/// A root as the value of its only tree.
pub struct WholeRoot<K>(K);

impl<K: Serialize> PartialEq for WholeRoot<K> {
    fn eq(&self, other: &Self) -> bool {
        matches!([self, other].map(|it| serde_json::to_value(&it.0)), [Ok(ours), Ok(theirs)] if ours == theirs)
    }
}

#[diagnostic::do_not_recommend]
impl<R: Reconciler> Controller for R {
    type Root = R::Root;
    type Tree = WholeRoot<R::Root>;
    type State = R::Status;
    type Status = R::Status;

    async fn plan(&self, root: &R::Root, _: &Reader) -> Result<Plan<Self::Tree>, Stop> {
        let mut root = root.clone();
        // It also moves with the status.
        root.meta_mut().resource_version = None;
        // The runtime writes these in mid-pass, and that is no edit.
        let ObjectMeta { annotations, finalizers, .. } = root.meta_mut();
        let is_users = |key: &String| !key.starts_with(CHILD_KIND) && !key.starts_with(LEFTOVERS);
        annotations.iter_mut().for_each(|all| all.retain(|key, _| is_users(key)));
        annotations.take_if(|all| all.is_empty());
        finalizers.iter_mut().for_each(|all| all.retain(is_users));
        finalizers.take_if(|all| all.is_empty());
        Ok(Plan::single(WholeRoot(root)))
    }

    async fn reconcile(&self, tree: &Self::Tree, status: &mut R::Status, cx: &Context) -> Result<(), Stop> {
        R::conditions(status).clear();
        let outcome = Reconciler::reconcile(self, &tree.0, status, cx).await;
        R::conditions(status).iter_mut().for_each(|condition| cx.mask(&mut condition.message));
        outcome
    }

    fn status(&self, summary: &Summary<'_, Self>) -> R::Status {
        let mut stored = summary.stored.cloned().unwrap_or_default();
        let old = std::mem::take(R::conditions(&mut stored));
        let mut status = match summary.trees.first() {
            Some(tree) if tree.is_interim => {
                with_generation_of(&stored, tree.state).unwrap_or_else(|| tree.state.clone())
            }
            Some(tree) => tree.state.clone(),
            None => stored,
        };
        let added = match summary.trees.first() {
            Some(tree) if !tree.is_interim => Added::Exactly(std::mem::take(R::conditions(&mut status))),
            _ => Added::Unknown,
        };
        *R::conditions(&mut status) = conditions::update(summary, &old, added);
        status
    }

    fn stored_states(&self, stored: &R::Status) -> Vec<(String, R::Status)> {
        let mut state = stored.clone();
        R::conditions(&mut state).clear();
        vec![(MAIN_TREE.to_owned(), state)]
    }

    fn watches(&self) -> Vec<Watch> {
        Reconciler::watches(self)
    }

    async fn access(&self, cluster: &Key, cx: &Reader) -> Result<Access, Stop> {
        Reconciler::access(self, cluster, cx).await
    }

    fn name(&self) -> String {
        Reconciler::name(self)
    }

    fn pacing(&self) -> Pacing {
        Reconciler::pacing(self)
    }

    fn triggers(&self) -> impl Stream<Item = Trigger> + Send {
        Reconciler::triggers(self)
    }

    fn finalizer(&self) -> Option<Finalizer> {
        Reconciler::finalizer(self)
    }

    async fn clean_up(&self, root: &R::Root, cx: &Context) -> Result<(), Stop> {
        Reconciler::clean_up(self, root, cx).await
    }
}

/// `status` with the observed generation of `stored`, if it has another. A pass may set that long before its end.
fn with_generation_of<S: Serialize + DeserializeOwned>(stored: &S, status: &S) -> Option<S> {
    const OBSERVED: &str = "observedGeneration";
    let (stored, mut status) = (serde_json::to_value(stored).ok()?, serde_json::to_value(status).ok()?);
    let fields = status.as_object_mut().filter(|fields| fields.get(OBSERVED) != stored.get(OBSERVED))?;
    fields.remove(OBSERVED);
    fields.extend(stored.get(OBSERVED).map(|generation| (OBSERVED.to_owned(), generation.clone())));
    serde_json::from_value(status).ok()
}
