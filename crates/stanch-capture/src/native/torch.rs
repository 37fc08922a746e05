//! Every difference between the supported versions of torch.

use crate::memory::{WORD, half_word, word};
use crate::python::{self, Object};

/// By `ScalarType`, with the bytes of an element.
const DTYPES: [(usize, &str, usize); 18] = [
    (0, "uint8", 1),
    (1, "int8", 1),
    (2, "int16", 2),
    (3, "int32", 4),
    (4, "int64", 8),
    (5, "float16", 2),
    (6, "float32", 4),
    (7, "float64", 8),
    (8, "complex32", 4),
    (9, "complex64", 8),
    (10, "complex128", 16),
    (11, "bool", 1),
    (15, "bfloat16", 2),
    (23, "float8_e5m2", 1),
    (24, "float8_e4m3fn", 1),
    (27, "uint16", 2),
    (28, "uint32", 4),
    (29, "uint64", 8),
];
const INLINE_DIMENSIONS: usize = 5;
/// From a `TensorImpl`'s count of dimensions, past sizes, strides and offset, to its count of elements.
const TO_ELEMENTS: usize = (2 * INLINE_DIMENSIONS + 2) * WORD;

/// When a `TensorImpl` or `StorageImpl` keeps its Python object alive.
#[derive(Clone, Copy)]
pub enum Ownership {
    /// Up to 2.9: when the pointer's low bit is set.
    Tagged,
    /// Since: whenever something besides that object refers to it.
    Shared,
}

impl Ownership {
    pub fn of_loaded_torch() -> Self {
        let version =
            python::global("torch.version", "__version__").and_then(python::text).unwrap_or_default();
        let release: Vec<u32> = version.split('.').take(2).filter_map(|part| part.parse().ok()).collect();
        if release.as_slice() < [2, 10].as_slice() { Self::Tagged } else { Self::Shared }
    }

    pub fn owns(self, implementation: usize, pointer: usize) -> bool {
        match self {
            Self::Tagged => pointer & 1 == 1,
            Self::Shared => reference_count(implementation) > 1,
        }
    }
}

/// Of a `TensorImpl`, a `StorageImpl` or an autograd node's counts.
pub fn reference_count(implementation: usize) -> usize {
    half_word(implementation + WORD) as usize
}

pub const AUTOGRAD_NODE: &str = "N5torch8autograd4NodeE";

/// Where an autograd node has its counts. Older ones are shared pointers, with a weak one to themselves.
pub fn counts_of_node(node: usize) -> usize {
    if word(node + WORD) == node { word(node + 2 * WORD) } else { node }
}

/// The fields of a tensor's or storage's Python object that may point at its C++ object.
pub fn handle_fields(object: Object) -> [usize; 2] {
    [word(object + 2 * WORD), word(object + 3 * WORD)]
}

pub struct Geometry {
    pub dtype: &'static str,
    pub element_size: usize,
    pub shape: Vec<usize>,
}

impl Geometry {
    /// `sizes` is the offset of the count of dimensions. None if the fields there do not agree.
    pub fn read(tensor: usize, sizes: usize) -> Option<Self> {
        let (dimensions, inline) = (word(tensor + sizes), tensor + sizes + WORD);
        let first = if dimensions > INLINE_DIMENSIONS { word(inline) } else { inline };
        let shape: Vec<_> = (0..Some(dimensions).filter(|&count| count <= 64)?)
            .map(|axis| word(first.wrapping_add(axis * WORD)))
            .collect();
        let elements = shape.iter().try_fold(1usize, |product, &size| product.checked_mul(size))?;
        let scalar_type = word(tensor + sizes + TO_ELEMENTS + WORD) & 0xffff;
        let &(_, dtype, element_size) = DTYPES.iter().find(|(number, _, _)| *number == scalar_type)?;
        (elements == word(tensor + sizes + TO_ELEMENTS)).then_some(Self { dtype, element_size, shape })
    }

    /// The fields before the sizes change between releases, so the offset that fits the most tensors wins.
    pub fn calibrate(tensors: &[usize]) -> usize {
        let fits = |&sizes: &usize| {
            tensors.iter().take(256).filter(|&&tensor| Self::read(tensor, sizes).is_some()).count()
        };
        (6 * WORD..=11 * WORD).step_by(WORD).max_by_key(fits).unwrap_or(0)
    }

    pub fn bytes(&self) -> usize {
        self.shape.iter().product::<usize>().saturating_mul(self.element_size)
    }
}
