//! All that differs between the supported releases of OpenShift, in one table.
//!
//! The facts are those of the release branches of the Go operator and of the Machine Config Operator.

use serde::{Deserialize, Serialize};

use crate::{Platform, PlatformVersion};

/// The oldest supported Kubernetes, which is that of the table's first row.
const OLDEST_KUBERNETES: (u64, u64) = (1, 29);
/// The exporter's image on plain Kubernetes.
const STANDALONE_EXPORTER: &str = "quay.io/k8stopologyawareschedwg/resource-topology-exporter:v0.24.0";

/// One row of the table.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Release {
    pub(crate) number: (u64, u64),
    /// The tag of upstream's exporter image, which is the Go operator's own.
    exporter_tag: &'static str,
    pub(crate) exporter: Interface,
    /// Whether its nodes give the kubelet's socket the type `kubelet_var_lib_t`, which the built-in SELinux policy lets
    /// exporters use. Other nodes need the custom policy, and may not know that type.
    pub(crate) labels_kubelet_socket: bool,
    /// Whether a node group needs an annotation to select several pools.
    pub(crate) limits_pools: bool,
    active_pods: Builds,
    pub(crate) kubelet_drop_ins: DropIns,
    pub(crate) merge: Merge,
}

const V4_16: Release = Release {
    number: (4, 16),
    exporter_tag: "4.16.999-snapshot",
    exporter: Interface { metrics: Metrics::Off, dump: Dump::Flag, layout: Layout::Flat },
    labels_kubelet_socket: false,
    limits_pools: false,
    active_pods: Builds::From { patch: 49, nightly: "2025-09-12-045450", ci: "2025-09-12-024349", preview: None },
    kubelet_drop_ins: DropIns::Never,
    merge: Merge { orders_units: true, inherits_compression: true },
};
const V4_17: Release = Release {
    number: (4, 17),
    exporter_tag: "4.17.999-snapshot",
    active_pods: Builds::From { patch: 40, nightly: "2025-09-09-150403", ci: "2025-09-10-053550", preview: None },
    merge: Merge { orders_units: false, ..V4_16.merge },
    ..V4_16
};
const V4_18: Release = Release {
    number: (4, 18),
    exporter_tag: "4.18.999-snapshot",
    exporter: Interface { metrics: Metrics::Tls, dump: Dump::Flag, layout: Layout::Nested },
    labels_kubelet_socket: true,
    limits_pools: true,
    active_pods: Builds::From { patch: 23, nightly: "2025-09-03-101304", ci: "2025-09-06-131154", preview: None },
    ..V4_17
};
const V4_19: Release = Release {
    number: (4, 19),
    exporter_tag: "4.19.999-snapshot",
    active_pods: Builds::From { patch: 10, nightly: "2025-08-14-135013", ci: "2025-09-01-150951", preview: None },
    ..V4_18
};
const V4_20: Release = Release {
    number: (4, 20),
    exporter_tag: "4.20.999-snapshot",
    active_pods: Builds::From { patch: 0, nightly: "2025-08-04-154809", ci: "2025-08-01-195417", preview: Some(6) },
    merge: Merge { inherits_compression: false, ..V4_19.merge },
    ..V4_19
};
const V4_21: Release = Release {
    number: (4, 21),
    exporter_tag: "4.21.999-snapshot",
    exporter: Interface { dump: Dump::Variable, ..V4_20.exporter },
    active_pods: Builds::All,
    kubelet_drop_ins: DropIns::OnWorkers,
    ..V4_20
};
const V4_22: Release = Release {
    number: (4, 22),
    exporter_tag: "4.22.999-snapshot",
    exporter: Interface { metrics: Metrics::TlsProfile, ..V4_21.exporter },
    ..V4_21
};
/// Upstream's main branch, which stands for 5.0 and all that follows.
const LATER: Release =
    Release { number: (4, 23), exporter_tag: "5.0.999-snapshot", kubelet_drop_ins: DropIns::Everywhere, ..V4_22 };

const RELEASES: [&Release; 8] = [&V4_16, &V4_17, &V4_18, &V4_19, &V4_20, &V4_21, &V4_22, &LATER];

/// The flags and the file that an exporter understands. It exits on a flag that it does not, and ignores such a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct Interface {
    pub(crate) metrics: Metrics,
    pub(crate) dump: Dump,
    pub(crate) layout: Layout,
}

/// How an exporter on OpenShift serves its metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) enum Metrics {
    /// Not at all, since it has no TLS.
    Off,
    Tls,
    /// With the versions and ciphers that `--metrics-tls-*` name.
    TlsProfile,
}

/// How an exporter is told where to dump the pods behind its fingerprint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) enum Dump {
    Flag,
    Variable,
}

/// The shape of an exporter's `config.yaml`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) enum Layout {
    /// The kubelet's settings are at the top, and `podExcludes` maps a namespace to a name.
    Flat,
    /// They are under `kubelet`, and `podExclude` is a list.
    Nested,
}

/// The builds of a release whose kubelets leave finished pods out of their list of pod resources.
#[derive(Debug, PartialEq, Eq)]
enum Builds {
    All,
    /// The first of each kind. `preview` numbers an `-ec.` build.
    From {
        patch: u64,
        nightly: &'static str,
        ci: &'static str,
        preview: Option<u64>,
    },
}

/// Which kubelets merge a folder of drop-ins over their configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DropIns {
    Never,
    OnWorkers,
    Everywhere,
}

/// How the Machine Config Operator merges a pool's MachineConfigs, and compares the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Merge {
    /// The same units in another order reboot a node.
    pub(crate) orders_units: bool,
    /// A file's `compression` is merged like any other field, so that an empty one differs from none.
    pub(crate) inherits_compression: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("{product} {version} is not supported, so Coppice changes nothing; it needs {}.{} or later", oldest.0, oldest.1)]
pub(crate) struct Unsupported {
    product: &'static str,
    version: PlatformVersion,
    oldest: (u64, u64),
}

/// Refuses a cluster that is older than the table.
pub(crate) fn check(platform: Platform, version: &PlatformVersion) -> Result<(), Unsupported> {
    let (product, oldest) =
        if platform.has_openshift_apis() { ("OpenShift", V4_16.number) } else { ("Kubernetes", OLDEST_KUBERNETES) };
    if version.number() >= oldest { Ok(()) } else { Err(Unsupported { product, version: version.clone(), oldest }) }
}

impl Release {
    pub(crate) const OLDEST: &'static Self = &V4_16;
    /// It also describes the standalone exporter of plain Kubernetes.
    pub(crate) const LATEST: &'static Self = &LATER;

    /// The first row also stands for the older nodes that a paused pool may have.
    pub(crate) fn of(version: &PlatformVersion) -> &'static Self {
        RELEASES.into_iter().rfind(|release| release.number <= version.number()).unwrap_or(Self::OLDEST)
    }

    /// The release that an image's tag names, as `v4.18.2` and `4.18.999-snapshot` do.
    pub(crate) fn of_image(image: &str) -> Option<&'static Self> {
        let (_, tag) = image.split('@').next()?.rsplit('/').next()?.split_once(':')?;
        let version: PlatformVersion = tag.split(['-', '_']).next()?.parse().ok()?;
        matches!(version.number(), (4, 10..) | (5, _)).then(|| Self::of(&version))
    }

    /// The exporter's image when nothing else names one.
    pub(crate) fn upstream_exporter_image(&self, platform: Platform) -> String {
        match platform.has_openshift_apis() {
            true => format!("quay.io/openshift-kni/numaresources-operator:{}", self.exporter_tag),
            false => STANDALONE_EXPORTER.into(),
        }
    }
}

/// Whether the kubelets of this build of OpenShift leave finished pods out of their list of pod resources.
pub(crate) fn lists_active_pods(version: &PlatformVersion) -> bool {
    let Builds::From { patch, nightly, ci, preview } = Release::of(version).active_pods else { return true };
    let suffix = version.0.pre.as_str();
    // An architecture may stand before the time, as in `0.nightly-arm64-2025-08-04-154809`.
    let built_since = |first: &str| suffix.get(suffix.len().saturating_sub(first.len())..) >= Some(first);
    match suffix.strip_prefix("ec.") {
        Some(number) => number.parse().ok().zip(preview).is_some_and(|(number, first): (u64, _)| number >= first),
        None if suffix.contains("nightly-") => built_since(nightly),
        None if suffix.contains(".ci-") => built_since(ci),
        // A release candidate, and OKD with its own suffix, count as the release.
        None => version.0.patch >= patch,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(text: &str) -> PlatformVersion {
        text.parse().unwrap()
    }

    #[test]
    fn the_oldest_supported_releases_are_openshift_4_16_and_kubernetes_1_29() {
        for (platform, refused, oldest) in [
            (Platform::OpenShift, "4.15.60", "4.16.0-rc.1"),
            (Platform::HyperShift, "4.9", "4.16.0-okd-scos.1"),
            (Platform::Kubernetes, "v1.28.15+k3s1", "v1.29.0-eks-c417bb3"),
        ] {
            assert!(check(platform, &version(refused)).is_err(), "{refused}");
            assert!(check(platform, &version(oldest)).is_ok(), "{oldest}");
        }
    }

    #[test]
    fn a_tag_names_a_release_only_if_it_looks_like_one() {
        for (image, number) in [
            ("quay.io/a/b:4.17.999-snapshot", Some((4, 17))),
            ("mirror.test:5000/a/b:v4.21.3@sha256:00", Some((4, 21))),
            ("b:v4.18_amd64", Some((4, 18))),
            ("b:4.14", Some((4, 16))),
            ("b:5.1.0", Some((4, 23))),
            ("mirror.test:5000/b", None),
            ("b@sha256:4.18", None),
            ("b:v0.24.0", None),
            ("b:4.2", None),
            ("b:2025.10", None),
            ("b:latest", None),
            ("", None),
        ] {
            assert_eq!(Release::of_image(image).map(|release| release.number), number, "{image}");
        }
        for release in RELEASES {
            assert_eq!(Release::of_image(&release.upstream_exporter_image(Platform::OpenShift)), Some(release));
        }
    }

    #[test]
    fn finished_pods_are_left_out_from_the_first_build_of_each_release_and_kind() {
        for (before, first) in [
            ("4.16.48", "4.16.49"),
            ("4.17.39", "4.17.40"),
            ("4.18.22", "4.18.23"),
            ("4.19.9", "4.19.10"),
            ("4.16.0-0.nightly-2025-09-12-045449", "4.16.0-0.nightly-2025-09-12-045450"),
            ("4.17.0-0.ci-2025-09-10-053549", "4.17.0-0.ci-2025-09-10-053550"),
            ("4.18.0-0.nightly-arm64-2025-09-02-235959", "4.18.0-0.nightly-arm64-2025-09-04-000000"),
            ("4.20.0-0.nightly-2025-08-04-154808", "4.20.0-0.nightly-2025-08-04-154809"),
            ("4.20.0-0.ci-2025-07-31-235959", "4.20.0-0.ci-2025-08-01-195417"),
            ("4.20.0-ec.5", "4.20.0-ec.10"),
            ("4.19.0-ec.9", "4.21.0-ec.0"),
            ("4.19.0-rc.9", "4.20.0-rc.0"),
            ("4.19.0-okd-scos.19", "4.20.0-okd-scos.0"),
            ("4.18.0", "5.0.0-okd.1"),
        ] {
            assert!(!lists_active_pods(&version(before)), "{before}");
            assert!(lists_active_pods(&version(first)), "{first}");
        }
    }
}
