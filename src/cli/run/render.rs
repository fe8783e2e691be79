//! `--render`: the operands' manifests, for a placeholder pool.

use std::{process::ExitCode, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde_json::{Value, to_value};

use crate::{
    Settings,
    api::{LogLevel, crd, group_config::GroupConfig, scheduler::SchedulerSpec, topology::NodeResourceTopology},
    cli::{
        flags::Flags,
        output::{Outcome, print},
    },
    manifests::{
        daemon_set::{Exporter, ExporterDefaults},
        exporter_name,
        manifest::{AnyManifest, Manifest, with_manifest},
        scheduler::{self, config, deployment},
        security::Policy,
        shared, topology_crd,
    },
    platform::{
        api_server::ApiPorts,
        release::{self, Release},
        tls::TlsProfile,
    },
};

/// Stands where a pool's name would.
const POOL: &str = "pool";

pub(super) async fn run(flags: &Flags) -> Outcome {
    let mut objects = Vec::new();
    if flags.render_nrt_crd {
        objects.push(to_value(Manifest::new(&crd::name::<NodeResourceTopology>(), topology_crd::apply).object()));
    } else {
        if flags.operands.enable_scheduler && flags.render_image_scheduler.is_empty() {
            return Err("--render needs --render-image-scheduler, or --enable-scheduler=false".into());
        }
        let platform = match flags.operands.platform {
            Some(platform) => platform,
            None => flags.operands.platform(&flags.connection.client().await?).await?,
        };
        let settings = flags.operands.offline_settings(platform, flags.render_namespace.clone());
        settings.version.as_ref().map(|version| release::check(platform, version)).transpose()?;
        if settings.scheduler {
            objects.extend(scheduler_objects(&settings, &flags.render_image_scheduler));
        }
        objects.extend(shared::all(&settings.namespace, platform, &ApiPorts::Unknown, None).into_iter().map(object));
        let version = settings.version.as_ref().filter(|_| platform.has_openshift_apis());
        let release = version.map_or(Release::LATEST, Release::of);
        let given = [&flags.render_image, &settings.exporter_image].into_iter().find(|image| !image.is_empty());
        let image = given.cloned().unwrap_or_else(|| release.upstream_exporter_image(platform));
        let tagged = Release::of_image(&image).filter(|_| platform.has_openshift_apis());
        let defaults = ExporterDefaults {
            platform,
            image,
            interface: tagged.unwrap_or(release).exporter,
            pull_secrets: settings.image_pull_secrets.clone(),
            kubelet_config_file: settings.kubelet_config_file.clone(),
            verbosity: LogLevel::default().verbosity(),
            tls: TlsProfile::default(),
        };
        let exporter = Exporter::new(Arc::new(defaults), Policy::BuiltIn, &GroupConfig::default())?;
        let key = (&settings.namespace, exporter_name(POOL));
        objects.push(to_value(
            Manifest::new(key, |set| exporter.apply(set, POOL, &LabelSelector::default(), "")).object(),
        ));
    }
    for object in objects {
        print(&format!("---\n{}", serde_saphyr::to_string(&object?)?))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Those of a scheduler with one pod and the default spec.
fn scheduler_objects(settings: &Settings, image: &str) -> Vec<serde_json::Result<Value>> {
    let spec = SchedulerSpec { image_spec: image.into(), ..SchedulerSpec::default() };
    let profile = config::Profile::new(&spec, config::DEFAULT_PERIOD, settings.version.as_ref());
    let pods = deployment::Pods::new(&spec, deployment::Quality::Burstable, None);
    scheduler::all(settings, &profile, &pods, 1, &ApiPorts::Unknown).into_iter().map(object).collect()
}

fn object(manifest: AnyManifest<'_>) -> serde_json::Result<Value> {
    with_manifest!(manifest => to_value(manifest.object()))
}
