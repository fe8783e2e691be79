//! Judges each of the operator's writes to a MachineConfig.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use coppice_sandbox::{Change, Outcome, Writer};
use serde_json::Value;

use super::{Moment, turns::Turns};
use crate::site::{
    ROOTS,
    asked::Asked,
    pods,
    pools::{CONFIGS, CURRENT, Pool, ROOT, is_live, policy_part, text},
};

#[derive(Clone, Default)]
pub(super) struct Reboots {
    /// Each write that created, changed or deleted the content of a MachineConfig.
    writes: Vec<Change>,
    /// For each token, the entry of `status.turns` that the admin saw it in.
    approvals: BTreeMap<String, Value>,
    spent: BTreeSet<String>,
    /// The policy that each pool was to have before the last write that changed it, and after. Going back to the first
    /// undoes that write, and going back to the second undoes someone else's.
    replaced: BTreeMap<Pool, [String; 2]>,
    /// What was asked when `Cnf`'s MachineConfig was deleted, although `Worker`'s could have gone first.
    out_of_order: Option<Rc<Asked>>,
}

/// The world at one moment, with all of the operator's writes since laid over it.
struct Case<'a> {
    moment: &'a Moment,
    /// The MachineConfigs without the write that is judged, and with it.
    configs: [Vec<&'a Value>; 2],
}

impl Reboots {
    pub(super) fn count(&self) -> usize {
        self.writes.len()
    }

    pub(super) fn approved(&mut self, turn: &Value) {
        self.approvals.insert(text(&turn["approval"]["token"]).to_owned(), turn.clone());
    }

    /// A restore undoes the writes, and so gives their tokens back.
    pub(super) fn restored(&mut self, backup: &Self) {
        (self.spent, self.replaced, self.out_of_order) = (backup.spent.clone(), backup.replaced.clone(), None);
    }

    pub(super) fn check(&mut self, change: &Change, writer: &Writer, moments: &[Moment], turns: &mut Turns) -> Outcome {
        let (before, after) = (change.before(), change.after());
        let pool = Pool::with_config(change.name()).ok_or("someone else's MachineConfig is written")?;
        let broken = |promise: &str, detail: &str| Err(format!("{promise}: {}{detail}", writer.request).into());
        // With an owner it would go with the resource.
        let [had_owner, has_owner] = [before, after].map(|config| config["metadata"]["ownerReferences"].is_array());
        if has_owner && !had_owner && !before.is_null() && moments.iter().all(|it| it.asked.rollout.is_some()) {
            return broken("a MachineConfig gets an owner under spec.rollout", "");
        }
        let action = match (is_live(before), is_live(after)) {
            (false, true) => "create",
            (true, false) => "delete",
            _ if before["spec"] != after["spec"] || before["metadata"]["labels"] != after["metadata"]["labels"] => {
                "change"
            }
            _ => return Ok(()),
        };

        if !moments.iter().any(|it| it.asked.permits(pool, action != "delete", &it.objects)) {
            return broken("nothing calls for a write", "");
        }
        let mut writes = self.writes.clone();
        writes.push(change.clone());
        let cases: Vec<_> = moments.iter().map(|moment| Case::new(moment, &writes)).collect();
        // In a pool that the operator holds, it is the resume that needs the approval.
        let is_staged = cases.iter().any(|case| pool.is_held(&case.moment.objects) && case.affected().is_empty());
        let is_emergency = !is_staged && self.spend_emergency(pool, action, moments);
        if !is_staged
            && !is_emergency
            && moments.iter().all(|it| it.asked.rules().manual)
            && !self.spend(pool, action, moments)
        {
            return broken("a write lacks its approval", "");
        }
        if !is_emergency && !cases.iter().any(|case| self.may_start(case, writer, moments)) {
            return broken("a reboot starts outside the window or in a freeze", "");
        }
        let limit = moments.iter().map(|it| it.asked.rules().max_pools.unwrap_or(usize::MAX)).max().unwrap_or(0);
        let verdicts: Vec<_> = cases.iter().map(|case| self.within_budget(case, limit)).collect();
        if let Some(Err(pools)) = verdicts.last().filter(|_| verdicts.iter().all(Result::is_err)) {
            return broken("the budget is passed", &format!(" makes {pools:?} reboot under a budget of {limit}"));
        }
        if action == "delete" && cases.iter().all(|it| it.strands(pool)) {
            return broken("a policy leaves before its exporters have moved", "");
        }

        if let Some(case) = cases.last() {
            for affected in case.affected() {
                let policy = |configs: &Vec<_>| policy_part(&affected.render(configs).name).to_owned();
                self.replaced.insert(affected, case.configs.each_ref().map(policy));
                if limit < usize::MAX && cases.iter().all(|case| case.affected().contains(&affected)) {
                    turns.begin(affected, affected == pool);
                }
            }
            let is_early =
                pool == Pool::Cnf && action == "delete" && cases.iter().all(|it| it.could(Pool::Worker, false));
            self.out_of_order = if is_early { Some(case.moment.asked.clone()) } else { self.out_of_order.take() };
        }
        self.writes.push(change.clone());
        Ok(())
    }

    pub(super) fn spend(&mut self, pool: Pool, action: &str, moments: &[Moment]) -> bool {
        self.token(pool, action, "", moments).is_some_and(|token| self.spent.insert(token))
    }

    pub(super) fn spend_emergency(&mut self, pool: Pool, action: &str, moments: &[Moment]) -> bool {
        self.token(pool, action, "-now", moments).is_some_and(|token| self.spent.insert(token))
    }

    /// A token that is on the resource, has not been used, and was shown for this kind of write.
    fn token(&self, pool: Pool, action: &str, suffix: &str, moments: &[Moment]) -> Option<String> {
        let fits = |(token, turn): &(&String, &Value)| {
            let annotation = text(&turn["approval"]["annotation"]);
            turn["name"] == pool.name()
                && turn["action"] == action
                && token.ends_with(suffix)
                && !self.spent.contains(*token)
                && moments
                    .iter()
                    .any(|it| it.objects.get(ROOTS, ROOT)["metadata"]["annotations"][annotation] == **token)
        };
        self.approvals.iter().find(fits).map(|(token, _)| token.clone())
    }

    fn may_start(&self, case: &Case<'_>, writer: &Writer, moments: &[Moment]) -> bool {
        let is_open = |it: &Moment| it.asked.rules().allows_start(writer.decided);
        // Taking back a change that has broken a pool waits for no window.
        let is_undone = |pool: &Pool| {
            let (objects, wanted) = (&case.moment.objects, pool.render(&case.configs[1]).name);
            let earlier = pool.nodes(objects).map(|node| policy_part(node.annotation(CURRENT)));
            earlier
                .chain(self.replaced.get(pool).into_iter().flatten().map(String::as_str))
                .any(|policy| policy == policy_part(&wanted))
                && pool.nodes(objects).any(|node| node.is_degraded() || pods::is_crashing(pods::pod_on(node, objects)))
        };
        moments.iter().any(is_open) || case.affected().is_empty() || case.affected().iter().any(is_undone)
    }

    /// The error has the pools that then reboot.
    fn within_budget(&self, case: &Case<'_>, limit: usize) -> Result<(), BTreeSet<Pool>> {
        let Moment { objects, asked, turns, .. } = case.moment;
        let [before, after] = case.configs.each_ref().map(|configs| turns.counted(objects, configs, asked));
        // One write that reboots more pools than the budget goes while no other reboots, unless another order of the writes avoids it.
        let has_better_order = match Pool::Worker.render(&case.configs[1]).installs_policy() {
            true => case.could(Pool::Cnf, true),
            false => self.out_of_order.as_ref().is_some_and(|then| Rc::ptr_eq(then, asked)),
        };
        let goes_alone = before.iter().all(|pool| case.affected().contains(pool)) && !has_better_order;
        if after.len() <= limit || after.is_subset(&before) || goes_alone { Ok(()) } else { Err(after) }
    }
}

impl<'a> Case<'a> {
    /// The last of `writes` is the one that is judged.
    fn new(moment: &'a Moment, writes: &'a [Change]) -> Self {
        let configs = |count: usize| {
            let stored = moment.objects.list(CONFIGS).map(|config| (text(&config["metadata"]["name"]), config));
            let mut configs: BTreeMap<_, _> = stored.collect();
            configs.extend(writes[moment.writes..count].iter().map(|write| (write.name(), write.after())));
            // One that the operator has deleted is as good as gone, even if a finalizer keeps it for a while.
            let uid = |config: &'a Value| &config["metadata"]["uid"];
            let is_deleted =
                |config| writes[..count].iter().any(|it| !is_live(it.after()) && uid(it.before()) == uid(config));
            configs
                .into_values()
                .filter(|config| is_live(config) || !(config.is_null() || is_deleted(config)))
                .collect()
        };
        Self { moment, configs: [configs(writes.len() - 1), configs(writes.len())] }
    }

    /// The pools that the write gives another configuration, and that will move to it.
    fn affected(&self) -> Vec<Pool> {
        let objects = &self.moment.objects;
        let moves = |pool: &Pool| !pool.object(objects).is_null() && !pool.is_paused(objects);
        let changes = |pool: &Pool| pool.render(&self.configs[0]).name != pool.render(&self.configs[1]).name;
        Pool::ALL.into_iter().filter(moves).filter(changes).collect()
    }

    /// Whether nodes that have the policy lose it, in a pool whose exporters ask for it and are to stay.
    fn strands(&self, pool: Pool) -> bool {
        let Moment { objects, asked, .. } = self.moment;
        let set = objects.get("daemonsets", &pool.exporter_key());
        is_live(set)
            && pods::asks_for_custom_type(set)
            && asked.group_of(pool, objects).is_some()
            && self.affected().contains(&pool)
            && pool.nodes(objects).any(|node| node.has_policy(objects))
    }

    /// Whether a pool's MachineConfig is still to be created (`present`) or deleted, and the admin leaves the order open.
    fn could(&self, pool: Pool, present: bool) -> bool {
        let Moment { objects, asked, .. } = self.moment;
        let exists = self.configs[0].iter().any(|config| config["metadata"]["name"] == pool.config_name());
        exists != present
            && asked.permits(pool, present, objects)
            && !pool.is_paused(objects)
            && !asked.rules().manual
            && asked.rules().first.is_none()
    }
}
