//! A hash of all that the cause of a plain ring is made from, so that a ring is explained only once.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use stanch_abi::cpython::offset;

use crate::memory::{WORD, word};
use crate::python::frames::{self, Frame};
use crate::python::types::{self, Shape, TypeInfo};
use crate::python::{self, Object};

/// None unless the members form rings that do not branch or meet, and are all alike.
pub fn of_rings(objects: &[Object], edges: &[Vec<usize>], mut is_member: Vec<bool>) -> Option<u64> {
    let mut next = vec![0; objects.len()];
    for from in (0..objects.len()).filter(|&from| is_member[from]) {
        let mut inside = edges[from].iter().copied().filter(|&to| is_member[to]);
        next[from] = inside.next().filter(|_| inside.next().is_none())?;
    }
    let mut signature = None;
    for start in 0..objects.len() {
        let (mut links, mut from) = (Vec::new(), start);
        while std::mem::take(&mut is_member[from]) {
            links.push(link(objects[from], objects[next[from]])?);
            from = next[from];
        }
        // A cause lists the links in sorted order too.
        links.sort_unstable();
        let own = FxBuildHasher.hash_one(&links);
        if from != start || (!links.is_empty() && *signature.get_or_insert(own) != own) {
            return None;
        }
    }
    signature
}

fn link(from: Object, to: Object) -> Option<u64> {
    let class = python::type_of(from);
    let function = |function: Object| {
        let name = python::builtin_attribute(function, c"__qualname__", python::text)?;
        let code = word(function + offset::FUNCTION_CODE);
        let variables =
            |names| Some(python::items(names).filter_map(python::text).collect::<Vec<_>>().join(" "));
        let variables = python::builtin_attribute(code, c"co_freevars", variables)?;
        Some(format!(
            "{name} {} {variables} {:?}",
            frames::file_name(code),
            types::member_holding(function, to)
        ))
    };
    let shape = |object| TypeInfo::new(python::type_of(object), 0).shape;
    let detail = match shape(from) {
        _ if types::instance_dict(from) == Some(to) => "__dict__".to_owned(),
        Shape::Cell | Shape::List | Shape::Set => String::new(),
        Shape::Tuple => python::items(from).position(|item| item == to)?.to_string(),
        Shape::Dict | Shape::OrderedDict => key_of(from, to)?,
        Shape::Function => function(from)?,
        Shape::Method => {
            function(Some(word(from + 2 * WORD)).filter(|&inner| shape(inner) == Shape::Function)?)?
        }
        Shape::Frame => {
            let frame = Frame::of_frame_object(from);
            let variable = frame.variables().position(|slot| slot.value == to);
            let variable = variable.and_then(|index| python::text(*frame.names().get(index)?));
            format!(
                "{} {} {variable:?}",
                frames::function_name(frame.code()),
                frames::file_name(frame.code())
            )
        }
        Shape::Other => types::member_holding(from, to)
            .or_else(|| python::with_instance_dict(from, |dict| key_of(dict, to)))?,
        _ => return None,
    };
    let module = python::lookup(word(class + offset::TYPE_DICT), "__module__").and_then(python::text);
    Some(FxBuildHasher.hash_one((module, types::name(class), detail)))
}

fn key_of(dict: Object, value: Object) -> Option<String> {
    let (key, _) = python::entries(dict).find(|&(_, other)| other == value)?;
    Some(python::text(key).unwrap_or_default())
}
