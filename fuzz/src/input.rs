//! Choices, read from a fuzzer's bytes.

use std::time::Duration;

use crate::promises::UNWRITTEN;

/// The most actions in one script.
const ACTIONS: usize = 200;

/// Any bytes are a script. Past their end, they read as zeros.
pub struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// Calls `action` until the bytes run out.
    pub fn script(&mut self, mut action: impl FnMut(&mut Self)) {
        for _ in 0..ACTIONS {
            if !self.0.is_empty() {
                action(self);
            }
        }
    }

    /// Never [`UNWRITTEN`], so that such bytes in a packet cannot have come from here.
    pub fn byte(&mut self) -> u8 {
        let byte = self.0.split_off_first().copied().unwrap_or(0);
        byte - u8::from(byte == UNWRITTEN)
    }

    pub fn array<const N: usize>(&mut self) -> [u8; N] {
        std::array::from_fn(|_| self.byte())
    }

    /// Up to 255 bytes.
    pub fn bytes(&mut self) -> Vec<u8> {
        (0..self.byte()).map(|_| self.byte()).collect()
    }

    /// A number below `end`, which is at most 2^16.
    pub fn below(&mut self, end: usize) -> usize {
        match end {
            ..=256 => usize::from(self.byte()) % end,
            _ => usize::from(u16::from_be_bytes(self.array())) % end,
        }
    }

    pub fn flag(&mut self) -> bool {
        self.below(2) == 1
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// One of `likely`, a number at an edge, or any at all.
    pub fn word(&mut self, likely: &[u32]) -> u32 {
        match self.below(8) {
            0..4 if !likely.is_empty() => self.pick(likely),
            0..5 => self.byte().into(),
            5 => 1 << self.below(32),
            6 => u32::MAX >> self.below(32),
            _ => u32::from_be_bytes(self.array()),
        }
    }

    pub fn long(&mut self, likely: &[u32]) -> u64 {
        let high = if self.flag() { self.word(&[]) } else { 0 };
        u64::from(high) << 32 | u64::from(self.word(likely))
    }

    pub fn pause(&mut self) -> Duration {
        Duration::from_micros(self.pick(&[10, 1000, 70_000, 1_000_000, 5_000_000]))
    }

    /// Changes a few items, or often none.
    pub fn spoil<T>(&mut self, items: &mut [T], mut other: impl FnMut(&mut Self) -> T) {
        for _ in 0..self.pick(&[0, 0, 0, 1, 1, 2, 4, 12]) {
            if !items.is_empty() {
                items[self.below(items.len())] = other(self);
            }
        }
    }
}
