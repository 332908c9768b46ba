//! The arguments that say which subnet a card joins, and what its built-in manager does.

use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use softhca_fabric::uplink::{Settings, SubnetName, UplinkOptions};
use softhca_wire::{Mtu, Pkey};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Manager {
    /// Brings ports to ACTIVE whenever no guest runs a manager
    Builtin,
    /// Ports stay in INIT until a guest's manager configures them
    None,
}

/// The built-in manager's arguments, which `serve` and `lab` both take.
#[derive(clap::Args)]
pub struct ManagerArgs {
    /// The subnet's own manager
    #[arg(
        long,
        value_name = "KIND",
        default_value = "builtin",
        ignore_case = true
    )]
    sm: Manager,
    /// Add a partition, such as 0x8001, with every port a full member and an IPoIB broadcast group
    #[arg(long = "pkey", value_name = "HEX", value_delimiter = ',', value_parser = pkey)]
    pkeys: Vec<Pkey>,
}

impl ManagerArgs {
    pub fn settings(&self) -> Result<Settings> {
        let mut settings = Settings::default();
        settings.set_managed(self.sm == Manager::Builtin);
        ensure!(
            settings.is_managed() || self.pkeys.is_empty(),
            "--pkey needs the built-in manager; with --sm none, give your own manager the partitions"
        );
        for &pkey in &self.pkeys {
            settings.add_partition(pkey).context("too many --pkey")?;
        }
        Ok(settings)
    }

    /// The same arguments, for `serve`'s command line.
    pub fn words(&self) -> impl Iterator<Item = OsString> {
        let manager = (self.sm == Manager::None).then(|| "--sm=none".into());
        let pkeys = self
            .pkeys
            .iter()
            .map(|pkey| format!("--pkey={pkey}").into());
        manager.into_iter().chain(pkeys)
    }
}

/// `serve`'s arguments about its subnet.
#[derive(clap::Args)]
#[command(next_help_heading = "The subnet")]
pub struct SubnetArgs {
    /// The subnet to join; cards see only the others in theirs
    #[arg(long = "subnet", value_name = "NAME", default_value = "default")]
    pub name: SubnetName,
    #[command(flatten)]
    manager: ManagerArgs,
    /// Span hosts: the --address of each card of the subnet, the same list for all of them
    #[arg(long = "member", value_name = "IP", value_delimiter = ',', value_parser = address, requires = "address")]
    members: Vec<IpAddr>,
    /// Exchange traffic with the RoCEv2 device at this address, such as Soft-RoCE; may be repeated
    #[arg(long = "peer", value_name = "IP", value_delimiter = ',', value_parser = address, requires = "address")]
    peers: Vec<IpAddr>,
    /// The largest InfiniBand MTU to use [default: what the routes to members and peers carry]
    #[arg(long, value_name = "BYTES", value_parser = mtu)]
    mtu: Option<Mtu>,
}

impl SubnetArgs {
    pub fn options(&self) -> Result<UplinkOptions> {
        Ok(UplinkOptions {
            subnet: self.name.clone(),
            settings: self.manager.settings()?,
            members: self.members.clone(),
            peers: self.peers.clone(),
            mtu: self.mtu,
        })
    }
}

/// Tools differ on whether a bare number is decimal, so only one that reads the same both ways may be bare.
fn pkey(text: &str) -> Result<Pkey> {
    let text = text.trim().to_ascii_lowercase();
    let digits = text.strip_prefix("0x");
    let number = u16::from_str_radix(digits.unwrap_or(&text), 16);
    let pkey = number.ok().map(Pkey).filter(|pkey| pkey.partition() != 0);
    let pkey =
        pkey.context("give a partition from 0x0001 to 0x7fff, with or without 0x8000 added")?;
    ensure!(
        digits.is_some()
            || text
                .parse::<u16>()
                .ok()
                .is_none_or(|decimal| decimal == pkey.0),
        "that could be decimal or hexadecimal; write it with 0x, as in 0x{text}"
    );
    Ok(pkey)
}

fn address(text: &str) -> Result<IpAddr> {
    let address = text.trim().trim_matches(['[', ']']).parse::<IpAddr>().ok();
    let is_one_host =
        |ip: &IpAddr| !(ip.is_unspecified() || ip.is_multicast() || *ip == Ipv4Addr::BROADCAST);
    address
        .map(|ip| ip.to_canonical())
        .filter(is_one_host)
        .context("give one IP address, such as 192.0.2.1 or 2001:db8::1")
}

fn mtu(text: &str) -> Result<Mtu> {
    let mut mtus = (1..).map_while(|code| Mtu::try_from(code).ok());
    mtus.find(|mtu| text.trim().parse() == Ok(mtu.bytes()))
        .context("give 256, 512, 1024, 2048 or 4096; a 1500-byte network carries 1024")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partitions_as_people_type_them() {
        for (typed, key) in [
            ("0x8001", 0x8001),
            (" 0X7FFF", 0x7fff),
            ("5", 5),
            ("80ab", 0x80ab),
        ] {
            assert_eq!(pkey(typed).unwrap(), Pkey(key));
        }
        for typed in ["0", "0x8000", "0x10001", "", "red"] {
            assert!(pkey(typed).is_err(), "{typed}");
        }
        assert!(pkey("8001").unwrap_err().to_string().contains("0x8001"));
    }

    #[test]
    fn only_infiniband_s_mtus_are_taken() {
        assert_eq!(mtu("1024").unwrap(), Mtu::B1024);
        assert!(mtu("1500").is_err());
    }
}
