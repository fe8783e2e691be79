//! Reads each source into the archive, and notes what could not be read.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use kube::Client;
use serde_json::{Value, json};
use thiserror_ext::AsReport;

use super::{
    archive::{Archive, WriteError},
    list::List,
    placement,
    read::{self, LOG_BYTES, Log, ReadError},
    redact::redact,
    sources::{self, Source},
};
use crate::{
    cli::{
        escape,
        explain::leader::{self, AskError},
    },
    platform::selector::is_object_name,
};

pub(super) const NOTES: &str = "notes.txt";
const LOGS_AT_ONCE: usize = 8;

pub(super) struct Collector {
    client: Client,
    archive: Archive,
    log_lines: u32,
    notes: Vec<String>,
}

impl Collector {
    pub(super) fn new(client: Client, archive: Archive, log_lines: u32) -> Self {
        Self { client, archive, log_lines, notes: Vec::new() }
    }

    /// Writes the whole archive, and returns the notes.
    pub(super) async fn run(mut self, server: String, namespace: Option<String>) -> Result<Vec<String>, WriteError> {
        let versions = json!({"coppice": env!("CARGO_PKG_VERSION"), "kubernetes": server});
        self.archive.add("versions.json", escape::json(&format!("{versions:#}\n")).as_bytes())?;
        let mut recorded = BTreeSet::new();
        for source in sources::RESOURCES {
            self.gather(None, source, |resource| recorded.extend(namespaces_in(&resource["status"]))).await?;
        }
        for source in sources::CLUSTER {
            self.gather(None, *source, |_| ()).await?;
        }
        let namespaces = match namespace {
            Some(given) => BTreeSet::from([given]),
            None => self.find_namespaces(recorded).await,
        };
        for namespace in &namespaces {
            for source in sources::NAMESPACED {
                self.gather(Some(namespace), *source, |_| ()).await?;
            }
            let mut pods = Vec::new();
            self.gather(Some(namespace), sources::PODS, |pod| pods.push(logs(pod))).await?;
            if pods.is_empty() {
                self.notes.push(format!("Found no pod of the operator in namespace {namespace}."));
            }
            self.gather_logs(namespace, pods).await?;
            self.gather_explanations(namespace).await?;
        }
        for (namespace, source) in [sources::RESOURCE_EVENTS, sources::MIRRORS] {
            if !namespaces.contains(namespace) {
                self.gather(Some(namespace), source, |_| ()).await?;
            }
        }
        self.gather_placement().await?;
        let text: String = self.notes.iter().map(|note| escape::line(note) + "\n").collect();
        self.archive.add(NOTES, text.as_bytes())?;
        self.archive.finish()?;
        Ok(self.notes)
    }

    /// Those that a status names, and those of the operator's Deployments, which may never have written a status.
    async fn find_namespaces(&mut self, mut found: BTreeSet<String>) -> BTreeSet<String> {
        self.read(None, sources::OPERATORS, |it| found.extend(name(&it["metadata"]["namespace"]))).await;
        if found.is_empty() {
            self.notes.push("Could not tell the operator's namespace. Name it with --namespace.".into());
        }
        found
    }

    async fn read(&mut self, namespace: Option<&str>, source: Source, mut take: impl FnMut(Value)) {
        for filter in source.filters {
            let take = |mut object| {
                if (source.keep)(&object) {
                    redact(&mut object);
                    take(object);
                }
            };
            match read::list(&self.client, &source.collection(namespace), *filter, take).await {
                // Each platform lacks some kinds.
                Ok(()) | Err(ReadError::Absent) => {}
                Err(error) => {
                    let place = namespace.map(|name| format!(" in {name}")).unwrap_or_default();
                    self.notes.push(format!("Could not list {}{place}: {}", source.resource, error.as_report()));
                }
            }
        }
        self.notes.dedup();
    }

    /// Holds one object at a time, and lists what `edit` leaves of it.
    async fn list(
        &mut self,
        namespace: Option<&str>,
        source: Source,
        mut edit: impl FnMut(&mut Value),
    ) -> Result<List, WriteError> {
        let (mut list, mut failure) = (self.archive.new_list()?, None);
        let take = |mut object| {
            edit(&mut object);
            failure = failure.take().or_else(|| list.push(&object).err());
        };
        self.read(namespace, source, take).await;
        failure.map_or(Ok(list), |error| Err(self.archive.failed(error)))
    }

    async fn gather(
        &mut self,
        namespace: Option<&str>,
        source: Source,
        see: impl FnMut(&mut Value),
    ) -> Result<(), WriteError> {
        let list = self.list(namespace, source, see).await?;
        let folder = namespace.map_or_else(|| "cluster".into(), |name| format!("namespaces/{name}"));
        if list.is_empty() {
            Ok(())
        } else {
            self.archive.add_list(&format!("{folder}/{}.json", source.resource), list)
        }
    }

    async fn gather_placement(&mut self) -> Result<(), WriteError> {
        match placement::files(&self.client, &mut self.notes).await {
            Ok(files) => {
                files.iter().try_for_each(|(name, it)| self.archive.add(&format!("placement/{name}"), it.as_bytes()))?
            }
            Err(error) => self.notes.push(format!("Could not check the placement: {}", error.as_report())),
        }
        let pods = self.list(None, sources::UNPLACED, |pod| *pod = placement::constraints(pod)).await?;
        self.archive.add_list("placement/unplaced-pods.json", pods)
    }

    async fn gather_logs(&mut self, namespace: &str, pods: Vec<Vec<Log>>) -> Result<(), WriteError> {
        let (client, lines) = (&self.client, self.log_lines);
        let wanted = pods.into_iter().filter(|_| lines > 0).flatten();
        let read = stream::iter(wanted).map(async |log| (log.read(client, namespace, lines).await, log));
        let mut answers = std::pin::pin!(read.buffer_unordered(LOGS_AT_ONCE));
        while let Some((answer, Log { pod, container, previous })) = answers.next().await {
            let run = if previous { ".previous" } else { "" };
            let name = format!("namespaces/{namespace}/logs/{pod}/{container}{run}.log");
            match answer {
                Ok(bytes) => {
                    if bytes.len() >= LOG_BYTES as usize {
                        self.notes.push(format!("{name} lacks its end. Ask for fewer lines with --tail."));
                    }
                    self.archive.add(&name, &bytes)?;
                }
                Err(error) => self.notes.push(format!("Could not read {name}: {}", error.as_report())),
            }
        }
        Ok(())
    }

    async fn gather_explanations(&mut self, namespace: &str) -> Result<(), WriteError> {
        let name = format!("namespaces/{namespace}/explain.txt");
        match leader::ask(&self.client, Some(namespace), None).await {
            Ok(explained) => self.archive.add(&name, explained.printable().as_bytes())?,
            // The Lease and the pods are in the archive, and show that.
            Err(AskError::NoLeader) => {}
            Err(error) => self.notes.push(format!("Could not read {name}: {error}")),
        }
        Ok(())
    }
}

/// Only a valid name may go into a URL or a path.
fn name(value: &Value) -> Option<String> {
    value.as_str().filter(|name| is_object_name(name)).map(String::from)
}

fn namespaces_in(status: &Value) -> impl Iterator<Item = String> {
    let related = status["relatedObjects"].as_array().into_iter().flatten();
    let named = related.filter(|object| object["resource"] == "namespaces").map(|object| &object["name"]);
    named.chain([&status["daemonsets"][0]["namespace"], &status["deployment"]["namespace"]]).filter_map(name)
}

/// The logs that a pod has: of each container that has started, and of its run before if it has restarted.
fn logs(pod: &Value) -> Vec<Log> {
    let mut logs = Vec::new();
    for status in pod["status"]["containerStatuses"].as_array().into_iter().flatten() {
        let Some((pod, container)) = name(&pod["metadata"]["name"]).zip(name(&status["name"])) else { continue };
        let runs =
            [(false, status["state"]["waiting"].is_null()), (true, !status["lastState"]["terminated"].is_null())];
        let existing = runs.into_iter().filter(|(_, exists)| *exists);
        logs.extend(existing.map(|(previous, _)| Log { pod: pod.clone(), container: container.clone(), previous }));
    }
    logs
}
