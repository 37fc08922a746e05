//! The records of a snapshot. Every difference between torch's versions is settled here.
//!
//! A snapshot has no version field, so unknown keys and actions are passed over.

use std::cell::Cell;

use crate::Error;
use crate::pickle::{Store, Value};

/// Sharing lets a small file list a million segments of a million blocks each. torch writes each record
/// once, so reading may visit only this many times the values that the file holds.
const MOST_VISITS_PER_VALUE: usize = 32;

pub(crate) struct Segment {
    pub device: u64,
    pub size: u64,
    pub is_expandable: bool,
    pub blocks: Vec<Block>,
}

pub(crate) struct Block {
    pub state: State,
    pub size: u64,
    /// Before the allocator rounded it up. The trace counts in these sizes.
    pub requested: u64,
    pub frames: Value,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    Allocated,
    /// Freed by the program, but still in use by another stream.
    PendingFree,
    Free,
}

pub(crate) struct Event {
    pub action: Action,
    pub address: u64,
    pub size: u64,
    /// 0 in versions that have no times.
    pub time_us: u64,
    pub frames: Value,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Action {
    Allocate,
    Free,
    OutOfMemory,
}

/// The end of a `record_function` range.
pub(crate) struct Annotation<'a> {
    pub name: &'a [u8],
    pub device: Option<u64>,
    pub time_us: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct RawFrame<'a> {
    pub function: &'a [u8],
    pub file: &'a [u8],
    pub line: u32,
}

pub(crate) struct Records<'a> {
    pub store: &'a Store,
    root: Value,
    visits_left: Cell<usize>,
}

impl<'a> Records<'a> {
    pub fn new(store: &'a Store, root: Value) -> Self {
        Self { store, root, visits_left: Cell::new(MOST_VISITS_PER_VALUE * (store.references() + 1024)) }
    }

    pub fn segments(&self) -> Result<Vec<Segment>, Error> {
        // `torch.cuda.memory_snapshot()` gives the bare list.
        let segments = match self.store.dict(self.root) {
            Some(_) => self.fields(self.root, ["segments"])?[0],
            None => self.root,
        };
        if self.store.list(segments).is_none() {
            return Err(Error::NotSnapshot("it has no list of `segments`".to_owned()));
        }
        self.items(segments)?.iter().map(|segment| self.segment(*segment)).collect()
    }

    fn segment(&self, segment: Value) -> Result<Segment, Error> {
        let [device, size, is_expandable, blocks] =
            self.fields(segment, ["device", "total_size", "is_expandable", "blocks"])?;
        Ok(Segment {
            device: self.store.integer(device).unwrap_or(0),
            size: self.required(size, "a segment", "total_size")?,
            is_expandable: self.store.integer(is_expandable) == Some(1),
            blocks: self.items(blocks)?.iter().map(|block| self.block(*block)).collect::<Result<_, _>>()?,
        })
    }

    fn block(&self, block: Value) -> Result<Block, Error> {
        let [state, size, mut requested, mut frames, history] =
            self.fields(block, ["state", "size", "requested_size", "frames", "history"])?;
        if let Some(newest) = self.items(history)?.first() {
            [requested, frames] = self.fields(*newest, ["real_size", "frames"])?;
        }
        let state = match self.store.text(state) {
            Some(b"active_allocated") => State::Allocated,
            Some(b"inactive") => State::Free,
            // The binary says `active_pending_free`, and its documentation `active_awaiting_free`.
            Some(other) if other.starts_with(b"active_") => State::PendingFree,
            _ => return Err(Error::NotSnapshot("a block has no known `state`".to_owned())),
        };
        let size = self.required(size, "a block", "size")?;
        Ok(Block { state, size, requested: self.store.integer(requested).unwrap_or(size), frames })
    }

    /// A trace for each device, to be read by [`Self::events`].
    pub fn traces(&self) -> Result<&'a [Value], Error> {
        self.items(self.fields(self.root, ["device_traces"])?[0])
    }

    pub fn events(&self, trace: Value) -> Result<Vec<Event>, Error> {
        let mut events = Vec::new();
        for entry in self.items(trace)? {
            let [action, address, size, time_us, frames] =
                self.fields(*entry, ["action", "addr", "size", "time_us", "frames"])?;
            let action = match self.store.text(action) {
                Some(b"alloc") => Action::Allocate,
                Some(b"free_requested") => Action::Free,
                Some(b"oom") => Action::OutOfMemory,
                _ => continue,
            };
            events.push(Event {
                action,
                address: match action {
                    Action::OutOfMemory => 0,
                    _ => self.required(address, "an event", "addr")?,
                },
                size: self.required(size, "an event", "size")?,
                time_us: self.store.integer(time_us).unwrap_or(0),
                frames,
            });
        }
        Ok(events)
    }

    pub fn annotations(&self) -> Result<Vec<Annotation<'a>>, Error> {
        let mut annotations = Vec::new();
        for entry in self.items(self.fields(self.root, ["external_annotations"])?[0])? {
            let [stage, name, device, time_us] =
                self.fields(*entry, ["stage", "name", "device", "time_us"])?;
            if let (Some(b"END"), Some(name), Some(time_us)) =
                (self.store.text(stage), self.store.text(name), self.store.integer(time_us))
            {
                annotations.push(Annotation { name, device: self.store.integer(device), time_us });
            }
        }
        Ok(annotations)
    }

    pub fn frame(&self, frame: Value) -> Result<RawFrame<'a>, Error> {
        let [function, file, line] = self.fields(frame, ["name", "filename", "line"])?;
        Ok(RawFrame {
            function: self.store.text(function).unwrap_or_default(),
            file: self.store.text(file).unwrap_or_default(),
            line: self.store.integer(line).and_then(|line| line.try_into().ok()).unwrap_or(0),
        })
    }

    /// Empty when the value is absent or is not a list.
    pub fn items(&self, list: Value) -> Result<&'a [Value], Error> {
        let items = self.store.list(list).unwrap_or_default();
        self.visit(items.len())?;
        Ok(items)
    }

    /// The value under each name, or [`Value::IGNORED`].
    fn fields<const COUNT: usize>(&self, dict: Value, names: [&str; COUNT]) -> Result<[Value; COUNT], Error> {
        let entries = self.store.dict(dict).unwrap_or_default();
        self.visit(entries.len())?;
        let mut found = [Value::IGNORED; COUNT];
        for [key, value] in entries {
            let key = self.store.text(*key);
            if let Some(index) = names.iter().position(|name| Some(name.as_bytes()) == key) {
                found[index] = *value;
            }
        }
        Ok(found)
    }

    fn required(&self, value: Value, record: &str, name: &str) -> Result<u64, Error> {
        self.store.integer(value).ok_or_else(|| Error::NotSnapshot(format!("{record} has no valid `{name}`")))
    }

    fn visit(&self, values: usize) -> Result<(), Error> {
        let left = self.visits_left.get().checked_sub(values);
        left.map(|left| self.visits_left.set(left)).ok_or_else(|| {
            Error::OverLimit(format!("{MOST_VISITS_PER_VALUE} uses of each value that it holds"))
        })
    }
}
