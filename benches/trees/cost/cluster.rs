//! Peak memory beside many large objects, and with groups that all select the same pools.

use std::time::Instant;

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::{GROUPS, IDLE, Subject};
use crate::{
    Result,
    process::Process,
    results::{Backend, Measure},
    site::{Site, pool, role_label},
    trial::{PATIENCE, Trial},
};

/// 300 rendered MachineConfigs of 300 kB. The pools are at the first three, and the rest are old.
pub(crate) async fn rendered_configs(mut subject: Subject<'_>) -> Result<()> {
    let name = |number: usize| format!("rendered-{}-{number:032x}", pool(number % GROUPS));
    let at_target = |group, pool: &mut Value| pool["spec"]["configuration"] = json!({"name": name(group)});
    let site = Site::with_pools(Backend::Real, GROUPS, at_target).await?;
    for group in 0..GROUPS {
        site.finish_rollout(group, &name(group)).await?;
    }
    let file = |path: &str, contents: &[u8]| {
        let source = format!("data:text/plain;charset=utf-8;base64,{}", BASE64_STANDARD.encode(contents));
        json!({"path": path, "mode": 420, "overwrite": true, "contents": {"source": source}})
    };
    let kubelet = file("/etc/kubernetes/kubelet.conf", b"topologyManagerPolicy: single-numa-node\n");
    let others = (0..50).map(|number| file(&format!("/etc/example/{number}.conf"), &[b'#'; 4400]));
    let config =
        json!({"ignition": {"version": "3.4.0"}, "storage": {"files": Value::from_iter(others.chain([kubelet]))}});
    let rendered = |number| {
        let api_version = "machineconfiguration.openshift.io/v1";
        json!({"apiVersion": api_version, "kind": "MachineConfig", "metadata": {"name": name(number)}, "spec": {"config": config}})
    };
    let count = subject.size(300).max(GROUPS);
    create(&site, (0..count).map(rendered)).await?;
    let peak = peak_of_a_start(&subject, site, &[]).await?;
    subject.record(Backend::Real, count, Measure::BesideRenderedConfigs, peak);
    Ok(())
}

/// 2,000 nodes of 18 kB in the groups' pools, with the scheduler's controller on and no resource for it.
pub(crate) async fn nodes(mut subject: Subject<'_>) -> Result<()> {
    let site = Site::new(Backend::Real, GROUPS).await?;
    let status = json!({
        "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
        "images": images(),
    });
    let node = |number: usize| {
        let name = format!("node-{number}");
        let labels = json!({
            role_label(&pool(number % GROUPS)): "",
            "kubernetes.io/hostname": name,
            "kubernetes.io/arch": "amd64",
            "kubernetes.io/os": "linux",
            "topology.kubernetes.io/zone": format!("zone-{}", number % 3),
        });
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status})
    };
    let count = subject.size(2000);
    create(&site, (0..count).map(node)).await?;
    let peak = peak_of_a_start(&subject, site, &["--enable-scheduler=true"]).await?;
    subject.record(Backend::Real, count, Measure::BesideNodes, peak);
    Ok(())
}

/// As many groups as pools, and each group selects every pool.
pub(crate) async fn overlapping_groups(mut subject: Subject<'_>) -> Result<()> {
    let labels = json!({"example.test/numa": "true"});
    for count in [500, 1000].map(|full| subject.size(full)) {
        let site =
            Site::with_pools(Backend::Real, count, |_, pool| pool["metadata"]["labels"] = labels.clone()).await?;
        let group = json!({"machineConfigPoolSelector": {"matchLabels": labels}});
        site.patch_spec(json!({"nodeGroups": vec![group; count]})).await?;
        let mut process = subject.contender.start(site.kubeconfig()?, &[])?.process;
        until_idle(&mut process, &site).await?;
        subject.record(Backend::Real, count, Measure::OverlapMemory, process.peak_mebibytes()?);
        subject.record(Backend::Real, count, Measure::OverlapCpu, process.cpu()?.as_secs_f64());
    }
    Ok(())
}

/// Most of a node's 18 kB.
pub(super) fn images() -> Value {
    let image = |number: usize| {
        let repository = format!("registry.example.test/a-team-of-the-company/an-application-{number}");
        let names = [1, 2].map(|digest| format!("{repository}@sha256:{digest:064x}"));
        json!({"names": [names[0], names[1], format!("{repository}:1.0")], "sizeBytes": 500_000_000})
    };
    (0..48).map(image).collect()
}

pub(super) async fn create(site: &Site, objects: impl Iterator<Item = Value>) -> Result<()> {
    let create = async |object| site.cluster.apply(&object).await.map(drop);
    Ok(stream::iter(objects).map(create).buffer_unordered(4).try_collect().await?)
}

async fn peak_of_a_start(subject: &Subject<'_>, site: Site, flags: &[&str]) -> Result<f64> {
    let mut trial = Trial::start(subject.contender, flags, site, None, GROUPS).await?;
    trial.report_pods(0..GROUPS, true).await?;
    until_idle(&mut trial.process, &trial.site).await?;
    trial.process.peak_mebibytes()
}

/// Waits until the status describes the present generation, whatever it says, and the process is idle.
pub(super) async fn until_idle(process: &mut Process, site: &Site) -> Result<()> {
    let began = Instant::now();
    while site.verdicts().await?.is_empty() | !process.is_idle_for(IDLE).await? {
        if began.elapsed() > PATIENCE {
            return Err("the operator wrote no status, or did not come to rest".into());
        }
    }
    Ok(())
}
