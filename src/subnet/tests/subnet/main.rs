//! A whole subnet in memory, on a virtual clock.

mod administration;
mod bench;
mod bring_up;
mod healing;
mod multicast;
mod nonsense;
mod proxies;
mod takeover;
