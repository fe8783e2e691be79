//! `coppice completions`: a script that has a shell complete the command line.

use std::process::ExitCode;

use clap::CommandFactory;

use super::{
    Cli,
    output::{Outcome, print},
};

#[derive(Debug, clap::Args)]
pub(crate) struct Command {
    shell: clap_complete::Shell,
}

impl Command {
    pub(crate) fn run(self) -> Outcome {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "coppice", &mut script);
        print(&String::from_utf8(script)?)?;
        Ok(ExitCode::SUCCESS)
    }
}
