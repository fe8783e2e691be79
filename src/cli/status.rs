//! A subcommand.

use crate::cli::Outcome;

#[derive(Debug, clap::Args)]
pub(crate) struct Command {}

impl Command {
    pub(crate) async fn run(self) -> Outcome {
        Err("this command is not built yet".into())
    }
}
