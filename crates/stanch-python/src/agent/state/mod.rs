//! What the agent does at a step, at a tick and in a report.

mod captures;
mod cycles;
mod gears;
mod holders;
mod levels;

use std::time::{Duration, Instant};

use pyo3::prelude::*;
use stanch_analysis::protocol::{Capture, Message, Occasion, Order, Progress, Recording, Stage, Stepping};
use stanch_analysis::report::Doubt;
use stanch_analysis::watch::policy::{FEWEST_COUNTED, FIRST_LOOK};
use stanch_capture::running::on_main_thread;
use stanch_capture::{ForkedCopy, ledger, resources};
use stanch_heap::resources::Resource;
use stanch_heap::stores::Lookout;

use super::link::{Silence, SupervisorLink};
use super::recorder::Recorder;
use super::stopwatch::Times;
use super::tables::{Moment, Peak};
use super::{exit_hook, life, probing};
use crate::blocks::{self, Blocks};
use crate::devices::Headroom;
use crate::epochs::{self, Lease};
use crate::hooks::Hooks;
use crate::scoped::cycles::CollectionHook;
use crate::{fault, recording, stacks};

const HEARTBEAT: Duration = Duration::from_millis(250);
const IDLE_HEARTBEAT: Duration = Duration::from_secs(1);

pub struct State {
    pub link: SupervisorLink,
    blocks: Blocks,
    /// The last epoch of the parent, if this process is a fork.
    epoch_of_fork: Option<u16>,
    role: String,
    /// A process says hello with its first report, so that a short-lived one costs nothing.
    has_said_hello: bool,
    pub recorder: Recorder,
    pub order: Order,
    reported: Instant,
    /// The highest level at which the end of a frame has been reported in this stage.
    level_at_frame_end: u64,
    descriptors_at_frame_end: u32,
    /// The live bytes after the latest collection of a function.
    level_after_collection: Option<u64>,
    headroom: Headroom,
    /// Whether the supervisor has been told that the ledger does not see a device.
    has_device_doubt: bool,
    /// The resident bytes of mappings before a function's first call. No total counts them by birth.
    mapped_at_start: u64,
    first_step_left_payload: bool,
    /// The cycles check of a program, and the process's seconds when it last looked for garbage.
    cycles: Option<(Py<CollectionHook>, f64)>,
    background_captures: Vec<(Capture, ForkedCopy)>,
    /// What a function is to be probed for, once it has been told to stop.
    pub lookouts: Vec<(String, Lookout)>,
    /// None unless the user has asked for the holders at the peak.
    peak: Option<Peak>,
    /// How many requests a device has refused, and whether the latest has a table.
    refusals: (u64, bool),
    /// It has yet to shift up for its first reading.
    is_starting: bool,
    rss_read: Instant,
    pub is_over: bool,
    pub is_exiting: bool,
    /// The time for which stanch was to stay attached is up.
    pub must_leave: bool,
    _lease: Lease,
}

impl State {
    pub fn new(link: SupervisorLink, blocks: Blocks, is_forked: bool) -> Self {
        let _lease = Lease::take();
        Self {
            link,
            blocks,
            epoch_of_fork: is_forked.then(epochs::after_fork),
            role: String::new(),
            has_said_hello: false,
            recorder: Recorder::new(),
            order: Order::carry_on(),
            reported: Instant::now(),
            level_at_frame_end: 0,
            descriptors_at_frame_end: 0,
            level_after_collection: None,
            headroom: Headroom::default(),
            has_device_doubt: false,
            mapped_at_start: 0,
            first_step_left_payload: false,
            cycles: None,
            background_captures: Vec::new(),
            lookouts: Vec::new(),
            peak: None,
            refusals: (0, false),
            is_starting: recording::state() == Recording::Paused,
            rss_read: Instant::now(),
            is_over: false,
            is_exiting: false,
            must_leave: false,
            _lease,
        }
    }

    /// A fault of stanch's own ends the watch, and never the workload.
    pub fn guarded(&mut self, py: Python, work: impl FnOnce(&mut Self) -> PyResult<()>) -> PyResult<()> {
        if self.is_over {
            return Ok(());
        }
        if let Err(doubt) = fault::contain(py, || work(self))? {
            self.give_up(doubt);
        }
        Ok(())
    }

    pub fn give_up(&mut self, doubt: Doubt) {
        if !std::mem::replace(&mut self.is_over, true) {
            // The fault may lie in a local supervisor, which would then panic again.
            let _ = fault::catch_panic(|| self.tell(Message::Doubt(doubt)));
            stacks::OF_AGENT.set(None);
        }
    }

    pub fn is_function(&self) -> bool {
        self.recorder.stepping == Stepping::Driven
    }

    pub fn begin(&mut self, py: Python, stage: Stage, role: String) -> PyResult<()> {
        let is_function = stage.stepping == Stepping::Driven;
        if is_function {
            self.mapped_at_start = blocks::mapped_bytes();
            self.blocks.date_new_blocks(&Hooks::new(py)?)?;
        }
        if !self.blocks.has_totals() {
            self.tell(Message::Doubt(Doubt::NoLedger));
        }
        if self.recorder.has_begun() {
            self.shift_up_at_start(py);
        }
        self.recorder.reading.read_ledger();
        self.recorder.begin_stage(stage)?;
        self.follow_savers();
        (self.role, self.level_at_frame_end) = (role, self.recorder.reading.total());
        self.descriptors_at_frame_end = resources::count(Resource::Descriptors);
        (self.order.next, self.order.collect) = (self.recorder.steps + 1, is_function);
        Ok(())
    }

    pub fn step(&mut self, py: Python, count: u64) -> PyResult<()> {
        self.shift_up_at_start(py);
        let now = Instant::now();
        // Dynamo would try to compile the Python that a report calls.
        let may_call = self.is_function() || !stanch_capture::is_evaluator_replaced(py);
        let mut is_due = self.recorder.steps + count >= self.order.next;
        if !self.blocks.has_totals() {
            // An inventory is far too slow to take for its own sake, so only a report ends an epoch.
            self.recorder.steps += count;
            return if is_due { self.report(py, Occasion::Step, true) } else { Ok(()) };
        }
        self.recorder.reading.read_ledger();
        let ends_epoch = self.recorder.note_steps(count, now);
        self.note_peak(py, Moment::AtStep)?;
        self.headroom.note_step(self.recorder.steps_in_stage());
        is_due |=
            now - self.reported >= HEARTBEAT || self.is_level_unexpected() || self.is_rss_unexpected(now);
        is_due |= !self.is_function() && probing::end_step(py);
        if is_due && may_call {
            self.report(py, Occasion::Step, ends_epoch)
        } else if ends_epoch {
            // Reports come by the clock, so with those alone a slow machine would see more of the driver.
            let more = self.headroom.ask_driver(py);
            self.recorder.end_epoch(more)
        } else {
            Ok(())
        }
    }

    /// In the middle of a step the level says nothing, so it is only read in a stall.
    pub fn tick(&mut self, py: Python) -> PyResult<()> {
        if stanch_capture::is_evaluator_replaced(py) {
            return Ok(());
        }
        self.shift_up_at_start(py);
        self.note_peak(py, Moment::OnClock)?;
        let (mut is_due, mut ends_epoch) = (self.reported.elapsed() >= IDLE_HEARTBEAT, false);
        if self.recorder.is_stalled() {
            self.recorder.reading.read_ledger();
            ends_epoch = self.recorder.note_tick();
            if self.recorder.stepping == Stepping::Time {
                probing::end_tick();
            }
            let is_preparing = self.order.stacks == Some(0);
            is_due |= !self.has_said_hello || is_preparing || self.is_level_unexpected();
            is_due |= self.is_rss_unexpected(Instant::now());
        }
        match (is_due, ends_epoch) {
            (true, _) => self.report(py, Occasion::Tick, ends_epoch),
            (false, true) => self.recorder.end_epoch(Vec::new()),
            (false, false) => Ok(()),
        }
    }

    pub fn report_at_once(&mut self, py: Python) -> PyResult<()> {
        self.report(py, Occasion::Tick, true)
    }

    pub fn before_frame_ends(&mut self, py: Python, occasion: Occasion) -> PyResult<()> {
        let level = blocks::totals();
        let level = (level.python + level.native + level.tensor + level.on_devices).max(0) as u64;
        let descriptors = resources::count(Resource::Descriptors);
        let has_risen = level >= self.level_at_frame_end + FIRST_LOOK
            || u64::from(descriptors) >= u64::from(self.descriptors_at_frame_end) + FEWEST_COUNTED;
        if (!has_risen && occasion == Occasion::FrameEnding) || stanch_capture::is_evaluator_replaced(py) {
            return Ok(());
        }
        (self.level_at_frame_end, self.descriptors_at_frame_end) =
            (level.max(self.level_at_frame_end), descriptors.max(self.descriptors_at_frame_end));
        self.report(py, occasion, true)
    }

    /// The hook may be registered many times over, and only its first call comes before the others.
    pub fn before_exit_handlers(&mut self, py: Python) -> PyResult<()> {
        let is_first = !std::mem::replace(&mut self.is_exiting, true);
        if is_first && self.has_said_hello { self.report(py, Occasion::Exiting, true) } else { Ok(()) }
    }

    pub fn finish(&mut self, py: Python) -> PyResult<()> {
        self.end_cycles_check(py)?;
        self.note_peak(py, Moment::AtStep)?;
        self.peak.take().inspect(|_| Peak::stop_ringing());
        let is_worth_a_word = self.has_said_hello || self.epoch_of_fork.is_none();
        if self.recorder.has_begun() && is_worth_a_word {
            self.report(py, Occasion::Last, true)?;
        }
        self.is_over = true;
        stacks::OF_AGENT.set(None);
        Ok(())
    }

    /// Whether a copy may still share the pages of this process.
    pub fn has_copies(&self) -> bool {
        !self.background_captures.is_empty()
    }

    pub fn take_copies(&mut self) -> Vec<ForkedCopy> {
        self.background_captures.drain(..).map(|(_, copy)| copy).collect()
    }

    fn is_level_unexpected(&self) -> bool {
        !(self.order.expected.0..=self.order.expected.1).contains(&self.recorder.reading.total())
    }

    /// Sends a message that calls for no new order.
    pub fn tell(&mut self, message: Message) {
        let _ = self.link.exchange(&message);
    }

    fn report(&mut self, py: Python, occasion: Occasion, mut ends_epoch: bool) -> PyResult<()> {
        fault::inject("report");
        let (hooks, pause) = (Hooks::new(py)?, Times::now());
        let mut progress = Progress {
            role: self.role.clone(),
            occasion,
            limits: resources::limits(),
            recording: recording::state(),
            ..Progress::default()
        };
        let more = self.measure(&hooks, &mut progress)?;
        progress.stages = std::mem::take(&mut self.recorder.unsent_stages);
        progress.samples = std::mem::take(&mut self.recorder.unsent_samples);
        let sample = self.recorder.sample(pause, more);
        progress.samples.pop_if(|unsent| unsent.epoch == sample.epoch);
        progress.samples.push(sample);
        let is_checkpoint = self.recorder.steps >= self.order.next;
        // Nothing that is sent after the last report is waited for.
        if !self.is_function() {
            probing::conclude(&hooks, occasion == Occasion::Last)?
                .into_iter()
                .for_each(|seen| self.tell(Message::Stored(seen)));
        }
        self.send_progress(progress);
        self.reap_captures();
        self.check_cycles(&hooks, is_checkpoint, occasion)?;
        let mut must_stop = self.order.stop;
        while let Some(question) = self.order.ask.take() {
            self.must_leave |= self.order.leave;
            self.capture(&hooks, question)?;
            (ends_epoch, must_stop) = (true, must_stop || self.order.stop);
        }
        self.order.stop = must_stop;
        self.must_leave |= self.order.leave;
        if let Some(gear) = self.order.gear.filter(|_| occasion != Occasion::Last) {
            let before = recording::state();
            self.shift(py, gear);
            ends_epoch |= recording::state() != before;
        }
        life::follow_gear(py);
        self.begin_probe(py, occasion);
        ledger::get().inspect(|ledger| (ledger.partial.follow_new_libraries)());
        if !self.is_function() && !self.is_exiting && occasion != Occasion::Last {
            let _ = exit_hook::keep_in_front(py);
        }
        stacks::OF_AGENT.set(self.order.stacks);
        if let Some((ledger, birth)) = ledger::get().zip(self.order.old_until) {
            (ledger.set_old_until)(birth);
        }
        self.recorder.end_pause(pause);
        self.reported = Instant::now();
        if ends_epoch { self.recorder.end_reported_epoch() } else { Ok(()) }
    }

    fn begin_probe(&mut self, py: Python, occasion: Occasion) {
        match std::mem::take(&mut self.order.probe) {
            lookouts if lookouts.is_empty() => {}
            lookouts if self.is_function() => self.lookouts = lookouts,
            // To ask for events calls the program's audit hooks, which the clock's thread must not.
            lookouts if occasion == Occasion::Tick => {
                on_main_thread(move |py| {
                    probing::begin(py, lookouts);
                    Ok(())
                });
            }
            lookouts => probing::begin(py, lookouts),
        }
    }

    fn send_progress(&mut self, progress: Progress) {
        self.introduce();
        let message = Message::Progress(progress);
        let reply = if self.has_said_hello { self.link.exchange(&message) } else { Err(Silence::Unsent) };
        match (reply, message) {
            (Ok((order, _)), _) => self.order = order,
            // It may get through later, so it keeps what it had to say.
            (Err(Silence::Unsent | Silence::Unanswered), Message::Progress(progress)) => {
                (self.recorder.unsent_stages, self.recorder.unsent_samples) =
                    (progress.stages, progress.samples);
                self.order = Order::carry_on();
            }
            // Without its supervisor a program runs on, unwatched.
            (Err(_), _) => (self.order, self.is_over) = (Order::carry_on(), true),
        }
    }

    pub fn introduce(&mut self) {
        self.has_said_hello =
            self.has_said_hello || !matches!(self.link.exchange(&Message::Hello), Err(Silence::Unsent));
    }
}
