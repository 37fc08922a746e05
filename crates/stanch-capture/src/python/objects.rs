//! What every object has: a refcount, a type and the references that its type reports.

use std::ffi::{c_int, c_void};

use stanch_abi::cpython::{Refcount, flag, offset};

use super::ffi;
use super::raw::Raw;
use super::version::layout;
use crate::callback::Callback;
use crate::memory::CopyMemory;
use crate::object::Object;

/// Ends the walk up what proves not to be a class. No real one has nearly as many ancestors.
const MOST_BASES: usize = 256;
/// How far a chain of metaclasses is followed. Real ones have two or three links.
const MOST_METACLASSES: usize = 8;

/// A Python object that can be read for `'a`. It holds no reference.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ObjectRef<'a>(pub(super) Raw<'a>);

/// A type object that can be read for `'a`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TypeRef<'a>(pub(super) Raw<'a>);

impl CopyMemory {
    /// Reads whatever is at this address as an object.
    #[inline(always)]
    pub fn object(self, address: usize) -> ObjectRef<'static> {
        // SAFETY: this is a forked copy.
        ObjectRef(unsafe { Raw::new(address) })
    }

    /// Reports each reference that `class` knows its instance to own.
    #[inline(always)]
    pub fn traverse(self, class: TypeRef, object: ObjectRef<'static>, each: impl FnMut(ObjectRef<'static>)) {
        // SAFETY: this is a forked copy.
        unsafe { traverse(class, object, each) }
    }
}

impl<'a> ObjectRef<'a> {
    #[inline(always)]
    pub fn address(self) -> usize {
        self.0.address()
    }

    #[inline(always)]
    pub fn id(self) -> Object {
        Object::at(self.address())
    }

    pub fn non_null(self) -> Option<Self> {
        (self.address() != 0).then_some(self)
    }

    #[inline(always)]
    pub fn class(self) -> TypeRef<'a> {
        TypeRef(self.0.follow(offset::OBJECT_TYPE))
    }

    /// Whether its class has this flag.
    pub fn is(self, flag: u64) -> bool {
        self.class().has(flag)
    }

    /// Whether its class is one of the interpreter's static types, and no subclass of it.
    pub(super) fn is_exactly(self, class: *const u8) -> bool {
        self.class().address() == class as usize
    }

    #[inline(always)]
    pub fn refcount(self) -> Refcount {
        Refcount::of_field(self.0.word(offset::OBJECT_REFCOUNT), layout)
    }

    pub fn as_type(self) -> Option<TypeRef<'a>> {
        self.is(flag::TYPE).then_some(TypeRef(self.0))
    }

    /// A type in a library's static data. It has no header for the collector, whatever its flags say.
    pub fn is_static_type(self) -> bool {
        self.as_type().is_some_and(|class| !class.has(flag::HEAP_TYPE))
    }

    /// Reports each reference that the collector would see.
    pub fn for_each_referent(self, each: impl FnMut(Self)) {
        if self.is(flag::HAS_GC) && !self.is_static_type() {
            // SAFETY: this is the object's own class, and the collector would traverse the object too.
            unsafe { traverse(self.class(), self, each) }
        }
    }
}

/// # Safety
/// Outside a forked copy, the object must be an instance of the class that the collector can traverse.
#[inline(always)]
unsafe fn traverse<'a, F: FnMut(ObjectRef<'a>)>(class: TypeRef, object: ObjectRef<'a>, each: F) {
    unsafe extern "C" fn visit<'a, F: FnMut(ObjectRef<'a>)>(referent: usize, context: *mut c_void) -> c_int {
        // SAFETY: the context is the one that is lent below. A referent stays allocated as long as the
        // object that reports it, even one that waits on that object's own free list.
        unsafe { Callback::<F>::enter(context, |each| each(ObjectRef(Raw::new(referent)))) };
        0
    }
    // SAFETY: the slot is null or a traversal.
    let traversal = unsafe { std::mem::transmute::<usize, Option<ffi::Traverse>>(class.traversal()) };
    if let Some(traversal) = traversal {
        Callback::lend(each, |context| {
            // SAFETY: a traversal only reads, and the caller vouches for the object.
            unsafe { traversal(object.address(), visit::<F>, context) };
        });
    }
}

impl<'a> TypeRef<'a> {
    #[inline(always)]
    pub fn address(self) -> usize {
        self.0.address()
    }

    #[inline(always)]
    pub fn as_object(self) -> ObjectRef<'a> {
        ObjectRef(self.0)
    }

    /// Whether it has any of these flags.
    pub fn has(self, flags: u64) -> bool {
        self.0.word(offset::TYPE_FLAGS) as u64 & flags != 0
    }

    /// Whether this is `type` itself.
    pub fn is_metatype(self) -> bool {
        self.address() == (&raw const ffi::PyType_Type) as usize
    }

    /// Whether a type is really there: its class, the class of that and so on soon come to `type`, and each passes
    /// `is_plausible` before it is read. Any instance leads to `type` too, so its class must also derive from that.
    #[inline(always)]
    pub fn is_real(self, is_plausible: impl FnMut(&Self) -> bool) -> bool {
        let metaclasses = std::iter::successors(Some(self), |class| Some(class.as_object().class()));
        metaclasses.take(MOST_METACLASSES).take_while(is_plausible).any(Self::is_metatype)
            && self.as_object().is(flag::TYPE)
            && self.as_object().class().bases().any(Self::is_metatype)
    }

    /// Its `tp_name`. Only C code can put a module and a dot in it.
    pub fn name(self) -> String {
        self.0.c_string(offset::TYPE_NAME)
    }

    /// Compares [`Self::name`] without making a string.
    pub fn is_named(self, name: &str) -> bool {
        let own = self.0.follow(offset::TYPE_NAME);
        name.bytes().chain([0]).enumerate().all(|(index, byte)| own.byte(index) == byte)
    }

    /// Itself, and then the bases whose layout its instances extend.
    pub fn bases(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |class| Some(Self(class.0.follow(offset::TYPE_BASE))))
            .take_while(|class| class.address() != 0)
            .take(MOST_BASES)
    }

    pub fn derives_from(self, name: &str) -> bool {
        self.bases().any(|base| base.is_named(name))
    }

    pub fn dict(self) -> ObjectRef<'a> {
        ObjectRef(self.0.follow(offset::TYPE_DICT))
    }

    pub fn basic_size(self) -> usize {
        self.0.word(offset::TYPE_BASIC_SIZE)
    }

    pub fn item_size(self) -> usize {
        self.0.word(offset::TYPE_ITEM_SIZE)
    }

    /// Where an instance keeps its list of weak references. A negative offset has wrapped around.
    pub fn weaklist_offset(self) -> usize {
        self.0.word(offset::TYPE_WEAKLIST_OFFSET)
    }

    /// The address of its `tp_traverse`.
    pub fn traversal(self) -> usize {
        self.0.word(offset::TYPE_TRAVERSE)
    }

    pub fn exports_buffer(self) -> bool {
        self.0.follow(offset::TYPE_AS_BUFFER).word(offset::BUFFER_PROCS_GET) != 0
    }

    pub fn next_function(self) -> usize {
        self.0.word(offset::TYPE_ITER_NEXT)
    }
}
