//! `coppice gather`: what a bug report needs, in one archive.

mod archive;
mod collector;
mod list;
mod placement;
mod read;
mod redact;
mod sources;

use std::{path::PathBuf, process::ExitCode};

use k8s_openapi::jiff::Timestamp;

use self::{
    archive::Archive,
    collector::{Collector, NOTES},
};
use super::{
    connect::Connection,
    escape,
    explain::namespace,
    output::{Outcome, print},
};

const EXIT_CODES: &str = "Exit codes: 0 even if parts could not be read, 1 if the cluster cannot be reached or the \
archive cannot be written, 2 if a flag is wrong.";
/// How many notes are printed. The archive has all.
const SHOWN: usize = 10;

#[derive(Debug, clap::Args)]
#[command(after_help = EXIT_CODES)]
pub(crate) struct Command {
    /// The archive, which must not exist yet [default: coppice-gather-TIME.tar.gz]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The operator's namespace [default: found from the resources and the operator's Deployment]
    #[arg(short, long, value_parser = namespace)]
    namespace: Option<String>,
    /// How many of each log's last lines to take; 0 takes no logs
    #[arg(long, value_name = "LINES", default_value_t = 10_000)]
    tail: u32,
    #[command(flatten)]
    connection: Connection,
}

impl Command {
    pub(crate) async fn run(self) -> Outcome {
        let client = self.connection.client().await?;
        let version = read::version(&client).await?;
        let now = Timestamp::now();
        let folder = format!("coppice-gather-{}", now.strftime("%Y%m%d-%H%M%S"));
        let path = self.output.unwrap_or_else(|| format!("{folder}.tar.gz").into());
        let collector = Collector::new(client, Archive::create(&path, folder, now)?, self.tail);
        let notes = collector.run(version, self.namespace).await?;

        let mut text: String = notes.iter().take(SHOWN).map(|note| escape::line(note) + "\n").collect();
        if notes.len() > SHOWN {
            text += &format!("{} more notes are in {NOTES}.\n", notes.len() - SHOWN);
        }
        print(&format!("{text}Wrote {}\n", escape::line(&path.to_string_lossy())))?;
        Ok(ExitCode::SUCCESS)
    }
}
