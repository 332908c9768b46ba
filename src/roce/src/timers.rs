//! InfiniBand's encodings of times and counts.

use std::time::Duration;

/// Shorter timeouts count as this one, about 4 ms: a process can be kept from a core for that long.
const MIN_ACK_TIMEOUT: u8 = 10;

/// How long to wait for an acknowledgement after `timeouts` waits in a row have run out.
///
/// The specification allows from one to four times the set value. Using all of that range recovers
/// quickly from one loss, and is patient with a peer whose host is busy.
pub fn ack_timeout(exponent: u8, timeouts: u8) -> Option<Duration> {
    let doublings = exponent.clamp(MIN_ACK_TIMEOUT, 31) + timeouts.min(2);
    (exponent != 0).then(|| Duration::from_nanos(4096 << doublings))
}

/// The series 1, 2, 3, 4, 6, 8, 12, 16 and so on, in which RNR timers and credit counts are coded.
fn half_step_power(code: u8) -> u32 {
    match code {
        0 | 1 => code.into(),
        _ => (2 + u32::from(code & 1)) << (code / 2 - 1),
    }
}

/// The wait that a "receiver not ready" asks for. Code 0 is the longest.
pub fn rnr_delay(code: u8) -> Duration {
    Duration::from_micros(10) * half_step_power(if code == 0 { 32 } else { code })
}

/// The receives that an acknowledgement promises, if it counts them.
pub fn credits(code: u8) -> Option<u32> {
    (code < 31).then(|| half_step_power(code))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_match_the_specifications_tables() {
        let micros = [1, 2, 5, 12, 13, 31, 0].map(|code| rnr_delay(code).as_micros());
        assert_eq!(micros, [10, 20, 60, 640, 960, 491_520, 655_360]);
        assert_eq!(
            [0, 4, 5, 30, 31].map(credits),
            [Some(0), Some(4), Some(6), Some(32768), None]
        );
        assert_eq!(ack_timeout(14, 0), Some(Duration::from_nanos(67_108_864)));
        assert_eq!(
            ack_timeout(14, 7),
            Some(Duration::from_nanos(4 * 67_108_864))
        );
        assert_eq!(ack_timeout(0, 0), None);
    }
}
