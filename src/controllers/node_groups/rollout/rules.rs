//! `spec.rollout`, checked. A fault holds back what the field governs, and nothing else.

use std::time::Duration;

use coppice_actors::{Budget, Stop, Turn};
use k8s_openapi::jiff::Timestamp;

use super::{FOR_APPROVAL, FOR_TURN, FOR_WINDOW, INVALID, REBOOTS, RESTARTS};
use crate::{
    Platform, Settings,
    api::{
        rollout::{Approval, Governs, MAX_WINDOWS, RolloutSpec, Unchecked, WhilePaused},
        text::excerpt,
    },
    go_compat::duration::GoDuration,
    platform::{
        schedule::{Freeze, Schedule, Window},
        windows::Windows,
    },
};

/// How many turns `coppice history` can list.
const REMEMBERED: usize = 100;

/// All that a pass needs to know of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Rules {
    pub(crate) reboots: Gate<Reboots>,
    /// With the most groups at once.
    pub(crate) restarts: Gate<usize>,
    /// The pools that go first.
    pub(crate) order: Vec<String>,
    /// A paused pool's MachineConfig is written.
    pub(crate) stages: bool,
    /// It also holds while another field is malformed, so that a slip of the finger ends no soak.
    pub(crate) soak: Duration,
    /// The groups' pools are kept paused between their turns.
    pub(crate) holds: bool,
    /// The installed CRD drops `governs`, so its absence does not say that pools are to be released.
    pub(crate) has_older_crd: bool,
    /// There is a `spec.rollout`, or was one that a CRD has dropped.
    pub(crate) exist: bool,
}

/// What a kind of change has to pass.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Gate<T> {
    #[default]
    Open,
    Turn(T),
    /// None is made, and the pass ends with this.
    Closed(Stop),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Reboots {
    pub(crate) limit: Option<usize>,
    pub(crate) needs_approval: bool,
    pub(crate) schedule: Schedule,
}

impl<T> Gate<T> {
    fn of(checked: Result<Option<T>, String>, held: &str) -> Self {
        match checked {
            Ok(rule) => rule.map_or(Self::Open, Self::Turn),
            Err(problem) => Self::Closed(Stop::fail(format!("{problem}; {held} until that is fixed")).reason(INVALID)),
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        matches!(self, Self::Open)
    }

    fn stop(&self) -> Option<&Stop> {
        if let Self::Closed(stop) = self { Some(stop) } else { None }
    }
}

impl Rules {
    /// `is_pool` tells whether a name in `order` is that of a pool.
    pub(crate) fn of(spec: &Unchecked<RolloutSpec>, platform: Platform, is_pool: impl Fn(&str) -> bool) -> Self {
        let spec = spec.check("spec.rollout");
        let order = spec.clone().and_then(|spec| field(&spec.order, "order"));
        // A misspelt canary would otherwise send the others first.
        let order =
            order.and_then(|order| match order.into_iter().flatten().enumerate().find(|(_, it)| !is_pool(it)) {
                Some((at, name)) => {
                    Err(format!("spec.rollout.order[{at}]: {:?} is not the name of a pool", excerpt(name)))
                }
                None => Ok(order),
            });
        let while_paused = spec.clone().and_then(|spec| field(&spec.while_paused, "whilePaused"));
        let holds =
            spec.clone().and_then(|spec| field(&spec.governs, "governs")).map(|it| it == Some(&Governs::AllChanges));
        let soak = spec.clone().and_then(soak);
        let reboots = spec.clone().and_then(|spec| {
            while_paused.clone().and(order.clone()).and(soak.clone()).and(Reboots::of(spec, holds.clone()?))
        });
        let restarts = spec.and_then(|spec| limit(&spec.max_updating_groups, "maxUpdatingGroups"));
        let restarts = restarts.and_then(|limit| limit.map_or(Ok(None), |limit| order.clone().map(|_| Some(limit))));
        Self {
            // Nothing else has MachineConfigs.
            reboots: match Gate::of(reboots, "no pool reboots") {
                Gate::Turn(_) if platform != Platform::OpenShift => Gate::Open,
                gate => gate,
            },
            restarts: Gate::of(restarts, "no exporter restarts"),
            order: order.ok().flatten().cloned().unwrap_or_default(),
            stages: while_paused == Ok(Some(&WhilePaused::Stage)),
            holds: holds == Ok(true) && platform == Platform::OpenShift,
            soak: soak.unwrap_or_default(),
            has_older_crd: false,
            exist: true,
        }
    }

    /// A pool's place in `order`. The rest come after those, and by name.
    pub(crate) fn position(&self, pool: &str) -> usize {
        self.order.iter().position(|it| it == pool).unwrap_or(usize::MAX)
    }

    /// `maxRebootingPools`, if it is in force.
    pub(crate) fn reboot_limit(&self) -> Option<usize> {
        if let Gate::Turn(reboots) = &self.reboots { reboots.limit } else { None }
    }

    /// `None` if a reboot may start at any time.
    pub(crate) fn window(&self, now: Timestamp) -> Option<Window> {
        if let Gate::Turn(reboots) = &self.reboots { reboots.schedule.for_start(now) } else { None }
    }

    /// Puts a reboot's turn under the rules. The first of `digests` is what an admin approves, and any others are former
    /// forms of it. An approval may have been given already, and `window` is `None` for what may go at any time.
    pub(crate) fn bind(&self, mut turn: Turn, digests: &[String], is_approved: bool, window: Option<Window>) -> Turn {
        let (needs_approval, may_wait) = match &self.reboots {
            Gate::Open => (false, false),
            Gate::Turn(it) => (it.needs_approval, it.schedule != Schedule::default() || !self.soak.is_zero()),
            // While the rules cannot be read, a token that exists is kept.
            Gate::Closed(_) => (true, false),
        };
        if needs_approval && !is_approved {
            turn = digests.iter().fold(turn, Turn::needs_approval);
        }
        if may_wait && !self.has_older_crd {
            turn = digests.iter().take(1).fold(turn, Turn::may_be_hurried);
        }
        match window {
            Some(Window::Opens(time)) => turn.not_before(time),
            Some(Window::Closes(time)) => turn.not_after(time),
            None => turn,
        }
    }

    /// Puts the runtime's wait for a reboot's turn in an admin's words. `what` follows "to".
    pub(crate) fn explain(&self, wait: Stop, pool: &str, what: &str, now: Timestamp) -> Stop {
        let step = wait.to_step();
        let (message, reason) = match (step.reason(), &self.reboots, self.window(now)) {
            (FOR_APPROVAL, ..) => (format!("{} to {what}; run `coppice approve {pool}`", step.message()), FOR_APPROVAL),
            ("WaitingForTime", Gate::Turn(reboots), Some(Window::Opens(time))) => match reboots.schedule.freeze_at(now)
            {
                Some(Freeze { reason, .. }) => {
                    let reason = reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
                    (format!("{pool} waits out a freeze{reason} until {time:.0} to {what}"), FOR_WINDOW)
                }
                None => (format!("{pool} waits for the window that opens at {time:.0} to {what}"), FOR_WINDOW),
            },
            (FOR_TURN, ..) => (format!("{} to {what}", step.message()), FOR_TURN),
            _ => return wait,
        };
        Stop::wait(message).reason(reason)
    }

    /// Whether a write that reboots this many pools is more than the whole budget.
    pub(crate) fn goes_alone(&self, pools: usize) -> bool {
        self.reboot_limit().is_some_and(|limit| pools > limit)
    }

    /// What is wrong with them. It is told at once, and not when it first holds a change back.
    pub(crate) fn fault(&self) -> Option<&Stop> {
        [self.reboots.stop(), self.restarts.stop()].into_iter().flatten().find(|stop| stop.to_step().is_failed())
    }

    /// A closed gate keeps its budget, so that the turns that are held stay so.
    pub(crate) fn budgets(&self, order: &[String], settings: &Settings) -> Vec<Budget> {
        let reboots = match &self.reboots {
            // The record then shows that MachineConfigs must have no owner, if a CRD drops the rules.
            Gate::Open if self.exist && settings.platform == Platform::OpenShift => Some(Budget::new(usize::MAX)),
            Gate::Open => None,
            Gate::Turn(reboots) => Some(Budget::new(reboots.limit.unwrap_or(usize::MAX)).soak(self.soak)),
            Gate::Closed(_) => Some(Budget::new(0).soak(self.soak)),
        };
        let restarts = match self.restarts {
            Gate::Open => None,
            Gate::Turn(limit) => Some(Budget::new(limit)),
            Gate::Closed(_) => Some(Budget::new(0)),
        };
        let budget = |(name, budget): (_, Option<Budget>)| {
            Some(budget?.named(name).order(order).recorded_in(&settings.namespace))
        };
        [(REBOOTS, reboots.map(|it| it.remembering(REMEMBERED))), (RESTARTS, restarts)]
            .into_iter()
            .filter_map(budget)
            .collect()
    }
}

impl Reboots {
    fn of(spec: &RolloutSpec, holds: bool) -> Result<Option<Self>, String> {
        let windows = field(&spec.windows, "windows")?.map(|specs| match specs.len() {
            0 => Err(": [] has no window; leave it out to reboot at any time".to_owned()),
            1..=MAX_WINDOWS => Windows::parse(specs),
            count => Err(format!(": {count} windows are more than the limit of {MAX_WINDOWS}")),
        });
        let freezes = field(&spec.freezes, "freezes")?.map_or(&[][..], Vec::as_slice);
        if freezes.len() > MAX_WINDOWS {
            return Err(format!("spec.rollout.freezes: {} are more than the limit of {MAX_WINDOWS}", freezes.len()));
        }
        let freeze =
            |(at, spec)| Freeze::parse(spec).map_err(|problem| format!("spec.rollout.freezes[{at}].{problem}"));
        let reboots = Self {
            limit: limit(&spec.max_rebooting_pools, "maxRebootingPools")?,
            needs_approval: field(&spec.approval, "approval")? == Some(&Approval::Manual),
            schedule: Schedule {
                windows: windows.transpose().map_err(|problem| format!("spec.rollout.windows{problem}"))?,
                freezes: freezes.iter().enumerate().map(freeze).collect::<Result<_, _>>()?,
            },
        };
        Ok((holds || reboots != Self::default()).then_some(reboots))
    }
}

fn soak(spec: &RolloutSpec) -> Result<Duration, String> {
    let Some(text) = field(&spec.soak, "soak")? else { return Ok(Duration::ZERO) };
    let GoDuration(soak) = excerpt(text).parse().map_err(|error| format!("spec.rollout.soak: {error}"))?;
    let has_limit = spec.max_rebooting_pools.is_some();
    has_limit.then_some(soak).ok_or_else(|| format!("spec.rollout.soak: {:?} needs maxRebootingPools", excerpt(text)))
}

fn field<'a, T: serde::de::DeserializeOwned>(
    value: &'a Option<Unchecked<T>>,
    name: &str,
) -> Result<Option<&'a T>, String> {
    value.as_ref().map(|value| value.check(&format!("spec.rollout.{name}"))).transpose()
}

fn limit(value: &Option<Unchecked<i32>>, name: &str) -> Result<Option<usize>, String> {
    let positive = |limit: &i32| {
        let checked = usize::try_from(*limit).ok().filter(|limit| *limit > 0);
        checked.ok_or_else(|| format!("spec.rollout.{name}: {limit} is not valid: it must be at least 1"))
    };
    field(value, name)?.map(positive).transpose()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Why reboots are held, and why restarts are.
    fn held(spec: Value) -> [String; 2] {
        let rules = Rules::of(&serde_json::from_value(spec).unwrap(), Platform::OpenShift, |pool| pool == "a");
        [rules.reboots.stop(), rules.restarts.stop()]
            .map(|stop| stop.map(|it| it.to_step().message().into()).unwrap_or_default())
    }

    #[test]
    fn a_bad_value_holds_what_it_governs_and_names_its_field() {
        for (field, value, problem) in [
            ("maxRebootingPools", json!(0), "maxRebootingPools: 0 is not valid"),
            ("maxRebootingPools", json!("1"), r#"maxRebootingPools: "1" is not valid"#),
            ("maxRebootingPools", json!(1u64 << 40), "maxRebootingPools: 1099511627776 is not valid"),
            ("approval", json!("manual"), r#"approval: "manual" is not valid: unknown variant"#),
            ("order", json!("a"), r#"order: "a" is not valid"#),
            ("order", json!(["a", "canry"]), r#"order[1]: "canry" is not the name of a pool"#),
            ("whilePaused", json!(true), "whilePaused: true is not valid"),
            ("governs", json!("All"), r#"governs: "All" is not valid"#),
            ("soak", json!("2 hours"), r#"soak: "2 hours" is not a duration"#),
            ("soak", json!("2h"), r#"soak: "2h" needs maxRebootingPools"#),
            ("freezes", json!([{"from": "2027-12-20", "until": ""}]), r#"freezes[0].from: "2027-12-20" is not a time"#),
            (
                "freezes",
                json!([{"from": "2027-01-02T00:00:00Z", "until": "2027-01-01T00:00:00Z"}]),
                "is not after its from",
            ),
            ("windows", json!([]), "windows: [] has no window"),
            ("windows", json!([{"start": "01:00"}]), "missing field `end`"),
            ("windows", json!([{"start": "1", "end": "02:00"}]), r#"windows[0].start: "1" is not a time"#),
        ] {
            let [reboots, restarts] = held(json!({field: value}));
            assert!(
                reboots.starts_with("spec.rollout.") && reboots.contains(problem) && restarts.is_empty(),
                "{reboots}"
            );
        }
        let [reboots, restarts] = held(json!({"maxUpdatingGroups": -1}));
        assert!(reboots.is_empty() && restarts.starts_with("spec.rollout.maxUpdatingGroups: -1 is not valid"));
        assert!(held(json!("none")).iter().all(|problem| problem.starts_with(r#"spec.rollout: "none" is not valid"#)));
    }
}
