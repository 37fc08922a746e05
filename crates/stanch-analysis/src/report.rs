//! The one value that feeds every output. Its JSON is public: fields may be added, never changed.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
pub use stanch_heap::names::Frame;

pub const SCHEMA: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub schema: u32,
    pub verdict: Verdict,
    pub steps: u64,
    /// What counted as a step, such as "a call of workload.step".
    pub step: String,
    /// One for each cause, largest first.
    pub findings: Vec<Finding>,
    /// Whole sentences. When the verdict is inconclusive, the first says why.
    pub notes: Vec<String>,
    /// What was run, as the user wrote it.
    #[serde(default)]
    pub target: String,
    #[serde(default)]
    pub checks: Vec<Check>,
    /// How the workload ended, as a sentence.
    #[serde(default)]
    pub ended: Option<String>,
    #[serde(default)]
    pub forecast: Option<Forecast>,
    /// Findings that a baseline accepts. They do not count towards the verdict.
    #[serde(default)]
    pub accepted: Vec<Finding>,
    #[serde(default)]
    pub series: Vec<Series>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Leak,
    Clean,
    #[default]
    Inconclusive,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Check {
    #[default]
    Growth,
    Release,
    Cycles,
}

impl fmt::Display for Check {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Growth => "growth",
            Self::Release => "release",
            Self::Cycles => "cycles",
        })
    }
}

impl FromStr for Check {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        [Self::Growth, Self::Release, Self::Cycles]
            .into_iter()
            .find(|check| check.to_string() == name)
            .ok_or_else(|| format!("`{name}` is not a check; use growth, release or cycles"))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub check: Check,
    /// Bytes a step.
    pub bytes: u64,
    /// What had piled up by the last step.
    pub total_bytes: u64,
    pub processes: Vec<Process>,
    pub memory: Memory,
    /// "cpu", "cuda:0" and so on.
    pub device: String,
    pub what: String,
    pub held_by: HeldBy,
    /// Every independent route, the most useful first. A ring ends on the node where it starts.
    pub paths: Vec<Vec<Link>>,
    /// Innermost frame first.
    pub allocated_at: Vec<Frame>,
    pub cause: String,
    pub fingerprint: String,
    pub advice: Option<String>,
    /// The library that owns the link to cut, with its version. None when it is the user's code.
    #[serde(default)]
    pub owner: Option<String>,
    #[serde(default)]
    pub known_issue: Option<KnownIssue>,
    /// In a test run, the tests that showed this cause.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tests: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    /// "main", "rank 1", "DataLoader worker 0" or "child".
    pub role: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Memory {
    Tensor,
    #[default]
    Python,
    Native,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HeldBy {
    Root,
    Cycle,
    Nothing,
    CopyOnWrite,
    #[default]
    Unknown,
}

/// A node of a path, with the edge that leads to it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    /// `.name`, `['key']`, `[3]`, `local x` or `closure variable x`. None for a nameless pointer.
    #[serde(default)]
    pub edge: Option<String>,
    /// "module train", "frame of main", "list", "AddBackward0 x 40", "float32[256, 1024]".
    pub node: String,
    /// False for a link found by scanning memory. Absent on the first node of a path.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exact: Option<bool>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cut: bool,
    /// From this node on, the path is the same as an earlier one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub joins: bool,
    /// The source file or library that defines the node, when known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KnownIssue {
    pub summary: String,
    pub url: String,
    /// Such as "torch 2.10.0".
    pub fixed_in: Option<String>,
}

/// When memory runs out at the measured rate.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Forecast {
    pub steps_left: u64,
    pub seconds_left: f64,
    /// "the cgroup's limit", "the machine's memory" or "the memory of cuda:0".
    pub limit: String,
    pub free_bytes: u64,
}

/// The live bytes of one kind of memory in one process, over that process's own steps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Series {
    pub process: Process,
    /// "python", "native", "tensor", "mapped", "copied", "rss", or a device such as "cuda:0".
    pub kind: String,
    /// Pairs of step and bytes, a few hundred at most.
    pub points: Vec<(u64, u64)>,
    /// Bytes a step, when the level rose steadily.
    pub trend: Option<f64>,
}

impl Finding {
    pub fn has_cause_of(&self, other: &Self) -> bool {
        (self.check, self.held_by, &self.cause, &self.device)
            == (other.check, other.held_by, &other.cause, &other.device)
    }
}
