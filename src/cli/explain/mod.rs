//! `coppice explain`: why a node group's passes ran, and what it waits for, as the leader knows it.

mod forward;
pub(super) mod leader;

use std::process::ExitCode;

use super::{
    connect::Connection,
    escape,
    output::{Format, Outcome, print},
};
use crate::platform::selector::is_object_name;

const EXIT_CODES: &str = "It forwards a port of the leader's pod, so it needs the right to that, as kubectl port-forward \
does.\nExit codes: 0 whatever the state, 1 if the leader cannot be asked or has no such group, 2 if a flag is wrong.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXIT_CODES)]
pub(crate) struct Command {
    /// A node group as `coppice status` names it, or one of its pools [default: up to 100, the unfinished ones first]
    group: Option<String>,
    /// The operator's namespace [default: that of its Lease]
    #[arg(short, long, value_parser = namespace)]
    namespace: Option<String>,
    /// With json, times are in seconds
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    connection: Connection,
}

pub(super) fn namespace(text: &str) -> Result<String, &'static str> {
    if is_object_name(text) { Ok(text.to_owned()) } else { Err("not the name of a namespace") }
}

impl Command {
    pub(crate) async fn run(self) -> Outcome {
        let client = self.connection.client().await?;
        let explained = leader::ask(&client, self.namespace.as_deref(), self.group.as_deref()).await?;
        print(&match self.output {
            Format::Table => explained.printable(),
            Format::Json => escape::json(&format!("{:#}\n", explained.groups)),
        })?;
        Ok(ExitCode::SUCCESS)
    }
}
