//! `--wait`: follows the resource until kstatus would call its present generation current or failed.

use std::{io, pin::pin, process::ExitCode, time::Duration};

use kube::Client;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    Absent,
    watch::{Display, annotated},
};
use crate::{
    cli::{
        escape,
        output::{Format, Outcome, print, report},
        signal::shutdown_signal,
        table::{self, Overview, ReadError, Readiness, Screen, Snapshot, TICK},
    },
    go_compat::duration::GoDuration,
};

/// However short the timeout, the resource gets this long to be read once.
const FIRST_READ: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
enum NotReady {
    #[error("the resource is stalled: {0}")]
    Stalled(String),
    #[error("the resource is not Ready after {0}: {1}")]
    TimedOut(GoDuration, String),
    #[error("interrupted before the resource was Ready")]
    Interrupted,
}

impl NotReady {
    fn exit_code(&self) -> u8 {
        match self {
            Self::Stalled(_) => 3,
            Self::TimedOut(..) => 4,
            Self::Interrupted => 130,
        }
    }
}

pub(super) async fn run(client: Client, output: Format, limit: GoDuration) -> Outcome {
    let (mut shutdown, mut deadline) = (pin!(shutdown_signal()?), pin!(sleep(limit.0)));
    // A cluster that cannot be read at all is an error now, and not a timeout much later.
    let first_read = limit.0.max(FIRST_READ);
    let root = tokio::select! {
        read = timeout(first_read, table::read(&client)) => read.map_err(|_| ReadError::Silent(first_read))??.0,
        () = &mut shutdown => return Ok(fail(&NotReady::Interrupted)),
    };
    let mut snapshot = Snapshot { overview: root.as_ref().map(Overview::of), ..Snapshot::default() };
    let (sender, mut snapshots) = watch::channel(snapshot.clone());
    let mut following = pin!(table::follow(client, sender));

    let mut display = (output == Format::Table).then(Display::new);
    let mut changed = true;
    let ending = loop {
        if let Some(display) = &mut display {
            let updated = if changed { display.update(&snapshot) } else { Ok(()) };
            match updated.and_then(|()| display.refresh()) {
                // The exit code still matters once a reader such as `head` has left.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
                shown => shown?,
            }
        }
        match snapshot.overview.as_ref().map(|overview| overview.readiness) {
            Some(Readiness::Ready) => break Ok(()),
            Some(Readiness::Stalled) => break Err(NotReady::Stalled(cause(&snapshot))),
            Some(Readiness::Reconciling) | None => {}
        }
        tokio::select! {
            biased;
            () = &mut shutdown => break Err(NotReady::Interrupted),
            () = &mut deadline => break Err(NotReady::TimedOut(limit, cause(&snapshot))),
            never = &mut following => match never {},
            news = timeout(TICK, snapshots.changed()) => changed = news.is_ok(),
        }
        if changed {
            snapshot = snapshots.borrow_and_update().clone();
        }
    };
    drop(display);
    if output == Format::Json {
        print(&output.of(&annotated(&snapshot), Screen::table)?)?;
    }
    Ok(ending.map_or_else(|not_ready| fail(&not_ready), |()| ExitCode::SUCCESS))
}

fn fail(not_ready: &NotReady) -> ExitCode {
    report(not_ready);
    not_ready.exit_code().into()
}

/// Why the resource is not Ready: what keeps its status from being read or current, or else what that says.
fn cause(snapshot: &Snapshot) -> String {
    escape::line(&match snapshot {
        Snapshot { trouble: Some(trouble), .. } => trouble.clone(),
        Snapshot { overview: None, .. } => Absent.to_string(),
        Snapshot { overview: Some(overview), .. } => {
            match overview.condition.as_ref().filter(|_| overview.is_current()) {
                Some(verdict) if verdict.type_ != table::VerdictType::Available => {
                    let furthest = overview.trees.iter().min_by_key(|row| row.phase);
                    let furthest =
                        furthest.filter(|row| !row.message.is_empty() && !verdict.message.contains(&row.message));
                    verdict.message.clone()
                        + &furthest.map(|row| format!("; {}: {}", row.name, row.message)).unwrap_or_default()
                }
                _ => overview.notes.join(" "),
            }
        }
    })
}
