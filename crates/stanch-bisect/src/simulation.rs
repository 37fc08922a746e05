//! Bisections of invented histories, to compare the search with plain halving.

use std::collections::HashMap;

use anyhow::Result;
use stanch_analysis::report::Finding;

use crate::hunt::{Conclusion, Goal, History, Hunt, Lab};
use crate::measurement::{Failure, Measurement, Point, Reading};
use crate::search::Policy;
use crate::shift::Direction;

#[derive(Clone, Copy, Debug)]
pub struct Conditions {
    pub commits: usize,
    /// The share of commits that do not build. The ends always do.
    pub unbuildable: f64,
    /// The chance that any one answer is wrong.
    pub wrong: f64,
}

/// Totals over the runs in which the culprit and its parent both build.
#[derive(Clone, Copy, Debug, Default)]
pub struct Score {
    pub runs: usize,
    pub exact: usize,
    pub probes: usize,
    pub most_probes: usize,
    pub points: usize,
    pub most_points: usize,
}

impl Score {
    fn add(&mut self, world: &World, named: Option<usize>) {
        let probes = world.measured.values().map(Vec::len).sum();
        self.runs += 1;
        self.exact += usize::from(named == Some(world.culprit));
        self.probes += probes;
        self.most_probes = self.most_probes.max(probes);
        self.points += world.measured.len();
        self.most_points = self.most_points.max(world.measured.len());
    }
}

#[derive(Clone)]
struct World {
    culprit: usize,
    builds: Vec<bool>,
    wrong: f64,
    random: fastrand::Rng,
    measured: HashMap<usize, Vec<Measurement>>,
}

impl World {
    fn new(conditions: Conditions, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let last = conditions.commits - 1;
        let builds = (0..=last).map(|at| at == 0 || at == last || random.f64() >= conditions.unbuildable);
        let builds = builds.collect();
        let culprit = random.usize(1..=last);
        Self { culprit, builds, wrong: conditions.wrong, random, measured: HashMap::new() }
    }

    /// Whether the commit seems to leak. None when it does not build.
    fn probe(&mut self, commit: usize) -> Option<bool> {
        let leaks = self.builds[commit].then(|| (commit >= self.culprit) != (self.random.f64() < self.wrong));
        let leak = Finding { bytes: 4096, cause: "cache".to_owned(), ..Finding::default() };
        self.measured.entry(commit).or_default().push(match leaks {
            Some(leaks) => Measurement::Read(Reading::Leaks(leaks.then_some(leak).into_iter().collect())),
            None => Measurement::Unbuildable(Failure::default()),
        });
        leaks
    }

    /// Binary search that believes each answer, and tries the next commit when one does not build.
    fn halve(&mut self) -> Option<usize> {
        let (mut good, mut bad) = (0, self.builds.len() - 1);
        if (self.probe(good), self.probe(bad)) != (Some(false), Some(true)) {
            return None;
        }
        while bad - good > 1 {
            let middle = good.midpoint(bad);
            let mut nearby = (middle..bad).chain((good + 1..middle).rev());
            let (commit, leaks) = nearby.find_map(|commit| Some((commit, self.probe(commit)?)))?;
            *(if leaks { &mut bad } else { &mut good }) = commit;
        }
        Some(bad)
    }
}

fn position(point: &Point) -> usize {
    point.id().parse().expect("simulated commits are numbered")
}

impl Lab for World {
    fn measurements(&self, point: &Point) -> Vec<&Measurement> {
        self.measured.get(&position(point)).into_iter().flatten().collect()
    }

    fn measure(&mut self, points: &[Point], _: usize) -> Result<()> {
        for point in points {
            self.probe(position(point));
        }
        Ok(())
    }
}

struct Linear;

impl History for Linear {
    fn finer_lines(&mut self, _: &Point, _: &Point) -> Result<Vec<Vec<Point>>> {
        Ok(Vec::new())
    }
}

/// The scores of this crate's search and of plain halving, on the same histories.
pub fn compare(conditions: Conditions, policy: Policy, runs: u64) -> Result<(Score, Score)> {
    let line: Vec<Point> = (0..conditions.commits).map(|number| Point::Commit(number.to_string())).collect();
    let (mut ours, mut plain) = (Score::default(), Score::default());
    for seed in 0..runs {
        let mut world = World::new(conditions, seed);
        if !(world.builds[world.culprit] && world.builds[world.culprit - 1]) {
            continue;
        }
        let mut twin = world.clone();
        let named = twin.halve();
        plain.add(&twin, named);

        let mut hunt = Hunt { lab: &mut world, history: &mut Linear, policy };
        let named = match hunt.run(&line, Goal::One(Direction::Introduced))? {
            Conclusion::Changes(changes) => {
                changes.first().filter(|change| change.span.len() == 2).map(|change| position(change.after()))
            }
            Conclusion::UntestableEnd(_) => None,
        };
        ours.add(&world, named);
    }
    Ok((ours, plain))
}
