//! Transport opcodes: a service in the top three bits and an operation in the rest.

use std::fmt;

use num_enum::{IntoPrimitive, TryFromPrimitive};

/// A transport service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoPrimitive, TryFromPrimitive)]
#[repr(u8)]
pub enum Service {
    Rc = 0,
    Uc = 1,
    Ud = 3,
}

/// What a packet does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoPrimitive, TryFromPrimitive)]
#[repr(u8)]
pub enum Operation {
    SendFirst = 0x00,
    SendMiddle = 0x01,
    SendLast = 0x02,
    SendLastWithImmediate = 0x03,
    SendOnly = 0x04,
    SendOnlyWithImmediate = 0x05,
    RdmaWriteFirst = 0x06,
    RdmaWriteMiddle = 0x07,
    RdmaWriteLast = 0x08,
    RdmaWriteLastWithImmediate = 0x09,
    RdmaWriteOnly = 0x0a,
    RdmaWriteOnlyWithImmediate = 0x0b,
    RdmaReadRequest = 0x0c,
    RdmaReadResponseFirst = 0x0d,
    RdmaReadResponseMiddle = 0x0e,
    RdmaReadResponseLast = 0x0f,
    RdmaReadResponseOnly = 0x10,
    Acknowledge = 0x11,
    AtomicAcknowledge = 0x12,
    CompareSwap = 0x13,
    FetchAdd = 0x14,
    SendLastWithInvalidate = 0x16,
    SendOnlyWithInvalidate = 0x17,
}

/// Where a packet stands in its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    First,
    Middle,
    Last,
    Only,
}

impl Place {
    pub fn new(starts: bool, ends: bool) -> Self {
        match (starts, ends) {
            (true, false) => Self::First,
            (false, false) => Self::Middle,
            (false, true) => Self::Last,
            (true, true) => Self::Only,
        }
    }

    pub fn starts(self) -> bool {
        matches!(self, Self::First | Self::Only)
    }

    pub fn ends(self) -> bool {
        matches!(self, Self::Last | Self::Only)
    }
}

impl Operation {
    /// The packet of a send. Only the packet that ends the message carries the immediate.
    pub fn send(place: Place, immediate: bool) -> Self {
        match (place, immediate) {
            (Place::First, _) => Self::SendFirst,
            (Place::Middle, _) => Self::SendMiddle,
            (Place::Last, false) => Self::SendLast,
            (Place::Last, true) => Self::SendLastWithImmediate,
            (Place::Only, false) => Self::SendOnly,
            (Place::Only, true) => Self::SendOnlyWithImmediate,
        }
    }

    /// The packet of an RDMA write. Only the packet that ends the message carries the immediate.
    pub fn write(place: Place, immediate: bool) -> Self {
        match (place, immediate) {
            (Place::First, _) => Self::RdmaWriteFirst,
            (Place::Middle, _) => Self::RdmaWriteMiddle,
            (Place::Last, false) => Self::RdmaWriteLast,
            (Place::Last, true) => Self::RdmaWriteLastWithImmediate,
            (Place::Only, false) => Self::RdmaWriteOnly,
            (Place::Only, true) => Self::RdmaWriteOnlyWithImmediate,
        }
    }

    pub fn read_response(place: Place) -> Self {
        match place {
            Place::First => Self::RdmaReadResponseFirst,
            Place::Middle => Self::RdmaReadResponseMiddle,
            Place::Last => Self::RdmaReadResponseLast,
            Place::Only => Self::RdmaReadResponseOnly,
        }
    }

    pub fn place(self) -> Place {
        use Operation::*;
        match self {
            SendFirst | RdmaWriteFirst | RdmaReadResponseFirst => Place::First,
            SendMiddle | RdmaWriteMiddle | RdmaReadResponseMiddle => Place::Middle,
            SendLast | SendLastWithImmediate | SendLastWithInvalidate => Place::Last,
            RdmaWriteLast | RdmaWriteLastWithImmediate | RdmaReadResponseLast => Place::Last,
            _ => Place::Only,
        }
    }

    fn within(self, first: Self, last: Self) -> bool {
        (first as u8..=last as u8).contains(&(self as u8))
    }

    pub fn is_send(self) -> bool {
        self.within(Self::SendFirst, Self::SendOnlyWithImmediate) || self.has_invalidate()
    }

    pub fn is_write(self) -> bool {
        self.within(Self::RdmaWriteFirst, Self::RdmaWriteOnlyWithImmediate)
    }

    /// Whether the packet travels from responder to requester.
    pub fn is_response(self) -> bool {
        self.within(Self::RdmaReadResponseFirst, Self::AtomicAcknowledge)
    }

    pub fn is_atomic(self) -> bool {
        matches!(self, Self::CompareSwap | Self::FetchAdd)
    }

    pub fn has_immediate(self) -> bool {
        use Operation::*;
        matches!(
            self,
            SendLastWithImmediate
                | SendOnlyWithImmediate
                | RdmaWriteLastWithImmediate
                | RdmaWriteOnlyWithImmediate
        )
    }

    pub fn has_invalidate(self) -> bool {
        matches!(
            self,
            Self::SendLastWithInvalidate | Self::SendOnlyWithInvalidate
        )
    }

    pub fn has_reth(self) -> bool {
        self == Self::RdmaReadRequest || (self.is_write() && self.place().starts())
    }

    pub fn has_aeth(self) -> bool {
        self.is_response() && self != Self::RdmaReadResponseMiddle
    }
}

/// The first byte of a transport header.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Opcode(pub u8);

impl Opcode {
    /// A congestion notification, as InfiniBand encodes it.
    pub const CNP_IB: Self = Self(0x80);
    /// A congestion notification, as RoCEv2 encodes it.
    pub const CNP_ROCE: Self = Self(0x81);
    const OPERATION_BITS: u32 = 5;

    pub const fn new(service: Service, operation: Operation) -> Self {
        Self((service as u8) << Self::OPERATION_BITS | operation as u8)
    }

    pub fn service(self) -> Option<Service> {
        Service::try_from(self.0 >> Self::OPERATION_BITS).ok()
    }

    /// The operation, if the service defines it.
    pub fn operation(self) -> Option<Operation> {
        let operation = Operation::try_from(self.0 & ((1 << Self::OPERATION_BITS) - 1)).ok()?;
        let defined = match self.service()? {
            Service::Rc => true,
            Service::Uc => {
                operation.within(Operation::SendFirst, Operation::RdmaWriteOnlyWithImmediate)
            }
            Service::Ud => operation.within(Operation::SendOnly, Operation::SendOnlyWithImmediate),
        };
        defined.then_some(operation)
    }

    pub fn is_cnp(self) -> bool {
        self == Self::CNP_IB || self == Self::CNP_ROCE
    }
}

/// The specification's name, such as `RC_RDMA_WRITE_FIRST`.
impl fmt::Display for Opcode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.service().zip(self.operation()) {
            Some((service, operation)) => {
                for (index, letter) in format!("{service:?}{operation:?}").char_indices() {
                    let gap = if index > 0 && letter.is_ascii_uppercase() {
                        "_"
                    } else {
                        ""
                    };
                    write!(f, "{gap}{}", letter.to_ascii_uppercase())?;
                }
                Ok(())
            }
            None if self.is_cnp() => f.write_str("CNP"),
            None => write!(f, "{:#04x}", self.0),
        }
    }
}

impl fmt::Debug for Opcode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn opcodes_have_the_specifications_names() {
        let name = |byte| Opcode(byte).to_string();
        assert_eq!(name(0x11), "RC_ACKNOWLEDGE");
        assert_eq!(name(0x2b), "UC_RDMA_WRITE_ONLY_WITH_IMMEDIATE");
        assert_eq!(name(0x64), "UD_SEND_ONLY");
        assert_eq!([name(0x80), name(0x81)], ["CNP", "CNP"]);
        assert_eq!(name(0x2c), "0x2c", "UC has no read");
    }
}
