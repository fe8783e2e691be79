//! A reboot that waits under `spec.rollout` is a reboot.

use coppice_sandbox::scenario;
use serde_json::{Value, json};

use super::user::{Reader, column, documents, resource};
use crate::{
    stage::{custom, plain},
    world::World,
};

fn file(groups: impl IntoIterator<Item = Value>, rollout: &Value) -> String {
    let mut resource = resource(groups);
    resource["spec"]["rollout"] = rollout.clone();
    documents([&resource])
}

#[scenario(real)]
async fn the_waves_are_those_that_the_operator_then_makes(mut world: World) {
    let (reader, pools) = (Reader::of(&world, &["*"]).await, ["a", "b", "c", "worker"]);
    world.add_pools(&["cnf", "gpu"]).await;
    world.inherit_from_worker("cnf").await;
    world.inherit_from_worker("gpu").await;
    let rollout = json!({"maxRebootingPools": 2, "order": ["c", "a", "worker"], "approval": "Manual"});
    world.available_under(&pools, rollout.clone()).await;
    let text = reader.plan("-f -", &file(pools.map(custom), &rollout)).await.stdout;
    let waves = "Under spec.rollout:\n  wave 1: 6 nodes in a, c\n  \
                 wave 2: 9 nodes in cnf, gpu, worker; more than maxRebootingPools, so it goes alone\n  \
                 wave 3: 3 nodes in b\n  each waits for its approval: coppice approve c a worker b\n";
    assert!(text.contains(waves) && text.ends_with("18 nodes in 6 pools would REBOOT.\n"), "{text}");

    let mut suspended = custom("a");
    suspended["suspend"] = true.into();
    let (code, plan) = reader.gate("reboot", &file([suspended], &rollout)).await;
    assert_eq!((code, &plan["rebootedNodes"], &plan["laterRebootedNodes"]), (3, &json!(0), &json!(3)));
    let bad = json!({"windows": [{"start": "01:00", "end": "02:00", "timeZone": "Europe/Nowhere"}]});
    let (code, plan) = reader.gate("reboot", &file([custom("a"), plain("b")], &bad)).await;
    assert_eq!((code, column(&plan["held"], &["tree", "reason"])), (3, vec!["null InvalidRollout".to_owned()]));

    // With no input, it shows what is waiting.
    world.set_groups(pools.map(custom)).await;
    world.approval("b").await;
    let plan = reader.changes("", "").await;
    assert_eq!(column(&plan["rollout"]["waves"], &["pools", "nodes"]), ["[a,c] 6", "[cnf,gpu,worker] 9", "[b] 3"]);
    world.set_rollout(json!({"approval": null})).await;
    for (written, wave) in [("a,c", &["a", "c"][..]), ("a,c,worker", &["worker", "cnf", "gpu"]), ("a,b,c,worker", &[])]
    {
        world.until_policy(written).await;
        for pool in wave {
            world.settle_pool(pool).await;
        }
        for pool in wave.iter().filter(|pool| pools.contains(pool)) {
            world.prove(pool, "rte.process").await;
        }
    }
}

#[scenario(real)]
async fn a_pool_s_nodes_count_in_the_wave_that_reboots_them(mut world: World) {
    let (reader, pools) = (Reader::of(&world, &["*"]).await, ["canary", "worker"]);
    let rollout = json!({"maxRebootingPools": 1});
    world.available_with(&pools, pools.map(plain)).await;
    world.inherit_from_worker("canary").await;
    let waves = async |groups: [Value; 2]| {
        column(&reader.changes("-f -", &file(groups, &rollout)).await["rollout"]["waves"], &["pools", "nodes"])
    };
    assert_eq!(waves(pools.map(custom)).await, ["[canary] 3", "[worker] 3"]);
    world.set_groups(pools.map(custom)).await;
    world.converge(&pools).await;
    // The canary would inherit the policy until worker's goes, so that goes first.
    assert_eq!(waves(pools.map(plain)).await, ["[worker] 3", "[canary] 3"]);
}

#[scenario(real)]
async fn a_token_in_the_input_counts_and_a_misspelt_order_is_named(mut world: World) {
    let (reader, mut rollout) = (Reader::of(&world, &["*"]).await, json!({"approval": "Manual"}));
    world.available_under(&["a", "b"], rollout.clone()).await;
    world.set_groups(["a", "b"].map(custom)).await;
    let (approval, mut approved) = (world.approval("a").await, resource(["a", "b"].map(custom)));
    approved["spec"]["rollout"] = rollout.clone();
    approved["metadata"]["annotations"] = json!({approval["annotation"].as_str().unwrap(): approval["token"]});
    assert_eq!(reader.changes("-f -", &documents([&approved])).await["rollout"]["approvals"], json!(["b"]));

    rollout["order"] = json!(["canry"]);
    let text = reader.plan("-f -", &file(["a", "b"].map(custom), &rollout)).await.stdout;
    assert!(text.contains(r#"spec.rollout.order[0]: "canry" is not the name of a pool"#), "{text}");
}
