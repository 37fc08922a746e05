//! The variables of a frame, whether it runs, is suspended or is kept by a traceback.

use std::ops::Range;

use super::running::code_of;
use super::{Object, builtin_attribute, integer, items, layout, length, text};
use crate::memory::{WORD, word};

/// The interpreter's record of one call. On 3.10 that is the frame object itself.
#[derive(Clone, Copy)]
pub struct Frame(pub usize);

pub struct Slot {
    pub value: Object,
    pub is_borrowed: bool,
}

impl Frame {
    pub fn of_frame_object(object: Object) -> Self {
        Self(if layout().frame_owner.is_none() { object } else { word(object + 3 * WORD) })
    }

    pub fn code(self) -> Object {
        code_of(self.0)
    }

    pub fn globals(self) -> Object {
        word(self.0 + layout().frame_globals)
    }

    /// The strings that name its variables, in the order of their slots.
    pub fn names(self) -> Vec<Object> {
        let tuples = match layout().code_slot_names {
            Some(names) => vec![word(self.code() + names)],
            None => {
                let tuple = |name| builtin_attribute(self.code(), name, Some);
                [c"co_varnames", c"co_cellvars", c"co_freevars"].into_iter().filter_map(tuple).collect()
            }
        };
        tuples.into_iter().flat_map(items).collect()
    }

    fn variable_count(self) -> usize {
        layout().code_slot_names.map_or_else(|| self.names().len(), |names| length(word(self.code() + names)))
    }

    fn slot(self, index: usize) -> Slot {
        let bits = word(self.0 + layout().frame_locals + index * WORD);
        Slot { value: bits & !layout().slot_tags, is_borrowed: bits & layout().slot_tags != 0 }
    }

    pub fn variables(self) -> impl Iterator<Item = Slot> {
        (0..self.variable_count()).map(move |index| self.slot(index))
    }

    /// The evaluation stack. Its depth is not kept while the frame runs, so the top may be stale.
    pub fn temporaries(self) -> impl Iterator<Item = Slot> {
        let first = self.variable_count();
        let count = builtin_attribute(self.code(), c"co_stacksize", integer).unwrap_or(0) as usize;
        (first..first + count).map(move |index| self.slot(index))
    }

    /// Where it keeps its function and its `f_locals`.
    pub fn header(self) -> Range<usize> {
        self.0..self.0 + layout().frame_locals.min(8 * WORD)
    }
}

pub fn function_name(code: Object) -> String {
    let name =
        builtin_attribute(code, c"co_qualname", text).or_else(|| builtin_attribute(code, c"co_name", text));
    name.unwrap_or_default()
}

pub fn file_name(code: Object) -> String {
    builtin_attribute(code, c"co_filename", text).unwrap_or_default()
}
