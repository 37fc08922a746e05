//! The steps of one build, which share a log and a time limit.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use crate::job::{Ending, Job, Launcher};
use crate::measurement::Failure;

pub struct Steps<'a> {
    pub launcher: &'a Launcher,
    pub log: &'a Path,
    pub timeout: Option<Duration>,
    pub variables: &'a [(String, String)],
}

impl Steps<'_> {
    /// Runs a step through the launcher. If it fails, the error is a [`Failure`].
    pub fn run(&self, what: &str, job: Job) -> Result<()> {
        self.run_with(self.launcher, what, job)
    }

    /// Runs a step on this machine: the nodes of a cluster often cannot reach an index.
    pub fn run_here(&self, what: &str, job: Job) -> Result<()> {
        self.run_with(&self.launcher.local(), what, job)
    }

    fn run_with(&self, launcher: &Launcher, what: &str, job: Job) -> Result<()> {
        let job = self.variables.iter().fold(job, |job, (name, value)| job.variable(name, value));
        match launcher.run(&job.timeout(self.timeout), self.log)? {
            Ending::Exited(0) => Ok(()),
            ending @ Ending::Exited(_) => Err(Failure::new(format!("{what} {ending}")).into()),
            ending @ Ending::TimedOut(_) => {
                Err(Failure::new(format!("{what} {ending} (--build-timeout)")).into())
            }
        }
    }
}
