//! All that stanch knows of CPython's memory layout, on 64-bit Linux with the GIL.
//!
//! [`Layout`] has what differs between versions, and [`offset`], [`size`], [`flag`] and [`value`] have
//! what they share. `tests/run/test_layouts.py` checks every number against each interpreter's headers,
//! or against live objects where the struct is private to a `.c` file. It fails for a number that it
//! has no check for.

/// Offsets are in bytes. A *frame* is `_PyInterpreterFrame`, or on 3.10 the frame object itself.
#[derive(Debug)]
pub struct Layout {
    pub minor: u8,
    /// The offsets to follow from a thread state to its innermost frame.
    pub current_frame: &'static [usize],
    /// Of a thread state: its `pthread_t`.
    pub thread_id: usize,
    /// Of a thread state: its trace function, and the argument of that. Empty where there is `sys.monitoring`.
    pub thread_tracer: &'static [usize],
    pub frame_previous: usize,
    pub frame_code: usize,
    pub frame_globals: usize,
    /// The first of a frame's slots, which hold its variables and then its evaluation stack.
    pub frame_locals: usize,
    /// None where every frame is an object that the collector can traverse.
    pub frame_owner: Option<usize>,
    pub instruction: Instruction,
    /// The tuples of a code object that, end to end, name the variables of its frames.
    pub code_slot_names: &'static [usize],
    /// The bits of a frame's slot that are tags rather than address.
    pub slot_tags: usize,
    /// The bytes before the collector's header of an object whose dictionary is managed.
    pub preheader: usize,
    /// The type flags that give an object that preheader.
    pub preheader_flags: u64,
    /// Whether a refcount with bit 31 set means that the object is immortal.
    pub has_immortals: bool,
    pub tuple_items: usize,
    /// Where the characters of a compact ASCII string start. It lacks the later fields of other strings.
    pub ascii_characters: usize,
    pub exception_traceback: usize,
    pub exception_context: usize,
    pub exception_cause: usize,
}

impl Layout {
    pub const fn frames_are_objects(&self) -> bool {
        self.frame_owner.is_none()
    }
}

/// Where a frame keeps the instruction that it is at.
#[derive(Clone, Copy, Debug)]
pub enum Instruction {
    /// A 32-bit count of [code units](size::CODE_UNIT), at this offset of the frame.
    Index(usize),
    /// A pointer into the bytecode, which starts at `code_start` of the code object.
    Pointer { offset: usize, code_start: usize },
}

const PYTHON_310: Layout = Layout {
    minor: 10,
    current_frame: &[24],
    thread_id: 176,
    thread_tracer: &[64, 80],
    frame_previous: 24,
    frame_code: 32,
    frame_globals: 48,
    frame_locals: 352,
    frame_owner: None,
    instruction: Instruction::Index(96),
    code_slot_names: &[72, 88, 80],
    slot_tags: 0,
    preheader: 0,
    preheader_flags: 0,
    has_immortals: false,
    tuple_items: 24,
    ascii_characters: 48,
    exception_traceback: 32,
    exception_context: 40,
    exception_cause: 48,
};

const PYTHON_311: Layout = Layout {
    minor: 11,
    current_frame: &[56, 8],
    thread_id: 152,
    thread_tracer: &[72, 88],
    frame_previous: 48,
    frame_globals: 8,
    frame_locals: 72,
    frame_owner: Some(69),
    instruction: Instruction::Pointer { offset: 56, code_start: 184 },
    code_slot_names: &[96],
    preheader: 16,
    preheader_flags: flag::MANAGED_DICT,
    exception_traceback: 40,
    exception_context: 48,
    exception_cause: 56,
    ..PYTHON_310
};

const PYTHON_312: Layout = Layout {
    minor: 12,
    current_frame: &[56, 0],
    thread_id: 136,
    thread_tracer: &[],
    frame_previous: 8,
    frame_code: 0,
    frame_globals: 24,
    frame_owner: Some(70),
    instruction: Instruction::Pointer { offset: 56, code_start: 192 },
    preheader_flags: flag::MANAGED_DICT | flag::MANAGED_WEAKREF,
    has_immortals: true,
    ascii_characters: 40,
    ..PYTHON_311
};

const PYTHON_313: Layout = Layout {
    minor: 13,
    current_frame: &[72],
    thread_id: 152,
    instruction: Instruction::Pointer { offset: 56, code_start: 200 },
    ..PYTHON_312
};

const PYTHON_314: Layout = Layout {
    minor: 14,
    frame_locals: 80,
    frame_owner: Some(74),
    instruction: Instruction::Pointer { offset: 56, code_start: 208 },
    slot_tags: 3,
    tuple_items: 32,
    ..PYTHON_313
};

const PYTHON_315: Layout = Layout { minor: 15, thread_id: 176, ..PYTHON_314 };

pub static LAYOUTS: [Layout; 6] = [PYTHON_310, PYTHON_311, PYTHON_312, PYTHON_313, PYTHON_314, PYTHON_315];

/// The layout for what `Py_GetVersion` returned, if that interpreter is supported.
pub fn layout(version: &[u8]) -> Option<&'static Layout> {
    let mentions = |word: &[u8]| version.windows(word.len()).any(|window| window == word);
    if mentions(b"free-threading") || mentions(b"PyPy") {
        return None;
    }
    let [b'3', b'.', b'1', digit, b'.', ..] = *version else { return None };
    LAYOUTS.get(usize::from(digit.wrapping_sub(b'0')))
}

/// Declares constants, and lists them in `ALL` so that none escapes the test.
macro_rules! listed {
    ($type:ty; $($(#[$doc:meta])* $name:ident = $value:expr;)*) => {
        $($(#[$doc])* pub const $name: $type = $value;)*
        pub const ALL: &[(&str, $type)] = &[$((stringify!($name), $name)),*];
    };
}

/// The offsets of fields, each named after its struct.
pub mod offset {
    listed! { usize;
        OBJECT_REFCOUNT = 0;
        OBJECT_TYPE = 8;
        /// The length of a list, a tuple, a deque, a dictionary, a string or a `bytes`.
        OBJECT_LENGTH = 16;
        /// How far *before* an object its managed dictionary is kept.
        MANAGED_DICT_BEFORE = 24;

        TYPE_NAME = 24;
        TYPE_BASIC_SIZE = 32;
        TYPE_ITEM_SIZE = 40;
        TYPE_DEALLOC = 48;
        TYPE_AS_BUFFER = 160;
        TYPE_FLAGS = 168;
        TYPE_TRAVERSE = 184;
        TYPE_WEAKLIST_OFFSET = 208;
        TYPE_ITER_NEXT = 224;
        TYPE_MEMBERS = 240;
        TYPE_BASE = 256;
        TYPE_DICT = 264;
        TYPE_DICT_OFFSET = 288;
        /// The function that exports a buffer, in the table that `TYPE_AS_BUFFER` points at.
        BUFFER_PROCS_GET = 0;
        MEMBER_NAME = 0;
        MEMBER_TYPE = 8;
        MEMBER_OFFSET = 16;

        LIST_ITEMS = 24;
        DICT_KEYS = 32;
        /// Null unless the dictionary shares its keys with others.
        DICT_VALUES = 40;
        SET_LENGTH = 24;
        SET_TABLE = 40;
        TEXT_STATE = 32;
        /// The first field of a string that can point at its characters or at an encoding of them.
        TEXT_BUFFERS = 40;
        /// `maxlen`, or -1.
        DEQUE_LIMIT = 64;
        LRU_CACHE_DICT = 72;
        LRU_CACHE_FUNCTION = 88;
        /// `maxsize`, or -1.
        LRU_CACHE_LIMIT = 96;

        FUNCTION_GLOBALS = 16;
        FUNCTION_CODE = 48;
        METHOD_FUNCTION = 16;
        MODULE_DICT = 16;
        TRACEBACK_NEXT = 16;
        EXCEPTION_ARGS = 24;
        /// From a frame object to its frame, where the two are not one.
        FRAME_OBJECT_FRAME = 24;
        /// Only where they are one.
        FRAME_OBJECT_STATE = 108;
        FRAME_CHUNK_PREVIOUS = 0;
        FRAME_CHUNK_SIZE = 8;
    }
}

/// Sizes, in bytes.
pub mod size {
    listed! { usize;
        /// The refcount and the type, with which every object starts.
        OBJECT_HEADER = 16;
        /// What the collector puts before each object that it can track.
        GC_HEADER = 16;
        /// The collector's header, and the largest [preheader](super::Layout::preheader) before that.
        LONGEST_HEADER = 32;
        MEMBER = 40;
        CODE_UNIT = 2;
        /// The start of a frame, which has its pointers to its function and its `f_locals`.
        FRAME_POINTERS = 64;
        /// From 3.11, frames live in mappings whose size is a multiple of this.
        FRAME_CHUNK = 16 << 10;
    }
}

/// The instruction with which a call begins on 3.11, before and after it is quickened. One that goes on after a
/// `yield` or an `await` has another argument.
pub const STARTING_INSTRUCTIONS: [[u8; 2]; 2] = [[151, 0], [150, 0]];

/// How far into its block an object may start.
pub const HEADER_SIZES: [usize; 3] = [0, size::GC_HEADER, size::LONGEST_HEADER];

/// The bits of a type's flags. From `LONG` on, each says which built-in class it derives from.
pub mod flag {
    listed! { u64;
        MANAGED_WEAKREF = 1 << 3;
        MANAGED_DICT = 1 << 4;
        HEAP_TYPE = 1 << 9;
        HAS_GC = 1 << 14;
        LONG = 1 << 24;
        LIST = 1 << 25;
        TUPLE = 1 << 26;
        UNICODE = 1 << 28;
        DICT = 1 << 29;
        EXCEPTION = 1 << 30;
        TYPE = 1 << 31;
    }
}

/// The values of enumerations.
pub mod value {
    listed! { u8;
        /// Frames with an owner from here on are the interpreter's shims, and have no code of their own.
        FIRST_SHIM_OWNER = 3;
        /// The two types of member that hold an object.
        MEMBER_OBJECT = 6;
        MEMBER_OBJECT_EX = 16;
        /// Bits of a string's state. A compact one has its characters in its own block.
        TEXT_COMPACT = 1 << 5;
        TEXT_ASCII = 1 << 6;
        /// How a frame shows that it stops at a `yield` or an `await`: by its state on 3.10, and its opcode on 3.11.
        FRAME_SUSPENDED = 255;
        YIELD_OPCODE = 86;
        TRACE_CALL = 0;
        TRACE_LINE = 2;
        TRACE_RETURN = 3;
        ALLOCATOR_MEMORY = 1;
        ALLOCATOR_OBJECT = 2;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refcount {
    /// Freed, and waiting on a free list.
    Dead,
    Counted(u32),
    Immortal,
}

impl Refcount {
    /// Reads the word at [`offset::OBJECT_REFCOUNT`]. The layout is asked for only when it matters,
    /// since this runs for every object.
    #[inline(always)]
    pub fn of_field(field: usize, layout: impl FnOnce() -> &'static Layout) -> Self {
        // The count is in the low 32 bits, and from 3.14 the top 16 are flags. A free list may keep its
        // link in this field, and an address shows in the 16 bits between them.
        match (field as u32, field >> 32 & 0xffff) {
            (0, _) | (_, 1..) => Self::Dead,
            (count, _) if count >= 1 << 31 && layout().has_immortals => Self::Immortal,
            (count, _) => Self::Counted(count),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{PYTHON_311, PYTHON_314, Refcount, layout};

    #[test]
    fn a_refcount_is_told_from_the_link_of_a_free_list_and_from_flags() {
        let read = |field| Refcount::of_field(field, || &PYTHON_314);
        assert_eq!([read(0), read(0x7f12_3456_7890)], [Refcount::Dead; 2]);
        assert_eq!(read(2), Refcount::Counted(2));
        assert_eq!(read(0x0005_0000_c000_0000), Refcount::Immortal);
        assert_eq!(Refcount::of_field(1 << 31, || &PYTHON_311), Refcount::Counted(1 << 31));
    }

    #[test]
    fn only_known_interpreters_have_a_layout() {
        assert_eq!(layout(b"3.10.13 (main)").map(|layout| layout.minor), Some(10));
        assert_eq!(layout(b"3.15.0a1 (main)").map(|layout| layout.minor), Some(15));
        for version in ["3.9.18", "3.1.5", "3.16.0", "3.13.0 experimental free-threading build", ""] {
            assert!(layout(version.as_bytes()).is_none(), "{version}");
        }
    }
}
