//! `coppice why`: whether a pod fits a node, and why not.

use std::path::PathBuf;

use console::style;
use kube::Client;

use super::{Error, exit, join, note_lines};
use crate::{
    cli::{
        connect::Connection,
        input,
        output::{Format, Outcome, counted, print},
        survey::{self, ReadError, Survey},
        table::paragraph,
    },
    placement::{answer::Answer, subject::Subject},
    platform::selector::is_object_name,
};

const EXIT_CODES: &str =
    "Exit codes: 0 if a node takes the pod, 3 if none does, 2 on an error or if that is not known.";
/// More groups of nodes than this are counted in one line.
const MAX_GROUPS: usize = 12;

#[derive(Debug, clap::Args)]
#[command(after_help = EXIT_CODES, override_usage = "coppice why [OPTIONS] <POD>\n       coppice why [OPTIONS] -f <FILE>")]
pub(crate) struct Command {
    /// The name of a pod
    #[arg(required_unless_present = "files", conflicts_with = "files", value_parser = pod_name)]
    pod: Option<String>,
    /// The pod's namespace [default: that of the kubeconfig's context]
    #[arg(short, long, value_parser = name)]
    namespace: Option<String>,
    /// A file or a folder with pods, or with workloads that have pod templates; - is standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Read the folders inside a folder too
    #[arg(short = 'R', long, requires = "files")]
    recursive: bool,
    /// With json, there is one object for each pod
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    connection: Connection,
}

fn name(text: &str) -> Result<String, &'static str> {
    if is_object_name(text) { Ok(text.to_owned()) } else { Err("not a name; for a workload, give its file to -f") }
}

/// Also as `kubectl get -o name` prints it.
fn pod_name(text: &str) -> Result<String, &'static str> {
    name(["pod/", "pods/"].iter().find_map(|prefix| text.strip_prefix(prefix)).unwrap_or(text))
}

impl Command {
    pub(crate) async fn run(self) -> Outcome {
        exit(self.answer().await)
    }

    async fn answer(self) -> Result<Option<bool>, Error> {
        let manifests = input::read(&self.files, self.recursive)?;
        let mut subjects = Vec::new();
        for object in &manifests.objects {
            subjects.extend(Subject::all_in(object.clone())?);
        }
        if subjects.is_empty() && self.pod.is_none() {
            return Err(Error::NoTemplate(input::names(&manifests.objects)));
        }
        let client = self.connection.client().await?;
        if let Some(name) = &self.pod {
            subjects = live(&client, self.namespace.as_deref().unwrap_or(client.default_namespace()), name).await?;
        }
        let mut fits = Vec::new();
        for mut answer in answers(&client, &subjects).await? {
            answer.notes.extend(manifests.notes.iter().filter(|_| fits.is_empty()).cloned());
            let gap = if fits.is_empty() { "" } else { "\n" };
            print(&format!("{gap}{}", self.output.of(&answer, text)?))?;
            fits.push(answer.fits);
        }
        Ok(if fits.contains(&Some(false)) { Some(false) } else { fits.into_iter().min().flatten() })
    }
}

pub(in crate::cli) async fn live(client: &Client, namespace: &str, name: &str) -> Result<Vec<Subject>, Error> {
    let pod = survey::read_pod(client, namespace, name).await?;
    Ok(Subject::all_in(pod.ok_or_else(|| Error::NotFound(format!("pod {name} in the namespace {namespace}")))?)?)
}

/// Each is judged by itself, on one reading of the cluster.
pub(in crate::cli) async fn answers<'a>(
    client: &Client,
    subjects: &'a [Subject],
) -> Result<Box<dyn Iterator<Item = Answer> + 'a>, Error> {
    let survey = Survey::read(client, |node, _| subjects.iter().any(|subject| subject.may_meet(node))).await;
    if let (Err(refusal @ ReadError::Refused(..)), [subject]) = (&survey, subjects)
        && let Some(host) = subject.host()
    {
        let mut answer = Answer::placed(subject, host, None);
        answer.notes.push(refusal.to_string());
        return Ok(Box::new(std::iter::once(answer)));
    }
    let cluster = survey?.cluster;
    Ok(Box::new(subjects.iter().map(move |subject| Answer::new(subject, &cluster))))
}

pub(in crate::cli) fn text(answer: &Answer) -> String {
    let (shown, rest) = answer.groups.split_at(answer.groups.len().min(MAX_GROUPS));
    let others = Some(rest.iter().map(|group| group.count).sum()).filter(|count: &usize| *count > 0);
    let groups = shown.iter().map(|group| (group.count, group.message.as_str()));
    let groups: Vec<_> = groups.chain(others.map(|count| (count, "for other reasons, which -o json lists"))).collect();
    let digits = groups.iter().map(|(count, _)| count.to_string().len()).max().unwrap_or(0);
    let row = |(count, message): (usize, &str)| {
        let indent = " ".repeat(2 + digits - count.to_string().len());
        paragraph(&format!("{:1$}", indent + &counted(count, "node"), digits + 11), message)
    };
    join([
        paragraph("", &answer.verdict).into_iter().map(|line| style(line).bold().to_string()).collect(),
        groups.into_iter().flat_map(row).collect(),
        answer.advice.iter().flat_map(|advice| paragraph("", advice)).collect(),
        note_lines(&answer.notes),
    ])
}
