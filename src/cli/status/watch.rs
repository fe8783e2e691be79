//! `--watch`: shows each state of the resource.

use std::{convert::Infallible, io, io::Write, mem::replace, process::ExitCode, time::Duration};

use k8s_openapi::jiff::Timestamp;
use kube::Client;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::Absent;
use crate::cli::{
    escape,
    output::{Format, Outcome},
    signal::shutdown_signal,
    survey,
    table::{self, Overview, Screen, Snapshot, TICK},
};

const SCHEDULER_PERIOD: Duration = Duration::from_secs(5);

pub(super) async fn run(client: Client, output: Format) -> Outcome {
    let shutdown = shutdown_signal()?;
    let (sender, snapshots) = watch::channel(Snapshot::default());
    let shown = async {
        match output {
            Format::Table => draw(snapshots).await,
            Format::Json => stream(snapshots).await,
        }
    };
    tokio::select! {
        () = shutdown => Ok(ExitCode::SUCCESS),
        never = table::follow(client.clone(), sender.clone()) => match never {},
        never = follow_scheduler(client, sender) => match never {},
        shown = shown => match shown {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(ExitCode::SUCCESS),
        },
    }
}

async fn follow_scheduler(client: Client, snapshots: watch::Sender<Snapshot>) -> Infallible {
    loop {
        let scheduler = Some(survey::read_scheduler(&client).await.0);
        // Before the resource's first reading, a change would show it as absent.
        snapshots.send_if_modified(|it| replace(&mut it.scheduler, scheduler) != it.scheduler && it.overview.is_some());
        sleep(SCHEDULER_PERIOD).await;
    }
}

/// The last overview, with a note on whatever keeps it from being the present one.
pub(super) fn annotated(snapshot: &Snapshot) -> Overview {
    let mut overview =
        Overview { scheduler: snapshot.scheduler.clone(), ..snapshot.overview.clone().unwrap_or_default() };
    match &snapshot.trouble {
        Some(trouble) => overview.notes.push(format!("Trying again: {trouble}")),
        None if snapshot.overview.is_none() => overview.notes.push(format!("Waiting: {Absent}.")),
        None => {}
    }
    overview
}

async fn draw(mut snapshots: watch::Receiver<Snapshot>) -> io::Result<()> {
    let mut display = Display::new();
    loop {
        if timeout(TICK, snapshots.changed()).await.is_ok() {
            display.update(&snapshots.borrow_and_update())?;
        }
        display.refresh()?;
    }
}

/// The table on a terminal, and a line for each change elsewhere.
pub(super) struct Display {
    screen: Screen,
    overview: Overview,
    troubled: bool,
}

impl Display {
    pub(super) fn new() -> Self {
        Self { screen: Screen::new(), overview: Overview::default(), troubled: false }
    }

    pub(super) fn update(&mut self, snapshot: &Snapshot) -> io::Result<()> {
        self.overview = annotated(snapshot);
        if replace(&mut self.troubled, snapshot.trouble.is_some()) && !self.troubled {
            self.screen.say(&stamp(), "Connected.")?;
        }
        Ok(())
    }

    /// To be called after each update, and at each [`TICK`].
    pub(super) fn refresh(&mut self) -> io::Result<()> {
        self.screen.show(&stamp(), &self.overview)
    }
}

fn stamp() -> String {
    Timestamp::now().strftime("%FT%TZ").to_string()
}

async fn stream(mut snapshots: watch::Receiver<Snapshot>) -> io::Result<()> {
    let mut last = None;
    while snapshots.changed().await.is_ok() {
        let overview = annotated(&snapshots.borrow_and_update());
        if last.as_ref() != Some(&overview) {
            writeln!(io::stdout(), "{}", escape::json(&serde_json::to_string(last.insert(overview))?))?;
        }
    }
    Ok(())
}
