//! Where each context's head and tail registers lie.

use crate::registers::{CONTEXT_BASE, CONTEXT_STRIDE, CONTEXTS, WIDTH};

/// A register of a context.
#[derive(Clone, Copy, Debug)]
pub enum Pointer {
    RcvHdrTail,
    RcvHdrHead,
    RcvEgrIndexTail,
    RcvEgrIndexHead,
    /// The rest of the context's address range.
    Psm,
}

impl Pointer {
    const IN_ORDER: [Self; 4] = [
        Self::RcvHdrTail,
        Self::RcvHdrHead,
        Self::RcvEgrIndexTail,
        Self::RcvEgrIndexHead,
    ];

    /// The context and register at an offset in BAR 0.
    pub fn of(offset: u64) -> Option<(usize, Self)> {
        let past = offset.checked_sub(CONTEXT_BASE)?;
        let context = (past / CONTEXT_STRIDE) as usize;
        let pointer = Self::IN_ORDER.get((past % CONTEXT_STRIDE / WIDTH) as usize);
        (context < CONTEXTS).then_some((context, *pointer.unwrap_or(&Self::Psm)))
    }

    pub fn offsets(context: usize) -> impl Iterator<Item = u64> {
        let first = CONTEXT_BASE + context as u64 * CONTEXT_STRIDE;
        (first..).step_by(WIDTH as usize).take(Self::IN_ORDER.len())
    }
}
