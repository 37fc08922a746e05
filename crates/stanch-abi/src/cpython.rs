//! Every difference between the supported versions of CPython, on x86-64.
//!
//! The offsets are `offsetof` values from each version's headers, internal ones included.

#[derive(Debug)]
pub struct Layout {
    pub minor: u8,
    /// The offsets to follow from a thread state to its innermost frame.
    pub current_frame: &'static [usize],
    pub thread_id: usize,
    pub thread_dict: usize,
    pub frame_previous: usize,
    pub frame_code: usize,
    pub frame_globals: usize,
    pub frame_locals: usize,
    /// None where every frame is an object that the collector can traverse.
    pub frame_owner: Option<usize>,
    pub instruction: Instruction,
    /// A code object's tuple with the name of each slot of its frames.
    pub code_slot_names: Option<usize>,
    /// The bits of a frame's slot that are tags rather than address.
    pub slot_tags: usize,
    /// The bytes before the collector's header of an object whose dictionary is managed.
    pub preheader: usize,
    /// The type flags that give an object that preheader.
    pub preheader_flags: u64,
    /// Whether a reference count with bit 31 set means that the object is immortal.
    pub has_immortals: bool,
    pub tuple_items: usize,
    /// An exception's context and cause follow this field.
    pub exception_traceback: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Instruction {
    /// A 32-bit count of two-byte instructions, at this offset of the frame.
    Index(usize),
    /// A pointer into the bytecode, which starts at `code_start` of the code object.
    Pointer { offset: usize, code_start: usize },
}

/// Frames with an owner from here on are the interpreter's shims, and have no code of their own.
pub const FIRST_SHIM_OWNER: u8 = 3;
/// Frames live in mappings of this size, whose second word repeats it.
pub const FRAME_CHUNK: usize = 16 << 10;

const PYTHON_310: Layout = Layout {
    minor: 10,
    current_frame: &[24],
    thread_id: 176,
    thread_dict: 152,
    frame_previous: 24,
    frame_code: 32,
    frame_globals: 48,
    frame_locals: 352,
    frame_owner: None,
    instruction: Instruction::Index(96),
    code_slot_names: None,
    slot_tags: 0,
    preheader: 0,
    preheader_flags: 0,
    has_immortals: false,
    tuple_items: 24,
    exception_traceback: 32,
};

const PYTHON_311: Layout = Layout {
    minor: 11,
    current_frame: &[56, 8],
    thread_id: 152,
    thread_dict: 128,
    frame_previous: 48,
    frame_globals: 8,
    frame_locals: 72,
    frame_owner: Some(69),
    instruction: Instruction::Pointer { offset: 56, code_start: 184 },
    code_slot_names: Some(96),
    preheader: 16,
    preheader_flags: 1 << 4,
    exception_traceback: 40,
    ..PYTHON_310
};

const PYTHON_312: Layout = Layout {
    minor: 12,
    current_frame: &[56, 0],
    thread_id: 136,
    thread_dict: 112,
    frame_previous: 8,
    frame_code: 0,
    frame_globals: 24,
    frame_owner: Some(70),
    instruction: Instruction::Pointer { offset: 56, code_start: 192 },
    preheader_flags: 1 << 4 | 1 << 3,
    has_immortals: true,
    ..PYTHON_311
};

const PYTHON_313: Layout = Layout {
    minor: 13,
    current_frame: &[72],
    thread_id: 152,
    thread_dict: 128,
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

const PYTHON_315: Layout = Layout { minor: 15, thread_id: 176, thread_dict: 152, ..PYTHON_314 };

static LAYOUTS: [Layout; 6] = [PYTHON_310, PYTHON_311, PYTHON_312, PYTHON_313, PYTHON_314, PYTHON_315];

/// The layout for what `Py_GetVersion` returned, if that interpreter is supported.
pub fn layout(version: &[u8]) -> Option<&'static Layout> {
    let mentions = |word: &[u8]| version.windows(word.len()).any(|window| window == word);
    if mentions(b"free-threading") || mentions(b"PyPy") {
        return None;
    }
    let [b'3', b'.', b'1', digit, b'.', ..] = *version else { return None };
    LAYOUTS.get(usize::from(digit.wrapping_sub(b'0')))
}

/// Offsets that all supported versions share.
pub mod offset {
    pub const OBJECT_TYPE: usize = 8;
    pub const GC_HEADER: usize = 16;
    pub const TYPE_NAME: usize = 24;
    pub const TYPE_BASIC_SIZE: usize = 32;
    pub const TYPE_ITEM_SIZE: usize = 40;
    pub const TYPE_AS_BUFFER: usize = 160;
    pub const TYPE_FLAGS: usize = 168;
    pub const TYPE_TRAVERSE: usize = 184;
    pub const TYPE_WEAKLIST: usize = 208;
    pub const TYPE_ITER: usize = 216;
    pub const TYPE_MEMBERS: usize = 240;
    pub const TYPE_BASE: usize = 256;
    pub const TYPE_DICT: usize = 264;
    pub const TYPE_DICT_OFFSET: usize = 288;
    pub const DICT_VALUES: usize = 40;
    pub const FUNCTION_CODE: usize = 48;
    /// How far before an object its managed dictionary is kept.
    pub const MANAGED_DICT_BEFORE: usize = 24;
}

#[cfg(test)]
mod tests {
    use super::layout;

    #[test]
    fn only_known_interpreters_have_a_layout() {
        assert_eq!(layout(b"3.10.13 (main)").map(|layout| layout.minor), Some(10));
        assert_eq!(layout(b"3.15.0a1 (main)").map(|layout| layout.minor), Some(15));
        for version in ["3.9.18", "3.1.5", "3.16.0", "3.13.0 experimental free-threading build", ""] {
            assert!(layout(version.as_bytes()).is_none(), "{version}");
        }
    }
}
