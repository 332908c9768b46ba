//! A MAD on one line: its class, method and attribute, and the fields that tell what it is about.

use std::fmt::{self, Debug, Formatter, Result};

use zerocopy::transmute;

use super::*;
use crate::{Gid, Guid, Mtu};

/// Displays a MAD.
#[derive(Clone, Copy, Debug)]
pub struct Summary<'a>(pub &'a [u8; SIZE]);

type Data = [u8; SIZE - size_of::<MadHeader>()];

/// Writes ` label:value` for each pair.
macro_rules! fields {
    ($f:expr, $($label:ident = $value:expr),* $(,)?) => {{
        $(write!($f, concat!(" ", stringify!($label), ":{}"), $value)?;)*
        Ok(())
    }};
}

fn hex(number: impl fmt::LowerHex) -> String {
    format!("{number:#x}")
}

fn name(value: impl Debug) -> String {
    format!("{value:?}")
}

/// The MTU in bytes, or zero for a code that names none.
fn mtu(code: u8) -> u32 {
    Mtu::try_from(code).map_or(0, Mtu::bytes)
}

fn lid(field: U16) -> Lid {
    Lid(field.get())
}

/// A string up to its NUL, quoted, with anything unprintable escaped.
fn text(bytes: &[u8]) -> String {
    let text = bytes.split(|byte| *byte == 0).next().unwrap_or_default();
    format!("\"{}\"", text.escape_ascii())
}

fn heading(
    f: &mut Formatter<'_>,
    class: &str,
    header: &MadHeader,
    attribute: impl Debug,
) -> Result {
    write!(f, "{class} {:x?}({attribute:x?})", header.method())?;
    if header.status() != Status::Success {
        write!(f, " status:{:x?}", header.status())?;
    }
    fields!(f, tid = hex(header.transaction.get()), mod = hex(header.modifier.get()))
}

fn subnet_management(f: &mut Formatter<'_>, smp: &Smp) -> Result {
    let header = &smp.header;
    heading(f, "SMP", header, smp.attribute())?;
    if header.class() == Class::DirectedRoute {
        let ports = smp
            .initial_path
            .iter()
            .skip(1)
            .take(header.hop_count.into());
        let path: String = ports.map(|port| format!(",{port}")).collect();
        write!(f, " path:0{path} hop:{}", header.hop_pointer)?;
    }
    if header.method() == Method::Get || header.status() != Status::Success {
        return Ok(());
    }
    match smp.attribute() {
        SmpAttribute::NodeDescription => fields!(f, name = text(&smp.data)),
        SmpAttribute::NodeInfo => {
            let node: NodeInfo = read(&smp.data);
            let guid = Guid(node.port_guid.get());
            fields!(f, type = node.node_type, ports = node.ports, guid = guid)
        }
        SmpAttribute::PortInfo => {
            let port: PortInfo = read(&smp.data);
            let state = match port.link.state() {
                0 => "NoChange".into(),
                _ => name(port.state()),
            };
            fields!(
                f,
                lid = port.lid(),
                smlid = port.sm_lid(),
                state = state,
                physical = name(port.physical_state()),
                mtu = mtu(port.lanes.neighbor_mtu()),
                reregister = u8::from(port.subnet.client_reregister()),
            )
        }
        SmpAttribute::PkeyTable => {
            let keys = read::<PkeyBlock, _>(&smp.data).map(|key| Pkey(key.get()));
            let used = keys.iter().filter(|key| key.partition() != 0);
            let used: Vec<_> = used.map(Pkey::to_string).collect();
            fields!(f, pkeys = used.join(","))
        }
        SmpAttribute::SmInfo => {
            let info: SmInfo = read(&smp.data);
            let (priority, state) = (info.priority_and_state >> 4, info.priority_and_state & 0xf);
            fields!(
                f,
                guid = Guid(info.guid.get()),
                priority = priority,
                state = state
            )
        }
        SmpAttribute::Notice => notice(f, &read(&smp.data)),
        _ => Ok(()),
    }
}

fn notice(f: &mut Formatter<'_>, notice: &Notice) -> Result {
    fields!(f, trap = notice.trap, issuer = lid(notice.issuer))
}

fn administration(f: &mut Formatter<'_>, mad: &SaMad) -> Result {
    heading(f, "SA", &mad.header, mad.attribute())?;
    let rmpp = mad.rmpp.control;
    if rmpp.active() {
        let kind = RmppType::from(rmpp.kind());
        write!(f, " rmpp:{kind:?} segment:{}", mad.rmpp.segment)?;
        // Only the first segment starts with a record.
        if kind != RmppType::Data || !rmpp.first() {
            return Ok(());
        }
    }
    write!(f, " components:{:#x}", mad.sa.components.get())?;
    match mad.attribute() {
        SaAttribute::PathRecord => {
            let path: PathRecord = read(&mad.data);
            fields!(
                f,
                sgid = Gid(path.sgid),
                dgid = Gid(path.dgid),
                slid = lid(path.slid),
                dlid = lid(path.dlid),
                pkey = Pkey(path.pkey.get()),
                sl = path.service.level(),
                mtu = mtu(path.mtu.value()),
                service = hex(path.service_id.get()),
            )
        }
        SaAttribute::MemberRecord => {
            let member: MemberRecord = read(&mad.data);
            fields!(
                f,
                mgid = Gid(member.mgid),
                port = Gid(member.port_gid),
                mlid = lid(member.mlid),
                qkey = Qkey(member.qkey.get()),
                mtu = mtu(member.mtu.value()),
                join = hex(member.membership.state()),
            )
        }
        SaAttribute::NodeRecord => {
            let node: NodeRecord = read(&mad.data);
            fields!(f, lid = lid(node.lid), name = text(&node.description))
        }
        SaAttribute::ServiceRecord => {
            let service: ServiceRecord = read(&mad.data);
            fields!(
                f,
                service = hex(service.id.get()),
                name = text(&service.name)
            )
        }
        SaAttribute::Notice => notice(f, &read(&mad.data)),
        _ => Ok(()),
    }
}

fn connect_request(f: &mut Formatter<'_>, request: &ConnectRequest) -> Result {
    let path = &request.primary;
    fields!(
        f,
        local = hex(request.ids.local.get()),
        service = hex(request.service_id.get()),
        transport = ["RC", "UC", "RD", "XRC"][usize::from(request.transport.service())],
        qpn = Qpn::new(request.qpn.number()),
        psn = Psn::new(request.sequence.psn()),
        responder = request.qpn.rest(),
        initiator = request.depth.rest(),
        mtu = mtu(request.limits.mtu()),
        timeout = path.timing.ack_timeout(),
        retry = request.sequence.retries(),
        rnr = request.limits.rnr_retries(),
        slid = lid(path.local_lid),
        dlid = lid(path.remote_lid),
        sgid = Gid(path.local_gid),
        dgid = Gid(path.remote_gid),
    )
}

fn communication(f: &mut Formatter<'_>, header: &MadHeader, data: &Data) -> Result {
    use CmAttribute::*;
    let attribute = CmAttribute::from(header.attribute.get());
    let message = match attribute {
        ClassPortInfo | Other(_) => return heading(f, "CM", header, attribute),
        _ => name(attribute).to_uppercase().replace("SIDR", "SIDR_"),
    };
    write!(f, "CM {message} tid:{:#x}", header.transaction.get())?;
    if !matches!(attribute, Req | SidrReq | SidrRep) {
        let ids: CommunicationIds = read(data);
        write!(
            f,
            " local:{:#x} remote:{:#x}",
            ids.local.get(),
            ids.remote.get()
        )?;
    }
    match attribute {
        Req => connect_request(f, &read(data)),
        Rep => {
            let reply: ConnectReply = read(data);
            fields!(
                f,
                qpn = Qpn::new(reply.qpn.number()),
                psn = Psn::new(reply.psn.number()),
                responder = reply.responder_resources,
                initiator = reply.initiator_depth,
            )
        }
        Rej => {
            let reason = Rejection::from(read::<Reject, _>(data).reason.get());
            fields!(f, reason = name(reason))
        }
        Dreq => {
            let request: DisconnectRequest = read(data);
            fields!(f, qpn = Qpn::new(request.remote_qpn.number()))
        }
        SidrReq => {
            let request: ServiceRequest = read(data);
            let (service, pkey) = (hex(request.service_id.get()), Pkey(request.pkey.get()));
            fields!(
                f,
                id = hex(request.id.get()),
                service = service,
                pkey = pkey
            )
        }
        SidrRep => {
            let reply: ServiceReply = read(data);
            fields!(
                f,
                id = hex(reply.id.get()),
                service = hex(reply.service_id.get()),
                status = reply.status,
                qpn = Qpn::new(reply.qpn.number()),
                qkey = Qkey(reply.qkey.get()),
            )
        }
        _ => Ok(()),
    }
}

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let mad = *self.0;
        let header: MadHeader = read(&mad);
        let attribute = format_args!("{:#x}", header.attribute.get());
        match header.class() {
            Class::LidRouted | Class::DirectedRoute => subnet_management(f, &transmute!(mad)),
            Class::Administration => administration(f, &transmute!(mad)),
            Class::Communication => {
                let data = std::array::from_fn(|place| mad[size_of::<MadHeader>() + place]);
                communication(f, &header, &data)
            }
            Class::Performance => heading(f, "PM", &header, attribute),
            Class::Other(class) => heading(f, &format!("MAD class:{class:#x}"), &header, attribute),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A MAD with these bytes at these offsets.
    fn line(class: u8, method: u8, attribute: u8, bytes: &[(usize, &[u8])]) -> String {
        let mut mad = [0; SIZE];
        (mad[1], mad[3], mad[15], mad[17]) = (class, method, 9, attribute);
        for (offset, bytes) in bytes {
            mad[*offset..][..bytes.len()].copy_from_slice(bytes);
        }
        Summary(&mad).to_string()
    }

    #[test]
    fn subnet_management_shows_its_route_and_values() {
        assert_eq!(
            line(
                0x81,
                2,
                0x15,
                &[
                    (6, &[1, 2]),
                    (129, &[1, 4]),
                    (80, &[0, 5, 0, 1]),
                    (96, &[3]),
                    (100, &[0x50])
                ]
            ),
            "SMP Set(PortInfo) tid:0x9 mod:0x0 path:0,1,4 hop:1 lid:0x0005 smlid:0x0001 \
             state:Armed physical:NoChange mtu:4096 reregister:0"
        );
        assert!(line(1, 0x81, 0x10, &[(64, b"a\x1b\"")]).ends_with(r#"name:"a\x1b\"""#));
    }

    #[test]
    fn a_refused_join_names_its_group() {
        let line = line(
            3,
            0x81,
            0x38,
            &[(4, &[2, 0]), (56, &[0xff, 0x12]), (104, &[0x21])],
        );
        assert!(
            line.starts_with("SA GetResponse(MemberRecord) status:InvalidRequest"),
            "{line}"
        );
        assert!(
            line.contains(" mgid:ff12:: ") && line.ends_with(" join:0x1"),
            "{line}"
        );
    }

    #[test]
    fn connection_messages_are_read_at_the_specified_offsets() {
        let cm = |attribute, bytes: &[(usize, &[u8])]| {
            let shifted = bytes.iter().map(|(offset, bytes)| (offset + 24, *bytes));
            line(7, 3, attribute, &shifted.collect::<Vec<_>>())
        };
        let request: &[(usize, &[u8])] = &[
            (3, &[1]),
            (14, &[0x1c, 6]),
            (34, &[7, 16, 0, 0, 0, 8]),
            (46, &[5, 6]),
            (50, &[0x37, 0, 0, 2, 0, 3]),
            (95, &[14 << 3]),
        ];
        assert_eq!(
            cm(0x10, request),
            "CM REQ tid:0x9 local:0x1 service:0x1c06 transport:RC qpn:0x000007 psn:0x000005 \
             responder:16 initiator:8 mtu:1024 timeout:14 retry:6 rnr:7 slid:0x0002 dlid:0x0003 \
             sgid::: dgid:::"
        );
        for (attribute, offset, ending) in [
            (
                0x13,
                14,
                "qpn:0x000008 psn:0x000000 responder:0 initiator:0",
            ),
            (0x14, 7, "CM RTU tid:0x9 local:0x0 remote:0x8"),
            (0x12, 11, "reason:InvalidServiceId"),
            (
                0x15,
                10,
                "CM DREQ tid:0x9 local:0x0 remote:0x0 qpn:0x000008",
            ),
            (
                0x17,
                15,
                "CM SIDR_REQ tid:0x9 id:0x0 service:0x8 pkey:0x0000",
            ),
            (0x18, 23, "qkey:0x00000008"),
        ] {
            let line = cm(attribute, &[(offset, &[8])]);
            assert!(line.ends_with(ending), "{line}");
        }
    }

    #[test]
    fn any_bytes_make_one_printable_line() {
        for class in [1, 3, 4, 7, 0x81, 0x99] {
            for attribute in 0..0x40 {
                let line = line(
                    class,
                    0x81,
                    attribute,
                    &[(6, &[0xff; 2]), (28, &[0xff; 228])],
                );
                assert!(!line.contains(char::is_control), "{line}");
            }
        }
    }
}
