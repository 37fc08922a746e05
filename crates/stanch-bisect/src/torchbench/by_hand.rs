//! TorchBench's interactive mode, in which a person says whether each commit is good or bad.

use std::collections::BTreeMap;
use std::io::{BufRead, Write};

use anyhow::{Result, ensure};

use super::rule::Digest;
use crate::hunt::{Conclusion, Goal, Hunt, Lab};
use crate::measurement::{Failure, Measurement, Point, Probe, Reading};
use crate::outcome::{Evidence, Outcome};
use crate::search::Policy;
use crate::timeline::Timeline;

const METRIC: &str = "bad";

struct Person<'a> {
    answers: &'a mut dyn BufRead,
    questions: &'a mut dyn Write,
    probes: Vec<Probe>,
}

impl Person<'_> {
    fn ask(&mut self, point: &Point) -> Result<Measurement> {
        let value = loop {
            write!(self.questions, "Commit {point} good or bad (G/B), or S to skip? ")?;
            self.questions.flush()?;
            let mut answer = String::new();
            ensure!(self.answers.read_line(&mut answer)? > 0, "the input ended before the search did");
            match answer.trim().to_uppercase().as_str() {
                "G" => break "False",
                "B" => break "True",
                "S" => return Ok(Measurement::Unbuildable(Failure::new("it was skipped"))),
                _ => {}
            }
        };
        let mut digest = Digest { name: "interactive".to_owned(), ..Digest::default() };
        digest.environ.insert("git_commit_hash".to_owned(), point.id().into());
        digest.metrics.insert(METRIC.to_owned(), value.into());
        Ok(Measurement::Read(Reading::Metrics { digest, watched: vec![METRIC.to_owned()] }))
    }
}

impl Lab for Person<'_> {
    fn measurements(&self, point: &Point) -> Vec<&Measurement> {
        self.probes.iter().filter(|probe| probe.point == *point).map(|probe| &probe.measurement).collect()
    }

    fn measure(&mut self, points: &[Point], _: usize) -> Result<()> {
        for point in points {
            let measurement = self.ask(point)?;
            self.probes.push(Probe {
                point: point.clone(),
                measurement,
                log: None,
                brought: BTreeMap::new(),
                version: None,
            });
        }
        Ok(())
    }
}

/// Builds nothing, and takes each answer at its word.
pub fn bisect_by_hand(
    mut timeline: Timeline,
    answers: &mut dyn BufRead,
    questions: &mut dyn Write,
) -> Result<Outcome> {
    let mut person = Person { answers, questions, probes: Vec::new() };
    let (line, goal) = (timeline.line.clone(), Goal::All { stride: None });
    let mut changes = Vec::new();
    if line.len() > 1 {
        let policy = Policy { jobs: 1, lead: 1, burst: 1 };
        match (Hunt { lab: &mut person, history: &mut timeline, policy }).run(&line, goal)? {
            Conclusion::Changes(found) => changes = found,
            Conclusion::UntestableEnd(end) => {
                anyhow::bail!("{end} is an end of the range, and cannot be skipped")
            }
        }
    }
    Evidence { timeline: &timeline, goal, probes: &person.probes, installed: BTreeMap::new() }
        .outcome(changes)
}
