//! Queries, and the tables that answer them.

use softhca_subnet::Settings;
use softhca_subnet::cable::Message;
use softhca_wire::mad::{
    self, Capabilities, InformInfo, LinkRecord, Method, NodeRecord, Notice, PathComponents,
    PathRecord, PortInfo, PortInfoRecord, Report, RmppType, SaAttribute, SaMad, Selected,
    ServiceRecord, SmInfoRecord, Smp, SmpAttribute, Status,
};
use softhca_wire::{Lid, Mtu};
use zerocopy::{FromBytes, FromZeros};

use crate::bench::{Bench, with_partition};

fn acknowledge(bench: &mut Bench, segment: &SaMad, window: u32) -> Vec<SaMad> {
    let mut answer = *segment;
    answer.header.method = Method::GetTable.into();
    answer.rmpp.control.set_kind(RmppType::Acknowledge.into());
    answer.rmpp.length_or_window.set(window);
    bench.exchange(0, Lid(1), &answer)
}

/// Receives a table as Linux does, but three segments at a time.
fn table<R: FromBytes>(bench: &mut Bench, request: &SaMad) -> Vec<R> {
    let mut segments = bench.exchange(0, Lid(1), request);
    assert_eq!(segments.len(), 1);
    loop {
        let (last, count) = (*segments.last().unwrap(), segments.len());
        assert_eq!(last.rmpp.segment, count as u32);
        let more = acknowledge(bench, &last, count as u32 + 3);
        if last.rmpp.control.last() {
            assert_eq!((more, bench.settle()), (vec![], None));
            let size = (count - 1) * 200 + last.rmpp.length_or_window.get() as usize - 20;
            assert_eq!(
                segments[0].rmpp.length_or_window,
                (size + count * 20) as u32
            );
            let bytes: Vec<u8> = segments
                .iter()
                .flat_map(|segment| segment.data)
                .take(size)
                .collect();
            let records = bytes.chunks(usize::from(last.sa.record_words.get()) * 8);
            return records
                .map(|record| R::read_from_prefix(record).ok().unwrap().0)
                .collect();
        }
        assert!((1..=3).contains(&more.len()));
        segments.extend(more);
    }
}

fn all<R: FromBytes>(bench: &mut Bench, attribute: SaAttribute) -> Vec<R> {
    let request = bench.sa_request(Method::GetTable, attribute, 0, &());
    table(bench, &request)
}

#[test]
fn tables_of_every_size_arrive_whole() {
    let mut bench = Bench::new(0);
    for cards in 1..=26 {
        bench.add(Mtu::B4096, Settings::default());
        let nodes: Vec<NodeRecord> = all(&mut bench, SaAttribute::NodeRecord);
        assert!(nodes.iter().map(|node| node.lid.get()).eq(1..=cards + 1));
        let links: Vec<LinkRecord> = all(&mut bench, SaAttribute::LinkRecord);
        assert_eq!(links.len(), usize::from(2 * cards));
    }
    assert_eq!(
        all::<PathRecord>(&mut bench, SaAttribute::PathRecord).len(),
        27 * 27
    );
    assert_eq!(
        all::<SmInfoRecord>(&mut bench, SaAttribute::SmInfoRecord)[0].lid,
        1
    );
    assert_eq!(
        all::<ServiceRecord>(&mut bench, SaAttribute::ServiceRecord),
        []
    );
}

#[test]
fn an_unacknowledged_segment_is_repeated_and_then_given_up() {
    let mut bench = Bench::new(5);
    let request = bench.sa_request(Method::GetTable, SaAttribute::NodeRecord, 0, &());
    let first = bench.exchange(0, Lid(1), &request);
    bench.wait(60_000);
    assert_eq!(bench.take_mads::<SaMad>(0), first.repeat(3));
    assert_eq!(acknowledge(&mut bench, &first[0], 9), []);
}

#[test]
fn a_port_that_never_acknowledges_is_refused_more_tables() {
    let mut bench = Bench::new(2);
    let mut ask = |card| {
        let request = bench.sa_request(Method::GetTable, SaAttribute::NodeRecord, 0, &());
        bench.exchange(card, Lid(1), &request)[0].header.status()
    };
    assert_eq!(
        (0..100).position(|_| ask(0) == Status::NoResources),
        Some(32)
    );
    assert_eq!(ask(1), Status::Success);
}

#[test]
fn a_record_is_found_by_any_field() {
    let mut bench = Bench::new(3);
    let mut query = NodeRecord::new_zeroed();
    query.node.port_guid.set(bench.gid(2).guid().0);
    query.node.node_type = 1;
    let mut ask =
        |components| bench.ask(0, Method::Get, SaAttribute::NodeRecord, components, &query);
    assert!(ask(1 << 8).unwrap().description.starts_with(b"card 2\0"));
    assert_eq!(ask(1 << 4), Err(Status::TooManyRecords));
    assert_eq!(ask(1 << 8 | 1), Err(Status::NoRecords));
}

#[test]
fn a_path_has_what_both_ends_allow() {
    use PathComponents as Given;
    let mut bench = Bench::new(1);
    bench.add(Mtu::B1024, with_partition(0x12));
    let query = PathRecord {
        service_id: 0x1234.into(),
        sgid: bench.gid(0).0,
        dgid: bench.gid(1).0,
        pkey: 0x0012.into(),
        mtu: Selected::new()
            .with_selector(Selected::GREATER)
            .with_value(Mtu::B1024.into()),
        rate: Selected::new().with_selector(Selected::LESS).with_value(3),
        ..PathRecord::new_zeroed()
    };
    let mut ask = |given: Given, query| {
        bench.ask(
            0,
            Method::Get,
            SaAttribute::PathRecord,
            (given | Given::SGID).bits(),
            &query,
        )
    };
    let path = ask(Given::DGID | Given::SERVICE_ID | Given::PKEY, query).unwrap();
    assert_eq!([path.slid, path.dlid, path.pkey], [2, 3, 0x8012]);
    assert_eq!((path.service_id.get(), path.flow.hop_limit()), (0x1234, 0));
    assert_eq!([path.mtu, path.rate].map(u8::from), [0x83, 0x86]);
    // The code of 5 Gb/s is greater than that of 10.
    let slow = ask(Given::DGID | Given::RATE | Given::RATE_SELECTOR, query);
    assert_eq!(slow.unwrap().rate.value(), 5);
    assert_eq!(
        ask(Given::DGID | Given::MTU | Given::MTU_SELECTOR, query),
        Err(Status::NoRecords)
    );
    assert_eq!(
        ask(
            Given::DGID | Given::PKEY,
            PathRecord {
                pkey: 0x8013.into(),
                ..query
            }
        ),
        Err(Status::NoRecords)
    );
    assert_eq!(
        ask(
            Given::DGID,
            PathRecord {
                dgid: [7; 16],
                ..query
            }
        ),
        Err(Status::InvalidGid)
    );
    assert_eq!(
        ask(Given::empty(), query),
        Err(Status::InsufficientComponents)
    );
}

#[test]
fn a_trap_brings_the_records_up_to_date_and_subscribers_hear() {
    let mut bench = Bench::new(2);
    let subscription = InformInfo {
        first_lid: 0xffff.into(),
        trap: 0xffff.into(),
        generic: 1,
        subscribe: 1,
        ..InformInfo::new_zeroed()
    };
    bench
        .ask(0, Method::Set, SaAttribute::InformInfo, 0, &subscription)
        .unwrap();
    bench.cards[1]
        .agent
        .set_capabilities(Capabilities::IS_SM.bits());
    let trap = bench.cards[1].agent.take_trap().unwrap();
    let requests = bench.cards[1].smps;
    bench.tell(1, Message::Packet(trap));
    assert_eq!(bench.cards[1].smps, requests, "the trap says it all");
    assert_eq!(
        bench.take_mads::<SaMad>(1)[0].header.method(),
        Method::TrapRepress
    );
    bench.add(Mtu::B4096, Settings::default());
    bench.unplug(2);
    let reports = bench.take_mads::<SaMad>(0).into_iter();
    let notices: Vec<Notice> = reports
        .map(|report| mad::read::<Report, _>(&report.data).notice)
        .collect();
    assert!(
        notices
            .iter()
            .map(|notice| notice.trap.get())
            .eq([144, 64, 65])
    );
    assert_eq!(notices[2].subject(), Some(bench.gid(2)));

    let mut query = PortInfoRecord::new_zeroed();
    query.info.capabilities.set(Capabilities::IS_SM.bits());
    let (attribute, components) = (SaAttribute::PortInfoRecord, PortInfoRecord::CAPABILITIES);
    let mut request = bench.sa_request(Method::GetTable, attribute, components, &query);
    request.header.modifier.set(SaMad::MATCH_CAPABILITIES);
    let managers: Vec<PortInfoRecord> = table(&mut bench, &request);
    assert!(managers.iter().map(|record| record.lid.get()).eq([3]));
}

#[test]
fn a_trap_that_does_not_say_what_changed_has_the_port_read_again() {
    let mut bench = Bench::new(2);
    let mut notice = Notice::capabilities_changed(&PortInfo::new_zeroed());
    let local_changes = 5;
    notice.details[local_changes] = 1;
    let trap = Smp {
        data: mad::padded(&notice),
        ..Smp::new(Method::Trap, SmpAttribute::Notice, 1)
    };
    let requests = bench.cards[1].smps;
    bench.exchange(1, Lid(1), &trap);
    assert_eq!(bench.cards[1].smps, requests + 2);
}

#[test]
fn a_service_lasts_as_long_as_its_lease() {
    let mut bench = Bench::new(2);
    let service = ServiceRecord {
        id: 5.into(),
        gid: bench.gid(1).0,
        lease: 3.into(),
        ..ServiceRecord::new_zeroed()
    };
    let given = ServiceRecord::IDENTITY | ServiceRecord::LEASE;
    let ask = |bench: &mut Bench, card, method| {
        bench.ask(card, method, SaAttribute::ServiceRecord, given, &service)
    };
    assert_eq!(ask(&mut bench, 0, Method::Set), Err(Status::InvalidGid));
    assert_eq!(ask(&mut bench, 1, Method::Set), Ok(service));
    assert_eq!(ask(&mut bench, 0, Method::Delete), Err(Status::NoRecords));
    assert_eq!(ask(&mut bench, 0, Method::Get), Ok(service));
    bench.wait(3000);
    assert_eq!(ask(&mut bench, 0, Method::Get), Err(Status::NoRecords));
}
