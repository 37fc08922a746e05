//! Turns what every process showed into one report.

use std::cmp::Reverse;

use stanch_heap::levels::kind;
use stanch_heap::protocol::{Question, Stepping};

use super::growth::{self, Assessment, MATERIAL};
use super::track::Track;
use super::trend::{self, Trend};
use super::{Ending, Watch, notes};
use crate::report::{Check, Finding, Forecast, HeldBy, Report, SCHEMA, Series, Verdict};

const MOST_POINTS: usize = 256;
const MOST_CHARTED_PROCESSES: usize = 16;

impl Watch {
    pub fn conclude(&self, ending: Ending) -> Report {
        let mut report = Report {
            schema: SCHEMA,
            checks: self.settings.checks.clone(),
            ended: ending.sentence.clone(),
            ..Report::default()
        };
        let mut doubts = self.failures.clone();
        if ending.is_failure && doubts.is_empty() {
            doubts.push(report.ended.take().unwrap_or_else(|| "The workload failed.".into()));
        }
        if let Some(lead) = self.lead() {
            (report.steps, report.step) = (lead.step, lead.phase.step.clone());
            self.add_findings(&mut report, &mut doubts, lead);
            report.findings.sort_by_key(|finding| Reverse(finding.bytes));
            report.forecast = self.forecast(&report, lead);
            report.series = self.voices().into_iter().take(MOST_CHARTED_PROCESSES).flat_map(series).collect();
        } else {
            doubts.push("No Python process reported to stanch. It cannot join one that runs with -E, -I or -S, or without its environment.".into());
        }
        report.verdict = match (report.findings.is_empty(), doubts.is_empty()) {
            (false, _) => Verdict::Leak,
            (true, false) => Verdict::Inconclusive,
            (true, true) => Verdict::Clean,
        };
        if report.verdict == Verdict::Leak {
            report.ended = ending.sentence;
        }
        doubts.truncate(if report.verdict == Verdict::Leak { self.failures.len().min(1) } else { 1 });
        for note in std::mem::replace(&mut report.notes, doubts) {
            if !report.notes.contains(&note) {
                report.notes.push(note);
            }
        }
        report
    }

    /// The phase that speaks for each process: the last that took a fair share of its time.
    fn voices(&self) -> Vec<&Track> {
        let voices = self.processes.values().filter_map(|phases| {
            let total: f64 = phases.iter().map(|track| track.seconds).sum();
            let is_fair =
                |track: &Track| track.phase.stepping >= Stepping::Optimizer || track.seconds >= total / 5.0;
            let rank = |track: &&Track| {
                let is_usable = track.step >= 16 && is_fair(track);
                (
                    track.phase.stepping >= Stepping::Explicit,
                    is_usable,
                    track.step > 0,
                    if is_usable { 0 } else { track.step },
                )
            };
            phases.iter().max_by_key(rank)
        });
        let mut voices: Vec<_> = voices.collect();
        voices.sort_by_key(|track| {
            (track.is(Stepping::Batch), Reverse((track.phase.stepping, track.step)), track.pid)
        });
        // A worker knows better than the clock what a step is.
        if let Some(worker) =
            voices.iter().position(|track| track.is(Stepping::Batch)).filter(|_| voices[0].is(Stepping::Time))
        {
            voices[..=worker].rotate_right(1);
        }
        voices
    }

    fn lead(&self) -> Option<&Track> {
        self.voices().first().copied()
    }

    fn add_findings(&self, report: &mut Report, doubts: &mut Vec<String>, lead: &Track) {
        let checks = &self.settings.checks;
        let has_failed = !doubts.is_empty();
        for track in self.voices() {
            let is_lead = std::ptr::eq(track, lead);
            // What a short-lived worker keeps goes with it, and a launcher has no steps of its own.
            let is_peer =
                is_lead || (track.phase.stepping == lead.phase.stepping && track.step >= lead.step / 2);
            let lasted = track.heard - track.started >= (lead.heard - lead.started) / 2.0
                || track.step >= lead.step / 2;
            let mut found = Assessment::default();
            if checks.contains(&Check::Growth) && (is_peer || lasted) {
                found = growth::assess(track, &self.settings, self.room.bytes, has_failed);
            }
            if !is_peer {
                let least = if track.is(Stepping::Time) { 16 * MATERIAL } else { MATERIAL };
                found.findings.retain(|finding| finding.total_bytes >= least);
                found.notes.clear();
                found.doubt = found.doubt.filter(|_| {
                    track.window(0).is_some()
                        && track.grown_on_host() >= 64 * MATERIAL
                        && !track.is(Stepping::Time)
                });
            }
            found.findings.extend(growth::copy_on_write(track));
            for finding in &mut found.findings {
                finding.bytes =
                    (finding.bytes as f64 * track.step as f64 / lead.step.max(1) as f64).round() as u64;
            }
            for (check, question) in [(Check::Release, Question::Release), (Check::Cycles, Question::Cycles)]
            {
                let answers = track.suspects(|asked| asked == question);
                let is_made = !answers.is_empty() || (!track.is(Stepping::Driven) && !track.marks.is_empty());
                if checks.contains(&check) {
                    found.findings.extend(largest_of_each_cause(
                        answers.iter().flat_map(|(_, suspects)| *suspects).map(|suspect| &suspect.finding),
                    ));
                    found.doubt = found
                        .doubt
                        .or((is_lead && !is_made).then(|| format!("The {check} check was not made.")));
                }
            }
            let is_asked_for = |question| question != Question::Release || checks.contains(&Check::Release);
            let error = track
                .answers
                .iter()
                .filter(|answer| is_asked_for(answer.question))
                .find_map(|answer| answer.outcome.as_ref().err());
            let error = error.map(|error| format!("stanch could not capture the heap: {error}."));
            let blind = track.incomplete.then(|| BLIND.to_owned());
            doubts.extend(
                error.iter().chain(&found.doubt).chain(&blind).cloned().chain(notes::on_driver(track)),
            );
            report
                .notes
                .extend(error.into_iter().chain(blind).chain(notes::on_driver(track)).chain(found.notes));
            if is_peer && found.findings.is_empty() && found.doubt.is_none() {
                let rss =
                    notes::on_rss(track).into_iter().chain(notes::on_reserved(track)).filter(|_| is_lead);
                report.notes.extend(rss.chain(notes::on_other_checks(track, checks)));
            }
            found.findings.into_iter().for_each(|finding| merge(&mut report.findings, finding, track));
        }
        if !report.findings.is_empty() {
            report.notes.retain(|note| !note.starts_with("RSS rose"));
        }
    }

    fn forecast(&self, report: &Report, lead: &Track) -> Option<Forecast> {
        let growing = || {
            report
                .findings
                .iter()
                .filter(|finding| finding.check == Check::Growth && finding.held_by != HeldBy::CopyOnWrite)
        };
        let of_device = |device: &str| {
            let mut rooms = self.processes.values().flatten().flat_map(|track| &track.device_room);
            let (limit, free_bytes) = match rooms.find(|(name, _)| name == device) {
                Some((name, room)) => (format!("the memory of {name}"), *room),
                None => (Some(self.room.limit.clone()).filter(|limit| !limit.is_empty())?, self.room.bytes),
            };
            let steps_left = free_bytes.checked_div(
                growing().filter(|finding| finding.device == device).map(|finding| finding.bytes).sum(),
            )?;
            let window = lead.window(0)?;
            let seconds_left = steps_left as f64 * lead.recent_seconds() / (window[3] - window[0]) as f64;
            Some(Forecast { steps_left, seconds_left, limit, free_bytes })
        };
        growing().filter_map(|finding| of_device(&finding.device)).min_by_key(|forecast| forecast.steps_left)
    }
}

const BLIND: &str = "stanch could not see every allocation: its ledger was not loaded, or gave up its tables for lack of memory.";

/// A program's collections each find the same rings again.
fn largest_of_each_cause<'a>(findings: impl Iterator<Item = &'a Finding>) -> Vec<Finding> {
    let mut findings: Vec<_> = findings.collect();
    findings.sort_by_key(|finding| Reverse(finding.bytes));
    let mut kept: Vec<Finding> = Vec::new();
    for finding in findings {
        if !kept.iter().any(|other| other.has_cause_of(finding)) {
            kept.push(finding.clone());
        }
    }
    kept
}

fn merge(findings: &mut Vec<Finding>, finding: Finding, track: &Track) {
    // Each rank has a device of its own, and the same leak on it.
    let is_same = |other: &&mut Finding| {
        (other.check, other.held_by, &other.cause) == (finding.check, finding.held_by, &finding.cause)
            && (other.device == finding.device
                || (other.device != "cpu"
                    && finding.device != "cpu"
                    && !other.processes.contains(&track.process())))
    };
    match findings.iter_mut().find(is_same) {
        Some(whole) => {
            whole.bytes += finding.bytes;
            whole.total_bytes += finding.total_bytes;
            whole.processes.push(track.process());
        }
        None => findings.push(Finding { processes: vec![track.process()], ..finding }),
    }
}

fn series(track: &Track) -> impl Iterator<Item = Series> {
    let is_worth_a_chart = |(_, points): &(&String, &Vec<(u64, u64)>)| {
        points.len() > 1 && points.iter().any(|point| point.1 > 0)
    };
    track.series.iter().filter(is_worth_a_chart).map(|(name, points)| {
        let mut thinned: Vec<_> =
            points.iter().copied().step_by(points.len().div_ceil(MOST_POINTS)).collect();
        thinned.extend(points.last().filter(|&last| thinned.last() != Some(last)));
        let trend = track.window(0).filter(|_| name != kind::RSS).map(|window| trend::trend(points, window));
        Series {
            process: track.process(),
            kind: name.clone(),
            points: thinned,
            trend: if let Some(Trend::Rising(rate)) = trend { Some(rate) } else { None },
        }
    })
}
