//! Tells the names in a program from its data, which stays out of reports.
//!
//! A string is a name if it looks like one and the program's code spells it out. That code is its live
//! code objects, and the source of the user's own modules, whose top-level code is freed once it has run.

use std::cell::OnceCell;

use rustc_hash::FxHashSet;

use super::plain_words::{LONGEST_NAME, is_small, looks_like_name};
use super::{definitions, sources};
use crate::heap::Heap;
use crate::python::ObjectRef;

/// What `threading` and `concurrent.futures` call the threads that were given no name.
const DEFAULT_THREADS: [&str; 3] = ["Thread", "ThreadPoolExecutor", "Dummy"];

#[derive(Default)]
pub struct Spelled {
    /// Most names are the very object that the code has, so their text need not be read.
    objects: OnceCell<FxHashSet<ObjectRef<'static>>>,
    texts: OnceCell<FxHashSet<String>>,
    own_source: OnceCell<Vec<String>>,
}

fn without_counter(name: &str) -> &str {
    name.trim_end_matches(|character: char| character.is_ascii_digit() || "_-".contains(character))
}

impl Spelled {
    /// The text of a dictionary's key, if it may be shown.
    pub fn key(&self, heap: &Heap, key: ObjectRef<'static>) -> Option<String> {
        let text = Some(key).filter(|key| key.length() <= LONGEST_NAME)?.text()?;
        // A sequence of layers has its positions as keys.
        let is_shown = looks_like_name(&text)
            && (text.parse().is_ok_and(is_small)
                || self.is_literal_in_own_source(heap, &text)
                || self.objects(heap).contains(&key)
                || self.texts(heap).contains(&text));
        is_shown.then_some(text)
    }

    /// The text of an attribute's name, if it may be shown. `setattr` can make one of any data.
    pub fn attribute(&self, heap: &Heap, name: ObjectRef<'static>, is_of_module: bool) -> Option<String> {
        let text = name.text()?;
        let is_spelled = || {
            self.in_own_source(heap, &format!(".{text}"))
                || self.objects(heap).contains(&name)
                || self.has_literal(heap, &text)
                || self.has_literal(heap, without_counter(&text))
        };
        // Compilers and shells make up private names, with hashes in them.
        let is_private = text.starts_with('_') && text.chars().all(|c| c.is_alphanumeric() || c == '_');
        (is_private || (looks_like_name(&text) && (is_of_module || is_spelled()))).then_some(text)
    }

    /// Whether a thread's name may be shown. A server may name its threads after its clients.
    pub fn has_thread(&self, heap: &Heap, name: &str) -> bool {
        // A default name ends with the thread's function, in brackets.
        let stem = without_counter(name.split_once(" (").map_or(name, |(start, _)| start));
        DEFAULT_THREADS.contains(&stem)
            || (looks_like_name(name) && (self.has_literal(heap, name) || self.has_literal(heap, stem)))
    }

    fn has_literal(&self, heap: &Heap, text: &str) -> bool {
        self.is_literal_in_own_source(heap, text) || self.texts(heap).contains(text)
    }

    /// The user's source is searched first, since it is far less to read than the code of every library.
    fn is_literal_in_own_source(&self, heap: &Heap, text: &str) -> bool {
        [format!("'{text}'"), format!("\"{text}\""), format!("({text}="), format!(" {text}=")]
            .iter()
            .any(|literal| self.in_own_source(heap, literal))
    }

    fn texts(&self, heap: &Heap) -> &FxHashSet<String> {
        let read = || {
            let short = self.objects(heap).iter().filter(|text| text.length() <= LONGEST_NAME);
            // The counter of `f"worker-{n}"` takes its separator with it.
            let with_stem = |text: String| [text.trim_end_matches(['_', '-']).to_owned(), text];
            short.filter_map(|text| text.text()).flat_map(with_stem).collect()
        };
        self.texts.get_or_init(read)
    }

    fn in_own_source(&self, heap: &Heap, text: &str) -> bool {
        self.own_source.get_or_init(|| sources::of_own_code(heap)).iter().any(|source| source.contains(text))
    }

    fn objects(&self, heap: &Heap) -> &FxHashSet<ObjectRef<'static>> {
        let strings =
            || definitions::all_code(heap.memory).into_iter().flat_map(|code| code.strings(heap.memory));
        self.objects.get_or_init(|| strings().collect())
    }
}
