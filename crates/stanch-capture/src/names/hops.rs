//! What each link is called: an attribute, a key, an index or a variable.

use stanch_heap::graph::NodeId;
use stanch_heap::names::{Hop, Label};

use super::{LRU_TABLE, Namer};
use crate::heap::Place;
use crate::memory::{WORD, word, words};
use crate::native::cxx::Family;
use crate::native::libraries::{Library, Purpose};
use crate::native::numpy::Array;
use crate::python::frames::Frame;
use crate::python::types::{self, Shape};
use crate::python::{self, Object, flag, layout};

/// A longer key is more likely the user's data than a name, and stays out of reports.
const LONGEST_KEY: usize = 48;

fn attribute(name: impl Into<String>) -> Option<Hop> {
    Some(Hop::new(Some(Label::Attribute(name.into())), 1))
}

impl Namer<'_> {
    pub(super) fn name_hop(&self, path: &[NodeId]) -> Hop {
        let heap = self.heap;
        let hop = match (heap.place(path[0]), heap.object(path[0])) {
            (Some(Place::Frame(frame)), _) => self.local(*frame, path),
            (Some(Place::Statics(library)), _) => self.static_variable(&heap.libraries.0[*library], path[1]),
            (None, Some(object)) => self.field(object, path),
            _ => self.autograd_field(path),
        };
        hop.unwrap_or(Hop::new(None, 1))
    }

    fn field(&self, object: Object, path: &[NodeId]) -> Option<Hop> {
        let heap = self.heap;
        let (shape, value) = (heap.shape(path[0])?, heap.object(path[1])?);
        let next = path.get(2).and_then(|&node| heap.object(node));
        if types::instance_dict(object) == Some(value) && !heap.modules.contains_key(&path[1]) {
            let label = next.and_then(|next| variable(value, next));
            return if label.is_some() { Some(Hop::new(label, 2)) } else { attribute("__dict__") };
        }
        let item = |label| Some(Hop::new(Some(label), 1));
        let special = match shape {
            Shape::Dict if heap.modules.contains_key(&path[0]) => variable(object, value).and_then(item),
            Shape::Dict | Shape::OrderedDict => entry(object, value).and_then(item),
            Shape::List | Shape::Tuple => python::items(object)
                .position(|item| item == value)
                .and_then(|index| item(Label::Item(index.to_string()))),
            Shape::Frame => self.local(Frame::of_frame_object(object), path),
            Shape::Generator => self.frame_of_generator(path[0]).and_then(|frame| self.local(frame, path)),
            Shape::Function => self.function_field(object, path),
            Shape::Array if Array(object).base() == value => attribute("base"),
            Shape::LruCache if word(object + LRU_TABLE) == value && next.is_some() => {
                Some(Hop::new(Some(Label::AsKey), 2))
            }
            _ if python::is(object, flag::EXCEPTION) => exception_field(object, value),
            _ if types::name(python::type_of(object)) == "traceback" && word(object + 2 * WORD) == value => {
                attribute("tb_next")
            }
            _ if python::type_of(object) == value => attribute("__class__"),
            _ => None,
        };
        special
            .or_else(|| attribute(types::member_holding(object, value)?))
            .or_else(|| item(variable(python::make_instance_dict(object)?, value)?))
            .or_else(|| {
                item(
                    matches!(shape, Shape::Set | Shape::Deque | Shape::LruCache)
                        .then(|| Label::Item("*".into()))?,
                )
            })
    }

    fn local(&self, frame: Frame, path: &[NodeId]) -> Option<Hop> {
        let value = self.heap.object(path[1])?;
        let index = frame.variables().position(|slot| slot.value == value)?;
        let is_cell = self.heap.shape(path[1]) == Some(Shape::Cell) && path.len() > 2;
        Some(Hop::new(
            Some(Label::Local(python::text(*frame.names().get(index)?)?)),
            1 + usize::from(is_cell),
        ))
    }

    fn function_field(&self, function: Object, path: &[NodeId]) -> Option<Hop> {
        let (code, value) = (self.code_of_function(function)?, self.heap.object(path[1])?);
        if value == code {
            return attribute("__code__");
        }
        if types::member_holding(function, value).as_deref() != Some("__closure__") {
            return (self.heap.shape(path[1]) == Some(Shape::Tuple))
                .then(|| attribute("__defaults__"))
                .flatten();
        }
        let cell = self.heap.object(*path.get(2)?)?;
        let index = python::items(value).position(|item| item == cell)?;
        let name = python::builtin_attribute(code, c"co_freevars", |names| {
            python::text(python::items(names).nth(index)?)
        })?;
        Some(Hop::new(Some(Label::Closure(name)), 3.min(path.len() - 1)))
    }

    fn autograd_field(&self, path: &[NodeId]) -> Option<Hop> {
        let meta = self.heap.cxx_class(path[0]).filter(|class| class.family == Family::AutogradMeta)?;
        self.heap.family(path[1]).filter(|&family| family == Family::TensorImpl)?;
        // The gradient comes before the fields that a view adds, and after a string.
        let (field, _) = words(self.heap.blocks.range(path[0]))
            .find(|&(_, value)| value == self.heap.blocks.start(path[1]))?;
        let is_base = meta.is_view() && field - self.heap.blocks.start(path[0]) > 6 * WORD;
        Some(Hop { ends: Some("Tensor"), ..attribute(if is_base { "_base" } else { "grad" })? })
    }

    fn static_variable(&self, library: &Library, target: NodeId) -> Option<Hop> {
        if library.purpose == Purpose::Interpreter {
            let list = self.heap.object(target).filter(|_| self.heap.shape(target) == Some(Shape::List))?;
            return attribute(format!(
                "register_at_fork({})",
                python::fork_hook_list(list)?.to_string_lossy()
            ));
        }
        let block = self.heap.blocks.range(target);
        let (field, _) =
            library.data.iter().cloned().flat_map(words).find(|(_, value)| block.contains(value))?;
        attribute(self.symbols.containing(library, field)?)
    }
}

fn variable(dict: Object, value: Object) -> Option<Label> {
    match entry(dict, value)? {
        Label::Key(name) => Some(Label::Attribute(name)),
        other => Some(other),
    }
}

fn entry(dict: Object, value: Object) -> Option<Label> {
    let Some((key, _)) = python::entries(dict).find(|&(_, other)| other == value) else {
        return python::entries(dict).any(|(key, _)| key == value).then_some(Label::AsKey);
    };
    let name = Some(key).filter(|&key| python::length(key) <= LONGEST_KEY).and_then(python::text);
    Some(match (name, python::integer(key)) {
        (Some(name), _) => Label::Key(name),
        // A number this large is an `id()`, which would differ in every run.
        (_, Some(number)) if number < 1 << 40 => Label::Item(number.to_string()),
        _ => Label::Item(format!("<{}>", types::name(python::type_of(key)).rsplit('.').next()?)),
    })
}

fn exception_field(exception: Object, value: Object) -> Option<Hop> {
    let traceback = layout().exception_traceback;
    let fields = [
        (3 * WORD, "args"),
        (traceback, "__traceback__"),
        (traceback + 2 * WORD, "__cause__"),
        (traceback + WORD, "__context__"),
    ];
    attribute(fields.into_iter().find(|(offset, _)| word(exception + offset) == value)?.1)
}
