//! The fields of an ndarray, which are the same in NumPy 1 and 2.

use crate::memory::{WORD, byte, half_word, word};
use crate::python::Object;

/// By type number.
const DTYPES: [&str; 24] = [
    "bool",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "int64",
    "uint64",
    "float32",
    "float64",
    "longdouble",
    "complex64",
    "complex128",
    "clongdouble",
    "object",
    "bytes",
    "str",
    "void",
    "datetime64",
    "timedelta64",
    "float16",
];

#[derive(Clone, Copy)]
pub struct Array(pub Object);

impl Array {
    pub fn data_field(self) -> usize {
        self.0 + 16
    }

    pub fn base(self) -> Object {
        word(self.0 + 48)
    }

    fn descriptor(self) -> usize {
        word(self.0 + 56)
    }

    /// Whether its items can be, or contain, Python objects.
    pub fn may_hold_objects(self) -> bool {
        matches!(byte(self.descriptor() + 24), b'O' | b'V' | b'T')
    }

    pub fn shape(self) -> Vec<usize> {
        (0..half_word(self.0 + 24).min(64) as usize)
            .map(|axis| word(word(self.0 + 32) + axis * WORD))
            .collect()
    }

    pub fn item_count(self) -> usize {
        self.shape().into_iter().fold(1, usize::saturating_mul)
    }

    pub fn describe(self) -> String {
        format!("{}{:?}", DTYPES.get(half_word(self.descriptor() + 28) as usize).unwrap_or(&""), self.shape())
    }
}
