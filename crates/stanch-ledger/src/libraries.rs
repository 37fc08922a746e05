//! Which loaded library an address belongs to.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[derive(Default)]
pub struct Library {
    pub is_torch_core: bool,
    /// The `.eh_frame_hdr` section.
    pub unwind_index: Range<usize>,
    pub end: usize,
}

pub fn containing(address: usize) -> Option<Library> {
    type Search = (usize, Option<Library>);

    unsafe extern "C" fn look(info: *mut libc::dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and `search` is the pair made below.
        let (info, (address, found), headers, name) = unsafe {
            let headers = std::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
            (&*info, &mut *search.cast::<Search>(), headers, CStr::from_ptr((*info).dlpi_name))
        };
        let segments = |kind| {
            headers.iter().filter(move |header| header.p_type == kind).map(|header| {
                let start = (info.dlpi_addr + header.p_vaddr) as usize;
                start..start + header.p_memsz as usize
            })
        };
        if !segments(libc::PT_LOAD).any(|segment| segment.contains(address)) {
            return 0;
        }
        *found = Some(Library {
            is_torch_core: name.to_bytes().ends_with(b"/libc10.so"),
            unwind_index: segments(libc::PT_GNU_EH_FRAME).next().unwrap_or_default(),
            end: segments(libc::PT_LOAD).map(|segment| segment.end).max().unwrap_or(0),
        });
        1
    }

    let mut search: Search = (address, None);
    // SAFETY: the callback reads only what the loader gives it, and `search` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(look), (&raw mut search).cast()) };
    search.1
}

/// Whether this call of `posix_memalign` comes from `c10::alloc_cpu`, its only caller in libc10.
pub fn is_torch_allocator(caller: usize) -> bool {
    static ANSWERS: [AtomicUsize; 251] = [const { AtomicUsize::new(0) }; 251];
    let cached = &ANSWERS[caller % ANSWERS.len()];
    let mut answer = cached.load(Relaxed);
    if answer >> 1 != caller {
        answer = caller << 1 | usize::from(containing(caller).is_some_and(|library| library.is_torch_core));
        cached.store(answer, Relaxed);
    }
    answer & 1 == 1
}
