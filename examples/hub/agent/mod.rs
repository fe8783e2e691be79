//! Agent: a status that is stored however a pass ends, and a clean-up that needs evidence.

mod installer;
mod spoke;

use coppice_actors::{
    Access, Context, Controller, Evidence, Finalizer, Key, Object, Plan, Reader, Stop, Summary, Watch, merge_conditions,
};
use kube::ResourceExt;

pub(crate) use self::installer::{Installer, KnownHosts};
use crate::kinds::{Agent, AgentClusterInstall, AgentStatus, BareMetalHost, ClusterDeployment, DebugInfo, InfraEnv};

pub(crate) const HOST_LABEL: &str = "agent-install.openshift.io/bmh";
pub(crate) const INFRA_ENV_LABEL: &str = "infraenvs.agent-install.openshift.io";
pub(crate) const SPOKE_CREATED: &str = "bmac.agent-install.openshift.io/spoke-bmh-machine-created";
pub(crate) const SKIP_CLEAN_UP: &str = "agent.agent-install.openshift.io/skip-spoke-cleanup";
const DONE: &str = "Done";
const JOINED: &str = "Joined";

pub(crate) struct Agents<I> {
    pub(crate) namespace: String,
    pub(crate) installer: I,
}

#[derive(PartialEq)]
pub(crate) struct Host {
    cluster: Option<Key>,
    hostname: String,
    stage: String,
}

/// What the last pass found out before it ended.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Findings {
    registered: bool,
    stage: Option<&'static str>,
}

impl Host {
    fn of(agent: &Agent) -> Self {
        let status = agent.status.clone().unwrap_or_default();
        let home = agent.namespace().unwrap_or_default();
        Self {
            cluster: agent.spec.cluster_deployment_name.as_ref().and_then(|cluster| cluster.key(&home)),
            hostname: Some(agent.spec.hostname.clone())
                .filter(|name| !name.is_empty())
                .unwrap_or(status.inventory.hostname),
            stage: status.progress.current_stage,
        }
    }
}

impl<I: Installer> Controller for Agents<I> {
    type Root = Agent;
    type Tree = Host;
    type State = Findings;
    type Status = AgentStatus;

    async fn plan(&self, _: &Agent, cx: &Reader) -> Result<Plan<Host>, Stop> {
        Ok(Plan::single(Host::of(&cx.require(cx.root()).await?)))
    }

    async fn reconcile(&self, host: &Host, findings: &mut Findings, cx: &Context) -> Result<(), Stop> {
        *findings = Findings::default();
        cx.phase("Registration");
        self.installer.register(cx.root()).await?;
        findings.registered = true;

        cx.phase("Installation");
        let cluster = host.cluster.as_ref().ok_or_else(|| Stop::wait("spec.clusterDeploymentName is not set"))?;
        match &*host.stage {
            DONE => return Ok(()),
            "Rebooting" | "Configuring" | JOINED => {}
            stage => return Err(Stop::wait(format!("the host is at stage {stage:?}"))),
        }

        cx.phase("SpokeNode");
        let ready = spoke::node_is_ready(&cx.cluster(cluster).await?, &host.hostname).await?;
        findings.stage = ready.map(|ready| if ready { DONE } else { JOINED });
        match ready {
            Some(true) => Ok(()),
            _ => Err(Stop::wait(format!("Node {} of {cluster} is not ready", host.hostname))),
        }
    }

    fn status(&self, summary: &Summary<'_, Self>) -> AgentStatus {
        let mut status = summary.stored.cloned().unwrap_or_default();
        let stored = &status.conditions;
        let mut ours = Vec::new();
        if let Some(tree) = summary.trees.first().filter(|tree| tree.reported) {
            let mut fact = |type_, holds, denial| {
                ours.push(summary.condition(stored, type_, holds, if holds { type_ } else { denial }, ""));
            };
            fact("Registered", tree.state.registered, "Unregistered");
            fact("Bound", tree.tree.cluster.is_some(), "Unbound");
            ours.push(summary.step_condition(stored, "Installed"));
            // The host reports stages too, and one that it has reported since the pass is the newer.
            if let Some(stage) = tree.state.stage.filter(|_| status.progress.current_stage == tree.tree.stage) {
                status.progress.current_stage = stage.into();
            }
        } else if summary.root.metadata.deletion_timestamp.is_some() {
            ours.push(summary.step_condition(stored, "Cleanup"));
        } else if !summary.step.is_failed() {
            return status;
        }
        status.conditions = merge_conditions(stored, ours);
        status.debug_info =
            DebugInfo { state: summary.step.reason().into(), state_info: summary.step.message().into() };
        status
    }

    /// Hive keeps a ClusterDeployment's kubeconfig beside it.
    async fn access(&self, cluster: &Key, _: &Reader) -> Result<Access, Stop> {
        let secret = Key::new(cluster.namespace(), &format!("{}-admin-kubeconfig", cluster.name()));
        Ok(Access::secret(secret, "kubeconfig"))
    }

    fn watches(&self) -> Vec<Watch> {
        vec![Watch::all::<Agent>().within(&self.namespace)]
    }

    fn finalizer(&self) -> Option<Finalizer> {
        Some(Finalizer::new("agent.agent-install.openshift.io/ai-deprovision").skip_annotation(SKIP_CLEAN_UP))
    }

    async fn evidence(&self, agent: &Agent, cx: &Context) -> Result<Evidence, Stop> {
        let host = Host::of(agent);
        if host.cluster.is_none() {
            return Ok(Evidence::Absent);
        }
        let approved = agent.status.as_ref().is_some_and(|status| !status.csr_status.approved.is_empty());
        Ok((host.stage == DONE || is_known_to_spoke(agent, cx).await? || approved).into())
    }

    async fn clean_up(&self, agent: &Agent, cx: &Context) -> Result<(), Stop> {
        let Host { cluster: Some(cluster), hostname, .. } = Host::of(agent) else { return Ok(()) };
        if cluster_is_alive(agent, &cluster, cx).await? {
            spoke::remove_node(&cx.cluster(&cluster).await?, &hostname).await?;
        }
        Ok(())
    }

    async fn release(&self, _: &Agent, cx: &Context) -> Result<(), Stop> {
        self.installer.deregister(cx.root()).await
    }
}

async fn is_known_to_spoke(agent: &Agent, cx: &Context) -> Result<bool, Stop> {
    let Some(name) = agent.labels().get(HOST_LABEL).filter(|name| !name.is_empty()) else { return Ok(false) };
    // Live, as are the reads below: what a stale cache hid would be missed for good.
    let host = cx.get_live::<BareMetalHost>((agent.namespace().unwrap_or_default(), name)).await?;
    Ok(host.is_some_and(|host| host.annotations().contains_key(SPOKE_CREATED)))
}

async fn cluster_is_alive(agent: &Agent, cluster: &Key, cx: &Context) -> Result<bool, Stop> {
    let Some(deployment) = alive::<ClusterDeployment>(cluster.clone(), cx).await? else { return Ok(false) };
    let unset = || Stop::retry(format!("ClusterDeployment {cluster}: spec.clusterInstallRef is not set"));
    let install = deployment.spec.cluster_install_ref.ok_or_else(unset)?;
    if alive::<AgentClusterInstall>(Key::new(cluster.namespace(), &install.name), cx).await?.is_none() {
        return Ok(false);
    }
    let unlabelled = || Stop::retry(format!("Agent {} lacks the label {INFRA_ENV_LABEL}", cx.root()));
    let environment = agent.labels().get(INFRA_ENV_LABEL).ok_or_else(unlabelled)?;
    Ok(alive::<InfraEnv>(Key::new(cx.root().namespace(), environment), cx).await?.is_some())
}

async fn alive<K: Object>(key: Key, cx: &Context) -> Result<Option<K>, Stop> {
    Ok(cx.get_live::<K>(key).await?.filter(|object| object.meta().deletion_timestamp.is_none()))
}
