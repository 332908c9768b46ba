//! The card as a driver sees it, in memory and on a virtual clock.
//!
//! Offsets and bits are written out here, apart from the model's own names for them.

mod debugging;
mod driver;
mod monitor;
mod pio;
mod receive;
mod sdma;
mod start;
