//! Reads the NUMAResourcesOperator, once or for as long as it takes.
//!
//! This is not kube's `watcher`, because the user must be told while the table is out of date. That one reconnects after
//! a cut or a silent watch without a word, does not say when a failed watch works again, and lists with no deadline.

use std::{convert::Infallible, pin::pin, time::Duration};

use futures::StreamExt;
use kube::{
    Api, Client,
    api::{ListParams, WatchEvent, WatchParams},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::Overview;
use crate::{
    api::operator::{NAME, NUMAResourcesOperator},
    cli::escape,
    placement::scheduler::Scheduler,
};

const DEADLINE: Duration = Duration::from_secs(30);
/// How long the server is asked to keep a watch open. One that stays silent for much longer has been cut unnoticed.
const WATCH_SECONDS: u32 = 60;
const SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 10);
/// One that ends sooner than this was cut. kube reports no error for that.
const FULL_WATCH: Duration = Duration::from_secs(WATCH_SECONDS as u64 - 2);
const RETRY: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadError {
    #[error("this cluster has no NUMAResourcesOperator CRD, so the operator is not installed")]
    NotServed,
    #[error("cannot read NUMAResourcesOperator {NAME}: {0}")]
    Refused(String),
    #[error("cannot read NUMAResourcesOperator {NAME}: {}", root_cause(.0))]
    Failed(Box<kube::Error>),
    #[error("cannot read NUMAResourcesOperator {NAME}: no answer within {0:?}")]
    Silent(Duration),
    #[error("cannot read NUMAResourcesOperator {NAME}: the connection was closed")]
    Cut,
}

impl From<kube::Error> for ReadError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if status.code == 404 => Self::NotServed,
            kube::Error::Api(status) => Self::Refused(escape::line(&status.message)),
            error => Self::Failed(Box::new(error)),
        }
    }
}

fn root_cause(error: &kube::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

/// The latest that is known.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Snapshot {
    /// `None` if there is no resource, or it has never been read.
    pub(crate) overview: Option<Overview>,
    /// Why the overview may be out of date.
    pub(crate) trouble: Option<String>,
    /// [`follow`] leaves this to its caller.
    pub(crate) scheduler: Option<Scheduler>,
}

fn by_name() -> String {
    format!("metadata.name={NAME}")
}

/// The resource if it exists, and the version to watch from.
pub(crate) async fn read(client: &Client) -> Result<(Option<NUMAResourcesOperator>, String), ReadError> {
    let (api, params) = (Api::<NUMAResourcesOperator>::all(client.clone()), ListParams::default().fields(&by_name()));
    let list = timeout(DEADLINE, api.list(&params)).await.map_err(|_| ReadError::Silent(DEADLINE))??;
    Ok((list.items.into_iter().next(), list.metadata.resource_version.unwrap_or_default()))
}

/// Publishes each state of the resource, and starts over whenever the connection is lost.
pub(crate) async fn follow(client: Client, snapshots: watch::Sender<Snapshot>) -> Infallible {
    loop {
        if let Err(error) = watch_once(&client, &snapshots).await {
            snapshots.send_modify(|snapshot| snapshot.trouble = Some(error.to_string()));
        }
        sleep(RETRY).await;
    }
}

async fn watch_once(client: &Client, snapshots: &watch::Sender<Snapshot>) -> Result<(), ReadError> {
    let publish = |overview| snapshots.send_modify(|it| (it.overview, it.trouble) = (overview, None));
    let (overview, version) = read(client).await.map(|(root, version)| (root.as_ref().map(Overview::of), version))?;
    let api = Api::<NUMAResourcesOperator>::all(client.clone());
    let params = WatchParams::default().fields(&by_name()).timeout(WATCH_SECONDS);
    let opened = Instant::now();
    // Published once the watch is asked for, so that a refused one does not make the trouble come and go.
    let events = timeout(DEADLINE, api.watch(&params, &version)).await;
    snapshots.send_modify(|snapshot| snapshot.overview.clone_from(&overview));
    let mut events = pin!(events.map_err(|_| ReadError::Silent(DEADLINE))??);
    publish(overview);
    while let Some(event) = timeout(SILENCE, events.next()).await.map_err(|_| ReadError::Silent(SILENCE))? {
        match event? {
            WatchEvent::Added(root) | WatchEvent::Modified(root) => publish(Some(Overview::of(&root))),
            WatchEvent::Deleted(_) => publish(None),
            WatchEvent::Bookmark(_) => {}
            // The version has expired, which the next list fixes.
            WatchEvent::Error(status) if status.code == 410 => return Ok(()),
            WatchEvent::Error(status) => return Err(ReadError::Refused(escape::line(&status.message))),
        }
    }
    if opened.elapsed() < FULL_WATCH { Err(ReadError::Cut) } else { Ok(()) }
}

#[derive(Debug, thiserror::Error)]
#[error("this cluster has no NUMAResourcesOperator named {NAME}")]
pub(crate) struct Absent;
