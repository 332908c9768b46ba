//! The card in memory, driven as `ib_mthca` drives it.

mod commands;
mod driver;
mod limits;
mod monitor;
mod queues;
