//! Whether an object can have memory that Python does not report.

use std::ops::Range;
use std::sync::OnceLock;

use rustc_hash::FxHashMap;
use stanch_abi::LARGE_BUFFER;
use stanch_abi::cpython::offset;

use crate::memory::{WORD, word};
use crate::native::libraries::Libraries;
use crate::python::types::{self, Shape, TypeInfo};
use crate::python::{self, Object, flag, running};

/// More than the header of a bytes object.
const PADDING: usize = 8 * WORD;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Opacity {
    Clear,
    /// An array, large bytes or the like.
    Buffer,
    /// A tensor, or anything else that an extension defines.
    Foreign,
}

impl Opacity {
    pub fn of(object: Object, by_class: &mut FxHashMap<Object, (Self, Shape)>) -> Self {
        let class = python::type_of(object);
        match *by_class.entry(class).or_insert_with(|| Self::of_class(class)) {
            (Self::Buffer, Shape::Atom) if python::length(object) + PADDING < LARGE_BUFFER => Self::Clear,
            (opacity, _) => opacity,
        }
    }

    fn of_class(class: Object) -> (Self, Shape) {
        let is_foreign = |base: Object| {
            let name = types::name(base);
            // Only C code can put a dot in this name. Autograd's nodes have none, but are static.
            let is_compiled = name.contains('.')
                || ["PyCapsule", "pybind11_object"].contains(&name.as_str())
                || (python::flags(base) & flag::HEAP_TYPE == 0 && !is_the_interpreters(base));
            is_compiled && word(base + offset::TYPE_BASIC_SIZE) > 2 * WORD
        };
        let info = TypeInfo::new(class, 0);
        let opacity = match info.shape {
            Shape::Atom | Shape::Array | Shape::Other if info.exports_buffer => Self::Buffer,
            Shape::TorchHandle | Shape::AutogradContext => Self::Foreign,
            Shape::Other if types::bases(class).any(is_foreign) => Self::Foreign,
            _ => Self::Clear,
        };
        (opacity, info.shape)
    }

    pub fn may_hold_payload(self) -> bool {
        self != Self::Clear
    }
}

fn is_the_interpreters(class: Object) -> bool {
    static INTERPRETER: OnceLock<Range<usize>> = OnceLock::new();
    let find =
        || Libraries::loaded().containing(running::evaluator()).map_or(0..0, |library| library.range.clone());
    INTERPRETER.get_or_init(find).contains(&class)
}
