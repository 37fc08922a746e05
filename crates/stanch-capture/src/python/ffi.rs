//! The interpreter's functions and types, with objects as plain addresses.
//!
//! Some are outside the limited API that pyo3 declares. Every supported version exports them all.

#![allow(clashing_extern_declarations, reason = "objects are plain addresses here")]

use std::ffi::{c_char, c_int, c_void};

pub type Visit = unsafe extern "C" fn(object: usize, context: *mut c_void) -> c_int;
pub type Traverse = unsafe extern "C" fn(object: usize, Visit, context: *mut c_void) -> c_int;

unsafe extern "C" {
    pub static PyCode_Type: u8;
    pub static PyDict_Type: u8;
    pub static PyFloat_Type: u8;
    pub static PyFrame_Type: u8;
    pub static PyFunction_Type: u8;
    pub static PyMethod_Type: u8;
    pub static PyType_Type: u8;

    pub fn Py_DecRef(object: usize);
    pub fn Py_GetVersion() -> *const c_char;
    pub fn PyCode_Addr2Line(code: usize, offset: c_int) -> c_int;
    pub fn PyDict_New() -> usize;
    pub fn PyDict_Next(dict: usize, position: *mut isize, key: *mut usize, value: *mut usize) -> c_int;
    pub fn PyDict_SetItemString(dict: usize, key: *const c_char, value: usize) -> c_int;
    pub fn PyErr_Clear();
    pub fn PyFloat_AsDouble(number: usize) -> f64;
    pub fn PyFunction_GetDefaults(function: usize) -> usize;
    pub fn PyFunction_GetKwDefaults(function: usize) -> usize;
    pub fn PyGC_Disable() -> c_int;
    pub fn PyGC_Enable() -> c_int;
    pub fn PyImport_GetModuleDict() -> usize;
    pub fn PyInterpreterState_Get() -> usize;
    pub fn PyInterpreterState_ThreadHead(interpreter: usize) -> usize;
    pub fn PyLong_AsLongLongAndOverflow(number: usize, overflow: *mut c_int) -> i64;
    pub fn PyObject_Call(callable: usize, arguments: usize, keywords: usize) -> usize;
    pub fn PyObject_GenericGetDict(object: usize, context: usize) -> usize;
    pub fn PyObject_GetAttrString(object: usize, name: *const c_char) -> usize;
    pub fn PyThreadState_Get() -> usize;
    pub fn PyThreadState_Next(thread: usize) -> usize;
    pub fn PyTuple_New(length: isize) -> usize;
    pub fn PyType_ClearCache() -> u32;
    pub fn PyUnicode_AsUTF8AndSize(text: usize, length: *mut isize) -> *const u8;
    pub fn _PyEval_EvalFrameDefault();
    pub fn _PyInterpreterState_GetEvalFrameFunc(interpreter: usize) -> usize;
}
