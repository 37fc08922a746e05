//! Follows the levels of every process of a run, tells each what to do next, and gives the verdict.
//!
//! It is a pure state machine: the command line feeds it from a socket, and the Python API directly.

mod conclude;
mod growth;
mod notes;
mod schedule;
#[cfg(test)]
mod tests;
mod track;
mod trend;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use stanch_heap::protocol::{self, Order, Question, Stepping};

pub use self::growth::MATERIAL;
use self::schedule::Situation;
use self::track::Track;
use crate::explain::Suspect;
use crate::report::{Check, HeldBy};

pub type Message = protocol::Message<Suspect>;
pub type Answer = protocol::Answer<Suspect>;

const MIB: u64 = 1 << 20;
/// A process that has been silent for this long has ended, or takes no steps any more.
const SILENCE_SECONDS: f64 = 5.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub checks: Vec<Check>,
    pub tolerance: u64,
    pub steps: Option<u64>,
    pub seconds: Option<f64>,
}

/// The memory that is left on the host.
#[derive(Clone, Debug)]
pub struct Room {
    pub bytes: u64,
    /// Such as "the cgroup's limit". Empty when it is not known.
    pub limit: String,
}

#[derive(Default)]
pub struct Ending {
    pub sentence: Option<String>,
    pub is_failure: bool,
}

pub struct Watch {
    settings: Settings,
    pub room: Room,
    /// The phases of each process, oldest first.
    processes: BTreeMap<u32, Vec<Track>>,
    failures: Vec<String>,
    is_driven: bool,
    has_stopped: bool,
}

impl Watch {
    pub fn new(settings: Settings) -> Self {
        let room = Room { bytes: u64::MAX, limit: String::new() };
        Self {
            settings,
            room,
            processes: BTreeMap::new(),
            failures: Vec::new(),
            is_driven: false,
            has_stopped: false,
        }
    }

    /// `now` is in seconds from the start of the run.
    pub fn hear(&mut self, pid: u32, message: Message, now: f64) -> Order {
        if let Message::Phase(phase) = &message {
            self.is_driven |= phase.stepping == Stepping::Driven;
            let phases = self.processes.entry(pid).or_default();
            phases.retain(|track| track.step >= 16);
            phases.push(Track { pid, phase: phase.clone(), started: now, ..Track::default() });
        }
        if let Message::Failed(why) = message {
            self.failures.push(why);
            return Order::default();
        }
        let pending = self.processes.values().flatten().map(|track| track.schedule.pending).sum();
        let Some(phases) = self.processes.get_mut(&pid) else {
            return Order { next: u64::MAX, headroom: u64::MAX, ..Order::default() };
        };
        let index = match &message {
            Message::Answer(answer) => phases.iter().rposition(|track| track.phase.number == answer.phase),
            _ => phases.len().checked_sub(1),
        };
        let Some(track) = index.map(|index| &mut phases[index]) else { return Order::default() };
        // A worker's batches and the clock's ticks are not the steps that the user counts.
        let is_limited = !track.is(Stepping::Batch)
            && !track.is(Stepping::Time)
            && track.is(Stepping::Driven) == self.is_driven;
        let situation = Situation {
            settings: &self.settings,
            last_step: self.settings.steps.filter(|_| is_limited),
            is_time_up: self.settings.seconds.is_some_and(|seconds| now >= seconds),
            is_driven: self.is_driven,
            host_room: self.room.bytes,
            pending,
        };
        let mut order = match message {
            Message::Phase(_) => track.first_order(&situation),
            Message::Levels(levels) => {
                track.absorb(&levels);
                track.heard = now;
                track.next_order(&levels, &situation)
            }
            Message::Answer(answer) => {
                let question = answer.question;
                track.schedule.pending = track.schedule.pending.saturating_sub(1);
                track.answers.push(answer);
                track.note_answer(question, &situation);
                track.schedule.order.clone()
            }
            Message::Capturing(_) | Message::Failed(_) => {
                track.schedule.pending += 1;
                track.schedule.order.clone()
            }
        };
        let (is_driven, may_stop) = (track.is(Stepping::Driven), is_limited);
        order.stop &= may_stop;
        if is_driven && order.ask.is_none() {
            order.stop |=
                self.settings.steps.is_none() && self.settings.seconds.is_none() && self.is_decided(now);
            order.ask = (order.stop && self.wants_release_hint()).then_some(Question::Release);
            order.wait = true;
        }
        self.has_stopped |= order.stop;
        order
    }

    fn current(&self) -> impl Iterator<Item = &Track> {
        self.processes.values().filter_map(|phases| phases.last())
    }

    /// Whether a driven run can end: every process is decided, or one has shown a leak.
    fn is_decided(&self, now: f64) -> bool {
        let has_say = |track: &&Track| {
            let lives_on = now - track.heard < SILENCE_SECONDS && track.step > 0 && !self.has_outrun(track);
            track.is(Stepping::Driven) || (!track.is(Stepping::Time) && lives_on)
        };
        self.current().filter(has_say).all(|track| track.schedule.is_decided)
            || (self.current().any(|track| {
                track.schedule.is_decided && !track.answers.is_empty() && track.marks.len() >= 4
            }) && self
                .conclude(Ending::default())
                .findings
                .iter()
                .any(|finding| finding.check == Check::Growth && finding.held_by != HeldBy::Unknown))
    }

    /// Whether the driven process has gone on for much longer than this one, as when each call starts its own workers.
    fn has_outrun(&self, other: &Track) -> bool {
        let driven = self.current().find(|track| track.is(Stepping::Driven));
        driven.is_some_and(|driven| {
            other.started - driven.started > (driven.heard - driven.started) / 2.0
                || driven.step > 256 * other.step
        })
    }

    fn wants_release_hint(&self) -> bool {
        let is_moot = |track: &Track| {
            track.has_gone_blind || track.answers.iter().any(|answer| answer.question == Question::Release)
        };
        !self.current().any(is_moot) && self.conclude(Ending::default()).findings.is_empty()
    }

    /// Whether some process has been told to stop.
    pub fn has_stopped(&self) -> bool {
        self.has_stopped
    }

    /// Whether `--steps` waits for steps that no process has been seen to take.
    pub fn lacks_steps(&self) -> bool {
        self.settings.steps.is_some() && self.current().all(|track| track.is(Stepping::Time))
    }

    /// The steps so far, and the live bytes of the process that takes them.
    pub fn progress(&self) -> Option<(u64, u64)> {
        let track = self
            .current()
            .filter(|track| !track.is(Stepping::Batch))
            .max_by_key(|track| (track.phase.stepping, track.step))?;
        Some((track.step, track.level()))
    }
}
