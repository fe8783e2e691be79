//! What must be true of a history, whatever went wrong during it.
//!
//! The oracle sees every change that the API stores. It takes its truth from the simulated nodes and from what the admin
//! asked for, and knows nothing of how the operator decides.

mod availability;
pub(super) mod ending;
mod reboots;
mod resumes;
mod turns;

use std::{collections::BTreeMap, rc::Rc, time::Duration};

use coppice_sandbox::{Change, Objects, Outcome, Writer};
use serde_json::Value;
use tokio::time::Instant;

use self::{availability::Availability, reboots::Reboots, resumes::Resumes, turns::Turns};
use super::site::{
    ROOTS,
    asked::Asked,
    pods,
    pools::{CONFIGS, Node, POOLS, Pool, is_live, text},
};

/// As the manual has it, a write that someone undoes is repeated this often at once, and then after this pause.
const FREE_RESTORATIONS: usize = 4;
const FIGHT_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub(super) struct Oracle {
    /// Oldest first.
    moments: Vec<Moment>,
    reboots: Reboots,
    resumes: Resumes,
    turns: Turns,
    availability: Availability,
    /// Each holder of the Lease, from when it claimed it.
    holders: Vec<(Instant, String)>,
    /// The latest restorations of each DaemonSet that had no pause between them.
    restorations: BTreeMap<String, Vec<Instant>>,
    interrupted: Option<Instant>,
}

/// The world from one change to the next.
#[derive(Clone)]
struct Moment {
    at: Instant,
    objects: Objects,
    asked: Rc<Asked>,
    turns: Turns,
    /// How many MachineConfig writes the operator had made.
    writes: usize,
}

impl Oracle {
    pub(super) fn check(&mut self, change: &Change, asked: &Asked, is_calm: bool) -> Outcome {
        if let Some(writer) = change.writer() {
            self.holds_the_lease(change, writer)?;
            match change.resource() {
                CONFIGS => self.reboots.check(change, writer, since(&self.moments, writer), &mut self.turns)?,
                POOLS => self.resumes.check_write(change, writer, since(&self.moments, writer), &mut self.reboots)?,
                "daemonsets" => self.check_daemon_set(change, writer)?,
                _ => {}
            }
        }
        if matches!(change.resource(), ROOTS | POOLS | CONFIGS | "nodes" | "daemonsets" | "pods" | "configmaps") {
            self.availability.check(change, asked)?;
            self.turns.update(change, asked);
            self.resumes.update(change, asked, is_calm)?;
            self.note(change.at(), change.objects().clone(), asked);
        }
        Ok(())
    }

    fn note(&mut self, at: Instant, objects: Objects, asked: &Asked) {
        let known = self.moments.last().map(|last| last.asked.clone()).filter(|known| **known == *asked);
        let asked = known.unwrap_or_else(|| Rc::new(asked.clone()));
        self.moments.push(Moment { at, objects, asked, turns: self.turns.clone(), writes: self.reboots.count() });
    }

    /// The admin has put the token of this entry of `status.turns` on the resource.
    pub(super) fn approved(&mut self, turn: &Value) {
        self.reboots.approved(turn);
    }

    /// A step or a disturbance gives the operator a new reason to write.
    pub(super) fn interrupted(&mut self) {
        self.restorations.clear();
        self.interrupted = Some(Instant::now());
    }

    /// etcd is back at the snapshot that was taken when the oracle was `backup`.
    pub(super) fn restored(&mut self, backup: &Self, objects: Objects, asked: &Asked) {
        self.reboots.restored(&backup.reboots);
        (self.turns, self.resumes) = (backup.turns.clone(), backup.resumes.clone());
        self.availability.restored(&objects, asked);
        self.note(Instant::now(), objects, asked);
    }

    pub(super) fn machine_config_writes(&self) -> usize {
        self.reboots.count()
    }

    fn holds_the_lease(&mut self, change: &Change, writer: &Writer) -> Outcome {
        if change.resource() == "leases" {
            self.holders.push((change.at(), text(&change.after()["spec"]["holderIdentity"]).to_owned()));
            return Ok(());
        }
        let first = self.holders.partition_point(|(at, _)| *at < writer.sent).saturating_sub(1);
        let mut holders = self.holders[first..].iter().take_while(|(at, _)| *at <= writer.sent);
        match self.holders.is_empty() || holders.any(|(_, holder)| *holder == *writer.identity) {
            true => Ok(()),
            false => {
                Err(format!("a replica writes without the Lease: {} by {}", writer.request, writer.identity).into())
            }
        }
    }

    fn check_daemon_set(&mut self, change: &Change, writer: &Writer) -> Outcome {
        let (before, after, moments) = (change.before(), change.after(), since(&self.moments, writer));
        let pool = Pool::with_exporter(change.name()).ok_or("a DaemonSet is written for no pool")?;
        let is_removed = |it: &Moment| !it.asked.paused && it.asked.group_of(pool, &it.objects).is_none();
        if is_live(before) && !is_live(after) && !moments.iter().any(is_removed) {
            return Err(format!("exporters are deleted that the admin wants: those of {}", pool.name()).into());
        }

        let has_type = |Moment { objects, .. }: &Moment| {
            objects.list("nodes").map(Node).all(|node| !pods::selects(after, node) || node.has_policy(objects))
        };
        if pods::asks_for_custom_type(after) && !pods::asks_for_custom_type(before) && !moments.iter().any(has_type) {
            return Err(format!("exporters move to a policy that a node lacks: those of {}", pool.name()).into());
        }

        let [old, new] = [before, after].map(|set| &set["spec"]);
        let is_restoration = old["template"] == new["template"] && old["updateStrategy"] != new["updateStrategy"];
        // One that was on its way belongs to the count before.
        if is_restoration && Some(writer.decided) > self.interrupted {
            let times = self.restorations.entry(format!("{} by {}", change.name(), writer.identity)).or_default();
            if times.last().is_some_and(|last| change.at() - *last >= FIGHT_PAUSE) {
                times.clear();
            }
            times.push(change.at());
            // The first may be the write that the rival then undoes.
            if times.len() > FREE_RESTORATIONS + 1 {
                return Err(format!("the operator fights at full speed: over {}", change.name()).into());
            }
        }
        Ok(())
    }
}

/// Each state of the world from when a write was decided until it was stored. The write must be right in one of them.
fn since<'a>(moments: &'a [Moment], writer: &Writer) -> &'a [Moment] {
    &moments[moments.partition_point(|moment| moment.at < writer.decided).saturating_sub(1)..]
}
