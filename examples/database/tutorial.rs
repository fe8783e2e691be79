//! Holds `docs/embedding/tutorial.md` to this code.

const CONTROLLER: &str = include_str!("controller.rs");

fn tutorial() -> String {
    std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/embedding/tutorial.md")).unwrap()
}

fn filled(text: &str) -> Vec<&str> {
    text.lines().filter(|line| !line.trim().is_empty()).collect()
}

#[test]
fn the_tutorials_blocks_add_up_to_the_example() {
    let main = include_str!("main.rs").split("// The tutorial ends here.").next().unwrap();
    let files = [
        include_str!("resource.rs"),
        include_str!("objects.rs"),
        CONTROLLER,
        main,
        include_str!("tests.rs"),
        include_str!("histories.rs"),
    ];
    let tutorial = tutorial();
    let blocks = tutorial.split("```rust\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let (shown, code): (Vec<_>, Vec<_>) =
        (blocks.flat_map(filled).collect(), files.into_iter().flat_map(filled).collect());
    assert_eq!(shown.iter().zip(&code).find(|(shown, code)| shown != code), None);
    assert_eq!(shown.len(), code.len());
}

#[test]
fn the_line_counts_are_those_of_the_two_controllers() {
    let count = |text| filled(text).iter().filter(|line| !line.trim_start().starts_with("//")).count();
    let [ours, on_kube] = [CONTROLLER, include_str!("../../benches/database/on_kube.rs")].map(count);
    let row = format!("| Lines, without comments and blank ones | {on_kube} | {ours} |");
    assert!(tutorial().contains(&row), "{row}");
}
