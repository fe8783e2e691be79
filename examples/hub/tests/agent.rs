//! An Agent's status, and its clean-up on the spoke.

use coppice_sandbox::{Fault, Request, scenario};
use k8s_openapi::api::core::v1::{Node, Secret};
use serde_json::{Value, json};

use super::{Bench, Outcome};
use crate::{
    Failure,
    agent::{Agents, HOST_LABEL, INFRA_ENV_LABEL, KnownHosts, SKIP_CLEAN_UP, SPOKE_CREATED},
    kinds::{Agent, AgentClusterInstall, BareMetalHost, ClusterDeployment, InfraEnv, Machine},
    samples,
    site::condition,
};

const HALFWAY: &str = "Writing image to disk";

struct Case {
    bench: Bench,
    hosts: KnownHosts,
}

impl Case {
    /// Starts the controller beside a cluster that is alive.
    async fn start(mut bench: Bench) -> Result<Self, Failure> {
        bench.hub.create::<ClusterDeployment>("core", json!({"spec": {"clusterInstallRef": {"name": "core"}}})).await?;
        bench.hub.create::<AgentClusterInstall>("core", json!({"spec": {}})).await?;
        bench.hub.create::<InfraEnv>("core", json!({"spec": {}})).await?;
        bench.hub.create::<Secret>("core-admin-kubeconfig", samples::kubeconfig()).await?;
        let hosts = KnownHosts::default();
        bench.start(Agents { namespace: bench.namespace(), installer: hosts.clone() });
        Ok(Self { bench, hosts })
    }

    /// Nodes have no namespace, so each case's names start with its own.
    fn node(&self, agent: &str) -> String {
        format!("{}-{agent}", self.bench.namespace())
    }

    /// Creates an Agent, as `adjust` leaves it, and its Node.
    async fn enrol(&self, name: &str, stage: &str, adjust: impl FnOnce(&mut Value)) -> Outcome {
        let mut agent = samples::agent(&self.node(name), stage);
        adjust(&mut agent);
        self.bench.spoke.create::<Node>(&self.node(name), json!({})).await?;
        self.bench.hub.create::<Agent>(name, agent).await?;
        self.bench.hub.reaches::<Agent>(name, "Registered", "Registered").await.map(drop)
    }

    /// Deletes an Agent, waits until it has gone, and tells whether its Node went too.
    async fn cleans(&self, name: &str) -> Result<bool, Failure> {
        self.bench.hub.delete::<Agent>(name).await?;
        self.goes(name).await
    }

    async fn goes(&self, name: &str) -> Result<bool, Failure> {
        self.bench.hub.until::<Agent>(name, Value::is_null).await?;
        assert!(!self.hosts.0.lock().contains(&(self.bench.namespace(), name).into()), "it is still registered");
        Ok(self.bench.spoke.get::<Node>(&self.node(name)).await?.is_null())
    }
}

fn on_host(name: &str) -> impl FnOnce(&mut Value) {
    move |agent| agent["metadata"]["labels"][HOST_LABEL] = json!(name)
}

fn is_host_lookup(request: &Request) -> bool {
    request.resource == "baremetalhosts"
}

#[scenario(memory, real)]
async fn without_evidence_an_agent_goes_with_no_call_to_a_spoke_that_is_down(bench: Bench) -> Outcome {
    let case = Case::start(bench).await?;
    let _down = case.bench.to_spoke.inject(|_| true, Fault::Disconnect);
    case.bench.hub.create::<BareMetalHost>("plain", json!({"spec": {}})).await?;
    case.enrol("halfway", HALFWAY, on_host("plain")).await?;
    case.enrol("hostless", HALFWAY, on_host("missing")).await?;
    case.enrol("new", "", |_| ()).await?;
    for name in ["halfway", "hostless", "new"] {
        assert!(!case.cleans(name).await?, "{name}");
    }
    assert_eq!(case.bench.to_spoke.requests().len(), 0);
    Ok(())
}

#[scenario(memory, real)]
async fn each_kind_of_evidence_alone_triggers_the_clean_up(bench: Bench) -> Outcome {
    let case = Case::start(bench).await?;
    case.enrol("done", "Done", on_host("marked")).await?;
    assert!(case.cleans("done").await?);
    assert!(!case.bench.to_hub.requests().iter().any(is_host_lookup), "the stage was enough");

    let marked = json!({"metadata": {"annotations": {SPOKE_CREATED: ""}}, "spec": {}});
    case.bench.hub.create::<BareMetalHost>("marked", marked).await?;
    case.enrol("marked", HALFWAY, on_host("marked")).await?;
    assert!(case.cleans("marked").await?);

    for types in [&["client"][..], &["serving"], &["client", "serving"]] {
        let (name, approved) = (types.join("-"), types.iter().map(|type_| json!({"name": "csr", "type": type_})));
        let approve = |agent: &mut Value| {
            agent["status"]["csrStatus"]["approvedCSRs"] = approved.collect();
            agent["status"]["inventory"]["hostname"] = agent["spec"]["hostname"].clone();
            agent["spec"]["hostname"] = json!("");
        };
        case.enrol(&name, HALFWAY, approve).await?;
        assert!(case.cleans(&name).await?, "{name}");
    }
    Ok(())
}

#[scenario(memory, real)]
async fn a_failing_host_lookup_keeps_the_finalizer_until_it_works(bench: Bench) -> Outcome {
    let case = Case::start(bench).await?;
    case.enrol("a", HALFWAY, on_host("missing")).await?;
    let broken = case.bench.to_hub.inject(is_host_lookup, Fault::Status(500));
    case.bench.hub.delete::<Agent>("a").await?;
    let agent = case.bench.hub.reaches::<Agent>("a", "Cleanup", "EvidenceFailed").await?;
    assert_eq!(agent["metadata"]["finalizers"], json!(["agent.agent-install.openshift.io/ai-deprovision"]));
    assert_eq!(case.hosts.0.lock().len(), 1);
    drop(broken);
    assert!(!case.goes("a").await?);
    Ok(())
}

#[scenario(memory, real)]
async fn a_skipped_unbound_or_clusterless_agent_is_released_without_clean_up(bench: Bench) -> Outcome {
    let case = Case::start(bench).await?;
    let (hub, _broken) = (&case.bench.hub, case.bench.to_hub.inject(is_host_lookup, Fault::Status(500)));
    let skip = |agent: &mut Value| agent["metadata"]["annotations"] = json!({SKIP_CLEAN_UP: ""});
    case.enrol("skipped", "Done", skip).await?;
    case.enrol("unjudged", HALFWAY, on_host("any")).await?;
    hub.patch::<Agent>("unjudged", json!({"metadata": {"annotations": {SKIP_CLEAN_UP: ""}}})).await?;
    case.enrol("unbound", "Done", |agent| agent["spec"]["clusterDeploymentName"] = json!({})).await?;
    for name in ["skipped", "unjudged", "unbound"] {
        assert!(!case.cleans(name).await?, "{name}");
    }

    for name in ["no-environment", "dying-install", "no-deployment"] {
        case.enrol(name, "Done", |_| ()).await?;
    }
    hub.delete::<InfraEnv>("core").await?;
    assert!(!case.cleans("no-environment").await?);
    hub.create::<InfraEnv>("core", json!({"spec": {}})).await?;
    hub.patch::<AgentClusterInstall>("core", json!({"metadata": {"finalizers": ["example.com/hold"]}})).await?;
    hub.delete::<AgentClusterInstall>("core").await?;
    assert!(!case.cleans("dying-install").await?);
    hub.delete::<ClusterDeployment>("core").await?;
    assert!(!case.cleans("no-deployment").await?);
    assert_eq!(case.bench.to_spoke.requests().len(), 0);
    Ok(())
}

#[scenario(memory, real)]
async fn a_cluster_that_cannot_be_judged_keeps_the_finalizer(bench: Bench) -> Outcome {
    let case = Case::start(bench).await?;
    let hub = &case.bench.hub;
    let held_for = async |ending: &str| {
        let says =
            |agent: &Value| condition(agent, "Cleanup")["message"].as_str().is_some_and(|text| text.ends_with(ending));
        hub.until::<Agent>("a", says).await
    };
    case.enrol("a", "Done", |agent| agent["metadata"]["labels"] = json!({})).await?;
    hub.patch::<ClusterDeployment>("core", json!({"spec": {"clusterInstallRef": null}})).await?;
    hub.delete::<Agent>("a").await?;
    held_for("spec.clusterInstallRef is not set").await?;
    hub.patch::<ClusterDeployment>("core", json!({"spec": {"clusterInstallRef": {"name": "core"}}})).await?;
    held_for(INFRA_ENV_LABEL).await?;
    hub.patch::<Agent>("a", json!({"metadata": {"labels": {INFRA_ENV_LABEL: "core"}}})).await?;
    assert!(case.goes("a").await?);
    Ok(())
}

#[scenario(memory, real)]
async fn a_node_with_a_machine_is_removed_through_it_and_its_host(bench: Bench) -> Outcome {
    let case = Case::start(bench).await?;
    let spoke = &case.bench.spoke;
    let naming = |annotation: &str| json!({"metadata": {"annotations": {annotation: format!("{}/m", spoke.namespace)}}, "spec": {}});
    case.enrol("a", "Done", |_| ()).await?;
    spoke.patch::<Node>(&case.node("a"), naming("machine.openshift.io/machine")).await?;
    spoke.create::<Machine>("m", naming("metal3.io/BareMetalHost")).await?;
    spoke.create::<BareMetalHost>("m", json!({"spec": {}})).await?;
    assert!(!case.cleans("a").await?, "the Node is left to the Machine's controller");
    assert!(spoke.get::<Machine>("m").await?.is_null() && spoke.get::<BareMetalHost>("m").await?.is_null());

    case.enrol("nodeless", "Done", |_| ()).await?;
    spoke.delete::<Node>(&case.node("nodeless")).await?;
    case.cleans("nodeless").await.map(drop)
}

#[scenario(memory, real)]
async fn a_failed_read_of_the_node_stores_the_status_so_far_and_keeps_the_stage(bench: Bench) -> Outcome {
    let case = Case::start(bench).await?;
    let down = case.bench.to_spoke.inject(|_| true, Fault::Status(503));
    case.enrol("a", "Rebooting", |agent| agent["status"]["role"] = json!("worker")).await?;
    let agent = case.bench.hub.reaches::<Agent>("a", "Installed", "SpokeNodeFailed").await?;
    assert!(["Registered", "Bound"].iter().all(|type_| condition(&agent, type_)["status"] == "True"));
    assert_eq!(agent["status"]["progress"]["currentStage"], "Rebooting");
    drop(down);
    let joined = |agent: &Value| agent["status"]["progress"]["currentStage"] == "Joined";
    assert_eq!(case.bench.hub.until::<Agent>("a", joined).await?["status"]["role"], "worker");
    Ok(())
}

#[scenario(memory, real)]
async fn a_rejected_status_patch_is_an_error_and_is_sent_again(bench: Bench) -> Outcome {
    let case = Case::start(bench).await?;
    let is_status = |request: &Request| request.subresource.is_some();
    let _rejected = case.bench.to_hub.inject(is_status, Fault::Status(422)).times(3);
    case.enrol("a", "Done", |_| ()).await?;
    case.bench.hub.reaches::<Agent>("a", "Installed", "Done").await?;
    assert_eq!(case.bench.metric("status_writes_total", "422"), 3);
    Ok(())
}

#[scenario(memory, real)]
async fn a_status_that_does_not_decode_loses_no_evidence(bench: Bench) -> Outcome {
    let case = Case::start(bench).await?;
    let approved = json!({"approvedCSRs": [{"name": "csr", "type": "client"}]});
    case.enrol("a", HALFWAY, |agent| agent["status"]["csrStatus"] = approved.clone()).await?;
    case.bench.hub.patch_status::<Agent>("a", json!({"conditions": "none"})).await?;
    super::eventually(|| case.bench.metric("trees", "Agent") == 0).await?;
    assert_eq!(case.bench.hub.get::<Agent>("a").await?["status"]["conditions"], "none");
    case.bench.hub.patch_status::<Agent>("a", json!({"conditions": []})).await?;
    let status = &case.bench.hub.reaches::<Agent>("a", "Installed", "InstallationPending").await?["status"];
    assert_eq!((&status["csrStatus"], &status["progress"]["currentStage"]), (&approved, &json!(HALFWAY)));
    Ok(())
}
