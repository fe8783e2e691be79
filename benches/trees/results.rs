//! The samples of a run, as JSON and as a table.

use std::{collections::BTreeSet, fmt, fs, path::Path};

use coppice_sandbox::Cluster;
use serde::{Deserialize, Serialize};

use crate::{Result, isolation::LIMIT};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, clap::ValueEnum)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Backend {
    Real,
    Memory,
}

impl Backend {
    pub(crate) async fn start(self) -> Result<Cluster> {
        Ok(match self {
            Self::Real => Cluster::real().await?,
            Self::Memory => Cluster::memory(),
        })
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Real { "real" } else { "in memory" })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Measure {
    ColdStart,
    ColdStartRequests,
    ColdStartWrites,
    ColdStartCpu,
    Edit,
    EditRequests,
    EditWrites,
    EditPasses,
    EditCpu,
    PeakMemory,
    Undisturbed,
    BesideSlowWrites,
    BesideRollout,
    BesideStuck,
    WaitingRequests,
    RootsWrites,
    RootsCpu,
    RootsMemory,
    RootsRestartCpu,
    RootHeap,
    RootTasks,
    RootsEditsPasses,
    RootsEditsWrites,
    RootsEditsCpu,
    RootsIdleEdit,
    RootsRestartEdit,
    ShardsStart,
    ShardsWrites,
    ShardCpu,
    ShardMemory,
    RolloutPasses,
    RolloutRequests,
    RolloutCpu,
    ClusterHeap,
    FleetEdit,
    FleetEditBesideHung,
    BesideRenderedConfigs,
    BesideNodes,
    PoolsMemory,
    GatherMemory,
    PoolsCpu,
    PoolsBudgetCpu,
    BesideUnfinishedHeaders,
    OverlapMemory,
    OverlapCpu,
    PlanExcludes,
    PlanNumbers,
    PlanNumbersExit,
    PlanNested,
    PlanNestedExit,
    Why,
    WhyCpu,
    WhyMemory,
    WhyRequests,
    Zones,
    ZonesCpu,
    ZonesMemory,
    ZonesRequests,
    Check,
    CheckCpu,
    CheckMemory,
    CheckRequests,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
enum Unit {
    Seconds,
    Mebibytes,
    Kibibytes,
    Count,
    Ratio,
}

impl Measure {
    fn describe(self) -> (&'static str, Unit) {
        match self {
            Self::ColdStart => ("Cold start", Unit::Seconds),
            Self::ColdStartRequests => ("Cold start: requests", Unit::Count),
            Self::ColdStartWrites => ("Cold start: writes", Unit::Count),
            Self::ColdStartCpu => ("Cold start: CPU", Unit::Seconds),
            Self::Edit => ("Edit", Unit::Seconds),
            Self::EditRequests => ("Edit: requests", Unit::Count),
            Self::EditWrites => ("Edit: writes", Unit::Count),
            Self::EditPasses => ("Edit: passes", Unit::Count),
            Self::EditCpu => ("Edit: CPU", Unit::Seconds),
            Self::PeakMemory => ("Peak memory", Unit::Mebibytes),
            Self::Undisturbed => ("Edit, undisturbed", Unit::Seconds),
            Self::BesideSlowWrites => ("Edit beside 5 s writes", Unit::Seconds),
            Self::BesideRollout => ("Edit beside a rebooting pool", Unit::Seconds),
            Self::BesideStuck => ("Edit beside that many stuck trees", Unit::Seconds),
            Self::WaitingRequests => ("Requests in 15 s of waiting for pods", Unit::Count),
            Self::RootsWrites => ("Roots: cold start's writes", Unit::Count),
            Self::RootsCpu => ("Roots: cold start's CPU", Unit::Seconds),
            Self::RootsMemory => ("Roots: peak memory", Unit::Mebibytes),
            Self::RootsRestartCpu => ("Roots: restart's CPU", Unit::Seconds),
            Self::RootHeap => ("Roots: heap for each", Unit::Kibibytes),
            Self::RootTasks => ("Roots: tasks for each", Unit::Ratio),
            Self::RootsEditsPasses => ("Roots: 200 edits' passes", Unit::Count),
            Self::RootsEditsWrites => ("Roots: 200 edits' writes", Unit::Count),
            Self::RootsEditsCpu => ("Roots: 200 edits' CPU", Unit::Seconds),
            Self::RootsIdleEdit => ("Roots: an edit when idle", Unit::Seconds),
            Self::RootsRestartEdit => ("Roots: an edit during a restart", Unit::Seconds),
            Self::ShardsStart => ("Three shards: until all roots are Ready", Unit::Seconds),
            Self::ShardsWrites => ("Three shards: writes", Unit::Count),
            Self::ShardCpu => ("Three shards: CPU of each", Unit::Seconds),
            Self::ShardMemory => ("Three shards: peak memory of each", Unit::Mebibytes),
            Self::RolloutPasses => ("Rollout: passes", Unit::Count),
            Self::RolloutRequests => ("Rollout: requests", Unit::Count),
            Self::RolloutCpu => ("Rollout: CPU", Unit::Seconds),
            Self::ClusterHeap => ("Fleet: heap for each cluster", Unit::Kibibytes),
            Self::FleetEdit => ("Fleet: edit", Unit::Seconds),
            Self::FleetEditBesideHung => ("Fleet: edit while a fifth hang", Unit::Seconds),
            Self::BesideRenderedConfigs => ("Peak memory beside rendered MachineConfigs", Unit::Mebibytes),
            Self::BesideNodes => ("Peak memory beside nodes", Unit::Mebibytes),
            Self::PoolsMemory => ("Rebooting pools of 10 nodes: peak memory", Unit::Mebibytes),
            Self::GatherMemory => ("Gather: peak memory", Unit::Mebibytes),
            Self::PoolsCpu => ("Rebooting pools: CPU", Unit::Seconds),
            Self::PoolsBudgetCpu => ("Rebooting pools under a budget: CPU", Unit::Seconds),
            Self::BesideUnfinishedHeaders => ("Peak memory beside unfinished headers", Unit::Mebibytes),
            Self::OverlapMemory => ("Groups with one selector: peak memory", Unit::Mebibytes),
            Self::OverlapCpu => ("Groups with one selector: CPU", Unit::Seconds),
            Self::PlanExcludes => ("Plan for one more of the podExcludes", Unit::Seconds),
            Self::PlanNumbers => ("Plan for kB of numbers", Unit::Seconds),
            Self::PlanNumbersExit => ("Plan for kB of numbers: exit code", Unit::Count),
            Self::PlanNested => ("Plan for kB nested 60 deep", Unit::Seconds),
            Self::PlanNestedExit => ("Plan for kB nested 60 deep: exit code", Unit::Count),
            Self::Why => ("Why, by nodes", Unit::Seconds),
            Self::WhyCpu => ("Why: CPU", Unit::Seconds),
            Self::WhyMemory => ("Why: peak memory", Unit::Mebibytes),
            Self::WhyRequests => ("Why: requests", Unit::Count),
            Self::Zones => ("Zones, by nodes", Unit::Seconds),
            Self::ZonesCpu => ("Zones: CPU", Unit::Seconds),
            Self::ZonesMemory => ("Zones: peak memory", Unit::Mebibytes),
            Self::ZonesRequests => ("Zones: requests", Unit::Count),
            Self::Check => ("Check, by nodes", Unit::Seconds),
            Self::CheckCpu => ("Check: CPU", Unit::Seconds),
            Self::CheckMemory => ("Check: peak memory", Unit::Mebibytes),
            Self::CheckRequests => ("Check: requests", Unit::Count),
        }
    }

    fn is_isolation(self) -> bool {
        (Self::Undisturbed..=Self::WaitingRequests).contains(&self)
    }

    /// Rows are sorted by this first, and then by their API and size.
    fn section(self) -> Self {
        match self {
            _ if self < Self::Undisturbed => Self::ColdStart,
            _ if self.is_isolation() => Self::Undisturbed,
            _ if self <= Self::RootsRestartEdit => Self::RootsWrites,
            _ if (Self::RolloutPasses..=Self::RolloutCpu).contains(&self) => Self::RolloutPasses,
            _ => self,
        }
    }

    fn show(self, value: f64) -> String {
        match self.describe().1 {
            Unit::Count => format!("{value:.0}"),
            Unit::Ratio => format!("{value:.2}"),
            Unit::Mebibytes => format!("{value:.0} MiB"),
            Unit::Kibibytes => format!("{value:.1} KiB"),
            Unit::Seconds if self.is_isolation() && value >= LIMIT.as_secs_f64() => format!("over {value:.0} s"),
            Unit::Seconds if value >= 10.0 => format!("{value:.1} s"),
            Unit::Seconds if value >= 1.0 => format!("{value:.2} s"),
            Unit::Seconds if value >= 0.01 => format!("{:.0} ms", value * 1000.0),
            Unit::Seconds => format!("{:.1} ms", value * 1000.0),
        }
    }
}

/// All samples of one measure of one contender at one size.
#[derive(Deserialize, Serialize)]
pub(crate) struct Series {
    pub(crate) api: Backend,
    /// The number of trees, or of whatever else the measure names.
    pub(crate) trees: usize,
    pub(crate) measure: Measure,
    pub(crate) contender: String,
    unit: Unit,
    samples: Vec<f64>,
}

impl Series {
    /// Of an even number of samples, the greater of the middle two.
    pub(crate) fn median(&self) -> f64 {
        let mut sorted = self.samples.clone();
        sorted.sort_by(f64::total_cmp);
        sorted.get(sorted.len() / 2).copied().unwrap_or(f64::NAN)
    }

    fn cell(&self) -> String {
        let worst = self.samples.iter().copied().fold(f64::NAN, f64::max);
        let (median, worst) = (self.measure.show(self.median()), self.measure.show(worst));
        if median == worst { median } else { format!("{median} ({worst})") }
    }
}

#[derive(Default, Deserialize, Serialize)]
pub(crate) struct Results {
    pub(crate) series: Vec<Series>,
}

impl Results {
    pub(crate) fn add(&mut self, api: Backend, trees: usize, measure: Measure, contender: &str, sample: f64) {
        let (contender, unit) = (contender.to_owned(), measure.describe().1);
        let is_it =
            |it: &&mut Series| (it.api, it.trees, it.measure, &it.contender) == (api, trees, measure, &contender);
        match self.series.iter_mut().find(is_it) {
            Some(series) => series.samples.push(sample),
            None => self.series.push(Series { api, trees, measure, contender, unit, samples: vec![sample] }),
        }
    }

    pub(crate) fn save(&self, path: &Path) -> Result<()> {
        Ok(fs::write(path, serde_json::to_string_pretty(self)?)?)
    }

    pub(crate) fn load(path: &Path) -> Result<Self> {
        Ok(serde_json::from_str(&fs::read_to_string(path)?)?)
    }

    /// In the order in which they ran.
    pub(crate) fn contenders(&self) -> Vec<&str> {
        let mut seen = BTreeSet::new();
        self.series.iter().map(|series| series.contender.as_str()).filter(|name| seen.insert(*name)).collect()
    }

    /// Markdown with aligned columns. A cell has the median, and in brackets the worst sample if that differs.
    pub(crate) fn table(&self) -> String {
        let contenders = self.contenders();
        let place = |series: &Series| (series.measure.section(), series.api, series.trees, series.measure);
        let mut rows = vec![["API", "Size", "Measure"].iter().chain(&contenders).map(|it| it.to_string()).collect()];
        for row @ (_, api, trees, measure) in self.series.iter().map(place).collect::<BTreeSet<_>>() {
            let cell = |name: &&str| {
                let series = self.series.iter().find(|series| place(series) == row && series.contender == *name);
                series.map(Series::cell).unwrap_or_default()
            };
            let head = [api.to_string(), trees.to_string(), measure.describe().0.to_owned()];
            rows.push(head.into_iter().chain(contenders.iter().map(cell)).collect::<Vec<_>>());
        }
        let widths: Vec<_> =
            (0..rows[0].len()).map(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0)).collect();
        rows.insert(1, widths.iter().map(|width| "-".repeat(*width)).collect());
        let line = |row: &Vec<String>| {
            let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
            format!("| {} |\n", cells.join(" | "))
        };
        rows.iter().map(line).collect()
    }
}
