//! Reads back from an existing DaemonSet the choices that outlast what caused them.

use super::{daemon_set::EXPORTER, left_out::LeftOut, security::Policy};
use crate::{api::daemon_set::DaemonSetView, go_compat::hash, platform::tls::TlsProfile};

pub(crate) struct Running {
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
        Self {
            policy: if selinux == Policy::Custom.options().type_ { Policy::Custom } else { Policy::BuiltIn },
            tls: exporter.and_then(|exporter| TlsProfile::in_arguments(exporter.args.as_ref()?, "--metrics-tls-")),
            config_hash: config_hash.cloned().unwrap_or_default(),
            left_out: LeftOut::recorded(&set.metadata),
        }
    }
}
