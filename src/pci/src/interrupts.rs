//! The interrupts that a card has raised.

/// A card's interrupt outputs. They reach the guest when the card's current step ends, so raising
/// one many times in a step costs one interrupt.
#[derive(Debug, Default)]
pub struct Interrupts {
    /// Whether the guest has switched the function to MSI-X.
    pub msix_enabled: bool,
    /// The level of the INTx pin. It has no effect under MSI-X.
    pub intx: bool,
    raised: u64,
}

impl Interrupts {
    /// Sends an MSI-X message. A vector that the function lacks is ignored.
    pub fn raise(&mut self, vector: u16) {
        self.raised |= 1u64.checked_shl(vector.into()).unwrap_or(0);
    }

    /// The vectors that wait to be delivered, one bit each.
    pub fn raised(&self) -> u64 {
        self.raised
    }

    /// The vectors raised since the last call, one bit each.
    pub fn take_raised(&mut self) -> u64 {
        std::mem::take(&mut self.raised)
    }
}
