//! Input that is wrong is named, and costs nothing that was deployed.

use coppice_sandbox::scenario;
use serde_json::{Value, json};

use crate::{
    kinds::{DAEMON_SET, Kind, OPERATOR, POOL},
    stage::{NODES, ROLE_LABEL, custom, exporter, plain, with_period},
    world::{ROOT, World},
};

const INVALID: &str = "Degraded/ValidationErrorUnderNodeGroups: ";

fn by_role(role: &str) -> Value {
    json!({"machineConfigPoolSelector": {"matchLabels": {ROLE_LABEL: role}}})
}

#[scenario(memory, real)]
async fn a_missing_pool_fails_its_group_until_it_is_created(mut world: World) {
    world.add_pools(&["b"]).await;
    world.set_groups([plain("a"), plain("b")]).await;
    world.start();
    world.report_pods("b", NODES, NODES).await;
    let problem = r#"nodeGroups[0].poolName: failed to find MachineConfigPool for the node group "a""#;
    world.until_verdict(&format!("{INVALID}1/2 completed, 1/2 failed; {problem}")).await;
    world.add_pools(&["a"]).await;
    world.converge(&["a"]).await;

    world.delete(POOL, "a").await;
    world.until_verdict(&format!("{INVALID}1/2 completed, 1/2 failed; {problem}")).await;
    world.quiet().await;
    assert!(world.exists(DAEMON_SET, &exporter("a")).await);
}

#[scenario(memory, real)]
async fn a_period_in_days_fails_its_group_and_keeps_its_exporter(mut world: World) {
    world.available_with(&["a", "b"], [custom("a"), plain("b")]).await;
    world.set_groups([with_period(custom("a"), "1d"), with_period(plain("b"), "90s")]).await;
    world.until_period("b", "1m30s").await;
    world.report_pods("b", NODES, NODES).await;
    let problem = r#"nodeGroups[0].config.infoRefreshPeriod: "1d" is not a duration such as 30s or 1h15m (units: ns, us, ms, s, m, h)"#;
    world.until_verdict(&format!("{INVALID}1/2 completed, 1/2 failed; {problem}")).await;
    assert_eq!(world.child_writes(), ["Patch numaresourcesoperator-b"]);

    world.set_groups([with_period(custom("a"), "24h"), with_period(plain("b"), "90s")]).await;
    world.until_period("a", "24h0m0s").await;
    world.converge(&["a"]).await;
}

#[scenario(memory, real)]
async fn each_malformed_group_is_named_while_the_others_go_on(mut world: World) {
    world.available_with(&["a", "b"], [custom("a"), plain("b")]).await;
    let nine: serde_json::Map<_, _> = (0..9).map(|n| (format!("key{n}"), json!("x"))).collect();
    let bad_operator = json!({"matchExpressions": [{"key": "role", "operator": "Is", "values": ["a"]}]});
    for (group, problem) in [
        (json!({}), "nodeGroups[0]: node group 0 missing any pool specifier"),
        (
            json!({"poolName": "a", "machineConfigPoolSelector": {}}),
            "nodeGroups[0]: node group 0 must have only a single specifier set",
        ),
        (plain(""), "nodeGroups[0].poolName: pool name for pool #0 cannot be empty"),
        (plain("../A b"), r#"nodeGroups[0].poolName: "../A b" is not a valid pool name"#),
        (
            json!({"poolName": "a", "annotations": nine}),
            "nodeGroups[0].annotations: pool #0 has too many annotations 9 max 8",
        ),
        (with_period(plain("a"), "-5s"), r#"nodeGroups[0].config.infoRefreshPeriod: "-5s" is negative"#),
        (
            json!({"machineConfigPoolSelector": bad_operator}),
            r#"nodeGroups[0].machineConfigPoolSelector.matchExpressions[0].operator: "Is" is not"#,
        ),
        (
            by_role("nobody"),
            "nodeGroups[0].machineConfigPoolSelector: failed to find MachineConfigPool for the node group",
        ),
    ] {
        world.set_groups([group, plain("b")]).await;
        let start = format!("{INVALID}1/2 completed, 1/2 failed; {problem}");
        world.until(async || world.verdict().await.chars().take(start.len()).collect::<String>(), start.as_str()).await;
    }
    world.set_groups([custom("a"), plain("b")]).await;
    world.until_verdict("Available").await;
    assert_eq!(world.child_writes(), [""; 0]);
}

#[scenario(memory, real)]
async fn groups_that_contest_a_pool_both_fail_and_touch_nothing(mut world: World) {
    world.available_with(&["a", "b"], [custom("a"), plain("b")]).await;
    for (first, second, problem) in [
        (plain("a"), custom("a"), r#".poolName: the pool name "a" has duplicates"#.to_owned()),
        (
            by_role("a"),
            by_role("a"),
            format!(r#".machineConfigPoolSelector: the selector "{ROLE_LABEL}=a" has duplicates"#),
        ),
        (by_role("a"), custom("a"), r#": the MachineConfigPool "a" selected by at least two node groups"#.to_owned()),
    ] {
        world.set_groups([first, plain("b"), second]).await;
        let both = format!("nodeGroups[0]{problem}; see nodeGroups[2]\nnodeGroups[2]{problem}; see nodeGroups[0]");
        world.until_verdict(&format!("{INVALID}1/3 completed, 2/3 failed; {both}")).await;
    }
    world.quiet().await;
    assert_eq!(world.child_writes(), [""; 0]);
}

#[scenario(memory, real)]
async fn several_pools_are_deployed_and_degraded_until_annotated(mut world: World) {
    world.add_pools(&["a", "b", "c"]).await;
    let mut group = custom("");
    group["poolName"] = Value::Null;
    group["machineConfigPoolSelector"] =
        json!({"matchExpressions": [{"key": ROLE_LABEL, "operator": "In", "values": ["b", "a"]}]});
    world.set_groups([group]).await;
    world.start();
    world.until_verdict("Progressing/MachineConfigPoolIsUpdating: 1/1 updating; a is updating").await;
    world.settle_pool("a").await;
    world.until_verdict("Progressing/MachineConfigPoolIsUpdating: 1/1 updating; b is updating").await;
    assert_eq!(world.writes(DAEMON_SET), [""; 0]);
    world.settle_pool("b").await;
    world.report_pods("a", NODES, NODES).await;
    world.report_pods("b", NODES, NODES).await;
    let objection = "found multiple pools matches for node group nodeGroups[0] but expected one. Pools found [a b]";
    world.until_verdict(&format!("{INVALID}{objection}")).await;
    assert!(world.step("a,b").unwrap().is_done());

    let annotations = json!({"config.node.openshift-kni.io/multiple-pools-per-tree": "enabled"});
    world.patch(OPERATOR, ROOT, json!({"metadata": {"annotations": annotations}})).await;
    world.until_verdict("Available").await;

    // A pool that stops matching takes its own objects along, and no others.
    world.proxy.clear();
    world.patch(POOL, "b", json!({"metadata": {"labels": {ROLE_LABEL: "other"}}})).await;
    world
        .until(async || world.child_writes(), ["Delete numaresourcesoperator-b", "Delete 51-numaresourcesoperator-b"])
        .await;
    world.until_reason("a", "Done").await;
}

#[scenario(memory, real)]
async fn a_pool_that_cannot_take_exporters_is_not_rebooted_for_them(mut world: World) {
    world.add_pools(&["a"]).await;
    world.patch(POOL, "a", json!({"spec": {"nodeSelector": null}})).await;
    world.set_groups([custom("a")]).await;
    world.start();
    world
        .until_verdict(
            "Degraded/InternalError: 1/1 failed; MachineConfigPool a: spec.nodeSelector: it is empty or not set",
        )
        .await;
    assert_eq!(world.child_writes(), [""; 0]);
}

#[scenario(memory, real)]
async fn a_custom_image_is_refused_unless_allowed(mut world: World) {
    world.available_with(&["a"], [plain("a")]).await;
    world.patch(OPERATOR, ROOT, json!({"spec": {"imageSpec": "example.test/own:2", "nodeGroups": []}})).await;
    world.until_verdict("Degraded/CustomUserImage: custom operand image is not supported: example.test/own:2").await;
    world.quiet().await;
    assert_eq!(world.child_writes(), [""; 0]);
    assert_eq!(world.status().await["daemonsets"][0]["name"], exporter("a"));

    world.stop().await;
    world.set_groups([plain("a")]).await;
    world.settings.allow_image_spec = true;
    world.start();
    world.until(async || world.template("a", "/spec/containers/1/image").await, "example.test/own:2").await;
    assert_eq!(world.template("a", "/spec/containers/0/securityContext/runAsUser").await, 0);
}

#[scenario(memory, real)]
async fn a_resource_with_another_name_is_degraded_and_gets_nothing(mut world: World) {
    world.add_pools(&["a"]).await;
    let alpha = Kind { api_version: "nodetopology.openshift.io/v1alpha1", ..OPERATOR };
    world.put(alpha, "mine", json!({"spec": {"nodeGroups": [by_role("a")]}})).await;
    world.start();
    // What is sent, since the Go operator's CRD refuses even the status of an object with another name.
    let reason =
        |write: &coppice_sandbox::Request| write.body.as_ref().unwrap()["status"]["conditions"][3]["reason"].clone();
    let sent = async || world.proxy.writes().first().map(reason).unwrap_or_default();
    world.until(sent, "IncorrectNUMAResourcesOperatorResourceName").await;
    if std::env::var_os("COPPICE_TEST_CRDS").is_none() {
        world.until(async || world.field(OPERATOR, "mine", "/status/conditions/3/status").await, "True").await;
    }
    assert!(world.proxy.writes().iter().all(|write| write.subresource.as_deref() == Some("status")));
}

#[scenario(memory, real)]
async fn a_paused_resource_gets_no_write_at_all(mut world: World) {
    world.available_with(&["a", "b"], [plain("a"), plain("b")]).await;
    let pause = |value: &str| json!({"metadata": {"annotations": {"config.numa-operator.openshift.io/pause-reconciliation": value}}});
    world.patch(OPERATOR, ROOT, pause("enabled")).await;
    world.until(async || world.step("a"), None).await;
    world.set_groups([plain("a")]).await;
    world.delete(DAEMON_SET, &exporter("a")).await;
    world.quiet().await;
    assert_eq!(world.proxy.writes().len(), 0);

    world.patch(OPERATOR, ROOT, pause("disabled")).await;
    world.converge(&["a"]).await;
    assert!(!world.exists(DAEMON_SET, &exporter("b")).await);
}

#[scenario(memory, real)]
async fn a_resource_without_a_spec_is_available(mut world: World) {
    world.put(OPERATOR, ROOT, json!({})).await;
    world.start();
    world.until_verdict("Available").await;
}

#[scenario(memory)]
async fn more_groups_than_the_limit_are_refused(mut world: World) {
    world.set_groups((0..10_001).map(|number| plain(&format!("p{number}")))).await;
    world.start();
    world.until_verdict(&format!("{INVALID}nodeGroups: 10001 groups are more than the limit of 10000")).await;
}
