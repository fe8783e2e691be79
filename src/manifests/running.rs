//! Reads back from an existing DaemonSet the choices that outlast what caused them.

use super::{
    daemon_set::{DUMP_FLAG, EXPORTER},
    image_record,
    left_out::LeftOut,
    security::Policy,
};
use crate::{
    api::daemon_set::DaemonSetView,
    go_compat::hash,
    platform::{
        release::{Dump, Interface, Layout, Metrics},
        tls::TlsProfile,
    },
};

pub(crate) struct Running {
    pub(crate) image: Option<String>,
    /// What is recorded for that image.
    pub(crate) interface: Option<Interface>,
    pub(crate) flags: Flags,
    pub(crate) policy: Policy,
    pub(crate) tls: Option<TlsProfile>,
    pub(crate) config_hash: String,
    /// The pools whose nodes it leaves out.
    pub(crate) left_out: Vec<String>,
}

impl Running {
    pub(crate) fn of(set: &DaemonSetView) -> Self {
        let template = set.spec.as_ref().map(|spec| &spec.template);
        let mut containers =
            template.and_then(|template| template.spec.as_ref()).into_iter().flat_map(|pod| &pod.containers).flatten();
        let exporter = containers.find(|container| container.name == EXPORTER);
        let selinux = exporter.and_then(|it| it.security_context.as_ref()?.se_linux_options.as_ref()?.type_.clone());
        let config_hash = template.and_then(|it| it.metadata.as_ref()?.annotations.as_ref()?.get(hash::ANNOTATION));
        let image = exporter.and_then(|exporter| exporter.image.clone());
        Self {
            interface: image.as_ref().and_then(|image| image_record::interfaces(&set.metadata).remove(image)),
            image,
            flags: Flags::of(exporter.and_then(|exporter| exporter.args.as_deref()).unwrap_or_default()),
            policy: if selinux == Policy::Custom.options().type_ { Policy::Custom } else { Policy::BuiltIn },
            tls: exporter.and_then(|exporter| TlsProfile::in_arguments(exporter.args.as_ref()?, "--metrics-tls-")),
            config_hash: config_hash.cloned().unwrap_or_default(),
            left_out: LeftOut::recorded(&set.metadata),
        }
    }
}

/// What an exporter's arguments show of the [`Interface`] that they were written for.
#[derive(Clone, Copy)]
pub(crate) struct Flags {
    pub(crate) metrics: Metrics,
    /// Unknown without fingerprinting.
    pub(crate) dump: Option<Dump>,
}

impl Flags {
    fn of(arguments: &[String]) -> Self {
        let has = |start: &str| arguments.iter().any(|argument| argument.starts_with(start));
        let metrics = [("--metrics-tls-", Metrics::TlsProfile), ("--metrics-mode", Metrics::Tls)];
        let dump = [(DUMP_FLAG, Dump::Flag), ("--pods-fingerprint-method", Dump::Variable)];
        Self {
            metrics: metrics.into_iter().find(|(flag, _)| has(flag)).map_or(Metrics::Off, |(_, metrics)| metrics),
            dump: dump.into_iter().find(|(flag, _)| has(flag)).map(|(_, dump)| dump),
        }
    }

    /// The layout that goes with them. The exporter gained TLS and the nested layout in the same release.
    pub(crate) fn layout(self) -> Layout {
        if self.metrics == Metrics::Off { Layout::Flat } else { Layout::Nested }
    }
}
