//! Cutting a client's byte stream into vfio-user messages.

use std::ffi::CStr;

use bitflags::bitflags;
use vfio_user::Command;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The longest access, as the library announces it to the client.
pub const LONGEST_TRANSFER: usize = 1 << 20;
pub const LONGEST_MESSAGE: usize = size_of::<Header>() + size_of::<Access>() + LONGEST_TRANSFER;
/// The major and minor version, which precede the client's capabilities.
const VERSION_NUMBERS: usize = 4;

#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(transparent)]
pub struct Flags(u32);

bitflags! {
    impl Flags: u32 {
        const REPLY = 1;
        const NO_REPLY = 1 << 4;
        const ERROR = 1 << 5;
    }
}

#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct Header {
    id: u16,
    command: u16,
    /// That of the whole message.
    pub size: u32,
    pub flags: Flags,
    error: u32,
}

impl Header {
    pub fn wants_reply(&self) -> bool {
        !self.flags.contains(Flags::NO_REPLY)
    }

    /// The header of a reply whose body has `length` bytes.
    pub fn reply(&self, length: usize) -> Self {
        Self {
            size: (size_of::<Self>() + length) as u32,
            flags: Flags::REPLY,
            error: 0,
            ..*self
        }
    }
}

#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct Access {
    pub offset: u64,
    pub region: u32,
    pub count: u32,
}

pub enum Request<'a> {
    Read(Access),
    Write(Access, &'a [u8]),
    /// Any other, with the body that the library expects of it.
    Setup(Command, &'a [u8]),
}

pub struct Message<'a> {
    pub header: Header,
    pub request: Request<'a>,
}

/// How a client broke the protocol.
#[derive(Debug, thiserror::Error)]
pub enum Malformed {
    #[error("command {0} is unknown or not supported")]
    Command(u16),
    #[error("{0:?} cannot have {1} bytes")]
    Size(Command, u32),
    #[error("{0:?} has a wrong body")]
    Body(Command),
    #[error("it stayed silent while another was waiting")]
    Silent,
}

/// The lengths that a command's body may have.
fn body_lengths(command: Command) -> Option<std::ops::RangeInclusive<usize>> {
    let exactly = |length| length..=length;
    Some(match command {
        Command::RegionWrite => size_of::<Access>()..=size_of::<Access>() + LONGEST_TRANSFER,
        Command::RegionRead => exactly(size_of::<Access>()),
        Command::Version => VERSION_NUMBERS..=4096,
        Command::DmaMap | Command::DeviceGetRegionInfo => exactly(32),
        Command::DmaUnmap => exactly(24),
        Command::SetIrqs => exactly(20),
        Command::DeviceGetInfo | Command::GetIrqInfo => exactly(16),
        Command::DeviceReset => exactly(0),
        _ => return None,
    })
}

impl<'a> Message<'a> {
    /// The message at the start of `bytes`, if all of it is there. A bad header is refused at once.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Option<Self>, Malformed> {
        let Ok((header, rest)) = Header::read_from_prefix(bytes) else {
            return Ok(None);
        };
        let (command, lengths) = Command::n(header.command)
            .and_then(|command| Some((command, body_lengths(command)?)))
            .ok_or(Malformed::Command(header.command))?;
        let length = (header.size as usize)
            .checked_sub(size_of::<Header>())
            .filter(|length| lengths.contains(length))
            .ok_or(Malformed::Size(command, header.size))?;
        let Some(body) = rest.get(..length) else {
            return Ok(None);
        };
        let request = Request::parse(command, body).ok_or(Malformed::Body(command))?;
        Ok(Some(Self { header, request }))
    }
}

impl<'a> Request<'a> {
    #[inline]
    fn parse(command: Command, body: &'a [u8]) -> Option<Self> {
        match command {
            Command::RegionWrite => {
                let (access, data) = Access::read_from_prefix(body).ok()?;
                (access.count as usize == data.len()).then_some(Self::Write(access, data))
            }
            Command::RegionRead => {
                let access = Access::read_from_bytes(body).ok()?;
                (access.count as usize <= LONGEST_TRANSFER).then_some(Self::Read(access))
            }
            // The library would panic.
            Command::Version if CStr::from_bytes_with_nul(&body[VERSION_NUMBERS..]).is_err() => {
                None
            }
            _ => Some(Self::Setup(command, body)),
        }
    }
}
