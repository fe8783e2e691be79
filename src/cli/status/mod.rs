//! `coppice status`: the trees or the nodes of a live cluster.

mod nodes;
mod wait;
mod watch;

use std::process::ExitCode;

use super::{
    connect::Connection,
    output::{Format, Outcome, print},
    survey,
    table::{self, Absent, Overview, Screen},
};
use crate::go_compat::duration::GoDuration;

const EXIT_CODES: &str = "Exit codes: 0 whatever the state, 1 if it cannot be read, 2 if a flag is wrong.
With --wait: 0 once Ready, 3 once Stalled, 4 at the timeout, 130 after Ctrl-C.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXIT_CODES)]
pub(crate) struct Command {
    /// Keep showing changes until Ctrl-C, through lost connections too
    #[arg(short, long, group = "mode")]
    watch: bool,
    /// Show changes until the resource's present generation is Ready, or has failed in a way that needs help
    #[arg(long, group = "mode")]
    wait: bool,
    /// How long to --wait, such as 90s or 2h; 0 looks once
    #[arg(long, value_name = "DURATION", default_value = "10m", requires = "wait", conflicts_with_all = ["watch", "nodes"])]
    timeout: GoDuration,
    /// Show each node's exporter pod, and the zones and policy that it publishes
    #[arg(long, group = "mode")]
    nodes: bool,
    /// With --nodes, also count data as stale that has not changed for this long. A quiet node's never changes
    #[arg(long, value_name = "DURATION", requires = "nodes", conflicts_with_all = ["watch", "wait"])]
    stale_after: Option<GoDuration>,
    /// With json and --watch, each change is one line
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    connection: Connection,
}

impl Command {
    pub(crate) async fn run(self) -> Outcome {
        let client = self.connection.client().await?;
        if self.watch {
            return watch::run(client, self.output).await;
        }
        if self.wait {
            return wait::run(client, self.output, self.timeout).await;
        }
        let root = table::read(&client).await?.0.ok_or(Absent)?;
        let text = if self.nodes {
            let report = nodes::report(&client, self.stale_after).await?;
            self.output.of(&report, nodes::text)?
        } else {
            let scheduler = Some(survey::read_scheduler(&client).await.0);
            let estimated_end = super::history::estimate_end(&client, &root).await;
            self.output.of(&Overview { scheduler, estimated_end, ..Overview::of(&root) }, Screen::table)?
        };
        print(&text)?;
        Ok(ExitCode::SUCCESS)
    }
}
