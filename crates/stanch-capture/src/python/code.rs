//! Functions, bound methods and code objects.

use std::ffi::{CStr, c_int};

use stanch_abi::cpython::{flag, offset};

use super::ffi;
use super::objects::ObjectRef;
use super::raw::Raw;
use super::version::layout;
use crate::memory::CopyMemory;
use crate::object::Object;

#[derive(Clone, Copy)]
pub struct Function<'a>(ObjectRef<'a>);

#[derive(Clone, Copy)]
pub struct Code<'a>(ObjectRef<'a>);

impl<'a> ObjectRef<'a> {
    pub fn as_function(self) -> Option<Function<'a>> {
        self.is_exactly(&raw const ffi::PyFunction_Type).then_some(Function(self))
    }

    pub fn as_code(self) -> Option<Code<'a>> {
        self.is_exactly(&raw const ffi::PyCode_Type).then_some(Code(self))
    }

    /// The `__func__` of a bound method.
    pub fn method_function(self) -> Option<Self> {
        self.is_exactly(&raw const ffi::PyMethod_Type).then(|| Self(self.0.follow(offset::METHOD_FUNCTION)))
    }
}

/// Only for a function or a code object, whose types cannot be changed or derived from.
///
/// Not for `__code__`, `__defaults__` or `__kwdefaults__`, whose getters call the program's audit hooks. In a forked
/// copy, Python code would wait for ever to hand the GIL to a thread that is not there.
fn attribute<T>(object: ObjectRef, name: &CStr, read: impl FnOnce(ObjectRef) -> Option<T>) -> Option<T> {
    // SAFETY: the getters of those two types are C functions that return a new reference or null. The
    // value is a string, a number, a tuple of strings or one that the object keeps, so no code is run.
    unsafe {
        let value = ObjectRef(Raw::new(ffi::PyObject_GetAttrString(object.address(), name.as_ptr())));
        ffi::PyErr_Clear();
        let result = value.non_null().and_then(read);
        ffi::Py_DecRef(value.address());
        result
    }
}

fn text_attribute(object: ObjectRef, name: &CStr) -> Option<String> {
    attribute(object, name, |value| value.text())
}

impl<'a> Function<'a> {
    pub fn qualified_name(self) -> Option<String> {
        text_attribute(self.0, c"__qualname__")
    }

    pub fn code(self) -> Option<Code<'a>> {
        ObjectRef(self.0.0.follow(offset::FUNCTION_CODE)).as_code()
    }

    /// The default of each parameter that has one. The function keeps them alive.
    pub fn defaults(self) -> Vec<(String, Object)> {
        let Some(code) = self.code() else { return Vec::new() };
        let count = attribute(code.0, c"co_argcount", |count| count.integer()).unwrap_or(0) as usize;
        let names = |names: ObjectRef| Some(names.items().take(count).filter_map(ObjectRef::text).collect());
        let names: Vec<_> = attribute(code.0, c"co_varnames", names).unwrap_or_default();
        // SAFETY: it is a function, and each of these lends one of its fields, or gives null.
        let [values, by_keyword] = [ffi::PyFunction_GetDefaults, ffi::PyFunction_GetKwDefaults]
            .map(|get| unsafe { ObjectRef(Raw::new(get(self.0.address()))) }.non_null());
        let values: Vec<_> = values.into_iter().flat_map(ObjectRef::items).map(ObjectRef::id).collect();
        let by_keyword = by_keyword.into_iter().flat_map(ObjectRef::entries);
        let mut defaults: Vec<_> =
            by_keyword.filter_map(|(name, value)| Some((name.text()?, value.id()))).collect();
        defaults.extend(names.into_iter().rev().zip(values.into_iter().rev()));
        defaults
    }

    pub fn globals(self) -> ObjectRef<'a> {
        ObjectRef(self.0.0.follow(offset::FUNCTION_GLOBALS))
    }
}

impl<'a> Code<'a> {
    pub fn as_object(self) -> ObjectRef<'a> {
        self.0
    }

    /// With its class, from 3.11 on.
    pub fn function_name(self) -> String {
        text_attribute(self.0, c"co_qualname")
            .or_else(|| text_attribute(self.0, c"co_name"))
            .unwrap_or_default()
    }

    pub fn file_name(self) -> String {
        text_attribute(self.0, c"co_filename").unwrap_or_default()
    }

    /// From 3.13 the interpreter calls `__init__` through a stub of a code object, whose bytecode cannot be read.
    pub fn is_init_trampoline(self) -> bool {
        self.file_name() == "__init__"
    }

    /// The line of its first decorator, or else of its `def`.
    pub fn first_line(self) -> Option<u32> {
        attribute(self.0, c"co_firstlineno", |line| line.integer()?.try_into().ok())
    }

    /// The variables of its closure, in the order of their cells.
    pub fn free_variables(self) -> Vec<String> {
        let read =
            |names: ObjectRef| Some(names.items().map(|name| name.text().unwrap_or_default()).collect());
        attribute(self.0, c"co_freevars", read).unwrap_or_default()
    }

    /// Its first parameter, or else its first local.
    pub fn first_variable(self) -> Option<String> {
        attribute(self.0, c"co_varnames", |names| names.items().next()?.text())
    }

    /// Its `co_consts`.
    pub fn constants(self, memory: CopyMemory) -> ObjectRef<'static> {
        memory.object(attribute(self.0, c"co_consts", |table| Some(table.address())).unwrap_or(0))
    }

    /// Its names, and the strings among its constants. Keywords and keys are in tuples there.
    pub fn strings(self, memory: CopyMemory) -> impl Iterator<Item = ObjectRef<'static>> {
        let names = memory.object(attribute(self.0, c"co_names", |table| Some(table.address())).unwrap_or(0));
        let constants = self.constants(memory).items().flat_map(|item| item.items().chain([item]));
        names.items().chain(constants).filter(|item| item.is(flag::UNICODE))
    }

    /// The tuples that, end to end, name the variables of its frames.
    pub fn slot_names(self) -> impl Iterator<Item = ObjectRef<'a>> {
        layout().code_slot_names.iter().map(move |&field| ObjectRef(self.0.0.follow(field)))
    }

    /// The slots that its frames have for their evaluation stack.
    pub(super) fn stack_size(self) -> usize {
        attribute(self.0, c"co_stacksize", |size| size.integer()).unwrap_or(0) as usize
    }

    /// The line of an offset into the bytecode.
    pub fn line_of(self, offset: u32) -> Option<u32> {
        // SAFETY: it is a code object, and an offset past its end gives -1.
        u32::try_from(unsafe { ffi::PyCode_Addr2Line(self.0.address(), offset as c_int) }).ok()
    }
}
