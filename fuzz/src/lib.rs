//! Each fuzzer reads its input as a script of actions, most of them a sound one with a few words
//! changed, and panics if the code under test breaks a promise.

// The drivers come from other packages' tests, which a packaged copy of this one cannot see.
#![cfg(any(test, feature = "libfuzzer"))]

pub mod hosts;
mod input;
pub mod management;
pub mod monitor;
pub mod mthca;
pub mod packets;
pub mod peers;
mod promises;
pub mod qib;
#[cfg(test)]
mod replay;
pub mod switch_link;
pub mod vfio_user;

#[allow(dead_code, reason = "the rest serves the card's own tests")]
#[path = "../../src/mthca/tests/card/driver.rs"]
mod mthca_driver;
#[allow(dead_code, reason = "the rest serves the port's own tests")]
#[path = "../../src/fabric/tests/peers/bench.rs"]
mod peer_bench;
#[path = "../../src/fabric/tests/peers/plugged.rs"]
mod plugged;
#[allow(dead_code, reason = "the rest serves the card's own tests")]
#[path = "../../src/qib/tests/card/driver.rs"]
mod qib_driver;
#[allow(dead_code, reason = "the rest serves the subnet's own tests")]
#[path = "../../src/subnet/tests/subnet/bench.rs"]
mod subnet_bench;
