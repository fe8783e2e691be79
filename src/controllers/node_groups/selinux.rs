//! Decides which SELinux policy a pool's exporters run under.

use coppice_actors::{Error, Reader};
use kube::ResourceExt;

use super::state::State;
use crate::{
    PlatformVersion,
    api::{
        machine_config::{MachineConfig, MachineConfigPool},
        operator::{NodeGroup, deployed},
    },
    manifests::{machine_config, security::Policy},
};

const ANNOTATION: &str = "config.node.openshift-kni.io/selinux-policy";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum PolicyRule {
    BuiltIn,
    /// The custom policy for this release.
    Custom(PlatformVersion),
    /// The same, as the default before 4.18, except for a pool whose exporters already run without it.
    CustomByDefault(PlatformVersion),
}

impl PolicyRule {
    /// `version` is set on OpenShift alone, since nothing else can install a policy.
    pub(super) fn of(group: &NodeGroup, version: Option<&PlatformVersion>) -> Self {
        match version.cloned() {
            Some(version) if group.annotations.get(ANNOTATION).is_some_and(|it| it == "custom") => {
                Self::Custom(version)
            }
            Some(version) if !version.at_least(4, 18) => Self::CustomByDefault(version),
            _ => Self::BuiltIn,
        }
    }

    /// The release to install the custom policy for, if this pool gets it. `running` is its DaemonSet's policy.
    pub(super) async fn for_pool(
        &self,
        pool: &MachineConfigPool,
        running: Option<Policy>,
        state: &mut State,
        cx: &Reader,
    ) -> Result<Option<&PlatformVersion>, Error> {
        let name = pool.name_any();
        let ran_without = state.memory.without_policy.remove(&name);
        let version = match self {
            Self::BuiltIn => return Ok(None),
            Self::Custom(version) => return Ok(Some(version)),
            Self::CustomByDefault(version) => version,
        };
        let config = machine_config::name(&name);
        let runs_without = cx.get::<MachineConfig>(&config).await?.is_none()
            && match running {
                Some(policy) => policy == Policy::BuiltIn,
                // A DaemonSet that someone deleted must not pass for a new group, and cost the pool a reboot.
                None => ran_without || (!pool.status.configuration.lists(&config) && was_deployed(&name, cx).await?),
            };
        if !runs_without {
            return Ok(Some(version));
        }
        if !ran_without {
            tracing::warn!(pool = name, "the exporters run without the SELinux policy that this release needs");
        }
        state.notices.push(format!(
            "{name} runs without the custom SELinux policy, which is the default before OpenShift 4.18; \
             the annotation {ANNOTATION}=custom installs it, and reboots the pool"
        ));
        state.memory.without_policy.insert(name);
        Ok(None)
    }
}

async fn was_deployed(pool: &str, cx: &Reader) -> Result<bool, Error> {
    let root = cx.get::<deployed::NUMAResourcesOperator>(cx.root()).await?;
    Ok(root.is_some_and(|root| root.status.node_groups.iter().any(|group| group.selector == pool)))
}
