//! The result of a bisection. Its JSON is public: fields may be added, never changed.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::Serialize;
use stanch_analysis::report::Finding;

use crate::git::Commit;
use crate::hunt::{self, Goal};
use crate::measurement::{Measurement, Point, Probe, Reading};
use crate::shift::{self, Direction, Shift};
use crate::timeline::Timeline;
use crate::torchbench::MetricShift;

pub const SCHEMA: u32 = 1;

#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    pub schema: u32,
    pub outcome: Kind,
    /// The package's or the repository's name.
    pub subject: String,
    /// The older end and the newer one.
    pub start: String,
    pub end: String,
    /// Oldest first.
    pub changes: Vec<Change>,
    /// In the order in which they were made.
    pub probes: Vec<ProbeSummary>,
    /// Whole sentences. When there is no change, the first says why.
    pub notes: Vec<String>,
    /// Each point that was tried, oldest first.
    #[serde(skip)]
    pub tried: Vec<Tried>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Found,
    Range,
    NoChange,
}

#[derive(Clone, Debug, Serialize)]
pub struct Change {
    /// A full hash, or a version.
    pub before: String,
    pub after: String,
    pub direction: Direction,
    /// Every point that may be the one, oldest first. When it is known, that is `after` alone.
    pub candidates: Vec<String>,
    /// None for a release.
    pub commit: Option<Commit>,
    /// The leak that was followed, on each side. None where it is absent.
    pub finding_before: Option<Finding>,
    pub finding_after: Option<Finding>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub metrics: Vec<MetricShift>,
    /// The commit's files that lie on the holder's path or the allocation's stack.
    pub suspect_files: Vec<String>,
    /// The merges that brought the commit in, outermost first.
    pub merges: Vec<String>,
    /// The releases on each side, when they were searched before the commits.
    pub releases: Option<[String; 2]>,
    /// Other packages and companions that differ between the two sides.
    pub moved: Vec<Moved>,
    /// `before`, and then the candidates.
    #[serde(skip)]
    pub span: Vec<Tried>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Moved {
    pub name: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ProbeSummary {
    pub point: String,
    /// `leak`, `clean`, `measured` (a benchmark), `inconclusive` or `untestable`.
    pub answer: &'static str,
    /// Bytes a step, over all findings.
    pub bytes: Option<u64>,
    pub reason: Option<String>,
    pub log: Option<String>,
}

/// All that is known of one point.
#[derive(Clone, Debug)]
pub struct Tried {
    pub point: Point,
    pub commit: Option<Commit>,
    pub version: Option<String>,
    pub reading: Option<Reading>,
    /// Why there is no reading.
    pub failure: Option<String>,
}

impl From<&Probe> for ProbeSummary {
    fn from(probe: &Probe) -> Self {
        let (answer, bytes) = match &probe.measurement {
            Measurement::Read(Reading::Leaks(findings)) if findings.is_empty() => ("clean", Some(0)),
            Measurement::Read(reading @ Reading::Leaks(_)) => ("leak", Some(reading.leaked_bytes())),
            Measurement::Read(Reading::Metrics { .. }) => ("measured", None),
            Measurement::Inconclusive(_) => ("inconclusive", None),
            Measurement::Unbuildable(_) => ("untestable", None),
        };
        let reason = probe.measurement.failure().map(|failure| failure.reason.clone());
        Self { point: probe.point.id().to_owned(), answer, bytes, reason, log: probe.log.clone() }
    }
}

/// What an outcome is made from.
pub struct Evidence<'a> {
    pub timeline: &'a Timeline,
    pub goal: Goal,
    pub probes: &'a [Probe],
    /// The packages of the user's environment, which a point uses unless it brings its own.
    pub installed: BTreeMap<String, String>,
}

impl Evidence<'_> {
    pub fn outcome(&self, found: Vec<hunt::Change>) -> Result<Outcome> {
        let line = &self.timeline.line;
        let mut notes = Vec::new();
        let changes: Vec<Change> =
            found.iter().map(|change| self.describe(change.clone(), &mut notes)).collect::<Result<_>>()?;
        let outcome = if changes.is_empty() {
            notes.push(self.why_no_change());
            Kind::NoChange
        } else if changes.iter().all(|change| change.candidates.len() == 1) {
            Kind::Found
        } else {
            Kind::Range
        };
        notes.extend(self.timeline.notes.iter().cloned());
        notes.extend(self.what_was_not_searched(&found));
        notes.dedup();

        // The journal may also hold the probes of a bisection between other ends.
        let ours = |probe: &&Probe| self.timeline.position(&probe.point).len() > 1;
        let points: BTreeSet<(Vec<usize>, &Point)> = self
            .probes
            .iter()
            .filter(ours)
            .map(|probe| (self.timeline.position(&probe.point), &probe.point))
            .collect();
        Ok(Outcome {
            schema: SCHEMA,
            outcome,
            subject: self.timeline.subject(),
            start: line[0].id().to_owned(),
            end: line[line.len() - 1].id().to_owned(),
            changes,
            probes: self.probes.iter().filter(ours).map(ProbeSummary::from).collect(),
            notes,
            tried: points.into_iter().map(|(_, point)| self.tried(point)).collect::<Result<_>>()?,
        })
    }

    fn probes_of(&self, point: &Point) -> impl DoubleEndedIterator<Item = &Probe> {
        self.probes.iter().filter(move |probe| probe.point == *point)
    }

    fn typical(&self, point: &Point) -> Option<&Reading> {
        shift::typical(&self.probes_of(point).map(|probe| &probe.measurement).collect::<Vec<_>>())
    }

    fn shifts(&self, old: &Point, new: &Point) -> Vec<Shift> {
        self.typical(old).zip(self.typical(new)).map_or_else(Vec::new, |(old, new)| shift::between(old, new))
    }

    fn tried(&self, point: &Point) -> Result<Tried> {
        let commit = match (point, &self.timeline.repository) {
            (Point::Commit(hash), Some(repository)) => Some(repository.commit(hash)?),
            _ => None,
        };
        let failure = self.probes_of(point).rev().find_map(|probe| probe.measurement.failure());
        Ok(Tried {
            point: point.clone(),
            commit,
            version: self.probes_of(point).find_map(|probe| probe.version.clone()),
            reading: self.typical(point).cloned(),
            failure: failure.map(|failure| failure.reason.clone()),
        })
    }

    fn describe(&self, mut change: hunt::Change, notes: &mut Vec<String>) -> Result<Change> {
        let mut direction = change.shift.direction();
        if self.runs_backwards(&change) {
            change.span.reverse();
            direction = direction.reversed();
            notes.push(format!(
                "The ends are on diverging branches. The newer end never got the change in {}, which is on the \
                 older end's branch; so that commit goes the opposite way to the one that was sought.",
                change.after()
            ));
        }
        if let Some(line) = &change.dead_end {
            notes.push(self.why_dead_end(line, change.after()));
        }
        let span: Vec<Tried> = change.span.iter().map(|point| self.tried(point)).collect::<Result<_>>()?;
        let (before, after) = (&span[0], &span[span.len() - 1]);
        let follow = |side: &Tried| match &change.shift {
            Shift::Leak(leak) => leak.find_in(side.reading.as_ref()?).cloned(),
            Shift::Metric(_) => None,
        };
        let (finding_before, finding_after) = (follow(before), follow(after));
        let across = self.shifts(change.before(), change.after());
        if across.is_empty() {
            notes.push(format!(
                "The change is gradual. It passes its midpoint at {}, but that step alone is within the noise.",
                change.after()
            ));
        }
        let commit = after.commit.clone().filter(|_| span.len() == 2);
        let leak =
            finding_after.as_ref().filter(|_| direction == Direction::Introduced).or(finding_before.as_ref());
        let outer =
            |noun: &'static str| change.within.iter().filter(move |[before, _]| before.noun() == noun);
        let is_merge = |point: &&Point| {
            let parents =
                self.timeline.repository.as_ref().and_then(|repository| repository.parents(point.id()).ok());
            parents.is_some_and(|parents| parents.len() > 1) && !change.span.contains(point)
        };
        let merges = outer("commit").map(|[_, merge]| merge).filter(is_merge);
        Ok(Change {
            before: change.before().id().to_owned(),
            after: change.after().id().to_owned(),
            direction,
            candidates: change.candidates().iter().map(|point| point.id().to_owned()).collect(),
            suspect_files: commit
                .as_ref()
                .zip(leak)
                .map_or_else(Vec::new, |(commit, leak)| crate::suspects::on_path(&commit.files, leak)),
            commit,
            metrics: across.into_iter().filter_map(Shift::into_metric).collect(),
            merges: merges.map(|merge| merge.id().to_owned()).collect(),
            releases: outer("release").next().map(|pair| pair.each_ref().map(Point::to_string)),
            moved: self.moved(change.before(), change.after()),
            finding_before,
            finding_after,
            span,
        })
    }

    fn runs_backwards(&self, change: &hunt::Change) -> bool {
        match (&self.timeline.repository, change.before(), change.after()) {
            (Some(repository), Point::Commit(before), Point::Commit(after)) => {
                repository.is_ancestor(after, before)
            }
            _ => false,
        }
    }

    fn why_dead_end(&self, line: &[Point], after: &Point) -> String {
        let (first, last) = (&line[0], &line[line.len() - 1]);
        let untestable = [first, last].into_iter().find(|end| self.typical(end).is_none());
        let failure =
            untestable.and_then(|end| Some((end, self.probes_of(end).next_back()?.measurement.failure()?)));
        match failure {
            Some((end, failure)) => {
                format!(
                    "The commits behind {after} were not searched, because {end} cannot be tested: {failure}."
                )
            }
            None => format!(
                "The commits behind {after} do not explain the change: {first} and {last} do not show it."
            ),
        }
    }

    fn moved(&self, before: &Point, after: &Point) -> Vec<Moved> {
        let [before, after] = [before, after].map(|point| {
            let mut packages = self.installed.clone();
            let probe = self.probes_of(point).find(|probe| probe.measurement.reading().is_some());
            packages.extend(probe.map(|probe| probe.brought.clone()).unwrap_or_default());
            packages
        });
        let names: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
        names
            .into_iter()
            .map(|name| Moved {
                name: name.clone(),
                before: before.get(name).cloned(),
                after: after.get(name).cloned(),
            })
            .filter(|moved| moved.before != moved.after)
            .collect()
    }

    fn why_no_change(&self) -> String {
        let [old, .., new] = &self.timeline.line[..] else {
            let only = &self.timeline.line[0];
            return format!("Both ends are the same {}, {only}.", only.noun());
        };
        let directions: Vec<Direction> = self.shifts(old, new).iter().map(Shift::direction).collect();
        let was_searched = match self.goal {
            Goal::One(direction) => directions.contains(&direction),
            Goal::All { .. } => true,
            Goal::CompareEnds => false,
        };
        let reading = self.typical(new);
        let (old, new) = (self.timeline.name(old), self.timeline.name(new));
        let swapped = |old_leaks: bool| match old_leaks == self.timeline.starts_good {
            true => {
                let good = if old_leaks { &old } else { &new };
                format!("The ends are swapped: {good}, the good one, leaks more than the bad one. ")
            }
            false => String::new(),
        };
        match directions.first() {
            Some(_) if was_searched => {
                format!("The answers at {old} and {new} vary too much from run to run to be searched.")
            }
            Some(Direction::Fixed) => format!(
                "{}A leak was removed between {old} and {new}. \
                 To find where, use --find-fix --bad {old} --good {new}.",
                swapped(true)
            ),
            Some(Direction::Introduced) => {
                let sought_fix = self.timeline.goal(Direction::Fixed) == self.goal;
                format!(
                    "{}A leak came in between {old} and {new}. To find where, use --good {old} --bad {new}{}.",
                    swapped(false),
                    if sought_fix { " without --find-fix" } else { "" }
                )
            }
            None => match reading {
                Some(Reading::Leaks(findings)) if findings.is_empty() => format!(
                    "The ends agree: both {old} and {new} are clean. Does the workload show the leak, with the right --check?"
                ),
                Some(Reading::Leaks(findings)) => format!(
                    "The ends agree: both {old} and {new} have the same leak, of {}. Widen the range.",
                    crate::render::size(&findings[0])
                ),
                _ => format!("The ends agree: no metric differs between {old} and {new}."),
            },
        }
    }

    fn what_was_not_searched(&self, found: &[hunt::Change]) -> Option<String> {
        let line = &self.timeline.line;
        match self.goal {
            Goal::One(_) => {
                let others = self.shifts(&line[0], &line[line.len() - 1]).len().checked_sub(1)?;
                (others > 0 && !found.is_empty()).then(|| {
                    format!(
                        "The ends differ in {} findings, and the largest was followed. --all follows each.",
                        others + 1
                    )
                })
            }
            Goal::All { stride: Some(stride @ 2..) } => Some(format!(
                "One {} in {stride} was probed, so a leak that came and went between two of them is not listed. \
                 --stride 1 probes them all.",
                line[0].noun()
            )),
            Goal::All { .. } | Goal::CompareEnds => None,
        }
    }
}
