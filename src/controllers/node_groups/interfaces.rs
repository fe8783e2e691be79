//! Tells which flags and which file each exporter image understands.
//!
//! An image outlasts upgrades of the cluster, and a digest says nothing of its release. So the answer is found when
//! the image is first used, and recorded.

use std::collections::{BTreeMap, BTreeSet};

use coppice_actors::{Error, Key, Reader};
use k8s_openapi::api::core::v1::{ConfigMap, ServiceAccount};
use kube::core::Selector;

use super::unsettled::current_pods;
use crate::{
    api::daemon_set::DaemonSetView,
    manifests::{
        EXPORTER_ACCOUNT, config_map,
        image_record::{self, Interfaces},
        running::{Flags, Running},
    },
    platform::release::{Interface, Layout, Metrics, Release},
};

/// What a DaemonSet that has the image already shows of it.
#[derive(Clone, Copy)]
struct Evidence {
    flags: Flags,
    /// A pod with these flags is ready.
    is_ready: bool,
    /// That of the file in its ConfigMap.
    layout: Option<Layout>,
}

/// Once the ServiceAccount has the record, no change to a DaemonSet causes a new plan.
pub(super) async fn read(
    images: BTreeSet<&str>,
    cluster: &Release,
    namespace: &str,
    cx: &Reader,
) -> Result<Interfaces, Error> {
    let account = cx.get::<ServiceAccount>((namespace, EXPORTER_ACCOUNT)).await?;
    let mut known = account.map(|account| image_record::interfaces(&account.metadata)).unwrap_or_default();
    // An earlier image stays in the record if it would be misjudged on its return.
    known.retain(|image, was| {
        images.contains(image.as_str()) || *was != choose(Release::of_image(image), cluster, None)
    });
    if images.iter().all(|image| known.contains_key(*image)) {
        return Ok(known);
    }

    let mut users = BTreeMap::new();
    for set in cx.list::<DaemonSetView>(Some(namespace), &Selector::default()).await? {
        let (running, is_ready) = (Running::of(&set), current_pods(&set) > Some(0));
        let Some(image) = running.image.as_deref().and_then(|image| images.get(image)) else { continue };
        if let Some(recorded) = running.interface {
            known.entry((*image).into()).or_insert(recorded);
        } else if is_ready || !users.contains_key(image) {
            users.insert(image, (Key::of(&set), running.flags, is_ready));
        }
    }
    for image in &images {
        if known.contains_key(*image) {
            continue;
        }
        let mut evidence = None;
        if let Some((key, flags, is_ready)) = users.remove(image) {
            let layout = cx.get::<ConfigMap>(key).await?.and_then(|it| config_map::layout(&config_map::parsed(&it)));
            evidence = Some(Evidence { flags, is_ready, layout });
        }
        known.insert((*image).into(), choose(Release::of_image(image), cluster, evidence));
    }
    Ok(known)
}

fn choose(tagged: Option<&Release>, cluster: &Release, evidence: Option<Evidence>) -> Interface {
    let assumed = tagged.unwrap_or(cluster).exporter;
    // Earlier versions of Coppice gave the latest flags to every image. Any others are the Go operator's, for its own.
    let counts = |it: &Evidence| it.is_ready || (tagged.is_none() && it.flags.metrics != Metrics::TlsProfile);
    let Some(Evidence { flags, layout, .. }) = evidence.filter(counts) else { return assumed };
    let layout = match flags.metrics {
        _ if tagged.is_some() => assumed.layout,
        Metrics::Tls => layout.unwrap_or(flags.layout()),
        Metrics::Off | Metrics::TlsProfile => flags.layout(),
    };
    Interface { metrics: flags.metrics, dump: flags.dump.unwrap_or(assumed.dump), layout }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn release(text: &str) -> &'static Release {
        Release::of(&text.parse().unwrap())
    }

    #[test]
    fn ready_exporters_count_first_and_then_the_tag_the_go_operators_flags_and_the_cluster() {
        let running = |written_for, is_ready| {
            let Interface { metrics, dump, layout } = release(written_for).exporter;
            Some(Evidence { flags: Flags { metrics, dump: Some(dump) }, is_ready, layout: Some(layout) })
        };
        for (tag, cluster, evidence, wanted) in [
            (None, "4.17", None, "4.17"),
            (Some("4.21"), "4.22", None, "4.21"),
            (Some("5.0"), "4.16", None, "5.0"),
            (None, "4.22", running("4.20", true), "4.20"),
            (None, "4.18", running("4.16", false), "4.16"),
            (None, "4.17", running("5.0", true), "5.0"),
            (Some("4.21"), "4.21", running("5.0", true), "5.0"),
            (None, "4.17", running("5.0", false), "4.17"),
            (Some("4.21"), "4.22", running("5.0", false), "4.21"),
            (Some("4.22"), "4.22", running("4.21", false), "4.22"),
        ] {
            let chosen = choose(tag.map(release), release(cluster), evidence);
            assert_eq!(chosen, release(wanted).exporter, "{tag:?} on {cluster}");
        }
    }
}
