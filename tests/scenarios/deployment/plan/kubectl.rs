//! What a plan reads and merges, held to what kubectl and Helm then store.

use coppice_sandbox::scenario;
use serde_json::{Value, json};

use super::user::{PAUSE, Reader, column, documents, object, paused, resource, with_role};
use crate::{
    deployment::tools::{admin, helm, kubectl},
    kinds::{MACHINE_CONFIG, OPERATOR},
    stage::custom,
    world::{NAMESPACE, ROOT, World},
};

const NAME: &str = "60-site";

/// A MachineConfig whose spec has these lines. The last has no line end.
fn with_lines(lines: &str) -> String {
    let head = format!("apiVersion: {}\nkind: MachineConfig\nmetadata: {{name: {NAME}}}", MACHINE_CONFIG.api_version);
    format!("{head}\nspec:\n config:\n  {}", lines.replace('\n', "\n  "))
}

#[scenario(real)]
async fn yaml_is_read_as_kubectl_reads_it(world: World) {
    let reader = Reader::of(&world, &["*"]).await;
    let scalars = "0644 -0644 +0644 0o644 0O17 0 00 -0 08 0649 0x1F 0X1f -0x1F 0x 0b101 -0b11 0b2 1_000 0_644 _1 1__0 +12 \
        1e3 1E+3 1e 1.0 1. .5 -.5 1.5e-3 1_0.5 0644.0 1e999 . + 1.2.3 1:30 190:20:30 2026-01-02 2026-01-02T03:04:05Z \
        9223372036854775807 0x+1 +-1 inf -inf nan +.nan y Y yes Yes YES yEs n N no No NO on On ON oN off Off OFF true \
        True TRUE tRUE false ~ null Null NULL nULL = '0644' \"0644\" 'yes' \"\" é";
    let scalars: String = scalars.split(' ').map(|scalar| format!("- [{scalar}, end]\n")).collect();
    let cases = [
        format!("scalars:\n{scalars}"),
        "tags: [!!str 0644, !!int '0644', !!float 1, !!bool 'yes', !!binary aGk=, !custom 12, !!str yes]".into(),
        "keys: {y: 1, off: 2, 0644: 3, 1.0: 4, 0x10: 5, 'n': 6, 1.5: 7}".into(),
        "a: &a {k: a, x: a}\nb: &b {k: b, z: b}\nbefore: {k: own, <<: *a}\nafter: {<<: *a, k: own}".into(),
        "a: &a {k: a}\nb: &b {k: b, z: b}\nboth: {<<: [*a, *b]}\nquoted: {'<<': *a}".into(),
        "a: &x 1\nb: *x\nc: &x 2\nd: *x".into(),
        "unit: |\n  [Unit]\n\n  \tA=b # c".into(),
        "keep: |+\n  a\n\nstrip: |-\n  a\n\nfold: >\n  a\n  b\n\n  c\n   d\nindented: |2\n    a\nlast: |+\n  a".into(),
        "plain: a\n  b\n\n  c #d\nsingle: 'a''b\n  c'\ndouble: \"\\x41\\u00e9\\t\\e\\N\\_ \\\n  b\"".into(),
        "url: data:,a%20b#c\nflow: [a:b, 'c, d', {e: f}]\n? long\n: key".into(),
    ];
    let list =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "items": [object(MACHINE_CONFIG, NAME, json!({"a": 1}))]});
    let texts = cases.map(|lines| with_lines(&lines));
    for text in texts.iter().cloned().chain([texts[6].replace('\n', "\r\n"), list.to_string()]) {
        let theirs = kubectl(&world, "create --dry-run=client -o json -f -", &text).await.ok();
        let theirs: Value = serde_json::from_str(&theirs).unwrap();
        let ours = &reader.changes("-f -", &text).await["otherResources"][0]["object"]["spec"];
        let lists =
            [ours, &theirs["spec"]].map(|spec| spec["config"]["scalars"].as_array().cloned().unwrap_or_default());
        for (line, (ours, theirs)) in scalars.lines().zip(lists[0].iter().zip(&lists[1])) {
            assert_eq!(ours, theirs, "{line}");
        }
        assert_eq!(*ours, theirs["spec"], "{text}");
    }

    // What kubectl refuses, or reads in a way that nobody means, is an error.
    let second = format!("{}\n...\n{}", with_lines("a: 1"), with_lines("a: 2"));
    let refused = ["a: .inf", "a: !!int x", "~: a", "<<: 1", "a: *b", "a: &a [*a]", "a: 1\na: 2", "a: 1 #\u{85}  b: 2"];
    for text in refused.map(with_lines).into_iter().chain([second]) {
        let planned = reader.plan("-f -", &text).await;
        assert!(planned.code == 2 && planned.stderr.contains("line "), "{text}: {planned:?}");
    }

    let mode = |mode| {
        let text = with_lines(&format!("storage: {{files: [{{path: /a, mode: {mode}}}]}}"));
        text.replace("{name:", "{labels: {machineconfiguration.openshift.io/role: a}, name:")
    };
    world.add_pools(&["a"]).await;
    for (stored, given, code) in [("0644", "0644", 0), ("420", "0644", 0), ("644", "0644", 3)] {
        kubectl(&world, "apply -f -", &mode(stored)).await.ok();
        assert_eq!(reader.gate("reboot", &mode(given)).await.0, code, "{stored} to {given}");
    }
}

fn config(spec: Value) -> Value {
    with_role(object(MACHINE_CONFIG, NAME, spec), "a")
}

/// The spec that a plan expects to be stored, and whether it says that nodes reboot.
async fn predicted(world: &World, who: &Reader, flags: &str, input: &Value) -> (Value, i32) {
    let (code, plan) = who.gate(&format!("reboot {flags}"), &documents([input])).await;
    let changed = plan["otherResources"].get(0).map(|change| change["object"]["spec"].clone());
    (changed.unwrap_or(world.field(MACHINE_CONFIG, NAME, "/spec").await), code)
}

#[scenario(real)]
async fn each_way_of_applying_after_each_other_stores_what_the_plan_says(world: World) {
    let (reader, admin) = (Reader::of(&world, &["*"]).await, Reader(admin(&world).into()));
    world.add_pools(&["a"]).await;
    let first =
        config(json!({"kernelArguments": ["nosmt"], "kernelType": "realtime", "config": {"a": {"b": 1, "c": 1}}}));
    let second = config(json!({"kernelType": "realtime", "config": {"a": {"c": 1}}}));
    let (server, named) = ("apply --server-side", "apply --server-side --field-manager=ci");
    let flags = |command: &str| match command {
        "apply" => "--server-side=false".to_owned(),
        _ => command.replace("apply", "") + if command == server { " --field-manager=kubectl" } else { "" },
    };
    let histories = ["create", "create --save-config", "apply", "apply --field-manager=old", server, named];
    let switches =
        histories.into_iter().flat_map(|past| ["apply", server, named].map(|next| (past, next, flags(next))));
    let repeats = ["apply", named, "replace"].map(|command| (command, command, String::new()));
    for (past, next, flags) in switches.chain(repeats) {
        if past == "replace" {
            world.put(MACHINE_CONFIG, NAME, json!({"spec": {"fips": false}})).await;
        }
        kubectl(&world, &format!("{past} -f -"), &documents([&first])).await.ok();
        let before = world.patch(MACHINE_CONFIG, NAME, json!({"spec": {"extensions": ["by-hand"]}})).await;
        let plans =
            [predicted(&world, &admin, &flags, &second).await, predicted(&world, &reader, &flags, &second).await];
        let force = if next.contains("server") { "--force-conflicts" } else { "" };
        kubectl(&world, &format!("{next} {force} -f -"), &documents([&second])).await.ok();
        let stored = world.field(MACHINE_CONFIG, NAME, "/spec").await;
        let code = if stored["kernelArguments"] == before["spec"]["kernelArguments"] { 0 } else { 3 };
        assert_eq!(plans, [(stored.clone(), code), (stored, code)], "{past}, then {next}");
        world.delete(MACHINE_CONFIG, NAME).await;
    }
}

#[scenario(real)]
async fn a_switch_to_a_named_manager_drops_the_pause(world: World) {
    let (reader, admin) = (Reader::of(&world, &["*"]).await, Reader(admin(&world).into()));
    world.add_pools(&["a"]).await;
    let (given, flags) = (resource([custom("a")]), "--server-side --field-manager=ci");
    kubectl(&world, "apply -f -", &documents([&paused(given.clone())])).await.ok();
    for who in [admin, reader] {
        assert_eq!(who.gate(&format!("reboot {flags}"), &documents([&given])).await.1["rebootedNodes"], 3);
    }
    kubectl(&world, &format!("apply {flags} -f -"), &documents([&given])).await.ok();
    assert!(world.get(OPERATOR, ROOT).await["metadata"]["annotations"][PAUSE].is_null());
}

#[scenario(real(needs = "COPPICE_TEST_HELM"))]
async fn helm_removes_what_its_chart_drops(world: World) {
    // This one may not read the release, which is a Secret.
    let groups = ["machineconfiguration.openshift.io", "nodetopology.openshift.io", "apps"];
    let (reader, admin) = (Reader::of(&world, &groups).await, Reader(admin(&world).into()));
    world.add_pools(&["a"]).await;
    let chart = tempfile::tempdir().unwrap();
    std::fs::create_dir(chart.path().join("templates")).unwrap();
    std::fs::write(chart.path().join("Chart.yaml"), "{apiVersion: v2, name: site, version: 1.0.0}").unwrap();
    let upgrade = async |object: &Value, flags: &str| {
        std::fs::write(chart.path().join("templates/all.yaml"), documents([object])).unwrap();
        helm(&world, &format!("upgrade --install site {} -n {NAMESPACE} {flags}", chart.path().display())).await.ok();
        world.field(MACHINE_CONFIG, NAME, "/spec").await
    };
    let first = config(json!({"kernelArguments": ["nosmt"], "kernelType": "realtime"}));
    let second = config(json!({"kernelType": "realtime"}));
    let (client, server) = ("--server-side=false", "--server-side=true");
    for (past, next, flags) in
        [(client, "", ""), (client, "", client), (server, "", ""), (client, server, "--field-manager=helm")]
    {
        upgrade(&first, past).await;
        for who in [&admin, &reader] {
            let same = who.plan(&format!("-f - {flags}"), &documents([&first])).await.ok();
            assert!(same.ends_with("No changes. No node would reboot.\n"), "{same}");
            assert_eq!(predicted(&world, who, flags, &second).await, (second["spec"].clone(), 3), "{past} {flags}");
        }
        assert_eq!(upgrade(&second, next).await, second["spec"], "{past}, then {next}");
        helm(&world, &format!("uninstall site -n {NAMESPACE}")).await.ok();
    }

    // Helm also removes a field of the chart's that was edited by hand, and only its release tells that from others.
    upgrade(&first, client).await;
    let edit =
        format!(r#"patch mc {NAME} --type=merge -p {{"spec":{{"kernelArguments":["edited"],"extensions":["own"]}}}}"#);
    kubectl(&world, &edit, "").await.ok();
    let (exact, guess) =
        (predicted(&world, &admin, "", &second).await, reader.gate("reboot", &documents([&second])).await);
    assert_eq!((guess.0, column(&guess.1["unknownReboots"], &["pools"])), (3, vec!["[a]".into()]));
    assert_eq!(exact, (upgrade(&second, "").await, 3));
}
