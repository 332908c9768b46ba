//! Asking the host's scheduler to run a card soon after it wakes.
#![expect(unsafe_code, reason = "no library sets a thread's time slice")]

/// The shortest that Linux allows.
const SLICE_NANOSECONDS: u64 = 100_000;

/// Shortens the time slice of this thread, and of those that it starts. Such a thread may interrupt a
/// polling guest, but gets no greater share of a core. Linux before 6.12 ignores the request.
pub fn shorten_slice() {
    let Ok(nice) = rustix::process::getpriority_process(None) else {
        return;
    };
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: 0,
        sched_flags: libc::SCHED_FLAG_KEEP_POLICY as u64,
        sched_nice: nice,
        sched_priority: 0,
        sched_runtime: SLICE_NANOSECONDS,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the call only reads `attributes`, which states its own size.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
}
