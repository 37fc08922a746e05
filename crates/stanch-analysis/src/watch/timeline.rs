//! The life of one process, as a row for each epoch.
//!
//! Stages count their steps in different units, so they are compared by *work*: seconds in which the
//! process was busy, less those in which it queued for a processor. Within a stage every step is given the
//! same, typical length. So a hiccup of the machine, or a wait for the next request, neither makes a pause
//! in a holder's gains nor hides one.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use stanch_heap::levels::MemoryKind;
use stanch_heap::resources::Counts;

use super::epoch_clock::TICK_SECONDS;
use super::policy::{FEWEST_GAINS, ITEMS_IN_FLIGHT, KIB, MINOR_SHARE, WARM_UP_SHARE};
use crate::protocol::{Occasion, Progress, Stage, Stepping};

/// An event loop that only polls uses less of a processor than this.
const IDLE_CPU_SHARE: f64 = 0.02;

/// One epoch. The counts are those at its end.
#[derive(Clone, Copy, Debug, Default)]
pub struct Row {
    pub epoch: u16,
    pub stage: usize,
    pub steps: u64,
    pub seconds: f64,
    cpu_seconds: f64,
    pub queued_seconds: f64,
    /// The live bytes of all blocks: the fewest in it, and those at its end.
    lowest: u64,
    pub blocks: u64,
    on_devices: u64,
    pub mapped: u64,
    pub counts: Counts,
}

impl Row {
    /// What its seconds would be on a machine with nothing else to do.
    pub fn idle_machine_seconds(&self) -> f64 {
        self.seconds - self.queued_seconds
    }

    pub fn level(&self) -> u64 {
        self.blocks + self.mapped
    }

    pub fn level_on_host(&self) -> u64 {
        self.level().saturating_sub(self.on_devices)
    }

    pub fn lowest_level(&self) -> u64 {
        self.lowest + self.mapped
    }
}

#[derive(Default)]
pub struct Timeline {
    /// The epoch at whose end the exit handlers began to run.
    exiting: Option<u16>,
    /// The epochs at whose ends a frame that steps ran inside was about to go, each with the sort of frame.
    pub frame_ends: Vec<(u16, Occasion)>,
    /// The fewest descriptors and threads that it has had.
    fewest: Option<Counts>,
    pub stages: Vec<Stage>,
    pub rows: Vec<Row>,
    /// Pairs of row and level, for each kind of memory.
    pub series: BTreeMap<MemoryKind, Vec<(usize, u64)>>,
}

impl Timeline {
    pub fn extend(&mut self, progress: &Progress) {
        if progress.occasion == Occasion::Exiting {
            self.exiting = progress.samples.last().map(|sample| sample.epoch);
        }
        if progress.occasion.is_frame_ending() {
            self.frame_ends.extend(progress.samples.last().map(|sample| (sample.epoch, progress.occasion)));
        }
        self.fewest =
            progress.samples.iter().map(|sample| sample.counts).chain(self.fewest).reduce(Counts::lowest);
        // An agent that got no answer says the same again.
        let stages = progress.samples.last().map_or(0, |sample| sample.stage + 1);
        let new = stages.saturating_sub(self.stages.len()).min(progress.stages.len());
        self.stages.extend_from_slice(&progress.stages[progress.stages.len() - new..]);
        let latest = self.now().epoch;
        for sample in progress.samples.iter().filter(|sample| sample.epoch >= latest) {
            let mapped = self.rows.last().map_or(0, |row| row.mapped);
            self.rows.pop_if(|row| row.epoch == sample.epoch);
            let index = self.rows.len();
            let read = sample.levels.iter().find(|(kind, _)| *kind == MemoryKind::Mapped);
            let row = Row {
                epoch: sample.epoch,
                stage: sample.stage,
                steps: sample.steps,
                // A process that is descheduled as a pause begins counts that time, and then takes it off.
                seconds: sample.seconds.max(self.now().seconds),
                cpu_seconds: sample.cpu_seconds,
                queued_seconds: sample.queued_seconds.max(self.now().queued_seconds),
                lowest: sample.lowest,
                blocks: sample.closing,
                on_devices: sample
                    .levels
                    .iter()
                    .filter(|(kind, _)| matches!(kind, MemoryKind::Device(_)))
                    .map(|(_, level)| level)
                    .sum(),
                counts: sample.counts,
                mapped: read.map_or(mapped, |&(_, level)| level),
            };
            self.rows.push(row);
            for (kind, level) in &sample.levels {
                let points = self.series.entry(kind.clone()).or_default();
                points.pop_if(|point| point.0 == index);
                points.push((index, *level));
            }
        }
    }

    /// Enough to count each stage's steps and time them.
    pub fn keep_only_ends_of_stages(&mut self) {
        let stages = self.rows.chunk_by(|row, next| row.stage == next.stage);
        self.rows = stages.map(|rows| rows[rows.len() - 1]).collect();
        self.series.clear();
    }

    pub fn now(&self) -> Row {
        self.rows.last().copied().unwrap_or_default()
    }

    /// As of the latest report.
    pub fn rss(&self) -> u64 {
        self.series.get(&MemoryKind::Rss).and_then(|points| points.last()).map_or(0, |point| point.1)
    }

    pub fn fewest(&self) -> Counts {
        self.fewest.unwrap_or_default()
    }

    /// The same life, with other levels.
    pub fn with_levels(&self, level: impl Fn(&Row) -> u64) -> Self {
        let row =
            |row: &Row| Row { lowest: level(row), blocks: level(row), on_devices: 0, mapped: 0, ..*row };
        let (stages, rows) = (self.stages.clone(), self.rows.iter().map(row).collect());
        Self { exiting: self.exiting, stages, rows, ..Self::default() }
    }

    pub fn stepping(&self) -> Stepping {
        self.stages.last().map_or(Stepping::Time, |stage| stage.stepping)
    }

    /// The row in which a block with this birth was made.
    pub fn row_of(&self, epoch: u16) -> usize {
        self.rows.partition_point(|row| row.epoch < epoch).min(self.rows.len().saturating_sub(1))
    }

    /// Empty for a stage that has no row yet.
    pub fn rows_of(&self, stage: usize) -> std::ops::Range<usize> {
        self.rows.partition_point(|row| row.stage < stage)
            ..self.rows.partition_point(|row| row.stage <= stage)
    }

    pub fn steps_before(&self, row: usize) -> u64 {
        row.checked_sub(1).map_or(0, |earlier| self.rows[earlier].steps)
    }

    pub fn steps_in(&self, stage: usize) -> u64 {
        let rows = self.rows_of(stage);
        self.steps_before(rows.end) - self.steps_before(rows.start)
    }

    pub fn is_stepped(&self, row: usize) -> bool {
        self.rows[row].steps > self.steps_before(row)
    }

    /// The row of the stage's last step.
    pub fn last_step_of(&self, stage: usize) -> Option<usize> {
        self.rows_of(stage).rfind(|&row| self.is_stepped(row))
    }

    /// Where there are no steps, rates are for a tick of the clock.
    pub fn ticks_between(&self, rows: RangeInclusive<usize>) -> u64 {
        ((self.rows[*rows.end()].seconds - self.rows[*rows.start()].seconds) / TICK_SECONDS).round() as u64
    }

    pub fn ticks(&self) -> u64 {
        (self.now().seconds / TICK_SECONDS) as u64
    }

    /// The last row before the exit handlers, which are no part of the program's work.
    pub fn last_working_row(&self) -> usize {
        self.exiting.map_or(self.rows.len() - 1, |epoch| self.row_of(epoch))
    }

    pub fn event_loops_ended_before(&self, epoch: u16) -> usize {
        self.frame_ends
            .iter()
            .filter(|&&(end, occasion)| end < epoch && occasion == Occasion::EventLoopEnding)
            .count()
    }

    /// The work that had been done by the end of each row.
    pub fn work(&self) -> Vec<f64> {
        let stages: Vec<_> = (0..self.stages.len())
            .map(|stage| (self.work_of_step(stage), self.last_step_of(stage)))
            .collect();
        let (mut before, mut was_busy, mut work) = (Row::default(), false, 0.0);
        let add = |(index, row): (usize, &Row)| {
            let (work_of_step, last_step) = stages[row.stage];
            let seconds = (row.idle_machine_seconds() - before.idle_machine_seconds()).max(0.0);
            let cpu_seconds = (row.cpu_seconds - before.cpu_seconds).max(0.0);
            let is_busy = row.steps == before.steps
                && (cpu_seconds >= IDLE_CPU_SHARE * seconds || row.blocks >= before.blocks + KIB);
            // A wait between two steps may begin or end with a part of either, so one busy tick proves nothing.
            let may_be_waiting = !was_busy && last_step.is_some_and(|last| index < last);
            work += match row.steps - before.steps {
                0 if !is_busy => 0.0,
                0 if may_be_waiting => cpu_seconds.min(seconds),
                0 => seconds,
                steps => steps as f64 * work_of_step,
            };
            (before, was_busy) = (*row, is_busy);
            work
        };
        self.rows.iter().enumerate().map(add).collect()
    }

    /// The work of all of the stage's steps.
    pub fn work_in_steps_of(&self, stage: usize) -> f64 {
        self.steps_in(stage) as f64 * self.work_of_step(stage)
    }

    fn work_of_step(&self, stage: usize) -> f64 {
        self.median_step(stage, Row::idle_machine_seconds)
    }

    /// In seconds on the wall.
    pub fn typical_step(&self, stage: usize) -> f64 {
        self.median_step(stage, |row| row.seconds)
    }

    fn median_step(&self, stage: usize, clock: impl Fn(&Row) -> f64) -> f64 {
        let length = |row: usize| {
            let steps = self.rows[row].steps - self.steps_before(row);
            let seconds =
                clock(&self.rows[row]) - row.checked_sub(1).map_or(0.0, |earlier| clock(&self.rows[earlier]));
            (steps > 0).then(|| (seconds / steps as f64, steps))
        };
        let mut lengths: Vec<_> = self.rows_of(stage).filter_map(length).collect();
        lengths.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (half, mut seen) = (self.steps_in(stage).div_ceil(2), 0);
        let median = lengths.iter().find(|(_, steps)| {
            seen += steps;
            seen >= half
        });
        median.map_or(0.0, |&(seconds, _)| seconds.max(f64::MIN_POSITIVE))
    }

    /// The seconds from one step to the next, for a forecast. Waits and evaluations between steps are part of
    /// that, and a loop's slow start is not.
    pub fn pace(&self, stage: usize) -> f64 {
        let rows = &self.rows[self.rows_of(stage)];
        let share = if self.stages[stage].stepping == Stepping::Service { 0.0 } else { WARM_UP_SHARE };
        let warm =
            self.steps_before(self.rows_of(stage).start) + (share * self.steps_in(stage) as f64) as u64;
        let first = rows.iter().find(|row| row.steps >= warm);
        match first.zip(self.last_step_of(stage).map(|last| self.rows[last])) {
            Some((first, last)) if last.steps > first.steps => {
                ((last.seconds - first.seconds) / (last.steps - first.steps) as f64).max(f64::MIN_POSITIVE)
            }
            _ => self.typical_step(stage),
        }
    }

    /// For each row up to `end`, the lowest level from there to `end`. Whatever is freed later, such as
    /// garbage or a list that is cleared, never raises a floor.
    pub fn floors(&self, end: usize) -> Vec<u64> {
        self.floors_without(end, |_| 0)
    }

    /// The same, less the bytes that `taken` gives for each row.
    pub fn floors_without(&self, end: usize, taken: impl Fn(usize) -> u64) -> Vec<u64> {
        let mut lowest_later = u64::MAX;
        let floor = |row: usize| {
            let floor = lowest_later.min(self.rows[row].level().saturating_sub(taken(row)));
            // An epoch's lowest level may have come before any of its gains.
            let taken_before = taken(row.saturating_sub(1));
            lowest_later = floor.min(self.rows[row].lowest_level().saturating_sub(taken_before));
            floor
        };
        let mut floors: Vec<_> = (0..=end).rev().map(floor).collect();
        floors.reverse();
        floors
    }

    /// How far the level fell in each row after the first.
    pub fn falls(&self, rows: RangeInclusive<usize>) -> impl Iterator<Item = u64> {
        self.rows[rows].windows(2).map(|pair| pair[0].level().saturating_sub(pair[1].lowest_level()))
    }

    /// Whether a rise that began after this row may be only the level's latest swing. The floor of the last
    /// rows rests on few readings, so it rises whenever a process ends with batches in flight.
    pub fn may_be_last_swing(&self, after: usize, bytes: u64, work: &[f64]) -> bool {
        let (start, end) = (self.rows_of(self.rows[after].stage).start, self.rows.len() - 1);
        let swings = self.falls(start..=after).filter(|&fall| fall >= bytes / ITEMS_IN_FLIGHT);
        work[end] - work[after] < MINOR_SHARE * (work[end] - work[start]) && swings.count() >= FEWEST_GAINS
    }

    /// The most by which the level rose from one of these rows to a later one.
    pub fn longest_climb(&self, rows: RangeInclusive<usize>) -> u64 {
        let climbs = self.rows[rows].iter().scan(u64::MAX, |lowest, row| {
            *lowest = row.level().min(*lowest);
            Some(row.level() - *lowest)
        });
        climbs.max().unwrap_or(0)
    }

    /// How far one kind is above its lowest level.
    pub fn grown(&self, kind: &MemoryKind) -> u64 {
        let levels = || self.series.get(kind).into_iter().flatten().map(|&(_, level)| level);
        levels().next_back().zip(levels().min()).map_or(0, |(now, lowest)| now - lowest)
    }

    /// Each rise of one kind's floor after the first third of the steps.
    pub fn later_rises(&self, kind: &MemoryKind) -> Vec<u64> {
        let points = self.series.get(kind).into_iter().flatten().rev();
        let later = points.take_while(|&&(row, _)| self.rows[row].steps >= self.now().steps / 3);
        let floors: Vec<u64> = later
            .scan(u64::MAX, |floor, &(_, level)| {
                *floor = level.min(*floor);
                Some(*floor)
            })
            .collect();
        floors.windows(2).map(|pair| pair[0] - pair[1]).filter(|&rise| rise > 0).collect()
    }

    pub fn grown_on_host(&self) -> u64 {
        self.series.keys().filter(|kind| kind.is_live_on_host()).map(|kind| self.grown(kind)).sum()
    }

    /// The pages that a forked process has made its own, beyond what its new blocks explain.
    pub fn copied(&self) -> u64 {
        self.grown(&MemoryKind::Copied).saturating_sub(2 * self.grown_on_host())
    }

    /// Bytes a step by which one kind's floor rose in both halves of the later part of these rows: the lesser.
    pub fn steady_rate(&self, kind: &MemoryKind, rows: RangeInclusive<usize>) -> Option<f64> {
        let points = self.series.get(kind)?;
        let points: Vec<_> = points
            .iter()
            .filter(|(row, _)| rows.contains(row))
            .map(|&(row, level)| (self.rows[row].steps, level))
            .collect();
        let (first, last) = (points.first()?.0, points.last()?.0);
        let floor_from = |third: u64| {
            let later =
                &points[points.partition_point(|point| point.0 < first + (last - first) * third / 3)..];
            Some((later.first()?.0, later.iter().map(|point| point.1).min()?))
        };
        let rate = |(from, low): (u64, u64), (to, high): (u64, u64)| {
            (to > from && high > low).then(|| (high - low) as f64 / (to - from) as f64)
        };
        let middle = floor_from(2)?;
        Some(rate(floor_from(1)?, middle)?.min(rate(middle, floor_from(3)?)?))
    }
}

#[cfg(test)]
mod tests {
    use super::Timeline;
    use crate::protocol::{Progress, Sample, Stage};

    #[test]
    fn the_pace_has_the_waits_between_bursts_and_not_a_slow_start() {
        let sample = |epoch: u16| {
            let seconds = 60.0 + f64::from(epoch / 10);
            Sample { epoch, steps: epoch.into(), seconds, ..Sample::default() }
        };
        let mut timeline = Timeline::default();
        let samples = (1..=100).map(sample).collect();
        timeline.extend(&Progress { stages: vec![Stage::default()], samples, ..Progress::default() });
        assert_eq!(timeline.pace(0), 0.1);
    }

    #[test]
    fn a_clock_that_steps_back_undoes_no_work() {
        let sample = |(epoch, steps, seconds)| Sample { epoch, steps, seconds, ..Sample::default() };
        let samples = [(1, 1, 0.001), (2, 2, 0.076), (3, 2, 0.053)].map(sample).into();
        let mut timeline = Timeline::default();
        timeline.extend(&Progress { stages: vec![Stage::default()], samples, ..Progress::default() });
        assert!(timeline.work().is_sorted());
    }
}
