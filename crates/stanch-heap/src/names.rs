//! Names for the few nodes that end up in a report. They are costly, so they are asked for late.

use serde::{Deserialize, Serialize};

use crate::graph::NodeId;

pub trait Names {
    fn node(&self, node: NodeId) -> NodeName;
    /// Names the link that leaves `path[0]`. The path has at least two nodes.
    fn hop(&self, path: &[NodeId]) -> Hop;
    /// The same for nodes with one stack. None when no stack was recorded.
    fn stack_id(&self, node: NodeId) -> Option<u32>;
    /// Innermost frame first, without the allocator's and the interpreter's own.
    fn stack(&self, node: NodeId) -> Vec<Frame>;
    /// The limit of a container that has one, such as an `lru_cache`.
    fn bound(&self, node: NodeId) -> Option<Bound>;
    fn device(&self, index: u8) -> String;
    /// The distribution and version that a source file or library belongs to.
    fn distribution(&self, file: &str) -> Option<String>;
}

#[derive(Clone, Debug, Default)]
pub struct NodeName {
    pub text: String,
    pub role: Role,
    pub file: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// A module, frame, function or instance of the user's own code.
    Own,
    Library,
    /// A builtin or a class of the standard library, whose name says little about a cause.
    Generic,
    /// Left out of paths.
    #[default]
    Plumbing,
}

#[derive(Clone, Debug)]
pub struct Hop {
    pub label: Option<Label>,
    /// How many edges the link covers. An attribute kept in a `__dict__` covers two.
    pub edges: usize,
    /// What to call both ends of a named link between blocks that are otherwise left out.
    pub ends: Option<&'static str>,
}

impl Hop {
    pub fn new(label: Option<Label>, edges: usize) -> Self {
        Self { label, edges, ends: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Label {
    Attribute(String),
    Local(String),
    Closure(String),
    /// A string key.
    Key(String),
    /// An index or any other key, as it would be written between brackets.
    Item(String),
    /// The target is itself a key of the dictionary.
    AsKey,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bound {
    pub length: u64,
    pub limit: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frame {
    pub function: String,
    /// A source file, or the library of a native frame.
    pub file: String,
    /// None for a native frame.
    pub line: Option<u32>,
    /// The text of that line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// Whether this is the user's own code rather than an installed library.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub own: bool,
}
