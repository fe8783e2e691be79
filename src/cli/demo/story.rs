//! The demo's own input, and the admin's moves. Each move waits for a state of the trees, never for a time.

use std::collections::BTreeSet;

use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    others_change::OthersChange,
    stage::{Input, Stage},
    workloads,
};
use crate::{
    api::operator::{NAME, NUMAResourcesOperator},
    cli::{
        approve,
        table::{Overview, Phase, Row},
    },
    simulated::Pool,
};

const EDITED: &str = "web";
const FIRST: &str = "edge";
/// Its reboot is approved when all else is done.
const LAST: &str = "storage";
/// Each pool with its nodes, and whether it gets the custom policy.
const POOLS: [(&str, usize, bool); 4] = [("compute", 6, true), (EDITED, 3, false), (LAST, 4, true), (FIRST, 4, true)];
/// Beyond those, one group in so many has the custom policy.
const CUSTOM_EVERY: usize = 10;

pub(super) struct Story {
    groups: Vec<Value>,
    budget: usize,
    edit: StoryEdit,
    /// The tokens that have been approved, and the pools during whose reboot the operator has been killed.
    done: BTreeSet<String>,
}

#[derive(Clone, Copy)]
enum StoryEdit {
    Due,
    Made { generation: Option<i64>, at: Instant },
    Over,
}

pub(super) fn input(trees: usize) -> (Input, Story) {
    let extras = (POOLS.len() + 1..).map(|number| (format!("pool-{number}"), 1, number % CUSTOM_EVERY == 0));
    let (mut scenery, mut groups) = (Vec::new(), Vec::new());
    for (name, nodes, custom) in POOLS.map(|it| (it.0.to_owned(), it.1, it.2)).into_iter().chain(extras).take(trees) {
        scenery.extend(Pool::new(&name, nodes).kubelet(workloads::kubelet()).objects());
        groups.push(match custom {
            true => json!({"poolName": name, "annotations": {"config.node.openshift-kni.io/selinux-policy": "custom"}}),
            false => json!({"poolName": name}),
        });
    }
    // However many pools there are, they take about four waves.
    let budget = trees.div_ceil(4 * CUSTOM_EVERY);
    let approval = if trees <= POOLS.len() { "Manual" } else { "Automatic" };
    let order = Vec::from_iter(groups.iter().map(|group| &group["poolName"]).filter(|pool| *pool == FIRST));
    let spec =
        json!({"nodeGroups": groups, "rollout": {"maxRebootingPools": budget, "order": order, "approval": approval}});
    let NUMAResourcesOperator { api_version, kind, .. } = NUMAResourcesOperator::default();
    let resource = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": NAME}, "spec": spec});
    let edit = if trees > 1 { StoryEdit::Due } else { StoryEdit::Over };
    (Input { scenery, resource, notes: Vec::new() }, Story { groups, budget, edit, done: BTreeSet::new() })
}

impl Story {
    pub(super) fn opening(&self) -> String {
        let pools = self.groups.iter().filter(|group| group["annotations"].is_object()).count();
        format!("An SELinux policy reboots {pools} of the pools. spec.rollout lets {} go at a time.", self.budget)
    }

    /// With many pools it has no kills, and no next day.
    pub(super) fn is_told_in_full(&self) -> bool {
        self.groups.len() <= POOLS.len()
    }

    /// It needs the pool that the story leaves without a reboot.
    pub(super) fn epilogue(&self) -> Option<OthersChange> {
        (self.is_told_in_full() && self.groups.len() > 1).then(|| OthersChange::new(EDITED))
    }

    pub(super) fn is_over(&self) -> bool {
        matches!(self.edit, StoryEdit::Over)
    }

    /// Makes the next move if its moment has come, and tells of it.
    pub(super) async fn advance(&mut self, now: &Overview, stage: &mut Stage) -> Result<Option<String>, kube::Error> {
        let is_last_due = now.trees.iter().all(|row| row.name == LAST || row.phase == Phase::Available);
        let mut due = now.turns.clone();
        due.retain(|turn| turn.change.is_none());
        due.retain(|turn| turn.name != LAST || is_last_due);
        due.retain(|turn| turn.approval.as_ref().is_some_and(|it| !self.done.contains(&it.token)));
        // They are approved together, so that the order decides.
        if !due.is_empty() && now.trees.iter().all(|row| row.phase != Phase::Pending) {
            approve::annotate(&due, &stage.client).await?;
            self.done.extend(due.iter().flat_map(|turn| &turn.approval).map(|it| it.token.clone()));
            let pools: Vec<_> = due.into_iter().map(|turn| turn.name).collect();
            return Ok(Some(format!("The admin runs: coppice approve {}", pools.join(" "))));
        }
        let rebooting = now.trees.iter().find(|row| row.phase == Phase::Rebooting);
        let is_half_way = |row: &&Row| row.progress.is_some_and(|nodes| 2 * nodes.done >= nodes.total);
        if let Some(row) =
            rebooting.filter(is_half_way).filter(|row| self.is_told_in_full() && row.name != LAST && row.name != EDITED)
            && self.done.insert(row.name.clone())
        {
            stage.replace_operator();
            return Ok(Some(format!("The operator is killed. Its successor knows that {} has the turn.", row.name)));
        }
        self.edit(now, rebooting, stage).await
    }

    async fn edit(
        &mut self,
        now: &Overview,
        rebooting: Option<&Row>,
        stage: &Stage,
    ) -> Result<Option<String>, kube::Error> {
        let is_available = now.trees.iter().any(|row| row.name == EDITED && row.phase == Phase::Available);
        match self.edit {
            StoryEdit::Due if is_available && (rebooting.is_some() || now.is_available()) => {
                for group in self.groups.iter_mut().filter(|group| group["poolName"] == EDITED) {
                    group["config"] = json!({"infoRefreshPeriod": "30s"});
                }
                let (at, patch) = (Instant::now(), Patch::Merge(json!({"spec": {"nodeGroups": self.groups}})));
                let roots = Api::<NUMAResourcesOperator>::all(stage.client.clone());
                let generation = roots.patch(NAME, &PatchParams::default(), &patch).await?.metadata.generation;
                self.edit = StoryEdit::Made { generation, at };
                Ok(Some(format!("The admin edits {EDITED}: infoRefreshPeriod is now 30s.")))
            }
            StoryEdit::Made { generation, at } if is_available && now.observed_generation >= generation => {
                self.edit = StoryEdit::Over;
                let meanwhile = rebooting.map(|row| format!(", while {} reboots", row.name)).unwrap_or_default();
                Ok(Some(format!("{EDITED} rolled the edit out in {:.1} s{meanwhile}.", at.elapsed().as_secs_f64())))
            }
            _ => Ok(None),
        }
    }
}
