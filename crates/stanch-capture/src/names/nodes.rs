//! What each node is called, and whose code it belongs to.

use std::cell::RefCell;

use rustc_hash::FxHashMap;
use stanch_abi::cpython::offset;
use stanch_heap::graph::{Kind, Mark, NodeId};
use stanch_heap::names::{HIDDEN, NodeKind, NodeName, Role};

use super::sources;
use super::spelled::Spelled;
use crate::context::Origin;
use crate::extensions::Extensions;
use crate::heap::{Heap, Place};
use crate::native::cxx::{CxxClass, Form};
use crate::native::libraries::Purpose;
use crate::python::{Frame, Function, ObjectRef, Shape, TypeRef};

/// The names of instances, by the number of their class.
pub type ClassNames = RefCell<FxHashMap<u32, NodeName>>;

pub struct NodeNamer<'a> {
    pub heap: &'a Heap,
    pub extensions: &'a Extensions,
    pub classes: &'a ClassNames,
    pub spelled: &'a Spelled,
}

fn plain(name: &str, role: Role) -> NodeName {
    NodeName::new(NodeKind::Other, name, role)
}

impl NodeNamer<'_> {
    pub fn name(&self, node: NodeId) -> NodeName {
        let heap = self.heap;
        if let Some(place) = heap.place(node) {
            return self.place(node, place);
        }
        if let Some((object, shape)) = heap.object(node).zip(heap.shape(node)) {
            return match heap.modules.get(&node) {
                Some(name) => self.module(name, object),
                None => self.object(node, object, shape).unwrap_or_else(|| self.instance(node)),
            };
        }
        match heap.graph.node(node).kind {
            Kind::Tensor | Kind::Device(_) => {
                let named = self.improved(node, NodeName::new(NodeKind::Storage, "", Role::Generic));
                let is_pinned = heap.context.pinned.contains(&heap.range(node).start);
                if is_pinned { named.with_remark("pinned") } else { named }
            }
            Kind::Native if heap.graph.node(node).class != 0 => self.instance(node),
            Kind::Mapping if heap.graph.has(node, Mark::Arena) => plain("allocator arena", Role::Plumbing),
            Kind::Mapping => plain("mapping", Role::Plumbing),
            Kind::Buffer => plain("raw block", Role::Plumbing),
            _ => self.improved(node, plain("native block", Role::Plumbing)),
        }
    }

    /// The name that an extension has for the node, if any does.
    fn improved(&self, node: NodeId, named: NodeName) -> NodeName {
        let name_class = |class: TypeRef| self.class(class);
        self.extensions
            .ask(|extension| extension.rename(self.heap, node, &named, &name_class))
            .unwrap_or(named)
    }

    fn defined_in(&self, kind: NodeKind, name: &str, file: Option<String>) -> NodeName {
        let role = match file.as_deref().map(|file| self.heap.context.origin(file)) {
            Some(Origin::Own) => Role::Own,
            Some(Origin::Library | Origin::Stanch) => Role::Library,
            Some(Origin::Standard) | None => Role::Generic,
        };
        NodeName { file, ..NodeName::new(kind, name, role) }
    }

    fn module(&self, name: &str, globals: ObjectRef) -> NodeName {
        let file = sources::file_of_module(self.heap, globals);
        // A script is known by its file, whatever it is called while it runs.
        let is_main = matches!(name, "__main__" | "__mp_main__");
        let stem = file.as_deref().and_then(|file| file.rsplit('/').next()?.strip_suffix(".py"));
        let mut named =
            self.defined_in(NodeKind::Module, stem.filter(|_| is_main).unwrap_or(name), file.clone());
        // The name of a module always says something about a cause, even in the standard library.
        if named.role == Role::Generic {
            named.role = if is_main { Role::Own } else { Role::Library };
        }
        named
    }

    fn place(&self, node: NodeId, place: &Place) -> NodeName {
        match place {
            Place::Frame(frame) => self.frame(node, *frame),
            Place::ThreadLocals(_) => plain("thread-local storage", Role::Library),
            Place::Stacks(_) => NodeName::new(NodeKind::NativeStack, "a native stack", Role::Library),
            Place::Statics(index) => match &self.heap.libraries.0[*index] {
                library if library.purpose == Purpose::Interpreter => plain("the interpreter", Role::Library),
                library => NodeName {
                    file: Some(library.path.clone()),
                    ..NodeName::new(NodeKind::StaticData, library.file_name(), Role::Library)
                },
            },
        }
    }

    fn frame(&self, node: NodeId, frame: Frame) -> NodeName {
        let named = self.defined_in(NodeKind::Frame, &frame.function_name(), Some(frame.file_name()));
        match self.heap.threads.get(&node).and_then(|&thread| self.thread_name(thread)) {
            Some(thread) if self.spelled.has_thread(self.heap, &thread) => {
                named.with_remark(&format!("thread {thread}"))
            }
            Some(_) => named.with_remark(&format!("thread {HIDDEN}")),
            None => named,
        }
    }

    /// None for the main thread, and for those that `threading` does not know.
    fn thread_name(&self, id: usize) -> Option<String> {
        let mut threads = self.heap.memory.global("threading", "_active")?.entries();
        let (_, thread) = threads.find(|(key, _)| key.integer() == Some(id as i64))?;
        let name = |attributes: ObjectRef| attributes.lookup("_name")?.text();
        let name = thread.instance_dict().and_then(name).or_else(|| thread.with_inline_attributes(name));
        name.filter(|name| name != "MainThread")
    }

    /// Only a function that has a node is sure to be alive.
    fn function_at(&self, address: usize) -> Option<Function<'static>> {
        self.heap.object(self.heap.node_at(address)?)?.as_function()
    }

    fn function(&self, kind: NodeKind, function: Function) -> Option<NodeName> {
        let name = function.qualified_name()?;
        Some(self.defined_in(kind, name.rsplit("<locals>.").next()?, Some(function.code()?.file_name())))
    }

    /// For the objects that have a better name than their class's.
    fn object(&self, node: NodeId, object: ObjectRef, shape: Shape) -> Option<NodeName> {
        let memory = self.heap.memory;
        match shape {
            Shape::Module => {
                let globals = object.module_dict(memory);
                Some(self.module(&globals.lookup("__name__")?.text()?, globals))
            }
            Shape::Function => self.function(NodeKind::Function, object.as_function()?),
            Shape::Method => {
                self.function(NodeKind::Method, self.function_at(object.method_function()?.address())?)
            }
            Shape::Code => {
                let code = object.as_code()?;
                Some(self.defined_in(NodeKind::Code, &code.function_name(), Some(code.file_name())))
            }
            Shape::Frame => Some(self.frame(node, object.as_frame()?)),
            Shape::Generator => {
                let frame = self.heap.frame_of_generator(node)?;
                let name = format!("{} {}", object.class().name(), frame.function_name());
                Some(self.defined_in(NodeKind::Generator, &name, Some(frame.file_name())))
            }
            Shape::Type => Some(NodeName { kind: NodeKind::Class, ..self.class(object.as_type()?) }),
            Shape::Dict if object.is_intern_table() => {
                Some(self.instance(node).with_remark("interned strings"))
            }
            Shape::Cell => Some(plain("cell", Role::Plumbing)),
            Shape::LruCache => {
                let function =
                    self.function_at(memory.word(object.address() + offset::LRU_CACHE_FUNCTION))?;
                let is_method = function.code()?.first_variable().as_deref() == Some("self");
                self.function(
                    if is_method { NodeKind::LruCacheOfMethod } else { NodeKind::LruCache },
                    function,
                )
            }
            _ => None,
        }
    }

    fn instance(&self, node: NodeId) -> NodeName {
        let heap = self.heap;
        let name_after_class = || match (heap.type_info(node), heap.cxx_class(node)) {
            (Some(info), _) => self.class(info.class),
            (_, Some(class)) => self.cxx_class(class),
            (None, None) => NodeName::default(),
        };
        let named = self
            .classes
            .borrow_mut()
            .entry(heap.graph.nodes.class(node))
            .or_insert_with(name_after_class)
            .clone();
        self.improved(node, named)
    }

    /// What the instances of a class are called.
    fn class(&self, class: TypeRef) -> NodeName {
        let full_name = class.name();
        let (prefix, name) = full_name.rsplit_once('.').unwrap_or(("", &full_name));
        let declared = class.declared_module();
        let module = declared.as_deref().unwrap_or(prefix);
        let file_of = |module| self.heap.memory.global(module, "__file__")?.text();
        // A submodule of an extension has no file, and its package has one.
        let file = file_of(module).or_else(|| file_of(module.split('.').next()?));
        let mut named =
            self.defined_in(if name == "tuple" { NodeKind::Tuple } else { NodeKind::Other }, name, file);
        if named.file.is_none() && module == "__main__" {
            named.role = Role::Own;
        }
        named
    }

    fn cxx_class(&self, class: &CxxClass) -> NodeName {
        let name = class.name();
        let is_internal = name.starts_with("std::") || class.form == Form::Counts;
        let file = self.heap.libraries.containing(class.vtable).map(|library| library.path.clone());
        NodeName { file, ..plain(&name, if is_internal { Role::Plumbing } else { Role::Library }) }
    }
}
