//! The custom SELinux policy, and the systemd unit that loads it.
//!
//! One changed byte in either reboots every pool that has them, so a test pins both.

use crate::platform::{release::Release, rendered::POLICY_PATH};

/// The first line of our policy, which tells it from the Go operator's.
pub(super) const SIGNATURE: &str = "; SELinux policy for the resource topology exporter, written by Coppice.";
/// The type of the kubelet's socket on the releases that label it.
pub(super) const SOCKET_TYPE: &str = "kubelet_var_lib_t";

/// The policy, in the Common Intermediate Language, for the types that this release of OpenShift has.
pub(super) fn policy(release: &Release) -> String {
    let attributes = [
        "domain",
        "container_domain",
        "container_net_domain",
        "svirt_sandbox_domain",
        "sandbox_net_domain",
        "mcs_constrained_type",
    ];
    let socket = "sock_file (append getattr ioctl lock open read write)";
    let grants = [
        Some(("proc_type", "file (open read)")),
        Some(("container_var_run_t", "dir (add_name write)")),
        Some(("container_var_run_t", "file (create open read write)")),
        Some(("container_var_lib_t", socket)),
        release.labels_kubelet_socket.then_some((SOCKET_TYPE, socket)),
        Some(("kubelet_t", "unix_stream_socket (connectto)")),
    ];
    let mut statements = vec!["(type process)".to_owned(), "(roletype system_r process)".to_owned()];
    statements.extend(attributes.map(|attribute| format!("(typeattributeset {attribute} (process))")));
    statements
        .extend(grants.into_iter().flatten().map(|(target, access)| format!("(allow process {target} ({access}))")));
    format!("{SIGNATURE}\n(block rte\n  {})\n", statements.join("\n  "))
}

pub(super) fn unit() -> String {
    format!(
        "[Unit]\nDescription=Load the SELinux policy of the resource topology exporter\nBefore=kubelet.service\n\n\
         [Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/usr/sbin/semodule -i {POLICY_PATH}\n\n\
         [Install]\nWantedBy=multi-user.target\n"
    )
}

#[cfg(test)]
mod tests {
    use sha2::{Digest, Sha256};

    use super::*;

    fn version(text: &str) -> &'static Release {
        Release::of(&text.parse().unwrap())
    }

    #[test]
    fn the_policy_and_unit_do_not_change_by_accident() {
        let all = ["4.16", "4.18"].map(|release| policy(version(release))).concat() + &unit();
        assert_eq!(
            format!("{:x}", Sha256::digest(all)),
            "d48e867cd9f04d502b988e02725636996f0d4fc724925fc0f22f8716ed26adae"
        );
    }

    #[test]
    fn the_policy_names_only_types_that_the_release_has() {
        let has = |release, name| policy(version(release)).contains(name);
        assert!(has("4.17", "kubelet_t ") && !has("4.17", "kubelet_var_lib_t"));
        assert!(has("4.18.0-rc.1", "kubelet_var_lib_t") && has("5.0", "kubelet_var_lib_t"));
    }
}
