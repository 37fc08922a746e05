//! Decides which site counts. A better sort of step replaces a worse one, and a new stage begins.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use rustc_hash::FxHashMap;
use stanch_abi::cpython::size::CODE_UNIT;
use stanch_analysis::protocol::{Occasion, Stage, Stepping};
use stanch_analysis::report::{Process, Service, StepUnit};
use stanch_capture::{frame_ends, running};

use super::chosen::{self, Chosen, Target};
use super::event_loops;
use super::events::{Events, Wanted};
use super::filling::{self, Filling, Round};
use super::loops::{Opcodes, lines_of};
use super::optimizers::Optimizers;
use super::own_code::OwnCode;
use super::replays::{CALLS_TO_TAKE_OVER, Streak};
use super::services::{self, Services};
use super::sites::{CodeId, Position, Role, Site, Sites, file_of};
use super::torch::{self, StepFunction};
use super::{Agent, Finder};
use crate::agent::visit;
use crate::hooks::Hooks;

/// A frame with fewer steps than this in it is part of a step, and holds nothing that builds up.
const FEWEST_STEPS_IN_FRAME: u64 = 8;

/// What an event calls for.
pub enum Action {
    /// The place need not be reported again.
    Ignore,
    Listen,
    Step,
    EndFrame(Occasion),
}

pub struct Search {
    agent: Py<Agent>,
    finder: Option<Py<Finder>>,
    events: Events,
    is_listening: bool,
    sites: Sites,
    stepping: Stepping,
    chosen: Option<Chosen>,
    own_code: OwnCode,
    /// With the calls that each has had.
    torch_functions: FxHashMap<CodeId, (&'static StepFunction, u64)>,
    optimizers: Optimizers,
    services: Services,
    filling: Filling,
    /// Of replays while they are not the step, and of an optimizer's steps while replays are.
    streak: Streak,
    /// For the tracer, by code object: the address of its file's name, and whether it needs line events.
    met: FxHashMap<CodeId, (usize, bool)>,
    /// By the code of each frame whose end matters: the agent's steps when it last began or ended.
    ends: FxHashMap<CodeId, u64>,
    /// Whether the steps come without events, so that [`frame_ends`] must stand in for the tracer.
    has_untraced_steps: bool,
    /// Whether the next such step may be in a frame that is not watched yet.
    has_new_frames: bool,
}

impl Search {
    pub fn new(agent: &Bound<Agent>, step_at: Option<String>) -> PyResult<Self> {
        static OPCODES: PyOnceLock<Opcodes> = PyOnceLock::new();
        let py = agent.py();
        Ok(Self {
            agent: agent.clone().unbind(),
            finder: None,
            events: Events::choose(py)?,
            is_listening: true,
            sites: Sites::default(),
            stepping: Stepping::Time,
            chosen: step_at.map(Chosen::parse),
            own_code: OwnCode::new(OPCODES.get_or_try_init(py, || Opcodes::load(py))?),
            torch_functions: FxHashMap::default(),
            optimizers: Optimizers::default(),
            services: Services::new(),
            filling: Filling::default(),
            streak: Streak::default(),
            met: FxHashMap::default(),
            ends: FxHashMap::default(),
            has_untraced_steps: false,
            has_new_frames: false,
        })
    }

    pub fn start(&mut self, finder: &Bound<Finder>) -> PyResult<()> {
        let py = finder.py();
        self.finder = Some(finder.clone().unbind());
        self.agent.get().begin(
            py,
            Stage { step: StepUnit::Tick, ..Stage::default() },
            role(py, Stepping::Time),
        )?;
        self.events.start(finder, self.chosen.is_some())?;
        // A fork, or a process that stanch has attached to, goes on inside calls that have started already.
        let mut frames = running::own_stack(py).into_iter().chain(running::other_stacks(py));
        frames.try_for_each(|frame| self.meet(&frame.code).map(drop))
    }

    pub fn stop_listening(&mut self, py: Python) -> PyResult<()> {
        (self.is_listening, self.has_untraced_steps) = (false, false);
        frame_ends::stop(py);
        self.events.stop(py, self.sites.codes())
    }

    /// For steps that announce themselves.
    fn listen_only_to_ends(&mut self, py: Python) -> PyResult<()> {
        self.stop_listening(py)?;
        (self.has_untraced_steps, self.has_new_frames) = (self.events.is_tracer(), true);
        Ok(())
    }

    fn watch_new_frames(&mut self, py: Python) {
        if self.has_untraced_steps
            && std::mem::take(&mut self.has_new_frames)
            && let Some(finder) = &self.finder
        {
            frame_ends::watch(finder.bind(py), |code| self.ends.contains_key(&CodeId::of(code)));
        }
    }

    /// Leaves the time to the clock, if steps are being counted with a tracer. Returns whether it has. One for
    /// a step that the user has chosen stays, since it could not be put back on the other threads.
    pub fn stop_tracing(&mut self, py: Python) -> PyResult<bool> {
        let stage = Stage { step: StepUnit::Tick, ..Stage::default() };
        let stops = self.is_listening
            && self.events.is_tracer()
            && self.chosen.is_none()
            && self.agent.get().begin(py, stage, role(py, self.stepping))?;
        if stops { self.release(py).map(|()| true) } else { Ok(false) }
    }

    pub fn release(&mut self, py: Python) -> PyResult<()> {
        self.stop_listening(py)?;
        (self.finder, self.sites) = Default::default();
        self.events.release(py)
    }

    pub fn explicit_step(&mut self, py: Python) -> PyResult<Action> {
        if self.chosen.is_some() {
            return Ok(Action::Ignore);
        }
        if self.stepping != Stepping::Explicit {
            self.listen_only_to_ends(py)?;
            self.begin_other(py, Stepping::Explicit, StepUnit::Call("stanch.step()".into()), 0)?;
        }
        self.watch_new_frames(py);
        Ok(if self.stepping == Stepping::Explicit { Action::Step } else { Action::Listen })
    }

    pub fn start_call(&mut self, code: &Bound<PyAny>) -> PyResult<Action> {
        if self.sites.role((CodeId::of(code), Position::Start)).is_none() {
            // What a compiler runs while it is at work is no step.
            if running::is_evaluator_replaced(code.py()) {
                return Ok(Action::Listen);
            }
            self.meet(code)?;
        }
        self.reach(code, Position::Start)
    }

    pub fn needs_lines(&mut self, code: &Bound<PyAny>) -> PyResult<bool> {
        let file = code.getattr(intern!(code.py(), "co_filename"))?.as_ptr() as usize;
        if let Some(&(_, needs_lines)) = self.met.get(&CodeId::of(code)).filter(|(known, _)| *known == file) {
            return Ok(needs_lines);
        }
        let needs_lines = self.meet(code)?;
        self.met.insert(CodeId::of(code), (file, needs_lines));
        Ok(needs_lines)
    }

    pub fn reach(&mut self, code: &Bound<PyAny>, position: Position) -> PyResult<Action> {
        let (py, site) = (code.py(), (CodeId::of(code), position));
        let Some(role) = self.sites.role(site) else { return Ok(Action::Ignore) };
        if position == Position::Start && running::frames_running(code) > 1 {
            return Ok(Action::Listen);
        }
        if let Some(service) = self.services.service_of(site.0).filter(|_| position == Position::Start) {
            return self.reach_service(py, service);
        }
        match (role, self.torch_functions.get(&site.0).map(|(function, _)| function.stepping)) {
            (_, Some(Stepping::Replay)) => return self.step_by_replay(py),
            (Role::Step, Some(Stepping::Optimizer)) => {
                return self.step_by_optimizer(py, running::first_argument(py));
            }
            (Role::Step, _) => {
                self.services.note_other_step();
                return Ok(Action::Step);
            }
            (Role::Candidate, _) => {}
        }
        if running::is_evaluator_replaced(py) {
            Ok(Action::Listen)
        } else if self.torch_functions.contains_key(&site.0) {
            self.reach_torch(py, site)
        } else if self.chosen.is_some() {
            self.reach_chosen(py, site)
        } else if self.stepping < Stepping::Module {
            let steps = self.agent.get().steps();
            if let Some(winner) = self.own_code.reach(&mut self.sites, code, position, steps)?
                && self.begin(py, winner.stage.clone())?
            {
                self.own_code.count(&mut self.sites, winner, steps);
            }
            Ok(Action::Listen)
        } else {
            self.reach_between_steps(code, site)
        }
    }

    fn reach_service(&mut self, py: Python, service: Service) -> PyResult<Action> {
        if self.stepping > Stepping::Service {
            return Ok(Action::Ignore);
        }
        if self.stepping < Stepping::Service && self.services.takes_over(self.stepping) {
            self.begin_other(
                py,
                Stepping::Service,
                StepUnit::Service(service),
                services::CALLS_TO_PROVE - 1,
            )?;
        }
        Ok(if self.stepping == Stepping::Service { Action::Step } else { Action::Listen })
    }

    /// Whether a loop of the user's could take over, by [filling] a device.
    fn may_be_filled(&self) -> bool {
        self.stepping == Stepping::Optimizer && filling::level_on_devices() > 0
    }

    fn reach_between_steps(&mut self, code: &Bound<PyAny>, site: Site) -> PyResult<Action> {
        let (steps, is_heard) = (self.agent.get().steps(), site.1 != Position::Start && self.may_be_filled());
        match if is_heard { self.filling.note_round(site, steps) } else { Round::NotWorthHearing } {
            Round::Fills(rounds) => {
                if let Some(winner) = self.own_code.choose(code, site, rounds)?
                    && self.begin(code.py(), winner.stage.clone())?
                {
                    self.own_code.count(&mut self.sites, winner, steps);
                    let optimizers = self
                        .torch_functions
                        .iter()
                        .filter(|(_, (own, _))| own.stepping == Stepping::Optimizer);
                    optimizers
                        .for_each(|(&code, _)| self.sites.set((code, Position::Start), Role::Candidate));
                }
            }
            Round::Ordinary => {}
            Round::NotWorthHearing => {
                self.sites.remove(site);
                return Ok(Action::Ignore);
            }
        }
        Ok(Action::Listen)
    }

    pub fn step_by_optimizer(&mut self, py: Python, optimizer: usize) -> PyResult<Action> {
        if self.stepping == Stepping::Replay {
            // With more replays between its steps, they would only take over again.
            self.try_to_take_over(py, Stepping::Optimizer, StepUnit::OptimizerStep, CALLS_TO_TAKE_OVER - 1)?;
        }
        self.watch_new_frames(py);
        let ends_step = self.stepping == Stepping::Optimizer && self.optimizers.ends_step(optimizer);
        Ok(if ends_step { Action::Step } else { Action::Listen })
    }

    pub fn step_by_replay(&mut self, py: Python) -> PyResult<Action> {
        if self.stepping > Stepping::Optimizer {
            return Ok(Action::Ignore);
        }
        if self.stepping != Stepping::Replay {
            self.try_to_take_over(py, Stepping::Replay, StepUnit::GraphReplay, 0)?;
        }
        Ok(if self.stepping == Stepping::Replay { Action::Step } else { Action::Listen })
    }

    /// Makes this the step once it has come often enough, with no more than `between` other steps each time.
    fn try_to_take_over(
        &mut self,
        py: Python,
        stepping: Stepping,
        unit: StepUnit,
        between: u64,
    ) -> PyResult<()> {
        if self.streak.takes_over(self.agent.get().steps(), between) {
            self.streak = Streak::default();
            self.begin_other(py, stepping, unit, CALLS_TO_TAKE_OVER - 1)?;
        }
        Ok(())
    }

    pub fn end_call(&mut self, code: &Bound<PyAny>) -> PyResult<Action> {
        let (id, steps) = (CodeId::of(code), self.agent.get().steps());
        let inside = self.ends.remove(&id).map_or(0, |earlier| steps - earlier);
        if inside < FEWEST_STEPS_IN_FRAME {
            return Ok(Action::Ignore);
        }
        self.ends.insert(id, steps);
        self.has_new_frames = true;
        Ok(Action::EndFrame(if 2 * inside <= steps {
            Occasion::FrameEnding
        } else if event_loops::is_run_by(code)? {
            Occasion::EventLoopEnding
        } else {
            Occasion::LongFrameEnding
        }))
    }

    /// Sets the sites of a code object that is about to run. Returns whether some lie past its start.
    fn meet(&mut self, code: &Bound<PyAny>) -> PyResult<bool> {
        let (py, file) = (code.py(), file_of(code)?);
        let function = torch::step_function(code, &file)?;
        if let Some(function) =
            function.filter(|own| self.chosen.is_none() || own.stepping == Stepping::Batch)
        {
            let is_worker = torch::data_loader_worker(py).is_some();
            if function.may_follow(self.stepping) && is_worker == (function.stepping == Stepping::Batch) {
                self.torch_functions.entry(CodeId::of(code)).or_insert((function, 0));
                self.hear_calls(code)?;
            }
            return Ok(false);
        }
        if self.chosen.is_none() && self.stepping <= Stepping::Service && self.services.meet(code, &file)? {
            return self.hear_calls(code).map(|()| false);
        }
        match &self.chosen {
            Some(chosen) if !chosen.may_be_in(&file) => Ok(false),
            Some(Chosen { target: Target::Line(line), .. }) => self.hear_line(code, *line),
            Some(Chosen { target: Target::Function(name), .. }) => {
                if chosen::is_named(code, &file, name)? {
                    self.hear_calls(code)?;
                }
                Ok(false)
            }
            None if (self.stepping < Stepping::Module || self.may_be_filled())
                && Hooks::new(py)?.is_own_code(&file)? =>
            {
                self.release_unused(py);
                let has_loops = self.own_code.meet(&mut self.sites, code, &file, self.agent.get().steps())?;
                if has_loops {
                    self.events.hear(code, Wanted::Jumps)?;
                }
                Ok(has_loops)
            }
            None => Ok(false),
        }
    }

    fn release_unused(&mut self, py: Python) {
        let unused = self.sites.release_unused(py);
        if !unused.is_empty() {
            self.own_code.forget(&unused);
            self.services.forget(&unused);
            self.torch_functions.retain(|code, _| !unused.contains(code));
            self.ends.retain(|code, _| !unused.contains(code));
            unused.iter().for_each(|code| _ = self.met.remove(code));
        }
    }

    fn hear_calls(&mut self, code: &Bound<PyAny>) -> PyResult<()> {
        let site = (self.sites.keep(code), Position::Start);
        self.sites.set(site, Role::Candidate);
        self.events.hear(code, Wanted::Calls)
    }

    fn hear_line(&mut self, code: &Bound<PyAny>, line: isize) -> PyResult<bool> {
        let stretches = lines_of(code)?.into_iter().filter(|&(_, own)| own == line);
        let offsets: Vec<_> = stretches.flat_map(|(stretch, _)| stretch.step_by(CODE_UNIT)).collect();
        if offsets.is_empty() {
            return Ok(false);
        }
        let id = self.sites.keep(code);
        for position in if self.events.is_tracer() { offsets } else { vec![line] } {
            self.sites.set((id, Position::At(position)), Role::Candidate);
        }
        self.events.hear(code, Wanted::Lines).map(|()| true)
    }

    fn reach_torch(&mut self, py: Python, site: Site) -> PyResult<Action> {
        let Some((function, calls)) = self.torch_functions.get_mut(&site.0) else {
            return Ok(Action::Ignore);
        };
        *calls += 1;
        let function = *function;
        if *calls >= function.calls_to_prove && function.stepping > self.stepping {
            self.begin_other(py, function.stepping, function.unit.clone(), function.calls_to_prove - 1)?;
        }
        if function.stepping > self.stepping {
            return Ok(Action::Listen);
        }
        if function.stepping < self.stepping {
            self.sites.remove(site);
            return Ok(Action::Ignore);
        }
        self.sites.set(site, Role::Step);
        if function.stepping != Stepping::Optimizer {
            return Ok(Action::Step);
        }
        // Tracing slows all Python down, so the finder takes the place of the methods that mark steps.
        // It would stay there after a visit.
        if let Some(finder) =
            self.finder.as_ref().filter(|_| self.events.is_tracer() && !visit::is_under_way())
        {
            torch::replace_marks(finder.bind(py))?;
            self.listen_only_to_ends(py)?;
        }
        self.step_by_optimizer(py, running::first_argument(py))
    }

    fn reach_chosen(&mut self, py: Python, site: Site) -> PyResult<Action> {
        if let Some(chosen) = self.chosen.as_ref().filter(|_| self.stepping < Stepping::Batch) {
            let unit = if site.1 == Position::Start { StepUnit::Call } else { StepUnit::Line };
            self.begin_other(py, Stepping::Explicit, unit(chosen.place.clone()), 0)?;
        }
        if self.stepping != Stepping::Explicit {
            return Ok(Action::Listen);
        }
        self.sites.set(site, Role::Step);
        Ok(Action::Step)
    }

    /// Begins a stage whose step is not one that [`OwnCode`] has chosen.
    fn begin_other(
        &mut self,
        py: Python,
        stepping: Stepping,
        step: StepUnit,
        missed_steps: u64,
    ) -> PyResult<()> {
        if self.begin(py, Stage { stepping, step, missed_steps })? {
            self.own_code.stop_counting(&mut self.sites, self.agent.get().steps());
            for (&code, _) in self.torch_functions.iter().filter(|(_, (own, _))| !own.may_follow(stepping)) {
                self.sites.remove((code, Position::Start));
            }
        }
        Ok(())
    }

    /// False when the agent is in the middle of a report, so that it must be tried again.
    fn begin(&mut self, py: Python, stage: Stage) -> PyResult<bool> {
        let stepping = stage.stepping;
        if !self.agent.get().begin(py, stage, role(py, stepping))? {
            return Ok(false);
        }
        (self.stepping, self.has_new_frames) = (stepping, true);
        // Most leaks go with a frame that the steps run inside, so the heap is looked at before it ends.
        for frame in running::own_stack(py) {
            if Hooks::new(py)?.is_own_code(&file_of(&frame.code)?)? || event_loops::is_run_by(&frame.code)? {
                self.ends.entry(self.sites.keep(&frame.code)).or_insert(self.agent.get().steps());
                self.events.hear(&frame.code, Wanted::Returns)?;
            }
        }
        Ok(true)
    }
}

pub fn role(py: Python, stepping: Stepping) -> String {
    let is_main = || {
        visit::is_to_main_process()
            || std::env::var("STANCH_PID") == Ok(std::os::unix::process::parent_id().to_string())
    };
    match (torch::data_loader_worker(py), std::env::var("RANK")) {
        (Some(worker), _) => format!("DataLoader worker {worker}"),
        (_, Ok(rank)) if std::env::var_os("WORLD_SIZE").is_some() => format!("{}{rank}", Process::RANK),
        _ if is_main() => Process::MAIN.into(),
        _ => (stepping == Stepping::Service)
            .then(|| services::worker_name(py))
            .flatten()
            .unwrap_or("child".into()),
    }
}
