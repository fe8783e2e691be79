//! Objects inside ACM policies, and `--previous`.

use coppice_sandbox::scenario;
use serde_json::{Value, json};

use super::user::{Reader, column, documents, object, resource, with_role};
use crate::{
    deployment::tools::{admin, kubectl},
    kinds::{CONFIG_MAP, MACHINE_CONFIG, SERVICE, local},
    stage::{custom, plain},
    world::World,
};

const ACM: &str = "policy.open-cluster-management.io/v1";

fn tuning(arguments: &[&str]) -> Value {
    with_role(object(MACHINE_CONFIG, "60-b", json!({"kernelArguments": arguments})), "b")
}

fn policy_with(spec: Value) -> Value {
    let inner = object(local(ACM, "ConfigurationPolicy", ""), "inner", spec);
    let spec = json!({"remediationAction": "inform", "policy-templates": [{"objectDefinition": inner}]});
    object(local(ACM, "Policy", ""), "site", spec)
}

fn pruning(behaviour: &str, compliance: &str, definition: Value) -> Value {
    let templates = [json!({"complianceType": compliance, "objectDefinition": definition})];
    policy_with(json!({"pruneObjectBehavior": behaviour, "object-templates": templates}))
}

fn policy(compliance: &str, definition: Value) -> Value {
    pruning("None", compliance, definition)
}

/// Pool a has the custom policy, and pool b has the MachineConfig 60-b.
async fn prepare(world: &mut World) {
    kubectl(world, "apply -f -", &documents([&tuning(&["nosmt", "quiet"])])).await.ok();
    world.available_with(&["a", "b", "c"], [custom("a"), plain("b")]).await;
}

/// Checks which pools would reboot, and that the causes of unknown reboots have this text or, if it is empty, that
/// there are none.
async fn check(reader: &Reader, flags: &str, input: &[Value], pools: &str, cause: &str) -> Value {
    let (code, plan) = reader.gate(&format!("reboot {flags}"), &documents(input)).await;
    let causes = column(&plan["unknownReboots"], &["cause"]).concat();
    let context = format!("{}{plan:#}", documents(input));
    assert_eq!(column(&plan["reboots"], &["pool"]).concat(), pools, "{context}");
    assert!(causes.contains(cause) && causes.is_empty() == cause.is_empty(), "{context}");
    assert_eq!(code, if pools.is_empty() && cause.is_empty() { 0 } else { 3 }, "{context}");
    plan
}

#[scenario(real)]
async fn a_policys_objects_count_by_their_compliance_type(mut world: World) {
    prepare(&mut world).await;
    let mut disabled = policy("mustnothave", tuning(&[]));
    disabled["spec"]["disabled"] = true.into();
    let templated = object(SERVICE, "{{hub .ManagedClusterName hub}}", json!({}));
    // With the right to write, the plan comes from the server's dry run.
    for reader in [Reader::of(&world, &["*"]).await, Reader(admin(&world).into())] {
        for (input, pools, cause) in [
            (vec![policy("musthave", tuning(&["quiet"]))], "", ""),
            (vec![policy("MustHave", tuning(&["new"]))], "b", ""),
            (vec![policy("mustonlyhave", tuning(&["quiet"]))], "b", ""),
            (vec![policy("mustonlyhave", tuning(&["quiet", "nosmt"]))], "", ""),
            (vec![policy("mustnothave", tuning(&[]))], "b", ""),
            (vec![disabled.clone()], "", ""),
            (vec![policy("musthave", resource([custom("c")]))], "c", ""),
            (vec![policy("mustonlyhave", resource([custom("c")]))], "ac", ""),
            (vec![policy("mustnothave", resource([]))], "a", ""),
            (vec![policy("musthave", templated.clone())], "", ""),
            (
                vec![policy("musthave", tuning(&["{{ fromClusterClaim \"a\" }}"]))],
                "",
                "60-b in Policy site has a templ",
            ),
            (vec![policy("musthav", tuning(&[]))], "", "no valid complianceType"),
            (vec![policy("musthave", json!([5]))], "", "lacks an apiVersion"),
            (vec![policy("musthave", object(CONFIG_MAP, "a", json!({})))], "", "from a selector"),
            (vec![policy_with(json!({"object-templates-raw": "[]"}))], "", "object-templates-raw"),
            (vec![policy("musthave", tuning(&[])), policy("mustnothave", tuning(&[]))], "b", "conflicts"),
            (vec![policy("musthave", tuning(&[])), tuning(&["nosmt", "quiet"])], "", "by itself"),
        ] {
            check(&reader, "", &input, pools, cause).await;
        }
    }
}

#[scenario(real)]
async fn what_only_the_previous_files_have_is_deleted(mut world: World) {
    prepare(&mut world).await;
    let (reader, file) = (Reader::of(&world, &["*"]).await, tempfile::NamedTempFile::new().unwrap());
    let (root, config) = (resource([custom("a"), plain("b")]), tuning(&["nosmt", "quiet"]));
    let mut in_namespace = config.clone();
    in_namespace["metadata"]["namespace"] = "added-by-kustomize".into();
    let wrapped = |behaviour| pruning(behaviour, "musthave", config.clone());
    let flags = format!("--previous {}", file.path().display());
    for (previous, input, pools, cause) in [
        (vec![root.clone(), config.clone()], vec![root.clone()], "b", ""),
        (vec![root.clone(), config.clone()], vec![config.clone()], "a", ""),
        (vec![config.clone()], vec![resource([custom("a"), plain("b"), custom("c")])], "bc", ""),
        (vec![in_namespace], vec![config.clone()], "", ""),
        (vec![config.clone()], vec![wrapped("None")], "", ""),
        (vec![wrapped("None")], vec![root.clone()], "", ""),
        (vec![wrapped("DeleteAll")], vec![root.clone()], "b", ""),
        (vec![wrapped("DeleteIfCreated")], vec![root.clone()], "", "if the policy created it"),
    ] {
        std::fs::write(&file, documents(&previous)).unwrap();
        check(&reader, &flags, &input, pools, cause).await;
    }

    // The resource goes with its CRD, even though the files still have it.
    std::fs::write(&file, kubectl(&world, "kustomize crds", "").await.ok()).unwrap();
    let plan = check(&reader, &flags, &[root], "a", "").await;
    assert_eq!(column(&plan["pods"], &["effect"]), ["stop", "stop"]);
    check(&reader, "--delete", &[wrapped("DeleteAll")], "b", "").await;
    check(&reader, "--delete", &[wrapped("None")], "", "").await;
}
