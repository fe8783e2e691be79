//! The SELinux policies that an exporter can run under, and the SecurityContextConstraints that admit it.

use k8s_openapi::api::core::v1::SELinuxOptions;

use super::{EXPORTER_ACCOUNT, strings};
use crate::api::openshift::{SecurityContextConstraints, Strategy};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Policy {
    /// The type that OpenShift has for device plugins.
    BuiltIn,
    /// A type of the exporter's own, which a MachineConfig installs.
    Custom,
}

impl Policy {
    /// The name of its SecurityContextConstraints.
    pub(crate) fn constraints_name(self) -> &'static str {
        match self {
            Self::BuiltIn => "resource-topology-exporter-v2",
            Self::Custom => "resource-topology-exporter",
        }
    }

    pub(super) fn options(self) -> SELinuxOptions {
        let type_ = match self {
            Self::BuiltIn => "container_device_plugin_t",
            Self::Custom => "rte.process",
        };
        SELinuxOptions { type_: Some(type_.into()), level: Some("s0".into()), ..SELinuxOptions::default() }
    }

    pub(crate) fn constraints(self, scc: &mut SecurityContextConstraints, namespace: &str) {
        scc.allow_host_dir_volume_plugin = true;
        (scc.allow_host_ipc, scc.allow_host_network, scc.allow_host_pid, scc.allow_host_ports) = Default::default();
        (scc.allow_privileged_container, scc.read_only_root_filesystem) = Default::default();
        // A patch cannot set these back to null, and empty means the same.
        let capabilities =
            [&mut scc.allowed_capabilities, &mut scc.default_add_capabilities, &mut scc.required_drop_capabilities];
        capabilities.into_iter().flatten().for_each(Vec::clear);
        scc.priority = scc.priority.map(|_| 0);
        for strategy in [&mut scc.run_as_user, &mut scc.fs_group, &mut scc.supplemental_groups] {
            *strategy = Some(Strategy { type_: "RunAsAny".into(), se_linux_options: None });
        }
        scc.se_linux_context = Some(Strategy { type_: "MustRunAs".into(), se_linux_options: Some(self.options()) });
        scc.users = Some(vec![format!("system:serviceaccount:{namespace}:{EXPORTER_ACCOUNT}")]);
        scc.volumes = Some(match self {
            Self::BuiltIn => strings(["configMap", "downwardAPI", "emptyDir", "hostPath", "projected", "secret"]),
            Self::Custom => strings(["*"]),
        });
    }
}
