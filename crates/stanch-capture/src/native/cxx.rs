//! Finds the class of a C++ object, by the Itanium ABI.
//!
//! An object with virtual functions starts with a pointer into its vtable. The word before that place
//! points at the class's `type_info`, which has its mangled name and its bases. Any word can look like
//! such a pointer, so each step must land in a loaded library, and the `type_info` must itself be an
//! object of one of the C++ runtime's classes.

use stanch_abi::arch::WORD;

use super::demangle;
use super::libraries::Libraries;
use crate::memory::CopyMemory;

/// How far before the place that objects point at a vtable keeps these.
const TYPE_INFO_BEFORE: usize = WORD;
/// It is zero for a whole object, and not for the part of one that belongs to a second base.
const OFFSET_TO_TOP_BEFORE: usize = 2 * WORD;

/// The fields of a `type_info`. Where its first base is depends on whether it has several.
const NAME: usize = WORD;
const ONLY_BASE: usize = 2 * WORD;
const FIRST_OF_BASES: usize = 3 * WORD;
/// Ends the walk up what proves not to be a class.
const MOST_BASES: usize = 32;

/// The fields of libstdc++'s control block of a `shared_ptr`.
const USE_COUNT: usize = WORD;
const OBJECT_IN_PLACE: usize = 2 * WORD;

/// What a block of some class has in it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Object,
    /// The counts of a `shared_ptr` and then its object, as `make_shared` lays them out.
    CountsAndObject,
    /// The counts of a `shared_ptr` whose object is elsewhere.
    Counts,
}

/// The class of a block.
pub struct CxxClass {
    pub mangled: String,
    pub form: Form,
    pub vtable: usize,
}

/// Reads type information, and gives up at any pointer that leaves the libraries.
#[derive(Clone, Copy)]
pub struct TypeReader<'a> {
    pub memory: CopyMemory,
    pub libraries: &'a Libraries,
}

impl TypeReader<'_> {
    fn follow(self, field: usize) -> Option<usize> {
        Some(self.memory.word(field)).filter(|&target| self.libraries.containing(target).is_some())
    }

    fn type_info_of(self, object: usize) -> Option<usize> {
        self.follow(self.follow(object)? - TYPE_INFO_BEFORE)
    }

    fn name(self, type_info: usize) -> Option<String> {
        self.follow(type_info + NAME).map(|name| self.memory.c_string(name))
    }

    /// Most names differ in their first few bytes, and those of templates are hundreds long.
    fn name_starts_with(self, type_info: usize, start: impl Iterator<Item = u8>) -> bool {
        self.follow(type_info + NAME)
            .is_some_and(|name| (name..).zip(start).all(|(address, byte)| self.memory.byte(address) == byte))
    }

    fn is_named(self, type_info: usize, mangled: &str) -> bool {
        self.name_starts_with(type_info, mangled.bytes().chain([0]))
    }

    fn first_base(self, type_info: usize) -> Option<usize> {
        let kind = self.type_info_of(type_info)?;
        if self.is_named(kind, "N10__cxxabiv120__si_class_type_infoE") {
            self.follow(type_info + ONLY_BASE)
        } else if self.is_named(kind, "N10__cxxabiv121__vmi_class_type_infoE") {
            self.follow(type_info + FIRST_OF_BASES)
        } else {
            None
        }
    }

    /// None unless whole objects of some class start with this pointer.
    pub fn class_of_vtable(self, vtable: usize) -> Option<CxxClass> {
        let type_info = self.follow(vtable - TYPE_INFO_BEFORE)?;
        if self.memory.word(vtable - OFFSET_TO_TOP_BEFORE) != 0
            || !self.name_starts_with(self.type_info_of(type_info)?, "N10__cxxabiv1".bytes())
        {
            return None;
        }
        // GCC puts a star before the name of a class that is private to one file.
        let mangled = self.name(type_info)?.trim_start_matches('*').to_owned();
        let form = match &mangled {
            name if !name.contains("_Sp_counted_") => Form::Object,
            name if name.contains("_Sp_counted_ptr_inplace") => Form::CountsAndObject,
            _ => Form::Counts,
        };
        Some(CxxClass { mangled, form, vtable })
    }

    /// Whether an object's class, or one in its line of first bases, has this mangled name.
    pub fn is_instance(self, object: usize, mangled: &str) -> bool {
        let classes = std::iter::successors(self.type_info_of(object), |&class| self.first_base(class));
        classes.take(MOST_BASES).any(|class| self.is_named(class, mangled))
    }
}

impl CxxClass {
    /// Whether only weak pointers keep the block, so that its contents are stale.
    pub fn is_expired(&self, memory: CopyMemory, block: usize) -> bool {
        self.form != Form::Object && memory.u32(block + USE_COUNT) == 0
    }

    /// Where in a block of this class the object starts.
    pub fn object_in(&self, block: usize) -> usize {
        if self.form == Form::CountsAndObject { block + OBJECT_IN_PLACE } else { block }
    }

    pub fn name(&self) -> String {
        demangle::class_name(&self.mangled)
    }
}
