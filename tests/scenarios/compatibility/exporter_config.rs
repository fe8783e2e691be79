//! From a pool's KubeletConfig to its exporter's file, and to the hash that restarts its pods.

use coppice_sandbox::scenario;
use serde_json::{Value, json};

use super::moves::*;
use crate::{
    kinds::{DAEMON_SET, OPERATOR, POOL},
    stage::{ROLE_LABEL, exporter, plain, pool_condition},
    world::{ROOT, World},
};

#[scenario(memory, real)]
async fn the_order_of_creation_makes_no_difference(mut world: World) {
    world.start();
    let mut groups = Vec::new();
    // Each pool is named for the order of its KubeletConfig, itself and its group.
    for pool in ["kpg", "kgp", "pkg", "pgk", "gkp", "gpk"] {
        for step in pool.chars() {
            match step {
                'k' => drop(world.put(KUBELET_CONFIG, pool, kubelet_config(&[pool], policy("restricted"))).await),
                'p' => world.add_pools(&[pool]).await,
                _ => {
                    groups.push(plain(pool));
                    world.set_groups(groups.clone()).await;
                    world.until(async || world.verdict().await.is_empty(), false).await;
                }
            }
        }
        until_file(&world, pool, Some(&file_with("restricted"))).await;
        let template = async |pool| world.template(pool, "").await.to_string().replace(pool, "pool");
        assert_eq!(template(pool).await, template("kpg").await);
    }
}

#[scenario(memory, real)]
async fn a_change_rolls_only_its_own_pool(mut world: World) {
    world.put(KUBELET_CONFIG, "a", kubelet_config(&["a"], policy("restricted"))).await;
    world.put(KUBELET_CONFIG, "b", kubelet_config(&["b"], policy("best-effort"))).await;
    world.available_with(&["a", "b"], [plain("a"), plain("b")]).await;
    until_file(&world, "b", Some(&file_with("best-effort"))).await;
    let patch_a = format!("Patch {}", exporter("a"));

    world.patch(KUBELET_CONFIG, "a", json!({"spec": {"kubeletConfig": {"maxPods": 500}}})).await;
    world.patch(KUBELET_CONFIG, "a", json!({"spec": {"kubeletConfig": {"topologyManagerScope": "pod"}}})).await;
    let file = file_with("restricted") + "  topologyManagerScope: pod\n";
    until_file(&world, "a", Some(&file)).await;

    // An edit by hand is undone before any pod restarts for it.
    let labels = json!({"nodegroup.nodetopology.openshift.io/machineconfigpool": "wrong", "team": "edge"});
    world.patch(CONFIG_MAP, &exporter("a"), json!({"data": {"config.yaml": "{}", "extra": ""}})).await;
    world.until(async || world.field(CONFIG_MAP, &exporter("a"), "/data").await, json!({"config.yaml": file})).await;
    world.patch(CONFIG_MAP, &exporter("a"), json!({"metadata": {"labels": labels}})).await;
    let mended = json!({
        "nodegroup.nodetopology.openshift.io/machineconfigpool": "a",
        "numaresourcesoperator.nodetopology.openshift.io/name": ROOT,
        "team": "edge",
    });
    world.until(async || world.field(CONFIG_MAP, &exporter("a"), "/metadata/labels").await, mended).await;
    world.delete(CONFIG_MAP, &exporter("a")).await;
    until_file(&world, "a", Some(&file)).await;
    world.quiet().await;
    assert_eq!(world.writes(DAEMON_SET), [&*patch_a]);

    world.delete(KUBELET_CONFIG, "a").await;
    until_file(&world, "a", None).await;
    world.quiet().await;
    assert_eq!(world.writes(DAEMON_SET), [&*patch_a, &patch_a]);
    assert!(world.writes(CONFIG_MAP).iter().all(|write| write.ends_with(&exporter("a"))));
}

#[scenario(memory, real)]
async fn the_newest_kubelet_config_that_sets_a_topology_key_wins(mut world: World) {
    let created = async |world: &World, name: &str, payload| {
        world.put(KUBELET_CONFIG, name, kubelet_config(&["a"], payload)).await["metadata"]["creationTimestamp"].clone()
    };
    let first = created(&world, "z-first", policy("restricted")).await;
    // Creation times are in whole seconds, so this one is made again until it is the newer.
    created(&world, "m-second", json!({})).await;
    let make_again = async || {
        world.delete(KUBELET_CONFIG, "m-second").await;
        created(&world, "m-second", policy("best-effort")).await == first
    };
    world.until(make_again, false).await;
    world.available_with(&["a"], [plain("a")]).await;
    until_file(&world, "a", Some(&file_with("best-effort"))).await;

    created(&world, "zz-unrelated", json!({"maxPods": 500})).await;
    world.patch(KUBELET_CONFIG, "z-first", json!({"spec": {"kubeletConfig": policy("none")}})).await;
    world.quiet().await;
    world.stop().await;
    world.start();
    world.until_reason("a", "Done").await;
    assert!(world.writes(CONFIG_MAP).is_empty() && world.writes(DAEMON_SET).is_empty());

    // Of two from the same second the later name wins, so this one does either way.
    created(&world, "n-third", policy("single-numa-node")).await;
    until_file(&world, "a", Some(&file_with("single-numa-node"))).await;
    for (deleted, file) in
        [("n-third", file_with("best-effort")), ("m-second", file_with("none")), ("z-first", "kubelet: {}\n".into())]
    {
        world.delete(KUBELET_CONFIG, deleted).await;
        until_file(&world, "a", Some(&file)).await;
    }
}

#[scenario(memory, real)]
async fn the_file_follows_selectors_and_leaves_with_its_group(mut world: World) {
    let selector = json!({"matchLabels": {"tuned": "yes"}});
    let spec = json!({"machineConfigPoolSelector": selector, "kubeletConfig": policy("restricted")});
    world.put(KUBELET_CONFIG, "tuned", json!({"spec": spec})).await;
    world.available_with(&["a", "b", "c"], [plain("a"), plain("b"), plain("c")]).await;
    let label =
        async |pool, value: Value| world.patch(POOL, pool, json!({"metadata": {"labels": {"tuned": value}}})).await;
    for pool in ["a", "b"] {
        label(pool, "yes".into()).await;
        until_file(&world, pool, Some(&file_with("restricted"))).await;
    }

    let excludes = json!([{"namespace": "*", "name": "job-*"}, {"name": "123"}]);
    world.patch(OPERATOR, ROOT, json!({"spec": {"podExcludes": excludes}})).await;
    let list = "podExclude:\n- namePattern: job-*\n  namespacePattern: '*'\n\
                - namePattern: \"123\"\n  namespacePattern: \"\"\n";
    until_file(&world, "a", Some(&(file_with("restricted") + list))).await;
    until_file(&world, "c", Some(&format!("kubelet: {{}}\n{list}"))).await;

    label("a", Value::Null).await;
    until_file(&world, "a", Some(&format!("kubelet: {{}}\n{list}"))).await;
    world.patch(OPERATOR, ROOT, json!({"spec": {"podExcludes": null}})).await;
    until_file(&world, "a", None).await;
    world.set_groups([plain("a"), plain("c")]).await;
    world.until(async || world.exists(CONFIG_MAP, &exporter("b")).await, false).await;
}

#[scenario(memory, real)]
async fn odd_kubelet_configs_affect_only_their_own_pools(mut world: World) {
    world.put(KUBELET_CONFIG, "b", kubelet_config(&["b"], policy("restricted"))).await;
    world.available_with(&["a", "b"], [plain("a"), plain("b")]).await;
    let malformed = json!({"matchExpressions": [{"key": ROLE_LABEL, "operator": "Among", "values": ["a"]}]});
    for (name, spec) in [
        ("blank", json!({})),
        ("no-payload", json!({"machineConfigPoolSelector": {"matchLabels": {ROLE_LABEL: "a"}}})),
        ("no-selector", json!({"kubeletConfig": policy("none")})),
        ("empty-selector", json!({"machineConfigPoolSelector": {}, "kubeletConfig": policy("none")})),
        ("other-pool", kubelet_config(&["elsewhere"], json!({"topologyManagerPolicy": 7}))["spec"].clone()),
        ("bad-selector", json!({"machineConfigPoolSelector": malformed, "kubeletConfig": policy("none")})),
    ] {
        world.put(KUBELET_CONFIG, name, json!({"spec": spec})).await;
    }
    world.quiet().await;
    world.until_verdict("Available").await;
    assert!(world.writes(CONFIG_MAP).is_empty() && world.writes(DAEMON_SET).is_empty());

    world.put(KUBELET_CONFIG, "b", kubelet_config(&["b"], json!({"topologyManagerScope": ["pod"]}))).await;
    let problem = r#"KubeletConfig b: spec.kubeletConfig.topologyManagerScope: ["pod"] is not a string"#;
    world.until_verdict(&format!("Degraded/InternalError: 1/2 completed, 1/2 failed; {problem}")).await;
    world.put(KUBELET_CONFIG, "a", kubelet_config(&["a"], policy("best-effort"))).await;
    until_file(&world, "a", Some(&file_with("best-effort"))).await;
    until_file(&world, "b", Some(&file_with("restricted"))).await;
}

#[scenario(memory, real)]
async fn a_file_made_by_hand_is_kept_and_hashed(mut world: World) {
    world.available_with(&["a"], [plain("a")]).await;
    let file = "resourceExclude:\n  '*': [memory]\n";
    world.put(CONFIG_MAP, &exporter("a"), json!({"data": {"config.yaml": file}})).await;
    until_file(&world, "a", Some(file)).await;
    world.set_groups([]).await;
    world.until(async || world.exists(DAEMON_SET, &exporter("a")).await, false).await;
    world.quiet().await;
    assert_eq!(world.writes(CONFIG_MAP), [""; 0]);
}

#[scenario(memory, real)]
async fn a_file_made_by_hand_gains_only_what_it_lacks_and_stays_the_admins(mut world: World) {
    let (name, theirs) =
        (exporter("a"), "# Ours.\nresourceExclude: {'*': [memory]}\nkubelet: {topologyManagerScope: pod}\n");
    let by_hand = json!({"metadata": {"labels": {"team": "edge"}}, "data": {"config.yaml": theirs, "notes": "why"}});
    world.put(CONFIG_MAP, &name, by_hand.clone()).await;
    world.available_with(&["a"], [plain("a")]).await;
    let hash = async |world: &World| world.template("a", "/metadata/annotations/configmap.hash").await;
    let first = hash(&world).await;

    world.patch(OPERATOR, ROOT, json!({"spec": {"podExcludes": [{"namespace": "ci", "name": "x"}]}})).await;
    let kubelet = json!({"topologyManagerPolicy": "restricted", "topologyManagerScope": "container"});
    world.put(KUBELET_CONFIG, "a", kubelet_config(&["a"], kubelet)).await;
    let merged = file_with("restricted")
        + "  topologyManagerScope: pod\npodExclude:\n- namePattern: x\n  namespacePattern: ci\nresourceExclude:\n  '*':\n  - memory\n";
    let data = async |world: &World| world.field(CONFIG_MAP, &name, "/data").await;
    world.until(async || data(&world).await, json!({"config.yaml": merged, "notes": "why"})).await;
    world.quiet().await;
    world.converge(&["a"]).await;
    assert_ne!(hash(&world).await, first);
    if world.status().await["trees"].is_array() {
        world.until_says("a", "was made by hand and says pod, where the nodes run container").await;
    }

    // Their pipeline applies the file again, which restarts nothing.
    world.proxy.clear();
    world.patch(CONFIG_MAP, &name, by_hand.clone()).await;
    world.until(async || data(&world).await["config.yaml"].clone(), &*merged).await;
    world.quiet().await;
    assert_eq!(world.writes(DAEMON_SET), [""; 0]);

    world.patch(CONFIG_MAP, &name, json!({"data": {"config.yaml": "podExclude: all"}})).await;
    let problem = r#"ConfigMap numaresources/numaresourcesoperator-a: config.yaml: podExclude: "all" is not a list"#;
    world.until_verdict(&format!("Degraded/InternalError: 1/1 failed; {problem}")).await;
    assert_eq!(data(&world).await["config.yaml"], "podExclude: all");

    world.patch(CONFIG_MAP, &name, by_hand.clone()).await;
    world.until(async || data(&world).await["config.yaml"].clone(), &*merged).await;
    world.delete(KUBELET_CONFIG, "a").await;
    world.patch(OPERATOR, ROOT, json!({"spec": {"podExcludes": null}})).await;
    world.until(async || (data(&world).await, hash(&world).await), (by_hand["data"].clone(), first)).await;
    let metadata = world.field(CONFIG_MAP, &name, "/metadata").await;
    assert_eq!((&metadata["labels"], &metadata["ownerReferences"]), (&by_hand["metadata"]["labels"], &Value::Null));
    assert!(!metadata["annotations"].to_string().contains("merged"));
}

/// The KubeletConfig controller's move: writes a whole kubelet.conf for the pools of a role.
async fn generate(world: &World, name: &str, role: &str, settings: &str) {
    let source = format!("data:,kind:%20KubeletConfiguration%0A{}", settings.replace(' ', "%20"));
    world.put_file(name, role, "/etc/kubernetes/kubelet.conf", &source).await;
}

#[scenario(memory, real)]
async fn the_file_says_what_the_pool_has_rendered(mut world: World) {
    generate(&world, "01-worker-kubelet", "worker", "").await;
    world.add_bare_pool("edge").await;
    let roles = json!([{"key": ROLE_LABEL, "operator": "In", "values": ["worker", "edge"]}]);
    let selector = json!({"matchLabels": null, "matchExpressions": roles});
    world.patch(POOL, "edge", json!({"spec": {"machineConfigSelector": selector}})).await;
    world.settle_pool("edge").await;
    world.available_with(&["worker"], [plain("worker")]).await;
    world.set_groups([plain("worker"), plain("edge")]).await;
    let pools = ["worker", "edge"];
    world.converge(&pools).await;
    world.proxy.clear();

    // Nothing changes until it is rendered, and then the pool that inherits it follows too.
    world.put(KUBELET_CONFIG, "numa", kubelet_config(&["worker"], policy("restricted"))).await;
    world.quiet().await;
    assert!(world.writes(CONFIG_MAP).is_empty() && world.writes(DAEMON_SET).is_empty());
    generate(&world, "99-worker-generated-kubelet", "worker", "topologyManagerPolicy: restricted").await;
    for pool in pools {
        world.settle_pool(pool).await;
        until_file(&world, pool, Some(&file_with("restricted"))).await;
    }
    world.converge(&pools).await;

    // A later one replaces the whole file. A paused pool's nodes stay as they are, and so do its exporters.
    world.patch(POOL, "edge", json!({"spec": {"paused": true}})).await;
    world.put(KUBELET_CONFIG, "pods", kubelet_config(&["worker"], json!({"maxPods": 500}))).await;
    generate(&world, "99-worker-generated-kubelet-1", "worker", "maxPods: 500").await;
    world.render_pool("edge").await;
    world.report_pool("edge", 0).await;
    world.settle_pool("worker").await;
    until_file(&world, "worker", Some("kubelet: {}\n")).await;
    world.converge(&["worker"]).await;
    until_file(&world, "edge", Some(&file_with("restricted"))).await;
    world.patch(POOL, "edge", json!({"spec": {"paused": false}})).await;
    world.report_pool("edge", 3).await;
    until_file(&world, "edge", None).await;
}

#[scenario(memory, real)]
async fn until_a_pool_has_rendered_a_file_the_highest_accepted_suffix_stands_in(mut world: World) {
    for (name, suffix, payload) in
        [("a", "10", policy("restricted")), ("b", "11", policy("none")), ("c", "9", policy("best-effort"))]
    {
        let mut config = kubelet_config(&["a"], payload);
        config["metadata"] = json!({"annotations": {"machineconfiguration.openshift.io/mc-name-suffix": suffix}});
        world.put(KUBELET_CONFIG, name, config).await;
    }
    world.patch_status(KUBELET_CONFIG, "b", json!({"conditions": [pool_condition("Failure", "False", "no")]})).await;
    world.available_with(&["a"], [plain("a")]).await;
    until_file(&world, "a", Some(&file_with("restricted"))).await;
}
