//! All that is known about one process, and what it adds to the report.

use std::collections::BTreeMap;

use stanch_heap::levels::MemoryKind;
use stanch_heap::resources::{Counts, Resource};

use super::assessment::{Assessment, Leak};
use super::counts::{self, NewThreads};
use super::gears::Gears;
use super::history::{self, History, Look};
use super::judge::{self, Circumstances, Growth, Judgement, Stint};
use super::policy::{
    FEWEST_COUNTED, FEWEST_STEPS, LARGE, LONGER_THAN_BEFORE, MATERIAL, MUCH_COPIED, SILENCE_SECONDS,
    TOLERANCES_IN_ALL,
};
use super::probes::Probes;
use super::scheduler::Scheduler;
use super::tables::Tables;
use super::timeline::Timeline;
use super::{Settings, unexplained};
use crate::explain::Suspect;
use crate::protocol::{Answer, Capture, Progress, Question, Stepping};
use crate::report::{CaptureError, Check, Doubt, Finding, Harmless, Note, Process, StepUnit, Traffic};

const SECONDS_AN_HOUR: f64 = 3600.0;

#[derive(Default)]
pub struct Followed {
    pub process: Process,
    pub timeline: Timeline,
    pub scheduler: Scheduler,
    pub probes: Probes,
    pub tables: Tables,
    pub gears: Gears,
    /// What the looks of earlier spells in the high gear came to.
    earlier: Assessment,
    /// In order of time.
    looks: Vec<Look>,
    /// The latest answers to the other questions.
    copied: Vec<Suspect>,
    pub first_step: Option<Vec<Suspect>>,
    errors: Vec<(Capture, CaptureError)>,
    /// What the release and cycles checks found, if they were made.
    pub checked: BTreeMap<Check, Vec<Finding>>,
    pub captures_under_way: usize,
    is_collector_on: bool,
    /// The most payload that one forced collection freed.
    pub collected: u64,
    /// The ledger has missed blocks. What was known until then stands, and nothing is added.
    pub is_blind: bool,
    /// The most that it has had since.
    pub rss_when_blind: u64,
    pub free_on_devices: Vec<(String, u64)>,
    pub limits: Counts,
    /// When it was first and last heard from, and seen to have gone, in seconds of the run.
    pub started: f64,
    pub heard: f64,
    pub exited: Option<f64>,
    pub has_signed_off: bool,
    /// What its looks have shown so far, for the scheduler.
    pub has_finding: bool,
    pub lacks_stack: bool,
    /// What it came to, once its looks and rows have been dropped.
    settled: Option<Assessment>,
}

/// One cause, in each of the processes that showed it. The one that had the most comes first.
pub struct Shared<'a>(pub Vec<(&'a Followed, Leak)>);

impl Followed {
    pub fn on_progress(&mut self, progress: &Progress) {
        self.process.role.clone_from(&progress.role);
        self.is_blind |= progress.incomplete;
        if self.is_blind && !self.timeline.rows.is_empty() {
            self.timeline.stages.extend(progress.stages.iter().cloned());
            let levels = progress.samples.iter().flat_map(|sample| &sample.levels);
            let rss = levels.filter(|(kind, _)| *kind == MemoryKind::Rss).map(|&(_, level)| level);
            self.rss_when_blind = rss.fold(self.rss_when_blind, u64::max);
            return;
        }
        self.timeline.extend(progress);
        (self.is_collector_on, self.limits) = (progress.is_collector_on, progress.limits);
        self.collected = self.collected.max(progress.collected);
        if !progress.free_on_devices.is_empty() {
            self.free_on_devices.clone_from(&progress.free_on_devices);
        }
    }

    pub fn on_answer(&mut self, Answer { capture, outcome, .. }: Answer) {
        match (capture.question, outcome) {
            (Question::FirstStep { .. }, outcome) => {
                self.first_step = Some(outcome.map(|found| found.list).unwrap_or_default())
            }
            (Question::Holders { taken_at, level }, outcome) => {
                self.tables.on_answer(taken_at, level, outcome)
            }
            (_, Err(error)) => self.on_capture_error(capture, error),
            (Question::Copied, Ok(suspects)) => self.copied = suspects.list,
            (Question::Growth { after }, Ok(suspects)) => {
                let place = self.looks.partition_point(|look| look.epoch < capture.epoch);
                let event_loops_ended = self.timeline.event_loops_ended_before(capture.epoch);
                self.looks.insert(place, Look { after, epoch: capture.epoch, event_loops_ended, suspects });
            }
        }
    }

    /// The supervisor sees only that a copy has vanished. Its parent may say why, before or after.
    pub fn on_capture_error(&mut self, capture: Capture, error: CaptureError) {
        if let Question::Holders { taken_at, level } = capture.question {
            return self.tables.on_answer(taken_at, level, Err(error));
        }
        // The latest coarse answer says all that the earlier ones did.
        if let CaptureError::NoRoom(_) = error {
            self.errors.retain(|(_, known)| !matches!(known, CaptureError::NoRoom(_)));
        }
        match self.errors.iter_mut().find(|(known, _)| *known == capture) {
            Some((_, known @ CaptureError::Vanished)) => *known = error,
            Some(_) => {}
            None => self.errors.push((capture, error)),
        }
    }

    /// The largest holders that gained again and again, each with its cause and its surviving bytes by birth.
    pub fn gains(&self, most: usize) -> Vec<(String, Vec<(u16, u64)>)> {
        let histories = history::histories(&self.looks);
        let repeated = histories
            .iter()
            .filter(|it| it.latest().gains().is_repeated() && !it.latest().gains().is_garbage);
        let mut gains: Vec<_> =
            repeated.map(|it| (it.best_described().finding.cause.clone(), it.births())).collect();
        let bytes = |births: &[(u16, u64)]| births.iter().map(|&(_, bytes)| bytes).sum::<u64>();
        gains.sort_by_key(|(_, births)| std::cmp::Reverse(bytes(births)));
        // A band of less than this would be thinner than its outline.
        let least = gains.first().map_or(0, |(_, births)| bytes(births) / 100);
        gains.into_iter().take(most).filter(|(_, births)| bytes(births) > least).collect()
    }

    pub fn is_function(&self) -> bool {
        self.timeline.stepping() == Stepping::Driven
    }

    /// Whether it has gained one part in this many of the descriptors or the threads that it could have.
    pub fn has_taken_share(&self, parts: u64) -> bool {
        let (fewest, now) = (self.timeline.fewest(), self.timeline.now().counts);
        Resource::OF_PROCESS.into_iter().any(|resource| {
            let gained = now.of(resource).saturating_sub(fewest.of(resource));
            gained >= FEWEST_COUNTED
                && gained > self.limits.of(resource).saturating_sub(fewest.of(resource)) / parts
        })
    }

    /// Whether growth has taken a quarter of what there was.
    pub fn is_in_danger(&self, free_on_host: u64) -> bool {
        let is_full = |(device, free): &(String, u64)| {
            self.timeline.grown(&MemoryKind::Device(device.clone())) > free / 3
        };
        self.free_on_devices.iter().any(is_full)
            || self.timeline.grown_on_host() > free_on_host / 3
            || self.has_taken_share(4)
    }

    /// When it was taking steps, by the clock of the `other` process, had it never queued for a processor.
    pub fn stint_for(&self, other: &Self) -> Option<Stint> {
        let offset = other.heard - other.timeline.now().seconds;
        let end = self.started.max(self.heard - self.timeline.now().queued_seconds);
        (self.timeline.now().steps >= FEWEST_STEPS).then_some(self.started - offset..end - offset)
    }

    /// The work that it did from this second of the run to its exit.
    pub fn work_after(&self, second: f64) -> f64 {
        if self.heard <= second || self.timeline.rows.is_empty() {
            return 0.0;
        }
        let (work, last) = (self.timeline.work(), self.timeline.last_working_row());
        let by_own_clock = self.timeline.now().seconds - (self.heard - second);
        let before = self.timeline.rows.partition_point(|row| row.seconds <= by_own_clock).checked_sub(1);
        work[last] - before.map_or(0.0, |row| work[row.min(last)])
    }

    /// A job that replaces its workers for a week would otherwise fill the supervisor with their lives.
    pub fn settle(&mut self, assessment: Assessment) {
        (self.settled, self.looks, self.copied) = (Some(assessment), Vec::new(), Vec::new());
        self.timeline.keep_only_ends_of_stages();
    }

    /// The ledger forgets every birth, so a later look would take each holder's items for replaced.
    pub fn shift_down(&mut self, mut assessment: Assessment) {
        assessment.notes.retain(|note| !matches!(note, Note::Unrecorded(_)));
        assessment.turnover.append(&mut self.earlier.turnover);
        assessment.turnover.sort_by(|a, b| a.0.cmp(&b.0).then(b.1.cmp(&a.1)));
        assessment.turnover.dedup_by(|a, b| a.0 == b.0);
        (self.earlier, self.looks) = (assessment, Vec::new());
        self.gears.shift_down(&self.timeline);
    }

    pub fn shift_up(&mut self) {
        self.gears.shift_up(&self.timeline);
        self.scheduler = Scheduler::afresh(&self.timeline);
    }

    /// Whether a holder that is gaining has dropped about as much in an earlier spell of the high gear.
    fn has_dropped_as_much(&self, history: &History, judgement: Judgement) -> bool {
        let cause = &history.best_described().finding.cause;
        let before = self.earlier.turnover.iter().find(|(known, _)| known == cause);
        let is_within = |(growth, &(_, most)): (Growth, &(String, u64))| {
            growth.total_bytes as f64 <= LONGER_THAN_BEFORE * most as f64
        };
        judgement.growth().zip(before).is_some_and(is_within)
    }

    fn add_low_gear(&self, assessment: &mut Assessment) {
        let is_outdated = |old: &&Note| assessment.notes.iter().any(|note| note.is_like(old));
        let earlier: Vec<_> = self.earlier.notes.iter().filter(|old| !is_outdated(old)).cloned().collect();
        assessment.notes.extend(earlier);
        let (unjudged, unrecorded) = (self.gears.unjudged_rise(&self.timeline), self.gears.unrecorded);
        let is_repeated = unrecorded >= MATERIAL
            && self.gears.unrecorded_rises > 1
            && self.gears.may_rise_again(&self.timeline);
        if assessment.leaks.is_empty() && (unjudged >= LARGE || is_repeated) {
            assessment.doubts.push(Doubt::RoseUnrecorded(unrecorded + unjudged));
        } else if unrecorded + unjudged >= LARGE {
            assessment.notes.push(Note::Unrecorded(unrecorded + unjudged));
        }
    }

    pub fn is_settled(&self) -> bool {
        self.settled.is_some()
    }

    /// Whether it went on without reporting, as of this second of the run.
    pub fn is_lost(&self, now: f64) -> bool {
        !self.has_signed_off
            && !self.is_function()
            && self.exited.unwrap_or(now) - self.heard > SILENCE_SECONDS
    }

    /// Whether it has been settled, and each thing that it adds to the report is added by one of these too.
    pub fn is_covered_by<'a>(&self, others: impl Iterator<Item = &'a Self> + Clone) -> bool {
        let Some(own) = &self.settled else { return false };
        let theirs = || others.clone().filter_map(|other| other.settled.as_ref());
        let is_unknown = |followed: &Self| followed.is_blind || followed.is_lost(followed.heard);
        self.checked.values().all(Vec::is_empty)
            && (!is_unknown(self) || others.clone().any(is_unknown))
            && own.doubts.iter().all(|doubt| theirs().flat_map(|it| &it.doubts).any(|it| it.is_like(doubt)))
            && own.notes.iter().all(|note| theirs().flat_map(|it| &it.notes).any(|it| it.is_like(note)))
            && own.leaks.iter().all(|leak| {
                theirs().flat_map(|it| &it.leaks).any(|it| it.finding.can_merge_with(&leak.finding))
            })
    }

    pub fn assess(&self, settings: &Settings, free_on_host: u64, stints: &[Stint]) -> Assessment {
        let tolerance = settings.tolerance;
        if let Some(settled) = &self.settled {
            return settled.clone();
        }
        let mut assessment = Assessment::default();
        let errors = self.errors.iter().filter(|(capture, error)| !self.was_killed_during(*capture, error));
        assessment.doubts.extend(errors.map(|(_, error)| Doubt::CaptureFailed(error.clone())));
        if self.timeline.rows.is_empty() {
            return assessment;
        }
        let work = self.timeline.work();
        let histories = history::histories(&self.looks);
        let on_host = Circumstances {
            timeline: &self.timeline,
            work: &work,
            stints,
            is_function: self.is_function(),
            is_visit: settings.is_attached,
            is_beside_leak: false,
            is_collector_on: self.is_collector_on,
            tolerance,
            available: free_on_host,
        };
        let judge = |history: &History, is_beside_leak: bool| {
            let device = &history.latest().suspect.finding.device;
            let on_device = self.free_on_devices.iter().find(|(name, _)| name == device);
            let available = on_device.map_or(free_on_host, |&(_, free)| free);
            let judgement = judge::judge(history, &Circumstances { is_beside_leak, available, ..on_host });
            if self.has_dropped_as_much(history, judgement) {
                Judgement::Harmless(Harmless::Replaced)
            } else {
                judgement
            }
        };
        let judge_all =
            |is_beside_leak| histories.iter().map(|history| judge(history, is_beside_leak)).collect();
        let mut judgements: Vec<_> = judge_all(true);
        // Leaked objects have entries in weak sets and the like. Those are no causes, unless nothing else leaks.
        if self.is_function() && !judgements.iter().any(|judgement| matches!(judgement, Judgement::Leak(_))) {
            judgements = judge_all(false);
        }
        tolerance.inspect(|&tolerance| limit_tolerated(&mut judgements, tolerance));
        let judged: Vec<_> = histories.iter().zip(judgements).collect();
        let threads = NewThreads::of(&self.timeline);
        for &(history, judgement) in &judged {
            let is_of_threads = (threads.as_ref().zip(judgement.growth()))
                .is_some_and(|(threads, growth)| threads.explain(history.latest().suspect, &growth));
            if !is_of_threads && !is_counted_elsewhere(&judged, history, judgement) {
                assessment.add(history, judgement, self.is_function());
            }
        }
        for resource in Resource::OF_PROCESS {
            counts::assess(resource, self.limits.of(resource), &self.looks, &on_host, &mut assessment);
        }
        let evidence = unexplained::Evidence {
            timeline: &self.timeline,
            looks: &self.looks,
            first_row: self.gears.spell.0,
            is_extended_function: self.is_function() && self.scheduler.has_been_extended(),
        };
        unexplained::assess(&evidence, &mut assessment, &judged, &work, tolerance);
        self.add_low_gear(&mut assessment);
        unexplained::withdraw_excuses(&self.looks, &mut assessment);
        self.add_copy_on_write(&mut assessment);
        self.probes.add_lines(&mut assessment.leaks);
        assessment.leaks.iter_mut().for_each(|leak| leak.finding.traffic = self.traffic_of(leak));
        assessment
    }

    /// A pool may end its worker just as that begins a capture. The worker is then judged as if it had not.
    fn was_killed_during(&self, capture: Capture, error: &CaptureError) -> bool {
        *error == CaptureError::Vanished
            && self.exited.is_some()
            && !self.has_signed_off
            && capture.epoch == self.timeline.now().epoch
    }

    fn traffic_of(&self, leak: &Leak) -> Option<Traffic> {
        let (growth, stage) = leak.growth.and_then(|growth| Some((growth, growth.stage?)))?;
        let StepUnit::Service(unit) = self.timeline.stages[stage].step else { return None };
        let bytes_an_hour = (growth.rate * SECONDS_AN_HOUR / self.timeline.pace(stage)) as u64;
        Some(Traffic { unit, bytes_an_hour, route: leak.finding.route() })
    }

    fn add_copy_on_write(&self, assessment: &mut Assessment) {
        // A collection in the worker dirties pages too, but those of no one container.
        let Some(suspect) = self.copied.first().filter(|suspect| suspect.finding.bytes >= MUCH_COPIED / 4)
        else {
            return;
        };
        let (timeline, copied) = (&self.timeline, self.timeline.copied());
        let mean = copied as f64 / timeline.now().steps.max(1) as f64;
        let steady = timeline.steady_rate(&MemoryKind::Copied, 0..=timeline.rows.len() - 1);
        let rate = steady.filter(|&rate| rate > mean / 4.0).map_or(mean, |rate| rate.min(mean));
        let finding = Finding { bytes: rate as u64, total_bytes: copied, ..suspect.finding.clone() };
        let limit = suspect
            .bound
            .map(|bound| Note::CopyLimit { cause: finding.cause.clone(), bytes: bound.limit.max(copied) });
        assessment.notes.extend(limit);
        assessment.leaks.push(Leak { finding, growth: None, lookout: None });
    }
}

/// When a frame or a loop ends, its leak may pass to a holder that has a history of its own. That is one
/// leak, and the holder that had it while most of it was gained stands for it.
fn is_counted_elsewhere(judged: &[(&History, Judgement)], history: &History, judgement: Judgement) -> bool {
    let Judgement::Leak(own) = judgement else { return false };
    judged.iter().any(|&(other, judgement)| {
        let Judgement::Leak(theirs) = judgement else { return false };
        (history.is_heir_of(other) && own.total_bytes <= 2 * theirs.total_bytes)
            || (other.is_heir_of(history) && theirs.total_bytes > 2 * own.total_bytes)
    })
}

/// A tolerance that the user gives has no limit on the total, so many holders must not hide under it.
fn limit_tolerated(judgements: &mut [Judgement], tolerance: u64) {
    let growth = |judgement: &Judgement| {
        if let Judgement::Tolerated(growth) = judgement { Some(*growth) } else { None }
    };
    if judgements.iter().filter_map(growth).map(|growth| growth.rate).sum::<f64>()
        > TOLERANCES_IN_ALL * tolerance as f64
    {
        judgements
            .iter_mut()
            .for_each(|judgement| *judgement = growth(judgement).map_or(*judgement, Judgement::Leak));
    }
}
