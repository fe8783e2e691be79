//! The phases of an ImageClusterInstall.

use std::{
    fs::{self, File},
    path::PathBuf,
    time::Duration,
};

use coppice_actors::{Handle, Retry, Step};
use coppice_sandbox::{Fault, Request, Verb, scenario};
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Bench, Outcome, eventually};
use crate::{
    Failure,
    install::{ConfigWriter, Installs},
    kinds::{BareMetalHost, DataImage, ImageClusterInstall},
    samples,
    site::condition,
};

const SUCCEEDED: &str = "HostConfigurationSucceeded";

struct Case {
    bench: Bench,
    handle: Handle,
    images: TempDir,
}

/// Creates an install with all that it needs, and with this host.
async fn prepare(bench: &Bench, host: Value) -> Outcome {
    samples::create_edge_deployment(&bench.hub).await?;
    bench.hub.create::<BareMetalHost>("edge", host).await?;
    bench.hub.create::<ImageClusterInstall>("edge", samples::install(&bench.namespace())).await
}

impl Case {
    fn start(mut bench: Bench, cool_down: Duration) -> Self {
        let images = tempfile::tempdir().unwrap();
        let (builder, base_url) = (ConfigWriter(images.path().into()), "https://images.example.com".into());
        let handle = bench.start(Installs { namespace: bench.namespace(), builder, base_url, cool_down });
        Self { bench, handle, images }
    }

    async fn with_host(bench: Bench, host: Value) -> Result<Self, Failure> {
        prepare(&bench, host).await?;
        Ok(Self::start(bench, Duration::ZERO))
    }

    /// Waits for this reason and message, in which the namespace reads `ns`, and returns the tree's step.
    async fn shows(&self, reason: &str, message: &str) -> Result<Step, Failure> {
        let message = message.replace("ns/", &format!("{}/", self.bench.namespace()));
        let matches = |install: &Value| {
            let met = condition(install, "RequirementsMet");
            met["reason"] == reason && met["message"].as_str().is_some_and(|text| text.starts_with(&message))
        };
        let install = self.bench.hub.until::<ImageClusterInstall>("edge", matches).await?;
        assert_eq!(condition(&install, "RequirementsMet")["status"] == "True", reason == SUCCEEDED);
        Ok(self.handle.snapshot().remove(0).step.unwrap())
    }

    async fn waits(&self, reason: &str, message: &str, seconds: Option<u64>) -> Outcome {
        let step = self.shows(reason, message).await?;
        assert!(matches!(step, Step::Ongoing { after, .. } if after == seconds.map(Duration::from_secs)), "{step:?}");
        Ok(())
    }

    async fn retries(&self, reason: &str, message: &str) -> Outcome {
        let step = self.shows(reason, message).await?;
        assert!(matches!(step, Step::Failed { retry: Retry::WithBackoff, .. }), "{step:?}");
        Ok(())
    }

    async fn succeeds(&self) -> Result<Value, Failure> {
        self.bench.hub.reaches::<ImageClusterInstall>("edge", "RequirementsMet", SUCCEEDED).await
    }

    async fn directory(&self) -> Result<PathBuf, Failure> {
        let install = self.bench.hub.get::<ImageClusterInstall>("edge").await?;
        Ok(self.images.path().join(self.bench.namespace()).join(install["metadata"]["uid"].as_str().unwrap()))
    }

    async fn set_host_status(&self, status: Value) -> Outcome {
        self.bench.hub.patch_status::<BareMetalHost>("edge", status).await
    }
}

fn patches(resource: &'static str, field: &'static str) -> impl Fn(&Request) -> bool {
    move |request| {
        request.resource == resource && request.body.as_ref().is_some_and(|body| body.pointer(field).is_some())
    }
}

#[scenario(memory, real)]
async fn an_unset_reference_or_a_missing_object_waits_for_a_watch(bench: Bench) -> Outcome {
    bench.hub.create::<ImageClusterInstall>("edge", json!({"spec": {}})).await?;
    let case = Case::start(bench, Duration::ZERO);
    let (hub, pending) = (&case.bench.hub, "ConfigurationPending");
    // This pass has read nothing that could wake it, so the runtime gives it a timer.
    case.waits(pending, "spec.clusterDeploymentRef is not set", Some(60)).await?;
    hub.patch::<ImageClusterInstall>("edge", json!({"spec": {"clusterDeploymentRef": {"name": "edge"}}})).await?;
    case.waits(pending, "ClusterDeployment ns/edge does not exist", None).await?;
    samples::create_edge_deployment(hub).await?;
    case.waits(pending, "spec.bareMetalHostRef is not set", None).await?;
    hub.patch::<ImageClusterInstall>("edge", samples::install(&hub.namespace)).await?;
    case.waits(pending, "BareMetalHost ns/edge does not exist", None).await?;
    assert_eq!(case.bench.passes(), 4, "one for each change");
    hub.create::<BareMetalHost>("edge", samples::host("available")).await?;
    case.succeeds().await.map(drop)
}

#[scenario(memory, real)]
async fn a_lookup_error_is_a_failure_and_no_wait(bench: Bench) -> Outcome {
    let denied = bench.to_hub.inject(|request| request.resource == "clusterdeployments", Fault::Status(403));
    let case = Case::with_host(bench, samples::host("available")).await?;
    case.retries("ConfigurationFailed", "cannot read ClusterDeployment").await?;
    drop(denied);
    case.succeeds().await.map(drop)
}

#[scenario(memory, real)]
async fn a_registering_or_uninspected_host_is_pending_for_thirty_seconds(bench: Bench) -> Outcome {
    let case = Case::with_host(bench, samples::host("registering")).await?;
    case.waits("HostValidationPending", r#"BareMetalHost ns/edge is "registering", not "available""#, Some(30)).await?;
    case.set_host_status(json!({"provisioning": {"state": "available"}, "hardware": null})).await?;
    case.waits("HostValidationPending", "BareMetalHost ns/edge has no hardware details yet", Some(30)).await?;
    let uninspected = json!({"metadata": {"annotations": {"inspect.metal3.io": "disabled"}}});
    case.bench.hub.patch::<BareMetalHost>("edge", uninspected).await?;
    case.succeeds().await?;
    assert_eq!(case.bench.metric("retries_total", ""), 0);
    Ok(())
}

#[scenario(memory, real)]
async fn a_held_lock_is_pending_for_five_seconds(bench: Bench) -> Outcome {
    let case = Case::with_host(bench, samples::host("registering")).await?;
    let directory = case.directory().await?;
    fs::create_dir_all(&directory)?;
    let lock = File::create(directory.join("lock"))?;
    lock.lock()?;
    case.set_host_status(json!({"provisioning": {"state": "available"}})).await?;
    case.waits("ImageCreationPending", "another process holds the lock on", Some(5)).await?;
    assert!(!directory.join("config.json").exists());
    drop(lock);
    case.succeeds().await.map(drop)
}

#[scenario(memory, real)]
async fn a_data_image_being_deleted_or_cooling_down_is_pending(bench: Bench) -> Outcome {
    let earlier = json!({"metadata": {"finalizers": ["metal3.io/detach"]}, "spec": {"url": "earlier"}});
    bench.hub.create::<DataImage>("edge", earlier).await?;
    bench.hub.delete::<DataImage>("edge").await?;
    prepare(&bench, samples::host("available")).await?;
    let case = Case::start(bench, Duration::from_secs(3600));
    case.waits("HostConfigurationPending", "DataImage ns/edge is still being deleted", Some(30)).await?;
    case.bench.hub.patch::<DataImage>("edge", json!({"metadata": {"finalizers": []}})).await?;
    case.waits("HostConfigurationPending", "DataImage ns/edge is younger than 3600s", Some(3600)).await?;
    assert_eq!(case.bench.metric("retries_total", ""), 0);
    Ok(())
}

#[scenario(memory, real)]
async fn the_wait_for_a_host_names_its_state_and_no_marker(bench: Bench) -> Outcome {
    let mut host = samples::host("registering");
    host["spec"]["externallyProvisioned"] = json!(true);
    let case = Case::with_host(bench, host).await?;
    let message = r#"BareMetalHost ns/edge is "registering", not "available" or "externally provisioned""#;
    case.waits("HostConfigurationPending", message, None).await?;
    case.set_host_status(json!({"provisioning": {"state": "externally provisioned"}})).await?;
    case.succeeds().await.map(drop)
}

#[scenario(memory, real)]
async fn a_failing_phase_stops_the_pass_under_its_own_reason(bench: Bench) -> Outcome {
    let deny = |resource, field| bench.to_hub.inject(patches(resource, field), Fault::Status(500));
    let cleaning = deny("baremetalhosts", "/spec/automatedCleaningMode");
    let provisioned = deny("baremetalhosts", "/spec/externallyProvisioned");
    let metadata = deny("imageclusterinstalls", "/spec/clusterMetadata");
    let (data_image, online) = (deny("dataimages", "/spec"), deny("baremetalhosts", "/spec/online"));
    let mut host = samples::host("available");
    host["status"]["hardware"]["nics"][0]["ip"] = json!("198.51.100.1");
    prepare(&bench, host).await?;
    bench.hub.patch::<Secret>("pull", json!({"data": null})).await?;
    let case = Case::start(bench, Duration::ZERO);
    let lift = |fault| {
        drop(fault);
        case.handle.wake((case.bench.namespace(), "edge"), "main");
    };

    case.retries("ConfigurationFailed", "cannot patch BareMetalHost ns/edge").await?;
    lift(cleaning);
    case.retries("HostValidationFailed", "BareMetalHost ns/edge has no address in 192.0.2.0/24").await?;
    assert_eq!(provisioned.hits(), 0);
    case.set_host_status(json!({"hardware": {"nics": [{"ip": "192.0.2.10"}]}})).await?;
    case.retries("HostValidationFailed", "cannot patch BareMetalHost ns/edge").await?;
    assert_eq!(metadata.hits(), 0);
    lift(provisioned);
    case.retries("HostValidationFailed", "cannot patch ImageClusterInstall ns/edge").await?;
    assert!(case.bench.metric("phase_duration_seconds_count", "ClusterMetadata") > 0, "it is a phase of its own");
    lift(metadata);
    case.retries("ImageCreationFailed", "Secret ns/pull: data[.dockerconfigjson] is missing").await?;
    assert_eq!((data_image.hits(), case.directory().await?.exists()), (0, false));
    case.bench.hub.patch::<Secret>("pull", json!({"data": {".dockerconfigjson": "e30="}})).await?;
    case.retries("HostConfigurationFailed", "cannot create DataImage ns/edge").await?;
    assert_eq!(online.hits(), 0);
    lift(data_image);
    case.retries("HostConfigurationFailed", "cannot patch BareMetalHost ns/edge").await?;
    lift(online);
    case.succeeds().await.map(drop)
}

#[scenario(memory, real)]
async fn a_labelling_failure_changes_no_condition(bench: Bench) -> Outcome {
    let denied = bench.to_hub.inject(patches("baremetalhosts", "/metadata/labels"), Fault::Status(500));
    let case = Case::with_host(bench, samples::host("available")).await?;
    case.succeeds().await?;
    assert!(denied.hits() > 0);
    assert_eq!(case.bench.metric("retries_total", ""), 0);
    Ok(())
}

#[scenario(memory, real)]
async fn the_host_is_booted_once_and_the_status_says_so(bench: Bench) -> Outcome {
    let case = Case::with_host(bench, samples::host("available")).await?;
    let (hub, install) = (&case.bench.hub, case.succeeds().await?);
    let (status, uid) = (&install["status"], install["metadata"]["uid"].as_str().unwrap());
    assert_eq!(status["bareMetalHostRef"], install["spec"]["bareMetalHostRef"]);
    assert_eq!(install["spec"]["clusterMetadata"]["clusterID"], uid);
    assert!(["Completed", "Failed", "Stopped"].iter().all(|type_| condition(&install, type_)["status"] == "Unknown"));
    let (host, image) = (hub.get::<BareMetalHost>("edge").await?, hub.get::<DataImage>("edge").await?);
    assert_eq!(
        host["spec"],
        json!({"automatedCleaningMode": "disabled", "externallyProvisioned": true, "online": true})
    );
    assert_eq!(host["metadata"]["annotations"], json!({"image-based-install-managed": "", "reboot.metal3.io": ""}));
    assert_eq!(host["metadata"]["labels"], json!({"cluster.open-cluster-management.io/backup": "true"}));
    assert_eq!(image["spec"]["url"], format!("https://images.example.com/images/{}/{uid}.iso", hub.namespace));
    assert_eq!(image["metadata"]["ownerReferences"][0]["uid"], host["metadata"]["uid"]);

    // The host's controller takes the request to reboot, and then the image is lost and has to be built again.
    hub.patch::<BareMetalHost>("edge", json!({"metadata": {"annotations": {"reboot.metal3.io": null}}})).await?;
    let config = case.directory().await?.join("config.json");
    assert_eq!(serde_json::from_slice::<Value>(&fs::read(&config)?)?["clusterName"], "edge");
    case.bench.to_hub.clear();
    fs::remove_file(&config)?;
    for _ in 0..2 {
        let before = case.bench.passes();
        case.handle.wake((&hub.namespace, "edge"), "main");
        eventually(|| config.exists() && case.bench.passes() > before).await?;
    }
    assert_eq!(case.bench.writes("baremetalhosts").len(), 0);
    assert!(status["bootTime"].is_string() && case.succeeds().await?["status"]["bootTime"] == status["bootTime"]);
    Ok(())
}

#[scenario(memory, real)]
async fn a_host_with_the_image_attached_is_not_rebooted(bench: Bench) -> Outcome {
    let attached = json!({"spec": {"url": "earlier"}, "status": {"attachedImage": {"url": "earlier"}}});
    bench.hub.create::<DataImage>("edge", attached).await?;
    let case = Case::with_host(bench, samples::host("available")).await?;
    case.succeeds().await?;
    let host = case.bench.hub.get::<BareMetalHost>("edge").await?;
    assert_eq!(host["metadata"]["annotations"], json!({"image-based-install-managed": ""}));
    assert_eq!(case.bench.writes("dataimages").len(), 0);
    Ok(())
}

#[scenario(memory, real)]
async fn a_completed_install_is_left_alone(bench: Bench) -> Outcome {
    let case = Case::with_host(bench, samples::host("registering")).await?;
    case.shows("HostValidationPending", "").await?;
    let completed = json!({"type": "Completed", "status": "True", "lastTransitionTime": "2025-01-01T00:00:00Z"});
    case.bench.hub.patch_status::<ImageClusterInstall>("edge", json!({"conditions": [completed]})).await?;
    eventually(|| case.handle.snapshot().is_empty()).await
}

#[scenario(memory, real)]
async fn deletion_removes_the_image_and_the_data_image(bench: Bench) -> Outcome {
    let case = Case::with_host(bench, samples::host("available")).await?;
    case.succeeds().await?;
    let directory = case.directory().await?;
    case.bench.hub.delete::<ImageClusterInstall>("edge").await?;
    case.bench.hub.until::<ImageClusterInstall>("edge", Value::is_null).await?;
    assert!(!directory.exists());
    assert_eq!(case.bench.writes("dataimages").last().unwrap().verb, Verb::Delete);
    Ok(())
}
