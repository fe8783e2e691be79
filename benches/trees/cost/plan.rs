//! The time that `coppice plan` takes over a long list, and to refuse a file that is no manifest.

use std::{
    os::unix::process::ExitStatusExt,
    path::Path,
    process::Output,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::{process::Command, time::timeout};

use super::{Subject, cluster::until_idle};
use crate::{
    Result,
    gateway::Gateway,
    results::{Backend, Measure},
    site::{IMAGE, NAMESPACE, ROOT_NAME, Site, pool},
    trial::{PATIENCE, Trial},
};

/// There the exclusions reach the exporter's ConfigMap without a KubeletConfig.
const PLATFORM: &str = "--platform=kubernetes";
/// Runs its arguments with 1 GiB of address space, and with no core file.
const CAPPED: &str = r#"ulimit -c 0 && ulimit -v 1048576 && exec "$@""#;

/// The operator has written a ConfigMap with 5,000 or 10,000 exclusions, and the file has one more.
pub(crate) async fn one_more_exclude(mut subject: Subject<'_>) -> Result<()> {
    let excludes = |count| {
        Value::from_iter((0..count).map(|it| json!({"namespace": format!("team-{it}"), "name": format!("job-{it}-*")})))
    };
    let site = Site::new(Backend::Real, 1).await?;
    let mut trial = Trial::start(subject.contender, &[PLATFORM], site, None, 1).await?;
    for count in [5000, 10_000].map(|full| subject.size(full)) {
        trial.site.patch_spec(json!({"podExcludes": excludes(count)})).await?;
        until_idle(&mut trial.process, &trial.site).await?;
        let file =
            resource(&json!({"nodeGroups": [{"poolName": pool(0)}], "podExcludes": excludes(count + 1)}).to_string());
        let (output, took) = plan(subject.binary, trial.site.kubeconfig()?, &file).await?;
        let printed = String::from_utf8_lossy(&output.stdout);
        if !printed.contains("change ConfigMap") {
            return Err(
                format!("plan changes no ConfigMap: {printed}{}", String::from_utf8_lossy(&output.stderr)).into()
            );
        }
        subject.record(Backend::Real, count, Measure::PlanExcludes, took.as_secs_f64());
    }
    Ok(())
}

/// 8 MB of numbers in one list, and 1 MB of them inside 30 `List`s, which is 60 levels.
pub(crate) async fn large_files(mut subject: Subject<'_>) -> Result<()> {
    let site = Site::new(Backend::Memory, 1).await?;
    let gateway = Gateway::start(site.cluster.client(), Duration::ZERO).await?;
    let numbers = |kilobytes: usize| format!("{}1", "1,".repeat(kilobytes * 500));
    let [long, deep] = [8000, 1000].map(|full| subject.size(full));
    let flat = resource(&format!(r#"{{"nodeGroups": [{}]}}"#, numbers(long)));
    let nested = r#"{"apiVersion": "v1", "kind": "List", "items": ["#.repeat(30) + &numbers(deep) + &"]}".repeat(30);
    for (kilobytes, file, time, exit) in [
        (long, flat, Measure::PlanNumbers, Measure::PlanNumbersExit),
        (deep, nested, Measure::PlanNested, Measure::PlanNestedExit),
    ] {
        let (Output { status, .. }, took) = plan(subject.binary, gateway.kubeconfig(), &file).await?;
        // As a shell gives it.
        let code = status.code().or(status.signal().map(|signal| 128 + signal)).ok_or("plan has no exit status")?;
        subject.record(Backend::Memory, kilobytes, time, took.as_secs_f64());
        subject.record(Backend::Memory, kilobytes, exit, code.into());
    }
    Ok(())
}

fn resource(spec: &str) -> String {
    let kind = r#""apiVersion": "nodetopology.openshift.io/v1", "kind": "NUMAResourcesOperator""#;
    format!(r#"{{{kind}, "metadata": {{"name": "{ROOT_NAME}"}}, "spec": {spec}}}"#)
}

async fn plan(binary: &Path, kubeconfig: &Path, text: &str) -> Result<(Output, Duration)> {
    let file = NamedTempFile::new()?;
    std::fs::write(&file, text)?;
    let mut command = Command::new("/bin/sh");
    command.args(["-c", CAPPED, "sh"]).arg(binary).args(["plan", "-f"]).arg(file.path());
    command.args([PLATFORM, "--enable-scheduler=false", "--image-exporter", IMAGE, "--namespace", NAMESPACE]);
    let began = Instant::now();
    let output = timeout(PATIENCE, command.env("KUBECONFIG", kubeconfig).kill_on_drop(true).output()).await??;
    Ok((output, began.elapsed()))
}
