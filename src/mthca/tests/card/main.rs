//! The card in memory, driven as `ib_mthca` drives it.

mod commands;
mod driver;
mod monitor;
mod queues;
