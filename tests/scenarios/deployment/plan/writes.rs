//! The writes that a plan lists, held to those that the operator then makes.

use std::collections::BTreeSet;

use coppice_sandbox::{Verb, scenario};
use serde_json::{Value, json};

use super::user::{Reader, column, file};
use crate::{
    deployment::{
        process::OPENSHIFT,
        tools::{admin, coppice, kubectl, run},
    },
    kinds::{DAEMON_SET, NODE, OPERATOR, POOL, SCHEDULER, global},
    stage::{ROLE_LABEL, custom, exporter, machine_config, plain, with_period},
    world::{IMAGE, NAMESPACE, ROOT, World},
};

const NEW_UID: &str = "00000000-0000-0000-0000-000000000000";

/// Whether `live` is `planned` but for what the server adds.
fn fulfils(live: &Value, planned: &Value) -> bool {
    match (live, planned) {
        (_, Value::Object(fields)) => fields.iter().all(|(key, planned)| {
            ["resourceVersion", "managedFields", "status", "uid"].contains(&key.as_str())
                || key.ends_with("generation")
                || fulfils(&live[key], planned)
        }),
        (Value::Array(live), Value::Array(planned)) => {
            live.len() == planned.len() && live.iter().zip(planned).all(|(live, planned)| fulfils(live, planned))
        }
        // The uid of a resource that has yet to be created.
        (Value::String(live), Value::String(planned)) if planned.ends_with(NEW_UID) => {
            live.len() == planned.len() && live.starts_with(&planned[..planned.len() - NEW_UID.len()])
        }
        _ => live == planned,
    }
}

/// Lets the operator finish, and compares its requests and their results with the plan.
async fn carry_out(world: &mut World, plan: &Value, pools: &[&str]) {
    world.proxy.clear();
    world.start();
    world.converge(pools).await;
    let requests = |world: &World| {
        let writes = world.proxy.writes().into_iter();
        writes.filter(|request| !request.resource.starts_with("numaresources")).collect::<Vec<_>>()
    };
    let expected = plan["writes"].as_array().unwrap().len();
    world.until(async || requests(world).len() >= expected, true).await;
    world.quiet().await;
    world.stop().await;

    let mut planned = BTreeSet::new();
    for write in plan["writes"].as_array().unwrap() {
        let [action, kind, name] = ["action", "kind", "name"].map(|key| write[key].as_str().unwrap());
        let plural = kind.to_lowercase().trim_end_matches('s').replace("policy", "policie") + "s";
        if let Some(api_version) = write["object"]["apiVersion"].as_str() {
            let mut kind = global(api_version.to_owned().leak(), "", plural.clone().leak());
            kind.namespaced = !write["namespace"].is_null();
            let live = world.get(kind, name).await;
            assert!(fulfils(&live, &write["object"]), "planned {}\nfound {live}", write["object"]);
        }
        planned.insert(format!("{action} {plural} {name}"));
    }
    let sent = requests(world).into_iter().map(|request| {
        let action =
            if request.verb == Verb::Patch { "change".into() } else { format!("{:?}", request.verb).to_lowercase() };
        format!("{action} {} {}", request.resource, request.name.unwrap())
    });
    assert_eq!(sent.collect::<BTreeSet<_>>(), planned);
}

#[scenario(real)]
async fn the_operator_writes_what_the_plan_said(mut world: World) {
    let reader = Reader::of(&world, &["*"]).await;
    world.add_pools(&["a", "b", "c", "d"]).await;
    let first = file([custom("a"), plain("b"), custom("c"), plain("d")]);
    let plan = reader.changes(&format!("-f - -n {NAMESPACE}"), &first).await;
    assert_eq!(column(&plan["resources"], &["action", "name"]), [format!("create {ROOT}")]);
    assert_eq!(column(&plan["reboots"], &["pool", "nodes"]), ["a 3", "c 3"]);
    kubectl(&world, "apply -f -", &first).await.ok();
    carry_out(&mut world, &plan, &["a", "b", "c", "d"]).await;

    // From here on the namespace is the one in the status.
    let fetched = kubectl(&world, "get numaresop -o yaml --show-managed-fields", "").await.ok();
    for same in [&first, &fetched] {
        assert!(reader.plan("-f -", same).await.ok().ends_with("\nNo changes. No node would reboot.\n"));
    }

    let second = file([plain("a"), with_period(plain("b"), "1m"), plain("d")]);
    let plan = reader.changes("-f -", &second).await;
    assert_eq!(
        (column(&plan["reboots"], &["pool"]), &plan["rebootedNodes"]),
        (vec!["a".into(), "c".into()], &json!(6))
    );
    let pods = [("restart", "a"), ("restart", "b"), ("stop", "c")]
        .map(|(effect, pool)| format!("{effect} {} 3", exporter(pool)));
    assert_eq!(column(&plan["pods"], &["effect", "name", "count"]), pods);
    let text = reader.plan("-f -", &second).await.stdout;
    assert!(text.contains(r#".args[--sleep-interval]: "--sleep-interval=10s" -> "--sleep-interval=1m0s""#), "{text}");
    assert!(text.ends_with("0 to create, 2 to change, 3 to delete. 6 nodes in 2 pools would REBOOT.\n"), "{text}");
    kubectl(&world, "apply -f -", &second).await.ok();
    carry_out(&mut world, &plan, &["a", "b", "c", "d"]).await;
    reader.plan("", "").await.ok();

    // As with kubectl, an annotation that the file never had stays.
    let pause = json!({"config.numa-operator.openshift.io/pause-reconciliation": "enabled"});
    world.patch(OPERATOR, ROOT, json!({"metadata": {"annotations": pause}})).await;
    let plan = reader.changes("-f -", &first).await;
    assert_eq!(
        (column(&plan["held"], &["reason"]), &plan["writes"]),
        (vec!["ReconciliationPaused".into()], &json!([]))
    );
}

#[scenario(real)]
async fn a_plan_counts_inheriting_pools_and_says_what_is_held_back(mut world: World) {
    let reader = Reader::of(&world, &["*"]).await;
    world.available_with(&["worker", "old"], [plain("worker"), custom("old")]).await;
    world.stop().await;
    world.add_pools(&["heir", "paused-heir"]).await;
    for pool in ["heir", "paused-heir"] {
        let roles = [json!({"key": ROLE_LABEL, "operator": "In", "values": ["worker", pool]})];
        let selector = json!({"matchLabels": null, "matchExpressions": roles});
        world.patch(POOL, pool, json!({"spec": {"machineConfigSelector": selector, "paused": pool != "heir"}})).await;
    }

    let input = file([custom("worker"), custom("paused-heir"), custom("olde")]);
    let plan = reader.changes("-f -", &input).await;
    assert_eq!(column(&plan["reboots"], &["pool", "paused"]), ["heir false", "paused-heir true", "worker false"]);
    assert_eq!(column(&plan["writes"], &["name"]), [machine_config("worker"), exporter("worker")]);
    assert_eq!(
        column(&plan["held"], &["tree", "reason"]),
        ["paused-heir MachineConfigPoolPaused", "olde ValidationErrorUnderNodeGroups"]
    );
    let text = reader.plan("-f -", &input).await.stdout;
    assert!(
        text.ends_with("6 nodes in 2 pools would REBOOT now, and 3 once paused pools are resumed. 2 held back.\n"),
        "{text}"
    );
}

#[scenario(real)]
async fn a_plan_without_a_file_previews_a_takeover(mut world: World) {
    let reader = Reader::of(&world, &["*"]).await;
    world.available_with(&["a", "b"], [custom("a"), plain("b")]).await;
    world.stop().await;
    // What another operator might have left: a child without an owner, and a template that differs.
    world
        .patch(crate::kinds::MACHINE_CONFIG, &machine_config("a"), json!({"metadata": {"ownerReferences": null}}))
        .await;
    world.patch(DAEMON_SET, &exporter("b"), json!({"spec": {"template": {"spec": {"priorityClassName": null}}}})).await;
    let plan = reader.changes("", "").await;
    assert_eq!(column(&plan["writes"], &["name"]), [machine_config("a"), exporter("b")]);
    assert_eq!(
        column(&plan["writes"][1]["fields"], &["path", "to"]),
        ["spec.template.spec.priorityClassName system-node-critical"]
    );
    assert_eq!((column(&plan["pods"], &["name"]), &plan["reboots"]), (vec![exporter("b")], &json!([])));
    carry_out(&mut world, &plan, &["a", "b"]).await;
}

#[scenario(real)]
async fn a_plan_that_would_be_wrong_is_an_error(mut world: World) {
    let admin = Reader(admin(&world).into());
    let fails = async |who: &Reader, flags: &str, input: &str, hint: &str| {
        let planned = who.plan(flags, input).await;
        assert!(
            planned.code == 2 && planned.stdout.is_empty() && planned.stderr.contains(hint),
            "{flags}: {planned:?}"
        );
    };
    let input = file([plain("a")]);
    fails(&admin, "", "", "to take over; give one with -f").await;
    fails(&admin, "-f - -n numa", &input, r#"namespace "numa" does not exist"#).await;
    fails(&admin, "-f -", &input.replace("poolName", "poolNmae"), r#"did you mean "poolName"?"#).await;
    fails(&admin, "-f -", "{apiVersion: v1, kind: Secret, metadata: {name: key}}", "only Secret key").await;
    fails(&admin, "--context other", "", "other").await;

    world.available_with(&["a"], [plain("a")]).await;
    world.stop().await;
    fails(&admin, "-n default", "", &format!(r#"works in namespace "{NAMESPACE}", not in "default""#)).await;
    let half_blind = Reader::of(&world, &["nodetopology.openshift.io"]).await;
    fails(&half_blind, "", "", "forbidden").await;
}

#[scenario(real)]
async fn a_plan_covers_the_scheduler(mut world: World) {
    world.put(NODE, "cp", json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}})).await;
    world.available_with(&["a"], [plain("a")]).await;
    world.stop().await;
    let image = "example.test/scheduler@sha256:55d3fe347f35c257b6f828ec0da1aeef057f723bbcec1576d4d0f9018fb74fe7";
    let (metadata, spec) = (json!({"name": "numaresourcesscheduler"}), json!({"imageSpec": image}));
    let input =
        json!({"apiVersion": SCHEDULER.api_version, "kind": SCHEDULER.name, "metadata": metadata, "spec": spec});
    let plan = Reader::of(&world, &["*"]).await.changes("-f -", &input.to_string()).await;
    assert_eq!(
        (&plan["pods"][0]["effect"], &plan["pods"][0]["name"]),
        (&json!("start"), &json!("secondary-scheduler"))
    );

    world.cluster.apply(&input).await.unwrap();
    carry_out(&mut world, &plan, &["a"]).await;
}

#[scenario(real)]
async fn a_plan_names_the_exporter_image_and_its_source(mut world: World) {
    world.available_with(&["a"], [plain("a")]).await;
    world.stop().await;
    let plan = async |flags: &str| {
        run(coppice(admin(&world)).args(format!("plan {OPENSHIFT} {flags}").split_whitespace()), "").await.stdout
    };
    let text = plan("").await;
    assert!(text.contains(&format!("Exporter image: {IMAGE} (recorded from an earlier --image-exporter)\n")), "{text}");
    let moved: Value = serde_json::from_str(&plan("--image-exporter=example.test/other:2 -o json").await).unwrap();
    assert_eq!(moved["exporterImage"], json!({"image": "example.test/other:2", "source": "Flag"}));
    assert_eq!(column(&moved["pods"], &["effect"]), ["restart"]);
}
