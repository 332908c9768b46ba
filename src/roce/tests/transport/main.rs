//! Two queue pairs joined in memory, on a virtual clock.

mod errors;
mod node;
mod pair;
mod simulation;
mod states;
mod timing;
