//! Finds the steps of a program that was not written for stanch.
//!
//! The interpreter reports calls and the jumps of loops as [`events`]. The [`search`] meets each code
//! object once, and makes [`sites`] of the places in it that could end a step. All other places are
//! switched off. One site counts at a time, and a better sort of step takes over as soon as it shows itself.
//!
//! These callbacks run in the middle of the program, so they run no bytecode and call nothing that the
//! program can replace. A signal handler cannot run inside them, and they need no room on Python's stack.

mod chosen;
mod event_loops;
mod events;
mod filling;
mod loops;
mod optimizers;
mod own_code;
mod replays;
mod search;
mod services;
mod sites;
mod torch;

use std::sync::Mutex;

use pyo3::exceptions::PyRecursionError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use stanch_capture::running::{CollectorPause, raise_later};
use stanch_capture::tracer::{self, Event};

pub use self::events::monitoring;
pub use self::search::role;
use self::search::{Action, Search};
use self::sites::Position;
use super::Agent;
use crate::fault;

#[pyclass(frozen, module = "stanch._native")]
pub struct Finder {
    agent: Py<Agent>,
    search: Mutex<Search>,
}

impl Finder {
    pub fn start<'py>(agent: &Bound<'py, Agent>, step_at: Option<String>) -> PyResult<Bound<'py, Self>> {
        let py = agent.py();
        let search = Mutex::new(Search::new(agent, step_at)?);
        let finder = Bound::new(py, Self { agent: agent.clone().unbind(), search })?;
        finder.get().consult(py, |search| search.start(&finder).map(|()| Action::Listen))?;
        Ok(finder)
    }

    pub fn stop(&self, py: Python) -> PyResult<()> {
        self.consult(py, |search| search.stop_listening(py).map(|()| Action::Ignore)).map(drop)
    }

    /// Stops for good, and lets go of the program's code.
    pub fn release(&self, py: Python) -> PyResult<()> {
        self.consult(py, |search| search.release(py).map(|()| Action::Ignore)).map(drop)
    }

    /// Returns whether it was tracing. It has then stopped for good.
    pub fn stop_tracing(&self, py: Python) -> PyResult<bool> {
        let mut has_stopped = false;
        self.consult(py, |search| {
            has_stopped = search.stop_tracing(py)?;
            Ok(Action::Ignore)
        })?;
        Ok(has_stopped)
    }

    pub fn explicit_step(&self, py: Python) -> PyResult<()> {
        self.consult(py, |search| search.explicit_step(py)).map(drop)
    }

    /// Asks the search, and does as it says. Returns whether the place is still of interest.
    fn consult(&self, py: Python, ask: impl FnOnce(&mut Search) -> PyResult<Action>) -> PyResult<bool> {
        // It is taken when freeing a code object has run a callback of the program's.
        let Ok(mut search) = self.search.try_lock() else { return Ok(true) };
        let pause = CollectorPause::new(py);
        let outcome = fault::contain(py, || match ask(&mut search) {
            // Up to 3.11 even a call of a C function counts towards the program's limit.
            Err(error) if error.is_instance_of::<PyRecursionError>(py) => Ok(Action::Listen),
            other => other,
        });
        drop((search, pause));
        match outcome? {
            Ok(Action::Ignore) => return Ok(false),
            Ok(Action::Listen) => {}
            Ok(Action::Step) => drop(self.agent.get().step(py)?),
            Ok(Action::EndFrame(occasion)) => self.agent.get().before_frame_ends(py, occasion)?,
            Err(doubt) => {
                self.agent.get().give_up(doubt);
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The jump at the end of a `while` lies outside the `try` around it. So an exception, such as the
    /// one that stops the program after `--steps`, is left for the interpreter to raise as a signal's is.
    fn on_event(&self, py: Python, ask: impl FnOnce(&mut Search) -> PyResult<Action>) -> bool {
        self.consult(py, ask).map_err(|error| raise_later(py, error)).unwrap_or(true)
    }

    fn on_monitored(&self, py: Python, ask: impl FnOnce(&mut Search) -> PyResult<Action>) -> Py<PyAny> {
        if self.on_event(py, ask) { py.None() } else { events::disable(py) }
    }
}

/// The callbacks of `sys.monitoring`, and what stands in for them before 3.12.
#[pymethods]
impl Finder {
    fn on_start(&self, code: &Bound<PyAny>, _offset: isize) -> Py<PyAny> {
        self.on_monitored(code.py(), |search| search.start_call(code))
    }

    fn on_jump(&self, code: &Bound<PyAny>, source: isize, destination: isize) -> Py<PyAny> {
        if destination > source { events::disable(code.py()) } else { self.on_line(code, destination) }
    }

    fn on_line(&self, code: &Bound<PyAny>, position: isize) -> Py<PyAny> {
        self.on_monitored(code.py(), |search| search.reach(code, Position::At(position)))
    }

    fn on_return(&self, code: &Bound<PyAny>, _offset: isize, _value: &Bound<PyAny>) -> Py<PyAny> {
        self.on_monitored(code.py(), |search| search.end_call(code))
    }

    fn on_unwind(&self, code: &Bound<PyAny>, _offset: isize, _error: &Bound<PyAny>) {
        self.on_event(code.py(), |search| search.end_call(code));
    }

    /// Code that saves `sys.gettrace()` and sets it again makes this an ordinary trace function.
    #[pyo3(signature = (*_arguments))]
    fn __call__(this: &Bound<Self>, _arguments: &Bound<PyTuple>) {
        tracer::listen(this);
    }

    /// This takes the place of torch's empty method, and is looked up once in each step of an optimizer.
    fn __get__<'py>(
        &self,
        optimizer: &Bound<'py, PyAny>,
        _class: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if !optimizer.is_none() {
            self.consult(optimizer.py(), |search| {
                search.step_by_optimizer(optimizer.py(), optimizer.as_ptr() as usize)
            })?;
        }
        // Calling it does nothing.
        Ok(optimizer.py().get_type::<PyTuple>().into_any())
    }
}

impl tracer::Listener for Finder {
    fn hear(&self, code: &Bound<PyAny>, event: Event) -> bool {
        let mut wants_lines = true;
        self.on_event(code.py(), |search| match event {
            Event::Start => {
                wants_lines = search.needs_lines(code)?;
                search.reach(code, Position::Start)
            }
            Event::Resume => {
                wants_lines = search.needs_lines(code)?;
                Ok(Action::Listen)
            }
            Event::Line { offset } => search.reach(code, Position::At(offset)),
            Event::End => search.end_call(code),
        });
        wants_lines
    }
}
