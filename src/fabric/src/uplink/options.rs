//! Which subnet a card joins, and what it asks of it.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use softhca_subnet::Settings;
use softhca_subnet::cable::{Greeting, VERSION};
use softhca_wire::Mtu;

/// Cards that give the same name are in one subnet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SubnetName(String);

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error(
    "a subnet's name is 1 to {} letters, digits, dots, dashes or underscores",
    SubnetName::LONGEST
)]
pub struct BadSubnetName;

impl SubnetName {
    const LONGEST: usize = 64;

    /// How the switch of this subnet introduces itself.
    pub(super) fn greeting(&self) -> Greeting {
        let name = self.0.as_bytes();
        Greeting {
            version: VERSION.into(),
            subnet: std::array::from_fn(|index| name.get(index).copied().unwrap_or(0)),
        }
    }
}

impl Default for SubnetName {
    fn default() -> Self {
        Self("default".into())
    }
}

impl FromStr for SubnetName {
    type Err = BadSubnetName;

    /// Letter case and surrounding spaces do not matter.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = text.trim().to_ascii_lowercase();
        let allowed = |letter: char| letter.is_ascii_alphanumeric() || ".-_".contains(letter);
        let valid = (1..=Self::LONGEST).contains(&name.len()) && name.chars().all(allowed);
        valid.then_some(Self(name)).ok_or(BadSubnetName)
    }
}

impl fmt::Display for SubnetName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[derive(Clone, Debug, Default)]
pub struct UplinkOptions {
    pub subnet: SubnetName,
    pub settings: Settings,
    /// The wire addresses of the subnet's cards, if it spans hosts. Otherwise it is made of this
    /// user's cards on this host.
    pub members: Vec<IpAddr>,
    /// The addresses of peers that speak only RoCEv2.
    pub peers: Vec<IpAddr>,
    /// A limit below that of the routes to members and peers.
    pub mtu: Option<Mtu>,
}
