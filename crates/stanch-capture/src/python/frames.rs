//! The variables of a frame, whether it runs, is suspended or is kept by a traceback.
//!
//! They are read from its slots, because `f_locals` copies them into a dictionary up to Python 3.12,
//! which keeps them alive.

use std::ops::Range;

use stanch_abi::arch::WORD;
use stanch_abi::cpython::{Instruction, STARTING_INSTRUCTIONS, offset, size, value};

use super::code::Code;
use super::ffi;
use super::objects::ObjectRef;
use super::raw::Raw;
use super::version::layout;
use crate::memory::CopyMemory;

/// The interpreter's record of one call. On 3.10 that is the frame object itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Frame<'a>(pub(super) Raw<'a>);

/// A variable, or a place on the evaluation stack.
pub struct Slot {
    /// The address of an object, or zero. It can be stale unless this is a variable of a running frame.
    pub value: usize,
    /// Whether the object's refcount leaves this reference out, as it can from 3.14.
    pub is_borrowed: bool,
}

/// The address of the class of frame objects.
pub fn frame_type() -> usize {
    (&raw const ffi::PyFrame_Type) as usize
}

impl CopyMemory {
    /// Reads whatever is at this address as a frame.
    pub fn frame(self, address: usize) -> Frame<'static> {
        Frame(self.object(address).0)
    }
}

impl<'a> ObjectRef<'a> {
    /// The frame of a frame object.
    pub fn as_frame(self) -> Option<Frame<'a>> {
        let frame =
            || if layout().frames_are_objects() { self.0 } else { self.0.follow(offset::FRAME_OBJECT_FRAME) };
        self.is_exactly(&raw const ffi::PyFrame_Type).then(|| Frame(frame()))
    }
}

impl<'a> Frame<'a> {
    pub fn address(self) -> usize {
        self.0.address()
    }

    /// Only for a running frame, since that of a finished call may point at a caller that is gone.
    pub(super) fn caller(self) -> Self {
        Self(self.0.follow(layout().frame_previous))
    }

    /// Whether the interpreter pushed it for its own use, with no code to run.
    pub(super) fn is_shim(self) -> bool {
        layout().frame_owner.is_some_and(|owner| self.0.byte(owner) >= value::FIRST_SHIM_OWNER)
    }

    /// What it runs, with no check that this is a code object.
    pub fn executable(self) -> ObjectRef<'a> {
        ObjectRef(self.0.follow(layout().frame_code).without_tags(layout().slot_tags))
    }

    pub fn code(self) -> Option<Code<'a>> {
        self.executable().as_code()
    }

    pub fn function_name(self) -> String {
        self.code().map(Code::function_name).unwrap_or_default()
    }

    pub fn file_name(self) -> String {
        self.code().map(Code::file_name).unwrap_or_default()
    }

    /// The address of its globals, which it only borrows.
    pub fn globals(self) -> usize {
        self.0.word(layout().frame_globals)
    }

    /// The offset into the bytecode of the instruction that it is at.
    pub fn instruction_offset(self) -> isize {
        match layout().instruction {
            Instruction::Index(field) => (self.0.word(field) as u32 as usize * size::CODE_UNIT) as isize,
            Instruction::Pointer { offset, code_start } => {
                self.0.word(offset).wrapping_sub(self.executable().address() + code_start) as isize
            }
        }
    }

    /// Only for a frame that a trace function of 3.10 or 3.11 is told has been entered.
    pub fn is_resuming(self) -> bool {
        match layout().instruction {
            Instruction::Index(field) => self.0.word(field) as i32 >= 0,
            Instruction::Pointer { offset, .. } => {
                let instruction = self.0.follow(offset);
                !STARTING_INSTRUCTIONS.contains(&[instruction.byte(0), instruction.byte(1)])
            }
        }
    }

    /// Only for a frame that a trace function of 3.10 or 3.11 is told is being left with a value.
    pub fn is_suspending(self) -> bool {
        match layout().instruction {
            Instruction::Index(_) => self.0.byte(offset::FRAME_OBJECT_STATE) == value::FRAME_SUSPENDED,
            Instruction::Pointer { offset, .. } => self.0.follow(offset).byte(0) == value::YIELD_OPCODE,
        }
    }

    fn variable_count(self) -> usize {
        self.code().map_or(0, |code| code.slot_names().map(ObjectRef::length).sum())
    }

    fn slot(self, index: usize) -> Slot {
        let bits = self.0.word(layout().frame_locals + index * WORD);
        Slot { value: bits & !layout().slot_tags, is_borrowed: bits & layout().slot_tags != 0 }
    }

    pub fn variables(self) -> impl Iterator<Item = Slot> {
        (0..self.variable_count()).map(move |index| self.slot(index))
    }

    pub fn named_variables(self) -> impl Iterator<Item = (String, Slot)> {
        let names = self.code().into_iter().flat_map(Code::slot_names).flat_map(ObjectRef::items);
        names.map(|name| name.text().unwrap_or_default()).zip(self.variables())
    }

    /// The name of the first variable that has this value.
    pub fn variable_holding(self, value: ObjectRef) -> Option<String> {
        let index = self.variables().position(|slot| slot.value == value.address())?;
        self.code()?.slot_names().flat_map(ObjectRef::items).nth(index)?.text()
    }

    /// The evaluation stack. Its depth is not kept while the frame runs, so the top may be stale.
    pub fn temporaries(self, _: CopyMemory) -> impl Iterator<Item = Slot> {
        let first = self.variable_count();
        (first..first + self.code().map_or(0, Code::stack_size)).map(move |index| self.slot(index))
    }

    /// Where it keeps its function and its `f_locals`.
    pub fn header(self) -> Range<usize> {
        self.address()..self.address() + size::FRAME_POINTERS
    }
}
