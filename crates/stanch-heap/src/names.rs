//! Names for the few nodes that end up in a report. They are costly, so they are asked for late.

use std::fmt;

use serde::{Deserialize, Serialize};

pub use crate::frames::{Excerpt, Frame};
use crate::graph::NodeId;
use crate::stores::Lookout;
use crate::structure::Structure;

pub trait Names {
    fn node(&self, node: NodeId) -> NodeName;
    /// Names the link that leaves `path[0]`. The path has at least two nodes.
    fn hop(&self, path: &[NodeId]) -> Hop;
    /// The same for nodes with one stack. None when no stack was recorded.
    fn stack_id(&self, node: NodeId) -> Option<u32>;
    /// Innermost frame first, without the allocator's and the interpreter's own.
    fn stack(&self, node: NodeId) -> Vec<Frame>;
    /// The limit that is part of a container, or of one of the nodes that hold it: a `maxlen`, the `maxsize`
    /// of an `lru_cache`, or a fixed number of slots.
    fn bound(&self, container: NodeId, holders: &[NodeId]) -> Option<Bound>;
    /// The limit that the code of a container's owners keeps it within. This reads their source.
    fn limit_in_code(&self, _store: &Store) -> Limit {
        Limit::None
    }
    /// The one line in that code that adds to the container, with its callers. Empty if there are several.
    fn added_at(&self, _store: &Store) -> Vec<Frame> {
        Vec::new()
    }
    /// The one line that assigns to a variable, in its owner's file or in the code that made a node.
    /// `is_repeated` leaves out what runs only once.
    fn assigned_at(
        &self,
        _: Variable,
        _file: Option<&str>,
        _made: Option<NodeId>,
        _is_repeated: bool,
    ) -> Vec<Frame> {
        Vec::new()
    }
    /// `link` leads from old memory to young.
    fn lookout_on_holder(&self, _collections: &[NodeId], _link: (NodeId, NodeId)) -> Option<Lookout> {
        None
    }
    /// `made_like` has the stack that stands for the lost object's.
    fn lookout_on_lost(&self, _lost: NodeId, _made_like: Option<NodeId>) -> Option<Lookout> {
        None
    }
    /// Whether it is an object that can come from a free list, with the stack of an earlier one.
    fn may_be_reused(&self, _node: NodeId) -> bool {
        false
    }
    /// Whether it is a coroutine that has yet to finish.
    fn is_waiting_coroutine(&self, _node: NodeId) -> bool {
        false
    }
    /// The functions that a compiler has compiled more than once.
    fn recompiled(&self) -> Vec<Recompiled> {
        Vec::new()
    }
    /// The private allocators whose blocks are not in the graph.
    fn arenas(&self) -> &[Arena] {
        &[]
    }
    /// Whether a source file is a compiler's.
    fn is_compilers(&self, _file: &str) -> bool {
        false
    }
    fn structure(&self) -> Structure {
        Structure::default()
    }
    fn device(&self, index: u8) -> String;
    /// The distribution and version that a source file or library belongs to.
    fn distribution(&self, file: &str) -> Option<String>;
}

/// What is seen of a private allocator from outside.
pub struct Arena {
    /// The path of the library that mapped its pages.
    pub library: String,
    pub mappings: Vec<NodeId>,
    /// The objects and native blocks that point into those.
    pub entrances: Vec<NodeId>,
}

/// What a node is called. Its `Display` is the text of a report, such as "frame of main (thread T)".
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeName {
    pub kind: NodeKind,
    /// The part that is the same in every run, such as "main" or "ndarray float32".
    pub name: String,
    /// What follows the name and varies between runs, or is only a remark: a shape, a thread's name or
    /// a library's ABI tag. It starts with its own separator.
    pub detail: String,
    pub role: Role,
    pub file: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum NodeKind {
    Module,
    Frame,
    Function,
    /// A bound method.
    Method,
    Class,
    Code,
    /// A generator or a coroutine. The name starts with its type, as in "coroutine main".
    Generator,
    LruCache,
    /// A cache whose keys include `self`, so that it keeps instances alive.
    LruCacheOfMethod,
    /// The global variables of a native library.
    StaticData,
    /// The stacks of all threads, with the variables of native functions.
    NativeStack,
    Tuple,
    /// A tensor's data. The name is its dtype, and is empty when no tensor tells that.
    Storage,
    /// A tensor or an array that uses little of the memory that it keeps alive.
    SmallView,
    /// The `ctx` of a custom autograd function.
    AutogradContext,
    /// A `grad_fn`.
    AutogradNode,
    /// The C++ side of a tensor, which a path leaves out unless it is a cycle.
    NativeTensor,
    /// An instance, which is named after its class, or memory with no name of its own.
    #[default]
    Other,
}

impl NodeName {
    /// Takes a name as the program has it, and sets its varying end apart as the detail: the arguments
    /// of `Box[int]`, the shape of `float32[2, 3]`, or the tag of `_C.cpython-311-x86_64-linux-gnu.so`.
    pub fn new(kind: NodeKind, full_name: &str, role: Role) -> Self {
        let varying = [full_name.find(['[', '(']), full_name.find(".cpython")];
        let name = full_name[..varying.into_iter().flatten().min().unwrap_or(full_name.len())].trim_end();
        Self { kind, name: name.to_owned(), detail: full_name[name.len()..].to_owned(), role, file: None }
    }

    /// Adds a remark in brackets to the detail.
    pub fn with_remark(mut self, remark: &str) -> Self {
        self.detail += &format!(" ({remark})");
        self
    }

    pub fn into_small_view(self) -> Self {
        Self { kind: NodeKind::SmallView, ..self.with_remark("view of a larger block") }
    }

    pub fn without_detail(&self) -> Self {
        Self { detail: String::new(), ..self.clone() }
    }

    /// Without the shape of an array or the arguments of a generic class, and all that follows them.
    pub fn without_shape(&self) -> Self {
        let end = self.detail.find('[').unwrap_or(self.detail.len());
        Self { detail: self.detail[..end].to_owned(), ..self.clone() }
    }

    pub fn is_storage_of_unknown_type(&self) -> bool {
        self.kind == NodeKind::Storage && self.name.is_empty()
    }

    pub fn after_prefix(&self) -> String {
        let name = if self.is_storage_of_unknown_type() { TENSOR_STORAGE } else { &self.name };
        format!("{name}{}", self.detail)
    }
}

/// Stands for a key or a name that is the program's data, in paths and in causes.
pub const HIDDEN: &str = "<str>";

pub const TENSOR_STORAGE: &str = "tensor storage";

impl NodeKind {
    /// A prefix comes before any other that it starts with.
    pub const WITH_PREFIX: [Self; 9] = [
        Self::Module,
        Self::Frame,
        Self::Function,
        Self::Method,
        Self::Class,
        Self::Code,
        Self::LruCacheOfMethod,
        Self::LruCache,
        Self::StaticData,
    ];

    /// These are part of the JSON's format, and some stand in causes, so they never change.
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Module => "module ",
            Self::Frame => "frame of ",
            Self::Function => "function ",
            Self::Method => "method ",
            Self::Class => "class ",
            Self::Code => "code of ",
            Self::LruCache => "lru_cache of ",
            Self::LruCacheOfMethod => "lru_cache of method ",
            Self::StaticData => "static data of ",
            _ => "",
        }
    }
}

impl fmt::Display for NodeName {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}{}", self.kind.prefix(), self.after_prefix())
    }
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

    /// One edge, which is this attribute.
    pub fn attribute(name: impl Into<String>) -> Self {
        Self::new(Some(Label::Attribute(name.into())), 1)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Label {
    Attribute(String),
    Local(String),
    Closure(String),
    /// A string key, or [`HIDDEN`].
    Key(String),
    /// An index or any other key, as it would be written between brackets.
    Item(String),
    /// The target is itself a key of the dictionary.
    AsKey,
    /// An autograd node keeps this tensor for the backward pass.
    Saved,
}

pub struct Recompiled {
    pub code: NodeId,
    /// A list that gains each time that it is compiled again.
    pub log: NodeId,
}

/// What an assignment gives a value to.
#[derive(Clone, Copy, Debug)]
pub enum Variable<'a> {
    Attribute(&'a str),
    Global(&'a str),
    /// A closure variable too.
    Local(&'a str),
    Key(&'a str),
}

/// How full a container is. Both numbers are in one unit, which is most often items.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bound {
    pub length: u64,
    pub limit: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    None,
    Known(Bound),
    /// A size test leads to a removal, but its numbers could not be read.
    Unread,
}

/// A container that gains items, and where to look for the code that stores into it.
pub struct Store<'a> {
    pub container: Container,
    /// From a root to the container, or to the head of the linked list.
    pub path: &'a [NodeId],
    pub owners: &'a [NodeId],
    /// Some of its items, each with a different allocation stack.
    pub items: &'a [NodeId],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Container {
    Collection(NodeId),
    /// A linked list, by any one of its nodes.
    Links(NodeId),
}

#[cfg(test)]
mod tests {
    use super::{NodeKind, NodeName, Role};

    #[test]
    fn the_varying_end_of_a_name_is_its_detail_and_is_still_shown() {
        for (kind, full_name, name, shown) in [
            (NodeKind::Module, "train", "train", "module train"),
            (NodeKind::Class, "Box[int]", "Box", "class Box[int]"),
            (NodeKind::Other, "ndarray float32[2, 3]", "ndarray float32", "ndarray float32[2, 3]"),
            (NodeKind::Other, "ndarray [3]", "ndarray", "ndarray [3]"),
            (NodeKind::StaticData, "_C.cpython-311.so", "_C", "static data of _C.cpython-311.so"),
            (NodeKind::Storage, "", "", "tensor storage"),
        ] {
            let named = NodeName::new(kind, full_name, Role::Own);
            assert_eq!((named.name.as_str(), named.to_string().as_str()), (name, shown));
        }
    }
}
