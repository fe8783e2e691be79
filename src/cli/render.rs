//! `--render`: the operands' manifests, for a placeholder pool.

use std::{
    process::ExitCode,
    sync::{Arc, Mutex, PoisonError},
};

use coppice_actors::{Error, Key, Object};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde_json::Value;

use super::{Outcome, flags::Flags, print};
use crate::{
    api::{LogLevel, crd, operator::GroupConfig, topology::NodeResourceTopology},
    render::{
        daemon_set::{Exporter, Fleet},
        exporter_name,
        keeper::Keeper,
        security::Policy,
        shared, topology_crd,
    },
    scheduler,
    tls::TlsProfile,
};

/// Stands where a pool's name would.
const POOL: &str = "pool";

#[derive(Default)]
struct Manifests(Mutex<Vec<serde_json::Result<Value>>>);

impl Keeper for Manifests {
    async fn keep<K: Object + Default>(
        &self,
        key: impl Into<Key> + Send,
        mut change: impl FnMut(&mut K) + Send,
    ) -> Result<(), Error> {
        let (key, mut object) = (key.into(), K::default());
        (object.meta_mut().name, object.meta_mut().namespace) =
            (Some(key.name().into()), key.namespace().map(Into::into));
        change(&mut object);
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(serde_json::to_value(object));
        Ok(())
    }
}

pub(super) async fn run(flags: &Flags) -> Outcome {
    let manifests = Manifests::default();
    if flags.render_nrt_crd {
        manifests.keep(&crd::name::<NodeResourceTopology>(), topology_crd::apply).await?;
    } else {
        if flags.operands.enable_scheduler && flags.render_image_scheduler.is_empty() {
            return Err("--render needs --render-image-scheduler, or --enable-scheduler=false".into());
        }
        let platform = match flags.operands.platform {
            Some(platform) => platform,
            None => flags.operands.platform(&flags.connection.client().await?).await?,
        };
        let settings = flags.operands.offline_settings(platform, flags.render_namespace.clone());
        if settings.scheduler {
            scheduler::manifests(&manifests, &settings, &flags.render_image_scheduler).await?;
        }
        shared::keep_all(&manifests, &settings.namespace, platform).await?;
        let image = if flags.render_image.is_empty() { &settings.exporter_image } else { &flags.render_image };
        let fleet = Fleet {
            platform,
            image: image.clone(),
            kubelet_config_file: settings.kubelet_config_file.clone(),
            verbosity: LogLevel::default().verbosity(),
            tls: TlsProfile::default(),
        };
        let exporter = Exporter::new(Arc::new(fleet), Policy::BuiltIn, &GroupConfig::default())?;
        let key = (&settings.namespace, exporter_name(POOL));
        manifests.keep(key, |set| exporter.apply(set, POOL, &LabelSelector::default(), "")).await?;
    }
    for object in manifests.0.into_inner().unwrap_or_else(PoisonError::into_inner) {
        print(&format!("---\n{}", serde_saphyr::to_string(&object?)?))?;
    }
    Ok(ExitCode::SUCCESS)
}
