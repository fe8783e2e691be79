//! Pods that a change stops, held to what kube-controller-manager then does.

use coppice_operator::Platform;
use coppice_sandbox::scenario;
use serde_json::{Value, json};

use super::user::{column, documents, object, resource};
use crate::{
    deployment::tools::{admin, coppice, run},
    harness::crds,
    kinds::{DAEMON_SET, DEPLOYMENT, NODE, SCHEDULER},
    stage::{exporter, plain},
    world::{IMAGE, NAMESPACE, World},
};

#[scenario(real(controllers = ["daemonset", "deployment", "replicaset"]))]
async fn pods_that_a_change_stops_are_not_said_to_restart(mut world: World) {
    world.cluster.install_crds(crds(Platform::Kubernetes)).await.unwrap();
    world.cluster.create_namespace(NAMESPACE).await.unwrap();
    (world.settings.platform, world.settings.version) = (Platform::Kubernetes, None);
    let taint = json!({"key": "dedicated", "value": "radio", "effect": "NoExecute"});
    for (node, pool, is_tainted) in [("a-1", "a", true), ("a-2", "a", false), ("a-3", "a", false), ("b-1", "b", true)] {
        let labels = json!({&world.settings.pool_label: pool, "node-role.kubernetes.io/control-plane": ""});
        world.put(NODE, node, json!({"metadata": {"labels": labels}})).await;
        // This also takes off the taint of a node that is not ready yet.
        world.patch(NODE, node, json!({"spec": {"taints": Value::from_iter(is_tainted.then(|| taint.clone()))}})).await;
    }
    let tolerant = |pool| json!({"poolName": pool, "config": {"tolerations": [taint]}});
    let image = "example.test/scheduler@sha256:55d3fe347f35c257b6f828ec0da1aeef057f723bbcec1576d4d0f9018fb74fe7";
    let scheduler =
        |replicas| object(SCHEDULER, "numaresourcesscheduler", json!({"imageSpec": image, "replicas": replicas}));
    let counts = async |world: &World| {
        let scheduled = async |pool| world.field(DAEMON_SET, &exporter(pool), "/status/currentNumberScheduled").await;
        json!([
            scheduled("a").await,
            scheduled("b").await,
            world.field(DEPLOYMENT, "secondary-scheduler", "/status/replicas").await
        ])
    };
    for object in [resource([tolerant("a"), tolerant("b")]), scheduler(3)] {
        world.cluster.apply(&object).await.unwrap();
    }
    world.start();
    world.until(async || counts(&world).await, json!([3, 1, 3])).await;

    let edited = [resource([plain("a"), plain("b")]), scheduler(2)];
    let line =
        format!("plan --platform=kubernetes --image-exporter={IMAGE} -n {NAMESPACE} -f - -o json --fail-on=restart");
    let planned = run(coppice(admin(&world)).args(line.split(' ')), &documents(&edited)).await;
    assert_eq!(planned.code, 3, "{planned:?}");
    let plan: Value = serde_json::from_str(&planned.stdout).unwrap();
    let [a, b] = ["a", "b"].map(exporter);
    assert_eq!(
        column(&plan["pods"], &["effect", "count", "name"]),
        [format!("restart 2 {a}"), format!("stop 1 {a}"), format!("stop 1 {b}"), "stop 1 secondary-scheduler".into()]
    );
    for object in &edited {
        world.cluster.apply(object).await.unwrap();
    }
    world.until(async || counts(&world).await, json!([2, 0, 2])).await;
}
