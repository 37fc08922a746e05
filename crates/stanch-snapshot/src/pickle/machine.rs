//! Pickle's stack machine, with only the opcodes that make plain data.

use std::io::{self, BufRead, BufReader, Read};

use stanch_report::bytes;

use super::{Store, Value};
use crate::Error;

/// The first byte of every pickle since protocol 2.
pub const MAGIC: u8 = opcode::PROTO;
/// The limit on a file's size.
pub const LARGEST: u64 = 8 << 30;
const NEWEST_PROTOCOL: u8 = 5;
/// A snapshot nests about eight deep.
const DEEPEST: usize = 200;
/// Only this much of a text is kept. C++ templates make longer names, but nobody reads them.
const LONGEST_TEXT: u64 = 1024;

/// Named as in Python's `pickletools`.
mod opcode {
    pub const MARK: u8 = b'(';
    pub const EMPTY_TUPLE: u8 = b')';
    pub const STOP: u8 = b'.';
    pub const BINBYTES: u8 = b'B';
    pub const SHORT_BINBYTES: u8 = b'C';
    pub const BINFLOAT: u8 = b'G';
    pub const BININT: u8 = b'J';
    pub const BININT1: u8 = b'K';
    pub const BININT2: u8 = b'M';
    pub const NONE: u8 = b'N';
    pub const BINUNICODE: u8 = b'X';
    pub const EMPTY_LIST: u8 = b']';
    pub const APPEND: u8 = b'a';
    pub const APPENDS: u8 = b'e';
    pub const BINGET: u8 = b'h';
    pub const LONG_BINGET: u8 = b'j';
    pub const BINPUT: u8 = b'q';
    pub const LONG_BINPUT: u8 = b'r';
    pub const SETITEM: u8 = b's';
    pub const TUPLE: u8 = b't';
    pub const SETITEMS: u8 = b'u';
    pub const EMPTY_DICT: u8 = b'}';
    pub const PROTO: u8 = 0x80;
    pub const TUPLE1: u8 = 0x85;
    pub const TUPLE3: u8 = 0x87;
    pub const NEWTRUE: u8 = 0x88;
    pub const NEWFALSE: u8 = 0x89;
    pub const LONG1: u8 = 0x8a;
    pub const LONG4: u8 = 0x8b;
    pub const SHORT_BINUNICODE: u8 = 0x8c;
    pub const BINUNICODE8: u8 = 0x8d;
    pub const BINBYTES8: u8 = 0x8e;
    pub const EMPTY_SET: u8 = 0x8f;
    pub const ADDITEMS: u8 = 0x90;
    pub const FROZENSET: u8 = 0x91;
    pub const MEMOIZE: u8 = 0x94;
    pub const FRAME: u8 = 0x95;
    pub const BYTEARRAY8: u8 = 0x96;
    /// PERSID, BINPERSID, REDUCE, BUILD, GLOBAL, INST, OBJ, NEWOBJ, EXT1 to 4, NEWOBJ_EX, STACK_GLOBAL.
    pub const RUNS_CODE: &[u8] = b"PQRbcio\x81\x82\x83\x84\x92\x93";
}

/// Reads one pickle as a stream, and gives its values and the outermost of them.
pub(crate) fn load(input: &mut dyn Read) -> Result<(Store, Value), Error> {
    let mut machine = Machine {
        input: BufReader::with_capacity(1 << 16, input),
        position: 0,
        store: Store::default(),
        stack: Vec::new(),
        marks: Vec::new(),
        memo: Vec::new(),
        scratch: Vec::new(),
    };
    match machine.take()? {
        [MAGIC, 2..=NEWEST_PROTOCOL] => {}
        [MAGIC, protocol] if protocol > NEWEST_PROTOCOL => return Err(Error::TooNew(protocol)),
        _ => return Err(Error::NotPickle),
    }
    let root = machine.run()?;
    Ok((machine.store, root))
}

struct Machine<'a> {
    input: BufReader<&'a mut dyn Read>,
    position: u64,
    store: Store,
    stack: Vec<Value>,
    /// The height of the stack at each open MARK.
    marks: Vec<usize>,
    memo: Vec<Value>,
    scratch: Vec<u8>,
}

impl Machine<'_> {
    fn run(&mut self) -> Result<Value, Error> {
        loop {
            self.recall_buffered();
            if self.position > LARGEST {
                return Err(Error::OverLimit(bytes(LARGEST)));
            }
            match self.take()? {
                [opcode::STOP] if self.stack.len() == 1 && self.marks.is_empty() => return Ok(self.stack[0]),
                [opcode::STOP] => return Err(self.damaged("it stops before its values are put together")),
                [code] => self.execute(code)?,
            }
        }
    }

    fn execute(&mut self, code: u8) -> Result<(), Error> {
        use opcode::*;

        match code {
            // Frames only tell a reader how much to buffer.
            FRAME => self.take::<8>().map(drop),
            MARK if self.marks.len() == DEEPEST => {
                Err(Error::OverLimit(format!("{DEEPEST} levels of nesting")))
            }
            MARK => {
                self.marks.push(self.stack.len());
                Ok(())
            }
            BINGET => self.recall::<1>(),
            LONG_BINGET => self.recall::<4>(),
            MEMOIZE => self.remember(self.memo.len() as u64),
            BINPUT => self.number::<1>().and_then(|index| self.remember(index)),
            LONG_BINPUT => self.number::<4>().and_then(|index| self.remember(index)),
            APPEND => self.last(1).and_then(|start| self.fill(start, Store::list_mut)),
            APPENDS | ADDITEMS => self.close_mark().and_then(|start| self.fill(start, Store::list_mut)),
            SETITEM => self.last(2).and_then(|start| self.fill(start, Store::dict_mut)),
            SETITEMS => match self.close_mark()? {
                start if (self.stack.len() - start).is_multiple_of(2) => self.fill(start, Store::dict_mut),
                _ => Err(self.damaged("a key has no value")),
            },
            _ => self.value(code).map(|value| self.stack.push(value)),
        }
    }

    fn value(&mut self, code: u8) -> Result<Value, Error> {
        use opcode::*;

        match code {
            NEWFALSE | NEWTRUE => self.store.add_integer(u64::from(code == NEWTRUE)),
            BININT1 => self.number::<1>().and_then(|number| self.store.add_integer(number)),
            BININT2 => self.number::<2>().and_then(|number| self.store.add_integer(number)),
            BININT => self.signed(4),
            LONG1 => self.number::<1>().and_then(|length| self.signed(length)),
            LONG4 => self.number::<4>().and_then(|length| self.signed(length)),
            SHORT_BINUNICODE => self.text::<1>(),
            BINUNICODE => self.text::<4>(),
            BINUNICODE8 => self.text::<8>(),
            NONE => Ok(Value::IGNORED),
            BINFLOAT => self.skip(8),
            SHORT_BINBYTES => self.number::<1>().and_then(|length| self.skip(length)),
            BINBYTES => self.number::<4>().and_then(|length| self.skip(length)),
            BINBYTES8 | BYTEARRAY8 => self.number::<8>().and_then(|length| self.skip(length)),
            EMPTY_DICT => self.store.add_dict(),
            EMPTY_LIST | EMPTY_TUPLE | EMPTY_SET => self.store.add_list(Vec::new()),
            TUPLE1..=TUPLE3 => self.last(usize::from(code - TUPLE1) + 1).and_then(|start| self.tuple(start)),
            TUPLE | FROZENSET => self.close_mark().and_then(|start| self.tuple(start)),
            _ if RUNS_CODE.contains(&code) => Err(Error::Code { at: self.position - 1 }),
            _ => Err(self.damaged("an opcode is not one of plain data")),
        }
    }

    fn recall<const WIDTH: usize>(&mut self) -> Result<(), Error> {
        let index = self.number::<WIDTH>()? as usize;
        let value = *self.memo.get(index).ok_or_else(|| self.damaged("a reference leads nowhere"))?;
        self.stack.push(value);
        Ok(())
    }

    /// Nearly all of a large snapshot is runs of references, so they are read straight from the buffer.
    /// One that is wrong, or lies across the buffer's end, is left to [`Self::recall`].
    fn recall_buffered(&mut self) {
        let buffer = self.input.buffer();
        let mut rest = buffer;
        loop {
            let (index, length) = match *rest {
                [opcode::LONG_BINGET, a, b, c, d, ..] => (u32::from_le_bytes([a, b, c, d]), 5),
                [opcode::BINGET, index, ..] => (index.into(), 2),
                _ => break,
            };
            let Some(value) = self.memo.get(index as usize) else { break };
            self.stack.push(*value);
            rest = &rest[length..];
        }
        let used = buffer.len() - rest.len();
        self.input.consume(used);
        self.position += used as u64;
    }

    fn remember(&mut self, index: u64) -> Result<(), Error> {
        let value = self.stack[self.last(1)?];
        // Picklers count up from 0, so a few bytes need never make a huge table.
        if index > self.position {
            return Err(self.damaged("a value's number is out of sequence"));
        }
        let index = index as usize;
        self.memo.resize(self.memo.len().max(index + 1), Value::IGNORED);
        self.memo[index] = value;
        Ok(())
    }

    /// Where the last `count` values start. Those under an open mark are out of reach.
    fn last(&self, count: usize) -> Result<usize, Error> {
        let floor = self.marks.last().copied().unwrap_or(0);
        let start = self.stack.len().checked_sub(count).filter(|start| *start >= floor);
        start.ok_or_else(|| self.damaged("a value is missing"))
    }

    fn close_mark(&mut self) -> Result<usize, Error> {
        self.marks.pop().ok_or_else(|| self.damaged("a group ends that never began"))
    }

    /// Moves the values from `start` on into the container below them.
    fn fill(
        &mut self,
        start: usize,
        contents: fn(&mut Store, Value) -> Option<&mut Vec<Value>>,
    ) -> Result<(), Error> {
        let container = self.stack[self.last(self.stack.len() - start + 1)?];
        let Some(items) = contents(&mut self.store, container) else {
            return Err(self.damaged("items are added to a value that cannot hold them"));
        };
        items.extend_from_slice(&self.stack[start..]);
        self.stack.truncate(start);
        Ok(())
    }

    fn tuple(&mut self, start: usize) -> Result<Value, Error> {
        self.store.add_list(self.stack.drain(start..).collect())
    }

    /// Two's complement, in which an address of 2^63 or more takes nine bytes.
    fn signed(&mut self, length: u64) -> Result<Value, Error> {
        let mut digits = [0; 16];
        let Some(used) = digits.get_mut(..length as usize) else { return self.skip(length) };
        self.input.read_exact(used)?;
        self.position += length;
        let is_negative = used.last().is_some_and(|highest| *highest >= 0x80);
        match u64::try_from(u128::from_le_bytes(digits)) {
            Ok(number) if !is_negative => self.store.add_integer(number),
            _ => Ok(Value::IGNORED),
        }
    }

    fn text<const WIDTH: usize>(&mut self) -> Result<Value, Error> {
        let length = self.number::<WIDTH>()?;
        let kept = length.min(LONGEST_TEXT);
        self.scratch.resize(kept as usize, 0);
        self.input.read_exact(&mut self.scratch)?;
        self.position += kept;
        if length > kept {
            self.skip(length - kept)?;
        }
        self.store.add_text(&self.scratch)
    }

    fn skip(&mut self, length: u64) -> Result<Value, Error> {
        if length > LARGEST {
            return Err(self.damaged("a value is longer than a file may be"));
        }
        if io::copy(&mut self.input.by_ref().take(length), &mut io::sink())? < length {
            return Err(Error::CutOff);
        }
        self.position += length;
        Ok(Value::IGNORED)
    }

    fn number<const WIDTH: usize>(&mut self) -> Result<u64, Error> {
        let mut digits = [0; 8];
        digits[..WIDTH].copy_from_slice(&self.take::<WIDTH>()?);
        Ok(u64::from_le_bytes(digits))
    }

    #[inline]
    fn take<const LENGTH: usize>(&mut self) -> Result<[u8; LENGTH], Error> {
        let mut taken = [0; LENGTH];
        self.input.read_exact(&mut taken)?;
        self.position += LENGTH as u64;
        Ok(taken)
    }

    fn damaged(&self, problem: &'static str) -> Error {
        Error::Damaged { at: self.position, problem }
    }
}
