//! Meeting a request's demands on MTU, rate and packet lifetime.

use softhca_wire::Mtu;
use softhca_wire::mad::Selected;

/// Every link runs at 20 Gb/s. These are the codes of 2.5, 5, 10 and 20.
const RATES: [u8; 4] = [2, 5, 3, 6];
/// About a second, as OpenSM says by default. Connections derive their timeouts from it.
const LIFETIME: u8 = 18;

/// What a request asks of one quantity.
#[derive(Clone, Copy)]
pub(super) struct Demand(Selected);

impl Demand {
    pub const NONE: Self = Self(Selected::new().with_selector(Selected::BEST));

    /// `field` as a request has it, and which of its halves the component mask names.
    pub fn new(field: Selected, has_selector: bool, has_value: bool) -> Self {
        match (has_selector, has_value) {
            (_, false) => Self::NONE,
            (false, true) => Self(Selected::exactly(field.value())),
            (true, true) => Self(field),
        }
    }

    /// `rank` orders the codes.
    fn allows(self, code: u8, rank: fn(u8) -> usize) -> bool {
        let (offered, named) = (rank(code), rank(self.0.value()));
        match self.0.selector() {
            Selected::GREATER => offered > named,
            Selected::LESS => offered < named,
            Selected::EXACTLY => offered == named,
            _ => true,
        }
    }

    fn first(self, mut codes: impl Iterator<Item = u8>, rank: fn(u8) -> usize) -> Option<Selected> {
        codes
            .find(|&code| self.allows(code, rank))
            .map(Selected::exactly)
    }

    /// The largest MTU up to `limit` that will do.
    pub fn mtu(self, limit: Mtu) -> Option<Selected> {
        self.first((Mtu::B256.into()..=limit.into()).rev(), usize::from)
    }

    /// The highest rate that will do.
    pub fn rate(self) -> Option<Selected> {
        self.first(RATES.into_iter().rev(), rate_rank)
    }

    /// The usual lifetime, or the nearest that will do.
    pub fn lifetime(self) -> Option<Selected> {
        self.first((0..=LIFETIME).rev().chain(LIFETIME..1 << 6), usize::from)
    }

    /// Whether an MTU or lifetime that is already fixed will do.
    pub fn accepts(self, fixed: Selected) -> bool {
        self.allows(fixed.value(), usize::from)
    }

    pub fn accepts_rate(self, fixed: Selected) -> bool {
        self.allows(fixed.value(), rate_rank)
    }
}

/// Codes below the slowest rate's are reserved, and those not listed are faster than a link.
fn rate_rank(code: u8) -> usize {
    match RATES.iter().position(|&rate| rate == code) {
        Some(position) => position + 1,
        None if code < RATES[0] => 0,
        None => RATES.len() + 1,
    }
}
