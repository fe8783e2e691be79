//! `coppice plan`: what the operator would write, found by running its controllers with their writes held back.

mod apply;
mod change;
mod commit;
mod deletion;
mod diff;
mod error;
mod image;
mod kinds;
mod live;
mod merge;
mod others;
mod overlay;
mod planner;
mod pods;
mod policy;
mod pools;
mod preview;
mod reboots;
mod refusals;
mod report;
mod target;
mod text;
mod unknown;
mod waves;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};
use thiserror_ext::AsReport;

use self::{
    apply::Applier,
    commit::Commit,
    error::PlanError,
    kinds::Harmless,
    live::Live,
    report::{Effect, Report},
    target::Target,
    unknown::Unknown,
};
use super::{
    connect::Connection,
    escape,
    flags::Operands,
    input::{self, Manifests},
    output::{Outcome, print},
};
use crate::api::{
    operator::{self, NUMAResourcesOperator},
    scheduler::{self, NUMAResourcesScheduler},
};

const EXIT_CODES: &str = "Exit codes: 0 if nothing would change, 1 if something would, 2 on an error.
With --fail-on: 3 if a listed effect occurs or is unknown, 2 on an error, and else 0.

If Coppice is installed, the flags and the environment of its Deployment fill in those that you leave out.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXIT_CODES)]
pub(crate) struct Command {
    /// A file or a folder, as `kubectl apply` would get it; - is standard input [default: nothing, as at a takeover]
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Read the folders inside a folder too
    #[arg(short = 'R', long)]
    recursive: bool,
    /// The operator's namespace [default: $NAMESPACE, else where it runs now]
    #[arg(short, long)]
    namespace: Option<String>,
    /// How to print the plan
    #[arg(short, long, value_enum, default_value_t = Output::Text, value_name = "FORMAT")]
    output: Output,
    /// Exit with 3 for any of these effects, and with 0 for any other change
    #[arg(long, value_enum, value_delimiter = ',', value_name = "EFFECTS")]
    fail_on: Vec<Effect>,
    /// Kinds that never reboot your nodes, such as Certificate.cert-manager.io
    #[arg(long, value_delimiter = ',', value_name = "KIND.GROUP", value_parser = kinds::declared)]
    harmless: Vec<String>,
    /// Plan for `kubectl delete` of the input
    #[arg(long, requires = "files")]
    delete: bool,
    /// The files as they were before, read like -f. An object that only they have counts as deleted
    #[arg(long, value_name = "PATH", requires = "files", conflicts_with = "delete")]
    previous: Vec<PathBuf>,
    #[command(flatten)]
    apply: apply::Flags,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    operands: Operands,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Output {
    Text,
    Json,
}

impl Command {
    pub(crate) async fn run(self) -> Outcome {
        let (output, fail_on) = (self.output, self.fail_on.clone());
        let code = self.report().await.and_then(|report| {
            print(&match output {
                Output::Text => text::of(&report),
                Output::Json => escape::json(&serde_json::to_string_pretty(&report).map_err(io::Error::from)?) + "\n",
            })?;
            Ok(match fail_on[..] {
                // What cannot be read may differ.
                [] => u8::from(report.has_changes() || !report.unknown_reboots.is_empty()),
                _ if fail_on.iter().any(|effect| report.may_have(*effect)) => 3,
                _ => 0,
            })
        });
        Ok(ExitCode::from(code.unwrap_or_else(|error| {
            let text = match error {
                PlanError::Manifest(list) => list.to_string(),
                error => escape::line(&error.to_report_string()),
            };
            let _ = writeln!(io::stderr(), "error: {text}");
            2
        })))
    }

    async fn report(self) -> Result<Report, PlanError> {
        let Manifests { objects: given, notes: passed_over, unbuilt, .. } = input::read(&self.files, self.recursive)?;
        let previous = input::read(&self.previous, self.recursive)?;
        let client = self.connection.client().await?;
        let operator = live::get::<NUMAResourcesOperator>(&client, operator::NAME).await?;
        let scheduler = live::get::<NUMAResourcesScheduler>(&client, scheduler::NAME).await?;
        if given.is_empty() && operator.is_none() && scheduler.is_none() {
            return Err(PlanError::NothingLive);
        }
        let roots: Vec<_> = operator.iter().chain(&scheduler).collect();
        let Target { settings, notes } = Target::find(&client, self.namespace, self.operands, &roots).await?;
        let mut applier = Applier::new(&client, &self.apply, [notes, passed_over, previous.notes].concat());
        let harmless = Harmless { declared: &self.harmless, namespace: &settings.namespace, is_deletion: self.delete };
        // That is more likely the wrong file than a change that needs a plan.
        let by_default = Harmless { declared: &[], ..harmless };
        let mut all = given.iter().chain(&previous.objects);
        if !given.is_empty() && all.all(|object| by_default.always(object, kinds::namespace(object, &client))) {
            return Err(PlanError::NothingGiven(input::names(&given)));
        }
        let live = Live { operator, scheduler };
        let (before, after) = if self.delete { (given, Vec::new()) } else { (previous.objects, given) };
        let Commit { applied, deleted, unknown } = Commit::of(&mut applier, &harmless, before, after).await?;
        let mut report = match self.delete {
            true => deletion::plan(applier, &settings, &harmless, live, deleted).await?,
            false => planner::plan(applier, &settings, &harmless, live, applied, deleted).await?,
        };
        report.unknown_reboots.extend(unknown);
        let unknown =
            |file| Unknown { pools: Vec::new(), cause: format!("{file} builds something other than what was read") };
        report.unknown_reboots.extend(unbuilt.into_iter().chain(previous.unbuilt).map(unknown));
        Ok(report)
    }
}
