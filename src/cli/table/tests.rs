use console::{measure_text_width, strip_ansi_codes};
use serde_json::{Value, json};

use super::{
    Overview, Readiness,
    layout::{self, Frame},
    screen::changes,
};

fn condition(type_: &str, message: &str) -> Value {
    json!({
        "type": type_, "status": "True", "reason": type_, "message": message,
        "observedGeneration": 2, "lastTransitionTime": "2026-01-01T00:00:00Z",
    })
}

fn tree(name: &str, state: &str, reason: &str, message: &str, progress: Option<(i32, i32)>) -> Value {
    json!({
        "name": name, "state": state, "reason": reason, "message": message, "lastTransitionTime": "2026-01-01T00:00:00Z",
        "progress": progress.map(|(done, total)| json!({"done": done, "total": total})),
    })
}

fn rebooting(name: &str, done: i32) -> Value {
    let message = format!("{name} is updating ({done}/10 nodes)");
    tree(name, "Updating", "MachineConfigPoolIsUpdating", &message, Some((done, 10)))
}

fn available(name: &str) -> Value {
    tree(name, "Completed", "Available", "", None)
}

fn overview(generation: i64, status: Value) -> Overview {
    Overview::of(&serde_json::from_value(json!({"metadata": {"generation": generation}, "status": status})).unwrap())
}

fn progressing(trees: impl IntoIterator<Item = Value>) -> Overview {
    overview(2, json!({"conditions": [condition("Progressing", "busy")], "trees": Value::from_iter(trees)}))
}

fn shown(overview: &Overview, width: usize, height: usize) -> Vec<String> {
    let lines = layout::lines(overview, Frame { width, height: Some(height), tick: None });
    lines.iter().map(|line| strip_ansi_codes(line).trim_end().to_owned()).collect()
}

#[test]
fn a_narrow_terminal_loses_the_messages_and_then_the_bars() {
    let overview = progressing([rebooting("slow", 3), available("web")]);
    let wide = [
        "Progressing: busy",
        "",
        "  TREE  PHASE      PROGRESS                          MESSAGE",
        "• slow  Rebooting  ██████░░░░░░░░░░░░░░ 3/10 nodes   slow is updating",
        "✓ web   Available  ████████████████████",
    ];
    assert_eq!(shown(&overview, 100, 24), wide);
    assert_eq!(shown(&overview, 45, 24)[3], "• slow  Rebooting  ███░░░░░░░ 3/10 nodes");
    assert_eq!(shown(&overview, 32, 24)[3], "• slow  Rebooting  3/10 nodes");
}

#[test]
fn whatever_the_status_holds_it_fits_any_terminal() {
    let odd = tree("節点\x1b[2J", "Failed", "X", &"a\nlong\x1b[1A 節 message ".repeat(9), Some((i32::MAX, -1)));
    let overview = progressing([odd, rebooting(&"n".repeat(90), 11), available("web")]);
    for (width, height) in (0..100).flat_map(|width| [1, 5, 40].map(|height| (width, height))) {
        let lines = layout::lines(&overview, Frame { width, height: Some(height), tick: Some(width) });
        assert!(lines.len() <= height, "{width}x{height}");
        for line in lines {
            assert!(measure_text_width(&line) <= width, "{width}: {line}");
            assert!(!line.contains('\n') && !line.contains("\x1b[2J") && !line.contains("\x1b[1A"), "{line:?}");
        }
    }
}

#[test]
fn a_failure_is_wrapped_and_never_cut() {
    let message = "nodeGroups[0].poolName: failed to find MachineConfigPool for the node group";
    let lines = shown(&progressing([tree("a", "Failed", "X", message, None)]), 50, 24);
    assert_eq!(lines[4..].iter().map(|line| line.trim()).collect::<Vec<_>>().join(" "), message);
}

#[test]
fn many_trees_get_a_summary_and_the_slowest_rows() {
    let settled = (0..998).map(|number| available(&format!("pool-{number}")));
    let many = progressing(settled.chain([rebooting("nearly", 9), rebooting("slowest", 1)]));
    let lines = shown(&many, 80, 24);
    assert!(lines[2].starts_with("✓ Available") && lines[2].ends_with(" 998 trees"), "{lines:#?}");
    assert!(lines[6].starts_with("• slowest") && lines[7].starts_with("• nearly"), "{lines:#?}");
    assert_eq!(
        changes(&Overview::default(), &many),
        ["1000 trees: 998 Available, 2 Rebooting", "=> Progressing: busy"]
    );
}

#[test]
fn plain_lines_tell_only_what_changed() {
    let before = progressing([rebooting("a", 1), rebooting("b", 1), available("c")]);
    let now = progressing([rebooting("a", 1), rebooting("b", 2)]);
    assert_eq!(changes(&before, &now), ["b  Rebooting  2/10 nodes   b is updating", "c  Removed"]);
}

#[test]
fn without_trees_the_rows_come_from_the_other_lists() {
    let pools = ["a", "b", "c", "d"].map(|name| json!({"name": name}));
    let status = json!({
        "conditions": [condition("Progressing", ""), condition("MachineConfigPoolPaused", "detected paused MCPs: c")],
        "machineconfigpools": pools,
        "daemonsets": [{"name": "numaresourcesoperator-a"}],
        "nodeGroups": [{"selector": "b", "daemonsets": {}, "config": {}}],
    });
    let overview = overview(2, status);
    let rows: Vec<_> = overview.trees.iter().map(|row| format!("{} {:?}", row.name, row.phase)).collect();
    assert_eq!(rows, ["a Available", "b Rolling", "c Paused", "d Pending"]);
    assert!(overview.notes[0].contains("no status.trees"));
}

#[test]
fn a_status_that_is_missing_behind_or_truncated_says_so() {
    assert!(overview(1, Value::Null).notes[0].starts_with("There is no status yet"));
    let behind = overview(3, json!({"conditions": [condition("Available", "")]}));
    assert_eq!(behind.notes, ["This describes generation 2, and the resource is at generation 3."]);
    let conditions = [condition("Progressing", "9/9000 completed"), condition("StatusTruncated", "too large")];
    let truncated = overview(2, json!({"conditions": conditions}));
    assert_eq!(shown(&truncated, 80, 24), ["Progressing: 9/9000 completed", "There are no rows: too large."]);
}

#[test]
fn coverage_and_the_image_are_shown_where_the_status_has_them() {
    let mut partly = available("web");
    partly["nodes"] = json!({"covered": 3, "total": 4});
    let mut uncovered = condition("NodesCovered", "web-4 has a\u{202E}taint");
    uncovered["status"] = "False".into();
    let status = json!({
        "conditions": [condition("Available", ""), uncovered],
        "exporterImage": {"image": "example.test/rte:1", "source": "Flag"},
        "trees": [partly, available("db")],
    });
    let wanted = [
        "Available",
        "NodesCovered is False: web-4 has a taint",
        "Exporter image: example.test/rte:1 (from --image-exporter)",
        "",
        "  TREE  PHASE      PROGRESS                          COVERED  MESSAGE",
        "✓ web   Available  ████████████████████              3/4",
        "✓ db    Available  ████████████████████",
    ];
    assert_eq!(shown(&overview(2, status), 100, 24), wanted);
}

#[test]
fn only_the_present_generation_is_ready_or_stalled() {
    let readiness = |generation, holding: &[&str]| {
        let conditions = Value::from_iter(holding.iter().map(|type_| condition(type_, "")));
        overview(generation, json!({"conditions": conditions})).readiness
    };
    assert_eq!(readiness(2, &["Available", "Ready"]), Readiness::Ready);
    assert_eq!(readiness(2, &["Degraded", "Stalled"]), Readiness::Stalled);
    // As the Go operator writes them.
    assert_eq!((readiness(2, &["Available"]), readiness(2, &["Degraded"])), (Readiness::Ready, Readiness::Stalled));
    for (generation, holding) in [
        (3, &["Available", "Ready"][..]),
        (3, &["Degraded", "Stalled"]),
        (2, &["Degraded", "Reconciling"]),
        (2, &["Progressing", "Ready"]),
        (2, &[]),
    ] {
        assert_eq!(readiness(generation, holding), Readiness::Reconciling, "{generation} {holding:?}");
    }
}
