//! `spec.rollout`, checked. A fault holds back what the field governs, and nothing else.

use coppice_actors::{Budget, Stop};

use super::{INVALID, REBOOTS, RESTARTS};
use crate::{
    Platform, Settings,
    api::{
        rollout::{Approval, MAX_WINDOWS, RolloutSpec, Unchecked, WhilePaused},
        text::excerpt,
    },
    platform::windows::Windows,
};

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

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Reboots {
    pub(crate) limit: Option<usize>,
    pub(crate) needs_approval: bool,
    pub(crate) windows: Option<Windows>,
}

impl<T> Gate<T> {
    fn of(checked: Result<Option<T>, String>, held: &str) -> Self {
        match checked {
            Ok(rule) => rule.map_or(Self::Open, Self::Turn),
            Err(problem) => Self::Closed(Stop::fail(format!("{problem}; {held} until that is mended")).reason(INVALID)),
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
        let reboots = spec.clone().and_then(|spec| while_paused.clone().and(order.clone()).and(Reboots::of(spec)));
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
            Gate::Open => None,
            Gate::Turn(reboots) => Some(reboots.limit.unwrap_or(usize::MAX)),
            Gate::Closed(_) => Some(0),
        };
        let restarts = match self.restarts {
            Gate::Open => None,
            Gate::Turn(limit) => Some(limit),
            Gate::Closed(_) => Some(0),
        };
        let budget = |(name, limit): (_, Option<usize>)| {
            Some(Budget::new(limit?).named(name).order(order).recorded_in(&settings.namespace))
        };
        [(REBOOTS, reboots), (RESTARTS, restarts)].into_iter().filter_map(budget).collect()
    }
}

impl Reboots {
    fn of(spec: &RolloutSpec) -> Result<Option<Self>, String> {
        let windows = field(&spec.windows, "windows")?.map(|specs| match specs.len() {
            0 => Err(": [] has no window; leave it out to reboot at any time".to_owned()),
            1..=MAX_WINDOWS => Windows::parse(specs),
            count => Err(format!(": {count} windows are more than the limit of {MAX_WINDOWS}")),
        });
        let reboots = Self {
            limit: limit(&spec.max_rebooting_pools, "maxRebootingPools")?,
            needs_approval: field(&spec.approval, "approval")? == Some(&Approval::Manual),
            windows: windows.transpose().map_err(|problem| format!("spec.rollout.windows{problem}"))?,
        };
        Ok((reboots.limit.is_some() || reboots.needs_approval || reboots.windows.is_some()).then_some(reboots))
    }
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
