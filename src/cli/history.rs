//! `coppice history`: the last turns in the rollout record, and what they let `coppice status` foresee.

use std::process::ExitCode;

use coppice_actors::{Budget, RecordedTurn};
use k8s_openapi::{
    api::core::v1::ConfigMap,
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::{SignedDuration, Timestamp},
};
use kube::{Client, ResourceExt, api::ListParams};
use serde::Serialize;

use super::{
    connect::Connection,
    escape,
    output::{Format, Outcome, print},
    survey::{self, ReadError, request::list},
    table::{self, Absent, columns},
};
use crate::{
    Platform,
    api::{
        operator::NUMAResourcesOperator,
        rollout::{TurnPhase, TurnStatus, TurnType},
    },
    controllers::node_groups::rollout::{REBOOTS, record::is_record, rules::Rules, status::action_and_change},
    manifests::machine_config,
};

#[derive(Debug, clap::Args)]
#[command(after_help = "Exit codes: 0 whatever it lists, 1 if it cannot be read, 2 if a flag is wrong.")]
pub(crate) struct Command {
    /// With json, a list with an object for each turn
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    connection: Connection,
}

/// One entry of `-o json`.
#[derive(Serialize)]
struct Entry {
    pool: String,
    /// The pools that rebooted for it.
    rebooted: Vec<String>,
    change: String,
    approved: Option<Time>,
    began: Time,
    ended: Option<Time>,
    outcome: Ending,
    /// It went on `coppice approve --now`.
    emergency: bool,
}

#[derive(Clone, Copy, Debug, Serialize)]
enum Ending {
    Running,
    Done,
    /// Another change came before the pool was done with this one.
    Replaced,
}

impl Command {
    pub(crate) async fn run(self) -> Outcome {
        let client = self.connection.client().await?;
        let root = table::read(&client).await?.0.ok_or(Absent)?;
        let entries: Vec<_> = read(&client, &root).await?.into_iter().map(Entry::of).collect();
        print(&self.output.of(&entries, |entries| text(entries))?)?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Entry {
    fn of(turn: RecordedTurn) -> Self {
        let change = match action_and_change(turn.note.as_deref().unwrap_or_default()) {
            (_, Some(change)) => change.into(),
            (action, None) => format!("{action}s {}", machine_config::name(&turn.name)),
        };
        let outcome = match (&turn.ended, turn.was_replaced) {
            (None, _) => Ending::Running,
            (_, true) => Ending::Replaced,
            _ => Ending::Done,
        };
        let RecordedTurn { name: pool, covers: rebooted, approved, began, ended, was_hurried: emergency, .. } = turn;
        Self { pool, rebooted, change, approved, began, ended, outcome, emergency }
    }
}

async fn read(client: &Client, root: &NUMAResourcesOperator) -> Result<Vec<RecordedTurn>, ReadError> {
    let Some(namespace) = survey::namespace(root) else { return Ok(Vec::new()) };
    let records =
        list::<ConfigMap>(client, Some(&namespace), ListParams::default().labels(Budget::RECORD_LABEL)).await?;
    let record = records.iter().find(|record| is_record(&record.name_any()));
    Ok(record.map(|record| Budget::new(0).named(REBOOTS).history(record)).unwrap_or_default())
}

fn text(entries: &[Entry]) -> String {
    if entries.is_empty() {
        return "No turn is recorded. Reboots are, while spec.rollout has a say in them.\n".into();
    }
    let time = |time: Option<&Time>| time.map_or("-".into(), |time| format!("{:.0}", time.0));
    let row = |it: &Entry| {
        let [approved, began, ended] = [it.approved.as_ref(), Some(&it.began), it.ended.as_ref()].map(time);
        let outcome = format!("{:?}{}", it.outcome, if it.emergency { ", emergency" } else { "" });
        vec![escape::line(&it.pool), approved, began, ended, outcome, escape::line(&it.change)]
    };
    let header = ["POOL", "APPROVED", "BEGAN", "ENDED", "OUTCOME", "CHANGE"].map(String::from).to_vec();
    columns(&Vec::from_iter([header].into_iter().chain(entries.iter().map(row)))).join("\n") + "\n"
}

/// `None` if no reboot is under way or waits, or if there is no history to go by, or no right to read it.
pub(super) async fn estimate_end(client: &Client, root: &NUMAResourcesOperator) -> Option<Time> {
    let is_due = |turn: &&TurnStatus| turn.type_ == TurnType::Reboot && !turn.pools.is_empty();
    let turns: Vec<_> = root.status.as_ref()?.turns.iter().filter(is_due).collect();
    if turns.iter().all(|turn| turn.state == TurnPhase::Soaking) {
        return None;
    }
    let rules = Rules::of(root.spec.rollout.as_ref()?, Platform::OpenShift, |_| true);
    estimate(&turns, &read(client, root).await.ok()?, &rules, Timestamp::now()).map(Time)
}

/// Each pool is taken to need as long as it last did, or else as long as the median turn.
fn estimate(turns: &[&TurnStatus], history: &[RecordedTurn], rules: &Rules, now: Timestamp) -> Option<Timestamp> {
    let took = |turn: &RecordedTurn| {
        let ended = turn.ended.as_ref().filter(|_| !turn.was_replaced && !turn.covers.is_empty())?;
        Some(turn.began.0.duration_until(ended.0))
    };
    let mut all: Vec<_> = history.iter().filter_map(took).collect();
    all.sort();
    let (median, soak) = (*all.get(all.len() / 2)?, SignedDuration::try_from(rules.soak).ok()?);
    // When each slot is free.
    let (mut slots, mut end) = (vec![now; rules.reboot_limit().unwrap_or(usize::MAX).min(turns.len())], now);
    let mut turns = turns.to_vec();
    turns.sort_by_key(|it| (!matches!(it.state, TurnPhase::Held | TurnPhase::Soaking), rules.position(&it.name)));
    for turn in turns {
        let (own, slot) = (|| history.iter().rev().filter(|it| it.name == turn.name), slots.iter_mut().min()?);
        let began = match (turn.state, &turn.soaks_until) {
            (_, Some(until)) => {
                *slot = until.0.max(now);
                continue;
            }
            (TurnPhase::Held, _) => own().next().filter(|it| it.ended.is_none()).map_or(now, |it| it.began.0),
            _ => turn.opens_at.as_ref().map_or(*slot, |opening| opening.0.max(*slot)),
        };
        let done = began.checked_add(own().find_map(took).unwrap_or(median)).ok()?.max(now);
        (*slot, end) = (done.checked_add(soak).ok()?, end.max(done));
    }
    Some(end)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn the_estimate_adds_up_each_slot_s_turns_and_soaks() {
        let time = |hour: i64| Timestamp::from_second(hour * 3600).unwrap();
        let past = |(name, began, ended): (&str, i64, Option<i64>)| {
            let (began, ended) = (Time(time(began)), ended.map(|hour| Time(time(hour))));
            from_value(json!({"name": name, "covers": [name], "began": began, "ended": ended, "wasHurried": false, "wasReplaced": false})).unwrap()
        };
        let history = [("a", 0, Some(3)), ("b", 3, Some(4)), ("x", 4, Some(6)), ("a", 9, None)].map(past);
        let turn = |(name, state)| from_value(json!({"name": name, "type": "Reboot", "state": state})).unwrap();
        let turns: [TurnStatus; 3] = [("b", "WaitingForTurn"), ("c", "WaitingForTurn"), ("a", "Held")].map(turn);
        for (rollout, hour) in [
            (json!({"maxRebootingPools": 1}), 15),
            (json!({"maxRebootingPools": 1, "soak": "2h"}), 19),
            (json!({"maxRebootingPools": 2}), 13),
        ] {
            let rules = Rules::of(&from_value(rollout).unwrap(), Platform::OpenShift, |_| true);
            assert_eq!(estimate(&turns.each_ref(), &history, &rules, time(10)), Some(time(hour)));
            assert_eq!(estimate(&turns.each_ref(), &history[3..], &rules, time(10)), None);
        }
    }
}
