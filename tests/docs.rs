//! Checks that the documentation's links work, and that it covers every flag, field and chart value.

#![expect(clippy::unwrap_used, reason = "All of this file is a test")]

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(repository().join(path)).unwrap()
}

fn files(folders: &[&str], extension: &str) -> Vec<PathBuf> {
    let entries = folders.iter().flat_map(|folder| walkdir::WalkDir::new(repository().join(folder)));
    let paths = entries.map(|entry| entry.unwrap().into_path());
    paths.filter(|path| path.extension().is_some_and(|it| it == extension)).collect()
}

/// The anchors that GitHub gives to a page's headings.
fn anchors(page: &str) -> Vec<String> {
    let headings = page.split("```").step_by(2).flat_map(str::lines).filter(|line| line.starts_with('#'));
    let anchor = |heading: &str| {
        let text = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        text.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
    };
    headings.map(anchor).collect()
}

fn links(page: &str) -> impl Iterator<Item = &str> {
    let targets = page.split("```").step_by(2).flat_map(|prose| prose.split("](").skip(1));
    targets.map(|rest| rest.split(')').next().unwrap()).filter(|target| !target.starts_with("https://"))
}

/// Whether the text has this name as a whole word.
fn mentions(text: &str, name: &str) -> bool {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').any(|word| word == name)
}

#[track_caller]
fn assert_none(problems: &[String]) {
    assert!(problems.is_empty(), "\n{}", problems.join("\n"));
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in files(&["docs", "README.md", "CHANGELOG.md", "CONTRIBUTING.md"], "md") {
        for link in links(&read(&page)) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !target.exists() || !(anchor.is_empty() || anchors(&read(target)).iter().any(|it| it == anchor)) {
                broken.push(format!("{} has the broken link {link}", page.display()));
            }
        }
    }
    assert_none(&broken);
}

#[test]
fn the_index_links_to_every_page() {
    let (docs, index) = (repository().join("docs"), read("docs/README.md"));
    let listed: Vec<_> = links(&index).chain(["README.md"]).map(|link| docs.join(link)).collect();
    let missing = files(&["docs"], "md").into_iter().filter(|page| !listed.contains(page));
    assert_none(&Vec::from_iter(missing.map(|page| format!("the index lacks {}", page.display()))));
}

#[test]
fn every_page_that_the_code_names_exists() {
    let mut missing = Vec::new();
    for file in files(&["actors", "benches", "examples", "sandbox", "src", "tests"], "rs") {
        let text = read(&file);
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"/.-".contains(c));
        let pages = words.map(|word| word.trim_matches(['.', '/'])).filter(|word| word.starts_with("docs/"));
        let dead = pages.filter(|page| !repository().join(page).exists());
        missing.extend(dead.map(|page| format!("{} names {page}", file.display())));
    }
    assert_none(&missing);
}

#[test]
fn every_flag_is_on_its_commands_page() {
    let placement = "reference/placement.md";
    let pages = [
        (None, "reference/operator.md"),
        (Some("approve"), "reference/rollouts.md"),
        (Some("check"), placement),
        (Some("demo"), "operating/demo.md"),
        (Some("explain"), "operating/troubleshooting.md"),
        (Some("gather"), "operating/troubleshooting.md"),
        (Some("history"), "reference/rollouts.md"),
        (Some("plan"), "reference/plan.md"),
        (Some("status"), "reference/status.md"),
        (Some("why"), placement),
        (Some("zones"), placement),
    ];
    // The commands share some of the operator's flags.
    let shared = read("docs/reference/operator.md");
    let mut missing = Vec::new();
    for (command, page) in pages {
        let help = Command::new(env!("CARGO_BIN_EXE_coppice")).args(command).arg("-h").output().unwrap().stdout;
        let (help, text) = (String::from_utf8(help).unwrap(), read(Path::new("docs").join(page)) + &shared);
        let options: Vec<_> = help.split_once("Options:").unwrap().1.lines().map(str::trim_start).collect();
        for option in options.iter().filter(|line| line.starts_with('-') && !line.starts_with("- ")) {
            // A flag's short and long names come before its value and its description.
            let mut names = option.split([' ', '[']).take_while(|word| word.starts_with('-'));
            if !names.any(|name| mentions(&text, name.trim_end_matches(','))) {
                missing.push(format!("{page} lacks {option}"));
            }
        }
    }
    assert_none(&missing);
}

/// Kubernetes' and OpenShift's own types, whose fields they document.
const FOREIGN: [&str; 4] = ["conditions", "machineConfigPoolSelector", "relatedObjects", "tolerations"];

fn fields(schema: &Value) -> Vec<&str> {
    let properties = schema.get("items").unwrap_or(schema)["properties"].as_object().into_iter().flatten();
    let inner = |name: &str, schema| if FOREIGN.contains(&name) { Vec::new() } else { fields(schema) };
    properties.flat_map(|(name, schema)| inner(name, schema).into_iter().chain([name.as_str()])).collect()
}

#[test]
fn every_field_of_both_resources_is_in_the_reference() {
    let reference = read("docs/reference/resources.md") + &read("docs/reference/rollouts.md");
    for file in ["numaresourcesoperators.yaml", "numaresourcesschedulers.yaml"] {
        let crd: Value = serde_saphyr::from_str(&read(Path::new("deploy/crds").join(file))).unwrap();
        let version = crd["spec"]["versions"].as_array().unwrap().iter().find(|it| it["name"] == "v1").unwrap();
        let fields = fields(&version["schema"]["openAPIV3Schema"]);
        assert!(fields.contains(&"logLevel"));
        let is_missing =
            |field: &&str| !["apiVersion", "kind", "metadata"].contains(field) && !mentions(&reference, field);
        assert_none(&Vec::from_iter(fields.into_iter().filter(is_missing).map(|field| format!("{file}: {field}"))));
    }
}

#[test]
fn every_chart_value_is_in_the_reference() {
    let values: Value = serde_saphyr::from_str(&read("deploy/chart/values.yaml")).unwrap();
    let reference = read("docs/reference/packages.md");
    let mut names = Vec::new();
    for (name, value) in values.as_object().unwrap() {
        match value.as_object().filter(|inner| !inner.is_empty()) {
            Some(inner) => names.extend(inner.keys().map(|key| format!("{name}.{key}"))),
            None => names.push(name.clone()),
        }
    }
    names.retain(|name| !reference.contains(&format!("{name}`")));
    assert_none(&names);
}
