//! What runs on the cards, behind their registers.

pub mod mthca;
pub mod qib;
