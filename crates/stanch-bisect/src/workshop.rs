//! Builds and probes the points that the hunt asks for, several at once, and journals each probe.

use std::path::Path;
use std::sync::{Mutex, MutexGuard};

use anyhow::Result;

use crate::build::{Builder, Built};
use crate::hunt::Lab;
use crate::job::Launcher;
use crate::journal::Journal;
use crate::measurement::{Failure, Measurement, Point, Probe};
use crate::probe::Prober;
use crate::search::{ATTEMPTS, Policy};
use crate::timeline::Timeline;
use crate::work_folder::WorkFolder;

pub enum Event<'a> {
    /// The search begins, with this many probes already in the journal.
    Started {
        timeline: &'a Timeline,
        known: usize,
    },
    Building(&'a Point, &'a Path),
    Probing(&'a Point),
    Probed {
        probe: &'a Probe,
        done: usize,
        left: usize,
    },
}

pub type Progress<'a> = &'a (dyn Fn(Event) + Sync);

pub struct Workshop<'a> {
    pub builder: &'a Builder,
    pub prober: &'a dyn Prober,
    pub launcher: &'a Launcher,
    pub folder: &'a WorkFolder,
    pub policy: Policy,
    pub progress: Progress<'a>,
}

/// A workshop with the journal that it writes.
pub struct JournaledLab<'a> {
    pub workshop: Workshop<'a>,
    pub journal: Journal,
}

/// What the workers of one round share.
struct Round<'a> {
    journal: &'a mut Journal,
    waiting: Vec<Point>,
    left: usize,
}

impl Lab for JournaledLab<'_> {
    fn measurements(&self, point: &Point) -> Vec<&Measurement> {
        let probes = self.journal.probes().iter();
        probes.filter(|probe| probe.point == *point).map(|probe| &probe.measurement).collect()
    }

    fn measure(&mut self, points: &[Point], left: usize) -> Result<()> {
        let workshop = &self.workshop;
        let mut waiting: Vec<Point> = points.iter().rev().cloned().collect();
        // A point that is still built in a slot goes to that slot, before another overwrites it.
        let mut firsts: Vec<Option<Point>> = (0..workshop.policy.jobs)
            .map(|slot| {
                let is_there = |point: &Point| workshop.builder.ready(slot, point).is_some();
                waiting.iter().rposition(is_there).map(|index| waiting.remove(index))
            })
            .collect();
        for first in firsts.iter_mut().filter(|first| first.is_none()) {
            *first = waiting.pop();
        }
        let round = &Mutex::new(Round { journal: &mut self.journal, waiting, left });
        std::thread::scope(|scope| {
            let workers: Vec<_> = firsts
                .into_iter()
                .enumerate()
                .filter_map(|(slot, first)| {
                    first.map(|first| scope.spawn(move || workshop.work(slot, first, round)))
                })
                .collect();
            workers.into_iter().try_for_each(|worker| worker.join().expect("a panic ends the process"))
        })
    }
}

fn lock<'a, 'b>(round: &'a Mutex<Round<'b>>) -> MutexGuard<'a, Round<'b>> {
    round.lock().expect("a panic ends the process")
}

impl Workshop<'_> {
    fn work(&self, slot: usize, first: Point, round: &Mutex<Round>) -> Result<()> {
        let mut next = Some(first);
        while let Some(point) = next {
            if let Err(error) = self.visit(slot, &point, round) {
                // The other workers finish what they have, which may be an hour's work.
                lock(round).waiting.clear();
                self.launcher.check_interrupt()?;
                return Err(error);
            }
            next = lock(round).waiting.pop();
        }
        Ok(())
    }

    /// Probes until there is a new reading and a whole burst of them, or the attempts are used up.
    fn visit(&self, slot: usize, point: &Point, round: &Mutex<Round>) -> Result<()> {
        let Some(built) = self.build(slot, point, round)? else { return Ok(()) };
        loop {
            (self.progress)(Event::Probing(point));
            let log = self.folder.new_log(point, "probe")?;
            let measurement = self.prober.probe(&built, self.launcher, &log);
            let measurement = measurement.or_else(|error| self.folder.check_space(&log).and(Err(error)))?;
            let (is_read, is_hopeless) =
                (measurement.reading().is_some(), matches!(measurement, Measurement::Unbuildable(_)));
            self.record(round, point, Some(&built), measurement, &log)?;

            let round = lock(round);
            let (read, failed): (Vec<&Probe>, Vec<&Probe>) = (round.journal.probes().iter())
                .filter(|probe| probe.point == *point)
                .partition(|probe| probe.measurement.reading().is_some());
            let is_enough = is_read && read.len() >= self.policy.burst;
            if is_enough || is_hopeless || failed.len() >= ATTEMPTS * (read.len() + 1) {
                return Ok(());
            }
        }
    }

    fn build(&self, slot: usize, point: &Point, round: &Mutex<Round>) -> Result<Option<Built>> {
        if let Some(built) = self.builder.ready(slot, point) {
            return Ok(Some(built));
        }
        self.launcher.check_interrupt()?;
        let log = self.folder.new_log(point, "build")?;
        (self.progress)(Event::Building(point, &log));
        match self.builder.build(slot, point, &log) {
            Ok(built) => Ok(Some(built)),
            Err(error) => {
                self.folder.check_space(&log)?;
                let failure = error.downcast::<Failure>()?;
                self.record(round, point, None, Measurement::Unbuildable(failure), &log)?;
                Ok(None)
            }
        }
    }

    fn record(
        &self,
        round: &Mutex<Round>,
        point: &Point,
        built: Option<&Built>,
        measurement: Measurement,
        log: &Path,
    ) -> Result<()> {
        if measurement.failure().is_some() {
            // Neither of these is the point's fault, so neither may stay on its record.
            self.launcher.check_interrupt()?;
            self.folder.check_space(log)?;
        }
        let probe = Probe {
            point: point.clone(),
            measurement,
            log: Some(log.display().to_string()),
            brought: built.map(|built| built.brought.clone()).unwrap_or_default(),
            version: built.and_then(|built| built.version.clone()),
        };
        let mut round = lock(round);
        round.journal.record(probe.clone())?;
        round.left = round.left.saturating_sub(1);
        (self.progress)(Event::Probed {
            probe: &probe,
            done: round.journal.probes().len(),
            left: round.left,
        });
        Ok(())
    }
}
