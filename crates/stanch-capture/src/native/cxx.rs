//! Names C++ objects by the type information that their vtables point to.

use cpp_demangle::{DemangleOptions, Symbol};

use super::libraries::Libraries;
use crate::memory::{WORD, c_string, half_word, word};

/// The classes whose pointers need a rule of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Family {
    TensorImpl,
    StorageImpl,
    AutogradMeta,
    AccumulateGrad,
    PyNode,
    /// The counts of a `shared_ptr` whose object is elsewhere.
    Counter,
    Other,
}

pub struct CxxClass {
    mangled: String,
    pub family: Family,
    /// The block starts with the counts of a `shared_ptr`.
    is_counted: bool,
    pub vtable: usize,
}

impl CxxClass {
    pub fn of_vtable(vtable: usize, libraries: &Libraries) -> Option<Self> {
        let in_library = |address: usize| libraries.containing(address).map(|_| address);
        let information = in_library(word(vtable - WORD)).filter(|_| word(vtable - 2 * WORD) == 0)?;
        // Type information is itself an object of one of the runtime's classes.
        let its_class = in_library(word(in_library(word(information))? - WORD))?;
        if !c_string(in_library(word(its_class + WORD))?).starts_with("N10__cxxabiv1") {
            return None;
        }
        let mangled = c_string(in_library(word(information + WORD))?).trim_start_matches('*').to_owned();
        let is_counted = mangled.contains("_Sp_counted_");
        let family = match mangled.as_str() {
            name if is_counted && !name.contains("_Sp_counted_ptr_inplace") => Family::Counter,
            name if name.ends_with("TensorImplE") => Family::TensorImpl,
            name if name.ends_with("StorageImplE") => Family::StorageImpl,
            "N5torch8autograd12AutogradMetaE" | "N5torch8autograd22DifferentiableViewMetaE" => {
                Family::AutogradMeta
            }
            name if name.contains("N5torch8autograd14AccumulateGradE") => Family::AccumulateGrad,
            name if name.contains("N5torch8autograd6PyNodeE") => Family::PyNode,
            _ => Family::Other,
        };
        Some(Self { mangled, family, is_counted, vtable })
    }

    /// Whether only weak pointers keep the block, so that its contents are stale.
    pub fn is_expired(&self, block: usize) -> bool {
        self.is_counted && half_word(block + WORD) == 0
    }

    /// Where in a block of this class the object starts. `make_shared` puts it after the counts.
    pub fn object_in(&self, block: usize) -> usize {
        if self.is_counted && self.family != Family::Counter { block + 2 * WORD } else { block }
    }

    pub fn is_view(&self) -> bool {
        self.mangled.contains("ViewMeta")
    }

    pub fn name(&self) -> String {
        let full = demangle(&format!("_ZTS{}", self.mangled));
        let full = full.strip_prefix("typeinfo name for ").unwrap_or(&full);
        let inner = full.split_once("_Sp_counted_ptr_inplace<").map_or(full, |(_, inner)| inner);
        let name = without_arguments(inner);
        let name = name.split([',', '>']).next().unwrap_or_default();
        // Autograd's nodes are known to everyone by the names that `grad_fn` prints.
        let short = name.strip_prefix("torch::autograd::").and_then(|name| name.rsplit("::").next());
        short.unwrap_or(name).to_owned()
    }
}

/// Whether an object's class, or one in its line of first bases, has this mangled name.
pub fn is_instance(object: usize, mangled: &str, libraries: &Libraries) -> bool {
    let in_library = |address: usize| libraries.containing(address).map(|_| address);
    let name = |information: usize| in_library(word(information + WORD)).map(c_string);
    let first_base =
        |&information: &usize| match name(in_library(word(in_library(word(information))? - WORD))?)?.as_str()
        {
            "N10__cxxabiv120__si_class_type_infoE" => in_library(word(information + 2 * WORD)),
            "N10__cxxabiv121__vmi_class_type_infoE" => in_library(word(information + 3 * WORD)),
            _ => None,
        };
    let own = in_library(word(object)).and_then(|vtable| in_library(word(vtable - WORD)));
    std::iter::successors(own, first_base).take(32).filter_map(name).any(|name| name == mangled)
}

fn demangle(symbol: &str) -> String {
    let options = DemangleOptions::new().no_params().no_return_type();
    let readable = Symbol::new(symbol).ok().and_then(|symbol| symbol.demangle_with_options(&options).ok());
    readable.unwrap_or_else(|| symbol.to_owned())
}

/// The name of a function or variable of C, C++ or Rust.
pub fn symbol_name(symbol: &str) -> String {
    // The compiler's copies of a function end in `.isra.0`, `.cold` and the like.
    let symbol =
        symbol.split_once('.').filter(|(name, _)| !name.contains('$')).map_or(symbol, |(name, _)| name);
    match rustc_demangle::try_demangle(symbol) {
        Ok(name) if symbol.contains("17h") || symbol.starts_with("_R") => format!("{name:#}"),
        _ if symbol.starts_with("_Z") => without_arguments(&demangle(symbol)),
        _ => symbol.to_owned(),
    }
}

fn without_arguments(name: &str) -> String {
    let mut depth = 0usize;
    let is_outside = |&character: &char| {
        let was_outside = depth == 0;
        match character {
            '<' => depth += 1,
            '>' => depth = depth.saturating_sub(1),
            _ => {}
        }
        was_outside && depth == 0
    };
    name.replace("(anonymous namespace)::", "").chars().filter(is_outside).collect()
}
