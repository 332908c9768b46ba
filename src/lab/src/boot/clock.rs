//! The rate of a guest's time stamp counter, which is that of the host's.
//!
//! A guest that measures the rate by itself does so against emulated timers. On a busy host that
//! fails or goes astray, and every time that the guest then reports is off.

/// The kernel parameter that states the rate.
#[cfg(target_arch = "x86_64")]
pub(super) fn kernel_word() -> &'static str {
    use std::sync::LazyLock;
    use std::time::{Duration, Instant};

    /// The counter and the time, from the attempt in which they were read closest together.
    #[allow(unsafe_code)]
    fn sample() -> (u64, Instant) {
        let attempts = [(); 8].map(|()| {
            let time = Instant::now();
            // SAFETY: every x86-64 processor has this instruction, and it touches no memory.
            let ticks = unsafe { std::arch::x86_64::_rdtsc() };
            (time.elapsed(), ticks, time)
        });
        let (_, ticks, time) = attempts.into_iter().fold(attempts[0], Ord::min);
        (ticks, time)
    }

    static WORD: LazyLock<String> = LazyLock::new(|| {
        let (first, start) = sample();
        std::thread::sleep(Duration::from_millis(20));
        let (last, end) = sample();
        let hertz = last.wrapping_sub(first) as f64 / (end - start).as_secs_f64();
        format!("tsc_early_khz={:.0}", hertz / 1e3)
    });
    &WORD
}

/// On other hosts the guest must measure.
#[cfg(not(target_arch = "x86_64"))]
pub(super) fn kernel_word() -> &'static str {
    ""
}
