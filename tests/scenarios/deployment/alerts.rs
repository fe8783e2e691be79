//! The alert rules, under `promtool test rules`.

use coppice_sandbox::scenario;
use serde_json::Value;
use tokio::process::Command;

use super::tools::{deploy, run};
use crate::world::World;

pub(super) const PROMTOOL: &str = "COPPICE_TEST_PROMTOOL";
const CASES: &str = include_str!("alerts.yaml");

pub(super) fn promtool() -> Command {
    Command::new(std::env::var_os(PROMTOOL).unwrap())
}

pub(super) fn rules() -> Value {
    let text = std::fs::read_to_string(deploy().join("components/monitoring/rules.yaml")).unwrap();
    serde_saphyr::from_str::<Value>(&text).unwrap()["spec"].take()
}

/// The entries of the inner lists.
fn inner<'a>(outer: &'a Value, key: &'a str) -> impl Iterator<Item = &'a Value> {
    outer.as_array().unwrap().iter().flat_map(move |entry| entry[key].as_array().unwrap())
}

#[test]
fn each_alert_is_documented_and_has_a_firing_and_a_silent_case() {
    let (rules, cases) = (rules(), serde_saphyr::from_str::<Value>(CASES).unwrap());
    let manual = std::fs::read_to_string(deploy().join("../docs/operating/monitoring.md")).unwrap();
    let alerts: Vec<_> = inner(&rules["groups"], "rules").map(|rule| rule["alert"].as_str().unwrap()).collect();
    let fires = |check: &Value| check["exp_alerts"].as_array().is_some_and(|alerts| !alerts.is_empty());
    let checks: Vec<_> =
        inner(&cases["tests"], "alert_rule_test").map(|it| (it["alertname"].as_str().unwrap(), fires(it))).collect();
    for alert in &alerts {
        assert!(checks.contains(&(alert, true)), "no case has {alert} firing");
        assert!(checks.contains(&(alert, false)), "no case has {alert} silent");
        assert!(manual.contains(&format!("`{alert}`")), "monitoring.md lacks {alert}");
    }
    // A misspelt name would always be silent.
    checks.iter().for_each(|(name, _)| assert!(alerts.contains(name), "{name} is no alert"));
}

#[scenario(memory(needs = "COPPICE_TEST_PROMTOOL"))]
async fn the_alerts_fire_and_stay_silent_as_the_cases_say(_: World) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("rules.yaml"), rules().to_string()).unwrap();
    std::fs::write(folder.path().join("alerts.yaml"), CASES).unwrap();
    for arguments in [["check", "rules", "rules.yaml"], ["test", "rules", "alerts.yaml"]] {
        run(promtool().current_dir(&folder).args(arguments), "").await.ok();
    }
}
