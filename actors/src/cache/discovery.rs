//! Which kinds the cluster serves.
//!
//! Discovery cannot be watched, and a watch on CRDs would need a cluster-wide right and miss aggregated APIs. So each
//! `apiVersion` that a pass depends on is asked for at intervals, once for all its readers, and only while it has any.

use std::{sync::Arc, time::Duration};

use indexmap::IndexMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kube::{core::ApiResource, discovery::Scope};
use parking_lot::Mutex;
use thiserror_ext::AsReport;
use tokio::time::sleep;

use super::{Caches, Subscriber, Topic};
use crate::{DynamicKind, Error, ObjectName, client::backoff::Backoff, latest::Latest, object::Kind};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Discovery(Mutex<IndexMap<Arc<str>, Arc<Latest<Served>>>>);

#[derive(PartialEq)]
enum Served {
    Unasked,
    /// There has been no answer yet, for this reason. A later failure leaves the last answer standing.
    Unknown(String),
    /// Each with whether it has a status subresource.
    Kinds(Arc<[(DynamicKind, bool)]>),
}

impl Caches {
    /// Finds a kind among those served, and subscribes to changes among them.
    pub(crate) async fn discover(
        self: &Arc<Self>,
        (api_version, kind): (&str, &str),
        subscriber: &Subscriber,
        interval: Duration,
    ) -> Result<Option<DynamicKind>, Error> {
        let served = self.served(api_version, subscriber, interval).await?;
        Ok(served.iter().find(|(served, _)| served.0.name == kind).map(|(served, _)| served.clone()))
    }

    /// Whether a kind has a status subresource, if the server tells. It subscribes likewise.
    pub(crate) async fn has_status(
        self: &Arc<Self>,
        kind: &Kind,
        subscriber: &Subscriber,
        interval: Duration,
    ) -> Option<bool> {
        let served = self.served(&kind.api_version, subscriber, interval).await.ok()?;
        served.iter().find(|(served, _)| served.0 == *kind).map(|(_, has_status)| *has_status)
    }

    async fn served(
        self: &Arc<Self>,
        api_version: &str,
        subscriber: &Subscriber,
        interval: Duration,
    ) -> Result<Arc<[(DynamicKind, bool)]>, Error> {
        let api_version: Arc<str> = api_version.into();
        subscriber.subscribe(Topic::Served(self.cluster, api_version.clone()), None);
        let served = {
            let (mut asked, mut tasks) = (self.discovery.0.lock(), self.reflectors.lock());
            let tasks = tasks.as_mut().ok_or(Error::Superseded)?;
            let start = || {
                let served = Arc::new(Latest::new(Served::Unasked));
                while tasks.try_join_next().is_some() {}
                let interval = interval.max(SHORTEST_INTERVAL);
                tasks.spawn(self.clone().keep_asking(api_version.clone(), served.clone(), interval));
                served
            };
            asked.entry(api_version.clone()).or_insert_with(start).clone()
        };
        let answer = |served: &Served| match served {
            Served::Unasked => None,
            Served::Kinds(kinds) => Some(Ok(kinds.clone())),
            Served::Unknown(cause) => {
                Some(Err(Error::Unsynced { object: self.document(&api_version), cause: cause.clone() }))
            }
        };
        served.until(answer).await
    }

    async fn keep_asking(self: Arc<Self>, api_version: Arc<str>, served: Arc<Latest<Served>>, interval: Duration) {
        let (topic, mut backoff) = (Topic::Served(self.cluster, api_version.clone()), Backoff::up_to(interval));
        loop {
            let (answer, pause) = match self.served_kinds(&api_version).await {
                Ok(kinds) => (Served::Kinds(kinds), interval),
                Err(error) => {
                    tracing::debug!(%api_version, error = error.to_report_string(), "discovery failed");
                    let pause = backoff.next().max(error.retry_after().unwrap_or_default());
                    (Served::Unknown(error.to_report_string()), pause)
                }
            };
            let is_news = match (&*served.read(), &answer) {
                (Served::Kinds(_), Served::Unknown(_)) => false,
                (known, answer) => known != answer,
            };
            // Those who wait for the first answer need no waking.
            if is_news && served.update(|known| std::mem::replace(known, answer)) != Served::Unasked {
                self.index.wake(&topic);
            }
            sleep(pause).await;
            let mut asked = self.discovery.0.lock();
            if !self.index.has(&topic) {
                asked.swap_remove(&api_version);
                return;
            }
        }
    }

    async fn served_kinds(&self, api_version: &str) -> Result<Arc<[(DynamicKind, bool)]>, Error> {
        let object = self.document(api_version);
        let text = match self.api.discover(api_version, &object).await {
            Err(error) if error.code() == Some(404) => return Ok(Arc::default()),
            answer => answer?,
        };
        let mut list: APIResourceList = serde_json::from_str(&text).map_err(|error| Error::Undecodable {
            object,
            field: "the server's answer".into(),
            problem: error.to_string(),
        })?;
        list.resources.sort_by(|a, b| a.name.cmp(&b.name));
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        // A subresource has a slash in its name, and so makes no kind.
        let kinds = list.resources.iter().filter_map(|served| {
            let [group, version, api_version, kind, plural] =
                [group, version, api_version, &served.kind, &served.name].map(str::to_owned);
            let has_status = list.resources.iter().any(|it| it.name.strip_suffix("/status") == Some(&plural));
            let resource = ApiResource { group, version, api_version, kind, plural };
            let scope = if served.namespaced { Scope::Namespaced } else { Scope::Cluster };
            Some((DynamicKind::new(&resource, scope).ok()?, has_status))
        });
        Ok(kinds.collect())
    }

    fn document(&self, api_version: &str) -> ObjectName {
        ObjectName { kind: "APIResourceList".into(), key: api_version.into(), cluster: self.name.clone() }
    }
}
