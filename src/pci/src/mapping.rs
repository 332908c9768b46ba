//! A file of guest RAM in this process, which survives the file's shrinking.
//!
//! Touching a page that its file has lost, or that a full file system cannot supply, raises SIGBUS.
//! The handler puts blank memory in the mapping's place and marks it, so that the access ends, and
//! is then reported as failed.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};

use vm_memory::{FileOffset, MmapRegion};
use vmm_sys_util::signal::register_signal_handler;

/// Each costs a descriptor. A guest has one for each of its memory backends.
const MAX_FILES: usize = 256;

/// What the signal handler knows of a mapping. A free one starts at 0.
struct Watch {
    start: AtomicUsize,
    size: AtomicUsize,
    lost: AtomicBool,
}

static WATCHES: [Watch; MAX_FILES] = [const {
    Watch {
        start: AtomicUsize::new(0),
        size: AtomicUsize::new(0),
        lost: AtomicBool::new(false),
    }
}; MAX_FILES];

#[allow(unsafe_code)]
extern "C" fn on_bus_error(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the handler is registered with SA_SIGINFO, and SIGBUS comes with an address.
    let address = unsafe { (*info).si_addr() }.addr();
    for watch in &WATCHES {
        let (start, size) = (watch.start.load(SeqCst), watch.size.load(SeqCst));
        if address.wrapping_sub(start) < size {
            watch.lost.store(true, SeqCst);
            let access = libc::PROT_READ | libc::PROT_WRITE;
            let flags =
                libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
            // SAFETY: the range is a mapping that the interrupted code borrows, and whose bytes may
            // change at any time.
            if unsafe { libc::mmap(start as _, size, access, flags, -1, 0) } != libc::MAP_FAILED {
                return;
            }
        }
    }
    // SAFETY: the default action is always sound. The access faults again, and ends the process.
    unsafe { libc::signal(libc::SIGBUS, libc::SIG_DFL) };
}

/// A part of a file that a client wants mapped.
pub(crate) struct Source {
    file: File,
    /// The device and inode.
    identity: (u64, u64),
    pub wanted: Range<u64>,
    /// All of a regular file, so that later windows can share its mapping.
    whole: Range<u64>,
    pub writable: bool,
}

impl Source {
    pub fn new(file: File, offset: u64, size: u64, writable: bool) -> io::Result<Self> {
        let (metadata, wanted) = (file.metadata()?, offset..offset.saturating_add(size));
        let whole = match metadata.is_file() {
            true => 0..metadata.len(),
            false => wanted.clone(),
        };
        if wanted.is_empty() || wanted.end > whole.end {
            return Err(io::Error::other("the range is not within its file"));
        }
        Ok(Self {
            file,
            identity: (metadata.dev(), metadata.ino()),
            wanted,
            whole,
            writable,
        })
    }
}

pub(crate) struct Mapping {
    pub region: MmapRegion,
    /// Where it is in its file.
    pub span: Range<u64>,
    identity: Option<(u64, u64)>,
    watch: Option<&'static Watch>,
}

impl Mapping {
    pub fn anonymous(size: usize) -> io::Result<Self> {
        Ok(Self {
            region: MmapRegion::new(size).map_err(io::Error::other)?,
            span: 0..size as u64,
            identity: None,
            watch: None,
        })
    }

    pub fn new(source: Source) -> io::Result<Self> {
        register_signal_handler(libc::SIGBUS, on_bus_error)?;
        let span = source.whole;
        let region = MmapRegion::build(
            Some(FileOffset::new(source.file, span.start)),
            (span.end - span.start) as usize,
            libc::PROT_READ | if source.writable { libc::PROT_WRITE } else { 0 },
            libc::MAP_SHARED | libc::MAP_NORESERVE,
        );
        let region = region.map_err(io::Error::other)?;
        let start = region.as_ptr().addr();
        let claim =
            |watch: &&Watch| watch.start.compare_exchange(0, start, SeqCst, SeqCst) == Ok(0);
        let Some(watch) = WATCHES.iter().find(claim) else {
            let reason = format!("guest memory may be in at most {MAX_FILES} files");
            return Err(io::Error::other(reason));
        };
        watch.lost.store(false, SeqCst);
        watch.size.store(region.size(), SeqCst);
        Ok(Self {
            region,
            span,
            identity: Some(source.identity),
            watch: Some(watch),
        })
    }

    pub fn covers(&self, source: &Source) -> bool {
        self.identity == Some(source.identity)
            && self.span.start <= source.wanted.start
            && source.wanted.end <= self.span.end
            && (!source.writable || self.region.prot() & libc::PROT_WRITE != 0)
            && !self.is_lost()
    }

    /// Whether an access so far has found a page missing.
    #[inline]
    pub fn is_lost(&self) -> bool {
        compiler_fence(SeqCst);
        self.watch.is_some_and(|watch| watch.lost.load(Relaxed))
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if let Some(watch) = self.watch {
            watch.size.store(0, SeqCst);
            watch.start.store(0, SeqCst);
        }
    }
}
