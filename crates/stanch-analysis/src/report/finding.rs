//! Memory with one cause.

use serde::{Deserialize, Serialize};
use stanch_heap::levels::MemoryKind;
use stanch_heap::names::{HIDDEN, Label};
use stanch_heap::resources::Resource;
use stanch_heap::stores::{Removal, Storing};

use super::{Check, Frame, Link, NodeKind, Process};

/// The `device` of memory that is on no accelerator.
pub const HOST: &str = "cpu";

/// Once `what` and `advice` have been worded, its serde form is the public JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub check: Check,
    /// Bytes a step.
    pub bytes: u64,
    /// What had piled up by the last step.
    pub total_bytes: u64,
    pub processes: Vec<Process>,
    pub memory: Memory,
    /// [`HOST`], "cuda:0" and so on.
    pub device: String,
    pub what: Contents,
    pub held_by: HeldBy,
    /// Every independent path, the most useful first. A cycle ends on the node where it starts.
    pub paths: Vec<Vec<Link>>,
    /// Innermost frame first.
    pub allocated_at: Vec<Frame>,
    /// The code that adds to the marked link, closes the cycle, or took what was never given back.
    #[serde(default)]
    pub stored_at: Vec<Frame>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub removal: Option<Removal>,
    pub cause: String,
    /// How earlier releases spelled this cause, which their baselines and saved runs still do.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_causes: Vec<String>,
    pub fingerprint: String,
    pub advice: Option<Advice>,
    /// The library that owns the link to cut, with its version. None when it is the user's code.
    #[serde(default)]
    pub owner: Option<String>,
    #[serde(default)]
    pub known_issue: Option<KnownIssue>,
    /// In a test run, the tests that showed this cause.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tests: Vec<String>,
    /// For a leak of something other than bytes. Those that go with it may be none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<Count>,
    /// Where a step is a request or a task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traffic: Option<Traffic>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Count {
    pub resource: Resource,
    pub per_step: f64,
    pub total: u64,
}

/// What a service does for each of its clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Service {
    Request,
    Task,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    pub unit: Service,
    /// In one process, at the pace at which they came.
    pub bytes_an_hour: u64,
    /// The path that the leaking handler's decorator gives, or else the handler's name.
    pub route: Option<String>,
}

/// What makes two findings the same leak: across processes, tests and runs, and in a baseline.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CauseKey {
    pub check: Check,
    pub cause: String,
}

impl CauseKey {
    /// What stands between the names of a cause.
    pub const SEPARATOR: &str = " > ";

    /// Whether the first release could have written this cause as `old`. It gave each key as it was,
    /// and left out those that were long or only a number.
    fn was_once(&self, old: &Self) -> bool {
        fn fits(new: &[&str], old: &[&str]) -> bool {
            match (new, old) {
                ([HIDDEN, rest @ ..], _) if fits(rest, old) => true,
                ([word, new @ ..], [other, old @ ..]) => (word == other || *word == HIDDEN) && fits(new, old),
                _ => new.is_empty() && old.is_empty(),
            }
        }
        let [new, words] = [self, old].map(|key| key.cause.split(Self::SEPARATOR).collect::<Vec<_>>());
        self.check == old.check
            && self.cause.contains(HIDDEN)
            && !old.cause.contains(HIDDEN)
            && fits(&new, &words)
    }
}

impl Finding {
    pub fn key(&self) -> CauseKey {
        CauseKey { check: self.check, cause: self.cause.clone() }
    }

    /// Whether an earlier release could have given this finding that key.
    pub fn was_once(&self, old: &CauseKey) -> bool {
        (self.check == old.check && self.former_causes.contains(&old.cause)) || self.key().was_once(old)
    }

    /// For a finding that comes to speak for another.
    pub fn add_former_causes(&mut self, other: &Self) {
        self.former_causes.extend_from_slice(&other.former_causes);
        self.former_causes.sort();
        self.former_causes.dedup();
    }

    /// Whether one finding can speak for both. It names one device and one kind of holder, so a
    /// cause that spans several gets a finding for each.
    pub fn can_merge_with(&self, other: &Self) -> bool {
        self.device == other.device && self.is_held_like(other)
    }

    /// The same, on whichever device.
    pub fn is_held_like(&self, other: &Self) -> bool {
        self.held_by == other.held_by && self.key() == other.key()
    }

    /// What was seen to happen takes the place of what was read in the source.
    pub fn set_storing(&mut self, storing: Storing) {
        // A probe that began while a chain was too short to be known watched a holder of its newest object.
        let mut links = self.paths.iter().take(1).flatten();
        let is_chain = links.any(|link| link.cut && link.exact == Some(true) && link.node.is_repeated());
        if is_chain && (self.paths.len() > 1 || !self.stored_at.is_empty()) {
            return;
        }
        let line = |frames: &[Frame]| {
            frames.iter().find(|frame| frame.line.is_some()).map(|frame| (frame.file.clone(), frame.line))
        };
        // A lost object is the fault of the code that took the reference, which need not be its maker.
        if self.held_by == HeldBy::Nothing && line(&storing.stored_at) != line(&self.allocated_at) {
            self.owner = None;
        }
        if self.held_by == HeldBy::Nothing {
            self.owner = storing.distribution.or(self.owner.take());
            self.advice = self.count.is_none().then_some(Advice::DecrefMissedByCall);
        }
        if self.allocated_at.is_empty() {
            self.allocated_at = storing.allocated_at;
        }
        self.removal = storing.removal;
        self.set_stored_at(storing.stored_at);
    }

    /// A link is the user's if the user's own line spells it out, though it lies in a library's object.
    pub fn set_stored_at(&mut self, frames: Vec<Frame>) {
        let cut = self.paths.iter().take(1).flatten().find(|link| link.cut).and_then(Link::label);
        let line = frames.first().filter(|frame| frame.own).and_then(|frame| frame.source.as_ref());
        if let (Some(Label::Attribute(name) | Label::Key(name)), Some(line)) = (cut, line)
            && line.split(|it: char| !it.is_alphanumeric() && it != '_').any(|word| word == name)
        {
            self.owner = None;
        }
        self.stored_at = frames;
    }

    pub fn resource(&self) -> Option<Resource> {
        self.count.map(|count| count.resource)
    }

    pub fn frames_mut(&mut self) -> impl Iterator<Item = &mut Frame> {
        let removed_at = self.removal.iter_mut().flat_map(|removal| &mut removal.removed_at);
        self.allocated_at.iter_mut().chain(&mut self.stored_at).chain(removed_at)
    }

    /// What a service was answering when it stored this, as far as the stacks tell.
    pub fn route(&self) -> Option<String> {
        let stacks = [&self.stored_at, &self.allocated_at];
        // The server's own code stands between the handler and whatever of the user's started it.
        let handler = |stack: &Vec<Frame>| {
            let own = stack.iter().skip_while(|frame| !frame.own).take_while(|frame| frame.own);
            own.last().map(|frame| frame.function.clone()).filter(|_| stack.last().is_some_and(|it| !it.own))
        };
        let declared = stacks.into_iter().flatten().find_map(|frame| frame.route.clone());
        declared.or_else(|| stacks.into_iter().find_map(handler))
    }

    pub fn starts_in(&self, kind: NodeKind) -> bool {
        let root = self.paths.first().and_then(|path| path.first());
        self.held_by == HeldBy::Root && root.is_some_and(|root| root.node.kind == kind)
    }

    /// Whether the link to cut is a pointer in native memory, and keeps more of that.
    pub fn is_kept_by_native_code(&self) -> bool {
        let cut = self.paths.first().and_then(|path| path.iter().find(|link| link.cut));
        self.memory == Memory::Native && cut.is_some_and(|link| link.exact == Some(false))
    }

    pub fn is_on_host(&self) -> bool {
        self.device == HOST || self.device.is_empty()
    }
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

/// What the memory of a finding consists of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", content = "facts")]
pub enum Contents {
    Items(Items),
    /// The one object that was asked about, by its name.
    Object(String),
    /// Pages that a forked process has copied, on which the items of this holder lie.
    CopiedPages {
        holder: String,
        items: Box<Contents>,
    },
    /// All that a compiler keeps of its work on the function with this name.
    Recompiles(String),
    /// Descriptors or threads that no object was seen to own.
    Resource(Resource),
    /// The references that are lost to the object with this name.
    ReferencesTo(String),
    /// Pages that the library with this file name has mapped for an allocator whose blocks are not seen.
    PrivateMemory(String),
    /// A level that rises, though no capture showed why.
    Unexplained(MemoryKind),
    /// Tensor storage behind a cycle that was explained before: for this test, if it failed one.
    Recognised {
        shown_for: Option<String>,
    },
    #[serde(untagged)]
    Stored(String),
}

impl Default for Contents {
    fn default() -> Self {
        Self::Stored(String::new())
    }
}

/// The sort of block that has most of a finding's bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Items {
    /// A type's name, or a sort of block such as "tensor storage" or "mapping".
    pub noun: String,
    /// Whether the noun is a Python or C++ type.
    pub are_objects: bool,
    /// None for growth, in which there are ever more.
    pub count: Option<u64>,
    /// The size of a typical one. None when other sorts have most of the bytes.
    pub bytes_each: Option<u64>,
    /// The dtype and shape of a typical tensor storage, which is the item itself unless they are objects.
    pub tensor: Option<String>,
    /// What has most of the bytes of a lost container, such as "float".
    pub holding: Option<String>,
}

/// A known way into a leak, for which there is a known way out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", content = "facts")]
pub enum Advice {
    CopyOnWrite,
    HookNeverRemoved,
    LruCacheOnMethod,
    UnboundedCache,
    Recompiles,
    StoredException,
    WeakKeyKeptByValue,
    KeptAutogradGraph,
    ViewOfLargerBase,
    ArrowSlice,
    /// The path ends at objects that point into the memory, and are not known to hold it.
    LeadIntoAllocator,
    BackwardWithGraph,
    OutputOnContext,
    PackHookReturnsTensor,
    SavedViewOfOutput,
    SavedTensorChanged,
    AttributeInGraph,
    UntraversedReference,
    ExceptionInOwnFrame,
    StoredBoundMethod,
    /// It is plain garbage, and the program has turned the collector off.
    CollectorOff,
    MissedDecref,
    /// The line that took the reference was seen.
    DecrefMissedByCall,
    MissedFree,
    /// An interactive shell keeps it, in each of these ways.
    Shell(Vec<ShellHolder>),
    #[serde(untagged)]
    Stored(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ShellHolder {
    /// `Out[n]`, `_n`, `_`, `__` or `___`.
    IPythonResult,
    /// `builtins._`.
    ReplResult,
    /// `sys.last_traceback`.
    LastError,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KnownIssue {
    pub summary: String,
    pub url: String,
    /// Such as "torch 2.10.0".
    pub fixed_in: Option<String>,
}
