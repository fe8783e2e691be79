//! ImageClusterInstall: a pass in phases, of which the first to stop gives the condition its reason.

pub(crate) mod host;
mod image;

use std::time::Duration;

use coppice_actors::{
    Context, Controller, Evidence, Finalizer, Key, Plan, Reader, Stop, Summary, Watch, merge_conditions,
};
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::Time};
use kube::ResourceExt;

pub(crate) use self::image::{BuildError, ConfigWriter, ImageBuilder, ImageConfig, ImageId};
use crate::kinds::{BareMetalHost, ClusterDeployment, ClusterMetadata, DataImage, ImageClusterInstall, InstallStatus};

/// How long the host's controller gets to notice a new DataImage before the host is rebooted.
pub(crate) const COOL_DOWN: Duration = Duration::from_secs(1);
const LOCK_RECHECK: Duration = Duration::from_secs(5);
const REQUIREMENTS_MET: &str = "RequirementsMet";
const BACKUP_LABEL: &str = "cluster.open-cluster-management.io/backup";

pub(crate) struct Installs<B> {
    pub(crate) namespace: String,
    pub(crate) builder: B,
    /// Where hosts download images.
    pub(crate) base_url: String,
    pub(crate) cool_down: Duration,
}

#[derive(PartialEq)]
pub(crate) struct Install {
    image: ImageId,
    deployment: Option<Key>,
    host: Option<Key>,
    machine_network: String,
    has_metadata: bool,
    booted: bool,
}

impl<B: ImageBuilder> Controller for Installs<B> {
    type Root = ImageClusterInstall;
    type Tree = Install;
    type State = ();
    type Status = InstallStatus;

    async fn plan(&self, root: &ImageClusterInstall, cx: &Reader) -> Result<Plan<Install>, Stop> {
        // The status is read here and not in the pass, which then runs again only if one of these facts changes.
        let status = cx.require::<ImageClusterInstall>(cx.root()).await?.status.unwrap_or_default();
        if status.conditions.iter().any(|condition| condition.type_ == "Completed" && condition.status == "True") {
            return Ok(Plan::paused());
        }
        let (image, spec) = (ImageId::of(root), &root.spec);
        let deployment = spec.cluster_deployment_ref.as_ref().filter(|reference| !reference.name.is_empty());
        Ok(Plan::single(Install {
            deployment: deployment.map(|reference| (&image.namespace, &reference.name).into()),
            host: host_of(root),
            machine_network: spec.machine_network.clone(),
            has_metadata: spec.cluster_metadata.is_some(),
            booted: status.boot_time.is_some(),
            image,
        }))
    }

    async fn reconcile(&self, install: &Install, _: &mut (), cx: &Context) -> Result<(), Stop> {
        if install.booted && self.builder.exists(&install.image).await? {
            return Ok(());
        }

        cx.phase("Configuration");
        let unset = |field| Stop::wait(format!("spec.{field} is not set"));
        let deployment = install.deployment.as_ref().ok_or_else(|| unset("clusterDeploymentRef"))?;
        let deployment: ClusterDeployment = cx.require(deployment).await?;
        let key = install.host.as_ref().ok_or_else(|| unset("bareMetalHostRef"))?;
        let host: BareMetalHost = cx.require(key).await?;
        cx.update(key, |host: &mut BareMetalHost| host.spec.automated_cleaning_mode = "disabled".into()).await?;
        label_for_backup(key, cx).await;

        cx.phase("HostValidation");
        host::validate(&host, &install.machine_network)?;
        cx.update(key, |host: &mut BareMetalHost| host.spec.externally_provisioned = true).await?;

        if !install.has_metadata {
            cx.phase("ClusterMetadata");
            identify(&install.image, &deployment, cx).await.map_err(|stop| stop.reason("HostValidationFailed"))?;
        }

        cx.phase("ImageCreation");
        let config = image_config(install, &deployment, cx).await?;
        self.builder.build(&install.image, config).await.map_err(lock_is_a_wait)?;

        cx.phase("HostConfiguration");
        let url = format!("{}/images/{}/{}.iso", self.base_url, install.image.namespace, install.image.uid);
        host::boot(&host, &url, self.cool_down, cx).await
    }

    fn status(&self, summary: &Summary<'_, Self>) -> InstallStatus {
        let mut status = summary.stored.cloned().unwrap_or_default();
        let stored = &status.conditions;
        let met = match summary.step.is_done() {
            true => {
                summary.condition(stored, REQUIREMENTS_MET, true, "HostConfigurationSucceeded", "host is configured")
            }
            false => summary.step_condition(stored, REQUIREMENTS_MET),
        };
        // These belong to whoever follows the installation.
        let others = ["Completed", "Failed", "Stopped"].map(|type_| summary.unjudged_condition(stored, type_));
        status.conditions = merge_conditions(stored, [met].into_iter().chain(others));
        if summary.trees.iter().any(|tree| tree.step.is_done()) && status.boot_time.is_none() {
            status.boot_time = Some(Time(summary.now));
            status.bare_metal_host_ref.clone_from(&summary.root.spec.bare_metal_host_ref);
        }
        status
    }

    fn watches(&self) -> Vec<Watch> {
        let kinds = [
            Watch::all::<ImageClusterInstall>(),
            Watch::all::<ClusterDeployment>(),
            Watch::all::<BareMetalHost>(),
            Watch::all::<DataImage>(),
        ];
        kinds.map(|watch| watch.within(&self.namespace)).into()
    }

    fn finalizer(&self) -> Option<Finalizer> {
        Some(Finalizer::new("imageclusterinstall.extensions.hive.openshift.io/deprovision"))
    }

    async fn evidence(&self, root: &ImageClusterInstall, cx: &Context) -> Result<Evidence, Stop> {
        let made = self.builder.exists(&ImageId::of(root)).await? || data_image(root, cx).await?.is_some();
        Ok(made.into())
    }

    async fn clean_up(&self, root: &ImageClusterInstall, cx: &Context) -> Result<(), Stop> {
        if let Some(key) = data_image(root, cx).await? {
            cx.delete::<DataImage>(key).await?;
        }
        self.builder.remove(&ImageId::of(root)).await.map_err(lock_is_a_wait)
    }
}

fn host_of(install: &ImageClusterInstall) -> Option<Key> {
    install.spec.bare_metal_host_ref.as_ref()?.key(&install.namespace()?)
}

/// The DataImage of the install's host, if it serves this install's image.
async fn data_image(install: &ImageClusterInstall, cx: &Context) -> Result<Option<Key>, Stop> {
    let Some(key) = host_of(install) else { return Ok(None) };
    let file = format!("/{}.iso", ImageId::of(install).uid);
    Ok(cx.get_live::<DataImage>(&key).await?.filter(|image| image.spec.url.ends_with(&file)).map(|_| key))
}

fn lock_is_a_wait(error: BuildError) -> Stop {
    match error {
        BuildError::Locked { .. } => Stop::wait_for(LOCK_RECHECK, error.to_string()),
        BuildError::Io { .. } => error.into(),
    }
}

/// A backup that misses the host is no reason to hold its installation back.
async fn label_for_backup(host: &Key, cx: &Context) {
    let label = |host: &mut BareMetalHost| drop(host.labels_mut().insert(BACKUP_LABEL.into(), "true".into()));
    if let Err(error) = cx.update(host, label).await {
        tracing::warn!(%error, "cannot label a host for backup");
    }
}

async fn identify(image: &ImageId, deployment: &ClusterDeployment, cx: &Context) -> Result<(), Stop> {
    let suffix: String = image.uid.chars().take(5).collect();
    let infra_id = format!("{}-{suffix}", deployment.spec.cluster_name);
    let metadata = ClusterMetadata { cluster_id: image.uid.clone(), infra_id };
    let set = |install: &mut ImageClusterInstall| _ = install.spec.cluster_metadata.get_or_insert(metadata.clone());
    cx.update(cx.root(), set).await?;
    Ok(())
}

async fn image_config(install: &Install, deployment: &ClusterDeployment, cx: &Context) -> Result<ImageConfig, Stop> {
    let unset = || Stop::retry(format!("ClusterDeployment {}: spec.pullSecretRef is not set", Key::of(deployment)));
    let key = Key::from((&install.image.namespace, &deployment.spec.pull_secret_ref.as_ref().ok_or_else(unset)?.name));
    // Live, so that the process needs no right to list Secrets.
    let secret =
        cx.get_live::<Secret>(&key).await?.ok_or_else(|| Stop::retry(format!("Secret {key} does not exist")))?;
    let bytes = secret.data.unwrap_or_default().remove(".dockerconfigjson").unwrap_or_default();
    let pull_secret = serde_json::from_slice(&bytes.0)
        .map_err(|_| Stop::retry(format!("Secret {key}: data[.dockerconfigjson] is missing or not JSON")))?;
    Ok(ImageConfig {
        cluster_name: deployment.spec.cluster_name.clone(),
        base_domain: deployment.spec.base_domain.clone(),
        machine_network: install.machine_network.clone(),
        pull_secret,
    })
}
