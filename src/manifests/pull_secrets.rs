//! The image pull secrets of the exporters' and the scheduler's pods.

use k8s_openapi::api::core::v1::{LocalObjectReference, PodSpec};
use kube::api::ObjectMeta;

use super::{entries::set_entries, put};

/// Names those that the operator has added, so that it can remove them and keep anyone else's.
const RECORD: &str = "numaresourcesoperator.nodetopology.openshift.io/image-pull-secrets";

/// Gives these secrets to the pods of the workload that has this `metadata`.
pub(super) fn apply(metadata: &mut ObjectMeta, pod: &mut PodSpec, names: &[String]) {
    let earlier = metadata.annotations.as_mut().and_then(|all| all.remove(RECORD)).unwrap_or_default();
    let first_mentions = names.iter().enumerate().filter(|(index, name)| !names[..*index].contains(name));
    let secrets = first_mentions.map(|(_, name)| LocalObjectReference { name: name.clone() }).collect();
    set_entries(&mut pod.image_pull_secrets, secrets, &Vec::from_iter(earlier.split_terminator(',')), |it| &it.name);
    if !names.is_empty() {
        put(&mut metadata.annotations, RECORD, &names.join(","));
    }
}
