//! The interpreter's objects, by address. Nothing here runs bytecode or any code of the workload's.

pub mod frames;
pub mod running;
pub mod types;
pub mod variables;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;

use stanch_abi::cpython::{self, Layout, offset};

use crate::memory::{WORD, word};

/// The address of a live Python object.
pub type Object = usize;

type Visit = unsafe extern "C" fn(Object, *mut c_void) -> c_int;
type Traverse = unsafe extern "C" fn(Object, Visit, *mut c_void) -> c_int;

#[allow(clashing_extern_declarations, reason = "objects are plain addresses here")]
unsafe extern "C" {
    static PyType_Type: u8;
    static PyDict_Type: u8;
    fn Py_GetVersion() -> *const c_char;
    fn Py_DecRef(object: Object);
    fn PyErr_Clear();
    fn PyGC_Disable() -> c_int;
    fn PyType_ClearCache() -> u32;
    fn PyImport_GetModuleDict() -> Object;
    fn PyDict_Next(dict: Object, position: *mut isize, key: *mut Object, value: *mut Object) -> c_int;
    fn PyDict_New() -> Object;
    fn PyDict_SetItemString(dict: Object, key: *const c_char, value: Object) -> c_int;
    fn PyTuple_New(length: isize) -> Object;
    fn PyObject_Call(callable: Object, arguments: Object, keywords: Object) -> Object;
    fn PyUnicode_AsUTF8AndSize(text: Object, length: *mut isize) -> *const u8;
    fn PyLong_AsLongLongAndOverflow(number: Object, overflow: *mut c_int) -> i64;
    fn PyObject_GetAttrString(object: Object, name: *const c_char) -> Object;
    fn PyObject_GenericGetDict(object: Object, context: usize) -> Object;
    fn PyCode_Addr2Line(code: Object, offset: c_int) -> c_int;
}

pub mod flag {
    pub const MANAGED_DICT: u64 = 1 << 4;
    pub const HEAP_TYPE: u64 = 1 << 9;
    pub const HAS_GC: u64 = 1 << 14;
    pub const LONG: u64 = 1 << 24;
    pub const LIST: u64 = 1 << 25;
    pub const TUPLE: u64 = 1 << 26;
    pub const UNICODE: u64 = 1 << 28;
    pub const DICT: u64 = 1 << 29;
    pub const EXCEPTION: u64 = 1 << 30;
    pub const TYPE: u64 = 1 << 31;
}

pub fn find_layout() -> Option<&'static Layout> {
    // SAFETY: the version is a static string.
    cpython::layout(unsafe { CStr::from_ptr(Py_GetVersion()) }.to_bytes())
}

pub fn layout() -> &'static Layout {
    static LAYOUT: OnceLock<&Layout> = OnceLock::new();
    LAYOUT.get_or_init(|| find_layout().expect("the extension refuses to load in other interpreters"))
}

/// Stops the collector, and empties the cache whose borrowed pointers a scan would follow.
pub fn quiesce() {
    // SAFETY: the GIL is held. Clearing the cache can only free strings.
    unsafe {
        PyGC_Disable();
        PyType_ClearCache();
    }
}

pub fn metatype() -> Object {
    (&raw const PyType_Type) as Object
}

pub fn dict_type() -> Object {
    (&raw const PyDict_Type) as Object
}

#[inline(always)]
pub fn type_of(object: Object) -> Object {
    word(object.wrapping_add(offset::OBJECT_TYPE))
}

pub fn flags(class: Object) -> u64 {
    word(class.wrapping_add(offset::TYPE_FLAGS)) as u64
}

pub fn is(object: Object, flag: u64) -> bool {
    flags(type_of(object)) & flag != 0
}

/// The size field of a list, tuple or deque, which is also where a dictionary keeps its own.
pub fn length(object: Object) -> usize {
    word(object + 2 * WORD)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum References {
    /// Freed, and waiting on a free list.
    Dead,
    Counted(u32),
    Immortal,
}

#[inline(always)]
pub fn references(object: Object) -> References {
    let field = word(object);
    // A free list may keep its link in this field, and no count comes near an address.
    match (field as u32, field >> 32 & 0xffff) {
        (0, _) | (_, 1..) => References::Dead,
        (count, _) if count >= 1 << 31 && layout().has_immortals => References::Immortal,
        (count, _) => References::Counted(count),
    }
}

/// Reports each reference that `class` knows the object to own.
#[inline]
pub fn traverse(class: Object, object: Object, mut each: &mut dyn FnMut(Object)) {
    unsafe extern "C" fn visit(referent: Object, context: *mut c_void) -> c_int {
        // SAFETY: the context is the reference made below.
        unsafe { (*context.cast::<&mut dyn FnMut(Object)>())(referent) };
        0
    }
    // SAFETY: the slot is null or a traversal, which only reads, and the object is of that class.
    unsafe {
        if let Some(traverse) =
            std::mem::transmute::<usize, Option<Traverse>>(word(class + offset::TYPE_TRAVERSE))
        {
            traverse(object, visit, (&raw mut each).cast());
        }
    }
}

/// The entries of a dictionary, and nothing for any other object.
pub fn entries(dict: Object) -> impl Iterator<Item = (Object, Object)> {
    let (mut position, is_dict) = (0, is(dict, flag::DICT));
    std::iter::from_fn(move || {
        let (mut key, mut value) = (0, 0);
        // SAFETY: it is a dictionary, and this only reads it.
        let found =
            is_dict && unsafe { PyDict_Next(dict, &raw mut position, &raw mut key, &raw mut value) } != 0;
        found.then_some((key, value))
    })
}

/// The items of a list or tuple, and nothing for any other object.
pub fn items(sequence: Object) -> impl Iterator<Item = Object> {
    let (first, count) = match flags(type_of(sequence)) {
        flags if flags & flag::LIST != 0 => (word(sequence + 3 * WORD), length(sequence)),
        flags if flags & flag::TUPLE != 0 => (sequence + layout().tuple_items, length(sequence)),
        _ => (0, 0),
    };
    (0..count).map(move |index| word(first + index * WORD))
}

fn utf8(object: Object) -> Option<&'static [u8]> {
    let mut length = 0;
    // SAFETY: it is a string, which keeps the encoded bytes, and nothing is freed in a frozen copy.
    unsafe {
        let bytes = is(object, flag::UNICODE).then(|| PyUnicode_AsUTF8AndSize(object, &raw mut length))?;
        PyErr_Clear();
        (!bytes.is_null()).then(|| std::slice::from_raw_parts(bytes, length as usize))
    }
}

pub fn text(object: Object) -> Option<String> {
    utf8(object).map(|bytes| String::from_utf8_lossy(bytes).into_owned())
}

pub fn integer(object: Object) -> Option<i64> {
    let mut overflow = 0;
    // SAFETY: an int is read directly, without a call of `__index__`.
    let value =
        is(object, flag::LONG).then(|| unsafe { PyLong_AsLongLongAndOverflow(object, &raw mut overflow) });
    value.filter(|_| overflow == 0)
}

/// A real look-up could call the `__eq__` of another key.
pub fn lookup(dict: Object, name: &str) -> Option<Object> {
    entries(dict)
        .find(|&(key, _)| length(key) == name.len() && utf8(key) == Some(name.as_bytes()))
        .map(|(_, value)| value)
}

pub fn modules() -> impl Iterator<Item = (Object, Object)> {
    // SAFETY: the GIL is held.
    entries(unsafe { PyImport_GetModuleDict() })
}

/// A module keeps its dictionary first.
pub fn module_dict(module: Object) -> Object {
    word(module + 2 * WORD)
}

pub fn global(module: &str, name: &str) -> Option<Object> {
    // SAFETY: the GIL is held.
    lookup(module_dict(lookup(unsafe { PyImport_GetModuleDict() }, module)?), name)
}

/// Reads an attribute of a code object, function or generator, whose types cannot be changed.
pub fn builtin_attribute<T>(
    object: Object,
    name: &CStr,
    read: impl FnOnce(Object) -> Option<T>,
) -> Option<T> {
    // SAFETY: the getters of those types are C functions that return a new reference or null.
    unsafe {
        let value = PyObject_GetAttrString(object, name.as_ptr());
        PyErr_Clear();
        let result = (value != 0).then(|| read(value)).flatten();
        Py_DecRef(value);
        result
    }
}

/// Makes a dictionary of the attributes that an instance keeps inline. Only after the walk.
pub fn make_instance_dict(object: Object) -> Option<Object> {
    // SAFETY: this is the default getter of `__dict__`, for an object that has one.
    let dict = is(object, flag::MANAGED_DICT).then(|| unsafe { PyObject_GenericGetDict(object, 0) });
    dict.filter(|&dict| dict != 0)
}

/// The same outside a frozen copy, for garbage.
pub fn with_instance_dict<T>(object: Object, read: impl FnOnce(Object) -> Option<T>) -> Option<T> {
    let dict = make_instance_dict(object)?;
    let result = read(dict);
    // SAFETY: the getter returned a new reference, and the instance has its own.
    unsafe { Py_DecRef(dict) };
    result
}

pub fn line_of(code: Object, offset: u32) -> Option<u32> {
    // SAFETY: it is a code object, and an offset past its end gives -1.
    u32::try_from(unsafe { PyCode_Addr2Line(code, offset as c_int) }).ok()
}

/// Which of `os.register_at_fork`'s lists this is, found by registering with each. Only after the walk.
pub fn fork_hook_list(list: Object) -> Option<&'static CStr> {
    let register = global("posix", "register_at_fork")
        .filter(|&function| types::name(type_of(function)).starts_with("builtin"))?;
    [c"before", c"after_in_parent", c"after_in_child"].into_iter().find(|keyword| {
        let before = length(list);
        // SAFETY: this calls a C function that only appends to a list of the throwaway copy.
        unsafe {
            let keywords = PyDict_New();
            PyDict_SetItemString(keywords, keyword.as_ptr(), register);
            PyObject_Call(register, PyTuple_New(0), keywords);
            PyErr_Clear();
        }
        length(list) > before
    })
}
