//! The documented flags, exit codes, JSON keys, metrics and routes, as lines of text. Each must still be true.

use std::collections::BTreeSet;

use coppice_sandbox::scenario;
use serde_json::{Value, json};
use tokio::process::Command;

use super::stored::{CASES, fixture};
use crate::{
    deployment::{
        process::{Process, get},
        tools::{admin, coppice, kubeconfig_of, run},
    },
    kinds::{OPERATOR, POOL, SERVICE_ACCOUNT},
    stage::{custom, plain, with_period},
    world::{ROOT, World},
};

type Facts = BTreeSet<String>;

/// These run on a settled cluster. `OPENSHIFT` stands for the flags that describe it.
const COMMAND_LINES: &[&str] = &[
    "--version",
    "-version=true -v=4 -leader-elect=false -platform= -log-format json",
    "--version --enable-webhooks --enable-http2 --logtostderr --alsologtostderr --add_dir_header --skip_headers",
    "--version --skip_log_headers --one_output --image-scheduler=x --webhook-port=1 --vmodule=x --stderrthreshold=1",
    "--version --log_dir=x --log_file=x --log_file_max_size=1 --log_backtrace_at=x",
    "--handle-lifecycle-event preStop",
    "--detect-platform-only",
    "--render --render-nrt-crd",
    "--render --platform=kubernetes --render-namespace=a --render-image=b --render-image-scheduler=c",
    "--render --platform=kubernetes",
    "--no-such-flag",
    "--platform=other",
    "--kubeconfig=/missing --health-probe-bind-address=0",
    "status",
    "status -o yaml",
    "status --context=missing",
    "plan OPENSHIFT",
    "plan OPENSHIFT --image-exporter=other",
    "plan OPENSHIFT -f /missing",
    "plan OPENSHIFT -n missing",
    "plan --kubeconfig=/missing",
    "demo --trees=0",
    "demo -f /missing",
];

#[scenario(real)]
async fn flags_exit_codes_json_keys_metrics_and_routes_are_kept(world: World) {
    let today = observe(&world, || coppice(admin(&world))).await;
    let released = std::fs::read_to_string(fixture("documented.txt")).unwrap();
    let broken: Vec<_> = released.lines().filter(|fact| !today.contains(*fact)).collect();
    assert!(broken.is_empty(), "no longer true:\n{}", broken.join("\n"));
}

pub(super) async fn observe(world: &World, binary: impl Fn() -> Command) -> Facts {
    let (mut facts, case) = (Facts::new(), &CASES[0]);
    let finished = async |line: &str, input: &str| {
        run(binary().args(line.replace("OPENSHIFT", &case.flags()).split_whitespace()), input).await
    };
    for command in ["", "demo", "plan", "status"] {
        let help = finished(&format!("{command} -h"), "").await.ok();
        add_flags(&mut facts, format!("flag coppice {command}").trim_end(), &help);
    }
    facts.insert(format!("exit {} status, with no resource", finished("status", "").await.code));
    case.restore(world).await;
    let process = case.start(binary());
    process.until_ready(world).await;
    // Whatever an upgrade adds, as a label or a rule, is no part of the plans below.
    world.until(async || finished("plan OPENSHIFT", "").await.code, 0).await;
    for line in COMMAND_LINES {
        facts.insert(format!("exit {} {line}", finished(line, "").await.code));
    }
    let features: Value = serde_json::from_str(&finished("--inspect-features", "").await.ok()).unwrap();
    add_keys(&mut facts, "json --inspect-features ", &features);

    // One group changes, one goes, one reboots its pool, and one fails, which keeps the other from going.
    world.add_pools(&["c"]).await;
    let groups = [with_period(custom("a"), "1m"), custom("c"), plain("missing")];
    for groups in [&groups[..2], &groups] {
        let (metadata, spec) = (json!({"name": ROOT}), json!({"nodeGroups": groups}));
        let input =
            json!({"apiVersion": OPERATOR.api_version, "kind": OPERATOR.name, "metadata": metadata, "spec": spec});
        let plan = finished("plan OPENSHIFT -o json -f -", &input.to_string()).await;
        facts.insert(format!("exit {} plan, with {} groups", plan.code, groups.len()));
        add_keys(&mut facts, "json plan ", &serde_json::from_str(&plan.stdout).unwrap());
    }

    world.set_groups(groups).await;
    let status = async || serde_json::from_str::<Value>(&finished("status -o json", "").await.ok()).unwrap();
    let phases = async || {
        world.render_pool("c").await;
        world.report_pool("c", 1).await;
        let status = status().await;
        let trees = status["trees"].as_array().into_iter().flatten();
        let mut phases: Vec<_> = trees.map(|tree| (tree["phase"].to_string(), tree["progress"].is_object())).collect();
        phases.sort();
        format!("{phases:?}").replace(['"', '\\'], "")
    };
    world.until(phases, "[(Failed, false), (Rebooting, true), (Rolling, true)]").await;
    add_keys(&mut facts, "json status ", &status().await);
    add_keys(&mut facts, "json log ", &process.logged("starting the controllers")[0]);

    for purpose in ["probes", "metrics"] {
        for path in ["/healthz", "/readyz", "/readyz/", "/metrics", "/other"] {
            facts
                .insert(format!("route {purpose} {path} {}", get(process.connect(world, purpose).await, path).await.0));
        }
    }
    add_metrics(&mut facts, &process.metrics(world).await);
    add_a_failing_watch(&mut facts, world, binary()).await;
    facts
}

async fn add_a_failing_watch(facts: &mut Facts, world: &World, mut binary: Command) {
    world.put(SERVICE_ACCOUNT, "nobody", json!({})).await;
    binary.env("KUBECONFIG", kubeconfig_of(world, "nobody").await);
    let flags = format!("{} --image-exporter=any --metrics-secure=false", CASES[0].flags());
    let mut process = Process::spawn("refused", binary, &flags);
    let failures = format!("coppice_watch_failures_total{{watch=\"{}\"}}", POOL.name);
    world.until(async || process.metrics(world).await.contains(&failures), true).await;
    add_metrics(facts, &process.metrics(world).await);
    facts.insert(format!("route probes /readyz, with a failing watch {}", &process.probe(world, "/readyz").await[..3]));
    process.signal("TERM").await;
    facts.insert(format!("exit {} after SIGTERM", process.exit_code(world).await.unwrap()));
}

/// Each flag of clap's short help, with its short form, its values, and its default unless that is prose.
fn add_flags(facts: &mut Facts, prefix: &str, help: &str) {
    let options = help.split_once("Options:").unwrap().1.split("\n\n").next().unwrap();
    let mut flag = "";
    for line in options.lines().map(str::trim) {
        if line.starts_with('-') {
            let names: Vec<_> = line.split([' ', ',', '[']).filter(|word| !word.is_empty()).collect();
            let short = names[0].len() == 2;
            flag = names[usize::from(short)];
            facts.insert(format!("{prefix} {flag}"));
            facts.extend(short.then(|| format!("{prefix} {flag} is {}", names[0])));
        }
        let bracket = |label| Some(line.split_once(label)?.1.split_once(']')?.0);
        let default = bracket("[default: ").filter(|default| !default.contains(' '));
        facts.extend(default.map(|default| format!("{prefix} {flag} defaults to {default}")));
        let values = bracket("[possible values: ").into_iter().flat_map(|values| values.split(", "));
        facts.extend(values.map(|value| format!("{prefix} {flag} takes {value}")));
    }
}

/// The path of each key with the type of its value, or with the value itself where programs match on it.
fn add_keys(facts: &mut Facts, path: &str, value: &Value) {
    let key = path.rsplit('.').next().unwrap();
    let described = match value {
        // These hold parts of Kubernetes objects.
        _ if ["object", "from", "to"].contains(&key) => "",
        Value::Object(fields) => {
            return fields.iter().for_each(|(key, it)| add_keys(facts, &format!("{path}.{key}"), it));
        }
        Value::Array(items) => {
            items.iter().for_each(|item| add_keys(facts, &format!("{path}[]"), item));
            " is a list"
        }
        Value::String(text)
            if ["action", "effect", "phase", "type", "state", "platform", "active[]"].contains(&key) =>
        {
            &format!(" = {text}")
        }
        Value::String(_) => " is a string",
        Value::Number(_) => " is a number",
        Value::Bool(_) => " is a boolean",
        Value::Null => return,
    };
    facts.insert(format!("{path}{described}"));
}

/// Each metric's type and the names of its labels, and the values of those that are published from the start.
fn add_metrics(facts: &mut Facts, text: &str) {
    facts.extend(text.lines().filter_map(|line| Some(format!("metric {}", line.strip_prefix("# TYPE ")?))));
    for (series, _) in text.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.rsplit_once(' ')) {
        let (name, labels) = series.split_once('{').unwrap_or((series, ""));
        let labels: BTreeSet<_> = labels.split(',').filter_map(|label| Some(label.split_once('=')?.0)).collect();
        facts.insert(format!("metric {name}{{{}}}", Vec::from_iter(labels).join(",")));
        if ["coppice_trees", "coppice_actor_restarts_total", "coppice_retries_total"].contains(&name) {
            facts.insert(format!("metric {series}"));
        }
    }
}
