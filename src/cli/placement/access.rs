//! Asks the API server whether the operator, the exporters and the scheduler have the rights that they cannot do without.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use k8s_openapi::api::{
    apps::v1::Deployment,
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
    core::v1::PodTemplateSpec,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, PostParams},
};

use crate::{
    cli::survey::{
        ReadError, Survey,
        request::{list, send},
    },
    placement::finding::{Finding, Reason},
};

/// Verbs, an API group, a resource, and whether the right is needed only in the account's own namespace.
type Rights = &'static [(&'static [&'static str], &'static str, &'static str, bool)];

const TOPOLOGY: &str = "topology.node.k8s.io";
const NUMA: &str = "nodetopology.openshift.io";
const FOLLOW: &[&str] = &["list", "watch"];
const OPERATOR: Rights = &[
    (FOLLOW, NUMA, "numaresourcesoperators", false),
    (&["patch"], NUMA, "numaresourcesoperators/status", false),
    (FOLLOW, "", "nodes", false),
    (&["list", "watch", "create", "patch", "delete"], "apps", "daemonsets", true),
    (&["list", "watch", "create", "patch"], "", "configmaps", true),
];
const EXPORTER: Rights = &[(&["get", "create", "update"], TOPOLOGY, "noderesourcetopologies", false)];
const SCHEDULER: Rights = &[
    (&["get", "list", "watch"], TOPOLOGY, "noderesourcetopologies", false),
    (FOLLOW, "", "nodes", false),
    (FOLLOW, "", "pods", false),
    (&["create"], "", "pods/binding", false),
];

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Account {
    namespace: String,
    name: String,
    program: &'static str,
    rights: Rights,
}

impl std::fmt::Display for Account {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// Those that the programs run as. The Go operator's own is not among them, since it needs other rights.
pub(super) async fn accounts(client: &Client, survey: &Survey, notes: &mut Vec<String>) -> BTreeSet<Account> {
    let ours = ListParams::default().labels("app.kubernetes.io/name=coppice");
    let operators = list::<Deployment>(client, survey.namespace.as_deref(), ours).await.unwrap_or_else(|error| {
        notes.push(format!("The operator's rights are not checked: {error}"));
        Vec::new()
    });
    let account = |namespace: Option<String>, pod: &PodTemplateSpec, program, rights| {
        let name = pod.spec.as_ref()?.service_account_name.clone().unwrap_or("default".into());
        Some(Account { namespace: namespace?, name, program, rights })
    };
    let of = |it: &Deployment, program, rights| account(it.namespace(), &it.spec.as_ref()?.template, program, rights);
    let sets = survey.daemon_sets.iter();
    let exporters = sets.filter_map(|it| account(it.namespace(), &it.spec.as_ref()?.template, "exporter", EXPORTER));
    let scheduler = survey.scheduler.iter().filter_map(|it| of(it, "scheduler", SCHEDULER));
    operators.iter().filter_map(|it| of(it, "operator", OPERATOR)).chain(exporters).chain(scheduler).collect()
}

impl Account {
    /// A SubjectAccessReview is a question, and the server stores nothing for it.
    pub(super) async fn lacks(&self, client: &Client) -> Result<Vec<Finding>, ReadError> {
        let (api, Self { namespace, name, program, .. }) = (&Api::all(client.clone()), self);
        let ask = async |verb: &str, group: &str, path: &str, is_local: bool| {
            let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
            let groups =
                ["system:authenticated", "system:serviceaccounts", &format!("system:serviceaccounts:{namespace}")];
            let spec = SubjectAccessReviewSpec {
                user: Some(format!("system:serviceaccount:{namespace}:{name}")),
                groups: Some(groups.map(Into::into).into()),
                resource_attributes: Some(ResourceAttributes {
                    verb: Some(verb.into()),
                    group: Some(group.into()),
                    resource: Some(resource.into()),
                    subresource: Some(subresource.into()),
                    namespace: is_local.then(|| namespace.clone()),
                    ..ResourceAttributes::default()
                }),
                ..SubjectAccessReviewSpec::default()
            };
            let question = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
            let answer = send("create subjectaccessreviews", api.create(&PostParams::default(), &question)).await?;
            Ok((!answer.status.is_some_and(|it| it.allowed)).then(|| format!("{verb} {path}")))
        };
        let rights = self
            .rights
            .iter()
            .flat_map(|(verbs, group, path, is_local)| verbs.iter().map(|it| ask(it, group, path, *is_local)));
        let lacking: Vec<_> = match try_join_all(rights).await {
            // A server without that API authorizes nobody by rules.
            Err(ReadError::Absent(_)) => Vec::new(),
            answers => answers?.into_iter().flatten().collect(),
        };
        let fix = match *program {
            "operator" => "Apply the roles and bindings of this release again.",
            _ => "The operator restores these roles. See that it is running, and what `coppice status` says.",
        };
        let message = format!("the {program} runs as it, and may not {}", lacking.join(", "));
        Ok(Vec::from_iter((!lacking.is_empty()).then(|| Finding::error(Reason::MissingPermission, message, fix))))
    }
}
