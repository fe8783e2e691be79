//! Which Coppice a resource belongs to: the one in the namespace that its status names.
//!
//! Two in different namespaces hold different Leases, so nothing else keeps them from undoing each other's writes.

use coppice_actors::Claim;

use crate::api::status::{NamespacedName, RelatedObject};

const NAMESPACES: &str = "namespaces";

/// `related` and `workload` are from the stored status. The Go operator may have recorded only the latter. `take` makes
/// that status with other related objects.
pub(super) fn claim<S>(
    namespace: &str,
    related: &[RelatedObject],
    workload: Option<&NamespacedName>,
    take: impl FnOnce(Vec<RelatedObject>) -> S,
) -> Claim<S> {
    let named = related.iter().find(|object| object.resource == NAMESPACES).map(|object| object.name.as_str());
    match named.into_iter().chain(workload.map(|it| it.namespace.as_str())).find(|owner| !owner.is_empty()) {
        Some(owner) if owner == namespace => Claim::Ours,
        Some(owner) => Claim::Elsewhere(format!(
            "its status says that the operator in namespace {owner:?} manages it, so this one, in {namespace:?}, writes \
             nothing for it; to hand it over, see \"A second Coppice\" in docs/reference/reliability.md"
        )),
        None => {
            let others = related.iter().filter(|object| object.resource != NAMESPACES).cloned();
            Claim::Take(take([RelatedObject::new("", NAMESPACES, None, namespace)].into_iter().chain(others).collect()))
        }
    }
}
