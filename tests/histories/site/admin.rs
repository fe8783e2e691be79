//! Carries out the steps.

use std::time::Duration;

use coppice_sandbox::{Objects, Outcome, Proxy, SimulatedCluster};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Others, ROOTS, Site,
    asked::{Asked, Group},
    machines, operator,
    pools::*,
    steps::Step,
    webhooks,
};

pub(crate) const KUBELET_POLICIES: [&str; 2] = ["single-numa-node", "restricted"];
pub(super) const RELEASES: [&str; 3] = ["4.17.41", "4.18.24", "4.19.11"];
const CRDS: &str = "customresourcedefinitions";
const CRD: &str = "numaresourcesoperators.nodetopology.openshift.io";
/// How long an undisturbed operator is given to make sure that there is a rollout record.
const RECORD_TIME: Duration = Duration::from_secs(5);

pub(crate) fn is_record(map: &Value) -> bool {
    map["metadata"]["labels"]["coppice.dev/rollout-record"].is_string()
}

/// The rollout record, with its key.
fn record(objects: &Objects) -> Option<(String, &Value)> {
    let record = objects.list("configmaps").find(|map| is_record(map))?;
    Some((format!("{NAMESPACE}/{}", text(&record["metadata"]["name"])), record))
}

impl Site {
    pub(super) async fn carry_out(&mut self, step: Step, cluster: &SimulatedCluster) -> Outcome {
        let objects = &cluster.objects();
        let is_installed = !objects.get(ROOTS, ROOT).is_null();
        let patch = |resource, key: &str, patch| match objects.get(resource, key) {
            Value::Null => Ok(()),
            _ => cluster.put(resource, key, patch),
        };
        let mark = |pool: Pool, mark: &str, on: bool| {
            let annotations = json!({"metadata": {"annotations": {mark: on.then_some("yes")}}});
            pool.node_names().iter().try_for_each(|node| cluster.put("nodes", node, annotations.clone()))
        };
        match step {
            Step::Group(pool, group) => self.edit(cluster, |asked| match group {
                Some(group) => _ = asked.groups.insert(pool.min(Pool::B), group),
                None => _ = asked.groups.remove(&pool.min(Pool::B)),
            })?,
            Step::AllGroups { custom } => self.edit(cluster, |asked| {
                asked.groups = Pool::ALL.map(|pool| (pool.min(Pool::B), Group { custom, ..Group::default() })).into();
            })?,
            Step::Reverse => self.edit(cluster, |asked| asked.reversed ^= true)?,
            Step::PauseResource(paused) => self.edit(cluster, |asked| asked.paused = paused)?,
            // The operator cannot know of rules that the CRD has dropped before it saw them.
            Step::Rollout(_) if self.admin.new_crd.is_some() => {}
            Step::Rollout(rollout) => {
                self.calm.not_before(Instant::now() + RECORD_TIME);
                self.edit(cluster, |asked| asked.rollout = rollout)?;
            }
            Step::Approve(pool) => self.approve(pool, "approval", cluster)?,
            Step::Hurry(pool) => self.approve(Some(pool), "emergency", cluster)?,
            Step::KeepApproving(on) => self.admin.keeps_approving = on,

            Step::PausePool(pool, on) => {
                patch(POOLS, pool.name(), json!({"metadata": {"annotations": {MARK: null}}, "spec": {"paused": on}}))?;
            }
            Step::LeaveTeam(pool, on) => {
                patch(POOLS, pool.name(), json!({"metadata": {"labels": {"team": (!on).then_some("yes")}}}))?;
            }
            Step::DeletePool(pool, true) => cluster.delete(POOLS, pool.name())?,
            Step::DeletePool(pool, false) if pool.object(objects).is_null() => {
                cluster.put(POOLS, pool.name(), pool.manifest())?;
            }
            Step::Kubelet(pool, None) => cluster.delete("kubeletconfigs", pool.name())?,
            Step::Kubelet(pool, Some(policy)) => {
                let spec = json!({
                    "machineConfigPoolSelector": {"matchLabels": {ROLE_LABEL: pool.name()}},
                    "kubeletConfig": {"topologyManagerPolicy": KUBELET_POLICIES[policy]},
                });
                cluster.put("kubeletconfigs", pool.name(), json!({"spec": spec}))?;
            }
            Step::OthersConfig(pool, content) => {
                let name = format!("60-other-{}", pool.name());
                match content.map(|content| machines::file(pool, OTHERS_FILES[1], &content.to_string())) {
                    Some(config) => cluster.put(CONFIGS, &name, config)?,
                    None => cluster.delete(CONFIGS, &name)?,
                }
            }
            Step::DisableUnit(only) => {
                for name in
                    Pool::ALL.iter().filter(|it| only.is_none_or(|only| only == **it)).map(|it| it.config_name())
                {
                    let mut spec = objects.get(CONFIGS, &name)["spec"].clone();
                    spec.pointer_mut("/config/systemd/units/0/enabled").into_iter().for_each(|it| *it = false.into());
                    patch(CONFIGS, &name, json!({"spec": spec}))?;
                }
            }
            Step::DeleteConfig(pool) => cluster.delete(CONFIGS, &pool.config_name())?,
            Step::Finalizer(pool, on) => {
                for (resource, key) in [(CONFIGS, pool.config_name()), ("daemonsets", pool.exporter_key())] {
                    if !on || is_live(objects.get(resource, &key)) {
                        patch(resource, &key, json!({"metadata": {"finalizers": on.then_some(["site.test/keep"])}}))?;
                    }
                }
            }

            Step::KillNode(pool, on) => {
                let taint = |effect| json!({"key": "node.kubernetes.io/unreachable", "effect": effect});
                let (node, taints) = (pool.node_names()[0], on.then(|| ["NoSchedule", "NoExecute"].map(taint)));
                cluster.put_status("nodes", node, machines::readiness(if on { "Unknown" } else { "True" }))?;
                cluster.put("nodes", node, json!({"spec": {"taints": taints}}))?;
            }
            Step::Refuse(pool, on) => mark(pool, REFUSES, on)?,
            Step::Crash(pool, on) => mark(pool, CRASHES, on)?,

            Step::DeleteRecord => {
                if let Some((key, _)) = record(objects) {
                    // Under an older CRD, this is how an admin says that the rules no longer apply.
                    self.admin.asked.rollout.take_if(|_| self.admin.new_crd.is_some());
                    self.calm.not_before(Instant::now() + RECORD_TIME);
                    cluster.delete("configmaps", &key)?;
                }
            }
            Step::SaveRecord => self.saved_record = record(objects).map(|(key, record)| (key, record.clone())),
            Step::RestoreRecord => {
                if let Some((key, mut record)) = self.saved_record.clone().filter(|_| self.admin.new_crd.is_none()) {
                    cluster.delete("configmaps", &key)?;
                    let metadata = record["metadata"].as_object_mut().unwrap();
                    metadata.retain(|field, _| matches!(field.as_str(), "labels" | "annotations" | "ownerReferences"));
                    cluster.put("configmaps", &key, record)?;
                }
            }
            Step::OldCrd(true) => {
                // With no record and no time to make one, nothing could tell that there have been rules.
                let is_fair = record(objects).is_some() || self.calm.has_lasted();
                if is_fair && self.admin.asked.rollout.is_some() && self.admin.new_crd.is_none() {
                    let mut versions = objects.get(CRDS, CRD)["spec"]["versions"].clone();
                    (self.admin.new_crd, self.admin.had_old_crd) = (Some(versions.clone()), true);
                    for version in versions.as_array_mut().unwrap() {
                        let spec = &mut version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"];
                        spec.as_object_mut().unwrap().remove("rollout");
                    }
                    cluster.put(CRDS, CRD, json!({"spec": {"versions": versions}}))?;
                    self.edit(cluster, |_| ())?;
                }
            }
            Step::OldCrd(false) => {
                if let Some(versions) = self.admin.new_crd.take() {
                    cluster.put(CRDS, CRD, json!({"spec": {"versions": versions}}))?;
                    self.edit(cluster, |_| ())?;
                }
            }

            Step::OldRelease if !is_installed => machines::install(cluster, RELEASES[0])?,
            Step::Upgrade => {
                let present = text(&objects.get(CONFIGS, "00-worker")["metadata"]["annotations"][RELEASE_VERSION]);
                RELEASES
                    .iter()
                    .find(|next| **next > present)
                    .map_or(Ok(()), |next| machines::publish(cluster, next))?;
            }
            Step::Quick => self.is_quick = true,
            Step::Webhooks if !is_installed && self.webhooks.is_empty() => {
                self.webhooks.push(cluster.webhook("daemonsets", webhooks::mirror).await?);
                self.webhooks.push(cluster.webhook(CONFIGS, webhooks::raise_ignition).await?);
            }

            Step::StripArguments => {
                self.others.stripping = Some(cluster.webhook("daemonsets", webhooks::strip_a_period).await?);
            }
            Step::Fight(pool) => self.others.rival = Some(pool),
            // Before the resource has been claimed, either may take it.
            Step::SecondCoppice
                if self.others.second.is_none() && objects.get(ROOTS, ROOT)["status"]["relatedObjects"].is_array() =>
            {
                let proxy = Proxy::new(cluster.client());
                let task = tokio::spawn(operator(proxy.client(), "default", None).run(std::future::pending()));
                self.others.second = Some((proxy, task));
            }
            Step::Panic(actor) => {
                self.calm.recover(Duration::ZERO);
                self.logger.arm(actor);
            }

            Step::ExpectWrites(count) if count != self.oracle.machine_config_writes() => {
                let found = self.oracle.machine_config_writes();
                return Err(format!("a pool reboots too often or too seldom: {found} writes, and not {count}").into());
            }
            Step::DeletePool(..) | Step::OldRelease | Step::Webhooks | Step::SecondCoppice | Step::ExpectWrites(_) => {}
        }
        Ok(())
    }

    fn edit(&mut self, cluster: &SimulatedCluster, edit: impl FnOnce(&mut Asked)) -> Outcome {
        edit(&mut self.admin.asked);
        cluster.put(ROOTS, ROOT, self.admin.asked.resource())
    }

    /// Does what `coppice approve` does, with the token in this field of a turn.
    pub(super) fn approve(&mut self, pool: Option<Pool>, field: &str, cluster: &SimulatedCluster) -> Outcome {
        let objects = cluster.objects();
        let root = objects.get(ROOTS, ROOT);
        for turn in items(&root["status"]["turns"]).filter(|turn| pool.is_none_or(|it| turn["name"] == it.name())) {
            let (annotation, token) = (text(&turn[field]["annotation"]), &turn[field]["token"]);
            if token.is_string() && !text(&root["metadata"]["annotations"][annotation]).starts_with(text(token)) {
                cluster.note(format_args!("the admin approves {} for {} with {token}", turn["action"], turn["name"]));
                self.oracle.approved(&json!({"name": turn["name"], "action": turn["action"], "approval": turn[field]}));
                cluster.put(ROOTS, ROOT, json!({"metadata": {"annotations": {annotation: token}}}))?;
            }
        }
        Ok(())
    }

    /// The steps after which the resource can be Available.
    pub(super) fn mending(&self, objects: &Objects) -> Vec<Step> {
        let asked = &self.admin.asked;
        let mut steps = vec![Step::OldCrd(false), Step::PauseResource(false), Step::KeepApproving(true)];
        steps.extend((self.admin.had_old_crd && asked.rollout.is_none()).then_some(Step::DeleteRecord));
        for pool in Pool::ALL {
            let undo = [Step::DeletePool, Step::Finalizer, Step::KillNode, Step::Refuse, Step::Crash];
            steps.extend(undo.map(|step| step(pool, false)));
            steps.extend(pool.is_paused_by_other(objects).then_some(Step::PausePool(pool, false)));
        }
        steps.extend(asked.group_of(Pool::C, objects).is_none().then_some(Step::LeaveTeam(Pool::B, false)));
        for (&pool, &group) in asked.groups.iter().filter(|(_, group)| !group.is_active()) {
            steps.push(Step::Group(pool, Some(Group { period: 0, suspend: false, ..group })));
        }
        let is_brief = |(opens, closes): (i64, i64)| closes - opens < 60;
        let mut rollout = asked.rollout;
        steps.extend(
            rollout.as_mut().and_then(|it| it.window.take_if(|it| is_brief(*it))).map(|_| Step::Rollout(rollout)),
        );
        steps
    }
}

impl Others {
    pub(super) fn end(&mut self) -> Outcome {
        let Some((proxy, task)) = std::mem::take(self).second else { return Ok(()) };
        task.abort();
        proxy.writes().first().map_or(Ok(()), |write| Err(format!("a second Coppice writes: {write}").into()))
    }
}
