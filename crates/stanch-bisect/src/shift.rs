//! What differs between two readings, and on which side of that difference a third one falls.

use serde::Serialize;
use stanch_analysis::report::{Check, Finding, Memory};

use crate::likeness::pair_off;
use crate::measurement::{Measurement, Reading};
use crate::search::Answer;
use crate::torchbench::MetricShift;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Introduced,
    Fixed,
}

impl Direction {
    pub fn reversed(self) -> Self {
        match self {
            Self::Introduced => Self::Fixed,
            Self::Fixed => Self::Introduced,
        }
    }
}

/// One thing that differs between an older reading and a newer one.
#[derive(Clone, Debug, PartialEq)]
pub enum Shift {
    Leak(LeakShift),
    Metric(MetricShift),
}

#[derive(Clone, Debug, PartialEq)]
pub struct LeakShift {
    direction: Direction,
    /// The leak, as the end where it is larger shows it, and after it every other leak of either
    /// end. Those take their own likenesses, which could otherwise be mistaken for this one.
    known: Vec<Finding>,
    /// Its bytes at the other end.
    smaller: u64,
}

impl Shift {
    pub fn direction(&self) -> Direction {
        match self {
            Self::Leak(leak) => leak.direction,
            Self::Metric(metric) => metric.direction(),
        }
    }

    pub fn into_metric(self) -> Option<MetricShift> {
        match self {
            Self::Leak(_) => None,
            Self::Metric(metric) => Some(metric),
        }
    }

    pub fn judge(&self, measurement: &Measurement) -> Answer {
        match (self, measurement) {
            (_, Measurement::Unbuildable(_)) => Answer::Untestable,
            (Self::Leak(leak), Measurement::Read(reading @ Reading::Leaks(_))) => leak.judge(reading),
            (Self::Metric(metric), Measurement::Read(Reading::Metrics { digest, .. })) => {
                metric.judge(digest)
            }
            _ => Answer::Inconclusive,
        }
    }
}

impl LeakShift {
    pub fn finding(&self) -> &Finding {
        &self.known[0]
    }

    /// This leak as another reading shows it.
    pub fn find_in<'a>(&self, reading: &'a Reading) -> Option<&'a Finding> {
        pair_off(&self.known, reading.findings())[0]
    }

    fn excess(&self) -> u64 {
        self.finding().bytes.saturating_sub(self.smaller)
    }

    fn judge(&self, reading: &Reading) -> Answer {
        let (smaller, larger) = (self.smaller as f64, self.finding().bytes as f64);
        // Sizes drift between versions, so the line is drawn between the ends by ratio. A trace of
        // the leak does not count: the change that matters is the one that brought most of it.
        let line = (smaller * larger).sqrt().max(larger / 4.0);
        let leaks = self.find_in(reading).is_some_and(|finding| finding.bytes as f64 >= line);
        if leaks == (self.direction == Direction::Introduced) { Answer::New } else { Answer::Old }
    }
}

/// Everything that differs between two readings, the largest difference first.
pub fn between(old: &Reading, new: &Reading) -> Vec<Shift> {
    match (old, new) {
        (Reading::Leaks(old), Reading::Leaks(new)) => {
            let mut shifts = larger_in(new, old, Direction::Introduced);
            shifts.extend(larger_in(old, new, Direction::Fixed));
            shifts.sort_by_key(|shift| std::cmp::Reverse(shift.excess()));
            shifts.into_iter().map(Shift::Leak).collect()
        }
        (Reading::Metrics { digest: old, watched }, Reading::Metrics { digest: new, .. }) => {
            watched.iter().filter_map(|key| MetricShift::between(key, old, new)).map(Shift::Metric).collect()
        }
        _ => Vec::new(),
    }
}

fn larger_in(here: &[Finding], there: &[Finding], direction: Direction) -> Vec<LeakShift> {
    let partners = pair_off(here, there);
    let only_there = there.iter().filter(|&other| !partners.contains(&Some(other)));
    let everything: Vec<&Finding> = here.iter().chain(only_there).collect();
    let mut shifts = Vec::new();
    for (index, (finding, partner)) in here.iter().zip(&partners).enumerate() {
        if partner.is_none_or(|partner| finding.bytes as f64 > partner.bytes as f64 * spread(finding)) {
            let mut known: Vec<Finding> = everything.iter().copied().cloned().collect();
            known.swap(0, index);
            shifts.push(LeakShift { direction, known, smaller: partner.map_or(0, |partner| partner.bytes) });
        }
    }
    shifts
}

/// The ratio by which two measurements of one leak can differ. Payload is counted exactly, while
/// the growth of small objects includes containers that are resized in jumps.
fn spread(finding: &Finding) -> f64 {
    let is_payload = finding.check != Check::Growth || finding.memory == Memory::Tensor;
    if is_payload { 1.1 } else { 1.25 }
}

/// The reading that differs from the fewest others: the earliest, when there is a tie.
pub fn typical<'a>(measurements: &[&'a Measurement]) -> Option<&'a Reading> {
    let readings: Vec<&Reading> = measurements.iter().filter_map(|each| each.reading()).collect();
    readings
        .iter()
        .copied()
        .min_by_key(|reading| readings.iter().filter(|other| !between(reading, other).is_empty()).count())
}
