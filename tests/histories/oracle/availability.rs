//! Available is reported for a generation only after each group's pods were ready with that generation's settings.

use std::sync::Arc;

use coppice_sandbox::{Change, Objects, Outcome};
use serde_json::Value;
use tokio::time::Instant;

use crate::site::{
    ROOTS,
    asked::{Asked, Group, PERIODS},
    pods,
    pools::{Node, Pool, ROOT, items, text},
};

#[derive(Clone, Default)]
pub(super) struct Availability {
    /// Each generation of the resource, from when it was stored. After a restore the numbers repeat.
    generations: Vec<(Instant, Value, Asked)>,
    ready: Vec<(Instant, Pool, Settings)>,
    /// When a process gave a DaemonSet other settings.
    rolled: Vec<(Instant, Pool, Arc<str>)>,
    /// Nodes have needed the custom policy, whatever their groups say.
    had_old_nodes: bool,
}

#[derive(Clone, PartialEq)]
pub(super) struct Settings {
    period: String,
    pub(super) custom: bool,
}

impl Settings {
    pub(super) fn of(set: &Value) -> Self {
        Self { period: text(&pods::exporter(set)["args"][0]).into(), custom: pods::asks_for_custom_type(set) }
    }

    pub(super) fn has_period_of(&self, group: Group) -> bool {
        self.period.strip_prefix("--sleep-interval=") == Some(PERIODS[group.period])
    }
}

/// The generation for which a resource's status says that it is Available.
pub(super) fn available_for(root: &Value) -> Option<&Value> {
    let available = items(&root["status"]["conditions"]).find(|it| it["type"] == "Available" && it["status"] == "True");
    available.map(|condition| &condition["observedGeneration"])
}

pub(super) fn is_rolled_out(set: &Value) -> bool {
    let status = &set["status"];
    !set.is_null()
        && status["observedGeneration"] == set["metadata"]["generation"]
        && ["numberReady", "updatedNumberScheduled"].iter().all(|it| status[it] == status["desiredNumberScheduled"])
}

impl Availability {
    pub(super) fn restored(&mut self, objects: &Objects, asked: &Asked) {
        self.generations.push((
            Instant::now(),
            objects.get(ROOTS, ROOT)["metadata"]["generation"].clone(),
            asked.clone(),
        ));
        self.rolled.clear();
    }

    pub(super) fn check(&mut self, change: &Change, asked: &Asked) -> Outcome {
        let (before, after, objects) = (change.before(), change.after(), change.objects());
        if let Some(pool) = Pool::with_exporter(change.name()).filter(|_| change.resource() == "daemonsets") {
            self.ready.extend(is_rolled_out(after).then(|| (change.at(), pool, Settings::of(after))));
            let writer = change.writer().filter(|_| Settings::of(before) != Settings::of(after));
            self.rolled.extend(writer.map(|writer| (change.at(), pool, writer.identity.clone())));
        }
        if change.resource() != ROOTS {
            return Ok(());
        }
        if before["metadata"]["generation"] != after["metadata"]["generation"] {
            self.generations.push((change.at(), after["metadata"]["generation"].clone(), asked.clone()));
            self.had_old_nodes |= objects.list("nodes").any(|node| Node(node).is_old(objects));
        }
        let claimed = available_for(after).filter(|generation| available_for(before) != Some(generation));
        let Some((generation, writer)) = claimed.zip(change.writer()) else { return Ok(()) };
        let stored = self.generations.iter().rfind(|(_, stored, _)| stored == generation);
        let (stored, _, asked) =
            stored.ok_or("Available is claimed too early: for a generation that is yet to come")?;
        for (&first, &group) in &asked.groups {
            let was_ready = |(at, pool, settings): &(Instant, Pool, Settings)| {
                let is_undone = |(then, other, by): &(Instant, Pool, Arc<str>)| {
                    other == pool && *by == writer.identity && at < then && then < stored
                };
                first == *pool.min(&Pool::B)
                    && settings.has_period_of(group)
                    && (settings.custom == group.custom || (settings.custom && self.had_old_nodes))
                    && !self.rolled.iter().any(is_undone)
            };
            if !self.ready.iter().any(was_ready) {
                return Err(
                    format!("Available is claimed too early: for generation {generation}, before {first:?}").into()
                );
            }
        }
        Ok(())
    }
}
