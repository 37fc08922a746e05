//! One bisection, from a plan to its outcome.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};

use crate::build::{Builder, Interpreter, Recipe};
use crate::hunt::{Conclusion, Goal, Hunt};
use crate::job::Launcher;
use crate::journal::Journal;
use crate::measurement::{Point, Probe};
use crate::outcome::{Evidence, Outcome};
use crate::probe::Prober;
use crate::search::Policy;
use crate::timeline::Timeline;
use crate::work_folder::{WorkFolder, tail};
use crate::workshop::{Event, JournaledLab, Progress, Workshop};

/// What to take from the journal of an earlier run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reuse {
    #[default]
    Everything,
    Successes,
    Nothing,
}

pub struct Bisection<'a> {
    pub recipe: Recipe,
    pub interpreter: Interpreter,
    pub prober: &'a dyn Prober,
    /// The folder in which the user gave the command.
    pub start: &'a Path,
    pub folder: &'a WorkFolder,
    pub launcher: Launcher,
    pub build_timeout: Option<Duration>,
    pub jobs: usize,
    pub reuse: Reuse,
    pub progress: Progress<'a>,
}

impl Bisection<'_> {
    pub fn run(self, mut timeline: Timeline, goal: Goal) -> Result<Outcome> {
        let question = crate::key::of([self.recipe.key(&self.interpreter), self.prober.key()]);
        if self.reuse == Reuse::Nothing {
            fs_err::write(self.folder.journal(), "")?;
        }
        let mut journal = Journal::open(&self.folder.journal(), &question)?;
        if self.reuse == Reuse::Successes {
            journal.forget_failures()?;
        }
        let policy = match self.recipe.command {
            Some(_) => Policy::overwritten_builds(self.jobs),
            None => Policy::kept_builds(self.jobs),
        };
        let installed = self.interpreter.packages();
        let scratch = self.folder.scratch();
        let builder = Builder::new(
            self.recipe,
            self.interpreter,
            self.start,
            &scratch,
            self.launcher.clone(),
            self.build_timeout,
        );
        if self.reuse == Reuse::Nothing {
            builder.discard_builds()?;
        }
        let workshop = Workshop {
            builder: &builder,
            prober: self.prober,
            launcher: &self.launcher,
            folder: self.folder,
            policy,
            progress: self.progress,
        };
        let mut lab = JournaledLab { workshop, journal };

        let line = timeline.line.clone();
        let mut changes = Vec::new();
        if line.len() > 1 {
            (self.progress)(Event::Started { timeline: &timeline, known: lab.journal.probes().len() });
            match (Hunt { lab: &mut lab, history: &mut timeline, policy }).run(&line, goal)? {
                Conclusion::Changes(found) => changes = found,
                Conclusion::UntestableEnd(end) => {
                    let side = if (end == line[0]) == timeline.starts_good { "good" } else { "bad" };
                    let why = why_untestable(&end, lab.journal.probes());
                    // The user will mend the cause and come back, so this failure must not be final.
                    lab.journal.forget_failures()?;
                    bail!("the {side} end, {} {}, cannot be tested: {why}", end.noun(), timeline.name(&end));
                }
            }
        }
        Evidence { timeline: &timeline, goal, probes: lab.journal.probes(), installed }.outcome(changes)
    }
}

fn why_untestable(point: &Point, probes: &[Probe]) -> String {
    let Some(probe) = probes.iter().rfind(|probe| probe.point == *point) else { return String::new() };
    let reason =
        probe.measurement.failure().map(|failure| stanch_report::plain(&failure.reason)).unwrap_or_default();
    let Some(log) = &probe.log else { return reason };
    let ending: String = tail(Path::new(log), 12).lines().map(|line| format!("\n    {line}")).collect();
    if ending.is_empty() { reason } else { format!("{reason}\n  {log} ends:{ending}") }
}
