//! Validates a NUMAResourcesOperator and splits it into trees.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use coppice_actors::{Plan, Reader, Stop};
use indexmap::IndexMap;
use k8s_openapi::api::apps::v1::DaemonSet;
use kube::{ResourceExt, core::Selector};

use super::{
    CUSTOM_IMAGE, INVALID_GROUPS, Tree,
    group::{Common, Group, Pool},
    image::Images,
    interfaces,
    kubelet::Kubelets,
    resolve::{Resolved, Unresolved, place, resolve},
    rollout::{
        counted,
        recent::Recent,
        record::{self, Upkeep},
        rules::{Gate, Rules},
    },
    selinux,
    shared::Shared,
};
use crate::{
    Platform, Settings,
    api::{
        LogLevel,
        crd::{self, installed},
        is_annotated, is_paused,
        machine_config::MachineConfigPool,
        operator::{NAME, NUMAResourcesOperator, NodeGroup},
        text::excerpt,
    },
    manifests::{
        EXPORTER_PREFIX,
        daemon_set::{Exporter, ExporterDefaults},
        image_record::Interfaces,
        security::Policy,
    },
    platform::{
        cluster::Cluster,
        pools::{MASTER, WORKER},
        release::Release,
    },
};

const MAX_GROUPS: usize = 10_000;
const MAX_ANNOTATIONS: usize = 8;
const SEVERAL_POOLS: &str = "config.node.openshift-kni.io/multiple-pools-per-tree";
const TOPOLOGY_CRD: &str = "config.numa-operator.openshift.io/nrt-api-definition";

/// What `spec.rollout` and the rollout record call for.
pub(super) struct Governance {
    pub(super) rules: Rules,
    pub(super) record: Upkeep,
    pub(super) has_budgets: bool,
}

/// The trees are given what `govern` makes of the resource's own governance.
pub(super) async fn plan(
    cluster: &Cluster,
    recent: &Recent,
    root: &NUMAResourcesOperator,
    govern: impl FnOnce(Governance) -> Governance,
    cx: &Reader,
) -> Result<Plan<Tree>, Stop> {
    let (settings, spec) = (&cluster.settings, &root.spec);
    if root.name_any() != NAME {
        let problem = format!("incorrect NUMAResourcesOperator resource name: {}", root.name_any());
        return Err(Stop::fail(problem).reason("IncorrectNUMAResourcesOperatorResourceName"));
    }
    if is_paused(root) {
        return Ok(Plan::paused());
    }
    let release = cluster.version(cx).await?.as_ref().map_or(Release::LATEST, Release::of);
    let image_spec = spec.image_spec.as_deref().filter(|image| !image.is_empty());
    if let Some(image) = image_spec.filter(|_| !settings.allow_image_spec) {
        return Err(Stop::fail(format!("custom operand image is not supported: {image}")).reason(CUSTOM_IMAGE));
    }
    if spec.node_groups.len() > MAX_GROUPS {
        let problem = format!("nodeGroups: {} groups are more than the limit of {MAX_GROUPS}", spec.node_groups.len());
        return Err(Stop::fail(problem).reason(INVALID_GROUPS));
    }

    let (tls, images) = (cluster.tls(cx).await?, Images::read(settings, release, image_spec, cx).await?);
    let mut interfaces = Interfaces::new();
    if settings.platform.has_openshift_apis() {
        let own = spec.node_groups.iter().filter_map(own_image).filter(|_| settings.allow_image_spec);
        let wanted = [&images.base, &images.in_use].map(|it| it.image.as_str()).into_iter().chain(own);
        interfaces = interfaces::read(wanted.collect(), release, &settings.namespace, cx).await?;
    }
    let resolved = resolve(settings.platform, &spec.node_groups, cx).await?;
    let own_crd = cx.get::<installed::CustomResourceDefinition>(&crd::name::<NUMAResourcesOperator>()).await;
    let own_crd = own_crd.ok().flatten();
    let groups =
        spec.node_groups.iter().zip(&resolved).filter_map(|(group, pools)| Some((group, pools.as_ref().ok()?)));
    let (mut rules, mut all_pools) = (Rules::default(), BTreeSet::new());
    if let Some(rollout) = &spec.rollout {
        all_pools.extend(spec.node_groups.iter().filter_map(|group| group.pool_name.clone()));
        if settings.platform == Platform::OpenShift {
            let existing = cx.keys::<MachineConfigPool>(None, &Selector::default()).await?;
            all_pools.extend(existing.iter().map(|pool| pool.name().to_owned()));
        }
        rules = Rules::of(rollout, settings.platform, |pool| all_pools.contains(pool));
    }
    let prunes = |part, field| own_crd.as_ref().is_some_and(|crd| crd.prunes_field(part, field));
    rules.has_older_crd = prunes("spec", "rollout") || prunes("spec.rollout", "governs");
    let (record, has_budgets) = record::check(root, settings, own_crd.as_ref(), &mut rules, recent, cx).await?;
    let Governance { rules, record, has_budgets } = govern(Governance { rules, record, has_budgets });
    let budgets = if has_budgets { rules.budgets(&with_trees(&rules.order, &resolved), settings) } else { Vec::new() };
    let rules = Arc::new(rules);
    let planner = Planner {
        root,
        allows_images: settings.allow_image_spec,
        common: Arc::new(Common {
            release,
            base_image: images.base.clone(),
            excludes: spec.pod_excludes.clone(),
            has_tls_profile: tls.is_some(),
            rules: rules.clone(),
        }),
        defaults: Arc::new(ExporterDefaults {
            platform: settings.platform,
            image: images.in_use.image.clone(),
            interface: interfaces.get(&images.in_use.image).copied().unwrap_or(release.exporter),
            pull_secrets: settings.image_pull_secrets.clone(),
            kubelet_config_file: settings.kubelet_config_file.clone(),
            verbosity: spec.log_level.verbosity(),
            tls: tls.unwrap_or_default(),
        }),
        interfaces: interfaces.clone(),
        kubelets: Kubelets::read(settings.platform, cx).await?,
        managed: managed_pools(settings, &resolved, cx).await?,
        policies: match rules.reboot_limit() {
            Some(_) => groups
                .flat_map(|(group, pools)| pools.iter().map(|pool| (pool.clone(), selinux::asks_for_policy(group))))
                .collect(),
            None => BTreeMap::new(),
        },
    };

    let stores = |field| !prunes("status", field);
    let shared = Shared {
        installs_topology_crd: !is_annotated(root, TOPOLOGY_CRD, "cluster"),
        stores_trees: stores("trees"),
        stores_details: stores("exporterImage"),
        release,
        images,
        interfaces,
        rules: rules.clone(),
        record,
    };
    let trees = spec.node_groups.iter().zip(resolved).enumerate().map(|(index, (group, pools))| match pools {
        Ok(pools) => (tree_name(&pools), planner.tree(index, group, &pools)),
        Err(Unresolved { name, problem, pools }) => (name, planner.invalid((INVALID_GROUPS, problem), pools)),
    });
    let trees: Vec<_> = trees.collect();
    let restarted = matches!(rules.restarts, Gate::Turn(_)).then(|| {
        trees.iter().map(|(name, tree)| (name.clone(), tree.pools().into_iter().map(str::to_owned).collect())).collect()
    });
    let mut plan = budgets.into_iter().fold(Plan::trees(trees).shared(Tree::Shared(shared)), Plan::budget);
    if let Gate::Turn(_) = rules.reboots {
        plan = counted::count_reboots(plan, all_pools, planner.managed, recent);
    }
    Ok(restarted.into_iter().fold(plan, |plan, trees| counted::count_restarts(plan, trees, settings.namespace.clone())))
}

fn own_image(group: &NodeGroup) -> Option<&str> {
    group.exporter.as_ref()?.check("").ok()?.image.as_deref().filter(|image| !image.is_empty())
}

/// Puts before each of these pools the name of its tree, after which the turn to restart its exporters is named.
fn with_trees(first: &[String], resolved: &[Resolved]) -> Vec<String> {
    let shared = resolved.iter().flatten().filter(|pools| pools.len() > 1 && !first.is_empty());
    let groups: IndexMap<_, _> = shared.flat_map(|pools| pools.iter().map(move |pool| (pool, pools))).collect();
    first
        .iter()
        .flat_map(|pool| groups.get(pool).map(|pools| tree_name(pools)).into_iter().chain([pool.clone()]))
        .collect()
}

/// The MachineConfigPools that have exporters of their own, or are about to.
async fn managed_pools(settings: &Settings, resolved: &[Resolved], cx: &Reader) -> Result<BTreeSet<String>, Stop> {
    let mut managed = BTreeSet::new();
    if settings.platform != Platform::OpenShift {
        return Ok(managed);
    }
    let all: Vec<_> = resolved.iter().map(|it| it.as_deref().map_or_else(|it| it.pools.as_deref(), Some)).collect();
    managed.extend(all.iter().copied().flatten().flatten().cloned());
    // While a group's pools cannot be told nothing is pruned, so every DaemonSet keeps its nodes.
    if all.contains(&None) {
        let sets = cx.keys::<DaemonSet>(Some(&settings.namespace), &Selector::default()).await?;
        managed.extend(sets.iter().filter_map(|set| set.name().strip_prefix(EXPORTER_PREFIX)).map(str::to_owned));
    }
    Ok(managed)
}

/// A tree is named after its pools, so that it keeps its actor when its group moves or selects them another way.
fn tree_name(pools: &[String]) -> String {
    const SHOWN: usize = 3;
    match pools.split_at_checked(SHOWN) {
        Some((first, rest)) if !rest.is_empty() => format!("{},+{}", first.join(","), rest.len()),
        _ => pools.join(","),
    }
}

/// Why a group cannot be acted on: a reason and a message.
type Fault = (&'static str, String);

struct Planner<'a> {
    root: &'a NUMAResourcesOperator,
    allows_images: bool,
    defaults: Arc<ExporterDefaults>,
    interfaces: Interfaces,
    kubelets: Kubelets,
    common: Arc<Common>,
    managed: BTreeSet<String>,
    /// Under a budget of reboots, whether each pool's group asks for the policy.
    policies: BTreeMap<String, bool>,
}

impl Planner<'_> {
    fn tree(&self, index: usize, group: &NodeGroup, pools: &[String]) -> Tree {
        let defaults = self.defaults(index, group);
        let group = defaults.and_then(|it| self.group(index, group, pools, it).map_err(|it| (INVALID_GROUPS, it)));
        group.map_or_else(|fault| self.invalid(fault, Some(pools.into())), Tree::Group)
    }

    fn invalid(&self, (reason, problem): Fault, pools: Option<Vec<String>>) -> Tree {
        Tree::Invalid { problem, reason, rules: self.common.rules.clone(), pools }
    }

    /// Those of all groups, unless this one has its own image or log level.
    fn defaults(&self, index: usize, group: &NodeGroup) -> Result<Arc<ExporterDefaults>, Fault> {
        let Some(own) = &group.exporter else { return Ok(self.defaults.clone()) };
        let path = format!("{}.exporter", place(index));
        let own = own.check(&path).map_err(|problem| (INVALID_GROUPS, problem))?;
        let mut defaults = (*self.defaults).clone();
        if let Some(image) = own.image.as_ref().filter(|image| !image.is_empty()) {
            if !self.allows_images {
                let problem = format!("{path}.image: custom operand image is not supported: {}", excerpt(image));
                return Err((CUSTOM_IMAGE, format!("{problem}; EXPORTER_IMAGE_RESTRICTION=false allows it")));
            }
            defaults.image.clone_from(image);
            defaults.interface = self.interfaces.get(image).copied().unwrap_or(defaults.interface);
        }
        if let Some(level) = own.log_level.filter(|level| *level != LogLevel::Unset) {
            defaults.verbosity = level.verbosity();
        }
        Ok(Arc::new(defaults))
    }

    fn group(
        &self,
        index: usize,
        group: &NodeGroup,
        pools: &[String],
        defaults: Arc<ExporterDefaults>,
    ) -> Result<Group, String> {
        let annotations = group.annotations.len();
        if annotations > MAX_ANNOTATIONS {
            let problem = format!("pool #{index} has too many annotations {annotations} max {MAX_ANNOTATIONS}");
            return Err(format!("{}.annotations: {problem}", place(index)));
        }
        let exporter = Exporter::new(defaults, Policy::BuiltIn, &group.config.clone().unwrap_or_default())
            .map_err(|error| format!("{}.config.infoRefreshPeriod: {}", place(index), excerpt(&error.to_string())))?;
        let may_have_several = is_annotated(self.root, SEVERAL_POOLS, "enabled") || !self.common.release.limits_pools;
        let objection = (pools.len() > 1 && !may_have_several).then(|| {
            let (group, found) = (place(index), excerpt(&pools.join(" ")));
            format!("found multiple pools matches for node group {group} but expected one. Pools found [{found}]")
        });
        let (asks_for_policy, common) = (selinux::asks_for_policy(group), self.common.clone());
        let suspend = group.suspend.as_ref().map(|suspend| suspend.check(&format!("{}.suspend", place(index))));
        let (pools, is_suspended) =
            (pools.iter().map(|name| self.pool(name)).collect(), suspend.transpose()? == Some(&true));
        Ok(Group { pools, exporter, asks_for_policy, common, is_suspended, objection })
    }

    fn pool(&self, name: &str) -> Pool {
        // Only the worker pool hears of all others, so adding a group costs no pass of the rest.
        let outranked_by = match name {
            MASTER => BTreeSet::new(),
            WORKER => self.managed.iter().filter(|other| *other != WORKER).cloned().collect(),
            _ => self.managed.get(MASTER).into_iter().cloned().collect(),
        };
        let relatives = match name {
            WORKER => self.policies.clone(),
            _ => self.policies.get(WORKER).map(|asks| (WORKER.to_owned(), *asks)).into_iter().collect(),
        };
        Pool { name: name.into(), kubelet: self.kubelets.selected(name), outranked_by, relatives }
    }
}
