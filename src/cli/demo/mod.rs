//! `coppice demo`: the real operator on a simulated cluster, with a live table of its trees.

mod error;
mod file;
mod next_day;
mod obstacle;
mod others_change;
mod stage;
mod story;
mod workloads;

use std::{collections::HashMap, io, path::PathBuf, process::ExitCode};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use tokio::time::{Instant, timeout};

use self::{
    error::DemoError,
    stage::{Input, Stage},
    story::Story,
};
use crate::{
    cli::{
        escape, input,
        output::{Outcome, counted},
        signal::shutdown_signal,
        table::{Overview, Phase, Screen, TICK},
    },
    simulated,
};

/// What a shell reports for a process that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

#[derive(Debug, clap::Args)]
pub(crate) struct Command {
    /// Use a real etcd and kube-apiserver on loopback, in place of the in-memory API
    #[arg(long)]
    real: bool,
    /// Like --real, and keep running until Ctrl-C, with a kubeconfig for kubectl
    #[arg(long)]
    keep: bool,
    /// How many node groups to make, each with a pool of its own
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    trees: u16,
    /// Apply this NUMAResourcesOperator instead, with simulated pools for its groups (a file, a folder, or - for standard input)
    #[arg(short = 'f', long = "filename", value_name = "FILE", conflicts_with = "trees")]
    files: Vec<PathBuf>,
    /// Read the folders inside a folder too
    #[arg(short = 'R', long, requires = "files")]
    recursive: bool,
}

impl Command {
    pub(crate) async fn run(self) -> Outcome {
        // Before Ctrl-C is caught, since reading standard input may block.
        let (input, story) = if self.files.is_empty() {
            let (input, story) = story::input(self.trees.into());
            (input, Some(story))
        } else {
            let manifests = input::read(&self.files, self.recursive)?;
            let files = self.files.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ");
            let mut input =
                file::input(manifests.objects).map_err(|error| escape::line(&format!("{files}: {error}")))?;
            input.notes.extend(manifests.notes);
            (input, None)
        };
        let shutdown = shutdown_signal()?;
        let mut show =
            Show { screen: Screen::new(), started: Instant::now(), arrivals: HashMap::new(), code: INTERRUPTED.into() };
        let ended = tokio::select! {
            ended = show.run(&self, input, story) => ended,
            () = shutdown => Ok(()),
        };
        match ended {
            Err(DemoError::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => Ok(ExitCode::SUCCESS),
            ended => Ok(ended.map(|()| show.code)?),
        }
    }
}

struct Show {
    screen: Screen,
    started: Instant,
    arrivals: HashMap<String, (Time, String)>,
    /// The exit code, were the demo to end now.
    code: ExitCode,
}

impl Show {
    fn stamp(&self) -> String {
        format!("{:5.1}s", self.started.elapsed().as_secs_f64())
    }

    fn say(&mut self, text: &str) -> io::Result<()> {
        self.screen.say(&self.stamp(), text)
    }

    async fn run(&mut self, command: &Command, input: Input, story: Option<Story>) -> Result<(), DemoError> {
        input.notes.iter().try_for_each(|note| self.say(&escape::line(note)))?;
        let real = command.real || command.keep;
        let api = if real { "a real etcd and kube-apiserver" } else { "an in-memory API" };
        let nodes = input.scenery.iter().filter(|object| object["kind"] == "Node").count();
        self.say(&format!("Starting the operator on {api}, with {}.", counted(nodes, "simulated node")))?;
        let mut stage = Stage::set_up(real, &input.scenery, &input.resource).await?;
        let groups = input.resource["spec"]["nodeGroups"].as_array().map_or(0, Vec::len);
        self.say(&format!("Applied a NUMAResourcesOperator with {}.", counted(groups, "node group")))?;

        let (mut overview, goes_on) = (Overview::default(), story.as_ref().is_some_and(Story::is_told_in_full));
        let ending = match self.follow(&mut stage, &mut overview, story).await {
            Ok(()) => Ok(self.closing_words(&stage, &overview).await?),
            Err(stuck @ (DemoError::Blocked(_) | DemoError::Stalled(..))) => Err(stuck),
            Err(error) => return Err(error),
        };
        let next_day = if goes_on && ending.is_ok() { Some(next_day::play(&stage).await?) } else { None };
        self.code = if ending.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
        let Some(advice) = stage.advice().filter(|_| command.keep) else {
            self.screen.finish(&overview, ending.as_deref().unwrap_or_default())?;
            next_day.iter().try_for_each(|text| self.screen.quote(text))?;
            return ending.map(drop);
        };
        self.say(&ending.unwrap_or_else(|stuck| format!("Stuck: {stuck}")))?;
        next_day.iter().chain([&advice]).try_for_each(|text| self.screen.quote(text))?;
        loop {
            self.refresh(&mut stage, &mut overview).await?;
        }
    }

    /// Waits for the next change or tick, redraws, and tells whether there was a change.
    async fn refresh(&mut self, stage: &mut Stage, overview: &mut Overview) -> io::Result<bool> {
        let next = timeout(TICK, stage.next_overview()).await.ok();
        let next = next.map(|next| self.with_arrivals(next)).filter(|next| next != overview);
        let changed = next.map(|next| *overview = next).is_some();
        self.screen.show(&self.stamp(), overview)?;
        Ok(changed)
    }

    /// Tells of each Available tree when it got there, which the status has only in whole seconds of the wall clock.
    fn with_arrivals(&mut self, mut overview: Overview) -> Overview {
        let now = (Time(Timestamp::now()), format!("since {}", self.stamp().trim_start()));
        let mut earlier = std::mem::take(&mut self.arrivals);
        for row in overview.trees.iter_mut().filter(|row| row.phase == Phase::Available) {
            let (name, (time, text)) =
                earlier.remove_entry(&row.name).unwrap_or_else(|| (row.name.clone(), now.clone()));
            row.since = Some(time.clone());
            if row.message.is_empty() {
                row.message.clone_from(&text);
            }
            self.arrivals.insert(name, (time, text));
        }
        overview
    }

    /// Plays the story, and returns once that is over and the resource is Available.
    async fn follow(
        &mut self,
        stage: &mut Stage,
        overview: &mut Overview,
        mut story: Option<Story>,
    ) -> Result<(), DemoError> {
        story.iter().try_for_each(|story| self.say(&story.opening()))?;
        let mut epilogue = story.as_ref().and_then(Story::epilogue);
        let mut watchdog = obstacle::Watchdog::new(story.is_none(), stage.groups);
        loop {
            if self.refresh(stage, overview).await? {
                watchdog.reset();
            }
            while let Some(story) = &mut story
                && let Some(line) = story.advance(overview, stage).await?
            {
                self.say(&line)?;
            }
            let is_over = overview.is_available() && story.as_ref().is_none_or(Story::is_over);
            match &mut epilogue {
                Some(epilogue) if !epilogue.is_over() => {
                    let line = epilogue.advance(overview, is_over, stage).await?;
                    line.iter().try_for_each(|line| self.say(line))?;
                }
                _ if is_over => return Ok(()),
                _ => {}
            }
            watchdog.check(overview, &stage.client).await?;
        }
    }

    async fn closing_words(&self, stage: &Stage, overview: &Overview) -> Result<String, DemoError> {
        let (trees, seconds) = (counted(overview.trees.len(), "tree"), self.started.elapsed().as_secs_f64());
        let reboots = simulated::reboots(&stage.client).await?;
        let rebooted = reboots.values().filter(|count| **count > 0).count();
        let (nodes, most) = (counted(reboots.len(), "node"), reboots.values().max().unwrap_or(&0));
        let reboots = match most {
            0 => "No node rebooted".into(),
            1 => format!("{rebooted} of {nodes} rebooted, once each"),
            _ => format!("{rebooted} of {nodes} rebooted, up to {most} times"),
        };
        Ok(format!("{trees} Available after {seconds:.1} s. {reboots}."))
    }
}
