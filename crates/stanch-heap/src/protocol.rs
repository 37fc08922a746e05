//! What a watched process and its supervisor say to each other, one JSON value to a line.
//!
//! Each exchange has a connection of its own, so there is none for a fork to inherit or for the
//! workload to close. The protocol is internal: both ends come from one wheel.

use serde::{Deserialize, Serialize};

use crate::levels::Point;

/// Each is answered with an [`Order`]. `Suspect` is what the analysis makes of a capture.
#[derive(Debug, Serialize, Deserialize)]
pub enum Message<Suspect> {
    /// Steps are counted afresh from here, in this way.
    Phase(Phase),
    Levels(Levels),
    /// A capture has begun in the background. Its answer follows on the same connection, and this
    /// one stands if the connection ends first.
    Capturing(Answer<Suspect>),
    Answer(Answer<Suspect>),
    /// The workload failed, or cannot be watched. The text is a whole sentence.
    Failed(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Answer<Suspect> {
    pub question: Question,
    /// The number of the phase, and the step of it, in which the heap was captured.
    pub phase: u32,
    pub step: u64,
    pub outcome: Result<Vec<Suspect>, String>,
}

/// Of two ways to count the steps of one process, the later describes it better.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stepping {
    #[default]
    Time,
    Loop,
    Module,
    Optimizer,
    /// A batch that a DataLoader's worker fetches.
    Batch,
    Explicit,
    /// stanch calls the steps, so it may take as many as it needs.
    Driven,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Phase {
    pub number: u32,
    pub stepping: Stepping,
    /// Such as "an optimizer step".
    pub step: String,
    /// Such as "main" or "rank 1".
    pub role: String,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Levels {
    pub step: u64,
    /// Time spent in the workload's steps so far.
    pub seconds: f64,
    pub points: Vec<Point>,
    /// No garbage is counted in the last point.
    pub settled: bool,
    /// The payload that a forced collection has just freed, and how long the latest one took.
    pub collected: u64,
    pub collection_seconds: f64,
    /// The ledger has missed blocks, or there is none.
    pub incomplete: bool,
    /// No further step will come.
    pub last: bool,
    /// Bytes that are left on each device.
    pub device_room: Vec<(String, u64)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Order {
    /// Capture now, and ask this of the heap.
    pub ask: Option<Question>,
    /// Take no step until that is answered.
    pub wait: bool,
    pub stop: bool,
    /// Report after this step at the latest.
    pub next: u64,
    /// Collect before that report.
    pub settle: bool,
    /// Explain the payload that this collection frees.
    pub explain_garbage: bool,
    /// Record stacks for blocks of this size or more.
    pub stacks: Option<usize>,
    /// Report early when the level has risen by this much.
    pub headroom: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Question {
    /// What survives from the three stretches between these steps? Each stretch starts after one
    /// of them and ends with the next.
    Growth([u64; 4]),
    /// Which objects lie on the pages that this forked process has copied?
    Copied,
    /// What holds the payload that was born in the first step?
    Release,
    /// Which rings held the payload that a collection frees?
    Cycles,
}
