//! Follows every process of a run, tells each what to do next, and gives the verdict on growth.
//!
//! Each process has one [`timeline`] for its whole life. The [`scheduler`] reads its levels and decides
//! when to look at the heap. The looks give each holder a [`history`], and the [`judge`] reads that
//! beside the timeline. All of it is a pure function of the events, and [`policy`] has the thresholds.

mod assessment;
mod conclude;
mod counts;
pub mod epoch_clock;
mod forecast;
mod gears;
mod history;
mod judge;
mod notes;
mod pattern;
pub mod policy;
mod post_mortem;
mod probes;
mod process;
mod scheduler;
mod shifting;
mod tables;
mod timeline;
mod unexplained;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use stanch_heap::levels::MemoryKind;

use self::assessment::Assessment;
use self::policy::{LONGEST_OVERSTAY, MATERIAL, MOST_ENDED_PROCESSES, SHARE_OF_COUNT_LIMIT};
use self::process::Followed;
use self::scheduler::{Evidence, Situation};
use crate::protocol::{Message, Occasion, Order, Progress, Question, Stepping};
use crate::report::{Check, Doubt, FrontEnd, HeldBy, Limit, Note, Process, TakenAt};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    pub front_end: FrontEnd,
    /// The name of the machine.
    pub host: String,
    pub checks: Vec<Check>,
    /// Bytes a step, if the user gave any.
    pub tolerance: Option<u64>,
    pub steps: Option<u64>,
    pub seconds: Option<f64>,
    /// The processes were running already, and are left running when the time is up.
    #[serde(default)]
    pub is_attached: bool,
}

/// The memory that is left on the host.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AvailableMemory {
    pub bytes: u64,
    pub limit: Limit,
}

/// All that reaches the watch from outside, so that a log of these replays a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    pub pid: u32,
    /// From the start of the run.
    pub seconds: f64,
    /// None when it was not read again for this message.
    pub available: Option<AvailableMemory>,
    pub message: Message,
}

pub struct Watch {
    settings: Settings,
    available: Option<AvailableMemory>,
    /// In the order in which they first reported.
    processes: Vec<Followed>,
    /// The latest process with each pid, by its place among them.
    places: BTreeMap<u32, usize>,
    /// The place of the process in which stanch calls a function, if there is one.
    function: Option<usize>,
    doubts: Vec<Doubt>,
    notes: Vec<Note>,
    now: f64,
    has_stopped: bool,
    /// How many processes that had ended have been dropped.
    forgotten: u64,
    /// The processes that are to take a table of holders at their next report.
    holders_wanted: BTreeSet<u32>,
}

impl Watch {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            available: None,
            processes: Vec::new(),
            places: BTreeMap::new(),
            function: None,
            doubts: Vec::new(),
            notes: Vec::new(),
            now: 0.0,
            has_stopped: false,
            forgotten: 0,
            holders_wanted: BTreeSet::new(),
        }
    }

    pub fn on_event(&mut self, event: Event) -> Order {
        let Event { pid, seconds, available, message } = event;
        (self.now, self.available) = (seconds, available.or(self.available.take()));
        let place = match (&message, self.places.get(&pid).copied()) {
            (Message::Doubt(doubt), _) => {
                self.doubts.extend((!self.doubts.contains(doubt)).then(|| doubt.clone()));
                return Order::carry_on();
            }
            (Message::HoldersWanted, _) => {
                self.holders_wanted.insert(pid);
                return Order::carry_on();
            }
            (Message::Hurry, _) => {
                self.settings.seconds = Some(seconds);
                return Order::carry_on();
            }
            (Message::Hello, earlier) => self.add_process(pid, earlier),
            (_, Some(place)) => place,
            (_, None) => return Order::carry_on(),
        };
        let is_obeyed = match &message {
            Message::Progress(progress) => progress.occasion != Occasion::Last,
            Message::Answer(answer) => {
                !answer.is_from_background && !matches!(answer.capture.question, Question::Holders { .. })
            }
            _ => false,
        };
        let order = self.on_message(place, message);
        let order = if self.processes[place].scheduler.awaits_verdict() && order.ask.is_none() {
            self.decide_on_function(place)
        } else {
            order
        };
        let mut order = if is_obeyed { self.with_probe(place, order) } else { order };
        let followed = &self.processes[place];
        if is_obeyed && !followed.is_blind {
            order.expected.1 = order.expected.1.min(followed.tables.report_by(&followed.timeline));
        }
        self.has_stopped |= order.stop && order.probe.is_empty();
        self.settle_if_over(place);
        order
    }

    /// A program is probed as it runs on. A function is called a few more times after its verdict, unless the
    /// user has set a limit.
    fn with_probe(&mut self, place: usize, order: Order) -> Order {
        let is_limited = self.settings.steps.is_some() || self.settings.seconds.is_some();
        let followed = &self.processes[place];
        let may_probe = order.ask.is_none()
            && if followed.is_function() {
                order.stop && !is_limited && !self.situation(place).is_in_danger
            } else {
                !order.stop
            };
        if may_probe { Order { probe: self.processes[place].probes.start(), ..order } } else { order }
    }

    fn add_process(&mut self, pid: u32, earlier: Option<usize>) -> usize {
        // It has run another program in its place, or its pid has been used again.
        if let Some(earlier) = earlier {
            self.processes[earlier].exited.get_or_insert(self.now);
        }
        let mut followed = Followed::default();
        (followed.process, followed.started, followed.heard) =
            (Process { pid, ..Process::default() }, self.now, self.now);
        self.processes.push(followed);
        self.places.insert(pid, self.processes.len() - 1);
        self.processes.len() - 1
    }

    fn on_message(&mut self, place: usize, message: Message) -> Order {
        let followed = &mut self.processes[place];
        match message {
            Message::Progress(progress) => {
                followed.heard = self.now;
                followed.has_signed_off |= progress.occasion == Occasion::Last;
                followed.on_progress(&progress);
                self.function = self.function.or(followed.is_function().then_some(place));
                let situation = self.situation(place);
                let followed = &mut self.processes[place];
                if followed.is_blind {
                    return Order {
                        leave: self.settings.is_attached,
                        ..order_when_blind(followed, &situation, &progress)
                    };
                }
                let order = self.schedule(place, &progress, &situation);
                let followed = &mut self.processes[place];
                // A function is stopped long before its limit.
                let is_ending = matches!(progress.occasion, Occasion::Exiting | Occasion::Last);
                let may_ask = order.ask.is_none() && !is_ending && !situation.is_driven;
                let available = self.available.as_ref().map(|available| available.bytes);
                let ask = followed.tables.question(&followed.timeline, available, may_ask);
                let now = Question::Holders {
                    taken_at: TakenAt::Now,
                    level: followed.timeline.now().level_on_host(),
                };
                // A visit's table is taken at its end, so that it has what the findings have gained.
                let is_time =
                    !self.settings.is_attached || self.settings.seconds.is_none() || situation.is_time_up;
                let awaits_table = self.holders_wanted.contains(&followed.process.pid);
                let is_wanted =
                    may_ask && is_time && ask.is_none() && self.holders_wanted.remove(&followed.process.pid);
                // After its last look a process stays until that is answered, and has had a probe for its lines.
                let is_settled = followed.captures_under_way == 0
                    && order.ask.is_none()
                    && (followed.probes.is_idle() || !followed.has_finding)
                    && !awaits_table;
                let is_overdue =
                    self.settings.seconds.is_some_and(|seconds| self.now >= seconds + LONGEST_OVERSTAY);
                let leave = self.settings.is_attached
                    && followed.scheduler.has_stopped()
                    && (is_settled || is_overdue);
                return Order { ask: order.ask.or(ask).or(is_wanted.then_some(now)), leave, ..order };
            }
            Message::Capturing(_) => followed.captures_under_way += 1,
            Message::Answer(answer) => {
                let has_waited = !answer.is_from_background;
                if has_waited {
                    followed.heard = self.now;
                } else {
                    followed.captures_under_way = followed.captures_under_way.saturating_sub(1);
                }
                if let Question::Holders { taken_at: TakenAt::Now, .. } = answer.capture.question {
                    followed.tables.answered_at = self.now;
                }
                followed.on_answer(answer);
                self.take_stock(place);
                if has_waited {
                    let followed = &self.processes[place];
                    return followed.scheduler.plan(&followed.timeline, &self.situation(place));
                }
            }
            Message::CaptureDied(capture, error) => followed.on_capture_error(capture, error),
            Message::Checked(check, findings) => followed.checked.entry(check).or_default().extend(findings),
            Message::Refused(refusal) => {
                followed.tables.on_refusal(refusal, followed.timeline.now().steps, self.now)
            }
            Message::Note(note) => self.notes.push(note),
            Message::Stored(found) => {
                followed.probes.on_result(found);
                self.has_stopped |= followed.is_function();
            }
            Message::Exited => drop(followed.exited.get_or_insert(self.now)),
            Message::Hello
            | Message::Doubt(_)
            | Message::Entered
            | Message::Left
            | Message::HoldersWanted
            | Message::Hurry => {}
        }
        Order::carry_on()
    }

    fn assess(&self, followed: &Followed) -> Assessment {
        // Only a process that waits for others hands its work over, and a function's calls are its work.
        let is_parent = followed.process.role == Process::MAIN && !followed.is_function();
        let others = self.processes.iter().filter(|other| is_parent && !std::ptr::eq(*other, followed));
        let stints: Vec<_> = others.filter_map(|other| other.stint_for(followed)).collect();
        followed.assess(&self.settings, self.free_on_host(), &stints)
    }

    /// The first few processes keep their lives, for the charts.
    fn settle_if_over(&mut self, place: usize) {
        let followed = &self.processes[place];
        if place >= conclude::MOST_CHARTED_PROCESSES
            && followed.exited.is_some()
            && followed.captures_under_way == 0
        {
            let assessment = self.assess(followed);
            self.processes[place].settle(assessment);
            self.forget_one();
        }
    }

    /// Drops the oldest process that has ended and adds nothing to the latest, once there are too many.
    fn forget_one(&mut self) {
        let settled: Vec<_> =
            (0..self.processes.len()).filter(|&place| self.processes[place].is_settled()).collect();
        let (old, latest) = settled.split_at(settled.len().saturating_sub(MOST_ENDED_PROCESSES));
        let adds_nothing = |&&place: &&usize| {
            self.processes[place].is_covered_by(latest.iter().map(|&other| &self.processes[other]))
        };
        let Some(&place) = old.iter().find(adds_nothing) else { return };
        self.processes.remove(place);
        self.places.retain(|_, other| *other != place);
        self.places
            .values_mut()
            .chain(&mut self.function)
            .for_each(|other| *other -= usize::from(*other > place));
        self.forgotten += 1;
    }

    /// The scheduler looks less often once there is a finding, and records stacks while one lacks them.
    fn take_stock(&mut self, place: usize) {
        let leaks = self.assess(&self.processes[place]).leaks;
        let followed = &mut self.processes[place];
        followed.has_finding = !leaks.is_empty();
        followed.probes.on_leaks(&leaks);
        followed.lacks_stack = leaks
            .iter()
            .any(|leak| leak.finding.total_bytes >= MATERIAL / 4 && leak.finding.allocated_at.is_empty());
    }

    /// A function has had its last look. It stops, unless more calls would settle a doubt.
    fn decide_on_function(&mut self, place: usize) -> Order {
        let (report, situation) = (self.conclude(None), self.situation(place));
        let followed = &mut self.processes[place];
        let is_thin = |doubt: &Doubt| {
            matches!(
                doubt,
                Doubt::UnclearHolder { .. } | Doubt::UnclearCount { .. } | Doubt::UnexplainedRise { .. }
            )
        };
        let leaks: Vec<_> = report.findings.iter().filter(|finding| finding.check == Check::Growth).collect();
        // Descriptors and threads with no owner in Python may still be those of a pool that has yet to fill.
        let is_unheld = leaks
            .iter()
            .all(|leak| leak.count.is_none() && matches!(leak.held_by, HeldBy::Nothing | HeldBy::Cycle));
        let evidence = match (leaks.is_empty(), report.doubts.iter().any(is_thin)) {
            (true, true) => Evidence::Thin,
            (false, false) if is_unheld => Evidence::Unheld,
            _ => Evidence::Other,
        };
        let order = followed.scheduler.on_verdict(&followed.timeline, &situation, evidence);
        // A user does not know which check to ask for, so a clean run says what `release` would find.
        let wants_hint =
            order.stop && report.findings.is_empty() && !followed.checked.contains_key(&Check::Release);
        let first_call = followed.timeline.rows.iter().find(|row| row.steps == 1).filter(|_| wants_hint);
        Order { ask: first_call.map(|row| Question::FirstStep { epoch: row.epoch }), wait: true, ..order }
    }

    fn situation(&self, place: usize) -> Situation {
        let (followed, settings) = (&self.processes[place], &self.settings);
        // A worker's batches, a library's calls and the clock's ticks are not the steps that the user counts.
        let can_stop = match followed.timeline.stepping() {
            _ if settings.is_attached => false,
            Stepping::Time | Stepping::Function | Stepping::Batch => false,
            _ => self.function.is_none_or(|function| function == place),
        };
        // A function's workers leak on its behalf.
        let concerned =
            if followed.is_function() { &self.processes[..] } else { std::slice::from_ref(followed) };
        let concerned = || concerned.iter().filter(|other| other.exited.is_none());
        let grown = |other: &Followed| {
            other
                .timeline
                .series
                .keys()
                .filter(|kind| MemoryKind::is_live(kind))
                .map(|kind| other.timeline.grown(kind))
                .sum::<u64>()
        };
        Situation {
            wants_growth: settings.checks.contains(&Check::Growth),
            wants_cycles: settings.checks.contains(&Check::Cycles),
            last_step: settings.steps.filter(|_| can_stop),
            has_time_limit: settings.seconds.is_some(),
            is_time_up: settings.seconds.is_some_and(|seconds| self.now >= seconds),
            can_stop,
            is_driven: self.function.is_some(),
            is_in_danger: concerned().any(|other| other.is_in_danger(self.free_on_host())),
            is_short_of_counts: concerned().any(|other| other.has_taken_share(SHARE_OF_COUNT_LIMIT)),
            is_short_of_memory: self.is_short_of_memory(followed),
            grown: concerned().map(grown).sum(),
            captures_under_way: self.processes.iter().map(|other| other.captures_under_way).sum(),
            own_captures_under_way: followed.captures_under_way,
            has_finding: followed.has_finding,
            lacks_stack: followed.lacks_stack,
        }
    }

    /// A copy shares the pages of its process only until that writes to them.
    fn is_short_of_memory(&self, next: &Followed) -> bool {
        let copied = self.processes.iter().filter(|other| other.captures_under_way > 0).chain([next]);
        let at_stake: u64 = copied.map(|followed| followed.timeline.now().level_on_host()).sum();
        // A copy has an address space of its own.
        self.available.as_ref().is_some_and(|left| left.limit != Limit::AddressSpace && left.bytes < at_stake)
    }

    fn free_on_host(&self) -> u64 {
        self.available.as_ref().map_or(u64::MAX, |available| available.bytes)
    }

    /// Whether the function's driver, or an agent, has said what went wrong.
    pub fn knows_of_failure(&self) -> bool {
        !self.doubts.is_empty()
    }

    /// Whether the latest process with this pid has said that no further step will come.
    pub fn has_signed_off(&self, pid: u32) -> bool {
        self.places.get(&pid).is_some_and(|&place| self.processes[place].has_signed_off)
    }

    /// How many times a process has answered a wish for its table of holders.
    pub fn tables_on_request(&self) -> usize {
        self.processes.iter().map(|followed| followed.tables.on_request).sum()
    }

    /// Whether some process has been told to stop.
    pub fn has_stopped(&self) -> bool {
        self.has_stopped
    }

    /// Whether `--steps` waits for steps that no process has been seen to take.
    pub fn lacks_steps(&self) -> bool {
        self.settings.steps.is_some()
            && self.processes.iter().all(|followed| followed.timeline.stepping() <= Stepping::Function)
    }

    /// Whether some process has been told what its step is, and has taken one.
    pub fn has_explicit_steps(&self) -> bool {
        self.processes.iter().any(|followed| followed.timeline.stepping() == Stepping::Explicit)
    }

    /// Whether the process takes steps that would be a bad sign to stop coming.
    pub fn expects_steps_from(&self, pid: u32) -> bool {
        let stepping = self.places.get(&pid).map(|&place| self.processes[place].timeline.stepping());
        stepping.is_some_and(|stepping| stepping >= Stepping::Module && stepping != Stepping::Service)
    }

    /// The steps so far, and the live bytes of the process that takes them.
    pub fn progress(&self) -> Option<(u64, u64)> {
        let timelines = self
            .processes
            .iter()
            .map(|followed| &followed.timeline)
            .filter(|timeline| timeline.stepping() != Stepping::Batch);
        let now = timelines.max_by_key(|timeline| (timeline.stepping(), timeline.now().steps))?.now();
        Some((now.steps, now.level()))
    }
}

/// Nothing more can be learnt from it, so it only has to stop when it should.
fn order_when_blind(followed: &Followed, situation: &Situation, progress: &Progress) -> Order {
    let steps_before_stage =
        followed.timeline.now().steps - followed.timeline.steps_in(followed.timeline.now().stage);
    let next = situation.last_step.map_or(u64::MAX, |last| steps_before_stage + last);
    let is_due = situation.is_time_up || progress.samples.last().is_some_and(|sample| sample.steps >= next);
    let stop =
        progress.occasion == Occasion::Step && situation.can_stop && (followed.is_function() || is_due);
    Order { stop, next, ..Order::carry_on() }
}
