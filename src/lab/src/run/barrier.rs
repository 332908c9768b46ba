//! The scripts' `barrier`: a node's Nth call returns once every node has made its Nth.

use super::NodeId;

/// Where one node stands. `W` is whatever waits on its behalf.
struct Place<W> {
    calls: u64,
    waiter: Option<W>,
    finished: bool,
}

pub(super) struct Barrier<W>(Vec<Place<W>>);

/// A waiter that may go on, or the node that it waited for in vain.
pub(super) type Release<W> = (W, Result<(), NodeId>);

impl<W> Barrier<W> {
    pub(super) fn new(nodes: usize) -> Self {
        let place = || Place {
            calls: 0,
            waiter: None,
            finished: false,
        };
        Self(std::iter::repeat_with(place).take(nodes).collect())
    }

    pub(super) fn arrive(&mut self, node: NodeId, waiter: W) -> Vec<Release<W>> {
        self.0[node.0].calls += 1;
        self.0[node.0].waiter = Some(waiter);
        self.release()
    }

    /// Notes that `node` will make no more calls.
    pub(super) fn finish(&mut self, node: NodeId) -> Vec<Release<W>> {
        self.0[node.0].finished = true;
        self.release()
    }

    fn release(&mut self) -> Vec<Release<W>> {
        let mut released = Vec::new();
        for index in 0..self.0.len() {
            let behind = |place: &Place<W>| place.calls < self.0[index].calls;
            let verdict = match self.0.iter().position(|p| behind(p) && p.finished) {
                Some(gone) => Err(NodeId(gone)),
                None if self.0.iter().any(behind) => continue,
                None => Ok(()),
            };
            released.extend(self.0[index].waiter.take().map(|waiter| (waiter, verdict)));
        }
        released
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_to_arrive_releases_all_in_every_round() {
        let mut barrier = Barrier::new(3);
        for _ in 0..2 {
            assert_eq!(barrier.arrive(NodeId(2), 'c'), []);
            assert_eq!(barrier.arrive(NodeId(0), 'a'), []);
            let released = barrier.arrive(NodeId(1), 'b');
            assert_eq!(released, ['a', 'b', 'c'].map(|waiter| (waiter, Ok(()))));
        }
    }

    #[test]
    fn nobody_waits_for_a_script_that_has_ended() {
        let mut barrier = Barrier::new(3);
        assert_eq!(barrier.arrive(NodeId(0), 'a'), []);
        assert_eq!(barrier.finish(NodeId(2)), [('a', Err(NodeId(2)))]);
        assert_eq!(barrier.arrive(NodeId(1), 'b'), [('b', Err(NodeId(2)))]);
    }
}
