//! The trait that an embedder implements.

use std::{
    any::type_name,
    fmt,
    pin::Pin,
    sync::Arc,
    task::{self, Poll},
};

use futures::{FutureExt, Stream, future::BoxFuture};
use serde::{Serialize, de::DeserializeOwned};

use crate::{Access, Budget, Context, Key, Object, Pacing, Reader, Stop, Summary, Trigger, Watch};

/// The name of a root's only tree.
pub(crate) const MAIN_TREE: &str = "main";

/// A controller: how a root object splits into trees, how one tree is reconciled, and what the root's status says.
///
/// The runtime calls these methods from several actors at once. It never runs two passes of one tree together.
/// For a root that does not split, [`Reconciler`](crate::Reconciler) is shorter.
pub trait Controller: Send + Sync + 'static {
    /// The kind that users write. Each object of it is planned, and has a status, of its own.
    type Root: Object;
    /// All that one actor needs to know of the root. A change to the root wakes only the trees whose value differs.
    type Tree: PartialEq + Send + Sync + 'static;
    /// What a tree's actor keeps from pass to pass and shows to [`status`](Self::status). Use `()` for nothing.
    ///
    /// After a restart or a change of leader it starts from [`stored_states`](Self::stored_states), or else from its
    /// default.
    type State: Default + Clone + PartialEq + Send + Sync + 'static;
    /// The root's `status`. Use `()` to write none. Fields that this type does not serialize are left to other writers.
    type Status: Serialize + DeserializeOwned + PartialEq + Send + Sync + 'static;

    /// Splits a root into trees. It runs when the root changes outside its status, or something it read changes.
    ///
    /// `root` comes without its status, which is an output; a tree that needs it can [`get`](Reader::get) the root.
    /// An `Err` prunes nothing and is passed to [`status`](Self::status). It suspends every tree, unless it says
    /// [`keep_trees`](Stop::keep_trees).
    fn plan(&self, root: &Self::Root, cx: &Reader) -> impl Future<Output = Result<Plan<Self::Tree>, Stop>> + Send;

    /// Makes one pass over one tree. It runs when the tree or something it read changes, or its timer ends.
    ///
    /// `state` is kept and shown to [`status`](Self::status) unless the pass panics, and so also if it fails, overruns or
    /// is superseded. See also [`Context::store_state`].
    fn reconcile(
        &self,
        tree: &Self::Tree,
        state: &mut Self::State,
        cx: &Context,
    ) -> impl Future<Output = Result<(), Stop>> + Send;

    /// Deletes what none of `trees` produces, usually with [`Context::prune`].
    ///
    /// `trees` holds those of the current plan, the shared one included, and any whose actor is still finishing.
    fn prune(&self, trees: &[Arc<Self::Tree>], cx: &Context) -> impl Future<Output = Result<(), Stop>> + Send {
        let _ = (trees, cx);
        NoPruning
    }

    /// Cleans up after a tree that has left the plan, or whose root is being deleted. An `Err` is tried again, across
    /// restarts too, and keeps a deleted root.
    ///
    /// It runs for a tree that has [asked for it](Context::ask_for_last_pass), with that `note`, or that has written a
    /// child in [another cluster](Context::cluster). The runtime deletes those children afterwards. It may run more
    /// than once. Whoever can edit the root can also change the note.
    fn last_pass(&self, tree: &str, note: &str, cx: &Context) -> impl Future<Output = Result<(), Stop>> + Send {
        let _ = (tree, note, cx);
        async { Ok(()) }
    }

    /// Says how to reach a [cluster](Context::cluster), each time that a pass asks for it. The default is
    /// [`Access::cluster_api`].
    fn access(&self, cluster: &Key, cx: &Reader) -> impl Future<Output = Result<Access, Stop>> + Send {
        async { Access::cluster_api(cluster, cx.root()) }
    }

    /// Computes the root's status. It must be pure: the runtime writes the result whenever it differs.
    fn status(&self, summary: &Summary<'_, Self>) -> Self::Status;

    /// Reads the trees' states back from a stored status, by their names in the plan, or `(shared)`. It must be pure.
    ///
    /// A new actor starts with its state from here, and [`status`](Self::status) is shown that until the first pass
    /// has ended. The runtime also stores these states at a shutdown, and keeps the fields that hold them while the root
    /// has no plan.
    fn stored_states(&self, stored: &Self::Status) -> Vec<(String, Self::State)> {
        let _ = stored;
        Vec::new()
    }

    /// A limit on concurrent passes, jitter, a debounce and a resync. By default there is none of them.
    fn pacing(&self) -> Pacing {
        Pacing::default()
    }

    /// News that no watch carries, such as an outside service's events. By default there is none.
    ///
    /// It is called whenever the controller starts, as on taking the lease, and the stream is dropped when it stops.
    /// Every tree has a pass at that start. Triggers coalesce, and one for an unknown root or tree is ignored.
    fn triggers(&self) -> impl Stream<Item = Trigger> + Send {
        futures::stream::empty()
    }

    /// Watches to open before the first pass, and to keep warm on a standby.
    ///
    /// Any other read opens a cluster-wide watch on its kind, so declare a watch to narrow one to a namespace or a
    /// name. Watches of the root's kind choose the roots; with none, every object of that kind is a root.
    fn watches(&self) -> Vec<Watch> {
        Vec::new()
    }

    /// Tells this controller's children from those of another controller of the same roots. It is stored on them, in
    /// the annotation `coppice.dev/controller`, and a child with another name is neither written nor pruned.
    ///
    /// The default is the crate's and the type's name, such as `my_crate::Mirrors`. When you rename either, return the
    /// former name from here.
    fn name(&self) -> String {
        default_name::<Self>()
    }

    /// Tells from a root's stored status whether it is this installation's to manage. By default all are.
    ///
    /// Use it where two installations that share no Lease, as in two namespaces, could see the same roots. It must be
    /// pure, and [`status`](Self::status) must keep whatever it goes by.
    fn claim(&self, stored: Option<&Self::Status>) -> Claim<Self::Status> {
        let _ = stored;
        Claim::Ours
    }

    /// The finalizer that holds a deleted root until [`clean_up`](Self::clean_up) is done. By default there is none.
    ///
    /// It is stored on the root before any tree's first pass.
    fn finalizer(&self) -> Option<Finalizer> {
        None
    }

    /// Tells whether a deleted root left anything to clean up. An `Err` keeps the finalizer.
    ///
    /// It runs after every tree's actor has exited and had its last pass, and not at all if the root has the skip annotation or is deleted
    /// with the propagation `Orphan`. Here and in the two methods that follow, `root` has its status.
    fn evidence(&self, root: &Self::Root, cx: &Context) -> impl Future<Output = Result<Evidence, Stop>> + Send {
        let _ = (root, cx);
        async { Ok(Evidence::Present) }
    }

    /// Cleans up after a deleted root for which there is [`Evidence::Present`]. An `Err` keeps the finalizer.
    fn clean_up(&self, root: &Self::Root, cx: &Context) -> impl Future<Output = Result<(), Stop>> + Send {
        let _ = (root, cx);
        async { Ok(()) }
    }

    /// Runs just before the finalizer is removed, whether or not there was a clean-up. An `Err` keeps the finalizer.
    fn release(&self, root: &Self::Root, cx: &Context) -> impl Future<Output = Result<(), Stop>> + Send {
        let _ = (root, cx);
        async { Ok(()) }
    }
}

/// What the default [`Controller::prune`] returns.
struct NoPruning;

impl Future for NoPruning {
    type Output = Result<(), Stop>;

    fn poll(self: Pin<&mut Self>, _: &mut task::Context<'_>) -> Poll<Self::Output> {
        Poll::Ready(Ok(()))
    }
}

/// Whether a controller has a `prune` of its own. One that calls another's default has a future of its own, too.
pub(crate) fn has_prune<C: Controller>() -> bool {
    // The future borrows, and so has no `TypeId`.
    fn future_of<A, B, D, F>(_: fn(A, B, D) -> F) -> &'static str {
        type_name::<F>()
    }
    future_of(C::prune) != type_name::<NoPruning>()
}

pub(crate) fn default_name<C: ?Sized>() -> String {
    let path = type_name::<C>().split('<').next().unwrap_or_default();
    let (package, name) = (path.split("::").next(), path.rsplit("::").next());
    format!("{}::{}", package.unwrap_or_default(), name.unwrap_or_default())
}

/// The trees of one root, in the order that its status lists them.
#[derive(Debug)]
#[must_use]
pub struct Plan<T> {
    pub(crate) shared: Option<T>,
    pub(crate) trees: Vec<(String, T)>,
    pub(crate) paused: bool,
    pub(crate) budgets: Vec<Budget>,
    pub(crate) observers: Vec<PlannedObserver>,
}

type Look = dyn Fn(String, Reader) -> BoxFuture<'static, Result<Option<String>, Stop>> + Send + Sync;

pub(crate) struct PlannedObserver {
    pub(crate) budget: &'static str,
    pub(crate) names: Vec<String>,
    pub(crate) look: Box<Look>,
}

impl fmt::Debug for PlannedObserver {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Observer").field(&self.budget).field(&self.names).finish()
    }
}

impl<T> Plan<T> {
    /// A plan of named trees. An actor lives as long as its name stays in the plan; a repeated name fails the plan.
    pub fn trees(trees: impl IntoIterator<Item = (impl Into<String>, T)>) -> Self {
        let trees = trees.into_iter().map(|(name, tree)| (name.into(), tree)).collect();
        Self { shared: None, trees, paused: false, budgets: Vec::new(), observers: Vec::new() }
    }

    /// A plan with one tree, named `main`, for a root that does not split.
    pub fn single(tree: T) -> Self {
        Self::trees([(MAIN_TREE, tree)])
    }

    /// A plan with no pass, no pruning and no status. Only what its last passes had noted is still stored.
    pub fn paused() -> Self {
        Self { shared: None, trees: Vec::new(), paused: true, budgets: Vec::new(), observers: Vec::new() }
    }

    /// Adds the objects that all trees rely on, as one more tree.
    ///
    /// New and changed trees wait until it has been done once for its present value. If it fails later, they go on.
    pub fn shared(mut self, tree: T) -> Self {
        self.shared = Some(tree);
        self
    }

    /// Limits how many trees are disrupted at once. Each asks with [`Context::turn`] before a write that disrupts it.
    ///
    /// Turns go out in the plan's order, among the trees that ask. A tree keeps its turn until it is done, through
    /// failures and further edits, and pruning gets the turn of one that is removed. A plan may have several budgets
    /// with different names.
    pub fn budget(mut self, budget: Budget) -> Self {
        self.budgets.push(budget);
        self
    }

    /// Counts what is disrupted under a budget by looking at the cluster, and not only by what passes report.
    ///
    /// `look` tells why the thing with one of `names` is disrupted, if it is. It runs again when something that it has read
    /// changes, and no turn is decided before it has. An `Err` counts as disrupted, and after [`Stop::wait_for`] it also
    /// runs again then. A name that leaves the plan goes on counting for as long as `look` says so.
    pub fn observing<F: Future<Output = Result<Option<String>, Stop>> + Send + 'static>(
        mut self,
        budget: &'static str,
        names: impl IntoIterator<Item = String>,
        look: impl Fn(String, Reader) -> F + Send + Sync + 'static,
    ) -> Self {
        let look = Box::new(move |name, cx| look(name, cx).boxed());
        self.observers.push(PlannedObserver { budget, names: names.into_iter().collect(), look });
        self
    }
}

/// The answer of [`Controller::claim`].
#[derive(Debug)]
#[non_exhaustive]
pub enum Claim<S> {
    /// The root is ours.
    Ours,
    /// It is nobody's, and ours once this status has been stored. No tree starts before that.
    Take(S),
    /// It is another installation's, so nothing is written for it. This text goes into the log and an Event.
    Elsewhere(String),
}

/// A finalizer for [`Controller::finalizer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Finalizer {
    pub(crate) name: String,
    pub(crate) skip_annotation: Option<String>,
}

impl Finalizer {
    /// A finalizer with this name, such as `example.com/deprovision`.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), skip_annotation: None }
    }

    /// Lets a root that has this annotation, with any value, go without an evidence check or a clean-up.
    pub fn skip_annotation(mut self, key: impl Into<String>) -> Self {
        self.skip_annotation = Some(key.into());
        self
    }
}

/// The answer of [`Controller::evidence`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// Something may need cleaning up.
    Present,
    /// Nothing does, so the root goes at once.
    Absent,
}

impl From<bool> for Evidence {
    fn from(present: bool) -> Self {
        if present { Self::Present } else { Self::Absent }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;

    use super::*;

    macro_rules! controller {
        ($name:ident, $($prune:item)?) => {
            struct $name;

            impl Controller for $name {
                type Root = Node;
                type Tree = ();
                type State = ();
                type Status = ();

                async fn plan(&self, _: &Node, _: &Reader) -> Result<Plan<()>, Stop> {
                    Ok(Plan::single(()))
                }

                async fn reconcile(&self, (): &(), (): &mut (), _: &Context) -> Result<(), Stop> {
                    Ok(())
                }

                fn status(&self, _: &Summary<'_, Self>) {}

                $($prune)?
            }
        };
    }

    controller!(Plain,);
    controller!(
        Wrapping,
        async fn prune(&self, trees: &[Arc<()>], cx: &Context) -> Result<(), Stop> {
            Plain.prune(trees, cx).await?;
            cx.prune::<Node>(None, []).await.map(drop).map_err(Stop::from)
        }
    );

    #[test]
    fn only_the_default_prune_is_left_out() {
        assert_eq!((has_prune::<Plain>(), has_prune::<Wrapping>()), (false, true));
    }
}
