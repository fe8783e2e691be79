//! `coppice status`: the table of trees, for a live cluster.

use std::{io, io::Write, process::ExitCode};

use k8s_openapi::jiff::Timestamp;
use kube::Client;
use tokio::{sync::watch, time::timeout};

use super::{
    connect::Connection,
    output::{Outcome, print},
    signal::shutdown_signal,
    table::{self, Overview, Screen, Sight, TICK},
};
use crate::api::operator::NAME;

#[derive(Debug, clap::Args)]
pub(crate) struct Command {
    /// Keep showing changes until Ctrl-C, through lost connections too
    #[arg(short, long)]
    watch: bool,
    /// With json and --watch, each change is one line
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Output {
    Table,
    Json,
}

#[derive(Debug, thiserror::Error)]
#[error("this cluster has no NUMAResourcesOperator named {NAME}")]
struct Absent;

impl Command {
    pub(crate) async fn run(self) -> Outcome {
        let client = self.connection.client().await?;
        if self.watch {
            return watch(client, self.output).await;
        }
        let overview = table::read(&client).await?.0.ok_or(Absent)?;
        print(&match self.output {
            Output::Table => Screen::table(&overview),
            Output::Json => serde_json::to_string_pretty(&overview)? + "\n",
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

async fn watch(client: Client, output: Output) -> Outcome {
    let shutdown = shutdown_signal()?;
    let (sender, sights) = watch::channel(Sight::default());
    let shown = async {
        match output {
            Output::Table => draw(sights).await,
            Output::Json => stream(sights).await,
        }
    };
    tokio::select! {
        () = shutdown => Ok(ExitCode::SUCCESS),
        never = table::follow(client, sender) => match never {},
        shown = shown => match shown {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(ExitCode::SUCCESS),
        },
    }
}

/// The last overview, with a note on whatever keeps it from being the present one.
fn annotated(sight: &Sight) -> Overview {
    let mut overview = sight.overview.clone().unwrap_or_default();
    match &sight.trouble {
        Some(trouble) => overview.notes.push(format!("Trying again: {trouble}")),
        None if sight.overview.is_none() => overview.notes.push(format!("Waiting: {Absent}.")),
        None => {}
    }
    overview
}

async fn draw(mut sights: watch::Receiver<Sight>) -> io::Result<()> {
    let (mut screen, mut overview, mut troubled) = (Screen::new(), Overview::default(), false);
    loop {
        let changed = timeout(TICK, sights.changed()).await.is_ok();
        let stamp = Timestamp::now().strftime("%FT%TZ").to_string();
        if changed {
            let sight = sights.borrow_and_update();
            overview = annotated(&sight);
            if std::mem::replace(&mut troubled, sight.trouble.is_some()) && !troubled {
                screen.say(&stamp, "Connected.")?;
            }
        }
        screen.show(&stamp, &overview)?;
    }
}

async fn stream(mut sights: watch::Receiver<Sight>) -> io::Result<()> {
    let mut last = None;
    while sights.changed().await.is_ok() {
        let overview = annotated(&sights.borrow_and_update());
        if last.as_ref() != Some(&overview) {
            writeln!(io::stdout(), "{}", serde_json::to_string(last.insert(overview))?)?;
        }
    }
    Ok(())
}
