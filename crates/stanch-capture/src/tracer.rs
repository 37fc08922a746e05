//! Line and call events for 3.10 and 3.11, which have no `sys.monitoring`.
//!
//! `sys.settrace` would copy each frame's variables into a dictionary, which keeps them alive for
//! longer than the program does. A trace function in C is spared that.

use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use pyo3::PyClass;
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::pyclass::boolean_struct::True;
use stanch_abi::cpython::value::{TRACE_CALL, TRACE_LINE, TRACE_RETURN};

use crate::python::{Interpreter, ThreadState, layout};

type Trace = unsafe extern "C" fn(*mut PyObject, *mut PyObject, c_int, *mut c_void) -> c_int;

unsafe extern "C" {
    /// It is outside the limited API, so pyo3 does not declare it.
    fn PyEval_SetTrace(function: Option<Trace>, argument: *mut PyObject);
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Event {
    Start,
    /// A generator or a coroutine goes on.
    Resume,
    Line {
        offset: isize,
    },
    /// A return or an exception, but no `yield` or `await`.
    End,
}

pub trait Listener: PyClass<Frozen = True> + Sync {
    /// A frame for whose start this returns false gets no line events.
    fn hear(&self, code: &Bound<PyAny>, event: Event) -> bool;
}

/// Traces this thread.
pub fn listen<L: Listener>(listener: &Bound<L>) {
    // SAFETY: the `Bound` proves that the GIL is held, and the interpreter takes its own reference.
    unsafe { PyEval_SetTrace(Some(trace::<L>), listener.as_ptr()) }
}

/// Traces the main thread from any other, unless a debugger or a coverage tool does so already.
pub fn listen_to_main_thread<L: Listener>(listener: &Bound<L>) {
    // SAFETY: this only reads, and the view is last used before any Python can run. The newest thread comes first.
    let main = unsafe { Interpreter::live(listener.py()) }.threads().last();
    if let Some(main) = main.filter(|main| main.tracer().is_some_and(|(function, _)| function == 0)) {
        // SAFETY: the GIL is held, the thread state is alive, and the interpreter takes its own reference.
        unsafe { set_for(main.address(), trace::<L> as Trace as usize, listener.as_ptr() as usize) };
    }
}

/// Takes the listeners of this sort off every thread, though a probe's function may stand in for theirs.
pub fn stop<L: Listener>(py: Python) {
    let class = L::type_object_raw(py) as usize;
    let is_listening =
        |thread: &ThreadState| thread.tracer().is_some_and(|(_, it)| it.class().address() == class);
    // SAFETY: the token proves that the GIL is held. An audit hook may run Python, so the threads are read anew.
    unsafe {
        while let Some(thread) = Interpreter::live(py).threads().find(is_listening) {
            if !set_for(thread.address(), 0, 0) {
                return;
            }
        }
    }
}

/// Gives a thread a trace function and its argument. False if an audit hook refuses, or from 3.12 on.
///
/// # Safety
/// The GIL must be held, the thread state must be alive, and the function must be null or take this argument.
pub(crate) unsafe fn set_for(thread: usize, function: usize, argument: usize) -> bool {
    type SetTrace = unsafe extern "C" fn(thread: usize, function: usize, argument: usize) -> c_int;
    static SET_TRACE: OnceLock<Option<SetTrace>> = OnceLock::new();
    // SAFETY: that is the function's signature in both versions. A failed look-up leaves an error behind.
    unsafe {
        let find = || {
            let function = libc::dlsym(libc::RTLD_DEFAULT, c"_PyEval_SetTrace".as_ptr());
            libc::dlerror();
            std::mem::transmute::<*mut c_void, Option<SetTrace>>(function)
        };
        let set_trace = SET_TRACE.get_or_init(find).filter(|_| !layout().thread_tracer.is_empty());
        let is_set = set_trace.is_some_and(|set_trace| set_trace(thread, function, argument) == 0);
        if !is_set {
            ffi::PyErr_Clear();
        }
        is_set
    }
}

unsafe extern "C" fn trace<L: Listener>(
    listener: *mut PyObject,
    frame: *mut PyObject,
    event: c_int,
    result: *mut c_void,
) -> c_int {
    if ![TRACE_CALL, TRACE_LINE, TRACE_RETURN].map(c_int::from).contains(&event) {
        return 0;
    }
    let hear = |py: Python| {
        // SAFETY: the interpreter passes a live frame object, and the listener that `listen` gave it with
        // this very function. The views are last used before the listener runs.
        let (listener, code, event) = unsafe {
            let (interpreter, frame) = (Interpreter::live(py), Borrowed::from_ptr(py, frame));
            let frame = interpreter.object(&frame).as_frame();
            let Some(frame) = frame.filter(|_| !interpreter.is_evaluator_replaced()) else { return };
            let event = match event as u8 {
                TRACE_CALL if frame.is_resuming() => Event::Resume,
                TRACE_CALL => Event::Start,
                // With no result, an exception was thrown into it where it waited.
                TRACE_RETURN if !result.is_null() && frame.is_suspending() => return,
                TRACE_RETURN => Event::End,
                _ => Event::Line { offset: frame.instruction_offset() },
            };
            let code = Bound::from_borrowed_ptr(py, frame.executable().address() as *mut _);
            // The listener may stop the tracing, which drops the interpreter's reference to it.
            (Bound::from_borrowed_ptr(py, listener).cast_into_unchecked::<L>(), code, event)
        };
        if !listener.get().hear(&code, event) && matches!(event, Event::Start | Event::Resume) {
            // SAFETY: the frame is alive, and this attribute takes any bool.
            unsafe {
                ffi::PyObject_SetAttr(frame, pyo3::intern!(py, "f_trace_lines").as_ptr(), ffi::Py_False())
            };
        }
    };
    // SAFETY: the interpreter calls this with the GIL held. A panic must not reach C.
    let _ = catch_unwind(AssertUnwindSafe(|| unsafe { Python::attach_unchecked(hear) }));
    0
}
