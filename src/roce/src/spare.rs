//! Keeping a queue's memory in proportion to what it holds.

use std::collections::VecDeque;

/// The entries that a queue keeps room for even when empty.
const KEPT: usize = 8;

/// Gives back room that a burst left behind, which many queue pairs would otherwise each keep.
#[inline]
pub fn release_spare<T>(queue: &mut VecDeque<T>) {
    if queue.capacity() > KEPT.max(8 * queue.len()) {
        queue.shrink_to(KEPT.max(2 * queue.len()));
    }
}
