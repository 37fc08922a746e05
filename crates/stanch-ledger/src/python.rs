//! CPython's allocators, and its frames.
//!
//! pymalloc stays in place beneath the hooks. Its arenas go unrecorded, so that each object's bytes
//! count once.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use stanch_abi::cpython::{self, FIRST_SHIM_OWNER, Instruction, Layout};
use stanch_abi::{Domain, StackFrame};

use crate::shadow::{self, Entry, GRANULE};
use crate::{frozen, next, record, thread};

#[repr(C)]
#[derive(Clone, Copy)]
struct Allocator {
    context: *mut c_void,
    malloc: unsafe extern "C" fn(*mut c_void, usize) -> *mut c_void,
    calloc: unsafe extern "C" fn(*mut c_void, usize, usize) -> *mut c_void,
    realloc: unsafe extern "C" fn(*mut c_void, *mut c_void, usize) -> *mut c_void,
    free: unsafe extern "C" fn(*mut c_void, *mut c_void),
}

struct Interpreter {
    layout: &'static Layout,
    get_allocator: unsafe extern "C" fn(c_int, *mut Allocator),
    set_allocator: unsafe extern "C" fn(c_int, *const Allocator),
    this_thread: unsafe extern "C" fn() -> usize,
    is_initialized: unsafe extern "C" fn() -> c_int,
    evaluator: usize,
}

static INTERPRETER: OnceLock<Interpreter> = OnceLock::new();

/// `PYMEM_DOMAIN_MEM` and `PYMEM_DOMAIN_OBJ`. The raw domain is malloc, which is hooked already.
const MEMORY: usize = 1;
const OBJECT: usize = 2;

const fn hooks<const DOMAIN: usize>() -> Allocator {
    Allocator {
        // Unused by the hooks, but it tells them from any other allocator.
        context: (&raw const MAY_BE_UNHOOKED).cast_mut().cast(),
        malloc: malloc::<DOMAIN>,
        calloc: calloc::<DOMAIN>,
        realloc: realloc::<DOMAIN>,
        free: free::<DOMAIN>,
    }
}

/// Written only while one thread runs, before the hooks that read it are installed.
static mut BENEATH: [Allocator; 3] = [hooks::<0>(); 3];

/// `T` must be the pointer type of the function with this name.
unsafe fn function<T>(name: &CStr) -> Option<T> {
    let address = next::symbol(libc::RTLD_DEFAULT, name);
    // SAFETY: passed on from the caller.
    (address != 0).then(|| unsafe { std::mem::transmute_copy(&address) })
}

pub fn find_interpreter() -> bool {
    // SAFETY: the signatures are those of Python.h, and `Py_GetVersion` works before start-up.
    let find = || unsafe {
        let version = function::<unsafe extern "C" fn() -> *const c_char>(c"Py_GetVersion")?;
        Some(Interpreter {
            layout: cpython::layout(CStr::from_ptr(version()).to_bytes())?,
            get_allocator: function(c"PyMem_GetAllocator")?,
            set_allocator: function(c"PyMem_SetAllocator")?,
            this_thread: function(c"PyGILState_GetThisThreadState")?,
            is_initialized: function(c"Py_IsInitialized")?,
            evaluator: function(c"_PyEval_EvalFrameDefault")?,
        })
    };
    let found = find().is_some_and(|interpreter| INTERPRETER.set(interpreter).is_ok());
    // SAFETY: this only clears the error that a failed look-up leaves for the program to find.
    unsafe { libc::dlerror() };
    found
}

/// For the constructor, when the interpreter cannot allocate yet.
pub fn hook_allocators() {
    let Some(interpreter) = INTERPRETER.get() else { return };
    // SAFETY: this runs in the constructor, or with the GIL held and the hooks out of use.
    unsafe {
        for (domain, hooks) in [(MEMORY, hooks::<MEMORY>()), (OBJECT, hooks::<OBJECT>())] {
            (interpreter.get_allocator)(domain as c_int, &raw mut BENEATH[domain]);
            (interpreter.set_allocator)(domain as c_int, &raw const hooks);
        }
    }
}

/// PYTHONMALLOC and development mode replace the allocators after the constructor has run.
pub static MAY_BE_UNHOOKED: AtomicBool = AtomicBool::new(false);

/// Python calls malloc between choosing its allocators and making its first object, and that calls this.
#[cold]
pub fn keep_hooks_in_place() {
    let Some(interpreter) = INTERPRETER.get() else { return };
    if thread::total(Domain::PyObject) > 0 {
        return MAY_BE_UNHOOKED.store(false, Relaxed);
    }
    let mut current = hooks::<OBJECT>();
    // SAFETY: this only copies the allocator's description.
    unsafe { (interpreter.get_allocator)(OBJECT as c_int, &raw mut current) };
    if current.context != hooks::<OBJECT>().context {
        hook_allocators();
    }
}

/// For a program that embeds Python, and chose its allocators in code.
pub fn hook_allocators_again() {
    let Some(interpreter) = INTERPRETER.get() else { return };
    // SAFETY: once hooked, a block from PyMem_Malloc is in the shadow map with its own domain. That
    // test also sees through hooks that were put on top of these, such as tracemalloc's.
    let is_hooked = unsafe {
        let mut current = hooks::<OBJECT>();
        (interpreter.get_allocator)(OBJECT as c_int, &raw mut current);
        let block = (current.malloc)(current.context, GRANULE);
        let entry = shadow::find(block as usize).map(|slot| Entry(slot.load(Relaxed)));
        (current.free)(current.context, block);
        entry.is_some_and(|entry| entry.domain_bits() == Domain::PyObject as u32)
    };
    if !is_hooked {
        hook_allocators();
    }
}

#[inline(always)]
fn beneath<const DOMAIN: usize>() -> Allocator {
    // SAFETY: nothing writes it while a hook can run.
    unsafe { BENEATH[DOMAIN] }
}

const fn domain(index: usize) -> Domain {
    if index == OBJECT { Domain::PyObject } else { Domain::PyMemory }
}

/// Sizes are padded to a granule for the sake of PYTHONMALLOC=malloc over jemalloc.
unsafe extern "C" fn malloc<const DOMAIN: usize>(_: *mut c_void, size: usize) -> *mut c_void {
    let beneath = beneath::<DOMAIN>();
    let padded = size.max(GRANULE);
    // SAFETY: the allocator is called as Python would, and only the new block's bytes are written.
    unsafe {
        let block = thread::unrecorded_during(|| (beneath.malloc)(beneath.context, padded));
        if block.is_null() || frozen::is_frozen() {
            return block;
        }
        if padded <= 4 * GRANULE {
            // Four stores that may overlap cost less than a call of memset.
            let last = padded - GRANULE;
            for offset in [0, last.min(GRANULE), last.min(2 * GRANULE), last] {
                block.byte_add(offset).cast::<u128>().write_unaligned(0);
            }
        } else {
            record::zero(block as usize, size);
        }
        record::insert(block as usize, size, domain(DOMAIN));
        block
    }
}

unsafe extern "C" fn calloc<const DOMAIN: usize>(_: *mut c_void, count: usize, size: usize) -> *mut c_void {
    let (beneath, size) = (beneath::<DOMAIN>(), count.saturating_mul(size));
    // SAFETY: the allocator is called as Python would.
    let block =
        thread::unrecorded_during(|| unsafe { (beneath.calloc)(beneath.context, 1, size.max(GRANULE)) });
    if !block.is_null() && !frozen::is_frozen() {
        record::insert(block as usize, size, domain(DOMAIN));
    }
    block
}

unsafe extern "C" fn realloc<const DOMAIN: usize>(
    _: *mut c_void,
    block: *mut c_void,
    size: usize,
) -> *mut c_void {
    let beneath = beneath::<DOMAIN>();
    // SAFETY: the allocator is called as Python would, and returns null or `size` bytes.
    unsafe {
        let reallocate = || (beneath.realloc)(beneath.context, block, size.max(GRANULE)) as usize;
        if frozen::is_frozen() {
            return reallocate() as *mut c_void;
        }
        record::reallocation(block as usize, size, domain(DOMAIN), reallocate) as *mut c_void
    }
}

unsafe extern "C" fn free<const DOMAIN: usize>(_: *mut c_void, block: *mut c_void) {
    if frozen::is_frozen() {
        return;
    }
    let beneath = beneath::<DOMAIN>();
    record::remove(block as usize);
    // SAFETY: the allocator is called as Python would.
    unsafe { (beneath.free)(beneath.context, block) }
}

pub fn is_evaluator(function: usize) -> bool {
    INTERPRETER.get().is_some_and(|interpreter| interpreter.evaluator == function)
}

/// Fills `frames` with this thread's Python frames, innermost first, and returns their number.
pub fn walk_frames(frames: &mut [StackFrame]) -> usize {
    let Some(Interpreter { layout, this_thread, is_initialized, .. }) = INTERPRETER.get() else { return 0 };
    let mut count = 0;
    // SAFETY: these are this thread's own frames, which only it can change, at this version's
    // offsets. Thread states are torn down only after the interpreter stops being initialised.
    unsafe {
        let word = |address: usize| *(address as *const usize);
        let mut frame = if is_initialized() == 0 { 0 } else { this_thread() };
        for offset in layout.current_frame {
            frame = if frame == 0 { 0 } else { word(frame + offset) };
        }
        while frame != 0 && count < frames.len() {
            if layout.frame_owner.is_none_or(|owner| *((frame + owner) as *const u8) < FIRST_SHIM_OWNER) {
                let code = word(frame + layout.frame_code) & !layout.slot_tags;
                let offset = match layout.instruction {
                    Instruction::Index(offset) => (*((frame + offset) as *const i32)).max(0) as usize * 2,
                    Instruction::Pointer { offset, code_start } => {
                        word(frame + offset).saturating_sub(code + code_start)
                    }
                };
                let birth = shadow::find(code).map_or(0, |slot| Entry(slot.load(Relaxed)).birth());
                frames[count] = StackFrame { address: code, offset: offset as u32, birth: birth.into() };
                count += 1;
            }
            frame = word(frame + layout.frame_previous);
        }
    }
    count
}
