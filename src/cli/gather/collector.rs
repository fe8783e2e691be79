//! Reads each source into the archive, and notes what could not be read.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use kube::Client;
use serde_json::{Value, json};
use thiserror_ext::AsReport;

use super::{
    archive::{Archive, WriteError},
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
        self.add_json("versions.json", &json!({"coppice": env!("CARGO_PKG_VERSION"), "kubernetes": server}))?;
        let mut resources = Vec::new();
        for source in sources::RESOURCES {
            resources.extend(self.gather(None, source).await?);
        }
        for source in sources::CLUSTER {
            self.gather(None, *source).await?;
        }
        let namespaces = match namespace {
            Some(given) => BTreeSet::from([given]),
            None => self.find_namespaces(&resources).await,
        };
        for namespace in &namespaces {
            for source in sources::NAMESPACED {
                self.gather(Some(namespace), *source).await?;
            }
            let pods = self.gather(Some(namespace), sources::PODS).await?;
            if pods.is_empty() {
                self.notes.push(format!("Found no pod of the operator in namespace {namespace}."));
            }
            self.gather_logs(namespace, &pods).await?;
            self.gather_explanations(namespace).await?;
        }
        for (namespace, source) in [sources::RESOURCE_EVENTS, sources::MIRRORS] {
            if !namespaces.contains(namespace) {
                self.gather(Some(namespace), source).await?;
            }
        }
        self.gather_placement().await?;
        let text: String = self.notes.iter().map(|note| escape::line(note) + "\n").collect();
        self.archive.add(NOTES, text.as_bytes())?;
        self.archive.finish()?;
        Ok(self.notes)
    }

    /// Those that a status names, and those of the operator's Deployments, which may never have written a status.
    async fn find_namespaces(&mut self, resources: &[Value]) -> BTreeSet<String> {
        let operators = self.list(None, sources::OPERATORS).await;
        let installed = operators.iter().map(|deployment| &deployment["metadata"]["namespace"]);
        let recorded = resources.iter().map(|resource| &resource["status"]).flat_map(|status| {
            let related = status["relatedObjects"].as_array().into_iter().flatten();
            let named = related.filter(|object| object["resource"] == "namespaces").map(|object| &object["name"]);
            named.chain([&status["daemonsets"][0]["namespace"], &status["deployment"]["namespace"]])
        });
        let names = installed.chain(recorded).filter_map(Value::as_str).filter(|name| is_object_name(name));
        let found: BTreeSet<_> = names.map(String::from).collect();
        if found.is_empty() {
            self.notes.push("Could not tell the operator's namespace. Name it with --namespace.".into());
        }
        found
    }

    async fn list(&mut self, namespace: Option<&str>, source: Source) -> Vec<Value> {
        let mut objects = Vec::new();
        for filter in source.filters {
            let take = |mut object| {
                if (source.keep)(&object) {
                    redact(&mut object);
                    objects.push(object);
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
        objects
    }

    async fn gather(&mut self, namespace: Option<&str>, source: Source) -> Result<Vec<Value>, WriteError> {
        let objects = self.list(namespace, source).await;
        if !objects.is_empty() {
            let folder = namespace.map_or_else(|| "cluster".into(), |name| format!("namespaces/{name}"));
            let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
            self.add_json(&format!("{folder}/{}.json", source.resource), &list)?;
        }
        Ok(objects)
    }

    async fn gather_placement(&mut self) -> Result<(), WriteError> {
        match placement::files(&self.client, &mut self.notes).await {
            Ok(files) => {
                files.iter().try_for_each(|(name, it)| self.archive.add(&format!("placement/{name}"), it.as_bytes()))?
            }
            Err(error) => self.notes.push(format!("Could not check the placement: {}", error.as_report())),
        }
        let pods: Vec<_> = self.list(None, sources::UNPLACED).await.iter().map(placement::constraints).collect();
        self.add_json("placement/unplaced-pods.json", &json!({"apiVersion": "v1", "kind": "List", "items": pods}))
    }

    async fn gather_logs(&mut self, namespace: &str, pods: &[Value]) -> Result<(), WriteError> {
        let (client, lines) = (&self.client, self.log_lines);
        let wanted = pods.iter().filter(|_| lines > 0).flat_map(logs);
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

    fn add_json(&mut self, name: &str, value: &Value) -> Result<(), WriteError> {
        self.archive.add(name, escape::json(&format!("{value:#}\n")).as_bytes())
    }
}

/// The logs that a pod has: of each container that has started, and of its run before if it has restarted.
fn logs(pod: &Value) -> Vec<Log> {
    let name = |value: &Value| value["name"].as_str().filter(|name| is_object_name(name)).map(String::from);
    let mut logs = Vec::new();
    for status in pod["status"]["containerStatuses"].as_array().into_iter().flatten() {
        let Some((pod, container)) = name(&pod["metadata"]).zip(name(status)) else { continue };
        let runs =
            [(false, status["state"]["waiting"].is_null()), (true, !status["lastState"]["terminated"].is_null())];
        let existing = runs.into_iter().filter(|(_, exists)| *exists);
        logs.extend(existing.map(|(previous, _)| Log { pod: pod.clone(), container: container.clone(), previous }));
    }
    logs
}
