//! Chooses the exporter's image.
//!
//! The Go operator's default is its own image, which has the exporter in it. Ours has none, and any fixed default
//! would restart every exporter at takeover. So the choice is recorded in the cluster, and stays until it is told to move.

use std::collections::BTreeMap;

use coppice_actors::{Error, Reader};
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::ServiceAccount};
use kube::{ResourceExt, core::Selector};

use crate::{
    Settings,
    api::{
        operator,
        status::{ExporterImage, ImageSource},
    },
    manifests::{EXPORTER_ACCOUNT, daemon_set, image_record},
    platform::release::Release,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Images {
    /// What is recorded. An override never is, so removing it returns to this.
    pub(crate) base: ExporterImage,
    pub(crate) in_use: ExporterImage,
}

impl Images {
    /// Chooses from the exporters' ServiceAccount and the DaemonSets of their namespace.
    pub(crate) fn choose(
        settings: &Settings,
        release: &Release,
        image_spec: Option<&str>,
        account: Option<&ServiceAccount>,
        sets: &[DaemonSet],
    ) -> Self {
        let image = |image: &str, source| ExporterImage { image: image.into(), source };
        let ours = || sets.iter().filter(|set| set.owner_references().iter().any(operator::is_referred_to_by));
        let running = ours().filter_map(daemon_set::image).filter(|running| Some(*running) != image_spec);
        let base = (settings.given_exporter_image().map(|flag| image(flag, ImageSource::Flag)))
            .or_else(|| image_record::read(&account?.metadata))
            .or_else(|| commonest(ours().filter_map(|set| image_record::read(&set.metadata))))
            .or_else(|| commonest(running.map(|running| image(running, ImageSource::Takeover))))
            .unwrap_or_else(|| image(&release.upstream_exporter_image(settings.platform), ImageSource::Default));
        Self { in_use: image_spec.map_or_else(|| base.clone(), |own| image(own, ImageSource::ImageSpec)), base }
    }

    /// Reads no more than [`choose`](Self::choose) needs. Once the ServiceAccount has the record, no change to a
    /// DaemonSet causes a new plan.
    pub(super) async fn read(
        settings: &Settings,
        release: &Release,
        image_spec: Option<&str>,
        cx: &Reader,
    ) -> Result<Self, Error> {
        let (mut account, mut sets) = (None::<ServiceAccount>, Vec::new());
        if settings.given_exporter_image().is_none() {
            account = cx.get((&settings.namespace, EXPORTER_ACCOUNT)).await?;
            if account.as_ref().and_then(|account| image_record::read(&account.metadata)).is_none() {
                sets = cx.list(Some(&settings.namespace), &Selector::default()).await?;
            }
        }
        Ok(Self::choose(settings, release, image_spec, account.as_ref(), &sets))
    }
}

fn commonest(images: impl Iterator<Item = ExporterImage>) -> Option<ExporterImage> {
    let mut counts = BTreeMap::<_, usize>::new();
    images.for_each(|ExporterImage { image, source }| *counts.entry((image, source)).or_default() += 1);
    counts.into_iter().max_by_key(|(_, count)| *count).map(|((image, source), _)| ExporterImage { image, source })
}
