//! The values of one pickle, in flat tables.
//!
//! Most of a large snapshot is references to a few hundred frames, so a value is a 32-bit handle and
//! sharing one copies nothing. With no owned tree, deep nesting and cycles cannot overflow the stack.

use stanch_report::count;

use crate::Error;

/// Of each kind: texts, large integers and containers. About 20 times what a 500 MB snapshot holds.
const MOST_VALUES: usize = 100_000_000;
const KIND_BITS: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Value(u32);

#[derive(Clone, Copy)]
enum Kind {
    Ignored,
    SmallInteger,
    LargeInteger,
    Text,
    List,
    Dict,
}

impl Value {
    /// None, a float, bytes, or an integer outside `u64`: nothing that is read from a snapshot is one.
    pub const IGNORED: Self = Self::new(Kind::Ignored, 0);

    const fn new(kind: Kind, payload: u32) -> Self {
        Self(payload << KIND_BITS | kind as u32)
    }

    fn payload(self, kind: Kind) -> Option<usize> {
        (self.0 & ((1 << KIND_BITS) - 1) == kind as u32).then_some((self.0 >> KIND_BITS) as usize)
    }

    /// A dense number for each list and dict, below [`Store::containers`].
    pub fn container(self) -> Option<usize> {
        self.payload(Kind::List).or(self.payload(Kind::Dict))
    }
}

#[derive(Default)]
pub(crate) struct Store {
    integers: Vec<u64>,
    characters: Vec<u8>,
    text_ends: Vec<usize>,
    /// A dict is its keys and values in turn. Tuples and sets are lists.
    containers: Vec<Vec<Value>>,
}

impl Store {
    pub fn add_integer(&mut self, number: u64) -> Result<Value, Error> {
        if number < 1 << (u32::BITS - KIND_BITS) {
            return Ok(Value::new(Kind::SmallInteger, number as u32));
        }
        add(&mut self.integers, Kind::LargeInteger, number)
    }

    pub fn add_text(&mut self, text: &[u8]) -> Result<Value, Error> {
        self.characters.extend_from_slice(text);
        add(&mut self.text_ends, Kind::Text, self.characters.len())
    }

    pub fn add_list(&mut self, items: Vec<Value>) -> Result<Value, Error> {
        add(&mut self.containers, Kind::List, items)
    }

    pub fn add_dict(&mut self) -> Result<Value, Error> {
        add(&mut self.containers, Kind::Dict, Vec::new())
    }

    pub fn list_mut(&mut self, value: Value) -> Option<&mut Vec<Value>> {
        Some(&mut self.containers[value.payload(Kind::List)?])
    }

    pub fn dict_mut(&mut self, value: Value) -> Option<&mut Vec<Value>> {
        Some(&mut self.containers[value.payload(Kind::Dict)?])
    }

    pub fn integer(&self, value: Value) -> Option<u64> {
        let small = value.payload(Kind::SmallInteger).map(|number| number as u64);
        small.or_else(|| Some(self.integers[value.payload(Kind::LargeInteger)?]))
    }

    pub fn text(&self, value: Value) -> Option<&[u8]> {
        let index = value.payload(Kind::Text)?;
        let start = index.checked_sub(1).map_or(0, |previous| self.text_ends[previous]);
        Some(&self.characters[start..self.text_ends[index]])
    }

    pub fn list(&self, value: Value) -> Option<&[Value]> {
        Some(&self.containers[value.payload(Kind::List)?])
    }

    pub fn dict(&self, value: Value) -> Option<&[[Value; 2]]> {
        Some(self.containers[value.payload(Kind::Dict)?].as_chunks().0)
    }

    pub fn containers(&self) -> usize {
        self.containers.len()
    }

    /// How many values all containers hold between them.
    pub fn references(&self) -> usize {
        self.containers.iter().map(Vec::len).sum()
    }
}

fn add<T>(table: &mut Vec<T>, kind: Kind, item: T) -> Result<Value, Error> {
    if table.len() >= MOST_VALUES {
        return Err(Error::OverLimit(format!("{} values of one kind", count(MOST_VALUES as u64))));
    }
    table.push(item);
    Ok(Value::new(kind, table.len() as u32 - 1))
}
