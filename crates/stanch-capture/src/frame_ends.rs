//! Hears a few frames end on 3.10 and 3.11, without the [tracer](crate::tracer), which slows all Python down.
//!
//! Both versions free a call's frame object just before they drop its variables. So a hook takes the place of the
//! frame type's destructor, and calls the listener for the frames that are watched. The call has left its thread's
//! stack by then, and a capture learns of it from [`CopyMemory::stack_of`].
//!
//! A frame that a traceback keeps is heard when that goes. Its variables go with it, unless `frame.clear()` or
//! the collector has dropped them earlier.
//!
//! Frames are watched by address, so the hook must see every frame go, or a later one would be taken for a watched
//! one. It therefore stays in place while the type's own destructor runs, and takes over that one's [`Trashcan`].

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use pyo3::ffi::{self, PyObject, PyThreadState};
use pyo3::prelude::*;
use stanch_abi::cpython::offset;

use crate::memory::CopyMemory;
use crate::python::{Frame, Interpreter, ThreadState, frame_type, layout};
use crate::tracer::{Event, Listener};

/// Each frame that is freed is compared with all of these. Few programs nest their loops in more calls.
const MOST_WATCHED: usize = 8;

/// A finaliser may let go of the GIL, and at shutdown the interpreter then ends a daemon thread by unwinding it.
type Destructor = unsafe extern "C-unwind" fn(*mut PyObject);

/// The interpreter's guard of the C stack against a long chain of objects, which puts off those that nest too deeply.
/// A destructor uses it only while it finds itself in the type.
#[derive(Clone, Copy)]
struct Trashcan {
    /// Nonzero if it has put the object off, and will call the type's destructor for it again.
    begin: unsafe extern "C" fn(*mut PyThreadState, *mut PyObject) -> c_int,
    end: unsafe extern "C-unwind" fn(*mut PyThreadState),
}

impl Trashcan {
    /// The functions are looked up, since the extension also loads into versions that lack them.
    fn find() -> Option<Self> {
        // SAFETY: these are their signatures in 3.10 and 3.11, and neither pointer is null. A failed look-up leaves
        // an error behind.
        unsafe {
            let find =
                |name: &CStr| Some(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr())).filter(|it| !it.is_null());
            let found = find(c"_PyTrash_begin").zip(find(c"_PyTrash_end"));
            libc::dlerror();
            found.map(|(begin, end)| Self { begin: function_at(begin), end: function_at(end) })
        }
    }
}

/// # Safety
/// `F` must be the type of a pointer to the function at this address.
unsafe fn function_at<F>(address: *mut c_void) -> F {
    // SAFETY: a pointer to a function has the size and the value of its address.
    unsafe { std::mem::transmute_copy(&address) }
}

unsafe extern "C" {
    /// It is outside the limited API. It makes the caller's frame object if there is none yet.
    fn PyFrame_GetBack(frame: *mut PyObject) -> *mut PyObject;
}

// The GIL orders every access to these.
static WATCHED: [AtomicUsize; MOST_WATCHED] = [const { AtomicUsize::new(0) }; MOST_WATCHED];
static ORIGINAL: OnceLock<(Destructor, Trashcan)> = OnceLock::new();
static LISTENER: Mutex<Option<Py<PyAny>>> = Mutex::new(None);

thread_local! {
    /// The interpreter's frame of the call whose end is being heard, or zero.
    static ENDING: Cell<usize> = const { Cell::new(0) };
}

/// Watches the outermost of this thread's frames whose code is wanted, in the place of those watched so far.
/// It does nothing from 3.12 on.
pub fn watch<L: Listener>(listener: &Bound<L>, is_wanted: impl Fn(&Bound<PyAny>) -> bool) {
    if layout().thread_tracer.is_empty() {
        return;
    }
    let py = listener.py();
    if ORIGINAL.get().is_none() {
        let Some(trashcan) = Trashcan::find() else { return };
        // SAFETY: the field lies in the interpreter's static data, and the GIL is held.
        ORIGINAL.get_or_init(|| (unsafe { destructor_field().read() }, trashcan));
    }
    // SAFETY: the GIL is held. The first function lends its frame, and the second gives a reference to one.
    let frames = unsafe {
        let innermost = Bound::from_borrowed_ptr_or_opt(py, ffi::PyEval_GetFrame().cast());
        std::iter::successors(innermost, |frame| {
            Bound::from_owned_ptr_or_opt(py, PyFrame_GetBack(frame.as_ptr()))
        })
    };
    let mut wanted: Vec<_> =
        frames.filter(|frame| parts(frame).is_some_and(|(_, code)| is_wanted(&code))).collect();
    // Making a frame object can fail for lack of memory, which is nothing that the program asked for.
    drop(PyErr::take(py));
    for place in &WATCHED {
        place.store(wanted.pop().map_or(0, |frame| frame.as_ptr() as usize), Relaxed);
    }
    let _earlier = LISTENER.lock().map(|mut own| own.replace(listener.clone().into_any().unbind()));
    set_destructor(py, on_free::<L>);
}

pub fn stop(py: Python) {
    if let Some(&(original, _)) = ORIGINAL.get() {
        set_destructor(py, original);
        let _listener = LISTENER.lock().map(|mut own| own.take());
    }
}

impl CopyMemory {
    /// A thread's running frames, innermost first, after the one whose end it is hearing.
    pub(crate) fn stack_of(self, thread: ThreadState<'static>) -> Vec<Frame<'static>> {
        let is_own = thread.address() == self.interpreter().this_thread().address();
        let ending = Some(ENDING.get()).filter(|&frame| is_own && frame != 0).map(|frame| self.frame(frame));
        let mut frames: Vec<_> = ending.into_iter().chain(thread.frames()).collect();
        // 3.11.0 takes a call off the stack only afterwards.
        frames.dedup();
        frames
    }
}

fn destructor_field() -> *mut Destructor {
    (frame_type() + offset::TYPE_DEALLOC) as *mut Destructor
}

fn set_destructor(_: Python, function: Destructor) {
    // SAFETY: the frame type is writable static data, and the interpreter reads this field only with the GIL.
    unsafe { destructor_field().write(function) };
}

/// The interpreter's frame and the code of a frame object.
fn parts<'py>(object: &Bound<'py, PyAny>) -> Option<(usize, Bound<'py, PyAny>)> {
    // SAFETY: this only reads, no view outlives the call, and a frame keeps its code alive.
    unsafe {
        let frame = Interpreter::live(object.py()).object(object).as_frame()?;
        Some((frame.address(), Bound::from_borrowed_ptr(object.py(), frame.executable().address() as *mut _)))
    }
}

unsafe extern "C-unwind" fn on_free<L: Listener>(frame: *mut PyObject) {
    // The hook is set only after this is.
    let Some(&(original, trashcan)) = ORIGINAL.get() else { return };
    // SAFETY: the interpreter calls this with the GIL held, for a frame object with no reference left. A watched one
    // is still whole, since it is heard before the trashcan can put it off. The trashcan wants it untracked, and the
    // type's destructor accepts that.
    unsafe {
        let thread = ffi::PyThreadState_Get();
        if let Some(place) = WATCHED.iter().find(|place| place.load(Relaxed) == frame as usize) {
            place.store(0, Relaxed);
            // Under any other thread state, such as a subinterpreter's, pyo3 would wait for the GIL that it has.
            if thread == ffi::PyGILState_GetThisThreadState() && hear_end::<L>(frame) {
                return;
            }
        }
        ffi::PyObject_GC_UnTrack(frame.cast());
        if (trashcan.begin)(thread, frame) == 0 {
            original(frame);
            (trashcan.end)(thread);
        }
    }
}

/// Returns whether something has taken a reference to the frame meanwhile, so that it must stay.
///
/// # Safety
/// The GIL must be held, and the frame object must be whole and have no reference left.
unsafe fn hear_end<L: Listener>(frame: *mut PyObject) -> bool {
    let hear = |py: Python| {
        let listener = LISTENER.lock().ok()?.as_ref()?.bind(py).cast::<L>().ok()?.clone();
        // SAFETY: the frame has been given a reference below.
        let (ending, code) = parts(&*unsafe { Borrowed::from_ptr(py, frame) })?;
        ENDING.set(ending);
        Some(listener.get().hear(&code, Event::End))
    };
    // SAFETY: as for a finaliser, the object has a reference for the length of the call, so that no collection
    // frees it, and an exception that is on its way is put aside. A panic must not reach C.
    unsafe {
        let count = frame.byte_add(offset::OBJECT_REFCOUNT).cast::<isize>();
        let (mut class, mut value, mut traceback) = (null_mut(), null_mut(), null_mut());
        count.write(1);
        ffi::PyErr_Fetch(&raw mut class, &raw mut value, &raw mut traceback);
        let _ = catch_unwind(AssertUnwindSafe(|| Python::attach_unchecked(hear)));
        ENDING.set(0);
        ffi::PyErr_Restore(class, value, traceback);
        *count -= 1;
        *count > 0
    }
}
