//! What runs on the cards, behind their registers.
