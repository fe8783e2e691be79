//! `plan --delete`, and a plan for the resource that comes after a deletion.

use coppice_sandbox::scenario;
use serde_json::json;

use super::user::{Reader, column, documents, object, resource, with_role};
use crate::{
    deployment::tools::kubectl,
    kinds::{KUBELET_CONFIG, MACHINE_CONFIG},
    stage::{ROLE_LABEL, custom, plain},
    world::World,
};

/// The exit code, the pools that would reboot and those that might, and how many workloads stop.
async fn verdict(reader: &Reader, input: &str) -> (i32, String, String, usize) {
    let (code, plan) = reader.gate("reboot --delete", input).await;
    let [sure, unknown] =
        [("reboots", "pool"), ("unknownReboots", "pools")].map(|(list, key)| column(&plan[list], &[key]).concat());
    (code, sure, unknown, column(&plan["pods"], &["effect"]).iter().filter(|effect| *effect == "stop").count())
}

#[scenario(real)]
async fn a_deletion_reboots_for_what_is_deleted_or_collected(mut world: World) {
    let reader = Reader::of(&world, &["*"]).await;
    let tuning = with_role(object(MACHINE_CONFIG, "60-b", json!({"kernelArguments": ["nosmt"]})), "b");
    let kubelet = object(KUBELET_CONFIG, "c", json!({"machineConfigPoolSelector": {"matchLabels": {ROLE_LABEL: "c"}}}));
    assert_eq!(verdict(&reader, &documents([&tuning, &resource([])])).await, (0, "".into(), "".into(), 0));
    kubectl(&world, "apply -f -", &documents([&tuning, &kubelet])).await.ok();
    world.available_with(&["a", "b", "c"], [custom("a"), plain("b")]).await;

    let (crds, base) =
        (kubectl(&world, "kustomize crds", "").await.ok(), kubectl(&world, "kustomize openshift", "").await.ok());
    for (input, (code, sure, unknown, stops)) in [
        (documents([&resource([])]), (3, "a", "", 2)),
        (crds.clone(), (3, "a", "", 2)),
        (base, (0, "", "", 2)),
        (documents([&tuning]), (3, "b", "", 0)),
        (documents([&kubelet]), (3, "", "[c]", 0)),
    ] {
        assert_eq!(verdict(&reader, &input).await, (code, sure.into(), unknown.into(), stops), "{input}");
    }
}
