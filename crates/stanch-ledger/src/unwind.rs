//! Walks the native stack. Each return address's rule is read from `.eh_frame` once, then cached.

use std::arch::asm;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, LittleEndian, Register, RegisterRule, UnwindContext,
    UnwindContextStorage, UnwindSection, UnwindTableRow, X86_64,
};
use stanch_abi::StackFrame;

use crate::{libraries, python};

const INDEX_BITS: usize = 15;
const RULE_BITS: usize = 30;
const LARGEST_STACK: usize = 256 << 20;

/// The high bits of a return address, then its [`Rule`].
static CACHE: [AtomicU64; 1 << INDEX_BITS] = [const { AtomicU64::new(0) }; 1 << INDEX_BITS];

/// How to reach the caller's frame. From the low end: whether the frame is measured from rbp, 8 bits
/// for where rbp is saved, and the frame's size, both in words. Zero ends the walk.
#[derive(Clone, Copy)]
struct Rule(u64);

struct OnStack;

impl UnwindContextStorage<usize> for OnStack {
    type Rules = [(Register, RegisterRule<usize>); 18];
    type Stack = [UnwindTableRow<usize, Self>; 4];
}

#[cold]
fn read_rule(address: usize) -> Option<Rule> {
    let library = libraries::containing(address).filter(|library| !library.unwind_index.is_empty())?;
    // SAFETY: both sections are mapped with their library, which has a frame on this stack.
    // `.eh_frame` states no size, so it is given the rest of the library, and only one entry is read.
    let bytes =
        |start: usize, end: usize| unsafe { std::slice::from_raw_parts(start as *const u8, end - start) };
    let index = library.unwind_index;
    let bases = BaseAddresses::default().set_eh_frame_hdr(index.start as u64);
    let header = EhFrameHdr::new(bytes(index.start, index.end), LittleEndian).parse(&bases, 8).ok()?;
    let start = header.eh_frame_ptr().direct().ok().filter(|&start| (start as usize) < library.end)?;
    let section = EhFrame::new(bytes(start as usize, library.end), LittleEndian);
    let bases = bases.set_eh_frame(start);
    let entry =
        header.table()?.fde_for_address(&section, &bases, address as u64, EhFrame::cie_from_offset).ok()?;
    if python::is_evaluator(entry.initial_address() as usize) {
        return None;
    }
    let mut context = UnwindContext::<usize, OnStack>::new_in();
    let row = entry.unwind_info_for_address(&section, &bases, &mut context, address as u64).ok()?;
    let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
    let saved = match row.register(X86_64::RBP) {
        Some(RegisterRule::Offset(offset)) => u8::try_from(-offset / 8).ok()?,
        _ => 0,
    };
    let words = u64::try_from(offset / 8).ok().filter(|&words| words < 1 << (RULE_BITS - 9))?;
    let has_caller = matches!(row.register(X86_64::RA), Some(RegisterRule::Offset(-8)));
    (has_caller && [X86_64::RSP, X86_64::RBP].contains(&register))
        .then_some(Rule(u64::from(register == X86_64::RBP) | u64::from(saved) << 1 | words << 9))
}

fn rule(address: usize) -> Rule {
    let (cached, tag) = (&CACHE[address % CACHE.len()], (address >> INDEX_BITS) as u64);
    let mut entry = cached.load(Relaxed);
    if entry >> RULE_BITS != tag {
        entry = tag << RULE_BITS | read_rule(address).map_or(0, |rule| rule.0);
        cached.store(entry, Relaxed);
    }
    Rule(entry & ((1 << RULE_BITS) - 1))
}

/// glibc keeps a thread's descriptor at the top of its stack, except for the main thread's.
fn stack_top(pointer: usize) -> Option<usize> {
    unsafe extern "C" {
        static __libc_stack_end: usize;
    }
    // SAFETY: the loader sets that variable before any code runs; `pthread_self` cannot fail.
    let tops = unsafe { [libc::pthread_self() as usize, __libc_stack_end] };
    tops.into_iter().find(|top| top.wrapping_sub(pointer) < LARGEST_STACK)
}

/// Fills `frames` with return addresses up to the interpreter's loop, and returns their number.
#[inline(never)]
pub fn walk(frames: &mut [StackFrame]) -> usize {
    let (mut address, mut pointer, mut base): (usize, usize, usize);
    // SAFETY: this only reads registers.
    unsafe {
        asm!("lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp", out("rax") address, out("rcx") pointer,
            out("rdx") base, options(nomem, nostack));
    }
    let Some(top) = stack_top(pointer) else { return 0 };
    for (count, frame) in frames.iter_mut().enumerate() {
        let Rule(rule) = rule(address);
        let caller = (if rule & 1 == 1 { base } else { pointer }).wrapping_add((rule >> 9) as usize * 8);
        let saved = (rule >> 1 & 0xff) as usize * 8;
        if rule == 0 || caller > top || caller < pointer + saved.max(8) {
            return count;
        }
        // SAFETY: both words lie between the stack pointer and the top of the stack.
        unsafe {
            address = ((caller - 8) as *const usize).read_unaligned().wrapping_sub(1);
            if saved != 0 {
                base = ((caller - saved) as *const usize).read_unaligned();
            }
        }
        pointer = caller;
        *frame = StackFrame { address, offset: StackFrame::NATIVE, birth: 0 };
    }
    frames.len()
}
