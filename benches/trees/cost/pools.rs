//! A change of the SELinux policy that reboots every pool, beside the simulated Machine Config Operator.

use std::{
    future::pending,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use coppice_actors::Runtime;
use coppice_operator::simulated::{self, Options, Pool};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::{
    IDLE, Subject,
    cluster::{create, images},
};
use crate::{
    Result,
    gateway::Gateway,
    process::Process,
    results::{Backend, Measure},
    site::{Site, pool},
    trial::PATIENCE,
};

const BUDGET: usize = 10;

/// The operator beside pools that are at rest.
struct Pools {
    operator: Process,
    gateway: Gateway,
    site: Site,
    count: usize,
    _simulated: AbortOnDropHandle<()>,
}

/// The peak memory of a rollout over 200 pools of 10 nodes of 18 kB, and then that of `coppice gather`.
pub(crate) async fn large_rollout(mut subject: Subject<'_>) -> Result<()> {
    let count = subject.size(200);
    let mut pools = Pools::start(&subject, count, 10, images()).await?;
    pools.reboot(Some(BUDGET)).await?;
    subject.record(Backend::Memory, count, Measure::PoolsMemory, pools.operator.peak_mebibytes()?);

    let folder = tempfile::tempdir()?;
    let archive = folder.path().join("gathered.tar.gz");
    let mut command = Command::new(subject.binary);
    command.args(["gather", "--output"]).arg(&archive);
    command.env("KUBECONFIG", pools.gateway.kubeconfig()).stdout(Stdio::null());
    let (peak, _) = Process::start("gather", command)?.peak_and_cpu_until_end().await;
    if archive.metadata()?.len() == 0 {
        return Err("coppice gather wrote nothing".into());
    }
    subject.record(Backend::Memory, count, Measure::GatherMemory, peak);
    Ok(())
}

/// The CPU time of a rollout over 50 and 500 pools of one node, without a budget and with one.
pub(crate) async fn budget(mut subject: Subject<'_>) -> Result<()> {
    for count in [50, 500].map(|full| subject.size(full)) {
        for (measure, budget) in [(Measure::PoolsCpu, None), (Measure::PoolsBudgetCpu, Some(BUDGET))] {
            let cpu = Pools::start(&subject, count, 1, json!([])).await?.reboot(budget).await?;
            subject.record(Backend::Memory, count, measure, cpu.as_secs_f64());
        }
    }
    Ok(())
}

impl Pools {
    async fn start(subject: &Subject<'_>, count: usize, nodes: usize, images: Value) -> Result<Self> {
        let site = Site::new(Backend::Memory, 0).await?;
        let mut objects: Vec<_> =
            (0..count).flat_map(|at| Pool::new(pool(at), nodes).max_unavailable("50%").objects()).collect();
        objects.iter_mut().filter(|it| it["kind"] == "Node").for_each(|node| node["status"]["images"] = images.clone());
        create(&site, objects.into_iter()).await?;
        let mut runtime = Runtime::new(site.cluster.client());
        simulated::add_to(&mut runtime, Options::default());
        let _simulated = AbortOnDropHandle::new(tokio::spawn(runtime.run(pending())));
        site.patch_spec(json!({"nodeGroups": groups(count, json!({}))})).await?;
        let gateway = Gateway::start(site.cluster.client(), Duration::ZERO).await?;
        let operator = subject.contender.start(gateway.kubeconfig(), &[])?.process;
        let mut pools = Self { operator, gateway, site, count, _simulated };
        pools.until_available().await?;
        Ok(pools)
    }

    /// Returns the operator's CPU time for it.
    async fn reboot(&mut self, budget: Option<usize>) -> Result<Duration> {
        let groups = groups(self.count, json!({"config.node.openshift-kni.io/selinux-policy": "custom"}));
        let (rollout, before) = (budget.map(|most| json!({"maxRebootingPools": most})), self.operator.cpu()?);
        self.site.patch_spec(json!({"nodeGroups": groups, "rollout": rollout})).await?;
        self.until_available().await?;
        Ok(self.operator.cpu()?.saturating_sub(before))
    }

    async fn until_available(&mut self) -> Result<()> {
        let began = Instant::now();
        while !(self.operator.is_idle_for(IDLE).await? && self.site.verdicts().await?.contains(&"Available".into())) {
            if began.elapsed() > PATIENCE {
                return Err("the resource did not become Available".into());
            }
        }
        Ok(())
    }
}

fn groups(count: usize, annotations: Value) -> Value {
    (0..count).map(|at| json!({"poolName": pool(at), "annotations": annotations})).collect()
}
