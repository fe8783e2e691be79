//! Works out which objects a set of files applies, and which it deletes: through its policies, and by no longer having
//! what the previous files had.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{
    apply::Applier,
    error::PlanError,
    kinds::{self, Harmless},
    live::{self, ReadError},
    others::{self, Served},
    policy::{self, Pruning, Template},
    unknown::Unknown,
};
use crate::cli::input;

/// An object's kind with its group, its namespace if it has one, and its name.
type Identity = (String, Option<String>, String);

#[derive(Default)]
pub(super) struct Commit {
    pub(super) applied: Vec<Value>,
    pub(super) deleted: Vec<Value>,
    /// What the policies may do besides.
    pub(super) unknown: Vec<Unknown>,
}

impl Commit {
    /// For going from the objects `previous` to the objects `given`.
    pub(super) async fn of(
        applier: &mut Applier<'_>,
        harmless: &Harmless<'_>,
        mut previous: Vec<Value>,
        mut given: Vec<Value>,
    ) -> Result<Self, PlanError> {
        let (former, templates) = (policy::take(&mut previous, harmless), policy::take(&mut given, harmless));
        if previous.is_empty() && former.is_empty() && templates.is_empty() {
            return Ok(Self { applied: given, ..Self::default() });
        }
        if !templates.is_empty() {
            applier.notes.push("Each policy is taken to be enforced on this cluster, even if it only informs.".into());
        }
        let mut builder = Builder { applier, harmless, served: Served::default(), commit: Self::default() };
        let mut plain = BTreeSet::new();
        for object in &given {
            plain.insert(builder.identity(object).await?);
        }
        let wrapped = builder.by_object(&templates).await?;
        for (identity, templates) in &wrapped {
            match plain.contains(identity) {
                true => builder.unknown(templates[0], "is also in the input by itself"),
                false => builder.enforce(templates).await?,
            }
        }

        let is_kept = |identity: &Identity| plain.contains(identity) || wrapped.contains_key(identity);
        for object in previous {
            if !is_kept(&builder.identity(&object).await?) {
                builder.commit.deleted.push(object);
            }
        }
        let is_pruned = |template: &&Template| {
            template.pruning != Pruning::Never
                && !template.deletes()
                && !templates.iter().any(|it| it.object == template.object)
        };
        for (identity, templates) in builder.by_object(former.iter().filter(is_pruned)).await? {
            match templates.iter().find(|it| it.pruning == Pruning::Always) {
                _ if is_kept(&identity) => {}
                Some(template) => builder.commit.deleted.push(template.object.clone()),
                None => builder.unknown(templates[0], "is deleted if the policy created it"),
            }
        }
        builder.commit.applied.extend(given);
        Ok(builder.commit)
    }
}

struct Builder<'a, 'b> {
    applier: &'a mut Applier<'b>,
    harmless: &'a Harmless<'a>,
    served: Served,
    commit: Commit,
}

impl Builder<'_, '_> {
    async fn collection(&mut self, object: &Value) -> Result<Option<String>, PlanError> {
        let client = self.applier.client;
        others::collection(client, &mut self.served, object, kinds::namespace(object, client)).await
    }

    /// Kustomize gives cluster-scoped objects a namespace too, so only the cluster tells whether that counts.
    async fn identity(&mut self, object: &Value) -> Result<Identity, PlanError> {
        let is_namespaced = self.collection(object).await?.is_some_and(|path| path.contains("/namespaces/"));
        let namespace = is_namespaced.then(|| kinds::namespace(object, self.applier.client).into());
        Ok((kinds::qualified(object), namespace, object["metadata"]["name"].as_str().unwrap_or_default().into()))
    }

    /// Groups the templates that can be judged, and notes the others as unknown.
    async fn by_object<'t>(
        &mut self,
        templates: impl IntoIterator<Item = &'t Template>,
    ) -> Result<BTreeMap<Identity, Vec<&'t Template>>, PlanError> {
        let mut grouped = BTreeMap::<_, Vec<_>>::new();
        for template in templates {
            if let Some(obstacle) = template.obstacle() {
                self.unknown(template, obstacle);
                continue;
            }
            let identity = self.identity(&template.object).await?;
            let has_namespace = template.object["metadata"]["namespace"].as_str().is_some_and(|it| !it.is_empty());
            match identity.1.is_some() && !has_namespace {
                true => self.unknown(template, "gets its namespaces from a selector"),
                false => grouped.entry(identity).or_default().push(template),
            }
        }
        Ok(grouped)
    }

    /// Adds what the templates for one object make of it.
    async fn enforce(&mut self, templates: &[&Template]) -> Result<(), PlanError> {
        let Some(first) = templates.first() else { return Ok(()) };
        let (client, object) = (self.applier.client, &first.object);
        if !first.deletes() && self.harmless.anywhere(object) && templates.len() == 1 {
            self.commit.applied.push(object.clone());
            return Ok(());
        }
        let (kind, name) = (object["kind"].as_str().unwrap_or_default(), others::name(object)?);
        let live = match self.collection(object).await? {
            Some(collection) => live::get_in(client, &collection, kind, &name).await,
            None => Ok(None),
        };
        // The plan reads it again, and names it as unknown if it may not and that matters.
        let live = live.or_else(|error| if let ReadError::Forbidden(..) = error { Ok(None) } else { Err(error) })?;
        let live = live.map(input::without_server_metadata);
        let result = templates.iter().fold(live, |object, template| template.enforce(object.as_ref()));
        if let Some(loser) = templates.iter().find(|template| template.enforce(result.as_ref()) != result) {
            self.unknown(loser, "conflicts with another template for it");
        }
        match result {
            Some(result) => {
                self.applier.enforced.push(result.clone());
                self.commit.applied.push(result);
            }
            None => self.commit.deleted.push(object.clone()),
        }
        Ok(())
    }

    fn unknown(&mut self, template: &Template, problem: &str) {
        if !self.harmless.anywhere(&template.object) {
            let object = input::names(std::slice::from_ref(&template.object));
            let object = if object.is_empty() { "an object" } else { &object };
            let cause = format!("{object} in {} {problem}", template.policy);
            self.commit.unknown.push(Unknown { pools: Vec::new(), cause });
        }
    }
}
