//! A whole bisection: measure the ends, pick what to follow, search, and look closer.
//!
//! It keeps no state of its own. Everything follows from the measurements so far, so a bisection
//! is resumed by running it again on the measurements from its journal.

use anyhow::Result;

use crate::measurement::{Measurement, Point, Reading};
use crate::search::{self, ATTEMPTS, Policy, Step};
use crate::shift::{self, Direction, Shift};

/// Where points are built and probed.
pub trait Lab {
    fn measurements(&self, point: &Point) -> Vec<&Measurement>;
    /// Adds at least one measurement for each point. `left` estimates the probes still to come.
    fn measure(&mut self, points: &[Point], left: usize) -> Result<()>;
}

pub trait History {
    /// Finer lines that may hold the change between two neighbours: the branches of a merge, or
    /// the commits of a release. Each runs from the side of `before` to the side of `after`.
    fn finer_lines(&mut self, before: &Point, after: &Point) -> Result<Vec<Vec<Point>>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    /// The largest difference between the ends that goes this way.
    One(Direction),
    /// Every difference between points that lie this far apart, or between the ends.
    All { stride: Option<usize> },
    /// No search. The ends were named in an order that no answer can fit, and are only measured.
    CompareEnds,
}

#[derive(Clone, Debug)]
pub struct Change {
    pub shift: Shift,
    /// The last point on the old side, each untestable point, and the first on the new side.
    pub span: Vec<Point>,
    /// The coarser pairs that led here, outermost first: releases, then merges.
    pub within: Vec<[Point; 2]>,
    /// A finer line on which the change did not show, though there was one to search.
    pub dead_end: Option<Vec<Point>>,
}

impl Change {
    pub fn before(&self) -> &Point {
        &self.span[0]
    }

    pub fn after(&self) -> &Point {
        &self.span[self.span.len() - 1]
    }

    pub fn candidates(&self) -> &[Point] {
        &self.span[1..]
    }
}

#[derive(Clone, Debug)]
pub enum Conclusion {
    /// Oldest first. Empty when the ends do not differ in the way that was asked for.
    Changes(Vec<Change>),
    UntestableEnd(Point),
}

pub struct Hunt<'a> {
    pub lab: &'a mut dyn Lab,
    pub history: &'a mut dyn History,
    pub policy: Policy,
}

/// A shift with the positions of the points around it.
struct Located(Shift, usize, usize);

impl Hunt<'_> {
    /// Searches a line of two or more points, oldest first.
    pub fn run(&mut self, line: &[Point], goal: Goal) -> Result<Conclusion> {
        let ends = [line[0].clone(), line[line.len() - 1].clone()];
        let mut left = 2 * self.policy.burst + self.policy.probes_for(line.len() - 1);
        // When the first end fails, the second is not worth a build.
        for ends in ends.chunks(self.policy.jobs) {
            self.read(ends, self.policy.burst, left)?;
            if let Some(end) = ends.iter().find(|end| self.typical(end).is_none()) {
                return Ok(Conclusion::UntestableEnd(end.clone()));
            }
            left -= ends.len() * self.policy.burst;
        }
        let changes = match goal {
            Goal::One(direction) => match self.locate_largest(line, Some(direction), true)? {
                Some(Located(shift, before, after)) => {
                    vec![self.look_closer(shift, line[before..=after].to_vec())?]
                }
                None => Vec::new(),
            },
            Goal::All { stride } => self.find_all(line, stride)?,
            Goal::CompareEnds => Vec::new(),
        };
        Ok(Conclusion::Changes(changes))
    }

    fn typical(&self, point: &Point) -> Option<&Reading> {
        shift::typical(&self.lab.measurements(point))
    }

    fn shifts(&self, old: &Point, new: &Point) -> Vec<Shift> {
        self.typical(old).zip(self.typical(new)).map_or_else(Vec::new, |(old, new)| shift::between(old, new))
    }

    /// Measures until each point has this many readings, or has proved untestable.
    fn read(&mut self, points: &[Point], wanted: usize, left: usize) -> Result<()> {
        loop {
            let is_short = |point: &&Point| {
                let all = self.lab.measurements(point);
                let readings = all.iter().filter_map(|each| each.reading()).count();
                readings < wanted
                    && all.len() - readings < ATTEMPTS * (readings + 1)
                    && !all.iter().any(|each| matches!(each, Measurement::Unbuildable(_)))
            };
            let short: Vec<Point> = points.iter().filter(is_short).cloned().collect();
            if short.is_empty() {
                return Ok(());
            }
            self.lab.measure(&short, left.max(short.len()))?;
        }
    }

    /// A stray reading at an end can hide a difference or invent one. So a difference that does
    /// not hold up is looked at again with more readings, and so are ends that agree, if `doubt`.
    fn locate_largest(
        &mut self,
        line: &[Point],
        direction: Option<Direction>,
        doubt: bool,
    ) -> Result<Option<Located>> {
        let ends = [line[0].clone(), line[line.len() - 1].clone()];
        let mut refuted = Vec::new();
        let mut read_again = false;
        loop {
            let wanted = self.shifts(&ends[0], &ends[1]).into_iter().find(|shift| {
                direction.is_none_or(|direction| shift.direction() == direction) && !refuted.contains(shift)
            });
            match wanted {
                Some(shift) => match self.locate(line, &shift)? {
                    Some((before, after)) => return Ok(Some(Located(shift, before, after))),
                    None => refuted.push(shift),
                },
                None if doubt && !read_again => {
                    self.read(&ends, self.policy.lead, 2)?;
                    if ends.iter().any(|end| self.wavers(end)) {
                        self.read(&ends, 2 * self.policy.lead + 1, 2)?;
                    }
                    read_again = true;
                }
                None => return Ok(None),
            }
        }
    }

    fn wavers(&self, point: &Point) -> bool {
        let all = self.lab.measurements(point);
        let readings: Vec<&Reading> = all.iter().filter_map(|each| each.reading()).collect();
        readings.windows(2).any(|pair| !shift::between(pair[0], pair[1]).is_empty())
    }

    fn locate(&mut self, line: &[Point], shift: &Shift) -> Result<Option<(usize, usize)>> {
        let judge = |lab: &dyn Lab, point| lab.measurements(point).iter().map(|m| shift.judge(m)).collect();
        let mut answers: Vec<_> = line.iter().map(|point| judge(self.lab, point)).collect();
        loop {
            match search::next(&answers, self.policy) {
                Step::Probe { points, left } => {
                    let chosen: Vec<Point> = points.iter().map(|&index| line[index].clone()).collect();
                    self.lab.measure(&chosen, left)?;
                    for index in points {
                        answers[index] = judge(self.lab, &line[index]);
                    }
                }
                Step::Boundary { before, after } => return Ok(Some((before, after))),
                Step::NoBoundary | Step::UntestableEnd(_) => return Ok(None),
            }
        }
    }

    fn look_closer(&mut self, shift: Shift, span: Vec<Point>) -> Result<Change> {
        let mut change = Change { shift, span, within: Vec::new(), dead_end: None };
        while let Some((outer, finer)) = self.narrow(&mut change)? {
            change.within.push(outer);
            change.span = finer;
        }
        Ok(change)
    }

    /// A pair of the change's span, and the span on a finer line between them that holds the change.
    fn narrow(&mut self, change: &mut Change) -> Result<Option<([Point; 2], Vec<Point>)>> {
        change.dead_end = None;
        let pairs: Vec<[Point; 2]> = match change.after() {
            // Any of the candidates may be a merge that does not build, though its branch does.
            Point::Commit(_) => {
                change.span.windows(2).map(|pair| [pair[0].clone(), pair[1].clone()]).collect()
            }
            Point::Release(_) => vec![[change.before().clone(), change.after().clone()]],
        };
        let is_sure = pairs.len() == 1;
        for pair in pairs {
            for mut line in self.history.finer_lines(&pair[0], &pair[1])? {
                if !is_sure {
                    line.pop_if(|last| *last == pair[1]);
                }
                let mut found = self.locate(&line, &change.shift)?;
                if found.is_none() && line[0].noun() == pair[0].noun() && self.typical(&line[0]).is_none() {
                    // The fork cannot be tested, but the branch that it is part of is known.
                    line.insert(0, change.before().clone());
                    found = self.locate(&line, &change.shift)?;
                }
                match found {
                    // The branch is clean, so the merge itself is to blame.
                    Some((before, after)) if line[before + 1..=after] == *change.candidates() => {}
                    Some((before, after)) => return Ok(Some((pair, line[before..=after].to_vec()))),
                    None if is_sure => change.dead_end = Some(line),
                    None => {}
                }
            }
        }
        Ok(None)
    }

    fn find_all(&mut self, line: &[Point], stride: Option<usize>) -> Result<Vec<Change>> {
        let last = line.len() - 1;
        let mut marks: Vec<usize> = (0..last).step_by(stride.unwrap_or(last).max(1)).chain([last]).collect();
        let points: Vec<Point> = marks.iter().map(|&index| line[index].clone()).collect();
        self.read(&points, self.policy.burst, points.len() * self.policy.burst)?;
        marks.retain(|&index| self.typical(&line[index]).is_some());

        let mut stretches: Vec<(usize, usize)> = marks.windows(2).map(|pair| (pair[0], pair[1])).collect();
        let mut found = Vec::new();
        while let Some((start, end)) = stretches.pop() {
            let is_whole = (start, end) == (0, last);
            let Some(Located(shift, before, after)) =
                self.locate_largest(&line[start..=end], None, is_whole)?
            else {
                continue;
            };
            let (before, after) = (start + before, start + after);
            stretches.extend([(start, before), (after, end)].into_iter().filter(|(from, to)| from < to));
            // One merge or release can hold several changes, each with a commit of its own.
            let mut shifts = self.shifts(&line[before], &line[after]);
            if shifts.is_empty() {
                shifts.push(shift);
            }
            let mut here: Vec<Change> = Vec::new();
            for shift in shifts {
                let change = self.look_closer(shift, line[before..=after].to_vec())?;
                let same = |other: &Change| {
                    other.span == change.span && other.shift.direction() == change.shift.direction()
                };
                if !here.iter().any(same) {
                    here.push(change);
                }
            }
            found.extend(here.into_iter().map(|change| (before, change)));
        }
        found.sort_by_key(|&(position, _)| position);
        Ok(found.into_iter().map(|(_, change)| change).collect())
    }
}
