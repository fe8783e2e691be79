//! `coppice plan`: what the operator would write, found by running its controllers with their writes held back.

mod apply;
mod change;
mod diff;
mod effects;
mod live;
mod report;
mod target;
mod text;

use std::{path::PathBuf, process::ExitCode, sync::Arc};

use coppice_actors::{Controller, Retry, Runtime, Step};
use kube::{Client, Resource};
use serde_json::{Value, json};

use self::{
    change::Change,
    report::{Held, Report},
    target::Target,
};
use super::{
    connect::{ConnectError, Connection},
    detect::DetectError,
    flags::Operands,
    input::{self, ManifestError},
    output::{self, Outcome, print},
};
use crate::{
    api::{
        machine_config::MachineConfigPool,
        operator::{self, NUMAResourcesOperator},
        scheduler::{self, NUMAResourcesScheduler},
    },
    controllers::node_groups::Operator,
    platform::cluster::Cluster,
};

/// Stands in for the uid of a resource that does not exist yet.
const NEW_UID: &str = "00000000-0000-0000-0000-000000000000";
const EXIT_CODES: &str = "Exit codes: 0 if nothing would change, 1 if something would, 2 on an error.

If Coppice is installed, the flags and the environment of its Deployment fill in those that you leave out.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXIT_CODES)]
pub(crate) struct Command {
    /// The resources as `kubectl apply` would get them; - is standard input [default: the cluster's, as at a takeover]
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The operator's namespace [default: $NAMESPACE, else where it runs now]
    #[arg(short, long)]
    namespace: Option<String>,
    /// How to print the plan
    #[arg(short, long, value_enum, default_value_t = Output::Text, value_name = "FORMAT")]
    output: Output,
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

#[derive(Debug, thiserror::Error)]
enum PlanError {
    #[error(transparent)]
    Manifest(#[from] ManifestError),
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    Detect(#[from] DetectError),
    #[error(transparent)]
    Read(#[from] live::ReadError),
    #[error(transparent)]
    Namespace(#[from] target::WrongNamespace),
    #[error(transparent)]
    Preview(#[from] coppice_actors::Error),
    #[error("the input has no NUMAResourcesOperator or NUMAResourcesScheduler, only {0}")]
    NothingGiven(String),
    #[error("the cluster has no NUMAResourcesOperator or NUMAResourcesScheduler to take over; give one with -f")]
    NothingLive,
    #[error("cannot decode the {0}")]
    Undecodable(String, #[source] serde_path_to_error::Error<serde_json::Error>),
    #[error("cannot tell what would happen to {tree}: {problem}")]
    Incomplete { tree: String, problem: String },
    #[error("cannot print the plan")]
    Print(#[from] std::io::Error),
}

impl Command {
    pub(crate) async fn run(self) -> Outcome {
        let output = self.output;
        let printed = self.report().await.and_then(|report| {
            print(&match output {
                Output::Text => report.to_string(),
                Output::Json => format!("{:#}\n", json!(report)),
            })?;
            Ok(report.has_changes())
        });
        Ok(printed.map_or_else(
            |error| {
                output::report(&error);
                ExitCode::from(2)
            },
            |has_changes| ExitCode::from(u8::from(has_changes)),
        ))
    }

    async fn report(self) -> Result<Report, PlanError> {
        let mut given = Vec::new();
        for file in &self.files {
            given.extend(input::read(file)?);
        }
        let (given, others): (Vec<_>, Vec<_>) = given
            .into_iter()
            .partition(|object| is::<NUMAResourcesOperator>(object) || is::<NUMAResourcesScheduler>(object));
        if given.is_empty() && !others.is_empty() {
            return Err(PlanError::NothingGiven(names(&others)));
        }

        let client = self.connection.client().await?;
        let operator = live::get::<NUMAResourcesOperator>(&client, operator::NAME).await?;
        let scheduler = live::get::<NUMAResourcesScheduler>(&client, scheduler::NAME).await?;
        if given.is_empty() && operator.is_none() && scheduler.is_none() {
            return Err(PlanError::NothingLive);
        }
        let roots: Vec<_> = operator.iter().chain(&scheduler).collect();
        let Target { settings, mut notes } = Target::find(&client, self.namespace, self.operands, &roots).await?;
        if !others.is_empty() {
            notes.push(format!("The effects of the other objects in the input are not shown: {}.", names(&others)));
        }
        if !settings.scheduler && (scheduler.is_some() || given.iter().any(is::<NUMAResourcesScheduler>)) {
            notes.push("The NUMAResourcesScheduler is left out, since --enable-scheduler is false.".into());
        }

        let mut planner = Planner { client, given, report: Report::new(&settings, notes) };
        let cluster = Arc::new(Cluster::new(settings));
        planner.preview(&Operator::new(cluster.clone()), operator).await?;
        if cluster.settings.scheduler {
            planner.preview(&crate::controllers::scheduler::controller(&cluster), scheduler).await?;
        }
        let Planner { client, mut report, .. } = planner;
        if report.writes.iter().any(effects::is_machine_config) {
            let pools = live::list::<MachineConfigPool>(&client, "").await?;
            let configs = live::list(&client, "").await?;
            report.set_reboots(effects::reboots(&report.writes, &pools, &configs));
        }
        report.pods = report.writes.iter().filter_map(effects::pods).collect();
        Ok(report)
    }
}

struct Planner {
    client: Client,
    given: Vec<Value>,
    report: Report,
}

impl Planner {
    /// Adds one controller's part to the report, if the input or the cluster has its resource.
    async fn preview<C: Controller>(&mut self, controller: &C, live: Option<Value>) -> Result<(), PlanError> {
        let kind = C::Root::kind(&());
        let given = self.given.iter().filter(|object| is::<C::Root>(object));
        let stored = given.fold(live.clone(), |stored, object| Some(apply::applied(stored, object)));
        let Some(mut stored) = stored else { return Ok(()) };
        stored["metadata"]["uid"] = live.as_ref().map_or(NEW_UID.into(), |live| live["metadata"]["uid"].clone());

        let decode = |mut object: Value| {
            object.as_object_mut().map(|fields| fields.remove("status"));
            serde_path_to_error::deserialize::<_, C::Root>(object)
                .map_err(|error| PlanError::Undecodable(kind.to_string(), error))
        };
        let root = decode(stored)?;
        // Through the type, a default that is spelt out is no change. The file may be what mends an undecodable one.
        let before = live.map(|live| decode(live.clone()).map_or(live, |live| json!(live)));
        self.report.resources.extend(Change::of_resource(before.map(apply::intent), apply::intent(json!(root))));

        let preview = Runtime::new(self.client.clone()).preview(controller, &root).await?;
        if preview.paused {
            self.report.held.push(Held::paused(&kind));
        }
        for (tree, step) in preview.stops {
            // What the operator would try again is a failure to look, and no answer.
            if let Step::Failed { retry: Retry::WithBackoff, .. } = step {
                return Err(PlanError::Incomplete { tree: format!("{kind} {tree}"), problem: step.message().into() });
            }
            self.report.held.push(Held::new(&kind, tree, &step));
        }
        self.report.writes.extend(preview.writes.into_iter().map(Change::of_write));
        Ok(())
    }
}

fn is<K: Resource<DynamicType = ()>>(object: &Value) -> bool {
    object["kind"] == *K::kind(&())
}

fn names(objects: &[Value]) -> String {
    const SHOWN: usize = 5;
    let name = |object: &Value| {
        [&object["kind"], &object["metadata"]["name"]]
            .into_iter()
            .filter_map(Value::as_str)
            .collect::<Vec<_>>()
            .join(" ")
    };
    let more = (objects.len() > SHOWN).then(|| format!("and {} more", objects.len() - SHOWN));
    objects.iter().take(SHOWN).map(name).chain(more).collect::<Vec<_>>().join(", ")
}
