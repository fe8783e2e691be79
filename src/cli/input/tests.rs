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
    let mut manifests = Manifests::default();
    manifests.add("", Ok(bytes.as_ref())).map_err(|error| error.problem.to_string())?;
    Ok(manifests.objects)
}

#[test]
fn every_way_of_saving_a_file_gives_the_same_object() {
    let windows = format!("\u{FEFF}{}", CLEAN.replace('\n', "\r\n"));
    let mut fetched = clean();
    fetched["status"] = json!({"ofAnotherVersion": true});
    fetched["metadata"] = json!({"name": "numaresourcesoperator", "uid": "1", "resourceVersion": "7", "generation": 2});
    let forms: [Vec<u8>; 11] = [
        CLEAN.into(),
        windows.clone().into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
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
    let empty = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&empty, "# Nothing\n---\n").unwrap();
    assert!(read(&[empty.path().into()], false).unwrap_err().to_string().ends_with(": holds no object"));
    for unit in [u16::to_le_bytes, u16::to_be_bytes] {
        let unmarked: Vec<_> = CLEAN.encode_utf16().flat_map(unit).collect();
        assert!(load(unmarked).unwrap_err().starts_with("line 1: not UTF-8, nor UTF-16 with a byte order mark"));
    }
    assert!(load(b"a: b\nc: caf\xE9\n").unwrap_err().starts_with("line 2: not UTF-8"));
    assert!(load("[".repeat(100_000)).is_err());
    let error = read(&["no-such.yaml".into()], false).unwrap_err().to_string();
    assert!(error.starts_with("no-such.yaml: cannot be read"), "{error}");
}

#[test]
fn files_of_utf_16_may_be_joined() {
    let file = format!("\u{FEFF}---\r\n{}", CLEAN.replace('\n', "\r\n"));
    let joined: Vec<_> = file.repeat(2).encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(load(joined), Ok(vec![clean(), clean()]));
}

#[test]
fn a_folder_stands_for_its_manifests_in_order_of_their_names() {
    let folder = tempfile::tempdir().unwrap();
    let (path, kind) = (folder.path(), |kind| format!("{{apiVersion: v1, kind: {kind}}}"));
    std::fs::create_dir(path.join("b.yaml")).unwrap();
    std::os::unix::fs::symlink(path, path.join("circle")).unwrap();
    std::fs::write(path.join("b.yaml/inner.yml"), kind("B")).unwrap();
    assert!(read(&[path.into()], false).unwrap_err().to_string().ends_with("-R reads the folders in it"));
    let files = [("c.json", kind("C")), ("a.yaml", kind("A")), ("empty.yaml", String::new())];
    for (name, text) in files.into_iter().chain(["README.md", "kustomization.yaml"].map(|name| (name, "a: b".into()))) {
        std::fs::write(path.join(name), text).unwrap();
    }
    assert_eq!(names(&read(&[path.into()], false).unwrap().objects), "A, C");
    let Manifests { objects, notes, .. } = read(&[path.into()], true).unwrap();
    assert_eq!(names(&objects), "A, B, C");
    assert!(notes.concat().contains("kustomization.yaml is not run"), "{notes:?}");
}

#[test]
fn a_kustomization_is_unbuilt_unless_it_only_lists_what_is_read() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("inner")).unwrap();
    for name in ["a.yaml", "a.txt", "inner/b.yaml"] {
        std::fs::write(folder.path().join(name), CLEAN).unwrap();
    }
    for (text, unbuilt) in [
        ("kind: Kustomization\nresources: [./a.yaml]", [0, 0]),
        ("resources: [a.yaml, inner]", [1, 0]),
        ("resources: [inner/b.yaml]", [1, 0]),
        ("resources: [a.txt]", [1, 1]),
        ("resources: [..]", [1, 1]),
        ("resources: [https://example.test/a.yaml]", [1, 1]),
        ("resources: [a.yaml]\npatches: [{path: a.txt}]", [1, 1]),
        ("[", [1, 1]),
    ] {
        std::fs::write(folder.path().join("Kustomization"), text).unwrap();
        let found = [false, true].map(|recursive| read(&[folder.path().into()], recursive).unwrap().unbuilt.len());
        assert_eq!(found, unbuilt, "{text}");
    }
}

#[test]
fn too_many_values_are_refused_in_one_file_or_in_several() {
    let refusal = "the input is past the limit of 300000 keys and values, 50000 mappings or 32 MiB in all";
    assert_eq!(load(format!("[{}1]", "1,".repeat(300_001))).unwrap_err(), refusal);
    let file = format!("{{apiVersion: v1, kind: A, a: [{}]}}", "{},".repeat(2));
    let mut manifests = Manifests::default();
    manifests.size.mappings = problem::MAX_MAPPINGS - 5;
    manifests.add("one", Ok(file.as_bytes())).unwrap();
    assert_eq!(manifests.add("two", Ok(file.as_bytes())).unwrap_err().to_string(), format!("two: {refusal}"));
}

#[test]
fn the_check_ends_at_a_thousand_mistakes() {
    let nested = format!("{}{}1{}", "[".repeat(10), "1,".repeat(5_000), "]".repeat(10));
    let fields: String = (0..5_000).map(|number| format!("  field{number}: 1\n")).collect();
    for text in [nested, format!("{CLEAN}{fields}"), "--- 1\n".repeat(5_000)] {
        let error = load(text).unwrap_err();
        assert!(error.starts_with("1000 mistakes or more") && error.lines().count() == 21, "{error}");
    }
}

#[test]
fn an_error_quotes_the_file_as_text() {
    let (active, long) = (r#""\e[2J\u009b\n\u202e""#, "k".repeat(1_000));
    for text in [
        CLEAN.replace("Periodic", active),
        CLEAN.replace("30s", active),
        format!("{CLEAN}  {active}: 1"),
        format!("{active}: 1\n{active}: 2"),
        format!("{CLEAN}  {long}: 1"),
    ] {
        let error = load(text).unwrap_err();
        assert!(error.len() < 1_100 && error.chars().all(|character| (' '..='~').contains(&character)), "{error:?}");
    }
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
