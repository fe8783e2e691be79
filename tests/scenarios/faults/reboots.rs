//! Judges each write of a MachineConfig by `spec.rollout`, against the cluster as it was just before the write.
//!
//! It sits between the operators and the API, and knows nothing of turns or of their record.

use std::{collections::BTreeSet, sync::Arc};

use kube::{Client, client::Body};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    inputs::{Inputs, POOLS, START},
    run::Run,
};
use crate::{
    kinds::{Kind, MACHINE_CONFIG, POOL},
    stage::machine_config,
    turns::admin::wall_clock,
};

/// A write that creates or deletes our MachineConfig.
pub(super) struct Reboot {
    at: Instant,
    /// From the start of the run.
    minute: i64,
    pool: usize,
    action: &'static str,
    pools: [PoolState; POOLS.len()],
}

#[derive(Clone, Copy, Debug)]
struct PoolState {
    is_paused: bool,
    /// Its nodes have yet to get or to lose our MachineConfig.
    awaits_ours: bool,
    is_rolling: bool,
}

/// A token that the admin has put on the resource, and what the status said that it was for.
pub(super) struct Approval {
    pub(super) at: Instant,
    pub(super) turn: Value,
}

#[derive(Clone, Default)]
pub(super) struct Witness {
    seen: Arc<Mutex<Vec<Reboot>>>,
    /// No other write comes between looking and writing.
    writing: Arc<tokio::sync::Mutex<()>>,
}

impl Witness {
    pub(super) fn in_front_of(&self, api: Client) -> Client {
        let witness = self.clone();
        let service = tower::service_fn(move |request| witness.clone().forward(api.clone(), request));
        Client::new(service, "default")
    }

    async fn forward(self, api: Client, request: http::Request<Body>) -> kube::Result<http::Response<Body>> {
        let action = match request.method().as_str() {
            _ if !request.uri().path().contains("/machineconfigs") => return api.send(request).await,
            "POST" => "create",
            "DELETE" => "delete",
            _ => return api.send(request).await,
        };
        let _alone = self.writing.lock().await;
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await?;
        let target = format!("{} {}", head.uri, String::from_utf8_lossy(&body));
        let pool = POOLS.iter().position(|pool| target.contains(&machine_config(pool))).unwrap();
        let (configs, pools) = (list(&api, MACHINE_CONFIG).await?, list(&api, POOL).await?);
        let pools = POOLS.map(|name| PoolState::of(named(&pools, name).unwrap(), &configs));
        if named(&configs, &machine_config(POOLS[pool])).is_some() == (action == "delete") {
            let minute = (wall_clock().as_second() / 60 - START).rem_euclid(24 * 60);
            self.seen.lock().push(Reboot { at: Instant::now(), minute, pool, action, pools });
        }
        api.send(http::Request::from_parts(head, body.into())).await
    }
}

async fn list(api: &Client, kind: Kind) -> kube::Result<Value> {
    api.request(http::Request::get(format!("/apis/{}/{}", kind.api_version, kind.plural)).body(Vec::new()).unwrap())
        .await
}

fn named<'a>(list: &'a Value, name: &str) -> Option<&'a Value> {
    list["items"].as_array().unwrap().iter().find(|object| object["metadata"]["name"] == name)
}

impl PoolState {
    fn of(pool: &Value, configs: &Value) -> Self {
        let (config, status) = (machine_config(pool["metadata"]["name"].as_str().unwrap()), &pool["status"]);
        let lists = |part: &str| pool[part]["configuration"]["source"].to_string().contains(&config);
        let exists = named(configs, &config).is_some();
        Self {
            is_paused: pool["spec"]["paused"] == true,
            awaits_ours: lists("spec") != exists || lists("status") != exists,
            is_rolling: status["updatedMachineCount"] != status["machineCount"],
        }
    }
}

pub(super) fn judge(run: &Run) -> Result<(), String> {
    let mut used = Vec::new();
    for reboot in run.witness.seen.lock().iter() {
        let since = run.sent_since(reboot.at);
        // The rules may have changed while the write was on its way, and it need satisfy only one state of them.
        let verdicts = run.in_force(since, reboot.at).map(|inputs| {
            budget(run, reboot, inputs, since).and(window(reboot, inputs, since))?;
            approval(run, reboot, inputs, &used)
        });
        let token =
            verdicts.min_by_key(|verdict| verdict.as_ref().map_or(2, |token| u8::from(token.is_some()))).unwrap();
        let (at, name) = (run.moment(reboot.at), POOLS[reboot.pool]);
        let token = token.map_err(|problem| format!("at {at}, the {} for pool {name} {problem}", reboot.action))?;
        used.extend(token.map(|token| (reboot.at, token)));
    }
    Ok(())
}

fn budget(run: &Run, reboot: &Reboot, inputs: &Inputs, since: Instant) -> Result<(), String> {
    let counts = |pool: &usize| {
        let PoolState { is_paused, awaits_ours, is_rolling } = reboot.pools[*pool];
        let is_managed = inputs.group_of(*pool).is_some();
        // A paused pool rolls outside the budget when it is resumed, as does one that someone else changes.
        let is_news = run.others_rolled.iter().any(|(at, other)| other == pool && (since..=reboot.at).contains(at));
        !is_paused && !is_news && (awaits_ours || (is_rolling && is_managed))
    };
    let (own, busy) = (reboot.pools[reboot.pool], (0..POOLS.len()).filter(counts).collect::<BTreeSet<_>>());
    let adds_none = own.is_paused || own.awaits_ours || own.is_rolling || inputs.paused[reboot.pool];
    match inputs.rollout.and_then(|rollout| rollout.max_pools) {
        Some(limit) if !adds_none && busy.len() >= limit => {
            let busy: Vec<_> = busy.into_iter().map(|pool| POOLS[pool]).collect();
            Err(format!("passed the budget of {limit}, beside {busy:?}"))
        }
        _ => Ok(()),
    }
}

fn window(reboot: &Reboot, inputs: &Inputs, since: Instant) -> Result<(), String> {
    let sent = reboot.minute - (reboot.at - since).as_secs().div_ceil(60).cast_signed();
    match inputs.rollout.and_then(|rollout| rollout.window).filter(|_| !inputs.paused[reboot.pool]) {
        Some(window) if reboot.minute < window.opens || sent >= window.closes => {
            Err(format!("fell outside {window:?}, in minute {}", reboot.minute))
        }
        _ => Ok(()),
    }
}

/// The token that the write used, if it needed one. A restore undoes a write, and so gives its token back.
fn approval(run: &Run, reboot: &Reboot, inputs: &Inputs, used: &[(Instant, Value)]) -> Result<Option<Value>, String> {
    if !inputs.rollout.is_some_and(|rollout| rollout.manual) {
        return Ok(None);
    }
    let stands = |at: &Instant| !run.restores.iter().any(|restore| (at..=&reboot.at).contains(&restore));
    let fits = |Approval { at, turn }: &&Approval| {
        *at <= reboot.at
            && turn["name"] == POOLS[reboot.pool]
            && turn["action"] == reboot.action
            && !used.iter().any(|(at, token)| *token == turn["approval"]["token"] && stands(at))
    };
    let approval = run.approvals.iter().rfind(fits).ok_or("lacked its approval")?;
    Ok(Some(approval.turn["approval"]["token"].clone()))
}
