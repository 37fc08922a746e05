//! Turns what every process showed into one report.

use std::cmp::Reverse;

use stanch_heap::levels::MemoryKind;

use super::policy::{FEWEST_STEPS_FOR_CLEAN, LARGE, MINOR_SHARE, SILENCE_SECONDS};
use super::process::{Followed, Shared};
use super::{Watch, forecast, notes, post_mortem};
use crate::protocol::Stepping;
use crate::report::{
    CaptureError, Check, Count, Doubt, Ending, Finding, Harmless, Note, Process, Report, Series, StepUnit,
    Watched,
};

const MOST_POINTS: usize = 256;
/// The page has this many colours for holders.
const MOST_BANDS: usize = 6;
pub(super) const MOST_CHARTED_PROCESSES: usize = 16;

impl Watch {
    /// The report on a job that goes on. It is never clean, since that is a claim about a whole life.
    pub fn so_far(&self) -> Report {
        let mut report = self.conclude(None);
        report.doubts.retain(|doubt| !matches!(doubt, Doubt::NoProcess | Doubt::TooFewSteps(_)));
        report.doubts.insert(0, Doubt::StillRunning);
        report
    }

    pub fn conclude(&self, ending: Option<Ending>) -> Report {
        let mut report = Report {
            front_end: self.settings.front_end,
            checks: self.settings.checks.clone(),
            ended: ending.clone(),
            notes: self.notes.clone(),
            ..Report::default()
        };
        let failed = ending.filter(Ending::is_failure).map(Doubt::WorkloadFailed);
        self.doubts.iter().cloned().chain(failed).for_each(|doubt| report.add_doubt(doubt));
        let processes = self.by_importance();
        let Some(&lead) = processes.first() else {
            report.doubts.extend(report.doubts.is_empty().then_some(Doubt::NoProcess));
            return report;
        };
        let has_failed = report.doubts.iter().any(|doubt| *doubt != Doubt::NoLedger);
        let causes = self.add_growth(&mut report, &processes);
        self.add_other_checks(&mut report, &processes, has_failed);
        self.add_coverage(&mut report, &processes, has_failed);
        report.rank_findings();
        // A table that says "now" is for the one who asked, and not for the job's later reports.
        let has_ended = report.ended.is_some();
        let is_current = |followed: &Followed| {
            self.settings.is_attached
                || (!has_ended && self.now - followed.tables.answered_at < SILENCE_SECONDS)
        };
        post_mortem::add(&mut report, &processes, has_failed, is_current);

        // Rates are for a step of the process that showed them, so that is the step to name.
        let first = causes.iter().map(|shared| &shared.0[0]).max_by_key(|(_, leak)| leak.finding.bytes);
        let (lead, stage) = first
            .and_then(|(followed, leak)| Some((*followed, leak.growth?.stage)))
            .unwrap_or((lead, main_stage(lead)));
        let timeline = &lead.timeline;
        (report.steps, report.step) = match stage {
            Some(stage) => (timeline.steps_in(stage), Some(timeline.stages[stage].step.clone())),
            None => (timeline.ticks(), Some(StepUnit::Tick)),
        };
        if report.out_of_memory.is_none() {
            report.forecast = forecast::forecast(&causes, lead, stage, self.available.as_ref());
        }
        if report.findings.is_empty() && report.out_of_memory.is_none() {
            notes::on_clean_run(processes[0], &self.settings.checks)
                .into_iter()
                .for_each(|note| report.add_note(note));
        }
        let in_low_gear = lead.gears.seconds_in_low(timeline) / timeline.now().seconds;
        report.notes.extend((in_low_gear > 0.0).then(|| Note::LowGear((100.0 * in_low_gear).ceil() as u8)));
        if !report.findings.is_empty() || report.holders.is_some() {
            report.gains = gains(lead);
        }
        report.series = processes.into_iter().take(MOST_CHARTED_PROCESSES).flat_map(series).collect();
        report
    }

    /// First the process whose steps the user would count. A worker knows better than the clock what a step is.
    fn by_importance(&self) -> Vec<&Followed> {
        let mut processes: Vec<_> =
            self.processes.iter().filter(|followed| !followed.timeline.rows.is_empty()).collect();
        processes.sort_by_cached_key(|followed| {
            let stage = main_stage(followed);
            let stepping = stage.map_or(Stepping::Time, |stage| followed.timeline.stages[stage].stepping);
            let steps = stage.map_or(0, |stage| followed.timeline.steps_in(stage));
            Reverse((stepping != Stepping::Time, stepping != Stepping::Batch, stepping, steps))
        });
        processes
    }

    fn add_growth<'a>(&self, report: &mut Report, processes: &[&'a Followed]) -> Vec<Shared<'a>> {
        let mut causes: Vec<Shared> = Vec::new();
        for &followed in processes.iter().filter(|_| self.settings.checks.contains(&Check::Growth)) {
            let assessment = self.assess(followed);
            let is_brief = !assessment.doubts.is_empty() && self.is_brief(&[followed]);
            let doubts = assessment.doubts.into_iter().chain(notes::on_driver(followed));
            doubts
                .filter(|doubt| {
                    !is_brief
                        || !matches!(
                            doubt,
                            Doubt::UnclearHolder { bytes: ..LARGE, .. }
                                | Doubt::UnclearCount { .. }
                                | Doubt::UnexplainedRise { .. }
                        )
                })
                .for_each(|doubt| add_doubt_once(report, doubt));
            assessment.notes.into_iter().for_each(|note| add_note_once(report, note));
            for leak in assessment.leaks {
                // Each rank has a device of its own, and the same leak on it.
                let is_same = |shared: &&mut Shared| {
                    let (first, is_new) = (
                        &shared.0[0].1.finding,
                        shared.0.iter().all(|(other, _)| !std::ptr::eq(*other, followed)),
                    );
                    first.can_merge_with(&leak.finding)
                        || (is_new
                            && first.is_held_like(&leak.finding)
                            && !first.is_on_host()
                            && !leak.finding.is_on_host())
                };
                match causes.iter_mut().find(is_same) {
                    Some(shared) => shared.0.push((followed, leak)),
                    None => causes.push(Shared(vec![(followed, leak)])),
                }
            }
        }
        causes.retain_mut(|shared| {
            let in_order: Vec<Process> =
                shared.0.iter().map(|(followed, _)| followed.process.clone()).collect();
            shared.0.sort_by_key(|(_, leak)| Reverse(leak.finding.total_bytes));
            let (first, holders) =
                (&shared.0[0].1.finding, shared.0.iter().map(|&(followed, _)| followed).collect::<Vec<_>>());
            if self.is_brief(&holders) {
                let note = Note::Gained {
                    cause: first.cause.clone(),
                    bytes: first.total_bytes,
                    reason: Harmless::Brief,
                };
                report.notes.extend((first.total_bytes >= LARGE).then_some(note));
                return false;
            }
            let total_bytes = shared.0.iter().map(|(_, leak)| leak.finding.total_bytes).sum();
            let counted = shared.0.iter().filter_map(|(_, leak)| leak.finding.count).map(|count| count.total);
            let count = first.count.map(|count| Count { total: counted.sum(), ..count });
            report.findings.push(Finding { total_bytes, count, processes: in_order, ..first.clone() });
            true
        });
        let has_finding = |cause: &String| report.findings.iter().any(|finding| finding.cause == *cause);
        let is_counted =
            |resource| report.findings.iter().any(|finding| finding.resource() == Some(resource));
        report.doubts.retain(|doubt| match doubt {
            Doubt::UnclearHolder { cause, .. } => !has_finding(cause),
            Doubt::UnclearCount { resource, .. } => !is_counted(*resource),
            _ => true,
        });
        causes
    }

    /// Whether these are workers that much other work followed, as it does those that load data. Workers
    /// that are replaced each epoch cover the run between them, and a launcher that only waits does no work.
    fn is_brief(&self, processes: &[&Followed]) -> bool {
        let started = processes.iter().map(|followed| followed.started).fold(f64::MAX, f64::min);
        let ended = processes.iter().map(|followed| followed.heard).fold(0.0, f64::max);
        let is_main = |followed: &&Followed| followed.process.role == Process::MAIN || followed.is_function();
        if processes.iter().any(is_main) {
            return false;
        }
        // Captures may go on for long after the last process has ended.
        let end_of_run = self.processes.iter().map(|followed| followed.heard).fold(0.0, f64::max);
        let later: f64 = self.processes.iter().map(|followed| followed.work_after(ended)).sum();
        let later = later.min(end_of_run - ended);
        let queued =
            processes.iter().map(|followed| followed.timeline.now().queued_seconds).fold(0.0, f64::max);
        let own = (ended - started - queued).max(0.0);
        own < MINOR_SHARE * (own + later) && later > SILENCE_SECONDS / 2.0
    }

    fn add_other_checks(&self, report: &mut Report, processes: &[&Followed], has_failed: bool) {
        for &check in self.settings.checks.iter().filter(|&&check| check != Check::Growth) {
            if !processes[0].checked.contains_key(&check) && !has_failed {
                report.add_doubt(Doubt::CheckNotMade(check));
            }
            let found = processes.iter().flat_map(|followed| {
                followed.checked.get(&check).into_iter().flatten().map(move |finding| (followed, finding))
            });
            let mut found: Vec<_> = found.collect();
            // A program's collections each find the same cycles again, and the largest speaks for all.
            found.sort_by_key(|(_, finding)| Reverse(finding.bytes));
            for (followed, finding) in found {
                match report.findings.iter_mut().find(|other| other.can_merge_with(finding)) {
                    Some(whole) if whole.processes.contains(&followed.process) => {}
                    Some(whole) => {
                        whole.total_bytes += finding.total_bytes;
                        whole.processes.push(followed.process.clone());
                    }
                    None => report
                        .findings
                        .push(Finding { processes: vec![followed.process.clone()], ..finding.clone() }),
                }
            }
        }
    }

    /// Clean is a claim that every process was followed to its end, and that some did enough work.
    fn add_coverage(&self, report: &mut Report, processes: &[&Followed], has_failed: bool) {
        let (mut lost, mut left) = (Vec::new(), Vec::new());
        for followed in processes {
            let has_ended = followed.has_signed_off || followed.exited.is_some() || followed.is_function();
            let is_lost = followed.is_lost(self.now);
            lost.extend(is_lost.then(|| followed.process.clone()));
            left.extend((!has_ended && !is_lost && report.ended.is_some()).then(|| followed.process.clone()));
            let process = Process { host: self.settings.host.clone(), ..followed.process.clone() };
            report.watched.push(Watched { process, followed: has_ended && !is_lost && !followed.is_blind });
        }
        if processes.iter().any(|followed| followed.is_blind) {
            report.add_doubt(Doubt::LedgerIncomplete);
        }
        if report.ended.is_some() && processes.iter().any(|followed| followed.captures_under_way > 0) {
            report.add_doubt(Doubt::CaptureFailed(CaptureError::Unfinished));
        }
        report.notes.extend((self.forgotten > 0).then_some(Note::ProcessesUnlisted(self.forgotten)));
        report.doubts.extend((!lost.is_empty()).then_some(Doubt::LostContact(lost)));
        report.doubts.extend((!left.is_empty()).then_some(Doubt::LeftRunning(left)));
        let steps = |followed: &&Followed| {
            if followed.is_function() {
                followed.timeline.now().steps
            } else {
                followed.timeline.now().steps.max(followed.timeline.ticks())
            }
        };
        let most = if processes[0].is_function() {
            steps(&processes[0])
        } else {
            processes.iter().map(steps).max().unwrap_or(0)
        };
        // After a failure, thin evidence is no news. Beside a finding it is, since a baseline may accept that.
        if most < FEWEST_STEPS_FOR_CLEAN && !has_failed && self.settings.checks.contains(&Check::Growth) {
            report.add_doubt(Doubt::TooFewSteps(most));
        }
    }
}

/// The stage whose steps describe a process: one that it was told or that trains, or else the longest.
fn main_stage(followed: &Followed) -> Option<usize> {
    let timeline = &followed.timeline;
    let rank = |&stage: &usize| {
        let stepping = Some(timeline.stages[stage].stepping).filter(|&stepping| stepping >= Stepping::Replay);
        // A graph that is replayed may be a whole step of training.
        let stepping = stepping.map(|stepping| stepping.max(Stepping::Optimizer));
        (stepping, (timeline.work_in_steps_of(stage) * 1e6) as u64)
    };
    (0..timeline.stages.len())
        .filter(|&stage| timeline.steps_in(stage) > 0 || timeline.stages[stage].stepping == Stepping::Driven)
        .max_by_key(rank)
}

fn add_note_once(report: &mut Report, note: Note) {
    if !report.notes.iter().any(|other| other.is_like(&note)) {
        report.notes.push(note);
    }
}

fn add_doubt_once(report: &mut Report, doubt: Doubt) {
    if !report.doubts.iter().any(|other| other.is_like(&doubt)) {
        report.doubts.push(doubt);
    }
}

/// Where a row lies along a chart.
fn place(followed: &Followed, is_stepped: bool, row: usize) -> u64 {
    if is_stepped { followed.timeline.rows[row].steps } else { followed.timeline.ticks_between(0..=row) }
}

fn gains(followed: &Followed) -> Vec<Series> {
    let (rows, is_stepped) = (&followed.timeline.rows, main_stage(followed).is_some());
    let mut shown: Vec<_> = (0..rows.len()).rev().step_by((2 * rows.len()).div_ceil(MOST_POINTS)).collect();
    shown.dedup_by_key(|row| place(followed, is_stepped, *row));
    let series = |(kind, births): (String, Vec<(u16, u64)>)| {
        let by =
            |row: usize| births.iter().filter(|birth| birth.0 <= rows[row].epoch).map(|birth| birth.1).sum();
        let points = shown.iter().rev().map(|&row| (place(followed, is_stepped, row), by(row))).collect();
        Series { process: followed.process.clone(), kind, points, trend: None }
    };
    followed.gains(MOST_BANDS).into_iter().map(series).collect()
}

fn series(followed: &Followed) -> impl Iterator<Item = Series> {
    let timeline = &followed.timeline;
    let is_stepped = main_stage(followed).is_some();
    let place = move |row: usize| place(followed, is_stepped, row);
    let is_worth_a_chart = |(_, points): &(&MemoryKind, &Vec<(usize, u64)>)| {
        points.len() > 1 && points.iter().any(|point| point.1 > 0)
    };
    timeline.series.iter().filter(is_worth_a_chart).map(move |(kind, points)| {
        let mut points: Vec<_> =
            points.iter().map(|&(row, level)| (place(row), level)).filter(|point| point.0 > 0).collect();
        points.dedup_by_key(|point| point.0);
        let mut thinned: Vec<_> =
            points.iter().copied().step_by(points.len().div_ceil(MOST_POINTS).max(1)).collect();
        thinned.extend(points.last().filter(|&last| thinned.last() != Some(last)));
        let rows = main_stage(followed)
            .and_then(|stage| Some(timeline.rows_of(stage).start..=timeline.last_step_of(stage)?));
        let trend =
            rows.filter(|_| *kind != MemoryKind::Rss).and_then(|rows| timeline.steady_rate(kind, rows));
        Series {
            process: followed.process.clone(),
            kind: kind.to_string(),
            points: thinned,
            trend: trend.filter(|&rate| rate >= super::policy::SLOWEST_RATE),
        }
    })
}
