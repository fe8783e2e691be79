//! A cluster's objects, kept by create-or-patch.

use coppice_actors::{Handle, Step};
use coppice_sandbox::{Fault, scenario};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use super::{Bench, Outcome, eventually};
use crate::{
    Failure,
    deployment::{ControlPlane, ControlPlanes, Deployments},
    kinds::{AgentClusterInstall, ClusterDeployment, ClusterImageSet},
    samples,
};

const INSTALLS: &str = "agentclusterinstalls";

/// Starts both controllers on one control plane, and waits until all their trees are done.
async fn settle(bench: &mut Bench) -> Result<[Handle; 2], Failure> {
    bench.hub.create::<ControlPlane>("core", samples::control_plane()).await?;
    let namespace = bench.namespace();
    let handles = [bench.start(ControlPlanes { namespace: namespace.clone() }), bench.start(Deployments { namespace })];
    let done = || handles.iter().flat_map(Handle::snapshot).filter(|tree| tree.step == Some(Step::Done)).count();
    eventually(|| done() == 3).await?;
    bench.to_hub.clear();
    Ok(handles)
}

/// Changes the control plane, and waits until the install has `value` at `pointer`.
async fn follows(bench: &Bench, spec: Value, pointer: &str, value: Value) -> Result<Value, Failure> {
    bench.hub.patch::<ControlPlane>("core", json!({"spec": spec})).await?;
    bench.hub.until::<AgentClusterInstall>("core", |install| install.pointer(pointer) == Some(&value)).await
}

#[scenario(memory, real)]
async fn the_first_pass_creates_and_an_identical_one_writes_nothing(mut bench: Bench) -> Outcome {
    let handles = settle(&mut bench).await?;
    let install = bench.hub.get::<AgentClusterInstall>("core").await?;
    let deployment = bench.hub.get::<ClusterDeployment>("core").await?;
    assert_eq!(install["metadata"]["ownerReferences"][0]["uid"], deployment["metadata"]["uid"]);
    assert_eq!(deployment["spec"]["clusterInstallRef"]["kind"], "AgentClusterInstall");
    assert!(
        bench.hub.get::<ClusterImageSet>(install["spec"]["imageSetRef"]["name"].as_str().unwrap()).await?.is_object()
    );

    let before = bench.passes();
    for handle in &handles {
        handle.snapshot().iter().for_each(|state| assert!(handle.wake(&state.root, &state.tree)));
    }
    eventually(|| bench.passes() >= before + 3).await?;
    assert_eq!(bench.to_hub.writes().len(), 0);
    assert_eq!(bench.hub.get::<AgentClusterInstall>("core").await?, install);
    Ok(())
}

#[scenario(memory, real)]
async fn the_patch_holds_the_changed_field_only(mut bench: Bench) -> Outcome {
    settle(&mut bench).await?;
    follows(&bench, json!({"agents": {"workerAgents": 5}}), "/spec/provisionRequirements/workerAgents", json!(5))
        .await?;
    let bodies: Vec<_> = bench.to_hub.writes().into_iter().flat_map(|write| write.body).collect();
    assert_eq!(bodies, [json!({"spec": {"provisionRequirements": {"workerAgents": 5}}})]);
    Ok(())
}

#[scenario(memory, real)]
async fn an_immutable_field_beside_ours_survives(mut bench: Bench) -> Outcome {
    settle(&mut bench).await?;
    let defaulted =
        json!({"metadata": {"labels": {"theirs": "yes"}}, "spec": {"networking": {"userManagedNetworking": true}}});
    bench.hub.patch::<AgentClusterInstall>("core", defaulted).await?;
    let services = json!(["172.31.0.0/16"]);
    let spec = json!({"networking": {"serviceNetwork": services}});
    let install = follows(&bench, spec, "/spec/networking/serviceNetwork", services).await?;
    assert_eq!(install["spec"]["networking"]["userManagedNetworking"], true);
    assert_eq!(install["metadata"]["labels"], json!({"cluster.x-k8s.io/cluster-name": "core", "theirs": "yes"}));
    assert!(bench.writes(INSTALLS).iter().all(|write| write.code != Some(422)));
    Ok(())
}

#[scenario(memory, real)]
async fn a_change_between_our_read_and_our_patch_is_no_conflict(mut bench: Bench) -> Outcome {
    settle(&mut bench).await?;
    let held = bench.to_hub.inject(|request| request.is_write() && request.resource == INSTALLS, Fault::Hold);
    bench.hub.patch::<ControlPlane>("core", json!({"spec": {"mastersSchedulable": true}})).await?;
    eventually(|| held.hits() == 1).await?;
    bench.hub.patch::<AgentClusterInstall>("core", json!({"spec": {"holdInstallation": true}})).await?;
    drop(held);
    eventually(|| bench.writes(INSTALLS)[0].code.is_some()).await?;
    assert_eq!(bench.writes(INSTALLS).iter().map(|write| write.code).collect::<Vec<_>>(), [Some(200)]);
    let spec = &bench.hub.get::<AgentClusterInstall>("core").await?["spec"];
    assert!(spec["mastersSchedulable"] == true && spec["holdInstallation"] == true);
    Ok(())
}

#[scenario(memory, real)]
async fn a_later_change_to_the_parent_reaches_existing_children(mut bench: Bench) -> Outcome {
    settle(&mut bench).await?;
    let (hub, manifests) = (&bench.hub, "/spec/manifestsConfigMapRefs");
    hub.create::<ConfigMap>("mirror", json!({"data": {"mirror.yaml": "first"}})).await?;
    hub.patch::<AgentClusterInstall>("core", json!({"spec": {"manifestsConfigMapRefs": [{"name": "theirs"}]}})).await?;
    let spec = json!({"pullSecretRef": {"name": "rotated"}, "imageRegistryRef": {"name": "mirror"}});
    follows(&bench, spec, manifests, json!([{"name": "theirs"}, {"name": "core-registry"}])).await?;
    hub.until::<ClusterDeployment>("core", |deployment| deployment["spec"]["pullSecretRef"]["name"] == "rotated")
        .await?;
    hub.patch::<ConfigMap>("mirror", json!({"data": {"mirror.yaml": "second"}})).await?;
    hub.until::<ConfigMap>("core-registry", |copy| copy["data"]["mirror.yaml"] == "second").await?;

    follows(&bench, json!({"imageRegistryRef": null}), manifests, json!([{"name": "theirs"}])).await?;
    hub.until::<ConfigMap>("core-registry", Value::is_null).await.map(drop)
}
