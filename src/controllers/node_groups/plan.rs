//! Validates a NUMAResourcesOperator and splits it into trees.

use std::sync::Arc;

use coppice_actors::{Plan, Reader, Stop};
use kube::ResourceExt;

use super::{
    INVALID_GROUPS, Tree,
    kubelet::Kubelets,
    resolve::{Unresolved, place, resolve},
    shared::Shared,
    tree::{Group, Pool},
};
use crate::{
    Platform, PlatformVersion,
    api::{
        crd::{self, installed},
        is_annotated, is_paused,
        operator::{NAME, NUMAResourcesOperator, NodeGroup},
    },
    manifests::{
        daemon_set::{Exporter, ExporterDefaults},
        security::Policy,
    },
    platform::cluster::Cluster,
};

const MAX_GROUPS: usize = 10_000;
const MAX_ANNOTATIONS: usize = 8;
const SEVERAL_POOLS: &str = "config.node.openshift-kni.io/multiple-pools-per-tree";
const TOPOLOGY_CRD: &str = "config.numa-operator.openshift.io/nrt-api-definition";
const SELINUX_POLICY: &str = "config.node.openshift-kni.io/selinux-policy";

pub(super) async fn plan(cluster: &Cluster, root: &NUMAResourcesOperator, cx: &Reader) -> Result<Plan<Tree>, Stop> {
    let (settings, spec) = (&cluster.settings, &root.spec);
    if root.name_any() != NAME {
        let problem = format!("incorrect NUMAResourcesOperator resource name: {}", root.name_any());
        return Err(Stop::fail(problem).reason("IncorrectNUMAResourcesOperatorResourceName"));
    }
    if is_paused(root) {
        return Ok(Plan::paused());
    }
    let image_spec = spec.image_spec.as_ref().filter(|image| !image.is_empty());
    if let Some(image) = image_spec.filter(|_| !settings.allow_image_spec) {
        return Err(Stop::fail(format!("custom operand image is not supported: {image}")).reason("CustomUserImage"));
    }
    if spec.node_groups.len() > MAX_GROUPS {
        let problem = format!("nodeGroups: {} groups are more than the limit of {MAX_GROUPS}", spec.node_groups.len());
        return Err(Stop::fail(problem).reason(INVALID_GROUPS));
    }

    let planner = Planner {
        root,
        defaults: Arc::new(ExporterDefaults {
            platform: settings.platform,
            image: image_spec.unwrap_or(&settings.exporter_image).clone(),
            kubelet_config_file: settings.kubelet_config_file.clone(),
            verbosity: spec.log_level.verbosity(),
            tls: cluster.tls(cx).await?,
        }),
        version: if settings.platform == Platform::OpenShift { cluster.version(cx).await? } else { None },
        kubelets: Kubelets::read(settings.platform, cx).await?,
    };
    let resolved = resolve(settings.platform, &spec.node_groups, cx).await?;
    let trees = spec.node_groups.iter().zip(resolved).enumerate().map(|(index, (group, pools))| match pools {
        Ok(pools) => (tree_name(&pools), planner.tree(index, group, pools)),
        Err(Unresolved { name, problem, pools }) => (name, Tree::Invalid { problem, pools }),
    });

    let own_crd = cx.get::<installed::CustomResourceDefinition>(&crd::name::<NUMAResourcesOperator>()).await;
    let shared = Shared {
        installs_topology_crd: !is_annotated(root, TOPOLOGY_CRD, "cluster"),
        stores_trees: !own_crd.ok().flatten().is_some_and(|crd| crd.prunes_status_field("trees")),
    };
    Ok(Plan::trees(trees).shared(Tree::Shared(shared)))
}

/// A tree is named after its pools, so that it keeps its actor when its group moves or selects them another way.
fn tree_name(pools: &[String]) -> String {
    const SHOWN: usize = 3;
    match pools.split_at_checked(SHOWN) {
        Some((first, rest)) if !rest.is_empty() => format!("{},+{}", first.join(","), rest.len()),
        _ => pools.join(","),
    }
}

struct Planner<'a> {
    root: &'a NUMAResourcesOperator,
    defaults: Arc<ExporterDefaults>,
    /// Set on OpenShift alone, since nothing else can install a policy.
    version: Option<PlatformVersion>,
    kubelets: Kubelets,
}

impl Planner<'_> {
    fn tree(&self, index: usize, group: &NodeGroup, pools: Vec<String>) -> Tree {
        self.group(index, group, &pools)
            .map_or_else(|problem| Tree::Invalid { problem, pools: Some(pools) }, Tree::Group)
    }

    fn group(&self, index: usize, group: &NodeGroup, pools: &[String]) -> Result<Group, String> {
        let annotations = group.annotations.len();
        if annotations > MAX_ANNOTATIONS {
            let problem = format!("pool #{index} has too many annotations {annotations} max {MAX_ANNOTATIONS}");
            return Err(format!("{}.annotations: {problem}", place(index)));
        }
        let custom = group.annotations.get(SELINUX_POLICY).is_some_and(|policy| policy == "custom");
        let policy_version = self.version.clone().filter(|_| custom);
        let policy = if policy_version.is_some() { Policy::Custom } else { Policy::BuiltIn };
        let exporter = Exporter::new(self.defaults.clone(), policy, &group.config.clone().unwrap_or_default())
            .map_err(|error| format!("{}.config.infoRefreshPeriod: {error}", place(index)))?;
        let objection = (pools.len() > 1 && !is_annotated(self.root, SEVERAL_POOLS, "enabled")).then(|| {
            let (group, found) = (place(index), pools.join(" "));
            format!("found multiple pools matches for node group {group} but expected one. Pools found [{found}]")
        });
        let pool =
            |name: &String| Pool { name: name.clone(), config: self.kubelets.file(name, &self.root.spec.pod_excludes) };
        Ok(Group { pools: pools.iter().map(pool).collect(), exporter, policy_version, objection })
    }
}
