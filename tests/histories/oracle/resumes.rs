//! Under `governs: AllChanges`: judges each of the operator's writes to a pool, and each node that is sent to reboot.

use std::{collections::BTreeMap, time::Duration};

use coppice_sandbox::{Change, Objects, Outcome, Writer};
use tokio::time::Instant;

use super::{Moment, reboots::Reboots};
use crate::site::{
    asked::{Asked, Rollout, SOAK},
    is_record, pods,
    pools::{CONFIGS, CURRENT, DESIRED, MARK, Node, POOLS, Pool, text},
};

/// How long an undisturbed operator is given for its pause to land.
const PAUSE_TIME: Duration = Duration::from_secs(4);

#[derive(Clone, Default)]
pub(super) struct Resumes {
    leaves: BTreeMap<Pool, Leave>,
    /// The target that each pool was last resumed for, which needs no second approval.
    approved: BTreeMap<Pool, String>,
    /// Since when each governed pool has been running without leave.
    loose: BTreeMap<Pool, Instant>,
    /// The pool that last came to the end of its turn, when, and under which rules.
    done: Option<(Pool, Instant, Rollout)>,
}

/// Why a pool may run.
#[derive(Clone)]
enum Leave {
    Turn { target: String, at_any_time: bool, rules: Rollout },
    ResumedByOther,
}

fn target(pool: Pool, objects: &Objects) -> &str {
    text(&pool.object(objects)["spec"]["configuration"]["name"])
}

impl Resumes {
    pub(super) fn check_write(
        &mut self,
        change: &Change,
        writer: &Writer,
        moments: &[Moment],
        tokens: &mut Reboots,
    ) -> Outcome {
        let (before, after, objects) = (change.before(), change.after(), change.objects());
        let pool = Pool::named(change.name()).ok_or("an unknown pool is written")?;
        let broken = |promise: &str| Err(format!("{promise}: {}", writer.request).into());
        let [had_mark, has_mark] = [before, after].map(|pool| pool["metadata"]["annotations"][MARK].is_string());
        match [before, after].map(|pool| pool["spec"]["paused"] == true) {
            [false, true] if !has_mark => return broken("a pause lacks its mark"),
            [false, true] if !moments.iter().any(|it| it.asked.holds(pool, &it.objects)) => {
                return broken("a pool is paused that is not governed");
            }
            [true, true] if has_mark && !had_mark => return broken("another's pause is taken over"),
            [true, false] if !had_mark => return broken("another's pause is lifted"),
            [true, false] => {}
            _ => return Ok(()),
        }
        let target = target(pool, objects);
        let is_idle = |objects: &Objects| pool.nodes(objects).all(|node| node.annotation(DESIRED) == target);
        if moments.iter().any(|it| is_idle(&it.objects) || !it.asked.rules().has_a_say()) {
            return Ok(());
        }
        if moments.iter().all(|it| it.asked.paused || it.asked.group_of(pool, &it.objects).is_some_and(|it| it.suspend))
        {
            return broken("a suspended pool is resumed");
        }
        let is_emergency = tokens.spend_emergency(pool, "resume", moments);
        let is_approved = self.approved.insert(pool, target.into()).is_some_and(|approved| approved == target);
        if !is_emergency
            && !is_approved
            && moments.iter().all(|it| it.asked.rules().manual)
            && !tokens.spend(pool, "resume", moments)
        {
            return broken("a resume lacks its approval");
        }
        let is_failing = |Moment { objects, .. }: &Moment| {
            pool.object(objects)["status"]["degradedMachineCount"] != 0
                || pool.nodes(objects).any(|node| pods::is_crashing(pods::pod_on(node, objects)))
        };
        let at_any_time = is_emergency || moments.iter().any(is_failing);
        if !at_any_time && !moments.iter().any(|it| it.asked.rules().allows_start(writer.decided)) {
            return broken("a pool is resumed outside the window or in a freeze");
        }
        let limit = moments.iter().map(|it| it.asked.rules().max_pools.unwrap_or(usize::MAX)).max().unwrap_or(0);
        let fits = |Moment { objects, asked, turns, .. }: &Moment| {
            let counted = turns.counted(objects, &Vec::from_iter(objects.list(CONFIGS)), asked);
            counted.len() < limit || counted.contains(&pool)
        };
        if !moments.iter().any(fits) {
            return broken("a resume passes the budget");
        }
        let is_soaking = |(other, since, rules): &(Pool, Instant, Rollout)| {
            *other != pool && since.elapsed() < SOAK && rules.soak && rules.max_pools == Some(1)
        };
        if !at_any_time && self.done.as_ref().is_some_and(is_soaking) && !self.leaves.contains_key(&pool) {
            return broken("a resume cuts a soak short");
        }
        let rules = moments.last().map(|it| it.asked.rules()).unwrap_or_default();
        self.leaves.insert(pool, Leave::Turn { target: target.into(), at_any_time, rules });
        Ok(())
    }

    /// `is_calm` says that an operator leads, and that nothing keeps it from pausing a pool.
    pub(super) fn update(&mut self, change: &Change, asked: &Asked, is_calm: bool) -> Outcome {
        let (before, after, objects) = (change.before(), change.after(), change.objects());
        let by_other = change.writer().is_none();
        if let Some(pool) = Pool::named(change.name()).filter(|_| change.resource() == POOLS && by_other)
            && before["spec"]["paused"] == true
            && !pool.is_paused(objects)
        {
            self.leaves.insert(pool, Leave::ResumedByOther);
        }
        // The record has the time of a soak, and it is for the rules to say whether that counts.
        self.done.take_if(|(.., rules)| *rules != asked.rules() || (by_other && is_record(before)));
        if by_other && is_record(before) {
            self.leaves.values_mut().for_each(Leave::forget_soak);
        }
        for pool in Pool::ALL {
            let target = target(pool, objects);
            let is_at_rest = pool.nodes(objects).all(|node| node.annotation(CURRENT) == target);
            match self.leaves.get_mut(&pool) {
                Some(leave @ Leave::Turn { .. }) if leave.rules() != Some(asked.rules()) => leave.forget_soak(),
                _ => {}
            }
            if is_at_rest && pool.is_paused(objects) {
                let rules = self.leaves.remove(&pool).and_then(|leave| leave.rules());
                // Its nodes were done a moment before this pause, which errs on the safe side by less than that time.
                let done = rules.filter(|_| is_calm).map(|rules| (pool, change.at() - PAUSE_TIME, rules));
                self.done = done.or(self.done.take());
            }
            let has_leave = match self.leaves.get(&pool) {
                Some(Leave::Turn { target: approved, .. }) => approved == target,
                other => other.is_some(),
            };
            match is_calm && !has_leave && asked.holds(pool, objects) && !asked.paused && !pool.is_paused(objects) {
                true => _ = self.loose.entry(pool).or_insert(change.at()),
                false => _ = self.loose.remove(&pool),
            }
        }

        let is_picked =
            change.resource() == "nodes" && Node(before).annotation(DESIRED) != Node(after).annotation(DESIRED);
        let Some(pool) = Pool::ALL.into_iter().find(|pool| is_picked && pool.node_names().contains(&change.name()))
        else {
            return Ok(());
        };
        let is_late = matches!(self.leaves.get(&pool), Some(Leave::Turn { at_any_time: false, rules, .. })
            if is_calm && !asked.paused && asked.holds(pool, objects) && rules.window == asked.rules().window
                && !rules.has_window_since(change.at() - PAUSE_TIME));
        match is_late || self.loose.get(&pool).is_some_and(|since| since.elapsed() > PAUSE_TIME) {
            true => Err(format!("a node of a governed pool reboots outside the rules: {}", change.name()).into()),
            false => Ok(()),
        }
    }
}

impl Leave {
    fn rules(&self) -> Option<Rollout> {
        if let Self::Turn { rules, .. } = self { Some(*rules) } else { None }
    }

    fn forget_soak(&mut self) {
        if let Self::Turn { rules, .. } = self {
            rules.soak = false;
        }
    }
}
