use proptest::prelude::*;
use serde_json::json;

use super::*;

const CLEAN: &str = "\
apiVersion: nodetopology.openshift.io/v1
kind: NUMAResourcesOperator
metadata:
  name: numaresourcesoperator
spec:
  nodeGroups:
  - poolName: worker
    config:
      infoRefreshMode: Periodic
      infoRefreshPeriod: 30s
";

fn clean() -> Value {
    json!({
        "apiVersion": "nodetopology.openshift.io/v1",
        "kind": "NUMAResourcesOperator",
        "metadata": {"name": "numaresourcesoperator"},
        "spec": {"nodeGroups": [
            {"poolName": "worker", "config": {"infoRefreshMode": "Periodic", "infoRefreshPeriod": "30s"}},
        ]},
    })
}

fn load(bytes: impl AsRef<[u8]>) -> Result<Vec<Value>, String> {
    text::read(bytes.as_ref()).and_then(|text| objects(&text)).map_err(|problem| problem.to_string())
}

#[test]
fn every_way_of_saving_a_file_gives_the_same_object() {
    let windows = format!("\u{FEFF}{}", CLEAN.replace('\n', "\r\n"));
    let mut fetched = clean();
    fetched["status"] = json!({"ofAnotherVersion": true});
    fetched["metadata"] = json!({"name": "numaresourcesoperator", "uid": "1", "resourceVersion": "7", "generation": 2});
    let forms: [Vec<u8>; 12] = [
        CLEAN.into(),
        windows.clone().into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        CLEAN.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("# Ours\n---\n---\n{}...\n---\n# Nothing\n", CLEAN.replace("30s", "30s # ¡often!")).into(),
        CLEAN.replace("infoRefreshMode: Periodic", "<<: {infoRefreshMode: Periodic}").into(),
        clean().to_string().into(),
        format!("{:#}", clean()).replace("  ", "\t").into(),
        json!([clean()]).to_string().into(),
        serde_saphyr::to_string(&fetched).unwrap().into(),
        serde_saphyr::to_string(&json!({"apiVersion": "v1", "kind": "List", "items": [fetched]})).unwrap().into(),
    ];
    for form in forms {
        assert_eq!(load(&form), Ok(vec![clean()]), "{}", String::from_utf8_lossy(&form));
    }
}

#[test]
fn several_documents_keep_their_order_and_other_kinds_pass_unchecked() {
    let other = json!({"apiVersion": "v1", "kind": "ConfigMap", "anything": "😀"});
    let escaped = other.to_string().replace('😀', r"\ud83d\ude00");
    for text in
        [format!("{other}\n---\n\u{FEFF}{CLEAN}"), format!("{escaped}\n{:#}", clean()), format!("{other}{}", clean())]
    {
        assert_eq!(load(&text), Ok(vec![other.clone(), clean()]), "{text}");
    }
}

#[test]
fn a_whole_number_may_have_a_point() {
    let with = |seconds| load(format!("{CLEAN}      tolerations: [{{tolerationSeconds: {seconds}}}]"));
    assert_eq!(with("300.0").unwrap(), with("300").unwrap());
    assert!(with("0.5").unwrap_err().ends_with("expected a whole number, found 0.5"));
}

#[test]
fn a_mistake_is_named_with_its_place() {
    let cases = [
        (
            "poolName",
            "poolname",
            r#"line 7 (document 1): spec.nodeGroups[0].poolname: unknown field; did you mean "poolName"?"#,
        ),
        ("      infoRefreshPeriod", "    infoRefreshPeriod", r#"unknown field; it belongs under "config""#),
        ("poolName", "colour", "unknown field; the fields here are annotations, config,"),
        (
            "Periodic",
            "periodic",
            r#"line 9 (document 1): spec.nodeGroups[0].config.infoRefreshMode: "periodic" is not"#,
        ),
        (
            "30s",
            "30 s",
            r#"line 10 (document 1): spec.nodeGroups[0].config.infoRefreshPeriod: "30 s" is not a duration"#,
        ),
        ("30s", "30", "30 needs a unit, as in 30s"),
        ("worker", "12", "poolName: expected text, found 12; put it in quotes"),
        ("- poolName", "  poolName", "line 6 (document 1): spec.nodeGroups: expected a list"),
        ("name: numaresourcesoperator", "name: mine", r#"metadata.name: must be "numaresourcesoperator", not "mine""#),
        ("spec:", "  anotations: {}\nspec:", r#"metadata.anotations: unknown field; did you mean "annotations"?"#),
        ("ResourcesOperator", "ResourceOperator", r#"did you mean "NUMAResourcesOperator"?"#),
        ("io/v1", "io/v2", r#"line 1 (document 1): apiVersion: "nodetopology.openshift.io/v2" is not one of"#),
        ("kind", "Kind", r#"line 2 (document 1): Kind: unknown field; did you mean "kind"?"#),
        ("    config:", "    poolName: again\n    config:", "line 8"),
        ("apiVersion: ", "apiVersion:\u{A0}", "line 1 has a no-break space"),
        ("apiVersion: ", "```yaml\napiVersion: ", "line 1 is a Markdown fence"),
        ("apiVersion: ", "// Ours\napiVersion: ", "line 1 starts with //"),
        ("    config:", "\tconfig:", "found a tab"),
    ];
    for (right, wrong, expected) in cases {
        let error = load(CLEAN.replace(right, wrong)).unwrap_err();
        assert!(error.contains(expected), "{wrong}: {error}");
    }
}

#[test]
fn mistakes_in_later_documents_and_in_lists_are_all_listed() {
    let error = load(format!("{CLEAN}---\n{}", CLEAN.replace("poolName", "pool").replace("30s", "-1s"))).unwrap_err();
    assert!(error.starts_with("2 mistakes\n  line 18 (document 2)") && error.contains("line 21"), "{error}");
    let list = json!({"kind": "List", "items": [clean(), 5]});
    let error = load(format!("{}\n\n{list}", clean())).unwrap_err();
    assert_eq!(error, "line 3 (document 2): items[1]: expected an object, found 5");
}

#[test]
fn what_is_no_manifest_is_refused() {
    assert_eq!(load("# Nothing\n---\n").unwrap_err(), "holds no object");
    assert!(load(b"a: b\nc: caf\xE9\n").unwrap_err().starts_with("line 2: not UTF-8"));
    assert!(load("[".repeat(100_000)).is_err());
    let error = read(Path::new("no-such.yaml")).unwrap_err().to_string();
    assert!(error.starts_with("no-such.yaml: cannot be read"), "{error}");
}

#[test]
fn endless_input_is_refused_at_the_limit() {
    assert_eq!(text::read(io::repeat(b'#')).unwrap_err().to_string(), "larger than the limit of 8 MiB");
}

#[test]
fn aliases_that_multiply_are_refused_at_the_limit() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9));
    let many = format!("a0: &a0 x\n{}", (1..12).map(level).collect::<String>());
    let long = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a, ".repeat(10_000));
    for text in [many, long] {
        assert_eq!(load(text).unwrap_err(), "its aliases expand past the limit of 250000 values or 8 MiB");
    }
}

#[test]
fn the_most_node_groups_allowed_may_share_a_config() {
    let groups: String = (1..10_000).map(|n| format!("  - {{poolName: p{n}, config: *shared}}\n")).collect();
    let objects = load(CLEAN.replace("config:", "config: &shared") + &groups).unwrap();
    assert_eq!(objects[0]["spec"]["nodeGroups"][9_999]["config"], clean()["spec"]["nodeGroups"][0]["config"]);
}

proptest! {
    #[test]
    fn a_damaged_file_gives_objects_with_a_kind_or_an_error(at in 0..CLEAN.len(), junk in r##"[-:&*!\[\]{}"'#\n\t a1é]{0,6}"##) {
        match load(format!("{}{junk}{}", &CLEAN[..at], &CLEAN[at..])) {
            Ok(objects) => prop_assert!(objects.iter().all(|object| object["kind"].is_string())),
            Err(error) => prop_assert!(error.contains("line "), "{error}"),
        }
    }
}
