//! Every field of both specs: set, changed, given an invalid value, mended, and removed.

use coppice_sandbox::scenario;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use super::snapshot::{Snapshot, difference, snapshot};
use crate::{
    kinds::{DEPLOYMENT, KUBELET_CONFIG, Kind, MACHINE_CONFIG, NODE, OPERATOR, POOL, SCHEDULER},
    stage::{NODES, ROLE_LABEL, machine_config, plain},
    world::{ROOT, World},
};

/// A field, two values that each put the given text somewhere in the cluster, and a value that is wrong.
struct Field(&'static str, (Value, &'static str), (Value, &'static str), Value);

struct Subject {
    kind: Kind,
    name: &'static str,
    base: Value,
}

impl Subject {
    /// Stores the base spec with one field replaced, waits for the operator, and tells whether the API server took it.
    async fn set(&self, world: &World, pointer: &str, value: &Value) -> bool {
        let mut spec = self.base.clone();
        *pointer.split('/').fold(&mut spec, |parent, key| match key.parse::<usize>() {
            Ok(index) => &mut parent[index],
            Err(_) => &mut parent[key],
        }) = value.clone();
        if let Some(group) = spec.pointer_mut("/nodeGroups/0").and_then(Value::as_object_mut) {
            group.retain(|key, value| !value.is_null() && (key != "poolName" || !pointer.ends_with("Selector")));
            if !group.contains_key("machineConfigPoolSelector") {
                group.entry("poolName").or_insert("a".into());
            }
        }
        let path = format!("/apis/{}/{}", self.kind.api_version, self.kind.plural);
        let patch = kube::core::Request::new(path).patch(
            self.name,
            &PatchParams::default(),
            &Patch::Merge(json!({"spec": spec})),
        );
        let accepted = world.admin.request::<Value>(patch.unwrap()).await.is_ok();
        world.quiet().await;
        accepted
    }

    /// The conditions that hold for the present generation.
    async fn holding(&self, world: &World) -> Vec<Value> {
        let root = world.get(self.kind, self.name).await;
        let holds = |condition: &&Value| {
            condition["status"] == "True" && condition["observedGeneration"] == root["metadata"]["generation"]
        };
        root["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(holds)
            .map(|condition| condition["type"].clone())
            .collect()
    }

    async fn check(&self, world: &World, fields: Vec<Field>) {
        let children = async || {
            // A pool must finish its rollout before its DaemonSet shows a change of policy.
            if world.exists(POOL, "a").await {
                world.settle_pool("a").await;
            }
            // Its exporters must run without the policy before that is deleted.
            if world.exists(MACHINE_CONFIG, &machine_config("a")).await {
                world.report_pods("a", NODES, NODES).await;
            }
            // And the scheduler's pods before its Deployment goes back to rolling updates.
            for deployment in world.list(DEPLOYMENT).await {
                let (generation, pods) = (&deployment["metadata"]["generation"], &deployment["spec"]["replicas"]);
                let status = json!({"observedGeneration": generation, "replicas": pods, "updatedReplicas": pods});
                world.patch_status(DEPLOYMENT, "secondary-scheduler", status).await;
                world.quiet().await;
            }
            let mut objects: Snapshot = snapshot(world).await;
            objects.remove("status");
            json!(objects)
        };
        let planned = async || !self.holding(world).await.is_empty();
        world.until(planned, true).await;
        world.quiet().await;
        let base = children().await;
        for Field(pointer, first, second, invalid) in fields {
            for (value, text) in [&first, &second] {
                assert!(self.set(world, pointer, value).await, "{pointer}: {value} was refused");
                world
                    .until(
                        async || (pointer, *text, children().await.to_string().contains(text)),
                        (pointer, *text, true),
                    )
                    .await;
            }
            world.until(planned, true).await;
            world.quiet().await;
            let before = children().await;
            // The API server refuses it, or the operator says so, or (in memory, with no schema) it does not decode.
            if self.set(world, pointer, &invalid).await {
                let holding = self.holding(world).await;
                assert!(holding.is_empty() || holding[0] == "Degraded", "{pointer}: {invalid} gave {holding:?}");
            }
            assert_eq!(difference("", &children().await, &before), None, "{pointer}: {invalid} changed the cluster");
            self.set(world, pointer, &second.0).await;
            world
                .until(async || self.holding(world).await.first().is_some_and(|type_| type_ != "Degraded"), true)
                .await;
            assert_eq!(difference("", &children().await, &before), None, "{pointer} was not mended");

            let top = pointer.split('/').next().unwrap();
            match self.base.get(top).filter(|_| top == "imageSpec") {
                Some(required) => self.set(world, pointer, required).await,
                None => self.set(world, if top == "nodeGroups" { pointer } else { top }, &Value::Null).await,
            };
            world.until(async || difference(&format!("without {pointer}: "), &children().await, &base), None).await;
        }
    }
}

#[scenario(memory, real)]
async fn every_operator_field_takes_effect_and_is_undone(mut world: World) {
    world.settings.allow_image_spec = true;
    world.add_pools(&["b", "c"]).await;
    let kubelet = json!({"machineConfigPoolSelector": {"matchLabels": {ROLE_LABEL: "a"}}, "kubeletConfig": {"topologyManagerScope": "pod"}});
    world.put(KUBELET_CONFIG, "a", json!({"spec": kubelet})).await;
    world.available_with(&["a"], [plain("a")]).await;
    let role = |role| json!({"matchLabels": {ROLE_LABEL: role}});
    let policy = |value| json!({"config.node.openshift-kni.io/selinux-policy": value});
    let nine: serde_json::Map<_, _> = (0..9).map(|n| (format!("key{n}"), json!("x"))).collect();
    let tolerating = |key| json!([{"key": key, "operator": "Exists"}]);
    let fields = vec![
        Field("imageSpec", (json!("one.test/x:1"), "one.test"), (json!("two.test/x:1"), "two.test"), json!(7)),
        Field("logLevel", (json!("Trace"), "-v=6"), (json!("TraceAll"), "-v=8"), json!("Loud")),
        Field(
            "podExcludes",
            (json!([{"name": "one-*"}]), "one-*"),
            (json!([{"namespace": "two-*"}]), "two-*"),
            json!("all"),
        ),
        Field("nodeGroups/0/poolName", (json!("b"), "operator-b"), (json!("c"), "operator-c"), json!("")),
        Field(
            "nodeGroups/0/machineConfigPoolSelector",
            (role("b"), "operator-b"),
            (role("c"), "operator-c"),
            role("-"),
        ),
        Field(
            "nodeGroups/0/annotations",
            (policy("other"), "-v=2"),
            (policy("custom"), r#"required-scc":"resource-topology-exporter""#),
            nine.into(),
        ),
        Field(
            "nodeGroups/0/config/podsFingerprinting",
            (json!("Enabled"), "method=all"),
            (json!("Disabled"), "print=false"),
            json!("On"),
        ),
        Field(
            "nodeGroups/0/config/infoRefreshMode",
            (json!("Events"), "--notify"),
            (json!("PeriodicAndEvents"), "--notify"),
            json!(""),
        ),
        Field(
            "nodeGroups/0/config/infoRefreshPeriod",
            (json!("0"), "interval=0s"),
            (json!("1.5m"), "=1m30s"),
            json!("soon"),
        ),
        Field(
            "nodeGroups/0/config/infoRefreshPause",
            (json!("Disabled"), "-v=2"),
            (json!("Enabled"), "--no-publish"),
            json!(true),
        ),
        Field(
            "nodeGroups/0/config/tolerations",
            (tolerating("one"), r#""one""#),
            (tolerating("two"), r#""two""#),
            json!([{"key": 1}]),
        ),
    ];
    Subject { kind: OPERATOR, name: ROOT, base: json!({"nodeGroups": [plain("a")]}) }.check(&world, fields).await;
}

#[scenario(memory, real)]
async fn every_scheduler_field_takes_effect_and_is_undone(mut world: World) {
    let digest = format!("sha256:{}", "a".repeat(64));
    let image = |host: &str| json!(format!("{host}/scheduler@{digest}"));
    world.settings.scheduler_digests = vec![digest.clone()];
    for node in ["n1", "n2", "n3"] {
        world.put(NODE, node, json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}})).await;
    }
    let kind = SCHEDULER;
    let subject = Subject { kind, name: "numaresourcesscheduler", base: json!({"imageSpec": image("base.test")}) };
    world.put(kind, subject.name, json!({"spec": subject.base})).await;
    world.start();
    let weighing = |name| json!([{"name": name, "weight": 2}]);
    let fields = vec![
        Field("imageSpec", (image("one.test"), "one.test"), (image("two.test"), "two.test"), json!("by.test/tag:1")),
        Field("schedulerName", (json!("one"), "Name: one"), (json!("two"), "Name: two"), json!(7)),
        Field("logLevel", (json!("Trace"), "-v=6"), (json!("TraceAll"), "-v=8"), json!("Loud")),
        Field("cacheResyncPeriod", (json!("7s"), "Seconds: 7"), (json!("1m"), "Seconds: 60"), json!("1d")),
        Field("cacheResyncDebug", (json!("DumpJSONFile"), "PFP_STATUS_DUMP"), (json!("Disabled"), "-v=2"), json!("On")),
        Field(
            "cacheResyncDetection",
            (json!("Relaxed"), "OnlyExclusive"),
            (json!("Aggressive"), "Detect: All"),
            json!("On"),
        ),
        Field(
            "schedulerInformer",
            (json!("Shared"), "Mode: Shared"),
            (json!("Dedicated"), "Mode: Dedicated"),
            json!("Own"),
        ),
        Field(
            "scoringStrategy/type",
            (json!("MostAllocated"), "MostAll"),
            (json!("BalancedAllocation"), "Balanced"),
            json!("Any"),
        ),
        Field(
            "scoringStrategy/resources",
            (weighing("cpu"), "name: cpu"),
            (weighing("memory"), "name: memory"),
            json!([{}]),
        ),
        Field(
            "preemptionMode",
            (json!("Disabled"), "-v=2"),
            (json!("Enabled"), "preemptionMode: Enabled"),
            json!("On"),
        ),
        Field("replicas", (json!(0), r#""replicas":0"#), (json!(2), r#""replicas":2"#), json!(-1)),
    ];
    subject.check(&world, fields).await;
}
