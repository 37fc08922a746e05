//! What an agent and its supervisor say to each other, one JSON value to a line.
//!
//! Each exchange has a connection of its own, so there is none for a fork to inherit or for the
//! workload to close. The protocol is internal: both ends come from one wheel.

use serde::{Deserialize, Serialize};
use stanch_heap::levels::MemoryKind;
use stanch_heap::resources::Counts;
use stanch_heap::stores::{Lookout, Storing};

use crate::explain::Suspects;
use crate::report::{CaptureError, Check, Doubt, Finding, Note, StepUnit, TakenAt};

/// The variable that `stanch watch` sets. A process that stanch cannot watch then runs on, as `sitecustomize.py`
/// sees to, and any other has two gears.
pub const REAL_JOB: &str = "STANCH_MUST_RUN";

/// What `stanch attach` tells the thread that it starts in a process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Visit {
    /// Its address.
    pub supervisor: String,
    /// The path of the library.
    pub ledger: String,
    /// The process that the user named.
    pub main: u32,
    /// Whether to stay and follow the process, or only to take a table of holders.
    pub follows: bool,
    pub step_at: Option<String>,
}

/// Each is answered with an [`Order`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Message {
    /// The first message of a process.
    Hello,
    Progress(Progress),
    /// The process has gone. The supervisor says this on its behalf.
    Exited,
    /// The thread that `stanch attach` has started has the GIL.
    Entered,
    /// It has put the process back as it was, and so has any agent that it started.
    Left,
    /// The user wants this process's table of holders. The supervisor says this too.
    HoldersWanted,
    /// The user wants the verdict before the time is up. It is from no process.
    Hurry,
    /// A capture has begun in the background. Its [`Outcome`] follows on the same connection.
    Capturing(Capture),
    Answer(Answer),
    /// The copy that was making a capture in the background has been found dead.
    CaptureDied(Capture, CaptureError),
    /// The release check or the cycles check has been made.
    Checked(Check, Vec<Finding>),
    /// A probe is over, and has seen the code that stores for these causes.
    Stored(Vec<(String, Storing)>),
    /// A request for memory has failed.
    Refused(Refusal),
    Doubt(Doubt),
    Note(Note),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    pub device: String,
    /// In bytes, if the ledger saw it.
    pub requested: Option<u64>,
    /// The bytes that were allocated and reserved there.
    pub on_device: Option<(u64, u64)>,
}

/// Which capture of a process is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capture {
    pub question: Question,
    /// The epoch that had just ended when the heap was captured.
    pub epoch: u16,
}

pub type Outcome = Result<Suspects, CaptureError>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answer {
    pub capture: Capture,
    pub outcome: Outcome,
    /// Whether the process ran on meanwhile. One that waited gets its next order in reply.
    pub is_from_background: bool,
}

/// Of two ways to count the steps of one process, the later describes it better.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stepping {
    /// No step has been found yet, so only the clock ends epochs.
    #[default]
    Time,
    /// A function of the user's that a library, a comprehension or a pool calls again and again.
    Function,
    Loop,
    Module,
    /// A request or a task. A model that is called for it is only a part of the step.
    Service,
    /// The replay of a CUDA graph. It also takes over from an optimizer that has stopped.
    Replay,
    Optimizer,
    /// A batch that a DataLoader's worker fetches.
    Batch,
    Explicit,
    /// stanch calls the steps, so it may take as many as it needs.
    Driven,
}

/// A stretch of a process's life in which steps are counted in one way.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stage {
    pub stepping: Stepping,
    pub step: StepUnit,
    /// The rounds that it took to recognise the step, which were not counted.
    pub missed_steps: u64,
}

/// One epoch, as it ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sample {
    pub epoch: u16,
    /// Stages are numbered from zero, in order.
    pub stage: usize,
    /// These four count from the start of the process, and leave out stanch's own pauses.
    pub steps: u64,
    pub seconds: f64,
    pub cpu_seconds: f64,
    /// Those of `seconds` in which it was ready to run, and the machine was busy with something else.
    pub queued_seconds: f64,
    /// The live bytes of all blocks: the fewest after any of its steps, and those at its end.
    pub lowest: u64,
    pub closing: u64,
    /// At its end. Those that are slow to read come only with a report.
    pub levels: Vec<(MemoryKind, u64)>,
    pub counts: Counts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Occasion {
    #[default]
    Step,
    /// No step has come for a while.
    Tick,
    /// A frame that the steps ran inside is about to return or unwind, and its variables to go.
    FrameEnding,
    /// The same, for one in which most of the steps so far were taken. For its variables this is the last look.
    LongFrameEnding,
    /// An event loop in which most of the steps so far were taken has stopped. Its tasks are about to be cancelled.
    EventLoopEnding,
    /// The program's exit handlers are about to run. What they free goes only because the process ends.
    Exiting,
    /// The process is about to end.
    Last,
}

impl Occasion {
    pub fn is_frame_ending(self) -> bool {
        matches!(self, Self::FrameEnding | Self::LongFrameEnding | Self::EventLoopEnding)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    /// Such as "main" or "rank 1".
    pub role: String,
    pub occasion: Occasion,
    /// Those that have begun since the last report.
    pub stages: Vec<Stage>,
    /// The epochs since the last report. The last is the current one so far, and may be sent again.
    pub samples: Vec<Sample>,
    /// How many of the bytes that the orders call old have been freed on the host.
    pub freed_old: u64,
    /// Whether Python's collector would run by itself.
    pub is_collector_on: bool,
    /// The payload that a forced collection has just freed.
    pub collected: u64,
    /// The ledger has missed blocks, or there is none.
    pub incomplete: bool,
    /// Bytes that are left on each device at the peak of a step.
    pub free_on_devices: Vec<(String, u64)>,
    /// The most descriptors and threads that the process may have.
    pub limits: Counts,
    pub recording: Recording,
}

/// What the ledger of a process is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Recording {
    /// It records, and must go on doing so.
    #[default]
    Always,
    /// It records, and could pause.
    ForNow,
    Paused,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Gear {
    /// Pause the ledger, and report early if RSS passes this.
    Low {
        most_rss: u64,
    },
    High,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Order {
    /// Capture now, and ask this of the heap.
    pub ask: Option<Question>,
    /// Take no step until that is answered.
    pub wait: bool,
    pub stop: bool,
    /// Leave a process that stanch has attached to, which runs on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub leave: bool,
    /// None for a process that is to go on as it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gear: Option<Gear>,
    /// Report when the process has taken this many steps, at the latest.
    pub next: u64,
    /// Collect before that report. Only a function that stanch calls is ever told to.
    pub collect: bool,
    /// The last birth that counts as old. Another than before starts their count afresh.
    pub old_until: Option<u16>,
    /// Make the cycles check on the program's collections, and on its garbage at that report.
    pub check_cycles: bool,
    /// Record stacks for blocks of this size or more.
    pub stacks: Option<usize>,
    /// Find the code that stores for these causes. A function that is told to stop is called on for that.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub probe: Vec<(String, Lookout)>,
    /// Report early when the live bytes of all blocks leave this range.
    pub expected: (u64, u64),
}

impl Order {
    /// For a process of which nothing more is wanted.
    pub fn carry_on() -> Self {
        Self { next: u64::MAX, expected: (0, u64::MAX), ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Question {
    /// What holds the blocks that were born after this epoch?
    Growth { after: u16 },
    /// Which objects lie on the pages that this forked process has copied?
    Copied,
    /// What holds the payload that was born in this epoch, which was a function's first call?
    FirstStep { epoch: u16 },
    /// Whose are the bytes? The agent asks this by itself too. The level tells two tables of one epoch apart.
    Holders { taken_at: TakenAt, level: u64 },
}
